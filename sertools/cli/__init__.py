"""The `sertools` command: parse the arguments, dispatch to a subcommand's module, and report its problems."""

import importlib
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sertools.cli.parser import build_parser
from sertools.errors import SertoolsError

log = logging.getLogger("sertools")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status: 1 if any input could not be used, and 130 after Ctrl-C."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        with _exit_on_sigterm():
            problems = importlib.import_module(f"sertools.cli.{args.command}").run_command(args)
    except (SertoolsError, OSError) as error:
        problems = [str(error)]
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    for problem in problems:
        log.error("sertools: %s", problem)
    return int(bool(problems))


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, so that workers are stopped and temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
