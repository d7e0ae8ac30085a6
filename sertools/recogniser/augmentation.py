"""The noise that training adds to a copy of each clip. It is seeded by the signal. See notebook 11."""

import zlib

import numpy as np
from scipy.fft import next_fast_len
from scipy.signal import fftconvolve

from sertools.audio import SAMPLE_RATE


def make_rng(signal: np.ndarray, salt: str) -> np.random.Generator:
    """Make a random generator that depends only on `signal` and `salt`."""
    return np.random.default_rng([zlib.crc32(signal.tobytes()), zlib.crc32(salt.encode())])


def add_noise(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add `noise`, repeated as needed, at a signal-to-noise ratio of `snr_db` over the whole clip."""
    noise = np.resize(noise, len(signal))
    return signal + noise * signal.std() / noise.std() * 10 ** (-snr_db / 20)


def add_loud_noise(signal: np.ndarray) -> np.ndarray:
    """Add noise at an SNR of 5 to 20 dB: a hum with probability 0.4, and otherwise a hiss."""
    rng = make_rng(signal, "noise")
    generate_noise = _generate_hum if make_rng(signal, "hum").random() < 0.4 else _generate_hiss
    return add_noise(signal, generate_noise(len(signal), rng), rng.uniform(5, 20))


def _generate_hum(length: int, rng: np.random.Generator) -> np.ndarray:
    """Generate a tone of 45 to 200 Hz with random harmonics, and clicks at −15 to +10 dB relative to it."""
    period = int(SAMPLE_RATE / rng.uniform(45, 200))
    harmonics = np.fft.rfft(rng.normal(size=period))[1:]
    tone = np.fft.irfft(np.r_[0, harmonics / np.arange(1, len(harmonics) + 1) ** rng.uniform(0.5, 1.5)], period)
    click = rng.normal(size=320) * np.exp(-np.arange(320) / rng.uniform(10, 80))
    impulses = rng.normal(size=length) * (rng.random(length) < rng.uniform(3, 25) / SAMPLE_RATE)
    clicks = fftconvolve(impulses, click, "same")
    return np.resize(tone / tone.std(), length) + clicks / (clicks.std() + 1e-9) * 10 ** (rng.uniform(-15, 10) / 20)


def _generate_hiss(length: int, rng: np.random.Generator) -> np.ndarray:
    """Generate amplitude-modulated noise, whose spectrum ranges from flat to steep and resonant."""
    gains_db = rng.normal(0, rng.uniform(0, 10), 60)
    noise = generate_coloured_noise(length, rng, gains_db=gains_db, rolloff_db=rng.uniform(-1, 6))
    knots_db = rng.normal(0, rng.uniform(0, 4), 2 + 6 * length // SAMPLE_RATE)
    envelope_db = np.interp(np.linspace(0, len(knots_db) - 1, length), np.arange(len(knots_db)), knots_db)
    return noise * 10 ** (envelope_db / 20)


def generate_coloured_noise(
    length: int, rng: np.random.Generator, *, gains_db: np.ndarray, rolloff_db: float
) -> np.ndarray:
    """Filter white noise by `gains_db`, evenly spaced in octaves, and by a slope of `rolloff_db` per octave."""
    fft_length = next_fast_len(length, real=True)
    octaves = np.log2(np.fft.rfftfreq(fft_length, 1 / SAMPLE_RATE) / 100 + 1)
    response_db = np.interp(octaves, np.linspace(0, 6.4, len(gains_db)), gains_db) - rolloff_db * octaves
    return np.fft.irfft(np.fft.rfft(rng.normal(size=fft_length)) * 10 ** (response_db / 20), fft_length)[:length]
