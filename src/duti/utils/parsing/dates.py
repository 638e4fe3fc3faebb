"""Parsing of dates in common formats, and ISO 8601 layouts for comparing dates that are stored as text.

A layout is a SQL LIKE pattern with "_" for each digit and a literal time zone: "____-__-__T__:__+02:00".
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.numbers import MIN_PARSED_FRACTION, find_unparsed_rows
from duti.utils.text import sample_cells, to_stripped_text

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
DEFAULT_LAYOUTS = ("____-__-__ __:__:__", "____-__-__ __:__:__.___")  # for timestamps that are not ISO text
_ISO_PARTS = r"^(?P<local>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)(?P<zone>Z|[-+]\d\d:?\d*)?$"
_DATE_CANDIDATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4})([T ]\d\d?:\d\d.{0,22})?"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_FORMATS = ("%y", "%Y")  # %y comes first, because %Y would parse "24" as the year 24
_UNAMBIGUOUS_FORMATS = [
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%d{mark}%B{mark}{year}" for mark in " -" for year in _YEAR_FORMATS),
    "%B %d, %Y",
    "%B %d %Y",
]
_DAY_FIRST_FORMATS = [f"%d{mark}%m{mark}{year}" for mark in "/-." for year in _YEAR_FORMATS]
# Month-first dates are not written with periods.
_MONTH_FIRST_FORMATS = [f"%m{mark}%d{mark}{year}" for mark in "/-" for year in _YEAR_FORMATS]
_TIME_FORMATS = [
    *(f"%H:%M{seconds}{zone}" for seconds in (":%S%.f", "") for zone in ("", "%#z")),
    "%I:%M %p",
    "%I:%M:%S %p",
]
_MIN_TIMESTAMP_SECONDS = -3.06e10  # the year 1000; an earlier date is a two-digit year parsed by %Y


@dataclass(frozen=True)
class DateFormat:
    """The strptime formats of one column, in the order to try them. A time without a zone is UTC."""

    formats: tuple[str, ...] = ()

    @property
    def day_first(self) -> bool | None:
        """Whether the day precedes the month, in formats that start with both as numbers; else None."""
        numeric_formats = (candidate for candidate in self.formats if re.match("%d.%m|%m.%d", candidate))
        return next((candidate.startswith("%d") for candidate in numeric_formats), None)

    def parse(self, cells: pl.Series) -> tuple[Floats, Ints]:
        """Return epoch seconds, with NaN where there is no date, and the rows neither date nor missing."""
        if has_date_dtype(cells):
            return _to_epoch_seconds(cells), np.zeros(0, int)
        texts = to_stripped_text(cells)
        seconds = np.full(len(texts), np.nan)
        for format_string in self.formats:
            remaining_rows = np.flatnonzero(np.isnan(seconds))
            seconds[remaining_rows] = _parse_with_format(texts.gather(remaining_rows), format_string)
        return seconds, find_unparsed_rows(texts, seconds)


def has_date_dtype(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.Date | pl.Datetime)


def infer_date_format(cells: pl.Series, day_first: bool | None) -> tuple[DateFormat, str | None] | None:
    """Return a column's date format and an ambiguous cell, or None if the column does not hold dates.

    Cells that determine the order of day and month override `day_first`. If neither determines it, the
    format is month-first and the ambiguous cell is one that depends on the order; otherwise it is None.
    """
    if cells.dtype != pl.String:
        return (DateFormat(), None) if has_date_dtype(cells) else None
    sample = sample_cells(cells)
    dates = [cell for cell in sample if _DATE_CANDIDATE.fullmatch(cell)]
    if not dates or len(dates) < MIN_PARSED_FRACTION * len(sample):
        return None
    day_format = _select_formats(dates, _UNAMBIGUOUS_FORMATS + _DAY_FIRST_FORMATS)
    month_format = _select_formats(dates, _UNAMBIGUOUS_FORMATS + _MONTH_FIRST_FORMATS)
    if day_format == month_format:
        return (day_format, None) if day_format.formats else None
    # A sample of a sorted column can miss the only day after the 12th, so the whole column is parsed.
    day_values, day_failures = day_format.parse(cells)
    month_values, month_failures = month_format.parse(cells)
    if len(day_failures) != len(month_failures):
        return (day_format if len(day_failures) < len(month_failures) else month_format), None
    differing_rows = np.flatnonzero(np.abs(day_values - month_values) > 0)
    ambiguous_cell = cells[int(differing_rows[0])] if day_first is None and len(differing_rows) else None
    return (day_format if day_first else month_format), ambiguous_cell


def _select_formats(dates: list[str], date_formats: list[str]) -> DateFormat:
    """Keep each of `date_formats`, alone or with a time, that parses a date that no earlier format did."""
    has_times = ":" in "".join(dates)
    suffixes = [separator + time for separator in " T" for time in _TIME_FORMATS] if has_times else []
    remaining, selected = pl.Series(dates), []
    for format_string in (date + suffix for date in date_formats for suffix in ["", *suffixes]):
        if remaining.is_empty():
            break
        if not (has_failed := np.isnan(_parse_with_format(remaining, format_string))).all():
            selected.append(format_string)
            remaining = remaining.filter(has_failed)
    return DateFormat(tuple(selected))


def _parse_with_format(texts: pl.Series, format_string: str) -> Floats:
    seconds = _to_epoch_seconds(texts.str.to_datetime(format_string, time_unit="us", strict=False))
    return np.where(seconds < _MIN_TIMESTAMP_SECONDS, np.nan, seconds)


def _to_epoch_seconds(dates: pl.Series) -> Floats:
    return dates.dt.epoch("ms").cast(pl.Float64).to_numpy() / 1000


def parse_iso_datetime(text: str) -> datetime | None:
    """Parse "YYYY-MM-DD" with an optional time, as a date column's cells are formatted; else return None.

    >>> parse_iso_datetime("2024-06-01") == parse_iso_datetime("2024-06-01 00:00:00.000")
    True
    >>> print(parse_iso_datetime("20240601"))
    None
    """
    try:
        return datetime.fromisoformat(text) if ISO_DATE.match(text) else None
    except ValueError:
        return None


def parse_iso_milliseconds(text: str) -> int | None:
    """Return the milliseconds since 1970 of an ISO date or timestamp, in UTC unless it has a zone."""
    if (timestamp := parse_iso_datetime(text)) is None:
        return None
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def find_iso_layouts(cells: pl.Series) -> tuple[str, ...]:
    """Return the sorted, distinct layouts that the dates in `cells` have as ISO text.

    >>> find_iso_layouts(pl.Series(["2024-03-01T10:00:00+01:00", "2024-04-01T10:00:00+02:00", None]))
    ('____-__-__T__:__:__+01:00', '____-__-__T__:__:__+02:00')
    """
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        cells = cells.dt.to_string("%F %T%.f%:z")
    if cells.dtype != pl.String:
        has_fractions = (np.nan_to_num(_to_epoch_seconds(cells)) % 1).any()
        return ("____-__-__",) if cells.dtype == pl.Date else DEFAULT_LAYOUTS[: 1 + has_fractions]
    # Cells with the same length, separator and zone share a layout, so the regex runs on one of each group.
    zones = cells.str.slice(16).str.strip_chars_start(":.0123456789")
    keys = pl.DataFrame({"length": cells.str.len_bytes(), "separator": cells.str.slice(10, 1), "zone": zones})
    examples = cells.filter(keys.select(pl.struct(pl.all()).is_first_distinct()).to_series())
    parts = examples.str.strip_chars().str.extract_groups(_ISO_PARTS).struct.unnest()
    layouts = parts["local"].str.replace_all(r"\d", "_") + parts["zone"].fill_null("")
    return tuple(sorted(set(layouts.drop_nulls()))) or DEFAULT_LAYOUTS[:1]


def get_offset_seconds(layout: str) -> int:
    """Return the UTC offset of the time zone in `layout`; 0 if it has none."""
    zone = layout[layout.rindex("_") + 1 :]
    return -(parse_iso_milliseconds(f"1970-01-01T00:00{zone}") or 0) // 1000


def format_iso_bound(milliseconds: int, layout: str, is_trimmed: bool = True) -> str:
    """Return the first time at or after `milliseconds` that `layout` can represent.

    Under >= and <, text in that layout compares with the result as the times do. With `is_trimmed`, a result
    without a zone omits a time or a fraction that is zero.

    >>> format_iso_bound(1, "____-__-__T__:__+02:00"), format_iso_bound(0, "____-__-__ __:__:__")
    ('1970-01-01T02:01+02:00', '1970-01-01')
    """
    length = layout.rindex("_") + 1  # without the zone
    resolution_ms = {10: 86_400_000, 16: 60_000, 19: 1000}.get(length) or 10 ** max(23 - length, 0)
    local_ms = milliseconds + 1000 * get_offset_seconds(layout)
    ceiling_ms = -(-local_ms // resolution_ms) * resolution_ms
    text = str(np.datetime64(ceiling_ms, "ms")).replace("T", layout[10:11]).ljust(length, "0")[:length]
    if is_trimmed and length == len(layout):
        return re.sub(r"[T ]00:00(:00)?$", "", re.sub(r"\.0+$", "", text))
    return text + layout[length:]
