"""`FeatureBatch`, the encoded rows that detectors score, and `TrainingSample`, which learners fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from duti.data.dataset import Column
from duti.data.duplicates import hash_keys
from duti.data.features.encoder import FeatureEncoder, FeatureMatrices
from duti.utils.arrays import Floats, Ints, Mask

POSITION_COLUMN = "\0position"  # the column of row positions; the NUL keeps it from clashing with a header

Value = TypeVar("Value")


class _Memo(WeakKeyDictionary[Any, Any]):
    """A cache with weak keys, whose contents are not pickled."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Memo, ()


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """Encoded rows of a dataset. Every array but `table_labels` has one element per row."""

    rows: Ints  # indices into the dataset's columns
    columns: dict[str, Column]  # sorted by name, so that results do not depend on the file's column order
    features: FeatureMatrices
    # The given label. A row without one has its trusted label in a `TrainingSample`, or else a placeholder.
    label: Floats
    is_labeled: Mask  # where `label` is a given label
    duplicate_key: Ints  # equal for duplicate rows
    fold: Ints  # the cross-validation fold
    novelty: Floats  # from 0 for a typical row to 1 for one far from all rows that the learners saw
    table_labels: Floats  # all given labels of the table, in order; empty if the dataset is a subset of it
    _memo: _Memo = field(default_factory=_Memo, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_outside(self) -> Mask:
        """Where a row is an outside trusted row rather than a training row."""
        return np.isnan(self.columns[POSITION_COLUMN].values)

    def take(self, indices: Ints) -> "FeatureBatch":
        """Return the rows at `indices` within this batch."""
        return FeatureBatch(
            self.rows[indices],
            {name: column.take(indices) for name, column in self.columns.items()},
            self.features.take(indices),
            self.label[indices],
            self.is_labeled[indices],
            self.duplicate_key[indices],
            self.fold[indices],
            self.novelty[indices],
            self.table_labels,
        )

    def get_table_labels(self, positions: Ints) -> Floats:
        """Return the given labels at `positions` in the full table, with NaN where unavailable."""
        labels = self.table_labels
        if not len(labels):
            return np.full(positions.shape, np.nan)
        return np.where(
            (positions >= 0) & (positions < len(labels)), labels.take(positions, mode="clip"), np.nan
        )

    def get_or_compute(self, key: Any, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, cached on this batch until `key` is garbage-collected."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]


@dataclass(frozen=True, eq=False)
class TrainingSample(FeatureBatch):
    """Training rows that were sampled independently of their labels, together with the trusted rows."""

    is_sampled: Mask  # false for rows added only as trusted rows, which may be selected by their label
    true_label: Floats  # NaN unless trusted
    confidence: Floats  # 0 unless trusted; the median is 1
    trusted_index: Ints  # index into `Dataset.trusted`, or -1
    classes: tuple[Any, ...]  # empty for regression
    encoder: FeatureEncoder

    @cached_property
    def duplicate_count(self) -> Ints:
        """The number of rows with each row's features and label, which together count as one observation."""
        keys = hash_keys(self.duplicate_key, 0) ^ hash_keys(self.label, 1)
        _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return counts[index]

    @cached_property
    def weight(self) -> Floats:
        """Each given label's weight in the score: 1 / `duplicate_count` if sampled and labeled, else 0."""
        return ((self.is_labeled & self.is_sampled) / self.duplicate_count).astype(np.float32)

    @cached_property
    def has_true_label(self) -> Mask:
        """Where the true label is known."""
        return ~np.isnan(self.true_label)

    @cached_property
    def verified_indices(self) -> Ints:
        """The indices of trusted rows with a given label, including those known only to be wrong."""
        return np.flatnonzero((self.confidence > 0) & self.is_labeled)

    @cached_property
    def outside_indices(self) -> Ints:
        """The indices of trusted rows with a true label but no given label."""
        return np.flatnonzero((self.confidence > 0) & self.has_true_label & ~self.is_labeled)

    @cached_property
    def is_wrong(self) -> Mask:
        """Where a verified row's given label differs from its true label."""
        return (self.confidence > 0) & self.is_labeled & (self.true_label != self.label)

    @cached_property
    def corrected_indices(self) -> Ints:
        """The indices of wrong rows whose true label is known."""
        return np.flatnonzero(self.is_wrong & self.has_true_label)
