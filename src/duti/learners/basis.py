"""Fixed feature maps with uncorrelated columns, on which any loss converges in a few gradient steps."""

import numpy as np
from scipy import linalg, sparse

from duti.learners.kernels import Kernel, NystroemMap
from duti.utils.arrays import Floats, Matrix

MAX_BASIS_COLUMNS = 256  # any useful penalty shrinks the remaining components to zero
RBF_WEIGHT = 3.0  # total variance of the RBF features, relative to that of the linear features
MIN_RELATIVE_EIGENVALUE = 1e-5  # smaller eigenvalues are float32 rounding error


class FeatureBasis:
    """The principal components of linear and RBF features, followed by an intercept.

    With `v` the total variance of the covariates, the centered features approximate the kernel

        k(x, x') = x . x' / v + RBF_WEIGHT exp(-|x - x'|^2 / v)

    The RBF term uses Nyström features at `landmark_count` random rows; 0 gives a linear basis.
    `column_variances` holds the mean square of each column.
    """

    def __init__(self, covariates: Floats, landmark_count: int, rng: np.random.Generator) -> None:
        total_variance = max(float(covariates.var(axis=0).sum()), 1e-12)
        landmarks = covariates[rng.permutation(len(covariates))[:landmark_count]]
        kernel = Kernel((total_variance / 2) ** 0.5)
        self._nystroem = NystroemMap.from_landmarks(kernel, landmarks, MIN_RELATIVE_EIGENVALUE)
        scaling = linalg.block_diag(
            np.eye(covariates.shape[1]) / np.sqrt(total_variance),
            np.sqrt(RBF_WEIGHT) * self._nystroem.projection,
        )
        raw_features = self._build_raw_features(covariates)
        self._mean = raw_features.mean(axis=0)
        scaled = (raw_features - self._mean) @ scaling.astype(np.float32)
        eigenvalues, eigenvectors = np.linalg.eigh((scaled.T @ scaled).astype(float) / len(covariates))
        components = np.flatnonzero(eigenvalues > 1e-7)[::-1][:MAX_BASIS_COLUMNS]
        self._rotation = (scaling @ eigenvectors[:, components]).T.astype(np.float32)
        self.column_variances = np.append(eigenvalues[components], 1).astype(np.float32)

    def _build_raw_features(self, covariates: Floats) -> Floats:
        return np.hstack([covariates, self._nystroem.compute_similarities(covariates)])

    def __call__(self, covariates: Floats) -> Floats:
        """Return the features of `covariates`, shape (columns, rows)."""
        components = self._rotation @ (self._build_raw_features(covariates) - self._mean).T
        return np.vstack([components, np.ones((1, len(covariates)), np.float32)])

    def predict(self, theta: Floats, covariates: Floats) -> Floats:
        """Return `theta @ self(covariates)`, shape (outputs, rows), without building the features."""
        weights, linear_count = theta[:, :-1] @ self._rotation, covariates.shape[1]
        offset = theta[:, -1] - weights @ self._mean
        rbf_term = self._nystroem.compute_similarities(covariates) @ weights[:, linear_count:].T
        return (covariates @ weights[:, :linear_count].T + rbf_term + offset).T


def stack_with_intercept(sparse_features: Matrix, covariates: Floats) -> Matrix:
    """Stack sparse columns, dense columns and an intercept into a sparse matrix of shape (columns, rows)."""
    dense_features = np.hstack([covariates, np.ones((len(covariates), 1), np.float32)])
    return sparse.hstack([sparse_features, sparse.csr_array(dense_features)], format="csr").T
