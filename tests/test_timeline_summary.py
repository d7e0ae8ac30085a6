"""The overlap share, the summary and the picture of a timeline."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from sertools.corpora.tiers import Segment
from sertools.errors import OutputError
from sertools.recogniser import timelines
from sertools.recogniser.overlap import add_overlap
from sertools.recogniser.summary import summarize_timeline


@pytest.fixture
def timeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        ("talk.wav", "$a$ <b>", 0.0, 3.0, 0.5, "sad", 0.4, 0.6, 0.01),
        ("talk.wav", None, 2.0, 4.0, None, "angry", 0.9, 0.1, 0.02),
        ("talk.wav", "$a$ <b>", 5.0, 6.0, 0.0, "angry", 0.7, 0.3, 0.05),
        ("talk.wav", "$a$ <b>", 7.0, 9.0, 0.0, None, None, None, None),
    ]
    columns = ["file", "speaker", "start", "end", "overlap", "emotion", "angry", "sad", "arousal"]
    return pd.DataFrame(rows, columns=columns)


def test_add_overlap_matches_count_of_milliseconds():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 60_000, 60)
    spans = pd.DataFrame({"start": starts, "end": starts + rng.integers(1, 5000, 60)})
    spans = spans.assign(file=rng.choice(["a", "b"], 60), speaker=rng.choice(["A", "B", "C"], 60))
    expected = []
    for row in spans.itertuples():
        is_covered = np.zeros(65_000, bool)
        for other in spans[(spans.file == row.file) & (spans.speaker != row.speaker)].itertuples():
            is_covered[other.start : other.end] = True
        expected.append(is_covered[row.start : row.end].mean())
    table = spans.assign(start=spans.start / 1000, end=spans.end / 1000)
    segments = {
        file: [Segment("", row.start, row.end, row.speaker) for row in rows.itertuples()]
        for file, rows in table.groupby("file")
    }
    assert min(expected) == 0 and max(expected) == 1
    np.testing.assert_allclose(add_overlap(table[::2], segments).overlap, expected[::2], atol=1e-8)


def test_add_overlap_handles_single_and_unnamed_speakers():
    table = pd.DataFrame({"file": "a", "speaker": ["A", None], "start": [0, 1], "end": [2, 3], "emotion": "sad"})
    table = add_overlap(table, {"a": [Segment("", 0, 2, "A"), Segment("", 1, 3)]})
    assert list(table)[-3:] == ["end", "overlap", "emotion"]
    np.testing.assert_array_equal(table.overlap, [0, np.nan])


def test_summary_weights_labels_and_ratings_by_duration(timeline):
    header = "file,speaker,speech_seconds,utterance_count,angry,sad,arousal"
    expected = pd.read_csv(io.StringIO(f"{header}\ntalk.wav,$a$ <b>,4.0,2,0.25,0.75,0.02\ntalk.wav,,2.0,1,1,0,0.02"))
    timelines.write(summarize_timeline(timeline), "summary.csv")
    pd.testing.assert_frame_equal(pd.read_csv("summary.csv"), expected)
    ratings = summarize_timeline(timeline.drop(columns=["emotion", "angry", "sad"]))
    pd.testing.assert_frame_equal(ratings, expected.drop(columns=["angry", "sad"]))
    assert list(summarize_timeline(pd.DataFrame(columns=timeline.columns))) == list(expected)


@pytest.mark.parametrize("name", ["a.TextGrid", "a.eaf", "a.srt", "a.svg"])
def test_write_refuses_table_without_emotions(timeline, name):
    with pytest.raises(OutputError, match=r"needs a \.csv"):
        timelines.write(timeline.drop(columns="emotion"), name)


def test_write_replaces_own_csv_that_was_moved(timeline):
    for table in timeline, summarize_timeline(timeline):
        timelines.write(table, "old.csv")
        moved_path = Path("old.csv").rename(f"{len(table)}.csv")
        timelines.write(table, moved_path)


@pytest.mark.parametrize("has_recording", [True, False])
def test_svg_has_lanes_and_legend_as_text(timeline, write_wav, has_recording):
    if has_recording:
        write_wav(Path("talk.wav"))
    for _ in range(2):
        timelines.write(timeline, "talk.svg")
    texts = [element.text for element in ElementTree.parse("talk.svg").iterfind(".//{*}text")]
    assert {"$a$ <b>", "angry", "sad", "time (s)"} <= set(texts) and texts.count("arousal") == 1
    Path("drawing.svg").write_text("<svg/>")
    with pytest.raises(OutputError, match="not overwritten"):
        timelines.write(timeline, "drawing.svg")
