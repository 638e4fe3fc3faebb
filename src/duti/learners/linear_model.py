"""Ridge-penalized linear models for any loss, fitted for several row weightings at once.

Each weighting, usually a fold, is called a head. Predictions have shape (heads, outputs, rows), so that a
sum over a few classes is vectorized along the long, contiguous axis of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from duti.learners.losses import HuberLoss, softmax
from duti.utils.arrays import Floats, Ints, Mask, Matrix

LBFGS_HISTORY_SIZE = 6
LOSS_TOLERANCE = 3e-4  # a step that lowers the loss by a smaller fraction does not change any ranking


class Target(Protocol):
    """A training target: the evidence about each row's true label, expressed as a loss on predictions."""

    @property
    def output_count(self) -> int:
        """The number of predictions per row."""

    @property
    def typical_curvature(self) -> float:
        """A typical second derivative of the loss, used for preconditioning."""

    @property
    def row_weights(self) -> Floats:
        """The weight of each row; 0 where nothing is known about its label."""

    def __call__(self, predictions: Floats) -> tuple[Floats, Floats]:
        """Return the unweighted loss, shape (heads, rows), and its gradient, shape (heads, outputs, rows)."""

    def compute_derivatives(self, predictions: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and a positive curvature for Newton steps, both of shape (outputs, rows)."""

    def take(self, rows: Ints) -> "Target":
        """Return the target of the rows at the indices `rows`."""

    def reweight(self, factors: Floats | Mask) -> "Target":
        """Return a copy whose `row_weights` are multiplied by `factors`."""


@dataclass(frozen=True)
class ClassTarget:
    """Softmax loss for noisy class labels: `-log sum_t softmax(f_i)_t likelihood[t, i]`.

    `likelihood[t, i]` is the probability of what was observed for row `i`, given that its true class is `t`.
    """

    likelihood: Floats
    row_weights: Floats
    typical_curvature: float = 0.1

    @property
    def output_count(self) -> int:
        return len(self.likelihood)

    def __call__(self, predictions: Floats) -> tuple[Floats, Floats]:
        probabilities = softmax(predictions, axis=-2)
        posterior = probabilities * self.likelihood
        evidence = posterior.sum(axis=-2, keepdims=True) + np.float32(1e-20)
        posterior /= evidence
        probabilities -= posterior  # now the gradient
        return -np.log(evidence[..., 0, :]), probabilities

    def compute_derivatives(self, predictions: Floats) -> tuple[Floats, Floats]:
        probabilities = softmax(predictions, axis=-2)
        gradient = self(predictions)[1]
        posterior, variance = probabilities - gradient, probabilities * (1 - probabilities)
        # The lower bound vanishes with the gradient. Otherwise trees would spend splits on isolating
        # uninformative rows, whose predictions never change.
        min_curvature = np.minimum(variance / 4, np.abs(gradient))
        return gradient, np.maximum(variance - posterior * (1 - posterior), min_curvature)

    def to_soft_labels(self) -> tuple[Floats, Floats]:
        """Return the normalized likelihood (classes, rows), and weights that fall to 0 as it flattens."""
        soft_labels = self.likelihood / self.likelihood.sum(axis=0)
        uniform = 1 / len(soft_labels)
        return soft_labels, self.row_weights * ((soft_labels.max(axis=0) - uniform) / (1 - uniform)) ** 2

    def reweight(self, factors: Floats | Mask) -> "ClassTarget":
        return replace(self, row_weights=(self.row_weights * factors).astype(np.float32))

    def take(self, rows: Ints) -> "ClassTarget":
        return ClassTarget(np.take(self.likelihood, rows, axis=1), self.row_weights[rows])


@dataclass(frozen=True)
class RegressionTarget:
    """Huber loss of `prediction - values`; an infinite `threshold` gives squared loss."""

    values: Floats
    row_weights: Floats
    threshold: float
    output_count: int = 1
    typical_curvature: float = 0.7

    def __call__(self, predictions: Floats) -> tuple[Floats, Floats]:
        loss = HuberLoss(self.threshold)
        return loss.value(predictions, self.values)[..., 0, :], loss.slope(predictions, self.values)

    def compute_derivatives(self, predictions: Floats) -> tuple[Floats, Floats]:
        # The weights of iteratively reweighted least squares replace the true curvature, so that a leaf whose
        # rows are all beyond the threshold takes a full step to them.
        residuals = predictions - self.values
        curvature = self.threshold / np.maximum(np.abs(residuals), self.threshold)
        return residuals * curvature, curvature

    def reweight(self, factors: Floats | Mask) -> "RegressionTarget":
        return replace(self, row_weights=(self.row_weights * factors).astype(np.float32))

    def take(self, rows: Ints) -> "RegressionTarget":
        return RegressionTarget(self.values[rows], self.row_weights[rows], self.threshold)


@dataclass(frozen=True)
class DesignMatrix:
    """The features of a linear model whose coefficients `theta` have shape (heads, outputs, columns)."""

    columns: Matrix  # (columns, rows), with the intercept last
    column_variances: Floats  # the mean square of each column; only `fit` reads it

    def predict(self, theta: Floats) -> Floats:
        """Return `theta @ columns`, shape (heads, outputs, rows)."""
        head_count, output_count, column_count = theta.shape
        predictions = np.ascontiguousarray(theta.reshape(-1, column_count) @ self.columns)
        return predictions.reshape(head_count, output_count, -1)

    def fit(
        self,
        target: Target,
        weights: Floats,
        penalty: float,
        start: Floats | None = None,
        max_steps: int = 25,
        offset: Floats | None = None,
    ) -> Floats:
        """Return the `theta` that minimizes, for each head `h`, from `start` or from zero,

            sum_i weights[h, i] target.row_weights[i] loss(theta_h x_i + offset_i) + penalty |theta_h|^2 / 2

        The penalty on the intercept is at most 0.01.
        """
        shape = (len(weights), target.output_count, len(self.column_variances))
        weights = (weights * target.row_weights).astype(np.float32)
        ridge = np.full(shape[2], penalty, np.float32)
        ridge[-1] = min(penalty, 0.01)  # keeps the intercept finite for a class that a head has no rows of
        total_weights = weights.sum(axis=1)[:, None, None]
        curvature = target.typical_curvature * total_weights * self.column_variances + ridge

        def evaluate_objective(theta: Floats) -> tuple[float, Floats]:
            predictions = self.predict(theta)
            losses, slopes = target(predictions if offset is None else predictions + offset)
            slopes *= weights[:, None]
            gradient = (self.columns @ slopes.reshape(-1, slopes.shape[2]).T).T.reshape(shape)
            ridge_gradient = ridge * theta
            value = float(np.vdot(weights, losses) + np.vdot(ridge_gradient, theta) / 2)
            return value, gradient + ridge_gradient

        theta = np.zeros(shape, np.float32) if start is None else np.broadcast_to(start, shape).copy()
        return minimize_lbfgs(evaluate_objective, theta, 1 / curvature, max_steps)


def minimize_lbfgs(
    objective: Callable[[Floats], tuple[float, Floats]],
    theta: Floats,
    preconditioner: Floats,
    max_steps: int,
    tolerance: float = LOSS_TOLERANCE,
) -> Floats:
    """Return an approximate minimizer of `objective`, which gives a value and a gradient, from `theta`.

    `preconditioner` estimates the diagonal of the inverse Hessian. Iteration stops when a step lowers the
    value by less than the fraction `tolerance`. This L-BFGS works in float32; SciPy's works in float64, and
    its overhead exceeds the cost of these losses.
    """
    value, gradient = objective(theta)
    history: list[tuple[Floats, Floats, float]] = []  # the step, the change in gradient, and their product
    for _ in range(max_steps):
        # The two-loop recursion.
        direction, alphas = gradient.copy(), []
        for step, gradient_change, curvature in reversed(history):
            alphas.append(np.vdot(step, direction) / curvature)
            direction -= alphas[-1] * gradient_change
        direction *= preconditioner
        if history:
            _, gradient_change, curvature = history[-1]
            direction *= curvature / np.vdot(gradient_change, preconditioner * gradient_change)
        for step, gradient_change, curvature in history:
            direction += (alphas.pop() - np.vdot(gradient_change, direction) / curvature) * step

        for _ in range(12):  # backtracking line search
            new_value, new_gradient = objective(theta - direction)
            if new_value <= value:
                break
            direction /= 3
        else:
            break
        gradient_change = new_gradient - gradient
        curvature = -float(np.vdot(direction, gradient_change))
        if curvature > 1e-12:
            history = [*history[1 - LBFGS_HISTORY_SIZE :], (-direction, gradient_change, curvature)]
        theta, gradient, decrease, value = theta - direction, new_gradient, value - new_value, new_value
        if decrease <= tolerance * abs(value) and len(history) != 1:
            break
    return theta
