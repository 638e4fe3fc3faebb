"""Parsing of a `rows` argument: positions or a boolean mask."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_index, is_pandas_series

from duti.data.ids import RowIds
from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.utils.arrays import Ints
from duti.utils.validation import make_argument_error


def parse_rows(rows: Any, raw_table: RawTable, ids: RowIds) -> Ints:
    """Return the positions in `raw_table` that `rows` selects. Raise DutiError if it is ambiguous."""
    row_count = raw_table.row_count
    expected = f"positions from 0 to {row_count - 1:,}, or a boolean mask of length {row_count:,}"
    try:
        array = np.asarray(list(rows) if isinstance(rows, Set | Iterator) else rows)
        array = np.atleast_1d(
            np.array(array.tolist()).squeeze() if array.dtype == object else array.squeeze()
        )
    except ValueError as error:
        raise make_argument_error("rows", rows, expected) from error
    if not array.size:
        return np.zeros(0, int)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise make_argument_error("rows", rows, expected)
    frame = raw_table.original if raw_table.original_features is None else raw_table.original_features
    index = frame.index if is_pandas_dataframe(frame) else None
    if array.dtype == bool:
        if len(array) != row_count:
            raise DutiError(f"rows must be {expected}; got a mask of length {len(array):,}.")
        if is_pandas_series(rows) and index is not None and not rows.index.equals(index):
            raise DutiError(
                "rows is a mask whose index differs from the table's. Reindex it like the table, or pass "
                "rows.to_numpy() if it is in the table's order."
            )
        return np.flatnonzero(array)
    if len(invalid := array[~((array >= 0) & (array < row_count) & (array == np.floor(array)))]):
        raise make_argument_error("rows", invalid[0].item(), expected)
    positions = array.astype(int)
    if len(positions) == row_count > 2 and positions.max() <= 1:
        raise DutiError("rows has a 0 or 1 for every row. If it is a mask, pass rows.astype(bool).")
    # A pandas index or an id column is accepted only if its values equal the positions.
    is_index = is_pandas_index(rows) and index is not None
    row_labels = (
        index if is_index else ids.values if ids.name and getattr(rows, "name", None) == ids.name else None
    )
    if row_labels is not None and list(row_labels[positions]) != positions.tolist():
        raise DutiError(
            f"rows holds {'index labels' if is_index else 'ids'}, which are not the table's positions. "
            "Pass a boolean mask, or positions as a plain list."
        )
    return positions
