"""Inverses of the learner's Hessian `(1/n) sum_i kron(phi_i phi_i', curvature_i) + diag(ridge)`.

Each inverse is a function that takes and returns coefficients of shape (features, scores).
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack

from duti.learners.numerics import MAX_FACTORIZATION_SIZE, LinearMap, compute_weighted_gram, sum_squares
from duti.utils.arrays import Floats, Matrix


def build_exact_inverse(phi: Matrix, curvature: Floats, contrasts: Floats, ridge: Floats) -> LinearMap:
    """Return the inverse Hessian, applied through a Cholesky factorization."""
    (row_count, feature_count), score_count = phi.shape, contrasts.shape[1]
    hessian = np.empty((score_count, feature_count, score_count, feature_count))
    for i, j in combinations_with_replacement(range(score_count), 2):
        weights = _compute_score_curvature(curvature, contrasts, i, j)
        hessian[i, :, j] = hessian[j, :, i] = compute_weighted_gram(phi, weights) / row_count
    size = score_count * feature_count
    factor = compute_cholesky_factor(hessian.reshape(size, size), np.tile(ridge, score_count))
    return lambda rhs: lapack.dpotrs(factor, rhs.T.ravel(), lower=True)[0].reshape(score_count, -1).T


def build_approximate_inverse(phi: Matrix, curvature: Floats, contrasts: Floats, ridge: Floats) -> LinearMap:
    """Return the inverse of a Kronecker-factored approximation of the Hessian.

    All rows are assumed to share one curvature matrix, up to a scalar. With too many features to factor,
    the features are also assumed to be uncorrelated.
    """
    row_count, feature_count = phi.shape
    if curvature.ndim == 1:
        weights, mean_curvature = curvature, np.full((1, 1), curvature.mean())
    else:
        weights = 1 - sum_squares(curvature, axis=1)
        total_curvature = np.diag(curvature.sum(axis=0)) - curvature.T @ curvature
        mean_curvature = contrasts.T @ total_curvature @ contrasts / row_count
    score_eigenvalues, score_basis = np.linalg.eigh(mean_curvature)
    score_eigenvalues = score_eigenvalues.clip(0)
    if feature_count > MAX_FACTORIZATION_SIZE:
        diagonal = np.outer(sum_squares(phi, axis=0) / row_count, score_eigenvalues) + ridge[:, None]
        return lambda rhs: (rhs @ score_basis / diagonal) @ score_basis.T
    moments = compute_weighted_gram(phi, (weights + 1e-12) / (weights + 1e-12).sum())
    # One basis diagonalizes both the second moments and the ridge, so every score can use it.
    whitening = compute_inverse_factor(score_eigenvalues.mean() * moments, ridge)
    feature_eigenvalues, feature_basis = np.linalg.eigh(whitening.T @ moments @ whitening)
    feature_basis = whitening @ feature_basis
    diagonal = (1 + np.outer(feature_eigenvalues, score_eigenvalues - score_eigenvalues.mean())).clip(1e-12)
    return lambda rhs: feature_basis @ (feature_basis.T @ rhs @ score_basis / diagonal) @ score_basis.T


def compute_cholesky_factor(matrix: Floats, ridge: Floats) -> Floats:
    """Return the lower Cholesky factor of `matrix + diag(ridge)`.

    Jitter is added if rounding has made the sum singular. If that fails too, only the diagonal is factored.
    """
    diagonal = matrix.diagonal() + ridge
    for jitter in (0, 1e-13, 1e-10, 1e-7, 1e-4):
        jittered = matrix.copy().T
        np.fill_diagonal(jittered, diagonal * (1 + jitter))
        factor, error_code = lapack.dpotrf(jittered, lower=True, overwrite_a=True)
        if not error_code:
            return factor
    return np.diag(np.sqrt(np.abs(diagonal)))


def compute_inverse_factor(matrix: Floats, ridge: Floats) -> Floats:
    """Return `W` such that `W W'` is the inverse of `matrix + diag(ridge)`."""
    return lapack.dtrtri(compute_cholesky_factor(matrix, ridge), lower=True)[0].T


def _compute_score_curvature(curvature: Floats, contrasts: Floats, i: int, j: int) -> Floats:
    """Return the second derivative of each row's loss with respect to scores `i` and `j`."""
    if curvature.ndim == 1:
        return curvature
    first, second = contrasts[:, i], contrasts[:, j]
    covariance = curvature @ (first * second) - (curvature @ first) * (curvature @ second)
    return covariance.clip(0) if i == j else covariance
