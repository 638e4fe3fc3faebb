"""Several tables of trusted rows as one. Each may have its own format, column names and decimal mark."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from duti.data.columns.vectors import stack_rows, to_vector_matrix
from duti.data.ids import RowIds
from duti.data.labels.codec import reject_ambiguous_decimal
from duti.data.trusted import CONFIDENCE_COLUMN, find_id_column
from duti.io.concatenation import Concatenation
from duti.io.paths import is_path
from duti.io.raw_table import ROW_ID, RawTable
from duti.utils.text import format_list, to_text


def is_table_list(trusted: Any) -> bool:
    """Return whether `trusted` lists several tables, and is neither one table nor a pair (X, y)."""
    return (
        isinstance(trusted, list | tuple)
        and len(trusted) > 0
        and all(is_path(table) or isinstance(table, RawTable) for table in trusted)
    )


def join_trusted_tables(
    tables: Sequence[RawTable], train: RawTable, label_name: str, id_name: str | None, decimal: str | None
) -> RawTable:
    """Return the rows of all `tables`, whose label column is `label_name`, in order."""
    if len(tables) == 1:
        return tables[0]
    has_confidence = any(table.find_column(CONFIDENCE_COLUMN) for table in tables)
    has_mixed_formats = len({(table.decimal_mark, table.is_semicolon_separated) for table in tables}) > 1
    parts = []
    for table in tables:
        id_column = find_id_column(table, train, RowIds(pl.Series(), id_name))
        columns = {cells.name: cells for cells in table.frame}
        if has_mixed_formats:
            names = (name for name in table.column_names if name != id_column)
            columns |= {name: _use_decimal_points(table, name, name == label_name, decimal) for name in names}
        if id_column:
            columns[id_name or ROW_ID] = columns.pop(id_column)
        if has_confidence and not (
            table.find_column(CONFIDENCE_COLUMN) or train.find_column(CONFIDENCE_COLUMN)
        ):
            columns[CONFIDENCE_COLUMN] = pl.Series(np.ones(table.row_count))
        parts.append(replace(table, frame=pl.DataFrame(columns)))
    joined = Concatenation.from_tables(parts, format_list(table.name for table in tables)).raw_table
    vectors = {
        name: reduce(stack_rows, (to_vector_matrix(table.vectors[name], table.name) for table in tables))
        for name in tables[0].vectors
    }
    return replace(
        joined,
        vectors=vectors,
        notes=tuple(note for table in tables for note in table.notes),
        is_semicolon_separated=joined.is_semicolon_separated and not has_mixed_formats,
    )


def _use_decimal_points(table: RawTable, name: str, is_label: bool, decimal: str | None) -> pl.Series:
    """Return the column `name`, with each number that has a decimal comma rewritten with a point."""
    cells = table.get_column(name)
    if not (inferred := table.infer_number_format(cells, table.decimal_mark or decimal)):
        return cells
    number_format, ambiguous_cell = inferred
    if is_label:
        reject_ambiguous_decimal(ambiguous_cell, name, table)
    if number_format.decimal == ".":
        return cells
    texts = (
        text if np.isnan(value) else f"{number_format.prefix}{to_text(value)}{number_format.suffix}"
        for text, value in zip(cells, number_format.parse(cells)[0].tolist(), strict=True)
    )
    return pl.Series(texts, dtype=pl.String)
