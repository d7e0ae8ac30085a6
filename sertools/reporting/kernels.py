"""Execute notebooks with papermill, several at a time, each in a separate kernel."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from subprocess import Popen
from typing import Any

import joblib
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from sertools.errors import SertoolsError, SetupError
from sertools.reporting.records import CHAIN_VARIABLE

# A kernel uses every core for its parallel steps and up to 1 GB of memory. A second one overlaps the serial steps.
MAX_KERNELS = 2


class KernelPool:
    """The kernels of one run of the chain.

    Parameters
    ----------
    notebook_count : int
        The number of notebooks to execute.
    jax_cache_directory : Path
        Where the kernels share the functions that JAX compiles.
    """

    def __init__(self, notebook_count: int, jax_cache_directory: Path) -> None:
        self.size = max(1, min(MAX_KERNELS, joblib.cpu_count(), notebook_count))
        thread_count = str(joblib.cpu_count() // self.size)
        defaults = {
            "OPENBLAS_NUM_THREADS": thread_count,
            "OMP_NUM_THREADS": thread_count,
            "JAX_COMPILATION_CACHE_DIR": str(jax_cache_directory),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        self.environment = defaults | os.environ | {CHAIN_VARIABLE: "1"}
        self.processes: list[Popen] = []
        self.is_closed = False

    def run_all(self, task: Callable[[str], None], dependencies: Mapping[str, Sequence[str]]) -> None:
        """Call `task` on each name as soon as a worker is free and the name's dependencies have finished.

        After a failure, running tasks finish and no other starts. An interrupt kills the kernels.

        Parameters
        ----------
        task : callable
            Takes a name.
        dependencies : mapping
            For each name, in order of priority, the names that must finish before it starts.
        """
        pending = list(dependencies)
        running: dict[Future, str] = {}
        with ThreadPoolExecutor(self.size) as executor:
            try:
                while pending or running:
                    unfinished = {*pending, *running.values()}
                    ready = [name for name in pending if unfinished.isdisjoint(dependencies[name])]
                    for name in ready[: self.size - len(running)]:
                        pending.remove(name)
                        running[executor.submit(task, name)] = name
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        del running[future]
                        if future.exception():
                            wait(running)
                        future.result()
            finally:
                self.is_closed = True
                for process in self.processes:
                    process.kill()

    def execute_notebook(self, source_path: Path, output_path: Path, parameters: dict[str, Any]) -> NotebookNode:
        """Execute a notebook with this Python interpreter, whatever kernels are installed.

        Parameters
        ----------
        source_path, output_path : Path
            The notebook, and where to save it with its outputs.
        parameters : dict
            Values for the variables of its parameters cell.

        Returns
        -------
        NotebookNode
            The executed notebook.
        """
        pool = self

        class PoolKernelManager(AsyncKernelManager):
            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])  # leaves only ipykernel's native spec
                await super().start_kernel(**options, env=pool.environment)
                process = self.provisioner.process  # type: ignore[union-attr]
                pool.processes.append(process)
                if pool.is_closed:  # an interrupt arrived while the kernel was starting
                    process.kill()

        # papermill treats each path as a format string.
        paths = [str(path).replace("{", "{{").replace("}", "}}") for path in (source_path, output_path)]
        try:
            return papermill.execute_notebook(
                *paths,
                parameters=parameters,
                kernel_name="python3",
                kernel_manager_class=PoolKernelManager,
                progress_bar=False,
                request_save_on_cell_execute=False,
                extra_arguments=["--log-level=CRITICAL"],
                shutdown_kernel="immediate",
            )
        except papermill.PapermillExecutionError as error:
            cause = f"{error.ename}: {error.evalue}"
            raise SertoolsError(f"{source_path.name} failed: {cause}\nSee {output_path}") from error
        except DeadKernelError as error:
            raise SertoolsError(f"{source_path.name} failed: its kernel died, perhaps out of memory") from error
        except NoSuchKernel as error:
            raise SetupError(f"{sys.executable} has no Jupyter kernel. Run: pip install ipykernel") from error
