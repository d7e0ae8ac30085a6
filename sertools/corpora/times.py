"""Parse the times and spans in a table's cells."""

import math
import re

from sertools.corpora.cells import MISSING_VALUES
from sertools.corpora.names import normalize_name

RATE_ROLES = {"samples": "sample_rate", "frames": "frame_rate"}  # the column that converts each unit to seconds
_UNIT_SECONDS = {"h": 3600, "min": 60, "s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_NUMBER_PATTERN = re.compile(r"(?P<value>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *(?P<unit>ms|s|sec|min|h)?")
_CLOCK_PATTERN = re.compile(r"(?:(?P<hours>\d+):(?=[0-5]?\d:))?(?P<minutes>\d+):(?P<seconds>[0-5]?\d(?:\.\d*)?)")
_DAYS_PATTERN = re.compile(r"(?P<days>\d+) days?(?: +(?P<clock>.+))?")


def parse_time(text: str, *, unit: str = "s", rate: float = math.nan) -> float:
    """Convert a time to seconds.

    Parameters
    ----------
    text : str
        A number with a decimal point or comma, a clock time with or without hours, or a duration in the format of
        pandas and audformat.
    unit : {"h", "min", "s", "ms", "us", "ns", "samples", "frames", "clock"}
        The unit of a number that has none. With "clock", the only such number is 0.
    rate : float
        The number of samples or frames in a second.

    Returns
    -------
    float
        Seconds, rounded to the microsecond. NaN for an empty cell or a missing-value marker such as "NaT".

    Raises
    ------
    ValueError
        If `text` has none of these formats.

    Examples
    --------
    >>> [parse_time(text) for text in ("61,5", "1:01.5", "00:01:01,500", "0 days 00:01:01.500000", "61500 ms")]
    [61.5, 61.5, 61.5, 61.5, 61.5]
    """
    time = normalize_name(text).replace(",", ".")
    if time in MISSING_VALUES:
        return math.nan
    days = 0
    if match := _DAYS_PATTERN.fullmatch(time):
        days, time = int(match["days"]), match["clock"] or "0:00"
    if match := _CLOCK_PATTERN.fullmatch(time):
        seconds = 3600 * float(match["hours"] or 0) + 60 * float(match["minutes"]) + float(match["seconds"])
    elif (match := _NUMBER_PATTERN.fullmatch(time)) and math.isfinite(float(match["value"])):
        seconds, unit = float(match["value"]), match["unit"] or unit
        if unit in RATE_ROLES and not rate > 0:
            raise ValueError(f"“{text}” is in {unit}, and has no {RATE_ROLES[unit]}")
        if unit == "clock" and seconds:
            raise ValueError(f"“{text}” is not a clock time such as 1:01.5, which its heading announces")
        seconds *= 1 / rate if unit in RATE_ROLES else _UNIT_SECONDS.get(unit, 1)
    else:
        raise ValueError(f"“{text}” is not a time such as 61.5 or 0:01:01.5")
    return round(86400 * days + seconds, 6)


def parse_span(record: dict[str, str], units: dict[str, str]) -> tuple[float, float]:
    """Read the span of one table row.

    Parameters
    ----------
    record : dict
        The row's cells by role. Only `start`, `end`, `duration` and their rates are read. Each may be absent.
    units : dict
        The `unit` of `parse_time` for each role in `record`.

    Returns
    -------
    start, end : float
        In seconds. Both are NaN for a whole file, and only `end` is NaN for a span that runs to the file's end.

    Raises
    ------
    ValueError
        If a time is invalid or missing, or `end` is not after `start`.
    """

    def parse_role(role: str) -> float:
        unit = units.get(role, "s")
        rate = parse_time(record.get(RATE_ROLES.get(unit, ""), ""))
        return parse_time(record.get(role, ""), unit=unit, rate=rate)

    if "start" not in record and "end" not in record:
        return math.nan, math.nan
    start = parse_role("start") if "start" in record else 0.0
    end = parse_role("end") if "end" in record else round(start + parse_role("duration"), 6)
    if math.isnan(end) and not start > 0:
        return math.nan, math.nan
    if math.isnan(start):
        raise ValueError("an end, but no start")
    if math.isnan(end) and not record.get("end"):
        raise ValueError("a start, but no end. Give one, or NaT for the end of the recording")
    if end <= start:
        raise ValueError(f"it ends at {end:g} s, which is not after its start at {start:g} s")
    return start, end
