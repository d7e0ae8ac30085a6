"""`sertools compare`."""

import argparse
import math

from sertools.evaluate import compare_runs


def run_command(args: argparse.Namespace) -> list[str]:
    """Print the scores of two runs of `evaluate`, and their paired difference."""
    for name, row in compare_runs(args.first, args.second).iterrows():
        verdict = row.difference.verdict("A is better", "B is better", "no measurable difference")
        if math.isnan(row.difference.low):
            verdict = "too few speakers for an interval"
        print(f"{row.metric} for {name} on {row.clips} clips, with 95% intervals")
        print(f"  A      {row['first']}  {args.first}")
        print(f"  B      {row['second']}  {args.second}")
        print(f"  A - B  {row.difference}  {verdict}")
    return []
