"""Names in a table are matched to recordings, and an ambiguous name is reported."""

import unicodedata

import pytest

from sertools.corpora.file_matching import RecordingLocator, match_file_names


@pytest.fixture
def recordings(tmp_path):
    paths = [tmp_path / name for name in ("day1/call.wav", "day2/call.wav", "day2/café.1.flac")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return list(map(str, paths))


@pytest.mark.parametrize(
    ("name", "expected_index"),
    [
        ("day1/call.wav", 0),
        ("day2\\call", 1),
        ("./day2/call.mp3", 1),
        ("../day1/call.wav", 0),
        (unicodedata.normalize("NFD", "café.1"), 2),
        ("C:\\Users\\ann\\day2\\call.wav", 1),
        ("/other/machine/café.1.flac", 2),
    ],
)
def test_match_file_names_accepts_any_spelling(recordings, name, expected_index):
    assert match_file_names([name], recordings) == ({recordings[expected_index]: [0]}, {})


def test_match_file_names_rejects_other_directory(recordings):
    assert match_file_names(["day1/call.wav", "day3/call.wav", recordings[0]], recordings[1:]) == ({}, {})


@pytest.mark.parametrize("name", ["/old/day3/call.wav", "D:\\monday\\call.wav", "/old/{parent}/friday/call.wav"])
def test_match_file_names_rejects_foreign_sibling_directory(recordings, tmp_path, name):
    (tmp_path / "day1").rename(tmp_path / "monday")
    assert match_file_names([name.format(parent=tmp_path.name)], recordings[1:]) == ({}, {})


def test_match_file_names_matches_existing_file_only_in_its_directory(recordings, tmp_path):
    paths = [str(tmp_path / "day1/call.mp3"), recordings[1]]
    assert match_file_names(["call.wav"], paths, base_directories=[tmp_path / "day1"]) == ({paths[0]: [0]}, {})


def test_match_file_names_reports_ambiguity(recordings):
    rows, ambiguities = match_file_names(["call", "day1/call"], recordings)
    assert rows == {recordings[0]: [1]}
    assert ambiguities == {recordings[1]: f"“call” could mean {recordings[0]} or {recordings[1]}"}
    rows, ambiguities = match_file_names(["/other/a/call.wav", "/other/b/call.wav"], recordings[:1])
    assert (rows, list(ambiguities)) == ({}, recordings[:1])


def test_match_file_names_prefers_file_in_base_directory(recordings, tmp_path):
    assert match_file_names(["call"], recordings, base_directories=[tmp_path / "day2"]) == ({recordings[1]: [0]}, {})


def test_match_file_names_requires_equal_span(recordings):
    paths = [f"{recordings[0]}#t=0,1.5", f"{recordings[0]}#t=1.5,4"]
    assert match_file_names(["call#t=1.5,4", "call.wav"], paths) == ({paths[1]: [0]}, {})


def test_find_recording_prefers_lossless_format(recordings, tmp_path):
    (tmp_path / "day1/call.mp3").touch()
    locator = RecordingLocator([tmp_path])
    assert locator.find_recording("day1\\call") == tmp_path / "day1/call.wav"
    assert locator.find_recording("day1/call.mp3") == tmp_path / "day1/call.mp3"
    assert locator.find_recording("day3/call") is None
