"""Explain one clip: how it sounds beside its speaker's neutral speech, and which features favour its prediction."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import librosa
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Audio, display
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sertools import audio
from sertools.audio import SAMPLE_RATE
from sertools.corpora.registry import KNOWN_CORPORA
from sertools.errors import AudioError, CorpusError
from sertools.features import portable
from sertools.features.feature_table import features_of
from sertools.features.pitch import track_pitch
from sertools.features.spectral import HOP_LENGTH, frame_signal
from sertools.reporting.notebook import Page
from sertools.reporting.records import is_chain_run
from sertools.storage import tables
from sertools.study import KNOWN_EMOTIONS

type _Row = dict[str, Any]
_MAX_BASELINE_CLIPS = 10
_SHOWN_FEATURE_COUNT = 8


def explain_clip(
    page: Page,
    clip: str | Path | pd.Series | Mapping[str, Any],
    table: pd.DataFrame | None = None,
    *,
    clips: pd.DataFrame | None = None,
    baseline: str | Path | Sequence[str | Path] | pd.DataFrame = (),
) -> None:
    """Show a clip's player, spectrogram, pitch and energy, and the features that favour its predicted label.

    A prediction table does not hold its classifier, so the features are ranked by a linear model of `table`.

    Parameters
    ----------
    page : Page
    clip : path, Series or dict
        An audio file, or a row of a prediction table. A row with `corpus` is looked up in `clips`. Any other is read
        from its `path` or `file`, with any `start`, `end` and `channel`. If it has no `predicted`, as in the output
        of `Recogniser.predict`, its `emotion` is the prediction, which is compared with neutral.
    table : DataFrame, optional
        The labelled feature table that the linear model is fitted on. By default, the committed `portable` table.
        It must contain the clip, unless its features are `portable` ones.
    clips : DataFrame, optional
        The clip table that locates the audio of the row's corpus. By default, that of `page.clips`.
    baseline : path, list of paths or DataFrame, optional
        The speaker's neutral speech, as files or as rows like `clip`. By default, their neutral rows in `clips`.

    Examples
    --------
    >>> explain_clip(page, wrong_clips(predictions).iloc[0], table)  # doctest: +SKIP
    >>> explain_clip(page, "shout.wav", baseline=["calm1.wav", "calm2.wav"])  # doctest: +SKIP
    """
    row = {"file": str(clip)} if isinstance(clip, str | Path) else dict(clip)
    if isinstance(baseline, str | Path):
        baseline = [baseline]
    baseline_rows = baseline if isinstance(baseline, pd.DataFrame) else pd.DataFrame({"file": baseline})
    name = row["file"] if "corpus" in row else audio.format_span_name(str(row["file"]), *_get_span(row))
    labels = pd.Series(row).filter(["speaker", "emotion", "predicted"]).dropna()
    page.show_text(", ".join(f"{column}: {value}" for column, value in labels.items()), name)

    is_study_corpus = row.get("corpus") in {*KNOWN_CORPORA, *page.corpus_directories, *page.corpora}
    if is_study_corpus and clips is None:
        clips = page.clips(row["corpus"], KNOWN_EMOTIONS)
    if "corpus" in row and clips is not None:
        is_clip = _match_rows(clips, row, "file")
        if not is_clip.any() and "#t=" not in row["file"]:  # a committed table may name another format of the clip
            stems = clips.assign(stem=[Path(file).stem for file in clips.file])
            is_clip = _match_rows(stems, row | {"stem": Path(row["file"]).stem}, "stem")
        if is_clip.sum() != 1:
            raise CorpusError(f"clips has {is_clip.sum()} rows for {row['file']} of {row['corpus']}, expected 1")
        row |= clips[is_clip].iloc[0].filter(["speaker", "path", *audio.Span._fields]).to_dict()
        if baseline_rows.empty:
            baseline_rows = clips[_match_rows(clips, row, "speaker") & (clips.emotion == "neutral") & ~is_clip]

    signal = None
    if "corpus" in row and "path" not in row:
        advice = f"`sertools data {row['corpus']}` fetches the corpus, or says where to get it."
        advice = advice if is_study_corpus else "Pass the corpus's clip table, from `read_corpus`, as `clips`."
        page.show_notice(f"The player, spectrogram, pitch and energy need it. {advice}", "The clip's audio is absent.")
    else:
        signal = _load_signal(row)
        _show_signal(page, signal, list(_iter_baseline_contours(page, baseline_rows)))
    _show_contributions(page, row, tables.read_table("portable") if table is None else table, signal)


def _match_rows(table: pd.DataFrame, row: _Row, column: str) -> pd.Series:
    """Return a mask of the rows of `table` that share their corpus and `column` with `row`."""
    return (table.corpus == row.get("corpus")) & (table[column] == row.get(column))


def _get_span(row: _Row) -> audio.Span:
    return audio.Span(*(np.nan if pd.isna(row.get(field)) else float(row[field]) for field in audio.Span._fields))


def _load_signal(row: _Row) -> np.ndarray:
    source, span = row["path" if "path" in row else "file"], _get_span(row)
    if np.isnan(span).all():
        return audio.load_audio(source)
    batch, *_ = audio.SpanReader(source).iter_batches([span], max_seconds=audio.MAX_CLIP_SECONDS)
    if isinstance(batch[0], str):
        raise AudioError(f"{row['file']}: {batch[0]}")
    return audio.validate_signal(batch[0])


def _iter_baseline_contours(page: Page, rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield the contours of the voiced frames of each usable row that has any."""
    for row in rows[:_MAX_BASELINE_CLIPS].to_dict("records"):
        try:
            contours = _compute_contours(_load_signal(row)).dropna()
        except AudioError as error:
            page.show_notice(str(error), "Left out of the neutral speech:")
        else:
            if not contours.empty:
                yield contours


def _compute_contours(signal: np.ndarray) -> pd.DataFrame:
    """Return the `pitch (Hz)` and `energy (dBFS)` of 16 kHz samples by time. Pitch is NaN in unvoiced frames."""
    pitch = track_pitch(signal, ceiling=700)
    f0 = pitch.selected_array["frequency"]
    rms = frame_signal(np.pad(signal, portable.FRAME_LENGTH // 2), portable.FRAME_LENGTH).std(axis=1)
    energy = librosa.amplitude_to_db(rms)[np.rint(pitch.xs() * SAMPLE_RATE / HOP_LENGTH).astype(int)]
    contours = {"pitch (Hz)": np.where(f0 > 0, f0, np.nan), "energy (dBFS)": energy}
    return pd.DataFrame(contours, pd.Index(pitch.xs(), name="time (s)"))


def _show_signal(page: Page, signal: np.ndarray, baseline_contours: list[pd.DataFrame]) -> None:
    if is_chain_run():  # a player embeds its audio, and the report is shared
        page.show_text("This report holds none of a corpus's audio. To play the clip, run the notebook in JupyterLab.")
    else:
        display(Audio(signal, rate=SAMPLE_RATE))

    figure, (spectrogram_ax, *contour_axes) = plt.subplots(3, sharex=True, figsize=(7, 5.4))
    magnitudes = np.abs(librosa.stft(signal, n_fft=512, hop_length=HOP_LENGTH))
    extent = 0, len(signal) / SAMPLE_RATE, 0, SAMPLE_RATE / 2000
    spectrogram = librosa.amplitude_to_db(magnitudes, ref=np.max)
    spectrogram_ax.imshow(spectrogram, origin="lower", aspect="auto", extent=extent, cmap="magma")
    spectrogram_ax.set_ylabel("frequency (kHz)")
    contours = _compute_contours(signal)
    for ax, (label, contour) in zip(contour_axes, contours.items(), strict=True):
        ax.plot(contour)
        ax.set_ylabel(label)
    contour_axes[-1].set_xlabel("time (s)")

    comparison = "A comparison needs voiced frames, both here and in neutral speech of the same speaker."
    if baseline_contours and not contours.dropna().empty:
        neutral_frames = pd.concat(baseline_contours)
        for ax, (_, contour) in zip(contour_axes, neutral_frames.items(), strict=True):
            ax.axhspan(*contour.quantile([0.1, 0.9]), color="#8C8C8C", alpha=0.3, linewidth=0)
        medians = "{:.0f} Hz and {:.0f} dBFS"
        comparison = (
            "Grey bands hold the middle 80% of the voiced frames of the speaker's neutral speech. The medians are "
            f"{medians.format(*contours.dropna().median())} here, and {medians.format(*neutral_frames.median())} there."
        )
    page.show_figure(
        figure,
        f"The clip's spectrogram, pitch and energy. {comparison}",
        alt="A spectrogram above the contours of pitch and energy, on one time axis",
        data=contours,
    )


def _show_contributions(page: Page, row: _Row, table: pd.DataFrame, signal: np.ndarray | None) -> None:
    """Rank the terms of a logistic regression's log-odds for the predicted label against the true one."""
    X, is_clip = features_of(table).dropna(axis=1, how="all"), _match_rows(table, row, "file")
    if is_clip.any():
        values, row = X[is_clip].iloc[0], row | {"speaker": table.speaker[is_clip].iloc[0]}
    elif signal is not None and set(X) <= set(portable.COLUMNS):
        values = pd.Series(portable.compute_portable_features(signal), portable.COLUMNS)[X.columns]
    else:
        raise CorpusError(f"table has no row for {row['file']}, and its features cannot be computed for that clip")

    is_speaker = _match_rows(table, row, "speaker")
    holds_out_speaker = table.emotion[~is_speaker].nunique() == table.emotion.nunique()
    is_training = ~is_clip & ~(is_speaker & holds_out_speaker)
    scaler = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()).fit(X[is_training])
    standardised = scaler.transform(values.to_frame().T)[0]
    labels = table.emotion[is_training]
    if "predicted" in row:
        predicted, reference = row["predicted"], row.get("emotion", "neutral")
    else:
        predicted, reference = row.get("emotion"), "neutral"
    if missing_labels := sorted({predicted, reference} - {*labels, None}, key=str):
        page.show_text(f"The feature table has no other clips labelled {missing_labels[0]}, so no features are ranked.")
        return
    # The strong penalty spreads weight over correlated features, which would otherwise get large opposite weights.
    model = LogisticRegression(alpha=100, class_weight="balanced", max_iter=1000)
    model.fit(scaler.transform(X[is_training]), labels)
    weights = model.coef_ if len(model.classes_) > 2 else [np.zeros(X.shape[1]), model.coef_[0]]
    terms = pd.DataFrame(weights * standardised, model.classes_, X.columns)
    probabilities = pd.Series(model.predict_proba([standardised])[0], model.classes_)
    predicted = predicted or probabilities.idxmax()
    if predicted == reference:
        reference = probabilities.drop(predicted).idxmax()

    ranking = pd.DataFrame(
        {
            "log-odds": terms.loc[predicted] - terms.loc[reference],
            "this clip": values,
            "speaker's neutral": X[is_speaker & ~is_clip & (table.emotion == "neutral")].mean(),
            f"mean of {predicted}": X[is_training & (table.emotion == predicted)].mean(),
            f"mean of {reference}": X[is_training & (table.emotion == reference)].mean(),
        }
    )
    page.show(
        ranking.nlargest(_SHOWN_FEATURE_COUNT, "log-odds").dropna(axis=1, how="all").rename_axis("feature"),
        f"The features that most favour {predicted} over {reference}, as terms of the log-odds in a logistic "
        f"regression fitted on other {'speakers' if is_speaker.any() and holds_out_speaker else 'clips'}. That model, "
        f"which stands in for the classifier, gives {predicted} a probability of {probabilities[predicted]:.2f} and "
        f"{reference} {probabilities[reference]:.2f}.",
        digits=2,
    )
