"""The known corpora are read from their file names, as `known.toml` and `corpus.toml` describe."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sertools import audio
from sertools.corpora import EMOTIONS, custom, registry
from sertools.corpora.registry import KNOWN_CORPORA
from sertools.errors import CorpusError
from sertools.storage import tables
from sertools.study import Study


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize("name", [*tables.CORPORA, "cremad"])
def test_read_known_corpus_samples_same_clips_from_subset_and_full_corpus(corpora, tmp_path, name):
    if not (corpora / "listings").is_dir():
        pytest.skip("needs the listings and expected tables")
    listing = (corpora / "listings" / f"{name}.txt").read_text().split()
    assert all(map(KNOWN_CORPORA[name].parse_path, listing))
    assert not KNOWN_CORPORA[name].url or KNOWN_CORPORA[name].size == len(listing)
    create_files(tmp_path, listing)
    expected_paths = [corpora / f"{name}.{part}.csv" for part in ("expected", "more")]
    expected = pd.concat(pd.read_csv(path, dtype=str) for path in expected_paths if path.exists())
    for directory in corpora / name, tmp_path:
        clips = registry.read_known_corpus(
            name, directory, emotions=[*EMOTIONS, "fear", "disgust", "surprise", "boredom"]
        )
        if (name, directory) == ("tess", tmp_path):
            # For the other emotions, the subset is not the full corpus's sample, so only the counts can agree.
            assert (
                clips.value_counts(["speaker", "emotion"]).to_dict()
                == expected.value_counts(["speaker", "emotion"]).to_dict()
            )
            clips, expected = (table[table.emotion.isin(EMOTIONS)] for table in (clips, expected))
        actual = zip(clips.file.str.replace(".wav", ".flac"), clips.emotion, clips.speaker, strict=True)
        assert sorted(actual) == sorted(map(tuple, expected.values))


@pytest.mark.parametrize("name", ["emospeech", "ased", "emotale", "sertus"])
def test_read_known_corpus_returns_expected_clips(corpora, name):
    expected = pd.concat(pd.read_csv(path, dtype=str) for path in corpora.glob(f"{name}.*.csv"))
    clips = registry.read_known_corpus(name, corpora / name, emotions=[*EMOTIONS, "fear"])
    columns = ["file", "emotion", "speaker"]
    assert sorted(clips[columns].values.tolist()) == sorted(expected[columns].values.tolist())


def test_language_follows_file_name(tmp_path):
    create_files(tmp_path, ["wav/DK_004_A_5.wav", "wav/EN_004_A_5.wav"])
    assert registry.read_known_corpus("emotale", tmp_path).language.tolist() == ["Danish", "English"]
    speakers = {"bacho": "ab" * 28, "help": "cd" * 28, "unknown": "ef" * 28, "go": "d14a028c" + "0" * 48}
    create_files(tmp_path, [f"webservice/{word}-safe-calm-1-{speaker}.wav" for word, speaker in speakers.items()])
    assert registry.read_known_corpus("emospeech", tmp_path)[["speaker", "emotion", "language"]].values.tolist() == [
        ["abababab", "neutral", "Hindi"],
        ["cdcdcdcd", "neutral", "English"],
    ]


def test_sertus_labels_come_from_its_label_file(tmp_path):
    names = ["EMO1.wav", "Samples/EMO1.wav", "Samples/EMO2.wav", "Samples/EMO2_aug-shift.wav", "EMO3.wav"]
    create_files(tmp_path / "SERTUS-main", names)
    with pytest.raises(CorpusError, match="lacks “Categorical annotation"):
        registry.read_known_corpus("sertus", tmp_path)
    labels = "Name,Label\nEMO1.wav,joy\nEMO2.wav,sad\nEMO2_aug-shift.wav,sad\nEMO3.wav,satisfied\nEMO4.wav,sad\n"
    (tmp_path / "SERTUS-main" / "Categorical annotation.csv").write_text(labels)
    assert registry.read_known_corpus("sertus", tmp_path).emotion.tolist() == ["happy", "sad"]


def test_cremad_clips_are_read_once_from_wav(tmp_path):
    names = [f"{speaker}_ITH_{code}_XX" for speaker in (1039, 1040) for code in ("ANG", "SAD")]
    wavs = [f"AudioWAV/{name.replace('1040_ITH_SAD_XX', '1040_ITH_SAD_X')}.wav" for name in names]
    create_files(
        tmp_path, [*wavs, *(f"AudioMP3/{name}.mp3" for name in names), *(f"VideoFlash/{name}.flv" for name in names)]
    )
    for clips in registry.read_known_corpus("cremad", tmp_path), custom.read_corpus(tmp_path)[0]:
        assert clips.path.tolist() == [str(tmp_path / wav) for wav in wavs]
        assert clips.emotion.tolist() == ["angry", "sad"] * 2


def test_parse_path_maps_number_ranges_to_emotions():
    parsed = [
        KNOWN_CORPORA["emotiontts_ko"].parse_path(f"nea00{number:03}.wav")
        for number in (1, 100, 101, 200, 201, 300, 301, 400)
    ]
    assert [emotion for _, emotion in parsed] == ["neutral"] * 2 + ["happy"] * 2 + ["sad"] * 2 + ["angry"] * 2
    assert (
        KNOWN_CORPORA["emotiontts_ko"].parse_path("nea00000.wav")
        is KNOWN_CORPORA["emotiontts_ko"].parse_path("nea00401.wav")
        is None
    )


def test_top_rung_has_thesis_sizes():
    table = Study().top_rung()
    assert table.groupby("corpus", sort=False).size().cumsum().tolist() == [339, 639, 975, 1375, 1675]
    assert set(table[table.corpus == "tess"].groupby(["speaker", "emotion"]).size()) == {37, 38}


@given(
    st.integers(1, 24),
    st.sampled_from(sorted(KNOWN_CORPORA["ravdess"].labels)),
    st.lists(st.text("ab _.é", min_size=1), max_size=3),
    st.sampled_from(["wav", "MP3"]),
)
def test_parse_path_ignores_directories_and_suffix(speaker, code, directories, suffix):
    file = "/".join([*directories, f"03-01-{code}-01-02-01-{speaker:02}.{suffix}"])
    assert KNOWN_CORPORA["ravdess"].parse_path(file) == (f"{speaker:02}", KNOWN_CORPORA["ravdess"].labels[code])
    assert KNOWN_CORPORA["ravdess"].parse_path(file.replace("03-01-", "03-02-", 1)) is None  # song


@given(st.text())
def test_parse_path_returns_known_label_or_none(text):
    for corpus in KNOWN_CORPORA.values():
        parsed = corpus.parse_path(text)
        assert parsed is None or parsed[1] in corpus.labels.values()


def test_read_known_corpus_filters_by_pattern_and_emotion_and_drops_duplicates(tmp_path):
    create_files(tmp_path, ["ab/Wavfiles/4emo_ab_angry_01_023.wav", "jn/Wavfiles/4emo_jn_sad_10.wav", "03a01Aa.wav"])
    create_files(tmp_path, ["OAF_Sad/OAF_bar_sad.wav", "again/oaf_sad/OAF_bar_sad.wav"])
    assert registry.read_known_corpus("ema", tmp_path)[["speaker", "emotion"]].values.tolist() == [
        ["ab", "angry"],
        ["jn", "sad"],
    ]
    assert len(registry.read_known_corpus("tess", tmp_path)) == 1
    assert registry.read_known_corpus("emodb", tmp_path, emotions=["fear"]).emotion.tolist() == ["fear"]


def test_keio_uses_corpus_toml_and_replaces_substitute(tmp_path, write_wav):
    directory = tmp_path / "data" / "raw" / "keio"
    assert Study(tmp_path).ladder[4] == "emotiontts_ko"
    for seed, name in enumerate(["human/ame/ikari.wav", "human/asa/ikari.wav", "synthesized/ame/ikari.wav"]):
        write_wav(directory / name, seed=seed)
    with pytest.raises(CorpusError, match=r"corpus\.toml"):
        Study(tmp_path).top_rung()
    (directory / "corpus.toml").write_text("pattern = 'human/.*/(?P<emotion>\\w+)'\nlabels = { ikari = 'angry' }")
    assert (
        Study(tmp_path).top_rung()[1375:][["corpus", "emotion", "source"]].values.tolist()
        == [["keio", "angry", "audio"]] * 2
    )


DESCRIPTION = (
    """pattern = '(?P<speaker>\\w)-(?P<emotion>\\w)'\nlabels = { a = "Anger", s = "sad" }\nlanguage = "de"\n"""
)


def test_corpus_toml_adds_corpus(tmp_path, write_wav):
    directory = tmp_path / "data" / "raw" / "mine"
    for seed, name in enumerate(["1/x-a.wav", "1/y-s.wav", "2/y-s.wav"]):
        write_wav(directory / name, seed=seed)
    (directory / "corpus.toml").write_text(DESCRIPTION)
    expected = [["x", "angry", "German"], ["y", "sad", "German"], ["y", "sad", "German"]]
    table = Study(tmp_path).table("facts")
    for clips in table[table.corpus == "mine"], custom.read_corpus(directory)[0]:
        assert clips[["speaker", "emotion", "language"]].values.tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("labels = { a = 'angry' }", "needs a pattern"),
        ("pattern = '(?P<emotion>a)'", "needs labels"),
        (DESCRIPTION + "speaker = 'x'", "speaker is not one of"),
        (DESCRIPTION + "per_cell = 'two'", "per_cell has the wrong type"),
        (DESCRIPTION.replace('"sad"', "2"), "labels has the wrong type"),
    ],
)
def test_invalid_corpus_toml_is_rejected(tmp_path, text, cause):
    (tmp_path / "corpus.toml").write_text(text)
    with pytest.raises(CorpusError, match=f"corpus.toml: .*{cause}"):
        registry.read_known_corpus("mine", tmp_path)


def test_find_corpora_reports_unknown_and_unreadable_directories(tmp_path, caplog):
    corpora_directory = tmp_path / "data" / "raw"
    create_files(tmp_path, ["disk/wav/03a01Wa.wav", "data/raw/stray/a.wav", "data/raw/notes.txt"])
    (corpora_directory / "EmoDB").symlink_to(tmp_path / "disk")
    assert registry.find_corpora(tmp_path) == {"emodb": corpora_directory / "EmoDB"}
    assert registry.read_known_corpus("emodb", corpora_directory / "EmoDB").file.tolist() == ["emodb/wav/03a01Wa.wav"]
    assert "stray has neither" in caplog.text
    (tmp_path / "disk" / "more").symlink_to(tmp_path / "unplugged")
    with pytest.raises(CorpusError, match=f"more: {audio.UNREADABLE_DIRECTORY_MESSAGE}"):
        registry.read_known_corpus("emodb", corpora_directory / "EmoDB")
    (corpora_directory / "tess").symlink_to(tmp_path / "unplugged")
    with pytest.raises(CorpusError, match=f"tess: {audio.UNREADABLE_DIRECTORY_MESSAGE}"):
        registry.find_corpora(tmp_path)
