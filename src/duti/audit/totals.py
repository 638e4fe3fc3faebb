"""A population total from a stratified sample in which each unit has a numeric value.

The value is an item's number of wrong votes, or a row's number of missing or spurious tags. The estimate is
the stratified mean, scaled to the population. The limits are quantiles of a Bayesian bootstrap, in which the
undrawn units follow a Dirichlet mixture of the drawn ones. That would miss rare large values, so each limit
adds half a unit with the most extreme value to the stratum where it has most effect. For values of 0 and 1,
this is the Jeffreys interval.
"""

import numpy as np

from duti.findings.types import Estimate
from duti.utils.arrays import Floats, Ints

BOOTSTRAP_DRAWS = 2000
TAIL_PROBABILITY = 0.05
PRIOR_UNIT_WEIGHT = 0.5  # of the extreme unit


def estimate_total(stratum_sizes: Ints, strata: Ints, values: Floats, extremes: Floats) -> Estimate:
    """Estimate the population total from the `strata` and `values` of the drawn units.

    `extremes`, shape (2, strata), holds the lowest and highest plausible value in each stratum.

    >>> total = estimate_total(np.array([1000]), np.zeros(100, int), np.zeros(100), np.array([[0], [5]]))
    >>> total.expected, total.low, round(total.high, -2)
    (0.0, 0, 100)
    """
    expected, *limits = estimate_total_limits(stratum_sizes, strata, values, extremes)
    low, high = np.round(limits, 6)
    return Estimate(expected, int(np.floor(low)), int(np.ceil(high)))


def estimate_total_limits(
    stratum_sizes: Ints, strata: Ints, values: Floats, extremes: Floats
) -> tuple[float, float, float]:
    """Return the estimate of `estimate_total` and its two limits, which are not rounded."""
    stratum_count = len(stratum_sizes)
    rng, draw_counts = np.random.default_rng(0), np.bincount(strata, minlength=stratum_count)
    means = np.bincount(strata, values, stratum_count) / draw_counts
    # Normalized gamma variates are Dirichlet weights. Units with the same stratum and value share a variate.
    weight_sums, weighted_sums = np.zeros((2, BOOTSTRAP_DRAWS, stratum_count))
    distinct_units, unit_counts = np.unique(np.c_[strata, values], axis=0, return_counts=True)
    for (stratum, value), unit_count in zip(distinct_units, unit_counts, strict=True):
        weights = rng.gamma(unit_count, size=BOOTSTRAP_DRAWS)
        weight_sums[:, int(stratum)] += weights
        weighted_sums[:, int(stratum)] += weights * value
    # The variance of a stratum's total scales as N (N - n), since undrawn units vary around the mixture too.
    scales = np.sqrt(stratum_sizes * (stratum_sizes - draw_counts))
    expected, limits = float(stratum_sizes @ means), []
    for extreme, quantile in zip(extremes, (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY), strict=True):
        influence = scales / draw_counts * np.abs(extreme - means)
        is_most_influential = np.argsort(-influence).argsort() == 0
        prior_weights = np.outer(rng.gamma(PRIOR_UNIT_WEIGHT, size=BOOTSTRAP_DRAWS), is_most_influential)
        bootstrap_means = (weighted_sums + prior_weights * extreme) / (weight_sums + prior_weights)
        limits.append(expected + np.quantile((bootstrap_means - means) @ scales, quantile))
    return expected, min(limits[0], expected), max(limits[1], expected)


def add_known_count(estimate: Estimate, known_count: int) -> Estimate:
    """Return `estimate` shifted by `known_count` and clipped at 0."""
    return Estimate(
        max(estimate.expected + known_count, 0.0),
        max(estimate.low + known_count, 0),
        max(estimate.high + known_count, 0),
    )
