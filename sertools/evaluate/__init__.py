"""A user's experiment, from a corpus to a report. See docs/your-corpus.md and notebook 13.

`evaluate` does all that the command does. The other functions are its steps, for tables in memory.
"""

from sertools.evaluate.error_analysis import subgroups, wrong_clips
from sertools.evaluate.grid_search import Comparison, compare
from sertools.evaluate.run import Evaluation, evaluate
from sertools.evaluate.run_comparison import compare_runs
from sertools.evaluate.transfer import compute_transfer_scores
from sertools.evaluate.validation import get_possible_folds, list_cautions

__all__ = [
    "Comparison",
    "Evaluation",
    "compare",
    "compare_runs",
    "compute_transfer_scores",
    "evaluate",
    "get_possible_folds",
    "list_cautions",
    "subgroups",
    "wrong_clips",
]
