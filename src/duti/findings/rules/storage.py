"""Inspection of how the source stores each column, which SQL over that source must allow for."""

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe

from duti.data.columns.categories import find_spellings
from duti.data.dataset import StorageDetails
from duti.data.table import Table
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats
from duti.utils.parsing.dates import find_iso_layouts


def find_storage(table: Table) -> StorageDetails:
    """Return the padded headers, date layouts, numeric types and class spellings of `table`'s source."""
    raw_table, dataset = table.inputs.train, table.dataset
    columns = {column.name: column for column in dataset.columns if column.name in raw_table.column_names}
    numbers = {
        name: column.values[: dataset.row_count]
        for name, column in columns.items()
        if column.kind == "number"
    }
    class_spellings = {}
    if dataset.task == "regression":
        numbers[dataset.label_name] = dataset.given
    elif (cells := raw_table.get_column(dataset.label_name)).dtype == pl.String:
        codes = np.nan_to_num(dataset.given, nan=-1).astype(int)
        class_spellings = find_spellings(cells, tuple(dataset.classes.tolist()), codes)
    # pandas uses NaN for NULL, and exports it as such.
    exports_nan = not any(map(is_pandas_dataframe, (raw_table.original, raw_table.original_features)))
    return StorageDetails(
        padded_names=find_padded_names(raw_table),
        date_layouts={
            name: find_iso_layouts(raw_table.get_column(name))
            for name, column in columns.items()
            if column.kind == "date"
        },
        integer_columns=frozenset(
            name for name in numbers if _is_stored_as_integer(raw_table.get_column(name), numbers[name])
        ),
        non_finite_columns=frozenset(
            name
            for name, values in numbers.items()
            if _has_non_finite(raw_table.get_column(name).filter(np.isnan(values)), exports_nan)
        ),
        class_spellings=class_spellings,
    )


def find_padded_names(raw_table: RawTable) -> dict[str, str]:
    """Map each column name that had whitespace stripped to its original header."""
    headers = [header for header in raw_table.header if isinstance(header, str)]
    first_headers = {header.strip(): header for header in reversed(headers)}
    return {name: header for name, header in first_headers.items() if name != header}


def _is_stored_as_integer(cells: pl.Series, values: Floats) -> bool:
    """Return whether a database would load `cells`, which parse as `values`, into an integer column."""
    if cells.dtype != pl.String:
        return cells.dtype.is_integer()
    return bool((np.rint(values) == values)[~np.isnan(values)].all())


def _has_non_finite(missing_cells: pl.Series, exports_nan: bool) -> bool:
    """Return whether a database would load any of `missing_cells` as NaN or infinity rather than NULL."""
    if not (missing_cells.dtype.is_float() or missing_cells.dtype == pl.String):
        return False
    values = missing_cells.cast(pl.Float64, strict=False)
    return bool(values.is_infinite().any() or (exports_nan and values.is_nan().any()))
