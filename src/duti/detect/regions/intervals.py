"""Histogram search for the best interval on each of many axes, and the posterior of an interval's edge."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import softmax

from duti.detect.priors import PRIORS
from duti.detect.regions.base import Condition, ScanResult
from duti.utils.arrays import Floats

BIN_COUNT = 48  # quantile bins; exact edges are fitted later, for the best few regions
EDGE_TAIL_PROBABILITY = 1e-3  # cut from each tail of an edge's posterior
MAX_CDF_POINTS = 60


class IntervalScanner:
    """A `Scanner` that finds the bins with the largest sum of row scores, from cumulative sums.

    `values` has shape (axes, rows), and `log_priors` (axes,). `build_condition(axis, low, high)` returns the
    condition `low < value <= high`. Each axis has a candidate with only an upper edge and, if
    `is_two_sided`, one with only a lower edge and one with both. A NaN value is in no interval.
    """

    def __init__(
        self,
        values: Floats,
        log_priors: Floats,
        build_condition: Callable[[int, float, float], Condition],
        is_two_sided: bool,
    ) -> None:
        self._log_priors = log_priors
        self._build_condition = build_condition
        self._is_two_sided = is_two_sided
        axis_count, row_count = values.shape
        order = np.argsort(values, axis=1)
        quantile_levels = np.arange(1, BIN_COUNT + 1) / BIN_COUNT
        bin_ends = np.zeros((axis_count, BIN_COUNT + 1), int)  # indices into the sorted values
        self._edges = np.full((axis_count, BIN_COUNT + 1), -np.inf)
        for axis, sorted_values in enumerate(np.take_along_axis(values, order, axis=1)):
            known = sorted_values[: np.searchsorted(sorted_values, np.nan)]
            if len(known):
                quantiles = known[np.ceil(quantile_levels * len(known)).astype(int) - 1]
                bin_ends[axis, 1:] = np.searchsorted(known, quantiles, side="right")
                self._edges[axis, 1:] = np.where(bin_ends[axis, 1:] < len(known), quantiles, np.inf)
        indices = order[np.arange(row_count) < bin_ends[:, -1:]]
        indptr = np.append(0, np.cumsum(np.diff(bin_ends, axis=1)))
        self._bin_membership = sparse.csr_array(
            (np.ones(len(indices), np.float32), indices, indptr), (axis_count * BIN_COUNT, row_count)
        )

    def __call__(self, scores: Floats) -> ScanResult:
        axis_count, vector_count = len(self._log_priors), scores.shape[1]
        bin_sums = (self._bin_membership @ scores).reshape(axis_count, BIN_COUNT, vector_count)
        cumulative = np.zeros((BIN_COUNT + 1, axis_count, vector_count), np.float32)
        np.cumsum(bin_sums.transpose(1, 0, 2), 0, out=cumulative[1:])
        scores_by_form = [cumulative[1:].max(axis=0)]  # only an upper edge
        if self._is_two_sided:
            with_lower_edge = cumulative[-1] - cumulative[:-1].min(axis=0)
            with_both_edges = (cumulative[1:] - np.minimum.accumulate(cumulative[:-1])).max(axis=0)
            scores_by_form += [with_lower_edge, with_both_edges + PRIORS.edge_log_prior]

        def build_condition(candidate: int, vector: int) -> Condition:
            form, axis = divmod(candidate, axis_count)
            sums = cumulative[:, axis, vector]
            # The best upper edge for each form. With only a lower edge, it is the last one.
            high_indices = (
                sums[1:].argmax(),
                BIN_COUNT - 1,
                (sums[1:] - np.minimum.accumulate(sums[:-1])).argmax(),
            )
            high = 1 + int(high_indices[form])
            low = int(sums[:high].argmin()) if form else 0
            return self._build_condition(axis, float(self._edges[axis, low]), float(self._edges[axis, high]))

        log_priors = np.tile(self._log_priors + PRIORS.edge_log_prior, len(scores_by_form))
        return ScanResult(np.concatenate(scores_by_form) + log_priors[:, None], build_condition)


def compute_edge_posterior(values: Floats, log_likelihoods: Floats) -> tuple[int, Floats, Floats]:
    """Return the posterior of an edge, given the log likelihood that it is just above each `values[j]`.

    The result is the median `j`, a subset of the sorted `values`, and the posterior CDF at each of those.
    """
    cdf = np.append(0, softmax(log_likelihoods).cumsum()[:-1])
    first, last = np.searchsorted(cdf, [EDGE_TAIL_PROBABILITY, 1 - EDGE_TAIL_PROBABILITY])
    indices = np.unique(np.linspace(first - 1, min(last, len(values) - 1), MAX_CDF_POINTS).astype(int))
    return int(np.searchsorted(cdf, 0.5)) - 1, values[indices], np.round(cdf[indices], 2)
