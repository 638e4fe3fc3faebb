"""The label model for regression.

With probability `point_mass_probability(x)`, a true label is one of the column's point masses, such as 0.
Otherwise it is continuous, and then rounded to the column's precision:

    transform(t) = center(x) + width(x) * e
    center(x)    = sum_j weights[j] * predictors[j](x) + intercept

`transform` standardizes the labels, on a log-like scale if they are skewed. `residuals` defines `width` and
the distribution of `e`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.data.labels.distribution import (
    QuantileHistogram,
    RoundingModel,
    TargetTransform,
    build_candidate_transforms,
    compute_robust_std,
    find_point_masses,
)
from duti.detect.label_models.base import MixtureComponents, Predictor, Suggestion
from duti.detect.label_models.residuals import (
    DEFAULT_SHAPE_WEIGHTS,
    SHAPE_SCALES,
    LogisticMixture,
    ResidualWidthModel,
    integrate_shapes,
)
from duti.detect.likelihood import ExactLikelihood, IntervalLikelihood, OffGridLikelihood
from duti.learners.crossfitted.linear import BasisModel
from duti.learners.least_trimmed_squares import find_inliers
from duti.learners.linear_model import ClassTarget, RegressionTarget
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.rounding import RELATIVE_TOLERANCE

SINGLE_LOGISTIC_SCALE = (
    0.75  # in widths, of the one logistic that approximates the mixture in point estimates
)
HUBER_THRESHOLD_WIDTHS = 1.5
INITIAL_HUBER_THRESHOLD = 0.4  # in spreads of the label, before any width is known
MIN_TRANSFORM_ROWS = 80  # with fewer, a few gross errors look like skew
MIN_UNTRIMMED_ROWS = 200  # with fewer, a few high-leverage rows can dominate a Huber fit, so it is trimmed
MIN_MODELED_POINT_MASS = 0.03  # point masses with a smaller fraction of the rows do not depend on `x`
MIN_RELATIVE_WEIGHT = 0.05  # for a label to count in the column's distribution; low, to include the tails
MAX_TRANSFORMED_VALUE = 1e6  # in spreads; keeps any label within float32
MAX_RESIDUAL_WIDTHS = 100  # beyond this, every shape's probability is negligible
MAX_LINEAR_SPAN = 1e-4  # in spreads: over less, the transform is linearized to avoid cancellation
MIN_SUGGESTION_PROBABILITY = 0.02  # below this error probability, the suggestion is the point estimate


@dataclass(frozen=True, eq=False)
class RegressionLabelModel:
    """A `LabelModel` for regression targets. Its learner scale is that of `transform`."""

    default_shape_weights: ClassVar[Floats] = DEFAULT_SHAPE_WEIGHTS
    fast_learner: BasisModel  # cheap enough to fit once per candidate transform
    transform: TargetTransform
    precision: RoundingModel
    histogram: QuantileHistogram  # the marginal density of the continuous labels
    spread: float  # their robust standard deviation
    excluded_values: Floats  # left out of training: the point masses, and sentinel values such as -999
    point_masses: Floats
    point_mass_fractions: Floats  # of all rows
    point_mass_predictor: Predictor | None = None  # returns the logits of (continuous, point mass)
    huber_threshold: float = INITIAL_HUBER_THRESHOLD
    predictors: tuple[Predictor, ...] = ()
    weights: Floats = field(default_factory=lambda: np.zeros(0))  # of the predictors, then the intercept
    width_model: ResidualWidthModel | None = None
    shape_weights: Floats = field(default_factory=DEFAULT_SHAPE_WEIGHTS.copy)

    @classmethod
    def from_given_labels(
        cls, sample: TrainingSample, fast_learner: BasisModel
    ) -> tuple["RegressionLabelModel", RegressionTarget]:
        """Return a model with no predictors yet, and the given labels as its first targets."""
        targets = RegressionTarget(sample.label, sample.is_labeled.astype(np.float32), np.inf)
        model = cls._from_soft_targets(sample, targets, fast_learner)
        transformed = model.transform_targets(targets)
        if len(rows := np.flatnonzero(transformed.row_weights)) < MIN_UNTRIMMED_ROWS:
            targets.row_weights[rows] = find_inliers(
                sample.features.covariates[rows], transformed.values[rows]
            )
        return model, targets

    @classmethod
    def _from_soft_targets(
        cls, sample: TrainingSample, targets: RegressionTarget, fast_learner: BasisModel
    ) -> "RegressionLabelModel":
        """Estimate the point masses, rounding, marginal density and transform of the credible `targets`."""
        labels, weights = targets.values, targets.row_weights
        min_weight = MIN_RELATIVE_WEIGHT * np.quantile(weights[weights > 0], 0.9)
        is_credible = weights * sample.duplicate_count >= min_weight
        targets = replace(targets, row_weights=is_credible.astype(np.float32))
        excluded_values, is_sentinel = find_point_masses(labels[is_credible])
        point_masses = excluded_values[~is_sentinel | np.isin(excluded_values, sample.true_label)]
        is_continuous = is_credible & ~np.isin(labels, excluded_values)
        continuous = labels[is_continuous]
        spread = compute_robust_std(continuous)
        table_labels = labels[is_continuous & sample.is_labeled]  # outside rows may be rounded differently
        precision = RoundingModel.from_labels(table_labels if len(table_labels) else continuous, spread)
        model = cls(
            fast_learner=fast_learner,
            transform=TargetTransform.from_labels(continuous, np.inf),
            precision=precision,
            histogram=QuantileHistogram.from_labels(continuous, precision.step or spread / len(continuous)),
            spread=spread,
            excluded_values=excluded_values,
            point_masses=point_masses,
            point_mass_fractions=(labels[is_credible] == point_masses[:, None]).mean(axis=1),
        )
        if model.point_mass_fractions.sum() > MIN_MODELED_POINT_MASS:
            is_point_mass = np.isin(labels, point_masses)
            one_hot = np.array([~is_point_mass, is_point_mass], np.float32)
            point_mass_targets = ClassTarget(one_hot + np.float32(0.005), targets.row_weights)
            model = replace(model, point_mass_predictor=fast_learner.refit(sample, point_mass_targets))
        can_transform = len(continuous) >= MIN_TRANSFORM_ROWS
        transforms = build_candidate_transforms(continuous) if can_transform else [model.transform]
        scored = (replace(model, transform=each)._score_transform(sample, targets) for each in transforms)
        return max(scored, key=lambda pair: pair[0])[1]

    def _score_transform(
        self, sample: TrainingSample, targets: RegressionTarget
    ) -> tuple[float, "RegressionLabelModel"]:
        """Return the log likelihood of a quick constant-width fit, and the model with its Huber threshold.

        The residuals are scored as Student's t with 5 degrees of freedom, plus a floor for outliers.
        """
        transformed = self.transform_targets(targets)
        predictions = self.fast_learner.refit(sample, transformed, max_steps=8)(sample)[0]
        residuals, weights = np.abs(transformed.values - predictions), transformed.row_weights
        width = float(np.quantile(residuals, 0.6, weights=weights, method="inverted_cdf")) + 1e-5
        jacobian = self.transform.compute_derivative(targets.values)
        density = jacobian / width * (1 + (residuals / width) ** 2 / 5) ** -3
        log_likelihood = np.log(density + 0.02 / (self.spread + np.abs(targets.values))) @ weights
        return float(log_likelihood), replace(self, huber_threshold=HUBER_THRESHOLD_WIDTHS * width)

    @cached_property
    def residual_mixture(self) -> LogisticMixture:
        return LogisticMixture(self.shape_weights)

    @property
    def ambiguity(self) -> float:
        shoulder_weight, tail_weight = self.shape_weights[2:4].sum(), self.shape_weights[4:6].sum()
        return float(max(shoulder_weight - 0.03, 0) + 3 * tail_weight)

    @property
    def scales(self) -> tuple[float, float]:
        derivative = self.transform.compute_derivative(self.transform.invert(np.zeros(1)))[0]
        return float(self.huber_threshold / HUBER_THRESHOLD_WIDTHS / derivative), self.spread

    def transform_predictions(self, predictions: Floats) -> Floats:
        transformed = self.transform(predictions)
        return np.clip(transformed, -MAX_TRANSFORMED_VALUE, MAX_TRANSFORMED_VALUE).astype(np.float32)

    def inverse_transform_outputs(self, outputs: Floats) -> Floats:
        return self.transform.invert(outputs)

    def transform_targets(self, targets: RegressionTarget) -> RegressionTarget:
        row_weights = targets.row_weights * ~np.isin(targets.values, self.excluded_values)
        return RegressionTarget(self.transform_predictions(targets.values), row_weights, self.huber_threshold)

    def get_predictability(self, labels: Floats) -> float:
        return 1.0

    def fit_label_shift(self, sample: TrainingSample) -> "RegressionLabelModel":
        return self

    def with_shape_weights(self, shape_weights: Floats) -> "RegressionLabelModel":
        return replace(self, shape_weights=shape_weights)

    def refit_transform(self, sample: TrainingSample, targets: RegressionTarget) -> "RegressionLabelModel":
        return self._from_soft_targets(sample, targets, self.fast_learner)

    def fit_ensemble(
        self, sample: TrainingSample, targets: RegressionTarget, predictors: Sequence[Predictor]
    ) -> "RegressionLabelModel":
        transformed = self.transform_targets(targets)
        outputs = np.array([predict(sample)[0] for predict in predictors])
        weights = _fit_ensemble_weights(outputs, transformed)
        center = weights[:-1] @ outputs + weights[-1]
        width_model = ResidualWidthModel.from_residuals(sample, outputs, center, transformed)
        return replace(self, predictors=tuple(predictors), weights=weights, width_model=width_model)

    def __call__(self, batch: FeatureBatch) -> "RegressionDistribution":
        assert self.width_model is not None
        outputs = np.array([predict(batch)[0] for predict in self.predictors])
        center = self.weights[:-1] @ outputs + self.weights[-1]
        derivative = self.transform.compute_derivative(self.transform.invert(center))
        rounding_error = 0.4 * self.precision.step * derivative
        width = np.hypot(self.width_model(batch, outputs, center), rounding_error.astype(np.float32))
        width = np.maximum(width, _compute_max_influence(outputs, self.weights[:-1]))
        point_mass_probability = np.full(len(batch), self.point_mass_fractions.sum(), np.float32)
        if self.point_mass_predictor is not None:
            point_mass_probability = np.clip(
                softmax(self.point_mass_predictor(batch), axis=0)[1], 1e-3, 0.998
            )
        return RegressionDistribution(self, center, width, point_mass_probability)


@dataclass(frozen=True, eq=False)
class RegressionDistribution:
    """A `LabelDistribution` over numbers. `center` and `width` are on the learner scale."""

    model: RegressionLabelModel
    center: Floats
    width: Floats
    point_mass_probability: Floats

    def with_model(self, model: RegressionLabelModel) -> "RegressionDistribution":
        return replace(self, model=model)

    def take(self, rows: Ints) -> "RegressionDistribution":
        """Return the distribution of `rows` only."""
        return RegressionDistribution(
            self.model, self.center[rows], self.width[rows], self.point_mass_probability[rows]
        )

    @cached_property
    def point_estimate(self) -> Floats:
        return self._estimate_in_interval(IntervalLikelihood.from_constant(np.ones(len(self.center))))[0]

    @property
    def rounding_step(self) -> float:
        return self.model.precision.step

    def _standardize(self, labels: Floats) -> Floats:
        return (self.model.transform_predictions(labels) - self.center) / self.width

    def integrate_by_shape(self, likelihood: IntervalLikelihood) -> Floats:
        return self._integrate_with(likelihood, integrate_shapes, len(SHAPE_SCALES))

    def integrate(self, likelihood: IntervalLikelihood) -> Floats:
        return self._integrate_with(likelihood, self.model.residual_mixture, 1)[0]

    def _integrate_with(
        self,
        likelihood: IntervalLikelihood,
        integrator: Callable[[Floats, Floats], Floats],
        output_count: int,
    ) -> Floats:
        """Return `height * P(low <= t <= high | x)`, with shape (`output_count`, rows).

        `integrator(start, length)` returns the probability of an interval of standardized residuals.
        """
        model = self.model
        if np.isinf(likelihood.low).all() and np.isinf(likelihood.high).all():
            return np.tile(likelihood.height, (output_count, 1)).astype(float)
        low, high = self._get_finite_bounds(likelihood)
        span = np.maximum(high - low, 1e-12 * model.spread)
        is_short = span < MAX_LINEAR_SPAN * model.spread
        length = model.transform.compute_derivative(low) * span
        if not is_short.all():
            length = np.where(is_short, length, model.transform(high) - model.transform(low))
        standardized_length = np.minimum(length, MAX_TRANSFORMED_VALUE).astype(np.float32) / self.width
        continuous = integrator(self._standardize(low), standardized_length)
        # Rounding concentrates the density on the grid values that the interval contains.
        rounding_factor = model.precision.compute_effective_width(low, low + span) / span
        probabilities = continuous * (rounding_factor * (1 - self.point_mass_probability))
        fractions = model.point_mass_fractions / model.point_mass_fractions.sum()
        for value, fraction in zip(model.point_masses, fractions, strict=True):
            probabilities += fraction * self.point_mass_probability * ((low <= value) & (value <= high))
        return probabilities * likelihood.height

    def _get_finite_bounds(self, likelihood: IntervalLikelihood) -> tuple[Floats, Floats]:
        """Return the bounds of `likelihood`, with infinite ones at `MAX_RESIDUAL_WIDTHS` from the center."""
        if np.isfinite(likelihood.low).all() and np.isfinite(likelihood.high).all():
            return likelihood.low, likelihood.high
        max_residual = MAX_RESIDUAL_WIDTHS * self.width
        low, high = (self.model.transform.invert(self.center + sign * max_residual) for sign in (-1, 1))
        low = np.where(np.isinf(likelihood.low), np.minimum(low, likelihood.high), likelihood.low)
        return low, np.where(np.isinf(likelihood.high), np.maximum(high, low), likelihood.high)

    def compute_marginal(self, labels: Floats) -> Floats:
        model = self.model
        continuous = (
            (1 - model.point_mass_fractions.sum())
            * model.histogram.compute_density(labels)
            * self.compute_rounding_width(labels)
        )
        return continuous + model.point_mass_fractions @ (labels == model.point_masses[:, None])

    def compute_error_cell_width(self, labels: Floats) -> Floats:
        return self._compute_width_at_precision(labels, self.model.precision.relaxed)

    def compute_cell_width(self, labels: Floats) -> Floats:
        is_point_mass = np.isin(labels, self.model.point_masses)
        return np.where(is_point_mass, 1, self.compute_rounding_width(labels))

    def compute_rounding_width(self, labels: Floats) -> Floats:
        """Return the expected length of the set of real numbers that are written as each of `labels`."""
        return self._compute_width_at_precision(labels, self.model.precision)

    def _compute_width_at_precision(self, labels: Floats, precision: RoundingModel) -> Floats:
        point = IntervalLikelihood.from_point(labels)
        return precision.compute_effective_width(point.low, point.high) + 1e-12 * self.model.spread

    def _estimate_in_interval(self, likelihood: Any) -> tuple[Floats, Floats, Floats]:
        """Return the median and the mean absolute deviation of `t`, given that it lies in the interval.

        The third array is the interval's informativeness, `1 - P(interval | x)`.
        """
        model, (low, high) = self.model, self._get_finite_bounds(likelihood)
        cdf_low, cdf_high = (
            expit(np.clip(self._standardize(bound) / SINGLE_LOGISTIC_SCALE, -25, 25).astype(float))
            for bound in (low, high)
        )
        probability = cdf_high - cdf_low
        quartiles = logit(cdf_low + probability * np.array([[0.25], [0.5], [0.75]]))
        lower_quartile, median, upper_quartile = np.clip(
            model.transform.invert(self.center + SINGLE_LOGISTIC_SCALE * self.width * quartiles), low, high
        )
        # Inverting a log-like transform makes a prediction for an extreme row grow exponentially.
        edges = model.histogram.edges
        median = median.clip(edges[0] - np.ptp(edges), edges[-1] + np.ptp(edges)).clip(low, high)
        # Quantiles are unreliable for a very short or very distant interval, so its midpoint is used.
        midpoint = np.clip((low + high) / 2, lower_quartile - model.spread, upper_quartile + model.spread)
        median = model.precision.round_values(np.where(probability < 1e-4, midpoint, median), low, high)
        if isinstance(likelihood, ExactLikelihood):
            median = np.where(np.isfinite(likelihood.low), likelihood.true_labels, median)
        if len(model.point_masses):
            fractions = model.point_mass_fractions
            mode = model.point_masses[fractions.argmax()]
            mode_probability = self.point_mass_probability * fractions.max() / fractions.sum()
            is_mode = (
                (mode_probability > (1 - mode_probability) * probability) & (low <= mode) & (mode <= high)
            )
            median = np.where(is_mode, mode, median)
        return median, 0.65 * (upper_quartile - lower_quartile), 1 - probability

    def suggest_labels(self, components: MixtureComponents, given: Floats) -> Suggestion:
        """Return the weighted median of the components' estimates, which minimizes absolute error."""
        labels, gain = self.point_estimate.copy(), np.full(len(given), -1.0)
        rows = np.flatnonzero(components.responsibilities[0] < 1 - MIN_SUGGESTION_PROBABILITY)
        given, weights, distribution = given[rows], components.responsibilities[:, rows], self.take(rows)

        estimates, deviations = np.tile(given, (len(weights), 1)), np.zeros(weights.shape)
        for component in range(1, len(weights)):
            if len(active := np.flatnonzero(weights[component] > 0.003)):
                likelihood = components.likelihoods[component].take(rows[active])
                median, deviation, _ = distribution.take(active)._estimate_in_interval(likelihood)
                estimates[component, active], deviations[component, active] = median, deviation
        estimates = np.where(distribution._is_out_of_range(estimates, given), labels[rows], estimates)
        estimates = np.where(_is_different(estimates, given), estimates, given)

        # The median is over the estimates that differ from the given label.
        order = np.argsort(estimates, axis=0)
        cumulative_weights = np.take_along_axis(weights * (estimates != given), order, axis=0).cumsum(axis=0)
        error_probability = cumulative_weights[-1]
        median_rank = (cumulative_weights >= error_probability / 2).argmax(axis=0)
        median_component = np.take_along_axis(order, median_rank[None], axis=0)
        labels[rows] = suggested = np.take_along_axis(estimates, median_component, axis=0)[0]
        error_before, error_after = (
            (weights * np.hypot(estimates - label, deviations)).sum(axis=0) for label in (given, suggested)
        )
        gain[rows] = (error_before - error_after) * error_probability / np.maximum(error_before, 1e-300)
        return Suggestion(labels, gain)

    def invert_change(self, likelihood: IntervalLikelihood, given: Floats, rows: Ints) -> Floats:
        distribution, likelihood, given = self.take(rows), likelihood.take(rows), given[rows]
        estimates = distribution._estimate_in_interval(likelihood)[0]
        is_altered = (likelihood.height > 0) & _is_different(estimates, given)
        return np.where(is_altered & ~distribution._is_out_of_range(estimates, given), estimates, np.nan)

    def _is_out_of_range(self, estimates: Floats, given: Floats) -> Mask:
        """Return where `estimates` are impossibly far from the prediction, and farther than `given`.

        That happens when a change is inverted on a noise label that no component explains.
        """
        after, before = (np.abs(self.model.transform(labels) - self.center) for labels in (estimates, given))
        return after > np.maximum(before, MAX_RESIDUAL_WIDTHS * self.width)

    def compute_soft_targets(self, components: MixtureComponents, sample: TrainingSample) -> RegressionTarget:
        """Return each label as its most probable component estimates it.

        A row's weight is that component's responsibility, times the informativeness of its interval.
        """
        values, weights = sample.label.copy(), components.responsibilities.max(axis=0)
        best_components = components.responsibilities.argmax(axis=0)
        for component in np.unique(best_components[best_components > 0]):
            rows = np.flatnonzero(best_components == component)
            likelihood = components.likelihoods[component].take(rows)
            values[rows], _, informativeness = self.take(rows)._estimate_in_interval(likelihood)
            weights[rows] *= informativeness
        weights = np.where(sample.has_true_label, sample.confidence, weights * sample.is_labeled)
        values = np.where(sample.has_true_label, sample.true_label, values)
        # Off-grid labels are rounded, or the refitted model would expect unrounded labels in every row.
        is_off_grid = np.array([isinstance(each, OffGridLikelihood) for each in components.likelihoods])
        if len(rows := np.flatnonzero(is_off_grid[best_components])):
            values[rows] = self.model.precision.round_values(values[rows])
        return RegressionTarget(values, weights.astype(np.float32), np.inf)


def _is_different(estimates: Floats, given: Floats) -> Mask:
    """Return where `estimates` differ from `given` by more than floating-point error."""
    return np.abs(estimates - given) > 2 * RELATIVE_TOLERANCE * np.abs(given)


def _compute_max_influence(outputs: Floats, weights: Floats) -> Floats:
    """Return `max_j |weights[j] (outputs[j] - weighted mean)|`: how far one predictor displaces each center.

    One predictor can be far off on a single row, as trees are beside a gap in a feature.
    """
    mean = np.average(outputs, axis=0, weights=np.abs(weights) + np.float32(1e-9))
    return np.abs(weights[:, None] * (outputs - mean)).max(axis=0)


def _fit_ensemble_weights(outputs: Floats, target: RegressionTarget) -> Floats:
    """Return the stacking weights of `outputs` (predictors, rows), followed by the intercept.

    This is iteratively reweighted least squares for Student's t residuals, shrunk toward equal weights.
    """
    covariates = np.vstack([outputs, np.ones(outputs.shape[1])]).astype(float)
    prior_mean, precision = np.append(np.full(len(outputs), 1 / len(outputs)), 0), 4 * np.eye(len(covariates))
    precision[:-1, :-1] += 20  # the weights should sum to about 1
    weights, width = prior_mean, target.threshold / HUBER_THRESHOLD_WIDTHS
    for _ in range(2):
        row_weights = target.row_weights / (width**2 + (target.values - weights @ covariates) ** 2 / 5)
        gram = (covariates * row_weights) @ covariates.T + precision
        weights = np.linalg.solve(gram, covariates @ (row_weights * target.values) + precision @ prior_mean)
    return weights.astype(np.float32)
