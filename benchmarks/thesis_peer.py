"""What a user would write with librosa and Parselmouth. `thesis_peer DIRECTORY OUT.csv` saves the features of files."""

import multiprocessing
import os
import sys
from pathlib import Path

import librosa
import numpy as np
import parselmouth
from scipy.stats import kurtosis, skew


def compute_row(path):
    y = librosa.load(path, sr=16000)[0]
    framing = {"hop_length": 160, "center": False}
    mfcc = librosa.feature.mfcc(y=y, sr=16000, n_mfcc=13, n_fft=480, window="hamming", n_mels=40, **framing)
    tracks = np.vstack([np.log(librosa.feature.rms(y=y, frame_length=480, **framing) + 1e-9), mfcc])
    f0 = parselmouth.Sound(y, 16000).to_pitch_ac(0.01).selected_array["frequency"]
    f0 = f0[f0 > 0] if f0.any() else f0
    deltas = [np.abs(np.diff(tracks, order)).mean(1) for order in (1, 2)]
    prosody = [f0.mean(), f0.max(), f0.min(), f0.std(), np.ptp(f0), np.mean(y**2)]
    return np.r_[
        tracks.mean(1),
        tracks.max(1),
        tracks.min(1),
        tracks.std(1),
        skew(tracks, 1),
        kurtosis(tracks, 1),
        *deltas,
        prosody,
    ]


def compute_table(paths):
    """One worker a core, forked after the first clip so that none has to import anything."""
    first = compute_row(paths[0])
    if len(paths) == 1:
        return np.array([first])
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        return np.array([first, *pool.map(compute_row, paths[1:])])


if __name__ == "__main__":
    np.savetxt(sys.argv[2], compute_table(sorted(Path(sys.argv[1]).iterdir())), delimiter=",")
