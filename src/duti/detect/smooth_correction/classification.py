"""The smooth correction for classification: kernel softmax regression on the trusted rows.

There are two stages, each with a prior centered on the uncorrected model, and each mixed in by its own
posterior probability `w`:

1. Outside rows fit `q(t | x)`, and `p(t | x)` becomes `(1 - w) p + w q`. The confusion matrix `P(g | t)` is
   re-estimated to match `q`. A population shift would predict the outside rows as well as `q` does, so `w`
   is at most the prior probability of label errors against that shift.
2. Verified rows correct `P(t | x, g)` in the same way. Conditioning on `x` and `g` keeps this valid however
   those rows were selected for review.
"""

from dataclasses import dataclass, replace

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.label_models.classification import ClassDistribution, suggest_other_class
from duti.detect.noise_model import Posterior
from duti.detect.population_shift import compute_shift_log_prior
from duti.detect.priors import PRIORS
from duti.detect.smooth_correction.base import MIN_CORRECTION_ROWS, ErrorEstimate
from duti.findings.assessment import MIN_REPORTED_PROBABILITY
from duti.learners.crossfitted.kernel_softmax import KernelSoftmax, encode_given_labels
from duti.utils.arrays import Floats

MAX_TRUSTED_ROWS = 1500  # per stage
MAX_CLASSES = 100  # with more, each class has too few trusted rows to correct anything
PROBABILITY_SMOOTHING = 0.2  # divided among the classes: a model that learned a bug is most confident there
PROBABILITY_FLOOR = 0.003
MODEL_LOGIT_PRIOR_WEIGHT = 0.7  # shrinks the model's logits, once verified rows show that it needs correcting
CONFUSION_SHRINKAGE = 0.5  # toward uniform, divided by the class count: EM overfits a few pairs
HIGH_UNDETECTABLE_RATE = 0.1  # at this rate of undetectable errors, stage 2 has even prior odds
HELD_OUT_DISCOUNT = 0.75  # evidence is the mean of the learning curve, and a held-out gain is its end point
MAX_CORRECTION_WEIGHT = 0.98  # a hundred rows cannot make a correction certain
MIN_CORRECTION_PROBABILITY = (
    0.02  # a less probable stage is dropped; above this, it still affects the ranking
)
WEIGHT_PRIOR_STD, GIVEN_LABEL_PRIOR_STD = 0.25, 3.0  # of a covariate's weight, and of the given label's


@dataclass(frozen=True, eq=False)
class ClassCorrection:
    """A `SmoothCorrection` for classes. Covariates have shape (covariates, classes, rows)."""

    outside_model: KernelSoftmax | None = None
    confusion: Floats | None = None  # P(g | t), indexed [t, g], under `outside_model`
    verified_model: KernelSoftmax | None = None
    may_be_shifted: bool = False  # the outside rows may be from another population

    @property
    def probability(self) -> float:
        return max(stage.probability for stage in (self.outside_model, self.verified_model) if stage)

    def apply_outside_model(self, posterior: Posterior) -> tuple[Floats, Floats, Floats]:
        """Return the covariates of stage 1, and `p(t | x)` and `P(t | x, g) / p(t | x)` after it.

        The covariates are the smoothed `log p(t | x)` and each predictor's deviation from the mean logits.
        """
        distribution, batch = _get_distribution(posterior), posterior.batch
        probabilities, logits = distribution.probabilities, distribution.model.predict_logits(batch)
        deviations = logits - logits.mean(axis=0)
        covariates = np.concatenate(
            [
                np.log(probabilities + np.float32(PROBABILITY_SMOOTHING / len(probabilities)))[None],
                (deviations - deviations.mean(axis=1, keepdims=True)).clip(-6, 6),
            ]
        )
        ratio = distribution.compute_posterior_ratio(posterior.components)
        if self.outside_model is None:
            return covariates, probabilities, ratio
        weight, corrected = np.float32(self.outside_model.probability), self.outside_model(batch, covariates)
        mixed = probabilities + weight * (corrected - probabilities)
        if self.confusion is not None:
            joint = corrected * np.take(self.confusion, batch.label.astype(int), axis=1)
            class_posterior = _limit_given_class(joint / joint.sum(axis=0), corrected, posterior)
            mixed_posterior = (1 - weight) * probabilities * ratio + weight * class_posterior
            ratio = mixed_posterior / (mixed + np.float32(1e-20))
        return covariates, mixed, ratio

    def _build_verified_covariates(self, posterior: Posterior) -> tuple[Floats, Floats]:
        """Return the covariates of stage 2, which add the channel and `g`, and `P(t | x, g)` before it."""
        covariates, probabilities, ratio = self.apply_outside_model(posterior)
        covariates[0] = np.log(probabilities + np.float32(PROBABILITY_FLOOR))
        log_channel = np.log(ratio / ratio.max(axis=0) + np.float32(PROBABILITY_FLOOR))
        one_hot = encode_given_labels(posterior.batch, len(probabilities))
        undetectable_rate = np.float32(posterior.model.background_noise.undetectable_rate)
        frequencies = _get_distribution(posterior).model.class_frequencies[:, None]
        undetectable = undetectable_rate * (probabilities + frequencies) / 2
        class_posterior = (1 - undetectable_rate) * probabilities * ratio + undetectable
        return np.concatenate([covariates, [log_channel, one_hot]]), class_posterior

    def __call__(self, posterior: Posterior, uncorrected: ErrorEstimate) -> ErrorEstimate:
        batch, (covariates, class_posterior) = posterior.batch, self._build_verified_covariates(posterior)
        if self.verified_model is not None:
            weight = MAX_CORRECTION_WEIGHT * self.verified_model.probability
            corrected = self.verified_model(batch, covariates)
            class_posterior = class_posterior + weight * (corrected - class_posterior)
        suggestion = suggest_other_class(class_posterior, batch.label)
        is_other_class = 1 - encode_given_labels(batch, len(class_posterior))
        error_probability = (class_posterior * is_other_class).sum(axis=0, dtype=float)
        gain = suggestion.gain
        if (
            self.may_be_shifted
            and self.verified_model is None
            and self.probability < MIN_REPORTED_PROBABILITY
        ):
            # Like an uncertain pattern, it moves rows up the ranking but flags none.
            gain = np.minimum(gain, uncorrected.gain)
        return ErrorEstimate(error_probability, suggestion.label, gain)


def _limit_given_class(class_posterior: Floats, corrected: Floats, posterior: Posterior) -> Floats:
    """Return `P(t | x, g)` with the bound `P(t = g | x, g) <= q(g | x) / p(g | x)`, where `q` is `corrected`.

    A confusion matrix violates the bound if the given labels are a function of the features, as a model's
    labels are. The excess probability goes to the other classes, in proportion to `q`.
    """
    is_given = encode_given_labels(posterior.batch, len(corrected))
    limit = (corrected * is_given).sum(axis=0) / posterior.total_likelihood
    excess = np.maximum((class_posterior * is_given).sum(axis=0) - limit, 0).astype(np.float32)
    others = corrected * (1 - is_given)
    return class_posterior + excess * (others / (others.sum(axis=0) + np.float32(1e-20)) - is_given)


def _get_distribution(posterior: Posterior) -> ClassDistribution:
    assert isinstance(posterior.prediction, ClassDistribution)
    return posterior.prediction


def fit_class_correction(
    posterior: Posterior, sample: TrainingSample, undetectable_rate: float
) -> ClassCorrection | None:
    """Fit both stages; return None if the trusted rows support neither.

    A higher `undetectable_rate`, of errors that look right and fit no pattern, raises the prior of stage 2.
    """
    if len(sample.classes) > MAX_CLASSES:
        return None
    correction = ClassCorrection()
    prior_mean = np.append(1, np.zeros(len(_get_distribution(posterior).model.predictors)))
    prior_std = np.full(len(prior_mean), WEIGHT_PRIOR_STD)
    outside_rows, verified_rows = (
        np.random.default_rng(0).permutation(rows)[:MAX_TRUSTED_ROWS]
        for rows in (sample.outside_indices, sample.verified_indices)
    )
    if len(outside_rows) >= MIN_CORRECTION_ROWS:
        covariates, baseline, _ = (
            array[..., outside_rows] for array in correction.apply_outside_model(posterior)
        )
        stage = KernelSoftmax.fit(
            sample, outside_rows, covariates, prior_mean, prior_std, baseline, PRIORS.correction_log_odds
        )
        shift_log_prior = compute_shift_log_prior(sample)
        shift_log_odds = stage.log_odds - PRIORS.correction_log_odds + shift_log_prior
        stage = replace(stage, log_odds=stage.log_odds - float(np.logaddexp(0, shift_log_odds)))
        if stage.probability > MIN_CORRECTION_PROBABILITY:
            corrected = stage(sample, correction.apply_outside_model(posterior)[0])
            correction = ClassCorrection(
                stage, _estimate_confusion(corrected, sample), may_be_shifted=shift_log_prior > -np.inf
            )

    noise = posterior.model.background_noise
    if len(verified_rows) >= MIN_CORRECTION_ROWS and noise.errors_only_probability < 0.5:
        covariates, baseline = (
            array[..., verified_rows] for array in correction._build_verified_covariates(posterior)
        )
        # The correction must predict the verdicts better than the model does with its verdict errors.
        baseline += noise.verdict_error_rate * (1 / len(baseline) - baseline)
        prior_mean = MODEL_LOGIT_PRIOR_WEIGHT * np.append(prior_mean, [1, 0])
        prior_std = np.r_[2 * WEIGHT_PRIOR_STD, prior_std[1:], 2 * WEIGHT_PRIOR_STD, GIVEN_LABEL_PRIOR_STD]
        # When many errors are undetectable, they are as likely as not to vary with the features.
        log_odds = PRIORS.correction_log_odds * max(1 - undetectable_rate / HIGH_UNDETECTABLE_RATE, -0.5)
        stage = KernelSoftmax.fit(
            sample, verified_rows, covariates, prior_mean, prior_std, baseline, log_odds
        )
        if stage.probability > MIN_CORRECTION_PROBABILITY:
            correction = replace(correction, verified_model=stage)
    return correction if correction.outside_model or correction.verified_model else None


def compute_correction_evidence(posterior: Posterior, sample: TrainingSample) -> float:
    """Return the log evidence that the trusted rows gain from a correction whose stage 2 has even odds."""
    correction = fit_class_correction(posterior, sample, HIGH_UNDETECTABLE_RATE)
    stages = (correction.outside_model, correction.verified_model) if correction else ()
    return HELD_OUT_DISCOUNT * float(sum(np.logaddexp(0, stage.log_odds) for stage in stages if stage))


def _estimate_confusion(probabilities: Floats, sample: TrainingSample) -> Floats:
    """Return `P(g | t)`, indexed [t, g], by EM with `probabilities` (classes, rows) fixed as `p(t | x)`."""
    class_count, given = len(probabilities), sample.label[sample.is_labeled].astype(int)
    probabilities, one_hot = probabilities[:, sample.is_labeled], np.eye(class_count, dtype=np.float32)[given]
    confusion = (0.8 * np.eye(class_count) + 0.2 / class_count).astype(np.float32)
    for _ in range(15):
        joint = probabilities * confusion[:, given]
        counts = (joint / joint.sum(axis=0)) @ one_hot
        # The pseudocounts are uniform noise at the overall error rate.
        error_rate = 1 - counts.trace() / counts.sum()
        counts += class_count * ((1 - error_rate) * np.eye(class_count) + error_rate / class_count)
        confusion = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
    return confusion + np.float32(CONFUSION_SHRINKAGE / class_count) * (1 / class_count - confusion)
