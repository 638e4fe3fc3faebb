"""The distribution of regression residuals: `residual = width(x) * e`, with `e` a mixture of logistics."""

from dataclasses import dataclass, replace

import numpy as np

from duti.data.features.batch import FeatureBatch
from duti.learners.linear_model import RegressionTarget
from duti.learners.losses import logistic
from duti.utils.arrays import Floats, Ints

# The logistic components of `e`, in widths: two central ones, two shoulders, two tails and a wide one.
SHAPE_OFFSETS, SHAPE_SCALES, DEFAULT_SHAPE_WEIGHTS = np.array(
    [
        [0, 0, -1.5, 1.5, -4, 4, 0],
        [0.3, 0.65, 1.1, 1.1, 2.5, 2.5, 12],
        [0.1, 0.77, 0.06, 0.06, 0.003, 0.003, 0.0002],
    ],
    np.float32,
)
GRID_HALF_SIZE = 2048  # nodes of the lookup table on each side of 0
GRID_MEDIAN_WIDTHS = 6.0  # half of the nodes lie within this many widths of 0
MAX_MIDPOINT_NODES = 30  # an interval of up to this many nodes is integrated by the midpoint rule

WIDTH_QUANTILE = 0.6  # the width is this quantile of the absolute residuals, so it ignores the tails
WIDTH_RIDGE_ROWS = 60.0  # the strength, in rows, of the prior that the width is constant
MAX_WIDTH_COVARIATES = 40  # features that the width may depend on
MIN_RELATIVE_WIDTH, MAX_RELATIVE_WIDTH = 0.25, 4.0  # times the typical width


def integrate_shapes(start: Floats, length: Floats) -> Floats:
    """Return each shape's probability of `[start, start + length]`, as an array of shape (shapes, rows)."""
    start, length = (start - SHAPE_OFFSETS[:, None]) / SHAPE_SCALES[:, None], length / SHAPE_SCALES[:, None]
    # logistic(start + length) - logistic(start), in a form without cancellation on a short interval.
    return logistic(start + length) * logistic(-start) * -np.expm1(-length)


_UNIFORM_GRID = np.arange(-GRID_HALF_SIZE, GRID_HALF_SIZE + 1) / (GRID_HALF_SIZE + 0.5)
_GRID = GRID_MEDIAN_WIDTHS * _UNIFORM_GRID / (1 - np.abs(_UNIFORM_GRID))
_GRID_PDF = integrate_shapes(_GRID, np.array(1e-6)) / 1e-6
_GRID_CDF = logistic((_GRID - SHAPE_OFFSETS[:, None]) / SHAPE_SCALES[:, None])


class LogisticMixture:
    """A fast table lookup of `shape_weights @ integrate_shapes(start, length)`, accurate to a few percent."""

    def __init__(self, shape_weights: Floats) -> None:
        self._pdf, self._cdf = shape_weights @ _GRID_PDF, shape_weights @ _GRID_CDF

    def __call__(self, start: Floats, length: Floats) -> Floats:
        """Return the mixture's probability of `[start, start + length]`, with shape (1, rows)."""
        first, last = _find_grid_index(start), _find_grid_index(start + length)
        probabilities = self._pdf.take((first + last) >> 1) * length
        if (is_long := last - first > MAX_MIDPOINT_NODES).any():
            probabilities = np.where(is_long, self._cdf.take(last) - self._cdf.take(first), probabilities)
        return probabilities[None]


def _find_grid_index(values: Floats) -> Ints:
    """Return the index of the node of `_GRID` that is nearest to each of `values`."""
    uniform = values / (np.abs(values) + GRID_MEDIAN_WIDTHS)
    return (uniform * (GRID_HALF_SIZE + 0.49) + (GRID_HALF_SIZE + 0.5)).astype(np.intp)


@dataclass(frozen=True, eq=False)
class ResidualWidthModel:
    """Heteroscedasticity: `width(x) = scale * exp(coefficients @ (covariates(x) - covariate_means))`.

    The covariates are the features, the prediction, the row's remoteness and the predictors' disagreement.
    """

    typical_residual: float
    covariate_means: Floats
    coefficients: Floats
    scale: float = 1.0

    @classmethod
    def from_residuals(
        cls, batch: FeatureBatch, outputs: Floats, center: Floats, target: RegressionTarget
    ) -> "ResidualWidthModel":
        """Fit by ridge regression of the log absolute residuals. `outputs` has shape (predictors, rows)."""
        residuals, weights = np.abs(target.values - center), target.row_weights + np.float32(1e-12)
        typical_residual = float(np.quantile(residuals, 0.7, weights=weights, method="inverted_cdf")) + 1e-5
        covariates = _build_width_covariates(batch, outputs, center, typical_residual)
        means = (covariates @ weights / weights.sum())[:, None]
        covariates = covariates - means
        weighted = covariates * weights
        gram = (weighted @ covariates.T).astype(float)
        gram += np.diag(WIDTH_RIDGE_ROWS * gram.diagonal() / weights.sum() + 1e-3)
        # The floor inside the logarithm attenuates the coefficients, and the division compensates.
        coefficients = np.linalg.solve(gram, weighted @ np.log(residuals + 0.2 * typical_residual)) / 0.75
        model = cls(typical_residual, means, coefficients.astype(np.float32))
        relative_residuals = residuals / model._predict_relative_width(covariates)
        scale = float(np.quantile(relative_residuals, WIDTH_QUANTILE, weights=weights, method="inverted_cdf"))
        return replace(model, scale=max(scale, 1e-5))

    def __call__(self, batch: FeatureBatch, outputs: Floats, center: Floats) -> Floats:
        """Return each row's width, on the learner scale."""
        covariates = _build_width_covariates(batch, outputs, center, self.typical_residual)
        return np.float32(self.scale) * self._predict_relative_width(covariates - self.covariate_means)

    def _predict_relative_width(self, centered_covariates: Floats) -> Floats:
        log_width = self.coefficients @ centered_covariates
        return np.exp(np.clip(log_width, np.log(MIN_RELATIVE_WIDTH), np.log(MAX_RELATIVE_WIDTH)))


def _build_width_covariates(
    batch: FeatureBatch, outputs: Floats, center: Floats, typical_residual: float
) -> Floats:
    features, level = batch.features.covariates[:, :MAX_WIDTH_COVARIATES], np.clip(center, -3, 3)
    remoteness = np.log1p(batch.features.squared_norm)
    disagreement = np.log(np.ptp(outputs, axis=0) + np.float32(typical_residual))
    return np.vstack([features.T, level, np.abs(level), np.square(level), remoteness, disagreement])
