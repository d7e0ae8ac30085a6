"""The two kinds of experiment: training under a protocol, and scoring a trained recogniser.

Each validates its options in its constructor, before any audio is opened, and does the slow work in `run`.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from sertools import scoring
from sertools.corpora import custom
from sertools.corpora.names import normalize_name, unify_spellings
from sertools.corpora.predefined_splits import find_split_column, get_predefined_folds
from sertools.dataset import Dataset
from sertools.errors import CorpusError
from sertools.evaluate import validation
from sertools.evaluate.classifiers import build_pipeline
from sertools.evaluate.clips import filter_labels
from sertools.evaluate.config import Config
from sertools.evaluate.feature_tables import resolve_feature_source
from sertools.evaluate.grid_search import Comparison, compare
from sertools.features import portable
from sertools.recogniser.corpus import find_training_duplicates, label_clips
from sertools.recogniser.embedding import make_embedding_feature_set, make_training_feature_set
from sertools.recogniser.encoders.registry import ENCODERS, check_encoder_name
from sertools.recogniser.model import Recogniser
from sertools.recogniser.training import make_default_head
from sertools.splits import format_protocol
from sertools.utils.text_format import format_list

_TEST_SET_DESCRIPTIONS = {
    "test": "the test corpus",
    "each_speaker": "unseen speakers, one a fold",
    "unseen_corpus": "unseen corpora",
}


@dataclass
class ExperimentResult:
    """What the report needs to know of an experiment on the emotions, or on one target.

    Attributes
    ----------
    protocol : str
        One of `splits.PROTOCOLS`, "test" or "model".
    test_description : str
        What the test clips are, such as "unseen speakers".
    dataset : Dataset
        The clips that were trained on or tested, their feature tables, and all problems.
    predictions : DataFrame
        The predictions that `score` is computed from, one row a test clip.
    notes : list of str
        Cautions for the report.
    secondary_predictions : dict
        More prediction tables to score, keyed by a description of their test clips.
    fold_names : dict
        The name of each value of `fold`, if folds are predefined or hold out a language.
    comparison : Comparison or None
        The cross-validation, which may have a single pair. It is None if nothing was trained.
    target : str or None
        The column of ratings that was predicted.
    """

    protocol: str
    test_description: str
    dataset: Dataset
    predictions: pd.DataFrame
    notes: list[str]
    secondary_predictions: dict[str, pd.DataFrame] = field(default_factory=dict)
    fold_names: dict[Any, str] = field(default_factory=dict)
    comparison: Comparison | None = None
    target: str | None = None

    @property
    def grid(self) -> Comparison | None:
        """The `comparison`, if it has several pairs."""
        return self.comparison if self.comparison and len(self.comparison.pairs) > 1 else None

    @cached_property
    def score(self) -> scoring.Estimate:
        """The UAR or CCC of `predictions`."""
        return scoring.interval(self.predictions)

    @property
    def metric_name(self) -> str:
        """The name of `score`, which is no average over labels if each corpus was tested on only one."""
        if self.target:
            return "CCC"
        return "UAR" if scoring.compute_chance(self.predictions) < 100 else "recall"

    @property
    def summary(self) -> str:
        """The text that gives `score` and its test clips, and its target or else its labels and chance level."""
        name = f"Nested {self.metric_name}" if self.grid else self.metric_name[0].upper() + self.metric_name[1:]
        if self.target:
            return f"{name} {self.score} for {self.target} on {self.test_description}."
        labels = sorted(self.predictions.emotion.unique())
        score = f"{name} {self.score} on {self.test_description}."
        if self.metric_name == "recall":
            return f"{score} A constant answer can score 100, as only one label is tested: {format_list(labels)}."
        chance = f"Chance is {scoring.compute_chance(self.predictions):.1f}"
        is_shared = (self.predictions.groupby("corpus").emotion.nunique() == len(labels)).all()
        return f"{score} {chance}, among {'' if is_shared else 'those that each corpus has of '}{format_list(labels)}."


class TrainingExperiment:
    """Trains and tests every pair of a feature set and a classifier."""

    def __init__(self, config: Config, clips: pd.DataFrame) -> None:
        self.config, self.clips = config, clips
        self.protocol = "given" if config.test else config.protocol
        self.targets = config.target_columns
        self.expected_folds: dict[Any, np.ndarray] = {}
        # If no default protocol suits the clips, `run` says so after the audit has named the unreadable ones.
        with suppress(*([] if self.protocol or find_split_column(clips) else [CorpusError])):
            self.expected_folds, _ = self._assign_folds(clips)
        sources, self.classifiers = config.feature_sources, config.classifier_choices
        if config.encoder:
            check_encoder_name(config.encoder)
            make_feature_set = make_embedding_feature_set if self.targets else make_training_feature_set
            sources = {config.encoder: make_feature_set(ENCODERS[config.encoder])}
            if not self.targets:
                self.classifiers = {"recipe": make_pipeline(make_default_head().set_params(random_state=config.seed))}
        for classifier in self.classifiers.values():
            build_pipeline(classifier, target=next(iter(self.targets), None))
        self.sources = {
            name: resolve_feature_source(source, name, clips, config.column, self.targets)
            for name, source in sources.items()
        }

    def describe_protocol(self) -> str:
        """Name the protocol that the clip table allows. Duplicates in the audio may yet rule a default one out."""
        if self.config.test:
            return f"Protocol: training on {(self.clips.split == 'train').sum()} clips, and testing on the test corpus"
        if not self.expected_folds:
            return "Protocol: none suits these clips"
        protocol, fold_ids = next(iter(self.expected_folds.items()))
        folds = f" in {fold_ids.max() + 1} folds" if fold_ids.max() else ""
        return f"Protocol: {protocol}, with {(fold_ids >= 0).sum()} test clips{folds}"

    def run(self, dataset: Dataset) -> list[ExperimentResult]:
        """Compute the features of an audited `dataset`, assign folds, and cross-validate for each target."""
        dataset, notes = _drop_duplicates_of_test_clips(dataset) if self.config.test else (dataset, [])
        sources = {
            name: dataset.tables["portable"] if source is portable.FEATURES else source  # the audit has computed it
            for name, source in self.sources.items()
        }
        dataset = replace(dataset, tables={}).add_features(sources)
        clips = dataset.clips
        if self.config.test and clips.split.nunique() < 2:
            raise CorpusError(custom.append_problems("training and test each need usable clips", dataset.problems))

        folds_by_protocol, protocol_notes = self._assign_folds(clips)
        protocol, fold_ids = next(iter(folds_by_protocol.items()))
        notes += [*protocol_notes, *validation.list_cautions(clips, protocol, fold_ids, targets=self.targets)]
        if "unseen_language" in folds_by_protocol:
            notes += validation.list_bilingual_cautions(clips)
        targets: list[Any] = self.targets or [None]
        return [self._cross_validate(dataset, folds_by_protocol, notes, target) for target in targets]

    def _assign_folds(self, clips: pd.DataFrame) -> tuple[dict[str, np.ndarray], list[str]]:
        return validation.get_possible_folds(clips, self.protocol, targets=self.targets, seed=self.config.seed)

    def _cross_validate(
        self, dataset: Dataset, folds_by_protocol: dict[str, np.ndarray], notes: list[str], target: str | None
    ) -> ExperimentResult:
        clips = dataset.clips
        tables = {name: table.assign(**clips[self.targets]) for name, table in dataset.tables.items()}
        compare_pairs = partial(compare, tables, self.classifiers, target=target, seed=self.config.seed)
        (protocol, fold_ids), *secondary_folds = folds_by_protocol.items()
        comparison = compare_pairs(protocol, folds=fold_ids)
        fold_names = _get_fold_names(clips, protocol, fold_ids)
        if protocol == "given" and len(fold_names) > 1:
            comparison = _rename_folds(comparison, fold_names)
            fold_names = {name: name for name in fold_names.values()}
        secondary_predictions = {
            format_protocol(name): compare_pairs(name, folds=ids).nested
            for name, ids in secondary_folds
            if len(comparison.pairs) == 1
        }

        protocol = "test" if self.config.test else protocol
        description = _TEST_SET_DESCRIPTIONS.get(protocol, format_protocol(protocol))
        if protocol == "given":
            description = "the given split" if find_split_column(clips) == "split" else "the given folds"
        return ExperimentResult(
            protocol,
            description,
            dataset,
            comparison.nested,
            notes,
            secondary_predictions,
            fold_names,
            comparison,
            target,
        )


class PretrainedExperiment:
    """Scores a recogniser without training it, on the labels that it shares with the corpus."""

    def __init__(self, config: Config, clips: pd.DataFrame) -> None:
        self.model = Recogniser.load(config.model or "")
        if config.protocol == "given":
            clips = clips[get_predefined_folds(clips)[0] >= 0]
        classes = self.model.classes
        emotions = unify_spellings(clips.emotion, {normalize_name(label): label for label in classes})
        self.clips, self.notes = filter_labels(
            clips.assign(emotion=emotions),
            emotions.isin(classes),
            f"The model knows {', '.join(classes)}. Other labels",
        )

    def describe_protocol(self) -> str:
        """Name the protocol."""
        return f"Protocol: no training, and {len(self.clips)} test clips"

    def run(self, dataset: Dataset) -> list[ExperimentResult]:
        """Label the clips of an audited `dataset`. A clip in which the model detects no speech is excluded."""
        labels = sorted(dataset.clips.emotion.unique())
        predictions, problems = label_clips(self.model, dataset.clips[custom.COLUMNS], emotions=labels)
        if predictions.empty:
            raise CorpusError(custom.append_problems("the model could label none of the clips", problems))
        is_labelled = [name not in problems for name in custom.format_clip_names(dataset.clips, "path")]
        dataset = replace(dataset.select_clips(is_labelled), problems=dataset.problems | problems)
        predictions = predictions.drop(columns="language").reset_index(drop=True).assign(fold=0)
        notes = self.notes + validation.list_interval_cautions(predictions)
        notes += validation.list_rare_label_cautions(predictions)

        trained_on, secondary_predictions = find_training_duplicates(self.model, dataset.statistics), {}
        if trained_on is not None:
            predictions["trained_on"] = trained_on
        if trained_on is None:
            description = "clips that the model may have been trained on"
            notes.insert(
                0, "This model's file does not record its training clips. If these are among them, the score flatters."
            )
        elif not trained_on.any():
            description = "clips that the model was not trained on"
            notes.append("No copy of a training clip was found, but the model may have heard these speakers.")
            if self.model.peaks is None:
                notes.append("This model's file identifies only unaltered copies. Train it again to find others.")
        else:
            description = "clips that include the model's training clips"
            share = f"{trained_on.sum()} of these {len(trained_on)} clips"
            notes.insert(
                0, f"The model was trained on {share}, so the score flatters it and says nothing of new speech."
            )
            if not trained_on.all():
                secondary_predictions["only the clips that it was not trained on"] = predictions[~trained_on]
                notes.insert(1, "The other clips are scored apart below, but it may have heard their speakers.")
        return [ExperimentResult("model", description, dataset, predictions, notes, secondary_predictions)]


def _drop_duplicates_of_test_clips(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Return `dataset` without the training clips that duplicate a test clip, and a note if there are any."""
    is_test, recording_ids = dataset.clips.split == "test", dataset.clips.recording
    is_duplicate = ~is_test & recording_ids.isin(recording_ids[is_test])
    if not is_duplicate.any():
        return dataset, []
    if (is_duplicate | is_test).all():
        raise CorpusError("every training clip is a copy of a test clip, so nothing is left to train on")
    note = f"The two sides share recordings: {is_duplicate.sum()} copies of test clips are left out of training."
    return dataset.select_clips(~is_duplicate), [note]


def _get_fold_names(clips: pd.DataFrame, protocol: str, fold_ids: np.ndarray) -> dict[Any, str]:
    """Name each fold id as the manifest does, or after the languages that it holds out."""
    if protocol == "given":
        return dict(enumerate(get_predefined_folds(clips)[1]))
    if protocol == "unseen_language":
        return clips.language.groupby(fold_ids).unique().map(" and ".join).to_dict()
    return {}


def _rename_folds(comparison: Comparison, fold_names: dict[int, str]) -> Comparison:
    pairs = {pair: rows.assign(fold=rows.fold.map(fold_names)) for pair, rows in comparison.pairs.items()}
    choices = {fold_names[fold]: pair for fold, pair in comparison.choices.items()}
    return replace(comparison, pairs=pairs, choices=choices)
