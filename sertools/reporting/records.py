"""Records that a notebook passes to the runner, in the metadata of its outputs.

The kinds are `corpus` (a corpus that was read), `file` (a path that was written, relative to the root),
`finding`, `figure` (the HTML of a main figure) and `incomplete` (why the run must be repeated).
"""

import os
from typing import Any

from IPython.display import display
from nbformat import NotebookNode

CHAIN_VARIABLE = "SERTOOLS_CHAIN"  # the runner sets it in the environment of its kernels
METADATA_KEY = "sertools"


def is_chain_run() -> bool:
    """Return whether `sertools reproduce` started this kernel."""
    return CHAIN_VARIABLE in os.environ


def publish_record(kind: str, value: Any) -> None:
    """Add an empty output that holds the JSON-serialisable `value`, if the runner executes this notebook."""
    if is_chain_run():
        display({"text/plain": ""}, raw=True, metadata={METADATA_KEY: {kind: value}})


def read_records(notebook: NotebookNode, kind: str) -> list[Any]:
    """Return the values of `kind` that an executed `notebook` published, in order."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    records = [output.get("metadata", {}).get(METADATA_KEY, {}) for output in outputs]
    return [record[kind] for record in records if kind in record]
