"""`sertools reproduce`."""

import argparse
import logging

from sertools.reporting.runner import run_chain
from sertools.study import Study

log = logging.getLogger(__name__)


def run_command(args: argparse.Namespace) -> list[str]:
    """Run the notebooks, and write DIR/reports/index.html."""
    emotions = args.emotions.replace(",", " ").split()
    log.info("Wrote %s", run_chain(Study(args.directory, args.quick, emotions, args.corpus, args.corpora)))
    return []
