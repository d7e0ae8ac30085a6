"""`make bench`: each path beside its peers, in one run. Every measurement is a new process with a cold cache.

`python -m benchmarks is09 ann:ladder recogniser` runs a row, a row at one size, and all the rows of a subject.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

from benchmarks.rows import ROWS, SUBJECTS
from sertools.reporting import exports
from sertools.utils import cache

# A machine's speed drifts, so the sides of a short row take turns, and each reports its median.
MAX_ROUNDS = 5
ROUND_START_TIMEOUT = 100  # seconds, after which no further round begins


def select_measurements(names):
    """The row and size of each measurement that the names ask for."""
    for name, *sizes in (name.split(":") for name in names or ROWS):
        if name not in ROWS and name not in SUBJECTS:
            sys.exit(f"{name}: no such row or subject. There are {', '.join(ROWS | SUBJECTS)}.")
        for row in [name] if name in ROWS else SUBJECTS[name]:
            yield from ((row, size) for size in sizes or ROWS[row][1])


def measure_side(row, side, size, inputs):
    """The seconds that a side reports, whether they were scaled up from a part, and the peak of all its processes."""
    with TemporaryDirectory() as directory:
        Path(directory, "encoders").symlink_to(cache.get_cache_directory() / "encoders")
        command = [sys.executable, "-m", "benchmarks.rows", row, side, size, directory]
        environment = os.environ | {"SERTOOLS_CACHE": directory, "BENCHMARK_INPUTS": inputs}
        process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.2)
        if process.returncode:
            sys.exit(f"{row}, {side}, {size} failed")
        seconds, scaled = json.loads(Path(directory, "result").read_text())
    return seconds, scaled, peak


def compare_sides(row, size, inputs):
    """All the sides of a row, and how many times as long as ours each of the others took."""
    sides, rounds, started = ROWS[row][0], [], time.monotonic()
    while len(rounds) < MAX_ROUNDS and time.monotonic() - started < ROUND_START_TIMEOUT:
        rounds.append({side: measure_side(row, side, size, inputs) for side in sides})
    results = {"row": row, "size": size, "rounds": len(rounds)}
    for side in sides:
        seconds, scaled, peaks = zip(*(each[side] for each in rounds), strict=True)
        results[f"{side} s"] = round(median(seconds), 4)
        results |= {f"{side} scaled": scaled[0], f"{side} MB": round(max(peaks) / 1e6)}
    return results | {
        f"{side} ratio": round(results[f"{side} s"] / results["ours s"], 2) for side in sides if side != "ours"
    }


def main():
    measurements = list(select_measurements(sys.argv[1:]))
    (cache.get_cache_directory() / "encoders").mkdir(parents=True, exist_ok=True)
    if any(row in SUBJECTS["recogniser"] for row, _ in measurements):
        from sertools.recogniser.encoders.registry import ENCODERS

        ENCODERS["w2v-bert"].load()  # so that no download is timed
    results = []
    with TemporaryDirectory() as inputs:
        for row, size in measurements:
            results.append(compare_sides(row, size, inputs))
            print(results[-1], file=sys.stderr)
    exports.write_csv(Path("reports/benchmarks.csv"), pd.DataFrame(results))
    print(pd.DataFrame(results).to_string(index=False))


if __name__ == "__main__":
    main()
