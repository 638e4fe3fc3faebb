"""Protection against formula injection in CSV files that people open in a spreadsheet."""

from pathlib import Path

import polars as pl

from duti.utils.files import write_atomically

_FORMULA_START = r"^(?:[\t\r]|\s*[-+=@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"  # including full-width forms
_NUMBER = r"^[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?%?$"


def write_escaped_csv(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` to `path` atomically, with formulas escaped."""
    with write_atomically(path) as staged_path, staged_path.open("wb") as file:
        escape_formulas(frame).write_csv(file)


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each cell and column name that a spreadsheet would evaluate as a formula."""
    names = _escape_column(pl.Series(frame.columns, dtype=pl.String))
    return pl.DataFrame(dict(zip(names, map(_escape_column, frame), strict=True)))


def _escape_column(cells: pl.Series) -> pl.Series:
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return cells
    cells = cells.cast(pl.String).alias("")
    if not (is_formula := cells.str.contains(_FORMULA_START)).any():
        return cells
    return ("'" + cells).zip_with(is_formula & ~cells.str.contains(_NUMBER), cells)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Return `cells` without an apostrophe that precedes a formula's first character.

    >>> unescape_formulas(pl.Series(["'-1", "'=a", "'tis"])).to_list()
    ['-1', '=a', "'tis"]
    """
    if cells.dtype != pl.String or not (texts := cells.alias("")).str.starts_with("'").any():
        return cells
    unescaped = texts.str.strip_prefix("'")
    return unescaped.zip_with(unescaped.str.contains(_FORMULA_START), texts)
