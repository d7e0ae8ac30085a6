"""Cache keys depend on the code that is in memory."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

from sertools.evaluation import fit_table
from sertools.features import FeatureSet, extract, get_feature_set
from sertools.models import scg_training
from sertools.models.adaboost import AdaBoostM2
from sertools.models.ann import ANN
from sertools.parallel import parallel_map
from sertools.utils.fingerprint import compute_fingerprint

FINGERPRINTED_SETS = ["thesis", "is09", "chapter2", "portable", "facts"]  # the sets without a `code`
MODULE_SOURCE = """
from sklearn.base import BaseEstimator

class Model(BaseEstimator):
    def fit(self, X, y):
        self.answer_ = ANSWER
        return self

def answer(item):
    return ANSWER

ANSWER = {}
"""
CELLS = {
    "body": "def f(x): return [{}]",
    "global": "N = {}\ndef f(x): return [N]",
    "helper": "def g(): return {}\ndef h(): return g()\ndef f(x): return [h() for _ in 'a']",
    "closure": "def make(n): return lambda x: [n]\nf = make({})",
    "default": "def f(x, *, n={}): return [n]",
    "partial": "import functools\nf = functools.partial(lambda n, x: [n], {})",
    "large array": "import numpy as np\nW = np.zeros(9999)\nW[5000] = {}\ndef f(x): return [W.sum()]",
    "table": "import pandas as pd\nT = pd.DataFrame(dict(a=[{}], b='x'))\ndef f(x): return [T.a[0]]",
    "decorated": "import functools\n@functools.cache\ndef g(): return {}\ndef f(x): return [g()]",
    "vectorised": "import numpy as np\ng = np.vectorize(lambda x: {})\ndef f(x): return g(x[:1])",
    "recursive": "def f(x, n=2): return f(x, n - 1) if n else [{}]",
    "base class": "class A:\n n = property(lambda s: {})\nclass B(A):\n def __call__(s, x): return [s.n]\nf = B()",
    "annotated class": "class A:\n n: int = {}\ndef f(x): return [A.n]",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass A:\n n: int = {}\ndef f(x): return [A().n]",
    "named tuple": "import typing\nclass A(typing.NamedTuple):\n n: int = {}\ndef f(x): return [A().n]",
    "generic": "type Row = list[int]\ndef f[T](x: T) -> Row:\n def g(y: Row) -> Row: return y\n return g([{}])",
    "method": "class A:\n def m(s, x): return [s.n]\na = A()\na.n = {}\nf = a.m",
}


def define_feature_set(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return FeatureSet("user_module", ["a"], namespace["f"], {})


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """A function that writes a user's module, which worker processes can import too."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield lambda answer: (tmp_path / "user_module.py").write_text(MODULE_SOURCE.format(answer))
    sys.modules.pop("user_module", None)


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_key_changes_with_code_but_not_with_comments(cell, tmp_path, write_wav):
    clip = write_wav(tmp_path / "a.wav")
    assert [extract([clip], define_feature_set(cell.format(n)))[0].a[0] for n in (1, 2, 1)] == [1, 2, 1]
    assert (
        define_feature_set(cell.format(1)).get_cache_key()
        == define_feature_set("# moved\n\n" + cell.format(1)).get_cache_key()
    )


def test_code_string_replaces_fingerprint(tmp_path, write_wav):
    clip = write_wav(tmp_path / "a.wav")
    feature_sets = [
        replace(define_feature_set(CELLS["body"].format(n)), code=code) for n, code in [(1, "r1"), (2, "r1"), (2, "r2")]
    ]
    assert [extract([clip], feature_set)[0].a[0] for feature_set in feature_sets] == [1, 1, 2]


def test_uninspectable_function_is_never_cached(tmp_path, write_wav):
    clip, cell = write_wav(tmp_path / "a.wav"), "G = ({} for _ in range(9))\ndef f(x): return [next(G)]"
    assert [extract([clip], define_feature_set(cell.format(n)))[0].a[0] for n in (1, 2)] == [1, 2]


def test_source_edit_takes_effect_only_after_reload(write_module, blobs):
    write_module(1)
    user_module = importlib.import_module("user_module")
    write_module(2)
    assert fit_table(user_module.Model(), blobs).answer_ == 1
    assert fit_table(importlib.reload(user_module).Model(), blobs).answer_ == 2


def test_key_covers_module_imported_inside_function(write_module, tmp_path, write_wav):
    clip, feature_set = (
        write_wav(tmp_path / "a.wav"),
        define_feature_set("def f(x):\n from user_module import answer\n return [answer(x)]"),
    )
    for answer in 1, 2:
        write_module(answer)
        sys.modules.pop("user_module", None)
        assert extract([clip], feature_set)[0].a[0] == answer


def test_workers_with_different_code_are_not_used(write_module):
    get_reusable_executor().shutdown()  # new workers inherit the current sys.path
    write_module(1)
    user_module = importlib.import_module("user_module")
    write_module(2)
    assert parallel_map(user_module.answer, range(4), threads=False, same_code=True) == [1] * 4
    write_module(3)
    assert parallel_map(importlib.reload(user_module).answer, range(4), threads=False, same_code=True) == [3] * 4


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_workers_with_same_code_are_used(tmp_path, write_wav):
    clips = [
        write_wav(tmp_path / f"{n}.wav", np.random.default_rng(n).normal(0, 0.1, 2000).astype("f")) for n in range(100)
    ]
    assert os.getpid() not in set(extract(clips, define_feature_set("import os\ndef f(x): return [os.getpid()]"))[0].a)


@pytest.mark.parametrize("name", FINGERPRINTED_SETS)
def test_builtin_feature_set_has_same_fingerprint_in_workers(name):
    compute = get_feature_set(name).compute
    assert parallel_map(compute_fingerprint, [compute] * 2, threads=False) == [compute_fingerprint(compute)] * 2


def test_sertools_edit_changes_only_dependent_fingerprints(monkeypatch):
    before = compute_fingerprint(ANN()), compute_fingerprint(AdaBoostM2())
    monkeypatch.setattr(scg_training.train_networks, "__code__", (lambda: None).__code__)
    assert compute_fingerprint(ANN()) != before[0]
    assert compute_fingerprint(AdaBoostM2()) == before[1]


def test_keys_are_equal_across_processes():
    script = (
        "from sertools import evaluation, features\n"
        "from sertools.models import adaboost, head, voting\n"
        "from sertools.storage import tables\n"
        "from sertools.utils.fingerprint import compute_fingerprint\n"
        f"keys = [features.get_feature_set(name).get_cache_key() for name in {FINGERPRINTED_SETS}]\n"
        "objects = adaboost.AdaBoostM2(), head.Head(), voting.Vote(), evaluation.fit_table, tables.compute\n"
        "keys.append(compute_fingerprint(*objects))\n"
    )
    namespace = {}
    exec(script, namespace)
    process = subprocess.run(
        [sys.executable, "-c", script + "print(*keys)"], capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == namespace["keys"]


@pytest.mark.parametrize("distribution", ["unversioned", "other_name"])
def test_upgrade_of_library_without_version_attribute_changes_key(tmp_path, distribution):
    site_packages = tmp_path / "site-packages"
    metadata_directory = site_packages / f"{distribution}.dist-info"
    metadata_directory.mkdir(parents=True)
    (site_packages / "unversioned.py").write_text("def compute(): pass")
    (metadata_directory / "top_level.txt").write_text("unversioned")
    code = f"""import sys; sys.path.append({str(site_packages)!r}); import unversioned
from sertools.utils.fingerprint import compute_fingerprint
print(compute_fingerprint(lambda: unversioned.compute()))"""
    keys = []
    for version in "1", "1", "2":
        (metadata_directory / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        keys.append(subprocess.check_output([sys.executable, "-c", code]))
    assert keys[0] == keys[1] != keys[2]
