"""The recogniser, as whole commands on WAV files: labelling beside CTranslate2 and the first release, and an hour."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import soxr

from benchmarks import ctranslate2_peer
from benchmarks.timing import COMMAND, convert_to_wav, extract_release, run_command, select_clips
from scripts.tables import read_all_clips
from sertools import audio
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.utils import cache

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _time_command(command, size, one_core):
    """The command is first run on one clip outside the clock, which readies the encoder."""
    if one_core:
        os.sched_setaffinity(0, [0])
        os.environ.update(ONE_THREAD)
    files = list(convert_to_wav(select_clips(size))[0].path)
    subprocess.run([*command, files[0]], check=True)
    return run_command(*command, *files)


def time_predict(size, directory, one_core=False):
    return _time_command([*COMMAND, "predict", "--csv"], size, one_core)


def time_ctranslate2(size, directory, one_core=False):
    converted, turbo = cache.get_cache_directory() / "encoders" / "ctranslate2-turbo-20", ENCODERS["turbo"]
    if not (converted / "mel.npy").exists():
        ctranslate2_peer.convert(turbo.checkpoint, turbo.revision, converted)
    return _time_command([sys.executable, ctranslate2_peer.__file__, converted], size, one_core)


def time_release(size, directory):
    os.chdir(extract_release(directory))
    os.environ["PYTHONPATH"] = os.getcwd()
    return time_predict(size, directory)


def time_timeline(size, directory):
    import soundfile

    with soundfile.SoundFile(directory / "hour.wav", "w", 48000, 2) as file:
        for path in read_all_clips().path[::2]:
            if file.tell() < 3600 * 48000:
                file.write(
                    np.pad(soxr.resample(audio.load_audio(path), audio.SAMPLE_RATE, 48000), 14000)[:, None].repeat(2, 1)
                    / 2
                )
    return run_command(*COMMAND, "predict", "--timeline", directory / "hour.wav")


ON_ONE_CORE = {"ours": partial(time_predict, one_core=True), "peer": partial(time_ctranslate2, one_core=True)}
ROWS = {
    "predict-clip": ({"ours": time_predict, "peer": time_ctranslate2, "release": time_release}, ["clip"]),
    "predict": ({"ours": time_predict, "peer": time_ctranslate2}, ["corpus"]),
    "predict-one-core": (ON_ONE_CORE, ["corpus"]),
    "timeline": ({"ours": time_timeline}, ["hour"]),
}
