"""Array type aliases and small array helpers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # a dense 2-D array or a SciPy sparse one; they share no static type

NO_ROWS: Ints = np.zeros(0, int)


def to_dense(matrix: Matrix) -> Floats:
    """Return a sparse `matrix` as a dense array, and a dense one unchanged."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def sum_by_group(values: Floats, group_indices: Ints, group_count: int) -> Floats:
    """Sum `values` of shape (..., n) by the group of each of the n entries; return shape (..., group_count).

    >>> sum_by_group(np.array([[1.0, 2, 4]]), np.array([1, 1, 0]), 3)
    array([[4., 3., 0.]])
    """
    sums = [np.bincount(group_indices, row, group_count) for row in np.atleast_2d(values)]
    return np.array(sums, np.result_type(values, np.float32)).reshape(*values.shape[:-1], group_count)
