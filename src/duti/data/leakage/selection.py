"""The duplicates to report: one for each leaked evaluation row, and each conflict within a split."""

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.labels.plausibility import LABEL_RELATIVE_TOLERANCE


def select_reported_pairs(
    dataset: Dataset, pairs: pl.DataFrame, compares_near_labels: bool = True
) -> pl.DataFrame:
    """Return at most one of `pairs` for each `row`, with the columns `across_splits` and `labels_conflict`.

    Across splits, `row` is in the later split, and `other` is its closest duplicate in the earliest. Within a
    split, `row` is the later row. Excluded rows are left out. Without `compares_near_labels`, only
    exact duplicates can conflict.
    """
    rows, others, is_exact = (pairs[name].to_numpy() for name in ("row", "other", "exact"))
    split_order = np.zeros(dataset.row_count, int)
    if splits := dataset.splits:
        split_order = np.where(splits.is_evaluation, splits.codes.astype(int), -1)  # training splits are one
    labels = dataset.given.copy()
    verified_rows, verdicts = dataset.verified
    labels[verified_rows] = verdicts
    tolerance = LABEL_RELATIVE_TOLERANCE * (dataset.task == "regression")
    is_conflict = np.abs(labels[rows] - labels[others]) > tolerance * np.abs(labels[others])
    is_conflict &= is_exact | compares_near_labels
    is_across = split_order[rows] > split_order[others]
    # Two measurements of nearly the same item may well differ.
    is_within = (split_order[rows] == split_order[others]) & (rows > others) & (is_exact | (not tolerance))
    is_kept = ~np.isin(rows, dataset.excluded) & ~np.isin(others, dataset.excluded)
    return (
        pairs.with_columns(across_splits=is_across, labels_conflict=is_conflict, order=split_order[others])
        .filter(is_kept & (is_across | (is_within & is_conflict)))
        .sort("order", ~pl.col("exact"), "distance", "other")
        .unique("row", keep="first")
        .sort(~pl.col("across_splits"), ~pl.col("labels_conflict"), "distance", "row")
        .drop("order")
    )
