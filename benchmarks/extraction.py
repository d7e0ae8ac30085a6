"""Audio to features. Each peer has one BLAS thread and a worker for each core; sertools runs as it is installed."""

import os
import sys
from functools import partial

from benchmarks.timing import COMMAND, SIZES, convert_to_wav, run_command, select_clips, time_call
from sertools import audio, features

ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def limit_cores(count, side):
    """The side, with its process and all that it starts held to so many cores."""

    def run_limited(size, directory):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
        return side(size, directory)

    return run_limited


def prepare_files(size, directory):
    """A directory of WAV files. The size `flac` is all the corpora as they are stored."""
    if size != "flac":
        return convert_to_wav(select_clips(size))[1]
    (directory / "clips").mkdir()
    for index, path in enumerate(select_clips("all").path):
        (directory / "clips" / f"{index}.flac").symlink_to(os.path.abspath(path))
    return directory / "clips"


def time_features_command(name, size, directory):
    return run_command(*COMMAND, "features", prepare_files(size, directory), "--set", name, "-o", directory / "out.csv")


def time_script(module, size, directory, *, options=()):
    os.environ.update(ONE_BLAS_THREAD)
    return run_command(sys.executable, "-m", module, prepare_files(size, directory), directory / "out.csv", *options)


def time_is09(size, directory):
    from sertools.features.is09 import compute_is09

    return _time_on_samples(compute_is09, size)


def time_opensmile(size, directory):
    import opensmile

    return _time_on_samples(partial(opensmile.Smile(opensmile.FeatureSet.IS09), sampling_rate=audio.SAMPLE_RATE), size)


def time_praat(size, directory):
    """Praat's pitch tracker alone, which shares each clip out over the cores by itself."""
    import parselmouth

    return _time_on_samples(lambda signal: parselmouth.Sound(signal, audio.SAMPLE_RATE).to_pitch_ac(0.01), size)


def _time_on_samples(compute, size):
    """The time in `compute` alone, with one BLAS thread."""
    from threadpoolctl import threadpool_limits

    paths, repeats = select_clips(size).path, 50 if size == "clip" else 1
    signals = [audio.load_audio(path) for path in paths.unique()]
    with threadpool_limits(1):
        compute(signals[0])
        seconds = sum(time_call(compute, signal) for signal in signals * repeats) / repeats
    return seconds * len(paths) / paths.nunique(), not paths.is_unique


def time_thesis(size, directory):
    """WAV files to a table through the cached extractor, with the start of its workers."""
    paths = audio.find_audio_files(prepare_files(size, directory))
    features.extract((audio.load_audio(paths[0])[::-1], audio.SAMPLE_RATE), "thesis")
    return time_call(features.extract, paths, "thesis"), False


def time_thesis_warm(size, directory):
    """The same once workers are running, as they are after a notebook's first table."""
    features.extract(select_clips("all").query("corpus == 'emodb'").path[:100], "thesis")
    return time_thesis(size, directory)


def time_thesis_peer(size, directory):
    from threadpoolctl import threadpool_limits

    from benchmarks.thesis_peer import compute_row, compute_table

    paths = audio.find_audio_files(prepare_files(size, directory))
    with threadpool_limits(1):
        compute_row(paths[0])
        return time_call(compute_table, paths), False


IS09_COMMAND = {
    "ours": partial(time_features_command, "is09"),
    "peer": partial(time_script, "benchmarks.smile_peer", options=["threads"]),
    "peer in processes": partial(time_script, "benchmarks.smile_peer", options=["processes"]),
}
THESIS = {"ours": time_thesis, "ours again": time_thesis_warm, "peer": time_thesis_peer, "Praat alone": time_praat}
THESIS_COMMAND = {
    "ours": partial(time_features_command, "thesis"),
    "peer": partial(time_script, "benchmarks.thesis_peer"),
}
ROWS = {
    "is09": ({"ours": limit_cores(1, time_is09), "peer": limit_cores(1, time_opensmile)}, SIZES[:2]),
    "is09-command-one-core": ({side: limit_cores(1, IS09_COMMAND[side]) for side in ("ours", "peer")}, ["all"]),
    "is09-command": ({side: limit_cores(2, run) for side, run in IS09_COMMAND.items()}, ["corpus", "all", "flac"]),
    "thesis": ({side: limit_cores(2, run) for side, run in THESIS.items()}, ["corpus", "all"]),
    "thesis-command": ({side: limit_cores(2, run) for side, run in THESIS_COMMAND.items()}, SIZES[:2]),
}
