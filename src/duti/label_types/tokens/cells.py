"""Columns that hold a sequence in each cell: a list, the text of a list, or text separated by spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.utils.parsing.sequences import replace_members, split_sequence
from duti.utils.text import quote_value, to_stripped_text


@dataclass(frozen=True, eq=False)
class SequenceColumn:
    """The parsed cells of one column."""

    cells: pl.Series
    values: list[list[Any] | None]  # None for an empty cell

    @classmethod
    def from_raw_table(cls, raw_table: RawTable, name: str) -> "SequenceColumn":
        cells = raw_table.get_column(name)
        if isinstance(cells.dtype, pl.List | pl.Array) and not cells.dtype.inner.is_nested():
            return cls(cells, cells.to_list())
        if cells.dtype != pl.String and not cells.dtype.is_integer():
            raise DutiError(
                f"Column {quote_value(name)} of {raw_table.name} must hold a list of tokens or tags for each "
                f"sentence; got {cells.dtype}."
            )
        return cls(cells, [text and split_sequence(text) for text in to_stripped_text(cells)])

    def format_cell(self, row: int, values: Sequence[Any]) -> Any:
        """Return the cell of `row` with `values` as its members, and its other characters unchanged."""
        if self.cells.dtype != pl.String:
            return list(values)
        # An unlabeled sentence has no cell to imitate.
        return replace_members(self.cells[row], values) if self.values[row] else " ".join(map(str, values))
