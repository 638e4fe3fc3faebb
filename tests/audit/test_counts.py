from itertools import product

import numpy as np
import pytest
from scipy import stats

from duti.audit.counts import TAIL_PROBABILITY, _order_unobserved_errors, estimate_count


@pytest.mark.parametrize("wrong_count", [0, 1, 12, 40])
def test_one_stratum_gives_hypergeometric_mid_p_interval(wrong_count):
    totals = np.arange(501)
    mid_p = (
        stats.hypergeom.cdf(wrong_count, 500, totals, 40)
        - stats.hypergeom.pmf(wrong_count, 500, totals, 40) / 2
    )
    accepted_totals = totals[(mid_p > TAIL_PROBABILITY) & (mid_p < 1 - TAIL_PROBABILITY)]
    estimate = estimate_count(np.array([500]), np.array([40]), np.array([wrong_count]))
    assert (estimate.expected, estimate.low, estimate.high) == (
        wrong_count * 12.5,
        accepted_totals[0],
        accepted_totals[-1],
    )


def test_error_order_maximizes_likelihood_for_every_total():
    stratum_sizes, draw_counts, wrong_counts = np.array([9, 12, 6]), np.array([3, 5, 2]), np.array([0, 2, 2])
    allocations = np.array(list(product(*map(range, stratum_sizes + 1))))
    likelihood = stats.hypergeom.pmf(wrong_counts, stratum_sizes, allocations, draw_counts).prod(axis=1)
    order = _order_unobserved_errors(stratum_sizes, draw_counts, wrong_counts)
    for unobserved_count in range(len(order) + 1):
        totals = wrong_counts + np.bincount(order[:unobserved_count], minlength=3)
        max_likelihood = likelihood[allocations.sum(axis=1) == totals.sum()].max()
        assert stats.hypergeom.pmf(wrong_counts, stratum_sizes, totals, draw_counts).prod() == pytest.approx(
            max_likelihood
        )


@pytest.mark.parametrize("totals", [(0, 50), (25, 50), (60, 60), (150, 0), (200, 20)])
def test_estimate_is_unbiased_and_interval_covers(totals):
    """Take exact expectations over all samples with probability above 1e-5."""
    stratum_sizes, draw_counts = np.array([400, 60]), np.array([24, 12])
    samples = np.array(list(product(*map(range, draw_counts + 1))))
    probabilities = stats.hypergeom.pmf(samples, stratum_sizes, totals, draw_counts).prod(axis=1)
    estimates = [
        estimate_count(stratum_sizes, draw_counts, sample) for sample in samples[probabilities > 1e-5]
    ]
    probabilities = probabilities[probabilities > 1e-5]
    assert probabilities @ [estimate.expected for estimate in estimates] == pytest.approx(
        sum(totals), rel=1e-3
    )
    assert probabilities @ [estimate.low <= sum(totals) <= estimate.high for estimate in estimates] >= 0.89
