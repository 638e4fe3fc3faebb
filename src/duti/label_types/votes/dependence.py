"""Groups of annotators who share their errors, such as variants of one labeling function or prompt.

A vote is a vector: a one-hot class, or a standardized rank. Let `r` be the fraction of the variance of a
group's votes that the true label explains, and `s` the correlation between two members. Independent
annotators have `s = r`, however accurate they are, and the correlation of their errors is in general

    rho = (s - r) / (1 - r)

`r` is estimated without a consensus, which a large group would control. If `g` is the group's mean vote and
`u` and `v` are two measurements of the true label whose errors are independent, then

    r = cov(g, u) cov(g, v) / (cov(u, v) var(vote))

The gold labels are one such pair, with `u = v`. The mean votes of two halves of the other annotators are
another. Each of a group's `m` votes on an item then gets the weight `1 / (1 + (m - 1) rho)`.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from duti.label_types.votes.base import Votes
from duti.label_types.votes.similarity import MIN_SHARED_ITEMS, VoteVectors, compute_annotator_distances
from duti.utils.arrays import Floats, Ints, Matrix, sum_by_group

# The single-linkage tree of the annotators is cut at each of these values of `1 - s` in turn.
DISTANCE_THRESHOLDS = (0.6, 0.45, 0.35, 0.25, 0.18, 0.12, 0.08, 0.04, 0.0)
MIN_ERROR_CORRELATION = 0.25  # `rho` must be significantly higher, since hard items correlate all errors
FALSE_DISCOVERY_PROBABILITY = 0.05  # a bound for each cut, over all its groups
MAX_SAMPLE_VOTES = 50_000  # a group is tested on items with about this many votes, and on the gold items
# Errors that the other annotators share make their estimate of `r` too low by a factor, with any number of
# items. This is the relative standard error that allows for it.
PEER_RELATIVE_ERROR = 0.2
SMALL_SAMPLE_ITEMS = 3.0  # this over the item count is added to each standard error, in quadrature
MIN_COVARIANCE_Z_SCORE = 3.0  # of `cov(u, v)`, which is the denominator of `r`
MAX_CONFLICT_Z_SCORE = 2.0  # between the two estimates of `r`; above it, only the gold items count


class Estimate(NamedTuple):
    """A value and its sampling variance."""

    value: float
    variance: float


def discount_dependent_votes(votes: Votes, class_count: int | None) -> tuple[Votes, tuple[Ints, ...]]:
    """Return `votes` with their weights, and the annotators of each dependent group, largest group first.

    `class_count` is None for numeric votes. Looser groups are tested first, and a group that fails is split.
    Where the votes alone cannot tell which of two groups shares its errors, it is therefore the tighter one.
    """
    vectors = VoteVectors.from_votes(votes, class_count)
    distances = compute_annotator_distances(vectors).tocoo()
    tree = minimum_spanning_tree(distances).tocoo()
    weight, groups = np.ones(len(votes.item)), []
    link_limit = np.zeros(votes.annotator_count)  # the cut at which an annotator's group was found, or 0
    for max_distance, min_distance in pairwise(DISTANCE_THRESHOLDS):
        # A group that was found at an earlier cut stays one cluster, and is not a candidate again.
        is_linked = tree.data <= np.maximum(max_distance, link_limit[tree.row])
        rows, columns, links = tree.row[is_linked], tree.col[is_linked], tree.data[is_linked]
        _, cluster = connected_components(sparse.coo_array((links, (rows, columns)), tree.shape), False)
        longest_link = np.zeros(votes.annotator_count)
        np.maximum.at(longest_link, cluster[rows], links * (link_limit[rows] == 0))
        spread = np.maximum(longest_link, _compute_spreads(distances, cluster))
        candidates = np.flatnonzero((longest_link > min_distance) & (spread < DISTANCE_THRESHOLDS[0]))
        min_z_score = np.sqrt(2 * np.log(max(len(candidates), 1) / FALSE_DISCOVERY_PROBABILITY))
        for candidate in candidates:
            members = np.flatnonzero(cluster == candidate)
            correlation = _estimate_error_correlation(
                vectors, members, cluster, spread[candidate], min_z_score
            )
            if correlation:
                indices = vectors.get_annotator_votes(members)
                _, inverse, counts = np.unique(votes.item[indices], return_inverse=True, return_counts=True)
                weight[indices] = 1 / (1 + (counts[inverse] - 1) * correlation)
                link_limit[members] = max_distance
                groups.append(members)
    return replace(votes, weight=weight), tuple(sorted(groups, key=len, reverse=True))


def _compute_spreads(distances: Matrix, cluster: Ints) -> Floats:
    """Return, for each cluster, the largest mean distance from one member to the others it was compared with.

    `distances` is in COO format. Single linkage can chain unrelated annotators, and the spread is then large.
    """
    is_within = cluster[distances.row] == cluster[distances.col]
    annotator = np.r_[distances.row[is_within], distances.col[is_within]]
    sums = np.bincount(annotator, np.tile(distances.data[is_within], 2), len(cluster))
    spreads = np.zeros(len(cluster))
    np.maximum.at(spreads, cluster, sums / np.bincount(annotator, minlength=len(cluster)).clip(1))
    return spreads


def _estimate_error_correlation(
    vectors: VoteVectors, members: Ints, cluster: Ints, spread: float, min_z_score: float
) -> float:
    """Return `rho` for the annotators `members`, or 0 unless it significantly exceeds MIN_ERROR_CORRELATION.

    `cluster` has each annotator's cluster. `1 - spread` bounds `s`, so that a group does not pass on
    the strength of a tighter group within it.
    """
    votes, is_labeling_function = vectors.votes, vectors.is_labeling_function[members[0]]
    if is_labeling_function:
        items = np.arange(len(votes.gold))
    else:
        items, counts = np.unique(votes.item[vectors.get_annotator_votes(members)], return_counts=True)
        items = items[counts > 1]
    sample_fraction = MAX_SAMPLE_VOTES / votes.item_vote_counts[items].sum()
    is_sampled = np.random.default_rng(0).random(len(items)) < sample_fraction
    items = items[is_sampled | ~np.isnan(votes.gold[items])]
    item_index, indices = vectors.get_item_votes(items)
    is_member = cluster[votes.annotator[indices]] == cluster[members[0]]

    # These have shape (dimensions, items). An abstention of a labeling function is the zero vector.
    member_item, member_votes = item_index[is_member], indices[is_member]
    sizes = len(members) if is_labeling_function else np.bincount(member_item)
    mean, mean_square = (
        vectors.sum_vectors(member_votes, member_item, len(items), factor) / sizes
        for factor in (1.0, vectors.value[member_votes])
    )
    within_variance = (mean_square - mean**2) * sizes / (sizes - 1)
    mean -= mean.mean(axis=1, keepdims=True)
    vote_variance = mean**2 + within_variance * (1 - 1 / sizes)
    # Each class counts by its variance, so a labeling function is compared on its own class alone.
    class_weights = vote_variance.mean(axis=1)
    within_variance, vote_variance = class_weights @ within_variance, class_weights @ vote_variance
    if not vote_variance.any():
        return 0.0
    distance = max(within_variance.mean() / vote_variance.mean(), spread)
    distance_variance = np.var(within_variance - distance * vote_variance) / vote_variance.mean() ** 2

    def estimate_explained_fraction(selected: Ints, first: Floats, second: Floats) -> Estimate | None:
        """Return `r` on the items at `selected`, with its variance by the delta method; None if unknown."""
        if len(selected) <= SMALL_SAMPLE_ITEMS:
            return None
        stacked = np.array([array[:, selected] for array in (mean, first, second)])
        g, u, v = stacked - stacked.mean(axis=2, keepdims=True)
        products = np.array([class_weights @ (x * y) for x, y in ((g, u), (g, v), (u, v))])
        variances = vote_variance[selected] + class_weights @ (g**2 - mean[:, selected] ** 2)
        (gu, gv, uv), total = products.mean(axis=1), variances.mean()
        if uv * np.sqrt(len(selected)) <= MIN_COVARIANCE_Z_SCORE * products[2].std() or total < 1e-12:
            return None
        fraction = gu * gv / (uv * total)
        influence = np.array([gv, gu, -fraction * total]) @ products / (uv * total)
        variance = np.var(influence - fraction * variances / total) / len(selected)
        return Estimate(fraction, variance + (SMALL_SAMPLE_ITEMS / len(selected)) ** 2)

    gold = vectors.encode_gold(items)
    explained = _combine_estimates(
        estimate_explained_fraction(np.flatnonzero(~np.isnan(votes.gold[items])), gold, gold),
        estimate_explained_fraction(
            *_average_peer_halves(vectors, indices[~is_member], item_index[~is_member], len(items), cluster)
        ),
    )
    if explained is None:
        return 0.0
    # rho > MIN_ERROR_CORRELATION is equivalent to excess > 0.
    unexplained = 1 - max(explained.value, 0)
    excess = unexplained - distance / (1 - MIN_ERROR_CORRELATION)
    variance = explained.variance + distance_variance / len(items) / (1 - MIN_ERROR_CORRELATION) ** 2
    return float(1 - distance / unexplained) if excess > min_z_score * np.sqrt(variance) else 0.0


def _average_peer_halves(
    vectors: VoteVectors, indices: Ints, item_index: Ints, item_count: int, cluster: Ints
) -> tuple[Ints, Floats, Floats]:
    """Split the votes at `indices` in two, keeping each cluster of annotators whole and counting it once.

    Return the indices of the items that both halves measure, and each half's mean vote, with shape
    (dimensions, `item_count`). `item_index` has each vote's item.
    """
    annotators, annotator_index = np.unique(vectors.votes.annotator[indices], return_inverse=True)
    _, cluster_index, sizes = np.unique(cluster[annotators], return_inverse=True, return_counts=True)
    vote_cluster = cluster_index[annotator_index]
    weight, is_function = 1 / sizes[vote_cluster], vectors.is_labeling_function[annotators][annotator_index]
    half = np.argsort(np.argsort(np.bincount(vote_cluster, weight), kind="stable"))[vote_cluster] % 2
    means, is_measured = [], np.ones(item_count, bool)
    for is_in_half in (half == 0, half == 1):
        half_item, half_weight = item_index[is_in_half], weight[is_in_half]
        sums = vectors.sum_vectors(indices[is_in_half], half_item, item_count, half_weight)
        if len(sums) > 1:
            sums -= sums.mean(axis=0)  # a vote for one class is a vote against the others
        if not is_function[is_in_half].any():  # a labeling function also measures the items that it skips
            totals = sum_by_group(half_weight, half_item, item_count)
            is_measured &= totals > 0
            sums /= np.where(totals, totals, 1)
        means.append(sums)
    selected = np.flatnonzero(is_measured)
    return selected if len(selected) >= MIN_SHARED_ITEMS else selected[:0], means[0], means[1]


def _combine_estimates(from_gold: Estimate | None, from_peers: Estimate | None) -> Estimate | None:
    """Return the inverse-variance mean of two estimates of `r`, or `from_gold` alone if they conflict."""
    if from_peers is None:
        return from_gold
    model_variance = (PEER_RELATIVE_ERROR * from_peers.value) ** 2
    from_peers = Estimate(from_peers.value, from_peers.variance + model_variance)
    if from_gold is None:
        return from_peers
    difference, variance = from_peers.value - from_gold.value, from_peers.variance + from_gold.variance
    if difference**2 > MAX_CONFLICT_Z_SCORE**2 * variance:
        return from_gold
    gain = from_gold.variance / variance
    return Estimate(from_gold.value + gain * difference, gain * from_peers.variance)
