"""`sertools data`."""

import argparse
from pathlib import Path

import pooch

from sertools.corpora.download import download_corpus, download_everyday_speech
from sertools.corpora.everyday import SPEECH_SOURCES
from sertools.corpora.registry import KNOWN_CORPORA, get_corpora_directory, load_description
from sertools.errors import SertoolsError
from sertools.storage import tables


def run_command(args: argparse.Namespace) -> list[str]:
    """Download the open corpora and everyday speech, and say how to get the other corpora."""
    pooch.get_logger().setLevel("WARNING")  # It would log a line for each of hundreds of files.
    directory = get_corpora_directory(Path.cwd())
    everyday_names = [name for name, source in SPEECH_SOURCES.items() if source.url]
    all_names, problems = [*KNOWN_CORPORA, *everyday_names], []
    for name in args.names or all_names:
        try:
            if name in KNOWN_CORPORA:
                download_corpus(load_description(name, directory / name), directory / name)
            elif name in everyday_names:
                clips = tables.read_table("embedding")  # It names the clips that the recogniser was trained on.
                download_everyday_speech(name, clips[clips.corpus == name], directory.parent / "everyday")
            else:
                problems.append(f"{name}: not one of {', '.join(all_names)}")
        except SertoolsError as error:
            problems.append(str(error))
    return problems
