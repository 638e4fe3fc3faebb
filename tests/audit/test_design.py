import numpy as np
import pytest

from duti.audit.design import draw_stratified_sample


def test_inverse_probability_estimate_is_unbiased():
    probability = np.random.default_rng(0).random(300) ** 6
    values, estimates = np.random.default_rng(1).random(300) + probability, []
    for seed in range(500):
        rows, strata, stratum_members = draw_stratified_sample(probability, probability > 0.5, 60, seed)
        stratum_sizes = np.array([*map(len, stratum_members)])
        estimates.append(values[rows] @ (stratum_sizes / np.bincount(strata))[strata])
    assert np.mean(estimates) == pytest.approx(values.sum(), abs=4 * np.std(estimates) / np.sqrt(500))


@pytest.mark.parametrize("n", [10, 200, 999])
@pytest.mark.parametrize("changed_count", [0, 1, 100, 1000])
def test_draws_are_distinct_and_cover_every_stratum(n, changed_count):
    is_changed = np.arange(1000) < changed_count
    rows, strata, stratum_members = draw_stratified_sample(is_changed * 1.0, is_changed, n, 0)
    stratum_sizes = np.array([*map(len, stratum_members)])
    assert len(set(rows)) == len(rows) == n and stratum_sizes.sum() == 1000
    assert (np.bincount(strata) >= np.minimum(stratum_sizes, 2)).all()
    assert not set(strata[is_changed[rows]]) & set(strata[~is_changed[rows]])


def test_uncertain_rows_are_drawn_more_often():
    is_uncertain = np.arange(5000) < 500
    rows, _, _ = draw_stratified_sample(np.where(is_uncertain, 0.4, 0.001), np.zeros(5000, bool), 200, 0)
    assert 0.2 < is_uncertain[rows].mean() < 0.5
