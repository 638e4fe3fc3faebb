"""Votes as vectors, and the distances between annotators, at a cost that is linear in the number of votes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, stats

from duti.label_types.votes.base import Votes
from duti.label_types.votes.labeling_functions import find_single_label_annotators
from duti.utils.arrays import Floats, Ints, Mask, Matrix

MIN_SHARED_ITEMS = 30  # to compare two annotators
# The budget for pairs of votes on one item is the larger of these. The least active annotators are omitted
# until it is met.
MIN_PAIR_BUDGET, PAIR_BUDGET_PER_VOTE = 20_000_000, 20
MIN_DISTANCE = 1e-6  # a sparse graph has no edges of length 0


@dataclass(frozen=True, eq=False)
class VoteVectors:
    """Each vote as a vector with one nonzero entry: `value` at the index `dimension`.

    A class is one-hot. A number has one dimension, and its value is its rank, standardized per annotator.
    """

    votes: Votes
    dimension: Ints  # shape (votes,)
    value: Floats  # shape (votes,)
    dimension_count: int
    is_labeling_function: Mask  # shape (annotators,): uses one label, so its abstentions are informative

    @classmethod
    def from_votes(cls, votes: Votes, class_count: int | None) -> "VoteVectors":
        """Encode `votes`. `class_count` is None if they are numeric."""
        if class_count:
            label = votes.label.astype(np.intp)
            codes = label * votes.annotator_count + votes.annotator
            counts = np.bincount(codes, minlength=class_count * votes.annotator_count)
            is_single_label = find_single_label_annotators(counts.reshape(class_count, -1))
            return cls(votes, label, np.ones(len(label)), class_count, is_single_label)
        ranks = (stats.rankdata(votes.label) - 0.5) / len(votes.label) - 0.5
        # One pseudo-vote with the moments of all the ranks keeps the scale of a constant annotator positive.
        counts, sums, squares = votes.sum_by_annotator(np.array([ranks**0, ranks, ranks**2]))
        mean = sums / (counts + 1)
        std = np.sqrt((squares + 1 / 12) / (counts + 1) - mean**2)
        value = (ranks - mean[votes.annotator]) / std[votes.annotator]
        return cls(votes, np.zeros(len(value), np.intp), value, 1, np.zeros(votes.annotator_count, bool))

    @cached_property
    def _votes_by_item(self) -> tuple[Ints, Ints]:
        return _sort_by_group(self.votes.item, len(self.votes.gold))

    @cached_property
    def _votes_by_annotator(self) -> tuple[Ints, Ints]:
        return _sort_by_group(self.votes.annotator, self.votes.annotator_count)

    def get_annotator_votes(self, annotators: Ints) -> Ints:
        """Return the indices of the votes by `annotators`."""
        return _select_group_members(*self._votes_by_annotator, annotators)[1]

    def get_item_votes(self, items: Ints) -> tuple[Ints, Ints]:
        """Return, for each vote on `items`, its item's index in `items` and its own index."""
        return _select_group_members(*self._votes_by_item, items)

    def sum_vectors(self, indices: Ints, group: Ints, group_count: int, weight: Floats | float) -> Floats:
        """Return the weighted sums of the votes at `indices` by `group`, shape (dimensions, group_count)."""
        codes, size = self.dimension[indices] * group_count + group, self.dimension_count * group_count
        return np.bincount(codes, weight * self.value[indices], size).reshape(-1, group_count).astype(float)

    def encode_gold(self, items: Ints) -> Floats:
        """Return the gold labels of `items` as vectors, shape (dimensions, items); valid for gold items."""
        gold = self.votes.gold[items]
        if self.dimension_count == 1:
            return stats.rankdata(gold, nan_policy="omit")[None]
        return (np.arange(self.dimension_count)[:, None] == gold).astype(float)


def compute_annotator_distances(vectors: VoteVectors) -> Matrix:
    """Return the distances as a sparse upper triangle, shape (annotators, annotators).

    A distance is the mean squared difference of two annotators' vectors on the items that both label, over
    its value by chance: for classes, 1 minus Cohen's kappa. Two labeling functions are compared on all the
    items, with the zero vector for an abstention. They are not compared with other annotators.
    """
    votes, is_function = vectors.votes, vectors.is_labeling_function
    item_count, shape = len(votes.gold), (votes.annotator_count, votes.annotator_count)
    vote_counts = np.bincount(votes.annotator, minlength=votes.annotator_count)
    indices = _select_votes_within_budget(votes, vote_counts)
    item, annotator, value = votes.item[indices], votes.annotator[indices], vectors.value[indices]

    def build_matrix(values: Floats, columns: Ints) -> Matrix:
        """Return the sum of `values` by annotator and column."""
        return sparse.csr_array((values, (annotator, columns)), (shape[0], columns.max(initial=0) + 1))

    presence = build_matrix(np.ones(len(item)), item)
    overlap = sparse.triu(presence @ presence.T, 1, "coo")
    is_compared = (overlap.data >= MIN_SHARED_ITEMS) & (is_function[overlap.row] == is_function[overlap.col])
    first, second, shared_counts = (array[is_compared] for array in (overlap.row, overlap.col, overlap.data))
    if not len(first):
        return sparse.csr_array(shape)

    encoded = build_matrix(value, item * vectors.dimension_count + vectors.dimension[indices])
    shared_squares = build_matrix(value**2, item) @ presence.T
    squares = np.bincount(annotator, value**2, shape[0])
    squared_difference = np.where(
        is_function[first],
        squares[first] + squares[second],
        shared_squares[first, second] + shared_squares[second, first],
    )
    squared_difference -= 2 * (encoded @ encoded.T)[first, second]
    observed = squared_difference / np.where(is_function[first], item_count, shared_counts)

    sizes = np.where(is_function, item_count, np.maximum(vote_counts, 1))
    means = build_matrix(value / sizes[annotator], vectors.dimension[indices])
    mean_products = (means[first] * means[second]).sum(axis=1)
    expected = (squares / sizes)[first] + (squares / sizes)[second] - 2 * mean_products
    is_valid = expected > MIN_DISTANCE
    distances = np.maximum(observed[is_valid] / expected[is_valid], MIN_DISTANCE)
    return sparse.csr_array((distances, (first[is_valid], second[is_valid])), shape)


def _select_votes_within_budget(votes: Votes, vote_counts: Ints) -> Ints:
    """Return the indices of the votes by the most active annotators, within the budget for pairs of votes."""
    budget = max(MIN_PAIR_BUDGET, PAIR_BUDGET_PER_VOTE * len(votes.item))
    rank = np.argsort(np.argsort(-vote_counts, kind="stable"))
    annotator_count = np.count_nonzero(vote_counts >= MIN_SHARED_ITEMS)
    indices = np.flatnonzero(rank[votes.annotator] < annotator_count)
    while np.square(np.bincount(votes.item[indices])).sum() > budget:
        annotator_count //= 2
        indices = indices[rank[votes.annotator[indices]] < annotator_count]
    return indices


def _select_group_members(order: Ints, offsets: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """Return, for each member of `groups`, its group's index in `groups` and its own index.

    The members of group `k` are `order[offsets[k] : offsets[k + 1]]`. The cost is that of the output alone.
    """
    sizes = offsets[groups + 1] - offsets[groups]
    group_index = np.repeat(np.arange(len(groups)), sizes)
    shifts = offsets[groups + 1] - sizes.cumsum()
    return group_index, order[np.arange(len(group_index)) + shifts[group_index]]


def _sort_by_group(group: Ints, group_count: int) -> tuple[Ints, Ints]:
    """Return the `order` and `offsets` of `_select_group_members`."""
    return np.argsort(group, kind="stable"), np.r_[0, np.bincount(group, minlength=group_count).cumsum()]
