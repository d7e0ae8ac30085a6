"""Collect the study's scores in a committed table, which the README and the docs are tested against."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from nbformat import NotebookNode

from sertools.reporting.records import read_records

ESTIMATES_PATH = "figures/estimates.csv"


def collect_estimates(root: Path, notebooks: Mapping[str, NotebookNode]) -> pd.DataFrame:
    """Collect every score with an interval from the chain's saved tables and findings.

    Parameters
    ----------
    root : Path
        The directory that holds `reports/`.
    notebooks : mapping of str to NotebookNode
        Each executed notebook under its file name.

    Returns
    -------
    DataFrame
        Each score's `source`, `row` and `column`, then its `value`, `low` and `high` to one decimal.
    """
    rows: list[tuple[Any, ...]] = []
    for name, notebook in notebooks.items():
        for path in map(Path, dict.fromkeys(read_records(notebook, "file"))):
            if path.full_match("reports/tables/*.csv"):
                rows += [(path.name, *estimate) for estimate in _read_estimates(root / path)]
        for finding in read_records(notebook, "finding"):
            rows += [(name, finding["question"], "", *estimate) for estimate in parse_estimates(finding["text"])]
    return pd.DataFrame(rows, columns=["source", "row", "column", "value", "low", "high"])


def parse_estimates(text: str) -> list[tuple[float, ...]]:
    """Return the value, low and high of each score with an interval in plain text or Markdown.

    >>> parse_estimates("It scores **61.2** [58.0, 64.5], a change of −0.3 [−1.5, +0.9].")
    [(61.2, 58.0, 64.5), (-0.3, -1.5, 0.9)]
    """
    number = r"([-+]?\d+\.\d+)"
    matches = re.findall(rf"{number}[%*]* \[{number}, {number}\]", text.replace("−", "-"))
    return [tuple(map(float, match)) for match in matches]


def _read_estimates(path: Path) -> Iterator[tuple[Any, ...]]:
    """Yield the row label, column, value, low and high of each cell of a saved table that has an interval."""
    table = pd.read_csv(path)
    labels = table.select_dtypes(exclude=float)
    for column in table:
        estimate_columns = [column, f"{column} low", f"{column} high"]
        if set(estimate_columns) <= set(table):
            for index, numbers in table[estimate_columns].dropna().astype(float).iterrows():
                row_label = "; ".join(map(str, labels.loc[index]))
                yield row_label, column, *(float(f"{number:z.1f}") for number in numbers)
