"""The report, built from one executed notebook, the study's unexecuted notebooks, the docs and the docstrings."""

import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from playwright.sync_api import expect, sync_playwright

from sertools.reporting import check, render, site
from sertools.reporting.runner import run_chain
from sertools.storage.tables import BUNDLE_DIRECTORY
from sertools.study import Study

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
USER_TEXT = "<i>tag</i> *stars* $x$ [link](a.md)\n\n# {{ heading }}"
PROSE = r"""# Fixture

The score is $\frac{1}{K}\sum_k r_k$, where $a<b$. See [folds](../docs/glossary.md#fold),
[below](99_a.ipynb#A-Section) and [the corpora](../sertools/corpora/known.toml).

$$\begin{aligned} a &= \operatorname{softmax}(W x) \\ b &= \arg\max_k (a_1, \dots, a_k) \end{aligned}$$

## A Section
"""
CODE = f"""
import sys, matplotlib.pyplot as plt, pandas as pd
from tqdm.auto import tqdm
from sertools.reporting.notebook import Page
from sertools.scoring import Estimate

page = Page(root, quick, emotions, own_corpus, units=units)
print("standard" + "error", file=sys.stderr)
list(tqdm(range(3), "progress" + "bar"))
page.finding("Is it minor?", "Yes", "A detail. " + {USER_TEXT!r})
wide = pd.DataFrame(Estimate(61.234, -58, 64.5), ["=1+1", "怒り"], [f"column{{n}}" for n in range(5)])
page.show(wide, "Wide <b>.", save="wide")
page.show(pd.DataFrame({{"long": ["words " * 60]}}), "Long.")
figure, ax = plt.subplots(figsize=(7.5, 3))
ax.set(xlabel="time (s)", ylabel="F0 (Hz)")
page.show_figure(figure, "Pitch.", alt="An empty chart", data=wide, save="pitch", main=True)
page.finding("Does it work?", "No", "The main result.", main=True)
"""


@pytest.fixture(scope="module")
def site_log():
    return Mock()


@pytest.fixture(scope="module")
def report(tmp_path_factory, site_log):
    """The report's directory, moved away from where it was built."""
    root = tmp_path_factory.mktemp("study_root")
    cells = [
        new_markdown_cell(PROSE),
        new_code_cell("units = 15\nroot = quick = emotions = own_corpus = None", metadata={"tags": ["parameters"]}),
        new_code_cell(CODE),
        new_markdown_cell("Press Record.", metadata={"tags": ["interactive"]}),
    ]
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), root / "99_a.ipynb")
    # The docs link to the study's notebooks. A working copy may have outputs, which are not under test.
    study_notebooks = {path.name: nbformat.read(path, 4) for path in sorted(BUNDLE_DIRECTORY.glob("notebooks/[0-9]*"))}
    for notebook in study_notebooks.values():
        notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    build_site = site.build_site

    def build_with_study_notebooks(study, notebooks, output_directory):
        return build_site(study, study_notebooks | notebooks, output_directory)

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SERTOOLS_CORPORA", raising=False)
        patch.setattr(site, "log", site_log)
        patch.setattr(site, "build_site", build_with_study_notebooks)
        directory = run_chain(Study(root), root).parent
    return Path(shutil.move(directory, tmp_path_factory.mktemp("moved") / "a report"))


def parse_page(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


def test_sphinx_builds_without_warnings(report, site_log):
    assert site_log.warning.call_args_list == []


def test_pages_keep_their_urls(report):
    for page in "04_ann", "docs/methods", "docs/README", "docs/CHANGELOG", "docs/data/published/README":
        assert (report / f"{page}.html").is_file()
    assert parse_page(report / "docs/reference/sertools.scoring.html").find(id="sertools.scoring.uar")


def test_index_opens_with_main_result_and_links_to_each_finding(report):
    index, page = parse_page(report / "index.html"), parse_page(report / "99_a.html")
    text = index.article.get_text()
    assert text.index("The main result.") < text.index("Pitch.") < text.index("A detail.")
    assert " ".join(USER_TEXT.split()) in text
    assert "From the committed tables: EMO-DB, TESS, " in text
    for question in "Is it minor?", "Does it work?":
        name, _, anchor = index.find("a", string=question)["href"].partition("#")
        assert name == "99_a.html"
        assert page.find(id=anchor).get_text().startswith(question)
    assert (report / index.find("a", string="SVG")["href"]).read_text().count(">F0 (Hz)</text>") == 1


def test_page_typesets_equations_folds_code_and_omits_kernel_output(report):
    page = parse_page(report / "99_a.html")
    assert page.select("math mfrac") and len(page.select("math[display=block] mtr")) == 2
    assert "tqdm" in page.select_one("article details:not([open])").get_text()
    assert "units = 15" in page.get_text() and USER_TEXT in page.get_text()
    for hidden_text in "Press Record", "standarderror", "progressbar", "study_root":
        assert hidden_text not in str(page)
        assert hidden_text.lower() not in (report / "searchindex.js").read_text()


def test_table_links_to_its_data(report):
    caption = parse_page(report / "99_a.html").select_one(".table .caption")
    assert caption.get_text() == "Wide <b>. CSV · LaTeX"
    expected = {"index": "'=1+1", "column0": 61.234, "column0 low": -58, "column0 high": 64.5}
    assert pd.read_csv(report / caption.a["href"]).iloc[0, :4].to_dict() == expected


@needs_chromium
def test_report_has_no_faults(report):
    assert check.find_faults(report) == []


@needs_chromium
def test_search_and_dark_mode_work_offline(report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(color_scheme="dark", offline=True)

        def get_brightness(selector, css_property):
            colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{css_property}")
            return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

        page.goto((report / "search.html").as_uri() + "?q=detail+minor")
        result = page.locator("#search-results").get_by_role("link", name="99 Fixture")
        expect(result).to_be_visible(timeout=60_000)
        page.goto((report / "99_a.html").as_uri())
        assert get_brightness("body", "backgroundColor") < 50
        for selector in ".finding", "figcaption .words", ".table td":
            assert get_brightness(selector, "color") > 150
        page.emulate_media(media="print")
        for selector in ".finding", "figcaption .words", ".table td":
            assert get_brightness(selector, "color") < 100


@needs_chromium
def test_check_reports_each_kind_of_fault(tmp_path):
    figure = render.format_figure(b'<svg width="10pt"/>', "Pitch.", "A chart", {})
    (tmp_path / "index.html").write_text(f"""<!doctype html>
        <a href="gone.html">a</a><a href="#nowhere">b</a><img src="index.html">
        <div class="unlabelled-axis">{figure}</div><div class="table"><span class="words"></span>Untitled</div>
        <table class="dataframe"><td>Raw</td></table><code class="math-error">x_</code>
        <div class="frame" style="overflow:auto"><div style="width:800px">Wide</div></div>""")
    assert [fault.removeprefix("index.html: ") for fault in check.find_faults(tmp_path)] == [
        "dead link: gone.html",
        "dead link: index.html#nowhere",
        "equation not typeset: x_",
        'no alt text: <img src="index.html">',
        "no axis label: Pitch.",
        "no caption: Untitled",
        "no data link: Pitch.",
        "not shown by Page: Raw",
        "too wide for paper: Wide",
    ]
