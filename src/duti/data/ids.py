"""Validation of row ids, and lookup of the training rows that another table refers to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.errors import DutiError
from duti.io.options import format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Ints
from duti.utils.text import factorize, format_count, format_list, quote_value, to_stripped_text

INVALID_ID_ADVICE = "Give each row a unique id, or omit the id option to identify rows by position."


@dataclass(frozen=True, eq=False)
class RowIds:
    """The id of each training row."""

    cells: pl.Series  # integers or strings
    name: str | None  # the id column's name; None if the ids are positions
    identifies_source_rows: bool = True  # whether each id is in only one row of the user's own table

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, name: str | None) -> Self:
        """Read the ids in column `name`, or use positions if it is None. Reject missing or repeated ids."""
        if name is None:
            return cls(pl.Series(np.arange(raw_table.row_count)), None)
        cells = to_ids(raw_table.get_column(name))
        if cells.has_nulls():
            raise DutiError(
                f"Column {quote_value(name)} lacks {format_count(cells.null_count(), 'id')}, the first in "
                f"{raw_table.format_location(cells.is_null().arg_true()[0])}. {INVALID_ID_ADVICE}"
            )
        cls._reject_repeated(cells, raw_table, name)
        return cls(cells, name)

    @staticmethod
    def _reject_repeated(cells: pl.Series, raw_table: RawTable, name: str) -> None:
        if cells.n_unique() < len(cells):
            repeated = cells.filter(cells.is_duplicated())[0]
            first, second = (cells == repeated).arg_true()[:2]
            raise DutiError(
                f"The id {quote_value(repeated)} is repeated in column {quote_value(name)}, in "
                f"{raw_table.format_row(first)} and {raw_table.format_location(second)}. {INVALID_ID_ADVICE} "
                "If the rows are votes on items, name the annotator column with "
                f"{format_option('annotator', 'worker')}."
            )

    def compute_groups(self) -> Ints | None:
        """Return `Dataset.groups`, which is None for unique ids."""
        return None

    @property
    def values(self) -> NDArray[Any]:
        return self.cells.to_numpy()

    def find_rows(self, requested: pl.Series) -> Ints:
        """Return the row index of each `requested` id, or -1. An exact match precedes a normalized one."""
        ids, requested = self.cells, to_ids(requested)
        if requested.dtype == pl.String == ids.dtype:
            rows = _find_positions(ids, requested)
            if (rows >= 0).all():
                return rows
            return np.where(rows >= 0, rows, _find_positions(_normalize_ids(ids), _normalize_ids(requested)))
        # An integer id has lost its leading zeros, so 7 matches "007".
        return _find_positions(_to_integers(ids), _to_integers(requested))

    def find_candidates(self, requested: pl.Series) -> Ints:
        """Return every row whose id equals one of `requested`, ignoring case and padding."""
        requested = to_ids(requested).drop_nulls()
        if not len(requested):
            return np.zeros(0, int)
        normalize = _normalize_ids if requested.dtype == pl.String == self.cells.dtype else _to_integers
        matches = normalize(self.cells).is_in(normalize(requested).drop_nulls().implode())
        return np.flatnonzero(matches.fill_null(False).to_numpy())

    def reject_ambiguous(self, unmatched: pl.Series, table_name: str) -> None:
        """Raise DutiError if an id that `find_rows` did not match normalizes to several training ids."""
        if not len(rows := self.find_candidates(unmatched)):
            return
        requested = unmatched[int(RowIds(unmatched, None).find_candidates(self.cells[rows[:1]])[0])]
        candidates = self.cells[self.find_candidates(pl.Series([requested]))].unique(maintain_order=True)
        raise DutiError(
            f"The id {quote_value(requested)} in {table_name} matches the training ids "
            f"{format_list(map(quote_value, candidates))}, apart from case and padding. Write it exactly."
        )

    def describe_row(self, row: int) -> str:
        """Return the name of a training row in messages, such as "id 17" or "row 3"."""
        return f"id {self.cells[row]}" if self.name else f"row {row}"


@dataclass(frozen=True, eq=False)
class GroupIds(RowIds):
    """Ids that the rows of a group share, such as the votes on an item. A lookup returns the first row."""

    identifies_source_rows: bool = False

    @staticmethod
    def _reject_repeated(cells: pl.Series, raw_table: RawTable, name: str) -> None:
        """Accept repeated ids."""

    def compute_groups(self) -> Ints:
        return factorize(self.cells)[1].astype(np.intp)

    def find_rows(self, requested: pl.Series) -> Ints:
        first_rows = self.cells.arg_unique()
        group_indices = RowIds(self.cells[first_rows], self.name).find_rows(requested)
        return np.append(first_rows.to_numpy().astype(int), -1)[group_indices]


def to_ids(cells: pl.Series) -> pl.Series:
    """Convert `cells` to integers if they are integral numbers, and otherwise to stripped strings."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        if (integers := cells.cast(pl.Int64, strict=False)).eq_missing(cells).all():
            return integers
    return cells if cells.dtype.is_integer() else to_stripped_text(cells)


def _normalize_ids(ids: pl.Series) -> pl.Series:
    """Remove incidental differences: case, invisible characters, leading zeros and a final .0.

    >>> _normalize_ids(pl.Series(["007", "7.0", "INV-007", "1.05"])).to_list()
    ['7', '7', 'inv-7', '1.05']
    """
    ids = ids.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s\p{Cf}]", "")
    return ids.str.strip_suffix(".0").str.replace(r"^([^0-9]*)0+([0-9]+)$", "${1}${2}")


def _to_integers(ids: pl.Series) -> pl.Series:
    """Convert `ids` to integers, with null for those that are not integers."""
    return (ids.str.strip_suffix(".0") if ids.dtype == pl.String else ids).cast(pl.Int128, strict=False)


def _find_positions(ids: pl.Series, requested: pl.Series) -> Ints:
    """Return the index in `ids` of each `requested` id, or -1 if it is absent or occurs more than once."""
    rows = ids.is_in(requested.drop_nulls().implode()).fill_null(False).arg_true()
    row_by_id: dict[Any, int] = {}
    for id_, row in zip(ids.gather(rows).to_list(), rows.to_list(), strict=True):
        row_by_id[id_] = -1 if id_ in row_by_id else row
    return np.array([row_by_id.get(id_, -1) for id_ in requested.to_list()], int)
