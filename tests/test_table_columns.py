"""A table's columns are matched to roles by their headings and values, and no row is lost."""

import gzip
import json
import logging
import os

import openpyxl
import pandas as pd
import pytest

from sertools.corpora import custom
from sertools.corpora.headings import match_role
from sertools.corpora.table import read_table
from sertools.errors import CorpusError


@pytest.fixture
def faults(corpora):
    if not (corpora.parent / "faults").is_dir():
        pytest.skip("needs a faults directory beside the corpora")
    return corpora.parent / "faults"


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "list.csv").write_text(text, encoding="utf-8")
        return custom.read_corpus(tmp_path / "list.csv", include_extra_columns=True, **options)

    return read_text


@pytest.fixture
def read_layout(tmp_path):
    def read_layout(files, **options):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).touch()
        return custom.read_corpus(tmp_path, include_extra_columns=True, **options)

    return read_layout


@pytest.mark.parametrize(
    ("role", "headings"),
    [
        ("file", "wav_filename|FileName|audio_filepath|AUDIOPATH|recording_id|reco-id|Sound File|clip_name"),
        ("emotion", "EmoClass|emotion_label|Primary Emotion|class|Emotion (final)|gold.label"),
        ("speaker", "SpkrID|SPEAKER_ID|speakerName|Actor No.|client_id|speaker_label|Talker"),
        ("split", "Split_Set|data-split|train/test|Partition"),
        ("channel", "Channel|channel_id|chan"),
        ("rater", "Rater|annotator_id|WorkerId|Listener No."),
        ("start", "Begin Time - ss.msec|startMs|seg_start|t_start|TimeStart|start in seconds|xmin|start_offset"),
        (None, "speaker_age|Speaker (sex)|num_speakers|emotion_intensity|label_confidence|recording_date|EmoAct"),
        (
            None,
            "predicted_emotion|secondary_emotion|channels|n_channels|file_size|start_date|folder|rater_1|audio_length",
        ),
    ],
)
def test_match_role_reads_words(role, headings):
    roles = {heading: (match_role(heading) or [None])[0] for heading in headings.split("|")}
    assert roles == dict.fromkeys(roles, role)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start (min),end (min)", "0.05,0.3"),
        ("StartMillis,EndMillis", "3000,18000"),
        ("start [µs],dur [hours]", "3e6,0.00416666667"),
        ("from,to", "3,18"),
        ("offset_ms,length", "3000,15"),
        ("start (mm:ss),end (mm:ss)", "0:03,0:18"),
        ("start_sample,end_sample,sampling_rate", "48000,288000,16000"),
        ("start_frame,end_frame,fps", "75,450,25"),
        ("start_frame,end_frame,start_time,end_time", "1,2,3,18"),
        ("Begin Time - msec,Begin Time - ss.msec,End Time - hh:mm:ss.ms,Duration - PAL", "3000,3,0:00:18,0:0:15:00"),
        ("start,end,start_date,onset_age,stop_reason", "3,18,20240101,7,done"),
    ],
)
def test_times_are_read_in_heading_unit(read_text, header, cells):
    assert read_text(f"file,emotion,{header}\na.wav,sad,{cells}")[0].file.tolist() == ["a.wav#t=3,18"]


@pytest.mark.parametrize(
    "header",
    [
        "start (ticks),end (ticks)",
        "start_beats,end_beats",
        "start_sample,end_sample",
        "StartFrame,duration",
        "start,end_frame",
        "start,duration (ticks)",
        "offset_samples,num_samples",
        "start (hh:mm),end (hh:mm)",
    ],
)
def test_unusable_time_column_is_rejected_unless_switched_off(read_text, header):
    text = f"file,emotion,{header}\na.wav,sad,3,18"
    with pytest.raises(CorpusError, match="looks like a time"):
        read_text(text)
    assert read_text(text, column={"start": "", "end": ""})[0].file.tolist() == ["a.wav"]


def test_row_of_units_applies_to_times(read_text):
    clips, problems = read_text("```\nfile,emotion,start,end\n,,ms,[min]\na.wav,sad,3000,0.3\n```")
    assert (clips.file.tolist(), problems) == (["a.wav#t=3,18"], {})


def test_other_columns_are_kept_and_logged(read_text, caplog):
    caplog.set_level(logging.INFO, "sertools")
    clips, _ = read_text("file,label,session,set,from,to,duration,onset_age\na.wav,sad,1,B,Ann,Bo,2,7")
    assert clips.loc[0, "session":].tolist() == ["1", "B", "Ann", "Bo", "2", "7"]
    assert "used: file = “file”, emotion = “label”. Unused: “session”, “set”" in caplog.text


def test_equally_ranked_columns_must_agree(read_text, tmp_path):
    text = "file,intended_emotion,perceived_emotion,speaker_id,speaker_name\na.wav,sad,sad,1,Ann\nb.wav,sad,joy,2,Bo"
    with pytest.raises(CorpusError, match="--column 'emotion=intended_emotion'"):
        read_text(text)
    clips, _ = read_text(text, column={"emotion": "Perceived_Emotion"})
    assert clips[["emotion", "speaker"]].values.tolist() == [["sad", "Ann"], ["happy", "Bo"]]
    assert read_text("file,emotion_id,label\na.wav,0,sad\nb.wav,1,joy")[0].emotion.tolist() == ["sad", "happy"]
    with pytest.raises(CorpusError, match="either could be the start"):
        read_text("file,emotion,onset,begin,end\na.wav,sad,1,2,3")
    for name in "a.wav", "b.wav":
        (tmp_path / name).touch()
    with pytest.raises(CorpusError, match="either could be the file"):
        read_text("wav,audio,emotion\na.wav,b.wav,sad")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({}, "names emotion. Its headings are: “file”, “mood”.*--column emotion="),
        ({"emotion": "mod"}, "no column “mod”"),
        ({"feeling": "mood"}, "the role “feeling”"),
    ],
)
def test_missing_column_error_names_remedy(read_text, column, message):
    with pytest.raises(CorpusError, match=message):
        read_text("Pilot;\nfile;mood\na.wav;sad", column=column)


def test_column_may_apply_to_one_of_several_manifests(tmp_path):
    (tmp_path / "a.csv").write_text("file,mood,speaker\na.wav,sad,3")
    (tmp_path / "b.csv").write_text("file,emotion,speaker\nb.wav,joy,03")
    clips, _ = custom.read_merged_corpora([tmp_path / "a.csv", tmp_path / "b.csv"], column={"emotion": "mood"})
    assert clips[["emotion", "speaker"]].values.tolist() == [["sad", "03"], ["happy", "03"]]


@pytest.mark.parametrize("value", ["NA", "n/a", "#N/A", "NaN", "None", "NULL", "<NA>", "-", "?"])
def test_missing_value_is_no_label_or_speaker(read_text, value):
    clips, problems = read_text(f"file,emotion\na.wav,sad\nb.wav,{value}")
    assert (len(clips), [message.rpartition(", ")[2] for message in problems.values()]) == (1, ["row 3: no emotion"])
    with pytest.raises(CorpusError, match="row 3: no speaker"):
        read_text(f"file,emotion,speaker\na.wav,sad,1\nb.wav,sad,{value}")


def test_names_spelt_like_missing_values_are_kept(read_text):
    clips, _ = read_text("file,emotion,speaker\na.wav,sad,Na\nb.wav,None,Nan", rename={"none": "neutral"})
    assert clips[["emotion", "speaker"]].values.tolist() == [["sad", "Na"], ["neutral", "Nan"]]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "texts",
    [['"Well', "b", "c"], ['"Well', "b", 'said"'], ['"Well', '"b"', '"So'], ['"two\nlines"', '"a" b', 'c"']],
)
@pytest.mark.parametrize("header", ["file emotion text", "file text emotion"])
def test_stray_quote_swallows_no_row(read_text, header, texts, delimiter):
    records = [{"file": f"{index}.wav", "emotion": "sad", "text": text} for index, text in enumerate(texts)]
    rows = [header.split(), *([record[name] for name in header.split()] for record in records)]
    clips, problems = read_text("\n".join(map(delimiter.join, rows)))
    assert (clips.emotion.tolist(), problems) == (["sad"] * 3, {})


@pytest.mark.parametrize("channels", ["1 2", "0 1", "L right", "1.0 ch2"])
def test_channels_are_counted_from_one(read_text, channels):
    clips, _ = read_text("file,emotion,Chan\na.wav,sad,{}\na.wav,joy,{}".format(*channels.split()))
    assert (clips.channel.tolist(), clips.file.nunique()) == ([1, 2], 2)


def test_unknown_channel_is_rejected(read_text):
    with pytest.raises(CorpusError, match=r"row 2: channel is “phone”.*--column channel="):
        read_text("file,emotion,channel\na.wav,sad,phone")


def test_wide_tab_separated_table_is_read(tmp_path):
    (tmp_path / "a.tsv").write_text("file" + "\tx" * 200 + "\na.wav" + ("\t" + "1" * 700) * 200)
    assert read_table(tmp_path / "a.tsv", required=["file"]).other_columns.shape == (1, 200)


def test_audformat_parquet_is_read(tmp_path):
    starts, ends = pd.to_timedelta([0, 1.5, 4], "s"), pd.to_timedelta([None, 2.25, None], "s")
    index = pd.MultiIndex.from_arrays([["a.wav", "b.wav", "b.wav"], starts, ends], names=["file", "start", "end"])
    labels = {"emotion": pd.Categorical(["sad", "anger", "sad"]), "speaker": pd.Categorical([3, 3, 8])}
    pd.DataFrame(labels, index).to_parquet(tmp_path / "db.emotion.parquet")
    clips, _ = custom.read_corpus(tmp_path / "db.emotion.parquet")
    assert clips.file.tolist() == ["a.wav", "b.wav#t=1.5,2.25", "b.wav#t=4"]
    assert clips.speaker.tolist() == ["3", "3", "8"]


def test_lhotse_and_kaldi_tables_name_their_recordings(tmp_path):
    record = {"id": "u", "recording_id": "a", "start": 1, "duration": 2, "channel": [1], "custom": {"emotion": "sad"}}
    (tmp_path / "supervisions.jsonl.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
    table = read_table(tmp_path / "supervisions.jsonl.gz", required=["start"])
    assert table.records.loc[1, ["file", "emotion", "channel"]].tolist() == ["a", "sad", "2"]
    (tmp_path / "segments").write_text("utt_id reco_id start end\nu  a 1 2\n")
    assert read_table(tmp_path / "segments", required=["start"]).records.values.tolist() == [["a", "1", "2"]]


def test_stray_workbook_cell_is_rejected_before_loading(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active.append(["start", "end"])
    workbook.active["AB1048576"] = " "
    workbook.save(tmp_path / "a.xlsx")
    monkeypatch.delattr("sertools.corpora.table_reader.CalamineWorkbook")
    with pytest.raises(CorpusError, match="row 1048576 and column AB"):
        read_table(tmp_path / "a.xlsx", required=["start"])


@pytest.mark.parametrize("template", ["{split}/{label}/1.wav", "audio/{label}/{split}_set/1.wav"])
def test_split_directories_are_no_labels(read_layout, template):
    files = [template.format(split=split, label=label) for split in ("train", "test") for label in ("hi", "lo")]
    clips, _ = read_layout(files)
    assert (set(clips.emotion), clips.groupby("split").size().tolist()) == ({"hi", "lo"}, [2, 2])
    assert "split" not in read_layout(files, column={"split": ""})[0]


def test_crossed_directories_need_pattern(read_layout):
    files = [f"{speaker}/{label}/1.wav" for speaker in ("p1", "p2") for label in ("hi", "lo")]
    with pytest.raises(CorpusError, match=r"--pattern '\{speaker}/\{emotion}/\*'"):
        read_layout(files)
    assert set(read_layout(files, pattern="{speaker}/{emotion}/*")[0].emotion) == {"hi", "lo"}


def test_annotation_files_label_recordings_beside_them(read_layout, tmp_path):
    (tmp_path / "day1").mkdir()
    (tmp_path / "day1" / "a.txt").write_text("0\t1\tangry\n1\t2\tsad\n2\t3\tNA\n")
    (tmp_path / "day1" / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nGood morning to you all.\n")
    (tmp_path / "b.txt").write_text("0\t2\tsad\n")
    clips, problems = read_layout(["day1/a.wav", "b.wav"])
    assert clips.file.tolist() == ["b.wav#t=0,2", "day1/a.wav#t=0,1", "day1/a.wav#t=1,2"]
    assert list(problems.values()) == [f"{tmp_path}/day1/a.txt, at 2 s: no emotion"]
    assert custom.read_corpus(tmp_path / "day1" / "a.txt")[0].emotion.tolist() == ["angry", "sad"]


@pytest.mark.parametrize(
    ("source", "clip_count", "label_count", "speaker_count", "splits"),
    [
        ("unclosed-quote/open-quote.tsv", 339, 4, 10, None),
        ("speaker-spelling/speaker-spelling.csv", 339, 4, 10, None),
        ("missing-value-label/clips.csv", 12, 4, 4, None),
        ("msp-headings/renamed.csv", 16, 4, 4, ["Development", "Test1", "Train"]),
        ("msp-headings/Labels/labels_consensus.csv", 16, 4, 4, ["Development", "Test1", "Train"]),
        ("split-directories/parquet", 16, 4, 4, ["test", "train"]),
        ("split-directories/classes", 16, 4, 0, ["test", "train"]),
    ],
)
def test_real_corpora_are_read_whole(faults, source, clip_count, label_count, speaker_count, splits):
    clips, _ = custom.read_corpus(faults / source, include_extra_columns=True)
    assert (len(clips), clips.emotion.nunique(), clips.speaker.nunique()) == (clip_count, label_count, speaker_count)
    assert (sorted(clips.split.unique()) if "split" in clips else None) == splits
    assert all(map(os.path.exists, clips.path))


def test_real_elan_export_gives_same_spans(faults):
    expected, actual = (
        custom.read_corpus(faults / "span-headings" / name)[0] for name in ("control.csv", "export.txt")
    )
    pd.testing.assert_frame_equal(expected, actual)


def test_paths_that_predict_wrote_are_found_from_the_working_directory(tmp_path, write_wav, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "talk.wav")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "timeline.csv").write_text("file,emotion\ntalk.wav,sad\n")
    assert list(custom.read_corpus("out/timeline.csv")[0].path) == [str(tmp_path / "talk.wav")]
