"""The label model for images, whose classes are usually separate clusters of a vision model's vectors.

A discriminative learner absorbs errors that are frequent between two classes: it predicts 60% for one and 40%
for the other, and then neither label looks wrong. A generative model of the vectors cannot, since it also has
to explain where they lie. This one is a Gaussian mixture with label noise (Lawrence and Schölkopf, 2001):

    p(x, g) = sum_t p(t) Normal(x; mu_t, S) c(g | t)
    c(g | t) = (1 - r_t) systematic(g | t) + M[t, g]        r_t = sum_g M[t, g], and M[t, t] = 0

`systematic` is no change or the patterns. EM fits the mixture and the confusion rates `M`, out of fold.
"""

from dataclasses import replace

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.label_models.classification import TARGET_FLOOR, ClassLabelModel, build_channels
from duti.detect.priors import PRIORS
from duti.detect.scoring import ModelFit, fit_noise_model
from duti.learners.crossfitted.kernel_softmax import encode_given_labels
from duti.learners.crossfitted.linear import MAX_SOFTMAX_CLASSES, BasisModel
from duti.learners.linear_model import ClassTarget
from duti.learners.losses import softmax
from duti.utils.arrays import Floats

EM_STEPS, CONFUSION_STEPS = 3, 10
COVARIANCE_SHRINKAGE = 0.4  # wrong labels inflate the covariance along the directions between the classes
INITIAL_CONFUSION_RATE = 0.2
# The mixture's mean confidence. Below it the clusters overlap, and EM would take the overlap for errors.
MIN_SEPARATION = 0.95
# In nats per given label. Learners that absorb the errors predict the given labels slightly better.
MAX_LIKELIHOOD_LOSS = 0.05


def refit_with_clusters(fit: ModelFit, linear: BasisModel, kernel: BasisModel) -> ModelFit | None:
    """Return `fit` with the mixture in its label model, and with the mixture's confusion rates as noise.

    Return None unless the rows are images whose classes are separate clusters, and the new fit explains the
    labels about as well as `fit`. `linear` and `kernel` are the fast learners of `fit`.
    """
    sample, label_model, class_count = fit.sample, fit.model.label_model, len(fit.sample.classes)
    has_images = any(column.is_image for column in sample.columns.values())
    if not (has_images and isinstance(label_model, ClassLabelModel) and class_count <= MAX_SOFTMAX_CLASSES):
        return None
    assert isinstance(fit.soft_targets, ClassTarget)
    row_weights = fit.soft_targets.row_weights
    systematic = build_channels(fit.soft_targets, sample).systematic
    labels = systematic.argmax(axis=0)
    for _ in range(EM_STEPS):
        mixture = linear.fit_discriminants(sample, class_count, labels, row_weights, COVARIANCE_SHRINKAGE)
        probabilities = softmax(mixture(sample), axis=0) + np.float32(1e-20)
        confusion, channel = _fit_confusion(probabilities, systematic, sample)
        labels = (probabilities * channel).argmax(axis=0)
    if np.average(probabilities.max(axis=0), weights=row_weights) < MIN_SEPARATION:
        return None

    # The mixture is overconfident, so stacking calibrates it. The other learners resolve ambiguous images.
    posterior = probabilities * channel / (probabilities * channel).sum(axis=0)
    kernel = kernel.tune(sample, ClassTarget(posterior + np.float32(TARGET_FLOOR / class_count), row_weights))
    slow_predictors = [each for each in label_model.predictors if not isinstance(each, BasisModel)]
    ensemble = label_model.fit_ensemble(
        sample, ClassTarget(channel, row_weights), [mixture, kernel, *slow_predictors]
    )
    cluster_fit = fit_noise_model(replace(ensemble, confusion=confusion), fit.model.patterns, sample)
    tolerance = MAX_LIKELIHOOD_LOSS * PRIORS.compute_tempering(sample) * sample.weight.sum()
    return cluster_fit if cluster_fit.score > fit.score - tolerance else None


def _fit_confusion(
    probabilities: Floats, systematic: Floats, sample: TrainingSample
) -> tuple[Floats, Floats]:
    """Return `M` and `c(g | t)`, with shape (classes, rows), by EM with `probabilities` as `p(t | x)`."""
    class_count, given = len(probabilities), encode_given_labels(sample, len(probabilities))
    is_trusted_class = np.arange(class_count)[:, None] == sample.true_label
    probabilities = np.where(sample.has_true_label, is_trusted_class, probabilities)
    uniform = (1 - np.eye(class_count, dtype=np.float32)) / (class_count - 1)
    confusion, weights = INITIAL_CONFUSION_RATE * uniform, sample.weight
    for _ in range(CONFUSION_STEPS):
        noise = confusion @ given + np.float32(1e-12)
        channel = (1 - confusion.sum(axis=1, keepdims=True)) * systematic + noise
        ratio = probabilities * (weights / (probabilities * channel).sum(axis=0))
        counts, class_sizes = (ratio * noise) @ given.T, (ratio * channel).sum(axis=1, keepdims=True)
        # Each class has a prior of `class_count` rows with uniform noise at the overall rate.
        counts += class_count * uniform * counts.sum() / class_sizes.sum()
        confusion = (counts / (class_sizes + class_count)).astype(np.float32)
    return confusion, np.where(sample.has_true_label, systematic, channel)
