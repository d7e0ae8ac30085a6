"""Writing a timeline again replaces an unedited file, and never loses a user's edits."""

import pandas as pd
import pytest

from sertools.errors import OutputError
from sertools.recogniser import timelines

TABLE = pd.DataFrame(
    [("a.wav", "Ann", 0.5, 2.0, "sad", 0.9, 0.1), ("a.wav", "Bo", 3.0, 4.0, "angry", 0.2, 0.8)],
    columns=["file", "speaker", "start", "end", "emotion", "sad", "angry"],
)
SUFFIXES = ["csv", "srt", "TextGrid", "eaf"]
EDITS = {
    "label": lambda text: "angry".join(text.rsplit("sad", 1)),
    "speaker": lambda text: text.replace("Bo", "Cy"),
    "time": lambda text: text.replace("0.5", "0.6").replace("500", "600"),
    "deletion": lambda text: "".join(line for line in text.splitlines(True) if "Bo" not in line),
}


@pytest.fixture
def delete_cache(tmp_path, monkeypatch):
    """Return a function after which a file is like one from an earlier release or another machine."""
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "first-cache"))
    return lambda: monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "second-cache"))


@pytest.mark.usefixtures("delete_cache")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_replaces_unedited_file_and_refuses_edited_file(tmp_path, suffix, edit):
    path = tmp_path / f"a.{suffix}"
    timelines.write(TABLE[:1], path)
    timelines.write(TABLE, path)
    edited_text = EDITS[edit](path.read_text())
    path.write_text(edited_text)
    with pytest.raises(OutputError, match=r"was edited .* Choose another name"):
        timelines.check_timeline_path(path, ["a.wav"])
    with pytest.raises(OutputError, match="was edited"):
        timelines.write(TABLE, path)
    assert path.read_text() == edited_text and not list(tmp_path.glob("*.bak"))
    path.unlink()
    timelines.write(TABLE, path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_backs_up_different_file_without_record(tmp_path, delete_cache, suffix):
    path = tmp_path / f"a.{suffix}"
    timelines.write(TABLE[:1], path)
    previous_text = path.read_text()
    delete_cache()
    timelines.write(TABLE, path)
    assert "Bo" in path.read_text() and (tmp_path / f"a.{suffix}.1.bak").read_text() == previous_text


def test_write_replaces_equal_file_without_record(tmp_path):
    (tmp_path / "a.csv").write_text(timelines.format_predictions(TABLE, as_csv=True))
    timelines.write(TABLE, tmp_path / "a.csv")
    assert not list(tmp_path.glob("*.bak"))


@pytest.mark.parametrize("edited", [TABLE.assign(emotion="sad"), TABLE.assign(note=1), TABLE.assign(note="check")])
def test_write_refuses_visibly_edited_csv_without_record(tmp_path, edited):
    edited.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(OutputError, match="not overwritten"):
        timelines.write(TABLE, tmp_path / "a.csv")
