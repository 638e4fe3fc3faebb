"""A population count from a stratified sample, with a design-based confidence interval.

Stratum h has N_h rows, of which K_h are wrong. The number x_h of wrong rows among its n_h draws is
hypergeometric.

    estimate    sum_h x_h N_h / n_h
    interval    every total K under which the estimate is in neither tail of its sampling distribution

That distribution is evaluated at the maximum-likelihood K_h that sum to K, and the observed value counts half
(mid-p). So if the sample has no wrong row, unobserved ones are assigned to the most sparsely sampled strata.
"""

from bisect import bisect_left

import numpy as np
from scipy.special import gammaln

from duti.findings.types import Estimate
from duti.utils.arrays import Floats, Ints

# For each side. It is under 5%, since the K_h are fitted to the sample and so understate the variance.
TAIL_PROBABILITY = 0.035
MAX_LOG_PROBABILITY_GAP = 20  # outcomes further below the mode are dropped
GRID_STEPS = 16  # the weights N_h / n_h are rounded to integers up to this, so distributions can be convolved


def estimate_count(stratum_sizes: Ints, draw_counts: Ints, wrong_counts: Ints) -> Estimate:
    """Estimate the number of wrong rows from each stratum's N_h, n_h and x_h.

    >>> estimate_count(np.array([900, 100]), np.array([90, 50]), np.array([0, 40]))
    Estimate(expected=80.0, low=72, high=102)
    """
    expected = float((wrong_counts * stratum_sizes / draw_counts).sum())
    observed_count = int(wrong_counts.sum())
    if (draw_counts == stratum_sizes).all():
        return Estimate(expected, observed_count, observed_count)
    weights = stratum_sizes / draw_counts
    grid_weights = np.ceil(GRID_STEPS * weights / weights.max() - 0.5).clip(1).astype(int)
    statistic = grid_weights @ wrong_counts
    error_strata = _order_unobserved_errors(stratum_sizes, draw_counts, wrong_counts)

    def compute_mid_p(unobserved_count: int) -> float:
        """Return the lower-tail mid-p value of `statistic`, if this many undrawn rows are wrong."""
        totals = wrong_counts + np.bincount(error_strata[:unobserved_count], minlength=len(stratum_sizes))
        values, probabilities = _compute_estimate_distribution(
            stratum_sizes, draw_counts, totals, grid_weights
        )
        return probabilities[values < statistic].sum() + probabilities[values == statistic].sum() / 2

    candidates = range(len(error_strata) + 1)
    low = bisect_left(candidates, True, key=lambda count: compute_mid_p(count) < 1 - TAIL_PROBABILITY)
    high = bisect_left(candidates, True, key=lambda count: compute_mid_p(count) <= TAIL_PROBABILITY) - 1
    return Estimate(
        expected, min(observed_count + low, int(expected)), max(observed_count + high, int(np.ceil(expected)))
    )


def _order_unobserved_errors(stratum_sizes: Ints, draw_counts: Ints, wrong_counts: Ints) -> Ints:
    """Return the strata of the undrawn rows, so that the first k are the likeliest allocation of k errors.

    The likelihood is log-concave in each K_h, so greedily taking the largest L(K_h + 1) / L(K_h) is exact.
    """
    ratios = []
    for size, n, x in zip(stratum_sizes, draw_counts, wrong_counts, strict=True):
        totals = np.arange(x, size - n + x)
        ratios.append((totals + 1) / (totals + 1 - x) * (size - totals - n + x) / (size - totals))
    strata = np.repeat(np.arange(len(stratum_sizes)), stratum_sizes - draw_counts)
    return strata[np.argsort(-np.concatenate(ratios), kind="stable")]


def _compute_estimate_distribution(
    stratum_sizes: Ints, draw_counts: Ints, totals: Ints, grid_weights: Ints
) -> tuple[Ints, Floats]:
    """Return the values of `grid_weights @ x` and their probabilities, given K_h = `totals[h]`."""
    from scipy.signal import convolve  # slow to import, and every `duti check` imports this module

    min_value, probabilities = 0, np.ones(1)
    for size, n, total, weight in zip(stratum_sizes, draw_counts, totals, grid_weights, strict=True):
        x = np.arange(max(0, n - size + total), min(n, total) + 1)
        log_pmf = -gammaln([x + 1, total - x + 1, n - x + 1, size - total - n + x + 1]).sum(axis=0)
        is_kept = log_pmf > log_pmf.max() - MAX_LOG_PROBABILITY_GAP
        pmf = np.zeros((is_kept.sum() - 1) * weight + 1)
        pmf[::weight] = np.exp(log_pmf[is_kept] - log_pmf.max())
        min_value, probabilities = (
            min_value + weight * x[is_kept][0],
            convolve(probabilities, pmf / pmf.sum()),
        )
    return min_value + np.arange(len(probabilities)), probabilities
