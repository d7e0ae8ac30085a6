"""`sertools predict`."""

import argparse
import sys
from pathlib import Path

import pandas as pd

from sertools import audio
from sertools.audio import expand_directories
from sertools.errors import SertoolsError
from sertools.recogniser import timelines
from sertools.recogniser.inference import Recogniser
from sertools.recogniser.live import Listener
from sertools.recogniser.summary import summarize_timeline
from sertools.recogniser.timelines import format_predictions

STANDARD_INPUT = Path("-")


def run_command(args: argparse.Namespace) -> list[str]:
    """Predict the emotion that each recording sounds like."""
    return _predict_stream(args) if STANDARD_INPUT in args.paths else _predict_files(args)


def _predict_files(args: argparse.Namespace) -> list[str]:
    files, directory_problems = expand_directories(args.paths)
    model = Recogniser.load(args.model)
    if args.output:
        inputs = filter(None, [args.segments, args.baseline, args.model])
        timelines.check_timeline_path(args.output, files, inputs, has_emotions=bool(model.heads) and not args.summary)
    table, problems = model.predict(
        files,
        timeline=args.timeline or args.summary,
        channels=args.channels,
        segments=args.segments,
        column=args.column,
        emotions=args.emotions,
        baseline=args.baseline,
        adapt=args.adapt,
        denoise=args.denoise,
        arousal=args.arousal,
    )
    if args.summary:
        table = summarize_timeline(table)
    if args.csv or (len(table) and not args.output):
        sys.stdout.write(timelines.format_predictions(table, as_csv=args.csv))
    if len(table) and args.output:
        timelines.write(table, args.output)
    return [*directory_problems, *problems.values()]


def _predict_stream(args: argparse.Namespace) -> list[str]:
    """Print each utterance of standard input as it ends."""
    _check_stream_options(args)
    model = Recogniser.load(args.model)
    listener = Listener(
        model, emotions=args.emotions, baseline=args.baseline, denoise=args.denoise, arousal=args.arousal
    )
    columns = ["file", *listener.columns]
    # Later rows are unknown, so the widths of file, start, end and the other columns are fixed in advance.
    widths = [4, 8, 8, *(max(map(len, columns)) if name == "emotion" else max(4, len(name)) for name in columns[3:])]

    def print_rows(rows: list[dict], *, header: bool = False) -> int:
        if rows or header:
            table = pd.DataFrame(rows, columns=columns).assign(file="-")
            print(format_predictions(table, as_csv=args.csv, header=header, widths=widths), end="", flush=True)
        return len(rows)

    row_count = print_rows([], header=True)
    try:
        for chunk in audio.stream_audio(sys.stdin.buffer):
            row_count += print_rows(listener.feed(chunk))
    finally:  # A stream usually ends with Ctrl-C, and its last utterance is still labelled.
        row_count += print_rows(listener.finish())
    return [] if row_count else ["standard input: no speech found"]


def _check_stream_options(args: argparse.Namespace) -> None:
    conflicts = {
        "cannot be mixed with files": len(args.paths) > 1,
        "cannot take --summary, since it may never end. Save it as a file first": args.summary,
        "is labelled an utterance at a time, so add --timeline": not args.timeline,
        "cannot take --adapt, which needs all the speech at once": args.adapt,
        "cannot take --channels. Save it as a file first, or pipe each channel to a separate command": args.channels,
        "cannot take --segments. Save it as a file first": args.segments,
        "cannot take -o, since it may never end. Use --csv > FILE.csv": args.output,
        "is a terminal. Pipe audio into the command": not sys.stdin or sys.stdin.isatty(),
    }
    for message, applies in conflicts.items():
        if applies:
            raise SertoolsError(f"standard input (-) {message}.")
