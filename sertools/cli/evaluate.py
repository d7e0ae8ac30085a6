"""`sertools evaluate`."""

import argparse
import logging

from sertools.cli.parser import get_corpus_options
from sertools.evaluate import evaluate
from sertools.evaluate.report_tables import HUMAN_REFERENCE

log = logging.getLogger(__name__)


def run_command(args: argparse.Namespace) -> list[str]:
    """Run an experiment on your corpus, and write DIR/index.html, DIR/predictions.csv and DIR/run.json."""
    option_names = ["protocol", "test", "features", "classifiers", "encoder", "model", "by", "target", "seed"]
    options = {name: getattr(args, name) for name in option_names}
    result = evaluate(args.corpora, args.output, **get_corpus_options(args), **options)
    for check, row in result.audit[result.audit.flagged | ~result.audit.checked].iterrows():
        log.info("Audit, %s: %s", check, row.result)
    for note in result.notes:
        log.info("%s", note)
    metric = result.scores.columns[0]
    if result.comparison and len(result.scores) == 1:
        best_score = result.comparison.scores[metric].iloc[0]
        log.info("The best pair, %s with %s, scores %s, which is biased upwards.", *result.comparison.best, best_score)
    for column, scores in result.subgroups.items():
        names = scores.index.map(" of ".join) if args.target else scores.index
        entries = [f"{name} {score}" for name, score in zip(names, scores[metric], strict=True)]
        log.info("%s by %s: %s", metric, column, "; ".join(entries))
    for name, row in result.agreement.iterrows():
        text = "Raters of %s: Krippendorff's alpha is %s, and one rater scores a %s of %s against the others."
        log.info(text, name, row["alpha"], metric, row[HUMAN_REFERENCE])
    log.info("%s Wrote %s", result.summary, args.output / "index.html")
    return result.problems
