import numpy as np

from duti.audit.scores import compute_paired_margin


def test_paired_interval_covers_population_difference():
    rng = np.random.default_rng(0)
    population = [rng.normal(0, 1, 9000), rng.normal(5, 4, 1000)]
    weights, strata = np.repeat([9000 / 60, 1000 / 40], [60, 40]), np.repeat([0, 1], [60, 40])
    covered = []
    for _ in range(600):
        drawn = np.r_[rng.choice(population[0], 60), rng.choice(population[1], 40)]
        error = np.average(drawn, weights=weights) - np.concatenate(population).mean()
        covered.append(abs(error) <= compute_paired_margin(drawn, weights, strata, 0))
    assert 0.87 < np.mean(covered) < 0.94


def test_margin_is_positive_when_classifiers_agree_on_sample():
    assert 0.01 < compute_paired_margin(np.zeros(100), np.ones(100), np.zeros(100, int), 1) < 0.03
