"""A joint Gaussian model of all columns. It ranks them for the search, and says which cell makes a row odd.

The columns are encoded once. A cell's *gain* is the increase in its row's log likelihood if that cell alone
is set to its best value. If one cell is wrong, the other cells of its row have smaller expected gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Column
from duti.utils.arrays import Floats, Ints, Mask

MAX_FIT_ROWS, MAX_SCORED_ROWS = 5000, 50_000
MAX_LEVELS, MIN_LEVEL_ROWS = 20, 10
MAX_WIDTH = 600  # of the encoding; later columns are left out
MAX_FIT_Z_SCORE, MAX_Z_SCORE = 4.0, 30.0  # so that errors do not shape the fit, but still stand out
RIDGE = 0.01
TAIL_QUANTILE, NORMAL_TAIL_GAIN = 0.75, 0.66  # the gain at that quantile, for normal residuals
MIN_BLAME_GAIN = 6.0  # 3.5 standard deviations
MIN_PREDICTED_FRACTION = 0.8  # of a categorical column's rows; below it, a mismatch is no sign of an error


@dataclass(frozen=True, eq=False)
class _Block:
    """The encoding of one column: a robust z-score, or an indicator for each frequent level."""

    column: Column
    levels: Ints
    center: float = 0.0
    scale: float = 1.0
    is_logarithmic: bool = False

    @classmethod
    def from_column(cls, column: Column, rows: Ints) -> "_Block":
        values = column.values[rows]
        if column.kind == "category":
            counts = np.bincount(values[values >= 0])
            levels = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
            return cls(column, levels[counts[levels] >= MIN_LEVEL_ROWS])
        values = np.append(values[~np.isnan(values)], [] if (~np.isnan(values)).any() else [0.0])
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
        if is_logarithmic := bool(low > 0 and high - median > 1.5 * (median - low)):
            low, median, high = np.log([low, median, high])
        scale = (high - low) / 2.56 or np.abs(values - median).max() / MAX_FIT_Z_SCORE
        return cls(column, np.zeros(1, int), median, scale or 1.0, is_logarithmic)

    def encode(self, rows: Ints) -> Floats:
        """Return shape (rows, levels), with NaN for a missing number."""
        values = self.column.values[rows]
        if self.column.kind == "category":
            return (values[:, None] == self.levels).astype(float)
        if self.is_logarithmic:
            values = np.log(np.maximum(values, np.exp(self.center - MAX_FIT_Z_SCORE * 2 * self.scale)))
        return np.clip((values - self.center) / self.scale, -MAX_Z_SCORE, MAX_Z_SCORE)[:, None]


class JointModel:
    """The model of the numeric, date and categorical `columns`, over their first `row_count` rows."""

    def __init__(self, columns: Sequence[Column], row_count: int) -> None:
        self._sample = np.random.default_rng(0).permutation(row_count)[:MAX_SCORED_ROWS]
        rows = self._sample[:MAX_FIT_ROWS]
        usable = (each for each in columns if each.predictive and each.kind in ("number", "date", "category"))
        blocks = sorted(
            (_Block.from_column(column, rows) for column in usable), key=lambda block: len(block.levels)
        )
        ends = np.cumsum([len(block.levels) for block in blocks])
        self._blocks = [
            block for block, end in zip(blocks, ends, strict=True) if len(block.levels) and end <= MAX_WIDTH
        ]
        self.names = [block.column.name for block in self._blocks]
        widths = [len(block.levels) for block in self._blocks]
        self._slices = [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths), strict=True)]
        encoded = np.clip(np.nan_to_num(self._encode(rows)), -MAX_FIT_Z_SCORE, MAX_FIT_Z_SCORE)
        self._mean = encoded.mean(axis=0)
        centered = encoded - self._mean
        covariance = centered.T @ centered / len(rows)
        self._precision = np.linalg.inv(covariance + np.diag(RIDGE * covariance.diagonal() + 1e-6))
        self._discriminants = {
            index: self._fit_discriminant(encoded, covariance, self._slices[index])
            for index, block in enumerate(self._blocks)
            if block.column.kind == "category"
        }
        self._significant_gain = np.log(len(self._sample) * len(self._blocks) + 2)  # a Bonferroni bound
        self._gain_scale = np.ones(len(self._blocks))
        gains = self.compute_gains(rows)
        for index in range(len(self._blocks)):
            if index in self._discriminants:
                self._gain_scale[index] = (gains[:, index] == 0).mean() >= MIN_PREDICTED_FRACTION
            else:
                tail = np.quantile(gains[:, index], TAIL_QUANTILE)
                self._gain_scale[index] = NORMAL_TAIL_GAIN / np.clip(tail, NORMAL_TAIL_GAIN / 4, None)

    def _encode(self, rows: Ints) -> Floats:
        return np.hstack([np.zeros((len(rows), 0)), *(block.encode(rows) for block in self._blocks)])

    def _fit_discriminant(self, encoded: Floats, covariance: Floats, block: slice) -> tuple[Floats, Floats]:
        """Return the weights and intercepts of a linear discriminant analysis of the levels in `block`."""
        frequency = self._mean[block]
        means = covariance[:, block] / frequency
        is_other = np.ones(len(covariance), bool)
        is_other[block] = False
        means = means * is_other[:, None]
        within = covariance * np.outer(is_other, is_other) - (means * frequency) @ means.T
        weights = np.linalg.solve(within + np.diag(5 * RIDGE * covariance.diagonal() + 1e-6), means)
        return weights, np.log(frequency) - (means * weights).sum(axis=0) / 2

    def compute_gains(self, rows: Ints) -> Floats:
        """Return the gain of each cell of `rows`, with shape (rows, `names`)."""
        encoded = self._encode(rows)
        is_missing = np.isnan(encoded)
        centered = np.where(is_missing, 0, encoded - self._mean)
        for _ in range(3 * is_missing.any()):  # moves each missing number toward its conditional mean
            centered -= (
                is_missing
                * (centered @ self._precision)
                / self._precision.diagonal()
                / np.maximum(is_missing.sum(axis=1, keepdims=True), 1)
            )
        number_gains = np.square(centered @ self._precision) / (2 * self._precision.diagonal()) * ~is_missing
        gains = number_gains[:, [block.start for block in self._slices]]
        for index, (weights, intercepts) in self._discriminants.items():
            logits = np.clip(centered, -MAX_FIT_Z_SCORE, MAX_FIT_Z_SCORE) @ weights + intercepts
            gains[:, index] = (
                (logits.max(axis=1, keepdims=True) - logits) * encoded[:, self._slices[index]]
            ).sum(axis=1)
        return gains * self._gain_scale

    def score_columns(self) -> dict[str, float]:
        """Return the evidence of errors in each column, allowing for the number of cells that are tested.

        Each row adds, to the column of its largest gain, the logarithm of that gain over `log(cells)`.
        """
        if not self.names:
            return {}
        gains = self.compute_gains(self._sample)
        excess = np.log(np.maximum(gains.max(axis=1) / self._significant_gain, 1))
        return dict(
            zip(self.names, np.bincount(gains.argmax(axis=1), excess, len(self.names)).tolist(), strict=True)
        )

    def attribute_rows(self, name: str, rows: Ints) -> tuple[Mask, Mask]:
        """Return where the cell of column `name` in `rows` is significant, and where another is to blame."""
        if name not in self.names:
            return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        gains = self.compute_gains(rows)
        own_gain, max_gain = gains[:, self.names.index(name)], gains.max(axis=1)
        is_blamed_elsewhere = max_gain > np.maximum(own_gain, MIN_BLAME_GAIN)
        return (own_gain > self._significant_gain) & ~is_blamed_elsewhere, is_blamed_elsewhere
