"""A user's corpus is read from a directory or a manifest."""

import datetime
import os
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

from sertools import audio, cli
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import custom
from sertools.errors import CorpusError
from sertools.evaluate import evaluate
from sertools.storage import tables

MANIFEST = "file,emotion,speaker\na/ö.wav,angry,03\na/b.wav,happy,08\n"


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode(),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        MANIFEST.replace("\n", "\r\n").encode("cp1252"),
        MANIFEST.replace("\n", "\r").replace(",", ", ").encode(),
        "\ufeffPilot;;\n;;\nSpeaker ID;File name;Label\n03;a\\ö.wav;Anger \n\n08;a\\b.wav;HAPPINESS\n;;\n".encode(),
    ],
)
def test_manifest_is_read_in_any_encoding_and_delimiter(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    clips, problems = custom.read_corpus(tmp_path / "list.csv")
    assert clips[["file", "emotion", "speaker"]].values.tolist() == [
        ["a/b.wav", "happy", "08"],
        ["a/ö.wav", "angry", "03"],
    ]
    assert not problems


def test_workbook_preserves_text_and_integers(tmp_path):
    rows = pd.DataFrame({"File": ["a.wav", "b.wav"], "Emotion": ["1e3", "Sadness"], "Speaker": ["03", 4]})
    rows.to_excel(tmp_path / "list.xlsx", startrow=2, startcol=1, index=False)
    assert custom.read_corpus(tmp_path / "list.xlsx")[0][["emotion", "speaker"]].values.tolist() == [
        ["1e3", "03"],
        ["sad", "4"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MANIFEST + "c.wav,sad,\n", "row 4: no speaker"),
        (MANIFEST + "c,d.wav,sad,1\n", "row 4: more cells"),
        ("a.wav,sad\n", "no header"),
        ('{"file": "a.wav", "emotion": "sad"}\n{"file": ', "row 2: each line must be"),
    ],
)
def test_ambiguous_manifest_is_rejected(tmp_path, text, cause):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(CorpusError, match=cause):
        custom.read_corpus(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "name", ["spreadsheet.csv", "id-beside-path.csv", "json-lines.jsonl", "labels-header.csv", "no-suffix.csv"]
)
def test_real_manifests_give_same_clips(recordings, name):
    expected, (actual, problems) = (
        custom.read_corpus(recordings / "manifests" / "clean.csv")[0],
        custom.read_corpus(recordings / "manifests" / name),
    )
    absent_columns = {"spreadsheet.csv": [], "labels-header.csv": ["language", "speaker"]}.get(name, ["language"])
    pd.testing.assert_frame_equal(expected.drop(columns=absent_columns), actual.drop(columns=absent_columns))
    assert (len(actual), problems) == (12, {})


@pytest.mark.parametrize("name", ["segments.csv", "segments-audformat.csv"])
def test_real_spans_match_whole_files(recordings, name):
    whole, spans = (
        tables.compute(custom.read_corpus(recordings / "manifests" / file)[0], "thesis")[0]
        for file in ("clean.csv", name)
    )
    assert spans[["speaker", "emotion"]].values.tolist() == whole[["speaker", "emotion"]].values.tolist()
    assert spans.file.is_unique
    for column in "f0_mean", "band_power":
        assert spans[column].tolist() == pytest.approx(whole[column].tolist(), rel=0.05)


@pytest.mark.parametrize("name", ["turkish-excel.csv", "japanese-excel.csv"])
def test_real_manifests_in_other_code_pages_are_rejected(recordings, name):
    with pytest.raises(CorpusError, match=f"{name}.*Save it as UTF-8"):
        custom.read_corpus(recordings / "manifests" / name)


@pytest.mark.parametrize(
    ("label", "code_page"),
    [
        ("kızgın", "cp1254"),
        ("喜び", "cp932"),
        ("悲しみ", "cp932"),
        ("분노", "cp949"),
        ("生气", "gbk"),
        ("гнев", "cp1251"),
        ("radość", "cp1250"),
        ("hněv", "cp1250"),
        ("χαρά", "cp1253"),
        ("غضب", "cp1256"),
    ],
)
def test_label_in_other_code_page_is_rejected(tmp_path, label, code_page):
    (tmp_path / "list.csv").write_bytes(f"file,emotion\na.wav,{label}\n".encode(code_page))
    with pytest.raises(CorpusError, match="Save it as UTF-8"):
        custom.read_corpus(tmp_path / "list.csv")


def test_western_labels_are_read_from_windows_1252(tmp_path):
    labels = ["Ärger", "colère", "dégoût", "écœuré", "alegría", "emoção", "felicità", "bedrövad", "pettynyt ää"]
    rows = "".join(f"{index}.wav;{label};5 µs\n" for index, label in enumerate(labels))
    (tmp_path / "list.csv").write_bytes(f"file;emotion;note\n{rows}".encode("cp1252"))
    assert custom.read_corpus(tmp_path / "list.csv")[0].emotion.tolist() == labels


@pytest.mark.parametrize(
    "text",
    [
        "file,emotion\naudio/a.1.wav,sad",
        "file,emotion\naudio/a.1,sad",
        "file,path,label\nrec0,audio/a.1.wav,sad",
        "file,path,label\na.1.wav,audio/a.1.wav,sad",
        "path,filename,labels\naudio/,a.1.wav,sad",
        '{"id": 1, "audio_filepath": "audio/a.1.wav", "duration": 2.5, "emo": "sad", "words": ["a"]}\n\n',
    ],
)
def test_manifest_resolves_any_form_of_file_name(tmp_path, text):
    (tmp_path / "audio").mkdir()
    for name in "a.1.mp3", "a.1.wav", "a.1.txt":
        (tmp_path / "audio" / name).touch()
    (tmp_path / "list").write_text(text)
    clips, problems = custom.read_corpus(tmp_path / "list")
    assert clips[["file", "path"]].values.tolist() == [["audio/a.1.wav", str(tmp_path / "audio" / "a.1.wav")]]
    assert (clips[["start", "end"]].isna().all(axis=None), problems) == (True, {})


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start;end", "61.5;3723"),
        ("Start (s);End (s)", "61,5;3723,0"),
        ("Begin Time;End Time", "1:01.5;62:03"),
        ("start_time;end_time", "00:01:01,500;01:02:03,000"),
        ("start;end", "0 days 00:01:01.500000;0 days 01:02:03"),
        ("start_ms;End (ms)", "61500;3723000"),
        ("start;end", "６１．５;１：０２：０３"),
        ("onset;offset", "61.5;3723"),
        ("offset;duration", "61.5;3661.5"),
    ],
)
def test_span_is_read_in_any_time_format(tmp_path, header, times):
    (tmp_path / "list.csv").write_text(f"file;emotion;{header}\na.wav;sad;{times}\nb.wav;sad;;\n")
    clips, problems = custom.read_corpus(tmp_path / "list.csv")
    assert (clips.file.tolist(), problems) == (["a.wav#t=61.5,3723", "b.wav"], {})
    assert clips[["start", "end"]].fillna(-1).values.tolist() == [[61.5, 3723], [-1, -1]]


def test_workbook_clock_times_are_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["file", "emotion", "start", "end"])
    workbook.active.append(["a.wav", "sad", datetime.time(0, 1, 1, 500000), datetime.timedelta(seconds=3723)])
    workbook.save(tmp_path / "list.xlsx")
    assert custom.read_corpus(tmp_path / "list.xlsx")[0].file.tolist() == ["a.wav#t=61.5,3723"]


def test_invalid_span_excludes_only_its_row(tmp_path):
    spans = ["0 days,NaT", "5,NaT", "10,12", "2,3", "2,3", "5,", ",5", "3,2", "-1,2", "1:75,2", "soon,2"]
    rows = "".join(f"a.wav,sad,{span}\n" for span in spans)
    (tmp_path / "list.csv").write_text(f"file,emotion,start,end\n{rows}a.wav,sad,7,8\na.wav,happy,7,8\n")
    clips, problems = custom.read_corpus(tmp_path / "list.csv")
    assert clips.file.tolist() == ["a.wav#t=2,3", "a.wav#t=5", "a.wav#t=10,12", "a.wav"]
    causes = ["7: a start, but no end", "8: an end, but no start", "9: it ends at 2 s", "10: “-1” is not a time"]
    causes += ["11: “1:75” is not", "12: “soon” is not", "a.wav#t=7,8: listed more than once"]
    assert all(cause in problem for cause, problem in zip(causes, problems.values(), strict=True))


def test_read_merged_corpora_keeps_each_span_once(tmp_path):
    for name, rows in ("a", "t.wav,Tired,0,1\nt.wav,sad,1,2"), ("b", "t.wav,tired,0,1\n../a/t.wav,sad,1,2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "list.csv").write_text(f"file,emotion,start,end\n{rows}")
    clips, _ = custom.read_merged_corpora([tmp_path / "a" / "list.csv", tmp_path / "b" / "list.csv"])
    assert clips.file.tolist() == [f"{tmp_path}/{name}" for name in ("a/t.wav#t=0,1", "a/t.wav#t=1,2", "b/t.wav#t=0,1")]
    assert clips.emotion.tolist() == ["Tired", "sad", "Tired"]
    assert len(custom.read_merged_corpora(str(tmp_path / "a" / "list.csv"))[0]) == 2


def test_read_merged_corpora_drops_label_conflicts(tmp_path):
    for name, label in ("a", "sad"), ("b", "angry"):
        (tmp_path / f"{name}.csv").write_text(f"file,emotion\n{name}.wav,sad\nboth.wav,{label}\n")
    clips, problems = custom.read_merged_corpora([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert clips.file.tolist() == [f"{tmp_path}/a.wav", f"{tmp_path}/b.wav"]
    assert list(problems.values()) == [f"{tmp_path}/both.wav: listed more than once, with different labels"]


def test_evaluate_scores_each_span_of_one_recording(tmp_path, pitch_manifest, write_wav):
    signals = [audio.load_audio(tmp_path / file) for file in pitch_manifest.file]
    write_wav(tmp_path / "all.wav", np.concatenate(signals))
    edges = np.cumsum([0, *map(len, signals)]) / 16000
    spans = pitch_manifest.assign(file="all.wav", start=edges[:-1], end=edges[1:])
    spans.loc[24] = ["all.wav", "low", "00", 1, 500]
    spans.to_csv(tmp_path / "list.csv", index=False)
    result = evaluate(tmp_path / "list.csv", tmp_path / "out")
    assert result.predictions.file.nunique() == len(result.predictions) == 24
    assert (result.predictions.emotion == result.predictions.predicted).mean() > 0.8
    assert ["all.wav#t=1,500: this span reaches past the end" in problem for problem in result.problems] == [True]


@pytest.mark.parametrize("subdirectory", ["", "train/"])
def test_directory_is_labelled_by_metadata(tmp_path, write_wav, caplog, subdirectory):
    for name in "1", "2", "3":
        write_wav(tmp_path / f"{subdirectory}data/{name}.wav")
    (tmp_path / subdirectory / "metadata.csv").write_text(
        "file_name,label,speaker\ndata/1.wav,joy,a\ndata/2.wav,sad,b\n"
    )
    clips, problems = custom.read_corpus(tmp_path)
    assert clips[["corpus", "file", "emotion", "speaker"]].values.tolist() == [
        [tmp_path.name, f"{subdirectory}data/1.wav", "happy", "a"],
        [tmp_path.name, f"{subdirectory}data/2.wav", "sad", "b"],
    ]
    assert not problems
    assert "3.wav, have no label in metadata.csv" in caplog.text


def test_metadata_without_labels_falls_back_to_subdirectories(tmp_path, write_wav):
    write_wav(tmp_path / "sad" / "1.wav")
    (tmp_path / "metadata.csv").write_text("file_name,text\nsad/1.wav,hello\n")
    assert custom.read_corpus(tmp_path)[0].emotion.tolist() == ["sad"]


def test_unreadable_subdirectory_is_reported(tmp_path, write_wav, monkeypatch):
    for name in "sad", "angry", "happy":
        write_wav(tmp_path / name / "1.wav")
    scandir = os.scandir

    def scandir_with_error(path):  # the tests may run as root, which ignores file modes
        if os.path.basename(path) == "happy":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_error)
    clips, problems = custom.read_corpus(tmp_path)
    assert clips.emotion.tolist() == ["angry", "sad"]
    assert problems == {str(tmp_path / "happy"): f"{tmp_path / 'happy'}: {audio.UNREADABLE_DIRECTORY_MESSAGE}"}


@pytest.mark.parametrize(
    ("files", "emotions", "speakers"),
    [
        (["wrap/Anger/1.wav", "wrap/tired/x/2.wav"], ["angry", "tired"], 0),
        (["ann/sad/1.wav", "bob/joy/1.wav"], ["sad", "happy"], 0),
        (["wav/03a01Wa.wav", "wav/08a01Ta.wav"], ["angry", "sad"], 2),
        (["sad/03a01Wa.wav", "angry/08a01Ta.wav"], ["angry", "sad"], 2),
        (["hi/03a01Wa.wav", "hi/08a01Wa.wav", "lo/03a01Ta.wav", "lo/08a01Ta.wav"], ["hi", "hi", "lo", "lo"], 2),
        (["OAF_Sad/OAF_bar_sad.wav", "YAF_angry/YAF_bar_angry.wav"], ["sad", "angry"], 2),
    ],
)
def test_directory_layout_gives_labels_and_speakers(tmp_path, files, emotions, speakers):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    clips, _ = custom.read_corpus(tmp_path)
    assert (clips.emotion.tolist(), clips.speaker.nunique()) == (emotions, speakers)


def test_evaluate_scores_usable_clips_and_escapes_labels(tmp_path, pitch_manifest, capsys):
    labels = {"low": "=1+1", "high": "<b>$\\x$"}
    pitch_manifest.loc[24] = ["gone.wav", "low", "00"]
    pitch_manifest.replace(labels).to_csv(tmp_path / "list.csv", index=False)
    assert cli.main(["evaluate", str(tmp_path / "list.csv"), "-o", str(tmp_path / "out")]) == 1
    assert "gone.wav: no such file" in capsys.readouterr().err
    page, rows = (
        (tmp_path / "out" / "index.html").read_text(),
        pd.read_csv(tmp_path / "out" / "predictions.csv", dtype=str),
    )
    assert "on unseen speakers" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert (set(rows.emotion), set(rows.speaker)) == ({"'=1+1", "<b>$\\x$"}, set(pitch_manifest.speaker))
    assert (rows.emotion == rows.predicted).mean() > 0.8


@pytest.mark.parametrize(("speaker", "note"), [(None, "no speaker ids"), ("me", "one speaker")])
def test_evaluate_uses_unseen_clips_without_several_speakers(tmp_path, pitch_manifest, speaker, note):
    pitch_manifest.loc[:1, "emotion"] = "rare"
    pitch_manifest.assign(speaker=speaker).to_csv(tmp_path / "list.csv", index=False)
    assert evaluate(tmp_path / "list.csv", tmp_path / "out").protocol == "unseen_clips"
    page = (tmp_path / "out" / "index.html").read_text()
    assert "unseen speakers" not in page
    assert note in page
    assert "only 2 clips" in page


def test_evaluate_flags_duplicates_and_clipping_and_keeps_duplicates_in_one_fold(tmp_path, pitch_manifest, write_wav):
    shutil.copytree(tmp_path / "clips" / "low", tmp_path / "clips" / "low" / "again")
    write_wav(tmp_path / "clips" / "high" / "loud.wav", (synthesize_utterance() * 9).clip(-1, 1))
    result = evaluate(tmp_path / "clips", tmp_path / "out")
    assert list(result.audit.index[result.audit.flagged]) == ["duplicates", "clipped"]
    assert result.predictions.groupby(result.predictions.file.str.replace("again/", "")).fold.nunique().max() == 1


def test_clip_listed_in_two_splits_is_dropped(tmp_path):
    rows = ["a.wav,sad,train", "a.wav,sad,test", "b.wav,sad,train", "b.wav,sad,train"]
    (tmp_path / "list.csv").write_text("\n".join(["file,emotion,split", *rows]))
    clips, problems = custom.read_corpus(tmp_path / "list.csv", include_extra_columns=True)
    assert clips.file.tolist() == ["b.wav"]
    assert list(problems.values()) == [f"{tmp_path}/a.wav: listed more than once, in different splits or folds"]
