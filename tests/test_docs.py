"""The docs quote the committed results, which `make reproduce` refreshes, and the commands as they are."""

import re

import pandas as pd
import pytest

from sertools import cli
from sertools.cli import parser
from sertools.features import FEATURE_SET_NAMES
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.reporting import estimates, site
from sertools.splits import PROTOCOLS
from sertools.storage.tables import BUNDLE_DIRECTORY

PAGES = {page: (BUNDLE_DIRECTORY / page).read_text(encoding="utf-8") for page in site.list_documents()}
OPTION = r"(?<![\w-])--[a-z]+"


def find_unknown_estimates(text):
    """The figures with intervals that no result has."""
    known = set(
        pd.read_csv(BUNDLE_DIRECTORY / estimates.ESTIMATES_PATH)[["value", "low", "high"]].itertuples(
            index=False, name=None
        )
    )
    return [figure for figure in estimates.parse_estimates(text) if figure not in known]


@pytest.mark.parametrize("page", PAGES)
def test_estimates_in_docs_match_committed_results(page):
    assert estimates.parse_estimates(PAGES[page]) or page not in ("README.md", "docs/results.md", "docs/recogniser.md")
    assert find_unknown_estimates(PAGES[page]) == []


def test_find_unknown_estimates_detects_changed_digit():
    *_, value, low, high = pd.read_csv(BUNDLE_DIRECTORY / estimates.ESTIMATES_PATH).iloc[0]
    assert not find_unknown_estimates(f"| It scores | **{value:.1f}** [{low:.1f}, {high:.1f}] |")
    assert find_unknown_estimates(f"| It scores | **{value + 0.1:.1f}** [{low:.1f}, {high:.1f}] |")


def test_docs_list_exactly_the_cli_options(capsys):
    for command in parser.COMMANDS:
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
    options = set(re.findall(OPTION, capsys.readouterr().out)) - {"--help", "--output"}  # the docs write that as -o
    # The performance page also runs Dask's commands, and the changelog may name an option that is gone.
    manual = [text for page, text in PAGES.items() if page not in ("docs/performance.md", "CHANGELOG.md")]
    assert set(re.findall(OPTION, " ".join(manual))) == options


def test_parser_choices_match_their_sources():
    assert set(parser.PROTOCOLS) == set(PROTOCOLS)
    assert set(parser.FEATURE_SET_NAMES) == set(FEATURE_SET_NAMES)
    assert set(parser.ENCODER_NAMES) == set(ENCODERS)


def test_make_targets_in_docs_exist():
    targets = re.findall(r"^([a-z-]+):", (BUNDLE_DIRECTORY / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    named = re.findall(r"(?:`|^)make ([a-z-]+)", "\n".join(PAGES.values()), re.MULTILINE)
    assert "reproduce" in named
    assert set(named) <= set(targets)
