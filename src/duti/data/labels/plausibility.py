"""Detection of trusted regression targets that are probably typing errors or in a different unit."""

from collections.abc import Callable, Sequence

import numpy as np

from duti.data.consistency import is_on_different_scale
from duti.data.dataset import Column, Dataset
from duti.data.labels.feature_statistics import (
    compute_ks_p_value,
    has_different_distribution,
    standardize_features,
)
from duti.errors import DutiError
from duti.io.options import format_option
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import to_text

MIN_TABLE_ROWS = 30  # fewer labels say little about their range
RANGE_MARGIN = 0.5  # widths of the labels' range, beyond either end
MIN_CORROBORATING_ROWS = 3  # so many trusted rows that deviate alike point to a bug in the table
MAX_FIT_ROWS = 2000
MAX_CATEGORY_COLUMNS, MAX_CATEGORY_LEVELS = 20, 10
INLIER_QUANTILE = 0.9  # of the absolute residuals
OUTLIER_FACTOR = 3  # times that quantile: about 5 standard deviations of normal noise
LABEL_RELATIVE_TOLERANCE = 1e-3  # two exports of one label may differ by this much
MIN_CONSISTENT_P_VALUE = 0.05  # above it, labels are consistent with a random sample of the table's
MAX_INCONSISTENT_P_VALUE = 0.001  # below it, they clearly are not


def find_implausible_numbers(
    trusted: Floats, rows: Ints, given: Floats, get_columns: Callable[[], Sequence[Column]]
) -> tuple[Mask, Mask]:
    """Return which `trusted` numbers are implausible, and which of those no other entries corroborate.

    A number is implausible if it is far outside the range of `given`, or if it is a keystroke away from its
    row's given label and only the given label fits the features. `rows` is -1 for an outside row.
    """
    implausible, isolated = np.zeros((2, len(trusted)), bool)
    labels = given[~np.isnan(given)]
    if len(labels) < MIN_TABLE_ROWS or not len(trusted) or labels.min() == labels.max():
        return implausible, isolated
    original = np.where(rows < 0, np.nan, given[rows])
    transform: Callable[[Floats], Floats] = np.log if labels.min() > 0 else np.positive
    with np.errstate(all="ignore"):
        for side, limit in ((1, labels.max()), (-1, labels.min())):
            is_out_of_range = side * (trusted - limit) > RANGE_MARGIN * np.ptp(labels)
            if transform is np.log and side < 0:
                is_out_of_range |= np.log(limit / np.abs(trusted)) > RANGE_MARGIN * np.ptp(np.log(labels))
                is_out_of_range &= trusted != 0
            is_out_of_range &= original != limit  # the table may be clipped there
            implausible |= is_out_of_range
            isolated |= is_out_of_range & (
                np.count_nonzero(side * (trusted - limit) > 0) < MIN_CORROBORATING_ROWS
            )

        # Undoing a unit or sign bug moves a label towards the bulk, and a typing error moves it away.
        center = np.median(transform(labels))
        moves_away = ~(np.abs(transform(trusted) - center) <= np.abs(transform(original) - center))
        ratio = trusted / original
        exponent = np.log10(np.abs(ratio))
        rescaled = np.isfinite(exponent) & np.isclose(exponent, exponent.round(), rtol=0, atol=0.01)
        rescaled &= (exponent.round() != 0) | (ratio < 0)
        mistyped = rescaled & moves_away
        for entry in np.flatnonzero(~np.isnan(ratio) & (trusted != original) & ~rescaled):
            mistyped[entry] = _is_transposed(trusted[entry], original[entry])
        if mistyped.any():
            predicted, tolerance = _predict_labels(get_columns(), transform(given), rows[mistyped])
            trusted_error = np.abs(transform(trusted[mistyped]) - predicted)
            given_error = np.abs(transform(original[mistyped]) - predicted)
            mistyped[mistyped] = ~(trusted_error <= tolerance) & (given_error <= tolerance)
    implausible |= mistyped
    for entry in np.flatnonzero(implausible & ~np.isnan(ratio)):
        same_ratio_count = np.isclose(ratio, ratio[entry], rtol=0.03, atol=0).sum()
        isolated[entry] = (isolated[entry] or mistyped[entry]) and same_ratio_count < MIN_CORROBORATING_ROWS
    return implausible, isolated


def _is_transposed(first: float, second: float) -> bool:
    """Return whether two numbers differ by a swap of adjacent digits.

    >>> _is_transposed(2804.0, 8204.0), _is_transposed(2804.0, 4802.0)
    (True, False)
    """
    text, other = to_text(float(first)), to_text(float(second))
    return any(text[:i] + text[i + 1] + text[i] + text[i + 2 :] == other for i in range(len(text) - 1))


def _predict_labels(columns: Sequence[Column], labels: Floats, rows: Ints) -> tuple[Floats, float]:
    """Predict the labels of `rows` by trimmed ridge regression; also return the largest plausible error."""
    labeled_rows = np.flatnonzero(~np.isnan(labels))
    fit_rows = np.r_[rows, labeled_rows[:: len(labeled_rows) // MAX_FIT_ROWS + 1]]
    categories = [column.values[fit_rows] + 1 for column in columns if column.kind == "category"]
    indicators = [
        codes == level
        for codes in categories[:MAX_CATEGORY_COLUMNS]
        for level in np.argsort(-np.bincount(codes))[:MAX_CATEGORY_LEVELS]
    ]
    design = np.array([np.ones(len(fit_rows)), *standardize_features(columns, fit_rows), *indicators]).T
    center = np.median(labels[fit_rows])
    target, predicted = labels[fit_rows] - center, np.zeros(len(fit_rows))
    for _ in range(3):
        errors = np.abs(target - predicted)
        inliers = errors <= OUTLIER_FACTOR * np.quantile(errors, INLIER_QUANTILE)
        gram = design[inliers].T @ design[inliers] + np.eye(design.shape[1])
        predicted = design @ np.linalg.solve(gram, design[inliers].T @ target[inliers])
    tolerance = OUTLIER_FACTOR * np.quantile(np.abs(target - predicted), INLIER_QUANTILE)
    return center + predicted[: len(rows)], float(tolerance)


def check_trusted_unit(dataset: Dataset, changed_rows: Ints) -> None:
    """Raise DutiError if writing `changed_rows` would leave the label column in two units.

    That happens if the trusted labels and the table use different units, whichever is right, and at most half
    of the rows change. A bug in a subset of the table may also change every verified row. It is accepted,
    because then either those rows are atypical or their trusted labels fit the table's distribution.
    """
    if dataset.task != "regression" or len(changed_rows) > np.count_nonzero(~np.isnan(dataset.given)) / 2:
        return
    rows, trusted = dataset.verified
    given = dataset.given[rows]
    is_informative = ~np.isnan(trusted) & ((given != 0) | (trusted != 0))  # zero is zero in most units
    rows, trusted, given = rows[is_informative], trusted[is_informative], given[is_informative]
    if (
        not np.isin(rows, changed_rows).any()
        or np.isclose(trusted, given, rtol=LABEL_RELATIVE_TOLERANCE, atol=0).any()
    ):
        return
    labeled_rows = np.flatnonzero(~np.isnan(dataset.given))
    labels = dataset.given[labeled_rows]
    if is_on_different_scale(labels, trusted) or (
        compute_ks_p_value(trusted, labels) < MAX_INCONSISTENT_P_VALUE
        and compute_ks_p_value(given[~np.isnan(given)], labels) > MIN_CONSISTENT_P_VALUE
        and not has_different_distribution(dataset.columns, rows, labeled_rows)
    ):
        raise DutiError(
            "The trusted labels seem to be in another unit than the training labels: none equals its given "
            f"label, and their median is {np.median(trusted):.4g}, against {np.median(labels):.4g}. Write "
            "them in the table's unit. If the table is wrong, accept the pattern that says so or pass "
            f"{format_option('accept_flagged', True)}; if both are in one unit, verify a row whose label was "
            "right."
        )
