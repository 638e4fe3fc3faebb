import numpy as np
import pytest

from duti.learners.losses import SQUARED_LOSS
from duti.learners.regularized.selection import (
    HUBER_THRESHOLD_STDS,
    LearnerConfig,
    choose_huber_threshold,
    cross_validate,
    estimate_robust_std,
)

X = np.linspace(0, 1, 200)[:, None]
NOISE = np.random.default_rng(0).normal(0, 0.1, 200)
RBF_CONFIG = LearnerConfig(SQUARED_LOSS, rbf=True)


def make_noisy_sine(period_count):
    return np.sin(2 * np.pi * period_count * X[:, 0]) + NOISE


def test_higher_frequency_selects_smaller_sigma():
    low_frequency, high_frequency = (
        cross_validate(X, make_noisy_sine(period_count), RBF_CONFIG, seed=0) for period_count in (0.5, 6)
    )
    assert high_frequency.config.sigma < low_frequency.config.sigma
    assert max(low_frequency.errors.std(), high_frequency.errors.std()) < 0.13


def test_noise_selects_larger_lam_than_signal():
    points, linear_config = (
        np.random.default_rng(1).normal(size=(200, 30)),
        LearnerConfig(SQUARED_LOSS, rbf=False),
    )
    noise, signal = (cross_validate(points, y, linear_config, seed=0) for y in (NOISE, points[:, 0] + NOISE))
    assert noise.config.lam > 10 * signal.config.lam


@pytest.mark.parametrize("fixed", [{"sigma": 0.123}, {"lam": 0.00123}])
def test_fixed_hyperparameter_is_kept(fixed):
    config = cross_validate(
        X, make_noisy_sine(1), LearnerConfig(SQUARED_LOSS, rbf=True, **fixed), seed=0
    ).config
    assert vars(config).items() >= fixed.items()
    assert min(config.sigma, config.lam) > 0


def test_huber_threshold_tracks_noise_despite_outliers():
    corrupted = make_noisy_sine(1) + 30 * (np.arange(200) % 20 == 0)
    assert choose_huber_threshold(X, corrupted, RBF_CONFIG, seed=0).loss.threshold == pytest.approx(
        0.1 * HUBER_THRESHOLD_STDS, rel=0.3
    )


@pytest.mark.parametrize("errors", [np.zeros(5), np.array([0, 0, 0, 0, 1.0])])
def test_robust_std_is_positive(errors):
    assert estimate_robust_std(errors) > 0
