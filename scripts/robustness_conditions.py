"""The recording conditions of the robustness tests that notebook 11 reports."""

import io
from functools import partial

import av
import numpy as np
import soxr
from scipy.signal import butter, fftconvolve, sosfilt

from sertools.audio import SAMPLE_RATE, trim_silence
from sertools.recogniser.augmentation import add_noise, generate_coloured_noise, make_rng
from sertools.recogniser.embedding import Augmentation
from sertools.recogniser.utterances import denoise_signal

SNR_DB = 15
ROOM_SNR_DB = 35
BABBLE_VOICE_COUNT = 6
FRAGMENT_SECONDS = (0.4, 0.8)
# Each codec's container and encoder. In a bare MP3 file, FFmpeg 9.1 states too short a delay, which shifts the clip.
CODECS = {"mp3": ("mp4", "libmp3lame"), "aac": ("mp4", "aac"), "opus": ("ogg", "libopus")}
TELEPHONE_RATE = 8000


def make_conditions(voices: list[np.ndarray]) -> dict[str, Augmentation]:
    """Map each condition's name to the function that applies it to a signal. Babble is mixed from `voices`."""
    return {
        "clean": np.asarray,
        "click and room noise around": pad_with_room_noise,
        "MP3, 32 kbit/s": partial(apply_codec, codec="mp3", kilobits=32),
        "AAC, 32 kbit/s": partial(apply_codec, codec="aac", kilobits=32),
        "Opus, 16 kbit/s": partial(apply_codec, codec="opus", kilobits=16),
        "telephone": simulate_telephone,
        "far room": simulate_room,
        **{f"{kind} noise": partial(_add_test_noise, kind, voices) for kind in ("babble", "white")},
        "white noise, denoised": lambda signal: denoise_signal(_add_test_noise("white", voices, signal)),
        **{f"first {seconds} s": partial(crop_fragment, seconds) for seconds in FRAGMENT_SECONDS},
    }


def apply_codec(signal: np.ndarray, codec: str, kilobits: int) -> np.ndarray:
    """Encode `signal` with one of `CODECS` at `kilobits` per second, and decode it again."""
    container, encoder = CODECS[codec]
    samples = (0.7 * signal / np.abs(signal).max()).astype(np.float32)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as output:
        stream = output.add_stream(encoder, rate=SAMPLE_RATE, layout="mono", bit_rate=1000 * kilobits)
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    buffer.seek(0)
    with av.open(buffer, "r") as source:
        frames = list(source.decode(audio=0))
    decoded = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return soxr.resample(decoded, frames[0].sample_rate, SAMPLE_RATE)


def simulate_telephone(signal: np.ndarray) -> np.ndarray:
    """Band-pass `signal` from 300 to 3400 Hz, sample it at 8 kHz, and quantise it to 8-bit μ-law."""
    filtered = sosfilt(butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos"), signal)
    narrowband = soxr.resample(filtered, SAMPLE_RATE, TELEPHONE_RATE)
    levels = np.rint(127 * np.log1p(255 * np.abs(narrowband) / np.abs(narrowband).max()) / np.log(256)) / 127
    return soxr.resample(np.sign(narrowband) * (256**levels - 1) / 255, TELEPHONE_RATE, SAMPLE_RATE)


def simulate_room(signal: np.ndarray) -> np.ndarray:
    """Simulate a distant microphone: a reverberation time of 0.2 to 0.8 s, and noise at an SNR of 10 to 30 dB."""
    rng = make_rng(signal, "room")
    time = np.arange(int(0.8 * SAMPLE_RATE)) / SAMPLE_RATE
    tail = rng.normal(size=len(time)) * 10 ** (-3 * time / rng.uniform(0.2, 0.8))  # Polack's (1993) model
    direct_to_reverberant_db = rng.uniform(-3, 12)
    impulse_response = np.r_[1, tail / np.linalg.norm(tail) * 10 ** (-direct_to_reverberant_db / 20)]
    reverberant = fftconvolve(signal, impulse_response)[: len(signal)]
    return add_noise(reverberant, generate_room_noise(len(signal), rng), rng.uniform(10, 30))


def generate_room_noise(length: int, rng: np.random.Generator) -> np.ndarray:
    """Generate `length` samples of stationary noise, whose random spectrum falls by up to 7 dB per octave."""
    return generate_coloured_noise(length, rng, gains_db=rng.normal(0, 4, 9), rolloff_db=rng.uniform(0, 7))


def crop_fragment(seconds: float, signal: np.ndarray) -> np.ndarray:
    """Keep the first `seconds` of sound, and pad them with silence."""
    return np.pad(trim_silence(signal)[: int(seconds * SAMPLE_RATE)], SAMPLE_RATE // 4)


def pad_with_room_noise(signal: np.ndarray) -> np.ndarray:
    """Add a click and 3 s of room noise at each end, as when someone presses Record and Stop."""
    rng = make_rng(signal, "surrounded")
    return np.concatenate([_generate_pause(signal, rng), signal, _generate_pause(signal, rng)[::-1]])


def _generate_pause(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = generate_room_noise(3 * SAMPLE_RATE, rng)
    pause = noise / noise.std() * signal.std() * 10 ** (-ROOM_SNR_DB / 20)
    click, start = _generate_click(rng), rng.integers(SAMPLE_RATE // 10, 2 * SAMPLE_RATE)
    pause[start : start + len(click)] += click / np.abs(click).max() * np.abs(signal).max()
    return pause


def _generate_click(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=160) * np.exp(-np.arange(160) / 30)


def _add_test_noise(kind: str, voices: list[np.ndarray], signal: np.ndarray) -> np.ndarray:
    rng = make_rng(signal, kind)
    if kind == "babble":
        indices = rng.choice(len(voices), BABBLE_VOICE_COUNT, replace=False)
        noise = np.sum([np.resize(trim_silence(voices[index]), len(signal)) for index in indices], axis=0)
    else:
        noise = rng.normal(size=len(signal))
    return add_noise(signal, noise, SNR_DB)
