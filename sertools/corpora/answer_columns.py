"""Read the columns of a manifest that hold ratings, or the answers of individual raters."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from sertools.corpora.cells import blank_missing_values
from sertools.corpora.columns import get_text
from sertools.corpora.names import normalize_name, unify_speaker_ids
from sertools.corpora.ratings import RATED_PREFIX, find_rater_columns, parse_ratings
from sertools.corpora.table import Table, format_headings
from sertools.errors import CorpusError


class AnswerColumns:
    """The ratings and the raters' labels among the `other_columns` of a table.

    Parameters
    ----------
    table : Table
    targets : dict
        From `ratings.list_target_columns`.
    rater_names : list of str, or None
        The raters that have a column each, if they are not numbered. With None, no column is a rater's.
    label_heading : str or None
        What the raters' headings call the emotion, if the user has named it.
    literal_labels : list of str
        As for `table.read_table`.

    Attributes
    ----------
    values : dict
        A column of the table, keyed by the clip table's column and its rater, who is None for the clip's own value.
    headings : dict
        The headings that each column of the clip table is read from.
    errors : dict
        Why a row is unusable, keyed by its number.
    """

    def __init__(
        self,
        table: Table,
        targets: Mapping[str, str],
        rater_names: Sequence[str] | None,
        label_heading: str | None,
        literal_labels: Collection[str],
    ) -> None:
        self.table, self.rater_names = table, rater_names
        self.values: dict[tuple[str, str | None], pd.Series] = {}
        self.headings: dict[str, list[str]] = {}
        self.errors: dict[int, str] = {}
        for name, heading in targets.items():
            self._add_target(name, heading, allow_bare=len(targets) == 1)
        if label_heading != "":
            self._add_labels(label_heading, literal_labels, allow_bare=not targets)

    @property
    def has_raters(self) -> bool:
        """Whether the table has a row or a column for each rater."""
        return self._has_rater_rows or any(rater for _, rater in self.values)

    @property
    def _has_rater_rows(self) -> bool:
        return "rater" in self.table.records and bool(self.table.records.rater.any())

    def attach(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Add the answers to `clips`, which is indexed by row number. A row is repeated for each rater's column."""
        own_values = {name: values for (name, rater), values in self.values.items() if rater is None}
        clips = clips.assign(**{name: values.loc[clips.index] for name, values in own_values.items()})
        if raters := list(dict.fromkeys(rater for _, rater in self.values if rater)):
            parts = {rater: clips.assign(rater=rater) for rater in raters}
            for (name, rater), values in self.values.items():
                if rater:
                    parts[rater][RATED_PREFIX + name] = values.loc[clips.index]
            return pd.concat(parts.values())
        if not self._has_rater_rows:
            return clips
        # A row that names no rater counts as a rater of its own.
        names = unify_speaker_ids(self.table.records.rater.replace("", None)).loc[clips.index]
        clips = clips.assign(rater=names.fillna("row " + clips.index.to_series().astype("str")))
        return clips.rename(columns={name: RATED_PREFIX + name for name in ("emotion", *own_values)})

    def _find_raters(self, heading: str | None, allow_bare: bool) -> dict[str, int]:
        header = list(self.table.other_columns.columns)
        if self.rater_names is None:
            return {}
        return find_rater_columns(header, heading, self.rater_names, allow_bare=allow_bare)

    def _add_target(self, name: str, heading: str, *, allow_bare: bool) -> None:
        cells = self.table.other_columns
        own_indices = [index for index, text in enumerate(cells) if normalize_name(text) == normalize_name(heading)]
        if len(own_indices) > 1:
            raise CorpusError(f"{self.table.name}: more than one column is named “{heading}”")
        indices: dict[str | None, int] = {None: own_indices[0]} if own_indices else {}
        indices.update(self._find_raters(heading, allow_bare and not own_indices).items())
        if not indices:
            raise CorpusError(
                f"{self.table.name}: has no column “{heading}”, which --target gives. Its columns without a role are: "
                f"{format_headings(cells.columns)}. If each rater has one, name them as in --column rater=ana+ben"
            )
        for rater, index in indices.items():
            text = blank_missing_values(get_text(cells, [index]))
            numbers = self.values[name, rater] = parse_ratings(text)
            invalid = text[numbers.isna() & (text != "")]
            causes = {
                row: f"“{value}” is not a number, in the column {cells.columns[index]}"
                for row, value in invalid.items()
            }
            if len(invalid) > numbers.count():
                raise CorpusError(f"{self.table.name}, row {min(causes)}: {causes[min(causes)]}")
            self.errors |= causes
        self.headings[name] = list(cells.columns[list(indices.values())])

    def _add_labels(self, heading: str | None, literal_labels: Collection[str], *, allow_bare: bool) -> None:
        cells, indices = self.table.other_columns, self._find_raters(heading, allow_bare)
        labels = {
            rater: blank_missing_values(get_text(cells, [index]), literal_labels) for rater, index in indices.items()
        }
        own_labels = self.table.records.get("emotion")
        # Beside an emotion column, columns such as `rater1` may answer another question.
        if not labels or (own_labels is not None and not own_labels.isin(set(pd.concat(labels)) - {""}).any()):
            return
        for rater, values in labels.items():
            if self.table.reader:
                self.table.reader.check_column_encoding(values)
            self.values["emotion", rater] = values.replace("", None)
        self.headings["emotion"] = list(cells.columns[list(indices.values())])
