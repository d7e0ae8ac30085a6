"""Notebooks in a real JupyterLab, with Chromium's fake microphone."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from sertools import audio
from sertools.audio.synthesis import synthesize_utterance
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.storage.tables import BUNDLE_DIRECTORY

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
RECORDER_CELL = """
import hashlib
from sertools import audio
from sertools.reporting.recorder import create_recorder_controls

def show_result(path):
    print(hashlib.sha256(path.read_bytes()).hexdigest())
    print(f"{len(audio.load_audio(path)) / audio.SAMPLE_RATE:.0f} seconds")

create_recorder_controls(show_result)
"""
SETUP_CELL = """
import pandas as pd
from sertools.reporting.notebook import Page
page = Page("..", units=units)
scores = {}
"""
SWEEP_CELL = """
for units in [15, 5]:
    page = Page("..", units=units)
    scores[units] = 2 * units
    page.show(pd.DataFrame({"score": [scores[units]]}), "The score.", save="score")
units = 2
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkout")
    (directory / "notebooks").mkdir()
    shutil.copytree(BUNDLE_DIRECTORY / "docs", directory / "docs")
    return directory


@pytest.fixture(scope="module")
def run_in_lab(checkout, tmp_path_factory, write_wav, session_cache):
    """A context manager that opens a notebook of `checkout`, runs every cell and yields the browser's page."""
    home = tmp_path_factory.mktemp("jupyter")
    environment = os.environ | {
        "JUPYTER_RUNTIME_DIR": str(home),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "SERTOOLS_CACHE": str(session_cache),
        "SERTOOLS_CORPORA": "",
    }
    voice_path = write_wav(home / "voice.wav", (synthesize_utterance() * 2**15).astype("i2"))
    browser_options = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={voice_path}",
    ]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url=None"]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options, checkout], env=environment)

    @contextmanager
    def run_notebook(name):
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=browser_options)
            page = browser.new_page(viewport={"width": 1300, "height": 1100})
            page.goto(f"{server_info['url']}lab/tree/notebooks/{name}?reset&token={server_info['token']}")
            expect(page.get_by_text("| Idle")).to_be_visible()
            page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
            yield page

    try:
        while server.poll() is None and not list(home.glob("jpserver-*.html")):
            time.sleep(0.2)
        server_info = json.loads(next(home.glob("jpserver-*.json")).read_text())
        expect.set_options(timeout=90_000)
        yield run_notebook
    finally:
        server.terminate()
        server.wait()


def write_notebook(path, *cells):
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def record_audio(page, seconds):
    expect(page.get_by_role("button", name="Record", exact=True)).to_be_visible()
    page.get_by_role("button", name="Record", exact=True).click()
    stop_button = page.get_by_role("button", name="Stop", exact=True)
    expect(stop_button).to_be_enabled()
    page.wait_for_timeout(1000 * seconds)
    stop_button.click()


def upload_file(page, path):
    with page.expect_file_chooser() as chooser:
        page.locator(".jp-OutputArea").get_by_role("button", name="Upload", exact=True).click()
    chooser.value.set_files(path)


def test_variables_and_outputs_survive_setting_sweep_and_save(run_in_lab, checkout):
    path = checkout / "notebooks" / "sweep.ipynb"
    link = nbformat.v4.new_markdown_cell("[a term](../docs/glossary.md#fisher-score)")
    write_notebook(path, "units = 15", SETUP_CELL, SWEEP_CELL, "page.finding('Scores?', 'Both', str(scores))", link)
    with run_in_lab(path.name) as page:
        expect(page.locator(".finding")).to_contain_text("Scores? Both. {15: 30, 5: 10}")
        saved_scores = {table.read_text() for table in checkout.glob("reports/experiments/*/tables/score.csv")}
        assert saved_scores == {"score\n30\n", "score\n10\n"}
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        assert "{15: 30, 5: 10}" in nbformat.read(path, 4).cells[3].outputs[0].data["text/html"]

        page.get_by_role("link", name="CSV").last.click()
        expect(page.locator(".jp-CSVViewer")).to_be_visible()
        page.evaluate("jupyterapp.shell.currentWidget.close()")
        page.get_by_role("link", name="a term").click()
        expect(page.get_by_role("heading", name="Fisher score")).to_be_in_viewport()


def test_recorder_records_uploads_and_names_each_file(run_in_lab, checkout, tmp_path, write_wav):
    write_notebook(checkout / "notebooks" / "recorder.ipynb", RECORDER_CELL)
    samples = np.tile((synthesize_utterance() * 2**15).astype("i2"), 400)[:7_520_000]
    large_path = write_wav(tmp_path / "<b>15 MB 声.wav", samples)
    (tmp_path / "broken.wav").write_text("no sound")
    (tmp_path / "empty.wav").touch()
    with open(tmp_path / "huge.wav", "wb") as file:
        file.truncate(audio.MAX_BYTES + 1)

    with run_in_lab("recorder.ipynb") as page:
        output, status = page.locator(".widget-output"), page.locator(".jp-OutputArea").get_by_role("status")
        record_audio(page, 1)
        expect(output).to_contain_text("microphone at")
        expect(output).to_contain_text(" seconds")
        for _ in range(2):  # selecting the same file again must send it again
            upload_file(page, large_path)
            expect(output).to_contain_text("470 seconds")
            expect(output).to_contain_text(large_path.name)
            expect(output).to_contain_text(hashlib.sha256(large_path.read_bytes()).hexdigest())
            upload_file(page, tmp_path / "huge.wav")
            expect(status).to_contain_text("huge.wav is too large: the limit is 4 GiB")
            expect(output).not_to_contain_text("seconds")
        upload_file(page, tmp_path / "empty.wav")
        expect(status).to_contain_text("empty.wav is empty")
        upload_file(page, tmp_path / "broken.wav")
        expect(output).to_contain_text("broken.wav: not audio")

        page.evaluate("Object.defineProperty(window, 'isSecureContext', {value: false}) && 0")
        page.get_by_role("button", name="Record", exact=True).click()
        expect(status).to_contain_text("not over plain http")


def test_notebook_12_labels_recording(run_in_lab, checkout, load_encoder):
    load_encoder(ENCODERS[DEFAULT_ENCODER])
    shutil.copy(BUNDLE_DIRECTORY / "notebooks" / "12_your_recordings.ipynb", checkout / "notebooks")
    with run_in_lab("12_your_recordings.ipynb") as page:
        record_audio(page, 3)
        output = page.locator(".widget-output")
        expect(output.locator("table").first).to_contain_text("neutral")
        expect(output).to_contain_text("The features that most favour")
        expect(output.locator("audio")).to_have_count(2)
        expect(output.locator("img")).to_have_count(2)
