"""`sertools features`."""

import argparse
import logging
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd

from sertools.audio import expand_directories, normalize_sources
from sertools.corpora.segments import assign_segments
from sertools.errors import SetupError
from sertools.features import FEATURE_SET_NAMES, FeatureSet, extract, get_feature_set
from sertools.reporting import exports
from sertools.utils import outputs

log = logging.getLogger(__name__)


def run_command(args: argparse.Namespace) -> list[str]:
    """Write a table of features, one row a clip or a span."""

    def is_feature_header(header: list[str]) -> bool:
        for name in (args.set, *FEATURE_SET_NAMES):
            with suppress(SetupError):  # the set needs an optional dependency
                if header == ["file", *get_feature_set(name).columns]:
                    return True
        return False

    feature_set = get_feature_set(args.set)
    files, directory_problems = expand_directories(args.paths)
    if args.output:
        inputs = [*files, args.segments] if args.segments else files
        outputs.check_output_path(
            args.output, outputs.make_csv_format("a table of features", is_feature_header), inputs
        )
    table, problems = _extract_spans(files, feature_set, args) if args.segments else extract(files, feature_set)
    if incomplete_count := int(table.isna().any(axis=1).sum()):
        log.info(f"{incomplete_count} of {len(table)} clips have too few voiced frames for some features, left empty")
    if not args.output:
        sys.stdout.write(exports.format_csv(table))
    elif len(table):
        exports.write_csv(args.output, table)
    return [*directory_problems, *problems.values()]


def _extract_spans(
    files: list[Path], feature_set: FeatureSet, args: argparse.Namespace
) -> tuple[pd.DataFrame, dict[str, str]]:
    segments_by_file, problems = assign_segments(args.segments, normalize_sources(files), column=args.column)
    clips = [(file, segment) for file, segments in segments_by_file.items() for segment in segments]
    table, span_problems = extract(
        [file for file, _ in clips],
        feature_set,
        spans=[(segment.start, segment.end) for _, segment in clips],
        channels=[float(segment.channel or "nan") for _, segment in clips],
    )
    return table, problems | span_problems
