"""Each row's gain in log likelihood if a change affects it, so that a region's score is a sum over rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.changes.base import Change
from duti.detect.noise_model import EPSILON, Posterior
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats

MAX_VERDICT_ERROR_RATE = 0.03  # assumed while scoring: the change may account for the other doubtful verdicts


@dataclass(frozen=True, eq=False)
class RowScores:
    """Log likelihood ratios by source of evidence, each with shape (affected fractions, rows)."""

    given: Floats  # tempered; 0 on trusted rows
    verified: Floats
    outside: Floats  # against a benign difference, which would show in the outside rows too

    @property
    def total(self) -> Floats:
        return self.given + self.verified + self.outside

    @property
    def edge_scores(self) -> Floats:
        """The scores for locating region edges. Outside rows say little about those, so they count less."""
        return self.given + self.verified + self.outside / 4


def compute_row_scores(
    posterior: Posterior, sample: TrainingSample, change: Change, fractions: Sequence[float]
) -> RowScores:
    """Score adding `change` to each row with each of `fractions`, holding the rest of the model fixed.

    With `f` the fraction, `m` the change's marginal likelihood and `a` the apparent noise rate:

        given     log(1 + f (1 - a) (m - systematic likelihood) / p(g | x)), tempered
        outside   minus the same, for the row's trusted label
        verified  log(1 - f + f c_change(g | t) / c(g | t))
    """
    noise, prediction = posterior.model.background_noise, posterior.prediction
    fraction, tempering = np.array(fractions)[:, None], PRIORS.compute_tempering(sample)
    likelihood = change.compute_likelihood(sample, prediction)
    marginal = prediction.integrate(likelihood).astype(float)
    gain = fraction * ((1 - noise.apparent_rates.sum()) * (marginal - posterior.systematic_likelihood))
    given = np.log((1 + gain / posterior.total_likelihood).clip(1e-9, 1e38).astype(np.float32))
    verified, outside = np.zeros_like(given), np.zeros_like(given)

    rows = sample.outside_indices
    trusted_error = noise.trusted_error_rate * prediction.compute_marginal(sample.label[rows])
    relative_gain = gain[:, rows] / (posterior.total_likelihood[rows] + trusted_error)
    outside[:, rows] = -np.log1p(np.maximum(relative_gain, -1 + 1e-9)) * sample.confidence[rows]
    # However many outside rows there are, they must not outweigh given labels that contradict the change.
    outside *= min(tempering * sample.is_labeled.sum() / (4 * len(rows) + 1), not change.is_contiguous)

    rows = sample.verified_indices
    has_true_label = sample.has_true_label[rows]
    true_labels = np.where(sample.has_true_label, sample.true_label, sample.label)[rows]
    verdict_error_rate = min(noise.verdict_error_rate, MAX_VERDICT_ERROR_RATE)
    given_marginal = prediction.compute_marginal(sample.label[rows])
    before = posterior.evaluate_channel(rows, true_labels) + verdict_error_rate * given_marginal + EPSILON
    after = likelihood.take(rows).evaluate(true_labels)
    # A row that the change cannot explain may still be random label noise, or have a wrong verdict.
    error_rate = min(float(noise.apparent_rates @ noise.error_fractions) + noise.undetectable_rate, 0.5)
    noise_floor = (error_rate + verdict_error_rate) * np.where(has_true_label, given_marginal, 1)
    if not has_true_label.all():  # where a verdict says only that the label is wrong, compare P(t != g)
        unaltered = after * posterior.marginal_likelihoods[0, rows] / (marginal[rows] + EPSILON)
        wrong_before = posterior.error_probability[rows] + EPSILON
        wrong_after = (1 - unaltered).clip(0, 1) * (marginal[rows] > 0)
        before, after = np.where(has_true_label, (before, after), (wrong_before, wrong_after))
    # The cap precedes the mixture, so that a decisive row still distinguishes between the fractions.
    ratio = (np.maximum(after, np.minimum(noise_floor, before)) / before).clip(max=np.exp(30))
    verified[:, rows] = np.log(1 - fraction + fraction * ratio).clip(-30) * sample.confidence[rows]
    return RowScores(tempering * given * (sample.weight * (sample.confidence == 0)), verified, outside)
