"""Inference of whether numeric labels are classes or a regression target."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from duti.data.dataset import Column, Task
from duti.data.labels.feature_statistics import is_ordinal
from duti.io import limits
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.numbers import is_integral
from duti.utils.text import MAX_TYPO_RATIO, clean_text, factorize

MAX_DEFAULT_CLASSES = 20  # so few distinct values are classes unless there is evidence of an order
MAX_ORDINAL_CLASSES = 7  # so few are classes even if ordered, like star ratings
MIN_ROWS_PER_CLASS = 2  # median rows per distinct value: classes repeat, regression targets need not
MIN_CODE_DENSITY = 0.9  # the fraction of the integers in their range that class codes use
MIN_COUNT_AUTOCORRELATION = 0.5  # of adjacent values' log counts; more suggests a smooth distribution


def infer_task(values: Floats, columns: Sequence[Column]) -> tuple[Task, str]:
    """Return the task for the numeric labels `values`, and the reason as a clause such as "has only ..."."""
    is_finite = np.isfinite(values)
    distinct, counts = np.unique(values[is_finite], return_counts=True)
    description = f"{len(distinct):,} distinct numbers"
    if len(distinct) <= 2:
        return "classification", f"has only {description}"
    max_classes = limits.CLASS_LIMIT.maximum if is_integral(distinct) else MAX_DEFAULT_CLASSES
    if np.median(counts) < MIN_ROWS_PER_CLASS or len(distinct) > max_classes:
        return "regression", f"has {description}"
    if len(distinct) <= MAX_ORDINAL_CLASSES:
        return "classification", f"has only {description}"
    ordered = is_ordinal(columns, np.where(is_finite, np.searchsorted(distinct, values), -1))
    if ordered:
        return "regression", f"has {description}, and rows with close values have similar features"
    if ordered is None and _has_smooth_counts(counts):
        return "regression", f"has {description}, and close values are about equally frequent"
    if len(distinct) <= MAX_DEFAULT_CLASSES:
        return "classification", f"has only {description}"
    is_dense_range = distinct[0] in (0, 1) and len(distinct) >= MIN_CODE_DENSITY * distinct[-1]
    if (ordered is False and np.median(counts) > MIN_ROWS_PER_CLASS) or (
        is_dense_range and not _has_smooth_counts(counts)
    ):
        return "classification", f"has {description} that look like codes, in no order"
    return "regression", f"has {description}"


def find_ambiguous_spellings(cells: pl.Series, values: Floats) -> list[str]:
    """Return two frequent spellings of one number, such as 1.1 and 1.10, which suggest classes, or []."""
    if cells.dtype != pl.String or cells.n_unique() > min(
        limits.CLASS_LIMIT.maximum, cells.count() / MIN_ROWS_PER_CLASS
    ):
        return []
    distinct, index = factorize(cells)
    _, first_rows, counts = np.unique(index[index >= 0], return_index=True, return_counts=True)
    numbers = values[index >= 0][first_rows]
    most_frequent: dict[float, int] = {}
    for value_index in np.argsort(-counts, kind="stable"):
        canonical_index = most_frequent.setdefault(numbers[value_index], value_index)
        short, long = sorted(
            (clean_text(distinct[canonical_index]), clean_text(distinct[value_index])), key=len
        )
        if (
            short != long
            and long.startswith(short)
            and long.endswith("0")
            and counts[value_index] >= max(MIN_ROWS_PER_CLASS, MAX_TYPO_RATIO * counts[canonical_index])
        ):
            return [short, long]
    return []


def _has_smooth_counts(counts: Ints) -> bool:
    """Return whether the log `counts` of adjacent values have a high lag-1 autocorrelation."""
    log_counts = np.log(counts) - np.log(counts).mean()
    return bool(
        log_counts[1:] @ log_counts[:-1] > MIN_COUNT_AUTOCORRELATION * (log_counts @ log_counts) + 1e-9
    )
