"""The whole chain of notebooks, beside that of the release. Each side's slowest cells go to standard error."""

import json
import os
import sys

from benchmarks.timing import CHECKOUT, COMMAND, extract_release, run_command


def time_sertools(size, directory):
    return _time_chain(CHECKOUT, size, directory)


def time_release(size, directory):
    return _time_chain(extract_release(directory), size, directory)


def _time_chain(code_directory, size, directory):
    """Run the chain of the checkout `code_directory` as after a new install, so that Numba too must compile."""
    if size == "tables":
        os.environ.pop("SERTOOLS_CORPORA", None)
    else:
        os.environ["SERTOOLS_CORPORA"] = os.path.abspath(os.environ.get("SERTOOLS_CORPORA", "data/raw"))
    os.environ.update(PYTHONPATH=str(code_directory), NUMBA_CACHE_DIR=str(directory / "numba"))
    os.chdir(code_directory)
    study = directory / "study"
    cold = run_command(*COMMAND, "reproduce", study)
    for seconds, cell in sorted(_read_cell_times(study), reverse=True)[:3]:
        print(f"A slow cell: {seconds:.1f} s, {cell}", file=sys.stderr)
    print(f"A rerun with nothing changed: {run_command(*COMMAND, 'reproduce', study)[0]:.1f} s", file=sys.stderr)
    return cold


def _read_cell_times(study):
    """Each cell's time as papermill recorded it, which includes any wait for a notebook that ran beside it."""
    for path in study.glob("reports/notebooks/*.ipynb"):
        for cell in json.loads(path.read_bytes())["cells"]:
            if cell.get("execution_count"):
                yield cell["metadata"]["papermill"]["duration"], f"{path.stem} [{cell['execution_count']}]"


ROWS = {
    "chain": ({"ours": time_sertools, "release": time_release}, ["tables"]),
    "chain-audio": ({"ours": time_sertools}, ["audio"]),
}
