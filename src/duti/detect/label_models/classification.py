"""The label model for classification: stacked logits, as a mixture over inverse temperatures.

logits(x) = sum_j weights[j] * predictors[j](x) + bias
p(t | x)  = sum_s shape_weights[s] * softmax(LOGIT_SCALES[s] * logits(x))[t]
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.label_models.base import MixtureComponents, Predictor, Suggestion
from duti.detect.label_models.label_shift import estimate_label_shift
from duti.detect.label_models.stacking import Channels, fit_stacking_weights
from duti.detect.likelihood import Likelihood
from duti.learners.linear_model import ClassTarget
from duti.learners.losses import softmax
from duti.utils.arrays import Floats, Ints

LOGIT_SCALES = np.array([0.85, 1, 2.2], np.float32)  # the inverse temperature of each shape
DEFAULT_SHAPE_WEIGHTS = np.array([0.15, 0.6, 0.25], np.float32)
INITIAL_FLIP_RATE = 0.04  # the rate of uniform label noise that the first fit assumes
CONFIDENT_PROBABILITY = 0.8  # a class is plausible if it has more than an even part of the remainder
MIN_PREDICTABLE_RECALL = 0.3  # a class with this recall counts as fully predictable
PROBABILITY_FLOOR = 1e-3  # divided among the classes: forests predict zeros, which no evidence could outweigh
TARGET_FLOOR = 0.003  # divided among the classes, so that no label has a likelihood of 0


@dataclass(frozen=True)
class PosteriorClassTarget(ClassTarget):
    """Soft targets with the mixture that they came from, so that stacking can refit its noise rate."""

    components: MixtureComponents = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class ClassLabelModel:
    """A `LabelModel` for classes. Its learner scale is centered logits."""

    default_shape_weights: ClassVar[Floats] = DEFAULT_SHAPE_WEIGHTS
    class_frequencies: Floats
    predictors: tuple[Predictor, ...] = ()
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    bias: Floats = field(default_factory=lambda: np.zeros(0))
    shape_weights: Floats = field(default_factory=DEFAULT_SHAPE_WEIGHTS.copy)
    ambiguity: float = 1.0
    recall: Floats = field(default_factory=lambda: np.zeros(0))  # each class's mean probability on its rows
    scales: None = None
    label_shift_weights: Floats | None = None  # if the outside rows were selected by class
    confusion: Floats | None = None  # the rate at which class t is labeled g, if it was fitted with the model

    @classmethod
    def from_given_labels(cls, sample: TrainingSample) -> tuple["ClassLabelModel", ClassTarget]:
        """Return a model with no predictors yet, and the smoothed given labels as its first targets."""
        class_count = len(sample.classes)
        one_hot = (np.arange(class_count)[:, None] == sample.label).astype(np.float32)
        counts = one_hot @ sample.is_labeled + 0.5
        smoothed = one_hot + np.float32(INITIAL_FLIP_RATE / class_count)
        targets = ClassTarget(smoothed, sample.is_labeled.astype(np.float32))
        return cls((counts / counts.sum()).astype(np.float32)), targets

    def predict_logits(self, batch: FeatureBatch) -> Floats:
        """Return each predictor's logits, with shape (predictors, classes, rows)."""
        return np.array([predict(batch) for predict in self.predictors])

    def __call__(self, batch: FeatureBatch) -> "ClassDistribution":
        logits = np.tensordot(self.weights, self.predict_logits(batch), 1) + self.bias
        probabilities = softmax(LOGIT_SCALES[:, None, None] * logits)
        if self.label_shift_weights is not None:
            shifted = probabilities[..., batch.is_outside] * self.label_shift_weights[:, None]
            probabilities[..., batch.is_outside] = shifted / shifted.sum(axis=1, keepdims=True)
        return ClassDistribution(self, probabilities)

    def fit_label_shift(self, sample: TrainingSample) -> "ClassLabelModel":
        if not len(rows := np.flatnonzero(sample.is_outside & sample.has_true_label)):
            return self
        probabilities = self(sample).probabilities
        mean_probabilities = probabilities[:, sample.is_labeled].mean(axis=1)
        weights = estimate_label_shift(
            sample.true_label[rows].astype(int),
            probabilities[:, rows],
            mean_probabilities,
            self.class_frequencies,
        )
        return replace(self, label_shift_weights=weights)

    def get_predictability(self, labels: Floats) -> Floats:
        return 1 - 0.97 * np.maximum(1 - self.recall[labels.astype(np.intp)] / MIN_PREDICTABLE_RECALL, 0) ** 2

    def with_shape_weights(self, shape_weights: Floats) -> "ClassLabelModel":
        return replace(self, shape_weights=shape_weights)

    def transform_targets(self, targets: ClassTarget) -> ClassTarget:
        return targets

    def transform_predictions(self, predictions: Floats) -> Floats:
        new_class_count = len(self.class_frequencies) - len(predictions)  # verdicts may have added classes
        padded = np.pad(predictions, [(0, new_class_count), (0, 0)])
        logits = np.log(padded + PROBABILITY_FLOOR / len(predictions))
        return (logits - logits.mean(axis=0)).astype(np.float32)

    def inverse_transform_outputs(self, outputs: Floats) -> Floats:
        return softmax(outputs, axis=0)

    def refit_transform(self, sample: TrainingSample, targets: ClassTarget) -> "ClassLabelModel":
        return self

    def fit_ensemble(
        self, sample: TrainingSample, targets: ClassTarget, predictors: Sequence[Predictor]
    ) -> "ClassLabelModel":
        model = replace(self, predictors=tuple(predictors), shape_weights=np.array([0, 1, 0], np.float32))
        logits = model.predict_logits(sample)
        weights, bias = fit_stacking_weights(logits, build_channels(targets, sample), targets.row_weights)
        probabilities = softmax(np.tensordot(weights, logits, 1) + bias, axis=0)
        # A fraction of the other classes: a tie between two of many does not make the rest plausible.
        other_count = max(len(probabilities) - 1, 1)
        plausible_counts = (probabilities > (1 - CONFIDENT_PROBABILITY) / other_count).sum(axis=0)
        ambiguity = float((plausible_counts - 1).mean() / other_count)
        memberships = targets.likelihood * (probabilities + np.float32(1e-20))  # P(t | x, g), once normalized
        memberships *= targets.row_weights / memberships.sum(axis=0)
        recall = (memberships * probabilities).sum(axis=1) / (memberships.sum(axis=1) + np.float32(1e-6))
        return replace(model, weights=weights, bias=bias, recall=recall, ambiguity=ambiguity)


@dataclass(frozen=True, eq=False)
class ClassDistribution:
    """A `LabelDistribution` over classes."""

    model: ClassLabelModel
    probabilities_by_shape: Floats  # (shapes, classes, rows)
    rounding_step: float = 1.0

    @cached_property
    def probabilities(self) -> Floats:
        """`p(t | x)`, with shape (classes, rows)."""
        return np.tensordot(self.model.shape_weights, self.probabilities_by_shape, 1)

    @cached_property
    def point_estimate(self) -> Floats:
        return self.probabilities.argmax(axis=0).astype(float)

    def with_model(self, model: ClassLabelModel) -> "ClassDistribution":
        return replace(self, model=model)

    def tabulate(self, likelihood: Likelihood) -> Floats:
        """Return `c(g | t)` for every class `t`, with shape (classes, rows)."""
        return likelihood.evaluate(np.arange(self.probabilities_by_shape.shape[1], dtype=float)[:, None])

    def integrate_by_shape(self, likelihood: Likelihood) -> Floats:
        return np.einsum("skn,kn->sn", self.probabilities_by_shape, self.tabulate(likelihood))

    def integrate(self, likelihood: Likelihood) -> Floats:
        return np.einsum("kn,kn->n", self.probabilities, self.tabulate(likelihood))

    def compute_marginal(self, labels: Floats) -> Floats:
        return self.model.class_frequencies[labels.astype(np.intp)]

    def compute_error_cell_width(self, labels: Floats) -> Floats:
        return np.ones(len(labels), np.float32)

    compute_cell_width = compute_error_cell_width

    def compute_posterior_ratio(self, components: MixtureComponents) -> Floats:
        """Return `P(t | x, g) / p(t | x) = sum_k P(k | x, g) c_k(g | t) / m_k`: shape (classes, rows)."""
        weights = components.responsibilities / components.marginal_likelihoods
        return _mix_channels(components.likelihoods, weights, len(self.probabilities))

    def suggest_labels(self, components: MixtureComponents, given: Floats) -> Suggestion:
        return suggest_other_class(self.probabilities * self.compute_posterior_ratio(components), given)

    def invert_change(self, likelihood: Likelihood, given: Floats, rows: Ints) -> Floats:
        posterior = (self.probabilities[:, rows] + np.float32(1e-30)) * self.tabulate(likelihood.take(rows))
        posterior[given[rows].astype(np.intp), np.arange(len(rows))] = 0
        return np.where(posterior.any(axis=0), posterior.argmax(axis=0), np.nan)

    def compute_soft_targets(self, components: MixtureComponents, sample: TrainingSample) -> ClassTarget:
        likelihood, has_true_label = self.compute_posterior_ratio(components), sample.has_true_label
        likelihood /= likelihood.max(axis=0) + np.float32(1e-30)
        likelihood[:, has_true_label] = (
            np.arange(len(likelihood))[:, None] == sample.true_label[has_true_label]
        )
        row_weights = np.where(has_true_label, sample.confidence, sample.is_labeled).astype(np.float32)
        if (shift_weights := self.model.label_shift_weights) is not None:  # importance weighting undoes it
            row_weights[sample.is_outside] /= shift_weights[sample.label[sample.is_outside].astype(int)]
        likelihood += np.float32(TARGET_FLOOR / len(likelihood))
        return PosteriorClassTarget(likelihood, row_weights, components=components)


def suggest_other_class(posterior: Floats, given: Floats) -> Suggestion:
    """Return the most probable class other than `given`, from `P(t | x, g)` of shape (classes, rows).

    The gain is that class's probability minus the given class's.
    """
    is_given = np.arange(len(posterior))[:, None] == given
    others = np.where(is_given, -1, posterior)
    gain = others.max(axis=0) - (posterior * is_given).sum(axis=0)
    return Suggestion(others.argmax(axis=0).astype(float), gain)


def _mix_channels(likelihoods: Sequence[Likelihood], weights: Floats, class_count: int) -> Floats:
    """Return `sum_k weights[k] c_k(g | t)` for every class `t`, with shape (classes, rows)."""
    classes = np.arange(class_count, dtype=float)[:, None]
    mixture = np.zeros((class_count, weights.shape[1]), np.float32)
    for weight, likelihood in zip(weights.astype(np.float32), likelihoods, strict=True):
        mixture += weight * likelihood.evaluate(classes)
    return mixture


def build_channels(targets: ClassTarget, sample: TrainingSample) -> Channels:
    """Split `targets` into the channels with and without noise. A trusted label is the same in both."""
    class_count = targets.output_count
    if not isinstance(targets, PosteriorClassTarget):
        systematic = targets.likelihood / targets.likelihood.sum(axis=0)
        return Channels(systematic, np.full_like(systematic, 1 / class_count))
    components = targets.components
    likelihoods, systematic_count = components.likelihoods, len(components.systematic_priors)
    noise_weights = np.tile(components.noise_rates[:, None] / components.noise_rates.sum(), len(sample))
    systematic = _mix_channels(likelihoods[:systematic_count], components.systematic_priors, class_count)
    noise = _mix_channels(likelihoods[systematic_count:], noise_weights, class_count)
    floor = np.float32(TARGET_FLOOR / class_count)
    return Channels(
        *(np.where(sample.has_true_label, targets.likelihood, each + floor) for each in (systematic, noise))
    )
