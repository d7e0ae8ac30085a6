from io import StringIO

import numpy as np
import pandas as pd
import pytest

from sertools.audio.synthesis import synthesize_utterance
from sertools.features.feature_table import keep_features
from sertools.reporting import explanation
from sertools.reporting.notebook import Page
from sertools.reporting.records import CHAIN_VARIABLE


@pytest.fixture
def page(tmp_path, monkeypatch):
    """A page that records its `html`, `tables`, plotted `contours` and `players`."""
    page = Page(tmp_path)
    page.html, page.tables, page.contours, page.players = StringIO(), [], [], []
    monkeypatch.setattr(page, "_display", page.html.write)
    monkeypatch.setattr(page, "show", lambda table, caption, **_: (page.tables.append(table), page.show_text(caption)))
    monkeypatch.setattr(
        page, "show_figure", lambda _, caption, alt, data: (page.contours.append(data), page.show_text(caption))
    )
    monkeypatch.setattr(explanation, "display", page.players.append)
    return page


@pytest.mark.parametrize("emotions", [["angry", "sad"], ["angry", "sad", "neutral"]])
def test_clip_without_audio_is_explained_by_its_misleading_feature(page, emotions):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["noise", "misleading", "faithful"])
    table = keep_features(table, table.columns).assign(
        corpus="emodb", file=[f"{index}.wav" for index in range(120)], speaker=np.repeat(list("abcdef"), 20)
    )
    table["emotion"] = np.resize(emotions, 120)
    table.loc[table.emotion == "angry", ["misleading", "faithful"]] += 3
    table.loc[1, ["noise", "misleading", "faithful"]] = 5, 5, -1

    explanation.explain_clip(page, {"corpus": "emodb", "file": "1.wav", "emotion": "sad", "predicted": "angry"}, table)

    assert list(page.tables[0].index) == ["misleading", "noise", "faithful"]
    assert "sertools data emodb" in page.html.getvalue()
    assert "other speakers" in page.html.getvalue()
    assert not page.players


@pytest.mark.parametrize("is_chain_run", [False, True])
def test_span_is_compared_with_the_neutral_span_of_its_speaker(page, tmp_path, write_wav, monkeypatch, is_chain_run):
    if is_chain_run:
        monkeypatch.setenv(CHAIN_VARIABLE, "1")
    tones = [np.sin(2 * np.pi * f0 * np.arange(16000) / 16000) / 10 for f0 in (100, 150, 300)]
    path = write_wav(tmp_path / "talk.wav", np.concatenate(tones).astype(np.float32))
    clips = pd.DataFrame({"speaker": list("baa"), "emotion": ["neutral", "neutral", "sad"], "start": [0, 1, 2]})
    clips = clips.assign(corpus="own", file=list("xyz"), path=str(path), end=clips.start + 1)

    explanation.explain_clip(page, {"corpus": "own", "file": "z", "emotion": "sad", "predicted": "angry"}, clips=clips)

    assert "300 Hz and -23 dBFS here, and 150 Hz and -23 dBFS there" in page.html.getvalue()
    assert len(page.players) == (not is_chain_run)


def test_file_name_is_escaped_and_unusable_inputs_are_named(page, tmp_path, write_wav):
    path = write_wav(tmp_path / "<b>$x$.wav", synthesize_utterance())

    explanation.explain_clip(page, path, baseline=[tmp_path / "missing.wav", path])
    explanation.explain_clip(page, {"file": str(path), "emotion": "bored"})

    assert len(page.tables) == 1
    assert "missing.wav" in page.html.getvalue()
    assert "Grey bands" in page.html.getvalue()
    assert "<b>" not in page.html.getvalue()
    assert "no other clips labelled bored" in page.html.getvalue()
