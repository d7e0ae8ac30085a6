"""Reading the corpus of `evaluate`: patterns, relabelling and benchmark manifests."""

import json
from pathlib import Path

import pandas as pd
import pytest

from sertools import cli
from sertools.corpora import custom, filename_patterns
from sertools.errors import CorpusError
from sertools.splits import get_fold_ids


def create_files(directory, *files):
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).touch()


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("{speaker}_{emotion}_*", "a_b/03_sad_x_1.wav", {"speaker": "03", "emotion": "sad"}),
        ("{speaker}_{emotion}", "03_sad.wav", {"speaker": "03", "emotion": "sad"}),
        ("{speaker}_{emotion}.WAV", "03_sad.wav", {"speaker": "03", "emotion": "sad"}),
        ("{Sex}\\{speaker} (*)", "top/f/ann (2).wav", {"sex": "f", "speaker": "ann"}),
        ("{corpus}/**/{speaker:2}?{emotion:1}*", "a/b/c/03xWa.wav", {"corpus": "a", "speaker": "03", "emotion": "W"}),
        ("{speaker}/{speaker}_{emotion}", "a_1/a_1_sad.wav", {"speaker": "a_1", "emotion": "sad"}),
    ],
)
def test_apply_pattern_parses_file_and_directory_names(pattern, name, expected):
    clips, problems = filename_patterns.apply_pattern(pd.DataFrame({"file": [name], "path": [name]}), pattern)
    assert (clips.drop(columns=["file", "path"]).iloc[0].to_dict(), problems) == (expected, {})


def test_read_corpus_relabels_clips_and_reports_unmatched_names(tmp_path):
    create_files(tmp_path, "f/1_exc.wav", "f/1_Joy.wav", "m/2_xxx.wav", "m/2_anger.wav", "notes.wav")
    options = {"pattern": "{sex}/{speaker}_{emotion}", "rename": {"EXC": "happiness", "ang": "cross"}, "drop": ["xxx"]}
    clips, problems = custom.read_corpus(tmp_path, include_extra_columns=True, **options)
    assert clips[["speaker", "emotion", "sex"]].values.tolist() == [["1", "happy", "f"]] * 2 + [["2", "cross", "m"]]
    assert list(problems) == [str(tmp_path / "notes.wav")]
    assert list(custom.read_merged_corpora(tmp_path, keep=["joy"], **options)[0].emotion) == ["happy", "happy"]


def test_read_corpus_resolves_paths_against_parent_directories(tmp_path):
    create_files(tmp_path, "downloads/03a.wav", "downloads/08b.wav", "data/fold_1/test.jsonl")
    rows = [{"key": name, "wav": f"downloads/{name}.wav", "emo": "anger"} for name in ("03a", "08b")]
    (tmp_path / "data/fold_1/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    clips, _ = custom.read_corpus(tmp_path / "data/fold_1/test.jsonl", pattern="{speaker:2}*")
    assert (list(clips.speaker), all(Path(path).exists() for path in clips.path)) == (["03", "08"], True)


def test_clip_listed_in_every_fold_keeps_its_test_fold(tmp_path):
    rows = [(f"{clip}.wav", "sad", fold, "test" if clip == fold else "train") for fold in (1, 2) for clip in (1, 2, 3)]
    table = pd.DataFrame(rows, columns=["file", "emotion", "fold", "split"])
    table.to_csv(tmp_path / "list.csv", index=False)
    assert list(get_fold_ids(custom.read_corpus(tmp_path / "list.csv", include_extra_columns=True)[0], "given")) == [
        0,
        1,
        -1,
    ]
    table[:-1].to_csv(tmp_path / "list.csv", index=False)
    with pytest.raises(CorpusError, match=r"once in every fold.*3\.wav"):
        custom.read_corpus(tmp_path / "list.csv", include_extra_columns=True)


def test_command_says_what_it_read_before_opening_audio(tmp_path, pitch_manifest, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pitch_manifest.set_axis(["file", "tone", "who"], axis="columns").assign(note="a").to_csv("list.csv", index=False)

    def interrupt(*arguments):
        raise CorpusError("audio was opened")

    monkeypatch.setattr("sertools.evaluate.run.build_audited_dataset", interrupt)
    assert cli.main(["evaluate", "list.csv", "-o", "out", "--column", "emotion=tone", "--column", "speaker=who"]) != 0
    assert capsys.readouterr().err.splitlines()[:4] == [
        f"{tmp_path}/list.csv: columns used: file = “file”, emotion = “tone”, speaker = “who”. Unused: “note”",
        "24 clips with 2 labels: high 12, low 12",
        "6 speakers: 00, 01, 02, 03, 04, 05",
        "Protocol: unseen_speakers, with 24 test clips in 5 folds",
    ]
