import numpy as np
import pytest

from duti.learners.losses import SQUARED_LOSS, HuberLoss, SoftmaxLoss

STEP = 1e-5


@pytest.mark.parametrize("kernel", [{}, {"sigma": 2.0}], ids=["linear", "rbf"])
@pytest.mark.parametrize("custom_penalty", [False, True])
@pytest.mark.parametrize("loss_name", ["squared", "huber", "softmax", "poisson"])
def test_implicit_gradient_matches_finite_differences(
    make_problem, make_objective, poisson_loss, make_quartic_penalty, loss_name, custom_penalty, kernel
):
    loss, label_kind = {
        "squared": (SQUARED_LOSS, "values"),
        "huber": (HuberLoss(0.3), "values"),
        "softmax": (SoftmaxLoss(), "classes"),
        "poisson": (poisson_loss, "counts"),
    }[loss_name]
    rng, penalty = np.random.default_rng(1), {"penalty": make_quartic_penalty(2.0)} if custom_penalty else {}
    objective = make_objective(
        *make_problem(label_kind).arrays,
        rng.uniform(0, 9, 10),
        loss=loss,
        lam=0.02,
        tolerance=1e-13,
        **kernel,
        **penalty,
    )
    delta, other_delta = (
        rng.dirichlet(np.ones(3), (2, 80)) if label_kind == "classes" else rng.normal(0, 0.2, (2, 80))
    )
    forward, backward = (
        objective.evaluate(delta + step * (other_delta - delta)).smooth_value for step in (STEP, -STEP)
    )
    slope = np.vdot(objective.evaluate(delta).gradient, other_delta - delta)
    assert slope == pytest.approx((forward - backward) / (2 * STEP), rel=1e-5)
