"""Detection of columns that are uninformative or that leak the label."""

import re
from typing import Any

import numpy as np
import scipy

from duti.data.dataset import Column, Task
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import is_integral
from duti.utils.text import MIN_EVIDENCE_ROWS, MIN_UNIQUE_FRACTION, is_nearly_unique, split_camel_case

MIN_REGULAR_STEP_FRACTION = 0.9  # of a row number's steps; below 1 because rows get deleted
PRECHECK_ROWS = 64  # enough to reject most columns before the whole column is sorted
MAX_MISMATCH_FRACTION = 0.001  # of rows in which a copy differs from the label; real features differ more
MIN_IN_RANGE_FRACTION = 0.8  # of the outside trusted rows, within the training range of a real feature
TREND_SEGMENT_COUNT = 12  # segments of the row order over which the label's trend is measured
MIN_TREND_VARIANCE_FRACTION = 0.2  # of the label's variance, which a trend must explain
MAX_JUMP_FRACTION = 0.6  # of a trend's total variation in its two largest steps; more suggests batches

_ID_NAME_PATTERN = re.compile(
    r"(^|[\W_])(id|idx|index|key|uid|row|record|serial|no|nr|unnamed)([\W_\d]|$)|^#$"
)
_TIME_NAME_PATTERN = re.compile(
    r"(^|[\W_])(year|yr|month|week|day|date|hour|time|timestamp|step|t|age)s?([\W_]|$)"
)


def has_value(column: Column) -> Mask:
    """Return a mask of the rows whose value is not missing."""
    if column.kind in ("number", "date"):
        return ~np.isnan(column.values)
    if column.kind == "vector":
        return np.ones(column.values.shape[0], bool)
    return column.values != "" if column.kind == "text" else column.values >= 0


def is_constant(column: Column) -> bool:
    """Return whether all rows are equal. A missing value differs from any other value."""
    values = column.values
    if scipy.sparse.issparse(values):
        return (values.max(axis=0) != values.min(axis=0)).nnz == 0
    if (values[:PRECHECK_ROWS] == values[0]).all() and (values == values[0]).all():
        return True
    return column.kind in ("number", "date") and bool(np.isnan(values[0]) and np.isnan(values).all())


def is_identifier(column: Column) -> bool:
    """Return whether `column` is a category with a different level in nearly every row."""
    return column.kind == "category" and is_nearly_unique(len(column.levels), int(has_value(column).sum()))


def is_row_number(column: Column, given: Floats, task: Task, outside_values: Floats) -> bool:
    """Return whether `column` only numbers the rows, rather than being a real year or time step.

    `outside_values` are the column's values in the outside trusted rows.
    """
    if column.kind not in ("number", "date") or not _is_counter(column):
        return False
    values, name = column.values, split_camel_case(column.name)
    labels = given[np.argsort(values, kind="stable")]
    labels = labels[~np.isnan(labels)]
    if _is_sorted(labels, task) and len(labels) >= MIN_EVIDENCE_ROWS:
        return True
    if column.kind == "date" or _TIME_NAME_PATTERN.search(name):
        return False
    if _ID_NAME_PATTERN.search(name):
        return True
    return not (_is_within_range(outside_values, values) or (task == "regression" and _has_trend(labels)))


def is_label_copy(column: Column, given: Floats, task: Task) -> bool:
    """Return whether `column` is a renamed, rescaled, rounded or binned copy of the `given` labels."""
    if column.kind not in ("number", "category") or (task == "regression" and column.kind != "number"):
        return False
    count_mismatches = _count_order_violations if task == "regression" else _count_class_mismatches
    # A small sample is tested first, which rejects most columns cheaply.
    for rows in (slice(None, None, len(given) // PRECHECK_ROWS + 1), slice(None)):
        labels, subset = given[rows], column.take(rows)
        is_comparable = has_value(subset) & ~np.isnan(labels)
        mismatch_count, support_count = count_mismatches(subset.values[is_comparable], labels[is_comparable])
        if mismatch_count > (MAX_MISMATCH_FRACTION * support_count if rows.step is None else 2):
            return False
    return support_count >= MIN_EVIDENCE_ROWS and is_comparable.mean() >= 0.5 * (~np.isnan(given)).mean()


def _count_class_mismatches(values: Any, labels: Floats) -> tuple[int, int]:
    """Count the rows that violate a one-to-one map of values to classes, and those that repeat a pair."""
    distinct, codes = np.unique(values, return_inverse=True)
    class_count = len(np.unique(labels))
    if len(distinct) > class_count + 2 + MAX_MISMATCH_FRACTION * len(labels):
        return len(labels), 0
    pairs, counts = np.unique(labels * len(distinct) + codes, return_counts=True)
    matched_count = min(
        _sum_group_maxima(groups.astype(int), counts) for groups in np.divmod(pairs, max(len(distinct), 1))
    )
    return len(labels) - matched_count, (
        len(labels) - len(pairs) if min(class_count, len(distinct)) > 1 else 0
    )


def _sum_group_maxima(groups: Ints, counts: Ints) -> int:
    """Return the sum over `groups` of the largest of their `counts`."""
    maxima = np.zeros(groups.max(initial=0) + 1, int)
    np.maximum.at(maxima, groups, counts)
    return int(maxima.sum())


def _count_order_violations(values: Floats, labels: Floats) -> tuple[int, int]:
    """Count the steps that keep `values` from being monotonic in `labels`, and the supporting evidence.

    The evidence is the number of steps in the dominant direction. With no violations and at least two such
    steps, it is the number of rows.
    """
    ordered = values[np.argsort(labels, kind="stable")]
    violation_count, monotonic_count = sorted(
        [int((ordered[1:] < ordered[:-1]).sum()), int((ordered[1:] > ordered[:-1]).sum())]
    )
    return violation_count, (monotonic_count if violation_count else len(values) * (monotonic_count > 1))


def _is_counter(column: Column) -> bool:
    """Return whether the values are nearly unique, and evenly spaced, increasing or named like an id."""
    head = np.sort(column.values[:PRECHECK_ROWS])
    if len(head) < 4 or (head[1:] == head[:-1]).mean() > 0.5:
        return False
    is_integer = column.kind == "number" and is_integral(head)
    if not is_integer and not _has_constant_step(column.values[:PRECHECK_ROWS]):
        return False
    values = column.values[~np.isnan(column.values)]
    distinct = np.unique(values)
    if len(distinct) < MIN_UNIQUE_FRACTION * len(column.values):
        return False
    if not is_integer:
        return _has_constant_step(values)
    in_file_order = len(values) >= MIN_EVIDENCE_ROWS and (values[1:] >= values[:-1]).all()
    return bool(
        _ID_NAME_PATTERN.search(split_camel_case(column.name))
        or in_file_order
        or _has_constant_step(distinct)
    )


def _has_constant_step(values: Floats) -> bool:
    """Return whether nearly all consecutive differences are within 10% of their median."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(values)
        median_step = np.sort(steps)[len(steps) // 2]
        return bool(
            (np.abs(steps - median_step) < 0.1 * abs(median_step)).mean() >= MIN_REGULAR_STEP_FRACTION
        )


def _is_sorted(labels: Floats, task: Task) -> bool:
    """Return whether each class is contiguous or, for regression, `labels` is monotonic."""
    steps = np.sign(np.diff(labels))
    if task == "classification":
        return bool(np.count_nonzero(steps) < len(np.unique(labels)))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_within_range(outside_values: Floats, values: Floats) -> bool:
    """Return whether the outside rows lie in the range of `values`, and are not numbered consecutively."""
    outside_values = np.unique(outside_values[~np.isnan(outside_values)])
    if len(outside_values) < 2 or (len(outside_values) > 2 and np.median(np.diff(outside_values)) == 1):
        return False
    return bool(
        ((np.nanmin(values) <= outside_values) & (outside_values <= np.nanmax(values))).mean()
        >= MIN_IN_RANGE_FRACTION
    )


def _has_trend(labels: Floats) -> bool:
    """Return whether `labels` change gradually along the rows, rather than in jumps or not at all."""
    if len(labels) < TREND_SEGMENT_COUNT:
        return False
    ranks = np.searchsorted(np.sort(labels), labels)
    means = np.array([segment.mean() for segment in np.array_split(ranks, TREND_SEGMENT_COUNT)])
    steps = np.sort(np.abs(np.diff(means)))
    noise_threshold = 2 * TREND_SEGMENT_COUNT / len(labels)
    return bool(
        means.var() > max(MIN_TREND_VARIANCE_FRACTION, min(noise_threshold, 0.7)) * ranks.var()
        and steps[-2:].sum() < MAX_JUMP_FRACTION * steps.sum()
    )
