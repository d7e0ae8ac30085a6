"""Progress bars, and a parallel map that runs on every core or on the Dask cluster at `$SERTOOLS_DASK`."""

import operator
import os
import signal
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from contextvars import ContextVar
from functools import partial
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits
from tqdm.asyncio import tqdm as terminal_tqdm
from tqdm.auto import tqdm

from sertools.errors import import_optional
from sertools.utils.fingerprint import compute_fingerprint

PRAAT_LOCK = threading.Lock()  # Praat is not thread-safe, so every call into Parselmouth holds this
_PROGRESS_DELAY_SECONDS = 1
# The group whose task is running in the current thread, through which cancellation reaches nested maps.
_ACTIVE_TASK_GROUP: ContextVar[_TaskGroup | None] = ContextVar("active_task_group", default=None)
# Memoises the code check in a worker process, whose modules never change once they are imported.
_VERIFIED_FINGERPRINTS: set[str] = set()


def progress(items: Iterable[Any], label: str = "", *, total: int | None = None) -> Iterator[Any]:
    """Yield each of `items`, with a progress bar once the loop has run for a second.

    The bar is removed when the loop ends. Outside a notebook, it is shown only if standard error is a terminal.

    Parameters
    ----------
    items : iterable
    label : str
        The bar's description. A terminal shows only the bars that have one.
    total : int, optional
        The number of items, if `items` has no length.

    Examples
    --------
    >>> [size**2 for size in progress([1, 2, 3], "sizes")]
    [1, 4, 9]
    """
    total = total or operator.length_hint(items) or None
    display_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
    with ExitStack() as stack:
        bar = None
        for completed_count, item in enumerate(items, 1):
            yield item
            if bar is not None:
                bar.update()
            elif time.monotonic() >= display_time and completed_count != total:
                # tqdm's `delay` would create a widget for every quick loop, and notebooks save the state of each.
                bar = _open_progress_bar(stack, desc=label, initial=completed_count, total=total, leave=False)


def _open_progress_bar(stack: ExitStack, **options: Any) -> Any:
    """Display a tqdm bar until `stack` exits."""
    if tqdm is terminal_tqdm:
        return stack.enter_context(tqdm(**options, disable=None if options["desc"] else True))
    from IPython.display import display  # a dependency of kernels only, not of commands or worker processes

    bar = stack.enter_context(tqdm(**options, display=False))
    output = display(bar.container, display_id=True)
    stack.callback(output.update, {"text/plain": ""}, raw=True)  # a closed widget would remain in the saved notebook
    return bar


def parallel_map(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    *,
    threads: bool = True,
    label: str = "",
    same_code: bool = False,
    max_serial_count: int = 1,
) -> list[Any]:
    """Return `[function(item) for item in items]`, computed in parallel by joblib.

    After an error or an interrupt, no further task starts, in this map or in the maps nested in it. Worker
    processes are terminated, and running threads are awaited, so no local task outlives the call.

    Parameters
    ----------
    function : callable
        Takes one item.
    items : sequence
    threads : bool
        Use threads, which suits a `function` that releases the GIL. If false, use processes, or the calling
        thread where joblib offers only threads, as in a nested map.
    label : str
        The description of the progress bar.
    same_code : bool
        Require worker processes to have the same fingerprint of `function`, and otherwise compute the
        items locally. The fingerprints differ if a source file was edited between the caller's import and a worker's.
    max_serial_count : int
        Up to this many items are computed sequentially, unless a Dask cluster replaces the worker processes.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    dask_address = os.environ.get("SERTOOLS_DASK")
    lacks_processes = not threads and getattr(get_active_backend(prefer="processes")[0], "uses_threads", False)
    if len(items) <= (1 if dask_address and not threads else max_serial_count) or lacks_processes:
        return _run_serially(function, items, label)
    if not same_code or (threads and not dask_address):
        return _run_tasks(function, items, threads, label, dask_address)
    verified_function = partial(_verify_and_call, function, compute_fingerprint(function))
    try:
        return _run_tasks(verified_function, items, threads, label, dask_address)
    except _CodeMismatchError:
        if threads:
            return _run_tasks(function, items, threads, label, dask_address=None)
        return _run_serially(function, items, label)


def _run_serially(function: Callable[[Any], Any], items: Sequence[Any], label: str) -> list[Any]:
    task_group = _TaskGroup(function)
    return list(map(task_group, items if task_group.parent and not label else progress(items, label)))


def _run_tasks(
    function: Callable[[Any], Any], items: Sequence[Any], threads: bool, label: str, dask_address: str | None
) -> list[Any]:
    with ExitStack() as stack:
        if dask_address:
            distributed = import_optional("distributed", extra="dask", needed_for="SERTOOLS_DASK")
            stack.enter_context(joblib.parallel_config("dask", client=distributed.get_client(dask_address)))
        elif threads and threading.current_thread() is threading.main_thread():
            # joblib prevents the oversubscription of BLAS threads in worker processes only.
            stack.enter_context(threadpool_limits(max(1, joblib.cpu_count() // len(items)), user_api="blas"))
        task_group = stack.enter_context(closing(_TaskGroup(function)))
        parallel = joblib.Parallel(
            n_jobs=-1,
            prefer="threads" if threads else "processes",
            return_as="generator",
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
        )
        results = parallel(joblib.delayed(task_group)(item) for item in items)
        try:
            return list(progress(results, label, total=len(items)) if label or not task_group.parent else results)
        except BaseException as error:
            results.throw(error)  # joblib drops its queue only if the error passes through its generator
            raise


class _TaskGroup:
    """The calls of `function` in one map, which can be cancelled together with the maps nested in them.

    joblib leaves its threads running after an error or an interrupt. They would continue to compute in a
    notebook's kernel, and native code that is still running when Python exits aborts the process.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.parent = _ACTIVE_TASK_GROUP.get()
        self._is_closed = False
        self._lock_by_thread: dict[int, threading.Lock] = {}  # each thread holds its lock during a call

    def __call__(self, item: Any) -> Any:
        with self._lock_by_thread.setdefault(threading.get_ident(), threading.Lock()), _ACTIVE_TASK_GROUP.set(self):
            if self.is_cancelled():
                raise CancelledError
            return self.function(item)

    def __reduce__(self) -> tuple[Any, ...]:
        """Send only `function` to another process, where joblib does the cancelling."""
        return partial, (self.function,)

    def is_cancelled(self) -> bool:
        """Return whether this group or one of its ancestors is closed."""
        return self._is_closed or (self.parent is not None and self.parent.is_cancelled())

    def close(self) -> None:
        """Cancel the calls that have not started, and wait for those that have."""
        self._is_closed = True
        for lock in list(self._lock_by_thread.values()):
            with lock:
                pass


def _initialize_worker(parent_pid: int) -> None:
    """Make a worker process ignore SIGINT, which its parent handles, and exit if the parent is killed."""

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, daemon=True).start()


class _CodeMismatchError(Exception):
    """A function's fingerprint in a worker differs from its fingerprint in the caller."""


def _verify_and_call(function: Callable[[Any], Any], expected_fingerprint: str, item: Any) -> Any:
    if expected_fingerprint not in _VERIFIED_FINGERPRINTS and compute_fingerprint(function) != expected_fingerprint:
        raise _CodeMismatchError
    _VERIFIED_FINGERPRINTS.add(expected_fingerprint)
    return function(item)
