"""Every subject's rows in one table. As a script, it runs one side of a row and saves what that reports.

A subject is a module with `ROWS = {name: (sides, sizes)}`. The sides are `ours` and any number of peers, such as
`{"ours": ours, "peer": peer}`. Each takes a size and an empty directory, which is also its cache, and returns
`(seconds, scaled)`. Work that would take hours is timed on a part and scaled up, and `scaled` says so.
Imports and compilation are outside the clock, except where a row is a whole command.
"""

import importlib
import json
import sys
from pathlib import Path

SUBJECTS = {
    name: importlib.import_module(f"benchmarks.{name}").ROWS
    for name in ("extraction", "selection", "recogniser", "live", "experiment", "chain")
}
ROWS = {name: row for rows in SUBJECTS.values() for name, row in rows.items()}

if __name__ == "__main__":
    row, side, size, directory = sys.argv[1:]
    Path(directory, "result").write_text(json.dumps(ROWS[row][0][side](size, Path(directory))))
