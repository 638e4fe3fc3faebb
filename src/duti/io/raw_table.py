"""A table as it was read, before type inference, and the updates that can be written back to it."""

import difflib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from duti.errors import DutiError
from duti.io import limits
from duti.io.series import check_not_forked
from duti.utils.arrays import Ints, Matrix
from duti.utils.parsing.numbers import NumberFormat, infer_decimal_mark, infer_number_format
from duti.utils.text import format_list, normalize_text, quote_value

if TYPE_CHECKING:
    from duti.io.sources.base import Source

ROW_ID = "row_id"  # the column of a trusted table that holds a training row's id, or else its position
# The top left block of a table that is sampled to infer its decimal mark.
DECIMAL_SAMPLE_ROWS = 30
DECIMAL_SAMPLE_COLUMNS = 100
MAX_LISTED_COLUMNS = 12  # in the error for an unknown column name

FieldPath = tuple[str | int, ...]  # the keys and list indices that lead to a field within a cell


@dataclass(frozen=True, eq=False)
class ColumnUpdate:
    """New cells for one column of `RawTable.frame`: `values[i]` goes to `rows[i]`, and None clears a cell."""

    column_index: int
    rows: Ints
    values: list[Any]
    field_path: FieldPath = ()  # if not empty, `values` replace this field of each cell
    id_column: str | None = None  # identifies the rows where their positions do not, as in a database


# Called as (output_path, updates, dropped_rows). Each update names a different field, and no dropped row.
TableWriter = Callable[[Path, Sequence[ColumnUpdate], Ints], None]


@dataclass(frozen=True, eq=False)
class RawTable:
    """The cells of a file or an in-memory table, with what is needed to cite them and to write them back.

    Attributes
    ----------
    name : str
        What messages call the table.
    frame : polars.DataFrame
        The cells, under unique column names. Those of a delimited file are all strings.
    vectors : mapping of str to matrix
        Features that were passed as a matrix and are not split into columns.
    original : object
        For an in-memory table, the user's object that holds the labels.
    original_features : object
        The user's data frame of features, if the labels were passed separately.
    categorical_columns : frozenset of str
        Columns with the pandas category dtype.
    class_names : mapping of str to tuple of str
        The declared classes of each Hugging Face `ClassLabel` column, in the order of their codes.
    json_columns : frozenset of str
        Columns of objects that have no common type, and are therefore held as JSON text.
    default_id : str
        The column that identifies a row unless the user names one, such as a primary key.
    index_columns : frozenset of str
        Columns that store a pandas index. They may be the id, but are never features.
    key_overrides : mapping of str to polars.Series
        For each of these columns, the cells from which row keys are computed instead of those in `frame`.
    source : Source
        What read the table from a path or a URL. None for an in-memory table.
    path, file_stamp : Path, (int, int)
        The file, and its size and modification time when it was read.
    write_updated_copy : TableWriter
        Writes a copy of the file with cells updated and rows dropped. None if there is no file to copy.
    build_updated_copy : callable
        Returns an in-memory copy, given (updates, dropped_rows). See `build_updated_table` for the default.
    unflattened : RawTable
        This table before its nested fields became columns. None if it has none.
    is_decoded : bool
        Whether the table has been through `decode_table`.
    part_starts : mapping of int to str
        For a table of several shards or splits, the name of each by the position of its first row.
    row_numbers : ndarray of shape (row_count,)
        The 1-based number of each row in its file.
    row_noun : str
        What messages call a row, such as "record" or "task".
    is_semicolon_separated : bool
        Weak evidence that the decimal mark is a comma.
    notes : tuple of str
        The reader's assumptions, for the user.
    header : tuple
        The column names as written, including padding. Empty if unknown.
    """

    name: str
    frame: pl.DataFrame
    vectors: Mapping[str, Matrix] = field(default_factory=dict)
    original: Any = None
    original_features: Any = None
    categorical_columns: frozenset[str] = frozenset()
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    json_columns: frozenset[str] = frozenset()
    default_id: str | None = None
    index_columns: frozenset[str] = frozenset()
    key_overrides: Mapping[str, pl.Series] = field(default_factory=dict)
    source: "Source | None" = None
    path: Path | None = None
    file_stamp: tuple[int, int] | None = None
    write_updated_copy: TableWriter | None = None
    build_updated_copy: Callable[[Sequence[ColumnUpdate], Ints], Any] | None = None
    unflattened: "RawTable | None" = None
    is_decoded: bool = False
    part_starts: Mapping[int, str] = field(default_factory=dict)
    row_numbers: Ints | None = None
    row_noun: str = "row"
    is_semicolon_separated: bool = False
    notes: tuple[str, ...] = ()
    header: tuple[Any, ...] = ()

    @property
    def row_count(self) -> int:
        return self.frame.height

    @cached_property
    def column_names(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.column_names:
            names.setdefault(normalize_column_name(name), []).append(name)
        return names

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark inferred from a sample of all columns, or None if no cell determines it."""
        sample = self.frame[:DECIMAL_SAMPLE_ROWS, :DECIMAL_SAMPLE_COLUMNS]
        text_columns = (cells.to_list() for cells in sample if cells.dtype == pl.String)
        return infer_decimal_mark(cell.strip() for cells in text_columns for cell in cells if cell)

    def infer_number_format(
        self, cells: pl.Series, decimal: str | None
    ) -> tuple[NumberFormat, str | None] | None:
        """Return the number format of `cells` and an ambiguous cell, or None if they are not numbers.

        The ambiguous cell is None if `decimal` is given. It is also None for a cell such as "1.234" in a
        file without semicolons, where the point is by convention the decimal mark.
        """
        inferred = infer_number_format(cells, decimal or (None if self.is_semicolon_separated else "."))
        if inferred is None:
            return None
        number_format, ambiguous_cell = inferred
        if ambiguous_cell and (decimal or not (self.is_semicolon_separated or "," in ambiguous_cell)):
            return number_format, None
        return inferred

    def get_column(self, name: str) -> pl.Series:
        """Return a column as an unnamed series: categories as strings, times and durations as seconds."""
        check_not_forked()
        # Unnamed, because polars interprets names such as "*" as patterns.
        cells = self.frame.get_column(name).alias("")
        if isinstance(cells.dtype, pl.Categorical | pl.Enum | pl.Null):
            return cells.cast(pl.String)
        if isinstance(cells.dtype, pl.Time | pl.Duration):
            return cells.cast(pl.Duration("us"), strict=False).to_physical() / 1e6
        return cells

    def replace_column(self, name: str, cells: pl.Series) -> "RawTable":
        """Return this table with `cells` in the column `name`. Row keys still use the cells as read."""
        frame = self.frame.clone().replace_column(self.column_names.index(name), cells.alias(name))
        key_overrides = {name: self.frame.get_column(name), **self.key_overrides}
        return replace(self, frame=frame, key_overrides=key_overrides)

    def find_column(self, name: str) -> str | None:
        """Return the column named `name`, else the only one that matches up to case and spacing, or None."""
        matches = self._columns_by_normalized_name.get(normalize_column_name(name), [])
        return name if name in matches else matches[0] if len(matches) == 1 else None

    def find_fields(self, name: str) -> list[str]:
        """Return the columns that were flattened out of the object `name`, such as "meta.a" for "meta"."""
        if self.find_column(name) and not (self.unflattened or self.part_starts):
            return []  # in a flat table, "x.1" is no field of "x"
        prefix = f"{normalize_column_name(name)}."
        return [column for column in self.column_names if normalize_column_name(column).startswith(prefix)]

    def require_columns(self, name: str, role: str) -> list[str]:
        """Return the column `name` and its nested fields, or raise `DutiError` if there is neither."""
        fields = self.find_fields(name)
        return fields if fields and not self.find_column(name) else [self.require_column(name, role), *fields]

    def require_column(self, name: str, role: str) -> str:
        """Return `find_column(name)`, or raise `DutiError` if the column is missing or duplicated.

        `role` continues the error message, for example "to take the ids from".
        """
        column_name = self.find_column(name)
        if column_name and f"{column_name} (2)" in self.column_names:
            raise DutiError(
                f"Two columns of {self.name} are named {quote_value(column_name)}. Rename or remove one."
            )
        if column_name is not None:
            return column_name
        columns = self._columns_by_normalized_name
        close_matches = difflib.get_close_matches(normalize_column_name(name), columns, n=1)
        remedy = (
            f"Did you mean {quote_value(columns[close_matches[0]][0])}?"
            if close_matches
            else f"Choose among {format_list(map(quote_value, self.column_names), MAX_LISTED_COLUMNS)}."
        )
        raise DutiError(f"There is no column {quote_value(name)} in {self.name} {role}. {remedy}")

    def format_row(self, row: int) -> str:
        """Return text such as "row 7": the 1-based number in a file, or the 0-based position in memory."""
        return f"{self.row_noun} {row if self.row_numbers is None else self.row_numbers[row]}"

    def format_location(self, row: int) -> str:
        """Return text such as "row 7 of train.csv"."""
        starts = list(self.part_starts)
        name = self.part_starts[starts[bisect_right(starts, row) - 1]] if starts else self.name
        return f"{self.format_row(row)} of {name}"


def normalize_column_name(name: str) -> str:
    """Return the form in which column names are compared: `normalize_text`, with underscores as spaces."""
    return normalize_text(name.replace("_", " "))


def make_unique_names(header: Iterable[Any], table_name: str) -> list[str]:
    """Return a stripped, non-empty and unique name for each cell of `header`.

    >>> make_unique_names([" a ", None, "a"], "the table")
    ['a', 'unnamed 2', 'a (2)']
    """
    stripped_names = [("" if name is None else str(name)).strip() for name in header]
    limits.COLUMN_LIMIT.check(len(stripped_names), f"The width of {table_name}")
    duplicate_counts: Counter[str] = Counter()
    unique_names: dict[str, None] = {}
    for position, stripped_name in enumerate(stripped_names, 1):
        name = stem = stripped_name or f"unnamed {position}"
        while name in unique_names:
            duplicate_counts[stem] += 1
            name = f"{stem} ({duplicate_counts[stem] + 1})"
        unique_names[name] = None
    return list(unique_names)
