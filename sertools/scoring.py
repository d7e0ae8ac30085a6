"""Scores of prediction tables, with 95% confidence intervals over speakers or corpora. See docs/methods.md.

Classes are scored by UAR, in percent. Ratings are scored by CCC, from −1 to 1, and their prediction tables have a
`target` and its numeric `rating` in place of `emotion`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from sertools.concordance import compute_ccc, jackknife_ccc, to_fisher_z
from sertools.utils.text_format import format_list

type SamplingUnit = Literal["speakers", "corpora"] | None

MIN_SPEAKERS = 5  # an interval over speakers needs a corpus with this many
CLIP_COLUMNS = ["corpus", "file", "speaker", "emotion"]
RATED_CLIP_COLUMNS = ["corpus", "file", "speaker", "target", "rating"]
_UNPAIRED_MESSAGE = "a paired difference needs predictions for the same clips, with the same speakers and labels"


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its 95% confidence interval.

    Attributes
    ----------
    value : float
    low, high : float
        The confidence limits, which are NaN if there are too few speakers.
    signed : bool
        Whether a positive `value` is formatted with a plus sign, as a difference is.
    digits : int
        The number of decimals with which it is formatted.

    Examples
    --------
    >>> print(Estimate(61.24, 58, 64.5))
    61.2 [58.0, 64.5]
    """

    value: float
    low: float = np.nan
    high: float = np.nan
    signed: bool = field(default=False, compare=False)
    digits: int = field(default=1, compare=False)

    def __str__(self) -> str:
        spec = f"z.{self.digits}f"
        value = format(self.value, f"+{spec}" if self.signed else spec)
        return value if np.isnan(self.low) else f"{value} [{self.low:{spec}}, {self.high:{spec}}]"

    def verdict(self, above: str = "Yes", below: str = "No, it is worse", unclear: str = "Not measurably") -> str:
        """Describe a difference by the position of its interval relative to zero.

        Parameters
        ----------
        above, below : str
            The text for an interval that is entirely above zero, or entirely below it.
        unclear : str
            The text for an interval that contains zero or is missing.

        Returns
        -------
        str
        """
        return above if self.low > 0 else below if self.high < 0 else unclear


def verdicts(
    differences: Mapping[str, Estimate] | pd.Series,
    above: str = "Yes",
    below: str = "No, it is worse",
    unclear: str = "Not measurably",
    *,
    preposition: str = "for",
) -> str:
    """Describe several differences in one sentence.

    Parameters
    ----------
    differences : dict or Series
        An `Estimate` under each name.
    above, below, unclear : str
        As for `Estimate.verdict`.
    preposition : str
        The preposition between a verdict and the names that it applies to.

    Returns
    -------
    str
        The common verdict if there is one, and otherwise each verdict with its names.

    Examples
    --------
    >>> verdicts({"sad": Estimate(1, -2, 4), "happy": Estimate(9, 5, 13), "angry": Estimate(0, -3, 3)})
    'Yes for happy; not measurably for sad and angry'
    """
    names_by_verdict: dict[str, list[str]] = {above: [], below: [], unclear: []}
    for name, estimate in differences.items():
        names_by_verdict[estimate.verdict(above, below, unclear)].append(str(name))
    names_by_verdict = {verdict: names for verdict, names in names_by_verdict.items() if names}
    if len(names_by_verdict) == 1:
        return next(iter(names_by_verdict))
    clauses = [f"{verdict} {preposition} {format_list(names)}" for verdict, names in names_by_verdict.items()]
    return "; ".join(clauses[:1] + [clause[0].lower() + clause[1:] for clause in clauses[1:]])


def accuracy(predictions: pd.DataFrame) -> float:
    """Compute the percentage of a prediction table's rows in which `predicted` equals `emotion`."""
    return 100 * float((predictions.emotion == predictions.predicted).mean())


def uar(predictions: pd.DataFrame) -> float:
    """Compute the unweighted average recall: the mean of the emotions' recalls, averaged over corpora.

    Parameters
    ----------
    predictions : DataFrame
        With `corpus`, `emotion` and `predicted`. An undecided clip counts as an error.

    Returns
    -------
    float
        In percent.
    """
    is_correct = predictions.emotion == predictions.predicted
    recalls = is_correct.groupby([predictions.corpus, predictions.emotion]).mean()
    return 100 * float(recalls.groupby("corpus").mean().mean())


def compute_macro_f1(predictions: pd.DataFrame) -> float:
    """Compute the mean F1 score of the labels that each corpus has, averaged over corpora, in percent.

    >>> compute_macro_f1(pd.DataFrame({"corpus": "a", "emotion": list("aaab"), "predicted": list("aab?")}))
    40.0
    """
    scores = []
    for _, rows in predictions.groupby("corpus"):
        labels = rows.groupby("emotion")
        predicted_counts = rows.predicted.value_counts().reindex(labels.size().index, fill_value=0)
        correct_counts = (rows.emotion == rows.predicted).groupby(rows.emotion.to_numpy()).sum()
        scores.append((2 * correct_counts / (labels.size() + predicted_counts)).mean())
    return 100 * float(np.mean(scores))


def has_ratings(predictions: pd.DataFrame) -> bool:
    """Return whether a prediction table is of ratings, and not of classes."""
    return {"rating", "predicted"} <= set(predictions) and pd.api.types.is_numeric_dtype(predictions.predicted)


def compute_mean_ccc(predictions: pd.DataFrame) -> float:
    """Compute the concordance correlation coefficient of `rating` and `predicted`, averaged over corpora.

    Unlike Pearson's r, it falls if the predictions have the wrong mean or spread. See notebook 15.

    >>> rows = pd.DataFrame({"corpus": "a", "rating": [1, 2, 3], "predicted": [2, 3, 4]})
    >>> round(compute_mean_ccc(rows), 2), round(compute_pearson(rows), 2)
    (0.57, 1.0)
    """
    return float(np.mean([compute_ccc(rows.rating, rows.predicted) for rows in _split_corpora(predictions)]))


def compute_pearson(predictions: pd.DataFrame) -> float:
    """Compute Pearson's r of `rating` and `predicted`, averaged over corpora. It is NaN if either is constant."""
    return float(np.mean([rows[["rating", "predicted"]].corr().iloc[0, 1] for rows in _split_corpora(predictions)]))


def compute_score(predictions: pd.DataFrame) -> float:
    """Compute the `uar` of classes, or the `compute_mean_ccc` of ratings."""
    return compute_mean_ccc(predictions) if has_ratings(predictions) else uar(predictions)


def compute_metrics(predictions: pd.DataFrame, *, over: SamplingUnit = None) -> dict[str, Estimate | float]:
    """Compute the `interval`, under the key "UAR" or "CCC", and then the metrics that are reported beside it."""
    score = interval(predictions, over=over)
    if has_ratings(predictions):
        errors = (predictions.predicted - predictions.rating).abs().groupby(predictions.corpus.to_numpy()).mean()
        return {"CCC": score, "Pearson's r": compute_pearson(predictions), "mean absolute error": float(errors.mean())}
    return {"UAR": score, "accuracy": accuracy(predictions), "macro-F1": compute_macro_f1(predictions)}


def compute_chance(predictions: pd.DataFrame) -> float:
    """Compute the `uar` of guessing among the labels that each corpus has, in percent.

    >>> compute_chance(pd.DataFrame({"corpus": list("aabb"), "emotion": ["sad", "angry", "happy", "neutral"]}))
    50.0
    """
    return float((100 / predictions.groupby("corpus").emotion.nunique()).mean())


def compute_uar_by(predictions: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Compute `uar` for each group of a prediction table's rows.

    Parameters
    ----------
    predictions : DataFrame
        With `corpus`, `emotion` and `predicted`.
    columns : list of str
        The columns to group by, such as ["split", "corpus"].

    Returns
    -------
    Series
        In percent, indexed by `columns`.
    """
    corpus_keys = list(dict.fromkeys([*columns, "corpus"]))
    recall_keys = list(dict.fromkeys([*corpus_keys, "emotion"]))
    scored_rows = predictions.assign(uar=100.0 * (predictions.emotion == predictions.predicted))
    return scored_rows.groupby(recall_keys).uar.mean().groupby(corpus_keys).mean().groupby(columns).mean()


def interval(predictions: pd.DataFrame, *, over: SamplingUnit = None) -> Estimate:
    """Compute the UAR of classes, or the CCC of ratings, with its 95% confidence interval.

    Parameters
    ----------
    predictions : DataFrame
        With `corpus`, `file`, `speaker`, `predicted` and either `emotion` or `rating`, one row a clip (and repeat).
    over : {"speakers", "corpora"}, optional
        The population to generalise to: other speakers of these corpora, or other corpora, as a claim about a new
        language requires. By default it is "corpora" if `fold` shows that whole corpora were held out.

    Returns
    -------
    Estimate
        A UAR is in percent. Over speakers, the limits are NaN unless a corpus has at least five speakers.
    """
    if has_ratings(predictions):
        return _estimate_ccc(predictions, over=over)
    value, corpus_statistics = uar(predictions), _jackknife_corpora(_aggregate_repeats(predictions))
    estimate = Estimate(value, *_compute_korn_graubard_limits(value / 100, corpus_statistics))
    if _is_over_corpora(over, predictions):
        return _widen_over_corpora(estimate, 100 * corpus_statistics.score, bounds=(0, 100))
    return estimate


def difference(first: pd.DataFrame, second: pd.DataFrame, *, over: SamplingUnit = None) -> Estimate:
    """Compute the UAR or CCC of `first` minus that of `second`, with a paired 95% confidence interval.

    Parameters
    ----------
    first, second : DataFrame
        Predictions for the same clips, in any order. For classes, their numbers of repeats may differ.
    over : {"speakers", "corpora"}, optional
        As for `interval`. By default it is "corpora" if either table held whole corpora out.

    Returns
    -------
    Estimate
        For classes, in percentage points.
    """
    if has_ratings(first):
        return _estimate_ccc_difference(first, second, over=over)
    first_clips, second_clips = _aggregate_repeats(first), _aggregate_repeats(second)
    if not first_clips.index.equals(second_clips.index):
        raise ValueError(_UNPAIRED_MESSAGE)
    corpus_statistics = _jackknife_corpora(first_clips.assign(accuracy=first_clips.accuracy - second_clips.accuracy))
    *_, effective_clip_count = _pool_corpora(corpus_statistics)
    # The rule of three: systems that agree on n clips may differ on 3 in n, although the variance is 0.
    margin = 100 * float(np.hypot(_compute_margin(corpus_statistics), 3 / effective_clip_count))
    value = uar(first) - uar(second)
    estimate = Estimate(value, max(value - margin, -100), min(value + margin, 100), signed=True)
    if _is_over_corpora(over, first, second):
        return _widen_over_corpora(estimate, 100 * corpus_statistics.score, bounds=(-100, 100))
    return estimate


def by_corpus(predictions: pd.DataFrame, *, over: SamplingUnit = None) -> pd.Series:
    """Compute the `interval` of each corpus, and of their mean.

    Parameters
    ----------
    predictions : DataFrame
        A prediction table.
    over : {"speakers", "corpora"}, optional
        As for `interval`, but only for the means. A single corpus's interval is over its speakers.

    Returns
    -------
    Series of Estimate
        If URDU is among the corpora, a second mean excludes it, since its speakers are confounded with its labels.
    """
    estimates = {str(name): interval(rows) for name, rows in predictions.groupby("corpus", sort=False)}
    if len(estimates) > 1:
        estimates["mean"] = interval(predictions, over=over)
        if "urdu" in estimates:
            other_rows = predictions[predictions.corpus != "urdu"]
            has_several_corpora = other_rows.corpus.nunique() > 1
            estimates["mean without URDU"] = interval(other_rows, over=over if has_several_corpora else None)
    return pd.Series(estimates)


def compute_confusion_matrix(predictions: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Compute the row-normalised confusion matrix.

    Parameters
    ----------
    predictions : DataFrame
        A prediction table.
    labels : list of str
        The order of the rows and columns. Any other predicted label, such as "undecided", is appended as a column.

    Returns
    -------
    DataFrame
        For each true emotion (rows), the percentage of its clips with each predicted label (columns).
    """
    matrix = 100 * pd.crosstab(predictions.emotion.to_numpy(), predictions.predicted.to_numpy(), normalize="index")
    index = [label for label in labels if label in matrix.index]
    columns = labels + [label for label in matrix.columns if label not in labels]
    return matrix.reindex(index=index, columns=columns, fill_value=0.0).rename_axis(index="true", columns="predicted")


def compute_reliability(predictions: pd.DataFrame, *, bin_count: int = 10) -> pd.DataFrame:
    """Compute the data of a reliability diagram.

    Parameters
    ----------
    predictions : DataFrame
        A prediction table, with a column `p_<label>` for each class.
    bin_count : int
        The number of equal-width bins of confidence, which is a row's highest probability.

    Returns
    -------
    DataFrame
        The mean `confidence`, the `accuracy` and the `share` of the clips in each non-empty bin, as fractions.
    """
    confidence = predictions.filter(regex="^p_").max(axis=1)
    table = pd.DataFrame({"confidence": confidence, "accuracy": predictions.emotion == predictions.predicted})
    bins = table.groupby(np.minimum((table.confidence * bin_count).astype(int), bin_count - 1))
    return bins.mean().assign(share=bins.size() / len(table))


def compute_calibration_error(predictions: pd.DataFrame) -> float:
    """Compute the expected calibration error, as a fraction, over the bins of `compute_reliability`."""
    bins = compute_reliability(predictions)
    return float((bins.share * (bins.confidence - bins.accuracy).abs()).sum())


def has_held_out_corpora(predictions: pd.DataFrame) -> bool:
    """Return whether a prediction table has several folds, and each corpus occurs in only one."""
    has_several_folds = "fold" in predictions and predictions.fold.nunique() > 1
    return has_several_folds and bool((predictions.groupby("corpus").fold.nunique() == 1).all())


def _is_over_corpora(over: SamplingUnit, *prediction_tables: pd.DataFrame) -> bool:
    if over not in ("speakers", "corpora", None):
        raise ValueError(f'over must be "speakers" or "corpora", not {over!r}')
    return over == "corpora" if over else any(map(has_held_out_corpora, prediction_tables))


def _aggregate_repeats(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each clip's `accuracy` over its repeats and its `row_count`, indexed by `CLIP_COLUMNS`."""
    is_correct = pd.Series((predictions.emotion == predictions.predicted).to_numpy(float))
    keys = [predictions[column].to_numpy() for column in CLIP_COLUMNS]
    return is_correct.groupby(keys, dropna=False).agg(accuracy="mean", row_count="size").rename_axis(CLIP_COLUMNS)


def _jackknife_corpora(clips: pd.DataFrame) -> pd.DataFrame:
    """Return one row a corpus, with its `score` as a fraction and that score's leave-one-speaker-out variance."""
    rows = []
    for _, corpus in clips.groupby("corpus"):
        speaker_ids, class_ids = (pd.factorize(level_codes)[0] for level_codes in corpus.index.codes[-2:])
        speaker_count, class_count = speaker_ids.max() + 1, class_ids.max() + 1
        correct_counts, row_counts = np.zeros((2, speaker_count, class_count))
        np.add.at(correct_counts, (speaker_ids, class_ids), corpus.accuracy.to_numpy() * corpus.row_count.to_numpy())
        np.add.at(row_counts, (speaker_ids, class_ids), corpus.row_count.to_numpy())
        class_sizes = row_counts.sum(axis=0)
        recalls = correct_counts.sum(axis=0) / class_sizes

        # If leaving a speaker out removes a whole class, that class takes the mean recall.
        replicates = np.full(row_counts.shape, recalls.mean())
        remaining_correct, remaining_rows = correct_counts.sum(axis=0) - correct_counts, class_sizes - row_counts
        np.divide(remaining_correct, remaining_rows, out=replicates, where=remaining_rows > 0)
        deviations = (replicates - recalls).mean(axis=1)

        # Unequal weights reduce the effective numbers of speakers and of clips (Kish 1965).
        speaker_weights = (row_counts / class_sizes).mean(axis=1)
        effective_clip_count = class_count**2 / (1 / np.bincount(class_ids)).sum()
        rows.append(_summarize_jackknife(recalls.mean(), deviations, speaker_weights, effective_clip_count))
    return pd.DataFrame(rows)


def _split_corpora(predictions: pd.DataFrame) -> list[pd.DataFrame]:
    """Return each corpus's rows of a prediction table of ratings."""
    if "target" in predictions and predictions.target.nunique() > 1:
        raise ValueError(f"predictions has the targets {format_list(predictions.target.unique())}, expected one")
    return [rows for _, rows in predictions.groupby("corpus")]


def _jackknife_ratings(predictions: pd.DataFrame) -> pd.DataFrame:
    """As `_jackknife_corpora`, for the CCC of `predicted` minus that of any column `subtracted`."""
    rows = []
    for corpus in _split_corpora(predictions):
        speaker_ids = pd.factorize(corpus.speaker, use_na_sentinel=False)[0]
        score = compute_ccc(corpus.rating, corpus.predicted)
        deviations = jackknife_ccc(corpus.rating, corpus.predicted, speaker_ids)
        if "subtracted" in corpus:
            score -= compute_ccc(corpus.rating, corpus.subtracted)
            deviations -= jackknife_ccc(corpus.rating, corpus.subtracted, speaker_ids)
        speaker_weights = np.bincount(speaker_ids) / len(corpus)
        # This cancels the jackknife's factor (n − 1) / n, with which an interval over few speakers covers only 93%.
        deviations *= np.sqrt(len(deviations) / max(len(deviations) - 1, 1))
        rows.append(_summarize_jackknife(score, deviations, speaker_weights, len(corpus)))
    return pd.DataFrame(rows)


def _summarize_jackknife(
    score: float, deviations: np.ndarray, speaker_weights: np.ndarray, effective_clip_count: float
) -> dict[str, float]:
    """Return a corpus's statistics, given the change in its `score` when each speaker is left out."""
    speaker_count = len(deviations)
    return {
        "score": score,
        "variance": (speaker_count - 1) / speaker_count * np.sum(deviations**2),
        "degrees_of_freedom": max(1 / np.sum(speaker_weights**2) - 1, 1),
        "speaker_count": speaker_count,
        "effective_clip_count": effective_clip_count,
    }


def _estimate_ccc(predictions: pd.DataFrame, *, over: SamplingUnit) -> Estimate:
    """Compute Student's t interval for the CCC after Fisher's transformation, so that it stays within ±1."""
    corpus_statistics = _jackknife_ratings(predictions)
    value = float(corpus_statistics.score.mean())
    margin = _compute_margin(corpus_statistics) / max(1 - value**2, 1e-12)
    low, high = np.tanh(to_fisher_z(value) + np.array([-margin, margin])).tolist()
    low, high = float(np.minimum(low, value)), float(np.maximum(high, value))  # the transformation clips a CCC of 1
    estimate = Estimate(value, low, high, digits=2)
    if _is_over_corpora(over, predictions):
        return _widen_over_corpora(estimate, corpus_statistics.score, bounds=(-1, 1))
    return estimate


def _estimate_ccc_difference(first: pd.DataFrame, second: pd.DataFrame, *, over: SamplingUnit) -> Estimate:
    """Combine the asymmetric limits of two CCCs, given their correlation over the jackknife (Zou 2007)."""
    keys = [column for column in RATED_CLIP_COLUMNS if column in first and column in second]
    first, second = (rows.sort_values(keys, ignore_index=True) for rows in (first, second))
    if "rating" not in keys or not first[keys].astype(object).equals(second[keys].astype(object)):
        raise ValueError(_UNPAIRED_MESSAGE)
    corpus_statistics = _jackknife_ratings(first.assign(subtracted=second.predicted))
    variances = np.array([_jackknife_ratings(rows).variance.sum() for rows in (first, second)])
    covariance = (variances.sum() - corpus_statistics.variance.sum()) / 2
    correlation = np.clip(covariance / max(np.sqrt(variances.prod()), 1e-12), -1, 1)
    a, b = (_estimate_ccc(rows, over="speakers") for rows in (first, second))
    lower_margin, upper_margin = (
        float(np.sqrt((x - y) ** 2 + 2 * (1 - correlation) * x * y))
        for x, y in [(a.value - a.low, b.high - b.value), (a.high - a.value, b.value - b.low)]
    )
    value = a.value - b.value
    estimate = Estimate(value, value - lower_margin, value + upper_margin, signed=True, digits=2)
    if _is_over_corpora(over, first, second):
        return _widen_over_corpora(estimate, corpus_statistics.score, bounds=(-2, 2))
    return estimate


def _compute_margin(corpus_statistics: pd.DataFrame) -> float:
    """Compute the half-width of Student's t interval over speakers for the mean score, or NaN."""
    variance, degrees_of_freedom, _ = _pool_corpora(corpus_statistics)
    return float(stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance))


def _pool_corpora(corpus_statistics: pd.DataFrame) -> tuple[float, float, float]:
    """Return the variance, degrees of freedom and effective clip count of the mean score, or NaN for each."""
    if corpus_statistics.speaker_count.max() < MIN_SPEAKERS:
        return np.nan, np.nan, np.nan
    # Satterthwaite's (1946) degrees of freedom. A corpus's few speakers may agree by chance and understate its
    # variance, so this takes the lower of the values from the observed variances and from the speaker counts alone.
    corpus_degrees = corpus_statistics.degrees_of_freedom
    degrees_of_freedom = min(
        variances.sum() ** 2 / (variances**2 / corpus_degrees).sum()
        for variances in (corpus_statistics.variance + 1e-12, 1 / (corpus_degrees + 1))
    )
    corpus_count = len(corpus_statistics)
    effective_clip_count = corpus_count**2 / (1 / corpus_statistics.effective_clip_count).sum()
    return corpus_statistics.variance.sum() / corpus_count**2, degrees_of_freedom, effective_clip_count


def _compute_korn_graubard_limits(score: float, corpus_statistics: pd.DataFrame) -> tuple[float, float]:
    """Compute the limits of Korn and Graubard (1998), in percent, for a `score` that is a fraction.

    They are the Clopper–Pearson limits for the number of independent clips that would give the observed variance.
    Unlike score ± margin, they are asymmetric near 0 and 100.
    """
    variance, degrees_of_freedom, sample_size = _pool_corpora(corpus_statistics)
    if np.isnan(variance):
        return np.nan, np.nan
    if variance > 1e-12:
        sample_size = min(sample_size, score * (1 - score) / variance)
    sample_size *= (stats.norm.ppf(0.975) / stats.t.ppf(0.975, degrees_of_freedom)) ** 2
    successes, failures = sample_size * score, sample_size * (1 - score)
    low = stats.beta.ppf(0.025, successes, failures + 1) if successes else 0
    high = stats.beta.ppf(0.975, successes + 1, failures) if failures else 1
    return 100 * float(low), 100 * float(high)


def _widen_over_corpora(estimate: Estimate, corpus_scores: pd.Series, *, bounds: tuple[float, float]) -> Estimate:
    """Widen an interval over speakers to include Student's t interval for the mean of `corpus_scores`."""
    if len(corpus_scores) < 2:
        return replace(estimate, low=np.nan, high=np.nan)
    margin = stats.t.ppf(0.975, len(corpus_scores) - 1) * corpus_scores.sem()
    low, high = np.fmin(estimate.value - margin, estimate.low), np.fmax(estimate.value + margin, estimate.high)
    return replace(estimate, low=float(max(low, bounds[0])), high=float(min(high, bounds[1])))
