"""`sertools train`."""

import argparse
import logging

from sertools.cli.parser import get_corpus_options
from sertools.errors import OutputError
from sertools.recogniser import training
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER
from sertools.utils import outputs

log = logging.getLogger(__name__)


def run_command(args: argparse.Namespace) -> list[str]:
    """Train a recogniser on your own clips and labels."""
    if str(args.output) == DEFAULT_ENCODER:
        raise OutputError(f"{args.output}: is the name of the shipped model, which --model would load. Add .npz to it.")
    outputs.check_output_path(args.output, outputs.MODEL_FORMAT, [*args.corpora, *filter(None, [args.start_from])])
    corpus_options = get_corpus_options(args)
    model, problems = training.train(
        args.corpora, encoder=args.encoder, start_from=args.start_from, target=args.target, **corpus_options
    )
    model.save(args.output)
    labels = args.target or model.heads[0].classes
    log.info("Wrote %s: %s, from %d clips", args.output, ", ".join(labels), model.about["clips"])
    return problems
