"""Linear algebra and line search, shared by the regularized learner and the bilevel solvers."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from duti.utils.arrays import Floats, Mask, Matrix, to_dense

LinearMap: TypeAlias = Callable[[Floats], Floats]

MAX_BLOCK_CELLS = 2**20  # rows are copied block by block, so that no copy of the whole matrix is held
MAX_FACTORIZATION_SIZE = 2800  # a square matrix of this order is 60 MB and factors in under a second
MAX_SLOPE_FRACTION = 0.1  # a step is long enough once at most this fraction of the initial slope remains
MAX_LINE_SEARCH_STEPS = 100  # enough bisections to reduce any step to rounding error


def sum_squares(matrix: Matrix, axis: int) -> Floats:
    """Return the sums of squares of a dense or sparse `matrix` along `axis`."""
    if sparse.issparse(matrix):
        return np.asarray(matrix.power(2).sum(axis=axis)).ravel()
    return np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix)


def split_row_blocks(row_count: int, column_count: int) -> list[slice]:
    """Return consecutive row slices, each of at most `MAX_BLOCK_CELLS` cells and at least one row."""
    block_size = max(MAX_BLOCK_CELLS // max(column_count, 1), 1)
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def compute_weighted_gram(phi: Matrix, weights: Floats) -> Floats:
    """Return `phi' diag(weights) phi` as a dense array."""
    if sparse.issparse(phi):
        return to_dense(phi.T @ (sparse.diags_array(weights) @ phi))
    gram = np.zeros((phi.shape[1],) * 2)
    for rows in split_row_blocks(*phi.shape):
        block, block_weights = phi[rows], weights[rows, None].astype(phi.dtype)
        if block_weights.min() >= 0:  # a symmetric product takes half the work
            block = block * np.sqrt(block_weights)
            gram += block.T @ block
        else:
            gram += block.T @ (block * block_weights)
    return gram


class IncrementalGram:
    """The Gram matrix of a slowly changing subset of the rows of `phi`."""

    def __init__(self, phi: Matrix) -> None:
        self._phi = phi
        self._row_mask = np.zeros(phi.shape[0], dtype=bool)
        self._gram = np.zeros((phi.shape[1],) * 2)

    def update(self, row_mask: Mask) -> Floats:
        """Return `phi[row_mask]' phi[row_mask]`, from the previous result unless starting over is cheaper."""
        if np.count_nonzero(row_mask != self._row_mask) > np.count_nonzero(row_mask):
            self._row_mask, self._gram = np.zeros_like(row_mask), np.zeros_like(self._gram)
        for sign, is_changed in ((1, row_mask & ~self._row_mask), (-1, self._row_mask & ~row_mask)):
            row_indices = np.flatnonzero(is_changed)
            for block_slice in split_row_blocks(len(row_indices), len(self._gram)):
                block = self._phi[row_indices[block_slice]]
                self._gram = self._gram + sign * to_dense(block.T @ block)
        self._row_mask = row_mask
        return self._gram


def solve_conjugate_gradient(
    multiply: LinearMap, rhs: Floats, precondition: LinearMap, tolerance: float, max_steps: int
) -> tuple[Floats, bool]:
    """Solve `multiply(x) = rhs`; return `x` and whether the relative `tolerance` was reached.

    SciPy's `cg` tests the Euclidean norm of the residual, which depends on the units of the features. This
    function tests its preconditioned norm, and accepts arrays of any shape.
    """
    x, residual = np.zeros_like(rhs), rhs
    direction = precondition(residual)
    squared_norm = np.vdot(residual, direction)
    max_squared_norm = tolerance**2 * squared_norm
    for _ in range(max_steps):
        if squared_norm <= max_squared_norm:
            break
        product = multiply(direction)
        curvature = np.vdot(direction, product)
        if not curvature > 0:
            break
        x = x + squared_norm / curvature * direction
        residual = residual - squared_norm / curvature * product
        preconditioned = precondition(residual)
        squared_norm, previous_squared_norm = np.vdot(residual, preconditioned), squared_norm
        direction = preconditioned + squared_norm / previous_squared_norm * direction
    return x, bool(squared_norm <= max_squared_norm)


def search_step_length(compute_slope: Callable[[float], float], initial_slope: float) -> float:
    """Return a step in [0, 1] that approximately minimizes a convex function of the step.

    `compute_slope` is the function's derivative, and `initial_slope` its negative value at 0. This
    safeguarded secant search uses only slopes, which stay accurate near the minimum, where differences
    between function values are lost to rounding.
    """
    low, low_slope, high, high_slope = 0.0, initial_slope, 1.0, compute_slope(1.0)
    if high_slope <= -1e-3 * initial_slope:
        return 1.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        secant = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.0
        step = low + (high - low) * min(max(secant, 0.2), 0.8)  # the bracket must shrink at both ends
        slope = compute_slope(step)
        if not slope <= -1e-3 * initial_slope:
            high, high_slope = step, slope
        elif slope < MAX_SLOPE_FRACTION * initial_slope:
            low, low_slope = step, slope
        else:
            return step
    return low
