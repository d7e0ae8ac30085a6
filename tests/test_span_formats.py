"""Spans from transcription, alignment and annotation tools, as segments and as clip lists."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from praatio import textgrid
from pympi import Elan

from sertools import cli
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora.annotations import is_span_file, read_labelled_spans, read_segments
from sertools.corpora.segments import assign_segments
from sertools.errors import CorpusError
from sertools.recogniser import timelines

TIMES = [(0.5, 2.0), (3.0, 4.25)]
NAMES, ANONYMOUS = ["Ann", "Bo"], ["", ""]
SRT = "1\n00:00:00,500 --> 00:00:02,000\n{}\n\n2\n00:00:03,000 --> 00:00:04,250\n{}\n"
AUDACITY = "0.500000\t2.000000\t{}\n\\\t100.0\t900.0\n2,5\t2,5\tcough\n3,000000\t4,250000\t{}\n"
WHISPER = [{"start": start, "end": end, "text": " Sad", "words": [{"start": start}]} for start, end in TIMES]


@pytest.fixture(autouse=True)
def recording(tmp_path, write_wav, monkeypatch):
    """Write `talk.wav`, of 6 s, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "talk.wav", np.resize(synthesize_utterance(f0=110, syllables=8), 6 * 16000))


def write_text(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def write_textgrid(name, tiers):
    grid = textgrid.Textgrid(0, 6)
    for tier_name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(tier_name, intervals, 0, 6))
    grid.save(name, "short_textgrid", includeBlankSpaces=True)
    return Path(name)


def get_spans(path, source="talk.wav", **column):
    segments_by_file, _ = assign_segments(path, [source], column=column)
    return [(span.speaker, span.start, span.end) for span in segments_by_file[source]]


def get_clips(path, **column):
    assert is_span_file(path)
    clips, problems = read_labelled_spans(path, column=column)
    assert not problems and set(clips.path) == {str(Path("talk.wav").resolve())}
    return clips.drop(columns=["file", "path"]).sort_values("start").to_dict("list")


@pytest.mark.parametrize(
    ("name", "text", "expected_speakers"),
    [
        (
            "teams.vtt",
            "WEBVTT\n\nNOTE from 00:00:01.000 to 00:00:02.000\n\nid/1-0\n00:00.500 --> 00:02.000 align:start\n"
            "<v.loud Ann>One <00:00:01.000>two <00:00:01.500>three</v>\n\nNOTE <v Cy>\n\n"
            "id/2-0\n0:0:3.0 --> 0:0:4.250\n<v Bo>Listen: no.",
            NAMES,
        ),
        ("zoom.vtt", "WEBVTT\n\n" + SRT.replace(",", ".").format("Ann: Hello.", "Bo: sad, is it?"), NAMES),
        ("whisperx.srt", SRT.format("[Ann]: Hello.", "[Bo]: Hello\nagain."), NAMES),
        ("plain.srt", SRT.format("Listen: it is late.", "Bo"), ANONYMOUS),
        ("names.txt", AUDACITY.format("Ann", "Bo"), NAMES),
        ("transcript.txt", AUDACITY.format("some words", "Hello there"), ANONYMOUS),
        ("marks.txt", AUDACITY.format("Zoe\u0308", "Bo"), ["Zoë", "Bo"]),
        ("uncased.txt", AUDACITY.format("今天很好", "再见"), ANONYMOUS),
        ("emotions.txt", AUDACITY.format("Angry", "Sad"), ANONYMOUS),
        ("sounds.txt", AUDACITY.format("Sound 1", "Sound 2"), ANONYMOUS),
        ("empty.txt", AUDACITY.format("", ""), ANONYMOUS),
        ("whisper.tsv", 'start\tend\ttext\n500\t2000\t"Hello\n3000\t4250\tAnn\n', ANONYMOUS),
        ("seconds.tsv", "start\tend\ttext\n0.5\t2\tHello\n3\t4.25\tAnn\n", ANONYMOUS),
        ("whisper.json", json.dumps({"text": "Sad Sad", "segments": WHISPER}), ANONYMOUS),
        (
            "whisperx.json",
            json.dumps({"segments": [WHISPER[0] | {"speaker": "Ann"}, WHISPER[1] | {"speaker": "Bo"}]}, indent=1),
            NAMES,
        ),
        (
            "cpp.json",
            json.dumps(
                {
                    "transcription": [
                        {"timestamps": {"from": "00:00:00,500"}, "offsets": {"from": 500, "to": 2000}, "text": "a"},
                        {"timestamps": {"from": "00:00:03,000"}, "offsets": {"from": 3000, "to": 4250}, "text": "b"},
                    ]
                }
            ),
            ANONYMOUS,
        ),
    ],
)
def test_assign_segments_reads_transcripts_and_labels(name, text, expected_speakers):
    expected = [(speaker, *span) for speaker, span in zip(expected_speakers, TIMES, strict=True)]
    assert get_spans(write_text(name, text)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", SRT.replace("00:00:04,250", "4"), "line 6: expected times"),
        ("a.srt", SRT.replace("04,250", "01,000"), "line 6: it ends at 1 s"),
        ("a.srt", SRT.replace("04,250", "30,000"), "past the end"),
        ("a.vtt", "WEBVTT\n", "holds no spans"),
        ("a.txt", "0\t1\tAnn\nsoon\t2\tBo", "line 2: expected a start"),
        ("a.eaf", "<a>", "not an ELAN file"),
        ("a.csv", "start (ticks),end (ticks)\n1,2", "ticks|start"),
        ("a.json", '{"segments": [1, 2]}', "a.json"),
    ],
)
def test_assign_segments_rejects_invalid_file(name, text, message):
    with pytest.raises(CorpusError, match=message):
        get_spans(write_text(name, text))


def test_whisper_segments_may_be_empty_or_overrun_recording():
    path = write_text("a.tsv", "start\tend\ttext\n1000\t1000\t\n3000\t7000\tBye")
    assert get_spans(path) == [("", 1, 1), ("", 3, 6)]


def test_aligner_words_are_joined_into_utterances():
    words = [(0, 0.5, "sil"), (0.5, 1, "happy"), (1, 1.2, "sp"), (1.2, 2, "sad"), (2, 3, "<p:>"), (3, 4.25, "no")]
    phones = [(0.5, 0.7, "HH"), (3, 3.5, "N")]
    assert get_spans(write_textgrid("a.TextGrid", {"words": words, "phones": phones})) == [("", *s) for s in TIMES]
    tiers = {"Ann - words": words[:4], "Ann - phones": phones[:1], "Bo - words": words[4:], "Bo - phones": phones[1:]}
    assert get_spans(write_textgrid("talk.TextGrid", tiers)) == [("Ann", 0.5, 2), ("Bo", 3, 4.25)]
    with pytest.raises(CorpusError, match="found no emotion labels in “Ann - words”"):
        read_labelled_spans(Path("talk.TextGrid"))


def test_emotion_tier_takes_speakers_from_overlapping_turns():
    labels = [(0.5, 2, "tense"), (3, 4.25, "relaxed")]
    tiers = {"Ann": [(0, 3.1, "Are you sad?")], "Bo": [(3.1, 6, "No.")]}
    expected = {"emotion": ["tense", "relaxed"], "speaker": NAMES, "start": [0.5, 3], "end": [2, 4.25]}
    assert get_clips(write_textgrid("talk.TextGrid", tiers | {"Emotion": labels})) == expected
    assert get_clips(write_textgrid("talk.TextGrid", tiers | {"stress": labels}), emotion="stress") == expected
    with pytest.raises(CorpusError, match="--column emotion=TIER"):
        read_labelled_spans(Path("talk.TextGrid"))


def test_eaf_uses_participants_dependent_tiers_and_linked_media():
    document = Elan.Eaf()
    document.add_linked_file("file:///C:/old/talk.wav", "../talk.wav", "audio/x-wav", time_origin=500)
    document.add_linguistic_type("reference", "Symbolic_Association", timealignable=False)
    for index, (speaker, (start, end), emotion) in enumerate(zip(NAMES, TIMES, ["angry", "sad"], strict=True)):
        document.add_tier(f"A{index}", part=speaker)
        document.add_annotation(f"A{index}", int(1000 * start) - 500, int(1000 * end) - 500, "Some words.")
        for name, value in (f"B{index}", emotion), (f"C{index}", "Einige Worte."):
            document.add_tier(name, "reference", parent=f"A{index}")
            document.add_ref_annotation(name, f"A{index}", int(1000 * start), value)
    Path("notes").mkdir()
    document.to_file("notes/session.eaf")
    path = Path("notes/session.eaf")
    assert get_spans(path) == [("Ann", 0.5, 2), ("Bo", 3, 4.25)]
    assert get_clips(path) == {"emotion": ["angry", "sad"], "speaker": NAMES, "start": [0.5, 3], "end": [2, 4.25]}


@pytest.mark.parametrize("suffix", ["TextGrid", "eaf", "srt"])
def test_corrected_timeline_serves_as_clip_list(suffix):
    rows = {"emotion": ["sad", "angry", "sad"], "speaker": ["Ann", "Bo", "Bo"], "start": [0.5, 2, 3], "end": [2, 4, 5]}
    rows["channel"] = [1, 2, 2]
    path = Path(f"talk.{suffix}")
    timelines.write(pd.DataFrame(rows).assign(file="talk.wav", sad=0.5, angry=0.5), path)
    write_text(path, path.read_text(encoding="utf-8").replace("angry (50%)", "angry").replace("angry", "bitter"))
    assert get_clips(path) == rows | {"emotion": ["sad", "bitter", "sad"]}
    assert [(span.speaker, span.channel) for span in read_segments(path)] == [("Ann", "1"), ("Bo", "2"), ("Bo", "2")]


@pytest.mark.parametrize(
    ("name", "text"),
    [("talk.txt", AUDACITY), ("talk.en.srt", SRT), ("talk.csv", "start,end,label\n0.5,2,{}\n3,4.25,{}")],
)
def test_labelled_spans_belong_to_recording_of_same_stem(name, text):
    expected = {"emotion": ["angry", "sad"], "start": [0.5, 3], "end": [2, 4.25]}
    assert get_clips(write_text(name, text.format("angry", "sad"))) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("talk.srt", SRT.format("Sad.", "I am happy"), "no emotion labels"),
        ("talk.txt", AUDACITY.format("Ann", "Bo") * 3, "no emotion labels"),
        ("talk.json", json.dumps({"segments": WHISPER}), "no emotion labels"),
        ("other.srt", SRT.format("sad", "angry"), "such as other.wav"),
    ],
)
def test_read_labelled_spans_rejects_transcript_or_missing_recording(name, text, message):
    with pytest.raises(CorpusError, match=message):
        read_labelled_spans(write_text(name, text))


@pytest.mark.parametrize("recording_name", ["day2/call.wav", "day2/renamed.wav"])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("a.csv", "day1/call.wav"),
        ("a.csv", "day3/call.wav"),
        ("a.csv", "/old/day3/call.wav"),
        ("a.csv", "D:\\study\\day1\\call.wav"),
        ("day1/a.csv", "call"),
    ],
)
def test_span_never_applies_to_recording_in_other_directory(tmp_path, write_wav, name, file, recording_name):
    for path in "day1/call.wav", recording_name:
        write_wav(tmp_path / path, synthesize_utterance())
    with pytest.raises(CorpusError, match=f"but none of {recording_name}"):
        get_spans(write_text(name, f"file,start,end\n{file},0,0.5"), recording_name)
    assert get_spans(name, recording_name, file="") == [("", 0, 0.5)]


@pytest.mark.parametrize("suffix", ["TextGrid", "eaf", "srt"])
def test_annotation_never_applies_to_namesake_of_its_recording(tmp_path, write_wav, suffix):
    write_wav(tmp_path / "day2/talk.wav", synthesize_utterance())
    table = pd.DataFrame({"file": ["talk.wav"], "start": 0, "end": 0.5, "emotion": "sad", "sad": 1.0})
    timelines.write(table, f"talk.{suffix}")
    with pytest.raises(CorpusError, match=r"but none of day2/talk\.wav"):
        get_spans(f"talk.{suffix}", "day2/talk.wav")
    assert get_spans(f"talk.{suffix}", "day2/talk.wav", file="") == get_spans(f"talk.{suffix}") == [("", 0, 0.5)]


def test_features_command_writes_row_for_each_span(tmp_path, write_wav, capsys):
    voices = [synthesize_utterance(f0=f0, syllables=8) for f0 in (110, 260)]
    for index, voice in enumerate(voices):
        write_wav(tmp_path / f"{index}.wav", voice[:16000])
    write_wav(tmp_path / "call.wav", np.column_stack(voices))
    write_text("a.csv", "start,end,side\n0,1,1\n0,1,2")
    tables = []
    for arguments in "0.wav 1.wav", "call.wav --segments a.csv --column channel=side":
        assert cli.main(["features", "--set", "portable", *arguments.split()]) == 0
        tables.append(pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="file"))
    assert tables[1].index.str.startswith("call.wav#t=0,1").all()
    np.testing.assert_allclose(*tables, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("segments-channel/channel-segments.csv", None, [("Agent", 0, 2, "1"), ("Customer", 0, 2, "2")]),
        ("time-units/minutes-segments.csv", None, [("Ann", 3, 18, "")]),
        ("aligner-textgrid/utterance.TextGrid", "utterance.ogg", [("", 0.05, 1.563, "")]),
        (
            "segments-recording-id/supervisions.jsonl",
            "call_a.ogg",
            [("Ann", 0, 1.44, "1"), ("Bo", 2.24, 3.853, "1"), ("Ann", 4.653, 6.388, "1")],
        ),
    ],
)
def test_shared_faults_give_expected_spans(corpora, name, file, expected):
    path = corpora.parent / "faults" / name
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    source = str(path.with_name(file)) if file else None
    spans = assign_segments(path, [source])[0][source] if source else read_segments(path)
    assert [(span.speaker, span.start, span.end, span.channel) for span in spans] == expected
