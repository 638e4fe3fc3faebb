"""Conversion of data frames and matrices to a `RawTable`."""

import sys
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
import pyarrow as pa
import scipy
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from duti.errors import DutiError
from duti.io.class_labels import read_class_names
from duti.io.raw_table import RawTable, make_unique_names
from duti.io.series import check_not_forked, to_series
from duti.utils.arrays import to_dense
from duti.utils.text import quote_value

# A wider matrix holds pixels or an embedding, whose individual columns explain nothing, so it stays whole.
MAX_SPLIT_COLUMNS = 200
MATRIX_NAME = "x"  # the name of an unsplit matrix; the columns of a split one are x0, x1, ...
# Keys of `DataFrame.attrs`, in which a partition on Dask carries what its files say about it.
CLASS_NAMES_ATTRIBUTE = "duti_class_names"
UNKEYED_COLUMNS_ATTRIBUTE = "duti_unkeyed_columns"  # columns that are not in the files, nor in row keys


def set_attribute(frame: Any, key: str, value: Any) -> Any:
    """Return a shallow copy of the pandas `frame` with `value` in its `attrs`, for `from_frame`."""
    frame = frame.copy(deep=False)
    frame.attrs[key] = value
    return frame


def from_arrow(table: pa.Table, name: str) -> pl.DataFrame:
    """Convert an Arrow table to polars, with unique column names. `name` identifies it in errors."""
    column_names = make_unique_names(table.column_names, name)
    for column_name, cells in zip(column_names, table.columns, strict=True):
        try:
            cells.validate(full="string" in str(cells.type))  # polars does not validate UTF-8
        except pa.ArrowInvalid as error:
            raise DutiError(
                f"Column {quote_value(column_name)} of {name} is not UTF-8 text. Save it as UTF-8."
            ) from error
    return pl.DataFrame(dict(zip(column_names, map(to_series, table.columns), strict=True)))


def is_frame(table: Any) -> bool:
    """Return whether `table` is an eager or lazy data frame of any library that narwhals supports."""
    if is_pandas_dataframe(table):  # narwhals rejects one with duplicate column names
        return True
    return isinstance(nw.from_native(table, pass_through=True), nw.DataFrame | nw.LazyFrame)


def is_hugging_face_dataset(table: Any) -> bool:
    """Return whether `table` is a `Dataset` or a `DatasetDict`, without importing their library."""
    datasets = sys.modules.get("datasets")
    return isinstance(table, tuple(getattr(datasets, name, ()) for name in ("Dataset", "DatasetDict")))


def from_frame(table: Any, name: str) -> RawTable:
    """Convert a polars or pandas frame, a dictionary of columns or an Arrow stream to a `RawTable`."""
    check_not_forked()
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    categorical_columns: frozenset[str] = frozenset()
    if isinstance(table, pl.DataFrame):
        columns = zip(make_unique_names(table.columns, name), table, strict=True)
        frame = pl.DataFrame({column_name: to_series(cells) for column_name, cells in columns})
    elif is_pandas_dataframe(table):
        table = table.copy(deep=False)
        column_names = make_unique_names(table.columns, name)
        arrays = (
            cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells for _, cells in table.items()
        )
        frame = pl.DataFrame(dict(zip(column_names, map(to_series, arrays), strict=True)))
        dtypes = zip(frame.columns, table.dtypes, strict=True)
        categorical_columns = frozenset(column for column, dtype in dtypes if dtype.name == "category")
    elif isinstance(table, dict):
        columns = zip(make_unique_names(table, name), map(to_series, table.values()), strict=True)
        if len(set(map(len, table.values()))) > 1:
            raise DutiError(f"The columns of {name} differ in length. Give each a value for every row.")
        table = frame = pl.DataFrame(dict(columns))
    elif hasattr(table, "__arrow_c_stream__") and not hasattr(table, "dtype"):
        table = pa.table(table)
        frame = from_arrow(table, name)
    else:
        raise DutiError(
            f"Cannot read {name} from a {type(table).__name__}. Give a path or a data frame; "
            "with a matrix, give the labels themselves as `label`, and the trusted rows as (X, y)."
        )
    header = tuple(table.column_names if isinstance(table, pa.Table) else table.columns)
    attributes = table.attrs if is_pandas_dataframe(table) else {}
    class_names, unkeyed = (
        attributes.get(CLASS_NAMES_ATTRIBUTE, {}),
        attributes.get(UNKEYED_COLUMNS_ATTRIBUTE, ()),
    )
    return RawTable(
        name,
        frame,
        original=table,
        categorical_columns=categorical_columns,
        class_names=read_class_names(table.schema) if isinstance(table, pa.Table) else class_names,
        key_overrides={column: frame[column].clear(frame.height) for column in unkeyed},
        header=header,
    )


def from_features_and_labels(
    features: Any, labels: Any, name: str, reference: RawTable | None = None
) -> RawTable:
    """Combine a frame or matrix of `features` and an array of `labels`, which becomes the last column.

    Unnamed columns take their names from `reference`, the training table, if it is given.
    """
    raw_table = from_frame(features, name) if is_frame(features) else _from_matrix(features, name, reference)
    if not (is_pandas_series(labels) or isinstance(labels, pl.Series | pa.ChunkedArray)):
        labels = _to_label_array(labels, name)
    label_cells = to_series(labels)
    row_count = raw_table.vectors[MATRIX_NAME].shape[0] if raw_table.vectors else raw_table.row_count
    if len(label_cells) != row_count:
        raise DutiError(
            f"There are {len(label_cells):,} labels for the {row_count:,} rows of {name}. "
            "Give one label per row."
        )
    label_name = reference.column_names[-1] if reference else "label"
    if label_name in raw_table.column_names:
        label_name = make_unique_names([*raw_table.column_names, label_name], name)[-1]
    frame = pl.DataFrame([*raw_table.frame, label_cells.alias(label_name)])
    return replace(raw_table, frame=frame, original=labels, original_features=raw_table.original)


def to_native_frame(original: Any, frame: pl.DataFrame) -> Any:
    """Convert `frame` to the library of `original`, if that is pandas, Arrow or Hugging Face's."""
    if is_hugging_face_dataset(original):
        return sys.modules["datasets"].Dataset(frame.to_arrow())
    if is_pandas_dataframe(original):
        return frame.to_pandas()
    return frame.to_arrow() if isinstance(original, pa.Table) else frame


def _to_label_array(labels: Any, name: str) -> np.ndarray:
    """Return `labels`, of shape (rows,) or (rows, 1), as an array of shape (rows,)."""
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DutiError(
            f"The labels of {name} have the shape {array.shape}. Give a column name, or one label per row."
        )
    return to_series(array).to_numpy() if isinstance(labels, list | tuple) else array


def _from_matrix(matrix: Any, name: str, reference: RawTable | None) -> RawTable:
    """Convert a feature matrix: to one vector column if it is sparse or wide, otherwise column by column.

    With a `reference`, the matrix must have its width and is converted in the same way.
    """
    if not scipy.sparse.issparse(matrix):
        matrix = np.asarray(matrix, dtype=object if isinstance(matrix, list | tuple) else None)
    if matrix.ndim == 1 and not scipy.sparse.issparse(matrix):
        matrix = matrix[:, None]
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind == "c":
        raise DutiError(
            f"The features of {name} are {matrix.dtype} with the shape {matrix.shape}. "
            "Give a matrix of real values, with a row for each label and at least one column."
        )
    width = matrix.shape[1]
    if reference:
        is_vector = MATRIX_NAME in reference.vectors
        expected_width = (
            reference.vectors[MATRIX_NAME].shape[1] if is_vector else len(reference.column_names) - 1
        )
        if width != expected_width:
            raise DutiError(
                f"There are {width:,} columns in {name} and {expected_width:,} in {reference.name}. "
                "Give both the same columns."
            )
    else:
        is_wide = width > MAX_SPLIT_COLUMNS and matrix.dtype.kind in "biuf"
        is_vector = scipy.sparse.issparse(matrix) or is_wide
    if is_vector:
        return RawTable(name, pl.DataFrame(), {MATRIX_NAME: matrix})
    column_names = reference.column_names[:-1] if reference else [f"{MATRIX_NAME}{j}" for j in range(width)]
    columns = np.ascontiguousarray(to_dense(matrix).T)
    return RawTable(name, pl.DataFrame(dict(zip(column_names, map(to_series, columns), strict=True))))
