"""Kernels as explicit feature maps, so that every learner is linear and no large n x n matrix is built."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from duti.learners.numerics import split_row_blocks, sum_squares
from duti.utils.arrays import Floats, Ints, Matrix, to_dense

# The solvers factor matrices of this order at many steps; at 2,000 rows a path takes a minute.
MAX_EXACT_KERNEL_ROWS = 1000
LANDMARK_COUNT = 500  # for larger tables; the Nyström features take 4 kB per row
MIN_RBF_EXPONENT = -80.0  # below it, float32 results are subnormal, and arithmetic on them is slow
MIN_RELATIVE_EIGENVALUE = 1e-14  # smaller ones are rounding error; a cutoff of 1e-10 visibly changes delta


@dataclass(frozen=True)
class Kernel:
    """The RBF kernel `exp(-|x - x'|^2 / (2 sigma^2))`, or the linear kernel `x . x'` if `sigma` is None."""

    sigma: float | None

    def compute_matrix(self, points: Matrix, other_points: Matrix) -> Floats:
        """Return the dense kernel matrix, shape (points, other_points)."""
        if self.sigma is None:
            return to_dense(points @ other_points.T)
        exponent = compute_squared_distances(points, other_points)
        exponent *= -0.5 / self.sigma**2
        return np.exp(np.clip(exponent, MIN_RBF_EXPONENT, 0, out=exponent), out=exponent)

    def compute_features(
        self, landmarks: Matrix, matrices: list[Matrix], dtype: type = float
    ) -> list[Floats]:
        """Return the Nyström features of each of `matrices`, shape (rows, features)."""
        nystroem = NystroemMap.from_landmarks(self, landmarks.astype(float), MIN_RELATIVE_EIGENVALUE)
        features = [np.empty((matrix.shape[0], nystroem.projection.shape[1]), dtype) for matrix in matrices]
        for matrix, phi in zip(matrices, features, strict=True):
            for rows in split_row_blocks(len(phi), landmarks.shape[0]):
                phi[rows] = nystroem.compute_similarities(matrix[rows].astype(float)) @ nystroem.projection
        return features


@dataclass(frozen=True, eq=False)
class NystroemMap:
    """The feature map `phi(x) = k(x, landmarks) @ projection`.

    `phi(x) . phi(x')` approximates `k(x, x')`, and equals it where either point is a landmark.
    """

    kernel: Kernel
    landmarks: Matrix
    projection: Floats  # (landmarks, features)

    @classmethod
    def from_landmarks(cls, kernel: Kernel, landmarks: Matrix, min_eigenvalue_ratio: float) -> "NystroemMap":
        gram = kernel.compute_matrix(landmarks, landmarks)
        return cls(kernel, landmarks, compute_whitening_matrix(gram, min_eigenvalue_ratio))

    def compute_similarities(self, points: Matrix) -> Floats:
        """Return `k(points, landmarks)`, shape (rows, landmarks)."""
        return self.kernel.compute_matrix(points, self.landmarks)


def compute_whitening_matrix(gram: Floats, min_eigenvalue_ratio: float) -> Floats:
    """Return `W` with `W' gram W = I`, its columns in order of increasing eigenvalue.

    Eigenvalues below `min_eigenvalue_ratio` times the largest are dropped.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(float))
    is_kept = eigenvalues > min_eigenvalue_ratio * eigenvalues.max(initial=0)
    return eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])


def compute_squared_distances(points: Matrix, other_points: Matrix) -> Floats:
    """Return the squared Euclidean distances `|x|^2 - 2 x . x' + |x'|^2`, shape (points, other_points)."""
    if sparse.issparse(points):
        distances = to_dense(points @ (-2 * other_points.T))
        distances += sum_squares(points, axis=1)[:, None]
        distances += sum_squares(other_points, axis=1)
        return distances
    if len(other_points):  # centering avoids catastrophic cancellation far from the origin
        center = other_points.mean(axis=0)
        points, other_points = points - center, other_points - center
    left = np.column_stack([points, sum_squares(points, axis=1), np.ones(len(points), points.dtype)])
    right = np.column_stack(
        [-2 * other_points, np.ones(len(other_points), other_points.dtype), sum_squares(other_points, axis=1)]
    )
    return left @ right.T


def sample_row_indices(row_count: int, max_count: int, seed: int) -> Ints:
    """Return at most `max_count` distinct row indices, in random order."""
    return np.random.default_rng(seed).permutation(row_count)[:max_count]


def select_landmarks(points: Matrix, seed: int) -> Matrix:
    """Return all of `points` if they are few, which makes the features exact, and otherwise a sample."""
    row_count = points.shape[0]
    if row_count <= MAX_EXACT_KERNEL_ROWS:
        return points
    return points[sample_row_indices(row_count, LANDMARK_COUNT, seed)]


def center_and_add_intercept(matrices: list[Matrix], dtype: type = float) -> list[Matrix]:
    """Return each of `matrices` with a column of ones appended.

    Dense matrices are also centered on the column means of the first. With an unpenalized intercept, that
    leaves the model unchanged and improves its conditioning.
    """
    if sparse.issparse(matrices[0]):
        return [
            sparse.hstack([matrix, np.ones((matrix.shape[0], 1))], format="csr", dtype=dtype)
            for matrix in matrices
        ]
    center = matrices[0].mean(axis=0, dtype=float)
    outputs: list[Floats] = [np.empty((len(matrix), len(center) + 1), dtype) for matrix in matrices]
    for matrix, output in zip(matrices, outputs, strict=True):
        np.subtract(matrix, center, out=output[:, :-1], casting="same_kind")
        output[:, -1] = 1
    return outputs


def compute_rms_distance(points: Matrix) -> float:
    """Return the root mean square distance between two rows, or 1 if all rows are equal."""
    if sparse.issparse(points):
        center = np.asarray(points.mean(axis=0)).ravel()
        variance = sum_squares(points, axis=1).mean() - center @ center
    else:
        variance = points.var(axis=0).sum()
    return float(np.sqrt(2 * variance)) if variance > 0 else 1.0
