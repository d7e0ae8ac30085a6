"""The settings of notebook 13."""

import json
from pathlib import Path

import matplotlib
import pytest

from sertools.errors import SettingError

NOTEBOOK_PATH = Path(__file__).parents[1] / "notebooks" / "13_your_experiment.ipynb"


def run_notebook(**settings):
    """Run the code cells in this process with `settings` as the parameters, and return their variables."""
    variables = {}
    with matplotlib.rc_context():
        for cell in json.loads(NOTEBOOK_PATH.read_bytes())["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), variables)
            if "parameters" in cell["metadata"].get("tags", []):
                variables |= settings
    return variables


def test_settings_apply_to_a_custom_corpus(tmp_path, pitch_manifest):
    pitch_manifest.loc[[0, 5, 10, 15], "emotion"] = "tired"
    pitch_manifest.assign(Age=["young"] * 12 + ["old"] * 12).to_csv(tmp_path / "list.csv", index=False)
    settings = {"emotions": ["low", "high"], "protocol": "each_speaker", "feature_sets": ["portable"], "by": "Age"}
    variables = run_notebook(root=str(tmp_path), corpus=str(tmp_path / "list.csv"), checkpoint="", **settings)
    assert set(variables["predictions"].emotion) == {"low", "high"}
    assert variables["predictions"].fold.nunique() == 6
    assert list(variables["subgroup_scores"].index) == ["old", "young"]
    (settings_path,) = tmp_path.rglob("settings.json")
    assert json.loads(settings_path.read_bytes())["labels"] == ["high", "low"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("emotions", "sad"),
        ("protocol", "speakers"),
        ("feature_sets", []),
        ("feature_sets", ["mfcc"]),
        ("checkpoint", None),
        ("rename", ["sad"]),
        ("by", ["sex", "age"]),
        ("pattern", "{speaker}_*"),
    ],
)
def test_invalid_setting_raises_setting_error(name, value):
    with pytest.raises(SettingError, match=f"^{name} "):
        run_notebook(**{name: value})
