import ast
import gc
import json
import os
import signal
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.io import wavfile

from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import ModelError
from sertools.features.feature_table import keep_features

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
# A job that a shell starts in the background ignores Ctrl-C, and the tests that send one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
CORPORA = os.environ.get("SERTOOLS_CORPORA")


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module", autouse=True)
def collect_garbage():
    """Finalise a module's objects, so that their warnings cannot fail a later test in which warnings are errors."""
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def isolate_environment(session_cache, monkeypatch):
    monkeypatch.setenv("SERTOOLS_CACHE", str(session_cache))
    for name in "SERTOOLS_CORPORA", "SERTOOLS_DASK":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def corpora():
    if not CORPORA:
        pytest.skip("needs real audio: set SERTOOLS_CORPORA")
    return Path(CORPORA).absolute()


@pytest.fixture(scope="session")
def recordings(corpora):
    if not (corpora.parent / "recordings").is_dir():
        pytest.skip("needs a recordings directory beside the corpora")
    return corpora.parent / "recordings"


@pytest.fixture(scope="session")
def write_wav():
    def write_wav(path, signal=None, rate=16000, **voice):
        path.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, rate, synthesize_utterance(**{"syllables": 4} | voice) if signal is None else signal)
        return path

    return write_wav


@pytest.fixture
def load_encoder():
    def load_encoder(encoder):
        try:
            encoder.load()
        except ModelError as error:
            if not str(error).startswith("cannot get"):
                raise
            pytest.skip(str(error))
        return encoder

    return load_encoder


@pytest.fixture
def pitch_manifest(tmp_path, write_wav):
    """A clip list's rows: six speakers, whose `high` clips are an octave above their `low` ones."""
    rows = []
    for seed in range(24):
        emotion, speaker = ["low", "high"][seed % 2], f"{seed // 4:02}"
        write_wav(tmp_path / "clips" / emotion / f"{seed}.wav", f0=110 * (1 + seed % 2), seed=seed)
        rows.append((f"clips/{emotion}/{seed}.wav", emotion, speaker))
    return pd.DataFrame(rows, columns=["file", "emotion", "speaker"])


@pytest.fixture
def blobs():
    """A feature table in which only `signal` tells the emotion."""
    rng, count = np.random.default_rng(0), 240
    codes = np.arange(count) % 3
    table = pd.DataFrame(
        {
            "corpus": np.repeat(["a", "b", "c"], 80),
            "language": np.repeat(["x", "x", "y"], 80),
            "file": [f"{index}.wav" for index in range(count)],
            "speaker": [str(index // 10 % 8) for index in range(count)],
            "emotion": np.array(["angry", "happy", "sad"])[codes],
            "signal": codes + rng.normal(0, 0.2, count),
        }
        | {f"noise{index}": rng.normal(size=count) for index in range(3)}
    )
    return keep_features(table, table.columns[5:])


@pytest.fixture(scope="session")
def load_notebook():
    def load_definitions(name):
        """A notebook's imports and functions, with none of its other code run."""
        cells = json.loads((Path(__file__).parents[1] / "notebooks" / f"{name}.ipynb").read_bytes())["cells"]
        code = ast.parse("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
        code.body = [node for node in code.body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
        module = ModuleType(name)
        exec(compile(code, name, "exec"), vars(module))
        return module

    return load_definitions
