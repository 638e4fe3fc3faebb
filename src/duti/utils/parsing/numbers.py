"""Parsing and formatting of numbers with decimal commas, thousands separators, currencies and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from duti.utils.arrays import Floats, Ints
from duti.utils.text import INFERENCE_SAMPLE_SIZE, NUMERIC_MISSING_TOKENS, sample_cells, to_stripped_text

MIN_PARSED_FRACTION = 0.8  # of its cells, for a column to count as numbers or dates; the rest are typos

_MINUS = "\N{MINUS SIGN}"
_THOUSANDS_SEPARATORS = " '\N{RIGHT SINGLE QUOTATION MARK}"  # in addition to "," or "."
_CURRENCY = "[$¢£¤¥\u20a0-\u20bf]"
_NUMBER_PARTS = re.compile(
    rf"[-+({_MINUS}]?(?P<prefix>[A-Z]{{0,2}}{_CURRENCY} ?|[A-Z]{{3}} )?[-+{_MINUS}]?"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_THOUSANDS_SEPARATORS}]*\d)?\.?(?:[eE][-+]?\d+)?)-?"
    rf"(?P<suffix> ?(?:%|{_CURRENCY})| (?:°|[^\W\d])[\w/]{{0,7}}\.?)?\)?"
)
_AMBIGUOUS_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # such as 1,234: valid with either decimal mark


def _get_thousands_separators(decimal: str) -> str:
    return _THOUSANDS_SEPARATORS + ",.".replace(decimal, "")


def _build_digits_regex(decimal: str) -> str:
    """Return a regex for an unsigned number without a unit, whose decimal mark is `decimal`."""
    separators = _get_thousands_separators(decimal)
    # Groups of two digits occur in the Indian numbering system.
    grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}"
    return rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


_DIGITS_REGEXES = {decimal: re.compile(_build_digits_regex(decimal)) for decimal in ".,"}


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark and the unit of one column's numbers. A percentage is not scaled: 12% is 12."""

    decimal: str = "."
    prefix: str = ""
    suffix: str = ""

    @property
    def unit(self) -> str:
        return self.prefix.strip() + self.suffix.strip()

    def parse(self, cells: pl.Series) -> tuple[Floats, Ints]:
        """Return the values, with NaN where there is none, and the rows that are neither number nor missing.

        >>> NumberFormat(",", suffix=" €").parse(pl.Series(["1.234,5 €", "n/a", "lots"]))
        (array([1234.5,    nan,    nan]), array([2]))
        """
        if cells.dtype != pl.String or self.decimal == ".":
            floats = cells.cast(pl.Float64, strict=False)
            if floats.null_count() == cells.null_count():
                return floats.to_numpy(), np.zeros(0, int)
        texts = to_stripped_text(cells)
        if texts.str.contains(r"[^\x00-\x7f]").any():
            texts = texts.str.normalize("NFKC").str.replace(_MINUS, "-", literal=True)
        digits = texts
        for affix in filter(None, (self.prefix.strip(), self.suffix.strip())):
            digits = digits.str.replace(rf" ?{re.escape(affix)} ?", "")
        # In accounting notation, (12) and 12- are negative.
        if (digits.str.starts_with("(") | digits.str.ends_with("-")).any():
            digits = digits.str.replace(r"^(?:\((.+)\)|(.+)-)$", "-${1}${2}")
        is_valid = digits.str.contains(rf"^[-+]?(?:{_build_digits_regex(self.decimal)}|(?i:inf|infinity))$")
        separators = list(_get_thousands_separators(self.decimal))
        digits = digits.str.replace_many([*separators, self.decimal], [""] * len(separators) + ["."])
        values = digits.cast(pl.Float64, strict=False).set(~is_valid.fill_null(False), None).to_numpy()
        return values, find_unparsed_rows(texts, values)

    def format(self, values: Floats, column: pl.Series) -> list[str]:
        """Format `values` with the separators and decimals of `column`, adding decimals only where needed.

        >>> NumberFormat(prefix="$").format(np.array([-12345.5]), pl.Series(["$1,200.00", "$3.25"]))
        ['-$12,345.50']
        """
        sample = sample_cells(column)
        separator_regex = re.compile(rf"\d([^\d{self.decimal}eE])\d{{3}}")
        separator = next((match[1] for cell in sample if (match := separator_regex.search(cell))), "")
        min_decimals = min((self._count_decimals(cell) for cell in sample), default=0)
        space = next((character for cell in sample for character in cell if character.isspace()), " ")
        prefix, suffix = self.prefix.replace(" ", space), self.suffix.replace(" ", space)

        def format_value(value: float) -> str:
            integer, _, fraction = np.format_float_positional(abs(value), trim="-").partition(".")
            fraction = fraction.ljust(min_decimals, "0")
            digits = f"{int(integer):,}".replace(",", separator) + (fraction and self.decimal + fraction)
            return f"{'-' if value < 0 else ''}{prefix}{digits}{suffix}"

        return ["" if np.isnan(value) else format_value(value) for value in values]

    def _count_decimals(self, cell: str) -> int:
        return len(match[1]) if (match := re.search(rf"[{self.decimal}](\d+)", cell)) else 0


def infer_number_format(cells: pl.Series, decimal: str | None) -> tuple[NumberFormat, str | None] | None:
    """Return a column's number format and an ambiguous cell, or None if the column is not numeric.

    Cells that determine the decimal mark override `decimal`. If none does, the ambiguous cell is one such as
    "1,234", or None if there is none; without `decimal`, its mark is taken to be the decimal mark.
    """
    if cells.dtype != pl.String:
        return (NumberFormat(), None) if cells.dtype.is_numeric() else None
    if cells.count() and _can_cast_all(cells, pl.Float64() if decimal == "." else pl.Int64()):
        return NumberFormat(), None
    sample = sample_cells(cells)
    matches = _match_numbers(sample)
    distinct_numbers = {match.string for match in matches}
    if not matches or not (
        _meets_parsed_fraction(len(matches), len(sample) - len(matches))
        or _meets_parsed_fraction(len(distinct_numbers), len(set(sample)) - len(distinct_numbers))
    ):
        return None
    # A unit that over a quarter of the numbers have takes precedence over having no unit.
    unit_counts = Counter((match["prefix"] or "", match["suffix"] or "") for match in matches)
    prefix, suffix = max(
        unit_counts, key=lambda unit: (any(unit) and unit_counts[unit] > len(matches) / 4, unit_counts[unit])
    )
    if mark := infer_decimal_mark(sample):
        return NumberFormat(mark, prefix, suffix), None
    # The first sample may have missed the few cells that have a mark.
    sample = sample_cells(cells.filter(cells.str.contains("[.,]")))
    if mark := infer_decimal_mark(sample):
        return NumberFormat(mark, prefix, suffix), None
    ambiguous_cell = next(
        (match.string for match in _match_numbers(sample) if _AMBIGUOUS_DIGITS.fullmatch(match["digits"])),
        None,
    )
    mark = decimal or ("," if "," in (ambiguous_cell or "") else ".")
    return NumberFormat(mark, prefix, suffix), ambiguous_cell


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most common decimal mark among the cells that are valid with only one, or None."""
    valid_marks = map(_find_valid_decimal_marks, _match_numbers(cells))
    mark_counts = Counter(marks[0] for marks in valid_marks if len(marks) == 1)
    return mark_counts.most_common(1)[0][0] if mark_counts else None


def find_unparsed_rows(texts: pl.Series, values: Floats) -> Ints:
    """Return the rows where `values` is NaN, although `texts` is neither null nor a missing token."""
    rows = np.flatnonzero(np.isnan(values))
    is_missing = texts.gather(rows).str.to_lowercase().is_in(list(NUMERIC_MISSING_TOKENS)).fill_null(True)
    return rows[~is_missing.to_numpy()]


def is_mostly_parsed(cells: pl.Series, values: Floats, unparsed_rows: Ints) -> bool:
    """Return whether `MIN_PARSED_FRACTION` of the cells, or of the distinct cells, were parsed.

    Counting distinct cells allows for a few frequent words, such as "pending", among many numbers.
    """
    parsed_values = values[~np.isnan(values)]
    if _meets_parsed_fraction(len(parsed_values), len(unparsed_rows)):
        return True
    return _meets_parsed_fraction(len(np.unique(parsed_values)), cells.gather(unparsed_rows).n_unique())


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in any supported format, with or without a unit."""
    return bool(_match_numbers([cell]))


def parse_plain_number(text: str) -> int | float | str:
    """Parse a decimal literal that has no separators or leading zeros. Return any other `text` unchanged.

    >>> [parse_plain_number(text) for text in ["12", "-0.5", "007", "1,5"]]
    [12, -0.5, '007', '1,5']
    """
    if not (match := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?", text)):
        return text
    return float(text) if match[1] else int(text)


def has_leading_zeros(cells: pl.Series) -> bool:
    """Return whether a column holds codes such as 007, which are identifiers and not quantities."""
    if cells.dtype != pl.String or not all(map(str.isdigit, sample_cells(cells))):
        return False
    return bool(cells.str.contains(r"^\s*0\d").any())


def is_integral(values: Floats) -> bool:
    """Return whether every value is an integer or NaN."""
    return bool((np.isnan(values) | (values == np.round(values))).all())


def _meets_parsed_fraction(parsed_count: int, unparsed_count: int) -> bool:
    return parsed_count >= MIN_PARSED_FRACTION * (parsed_count + unparsed_count)


def _match_numbers(cells: Iterable[str]) -> list[re.Match[str]]:
    """Return a match, with the groups prefix, digits and suffix, for each cell that is a number."""
    matches = (_NUMBER_PARTS.fullmatch(unicodedata.normalize("NFKC", cell)) for cell in cells)
    return [match for match in matches if match and _find_valid_decimal_marks(match)]


def _find_valid_decimal_marks(match: re.Match[str]) -> list[str]:
    """Return the decimal marks with which the digits of `match` are a valid number."""
    return [mark for mark, regex in _DIGITS_REGEXES.items() if regex.fullmatch(match["digits"])]


def _can_cast_all(cells: pl.Series, dtype: pl.DataType) -> bool:
    """Return whether every cell casts to `dtype`. The first cells are tried first, to fail fast."""
    parts = (cells[:INFERENCE_SAMPLE_SIZE], cells)
    return all(part.cast(dtype, strict=False).count() == part.count() for part in parts)
