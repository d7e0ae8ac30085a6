"""94 gain-invariant features of pitch, energy, voice quality, spectrum and timing. Notebook 10 explains them.

Several follow eGeMAPS (Eyben et al. 2016). The part of a column's name before the dot is its family.

The private functions share these arrays, each with one row a frame: `power`, the power spectrum; `level`, in dB
relative to the loudest frame; `f0`, in Hz and 0 if unvoiced; and the masks `active` (not a pause) and `voiced`.
"""

from collections.abc import Iterator
from itertools import pairwise

import librosa
import numpy as np
import scipy.fft
from parselmouth import Pitch, Sound, praat
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.signal import find_peaks

from sertools.audio import SAMPLE_RATE, trim_silence, validate_signal
from sertools.features.feature_set import FeatureSet
from sertools.features.pitch import track_pitch
from sertools.features.spectral import HOP_LENGTH, compute_moments, frame_signal
from sertools.parallel import PRAAT_LOCK

FRAME_LENGTH, FFT_LENGTH = 640, 1024
_FRAMES_PER_BLOCK = 256  # bounds memory: without blocks, a clip of ten minutes takes gigabytes
_FRAME_RATE = SAMPLE_RATE // HOP_LENGTH
_PAUSE_THRESHOLD_DB = -30
_MAX_STEP_SEMITONES = 2  # a larger step between adjacent frames is a tracking error
_FREQUENCIES = np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE)
_MEL_FILTERS = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FFT_LENGTH, n_mels=26, fmin=60, fmax=7000, htk=True)
type _NamedValues = Iterator[tuple[str, float]]


def compute_portable_features(signal: np.ndarray) -> np.ndarray:
    """Compute one clip's features.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray of float32, shape (94,)
        In the order of `COLUMNS`. Pitch is in semitones above 27.5 Hz and levels are in dB, while speeds,
        lengths, jitter and shimmer are logarithms. A value that cannot be measured, as in a whisper, is NaN.
    """
    return np.array([value for _, value in _measure_clip(validate_signal(signal))], dtype=np.float32)


def _measure_clip(signal: np.ndarray) -> _NamedValues:
    signal = trim_silence(signal)
    pitch = track_pitch(signal, ceiling=700)
    power = _compute_power_spectrogram(signal)
    frame_times = (np.arange(len(power)) * HOP_LENGTH + FRAME_LENGTH / 2) / SAMPLE_RATE
    nearest_pitch_frames = np.rint((frame_times - pitch.x1) / pitch.dx).astype(int)
    candidates = pitch.selected_array.take(nearest_pitch_frames, mode="clip")
    f0 = candidates["frequency"]
    level = _convert_to_db(power.sum(axis=1))
    level -= level.max()
    active = level > _PAUSE_THRESHOLD_DB
    voiced = active & (f0 > 0)
    yield from _measure_pitch(f0, voiced)
    yield from _measure_energy(level, active, voiced)
    yield from _measure_timing(level, active, voiced)
    yield from _measure_spectral_balance(power, active, voiced)
    yield from _measure_spectral_envelope(power, active, voiced)
    yield from _measure_voice_quality(power, f0, candidates["strength"], voiced)
    del power  # frees its memory before Praat copies the signal
    yield from _measure_jitter_and_shimmer(signal, pitch)


def _compute_power_spectrogram(signal: np.ndarray) -> np.ndarray:
    frames, window = frame_signal(signal, FRAME_LENGTH), np.hanning(FRAME_LENGTH)
    power = np.empty((len(frames), len(_FREQUENCIES)))
    for start in range(0, len(frames), _FRAMES_PER_BLOCK):
        block = slice(start, start + _FRAMES_PER_BLOCK)
        power[block] = np.abs(scipy.fft.rfft(frames[block] * window, FFT_LENGTH)) ** 2
    return power


def _convert_to_db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-10)


def _compute_mean(values: np.ndarray) -> float:
    """Return the mean, or NaN without a warning if `values` is empty."""
    return float(values.mean()) if len(values) else np.nan


def _measure_mean_and_std(name: str, values: np.ndarray) -> _NamedValues:
    yield f"{name}_mean", _compute_mean(values)
    yield f"{name}_std", values.std() if len(values) else np.nan


def _measure_contour(family: str, values: np.ndarray, mask: np.ndarray, slopes: np.ndarray) -> _NamedValues:
    """Measure the shape of `values`, which belong to the frames in `mask`. `slopes` are its changes per second."""
    frame_indices = np.flatnonzero(mask)
    if len(values) < 3:  # the shape is undefined
        values, frame_indices = np.full(3, np.nan), np.arange(3)
    low, median, high = np.percentile(values, [10, 50, 90])
    _, std, skewness, _ = compute_moments(values)
    relative_time = (frame_indices - frame_indices[0]) / np.ptp(frame_indices)
    yield f"{family}.std", float(std)
    yield f"{family}.skewness", float(skewness)
    yield f"{family}.above_median", high - median
    yield f"{family}.below_median", median - low
    yield f"{family}.start", values[relative_time <= 0.25].mean() - median
    yield f"{family}.end", values[relative_time >= 0.75].mean() - median
    yield f"{family}.peak_position", np.nan if np.isnan(std) else relative_time[values.argmax()]
    yield f"{family}.speed", np.log(_compute_mean(np.abs(slopes)) + 1)
    yield f"{family}.rise_speed", np.log(_compute_mean(slopes[slopes > 0]) + 1)
    yield f"{family}.fall_speed", np.log(1 - _compute_mean(slopes[slopes < 0]))
    yield f"{family}.rising_share", _compute_mean(slopes > 0)


def _measure_pitch(f0: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    semitones = 12 * np.log2(np.where(voiced, f0, np.nan) / 27.5)
    smoothed = median_filter(semitones[voiced], 5, mode="nearest")
    low, median, high = np.percentile(smoothed, [10, 50, 90]) if voiced.any() else np.full(3, np.nan)
    yield "pitch.low", low
    yield "pitch.median", median
    yield "pitch.high", high
    yield "pitch.log_range", np.log(high - low + 0.5)

    steps = np.diff(semitones)  # NaN next to an unvoiced frame
    curvature = np.abs(np.diff(steps))
    yield "pitch.roughness", np.log(_compute_mean(curvature[curvature < _MAX_STEP_SEMITONES]) + 0.01)
    yield "pitch.flat_share", _compute_mean(np.abs(steps[np.isfinite(steps)]) < 0.1)
    yield from _measure_contour("pitch", smoothed, voiced, _FRAME_RATE * steps[np.abs(steps) < _MAX_STEP_SEMITONES])


def _measure_energy(level: np.ndarray, active: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    slopes = _FRAME_RATE * np.diff(np.maximum(level, _PAUSE_THRESHOLD_DB))
    yield from _measure_contour("energy", level[active], active, slopes[active[1:]])
    yield from _measure_mean_and_std("energy.voiced", level[voiced])
    yield "energy.unvoiced_mean", _compute_mean(level[active & ~voiced])
    yield "energy.sharpest_rise", np.percentile(slopes, 95)
    yield "energy.sharpest_fall", -np.percentile(slopes, 5)

    # The modulation spectrum of the amplitude envelope. The syllable rate is about 4 Hz.
    envelope = 10 ** (level / 20)
    fft_length = max(400, len(envelope))  # a short clip is padded, so that every band contains a bin
    modulation_power = np.abs(scipy.fft.rfft(envelope - envelope.mean(), fft_length)) ** 2
    rates = np.fft.rfftfreq(fft_length, HOP_LENGTH / SAMPLE_RATE)
    for low, high in pairwise([0, 2, 4, 8, 16, 50]):
        fraction = modulation_power[(rates >= low) & (rates < high)].sum() / (modulation_power.sum() + 1e-10)
        yield f"energy.modulation_{low}_{high}_hz", float(_convert_to_db(fraction))


def _measure_timing(level: np.ndarray, active: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    """Measure speaking rate and pauses. A syllable is a peak of the smoothed level with a prominence of 2 dB."""
    syllable_indices, syllables = find_peaks(gaussian_filter1d(level, 2), height=-25, prominence=2, width=0)
    voicing_boundaries = np.flatnonzero(np.diff(np.r_[False, voiced, False]))
    voiced_run_lengths = voicing_boundaries[1::2] - voicing_boundaries[::2]
    yield "timing.syllables_per_second", _FRAME_RATE * len(syllable_indices) / len(level)
    yield "timing.articulation_rate", _FRAME_RATE * len(syllable_indices) / active.sum()
    yield "timing.pause_share", 1 - active.mean()
    yield "timing.voiced_share", voiced.sum() / active.sum()
    yield from _measure_mean_and_std("timing.voiced_run", np.log(voiced_run_lengths))
    yield from _measure_mean_and_std("timing.syllable_length", np.log(syllables["widths"]))
    yield from _measure_mean_and_std("energy.syllable_depth", np.minimum(syllables["prominences"], 30))


def _measure_spectral_balance(power: np.ndarray, active: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    """Measure the distribution of the voiced frames' power over frequency."""

    def compute_band_db(low_hz: float, high_hz: float, reduction: np.ufunc = np.add) -> np.ndarray:
        bins = slice(*np.searchsorted(_FREQUENCIES, [low_hz, high_hz]))
        return _convert_to_db(reduction.reduce(power[:, bins], axis=1))

    total_power = power.sum(axis=1)
    total_db = _convert_to_db(total_power)
    tracks = {
        "alpha_ratio": compute_band_db(1000, 5000) - compute_band_db(50, 1000),
        "hammarberg": compute_band_db(50, 2000, np.maximum) - compute_band_db(2000, 5000, np.maximum),
        "centroid": np.log2((power @ _FREQUENCIES + 1e-7) / (total_power + 1e-10)),
    }
    for low, high in pairwise([50, 250, 500, 1000, 2000, 4000, 7000]):
        tracks[f"band_{low}_{high}_hz"] = compute_band_db(low, high) - total_db
    for name, track in tracks.items():
        yield from _measure_mean_and_std(f"spectrum.{name}", track[voiced])

    # A difference within a clip cancels the microphone's frequency response.
    loud = total_db > np.median(total_db[voiced if voiced.any() else active])
    for name in "alpha_ratio", "centroid":
        difference = _compute_mean(tracks[name][voiced & loud]) - _compute_mean(tracks[name][voiced & ~loud])
        yield f"spectrum.{name}_loud_minus_soft", difference


def _measure_spectral_envelope(power: np.ndarray, active: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    """Measure MFCCs 1 to 12 and their variation. Coefficient 0 is omitted, since it depends on the gain."""
    mel_db = _convert_to_db(power @ _MEL_FILTERS.T)
    mfcc = scipy.fft.dct(np.maximum(mel_db, mel_db.max() - 60), norm="ortho")[:, 1:13]
    for index in range(4):
        yield from _measure_mean_and_std(f"spectrum.mfcc{index + 1}", mfcc[voiced, index])
    for name, coefficients in ("coarse", mfcc[:, :4]), ("fine", mfcc[:, 4:]):
        change_in_20_ms = np.linalg.norm(coefficients[2:] - coefficients[:-2], axis=1)
        yield f"spectrum.{name}_change", _compute_mean(change_in_20_ms[voiced[1:-1]])
        yield f"spectrum.{name}_variety", np.sqrt(coefficients[active].var(axis=0).sum())


def _measure_voice_quality(power: np.ndarray, f0: np.ndarray, strength: np.ndarray, voiced: np.ndarray) -> _NamedValues:
    """Summarise `_compute_voice_tracks`. `strength` is the periodic fraction of each frame's power."""
    blocks = np.array_split(np.flatnonzero(voiced), len(power) // _FRAMES_PER_BLOCK + 1)
    block_tracks = [_compute_voice_tracks(power[block], f0[block], strength[block]) for block in blocks]
    for name in block_tracks[0]:
        yield from _measure_mean_and_std(f"voice.{name}", np.concatenate([tracks[name] for tracks in block_tracks]))


def _compute_voice_tracks(power: np.ndarray, f0: np.ndarray, strength: np.ndarray) -> dict[str, np.ndarray]:
    """Return measures of voice quality in dB, with one value for each of the given voiced frames."""
    power_db = _convert_to_db(power)

    def get_harmonic_db(harmonic_number: int) -> np.ndarray:
        nearest_bins = np.rint(harmonic_number * f0 * FFT_LENGTH / SAMPLE_RATE).astype(int)
        return np.take_along_axis(power_db, nearest_bins[:, None] + [-1, 0, 1], axis=1).max(axis=1)

    h1, h2, h4 = map(get_harmonic_db, [1, 2, 4])
    periodicity = np.clip(strength, 0.01, 0.999)
    cepstrum_db = _convert_to_db(scipy.fft.irfft(power_db)[:, 26:270] ** 2)  # the quefrencies of 600 to 60 Hz
    third_formant_db = power_db[:, (_FREQUENCIES > 2000) & (_FREQUENCIES < 3500)].max(axis=1)
    return {
        "harmonicity": _convert_to_db(periodicity / (1 - periodicity)),
        "cepstral_peak": cepstrum_db.max(axis=1) - cepstrum_db.mean(axis=1),
        "h1_h2": h1 - h2,
        "h2_h4": h2 - h4,
        "h1_share": h1 - _convert_to_db(power.sum(axis=1)),
        "h1_a3": h1 - third_formant_db,
    }


def _measure_jitter_and_shimmer(signal: np.ndarray, pitch: Pitch) -> _NamedValues:
    """Measure the cycle-to-cycle variation of the period (jitter) and of the amplitude (shimmer)."""
    # Praat's defaults: the whole clip, and periods of 0.1 to 20 ms that differ by a factor of at most 1.3.
    period_limits = 0, 0, 0.0001, 0.02, 1.3
    with PRAAT_LOCK:
        sound = Sound(signal, SAMPLE_RATE)
        pulses = praat.call([sound, pitch], "To PointProcess (cc)")
        jitter = praat.call(pulses, "Get jitter (local)", *period_limits)
        shimmer = praat.call([sound, pulses], "Get shimmer (local)", *period_limits, 1.6)
    yield "voice.jitter", np.log(jitter + 1e-4)
    yield "voice.shimmer", np.log(shimmer + 1e-4)


# The names do not depend on the signal, so a short tone lists them.
COLUMNS = [name for name, _ in _measure_clip(np.sin(np.arange(SAMPLE_RATE // 5) / 10))]
FEATURES = FeatureSet("portable", COLUMNS, compute_portable_features, {"window": FRAME_LENGTH, "f0_hz": [75, 700]})
