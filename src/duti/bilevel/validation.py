"""Validation of the arguments of `correction_path`, and their conversion to plain arrays.

A parameter called `name` is the argument's name, for error messages.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from duti.errors import DutiError
from duti.learners.losses import SQUARED_LOSS, HuberLoss, Loss, SoftmaxLoss
from duti.learners.regularized.penalties import RIDGE_PENALTY, Penalty
from duti.utils.arrays import Floats, Ints, Matrix, to_dense

MAX_MAGNITUDE = 1e100  # weighted sums of the squares of larger numbers overflow


def to_finite_array(name: str, values: Any) -> Floats:
    """Return `values` as a float64 array, rejecting missing, infinite and extremely large values."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("got complex numbers")
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DutiError(
            f"{name} must hold real numbers ({error}). Encode it first; for classes, use loss='softmax'."
        ) from error
    if array.size and not -MAX_MAGNITUDE < array.min() <= array.max() < MAX_MAGNITUDE:
        raise DutiError(
            f"{name} has values that are missing, infinite or beyond {MAX_MAGNITUDE:g} in magnitude. "
            "Fill, drop or rescale them."
        )
    return array


def validate_features(X: Any, X_trusted: Any) -> tuple[Matrix, Matrix]:
    """Return both feature matrices as dense arrays, or both as CSR if `X` is sparse."""
    points = _to_feature_matrix("X", X)
    if points.shape[0] < 2 or points.shape[1] < 1:
        raise DutiError(f"X has shape {points.shape}. Give at least two rows and one column.")
    trusted_points = points[:0] if X_trusted is None else _to_feature_matrix("X_trusted", X_trusted)
    if trusted_points.shape[0] == 0:
        return points, points[:0]
    if trusted_points.shape[1] != points.shape[1]:
        raise DutiError(
            f"X has {points.shape[1]} columns and X_trusted has {trusted_points.shape[1]}. "
            "Give both the same features."
        )
    return points, sparse.csr_array(trusted_points) if sparse.issparse(points) else to_dense(trusted_points)


def _to_feature_matrix(name: str, values: Any) -> Matrix:
    """Return `values` as a finite dense or CSR matrix. A 1-D array becomes one column."""
    if sparse.issparse(values):
        matrix = sparse.csr_array(values)
        entries = to_finite_array(name, matrix.data)
        matrix = sparse.csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)
    else:
        matrix = to_finite_array(name, values)
    if matrix.ndim not in (1, 2):
        raise DutiError(f"{name} has shape {matrix.shape}. Give an array of shape (rows, features).")
    return matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix


def validate_labels(name: str, values: Any, row_count: int) -> np.ndarray:
    """Return `values` as an array of shape (row_count,), without converting the labels."""
    # Without dtype=object, NumPy would convert a list of strings and numbers, or strings and NaN, to strings.
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
    if values is None:
        array = np.empty(0)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise DutiError(
            f"{name} has shape {array.shape} for {row_count} rows of features. Give one label for each row."
        )
    return array.ravel()


def encode_classes(y: np.ndarray, y_trusted: np.ndarray, intercept: bool) -> tuple[np.ndarray, Ints, Ints]:
    """Return the sorted classes, and `y` and `y_trusted` as indices into them."""
    given_labels, trusted_labels = y.tolist(), y_trusted.tolist()
    try:
        given_classes = set(given_labels)
        all_classes = given_classes | set(trusted_labels)
        if any(label is None or label != label for label in all_classes):
            raise DutiError("Some labels are missing in y or y_trusted. Drop those rows, or label them.")
        classes = sorted(all_classes)
    except TypeError as error:
        raise DutiError(
            f"The labels cannot be compared ({error}). Give y and y_trusted one type, with none missing."
        ) from error
    if len(classes) < 2:
        raise DutiError(f"Every label is {classes[0]!r}. Give rows of at least two classes.")
    if intercept and all_classes != given_classes:
        raise DutiError(
            f"Class {min(all_classes - given_classes)!r} is in y_trusted but not in y, so its intercept is "
            "infinite. Check its spelling, or pass intercept=False."
        )
    index_by_label = {label: index for index, label in enumerate(classes)}
    given_indices, trusted_indices = (
        np.array([index_by_label[label] for label in labels], dtype=int)
        for labels in (given_labels, trusted_labels)
    )
    return np.array(classes), given_indices, trusted_indices


def check_label_range(loss: Loss, *label_arrays: Floats) -> None:
    """Raise `DutiError` if any label is outside the optional `loss.label_range`."""
    low, high = getattr(loss, "label_range", (-np.inf, np.inf))
    if any(((labels < low) | (labels > high)).any() for labels in label_arrays):
        raise DutiError(
            f"Some labels are outside the loss's range, label_range=({low}, {high}). "
            "Drop them, or use another loss."
        )


def resolve_loss(loss: Any, huber_delta: Any) -> Loss | None:
    """Return the `Loss` for these arguments, or None for a Huber loss whose threshold is yet to be chosen."""
    threshold = validate_positive("huber_delta", huber_delta)
    if isinstance(loss, str) and loss == "huber":
        return None if threshold is None else HuberLoss(threshold)
    if threshold is not None:
        raise DutiError(
            f"huber_delta is {huber_delta!r}, but loss is {loss!r}. Pass loss='huber', or omit huber_delta."
        )
    if isinstance(loss, str) and loss in ("squared", "softmax"):
        return SQUARED_LOSS if loss == "squared" else SoftmaxLoss()
    if isinstance(loss, type) or not isinstance(loss, Loss):
        raise DutiError(
            f"Unknown loss {loss!r}. Give 'squared', 'huber', 'softmax', or an object with the methods "
            "value, slope, curvature, label_slope and coupling."
        )
    return loss


def resolve_penalty(penalty: Any) -> Penalty:
    """Return `penalty`, or the ridge penalty if it is None."""
    if penalty is not None and (isinstance(penalty, type) or not isinstance(penalty, Penalty)):
        raise DutiError(
            f"Unknown penalty {penalty!r}. Give an object with the methods gradient and curvature."
        )
    return RIDGE_PENALTY if penalty is None else penalty


def is_rbf(kernel: Any) -> bool:
    """Return True for "rbf" and False for "linear"; reject any other `kernel`."""
    if not isinstance(kernel, str) or kernel not in ("rbf", "linear"):
        raise DutiError(f"Unknown kernel {kernel!r}. Give 'rbf' or 'linear'.")
    return kernel == "rbf"


def validate_positive(name: str, value: Any) -> float | None:
    """Return `value` as a positive, finite float, or None if it is None."""
    if value is not None and not (
        isinstance(value, Real) and 1 / MAX_MAGNITUDE < float(value) < MAX_MAGNITUDE
    ):
        raise DutiError(
            f"{name} is {value!r}. Give a positive, finite number, or None to choose it from the data."
        )
    return None if value is None else float(value)


def validate_confidence(confidence: Any, trusted_count: int) -> Floats:
    """Return the non-negative `confidence`, broadcast to shape (trusted_count,)."""
    values = to_finite_array("confidence", confidence)
    if values.shape not in ((), (trusted_count,)) or (values < 0).any():
        raise DutiError(
            f"confidence is negative or has the wrong shape, {values.shape}. "
            f"Give one number of at least 0, or one for each of the {trusted_count} trusted rows."
        )
    return np.broadcast_to(values, trusted_count)


def validate_budget(budget: Any, row_count: int) -> int:
    """Return `budget`, capped at `row_count`, which is also the default."""
    if budget is not None and not (isinstance(budget, Integral) and int(budget) >= 1):
        raise DutiError(f"budget is {budget!r}. Give an integer of at least 1, or None for no limit.")
    return row_count if budget is None else min(int(budget), row_count)


def check_seed(seed: Any) -> None:
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise DutiError(f"seed is {seed!r}. Give an integer of at least 0.")


def validate_gammas(gammas: Any) -> Floats | None:
    """Return `gammas` as a non-empty, non-negative 1-D array, or None if it is None."""
    if gammas is None:
        return None
    values = np.atleast_1d(to_finite_array("gammas", gammas))
    if values.ndim != 1 or not values.size or (values < 0).any():
        raise DutiError("gammas is empty, nested or negative. Give a list of numbers of at least 0, or None.")
    return values
