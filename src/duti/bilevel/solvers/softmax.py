"""The solver for softmax loss: prox-linear steps, each computed from a low-dimensional dual.

The self-consistency term is nearly concave in `delta`, so the local model keeps only its gradient. The
trusted term has high curvature but low rank, so the model keeps its Gauss-Newton Hessian `L L'`, where `L'`
maps a change of labels to the weighted change of the trusted rows' logits. The dual has one variable for each
of those logits.
"""

import numpy as np

from duti.bilevel.objective import Iterate
from duti.bilevel.solvers.proximal_descent import LocalModel, minimize_proximal
from duti.learners.losses import softmax
from duti.learners.numerics import search_step_length, solve_conjugate_gradient
from duti.utils.arrays import Floats, Ints, Mask

OBJECTIVE_TOLERANCE = 1e-4  # relative; the flagged rows stop changing well before this
FIT_TOLERANCE = 1e-3  # sufficient for the fits on a large table, and therefore for O
INITIAL_STEP_SCALE = 4.0  # over gamma: a row whose gradient exceeds gamma by 25% can change class in one step
MIN_SCALING_GAMMA = 0.1  # in nats; below it, a row's own loss sets the step scale instead
EXTRA_WORKING_ROWS = 2000  # stationary rows that a step may also change, those closest to changing first
MAX_DUAL_STEPS = 30  # 3 to 10 Newton steps are usual
MAX_RELATIVE_DUALITY_GAP = 0.05  # a step need only achieve most of the model's possible decrease
NEWTON_FORCING_TERM, MAX_CG_STEPS = 0.1, 50  # the Newton directions need not be exact either


def solve_softmax(start: Iterate, gamma: float) -> tuple[Iterate, bool]:
    """Return a local minimum of `O` near `start`, and whether the solver converged."""
    step_length = INITIAL_STEP_SCALE / max(gamma, MIN_SCALING_GAMMA)
    tolerance = max(OBJECTIVE_TOLERANCE, start.objective.learner.tolerance)
    return minimize_proximal(
        start,
        gamma,
        lambda iterate: _build_local_model(iterate, gamma),
        start.objective.evaluate,
        step_length,
        tolerance,
    )


def project_onto_simplex(rows: Floats) -> Floats:
    """Return the Euclidean projection of each row onto the probability simplex, by Michelot's algorithm."""
    rows = rows - rows.max(axis=1, keepdims=True)
    threshold = np.maximum((rows.sum(axis=1, keepdims=True) - 1) / rows.shape[1], -1)
    for _ in range(rows.shape[1] - 2):
        support, previous_threshold = rows > threshold, threshold
        threshold = ((rows * support).sum(axis=1, keepdims=True) - 1) / support.sum(axis=1, keepdims=True)
        if (threshold <= previous_threshold).all():
            break
    return np.maximum(rows - threshold, 0)


class _InfluenceOperator:
    """The linear map `L'` at `iterate`, restricted to the training rows whose features are `phi`."""

    def __init__(self, iterate: Iterate) -> None:
        self._learner, trusted = iterate.objective.learner, iterate.objective.trusted
        self._inverse_hessian = self._learner.get_preconditioner(softmax(iterate.fit.predictions))
        self._trusted_phi, self._probabilities = trusted.phi, softmax(iterate.trusted_predictions)
        self._sqrt_weights = np.sqrt(self._probabilities * trusted.weights[:, None] / self._learner.row_count)

    def apply(self, phi: Floats, label_change: Floats) -> Floats:
        """Return `L' label_change`, shape (trusted rows, classes)."""
        theta_change = self._inverse_hessian(self._learner.backpropagate(phi, label_change))
        logits = self._learner.predict(self._trusted_phi, theta_change)
        return self._sqrt_weights * (logits - (self._probabilities * logits).sum(axis=1, keepdims=True))

    def apply_transpose(self, phi: Floats, dual: Floats) -> Floats:
        """Return `L dual`, shape (rows of `phi`, classes)."""
        slopes = self._sqrt_weights * dual
        slopes -= self._probabilities * slopes.sum(axis=1, keepdims=True)
        theta_change = self._inverse_hessian(self._learner.backpropagate(self._trusted_phi, slopes))
        return self._learner.predict(phi, theta_change)


def _build_local_model(iterate: Iterate, gamma: float) -> LocalModel:
    """Return the prox-linear model of `O` at `iterate`, over a working set of rows."""
    learner = iterate.objective.learner
    costs = learner.row_count * iterate.gradient - gamma * iterate.objective.delta_space.identity
    rows = _select_working_set(iterate.delta, costs)
    phi = learner.phi if len(rows) == learner.row_count else learner.phi[rows]
    center, costs = np.asfortranarray(iterate.delta[rows]), np.asfortranarray(costs[rows])
    influence = _InfluenceOperator(iterate)

    def propose_step(step_length: float) -> tuple[Floats, float]:
        delta = iterate.delta.copy(order="F")
        delta[rows], decrease = _take_proximal_step(influence, phi, center, costs, step_length)
        return delta, decrease / learner.row_count

    return propose_step


def _select_working_set(delta: Floats, costs: Floats) -> Ints:
    """Return the sorted indices of the rows whose change would lower `O`, and of those closest to that."""
    if len(delta) <= EXTRA_WORKING_ROWS:
        return np.arange(len(delta))
    gains = (costs * delta).sum(axis=1) - np.where(delta == 1, np.inf, costs).min(axis=1)
    row_count = min(2 * int(np.count_nonzero(gains >= 0)) + EXTRA_WORKING_ROWS, len(delta))
    return np.sort(np.argpartition(-gains, row_count - 1)[:row_count])


def _take_proximal_step(
    influence: _InfluenceOperator, phi: Floats, center: Floats, costs: Floats, step_length: float
) -> tuple[Floats, float]:
    """Minimize `costs'e + |L'e|^2 / 2 + |e|^2 / (2 step_length)` over the soft labels `center + e`.

    Return those soft labels, and the decrease in the first two terms.
    """
    unprojected = center - step_length * costs
    delta = project_onto_simplex(unprojected)
    logit_change = influence.apply(phi, delta - center)
    dual = np.zeros_like(logit_change)
    for remaining_steps in reversed(range(MAX_DUAL_STEPS)):
        residual = logit_change - dual
        decrease = -float(np.vdot(costs, delta - center) + np.vdot(logit_change, logit_change) / 2)
        duality_gap = np.vdot(residual, residual) / 2
        if duality_gap <= MAX_RELATIVE_DUALITY_GAP * decrease or not residual.any() or not remaining_steps:
            break
        direction = _compute_newton_direction(influence, phi, delta > 0, step_length, residual)
        cost_change = influence.apply_transpose(phi, direction)

        def compute_slope(
            step: float,
            unprojected: Floats = unprojected,
            dual: Floats = dual,
            direction: Floats = direction,
            cost_change: Floats = cost_change,
        ) -> float:
            trial = project_onto_simplex(unprojected - step * step_length * cost_change)
            return float(np.vdot(dual + step * direction, direction) - np.vdot(trial - center, cost_change))

        step = search_step_length(compute_slope, -float(np.vdot(residual, direction)))
        dual, unprojected = dual + step * direction, unprojected - step * step_length * cost_change
        delta = project_onto_simplex(unprojected)
        logit_change = influence.apply(phi, delta - center)
    return delta, decrease


def _compute_newton_direction(
    influence: _InfluenceOperator, phi: Floats, support: Mask, step_length: float, residual: Floats
) -> Floats:
    """Return the Newton direction of the dual, given the `support` of the current soft labels."""
    support_sizes = support.sum(axis=1, keepdims=True)
    is_fractional = support_sizes[:, 0] > 1  # a one-hot row does not respond to a small change in the dual
    phi, support, support_sizes = phi[is_fractional], support[is_fractional], support_sizes[is_fractional]

    def multiply_hessian(vector: Floats) -> Floats:
        cost_change = influence.apply_transpose(phi, vector) * support
        centered = cost_change - support * cost_change.sum(axis=1, keepdims=True) / support_sizes
        return vector + step_length * influence.apply(phi, centered)

    return solve_conjugate_gradient(
        multiply_hessian, residual, lambda vector: vector, NEWTON_FORCING_TERM, MAX_CG_STEPS
    )[0]
