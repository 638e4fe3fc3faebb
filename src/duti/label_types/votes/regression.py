"""The crowd model for regression targets.

On a standardized scale, each item has a true value `t ~ N(0, 1)`, and annotator `a` gives

    g = offset[a] + (1 + slope[a]) t + scale[a] e,        e ~ Student's t

`(offset, slope)` has a zero-mean normal prior whose covariance is learned, and each `scale` is shrunk toward
the crowd's. The model is fitted by variational EM, in three variants whose estimates are averaged:

0. Light tails.
1. Light tails, averaged with the same values reordered by a fit to the votes' ranks.
2. Heavy tails.

A vote's precision for `t` is multiplied by its weight from `discount_dependent_votes`.
Votes cannot reveal a bias that the whole crowd shares. `_remove_shared_bias` estimates it from gold items.
"""

from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import softmax, stdtr

from duti.data.features.batch import TrainingSample
from duti.detect.changes.base import Change
from duti.detect.changes.conversion import Conversion
from duti.detect.changes.random_label import ShuffledLabel
from duti.detect.changes.sentinel import SentinelValue
from duti.label_types.votes.base import Consensus, Votes
from duti.label_types.votes.dependence import discount_dependent_votes
from duti.learners.least_trimmed_squares import MAD_TO_STD
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.rounding import round_significant

EM_ITERATIONS = 15
LIGHT_TAIL_DF, HEAVY_TAIL_DF = 50.0, 1.5  # degrees of freedom of the noise, in fitting
SCORING_DF = 5.0  # degrees of freedom in scoring the votes and the consensus
ALL_VARIANTS = np.ones(3, bool)
MAX_WEIGHTING_VOTES = 50_000  # the variants' weights are estimated on a subsample of about this size
MIN_VARIANT_WEIGHT = 0.02  # a variant with no more weight on the subsample is not fitted to the full table
VARIANCE_PRIOR_VOTES = 30.0  # strong shrinkage, since few votes say little about one annotator's variance
CALIBRATION_PRIOR_ITEMS = 6.0  # the weight of the model's own variance, in gold items
BIAS_PRIOR_STD = 0.4  # of offsets and slopes, in units of the noise scale
MIN_VARIANCE = 1e-4  # on the standardized scale; annotators may agree exactly
CLIP_RANGE_MULTIPLE = 3.0  # votes are clipped this many times their 5%-95% range beyond either end of it
TOLERANCE_STD_FRACTION = 0.5  # `Consensus.tolerance`, in standard deviations of the consensus labels
MIN_GOLD_ITEMS = 5  # to estimate the shared bias
OUTLIER_THRESHOLD = 4.0  # of a vote's standardized leave-one-out residual


class RegressionCrowdModel:
    """A fit of the model above. `predictions` are the items' values as predicted from any features."""

    def __init__(self, votes: Votes, predictions: Floats | None) -> None:
        votes, self._dependent_groups = discount_dependent_votes(votes, None)
        self._votes = votes
        low, high = np.quantile(votes.label, [0.05, 0.95])
        margin = CLIP_RANGE_MULTIPLE * (high - low) or np.inf
        clipped = replace(votes, label=votes.label.clip(low - margin, high + margin))
        values, variance = _average_variants(clipped)
        if predictions is not None:
            # The prediction is a normal prior on the item's value; its variance is estimated by moments.
            has_votes = votes.item_vote_counts > 0
            typical_variance = np.median(variance[has_votes])
            mean_squared_difference = np.mean((values - predictions)[has_votes] ** 2)
            prior_variance = max(mean_squared_difference - typical_variance, typical_variance / 4)
            vote_weight = prior_variance / (prior_variance + variance)
            values, variance = predictions + vote_weight * (values - predictions), vote_weight * variance
        self._item_values, self._variance = values, np.minimum(variance, votes.label.var() + MIN_VARIANCE)

    @cached_property
    def consensus(self) -> Consensus:
        votes, gold_items = self._votes, self._votes.gold_items
        gold = votes.gold[gold_items]
        observed = np.r_[votes.label, gold]
        values = _remove_shared_bias(self._item_values, gold_items, gold).clip(observed.min(), observed.max())
        # Rescale the variance by the actual errors on gold items, which are larger if annotators err alike.
        squared_z_scores = np.minimum((gold - values[gold_items]) ** 2 / self._variance[gold_items], 100)
        scales = np.sqrt(
            self._variance
            * (squared_z_scores.sum() + CALIBRATION_PRIOR_ITEMS)
            / (len(gold_items) + CALIBRATION_PRIOR_ITEMS)
        )
        values[gold_items], scales[gold_items] = gold, 0
        tolerance = round_significant(TOLERANCE_STD_FRACTION * float(values.std()), 2)

        def compute_correct_probability(residuals: Floats, scales: Floats) -> Floats:
            """Return P(a label at `residuals` from the consensus is within `tolerance` of the true value)."""
            bounds = (np.array([[tolerance], [-tolerance]]) * (1 + 1e-9) - residuals) / (scales + 1e-300)
            return np.subtract(*stdtr(SCORING_DF, bounds))

        vote_residuals = votes.label - values[votes.item]
        error_probability = 1 - compute_correct_probability(vote_residuals, scales[votes.item])
        probability = compute_correct_probability(0 * values, scales)
        return Consensus(values, probability, error_probability, tolerance, self._dependent_groups)

    @cached_property
    def _leave_one_out(self) -> tuple[Floats, float]:
        """For each vote, the approximate consensus of its item's other votes; and the residuals' scale."""
        votes = self._votes
        other_counts, values = votes.item_vote_counts[votes.item] - 1, self._item_values[votes.item]
        # The fit is robust, so a vote's influence on the consensus is bounded at two standard deviations.
        influence_bounds = np.outer([-2, 2], np.sqrt(self._variance[votes.item] * other_counts))
        influence = (votes.label - values).clip(*influence_bounds)
        expected = values - influence / np.maximum(other_counts, 1)
        absolute_residuals = np.abs(votes.label - expected)
        scale = max(
            MAD_TO_STD * np.median(absolute_residuals),
            np.quantile(absolute_residuals, 0.8) / 1.5,
            np.sqrt(MIN_VARIANCE) * votes.label.std(),
        )
        return expected, float(scale) or 1.0

    def _compute_density(self, vote_indices: Ints, factor: float = 1.0, offset: float = 0.0) -> Floats:
        """Return each vote's density around `factor * (leave-one-out consensus) + offset`."""
        expected, scale = self._leave_one_out
        location = factor * expected[vote_indices] + offset
        return stats.t.pdf(self._votes.label[vote_indices], SCORING_DF, location, scale * max(abs(factor), 1))

    @cached_property
    def _marginal_density_grid(self) -> tuple[Floats, Floats]:
        """A grid of quantiles of all votes, and a kernel density estimate at each."""
        labels = self._votes.label
        grid = np.quantile(labels, np.linspace(0, 1, 201))
        bandwidth = max(self._leave_one_out[1], labels.std() / 5)
        return grid, stats.t.pdf(grid[:, None], SCORING_DF, grid, bandwidth).mean(axis=1)

    def _compute_marginal_density(self, vote_indices: Ints) -> Floats:
        """Return each vote's density if it is independent of its item."""
        return np.interp(self._votes.label[vote_indices], *self._marginal_density_grid)

    @cached_property
    def _standardized_residuals(self) -> Floats:
        """Each vote's absolute leave-one-out residual, divided by the residuals' scale."""
        expected, scale = self._leave_one_out
        return np.abs(self._votes.label - expected) / scale

    @property
    def surprisal(self) -> Floats:
        return np.log1p(np.minimum(self._standardized_residuals, 2 * OUTLIER_THRESHOLD) ** 2 / SCORING_DF)

    def compute_baseline_likelihood(self, vote_indices: Ints) -> Floats:
        outlier_rate = float(np.mean(self._standardized_residuals > OUTLIER_THRESHOLD))
        return (
            (1 - outlier_rate) * self._compute_density(vote_indices)
            + outlier_rate * self._compute_marginal_density(vote_indices)
            + 1e-300
        )

    def compute_change_likelihoods(self, vote_indices: Ints, sample: TrainingSample) -> dict[Change, Floats]:
        expected, scale = self._leave_one_out
        expected, given = expected[vote_indices], sample.label
        likelihoods: dict[Change, Floats] = {ShuffledLabel(): self._compute_marginal_density(vote_indices)}

        # The sample's mode may be a sentinel if the sample holds most of the votes with that value.
        values, counts = np.unique(given, return_counts=True)
        mode = values[counts.argmax()]
        if (self._votes.label == mode).sum() < 2 * counts.max():
            likelihoods[SentinelValue(float(mode))] = (given == mode) * stats.t.pdf(0, SCORING_DF, 0, scale)

        fitted_offset = round_significant(float(np.median(given - expected)), 2)
        fitted_factor = round_significant(float(given @ expected / (expected @ expected + 1e-300)), 2)
        for factor, offset in ((1.0, fitted_offset), (fitted_factor, 0.0)):
            if factor and (factor, offset) != (1, 0):
                likelihoods[Conversion(factor, offset)] = self._compute_density(vote_indices, factor, offset)
        return likelihoods


def _fit_item_values(votes: Votes, labels: Floats, degrees_of_freedom: float) -> tuple[Floats, Floats]:
    """Fit the model to `labels`, one per vote. Return each item's value and variance, in the same units."""
    center, std = labels.mean(), labels.std() or 1.0
    given, item, annotator = (labels - center) / std, votes.item, votes.annotator
    vote_counts = np.bincount(annotator, minlength=votes.annotator_count)
    # For each vote: its noise precision, `1 + slope`, `g - offset`, and its weight under Student's t.
    precision, gain, shifted = np.ones(len(given)), np.ones(len(given)), given
    robust_weight = np.ones(len(given))
    bias_prior_covariance, crowd_variance = BIAS_PRIOR_STD**2 * np.eye(2), 1.0
    for _ in range(EM_ITERATIONS):
        # The posterior moments of each vote's `t`. The 1 is the precision of the prior.
        item_precision = votes.sum_by_item(votes.weights * precision * gain**2) + 1
        t_mean = (votes.sum_by_item(votes.weights * precision * gain * shifted) / item_precision)[item]
        t_variance = 1 / item_precision[item]
        residual, t_squared = given - t_mean, t_mean**2 + t_variance

        # Each annotator's (offset, slope), by Bayesian linear regression of `g - t` on (1, t).
        moments = votes.sum_by_annotator(
            precision * np.array([t_mean**0, t_mean, t_squared, residual, residual * t_mean - t_variance])
        )
        gram = moments[[[0, 1], [1, 2]]].transpose(2, 0, 1)
        bias_covariance = np.linalg.inv(gram + np.linalg.inv(bias_prior_covariance))
        bias = np.einsum("aij,ja->ai", bias_covariance, moments[3:])
        bias -= np.average(bias, axis=0, weights=vote_counts)  # the crowd as a whole defines the scale of `t`
        prior_scatter = 2 * BIAS_PRIOR_STD**2 * crowd_variance * np.eye(2)
        scatter = bias.T @ bias + bias_covariance.sum(axis=0) + prior_scatter
        bias_prior_covariance = scatter / (votes.annotator_count + 2)
        gain, shifted = 1 + bias[annotator, 1], given - bias[annotator, 0]
        bias_variance = (  # of `offset + slope * t`
            bias_covariance[annotator, 0, 0]
            + 2 * bias_covariance[annotator, 0, 1] * t_mean
            + bias_covariance[annotator, 1, 1] * t_squared
        )

        # Each annotator's noise variance, shrunk toward the geometric mean over the crowd.
        squared_error = (shifted - gain * t_mean) ** 2 + gain**2 * t_variance + bias_variance
        error_sums = votes.sum_by_annotator(robust_weight * squared_error)
        raw_variance = (error_sums + error_sums.sum() / len(given)) / (vote_counts + 1) + MIN_VARIANCE
        crowd_variance = np.exp(np.average(np.log(raw_variance), weights=vote_counts))
        shrunk_sums = error_sums + VARIANCE_PRIOR_VOTES * crowd_variance
        variance = shrunk_sums / (vote_counts + VARIANCE_PRIOR_VOTES) + MIN_VARIANCE
        precision = (degrees_of_freedom + 1) / (degrees_of_freedom * variance[annotator] + squared_error)
        robust_weight = precision * variance[annotator]

    # The final estimate omits the prior on `t`, so it is not shrunk toward the mean.
    precision = votes.weights / (1 / precision + bias_variance)
    item_precision = votes.sum_by_item(precision * gain**2) + MIN_VARIANCE
    values = center + std * votes.sum_by_item(precision * gain * shifted) / item_precision
    return values, std**2 / item_precision


def _fit_variants(votes: Votes, is_requested: Mask = ALL_VARIANTS) -> Floats:
    """Return each variant's values and variances, shape (3, 2, items). Only those requested are valid."""
    fits, has_votes = np.zeros((3, 2, len(votes.gold))), votes.item_vote_counts > 0
    if is_requested[:2].any():
        fits[:2] = _fit_item_values(votes, votes.label, LIGHT_TAIL_DF)
    if is_requested[1]:
        rank_consensus, _ = _fit_item_values(votes, stats.rankdata(votes.label), LIGHT_TAIL_DF)
        ranks = stats.rankdata(rank_consensus[has_votes])
        values = fits[0, 0, has_votes]
        fits[1, 0, has_votes] = (values + np.sort(values)[ranks.astype(int) - 1]) / 2
    if is_requested[2]:
        fits[2] = _fit_item_values(votes, votes.label, HEAVY_TAIL_DF)
    return fits


def _average_variants(votes: Votes) -> Floats:
    """Return the weighted average of the variants' values and variances, shape (2, items)."""
    step = len(votes.item) // MAX_WEIGHTING_VOTES + 1
    subsample = votes.take(votes.item % step == 0)
    if step == 1 or not len(subsample.item):
        fits = _fit_variants(votes)
        return np.tensordot(_compute_variant_weights(votes, fits[:, 0]), fits, 1)
    subsample = replace(subsample, item=subsample.item // step, gold=votes.gold[::step])
    weights = _compute_variant_weights(subsample, _fit_variants(subsample)[:, 0])
    is_used = weights > MIN_VARIANT_WEIGHT
    return np.tensordot(weights * is_used / (weights @ is_used), _fit_variants(votes, is_used), 1)


def _compute_variant_weights(votes: Votes, variant_values: Floats) -> Floats:
    """Return each variant's posterior probability. `variant_values` has shape (3, items).

    The evidence is how well it predicts the gold labels, and one held-out vote of each item that has three or
    more. Squared error on those votes rewards ignoring random outliers, but not ignoring a skewed tail.
    """
    order = np.random.default_rng(0).permutation(len(votes.item))
    held_out = order[np.unique(votes.item[order], return_index=True)[1]]
    held_out = held_out[votes.item_vote_counts[votes.item[held_out]] > 2]
    log_likelihoods = np.zeros(len(variant_values))
    if len(held_out):
        training_votes = votes.take(np.delete(np.arange(len(votes.item)), held_out))
        errors = _fit_variants(training_votes)[:, 0, votes.item[held_out]] - votes.label[held_out]
        log_likelihoods -= len(held_out) / 2 * np.log((errors**2).mean(axis=1) + 1e-300)
    if len(items := votes.gold_items) >= MIN_GOLD_ITEMS:
        gold = votes.gold[items]
        errors = (
            np.array([_remove_shared_bias(values, items, gold)[items] for values in variant_values]) - gold
        )
        log_likelihoods -= len(items) * np.log(np.abs(errors).mean(axis=1) + 1e-300)
    return softmax(log_likelihoods)


def _remove_shared_bias(values: Floats, gold_items: Ints, gold: Floats) -> Floats:
    """Return `values` corrected for the crowd's shared bias, by Bayesian model averaging on `gold_items`.

    The bias is zero, a shift, a scaling about the minimum, a scaling about the mean, or any linear function.
    The errors are Laplace, with a scale that is constant or grows with the value. Models are weighted by BIC.
    """
    if len(gold_items) < MIN_GOLD_ITEMS or not (std := values.std()):
        return values
    ones, scaled = np.ones(len(values)), (values - values.min()) / std
    designs = [[0 * ones], [ones], [scaled], [scaled - scaled.mean()], [ones, scaled]]
    error_scales = ones[gold_items], scaled[gold_items] + 0.5
    targets = (gold - values[gold_items]) / std
    corrections, log_evidences = [], []
    for columns, error_scale in product(designs, error_scales):
        design, weights = np.array(columns), 1 / error_scale
        for _ in range(30):  # least absolute deviations, by iteratively reweighted least squares
            coefficients = np.linalg.lstsq((design[:, gold_items] * weights).T, targets * weights)[0]
            errors = np.abs(targets - coefficients @ design[:, gold_items]) / error_scale
            weights = 1 / (error_scale * np.sqrt(errors + errors.mean() / 4 + MIN_VARIANCE))
        corrections.append(coefficients @ design)
        log_likelihood = -len(gold_items) * np.log(errors.mean() + MIN_VARIANCE) - np.log(error_scale).sum()
        bic_penalty = design.any(axis=1).sum() * np.log(len(gold_items)) / 2
        log_evidences.append(log_likelihood - bic_penalty)
    return values + std * (softmax(log_evidences) @ np.array(corrections))
