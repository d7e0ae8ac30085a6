"""Export a table of predictions for a spreadsheet, Praat, ELAN or a player, or as SVG. See docs/conversations.md."""

import csv
import math
import mimetypes
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pysubs2
from praatio import textgrid
from pympi import Elan

from sertools import audio
from sertools.errors import AudioError, OutputError
from sertools.recogniser import output_history
from sertools.recogniser.turns import LOCATION_COLUMNS, extract_turns, group_tiers
from sertools.reporting.exports import format_csv
from sertools.utils.outputs import OutputFormat

CSV_DECIMALS = 6
_MARKER = "written by sertools"  # a comment, which Praat and ELAN drop when they save
_SUBTITLE_PATTERN = re.compile(r".+ \(\d+%\)")


def write(table: pd.DataFrame, path: str | Path) -> None:
    """Save a table from `Recogniser.predict`, in the format that the file's suffix names.

    Parameters
    ----------
    table : DataFrame
    path : str or Path
        Ends in `.csv`, `.TextGrid` (Praat), `.eaf` (ELAN), `.srt` (subtitles) or `.svg` (a picture). The last
        four hold one recording's emotions, and omit rows with none, so a summary or a table of ratings needs `.csv`.
        An existing file is replaced only if this function wrote it, and it has not been edited since.

    Examples
    --------
    >>> table, _ = Recogniser.load().predict("call.wav", channels=True, timeline=True)  # doctest: +SKIP
    >>> write(table, "call.TextGrid")  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    check_timeline_path(path, table.get("file", []), has_emotions="emotion" in table)
    if "emotion" in table and table.emotion.isna().all():
        raise OutputError(f"{path}: not written, since no row has an emotion")
    format_text, _ = _FORMATS[path.suffix.lower()]
    output_history.write_output(path, format_text(table, path).encode())


def check_timeline_path(
    path: str | Path, recordings: Iterable[str | Path], inputs: Iterable[str | Path] = (), *, has_emotions: bool = True
) -> None:
    """Raise `OutputError` if `write` would reject the rows of these `recordings`, or replace one of `inputs`."""
    suffix, recordings = Path(path).suffix.lower(), set(recordings)
    if suffix not in _FORMATS:
        raise OutputError(f"{path}: the name must end in .csv, .TextGrid, .eaf, .srt or .svg, which selects the format")
    if suffix != ".csv" and not has_emotions:
        raise OutputError(f"{path}: holds an emotion for each span, so a summary or a table of ratings needs a .csv")
    if suffix != ".csv" and len(recordings) > 1:
        raise OutputError(f"{path}: holds one recording, and there are {len(recordings)}. Pass one, or write a .csv.")
    _, output_format = _FORMATS[suffix]
    output_history.check_unedited(Path(path).expanduser(), output_format, [*recordings, *inputs])


def format_predictions(
    table: pd.DataFrame, *, as_csv: bool, header: bool = True, widths: Sequence[int] | None = None
) -> str:
    """Format a table of predictions as lines of text.

    Parameters
    ----------
    table : DataFrame
    as_csv : bool
        Format as CSV with six decimals. Otherwise align the columns, with two decimals and `-` for a missing value.
    header : bool
        Start with the column names.
    widths : list of int, optional
        The minimum width of each aligned column.

    Returns
    -------
    str

    Examples
    --------
    >>> print(format_predictions(pd.DataFrame({"emotion": ["sad", None], "sad": [0.912, None]}), as_csv=False), end="")
    emotion  sad
        sad 0.91
          -    -
    """
    if as_csv:
        return format_csv(table.round(CSV_DECIMALS), header=header)
    # The header is formatted as a row, since pandas prints a placeholder for a table with no rows.
    cells = pd.DataFrame([list(table)] * header + table.to_numpy(object).tolist(), dtype=object).map(_format_cell)
    return cells.to_string(index=False, header=False, col_space=widths) + "\n"


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return "-"
    if isinstance(value, float):
        return f"{value:.2f}"
    return re.sub(r"[\0-\x1f\x7f]", lambda match: repr(match[0])[1:-1], str(value))  # escapes control characters


def _find_recording(table: pd.DataFrame) -> Path | None:
    return Path(table["file"].iloc[0]) if "file" in table and os.path.isfile(table["file"].iloc[0]) else None


def _format_textgrid(table: pd.DataFrame, path: Path) -> str:
    duration = float(table.end.max())
    if recording := _find_recording(table):
        with suppress(AudioError):
            duration = max(duration, audio.get_duration(recording))
    grid = textgrid.Textgrid(0, duration)
    for name, turns in group_tiers(table).items():
        grid.addTier(textgrid.IntervalTier(name, [(turn.start, turn.end, turn.emotion) for turn in turns], 0, duration))
    with TemporaryDirectory() as directory:
        grid.save(f"{directory}/grid", "long_textgrid", includeBlankSpaces=True)
        return Path(directory, "grid").read_text(encoding="utf-8").replace("item []: ", f"item []: ! {_MARKER}", 1)


def _format_eaf(table: pd.DataFrame, path: Path) -> str:
    document = Elan.Eaf(author="sertools")
    document.remove_tier("default")
    if recording := _find_recording(table):
        mime_type = mimetypes.guess_type(recording)[0] or "audio/*"
        relative_path = Path(os.path.relpath(recording, path.parent)).as_posix()
        document.add_linked_file(recording.absolute().as_uri(), f"./{relative_path}", mime_type)
    for name, turns in group_tiers(table).items():
        document.add_tier(name, part=turns[0].participant or None)
        for turn in turns:
            document.add_annotation(name, round(1000 * turn.start), round(1000 * turn.end), turn.emotion)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- {_MARKER} -->\n{Elan.to_string(document)}'


def _format_srt(table: pd.DataFrame, path: Path) -> str:
    subtitles = pysubs2.SSAFile()
    for turn in extract_turns(table):
        if not turn.probabilities:
            raise OutputError(f"{path}: subtitles need the table's probabilities, from 0 to 1")
        probability = turn.probabilities.get(turn.emotion, max(turn.probabilities.values()))  # if it was relabelled
        prefix = f"{turn.participant}: " if turn.participant else ""
        text = f"{prefix}{turn.emotion} ({probability:.0%})"
        text = text.translate(str.maketrans("<>{}\\", "‹›()/"))  # Players would interpret these as markup.
        subtitles.append(pysubs2.SSAEvent(round(1000 * turn.start), round(1000 * turn.end), text))
    return subtitles.to_string("srt")


def _format_svg(table: pd.DataFrame, path: Path) -> str:
    from sertools.recogniser import timeline_plot  # No other format needs matplotlib, which is slow to import.

    signal = None
    if recording := _find_recording(table):
        with suppress(AudioError):  # With segments, a recording may be too long to load whole.
            signal, _ = audio.read_audio(recording, max_seconds=audio.MAX_SECONDS)
    return timeline_plot.format_svg(table, signal).replace("\n", f"\n<!-- {_MARKER} -->\n", 1)


def _is_predictions_csv(path: Path) -> bool:
    """Check for a summary, or for probabilities after `emotion` of which each row's emotion has the highest."""
    with open(path, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    if header[0] == "file" and {"speech_seconds", "utterance_count"} <= set(header):
        return True
    if header[-1] == "arousal":
        header, *rows = (row[:-1] for row in [header, *rows])
    index = header.index("emotion")

    def is_prediction(row: list[str]) -> bool:
        if not row[index]:
            return not any(row[index:])
        probabilities = dict(zip(header[index + 1 :], map(float, row[index + 1 :]), strict=True))
        probability = probabilities.get(row[index], probabilities.get(f"p_{row[index]}"))
        return probability == max(probabilities.values()) and math.isclose(sum(probabilities.values()), 1, abs_tol=1e-3)

    return bool(rows) and set(header[:index]) <= set(LOCATION_COLUMNS) and all(map(is_prediction, rows))


def _has_marker(path: Path) -> bool:
    with open(path, "rb") as file:
        return _MARKER.encode() in file.read(300)


def _is_predictions_srt(path: Path) -> bool:
    cues = pysubs2.load(str(path), format_="srt")
    return bool(cues) and all(_SUBTITLE_PATTERN.fullmatch(cue.text) for cue in cues)


_FORMATS = {
    ".csv": (
        lambda table, _: format_predictions(table, as_csv=True),
        OutputFormat("an unedited table from sertools predict", _is_predictions_csv),
    ),
    ".textgrid": (_format_textgrid, OutputFormat("a TextGrid as sertools wrote it", _has_marker)),
    ".eaf": (_format_eaf, OutputFormat("an ELAN file as sertools wrote it", _has_marker)),
    ".srt": (_format_srt, OutputFormat("a subtitle file as sertools wrote it", _is_predictions_srt)),
    ".svg": (_format_svg, OutputFormat("a timeline as sertools drew it", _has_marker)),
}
