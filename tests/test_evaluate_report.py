"""The report of `evaluate` and its output directory."""

import html
import re
import shlex
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

from sertools import cli
from sertools.errors import OutputError
from sertools.evaluate import evaluate
from sertools.evaluate.output import check_output_directory
from sertools.reporting import check

ARGUMENTS = ["evaluate", "list.csv", "-o", "out", "--features", "portable,my table.csv", "--classifiers", "svm,knn"]
MISLABELLED_FILE = 'clips/a #1?<i>"%20.wav'
EARLIER_RELEASE_HEAD = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1"><title>Evaluation of a</title><style>'
)


@pytest.fixture
def manifest(tmp_path, pitch_manifest, monkeypatch):
    """The path of a corpus with two wrong labels, in the working directory."""
    monkeypatch.chdir(tmp_path)
    pitch_manifest.loc[[1, 6], "emotion"] = ["low", "high"]
    pitch_manifest.loc[1, "file"] = str(Path(pitch_manifest.file[1]).rename(MISLABELLED_FILE))
    pitch_manifest.assign(Sex=np.where(pitch_manifest.speaker < "03", "F", "m")).to_csv("list.csv", index=False)
    return "list.csv"


@pytest.fixture
def report(tmp_path, manifest):
    """The index.html of a single classifier."""
    evaluate(manifest, "out", classifiers="knn")
    return tmp_path / "out" / "index.html"


@pytest.fixture
def grid_report(tmp_path, manifest, pitch_manifest):
    """The index.html of a grid."""
    pitch_manifest[["file"]].assign(x=np.arange(24) // 2 % 3).to_csv("my table.csv", index=False)
    assert cli.main([*ARGUMENTS, "--by", "SEX"]) == 0
    return tmp_path / "out" / "index.html"


@pytest.fixture
def browser_page():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.fixture
def serve_directory():
    servers = []

    def start_server(directory):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)))
        Thread(target=servers[-1].serve_forever).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


def test_report_can_be_rescored_and_repeated(grid_report, pitch_manifest):
    rows, page = pd.read_csv("out/predictions.csv"), grid_report.read_text()
    assert rows.groupby(["features", "classifier"]).size().tolist() == [24] * 4
    assert rows.groupby("file").fold.nunique().max() == 1
    assert (rows[["p_high", "p_low"]].idxmax(axis=1) == "p_" + rows.predicted).all()
    chosen = rows[rows.chosen]
    assert f"Nested UAR {100 * balanced_accuracy_score(chosen.emotion, chosen.predicted):.1f} [" in page
    scores_by_sex = [100 * balanced_accuracy_score(part.emotion, part.predicted) for _, part in chosen.groupby("sex")]
    assert pd.read_csv("out/tables/subgroups.csv").UAR.tolist() == pytest.approx(scores_by_sex)

    command = html.unescape(re.search(r"<code>(sertools .*?)</code>", page)[1])
    assert shlex.split(command) == ["sertools", *ARGUMENTS, "--by", "sex"]
    citations = re.findall(r"@\w+\{(\w+),", Path("out/references.bib").read_text())
    assert citations == ["sertools", "pedregosa2011", "cawley2010", "korn1998"]
    assert ("data:audio" in page, "<i>" in page, "&amp;#" in page) == (False, False, False)
    figure_links = [link["href"] for link in BeautifulSoup(page, "html.parser").select("figure a")]
    assert figure_links == ["figures/grid.svg", "tables/grid.csv"]

    errors = pd.read_csv("out/tables/errors.csv")
    assert set(errors.file) == set(chosen.file[chosen.emotion != chosen.predicted]) >= set(pitch_manifest.file[[1, 6]])
    assert errors.confidence.is_monotonic_decreasing


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_report_has_no_dead_link_or_overflow(grid_report):
    assert check.find_faults(grid_report.parent) == []


def test_playlist_sorts_plays_and_explains_failures(report, browser_page, serve_directory):
    def play_clip(url):
        browser_page.goto(url)
        browser_page.get_by_label(f"Play {MISLABELLED_FILE}").click()

    for url in f"{serve_directory(report.parent.parent)}/out/index.html", report.as_uri():
        play_clip(url)
        browser_page.wait_for_function("document.querySelector('audio').currentTime > 0")
    for expected in "high", "low":
        browser_page.get_by_role("button", name="emotion").click()
        assert browser_page.locator(".playlist td").nth(3).inner_text() == expected

    play_clip(serve_directory(report.parent))
    expect(browser_page.locator("output")).to_contain_text("The web server does not serve this recording")
    Path(MISLABELLED_FILE).unlink()
    play_clip(report.as_uri())
    expect(browser_page.locator("output")).to_contain_text("has moved")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext on PATH")
def test_playlist_headings_print_on_every_page(report, browser_page):
    browser_page.goto(report.as_uri())
    browser_page.locator(".playlist tbody").evaluate("body => body.innerHTML = body.rows[0].outerHTML.repeat(150)")
    browser_page.pdf(path="report.pdf", format="A4")
    pages = subprocess.check_output(["pdftotext", "-layout", "report.pdf", "-"], text=True).split("\f")
    playlist_pages = [page for page in pages if ".wav" in page]
    assert len(playlist_pages) > 2
    assert all("true probability" in page for page in playlist_pages)


def test_rerun_deletes_obsolete_files_and_preserves_other_files(grid_report):
    Path("out/tables/mine.csv").write_text("mine")
    evaluate("list.csv", "out")
    assert {path.name for path in grid_report.parent.glob("*/[gm]*")} == {"mine.csv"}
    Path("out/tables/mine.csv").rename("out/tables/grid.csv")
    with pytest.raises(OutputError, match=r"grid\.csv: exists and is not a file that"):
        evaluate("list.csv", "out")


def test_only_an_earlier_report_may_be_replaced(tmp_path):
    (tmp_path / "references.bib").write_text("@misc{a}")
    (tmp_path / "index.html").write_text(f'{EARLIER_RELEASE_HEAD}</style><a href="references.bib">')
    check_output_directory(tmp_path, [])
    (tmp_path / "index.html").write_text(EARLIER_RELEASE_HEAD.replace("><", ">\n<"))
    with pytest.raises(OutputError, match="is not an evaluation"):
        check_output_directory(tmp_path, [])


def read_report_text():
    return " ".join(BeautifulSoup(Path("out/index.html").read_text(), "html.parser").main.get_text().split())


def test_chance_follows_the_labels_of_each_corpus(manifest):
    clips = pd.read_csv(manifest, dtype=str)
    clips["corpus"] = np.where(clips.speaker < "03", "a", "b")
    clips.assign(emotion=clips.emotion + clips.corpus).to_csv(manifest, index=False)
    summary = evaluate(manifest, "out", classifiers="knn").summary
    assert "Chance is 50.0, among those that each corpus has of higha, highb, lowa and lowb" in summary
    assert summary in read_report_text()


def test_score_of_one_test_label_is_called_recall(manifest):
    clips = pd.read_csv(manifest, dtype=str)
    clips["split"] = np.where((clips.speaker < "02") & (clips.emotion == "low"), "test", "train")
    clips.to_csv(manifest, index=False)
    summary = evaluate(manifest, "out", classifiers="knn").summary
    assert summary.startswith("Recall ")
    assert summary.endswith("only one label is tested: low.")
    assert "Chance is" not in read_report_text()
    assert "unweighted average recall" not in read_report_text()


@pytest.mark.parametrize(
    ("classifiers", "expected"),
    [("knn", ["Tuning used"]), (GaussianNB(), []), (["knn", GaussianNB()], ["Tuning of knn used"])],
)
def test_methods_claim_tuning_only_of_tuned_classifiers(manifest, classifiers, expected):
    evaluate(manifest, "out", classifiers=classifiers)
    assert re.findall(r"[Tt]uning .*?used", read_report_text()) == expected
