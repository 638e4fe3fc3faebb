"""The solver for Huber loss: lasso steps on the inliers, the rows whose error is within the threshold.

A label's influence on the fit saturates when its error reaches the threshold. `O` therefore has a kink there,
where most changed rows end up and gradient methods stall. This solver keeps those rows in an active set of
*tied* rows: each label follows its prediction at a distance of one threshold, until releasing it back among
the inliers would lower `O`.
"""

from dataclasses import replace

import numpy as np

from duti.bilevel.objective import Iterate
from duti.bilevel.solvers.lasso import ProximalLasso
from duti.bilevel.solvers.proximal_descent import LocalModel, minimize_proximal
from duti.learners.numerics import IncrementalGram
from duti.utils.arrays import Floats, Mask

OBJECTIVE_TOLERANCE = 1e-9  # relative; with a large threshold, the result then matches the squared solver's
KINK_FRACTION = 1 - 1e-9  # a tied row's error as a fraction of the threshold, allowing for rounding
MAX_ERROR_THRESHOLDS = 1.5  # a row's error after a step; above 1, since the refit follows the label partway
INITIAL_STEP_LENGTH = 1.0  # a row's error responds to its own delta at about this rate


class HuberSolver:
    """A solver that reuses its Gram matrices across values of `gamma`."""

    def __init__(self, initial: Iterate, threshold: float) -> None:
        phi = initial.objective.learner.phi
        self._threshold = threshold
        self._inlier_gram, self._active_gram = IncrementalGram(phi), IncrementalGram(phi)

    def __call__(self, start: Iterate, gamma: float) -> tuple[Iterate, bool]:
        """Return a local minimum of `O` near `start`, and whether the solver converged."""

        def evaluate(delta: Floats, warm_start: Iterate) -> Iterate:
            return self._tie_outliers(warm_start.objective.evaluate(delta, warm_start), gamma)

        return minimize_proximal(
            self._tie_outliers(start, gamma),
            gamma,
            lambda iterate: self._build_local_model(iterate, gamma),
            evaluate,
            INITIAL_STEP_LENGTH,
            OBJECTIVE_TOLERANCE,
        )

    def _tie_outliers(self, iterate: Iterate, gamma: float) -> Iterate:
        """Return `iterate` with each outlier's `delta` set to minimize `O` without changing the fit."""
        threshold, errors = self._threshold, iterate.fit.predictions - iterate.z
        signs = np.sign(errors)
        tied_delta = iterate.delta + errors - signs * threshold
        if gamma > 2 * threshold:  # an outlier's loss is then smaller than the cost of correcting it
            tied_delta[signs * tied_delta > 0] = 0
        delta = np.where(np.abs(errors) >= KINK_FRACTION * threshold, tied_delta, iterate.delta)
        return replace(iterate, delta=delta, z=iterate.objective.delta_space.apply_delta(delta))

    def _build_local_model(self, iterate: Iterate, gamma: float) -> LocalModel:
        """Return the lasso model of `O` on the inliers and on the tied rows that should be released."""
        row_count, delta, errors = len(iterate.z), iterate.delta, iterate.fit.predictions - iterate.z
        is_inlier = np.abs(errors) < KINK_FRACTION * self._threshold
        lasso, gradient = self._linearize(iterate, gamma, is_inlier)
        signs, is_tied = np.sign(errors), ~is_inlier & (delta != 0)
        is_released = is_tied & (signs * (gradient + gamma / 2 * np.sign(delta)) < 0)
        if is_released.any():
            is_inlier = is_inlier | is_released
            lasso, gradient = self._linearize(iterate, gamma, is_inlier)
        # Outliers are fixed, and a released row may only move toward its prediction.
        max_error = MAX_ERROR_THRESHOLDS * self._threshold
        lower = np.where(is_inlier & ~(is_released & (signs > 0)), delta + errors - max_error, delta)
        upper = np.where(is_inlier & ~(is_released & (signs < 0)), delta + errors + max_error, delta)

        def propose_step(step_length: float) -> tuple[Floats, float]:
            new_delta, qe, is_exact = lasso.take_step(delta, gradient, gamma / 2, step_length, (lower, upper))
            smooth_increase = (new_delta - delta) @ (2 * gradient + qe)
            increase = smooth_increase + gamma * (np.abs(new_delta) - np.abs(delta)).sum()
            # Tied labels are moved well past the threshold, so that they stay saturated during the refit.
            offsets = np.where(is_inlier, 0, is_tied * signs * max_error)
            return new_delta - offsets, max(-increase / row_count, 0) if is_exact else -1.0

        return propose_step

    def _linearize(self, iterate: Iterate, gamma: float, is_inlier: Mask) -> tuple[ProximalLasso, Floats]:
        """Return the lasso on the inliers, and the gradient of `n O / 2` as tied labels follow the fit."""
        learner = iterate.objective.learner
        lasso = ProximalLasso(iterate, self._inlier_gram.update(is_inlier), self._active_gram)
        slopes = learner.loss.slope(iterate.fit.predictions, iterate.z)
        costs = np.where(~is_inlier & (iterate.delta != 0), gamma / 2 * np.sign(iterate.delta), slopes)
        theta_gradient = learner.row_count * iterate.trusted_gradient[:, 0] + costs @ learner.phi
        return lasso, learner.phi @ (lasso.whitening @ (lasso.whitening.T @ theta_gradient)) - slopes
