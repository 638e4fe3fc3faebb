"""Comparisons of each specialized solver with the general one."""

import numpy as np
import pytest

from duti.bilevel.rounds import build_gamma_schedule, select_solver
from duti.bilevel.solvers.general import solve_general
from duti.bilevel.solvers.softmax import project_onto_simplex
from duti.learners.losses import SQUARED_LOSS, HuberLoss, SoftmaxLoss

KERNELS = pytest.mark.parametrize("kernel", [{}, {"sigma": 2.0}], ids=["linear", "rbf"])


def iter_solution_pairs(objective, round_count):
    """Yield each gamma with the specialized and the general solver's solutions from the same start."""
    iterate = objective.evaluate(objective.delta_space.identity)
    solve = select_solver(iterate)
    assert solve is not solve_general
    for gamma in build_gamma_schedule(iterate)[:round_count]:
        general, _ = solve_general(iterate, gamma)
        iterate, solved = solve(iterate, gamma)
        assert solved
        yield gamma, iterate, general


@KERNELS
@pytest.mark.parametrize("loss", [SQUARED_LOSS, HuberLoss(1e3)], ids=["squared", "wide huber"])
def test_lasso_solvers_match_general_solver(make_problem, make_objective, loss, kernel):
    objective = make_objective(*make_problem("values").arrays, 10.0, loss=loss, lam=0.01, **kernel)
    for gamma, specialized, general in iter_solution_pairs(objective, 8):
        assert specialized.compute_value(gamma) == pytest.approx(general.compute_value(gamma), rel=1e-6)
        assert specialized.delta == pytest.approx(general.delta, abs=0.01)


@KERNELS
def test_huber_solver_is_no_worse_than_general_solver(make_problem, make_objective, kernel):
    objective = make_objective(*make_problem("values").arrays, 10.0, loss=HuberLoss(0.3), lam=0.01, **kernel)
    for gamma, specialized, general in iter_solution_pairs(objective, 6):
        assert specialized.compute_value(gamma) <= general.compute_value(gamma) * 1.001


@KERNELS
def test_softmax_solver_is_no_worse_than_general_solver(make_problem, make_objective, kernel):
    objective = make_objective(*make_problem("classes").arrays, 10.0, loss=SoftmaxLoss(), lam=0.01, **kernel)
    for gamma, specialized, general in iter_solution_pairs(objective, 6):
        assert specialized.compute_value(gamma) <= general.compute_value(gamma) * 1.01
        assert specialized.delta.min() >= 0
        assert specialized.delta.sum(axis=1) == pytest.approx(1)


def test_simplex_projection_subtracts_one_threshold_per_row():
    rows = np.random.default_rng(0).normal(size=(200, 6))
    projected = project_onto_simplex(rows)
    threshold = (rows - projected).max(axis=1, keepdims=True)
    assert projected.sum(axis=1) == pytest.approx(1)
    assert projected == pytest.approx((rows - threshold).clip(0))
