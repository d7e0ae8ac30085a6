"""Tables as CSV, HTML and LaTeX."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from sertools.reporting import exports, render
from sertools.scoring import Estimate

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def multilevel_table():
    index = pd.MultiIndex.from_tuples([("a", "x"), ("a", "[y]_1")], names=["set", "n"])
    columns = pd.MultiIndex.from_tuples([("UAR", "ours"), ("n", "")])
    return pd.DataFrame([[Estimate(-1.25, -2, 3, signed=True), 7], [Estimate(5), np.nan]], index, columns)


def test_export_table_flattens_levels_and_intervals_in_csv(multilevel_table):
    assert exports.export_table(multilevel_table, "")["csv"].decode().splitlines() == [
        "set,n,UAR: ours,UAR: ours low,UAR: ours high,n",
        "a,x,-1.25,-2.0,3.0,7.0",
        "a,[y]_1,5.0,,,",
    ]


@pytest.mark.parametrize("table", [pd.DataFrame(), pd.DataFrame({"a": []})])
def test_export_table_accepts_empty_table(table):
    assert rb"\begin{tabular}" in exports.export_table(table, "")["tex"]


def test_export_table_escapes_latex(multilevel_table):
    lines = exports.export_table(multilevel_table, r"50% of R&D \input{x}")["tex"].decode().splitlines()
    assert {
        r"\caption{50\% of R\&D \textbackslash{}input\{x\}}",
        r"\begin{tabular}{llrr}",
        r"a & x & $-$1.2 {[}$-$2.0, 3.0{]} & 7.0 \\",
        r"a & {[}y{]}\_1 & 5.0 & -- \\",
    } <= set(lines)


def test_format_csv_escapes_formulas_in_cells_and_headings():
    table = pd.DataFrame({"=a": ["=1+1", None, "-1"], "b": pd.Categorical(["@x", "y", "y"]), "c": [-1.5, 0, 1]})
    assert exports.format_csv(table).splitlines() == ["'=a,b,c", "'=1+1,'@x,-1.5", ",y,0.0", "-1,y,1.0"]
    assert pd.read_csv(io.StringIO(exports.format_csv(table, header=False)), header=None).shape == (3, 3)


def test_format_table_escapes_all_text():
    table = pd.DataFrame([[MARKUP, [MARKUP]]], pd.Index([MARKUP], name=MARKUP), pd.Index([MARKUP, "b"], name=MARKUP))
    page = BeautifulSoup(render.format_table(table, MARKUP, {}), "html.parser")
    assert not page.select("script")
    assert page.get_text().count(MARKUP) == 7


def test_format_table_rounds_and_colours_cells():
    html = render.format_table(pd.DataFrame([[0.04, 100], [np.nan, 7]]), "", {}, 0, vmax=100)
    page = BeautifulSoup(html, "html.parser")
    assert [cell.get_text() for cell in page.select("td")] == ["0", "100", "–", "7"]
    assert re.search(r"_row0_col1 \{\s+background-color: #3f007d", page.style.string)  # the darkest of Purples
    assert "None" not in page.table.get_text()


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize(("row_count", "column_count"), [(3, 3), (5, 14), (400, 4)])
def test_latex_fits_a4_page(tmp_path, row_count, column_count):
    values = 1000 + np.arange(row_count * column_count).reshape(row_count, column_count)
    table = pd.DataFrame(values).map(lambda value: Estimate(value, -10.5, 99.5)).add_prefix("unseen speakers, UAR ")
    table.index = [f"Rung {row}: a/very/long/path/without/any/space/to/break/at.wav" for row in range(row_count)]
    latex = exports.export_table(table, "A caption. " * 30)["tex"].decode()
    preamble = r"\documentclass[a4paper]{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "table.tex").write_text(f"{preamble}\n{latex}\\end{{document}}", encoding="utf-8")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, text=True)
    assert not re.search("Overfull|Float too large", log)
    text = subprocess.check_output(["pdftotext", "table.pdf", "-"], cwd=tmp_path, text=True)
    assert {f"{value}.0" for value in values.flat} <= set(text.split())
