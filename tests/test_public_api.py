"""Every name that the user docs show can be imported, and accepts the documented keywords."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The names in the docs of release 74986f0, each with its documented keywords. Entries are never removed.
RELEASED_NAMES = {
    "errors:SertoolsError": "",
    "errors:OutputError": "",
    "evaluate:evaluate": "pattern rename drop keep protocol test features classifiers encoder model by",
    "evaluate:compare": "",
    "evaluate:subgroups": "",
    "evaluate:wrong_clips": "",
    "evaluation:cross_validate": "most",
    "evaluation:predict_splits": "model table splits",
    "evaluation:features_of": "",
    "evaluation:keep_features": "",
    "features:extract": "",
    "features:FeatureSet": "settings code threads",
    "models.adaboost:AdaBoostM2": "",
    "models.ann:ANN": "hidden",
    "models.centred:CentredRidge": "",
    "models.head:Head": "views",
    "models.inputs:standardised": "",
    "models.kernel:KernelClassifier": "",
    "models.voting:Vote": "soft",
    "parallel:progress": "",
    "recogniser.live:Listener": "rate",
    "recogniser.live:Listener.feed": "",
    "recogniser.live:Listener.finish": "",
    "recogniser.model:Recogniser.load": "",
    "recogniser.model:Recogniser.predict": "timeline emotions baseline channels segments",
    "recogniser.model:Recogniser.save": "",
    "recogniser.model:train": "start_from",
    "recogniser.timelines:write": "",
    "reporting.check": "",
    "reporting.notebook:Page.finding": "",
    "scoring:Estimate.verdict": "",
    "scoring:accuracy": "",
    "scoring:by_corpus": "over",
    "scoring:difference": "over",
    "scoring:interval": "over",
    "scoring:uar": "",
    "scoring:verdicts": "",
    "selection.filters:Consensus": "",
    "selection.filters:FCBF": "",
    "selection.filters:Fisher": "",
    "selection.sequential:SequentialSelector": "",
    "selection.transfer:TransferSelector": "",
    "splits:inner_splits": "y groups",
    "storage.tables:CORPORA": "",
    "storage.tables:compute": "",
    "study:Study": "emotions",
    "study:Study.clips": "",
    "study:Study.table": "corpora emotions",
    "study:Study.top_rung": "",
}


@pytest.mark.parametrize(("name", "keywords"), RELEASED_NAMES.items())
def test_released_name_accepts_documented_keywords(name, keywords):
    resolved = pkgutil.resolve_name(f"sertools.{name}")
    parameters = inspect.signature(resolved).parameters if keywords else {}
    assert set(keywords.split()) <= set(parameters)


def test_imports_in_docs_resolve():
    text = "\n".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    statements = re.findall(r"^from sertools\S* import .+$", text, re.MULTILINE)
    assert len(statements) > 10
    exec("\n".join(statements), {})
