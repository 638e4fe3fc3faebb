"""Vector features: list columns, wide or sparse matrices, and embeddings."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy

from duti.errors import DutiError
from duti.io.paths import is_path
from duti.utils.arrays import Floats, Matrix, to_dense

EMBEDDINGS_COLUMN = "embeddings"


def parse_list_column(cells: pl.Series) -> Floats | None:
    """Return equal-length numeric lists as a float32 matrix with NaN rows for nulls, or else None."""
    if cells.dtype == pl.String:
        if not (cells.count() and cells.drop_nulls()[0].startswith("[")):
            return None
        try:
            cells = cells.str.json_decode(pl.List(pl.Float32))
        except pl.exceptions.PolarsError:
            return None
    if not (isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric()):
        return None
    non_null = cells.drop_nulls()
    widths = (non_null.list if cells.dtype == pl.List else non_null.arr).len().unique().to_list()
    if len(widths) != 1 or not widths[0]:
        return None
    values = non_null.cast(pl.Array(pl.Float32, widths[0])).to_numpy()
    if not cells.has_nulls():
        return values
    matrix = np.full((len(cells), widths[0]), np.nan, np.float32)
    matrix[cells.is_not_null().to_numpy()] = values
    return matrix


def to_vector_matrix(matrix: Matrix, name: str) -> Matrix:
    """Convert `matrix` to dense float32 or CSR float64. Non-finite values are kept."""
    try:
        if scipy.sparse.issparse(matrix):
            return scipy.sparse.csr_array(matrix, dtype=np.float64)
        with np.errstate(over="ignore"):
            return np.asarray(matrix, np.float32)
    except (TypeError, ValueError) as error:
        raise DutiError(f"{name} has non-numeric values ({error}). Give a numeric matrix.") from error


def compute_fill_vector(matrix: Matrix) -> Floats:
    """Return each column's replacement for missing values: its finite mean, or 0 if `matrix` is sparse."""
    if scipy.sparse.issparse(matrix):
        return np.zeros(matrix.shape[1], np.float32)
    is_finite = np.isfinite(matrix)
    return (matrix.sum(0, np.float64, where=is_finite) / np.maximum(is_finite.sum(0), 1)).astype(np.float32)


def fill_non_finite(matrix: Matrix, fill_vector: Floats) -> tuple[Matrix, int]:
    """Return `matrix` with non-finite values replaced from `fill_vector`, and their count."""
    is_finite = np.isfinite(matrix.data if scipy.sparse.issparse(matrix) else matrix)
    if is_finite.all():
        return matrix, 0
    if scipy.sparse.issparse(matrix):
        matrix = matrix.copy()
        matrix.data[~is_finite] = 0
    else:
        matrix = np.where(is_finite, matrix, fill_vector)
    return matrix, int((~is_finite).sum())


def stack_rows(top: Matrix, bottom: Matrix) -> Matrix:
    """Concatenate two matrices vertically, in the format (dense or sparse) of `top`."""
    if scipy.sparse.issparse(top):
        return scipy.sparse.vstack([top, scipy.sparse.csr_array(bottom)], format="csr")
    return np.concatenate([top, to_dense(bottom)], dtype=top.dtype)


def read_embeddings(embeddings: Any) -> Matrix:
    """Return `embeddings`, an array or the path of a .npy file, as a matrix with one vector per row."""
    if is_path(embeddings):
        try:
            embeddings = np.lib.format.open_memmap(Path(embeddings).expanduser(), mode="r").copy()
        except (OSError, ValueError) as error:
            raise DutiError(
                f"Cannot read embeddings from {embeddings}: {error}. "
                "Save one array of numbers with numpy.save."
            ) from error
    matrix = to_vector_matrix(embeddings, "The array of embeddings")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise DutiError(f"embeddings must have shape (rows, dimensions); got {matrix.shape}.")
    return matrix
