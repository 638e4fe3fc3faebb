"""Stacking of class logits, fitted jointly with the rate of random label noise.

Learners absorb part of the noise as class overlap: their logits shrink, so that their probabilities match the
noisy labels. Only the rows with the most extreme logits (the anchor points) separate the two, because errors
from overlap vanish there and errors from noise do not. So the scale of the logits and the noise rate `a` are
fitted together. The likelihood of a row is

    sum_t softmax(weights @ logits + bias)[t] * ((1 - a) * systematic[t] + a * noise[t])
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from duti.learners.linear_model import minimize_lbfgs
from duti.learners.losses import softmax
from duti.utils.arrays import Floats

WEIGHT_PRIOR_STD, BIAS_PRIOR_STD = 0.45, 0.5
SCALE_PRIOR_MEAN, SCALE_PRIOR_STD = 1.0, 0.6  # of a term that all weights share
# Classes with an empty band between them do not overlap, which raises the mean of that term. The band begins
# to count when every row has the first of these margins, in logits.
SEPARATED_SCALE_INCREASE, SEPARATED_MARGINS = 3.0, (1.5, 2.5)
MIN_SEPARATED_CLASS_ROWS = 50  # a smaller class often has no row near a boundary by chance
# A beta prior on `a`. Where no row is confident the likelihood is flat in `a`, and this keeps the rate low.
NOISY_PSEUDOCOUNT, CLEAN_PSEUDOCOUNT = 1.0, 10.0
INITIAL_NOISE_RATE = 0.2  # the search starts high, because the gradient in the log odds vanishes near 0
MAX_STEPS, TOLERANCE = 30, 1e-5


class Channels(NamedTuple):
    """`c(g | t)` of each row's observed label `g`, with shape (classes, rows)."""

    systematic: Floats  # without random label noise: no change, or the patterns
    noise: Floats  # given that random label noise affected the row


def fit_stacking_weights(logits: Floats, channels: Channels, row_weights: Floats) -> tuple[Floats, Floats]:
    """Return the MAP stacking weights and class biases for `logits` of shape (predictors, classes, rows).

    For well separated classes, sharp logits with more noise fit as well as soft ones. The prior then prefers
    the sharp ones.
    """
    predictor_count, class_count, row_count = logits.shape
    # The first covariate is the mean of the predictors, so that its weight scales them all.
    covariates = np.concatenate([logits.mean(axis=0, keepdims=True), logits])
    covariates = (covariates - covariates.mean(axis=1, keepdims=True)).reshape(predictor_count + 1, -1)
    # `theta` holds the shared scale, the weights, the biases and the log odds of `a`.
    sizes = [1, predictor_count, class_count, 1]
    separation = _measure_separation(np.median(logits, axis=0), channels)
    scale_mean = SCALE_PRIOR_MEAN + SEPARATED_SCALE_INCREASE * separation
    means = [scale_mean, 1 / predictor_count, 0, logit(INITIAL_NOISE_RATE)]
    stds = [SCALE_PRIOR_STD, WEIGHT_PRIOR_STD, BIAS_PRIOR_STD, np.inf]
    prior_mean, precision = np.repeat(means, sizes).astype(np.float32), np.repeat(stds, sizes) ** -2.0
    noise_effect, pseudocount = channels.noise - channels.systematic, NOISY_PSEUDOCOUNT + CLEAN_PSEUDOCOUNT

    def compute_objective(theta: Floats) -> tuple[float, Floats]:
        weights, bias = theta[: predictor_count + 1], theta[predictor_count + 1 : -1, None]
        rate = expit(theta[-1])
        probabilities = softmax((weights @ covariates).reshape(class_count, row_count) + bias, axis=0)
        joint = probabilities * (channels.systematic + rate * noise_effect)
        likelihood = joint.sum(axis=0) + np.float32(1e-20)
        ratio = row_weights / likelihood
        logit_gradient = probabilities * row_weights - joint * ratio
        rate_gradient = -rate * (1 - rate) * (np.einsum("kn,kn->n", probabilities, noise_effect) @ ratio)
        rate_gradient += pseudocount * rate - NOISY_PSEUDOCOUNT
        gradient = np.r_[covariates @ logit_gradient.ravel(), logit_gradient.sum(axis=1), rate_gradient]
        deviation = theta - prior_mean
        rate_penalty = pseudocount * np.logaddexp(0, theta[-1]) - NOISY_PSEUDOCOUNT * theta[-1]
        value = precision @ deviation**2 / 2 + rate_penalty - np.log(likelihood) @ row_weights
        return float(value), (gradient + precision * deviation).astype(np.float32)

    curvature = float(row_weights.sum()) * np.repeat([0.1, 0.1, 0.1 / class_count, 0.02], sizes) + precision
    curvature[-1] += NOISY_PSEUDOCOUNT
    theta = minimize_lbfgs(
        compute_objective, prior_mean, (1 / curvature).astype(np.float32), MAX_STEPS, TOLERANCE
    )
    return theta[1 : predictor_count + 1] + theta[0] / predictor_count, theta[predictor_count + 1 : -1, None]


def _measure_separation(logits: Floats, channels: Channels) -> float:
    """Return 0 if any row lies near a decision boundary, up to 1 if all are far from it.

    A row's margin is the gap between its two largest logits. Every class must be predicted for most of its
    rows, since always predicting a frequent class gives wide margins too.
    """
    labels = channels.systematic.argmax(axis=0)
    right_counts = np.bincount(labels, labels == logits.argmax(axis=0))
    min_counts = np.maximum(np.bincount(labels) / 2, MIN_SEPARATED_CLASS_ROWS)
    if len(logits) < 2 or (right_counts < min_counts).any():
        return 0.0
    second, first = np.partition(logits, -2, axis=0)[-2:]
    return float(np.interp((first - second).min(), SEPARATED_MARGINS, (0, 1)))
