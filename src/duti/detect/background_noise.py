"""Background noise: random label noise that affects any row at a low rate.

The given labels show only how many labels *look* like noise. Some of those are benign outliers, which are
right but beyond the label model, and some errors look right. Only the priors and the trusted rows separate
these rates, so their posterior is computed on a grid:

    a   the apparent noise rate
    z   the log odds that an apparent noise label is an error
    v   the rate of undetectable errors, or else of wrong verdicts

    P(a, z, v | data)  ~  prior(a, z) prior(v) L_given(a)^tempering L_verified(a, z, v) L_outside(a, z)

`L_given` is a profile likelihood: at each `a`, EM fits the weights of the label model's shapes and of the
noise changes. `L_outside` is summed over the rate of wrong labels among the outside rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from duti.data.features.batch import TrainingSample
from duti.detect.changes.additive_noise import GrossError, UniformNoise
from duti.detect.changes.base import Change
from duti.detect.changes.confusion import ClassConfusion
from duti.detect.changes.conversion import Conversion
from duti.detect.changes.random_label import ShuffledLabel, UniformClass
from duti.detect.label_models.base import LabelDistribution, LabelModel
from duti.detect.label_models.classification import ClassLabelModel
from duti.detect.likelihood import Likelihood
from duti.detect.priors import PRIORS
from duti.findings.error_count import OUTSIDE_WEIGHT
from duti.utils.arrays import Floats, Ints, Mask

APPARENT_RATE_GRID = np.geomspace(4e-4, 0.7, 26).astype(np.float32)  # a
ERROR_LOG_ODDS_GRID = np.linspace(-4.5, 4.5, 9)  # z
SECONDARY_RATE_GRID = np.geomspace(5e-4, 0.9, 9)  # v, and the error rate of the outside rows
# Undetectable errors and wrong verdicts explain the same verified rows, so each node of `v` has one of them.
VERDICT_ERROR_NODES = slice(3, 7)  # of `SECONDARY_RATE_GRID`: 1% to 14%
UNDETECTABLE_RATES = np.r_[SECONDARY_RATE_GRID, 0 * SECONDARY_RATE_GRID[VERDICT_ERROR_NODES]]
VERDICT_ERROR_RATES = np.r_[0 * SECONDARY_RATE_GRID, SECONDARY_RATE_GRID[VERDICT_ERROR_NODES]]
MIN_NOISE_RESIDUALS = 2.5  # the smallest additive noise, in typical residuals
MAX_NOISE_SPREADS = 5.0  # the largest, in spreads of the label
TYPO_FACTORS = (10.0, 100.0, 1000.0, 0.1, 0.01, 0.001, -1.0)  # a misplaced decimal point, or a wrong sign
MAX_CONFUSION_CLASSES = 40  # more classes have too many pairs to estimate
EM_ITERATIONS, MAX_SQUAREM_STEP = 4, 40
GRID_STRIDE = 3  # EM runs to convergence at one in this many apparent rates
SHAPE_PSEUDOCOUNT = 3.0  # rows of prior that keep the shape weights near their defaults
MAX_SHAPE_WEIGHT_RATIO = 5.0  # to the default weight: a wide shape must not absorb the noise
NOISE_PSEUDOCOUNT = 0.3  # rows of prior per noise change
MIN_NOISE_RATE = 1e-4  # a rarer change is dropped from the fitted model, unless it has no benign log odds
# For classes, these replace the priors of random label noise in `PRIORS`. Wrong classes are common, and
# stacking calibrates the logits, so few right labels look like noise.
CLASS_NOISE_RATE_MEDIAN, CLASS_NOISE_RATE_SIGMA, CLASS_OUTLIER_BOUNDS = 0.03, 1.7, (0.001, 0.01)
# Trusted rows show directly whether unexpected labels are errors, so that assumption is needed less as they
# accumulate. At this count, the priors are the geometric mean of those above and those in `PRIORS`.
CLASS_PRIOR_ROWS = 20
QUANTILE_LEVELS = np.linspace(0.005, 0.995, 100)


@dataclass(frozen=True, eq=False)
class BackgroundNoise:
    """Posterior summaries of the noise rates."""

    changes: tuple[Change, ...]
    apparent_rates: Floats  # of each change, benign outliers included
    error_fractions: Floats  # the fraction of each apparent rate that is real error
    undetectable_rate: float  # of errors that give a plausible label
    trusted_error_rate: float  # of wrong labels among the outside rows
    verdict_error_rate: float  # of verified rows whose trusted label is arbitrary
    errors_only_probability: float  # that the verified rows were selected for being wrong
    relative_rate_quantiles: Floats  # of the total error rate over its mean, at `QUANTILE_LEVELS`


def build_noise_changes(
    label_model: LabelModel, sample: TrainingSample, prediction: LabelDistribution
) -> tuple[Change, ...]:
    """Return the changes that background noise is a mixture of."""
    if label_model.scales is None:
        class_count = len(sample.classes)
        if isinstance(label_model, ClassLabelModel) and label_model.confusion is not None:
            return (
                ShuffledLabel(),
                UniformClass(class_count),
                ClassConfusion.from_rates(label_model.confusion),
            )
        has_confusion = 2 < class_count <= MAX_CONFUSION_CLASSES
        confusion = [ClassConfusion.from_prediction(sample, prediction)] if has_confusion else []
        return ShuffledLabel(), UniformClass(class_count), *confusion
    residual, spread = label_model.scales
    edges = np.geomspace(min(MIN_NOISE_RESIDUALS * residual, spread), MAX_NOISE_SPREADS * spread, 5)
    additive = [
        UniformNoise(*sorted(sign * edges[index : index + 2]))
        for index in range(len(edges) - 1)
        for sign in (1, -1)
    ]
    return GrossError(spread), *additive, *map(Conversion, TYPO_FACTORS)


def compute_altered_fractions(likelihoods: Sequence[Likelihood], sample: TrainingSample) -> Floats:
    """Return the fraction of labels that each change would alter if it affected every row."""
    if not len(sample.classes):
        return np.ones(len(likelihoods))
    rows = np.flatnonzero(sample.is_labeled)
    labels, weights = sample.label[rows], sample.weight[rows]
    altered = [(1 - likelihood.take(rows).evaluate(labels)) @ weights for likelihood in likelihoods]
    return np.maximum(altered, 1e-9) / weights.sum()


class TrustedLikelihoods(NamedTuple):
    """The evidence of the trusted rows. A verified row's likelihood is `P(verdict | x, g)`."""

    verified_rows: Ints
    outside_rows: Ints
    confidence: Floats  # (sample rows,)
    without_noise: Floats  # (verified rows,)
    with_noise: Floats  # (changes, verified rows)
    with_undetectable_error: Floats  # (verified rows,)
    with_outside_error: Floats  # (outside rows,): the likelihood of a trusted label that is itself wrong
    is_wrong: Mask  # (verified rows,)
    # Fractions of all labels:
    pattern_altered_fraction: float  # that the patterns make wrong
    undetectable_altered_fraction: float  # that undetectable errors would, if they affected every row
    resampling_altered_fraction: float  # that differ from a draw of p(t | x); no noise change alters fewer
    with_verdict_error: Floats  # (verified rows,): the likelihood of a wrong verdict


class LogEvidence(NamedTuple):
    """Log marginal likelihoods of the three kinds of data, each conditional on the earlier ones."""

    given: float  # tempered
    verified: float
    outside: float


def fit_background_noise(
    changes: tuple[Change, ...],
    noise_likelihoods: Floats,
    altered_fractions: Floats,
    shape_likelihoods: Floats,
    label_model: LabelModel,
    row_weights: Floats,
    tempering: float,
    unfamiliarity: Floats,
    trusted: TrustedLikelihoods,
) -> tuple[BackgroundNoise, Floats, LogEvidence]:
    """Return the posterior noise rates, the label model's shape weights, and the log evidence.

    `noise_likelihoods` (changes, rows) holds each label's marginal likelihood under each noise change, and
    `shape_likelihoods` (shapes, rows) under each shape without noise.
    """
    # The given labels. Each row is scaled to a maximum of 1, so that float32 does not underflow.
    likelihoods, shape_count = np.vstack([shape_likelihoods, noise_likelihoods]), len(shape_likelihoods)
    row_scale = likelihoods.max(axis=0)
    likelihoods = (likelihoods / row_scale).astype(np.float32) + np.float32(1e-12)
    weights, log_given = _fit_profile_likelihood(likelihoods, row_weights, label_model.default_shape_weights)
    log_given = tempering * (log_given + row_weights @ np.log(row_scale))
    noise_weights = weights[:, shape_count:]  # (a, changes)

    # Halved, because a single right label resembles a change more often than a whole region does.
    benign_log_odds = np.array([change.benign_log_odds for change in changes]) / 2
    error_fractions = expit(ERROR_LOG_ODDS_GRID[:, None] - benign_log_odds)  # (z, changes)
    error_rates = noise_weights @ error_fractions.T  # (a, z)
    trusted_count = len(trusted.verified_rows) + OUTSIDE_WEIGHT * len(trusted.outside_rows)
    log_prior = _compute_grid_log_prior(noise_weights, altered_fractions, label_model, trusted_count)
    log_posterior = log_given[:, None] + log_prior - _compute_logsumexp(log_prior)

    def compute_responsibilities(rows: Ints) -> tuple[Floats, Floats]:
        """Return the noise changes' responsibilities (a, changes, rows) and the scaled total (a, rows)."""
        total = weights @ likelihoods[:, rows]
        familiar = likelihoods[shape_count:, rows] * (1 - unfamiliarity[rows])
        return noise_weights[:, :, None] * familiar / total[:, None], total

    # The verified rows.
    responsibilities, _ = compute_responsibilities(trusted.verified_rows)
    verified = (  # (a, z, rows)
        error_fractions @ (responsibilities * trusted.with_noise)
        + (1 - error_fractions @ responsibilities) * trusted.without_noise
    )
    confidence = trusted.confidence[trusted.verified_rows]
    log_verified = _compute_verified_log_joint(verified, trusted, confidence)
    errors_only_log_odds = _compute_errors_only_log_odds(
        noise_weights, error_fractions, altered_fractions, trusted
    )
    log_verified += np.logaddexp(0, errors_only_log_odds)

    # The outside rows. They have no label errors but their own, so the error part of the mixture is removed.
    responsibilities, total = compute_responsibilities(trusted.outside_rows)
    outside = (
        (1 - error_fractions @ responsibilities)
        * (total * row_scale[trusted.outside_rows])[:, None]
        / (1 - error_rates[..., None])
    )
    confidence = trusted.confidence[trusted.outside_rows]
    log_outside = _compute_log_likelihood_grid(outside, trusted.with_outside_error, confidence)
    log_outside += _compute_rate_log_prior(
        PRIORS.trusted_error_rate_median, PRIORS.trusted_error_rate_sigma, 0
    )[:, None, None]

    log_joint = log_posterior + log_verified + np.logaddexp.reduce(log_outside)  # (v, a, z)
    log_totals = [
        _compute_logsumexp(logs) for logs in (log_posterior, log_posterior + log_verified, log_joint)
    ]
    evidence = LogEvidence(*np.diff(log_totals, prepend=0))

    # Posterior means and quantiles.
    joint = softmax(log_joint)
    rate_posterior = joint.sum(axis=0)  # (a, z)
    mean_weights = rate_posterior.sum(axis=1) @ weights
    shape_weights, apparent_rates = mean_weights[:shape_count], mean_weights[shape_count:]
    mean_error_rates = np.einsum("az,ac,zc->c", rate_posterior, noise_weights, error_fractions)
    trusted_error_rate = SECONDARY_RATE_GRID @ (softmax(log_outside, axis=0) * rate_posterior).sum(
        axis=(1, 2)
    )
    undetectable_rates = UNDETECTABLE_RATES[:, None, None] * trusted.undetectable_altered_fraction
    total_rates = (error_rates + undetectable_rates).ravel()
    quantiles = np.quantile(total_rates, QUANTILE_LEVELS, weights=joint.ravel(), method="inverted_cdf")
    is_kept = (apparent_rates > MIN_NOISE_RATE) | (benign_log_odds == 0)
    noise = BackgroundNoise(
        changes=tuple(change for change, keep in zip(changes, is_kept, strict=True) if keep),
        apparent_rates=apparent_rates[is_kept],
        error_fractions=(mean_error_rates / apparent_rates)[is_kept],
        undetectable_rate=float(UNDETECTABLE_RATES @ joint.sum(axis=(1, 2))),
        verdict_error_rate=float(VERDICT_ERROR_RATES @ joint.sum(axis=(1, 2))),
        trusted_error_rate=float(trusted_error_rate),
        errors_only_probability=float((joint * expit(errors_only_log_odds)).sum()),
        relative_rate_quantiles=quantiles / (total_rates @ joint.ravel()),
    )
    return noise, (shape_weights / shape_weights.sum()).astype(np.float32), evidence


def _compute_grid_log_prior(
    noise_weights: Floats, altered_fractions: Floats, label_model: LabelModel, trusted_count: float
) -> Floats:
    """Return the unnormalized log prior of (a, z), from the rates of errors and of benign outliers.

    The priors are on altered labels, since a shuffle can affect much of a rare class yet alter few labels.
    """
    is_classification = label_model.scales is None
    class_weight = is_classification * CLASS_PRIOR_ROWS / (CLASS_PRIOR_ROWS + trusted_count)
    general = np.array([PRIORS.noise_rate_median, PRIORS.noise_rate_sigma, *PRIORS.benign_outlier_bounds])
    for_classes = np.array([CLASS_NOISE_RATE_MEDIAN, CLASS_NOISE_RATE_SIGMA, *CLASS_OUTLIER_BOUNDS])
    median, sigma, *bounds = general * (for_classes / general) ** class_weight
    threshold = float(np.clip(PRIORS.benign_outlier_factor * label_model.ambiguity, *bounds))
    apparent_rate = (noise_weights @ altered_fractions)[:, None]
    error_rate = apparent_rate * expit(ERROR_LOG_ODDS_GRID)
    outlier_rate = np.maximum(apparent_rate - error_rate, threshold)
    error_prior = _compute_log_normal_prior(error_rate, median, sigma, PRIORS.flat_rate_weight)
    return error_prior + _compute_log_normal_prior(outlier_rate, threshold, PRIORS.benign_outlier_sigma, 0)


def _compute_errors_only_log_odds(
    noise_weights: Floats, error_fractions: Floats, altered_fractions: Floats, trusted: TrustedLikelihoods
) -> Floats:
    """Return the log odds (v, a, z) that the verified rows were selected for being wrong.

    Under that selection, each wrong row's likelihood is divided by the table's fraction of wrong labels.
    """
    altered_fractions = np.maximum(altered_fractions, trusted.resampling_altered_fraction)
    wrong_fraction = (
        trusted.pattern_altered_fraction
        + noise_weights @ (error_fractions * altered_fractions).T
        + UNDETECTABLE_RATES[:, None, None] * trusted.undetectable_altered_fraction
        + VERDICT_ERROR_RATES[:, None, None]  # a wrong verdict gets its row selected too
    )
    right_count, wrong_count = np.bincount(trusted.is_wrong, trusted.confidence[trusted.verified_rows], 2)
    return (
        PRIORS.errors_only_log_odds
        + PRIORS.errors_only_correct_row_log_odds * right_count
        - wrong_count * np.log(np.minimum(wrong_fraction, 1))
    )


def _compute_verified_log_joint(
    likelihoods: Floats, trusted: TrustedLikelihoods, confidence: Floats
) -> Floats:
    """Return `log(prior(v) L_verified)`, with shape (v, a, z), from `likelihoods` (a, z, rows) at `v = 0`."""
    undetectable_log_prior = _compute_rate_log_prior(
        PRIORS.undetectable_rate_median, PRIORS.undetectable_rate_sigma, PRIORS.flat_rate_weight
    )
    verdict_log_prior = _compute_rate_log_prior(
        PRIORS.trusted_error_rate_median, PRIORS.trusted_error_rate_sigma, 0
    )[VERDICT_ERROR_NODES]
    log_prior = np.r_[undetectable_log_prior + np.log1p(-np.exp(verdict_log_prior).sum()), verdict_log_prior]
    verdict_rates = SECONDARY_RATE_GRID[VERDICT_ERROR_NODES]
    grids = [
        _compute_log_likelihood_grid(likelihoods, trusted.with_undetectable_error, confidence),
        _compute_log_likelihood_grid(likelihoods, trusted.with_verdict_error, confidence, verdict_rates),
    ]
    return np.concatenate(grids) + log_prior[:, None, None]


def _compute_log_likelihood_grid(
    primary: Floats, secondary: Floats, confidence: Floats, rates: Floats = SECONDARY_RATE_GRID
) -> Floats:
    """Return `sum_i confidence_i log((1 - v) primary_i + v secondary_i)`, with shape (v, a, z).

    `primary` has shape (a, z, rows) and `secondary` (rows,). `v` runs over `rates`.
    """
    if not len(confidence):
        return np.zeros((len(rates), *primary.shape[:2]))
    row_scale = np.maximum(primary.max(axis=(0, 1)), secondary) + 1e-300
    primary, secondary = ((values / row_scale + 1e-30).astype(np.float32) for values in (primary, secondary))
    log_likelihoods = [
        np.log((1 - rate) * primary + rate * secondary) @ confidence.astype(np.float32)
        for rate in rates.astype(np.float32)
    ]
    return np.array(log_likelihoods, float) + np.log(row_scale) @ confidence


def _fit_profile_likelihood(
    likelihoods: Floats, row_weights: Floats, default_shape_weights: Floats
) -> tuple[Floats, Floats]:
    """Return the MAP mixture weights (a, components) and their penalized log likelihood (a,), by EM.

    `likelihoods` (components, rows) lists the shapes, then the noise changes, whose weights sum to `a`.
    """
    shape_count, max_shape_weights = (
        len(default_shape_weights),
        MAX_SHAPE_WEIGHT_RATIO * default_shape_weights,
    )
    pseudocounts = np.append(
        SHAPE_PSEUDOCOUNT * default_shape_weights, np.full(len(likelihoods) - shape_count, NOISE_PSEUDOCOUNT)
    ).astype(np.float32)

    def normalize(counts: Floats, rates: Floats) -> Floats:
        shapes, noise = counts[:, :shape_count], counts[:, shape_count:]
        shapes = np.minimum(shapes, max_shape_weights * shapes.sum(1, keepdims=True))
        shape_weights = (1 - rates) * shapes / shapes.sum(1, keepdims=True)
        return np.hstack([shape_weights, rates * noise / noise.sum(1, keepdims=True)])

    def run_em_step(weights: Floats, rates: Floats) -> Floats:
        expected_counts = weights * (likelihoods @ (row_weights / (weights @ likelihoods)).T).T
        return normalize(expected_counts + pseudocounts, rates)

    # Adjacent rates have similar weights, so EM runs on a coarse grid, and then one step on the full grid.
    all_rates = APPARENT_RATE_GRID[:, None]
    prior_weights = normalize(np.tile(pseudocounts, (len(all_rates), 1)), all_rates)
    coarse = slice(GRID_STRIDE // 2, None, GRID_STRIDE)
    weights, rates = prior_weights[coarse], all_rates[coarse]
    # SQUAREM extrapolation of the log weights: the shapes overlap so much that EM takes hundreds of steps.
    for _ in range(EM_ITERATIONS):
        first = run_em_step(weights, rates)
        second = run_em_step(first, rates)
        velocity = np.log(first / weights)
        acceleration = np.log(second / first) - velocity
        velocity_norm, acceleration_norm = (
            (weights * vector**2).sum(axis=1, keepdims=True) for vector in (velocity, acceleration)
        )
        step = np.sqrt(velocity_norm / (acceleration_norm + np.float32(1e-20))).clip(1, MAX_SQUAREM_STEP)
        extrapolated = weights * np.exp((2 * step * velocity + step**2 * acceleration).clip(-2, 2))
        weights = run_em_step(normalize(extrapolated, rates), rates)
    weights = normalize(np.repeat(weights, GRID_STRIDE, axis=0)[: len(all_rates)], all_rates)
    weights = run_em_step(weights, all_rates)
    log_likelihood = np.log(weights @ likelihoods).astype(float) @ row_weights
    return weights, log_likelihood + np.log(weights / prior_weights) @ pseudocounts


def _compute_logsumexp(values: Floats) -> float:
    """Return `log(sum(exp(values)))`. On grids this small, SciPy's version is dominated by its overhead."""
    return float(values.max() + np.log(np.exp(values - values.max()).sum()))


def _compute_log_normal_prior(rates: Floats, median: float, sigma: float, flat_weight: float) -> Floats:
    """Return the unnormalized log density of `log(rates)`: a normal mixed with a flat component."""
    normal = np.exp(-0.5 * (np.log(rates / median) / sigma) ** 2)
    return np.log((1 - flat_weight) * normal + flat_weight / 2 + 1e-12)


def _compute_rate_log_prior(median: float, sigma: float, flat_weight: float) -> Floats:
    """Return the normalized log prior on `SECONDARY_RATE_GRID`."""
    log_prior = _compute_log_normal_prior(SECONDARY_RATE_GRID, median, sigma, flat_weight)
    log_prior[0] += np.log(3)  # the first grid point represents all smaller rates too
    return log_prior - _compute_logsumexp(log_prior)
