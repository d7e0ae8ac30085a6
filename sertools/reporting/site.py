"""Build the report from the executed notebooks and the docs, with Sphinx and MyST-NB."""

import logging
import posixpath
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2
import nbformat
from nbformat import NotebookNode

from sertools.errors import SertoolsError
from sertools.reporting import render, results
from sertools.reporting.records import read_records
from sertools.storage import tables
from sertools.study import Study
from sertools.utils.atomic_write import write_files
from sertools.utils.cache import PACKAGE_DIRECTORY
from sertools.utils.text_format import format_list

log = logging.getLogger(__name__)
TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
# Parameter cells hold the paths of the machine that ran them, and interactive cells need a kernel.
_HIDDEN_TAGS = {"parameters", "injected-parameters", "interactive"}
_STATIC_TYPES = {"text/html", "image/svg+xml", "image/png", "image/jpeg", "text/markdown", "text/latex", "text/plain"}
_RELATIVE_LINK = re.compile(r"\]\((?P<path>[\w./-]*)(?P<fragment>#[^)\s]+)?\)")


def list_documents() -> list[str]:
    """Return the paths of the project's Markdown pages, relative to `BUNDLE_DIRECTORY`."""
    patterns = "README.md", "docs/*.md", "data/published/*.md", "CHANGELOG.md"
    paths = [path for pattern in patterns for path in sorted(tables.BUNDLE_DIRECTORY.glob(pattern))]
    return [path.relative_to(tables.BUNDLE_DIRECTORY).as_posix() for path in paths]


def get_site_path(project_path: str) -> str:
    """Return the path of a project file among Sphinx's sources, which determines the URL of its page.

    >>> [get_site_path(path) for path in ("notebooks/04_ann.ipynb", "README.md", "docs/api.md", "figures/a.png")]
    ['04_ann.ipynb', 'docs/README.md', 'docs/api.md', 'figures/a.png']
    """
    if project_path.endswith(".md"):
        return f"docs/{project_path.removeprefix('docs/')}"
    return project_path.removeprefix("notebooks/")


def build_site(study: Study, notebooks: Mapping[str, NotebookNode], output_directory: Path) -> list[Path]:
    """Write the report's pages and assets. Sphinx's warnings, such as a dead link, are logged.

    Parameters
    ----------
    study : Study
        The settings that the notebooks ran with.
    notebooks : mapping of str to NotebookNode
        Each executed notebook under its file name, in reading order.
    output_directory : Path
        The `reports` directory, which already holds the tables and figures that the notebooks link to.

    Returns
    -------
    list of Path
        The files that were written.
    """
    with TemporaryDirectory() as temporary:
        source_directory, html_directory = Path(temporary, "source"), Path(temporary, "html")
        shutil.copytree(TEMPLATE_DIRECTORY / "site", source_directory)
        (source_directory / "index.md").write_text(_render_index(study, notebooks), encoding="utf-8")
        for name, notebook in notebooks.items():
            nbformat.write(_prepare_notebook(notebook, name, source_directory), source_directory / name)
        for document in list_documents():
            text = (tables.BUNDLE_DIRECTORY / document).read_text(encoding="utf-8")
            target = source_directory / get_site_path(document)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(_prepare_markdown(text, document, source_directory), encoding="utf-8")

        # A subprocess, because Sphinx changes global state and autodoc imports every documented module.
        options = ["--quiet", "--no-color", "--doctree-dir", f"{temporary}/doctrees"]
        command = [sys.executable, "-P", "-m", "sphinx", *options, str(source_directory), str(html_directory)]
        process = subprocess.run(command, capture_output=True, text=True)
        messages = process.stderr.replace(f"{source_directory}/", "").strip()
        if process.returncode:
            raise SertoolsError(f"Sphinx failed with exit status {process.returncode}:\n{messages}")
        if messages:
            log.warning("%s", messages)
        paths = [path for path in html_directory.rglob("*") if path.is_file()]
        contents = {output_directory / path.relative_to(html_directory): path.read_bytes() for path in paths}
    write_files(contents)
    return list(contents)


def _render_index(study: Study, notebooks: Mapping[str, NotebookNode]) -> str:
    """Return the MyST source of the first page."""
    findings = {name: read_records(notebook, "finding") for name, notebook in notebooks.items()}
    figures = {name: read_records(notebook, "figure") for name, notebook in notebooks.items()}
    # The notebook with the main figure answers the page's question, so its findings come first.
    priority_order = sorted(notebooks, key=lambda name: not figures[name])
    committed_corpora = [
        name for name in study.corpora if name in tables.SOURCES and name not in study.corpus_directories
    ]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True)
    environment.filters["one_line"] = lambda html: " ".join(html.split())
    return environment.get_template("index.md.jinja").render(
        study=study,
        titles={name: _get_title(notebook, name) for name, notebook in notebooks.items()},
        findings=findings,
        priority_order=priority_order,
        main_figures=[_rebase_links(html) for name in priority_order for html in figures[name]],
        results_directory=results.get_chain_directory(study).as_posix(),
        documents=[get_site_path(document) for document in list_documents()],
        committed_titles=[study.get_title(name) for name in committed_corpora],
        audio_titles=[study.get_title(name) for name in study.corpora if name not in committed_corpora],
        format_paragraph=render.format_paragraph,
        format_list=format_list,
    )


def _get_title(notebook: NotebookNode, name: str) -> str:
    """Return the number in the file `name`, followed by the heading on the notebook's first line."""
    heading = notebook.cells[0].source.partition("\n")[0].removeprefix("# ")
    return f"{name.partition('_')[0]} {heading}"


def _prepare_notebook(notebook: NotebookNode, name: str, source_directory: Path) -> NotebookNode:
    """Return a copy of `notebook` with folded code, and without hidden cells or outputs that need a kernel."""
    cells: list[NotebookNode] = []
    for cell in notebook.cells:
        if _HIDDEN_TAGS.intersection(cell.metadata.get("tags", [])):
            continue
        if cell.cell_type == "markdown":
            markdown = _prepare_markdown(cell.source, f"notebooks/{name}", source_directory)
            cells.append(nbformat.v4.new_markdown_cell(markdown))
        elif cell.cell_type == "code":
            source = cell.source
            if cells and cells[-1].get("outputs") == []:  # code cells with no output between them share one fold
                source = f"{cells.pop().source}\n\n{source}"
            outputs = [prepared for output in cell.outputs if (prepared := _prepare_output(output))]
            cells.append(nbformat.v4.new_code_cell(source, outputs=outputs, metadata={"tags": ["hide-input"]}))
    introduction = cells[0].source.partition("\n")[2]
    cells[0].source = f"# {_get_title(notebook, name)}\n{introduction}"
    language = {"name": "python", "pygments_lexer": "ipython3"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"language_info": language})


def _prepare_output(output: NotebookNode) -> NotebookNode | None:
    """Return the static part of `output`, or None for standard error, a widget, a progress bar or a record."""
    if output.output_type == "stream":
        return output if output.name == "stdout" else None
    bundle = output.get("data", {})
    if "application/vnd.jupyter.widget-view+json" in bundle:
        return None
    data = {mime_type: value for mime_type, value in bundle.items() if mime_type in _STATIC_TYPES and value}
    if "<script" in data.get("text/html", ""):  # it may load a library from the network
        del data["text/html"]
    if "text/html" in data:
        data["text/html"] = _rebase_links(data["text/html"])
    return nbformat.v4.new_output("display_data", data) if data else None


def _rebase_links(html: str) -> str:
    """Make links that are relative to `reports/notebooks/` relative to `reports/`."""
    return html.replace('href="../', 'href="')


def _prepare_markdown(text: str, project_path: str, source_directory: Path) -> str:
    """Return `text` with links that follow `get_site_path`, and copy its linked files into `source_directory`."""

    def rewrite_link(link: re.Match[str]) -> str:
        fragment = (link["fragment"] or "").lower()  # JupyterLab's anchors keep capitals, and MyST's do not
        if not link["path"]:
            return f"]({fragment})"
        target = posixpath.normpath(posixpath.join(posixpath.dirname(project_path), link["path"]))
        if not target.endswith((".md", ".ipynb")):
            base = PACKAGE_DIRECTORY.parent if target.startswith("sertools/") else tables.BUNDLE_DIRECTORY
            if target.startswith(("..", "/")) or not (base / target).is_file():
                return link[0]
            (source_directory / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(base / target, source_directory / target)
        page_directory = posixpath.dirname(get_site_path(project_path)) or "."
        return f"]({posixpath.relpath(get_site_path(target), page_directory)}{fragment})"

    # The docs give headings explicit anchors for JupyterLab, which would duplicate those of MyST.
    text = re.sub(r'(?m)^(#+ )<a id="[^"]+"></a>', r"\1", text)
    return _RELATIVE_LINK.sub(rewrite_link, text)
