"""What the subjects share: clocks and inputs."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd

from scripts.tables import read_all_clips
from sertools.storage import tables
from sertools.utils import cache

RELEASE = "3d6450e"
CHECKOUT = Path(__file__).parents[1]
SIZES = ["clip", "corpus", "tenfold"]
COMMAND = [sys.executable, "-m", "sertools"]


def time_call(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def select_clips(size):
    """One clip, one corpus, all the corpora, or those tenfold."""
    clips = read_all_clips(tables.CORPORA if size in ("all", "tenfold") else ["emovo"])
    return clips[:1] if size == "clip" else pd.concat([clips] * (10 if size == "tenfold" else 1), ignore_index=True)


def run_command(*command):
    return time_call(partial(subprocess.run, check=True), command), False


def extract_release(directory):
    """A copy of the first release's files, from this checkout's history, to put on `PYTHONPATH`."""
    code_directory = directory / RELEASE
    code_directory.mkdir()
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", code_directory], input=archive.stdout, check=True)
    # The release cannot open a file with a later PyAV. It shares our other libraries.
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", code_directory, "av==18.1.1"]
    subprocess.run(install, check=True)
    return code_directory


def convert_to_wav(clips):
    """The clips with their `path` in a directory of 16-bit WAV copies, which lasts for the run. Also that directory."""
    import soundfile

    directory = Path(os.environ["BENCHMARK_INPUTS"], cache.hash_files([], list(clips.path)))
    paths = [directory / f"{index:05}.wav" for index in range(len(clips))]
    if not directory.exists():
        directory.mkdir()
        for path, source, repeat in zip(paths, clips.path, clips.groupby("path").cumcount(), strict=True):
            samples, rate = soundfile.read(source, dtype="int16")
            soundfile.write(path, samples[repeat:], rate)  # each repeat differs, so that no cache can serve it
    return clips.assign(path=list(map(str, paths))), directory
