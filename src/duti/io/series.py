"""Conversion of any column to a polars series that can be sorted and formatted without crashing polars."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from narwhals.dependencies import is_pandas_series

from duti.errors import DutiError
from duti.io import limits
from duti.utils.text import to_text

MAX_NESTING_DEPTH = 50  # Arrow and polars recurse into lists and records, and crash on deep nesting
MAX_EPOCH_DAYS = 90_000_000  # polars panics when it formats a date past the year 262,000
_EPOCH = date(1970, 1, 1)
_CONVERSION_ERRORS = (pa.ArrowException, pl.exceptions.PolarsError, OverflowError, TypeError, ValueError)


def check_not_forked() -> None:
    """Raise `DutiError` in a process forked from one that has called this. Call it before using polars.

    A forked process inherits polars' thread pool without its threads, so it would deadlock.
    """
    if _get_initial_pid() != os.getpid():
        raise DutiError(
            "This process was forked from one that had already run duti, and polars, which holds the tables, "
            "would hang in it. Start workers with multiprocessing.get_context('spawn') or 'forkserver'."
        )


@cache
def _get_initial_pid() -> int:
    return os.getpid()


def to_series(values: Any) -> pl.Series:
    """Convert a list, or a NumPy, pandas, Arrow or polars column, to a polars series.

    Values of mixed types, or of a type that polars lacks, become strings. If that fails too, the result is
    an all-null binary column, which no model uses.
    """
    check_not_forked()
    if isinstance(values, pl.Series):
        return to_series(values.to_list()) if values.dtype == pl.Object else _cast_out_of_range_dates(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.dtype.isnative:
        return pl.Series(values)
    has_objects = isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype == object)
    if not has_objects or _is_within_nesting_limits(values):
        with suppress(*_CONVERSION_ERRORS):
            return _cast_out_of_range_dates(_convert_through_arrow(values))
        with suppress(*_CONVERSION_ERRORS):
            return _to_text_series(values)
    return pl.Series(dtype=pl.Binary).clear(len(values))


def _convert_through_arrow(values: Any) -> pl.Series:
    """Convert `values` with Arrow's type inference. Raise for types and values on which polars panics."""
    array = values if isinstance(values, pa.ChunkedArray) else _to_arrow_array(values)
    if pa.types.is_dictionary(array.type) and not pa.types.is_large_string(array.type.value_type):
        array = array.cast(array.type.value_type)
    type_name = str(array.type)
    if isinstance(array.type, pa.BaseExtensionType) or "decimal256" in type_name:
        raise TypeError(type_name)
    if pa.types.is_nested(array.type) and ("timestamp[" in type_name or "date32[" in type_name):
        array.to_pylist()  # raises if a date is outside Python's range
    return pl.Series(array)


def _to_arrow_array(values: Any) -> pa.Array:
    """Convert `values` to Arrow. Embeddings are concatenated first; otherwise Arrow triples their memory."""
    # Only object columns are probed: pandas converts any other column to a list in order to iterate.
    has_objects = getattr(values, "dtype", object) == np.dtype(object)
    first: Any = next(iter(values), None) if has_objects else None
    is_vector = isinstance(first, np.ndarray) and first.ndim == 1 and first.dtype.kind == "f"
    if is_vector and len({(getattr(cell, "shape", ()), getattr(cell, "dtype", "")) for cell in values}) == 1:
        offsets = np.arange(len(values) + 1) * len(first)
        return pa.LargeListArray.from_arrays(offsets, np.concatenate(list(values)))
    return pa.array(values, from_pandas=True)


def _to_text_series(values: Any) -> pl.Series:
    if isinstance(values, pa.ChunkedArray):
        values = values.to_pylist()
    elif is_pandas_series(values):
        values = values.astype(object).where(values.notna(), None)
    texts = (to_text(value).encode(errors="replace").decode() or None for value in values)
    return pl.Series(list(texts), dtype=pl.String)


def _cast_out_of_range_dates(cells: pl.Series) -> pl.Series:
    """Cast a date column to strings if a value, such as a database's "infinity", is outside Python's range.

    Dates more than `MAX_EPOCH_DAYS` from 1970 become null.
    """
    if not isinstance(cells.dtype, pl.Date | pl.Datetime):
        return cells
    unit: Any = getattr(cells.dtype, "time_unit", "D")
    days = cells.to_physical() // int(np.timedelta64(1, "D") / np.timedelta64(1, unit))
    if days.is_between((date.min - _EPOCH).days, (date.max - _EPOCH).days).all():
        return cells
    unformattable_rows = (days.cast(pl.Int64).abs() > MAX_EPOCH_DAYS).arg_true()
    return cells.clone().scatter(unformattable_rows, None).cast(pl.String)


def _is_within_nesting_limits(values: Sequence[Any] | np.ndarray) -> bool:
    """Return whether nested values are shallow, with few enough dictionary keys to give each a column."""
    for _ in range(MAX_NESTING_DEPTH):
        if not {dict, list} & set(map(type, values)):
            return True
        records = [value for value in values if type(value) is dict]
        key_count = len(set().union(*records))
        skipped_count = key_count * len(records) - sum(map(len, records))
        if key_count > limits.COLUMN_LIMIT.maximum or skipped_count > limits.SKIPPED_CELLS_LIMIT.maximum:
            return False
        lists = (value for value in values if type(value) is list)
        values = list(chain.from_iterable(chain(map(dict.values, records), lists)))
    return False
