"""Detection of duplicate rows, which have equal features and therefore one true label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from duti.data.dataset import Column, Dataset
from duti.utils.arrays import Floats, Ints

# If the features' entropy exceeds log(row_count) by this margin, duplicates are unlikely to be coincidental.
MIN_ENTROPY_MARGIN_NATS = 3.0
MAX_COMPARED_ROWS, MAX_COMPARED_COLUMNS = 50_000, 30  # enough to estimate the coincidental duplicates
MIN_DUPLICATE_PAIRS = 30  # needed to estimate how often the labels of duplicates disagree
MIN_DISAGREEMENT_RATE, MAX_DISAGREEMENT_RATE = 1 / 3, 0.9  # the rates that suggest independent labels


def hash_keys(keys: NDArray, seed: int) -> Ints:
    """Return a deterministic pseudorandom 64-bit integer for each of `keys`."""
    return pl.Series(keys).hash(seed).to_numpy()


def can_identify_rows(columns: Sequence[Column], row_count: int) -> bool:
    """Return whether the features have enough entropy to distinguish `row_count` rows.

    The columns' empirical entropies are summed. A text, vector or continuous column is sufficient alone.
    """
    entropy = 0.0
    for column in (column for column in columns if column.predictive):
        if column.kind in ("text", "vector") or entropy > np.log(row_count) + MIN_ENTROPY_MARGIN_NATS:
            return True
        counts = np.unique(column.values, return_counts=True)[1]
        if column.kind == "number" and len(counts) > len(column.values) / 4:
            return True
        entropy -= float(counts @ np.log(counts / counts.sum()) / counts.sum())
    return bool(entropy > np.log(row_count) + MIN_ENTROPY_MARGIN_NATS)


def hash_features(columns: Sequence[Column]) -> Ints:
    """Return one hash per row, equal for rows whose predictive columns are equal."""
    parts = [pl.zeros(columns[0].values.shape[0], eager=True)]
    parts += [_to_hashable_series(column) for column in columns if column.predictive]
    return pl.DataFrame({str(index): part for index, part in enumerate(parts)}).hash_rows().to_numpy()


@dataclass(frozen=True, eq=False)
class DuplicateConflicts:
    """Groups of duplicate rows whose given labels disagree."""

    rows: Ints
    group: Ints  # the group index of each row, from 0
    same_item_probability: float  # that duplicates are one item, rather than equal by coincidence

    @classmethod
    def from_dataset(cls, dataset: Dataset, keys: Ints) -> "DuplicateConflicts":
        """Find the conflicting duplicates in `dataset`. `keys` has the feature hash of each training row."""
        if np.diff(np.sort(keys)).all():  # no duplicates; sorting shows this much faster than hashing
            return cls(np.zeros(0, int), np.zeros(0, int), 0.0)
        table = pl.DataFrame({"key": keys, "label": dataset.given}).with_row_index("row").drop_nans("label")
        duplicates = table.filter(pl.col("key").is_duplicated())
        rows = duplicates.filter(pl.col("label").n_unique().over("key") > 1)["row"].to_numpy().astype(int)
        _, first_indices, group = np.unique(keys[rows], return_index=True, return_inverse=True)
        if not len(rows) or (len(dataset.classes) and _has_independent_labels(duplicates)):
            return cls(rows, group, 0.0)
        coincidence_rate = _estimate_coincidental_duplicates(dataset, rows[first_indices], keys) / (
            len(rows) - len(first_indices)
        )
        # The estimate is rough, so the probability falls to 0 at a coincidence rate of a quarter.
        return cls(rows, group, max(1 - 4 * coincidence_rate, 0))

    def resolve_labels(self, given: Floats, error_probability: Floats) -> tuple[Floats, Floats]:
        """Return, for each of `rows`, the probability that its label is correct and its group's best label.

        Exactly one label in each group is assumed to be correct. With `p_i` the `error_probability` of row i
        and `o_i = sqrt((1 - p_i) / p_i)`, the probability is `o_i / sum_j(o_j / n_j)`, where j runs over the
        group and `n_j` counts the group's rows that have j's label.
        """
        labels, error_probability = given[self.rows], error_probability[self.rows].clip(1e-6, 1 - 1e-6)
        _, label_index, counts = np.unique(
            [self.group, labels], axis=1, return_inverse=True, return_counts=True
        )
        # The odds of competing labels each contain the same prediction. The square root counts it once.
        odds = np.sqrt((1 - error_probability) / error_probability)
        correct_probability = odds / np.bincount(self.group, odds / counts[label_index])[self.group]
        best_labels, order = (
            np.zeros(self.group.max(initial=-1) + 1),
            np.argsort(correct_probability, kind="stable"),
        )
        best_labels[self.group[order]] = labels[order]
        return correct_probability, best_labels[self.group]


def _has_independent_labels(duplicates: pl.DataFrame) -> bool:
    """Return whether duplicates disagree too often for label errors, but no more than unrelated rows.

    Such rows are distinct items. They are equal because a coarse column, such as a zone, determines the
    others.
    """
    differs = duplicates.select((pl.col("label").diff().over("key") != 0).drop_nulls()).to_series().to_numpy()
    class_fractions = duplicates["label"].unique_counts().to_numpy() / len(duplicates)
    return bool(
        len(differs) >= MIN_DUPLICATE_PAIRS
        and MIN_DISAGREEMENT_RATE
        < differs.mean()
        < min(1.2 * (1 - class_fractions @ class_fractions), MAX_DISAGREEMENT_RATE)
    )


def _estimate_coincidental_duplicates(dataset: Dataset, originals: Ints, keys: Ints) -> float:
    """Estimate how many rows equal one of the rows `originals` by coincidence.

    If m rows match in all columns but one, and two random values of that column are equal with probability c,
    the estimate is `m * c / (1 - c)`. The result is the maximum over columns.
    """
    step = dataset.row_count // MAX_COMPARED_ROWS + 1
    rows = np.concatenate([originals, np.arange(0, dataset.row_count, step)])
    is_other = ~np.isin(keys[rows], keys[originals])
    columns = [column.take(rows) for column in dataset.columns if column.predictive]
    hashes = np.array(
        [_to_hashable_series(column).hash(seed).to_numpy() for seed, column in enumerate(columns)]
    )
    row_hashes, expected_count = hashes.sum(axis=0), 0.0
    for column_hashes in hashes[:MAX_COMPARED_COLUMNS]:
        remaining_hashes = row_hashes - column_hashes
        near_match_count = (np.isin(remaining_hashes, remaining_hashes[: len(originals)]) & is_other).sum()
        counts = np.unique(column_hashes[is_other], return_counts=True)[1]
        collision_probability = counts @ (counts - 1) / max(is_other.sum() ** 2, 1)
        expected_count = max(
            expected_count, step * near_match_count * collision_probability / (1 - collision_probability)
        )
    return expected_count


def _to_hashable_series(column: Column) -> pl.Series:
    """Return one scalar per row of `column`. A vector is reduced by a random projection."""
    if column.kind == "vector":
        weights = hash_keys(np.arange(column.values.shape[1]), 0)
        if sparse.issparse(column.values):
            return pl.Series((column.values * (weights / 2**64)).sum(axis=1))
        # Integer arithmetic wraps around without rounding, so equal vectors give equal results.
        return pl.Series(np.einsum("ij,j->i", column.values.view(np.uint32), weights))
    return pl.Series(column.values.tolist() if column.kind == "text" else column.values)
