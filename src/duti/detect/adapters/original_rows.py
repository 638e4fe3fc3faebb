"""The user's unencoded rows, in a dataset's order: training rows, then outside trusted rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from operator import getitem
from typing import Any

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from duti.data.columns import vectors
from duti.data.table import Table
from duti.data.trusted import TrustedEntries
from duti.io.in_memory import MATRIX_NAME
from duti.utils.arrays import Ints


@dataclass(frozen=True, eq=False)
class OriginalRows:
    """Maps a dataset's rows to the user's tables. An outside trusted row is not in the training table."""

    table: Table
    train: Any  # the object that the user passed
    ignored_columns: Sequence[str]

    @cached_property
    def entries(self) -> TrustedEntries:
        """The rows of the trusted table, matched to training rows."""
        inputs = self.table.inputs
        return TrustedEntries.from_raw_table(inputs.trusted, inputs.train, self.table.ids, None, [])

    @cached_property
    def outside_entry_indices(self) -> Ints:
        """The index in the trusted table of each row that the dataset holds after its training rows."""
        dataset = self.table.dataset
        outside_entries = np.flatnonzero(self.entries.rows < 0).tolist()
        entry_by_name = {self.entries.describe_entry(entry): entry for entry in outside_entries}
        trusted_rows = zip(dataset.trusted.names, dataset.trusted.rows, strict=True)
        return np.array([entry_by_name[name] for name, row in trusted_rows if row >= dataset.row_count], int)

    def build_row_getter(self) -> Callable[[Ints], Any]:
        """Return a function from dataset row indices to their features, in the container type of `train`.

        A file or an Arrow table gives a pandas frame, or a polars frame if pandas is not installed.
        """
        train, trusted = self.table.inputs.train, self.table.inputs.trusted
        if train.vectors:
            matrix = vectors.to_vector_matrix(train.vectors[MATRIX_NAME], train.name)
            if len(self.outside_entry_indices):
                trusted_matrix = vectors.to_vector_matrix(trusted.vectors[MATRIX_NAME], trusted.name)
                matrix = vectors.stack_rows(matrix, trusted_matrix[self.outside_entry_indices])
            return partial(getitem, matrix)
        frame = self._build_feature_frame()
        if isinstance(self.train, np.ndarray | list | tuple | pl.Series) or is_pandas_series(self.train):
            array = frame.to_numpy()[:, 0] if np.ndim(self.train) == 1 else frame.to_numpy()
            return partial(getitem, array)
        if isinstance(self.train, pl.DataFrame | pl.LazyFrame) or not find_spec("pandas"):
            return partial(getitem, frame)
        pandas_frame = frame.to_pandas()
        if is_pandas_dataframe(self.train):  # restores column labels that are padded or are not strings
            # Labels that were given separately are one more column, the last.
            labels = dict(zip((train.unflattened or train).column_names, self.train.columns, strict=False))
            pandas_frame.columns = [labels.get(name, name) for name in frame.columns]
        return partial(type(pandas_frame).take, pandas_frame)

    def _build_feature_frame(self) -> pl.DataFrame:
        """Return the dataset's rows, without the label, id, index, split and ignored columns.

        Nested columns stay whole, unless one of those is a field within them.
        """
        train, trusted = self.table.inputs.train, self.table.inputs.trusted
        named_columns = [self.table.inputs.label, self.table.schema.id_column, *self.ignored_columns]
        names = [str(name) for name in named_columns if name is not None]
        if train.unflattened and all(map(train.unflattened.find_column, names)):
            train, trusted = train.unflattened, trusted.unflattened or trusted
        excluded_names = {column for name in names for column in train.require_columns(name, "to ignore")}
        splits = self.table.dataset.splits
        excluded_names |= {*train.index_columns, *(splits.columns if splits else ())}
        typed_columns = {column.name: column for column in self.table.dataset.columns}
        columns = {}
        for name in (name for name in train.column_names if name not in excluded_names):
            train_cells, trusted_name = train.frame.get_column(name), trusted.find_column(name)
            trusted_cells = (
                trusted.get_column(trusted_name)[self.outside_entry_indices]
                if trusted_name
                else train_cells.clear(len(self.outside_entry_indices))
            )
            kind = typed_columns[name].kind if name in typed_columns else None
            # A file's cells are strings, which the dataset has already parsed as numbers or dates.
            if kind in ("number", "date") and pl.String in (train_cells.dtype, trusted_cells.dtype):
                values = pl.Series(typed_columns[name].values, nan_to_null=True)
                columns[name] = (values * 1e6).cast(pl.Datetime("us")) if kind == "date" else values
            elif train_cells.dtype.is_numeric() and trusted_cells.dtype.is_float():
                columns[name] = pl.concat([train_cells.cast(pl.Float64), trusted_cells.cast(pl.Float64)])
            else:
                columns[name] = pl.concat([train_cells, trusted_cells.cast(train_cells.dtype, strict=False)])
        return pl.DataFrame(columns)
