"""The project's files: notebooks in git, the glossary, the wheel's contents and the version."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest

import sertools
from sertools import cli, features
from sertools.reporting import site
from sertools.storage.tables import BUNDLE_DIRECTORY, FEATURES_DIRECTORY

NOTEBOOK_PATHS = sorted((BUNDLE_DIRECTORY / "notebooks").glob("*.ipynb"))
needs_checkout = pytest.mark.skipif(
    not (shutil.which("git") and (BUNDLE_DIRECTORY / ".git").exists()), reason="needs a git checkout"
)


@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_notebook_has_one_parameters_cell(path):
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in nbformat.read(path, 4).cells) == 1


@needs_checkout
def test_git_index_holds_no_notebook_output():
    command = ["git", "grep", "--cached", "-l", '^ *"output_type":', "--", "*.ipynb"]
    assert subprocess.run(command, cwd=BUNDLE_DIRECTORY, capture_output=True, text=True).stdout == ""


@needs_checkout
def test_git_filter_strips_only_outputs_and_survives_deleted_environment(tmp_path, monkeypatch):
    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert process.stderr == ""
        return process.stdout

    for name in "CONDA_PREFIX", "MAKEFLAGS", "GIT_DIR", "GIT_INDEX_FILE":
        monkeypatch.delenv(name, raising=False)
    for name in "Makefile", ".gitattributes", ".python-version":
        shutil.copy(BUNDLE_DIRECTORY / name, tmp_path)
    notebook_path = Path(shutil.copy(NOTEBOOK_PATHS[0], tmp_path / "n.ipynb"))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    run_command("git", "init", "--initial-branch=main")
    run_command("git", "add", "n.ipynb")
    run_command("make", "git-filter")

    notebook = nbformat.read(notebook_path, 4)
    notebook.metadata.language_info.version = "3.14.0"
    code_cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    code_cell.update(execution_count=1, outputs=[nbformat.v4.new_output("stream", text="a saved output")])
    nbformat.write(notebook, notebook_path)
    assert run_command("git", "diff") == ""
    assert "a saved output" in notebook_path.read_text()
    (tmp_path / ".venv").unlink()
    assert "a saved output" in run_command("git", "diff")


@pytest.mark.parametrize("name", ["thesis", "chapter2", "is09", "portable"])
def test_glossary_explains_every_named_feature(name):
    sections = (BUNDLE_DIRECTORY / "docs" / "glossary.md").read_text().split("</a>The ")
    section = next(text for text in sections if text.lower().startswith(name.replace("chapter2", "thesis")))
    cells = " ".join(re.findall(r"^\| (`.*?) \| \w", section, re.MULTILINE))
    terms = {term.replace("*", suffix) for term in re.findall("`(.+?)`", cells) for suffix in ("mean", "std")}
    for stem, first, last in re.findall(r"`([a-z]+)(\d+)` to `[a-z]+(\d+)`", cells):
        terms |= {f"{stem}{number}" for number in range(int(first), int(last) + 1)}
    for column in features.get_feature_set(name).columns:
        base_name = column.replace("_delta", "") if name == "is09" else column
        assert terms.issuperset([column] if name == "portable" else base_name.split(".")), column


def test_wheel_includes_docs_and_figures():
    project = tomllib.loads((BUNDLE_DIRECTORY / "pyproject.toml").read_text())
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    bundled_sources = [source for source, target in included.items() if target == f"sertools/bundle/{source}"]
    for path in *site.list_documents(), "figures/ladder.png", "CITATION.cff":
        assert any(Path(path).is_relative_to(source) for source in bundled_sources)


def test_command_citation_and_changelog_have_same_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"sertools {sertools.__version__}\n"
    assert f"\nversion: {sertools.__version__}\n" in (BUNDLE_DIRECTORY / "CITATION.cff").read_text()
    assert (BUNDLE_DIRECTORY / "CHANGELOG.md").read_text().startswith(f"# Changelog\n\n## {sertools.__version__}\n")


def test_help_imports_no_numeric_library():
    command = [sys.executable, "-X", "importtime", "-m", "sertools", "--help"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "predict" in process.stdout
    assert "numpy" not in process.stderr


def test_committed_tables_fit_size_budget():
    assert sum(path.stat().st_size for path in FEATURES_DIRECTORY.iterdir()) < 30e6
