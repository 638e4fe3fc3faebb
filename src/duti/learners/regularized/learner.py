"""The regularized learner `theta = argmin (1/n) sum_i loss(phi_i theta, z_i) + lam Omega(theta)`."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import helmert

from duti.learners.losses import Loss, apply_curvature
from duti.learners.numerics import (
    MAX_FACTORIZATION_SIZE,
    LinearMap,
    search_step_length,
    solve_conjugate_gradient,
)
from duti.learners.regularized.penalties import RIDGE_PENALTY, Penalty
from duti.learners.regularized.preconditioner import build_approximate_inverse, build_exact_inverse
from duti.utils.arrays import Floats, Matrix

DEFAULT_TOLERANCE = 1e-9  # relative error of a fit; gradients then match finite differences to about 1e-8
ROUNDING_TOLERANCE = 1e-14  # relative to the labels; limits accuracy when the optimal predictions are all 0
MAX_NEWTON_STEPS = 200  # a smooth loss takes about 10; Huber loss with few inliers, 100
MAX_CG_STEPS = 1000  # preconditioned solves take under 100
NEWTON_FORCING_TERM = 0.02  # the Newton direction need not be more accurate than its quadratic model
INTERCEPT_RIDGE = 1e-12  # keeps the Hessian invertible when no row has curvature

# The cost model that decides when to rebuild the preconditioner. Costs are counted in multiplications.
GRAM_SPEEDUP = 20  # a Gram matrix does this many multiplications in the time that a Hessian product does one
REBUILD_COST_FRACTION = 0.3  # under 1, since a path has many more solves that benefit from a rebuild
EIGEN_COST = 20  # of the approximate inverse's eigendecompositions, in units of feature_count^3
PRODUCT_OVERHEAD = 1e5  # Python's overhead per Hessian product
MIN_PRODUCTS_PER_SOLVE = 2  # a solve takes about this many even with a new preconditioner


@dataclass(frozen=True)
class NewtonFit:
    """The result of `RegularizedLearner.fit`."""

    theta: Floats  # (features, scores)
    predictions: Floats  # for the training rows: (n,), or logits of shape (n, classes)
    converged: bool


class RegularizedLearner:
    """A linear model on fixed features `phi`, shape (n, features), that can also solve with its Hessian.

    With `intercept`, the last column of `phi` is ones and its coefficient is not penalized. Logits are
    identified only up to a constant, so `theta` gives `class_count - 1` scores, which the orthonormal
    `contrasts` map to logits. Regression (`class_count = 0`) has one score. `tolerance` is the relative
    error of the fitted predictions.
    """

    def __init__(
        self,
        phi: Matrix,
        loss: Loss,
        lam: float,
        intercept: bool,
        class_count: int = 0,
        penalty: Penalty = RIDGE_PENALTY,
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> None:
        self.phi, self.loss, self.lam, self.class_count, self.penalty = phi, loss, lam, class_count, penalty
        self.row_count, self.feature_count = phi.shape
        self.tolerance = tolerance
        self.contrasts = helmert(class_count).T if class_count else np.ones((1, 1))
        self._penalized = slice(self.feature_count - intercept)
        self.ridge = np.full(self.feature_count, INTERCEPT_RIDGE)
        self.ridge[self._penalized] = lam
        self._preconditioner: LinearMap | None = None
        self._excess_product_count = 0

    def predict(self, phi: Matrix, theta: Floats) -> Floats:
        """Return the predictions for the rows of `phi`: (rows,), or logits of shape (rows, classes)."""
        return self._to_outputs(np.asarray(theta.T.astype(phi.dtype, copy=False) @ phi.T, dtype=float).T)

    def backpropagate(self, phi: Matrix, slopes: Floats) -> Floats:
        """Return the gradient in `theta`, given the derivatives `slopes` in the predictions for `phi`."""
        return np.asarray(self._to_scores(slopes).T.astype(phi.dtype, copy=False) @ phi, dtype=float).T

    def compute_penalty_gradient(self, theta: Floats) -> Floats:
        """Return the gradient of `lam Omega(theta)`, shaped like `theta`."""
        return self._to_theta_derivative(self.penalty.gradient(self._get_penalized_weights(theta)))

    def fit(self, z: Floats, start: NewtonFit | None = None) -> NewtonFit:
        """Fit the labels `z` by inexact Newton steps with a line search, from `start` or from zero."""
        theta = start.theta if start else np.zeros((self.feature_count, self.contrasts.shape[1]))
        f = start.predictions if start else np.zeros_like(z)
        for _ in range(MAX_NEWTON_STEPS):
            loss_gradient = self.backpropagate(self.phi, self.loss.slope(f, z)) / self.row_count
            gradient = loss_gradient + self.compute_penalty_gradient(theta)
            current = NewtonFit(theta, f, False)
            direction, _ = self.solve_hessian(current, z, -gradient, NEWTON_FORCING_TERM)
            decrement = -float(np.vdot(gradient, direction))
            f_direction = self.predict(self.phi, direction)
            step = self._search_step_length(current, z, direction, f_direction, decrement)
            theta, f = theta + step * direction, f + step * f_direction
            # After a full step, the remaining error is that of the direction, plus a second-order term.
            error = np.linalg.norm(f_direction) * (NEWTON_FORCING_TERM if step == 1 else 1)
            if error <= self.tolerance * np.linalg.norm(f) + ROUNDING_TOLERANCE * np.linalg.norm(z):
                return NewtonFit(theta, f, True)
            if step == 0:
                max_decrement = self.tolerance**2 * np.abs(self.loss.value(f, z)).mean()
                return NewtonFit(theta, f, decrement <= max_decrement)
        return NewtonFit(theta, f, False)

    def solve_hessian(self, fit: NewtonFit, z: Floats, rhs: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Return `H^-1 rhs` for the Hessian `H` at `fit`, and whether conjugate gradients converged."""
        curvature = self.loss.curvature(fit.predictions, z)
        weights, product_count = self._get_penalized_weights(fit.theta), 0

        def multiply_hessian(vector: Floats) -> Floats:
            nonlocal product_count
            product_count += 1
            slopes = apply_curvature(curvature, self.predict(self.phi, vector))
            product = self.backpropagate(self.phi, slopes) / self.row_count
            penalty_product = self.penalty.curvature(weights, self._get_penalized_weights(vector))
            product += self._to_theta_derivative(penalty_product)
            product[self._penalized.stop :] += INTERCEPT_RIDGE * vector[self._penalized.stop :]
            return product

        preconditioner = self.get_preconditioner(curvature)
        solution = solve_conjugate_gradient(multiply_hessian, rhs, preconditioner, tolerance, MAX_CG_STEPS)
        self._excess_product_count += max(product_count - MIN_PRODUCTS_PER_SOLVE, 0)
        return solution

    def get_preconditioner(self, curvature: Floats) -> LinearMap:
        """Return the cached approximation of the inverse Hessian.

        It is rebuilt at `curvature` once the excess Hessian products since the last build have cost more than
        `REBUILD_COST_FRACTION` of a rebuild.
        """
        score_count, feature_count = self.contrasts.shape[1], self.feature_count
        hessian_size = feature_count * score_count
        cell_count = self.phi.nnz if sparse.issparse(self.phi) else self.row_count * feature_count
        can_factor = hessian_size <= MAX_FACTORIZATION_SIZE
        if can_factor:
            build_cost = cell_count * hessian_size * (score_count + 1) / 2 + hessian_size**3 / 3
        elif feature_count <= MAX_FACTORIZATION_SIZE:
            build_cost = cell_count * feature_count + EIGEN_COST * feature_count**3
        else:
            build_cost = cell_count
        excess_cost = self._excess_product_count * (cell_count * (1 + score_count / 4) + PRODUCT_OVERHEAD)
        if self._preconditioner is None or excess_cost > REBUILD_COST_FRACTION * build_cost / GRAM_SPEEDUP:
            is_exact = can_factor and (score_count == 1 or self._preconditioner is not None)
            build_inverse = build_exact_inverse if is_exact else build_approximate_inverse
            self._preconditioner = build_inverse(self.phi, curvature, self.contrasts, self.ridge)
            self._excess_product_count = 0
        return self._preconditioner

    def _search_step_length(
        self, fit: NewtonFit, z: Floats, direction: Floats, f_direction: Floats, decrement: float
    ) -> float:
        """Return a step along `direction`, which changes the predictions by `f_direction` per unit step."""

        def compute_slope(step: float) -> float:
            slopes = self.loss.slope(fit.predictions + step * f_direction, z)
            loss_slope = np.vdot(slopes, f_direction) / self.row_count
            penalty_slope = np.vdot(self.compute_penalty_gradient(fit.theta + step * direction), direction)
            return float(loss_slope + penalty_slope)

        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may be far too long
            return search_step_length(compute_slope, -decrement) if decrement > 0 else 0.0

    def _to_outputs(self, scores: Floats) -> Floats:
        # The transposes make each class contiguous, which makes sums over classes many times faster.
        return (self.contrasts @ scores.T).T if self.class_count else scores[:, 0]

    def _to_scores(self, outputs: Floats) -> Floats:
        return outputs @ self.contrasts if self.class_count else outputs[:, None]

    def _get_penalized_weights(self, theta: Floats) -> Floats:
        """Return `theta` as a `Penalty` takes it: without the intercept, and with one column per class."""
        return self._to_outputs(theta[self._penalized])

    def _to_theta_derivative(self, weight_derivative: Floats) -> Floats:
        """Convert a derivative of `Omega` in the penalized weights into one of `lam Omega` in `theta`."""
        derivative = np.zeros((self.feature_count, self.contrasts.shape[1]))
        derivative[self._penalized] = self.lam * self._to_scores(weight_derivative)
        return derivative
