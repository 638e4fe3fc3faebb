import numpy as np
import pytest
from scipy.special import huber

from duti import DutiError, huber_loss
from duti.learners.losses import SQUARED_LOSS, HuberLoss, SoftmaxLoss, apply_curvature

STEP = 1e-6


@pytest.mark.parametrize(
    ("errors", "delta", "expected"),
    [
        ([0.5], 1, 0.125),
        ([-0.5], 1, 0.125),
        ([3], 1, 2.5),
        ([0.5, 3], 1, 1.3125),
        ([0], 1, 0),
        ([3], 2, 4),
        ([[0.5, 3], [-3, 0.5]], 1, 1.3125),
        ([], 1, 0),
    ],
)
def test_huber_loss_is_mean_over_elements(errors, delta, expected):
    assert huber_loss(errors, np.zeros_like(errors), delta) == expected


def test_huber_loss_matches_scipy():
    f, z = np.random.default_rng(0).normal(size=(2, 100))
    assert huber_loss(f, z, 0.7) == pytest.approx(huber(0.7, f - z).mean())


@pytest.mark.parametrize(
    "arguments",
    [([1, 2], [1]), (["a"], [1]), *(([1], [1], delta) for delta in (0, -1, np.nan, "1", None))],
)
def test_huber_loss_rejects_invalid_input(arguments):
    with pytest.raises(DutiError, match=r"\. Give "):
        huber_loss(*arguments)


def test_huber_is_smooth_at_threshold_with_bounded_slope():
    loss, near_threshold, zeros = HuberLoss(2.0), np.array([2 - 1e-9, 2 + 1e-9]), np.zeros(2)
    assert loss.value(near_threshold, zeros) == pytest.approx([2, 2])
    assert loss.slope(near_threshold, zeros) == pytest.approx([2, 2])
    assert list(loss.slope(np.array([-1e9, 1e9]), zeros)) == [-2, 2]


@pytest.mark.parametrize("loss", [SQUARED_LOSS, HuberLoss(0.8), SoftmaxLoss()])
def test_derivatives_match_finite_differences(loss):
    rng = np.random.default_rng(0)
    f, z, direction = rng.normal(size=(3, 50))
    if isinstance(loss, SoftmaxLoss):
        f, (z, other_z) = rng.normal(size=(50, 3)), rng.dirichlet(np.ones(3), (2, 50))
        direction = other_z - z

    def differentiate_in_f(function):
        return pytest.approx(
            (function(f + STEP * direction, z) - function(f - STEP * direction, z)) / 2 / STEP, abs=1e-7
        )

    def differentiate_in_z(function):
        return pytest.approx(
            (function(f, z + STEP * direction) - function(f, z - STEP * direction)) / 2 / STEP, abs=1e-7
        )

    assert (loss.slope(f, z) * direction).reshape(50, -1).sum(axis=1) == differentiate_in_f(loss.value)
    assert (loss.label_slope(f, z) * direction).reshape(50, -1).sum(axis=1) == differentiate_in_z(loss.value)
    assert apply_curvature(loss.curvature(f, z), direction) == differentiate_in_f(loss.slope)
    assert loss.coupling(f, z) * direction == differentiate_in_z(loss.slope)


def test_softmax_loss_is_stable_for_large_logits():
    f, z = np.array([[1e4, -1e4]]), np.array([[0.0, 1.0]])
    assert SoftmaxLoss().value(f, z) == pytest.approx([2e4])
    assert SoftmaxLoss().slope(f, z).tolist() == [[1, -1]]
