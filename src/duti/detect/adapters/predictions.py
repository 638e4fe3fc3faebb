"""A user's precomputed out-of-fold predictions, validated and aligned with the dataset."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from duti.data.columns.column_types import ColumnType
from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.adapters.original_rows import OriginalRows
from duti.errors import DutiError
from duti.io.in_memory import is_frame
from duti.io.options import ReadOptions
from duti.io.paths import is_path
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.utils.arrays import Floats, Ints
from duti.utils.text import format_count, format_list, quote_value

PROBABILITY_SUM_TOLERANCE = 0.05  # allows for probabilities that were written with two decimals
MIN_LABEL_CORRELATION = 0.05  # shuffled predictions agree with the labels less than this
PREFIX_SEPARATORS = "_ :="  # between a prefix and a class name, as in the column name "p_cat"
TABLE_NAME = "the predictions"


class PrecomputedPredictor:
    """A predictor that looks up each row in `predictions`: an array, a data frame or a path."""

    def __init__(self, predictions: Any, original_rows: OriginalRows) -> None:
        dataset = original_rows.table.dataset
        matrix, column_names = _read_predictions(predictions, original_rows)
        matrix = matrix[_align_rows(len(matrix), original_rows)]
        if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
            raise DutiError(
                f"The predictions are missing or infinite in {format_count((~is_finite).sum(), 'row')}, the "
                f"first at position {is_finite.argmin()}. Give every row a prediction, even an unlabeled one."
            )
        if dataset.task == "classification":
            matrix = _align_probabilities(matrix, column_names, original_rows)
        elif matrix.shape[1] != 1:
            raise DutiError(
                f"The predictions have {matrix.shape[1]} columns, and the task is regression. Give one value "
                "per row; if they are class probabilities, set the task to classification."
            )
        self.matrix = matrix
        self.notes: list[str] = []
        if not _agrees_with_labels(matrix, dataset):
            self.notes.append(
                "The predictions agree with the labels no better than chance. Check the order of their rows "
                "and columns."
            )

    def __call__(self, batch: FeatureBatch) -> Floats:
        """Return predictions of shape (outputs, rows)."""
        return self.matrix[batch.rows].T


def _read_predictions(predictions: Any, original_rows: OriginalRows) -> tuple[Floats, list[str]]:
    """Return a matrix of shape (rows, columns), and its column names, which an array lacks."""
    if (is_path(predictions) and Path(predictions).suffix.lower() != ".npy") or is_frame(predictions):
        return _from_table(read_table(predictions, [], ReadOptions(), TABLE_NAME), original_rows)
    try:
        if is_path(predictions):
            predictions = np.lib.format.open_memmap(Path(predictions).expanduser(), mode="r")
        matrix = np.asarray(predictions, float)
    except (OSError, TypeError, ValueError) as error:
        raise DutiError(
            f"Cannot read the predictions: {error}. Give an array of numbers, a data frame or a file; "
            "for classes, give probabilities."
        ) from error
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise DutiError(f"predictions must have shape (rows,) or (rows, classes); got {matrix.shape}.")
    return matrix.reshape(len(matrix), -1), []


def _from_table(raw_table: RawTable, original_rows: OriginalRows) -> tuple[Floats, list[str]]:
    """Return the numbers and column names of a table. An id column orders the rows, outside ones last."""
    ids = original_rows.table.ids
    id_name = ids.name and raw_table.find_column(ids.name)
    # A file that pandas wrote starts with an unnamed index column.
    column_names = [name for name in raw_table.column_names if name not in (id_name, "unnamed 1")]
    columns = [
        ColumnType(name, "number")
        .with_formats_from(raw_table, name, ReadOptions(), [])
        .read_values(raw_table, name, [])
        for name in column_names
    ]
    for name, values in zip(column_names, columns, strict=True):
        if np.isnan(values).all():
            raise DutiError(
                f"Column {quote_value(name)} of {raw_table.name} holds no numbers. Keep only the predicted "
                "values, or each class's probability."
            )
    matrix = np.array(columns).reshape(len(column_names), raw_table.row_count).T
    if id_name:
        rows = ids.find_rows(raw_table.get_column(id_name))
        train_count = original_rows.table.dataset.row_count
        if not np.array_equal(np.sort(rows[rows >= 0]), np.arange(train_count)):
            raise DutiError(
                f"Column {quote_value(id_name)} of {raw_table.name} does not hold each training row's id "
                "once. Correct it, or remove it so that rows are matched by position."
            )
        matrix = matrix[np.argsort(np.where(rows < 0, train_count, rows), kind="stable")]
    return matrix, column_names


def _align_rows(prediction_count: int, original_rows: OriginalRows) -> Ints:
    """Return the index in the predictions of each of the dataset's rows."""
    train = original_rows.table.inputs.train
    description = f"{format_count(prediction_count, 'row')} of predictions"
    advice = " In a CSV file, the first row must name the columns."
    entry_indices = original_rows.entries.align_with_array(prediction_count, train, description, advice)
    return np.r_[np.arange(train.row_count), entry_indices[original_rows.outside_entry_indices]]


def _align_probabilities(matrix: Floats, column_names: list[str], original_rows: OriginalRows) -> Floats:
    """Validate and normalize class probabilities, and return them with a column for each dataset class.

    With two classes, a single column is the probability of the class that it names, or else of the second.
    """
    classes = original_rows.table.dataset.classes
    class_codes = _match_column_names(column_names, original_rows)
    if matrix.shape[1] == 1 and len(classes) == 2:
        positive_code = _sort_class_codes(2, original_rows)[1] if class_codes is None else class_codes[0]
        matrix, class_codes = np.hstack([1 - matrix, matrix]), np.array([1 - positive_code, positive_code])
    if class_codes is None:
        if column_names and column_names != [str(index) for index in range(len(column_names))]:
            raise DutiError(
                f"The columns of the predictions, {format_list(map(quote_value, column_names))}, are not the "
                f"classes {format_list(map(quote_value, classes))}. Name each after its class, or give a "
                "plain array."
            )
        class_codes = _sort_class_codes(matrix.shape[1], original_rows)
    row_sums = matrix.sum(axis=1)
    if (is_invalid := (matrix < 0).any(axis=1) | (np.abs(row_sums - 1) > PROBABILITY_SUM_TOLERANCE)).any():
        raise DutiError(
            f"The predictions at position {is_invalid.argmax()} are not probabilities that sum to 1. "
            "Give the output of `predict_proba`, or pass logits through a softmax."
        )
    probabilities, is_known = np.zeros((len(matrix), len(classes))), class_codes < len(classes)
    probabilities[:, class_codes[is_known]] = matrix[:, is_known] / row_sums[:, None]
    return probabilities


def _match_column_names(column_names: list[str], original_rows: OriginalRows) -> Ints | None:
    """Return the code of the class that each column names, as in "cat" or "p_cat"; None if they name none.

    If every class of the table has a column, the other columns may name classes that no row has.
    """
    codec, first_name = original_rows.table.schema.label_codec, "".join(column_names[:1])
    prefix_ends = (end for end, character in enumerate(first_name, 1) if character in PREFIX_SEPARATORS)
    for prefix in ["", *(first_name[:end] for end in prefix_ends)]:
        if not column_names or not all(name.startswith(prefix) for name in column_names):
            continue
        codes = codec.encode([name.removeprefix(prefix) for name in column_names])[1]
        known_count = (codes < len(codec.classes)).sum()
        if (
            known_count in (len(column_names), len(codec.classes))
            and len(set(codes)) == len(column_names)
            and not np.isnan(codes).any()
        ):
            return codes.astype(int)
    return None


def _sort_class_codes(column_count: int, original_rows: OriginalRows) -> Ints:
    """Return the class codes in scikit-learn's order, one for each of `column_count` unnamed columns.

    The columns may cover either all classes, or only those that occur in the training labels.
    """
    dataset = original_rows.table.dataset
    given_codes = np.unique(dataset.given[~np.isnan(dataset.given)]).astype(int)
    codes = given_codes if column_count == len(given_codes) else np.arange(len(dataset.classes))
    if column_count != len(codes):
        raise DutiError(
            f"The predictions have {format_count(column_count, 'column')}, and there are {len(codes):,} "
            f"classes: {format_list(map(quote_value, dataset.classes))}. Give a probability for each, in "
            "sorted order."
        )
    if dataset.label_name in original_rows.table.inputs.train.class_names:  # in the ClassLabel's order
        return codes
    class_names = dataset.classes[codes]
    sort_as_text = class_names.dtype == object
    if sort_as_text and original_rows.table.inputs.train.path:
        # The program that made the predictions will have read numeric labels in the file as numbers.
        sort_as_text = not all(str(name).lstrip("-").replace(".", "", 1).isdecimal() for name in class_names)
    return codes[np.argsort(class_names.astype(str if sort_as_text else float))]


def _agrees_with_labels(matrix: Floats, dataset: Dataset) -> bool:
    """Return whether the predictions agree with the given labels by more than `MIN_LABEL_CORRELATION`.

    For regression, the measure is Spearman's correlation. For classes, it is mean(lift) / std(lift), where
    a row's lift is the probability of its given class minus the mean probability of that class.
    """
    rows = np.flatnonzero(~np.isnan(dataset.given))
    predicted, given = matrix[rows], dataset.given[rows]
    if dataset.task == "regression":
        return bool(np.ptp(predicted) and spearmanr(predicted[:, 0], given).statistic > MIN_LABEL_CORRELATION)
    lift = predicted[np.arange(len(rows)), given.astype(int)] - predicted.mean(axis=0)[given.astype(int)]
    return bool(lift.mean() > MIN_LABEL_CORRELATION * lift.std())
