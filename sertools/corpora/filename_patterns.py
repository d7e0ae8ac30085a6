"""Read columns from the names of files and directories, by a pattern such as `{speaker}_{emotion}_*`."""

import re

import pandas as pd

from sertools.corpora.file_matching import normalize_file_name
from sertools.corpora.names import normalize_name
from sertools.errors import CorpusError

_TOKEN_PATTERN = re.compile(r"\{(?P<column>[^\W\d]\w*)(?::(?P<width>[1-9]\d{0,2}))?\}|\*\*/|\*+|.", re.DOTALL)
_WILDCARDS = {"?": "[^/]", "**/": "(?:.*/)?"}
_RESERVED_COLUMNS = ("file", "path", "start", "end", "channel", "recording")


class NoMatchError(CorpusError):
    """No file name in a corpus matches the pattern."""


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate a file-name pattern into a regular expression for the end of a path.

    Parameters
    ----------
    pattern : str
        `{name}` reads a column, and `{name:2}` reads two characters. `*` skips any characters within a name, `?`
        skips one, and `**/` skips any directories. The file's suffix may be omitted.

    Returns
    -------
    re.Pattern
        With a named group for each column.

    Raises
    ------
    CorpusError
        If `pattern` is malformed or ambiguous, or names a reserved column or none.

    Examples
    --------
    >>> compile_pattern("{speaker:2}???{emotion:1}*").fullmatch("wav/03a01Wa.wav").groupdict()
    {'speaker': '03', 'emotion': 'W'}
    """
    parts, columns = [], set()
    follows_variable_width = False
    for token in _TOKEN_PATTERN.finditer(normalize_file_name(pattern).removeprefix("./")):
        text, column, width = token[0], normalize_name(token["column"] or ""), token["width"]
        has_variable_width = set(text) == {"*"} or bool(column and not width)
        if text in ("{", "}"):
            raise CorpusError(f"the pattern {pattern} has a stray “{text}”. Write a column as {{speaker}}.")
        if has_variable_width and follows_variable_width:
            raise CorpusError(
                f"the pattern {pattern} does not say where {text} starts. Put a separator before it, "
                "or give a width, as in {speaker:2}."
            )
        if column in _RESERVED_COLUMNS:
            raise CorpusError(f"the pattern {pattern} cannot set the reserved column {column}. Choose another name.")
        if column in columns:
            parts.append(f"(?P={column})")
        elif column:
            columns.add(column)
            quantifier = f"{{{width}}}" if width else "+?"
            parts.append(f"(?P<{column}>[^/]{quantifier})")
        else:
            parts.append("[^/]*" if has_variable_width else _WILDCARDS.get(text, re.escape(text)))
        follows_variable_width = has_variable_width
    if not columns:
        raise CorpusError(f"the pattern {pattern} names no column. An example is '{{speaker}}_{{emotion}}_*'.")
    return re.compile("(?:.*?/)??" + "".join(parts), re.IGNORECASE)


def apply_pattern(clips: pd.DataFrame, pattern: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """Set columns of a clip table from each clip's `file`.

    Parameters
    ----------
    clips : DataFrame
        One row a clip, with its `file` and `path`.
    pattern : str
        As for `compile_pattern`.

    Returns
    -------
    clips : DataFrame
        The clips whose names match.
    problems : dict
        An error message for each other clip, keyed by its path.

    Raises
    ------
    NoMatchError
        If no name matches.
    """
    regex = compile_pattern(pattern)
    names = list(map(normalize_file_name, clips.file))
    matches = [regex.fullmatch(name.rpartition(".")[0]) or regex.fullmatch(name) for name in names]
    is_match = pd.Series(map(bool, matches), clips.index)
    if not is_match.any():
        raise NoMatchError(f"no file name matches the pattern {pattern}. The first is {names[0]}")
    problems = {path: f"{path}: its name does not match the pattern {pattern}" for path in clips.path[~is_match]}
    values = {column: [match[column] for match in matches if match] for column in regex.groupindex}
    return clips[is_match].assign(**values), problems
