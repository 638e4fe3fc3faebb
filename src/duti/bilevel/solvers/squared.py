"""The solver for squared loss: `O` is a convex lasso, solved exactly by proximal steps of growing length."""

import numpy as np

from duti.bilevel.objective import Iterate
from duti.bilevel.solvers.lasso import ProximalLasso
from duti.learners.numerics import IncrementalGram, compute_weighted_gram

INITIAL_STEP_LENGTH = 1e4  # long enough to find nearly all changed rows, which minimizes the Newton steps
STEP_LENGTH_FACTOR = 100.0  # each step then improves the accuracy by about this factor
MAX_STEP_LENGTH = 1e9  # longer steps amplify rounding error
KKT_TOLERANCE = 1e-9  # for the optimality conditions, relative to gamma
ROUNDING_TOLERANCE = 1e-13  # the same, relative to the labels, for gamma near 0
MAX_STEPS = 40  # 3 to 6 are usual


class SquaredSolver:
    """A solver that factors the lasso once, since its Hessian depends on neither `delta` nor `gamma`."""

    def __init__(self, initial: Iterate) -> None:
        learner = initial.objective.learner
        gram = compute_weighted_gram(learner.phi, np.ones(learner.row_count))
        self._lasso = ProximalLasso(initial, gram, IncrementalGram(learner.phi))

    def __call__(self, start: Iterate, gamma: float) -> tuple[Iterate, bool]:
        """Return the global minimum of `O`, and whether the solver converged."""
        row_count = len(start.delta)
        delta, gradient, step_length = start.delta, row_count / 2 * start.gradient, INITIAL_STEP_LENGTH
        bounds = np.full(row_count, -np.inf), np.full(row_count, np.inf)
        max_violation = KKT_TOLERANCE * gamma + ROUNDING_TOLERANCE * np.abs(start.z).max()
        for _ in range(MAX_STEPS):
            new_delta, qe, is_exact = self._lasso.take_step(delta, gradient, gamma / 2, step_length, bounds)
            # After an exact step, only the proximal term violates the optimality conditions.
            violation = np.abs(new_delta - delta).max() / step_length
            delta, gradient = new_delta, gradient + qe
            if is_exact and violation <= max_violation:
                return start.objective.evaluate(delta, start), True
            if is_exact:
                step_length = min(step_length * STEP_LENGTH_FACTOR, MAX_STEP_LENGTH)
            else:
                step_length = step_length / np.sqrt(STEP_LENGTH_FACTOR)
        return start.objective.evaluate(delta, start), False
