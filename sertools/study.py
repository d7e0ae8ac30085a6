"""The study's corpora, and the feature tables that the notebooks load from them."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from sertools.corpora import EMOTIONS, custom, registry
from sertools.dataset import build_dataset
from sertools.errors import CorpusError, ModelError
from sertools.features import get_feature_set
from sertools.features.duplicates import identify_recordings
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.storage import tables
from sertools.utils import cache
from sertools.utils.fingerprint import compute_fingerprint

log = logging.getLogger(__name__)
THESIS_CORPORA = ["emodb", "tess", "emovo", "urdu"]
SUBSTITUTE_CORPUS = "emotiontts_ko"
OPTIONAL_CORPORA = ["keio", "ema"]  # the papers' other corpora, which join the study if their audio is present
KNOWN_EMOTIONS = sorted({label for corpus in registry.KNOWN_CORPORA.values() for label in corpus.labels.values()})
_THESIS_TESS_CLIPS_PER_EMOTION = 75
_SECOND_LANGUAGES = {"emotale": "English", "emospeech": "Hindi"}


class Study:
    """The parameters that every notebook shares, and the tables that they select.

    A corpus's features are computed from its audio if that is present, and otherwise read from the committed tables.

    Parameters
    ----------
    root : str or Path
        The directory that contains `data/raw/` and receives the results.
    quick : bool
        Use few repeats, to check that everything runs.
    emotions : list of str
        Two or more of `KNOWN_EMOTIONS`.
    own_corpus : str
        A directory or manifest to add to every experiment.
    corpora : list of str
        The corpora and their order: known names, directories or manifests. If empty, the study's own.

    Attributes
    ----------
    requested_corpora : list of str
        The entries of the parameter `corpora`, with each path made absolute.
    problems : dict
        For each corpus read so far, an error message for each excluded entry.
    skipped_corpora : set of str
        The corpora that `load_embedding_table` omitted because the encoder or the audio is absent.

    Examples
    --------
    >>> Study().ladder[:2]
    ['emodb', 'tess']
    >>> Study(corpora=["ased", "emodb"]).ladder
    ['ased', 'emodb']
    """

    def __init__(
        self,
        root: str | Path = ".",
        quick: bool = False,
        emotions: Sequence[str] = EMOTIONS,
        own_corpus: str = "",
        corpora: Sequence[str | Path] = (),
    ) -> None:
        if len(emotions) < 2 or len(set(emotions) & set(KNOWN_EMOTIONS)) < len(emotions):
            raise CorpusError(f"emotions must be two or more of {', '.join(KNOWN_EMOTIONS)}, not {emotions!r}")
        if not isinstance(corpora, list | tuple) or not all(
            entry and isinstance(entry, str | Path) for entry in corpora
        ):
            raise CorpusError(f'corpora is {corpora!r}, expected a list of names and paths, as in ["emodb", "~/clips"]')
        self.root, self.quick, self.emotions, self.own_corpus = root, quick, emotions, own_corpus
        self.requested_corpora = list(dict.fromkeys(map(self._resolve_entry, corpora)))
        self.problems: dict[str, dict[str, str]] = {}
        self.skipped_corpora: set[str] = set()

    @cached_property
    def corpus_directories(self) -> dict[str, Path]:
        """The directory of each corpus whose audio is present: the known ones, and those with a `corpus.toml`."""
        return registry.find_corpora(Path(self.root))

    @property
    def corpora(self) -> list[str]:
        """The names of `requested_corpora`, or else of the study's own corpora, followed by `own_corpus`."""
        entries = self.requested_corpora or [
            *tables.CORPORA,
            *(
                name
                for name in self.corpus_directories
                if name in OPTIONAL_CORPORA or name not in registry.KNOWN_CORPORA
            ),
        ]
        names = {path: name for path, (name, _) in self._custom_corpora.items()}
        return list(dict.fromkeys([*(names.get(entry, entry) for entry in entries), *names.values()]))

    @property
    def ladder(self) -> list[str]:
        """`corpora` if any were requested. Otherwise the thesis's corpora in its order, and then the user's."""
        if self.requested_corpora:
            return self.corpora
        custom_names = [name for name in self.corpora if name not in registry.KNOWN_CORPORA]
        return [*THESIS_CORPORA, SUBSTITUTE_CORPUS if self.has_substitute else "keio", *custom_names]

    @property
    def has_substitute(self) -> bool:
        """Whether `ladder` has `SUBSTITUTE_CORPUS` in the position of the absent Keio-ESD."""
        return not self.requested_corpora and "keio" not in self.corpus_directories

    def get_title(self, name: str, *, ladder: bool = False) -> str:
        """Return the display name of the corpus `name`. With `ladder`, the substitute is marked as one."""
        if ladder and name == SUBSTITUTE_CORPUS and self.has_substitute:
            return "Korean (stand-in)"
        return tables.SOURCES[name].title if name in tables.SOURCES else name

    def scale_repeats(self, repeat_count: int) -> int:
        """Return `repeat_count`, or in a quick run a tenth of it and at least 2."""
        return max(2, repeat_count // 10) if self.quick else repeat_count

    def clips(self, name: str, emotions: Sequence[str] | None = None) -> pd.DataFrame | None:
        """Return the clip table of a corpus.

        Parameters
        ----------
        name : str
            The corpus's directory name, such as "emodb".
        emotions : list of str, optional
            By default, `Study.emotions`.

        Returns
        -------
        DataFrame or None
            One row a clip, with its `path`, `speaker` and `emotion`. None if the corpus's audio is absent.
        """
        if name not in (names := dict.fromkeys([*registry.KNOWN_CORPORA, *self.corpus_directories, *self.corpora])):
            raise CorpusError(f"there is no corpus named {name!r}. Choose from {', '.join(names)}.")
        emotions = emotions or self.emotions
        if name in self.corpus_directories:
            return registry.read_known_corpus(name, self.corpus_directories[name], emotions=emotions)
        clips = self._custom_clips.get(name)
        return None if clips is None else clips[clips.emotion.isin(emotions)]

    def table(
        self,
        features: str,
        corpora: Sequence[str] = (),
        emotions: Sequence[str] | None = None,
        *,
        all_languages: bool = False,
    ) -> pd.DataFrame:
        """Return a feature table, with each clip's `source` and `recording`.

        Parameters
        ----------
        features : str
            The name of a feature set, such as "thesis" or "portable".
        corpora : list of str, optional
            Directory names, such as "emodb". By default, `Study.corpora`.
        emotions : list of str, optional
            By default, `Study.emotions`. A notice names each corpus that never recorded one of them.
        all_languages : bool
            Include the second language of a corpus whose speakers use two, such as EmoTale's English clips.

        Returns
        -------
        DataFrame
            One row a clip. Its `recording` is derived from its audio, so it is the same in every call.

        Raises
        ------
        CorpusError
            If a corpus or emotion is unknown, or a corpus needs audio that is absent, or has none of the emotions.
        """
        corpora = [corpora] if isinstance(corpora, str) else list(dict.fromkeys(corpora))
        emotions = [emotions] if isinstance(emotions, str) else list(emotions or self.emotions)
        committed = tables.read_feature_set(features)
        feature_tables, statistics_tables = [], []
        for name in corpora or self.corpora:
            if (clips := self.clips(name, emotions)) is None:
                feature_tables.append(self._select_committed_rows(committed, name, emotions))
            else:
                table, statistics = self._compute_tables(name, clips, features)
                feature_tables.append(table)
                statistics_tables.append(statistics)
        table = self._mark_duplicates(pd.concat(feature_tables), statistics_tables)

        if unknown := sorted(set(emotions) - {*KNOWN_EMOTIONS, *table.emotion}):
            raise CorpusError(f"no corpus has {' or '.join(unknown)} clips. Choose from {', '.join(KNOWN_EMOTIONS)}.")
        for name in corpora or self.corpora:
            corpus_emotions = set(table.emotion[table.corpus == name])
            if missing := [emotion for emotion in emotions if emotion not in corpus_emotions]:
                message = f"{self.get_title(name)} has no {' or '.join(missing)} clips."
                if name in corpora and not corpus_emotions:
                    raise CorpusError(message)
                self.show_notice(message, "Fewer emotions:")
        return table if all_languages else _drop_second_language(table)

    def top_rung(self) -> pd.DataFrame:
        """Return the table of the thesis's main experiments.

        Returns
        -------
        DataFrame
            The `thesis` features of every corpus of the `ladder`, with only the thesis's 300 clips of TESS.
        """
        table = self.table("thesis", self.ladder)
        sample = registry.sample_round_robin(table[table.corpus == "tess"], _THESIS_TESS_CLIPS_PER_EMOTION)
        return table[(table.corpus != "tess") | table.index.isin(sample.index)].reset_index(drop=True)

    def load_embedding_table(self, *, corpora: Sequence[str] = (), include_all: bool = False) -> pd.DataFrame:
        """Return the recogniser's training table. Embedding is slow, so committed corpora are never recomputed.

        Parameters
        ----------
        corpora : list of str, optional
            By default, `Study.corpora`.
        include_all : bool
            Include every committed row too: all corpora, everyday speech, and every emotion.

        Returns
        -------
        DataFrame
            One row a clip, with the feature set `embedding_views`, `source` and `recording`.
        """
        committed = tables.read_table("embedding").assign(source="committed table")
        feature_tables = [committed.drop(columns=SKETCH_COLUMNS)]
        statistics_tables = [committed[[*tables.KEY_COLUMNS, *SKETCH_COLUMNS]]]
        corpora, committed_names = list(corpora or self.corpora), set(committed.corpus)
        for name in [name for name in corpora if name not in committed_names]:
            try:
                if (clips := self.clips(name)) is None:
                    raise ModelError(f"Its audio is absent. `sertools data {name}` says how to get it.")
                table, statistics = self._compute_tables(name, clips, "embedding_views")
            except ModelError as error:
                self.show_notice(str(error), f"{name} is left out of the embedding.")
                self.skipped_corpora.add(name)
            else:
                feature_tables.append(table)
                statistics_tables.append(statistics)
        if missing := [emotion for emotion in self.emotions if emotion not in set(committed.emotion)]:
            self.show_notice(f"The committed embedding has no {' or '.join(missing)} clips.", "Fewer emotions:")
        table = self._mark_duplicates(pd.concat(feature_tables), statistics_tables)
        is_in_study = table.corpus.isin(corpora) & table.emotion.isin(self.emotions)
        return table if include_all else _drop_second_language(table[is_in_study])

    def show_notice(self, text: str, lead: str = "") -> None:
        """Log `lead` and `text` as a warning."""
        log.warning("%s %s", lead, text)

    def _resolve_entry(self, entry: str | Path) -> str:
        """Return the corpus name that an entry of `corpora` refers to, or else its absolute path."""
        names = [*registry.KNOWN_CORPORA, *self.corpus_directories]
        for name in names:
            if isinstance(entry, str) and entry.lower() in (name.lower(), self.get_title(name).lower()):
                return name
        path = os.path.abspath(os.path.expanduser(entry))
        if not os.path.exists(path):
            raise CorpusError(
                f"corpora has {str(entry)!r}, but {path} does not exist, and the known names are "
                f"{', '.join(dict.fromkeys(names))}."
            )
        return next((name for name, directory in self.corpus_directories.items() if directory.samefile(path)), path)

    @cached_property
    def _custom_corpora(self) -> dict[str, tuple[str, pd.DataFrame]]:
        """A unique name and the clip table of each path in `requested_corpora` and `own_corpus`, by absolute path."""
        paths = [entry for entry in self.requested_corpora if os.path.isabs(entry)]
        paths += [os.path.abspath(os.path.expanduser(self.own_corpus))] if self.own_corpus else []
        sources = {path: custom.read_corpus(path) for path in paths}
        default_names = [clips.corpus[0] for clips, _ in sources.values()]
        corpora, used_names = {}, {*tables.SOURCES, *self.corpus_directories}
        for name, (path, (clips, problems)) in zip(default_names, sources.items(), strict=True):
            if clips.emotion[clips.emotion.isin(self.emotions)].nunique() < 2:
                raise CorpusError(
                    f"{path} needs two of the study's emotions, {', '.join(self.emotions)}, and has "
                    f"{', '.join(clips.emotion.unique()[:10])}. `sertools evaluate` takes any labels."
                )
            if default_names.count(name) > 1:  # manifests in one directory, or directories of one name
                name = f"{Path(path).parent.name}_{Path(path).stem}"
            while name in used_names:
                name += "_own"
            used_names.add(name)
            self.problems[name] = problems
            corpora[path] = name, clips.assign(corpus=name)
        return corpora

    @property
    def _custom_clips(self) -> dict[str, pd.DataFrame]:
        """The clip tables of `_custom_corpora`, by name."""
        return dict(self._custom_corpora.values())

    def _mark_duplicates(self, table: pd.DataFrame, statistics_tables: list[pd.DataFrame]) -> pd.DataFrame:
        """Add `recording` to `table`, whose rows are in `statistics_tables` or in the committed "facts"."""
        # A group is named after its first row, so the rows that come first are the same in every call.
        custom_tables = [self._compute_tables(name, clips, "facts")[1] for name, clips in self._custom_clips.items()]
        statistics = pd.concat([tables.read_table("facts"), *custom_tables, *statistics_tables], ignore_index=True)
        key = compute_fingerprint(identify_recordings), statistics.select_dtypes("number").to_numpy()
        recording_ids = cache.get_or_compute(key, lambda: identify_recordings(statistics))
        ids = statistics[tables.KEY_COLUMNS].assign(recording=recording_ids)
        return table.merge(ids.drop_duplicates(tables.KEY_COLUMNS, keep="last"), on=tables.KEY_COLUMNS)

    def _select_committed_rows(self, table: pd.DataFrame, name: str, emotions: Sequence[str]) -> pd.DataFrame:
        """Return the rows of the corpus `name`. Raise `CorpusError` if its audio would add any of `emotions`."""
        rows = table[(table.corpus == name) & table.emotion.isin(emotions)]
        uncommitted_emotions = set(registry.KNOWN_CORPORA[name].labels.values()) - set(rows.emotion)
        if missing := [emotion for emotion in emotions if emotion in uncommitted_emotions]:
            directory = registry.get_corpora_directory(Path(self.root)) / name
            raise CorpusError(
                f"the committed table has no {' or '.join(missing)} clips of {self.get_title(name)}, so they need its "
                f"audio in {directory}. `sertools data {name}` says how to get it."
            )
        return rows.assign(source="committed table")

    def _compute_tables(self, name: str, clips: pd.DataFrame, features: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the feature table and the signal statistics of the corpus `name`, and report its new problems."""
        feature_set = get_feature_set(features)
        # One cache entry for the corpus loads faster than one for each clip.
        code_key = feature_set.get_cache_key(), compute_fingerprint(build_dataset)
        key = cache.hash_files(map(Path, clips.path), clips.to_csv(), code_key)
        dataset = cache.get_or_compute(key, lambda: build_dataset(clips, {features: feature_set}))
        reported_problems = self.problems.setdefault(name, {})
        for path in sorted(dataset.problems.keys() - reported_problems.keys()):
            self.show_notice(dataset.problems[path], "Left out:")
        reported_problems |= dataset.problems
        # The caller assigns `recording` again, across all corpora.
        return dataset.tables[features].drop(columns="recording").assign(source="audio"), dataset.statistics


def _drop_second_language(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` without the clips in `_SECOND_LANGUAGES`, so that no speaker belongs to two languages."""
    return table[table.language != table.corpus.map(_SECOND_LANGUAGES)].reset_index(drop=True)
