"""The marginal distribution of a regression target: its scale, rounding and point masses."""

from dataclasses import dataclass

import numpy as np

from duti.utils.arrays import Floats, Mask
from duti.utils.rounding import RELATIVE_TOLERANCE, is_multiple_of

MIN_SKEWNESS = 0.12  # Bowley skewness of the outer deciles above which asinh transforms are tried
MIN_POINT_MASS_FRACTION, MIN_POINT_MASS_ROWS = 0.005, 8  # fewer rows at one value may be a coincidence
MIN_POINT_MASS_RATIO = 6.0  # of a point mass's count to the counts of the neighboring values
MAX_POINT_MASSES = 4  # a label with more such values is discrete
MIN_SENTINEL_DISTANCE = 4.0  # robust standard deviations from the nearest other value
MIN_RELATIVE_STEP = 1e-5  # of the median magnitude; a finer step is indistinguishable from no rounding
UNROUNDED_ERROR_FRACTION = 0.3  # of wrong labels, which are not rounded like the correct ones
HISTOGRAM_BIN_COUNT = 16  # more bins would resolve frequent values, which the label model does not


@dataclass(frozen=True)
class TargetTransform:
    """The transform `z = (g(y) - center) / scale` of a regression target y.

    `g(y) = asinh(y / cofactor)`, which is linear near 0 and logarithmic beyond `cofactor`. If `cofactor` is
    infinite, `g(y) = y`.
    """

    cofactor: float
    center: float
    scale: float

    @classmethod
    def from_labels(cls, labels: Floats, cofactor: float) -> "TargetTransform":
        """Fit `center` and `scale` as the median and robust standard deviation of `g(labels)`."""
        transformed = cls(cofactor, 0, 1)(labels)
        return cls(cofactor, float(np.median(transformed)), compute_robust_std(transformed))

    def __call__(self, labels: Floats) -> Floats:
        transformed = labels if np.isinf(self.cofactor) else np.arcsinh(labels / self.cofactor)
        return (transformed - self.center) / self.scale

    def invert(self, scaled: Floats) -> Floats:
        """Return the labels y whose transform z is `scaled`."""
        transformed = scaled.astype(float) * self.scale + self.center
        return (
            transformed if np.isinf(self.cofactor) else self.cofactor * np.sinh(np.clip(transformed, -50, 50))
        )

    def compute_derivative(self, labels: Floats) -> Floats:
        """Return dz/dy at `labels`."""
        inverse_slope = np.ones_like(labels) if np.isinf(self.cofactor) else np.hypot(labels, self.cofactor)
        return 1 / (self.scale * inverse_slope)


def compute_robust_std(values: Floats) -> float:
    """Return the standard deviation of `values` after clipping outliers, or 1 if it is 0."""
    low, high = np.quantile(values, [0.05, 0.95])
    margin = 1.5 * (high - low)
    clipped = np.clip(values, low - margin, high + margin) if margin else values
    unit = np.abs(clipped).max() or 1  # prevents overflow and underflow in the squares
    return float(unit * (clipped / unit).std() or 1)


def build_candidate_transforms(labels: Floats) -> list[TargetTransform]:
    """Return the linear transform and, if `labels` are skewed, two asinh transforms."""
    low, median, high = np.quantile(labels, [0.1, 0.5, 0.9])
    cofactors = [np.inf]
    if abs(high + low - 2 * median) > MIN_SKEWNESS * (high - low) > 0:
        magnitudes = np.abs(labels[labels != 0])
        cofactors += [2 * float(np.median(magnitudes)), float(np.quantile(magnitudes, 0.1)) / 2]
    return [TargetTransform.from_labels(labels, cofactor) for cofactor in cofactors]


@dataclass(frozen=True, eq=False)
class RoundingModel:
    """A mixture of rounding precisions.

    A label is rounded to a multiple of `steps[k]` with probability `weights[k]`, and is unrounded with
    probability `weights[-1]`.
    """

    steps: Floats  # decreasing powers of ten
    weights: Floats

    @classmethod
    def from_labels(cls, labels: Floats, std: float) -> "RoundingModel":
        """Estimate the mixture from `labels`, whose standard deviation `std` bounds the coarsest step."""
        labels = labels[labels != 0] if labels.any() else np.ones(1)
        finest_exponent = int(np.ceil(np.log10(MIN_RELATIVE_STEP * np.median(np.abs(labels)))))
        steps = 10.0 ** np.arange(max(np.floor(np.log10(std)), finest_exponent), finest_exponent - 2, -1)
        multiple_fractions = is_multiple_of(labels, steps[:, None]).mean(axis=1)
        # A tenth of the multiples of one step are also multiples of the next coarser step by coincidence.
        cumulative_weights = np.maximum.accumulate(
            np.clip((multiple_fractions[:-1] - multiple_fractions[1:] / 10) / 0.9, 0, 1)
        )
        weights = np.diff(cumulative_weights, prepend=0, append=1) + 0.3 / (len(labels) + 10)
        is_kept = np.append(cumulative_weights > 0.03, True)
        return cls(steps[:-1][is_kept[:-1]], weights[is_kept] / weights[is_kept].sum())

    @property
    def step(self) -> float:
        """The coarsest step of which 90% of the labels are multiples, or 0 if there is none."""
        return float(np.append(self.steps, 0)[np.searchsorted(self.weights.cumsum(), 0.9)])

    @property
    def relaxed(self) -> "RoundingModel":
        """The model for wrong labels, which moves some weight to finer steps and to no rounding."""
        is_finer = self.weights.cumsum() > 0.95
        return RoundingModel(
            self.steps,
            (1 - UNROUNDED_ERROR_FRACTION) * self.weights
            + UNROUNDED_ERROR_FRACTION * is_finer / is_finer.sum(),
        )

    def compute_effective_width(self, low: Floats, high: Floats) -> Floats:
        """Return the expected length of the set of real numbers that round into [`low`, `high`].

        Multiplied by a smooth density, it gives the probability of a label in that interval.
        """
        tolerance, total = RELATIVE_TOLERANCE * np.abs(low), self.weights[-1] * (high - low)
        low, high = low - tolerance, high + tolerance
        for step, weight in zip(self.steps, self.weights, strict=False):
            total += weight * step * (np.floor(high / step) - np.ceil(low / step) + 1)
        return total

    def round_values(
        self, values: Floats, low: Floats | float = -np.inf, high: Floats | float = np.inf
    ) -> Floats:
        """Round `values` to `step`, or to the coarsest finer step that keeps them in [`low`, `high`]."""
        result, tolerance = values.astype(float), RELATIVE_TOLERANCE * np.abs(values)
        magnitudes = np.abs(values[values != 0])
        coarsest_step = self.step or 1e-12 * (np.median(magnitudes) if len(magnitudes) else 1)
        for decimals in range(-round(np.log10(coarsest_step)), 300)[: 9 if self.step else 1][::-1]:
            rounded = np.round(values, decimals)
            result = np.where((low - tolerance <= rounded) & (rounded <= high + tolerance), rounded, result)
        return result + 0.0


@dataclass(frozen=True, eq=False)
class QuantileHistogram:
    """A piecewise constant density whose bins have equal probability."""

    edges: Floats

    @classmethod
    def from_labels(cls, labels: Floats, step: float) -> "QuantileHistogram":
        """Put the edges at quantiles of `labels`, offset by half of the rounding `step`."""
        edges = np.unique(np.quantile(labels, np.linspace(0, 1, HISTOGRAM_BIN_COUNT + 1)))
        step = max(step, RELATIVE_TOLERANCE * np.abs(edges).max())
        return cls(np.unique([edges[0] - step, *(edges[1:-1] + step / 2), edges[-1] + step]))

    def compute_density(self, labels: Floats) -> Floats:
        """Return the density at `labels`, which is 0 outside the edges."""
        heights = np.concatenate([[0], 1 / (np.diff(self.edges) * (len(self.edges) - 1)), [0]])
        return heights[np.searchsorted(self.edges, labels)]


def find_point_masses(labels: Floats) -> tuple[Floats, Mask]:
    """Return the values that are far more frequent than their neighbors, and a mask of the sentinels.

    Typical point masses are zero and a clipping limit. A sentinel value, such as -999, is nonzero and too far
    from all other values to be a measurement, or is the only negative value.
    """
    values, counts = np.unique(labels, return_counts=True)
    is_sentinel_by_value: dict[float, bool] = {}
    for index in np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]:
        is_other = (values != values[index]) & ~np.isin(values, list(is_sentinel_by_value))
        if is_other.sum() < 5 or counts[index] < max(
            MIN_POINT_MASS_FRACTION * len(labels), MIN_POINT_MASS_ROWS
        ):
            break
        distances = np.abs(values[is_other] - values[index])
        std = compute_robust_std(np.repeat(values[is_other], counts[is_other]))
        is_only_negative = values[index] < 0 <= values[is_other].min()
        is_distant = is_only_negative or distances.min() > MIN_SENTINEL_DISTANCE * std
        if (
            is_distant
            or counts[index]
            > MIN_POINT_MASS_RATIO * counts[is_other][distances <= distances.min() + std].max()
        ):
            is_sentinel_by_value[values[index]] = is_distant and values[index] != 0
    return np.array(list(is_sentinel_by_value)), np.array(list(is_sentinel_by_value.values()), bool)
