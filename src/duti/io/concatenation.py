"""One table made of the rows of several, such as shards or splits, and the routing of updates to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.split_names import SPLIT_COLUMN
from duti.utils.arrays import Ints
from duti.utils.text import format_column_names, format_list, quote_value, to_stripped_text


@dataclass(frozen=True, eq=False)
class Concatenation:
    """`raw_table` has the rows of all `parts`, with their columns matched by name."""

    raw_table: RawTable
    parts: Sequence[RawTable]
    column_names: Sequence[dict[str, str]]  # for each part: a column's name in `raw_table` -> its own name

    @classmethod
    def from_tables(cls, parts: Sequence[RawTable], name: str, splits: Sequence[str] = ()) -> Self:
        """Concatenate the decoded `parts`. If their `splits` differ, they become a `split` column."""
        if not parts:
            raise DutiError(f"There are no rows in {name}. Export it again, with its data.")
        column_names = [
            {parts[0].find_column(column) or column: column for column in part.column_names} for part in parts
        ]
        frame = concatenate_frames(
            [
                pl.DataFrame({column: part.get_column(own) for column, own in names.items()})
                for part, names in zip(parts, column_names, strict=True)
            ]
        )
        row_counts = [part.row_count for part in parts]
        notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        notes += _describe_absent_columns(frame.columns, parts, column_names)
        row_numbers = [
            np.arange(part.row_count) if part.row_numbers is None else part.row_numbers for part in parts
        ]
        raw_table = RawTable(
            name,
            frame,
            index_columns=frozenset(column for part in parts for column in part.index_columns),
            class_names={column: names for part in parts for column, names in part.class_names.items()},
            part_starts=dict(
                zip(np.cumsum([0, *row_counts]).tolist(), (p.name for p in parts), strict=False)
            ),
            row_numbers=np.concatenate(row_numbers),
            row_noun=parts[0].row_noun,
            is_semicolon_separated=parts[0].is_semicolon_separated,
            notes=tuple(notes),
            header=parts[0].header,
            is_decoded=True,
        )
        if len(set(splits)) > 1:
            part_indices = np.repeat(np.arange(len(parts)), row_counts)
            raw_table = add_split_column(raw_table, pl.Series(splits).gather(part_indices))
        return cls(raw_table, parts, column_names)

    def split_changes(
        self, updates: Sequence[ColumnUpdate], dropped_rows: Ints
    ) -> Iterator[tuple[RawTable, list[ColumnUpdate], Ints]]:
        """Yield each part with its own updates and dropped rows, which may both be empty."""
        start = 0
        for part, names in zip(self.parts, self.column_names, strict=True):
            end, own_updates = start + part.row_count, []
            for update in updates:
                if not len(indices := np.flatnonzero((update.rows >= start) & (update.rows < end))):
                    continue
                if (name := self.raw_table.column_names[update.column_index]) not in names:
                    raise DutiError(
                        f"Cannot write a label to {part.name}, which has no column {quote_value(name)}. "
                        "Add the column, with empty cells."
                    )
                own_updates.append(
                    replace(
                        update,
                        column_index=part.column_names.index(names[name]),
                        rows=update.rows[indices] - start,
                        values=[update.values[index] for index in indices],
                    )
                )
            yield part, own_updates, dropped_rows[(dropped_rows >= start) & (dropped_rows < end)] - start
            start = end


def add_split_column(raw_table: RawTable, splits: pl.Series | str | None) -> RawTable:
    """Return `raw_table` with each row's split as its last column, unless it has one or `splits` is None."""
    if splits is None or raw_table.find_column(SPLIT_COLUMN):
        return raw_table
    cells = pl.repeat(splits, raw_table.row_count, eager=True) if isinstance(splits, str) else splits
    return replace(raw_table, frame=raw_table.frame.hstack([cells.alias(SPLIT_COLUMN)]))


def concatenate_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack `frames` by column name, with nulls for absent columns. Incompatible types become text."""
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame.columns):
        chunks = [
            frame.get_column(name).alias("") if name in frame else pl.Series().clear(frame.height)
            for frame in frames
        ]
        if len({cells.dtype for cells in chunks}) > 1:
            chunks = _cast_to_common_type(chunks)
        columns[name] = pl.concat(chunks)
    return pl.DataFrame(columns)


def _cast_to_common_type(chunks: Sequence[pl.Series]) -> list[pl.Series]:
    """Cast `chunks` to the supertype of those that have values, or else to text."""
    filled = [cells for cells in chunks if cells.count()] or chunks[:1]
    try:
        dtype = pl.concat([cells.clear().to_frame() for cells in filled], how="vertical_relaxed").dtypes[0]
        if dtype != pl.String and all(cells.dtype.is_nested() == dtype.is_nested() for cells in filled):
            return [
                cells.cast(dtype) if cells.count() else pl.Series(dtype=dtype).clear(len(cells))
                for cells in chunks
            ]
    except pl.exceptions.PolarsError:
        pass
    return [cells if cells.dtype == pl.String else to_stripped_text(cells) for cells in chunks]


def _describe_absent_columns(
    all_names: Sequence[str], parts: Sequence[RawTable], column_names: Sequence[dict[str, str]]
) -> list[str]:
    """Return a note on the parts that have rows but lack some of `all_names`, if there are any."""
    absent = {
        part.name: missing
        for part, names in zip(parts, column_names, strict=True)
        if part.row_count and (missing := [name for name in all_names if name not in names])
    }
    columns = list(dict.fromkeys(name for missing in absent.values() for name in missing))
    return [
        f"Took {format_column_names(columns)} to be empty where absent, in {format_list(absent)}."
    ] * bool(absent)
