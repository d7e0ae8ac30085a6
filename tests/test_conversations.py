"""Calls, meetings and their timelines: `predict` with channels and segments, and the files that it writes."""

import io
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pandas as pd
import parselmouth
import pytest
from parselmouth.praat import call

from sertools import audio, cli
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import segments
from sertools.errors import CorpusError, OutputError
from sertools.recogniser import timelines, vad
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.model import Recogniser

DEFAULT_EMOTIONS = ["angry", "happy", "neutral", "sad"]
LOW_VOICE, HIGH_VOICE = (np.pad(synthesize_utterance(f0=f0, syllables=8), 8000) for f0 in (110, 260))  # 3 s each
TURNS = [("Ann Lee", 0.5, 2.5), ("MÉO", 2.0, 5.5)]


def format_rttm(turns, file="talk", channel=1):
    return "".join(
        f"SPEAKER {file} {channel} {start} {end - start} <NA> <NA> {speaker} <NA> <NA>\n"
        for speaker, start, end in turns
    )


@pytest.fixture
def default_model(load_encoder):
    load_encoder(ENCODERS["w2v-bert"])
    return Recogniser.load()


@pytest.fixture
def recording(tmp_path, write_wav, monkeypatch):
    """A low voice, a high one, and 2 s of silence, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "talk.wav", np.concatenate([LOW_VOICE, HIGH_VOICE, np.zeros(32000, "f")]))
    return "talk.wav"


def get_spans(path, *files):
    segments_by_file, problems = segments.assign_segments(path, files)
    return {
        file: [(span.speaker, span.start, span.end) for span in spans] for file, spans in segments_by_file.items()
    }, problems


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.rttm", format_rttm(TURNS), "utf-8"),
        (
            "a.RTTM",
            ";; note\r\nSPKR-INFO talk 1 <NA>\r\n\r\n" + format_rttm(TURNS).replace(" <NA>", "\t<NA>"),
            "utf-8-sig",
        ),
        ("a.rttm", format_rttm(TURNS, "Voice Memo 1").replace(" <NA>\n", "\n"), "utf-16"),
        ("a.rttm", format_rttm(TURNS) + format_rttm([("Cy", 0, 99)], "another"), "utf-8"),
        ("a.csv", "Speaker;Start (s);End (s)\nAnn Lee;0,5;2,5\nMÉO;2;5,5\n", "cp1252"),
        (
            "a.tsv",
            "file\tonset_ms\tduration\tspk\nC:\\x\\talk.wav\t500\t2\tAnn Lee\nC:\\x\\talk.wav\t2000\t3.5\tMÉO",
            "utf-8",
        ),
    ],
)
def test_assign_segments_reads_rttm_and_table_dialects(recording, tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert get_spans(name, recording) == ({recording: TURNS}, {})


@pytest.mark.parametrize("command", ["Save as text file", "Save as short text file", "Save as binary file"])
def test_textgrid_speakers_are_tier_names_or_speaker_tier_labels(recording, tmp_path, command):
    grid = call("Create TextGrid", 0, 8, "a b bell", "bell")
    for tier, (speaker, start, end) in enumerate(TURNS, 1):
        call(grid, "Set tier name", tier, speaker)
        call(grid, "Insert boundary", tier, start)
        call(grid, "Insert boundary", tier, end)
        call(grid, "Set interval text", tier, 2, "Cy")
    call(grid, command, str(tmp_path / "a.TextGrid"))
    assert get_spans("a.TextGrid", recording)[0] == {recording: TURNS}
    call(grid, "Set tier name", 2, "Speaker")
    call(grid, command, str(tmp_path / "a.TextGrid"))
    assert get_spans("a.TextGrid", recording)[0] == {recording: [("Cy", 2.0, 5.5)]}


def test_assign_segments_matches_file_names(recording, tmp_path, write_wav):
    files = [str(write_wav(tmp_path / name, LOW_VOICE)) for name in ("a/x.wav", "b/x.wav", "y.1.wav", "other.wav")]
    table = pd.DataFrame({"file": ["b/x.wav", "a/x", "y.1", "gone"], "start": 0, "end": [1, 2, 3, 99]})
    segments_by_file, problems = get_spans(table, *files)
    assert segments_by_file == {files[0]: [("", 0, 2)], files[1]: [("", 0, 1)], files[2]: [("", 0, 3)]}
    assert list(problems) == [files[3]]
    with pytest.raises(CorpusError, match="“x” could mean"):
        get_spans(table[:1].assign(file="x"), *files)
    with pytest.raises(CorpusError, match=r"has spans of .*other.wav, but none of talk\.wav"):
        get_spans(table[:1].assign(file="other"), recording)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("talk.wav --segments late.rttm", "line 2: the span from 7 to 9 s reaches past the end of talk.wav"),
        ("talk.wav --segments broken.rttm", "broken.rttm, line 1: not a line such as"),
        ("talk.wav --segments backwards.csv", "row 2: it ends at 1 s"),
        ("talk.wav --segments open.csv", "needs the columns start and end"),
        ("talk.wav --segments user.TextGrid", "not a TextGrid"),
        ("talk.wav --segments zero.csv --column speaker=who", "has no column “who”"),
        ("talk.wav --segments gone.rttm", "gone.rttm: no such file"),
        ("talk.wav other.wav --segments zero.csv", "does not say which recording"),
        ("talk.wav --segments radio.csv", "channel is “radio”"),
        ("talk.wav --segments two.rttm --baseline talk.wav", "cannot apply to all 2 speakers"),
        ("talk.wav --channels --baseline talk.wav", "cannot apply to every channel"),
        ("talk.wav -o out.txt", "must end in .csv"),
        ("talk.wav other.wav -o out.eaf", "holds one recording"),
        ("talk.wav --segments zero.csv -o zero.csv", "is an input"),
        *((f"talk.wav -o user.{suffix}", "not overwritten") for suffix in ("csv", "TextGrid", "eaf", "srt")),
        ("- --csv", "add --timeline"),
        ("- talk.wav --timeline", "cannot be mixed"),
        *((f"- --timeline {option}", f"cannot take {option}") for option in ("--adapt", "--channels")),
        *((f"- --timeline {option} a.csv", f"cannot take {option}") for option in ("--segments", "-o")),
    ],
)
def test_predict_rejects_invalid_options_before_embedding(recording, tmp_path, capsys, monkeypatch, options, message):
    texts = {
        "late.rttm": format_rttm([("A", 0, 1), ("B", 7, 9)]),
        "two.rttm": format_rttm(TURNS),
        "broken.rttm": "SPEAKER talk 1 0.5",
        "backwards.csv": "start,end\n2,1",
        "open.csv": "start,speaker\n2,A",
        "zero.csv": "start,end,channel\n0,1,0",
        "radio.csv": "start,end,channel\n0,1,radio",
        "user.csv": "file,start,end,emotion,speaker,age\ntalk.wav,0,1,sad,3,40",
        "user.TextGrid": "my notes",
        "user.eaf": '<ANNOTATION_DOCUMENT AUTHOR="sertools"/>',
        "user.srt": "1\n00:00:00,000 --> 00:00:01,000\nHello\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.delattr(Recogniser, "embed_speech")
    assert cli.main(["predict", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert all((tmp_path / name).read_text(encoding="utf-8") == text for name, text in texts.items())


def test_segment_matches_separate_clip_and_keeps_row_without_speech(recording, default_model):
    turns = pd.DataFrame({"speaker": list("BABCC"), "start": [3, 0, 1, 6.5, 1.5], "end": [6, 3, 5, 8.05, 1.52]})
    table, problems = default_model.predict(recording, segments=turns)
    assert list(table) == ["file", "speaker", "start", "end", "overlap", "emotion", *DEFAULT_EMOTIONS] and not problems
    pd.testing.assert_frame_equal(table[list(turns)], turns)
    np.testing.assert_allclose(table.overlap, [0, 2 / 3, 0.5, 0, 1])
    separate, _ = default_model.predict([(HIGH_VOICE, 16000), (LOW_VOICE, 16000)])
    np.testing.assert_allclose(table[DEFAULT_EMOTIONS][:2], separate[DEFAULT_EMOTIONS], atol=1e-6)
    assert table.emotion.isna().tolist() == [False, False, False, True, True]
    timeline, _ = default_model.predict(recording, segments=turns[:2], timeline=True, emotions="all")
    assert timeline.speaker.tolist() == ["A", "B"] and "fear" in timeline
    np.testing.assert_allclose(timeline.start, [separate.start[1], separate.start[0] + 3])


def test_channel_matches_separate_clip(default_model, tmp_path):
    source = np.c_[LOW_VOICE, 0 * LOW_VOICE, HIGH_VOICE], 16000
    table, problems = default_model.predict(source, channels=True)
    separate, _ = default_model.predict([(LOW_VOICE, 16000), (HIGH_VOICE, 16000)])
    assert table.channel.tolist() == [1, 3] and list(problems) == ["samples 1, channel 2"]
    pd.testing.assert_frame_equal(table.loc[:, "start":], separate.loc[:, "start":])
    for second_channel, expected_channels in (3, [1, 3]), (1, [1, 2, 3, 1, 2, 3]):  # a diariser writes 1 on every line
        (tmp_path / "a.rttm").write_text(
            format_rttm([("A", 0, 3)]) + format_rttm([("B", 0, 3)], channel=second_channel)
        )
        table, _ = default_model.predict(source, channels=True, segments=tmp_path / "a.rttm")
        assert table.channel.tolist() == expected_channels
        np.testing.assert_allclose(table[DEFAULT_EMOTIONS].iloc[[0, -1]], separate[DEFAULT_EMOTIONS], atol=1e-6)


def test_predict_labels_real_call_and_meeting(recordings, default_model, capsys, tmp_path):
    assert cli.main(["predict", str(recordings / "call"), "--channels", "--csv", "-o", str(tmp_path / "a.csv")]) == 0
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "a.csv").read_text()
    table = pd.read_csv(io.StringIO(printed))
    assert dict(zip(table.channel, table.emotion, strict=True)) == {1: "neutral", 2: "angry"}
    meeting = recordings.parent / "everyday" / "meetings" / "trn04.flac"
    table, _ = default_model.predict(meeting, segments=meeting.with_suffix(".rttm"))
    assert table.speaker.tolist() == [line.split()[7] for line in meeting.with_suffix(".rttm").read_text().splitlines()]
    assert table.emotion.notna().all()  # the first turn is missed without its context
    context, noise = np.split(audio.load_audio(recordings / "unusable" / "room-noise.wav")[:32000], 2)
    assert not vad.has_speech_in_context(noise, context)


def test_predict_obeys_channel_column_without_channels_option(recordings, default_model):
    turns = pd.DataFrame({"start": 0, "end": 2, "speaker": ["Agent", "Customer"], "channel": [1, 2]})
    table, _ = default_model.predict(list((recordings / "call").glob("*.wav")), segments=turns)
    assert table.emotion.tolist() == ["neutral", "angry"]


def test_predict_command_prints_table_without_importing_heavy_libraries(recording, default_model):
    script = "import sys; from sertools import cli; cli.main(['predict', 'talk.wav']); print(*sys.modules)"
    header, row, modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    expected = default_model.predict(recording)[0]
    assert header.split() == list(expected) and row.split()[3:5] == [expected.emotion[0], f"{expected.angry[0]:.2f}"]
    assert not {"keras", "jax", "numba", "matplotlib", "seaborn", "sphinx", "sklearn", "librosa.core"} & set(
        modules.split()
    )


def read_textgrid(path):
    grid = parselmouth.read(str(path))
    assert grid.xmax == 8
    for tier in range(1, call(grid, "Get number of tiers") + 1):
        for number in range(1, call(grid, "Get number of intervals", tier) + 1):
            if label := call(grid, "Get label of interval", tier, number):
                times = [call(grid, f"Get {edge} time of interval", tier, number) for edge in ("start", "end")]
                yield *times, call(grid, "Get tier name", tier), label


def read_eaf(path):
    document = ElementTree.parse(path)
    assert document.find(".//MEDIA_DESCRIPTOR").get("RELATIVE_MEDIA_URL") == "./talk.wav"
    slots = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) / 1000 for slot in document.iter("TIME_SLOT")}
    for tier in document.iter("TIER"):
        for span in tier.iter("ALIGNABLE_ANNOTATION"):
            times = [slots[span.get(f"TIME_SLOT_REF{edge}")] for edge in (1, 2)]
            yield *times, tier.get("TIER_ID"), span.findtext("ANNOTATION_VALUE")


@pytest.fixture
def predictions(recording):
    """Two speakers who overlap, one of whom overlaps herself, and a span with no speech."""
    rows = [('=A "x" & 声', 0.5, 2.25, "sad", 0.9), ("<b>", 2, 4, "angry", 0.2), ("<b>", 3, 5.125, "sad", 0.6)]
    table = pd.DataFrame([*rows, ("C", 6, 7, None, None)], columns=["speaker", "start", "end", "emotion", "sad"])
    table.insert(0, "file", recording)
    return table.assign(angry=1 - table.sad)


@pytest.mark.parametrize(("name", "read"), [("a.TextGrid", read_textgrid), ("a.eaf", read_eaf)])
def test_textgrid_and_eaf_put_overlapping_turns_in_separate_tiers(predictions, tmp_path, name, read):
    timelines.write(predictions[:1], name)
    timelines.write(predictions, name)
    expected = [(0.5, 2.25, '=A "x" & 声', "sad"), (2, 4, "<b>", "angry"), (3, 5.125, "<b> (2)", "sad")]
    assert sorted(read(tmp_path / name)) == expected


def test_extract_turns_omits_missing_channel(predictions):
    turns = timelines.extract_turns(predictions.assign(speaker="A", channel=pd.array([2, None, 1, 1], "Int64")))
    assert [turn.participant for turn in turns] == ["A, channel 2", "A", "A, channel 1"]


def test_write_refuses_textgrid_saved_by_praat(predictions, tmp_path):
    timelines.write(predictions, "a.TextGrid")
    parselmouth.read(str(tmp_path / "a.TextGrid")).save(str(tmp_path / "a.TextGrid"))
    with pytest.raises(OutputError, match="not overwritten"):
        timelines.write(predictions, "a.TextGrid")


def test_srt_and_csv_escape_speaker_names(predictions, tmp_path):
    for name in ["a.srt", "a.csv"] * 2:
        timelines.write(predictions, name)
    with av.open("a.srt") as file:
        cues = [(cue.pts, cue.duration, bytes(cue).decode()) for cue in file.demux() if cue.size]
    assert cues == [
        (500, 1750, '=A "x" & 声: sad (90%)'),
        (2000, 2000, "‹b›: angry (80%)"),
        (3000, 2125, "‹b›: sad (60%)"),
    ]
    predictions["speaker"] = [re.sub("^=", "'=", name) for name in predictions.speaker]
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), predictions)


def test_extract_turns_ignores_added_numeric_columns(predictions):
    predictions.insert(0, "weight", 0.5)
    extended = predictions.assign(confidence=predictions[["sad", "angry"]].max(axis=1), level=-0.2, seconds=2)
    assert [list(turn.probabilities) for turn in timelines.extract_turns(extended)] == [["sad", "angry"]] * 3
    with pytest.raises(OutputError, match="from 0 to 1"):
        timelines.write(predictions.drop(columns=["weight", "sad", "angry"]), "a.srt")


def test_srt_ignores_added_numeric_column(predictions):
    timelines.write(predictions[:1].assign(seconds=1.75), "a.srt")
    assert "sad (90%)" in Path("a.srt").read_text(encoding="utf-8")
