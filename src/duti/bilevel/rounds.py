"""Continuation over `gamma`, one round per value, and the ranking of rows by when they are first flagged."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from duti.bilevel.objective import Iterate
from duti.bilevel.solvers.general import solve_general
from duti.bilevel.solvers.huber import HuberSolver
from duti.bilevel.solvers.softmax import solve_softmax
from duti.bilevel.solvers.squared import SquaredSolver
from duti.learners.losses import SQUARED_LOSS, HuberLoss, SoftmaxLoss
from duti.learners.numerics import MAX_FACTORIZATION_SIZE
from duti.learners.regularized.penalties import RIDGE_PENALTY
from duti.utils.arrays import Floats, Ints

# Maps a warm start and gamma to a minimum of O and whether the solver converged.
Solver: TypeAlias = Callable[[Iterate, float], tuple[Iterate, bool]]

MAX_ROUNDS = 30  # gamma is then 1e-9 of its initial value; some rows are never flagged

log = logging.getLogger(__name__)


def build_gamma_schedule(initial: Iterate) -> Floats:
    """Return `gamma0 / 2^t` for `t = 1, 2, ...`, where `gamma0` is the smallest that changes no label."""
    return max(float(initial.violations.max()), 0.0) / 2.0 ** np.arange(1, MAX_ROUNDS + 1)


def select_solver(initial: Iterate) -> Solver:
    """Return the fastest solver that supports the learner's loss, penalty and number of features."""
    learner = initial.objective.learner
    loss, is_ridge = learner.loss, learner.penalty is RIDGE_PENALTY
    if is_ridge and isinstance(loss, SoftmaxLoss):
        return solve_softmax
    if is_ridge and isinstance(loss, HuberLoss) and learner.feature_count <= MAX_FACTORIZATION_SIZE:
        return SquaredSolver(initial) if loss == SQUARED_LOSS else HuberSolver(initial, loss.threshold)
    return solve_general


def iter_solutions(initial: Iterate, gammas: Iterable[float]) -> Iterator[tuple[float, Iterate, bool]]:
    """Yield each `gamma`, its solution warm-started from the previous one, and whether that converged."""
    iterate, solve = initial, select_solver(initial)
    for gamma in gammas:
        iterate, solver_converged = solve(iterate, float(gamma))
        converged = solver_converged and iterate.converged
        if not converged:
            log.warning(
                "The solver did not converge at gamma = %.3g, so that round is approximate. "
                "Increase lam, decrease confidence or standardize the features.",
                gamma,
            )
        yield float(gamma), iterate, converged


class FlagHistory:
    """A per-row record of the rounds that flagged each row. Rounds may come in any order of `gamma`.

    `first_round` and the size of the change come from the largest `gamma` that flagged the row, and
    `suggested` from the smallest.
    """

    def __init__(self, initial: Iterate) -> None:
        self._delta_space, self._last_iterate, self._round_count = initial.objective.delta_space, initial, 0
        row_count = len(initial.delta)
        self.first_round = np.zeros(row_count, dtype=int)
        self.suggested: np.ndarray = self._delta_space.y.copy()
        self._max_gamma, self._min_gamma = np.full(row_count, -1.0), np.full(row_count, np.inf)
        self._delta_sizes = np.zeros(row_count)

    @property
    def flagged_count(self) -> int:
        return int(np.count_nonzero(self.first_round))

    def record(self, gamma: float, iterate: Iterate) -> None:
        """Record `iterate`, the solution at `gamma`, as the next round."""
        self._last_iterate, self._round_count = iterate, self._round_count + 1
        is_flagged = self._delta_space.flag_rows(iterate.delta)
        is_new_max, is_new_min = (
            is_flagged & (gamma > self._max_gamma),
            is_flagged & (gamma < self._min_gamma),
        )
        self.first_round[is_new_max], self._max_gamma[is_new_max] = self._round_count, gamma
        self._delta_sizes[is_new_max] = self._delta_space.compute_sizes(iterate.delta)[is_new_max]
        self.suggested[is_new_min] = self._delta_space.compute_suggestions(iterate.delta)[is_new_min]
        self._min_gamma[is_new_min] = gamma

    def rank_rows(self) -> Ints:
        """Return the row indices, most suspect first: by `gamma`, size of change, then last KKT violation."""
        last_sizes = self._delta_space.compute_sizes(self._last_iterate.delta)
        sizes = np.where(self.first_round > 0, self._delta_sizes, last_sizes)
        return np.lexsort((-self._last_iterate.violations, -sizes, -self._max_gamma))
