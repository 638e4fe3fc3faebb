"""Conditions, regions, and the interface of the scanners that propose conditions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from duti.data.dataset import Column, Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Ints, Mask, Matrix


class Condition:
    """A predicate on rows. Subclasses are frozen dataclasses, equal when they select the same rows."""

    log_prior: float
    columns: tuple[str, ...]  # that it tests or, for a boundary, that best describe it
    is_slow_to_fit = False

    @property
    def axis(self) -> object:
        """A key for what the condition constrains. A region has at most one condition with each key."""
        return type(self), self.columns

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        """Return which rows of `batch` satisfy the condition."""
        raise NotImplementedError

    def describe(self) -> str:
        """Return a clause for a pattern's sentence, such as "shop is 'b'"."""
        raise NotImplementedError

    def to_sql(self, dataset: Dataset) -> str | None:
        """Return a SQL predicate that is safe to join with AND, or None if SQL cannot express it."""
        return None

    def compute_benign_log_odds(self, sample: TrainingSample) -> float:
        """Return its term in the log odds that its rows differ for a real reason."""
        return 0.0

    def compute_membership(self, batch: FeatureBatch) -> Floats:
        """Return each row's probability of satisfying the condition, given the uncertainty of its edges."""
        return self.compute_mask(batch).astype(np.float32)

    def compute_outside_membership(self, batch: FeatureBatch) -> Floats:
        """Return the same probability for trusted rows from outside the training table.

        They lack metadata such as the annotator, so a condition on it gives the mean over the labeled rows.
        """
        membership = self.compute_membership(batch)
        if has_metadata_column(self.columns, batch):
            return np.full_like(membership, membership[batch.is_labeled].mean())
        return membership

    def find_rows_near_edge(self, columns: dict[str, Column]) -> Ints:
        """Return the indices of the rows of `columns` that could locate an edge more precisely."""
        return np.zeros(0, int)

    def fit_edges(self, sample: TrainingSample, scores: Floats) -> "Condition":
        """Return this condition with its edges fitted to the row scores `scores`, of shape (rows,)."""
        return self


@dataclass(frozen=True)
class Region:
    """The rows that satisfy every condition. With no conditions, it is the whole table."""

    conditions: frozenset[Condition] = frozenset()

    @cached_property
    def sorted_conditions(self) -> list[Condition]:
        """The conditions in a deterministic order, with those on a single column first."""
        return sorted(
            self.conditions, key=lambda condition: (len(condition.columns) != 1, condition.describe())
        )

    def __str__(self) -> str:
        clauses = " and ".join(condition.describe() for condition in self.sorted_conditions)
        return f"Where {clauses}" if clauses else "Across the table"

    def to_sql(self, dataset: Dataset) -> str | None:
        """Return a SQL predicate, or None if SQL cannot express one of the conditions."""
        clauses = [condition.to_sql(dataset) for condition in self.sorted_conditions]
        return None if None in clauses else " AND ".join(map(str, clauses)) or "TRUE"

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        """Return which rows of `batch` are in the region."""
        mask = np.ones(len(batch), bool)
        for condition in self.conditions:
            mask &= batch.get_or_compute(condition, lambda: condition.compute_mask(batch))  # noqa: B023
        return mask

    def compute_membership(self, batch: FeatureBatch) -> Floats:
        """Return each row's probability of being in the region."""
        factors = (condition.compute_membership(batch) for condition in self.sorted_conditions)
        return np.prod([np.ones(len(batch), np.float32), *factors], axis=0)

    def compute_outside_membership(self, batch: FeatureBatch) -> Floats:
        """Return the same probability for trusted rows from outside the training table."""
        factors = (condition.compute_outside_membership(batch) for condition in self.sorted_conditions)
        return np.prod([np.ones(len(batch), np.float32), *factors], axis=0)

    def with_condition(self, condition: Condition) -> "Region":
        """Return the region with `condition`, which replaces any condition on the same axis."""
        others = (other for other in self.conditions if other.axis != condition.axis)
        return Region(frozenset([condition, *others]))

    def drop_condition(self, condition: Condition) -> "Region":
        return Region(self.conditions - {condition})

    @property
    def columns(self) -> tuple[str, ...]:
        names = (name for condition in self.sorted_conditions for name in condition.columns)
        return tuple(dict.fromkeys(names))

    @cached_property
    def log_prior(self) -> float:
        conjunction_log_prior = PRIORS.condition_log_prior * max(len(self.conditions) - 1, 0)
        # Sorted, so that the rounding of the sum does not depend on the set's order.
        return sum(sorted(condition.log_prior for condition in self.conditions)) + conjunction_log_prior

    def compute_benign_log_odds(self, sample: TrainingSample) -> float:
        """Return the prior log odds that the region differs for a real reason, and not by label errors."""
        if not self.conditions:
            return PRIORS.benign_table_log_odds
        is_metadata = has_metadata_column(self.columns, sample)
        log_odds = PRIORS.benign_metadata_log_odds if is_metadata else PRIORS.benign_feature_log_odds
        return log_odds + min(condition.compute_benign_log_odds(sample) for condition in self.conditions)


def has_metadata_column(columns: Iterable[str], batch: FeatureBatch) -> bool:
    """Return whether any of `columns` only says how a row was recorded, such as its annotator or position."""
    return any(not batch.columns[name].predictive for name in columns)


class ScanResult(NamedTuple):
    """The scores of a family's candidate conditions, under each of several vectors of row scores."""

    scores: Floats  # shape (candidates, vectors); the log prior is included
    build_condition: Callable[[int, int], Condition]  # from a candidate index and a vector index


Scanner: TypeAlias = Callable[[Floats], ScanResult]  # takes row scores of shape (rows, vectors)


def compute_column_log_prior(sample: TrainingSample, column: Column) -> float:
    """Return the log prior of a condition's column: uniform, but higher for metadata and dates."""
    if not column.predictive or column.kind == "date":
        return -min(np.log(len(sample.columns)) - 0.7, 1.5)
    return -np.log(len(sample.columns))


def build_membership_matrix(masks: Iterable[Mask], row_count: int) -> Matrix:
    """Return a sparse 0/1 matrix of shape (masks, row_count)."""
    members = [np.flatnonzero(mask) for mask in masks]
    indptr = np.cumsum([0, *map(len, members)])
    indices = np.concatenate([np.zeros(0, int), *members])
    return sparse.csr_array((np.ones(indptr[-1], np.float32), indices, indptr), (len(members), row_count))


def build_fixed_scanner(conditions: list[Condition], membership: Matrix) -> Scanner:
    """Return a scanner for conditions with no parameter to fit. `membership` has shape (conditions, rows)."""
    log_priors = np.array([condition.log_prior for condition in conditions], np.float32)[:, None]
    return lambda scores: ScanResult(membership @ scores + log_priors, lambda index, _: conditions[index])
