"""The lasso that `O` reduces to under squared loss, and a proximal step on it by semismooth Newton.

With `G = Phi'Phi + n lam I` and `T = (n/m) Phi~' C Phi~`, the Hessian of `n O_0 / 2` in `delta` is

    Q = I - Phi G^-1 (G + n lam I - T) G^-1 Phi'

This is the identity minus a low-rank term, so every system solved is at most features x features.
"""

import numpy as np

from duti.bilevel.objective import Iterate
from duti.learners.numerics import IncrementalGram, compute_weighted_gram, search_step_length
from duti.learners.regularized.preconditioner import compute_inverse_factor
from duti.utils.arrays import Floats, Mask, Matrix

MAX_NEWTON_STEPS = 60  # 3 to 15 are usual; beyond this, retrying with a shorter proximal step is faster


class ProximalLasso:
    """`Q` at `iterate`, stored as `I - Phi W core W' Phi'`, where `W = whitening` and `W W' = G^-1`.

    `inlier_gram` is `Phi'Phi` over the rows on which the loss is quadratic. `active_gram` caches the same
    product over the free variables of the Newton steps.
    """

    def __init__(self, iterate: Iterate, inlier_gram: Floats, active_gram: IncrementalGram) -> None:
        learner, trusted = iterate.objective.learner, iterate.objective.trusted
        self._phi, self._active_gram = learner.phi, active_gram
        ridge = learner.row_count * learner.ridge
        self.whitening = compute_inverse_factor(inlier_gram, ridge)
        curvature = learner.loss.curvature(iterate.trusted_predictions, trusted.labels)
        trusted_gram = compute_weighted_gram(trusted.phi, learner.row_count * trusted.weights * curvature)
        self._core = self.whitening.T @ (np.diag(ridge) - trusted_gram) @ self.whitening
        self._core += np.eye(learner.feature_count)

    def take_step(
        self,
        center: Floats,
        gradient: Floats,
        l1_weight: float,
        step_length: float,
        bounds: tuple[Floats, Floats],
    ) -> tuple[Floats, Floats, bool]:
        """Minimize over `delta` within `bounds`, where `e = delta - center`,

            gradient'e + e'Qe / 2 + l1_weight |delta|_1 + |e|^2 / (2 step_length)

        Return `delta`, `Qe` and whether the minimum is exact; if it is not, `delta` is `center`. Undamped
        Newton steps can cycle, so a line search on the smooth, convex dual guarantees convergence.
        """

        def apply_prox(qe: Floats) -> Floats:
            shifted = center - step_length * (gradient + qe)
            threshold = step_length * l1_weight
            return (shifted - shifted.clip(-threshold, threshold)).clip(*bounds)

        def encode_active_set(delta: Floats) -> Floats:
            """Return a code for each entry's sign and for the bound that it is at, if any."""
            return np.sign(delta) * (1 + (delta >= bounds[1]) - 3 * (delta <= bounds[0]))

        x, qe = center, np.zeros_like(center)
        prox = apply_prox(qe)
        for _ in range(MAX_NEWTON_STEPS):
            is_free = (prox != 0) & (bounds[0] < prox) & (prox < bounds[1])
            direction, qd = self._solve_newton_system(prox - x, is_free, step_length)
            next_prox = apply_prox(qe + qd)
            if np.array_equal(encode_active_set(next_prox), encode_active_set(prox)):
                return np.where(is_free, x + direction, prox), qe + qd, True

            def compute_slope(
                step: float, x: Floats = x, qe: Floats = qe, direction: Floats = direction, qd: Floats = qd
            ) -> float:
                return float(qd @ (x + step * direction - apply_prox(qe + step * qd)))

            initial_slope = float(qd @ (x - prox))
            step = search_step_length(compute_slope, initial_slope) if initial_slope < 0 else 1.0
            x, qe = x + step * direction, qe + step * qd
            prox = apply_prox(qe)
        return center, np.zeros_like(center), False

    def _solve_newton_system(
        self, residual: Floats, is_free: Mask, step_length: float
    ) -> tuple[Floats, Floats]:
        """Solve `(I + step_length diag(is_free) Q) d = residual`; return `d` and `Qd`."""
        whitening, core, damping = self.whitening, self._core, step_length / (1 + step_length)
        direction = np.where(is_free, residual / (1 + step_length), residual)
        reduced = whitening.T @ self._sum_weighted_rows(direction)
        if np.count_nonzero(is_free) < len(core) / 2:  # the Woodbury form of the same system is smaller
            free_phi = self._phi[is_free] @ whitening
            coupling = damping * free_phi @ core
            capacitance = np.eye(len(free_phi)) - coupling @ free_phi.T
            reduced += free_phi.T @ np.linalg.solve(capacitance, coupling @ reduced)
        else:
            free_gram = whitening.T @ self._active_gram.update(is_free) @ whitening
            reduced = np.linalg.solve(np.eye(len(core)) - damping * free_gram @ core, reduced)
        low_rank_term = self._phi @ (whitening @ (core @ reduced))
        direction += damping * is_free * low_rank_term
        return direction, direction - low_rank_term

    def _sum_weighted_rows(self, weights: Floats) -> Matrix:
        """Return `weights @ Phi`, skipping the zero weights if they are the large majority."""
        rows = np.flatnonzero(weights)
        return weights[rows] @ self._phi[rows] if len(rows) < len(weights) / 4 else weights @ self._phi
