"""Progress bars, and the cancellation and distribution of `parallel_map`."""

import io
import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import nbclient
import nbformat
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from sklearn.pipeline import make_pipeline

from sertools import parallel
from sertools.errors import SetupError
from sertools.evaluation import cross_validate
from sertools.features import extract
from sertools.models.ann import ANN
from sertools.parallel import parallel_map, progress
from sertools.selection.sequential import SequentialSelector, compute_held_out_entropy

requires_two_cores = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
PARENT_SCRIPT = """
import os, pathlib, sys, time
from sertools.parallel import parallel_map

def run_task(item):
    pathlib.Path(sys.argv[1], str(os.getpid())).touch()
    time.sleep(600)

parallel_map(run_task, range(4), threads=False)
"""


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("is_terminal", "delay", "label", "is_shown"),
    [(True, 0, "sizes", True), (False, 0, "sizes", False), (True, 3600, "sizes", False), (True, 0, "", False)],
)
def test_progress_shows_only_slow_labelled_loops_on_terminal(monkeypatch, is_terminal, delay, label, is_shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", delay)
    assert list(progress([1, 2, 3], label)) == [1, 2, 3]
    assert "1/3" in stderr.getvalue() if is_shown else not stderr.getvalue()


def test_progress_leaves_no_output_in_notebook():
    template = "parallel._PROGRESS_DELAY_SECONDS = {}\nfor item in parallel.progress(range(3), 'sizes'): {}"
    cells = [template.format(*values) for values in [(3600, "pass"), (0, "pass"), (0, "\n if item: break")]]
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [nbformat.v4.new_code_cell(cell) for cell in ["from sertools import parallel", *cells]]
    nbclient.NotebookClient(notebook, kernel_name="python3").execute()
    blank = {"text/plain": ""}
    assert [[output.data for output in cell.outputs] for cell in notebook.cells] == [[], [], [blank], [blank]]


@requires_two_cores
def test_interrupt_cancels_nested_maps_and_waits_for_running_tasks():
    started_items, finished_items = [], []

    def run_task(item):
        started_items.append(item)
        time.sleep(0.3)
        finished_items.append(item)

    def send_interrupt():
        wait_until(lambda: len(started_items) >= 4)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=send_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        parallel_map(lambda _: parallel_map(lambda _: parallel_map(run_task, range(99)), range(9)), range(9))
    started_count = len(started_items)
    assert len(finished_items) == started_count
    assert 98 not in started_items
    assert parallel_map(abs, [-1, -2]) == [1, 2]
    time.sleep(0.3)
    assert len(started_items) == started_count


@requires_two_cores
def test_error_waits_for_running_tasks():
    has_started, finished_items = threading.Event(), []

    def run_task(item):
        if item == 0:
            has_started.wait(10)
            raise ValueError("task failed")
        has_started.set()
        time.sleep(0.3)
        finished_items.append(item)

    with pytest.raises(ValueError, match="task failed"):
        parallel_map(run_task, range(2))
    assert finished_items == [1]


@requires_two_cores
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_parent(signal_number, tmp_path):
    parent = subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT, tmp_path], stderr=subprocess.DEVNULL)
    assert wait_until(lambda: len(list(tmp_path.iterdir())) >= 2)
    children = psutil.Process(parent.pid).children()
    parent.send_signal(signal_number)
    parent.wait()
    assert wait_until(lambda: not any(map(is_alive, children)))


def test_missing_dask_raises_setup_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setenv("SERTOOLS_DASK", "unused")
    with pytest.raises(SetupError, match=r"needs distributed.*\[dask\]"):
        parallel_map(abs, [1, 2])


def test_dask_gives_identical_results(tmp_path, write_wav, blobs, monkeypatch):
    files = [write_wav(tmp_path / f"{seed}.wav", seed=seed) for seed in range(4)]
    network = ANN(10, repeats=1)
    model = make_pipeline(SequentialSelector(network, criterion=compute_held_out_entropy, max_steps=1), network)
    local_results = extract(files)[0], cross_validate(model, blobs).predictions
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "cold"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        monkeypatch.setenv("SERTOOLS_DASK", cluster.scheduler_address)
        dask_results = extract(files)[0], cross_validate(model, blobs).predictions
        assert cluster.scheduler.n_tasks > 9
    for expected, actual in zip(local_results, dask_results, strict=True):
        pd.testing.assert_frame_equal(expected, actual, check_exact=True)


@pytest.mark.parametrize("outer_threads", [True, False])
def test_nested_map_without_threads_stays_in_calling_thread(outer_threads):
    def compare_threads(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(4), threads=False)) == {threading.get_ident()}

    assert all(parallel_map(compare_threads, range(2), threads=outer_threads))


def test_code_mismatch_without_threads_stays_in_calling_thread(monkeypatch):
    monkeypatch.setattr("sertools.parallel.compute_fingerprint", lambda _: "another fingerprint than a worker's")
    thread_ids = parallel_map(lambda _: (os.getpid(), threading.get_ident()), range(4), threads=False, same_code=True)
    assert set(thread_ids) == {(os.getpid(), threading.get_ident())}
