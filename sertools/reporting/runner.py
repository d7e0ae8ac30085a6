"""Run the chain: execute the notebooks that are out of date, and build the report from them."""

import json
import logging
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from filelock import FileLock

from sertools import audio
from sertools.corpora.registry import DESCRIPTION_FILENAME
from sertools.reporting import estimates, exports, results, site
from sertools.reporting.kernels import KernelPool
from sertools.reporting.records import read_records
from sertools.storage import tables
from sertools.study import Study
from sertools.utils import cache, outputs
from sertools.utils.atomic_write import write_files

log = logging.getLogger(__name__)
_REPORT_FORMAT = outputs.OutputFormat(
    "a report by sertools", lambda path: b"sertools: findings</title>" in path.read_bytes()
)
# Each of the study's notebooks can run alone, so it depends only on one whose fitted models it reuses from the cache.
# An unlisted notebook may read any earlier one's files, so it depends on them all. They start in this order, which
# leaves the short ones for last.
_DEPENDENCIES = {
    "02_features.ipynb": [],
    "03_language_ladder.ipynb": ["02_features.ipynb"],
    "04_ann.ipynb": ["03_language_ladder.ipynb"],
    "05_adaboost.ipynb": ["04_ann.ipynb"],
    "06_backward_selection.ipynb": ["05_adaboost.ipynb"],
    "07_confusion_matrices.ipynb": ["06_backward_selection.ipynb"],
    "00_overview.ipynb": [],
    "09_emotion_specific_features.ipynb": [],
    "11_recogniser.ipynb": [],
    "08_filters_and_voting.ipynb": [],
    "10_unseen_languages.ipynb": [],
    "13_your_experiment.ipynb": [],
    "14_feature_importance.ipynb": [],
    "15_arousal_and_valence.ipynb": [],
    "01_corpora.ipynb": ["00_overview.ipynb"],
    "12_your_recordings.ipynb": [],
}


def run_chain(study: Study, notebook_directory: Path = tables.BUNDLE_DIRECTORY / "notebooks") -> Path:
    """Execute the notebooks whose code, parameters, inputs or outputs have changed, and write the report.

    Parameters
    ----------
    study : Study
        The settings that every notebook gets, and `corpora` for those that declare it. The report goes in
        `reports/` under its `root`.
    notebook_directory : Path
        The directory of numbered notebooks. By default, the study's.

    Returns
    -------
    Path
        `reports/index.html`. Its directory holds everything that it links to.
    """
    root = Path(study.root).absolute()
    index_path = root / "reports" / "index.html"
    outputs.check_output_path(index_path, _REPORT_FORMAT)
    parameters = {
        "root": str(root),
        "quick": study.quick,
        "emotions": list(study.emotions),
        "own_corpus": results.resolve_own_corpus(study),
        "corpora": study.requested_corpora,
    }
    shared_hash = _hash_shared_inputs(study, parameters)
    corpus_hashes = {name: _hash_corpus(study, name) for name in {*study.corpora, *study.corpus_directories}}
    keys = {path.name: _hash_notebook(path, shared_hash) for path in sorted(notebook_directory.glob("[0-9]*.ipynb"))}
    executed_paths = {name: root / "reports" / "notebooks" / name for name in keys}

    def run_notebook(name: str) -> None:
        start_time = time.perf_counter()
        _get_state_path(root, name).unlink(missing_ok=True)
        executed_paths[name].parent.mkdir(exist_ok=True)
        source_path, notebook_parameters = notebook_directory / name, dict(parameters)
        if not _declares_corpora(source_path):
            del notebook_parameters["corpora"]
        notebook = pool.execute_notebook(source_path, executed_paths[name], notebook_parameters)
        # If the package was edited during the run, the kernel may have imported other code than the key describes.
        if not read_records(notebook, "incomplete") and _hash_shared_inputs(study, parameters) == shared_hash:
            paths = [executed_paths[name], *(root / file for file in read_records(notebook, "file"))]
            corpora = {corpus: corpus_hashes.get(corpus) for corpus in read_records(notebook, "corpus")}
            _save_state(root, name, keys[name], paths, corpora)
        log.info("%s: %.0f s", Path(name).stem, time.perf_counter() - start_time)

    # A second chain in the same directory waits for the lock, and then finds every notebook up to date.
    with FileLock(root / results.STATE_DIRECTORY / "lock"), TemporaryDirectory() as jax_cache_directory:
        stale_names = [name for name in keys if not _is_up_to_date(root, name, keys[name], corpus_hashes)]
        for name in sorted(keys.keys() - stale_names):
            log.info("%s: unchanged", Path(name).stem)
        if stale_names:
            index_path.unlink(missing_ok=True)  # a failed run must not leave the previous findings
        pool = KernelPool(len(stale_names), Path(jax_cache_directory))
        pool.run_all(run_notebook, _get_dependencies(stale_names))
        _update_report(study, root, executed_paths, shared_hash)
    return index_path


def _update_report(study: Study, root: Path, executed_paths: Mapping[str, Path], shared_hash: str) -> None:
    """Write the site and the table of estimates, unless they are up to date."""
    documents = [tables.BUNDLE_DIRECTORY / document for document in site.list_documents()]
    figures = tables.BUNDLE_DIRECTORY.glob("figures/*.png")
    key = cache.hash_files([*executed_paths.values(), *documents, *figures], shared_hash)
    if _is_up_to_date(root, "report", key, {}):
        return
    notebooks = {name: nbformat.read(path, as_version=4) for name, path in executed_paths.items()}
    paths = site.build_site(study, notebooks, root / "reports")
    if results.is_default_study(study):
        paths.append(root / estimates.ESTIMATES_PATH)
        exports.write_csv(root / estimates.ESTIMATES_PATH, estimates.collect_estimates(root, notebooks))
    _save_state(root, "report", key, paths, {})


def _get_dependencies(names: list[str]) -> dict[str, list[str]]:
    """Map each of the sorted `names`, in order of priority, to the notebooks that it depends on."""
    listed = {name: dependencies for name, dependencies in _DEPENDENCIES.items() if name in names}
    return listed | {name: names[:index] for index, name in enumerate(names) if name not in listed}


def _declares_corpora(path: Path) -> bool:
    """Return whether the parameters cell of the notebook at `path` assigns `corpora`."""
    cells = nbformat.read(path, as_version=4).cells
    sources = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    return any(re.search(r"^corpora *=", source, re.MULTILINE) for source in sources)


def _hash_notebook(path: Path, shared_hash: str) -> str:
    """Hash a notebook's sources and tags, so that saving it with outputs does not make it stale."""
    cells = nbformat.read(path, as_version=4).cells
    return cache.hash_files(
        [], shared_hash, [(cell.cell_type, cell.source, cell.metadata.get("tags")) for cell in cells]
    )


def _hash_shared_inputs(study: Study, parameters: dict[str, Any]) -> str:
    """Hash what every notebook depends on: the package, the committed tables, the settings and the libraries."""
    package_files = [path for path in cache.PACKAGE_DIRECTORY.rglob("*.*") if "__pycache__" not in path.parts]
    table_files = [*tables.FEATURES_DIRECTORY.iterdir(), *tables.PUBLISHED_DIRECTORY.iterdir()]
    settings = parameters, study.corpora, list(study.corpus_directories), cache.get_library_versions()
    return cache.hash_files([*package_files, *table_files], *settings)


def _hash_corpus(study: Study, name: str) -> str | None:
    """Hash a corpus's audio and labels. Return None if its audio is absent."""
    if directory := study.corpus_directories.get(name):
        paths = [*audio.find_audio_files(directory), directory / DESCRIPTION_FILENAME]
        return cache.hash_files(paths, paths)
    clips = study.clips(name)
    return None if clips is None else cache.hash_files(map(Path, clips.path), clips.to_csv(), study.problems)


def _get_state_path(root: Path, name: str) -> Path:
    return root / results.STATE_DIRECTORY / f"{Path(name).stem}.json"


def _save_state(root: Path, name: str, key: str, paths: Iterable[Path], corpora: Mapping[str, str | None]) -> None:
    """Save the `key` of the step `name`, and the hashes of the `paths` that it wrote and the `corpora` that it read."""
    files = {str(path.relative_to(root)): cache.hash_files([path]) for path in paths}
    write_files({_get_state_path(root, name): json.dumps({"key": key, "files": files, "corpora": corpora}).encode()})


def _is_up_to_date(root: Path, name: str, key: str, corpus_hashes: Mapping[str, str | None]) -> bool:
    """Return whether the step `name` last ran with `key`, and its corpora and files are unchanged since."""
    try:
        state = json.loads(_get_state_path(root, name).read_bytes())
    except FileNotFoundError, ValueError:
        return False
    return (
        state["key"] == key
        and all(corpus_hashes.get(corpus) == digest for corpus, digest in state["corpora"].items())
        and all(cache.hash_files([root / file]) == digest for file, digest in state["files"].items())
    )
