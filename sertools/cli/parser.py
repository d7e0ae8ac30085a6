"""The arguments of each subcommand. This module imports no numeric library, so `--help` is quick."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from sertools import __version__

# Copies of `splits.PROTOCOLS`, `features.FEATURE_SET_NAMES` and the keys of `ENCODERS`, which a test compares.
PROTOCOLS = ["unseen_clips", "unseen_speakers", "each_speaker", "unseen_corpus", "unseen_language", "given"]
FEATURE_SET_NAMES = ["thesis", "is09", "chapter2", "portable", "egemaps", "embedding"]
ENCODER_NAMES = ["w2v-bert", "turbo", "small"]
_FEATURE_SET_HELP = ", ".join([*FEATURE_SET_NAMES, "hf:CHECKPOINT@LAYER"])
_CORPUS_HELP = "a directory with a subdirectory per emotion, or a clip list (CSV or Excel)"


def build_parser() -> argparse.ArgumentParser:
    """Build the parser. Its result's `command` is a key of `COMMANDS`."""
    parser = argparse.ArgumentParser(
        "sertools", description="Speech emotion recognition across speakers and languages."
    )
    parser.add_argument("--version", action="version", version=f"sertools {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, description) in COMMANDS.items():
        add_arguments(subparsers.add_parser(name, help=description, description=description))
    return parser


def get_corpus_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the values of the corpus options as keywords for `corpora.custom.read_corpus`."""
    return {
        "pattern": args.pattern,
        "column": args.column,
        "rename": args.rename,
        "drop": args.drop or [],
        "keep": args.keep or [],
    }


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="audio or video files, directories, or - for a pipe"
    )
    parser.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write a .csv, .TextGrid, .eaf, .srt or .svg file"
    )
    parser.add_argument("--timeline", action="store_true", help="one row an utterance")
    parser.add_argument(
        "--summary", action="store_true", help="one row a file, speaker or channel, with each emotion's share of time"
    )
    parser.add_argument("--arousal", action="store_true", help="add arousal, from 0 (calm) to 1 (excited)")
    parser.add_argument(
        "--channels", action="store_true", help="label every channel, even if they hold the same speaker"
    )
    _add_segments_options(parser)
    parser.add_argument(
        "--emotions",
        metavar="A,B,...",
        help="choose among these, or among all (default: angry, happy, neutral, sad; also: fear, disgust, surprise)",
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="PATH", help="a file or directory of the same speaker talking normally"
    )
    parser.add_argument(
        "--adapt", action="store_true", help="adapt to the batch: for eight or more clips from one source"
    )
    parser.add_argument("--denoise", action="store_true", help="reduce noise first")
    parser.add_argument("--model", default="w2v-bert", help="a file from train (default: the shipped model, w2v-bert)")


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help=_CORPUS_HELP)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR")
    _add_corpus_options(parser)
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        metavar="NAME",
        help=f"{', '.join(PROTOCOLS)} (default: the list's split or fold column, or else unseen speakers)",
    )
    parser.add_argument(
        "--test", action="append", metavar="CORPUS", help="train on all of the first corpus, and test on this one"
    )
    parser.add_argument(
        "--features",
        **_LIST_OPTION,
        metavar="A,B",
        help="portable (the default), thesis, chapter2, is09, egemaps, embedding, hf:CHECKPOINT@LAYER, or your table",
    )
    parser.add_argument(
        "--classifiers",
        **_LIST_OPTION,
        metavar="X,Y",
        help="head (the default), svm, logistic, knn, ann, adaboost or vote; with --target: head, svm, ridge or knn",
    )
    parser.add_argument("--encoder", choices=ENCODER_NAMES, help="use the recogniser's recipe: better, and slower")
    parser.add_argument("--model", metavar="MODEL", help="score this shipped or trained recogniser, and train nothing")
    parser.add_argument(
        "--by", **_LIST_OPTION, metavar="COLUMN", help="also score each subgroup of this column, such as sex"
    )
    parser.add_argument("--seed", type=_parse_seed, default=0, metavar="N", help="seeds folds and models (default: 0)")


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="DIR_A", help="a directory that evaluate wrote")
    parser.add_argument("second", type=Path, metavar="DIR_B", help="another, with the same test clips and labels")


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help=_CORPUS_HELP)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL")
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="MODEL",
        help="add the clips to this shipped or trained model, such as w2v-bert: best for up to a few hundred clips",
    )
    parser.add_argument("--encoder", choices=ENCODER_NAMES, help="default: w2v-bert, or that of --from")
    _add_corpus_options(parser)


def _add_features_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="audio files, or directories of them")
    parser.add_argument(
        "--set",
        type=_parse_feature_set,
        default="thesis",
        metavar="NAME",
        help=f"{_FEATURE_SET_HELP} (default: thesis)",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.csv", help="default: standard output")
    _add_segments_options(parser)


def _add_reproduce_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", nargs="?", default=".", metavar="DIR", help="default: the current directory")
    parser.add_argument("--quick", action="store_true", help="few repeats, to check that everything runs")
    parser.add_argument("--corpus", default="", help=f"add your own corpus: {_CORPUS_HELP}")
    parser.add_argument(
        "--corpora",
        nargs="+",
        default=[],
        metavar="CORPUS",
        help="the corpora and their order: known names, directories or clip lists (default: the study's own)",
    )
    parser.add_argument("--emotions", default="angry,happy,sad,neutral", metavar="A,B,...", help="default: %(default)s")


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="CORPUS", help="default: all")


def _add_corpus_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pattern", help="read columns from the names of files and directories, as in '{speaker}_{emotion}_*'"
    )
    parser.add_argument(
        "--rename",
        action=_UpdateAction,
        type=partial(_parse_pairs, example="excited=happy,calm=neutral"),
        default={},
        metavar="OLD=NEW,...",
        help="rename labels, or merge them",
    )
    parser.add_argument("--drop", **_LIST_OPTION, metavar="LABEL,...", help="leave these labels out")
    parser.add_argument("--keep", **_LIST_OPTION, metavar="LABEL,...", help="use only these labels")
    parser.add_argument(
        "--target", **_LIST_OPTION, metavar="COLUMN,...", help="predict these numeric columns, such as arousal,valence"
    )
    _add_column_option(parser)


def _add_segments_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--segments", type=Path, metavar="FILE", help="a transcript, annotation file or table of spans: one row a span"
    )
    _add_column_option(parser)


def _add_column_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--column",
        action=_UpdateAction,
        type=partial(_parse_pairs, example="emotion=EmoClass,speaker=SpkrID", allow_empty_value=True),
        default={},
        metavar="ROLE=HEADING,...",
        help="name a table's columns, as in emotion=EmoClass,speaker=SpkrID. ROLE= switches a role off",
    )


class _UpdateAction(argparse.Action):
    """Merge the dictionaries of a repeated option."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, getattr(namespace, self.dest) | values)


def _parse_list(text: str) -> list[str]:
    """Split `text` at commas only, since a label or a path may contain a space."""
    if not (items := [item.strip() for item in text.split(",") if item.strip()]):
        raise argparse.ArgumentTypeError(f"expected one or more values, got {text!r}")
    return items


def _parse_feature_set(text: str) -> str:
    if text not in FEATURE_SET_NAMES and not text.startswith("hf:"):
        raise argparse.ArgumentTypeError(f"invalid choice: {text!r} (choose from {_FEATURE_SET_HELP})")
    return text


def _parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"expected an integer from 0 to {2**31 - 1}, got {text!r}")
    return int(text)


def _parse_pairs(text: str, example: str, allow_empty_value: bool = False) -> dict[str, str]:
    pairs = [[part.strip() for part in item.partition("=")] for item in _parse_list(text)]
    if not all(key and separator and (value or allow_empty_value) for key, separator, value in pairs):
        raise argparse.ArgumentTypeError(f"expected pairs such as {example}, got {text!r}")
    return {key: value for key, _, value in pairs}


_LIST_OPTION: dict[str, Any] = {"action": "extend", "type": _parse_list}
# Each name is also a module of this package, with a function `run_command`.
COMMANDS = {
    "predict": (_add_predict_arguments, "Predict the emotion that each recording sounds like."),
    "evaluate": (_add_evaluate_arguments, "Run an experiment on your corpus, and write a report to DIR."),
    "compare": (_add_compare_arguments, "Compare two runs of evaluate on the same clips."),
    "train": (_add_train_arguments, "Train a recogniser on your own clips and labels."),
    "features": (_add_features_arguments, "Write a table of features, one row a clip."),
    "reproduce": (_add_reproduce_arguments, "Run the notebooks, and write DIR/reports/index.html."),
    "data": (_add_data_arguments, "Download the open corpora, and say how to get the others."),
}
