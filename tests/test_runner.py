"""The chain's runner, on small notebooks. tests/test_site.py covers the Sphinx build."""

import signal
import sys
import threading
import time

import joblib
import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from sertools.errors import OutputError, SertoolsError, SetupError
from sertools.reporting import estimates, site
from sertools.reporting.kernels import KernelPool
from sertools.reporting.runner import run_chain
from sertools.study import Study

PAGE_SETUP = "from sertools.reporting.notebook import Page\npage = Page(root, quick, emotions, own_corpus)"
needs_two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")


@pytest.fixture(autouse=True)
def stub_site(monkeypatch):
    def build_site(study, notebooks, output_directory):
        (output_directory / "index.html").write_text("<title>sertools: findings</title>")
        (output_directory / "search.html").write_text("search")
        return [output_directory / "index.html", output_directory / "search.html"]

    monkeypatch.setattr(site, "build_site", build_site)


def write_notebook(path, *sources, extra_parameters=""):
    path.parent.mkdir(exist_ok=True)
    source = f"root = quick = emotions = own_corpus = None\n{extra_parameters}"
    parameters = new_code_cell(source, metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    nbformat.write(
        new_notebook(cells=[parameters, *map(new_code_cell, sources)], metadata={"kernelspec": kernel}), path
    )


def list_executed(root):
    """Run the chain in `root/chain`, and return the stems of the notebooks that it executed."""
    directory = root / "reports" / "notebooks"
    previous_times = {path: path.stat().st_mtime_ns for path in directory.glob("*.ipynb")}
    run_chain(Study(root), root / "chain")
    return sorted(path.stem for path in directory.iterdir() if path.stat().st_mtime_ns != previous_times.get(path))


def test_run_chain_resumes_after_failure_and_reruns_only_stale_notebooks(tmp_path, write_wav, monkeypatch):
    # Neither braces in a path nor another program's kernel named python3 may matter.
    (tmp_path / "kernels" / "python3").mkdir(parents=True)
    (tmp_path / "kernels" / "python3" / "kernel.json").write_text('{"argv": ["false"], "display_name": "other"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    root = tmp_path / "a {2}"
    chain, reports = root / "chain", root / "reports"
    clip = write_wav(root / "data/raw/emodb/03a01Wa.wav")
    write_notebook(chain / "00_a.ipynb", "1 + 1")
    write_notebook(chain / "01_b.ipynb", "raise ValueError('bad value')")
    reports.mkdir()
    (reports / "index.html").write_text("<title>sertools: findings</title>")
    with pytest.raises(SertoolsError, match=r"01_b\.ipynb failed: ValueError: bad value"):
        list_executed(root)
    assert not (reports / "index.html").exists()

    write_notebook(chain / "01_b.ipynb", PAGE_SETUP, "page.save_table(page.clips('emodb'), 't')")
    assert list_executed(root) == ["01_b"]
    index_time = (reports / "index.html").stat().st_mtime_ns
    saved_by_user = nbformat.read(chain / "00_a.ipynb", 4)
    saved_by_user.cells[-1].outputs = [new_output("stream", text="2")]
    nbformat.write(saved_by_user, chain / "00_a.ipynb")
    assert list_executed(root) == []
    assert (reports / "index.html").stat().st_mtime_ns == index_time

    (reports / "search.html").unlink()
    assert list_executed(root) == []
    assert (reports / "search.html").exists()
    write_wav(clip, seed=1)
    assert list_executed(root) == ["01_b"]
    (reports / "tables" / "t.csv").unlink()
    assert list_executed(root) == ["01_b"]


def test_run_chain_reruns_incomplete_notebook(tmp_path):
    write_notebook(tmp_path / "chain" / "00_a.ipynb", PAGE_SETUP, "page.mark_incomplete('no weights')")
    assert list_executed(tmp_path) == list_executed(tmp_path) == ["00_a"]


@needs_two_cores
def test_run_all_runs_two_tasks_at_once_and_respects_dependencies(tmp_path):
    events, barrier = [], threading.Barrier(2, timeout=20)

    def run_task(name):
        events.append(f"start {name}")
        if name in "ac":
            barrier.wait()
        events.append(f"end {name}")
        if name == "d":
            raise ValueError("bad value")

    with pytest.raises(ValueError, match="bad value"):
        KernelPool(5, tmp_path).run_all(run_task, {"a": [], "b": ["a"], "c": [], "d": ["b", "c"], "e": ["d"]})
    assert events.index("end a") < events.index("start b") < events.index("start d")
    assert events[-1] == "end d"


@needs_two_cores
def test_interrupt_kills_both_kernels(tmp_path):
    code = """
import os, pathlib, time
pathlib.Path(root, f"{os.getpid()}.pid").touch()
time.sleep(300)
pathlib.Path(root, "finished").touch()
"""
    for name in "00_overview", "02_features":
        write_notebook(tmp_path / "chain" / f"{name}.ipynb", code)

    def send_interrupt():
        deadline = time.monotonic() + 100
        while len(list(tmp_path.glob("*.pid"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        run_chain(Study(tmp_path), tmp_path / "chain")
    assert not (tmp_path / "finished").exists()
    assert [psutil.pid_exists(int(path.stem)) for path in tmp_path.glob("*.pid")] == [False, False]


def test_only_default_study_writes_estimates(tmp_path):
    code = """
import pandas as pd
from sertools.scoring import Estimate
page.save_table(pd.DataFrame({"UAR": [Estimate(61.26, 58, 64.5), 90]}, ["measured", "published"]), "scores")
page.finding("Why?", "So", f"By {Estimate(-0.04, -2, 2, signed=True)} points.")
"""
    write_notebook(tmp_path / "chain" / "00_a.ipynb", PAGE_SETUP, code)
    run_chain(Study(tmp_path, quick=True), tmp_path / "chain")
    assert not (tmp_path / "figures").exists()
    run_chain(Study(tmp_path), tmp_path / "chain")
    rows = (tmp_path / estimates.ESTIMATES_PATH).read_text().splitlines()[1:]
    assert rows == ["scores.csv,measured,UAR,61.3,58.0,64.5", "00_a.ipynb,Why?,,0.0,-2.0,2.0"]


def test_run_chain_reports_missing_kernel(tmp_path, monkeypatch):
    write_notebook(tmp_path / "chain" / "00_a.ipynb")
    monkeypatch.setitem(sys.modules, "ipykernel.kernelspec", None)
    with pytest.raises(SetupError, match="pip install ipykernel"):
        run_chain(Study(tmp_path), tmp_path / "chain")


def test_run_chain_refuses_to_replace_unrelated_index(tmp_path):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / "index.html").write_text("unrelated")
    with pytest.raises(OutputError, match="not a report by sertools"):
        run_chain(Study(tmp_path), tmp_path / "chain")
    assert (tmp_path / "reports" / "index.html").read_text() == "unrelated"


def test_run_chain_passes_corpora_only_to_notebooks_that_declare_it(tmp_path):
    write_notebook(tmp_path / "00_a.ipynb", "assert corpora == ['ased', 'emodb']", extra_parameters="corpora = []")
    write_notebook(tmp_path / "01_b.ipynb", "assert 'corpora' not in globals()")
    assert run_chain(Study(tmp_path, corpora=["ASED", "emodb"]), tmp_path).exists()
