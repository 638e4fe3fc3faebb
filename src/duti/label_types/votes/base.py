"""The vote arrays, and the interface that the classification and regression crowd models share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.changes.base import Change
from duti.utils.arrays import Floats, Ints, Mask, sum_by_group


@dataclass(frozen=True, eq=False)
class Votes:
    """Parallel arrays `item`, `annotator` and `label`, of shape (votes,).

    Labels are encoded as in `Dataset.given`.
    """

    item: Ints
    annotator: Ints
    label: Floats
    gold: Floats  # shape (items,): the trusted label, or NaN
    annotator_count: int
    weight: Floats | None = None  # shape (votes,); None if every vote counts in full

    @cached_property
    def weights(self) -> Floats:
        """Each vote's weight, which is below 1 if it repeats the errors of other votes on its item."""
        return np.ones(len(self.item)) if self.weight is None else self.weight

    @cached_property
    def item_vote_counts(self) -> Ints:
        """The number of votes on each item."""
        return np.bincount(self.item, minlength=len(self.gold))

    @cached_property
    def gold_items(self) -> Ints:
        """The indices of the items that have a trusted label."""
        return np.flatnonzero(~np.isnan(self.gold))

    def take(self, index: Ints | Mask) -> "Votes":
        """Return the votes that `index` selects. Items and annotators keep their numbering."""
        item, annotator, label = self.item[index], self.annotator[index], self.label[index]
        return replace(self, item=item, annotator=annotator, label=label, weight=self.weights[index])

    def sum_by_item(self, values: Floats) -> Floats:
        """Sum `values` of shape (..., votes) to shape (..., items)."""
        return sum_by_group(values, self.item, len(self.gold))

    def sum_by_annotator(self, values: Floats) -> Floats:
        """Sum `values` of shape (..., votes) to shape (..., annotators)."""
        return sum_by_group(values, self.annotator, self.annotator_count)


@dataclass(frozen=True, eq=False)
class Consensus:
    """A crowd model's estimate of the true labels."""

    label: Floats  # shape (items,)
    probability: Floats  # shape (items,): P(`label` is correct)
    error_probability: Floats  # shape (votes,): P(the vote is wrong)
    tolerance: float = 0.0  # the largest absolute error at which a numeric label counts as correct
    dependent_groups: tuple[Ints, ...] = ()  # the annotators of each group whose votes were discounted


class CrowdModel(Protocol):
    """A fitted model of the annotators."""

    @property
    def consensus(self) -> Consensus: ...

    @property
    def surprisal(self) -> Floats:
        """A fast approximation of each vote's negative log baseline likelihood, shape (votes,)."""

    def compute_baseline_likelihood(self, vote_indices: Ints) -> Floats:
        """Return each vote's probability or density for a typical annotator, given its item's other votes."""

    def compute_change_likelihoods(self, vote_indices: Ints, sample: TrainingSample) -> dict[Change, Floats]:
        """Propose changes for the votes at `vote_indices`, and return the votes' likelihood under each.

        `sample` holds the table rows of the same votes.
        """
