"""The directories in which a notebook's results are saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from sertools.errors import ModelError, OutputError
from sertools.reporting.notebook import Page
from sertools.reporting.records import CHAIN_VARIABLE
from sertools.reporting.results import Results


@pytest.fixture
def chain_run(monkeypatch):
    monkeypatch.setenv(CHAIN_VARIABLE, "1")


def save_results(study):
    """Save one result of each kind, and return the result files under the study's root."""
    table = pd.DataFrame({"corpus": ["a"]})
    study.save_table(table, "t")
    study.save_predictions(table, "p")
    study.save_figure(Figure((1, 1)), "f")
    paths = Path(study.root).rglob("*")
    return {path.relative_to(study.root).as_posix() for path in paths if path.suffix in (".csv", ".png", ".txt")}


def list_expected(directory):
    return {f"{directory}/tables/t.csv", f"{directory}/predictions/p.csv", f"{directory}/figures/f.png"}


def test_manual_run_saves_under_experiments(tmp_path):
    assert save_results(Results(tmp_path)) == list_expected("reports/experiments/by-hand")


def test_chain_with_other_emotions_saves_under_experiments(tmp_path, chain_run):
    study = Results(tmp_path, emotions=["angry", "happy", "fear"])
    assert save_results(study) == list_expected("reports/experiments/angry-happy-fear")


def test_chain_separates_corpora_with_same_file_name(tmp_path, chain_run):
    first, same, second = (Results(tmp_path, own_corpus=name) for name in ("a/my.csv", "./a/my.csv", "b/my.csv"))
    assert first.results == same.results != second.results
    assert first.results.as_posix().startswith("reports/experiments/with-my-csv_")
    assert save_results(first) == list_expected(first.results.as_posix())


def test_quick_results_are_marked_until_full_run_replaces_them(tmp_path, chain_run):
    markers = {f"reports/{kind}/QUICK_RUN.txt" for kind in ("tables", "predictions", "figures")}
    assert save_results(Results(tmp_path, quick=True)) == list_expected("reports") | markers
    assert (tmp_path / "reports/predictions/QUICK_RUN.txt").read_text().endswith("study's results:\np.csv\n")
    expected = list_expected("reports") | {"figures/f.png", "reports/figures/QUICK_RUN.txt"}
    assert save_results(Results(tmp_path)) == expected


def test_extra_corpus_does_not_replace_committed_figures(tmp_path, chain_run, write_wav):
    write_wav(tmp_path / "data/raw/keio/human/ang.wav")
    assert save_results(Results(tmp_path)) == list_expected("reports")


def test_each_setting_value_gets_separate_directory(tmp_path):
    values = [0.5, -0.5, "0.5", [0, 5], "声" * 200 + "a", "声" * 200 + "b", "../x"]
    for index, value in enumerate(values):
        Results(tmp_path, settings={"rate": value}).save_table(pd.DataFrame({"n": [index]}), "t")
    saved_values = {
        pd.read_csv(directory / "tables/t.csv").n[0]: json.loads((directory / "settings.json").read_text())["rate"]
        for directory in (tmp_path / "reports" / "experiments").iterdir()
    }
    assert saved_values == dict(enumerate(values))


def test_record_settings_redirects_results_to_values_in_use(tmp_path):
    page = Page(tmp_path, hidden_units=15, repeats=3)
    page.record_settings(hidden_units=np.int64(5))
    page.save_table(pd.DataFrame({"score": [1]}), "t")
    (directory,) = (tmp_path / "reports" / "experiments").iterdir()
    assert directory == tmp_path / Page(tmp_path, hidden_units=5, repeats=3).results
    assert json.loads((directory / "settings.json").read_text())["hidden_units"] == 5


def test_save_table_rejects_name_with_directory(tmp_path):
    with pytest.raises(OutputError, match="expected a file name"):
        Results(tmp_path).save_table(pd.DataFrame({"score": [1]}), "../t")


def test_skipped_embedding_marks_run_incomplete(tmp_path, write_wav, monkeypatch):
    def raise_model_error(*arguments):
        raise ModelError("no weights")

    write_wav(tmp_path / "data/raw/keio/human/ang.wav")
    reasons = []
    monkeypatch.setattr(Page, "_compute_tables", raise_model_error)
    monkeypatch.setattr(Page, "mark_incomplete", reasons.append)
    Page(tmp_path).load_embedding_table()
    assert reasons == ["no embedding for keio"]
