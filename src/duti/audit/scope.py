"""What an audit covers: the rows of one split or of the table, and the predictions to compare on them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.errors import DutiError
from duti.io.in_memory import is_frame
from duti.io.options import ReadOptions, format_option
from duti.io.paths import is_path
from duti.io.readers import read_table
from duti.io.series import to_series
from duti.utils.arrays import Floats, Mask
from duti.utils.text import factorize, format_count, format_list, quote_value
from duti.utils.validation import check_type

if TYPE_CHECKING:
    from duti.data.table import Table

SPLIT_KEY = "split"  # in `SamplingDesign.details`
PREDICTION_COLUMN = "prediction"
MIN_CLASS_FRACTION = 0.8  # of the predictions; a language model may give a few answers that are no class


def find_split_rows(dataset: Dataset, split: str | None) -> Mask:
    """Return which rows are in the split called `split`, in any letter case; all rows if it is None."""
    check_type("split", split, str | None, "a split's name, such as 'test'")
    if split is None:
        return np.ones(dataset.row_count, bool)
    if not dataset.splits:
        raise DutiError(
            f"The table has no splits, so it has no split {quote_value(split)}. Check it with "
            f"{format_option('split', 'COLUMN')}."
        )
    codes = {_normalize_name(name): code for code, name in enumerate(dataset.splits.names)}
    if _normalize_name(split) not in codes:
        names = format_list(map(quote_value, dataset.splits.names))
        raise DutiError(f"There is no split {quote_value(split)}. The splits are {names}.")
    return dataset.splits.codes == codes[_normalize_name(split)]


def restrict_to_split(dataset: Dataset, split: str | None) -> Dataset:
    """Return `dataset` with labels only in `split`. An audit neither draws nor counts an unlabeled row."""
    given = np.where(find_split_rows(dataset, split), dataset.given, np.nan)
    if np.isnan(given).all():
        raise DutiError(f"Split {quote_value(split)} has no labels to audit. Choose another split.")
    return replace(dataset, given=given)


def check_comparable(table: Table) -> None:
    """Raise DutiError unless each row of `table` has one class or number, which a model can predict."""
    if table.label_type_name != "single":
        raise DutiError(
            f"Models cannot be compared on {table.label_type_name}. Check one class or number a row."
        )


def read_model_predictions(table: Table, models: Any, split: str | None) -> tuple[Table, Floats]:
    """Return `table` with any new classes, and the two `models`' encoded predictions, shape (2, rows).

    They are NaN except in the labeled rows of `split`.
    """
    check_comparable(table)
    if not isinstance(models, tuple | list) or len(models) != 2:
        raise DutiError("compare must be a pair: the predictions of model a, and those of model b.")
    is_in_split = find_split_rows(table.dataset, split)
    is_required = is_in_split & ~np.isnan(table.dataset.given)
    predictions = np.full((2, table.dataset.row_count), np.nan)
    for name, model, encoded in zip("ab", models, predictions, strict=True):
        rows, values = _read_prediction_column(table, model, name, is_in_split)
        table, encoded[rows] = _encode_predictions(table, values)
        if len(missing_rows := np.flatnonzero(is_required & ~np.isfinite(encoded))):
            raise DutiError(
                f"Model {name} has no prediction for {format_count(len(missing_rows), 'row')}: "
                f"{format_list(map(table.ids.describe_row, missing_rows.tolist()))}. "
                "Predict every labeled row of the audited split or table."
            )
        is_class = np.isin(encoded[is_required], table.dataset.given)
        if table.dataset.task == "classification" and is_class.mean() < MIN_CLASS_FRACTION:
            example = table.dataset.decode_labels(encoded[is_required][~is_class][:1])[0]
            raise DutiError(
                f"Model {name} often predicts no class of the table, such as {quote_value(example)}. "
                "Give the classes as the table writes them, not indices or probabilities."
            )
    return table, np.where(is_required, predictions, np.nan)


def _encode_predictions(table: Table, values: pl.Series) -> tuple[Table, Floats]:
    """Return `Table.encode_labels` of `values`, without parsing each of a million cells."""
    if table.dataset.task == "regression" and values.dtype.is_numeric():
        return table, values.cast(pl.Float64).to_numpy()
    distinct, indices = factorize(values)
    table, codes = table.encode_labels(distinct)
    return table, np.append(codes, np.nan)[indices]


def _read_prediction_column(table: Table, model: Any, name: str, is_in_split: Mask) -> tuple[Any, pl.Series]:
    """Return the rows that `model` predicts, and its predictions: by id, or in the order of the rows."""
    if is_path(model) or is_frame(model):
        raw_table = read_table(model, [PREDICTION_COLUMN], ReadOptions(), f"the predictions of model {name}")
        id_column = raw_table.find_column(table.ids.name or "id")
        names = [
            column for column in raw_table.column_names if column not in {id_column, *raw_table.index_columns}
        ]
        column = names[0] if len(names) == 1 else raw_table.require_column(PREDICTION_COLUMN, "to compare")
        values = raw_table.get_column(column)
        if id_column:
            rows = table.ids.find_rows(raw_table.get_column(id_column))
            return rows[rows >= 0], values.filter(rows >= 0)
    elif (array := np.asarray(model, object)).ndim == 1:
        values = to_series(array.tolist())
    else:
        raise DutiError(f"Model {name} must have one predicted label for each row; got shape {array.shape}.")
    for rows in (np.arange(len(is_in_split)), np.flatnonzero(is_in_split)):
        if len(rows) == len(values):
            return rows, values
    counts = " or ".join(f"{count:,}" for count in dict.fromkeys([len(is_in_split), int(is_in_split.sum())]))
    raise DutiError(
        f"Model {name} has {format_count(len(values), 'prediction')}; expected {counts}. Give one for each "
        "row of the table or of the audited split, in order, or a table with their ids."
    )


def _normalize_name(name: str) -> str:
    return "".join(name.lower().split())
