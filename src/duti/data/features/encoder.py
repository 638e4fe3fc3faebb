"""Encoding of typed columns as the matrices that learners and region searches use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from duti.data.dataset import SECONDS_PER_DAY, Column
from duti.data.features.vocabulary import Vocabulary
from duti.utils.arrays import Floats, Ints, Matrix, to_dense

MAX_Z_SCORE = 5.0  # one outlier should not determine a row's nearest neighbors
MAX_COVARIATE_Z_SCORE = 30.0  # one outlier should not dominate a linear fit
MAX_SCALE_RATIO = 50.0  # times the 90th percentile of a column's deviations; larger ones do not set its scale
MAX_ASINH_CORRELATION = 0.95  # a column less correlated with its asinh transform also gets that transform
MAX_DENSE_LEVELS = 40  # a category's rarer levels go to the sparse matrix
MAX_TREE_LEVELS = 250  # trees keep a bin per level, so they see rarer levels as missing
ONE_HOT_SCALE = 1.3  # puts two levels about as far apart as two random standardized numbers
MAX_DENSE_COLUMNS = 200  # wider matrices are projected onto their principal components
MAX_COMPONENTS = 96
MAX_TREE_COMPONENTS = 16  # trees are slow on wide input, so they get only the leading components
PROJECTION_VARIANCE = 24.0  # a projected text or vector has the total variance of this many numeric columns


@dataclass(frozen=True)
class FeatureMatrices:
    """Four float32 encodings of the same rows, each of shape (rows, its own width)."""

    standardized: Floats  # z-scores, for distances
    covariates: Floats  # for linear and kernel learners
    tree_inputs: Floats  # for trees: rescaled numbers, categories as codes, NaN where missing
    sparse_inputs: Matrix  # CSR: words, rare categories and sparse vectors

    @cached_property
    def squared_norm(self) -> Floats:
        """Each row's squared distance from the mean, in `standardized`."""
        return np.einsum("ij,ij->i", self.standardized, self.standardized)

    def take(self, row_count: Ints | slice) -> "FeatureMatrices":
        return FeatureMatrices(
            self.standardized[row_count],
            self.covariates[row_count],
            self.tree_inputs[row_count],
            self.sparse_inputs[row_count],
        )


class FeatureEncoder:
    """Fits scales, levels and vocabularies on a sample, and then encodes any rows of the same columns.

    In each output matrix, the numbers and dates come first, followed by the other columns in order.
    """

    def __init__(self, columns: Sequence[Column], row_count: int, rng: np.random.Generator) -> None:
        self._numeric_encoder = _NumericEncoder(_build_numeric_matrix(columns, row_count), rng)
        self._column_encoders = {
            column_index: _CategoryEncoder(column)
            if column.kind == "category"
            else _VectorEncoder(column, rng)
            for column_index, column in enumerate(columns)
            if column.predictive and column.kind not in ("number", "date")
        }
        self.categorical_indices: list[int] = []  # the columns of `tree_inputs` that hold category codes
        self.word_indices: dict[tuple[str, str], int] = {}  # (name, word) -> column of `sparse_inputs`
        # For each column of `standardized`: the table column's name ("" if derived), and the level or None.
        self.standardized_names: list[tuple[str, str | None]] = [
            (name, None) for name in self._numeric_encoder.get_output_names(_list_numeric_names(columns))
        ]
        # Encoding one row reveals the width of each part.
        parts = self._encode_parts([column.take(slice(1)) for column in columns], 1)
        tree_offset, sparse_offset = parts[0].tree_inputs.shape[1], 0
        for (column_index, encoder), part in zip(self._column_encoders.items(), parts[1:], strict=True):
            column = columns[column_index]
            if isinstance(encoder, _CategoryEncoder):
                self.categorical_indices.append(tree_offset)
                self.standardized_names += [
                    (column.name, column.levels[level]) for level in encoder.dense_levels
                ]
            else:
                self.standardized_names += [("", None)] * part.standardized.shape[1]
                word_indices = encoder.vocabulary.word_indices if encoder.vocabulary else {}
                self.word_indices |= {
                    (column.name, word): sparse_offset + index for word, index in word_indices.items()
                }
            tree_offset, sparse_offset = (
                tree_offset + part.tree_inputs.shape[1],
                sparse_offset + part.sparse_inputs.shape[1],
            )

    def __call__(self, columns: Sequence[Column], row_count: int) -> FeatureMatrices:
        parts = self._encode_parts(columns, row_count)
        if len(parts) == 1:
            return parts[0]
        return FeatureMatrices(
            np.hstack([part.standardized for part in parts]),
            np.hstack([part.covariates for part in parts]),
            np.hstack([part.tree_inputs for part in parts]),
            sparse.hstack([part.sparse_inputs for part in parts], format="csr"),
        )

    def _encode_parts(self, columns: Sequence[Column], row_count: int) -> list[FeatureMatrices]:
        """Return the encoding of all numbers and dates, followed by that of each other column."""
        other_parts = (
            encode(columns[column_index].values) for column_index, encode in self._column_encoders.items()
        )
        return [self._numeric_encoder(_build_numeric_matrix(columns, row_count)), *other_parts]


def _list_numeric_names(columns: Sequence[Column]) -> list[str]:
    """Return a name for each column of `_build_numeric_matrix`, with "" for a derived one."""
    names = []
    for column in columns:
        if column.predictive and column.kind in ("number", "date"):
            names += [column.name, "", "", ""] if column.kind == "date" else [column.name]
    return names


def _build_numeric_matrix(columns: Sequence[Column], row_count: int) -> Floats:
    """Stack the numbers and dates as columns. A date adds its time of day, weekday and month."""
    numbers = []
    for column in columns:
        if column.predictive and column.kind == "number":
            numbers.append(column.values)
        elif column.predictive and column.kind == "date":
            days = column.values / SECONDS_PER_DAY
            numbers += [days, days % 1, np.floor(days) % 7, np.floor(days % 365.25 / 30.4375)]
    return np.array(numbers).reshape(len(numbers), row_count).T


def _build_empty_sparse(row_count: int) -> Matrix:
    return sparse.csr_array((row_count, 0), dtype=np.float32)


class _PrincipalComponents:
    """A projection onto the leading principal components, scaled to `PROJECTION_VARIANCE` in total."""

    def __init__(self, matrix: Matrix, rng: np.random.Generator) -> None:
        from sklearn.utils.extmath import randomized_svd

        self._mean = np.asarray(matrix.mean(axis=0), np.float32)
        self._components = np.zeros((matrix.shape[1], 0), np.float32)
        if matrix.shape[1]:
            # Centering would make a sparse matrix dense.
            centered = matrix if sparse.issparse(matrix) else matrix - self._mean
            seed, component_count = int(rng.integers(2**31)), min(MAX_COMPONENTS, *matrix.shape)
            _, singular_values, components = randomized_svd(
                centered, component_count, n_oversamples=0, n_iter=2, random_state=seed
            )
            self._components = components[singular_values > 1e-3 * singular_values[0]].T.astype(np.float32)
            self._components *= np.sqrt(PROJECTION_VARIANCE / max(self(matrix).var(axis=0).sum(), 1e-30))

    def __call__(self, matrix: Matrix) -> Floats:
        return (matrix @ self._components - self._mean @ self._components).astype(np.float32)


class _NumericEncoder:
    """Scales numeric columns robustly.

    A value x becomes the deviation `d = (x - median) / unit`, where `unit` is the column's largest absolute
    deviation, limited by `MAX_SCALE_RATIO`. The covariates are the scaled d, `asinh(d / cofactor)` for each
    heavy-tailed column, and a missing-value indicator for each incomplete column. With more than
    `MAX_DENSE_COLUMNS` columns, principal components replace the covariates and the z-scores.
    """

    def __init__(self, numbers: Floats, rng: np.random.Generator) -> None:
        is_missing = np.isnan(numbers)
        self._incomplete_columns = np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0))
        median_input = np.where(is_missing.all(axis=0), 0, numbers)
        self._median = (np.nanmedian if is_missing.any() else np.median)(median_input, axis=0)
        sorted_magnitudes = np.sort(np.abs(np.nan_to_num(numbers - self._median)), axis=0)
        upper_decile = sorted_magnitudes[
            -1 - (sorted_magnitudes > 0).sum(axis=0) // 10, np.arange(sorted_magnitudes.shape[1])
        ]
        spread = np.minimum(sorted_magnitudes[-1] / MAX_SCALE_RATIO, upper_decile) * MAX_SCALE_RATIO
        self._unit = np.where(spread > 0, spread, 1)  # brings any magnitude into float32 range
        deviations = np.clip(np.nan_to_num(self._rescale(numbers)), -1, 1)
        self._mean, self._std = deviations.mean(axis=0), _compute_std(deviations)
        self._asinh_cofactor = _compute_std(np.sqrt(np.abs(deviations))) ** 2 / 2
        compressed = np.arcsinh(deviations / self._asinh_cofactor)
        correlation = ((compressed - compressed.mean(axis=0)) * deviations).mean(axis=0) / (
            _compute_std(compressed) * self._std
        )
        # A bounded column, such as a pixel, has a large standard deviation and no heavy tail.
        self._heavy_tailed_columns = np.flatnonzero(
            (correlation < MAX_ASINH_CORRELATION) & (self._std < 0.15) & (spread > 0)
        )
        self._asinh_scale = _compute_covariate_scale(compressed[:, self._heavy_tailed_columns])
        self._covariate_scale = _compute_covariate_scale(deviations)
        self._covariate_scale[self._heavy_tailed_columns] = (
            MAX_Z_SCORE * self._std[self._heavy_tailed_columns]
        )
        self._projection = None
        if numbers.shape[1] > MAX_DENSE_COLUMNS:
            self._heavy_tailed_columns = self._heavy_tailed_columns[:0]
            self._projection = _PrincipalComponents(deviations / _compute_covariate_scale(deviations), rng)
            self._covariate_scale = _compute_covariate_scale(deviations)

    def get_output_names(self, names: list[str]) -> list[str]:
        """Return a name for each column of `standardized`: `names`, or "" for each principal component."""
        return names if self._projection is None else [""] * self._projection(self._mean[None]).shape[1]

    def _rescale(self, numbers: Floats) -> Floats:
        return np.clip((numbers - self._median) / self._unit, -1e6, 1e6).astype(np.float32)

    def __call__(self, numbers: Floats) -> FeatureMatrices:
        tree_inputs = self._rescale(numbers)
        is_missing = np.isnan(tree_inputs)
        deviations = np.clip(
            np.where(is_missing, np.float32(0), tree_inputs) if is_missing.any() else tree_inputs, -2, 2
        )
        covariates = np.clip(
            deviations / self._covariate_scale, -MAX_COVARIATE_Z_SCORE, MAX_COVARIATE_Z_SCORE
        )
        if self._projection is not None:
            standardized = self._projection(covariates)
            return FeatureMatrices(
                standardized, standardized, tree_inputs, _build_empty_sparse(len(tree_inputs))
            )
        if len(self._heavy_tailed_columns) + len(self._incomplete_columns):
            heavy_tailed = self._heavy_tailed_columns
            compressed = (
                np.arcsinh(deviations[:, heavy_tailed] / self._asinh_cofactor[heavy_tailed])
                / self._asinh_scale
            )
            covariates = np.hstack([covariates, compressed, is_missing[:, self._incomplete_columns]])
        standardized = np.clip((deviations - self._mean) / self._std, -MAX_Z_SCORE, MAX_Z_SCORE)
        return FeatureMatrices(standardized, covariates, tree_inputs, _build_empty_sparse(len(tree_inputs)))


def _compute_std(values: Floats) -> Floats:
    """Return each column's standard deviation, with 1 for a constant column."""
    std = values.std(axis=0)
    return np.where(std > 0, std, 1).astype(np.float32)


def _compute_covariate_scale(values: Floats) -> Floats:
    """Return each column's standard deviation, at least range / 6 so that rare values are not amplified."""
    return np.maximum(_compute_std(values), np.ptp(values, axis=0) / 6)


class _CategoryEncoder:
    """One-hot encodes the levels that occur at least twice: frequent ones densely, the rest sparsely."""

    def __init__(self, column: Column) -> None:
        counts = np.bincount(column.values[column.values >= 0], minlength=len(column.levels))
        order = np.argsort(-counts, kind="stable")
        self._repeated_level_count = int((counts > 1).sum())
        self._rank = np.append(np.argsort(order), len(order))  # the missing code, -1, gets the last rank
        self.dense_levels = order[: min(self._repeated_level_count, MAX_DENSE_LEVELS)]
        self._frequency = (counts[self.dense_levels] / len(column.values)).astype(np.float32)

    def __call__(self, codes: Ints) -> FeatureMatrices:
        rank, dense_count = self._rank[codes], len(self.dense_levels)
        one_hot = (rank[:, None] == np.arange(dense_count)).astype(np.float32)
        standardized = np.clip(
            (one_hot - self._frequency) / np.sqrt(self._frequency * (1 - self._frequency) + np.float32(1e-9)),
            -MAX_Z_SCORE,
            MAX_Z_SCORE,
        )
        tree_level_count = min(self._repeated_level_count, MAX_TREE_LEVELS)
        tree_inputs = np.where(rank < tree_level_count, rank, np.nan).astype(np.float32)
        rare_rows = np.flatnonzero((rank >= dense_count) & (rank < self._repeated_level_count))
        entries = (np.ones(len(rare_rows), np.float32), (rare_rows, rank[rare_rows] - dense_count))
        sparse_inputs = sparse.csr_array(
            entries, shape=(len(codes), self._repeated_level_count - dense_count)
        )
        return FeatureMatrices(standardized, ONE_HOT_SCALE * one_hot, tree_inputs[:, None], sparse_inputs)


class _VectorEncoder:
    """Encodes a text or vector column: a narrow vector as numbers, the rest by principal components."""

    def __init__(self, column: Column, rng: np.random.Generator) -> None:
        self.vocabulary = Vocabulary.from_texts(column.values) if column.kind == "text" else None
        matrix = self.vocabulary(column.values) if self.vocabulary else column.values
        self._rms_norm = np.float32(np.sqrt(_sum_squares(matrix) / matrix.shape[0]) or 1)
        matrix = matrix.astype(np.float32, copy=False)
        is_narrow = not self.vocabulary and matrix.shape[1] <= MAX_DENSE_COLUMNS
        self._numeric_encoder = _NumericEncoder(to_dense(matrix), rng) if is_narrow else None
        self._projection = None if is_narrow else _PrincipalComponents(matrix / self._rms_norm, rng)

    def __call__(self, values: Matrix) -> FeatureMatrices:
        if self._numeric_encoder is not None:
            return self._numeric_encoder(to_dense(values))
        assert self._projection is not None
        matrix = self.vocabulary(values) if self.vocabulary else values.astype(np.float32, copy=False)
        matrix = matrix / self._rms_norm
        components = self._projection(matrix)
        features = FeatureMatrices(
            components, components, components[:, :MAX_TREE_COMPONENTS], _build_empty_sparse(len(components))
        )
        if not sparse.issparse(matrix):
            return features
        return replace(
            features,
            sparse_inputs=matrix,
            tree_inputs=components[:, : 0 if self.vocabulary else MAX_TREE_COMPONENTS],
        )


def _sum_squares(matrix: Matrix) -> float:
    values = matrix.data[None] if sparse.issparse(matrix) else matrix
    return float(np.einsum("ij,ij->", values, values, dtype=float))
