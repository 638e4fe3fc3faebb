"""The solver for any loss and penalty: L-BFGS-B on the implicit gradient.

The sparsity term is not differentiable at 0, and soft labels must sum to 1. A change of variables from
`delta` to `x` turns both into box constraints.
"""

import numpy as np

from duti.bilevel.deltas import AdditiveDeltaSpace, SimplexDeltaSpace
from duti.bilevel.objective import Iterate
from duti.utils.arrays import Floats

MAX_STEPS = 3000  # flexible kernels at small gamma take about 1000
LBFGS_HISTORY_SIZE = 20  # twice SciPy's default, since the trusted rows add many high-curvature directions
GRADIENT_TOLERANCE = 1e-5  # relative to the largest initial gradient
OBJECTIVE_TOLERANCE = 1e-11  # a smaller relative decrease in O is within the error of the fit


class _SignSplitVariables:
    """Regression variables `x = (positive, negative) >= 0`, with `delta = positive - negative`."""

    def __init__(self, space: AdditiveDeltaSpace, label_range: tuple[float, float]) -> None:
        self.upper_bounds = np.concatenate([label_range[1] - space.y, space.y - label_range[0]])

    def encode(self, delta: Floats) -> Floats:
        return np.concatenate([delta, -delta]).clip(0)

    def decode(self, x: Floats) -> Floats:
        positive, negative = x.reshape(2, -1)
        return positive - negative

    def compute_penalty_and_gradient(self, x: Floats, gradient: Floats, gamma: float) -> tuple[float, Floats]:
        """Return the sparsity term and `d(n O) / dx`, given `gradient = d(n O_0) / d delta`."""
        return gamma * x.sum(), np.concatenate([gradient, -gradient]) + gamma


class _NormalizedVariables:
    """Classification variables `x >= 0`, with `delta[i] = x[i] / sum(x[i])`."""

    def __init__(self, space: SimplexDeltaSpace) -> None:
        self._other_classes = 1 - space.identity
        self.upper_bounds = np.full(space.identity.size, np.inf)

    def encode(self, delta: Floats) -> Floats:
        return delta.ravel()

    def decode(self, x: Floats) -> Floats:
        """Return `delta`. A row of zeros decodes to the given label."""
        weights = x.reshape(self._other_classes.shape)
        weights = np.where(weights.any(axis=1, keepdims=True), weights, 1 - self._other_classes)
        return weights / weights.sum(axis=1, keepdims=True)

    def compute_penalty_and_gradient(self, x: Floats, gradient: Floats, gamma: float) -> tuple[float, Floats]:
        delta, costs = self.decode(x), gradient + gamma * self._other_classes
        row_sums = x.reshape(delta.shape).sum(axis=1, keepdims=True).clip(1e-12)
        x_gradient = (costs - (costs * delta).sum(axis=1, keepdims=True)) / row_sums
        return gamma * float(np.vdot(delta, self._other_classes)), x_gradient.ravel()


def solve_general(start: Iterate, gamma: float) -> tuple[Iterate, bool]:
    """Return a local minimum of `O` near `start`, and whether the solver converged."""
    from scipy.optimize import Bounds, minimize  # takes 0.2 s, which the other solvers avoid

    objective, iterate = start.objective, start
    space, row_count = objective.delta_space, objective.learner.row_count
    variables: _SignSplitVariables | _NormalizedVariables
    if isinstance(space, AdditiveDeltaSpace):
        label_range = getattr(objective.learner.loss, "label_range", (-np.inf, np.inf))
        variables = _SignSplitVariables(space, label_range)
        x_scale = float(space.y.std()) or 1.0  # L-BFGS-B's first step has length 1
    else:
        variables, x_scale = _NormalizedVariables(space), 1.0
    gradient_scale = max(row_count * float(np.abs(start.gradient).max()), gamma) or 1.0

    def evaluate_objective(x: Floats) -> tuple[float, Floats]:
        nonlocal iterate
        iterate = objective.evaluate(variables.decode(x_scale * x), iterate)
        penalty, gradient = variables.compute_penalty_and_gradient(
            x_scale * x, row_count * iterate.gradient, gamma
        )
        value = (row_count * iterate.smooth_value + penalty) / (gradient_scale * x_scale)
        return value, gradient / gradient_scale

    result = minimize(
        evaluate_objective,
        variables.encode(start.delta) / x_scale,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(0, variables.upper_bounds / x_scale),
        options={
            "maxiter": MAX_STEPS,
            "maxcor": LBFGS_HISTORY_SIZE,
            "gtol": GRADIENT_TOLERANCE,
            "ftol": OBJECTIVE_TOLERANCE,
            "maxls": 50,
        },
    )
    return objective.evaluate(variables.decode(x_scale * result.x), iterate), bool(result.success)
