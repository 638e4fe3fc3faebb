"""Text helpers: converting cells to text, normalizing them for comparison, and formatting messages."""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import polars as pl

from duti.utils.arrays import Ints

# What exports write for a missing value. These are rarely the name of a class.
MISSING_PLACEHOLDERS = frozenset(
    ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", r"\N"]
)
# The lowercase tokens that mean a missing value in a column of numbers or dates.
NUMERIC_MISSING_TOKENS = frozenset(
    [placeholder.lower() for placeholder in MISSING_PLACEHOLDERS]
    + ["-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "n.a.", "nat", "missing", "unknown"]
    + ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
)
MAX_TYPO_RATIO = 0.1  # a variant this rare, relative to the usual spelling, is a typo and not a new value
MIN_UNIQUE_FRACTION = 0.95  # of an identifier column's values; a few duplicates do not make it categorical
MIN_EVIDENCE_ROWS = 20  # in fewer rows, uniqueness or agreement with the label can be a coincidence
INFERENCE_SAMPLE_SIZE = 200  # cells sampled to infer a column's type; the whole column is validated later
MAX_LISTED_ITEMS = 5  # in a message, before "and 12 more"
MAX_QUOTED_CHARACTERS = 60  # of a cell, in a message
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")


def to_text(value: Any) -> str:
    """Format a value: None and NaN as "", an integral float without ".0", and a list or dict as JSON.

    >>> to_text(3.0), to_text(None), to_text([1, 2])
    ('3', '', '[1, 2]')
    """
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def clean_text(text: str) -> str:
    """Normalize whitespace, Unicode forms (NFKC), typographic quotes and dashes, and "1.0" to "1"."""
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION).split())
    return match[1] if (match := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text)) else text


def normalize_text(text: str) -> str:
    """Return `clean_text(text)`, case-folded and without a final period that follows a letter.

    >>> normalize_text(" Cat. "), normalize_text("1.0"), normalize_text("1.10"), normalize_text("007")
    ('cat', '1', '1.10', '007')
    """
    return re.sub(r"(?<=[^\W\d])\.$", "", clean_text(text).casefold())


def to_stripped_text(cells: pl.Series) -> pl.Series:
    """Cast a column to strings without surrounding whitespace. Blank cells become null."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration, pl.Object):
        cells = pl.Series([to_text(value) for value in cells.to_list()], dtype=pl.String)
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(is_blank, None) if (is_blank := cells == "").any() else cells


def factorize(cells: pl.Series) -> tuple[list[Any], Ints]:
    """Return the distinct values in order of appearance, and each row's index among them; -1 for null."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None) + 0.0  # turns -0.0 into 0.0
    elif not (cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Boolean)):
        cells = to_stripped_text(cells)
    encoded = cells.to_arrow().dictionary_encode()
    return encoded.dictionary.to_pylist(), pl.Series(encoded.indices).fill_null(-1).to_numpy()


def sample_cells(cells: pl.Series) -> list[str]:
    """Return an evenly spaced sample of a string column, stripped, without blanks and missing tokens."""
    if cells.has_nulls():
        cells = cells.drop_nulls()
    if len(cells) > INFERENCE_SAMPLE_SIZE:
        cells = cells.gather_every(len(cells) // INFERENCE_SAMPLE_SIZE)
    texts = (cell.strip() for cell in cells.to_list())
    return [text for text in texts if text and text.lower() not in NUMERIC_MISSING_TOKENS]


def is_nearly_unique(distinct_count: int, row_count: int) -> bool:
    """Return whether nearly every row has its own value, in enough rows to rule out a coincidence."""
    return distinct_count >= max(MIN_EVIDENCE_ROWS, MIN_UNIQUE_FRACTION * row_count)


def quote_value(value: Any) -> str:
    """Return `value` in quotes for a message, truncated to `MAX_QUOTED_CHARACTERS`."""
    text = to_text(value)
    return repr(text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "...")


def format_list(items: Iterable[str], max_items: int = MAX_LISTED_ITEMS) -> str:
    """Join `items` as an English list, and count those after the first `max_items`.

    >>> format_list("ab"), format_list("abcd", max_items=2)
    ('a and b', 'a, b and 2 more')
    """
    parts = list(items)
    if len(parts) > max_items:
        parts[max_items:] = [f"{len(parts) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_column_names(names: list[str]) -> str:
    """Return text such as "column 'a'" or "columns 'a' and 'b'"."""
    return f"{'column' if len(names) == 1 else 'columns'} {format_list(map(quote_value, names))}"


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def split_camel_case(name: str) -> str:
    """Return `name` in lower case, with a space at each camelCase boundary."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
