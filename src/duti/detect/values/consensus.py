"""The true label of each group of a key, from rows whose sources differ in accuracy and copy each other.

A candidate is a pair of a group and a label. Its log odds are the sum, over the rows that give it, of

    log(accuracy / ((1 - accuracy) * collision)) / redundancy

`accuracy` is that of the row's source, `collision` the rate at which two wrong rows of a group agree, and
`redundancy` the expected number of the candidate's rows that would repeat this source's error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit, xlogy

from duti.detect.values.keys import Grouping
from duti.utils.arrays import Floats, Ints, sum_by_group

MAX_SOURCE_COUNT = 100
ITERATION_COUNT = 4
PRIOR_ROWS = 2.0  # shrinks a source's accuracy toward the table's
MIN_VOTE_WEIGHT = 0.5  # if there are no sources, a row supports its own label


@dataclass(frozen=True, eq=False)
class Consensus:
    """For each training row, what the rows with its key say. NaN where none has a label."""

    given_probability: Floats  # that the row's given label is its group's true label
    label: Floats  # the group's most probable true label
    label_probability: Floats
    source_name: str | None = None


class Candidates:
    """The labels that occur in each group of `key`, among the `given` labels or the verified ones.

    Each of `verified_rows` fixes the true label of its group to its entry of `verified_labels`.
    """

    def __init__(self, key: Grouping, given: Floats, verified_rows: Ints, verified_labels: Floats) -> None:
        self._key = key
        self._rows = np.flatnonzero((key.codes >= 0) & ~np.isnan(given))
        is_usable = (key.codes[verified_rows] >= 0) & ~np.isnan(verified_labels)
        values, codes = np.unique(np.r_[given[self._rows], verified_labels[is_usable]], return_inverse=True)
        groups = key.codes[np.r_[self._rows, verified_rows[is_usable]]].astype(np.int64)
        pairs, indices = np.unique(groups * len(values) + codes, return_inverse=True)
        self._group, self._label = pairs // len(values), values[pairs % len(values)]
        self._row_candidate, verified_candidate = np.split(indices, [len(self._rows)])
        self._verified_count = np.bincount(verified_candidate, minlength=len(pairs))
        self._is_verified = self._sum_by_group(self._verified_count) > 0
        self._row_count = np.bincount(self._row_candidate, minlength=len(pairs))

    def fit_consensus(self, sources: Sequence[Grouping] = ()) -> Consensus:
        """Return the consensus, with the one of `sources` that best explains which rows are wrong, if any."""
        probability = self._normalize(3.0 * self._row_count)
        accuracy = np.clip(probability[self._row_candidate].mean(), 0.01, 0.99)
        if source := self._select_source(sources, probability[self._row_candidate]):
            probability = self._fit_sources(source.codes[self._rows] + 1, probability)
        else:
            weight = logit(accuracy) - np.log(self._estimate_collision(probability))
            probability = self._normalize(max(weight, MIN_VOTE_WEIGHT) * self._row_count)

        given_probability = np.full(len(self._key.codes), np.nan)
        given_probability[self._rows] = probability[self._row_candidate]
        order = np.argsort(probability, kind="stable")
        best = np.full((2, self._key.group_count + 1), np.nan)  # the last column is for a missing key
        best[:, self._group[order]] = self._label[order], probability[order]
        label, label_probability = best[:, self._key.codes]
        return Consensus(given_probability, label, label_probability, source.name if source else None)

    def _sum_by_group(self, values: Floats | Ints) -> Floats:
        """Return, for each candidate, the sum of `values` over the candidates of its group."""
        return np.bincount(self._group, values).astype(float)[self._group]

    def _normalize(self, log_odds: Floats) -> Floats:
        """Return each candidate's probability. A label that no row gives has log odds of 0."""
        maximum = np.zeros(self._key.group_count)
        np.maximum.at(maximum, self._group, log_odds)
        odds = np.exp(log_odds - maximum[self._group])
        probability = odds / (self._sum_by_group(odds) + np.exp(-maximum[self._group]))
        verified_fraction = self._verified_count / np.maximum(self._sum_by_group(self._verified_count), 1)
        return np.where(self._is_verified, verified_fraction, probability)

    def _estimate_collision(self, probability: Floats) -> float:
        wrong_count = self._row_count * (1 - probability)
        agreeing_pairs = wrong_count @ np.maximum(self._row_count - 1, 0)
        other_pairs = wrong_count @ (self._sum_by_group(wrong_count) - wrong_count)
        return float((agreeing_pairs + 0.5) / (agreeing_pairs + other_pairs + 2))

    def _select_source(self, sources: Sequence[Grouping], is_right: Floats) -> Grouping | None:
        """Return the source whose accuracies have the best BIC, or None if one accuracy for all is best."""

        def compute_score(codes: Ints) -> float:
            totals, right = np.bincount(codes), np.bincount(codes, is_right)
            counts = np.array([right, np.maximum(totals - right, 0)])
            log_likelihood = xlogy(counts, counts / np.maximum(totals, 1)).sum()
            return float(log_likelihood - np.count_nonzero(totals) * np.log(len(codes)) / 2)

        best_source, best_score = None, compute_score(np.zeros(len(self._rows), int))
        for source in sources:
            is_usable = source is not self._key and source.group_count <= MAX_SOURCE_COUNT
            if is_usable and (score := compute_score(source.codes[self._rows] + 1)) > best_score:
                best_source, best_score = source, score
        return best_source

    def _fit_sources(self, source: Ints, probability: Floats) -> Floats:
        """Alternate between the rates of copying and the candidates' probabilities, and return those.

        The accuracies come from the verified groups alone, or a majority of copies would confirm itself.
        """
        candidate, group = self._row_candidate, self._group[self._row_candidate]
        shape = (source.max() + 1, len(self._group))
        votes = sparse.csr_array((np.ones(len(source)), (source, candidate)), shape)
        votes_by_group = sparse.csr_array((np.ones(len(source)), (source, group)), shape)
        is_verified = self._is_verified[candidate]
        right_count = np.bincount(source, is_verified * probability[candidate])
        mean = (right_count.sum() + 1) / (is_verified.sum() + 2)
        accuracy = (right_count + PRIOR_ROWS * mean) / (np.bincount(source, is_verified) + PRIOR_ROWS)
        for _ in range(ITERATION_COUNT):
            is_right = probability[candidate]
            # copying[s, t] is the rate at which source t repeats an error of source s.
            errors = sparse.csr_array((1 - is_right, (source, candidate)), shape)
            errors_by_group = sparse.csr_array((1 - is_right, (source, group)), shape)
            copying = (errors @ votes.T).toarray() / ((errors_by_group @ votes_by_group.T).toarray() + 1)
            redundancy = 1 - copying.diagonal()[source] + _sum_over_votes(copying, votes, source, candidate)
            weight = logit(accuracy) - np.log(self._estimate_collision(probability))
            probability = self._normalize(sum_by_group(weight[source] / redundancy, candidate, shape[1]))
        return probability


def _sum_over_votes(copying: Floats, votes: sparse.csr_array, source: Ints, candidate: Ints) -> Floats:
    """Return `(copying @ votes)[source, candidate]`, without the dense product."""
    sums, votes_by_candidate = np.zeros(len(source)), votes.T.tocsr()
    for code, rates in enumerate(copying):
        rows = np.flatnonzero(source == code)
        sums[rows] = votes_by_candidate[candidate[rows]] @ rates
    return sums
