"""Notebook 12's controls, which upload a recording or make one with the microphone."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import HTML, display

from sertools import audio
from sertools.errors import SertoolsError
from sertools.reporting import render


class Recorder(anywidget.AnyWidget):
    """Record and Upload buttons. A Jupyter message holds at most 10 MB, so the browser sends a file in chunks.

    The first message has the key `selected`. Each later one carries a chunk, with the file's `name` and `size`,
    the chunk's `offset`, and an `id` that the reply repeats.

    Parameters
    ----------
    on_file : callable
        Takes the path of each complete file, which is deleted when it returns.
    """

    _esm = Path(__file__).parent / "templates" / "microphone.js"
    max_bytes = traitlets.Int(audio.MAX_BYTES).tag(sync=True)

    def __init__(self, on_file: Callable[[Path], None]) -> None:
        super().__init__()
        self._on_file = on_file
        self._directory = TemporaryDirectory()
        self.on_msg(self._handle_chunk)

    def _handle_chunk(self, _widget: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if "offset" not in message:
            return
        error_message = "it was not analysed"
        try:
            self._append_chunk(message, buffers[0])
            error_message = ""
        except OSError as error:
            error_message = error.strerror or str(error)
        finally:  # the browser waits for a reply, even after an exception
            self.send({"id": message["id"], "error": error_message})

    def _append_chunk(self, message: dict[str, Any], chunk: memoryview) -> None:
        if message["offset"] == 0:  # also deletes an upload that a closed tab left incomplete
            self._directory.cleanup()
            self._directory = TemporaryDirectory()
        path = Path(self._directory.name, Path(message["name"]).name)
        if message["offset"] and not (path.exists() and path.stat().st_size == message["offset"]):
            raise OSError("another upload interrupted it")
        with open(path, "ab") as file:
            file.write(chunk)
        if path.stat().st_size == message["size"]:
            with self._directory:
                self._on_file(path)


def create_recorder_controls(show_result: Callable[[Path], None]) -> ipywidgets.Widget:
    """Create the Record and Upload buttons, above an output area for each recording's name and result.

    Parameters
    ----------
    show_result : callable
        Displays the result for a file's path. The file is deleted when it returns.

    Returns
    -------
    Widget
        To display in a notebook.
    """
    output = ipywidgets.Output()

    def handle_file(path: Path) -> None:
        with output:
            display(HTML(render.format_paragraph("", path.name)))
            try:
                show_result(path)
            except SertoolsError as error:
                display(HTML(render.format_paragraph(str(error).replace(str(path), path.name), kind="notice")))

    def clear_output(_widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        if "selected" in message:
            output.clear_output()

    recorder = Recorder(handle_file)
    recorder.on_msg(clear_output)
    return ipywidgets.VBox([recorder, output])
