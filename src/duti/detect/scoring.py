"""The score of a noise model: its unnormalized log posterior, given the labels and the trusted rows.

    score = b * sum over labeled rows   log p(g | x)
          +     sum over verified rows  log P(t | x, g)
          +     sum over outside rows   log p(t | x)
          +     log prior of the patterns

`b` is `Priors.compute_tempering`. The noise rates are integrated out in `background_noise`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.background_noise import (
    LogEvidence,
    TrustedLikelihoods,
    build_noise_changes,
    compute_altered_fractions,
    fit_background_noise,
)
from duti.detect.label_models.base import LabelModel
from duti.detect.likelihood import IntervalLikelihood, Likelihood
from duti.detect.noise_model import (
    EPSILON,
    NoiseModel,
    Posterior,
    compute_alteration_probabilities,
    compute_component_priors,
    compute_undetectable_error_probability,
    compute_unfamiliarity,
)
from duti.detect.pattern import FittedPattern
from duti.detect.population_shift import compute_shifted_log_evidence
from duti.detect.priors import PRIORS
from duti.learners.crossfitted.linear import BasisModel
from duti.learners.linear_model import Target
from duti.utils.arrays import Floats

BENIGN_AFFECTED_FRACTION = 0.9  # of a region's rows, for a benign difference that has exceptions


class _SharedTerms:
    """The terms of the score that do not depend on the patterns: no change, and each noise change.

    Several attributes become fields of `TrustedLikelihoods`, which defines them.
    """

    def __init__(self, label_model: LabelModel, sample: TrainingSample) -> None:
        self.label_model, self.sample = label_model, sample
        self.prediction = prediction = label_model(sample)
        self.noise_changes = build_noise_changes(label_model, sample, prediction)
        self.noise_likelihoods = [each.compute_likelihood(sample, prediction) for each in self.noise_changes]
        self.noise_marginal_likelihoods = (
            np.array([prediction.integrate(each) for each in self.noise_likelihoods], float) + EPSILON
        )
        self.unchanged_likelihood_by_shape = prediction.integrate_by_shape(
            IntervalLikelihood.from_point(sample.label)
        )
        self.altered_fractions = compute_altered_fractions(self.noise_likelihoods, sample)
        self.unfamiliarity = compute_unfamiliarity(sample, label_model)

        # Outside rows may be rounded differently from this table, which must not count as noise.
        outside_labels = sample.label[sample.outside_indices]
        self.outside_cell_widths = prediction.compute_cell_width(outside_labels)
        self.outside_error_likelihood = prediction.compute_marginal(outside_labels)
        self.noise_marginal_likelihoods[:, sample.outside_indices] *= np.minimum(
            self.outside_cell_widths / prediction.compute_error_cell_width(outside_labels), 1
        )

        rows, labels = (
            sample.verified_indices,
            np.where(sample.has_true_label, sample.true_label, sample.label),
        )
        self._verified_labels = labels[rows]
        self._verified_label_probability = prediction.integrate(IntervalLikelihood.from_point(labels))[rows]
        self.verified_noise_likelihoods = self.compute_verified_likelihoods(
            self.noise_likelihoods, self.noise_marginal_likelihoods
        )
        self.verified_undetectable_likelihood = self._to_observed_likelihood(
            (self._verified_label_probability + prediction.compute_marginal(self._verified_labels)) / 2
        )

        # A wrong verdict names any class, or the label of a random row.
        self.verdict_error_likelihood = self._to_observed_likelihood(
            np.full(len(rows), 1 / len(sample.classes))
            if sample.classes
            else prediction.compute_marginal(self._verified_labels)
        )

        unchanged = label_model.shape_weights @ (self.unchanged_likelihood_by_shape.astype(float) + EPSILON)
        self.undetectable_altered_fraction = _average_over_sample(
            compute_undetectable_error_probability(unchanged, prediction, sample), sample
        )
        self.resampling_altered_fraction = _average_over_sample(1 - unchanged.clip(max=1), sample)

    def compute_verified_likelihoods(
        self, likelihoods: Sequence[Likelihood], marginal_likelihoods: Floats
    ) -> Floats:
        """Return `P(t | x, g, k) = c_k(g | t) p(t | x) / m_k`, with shape (components, verified rows)."""
        rows = self.sample.verified_indices
        channel = np.array([each.take(rows).evaluate(self._verified_labels) for each in likelihoods])
        return self._to_observed_likelihood(
            channel * self._verified_label_probability / marginal_likelihoods[:, rows]
        )

    def _to_observed_likelihood(self, probabilities: Floats) -> Floats:
        """Take the complement where a verdict says only `t != g`; there, `probabilities` are of `t == g`."""
        has_true_label = self.sample.has_true_label[self.sample.verified_indices]
        return np.where(has_true_label, probabilities, 1 - probabilities).clip(0, 1)


def _average_over_sample(values: Floats, sample: TrainingSample) -> float:
    return float(np.average(values, weights=sample.weight + 1e-12))


@dataclass(frozen=True, eq=False)
class ModelFit:
    """A noise model fitted to a sample, with its posterior and its log evidence."""

    shared_terms: _SharedTerms
    posterior: Posterior
    evidence: LogEvidence
    last_is_benign: bool  # see `with_patterns`

    def with_patterns(self, patterns: Sequence[FittedPattern], last_is_benign: bool = False) -> "ModelFit":
        """Refit the background noise under `patterns`, keeping the label model.

        With `last_is_benign`, the last pattern is no bug: it changes the true labels too.
        """
        return _fit_from_shared_terms(self.shared_terms, patterns, 1.0, last_is_benign)

    @property
    def sample(self) -> TrainingSample:
        return self.shared_terms.sample

    @property
    def model(self) -> NoiseModel:
        return self.posterior.model

    @property
    def score(self) -> float:
        """The unnormalized log posterior."""
        pattern_log_prior = sum(pattern.log_prior for pattern in self.model.patterns)
        return sum(self.evidence) + pattern_log_prior + self.error_fraction_log_prior

    @property
    def error_fraction_log_prior(self) -> float:
        """The penalty on the expected fraction of labels that the patterns make wrong."""
        bug_count = len(self.model.patterns) - self.last_is_benign
        errors = self.posterior.error_probability_by_component[1 : 1 + bug_count]
        return PRIORS.error_fraction_log_prior * float(errors[:, self.sample.is_labeled].sum(axis=0).mean())

    @cached_property
    def shifted_outside_evidence(self) -> float:
        """The counterpart of `evidence.outside` under a population shift, plus that shift's log prior."""
        return compute_shifted_log_evidence(self.posterior, self.sample)

    @property
    def has_population_shift(self) -> bool:
        """Whether another population explains the outside rows better than this fit does."""
        return self.shifted_outside_evidence > self.evidence.outside

    def compute_verdict_error_probabilities(self) -> Floats:
        """Return the probability that each verified row's verdict is itself wrong."""
        shared, posterior, noise = self.shared_terms, self.posterior, self.model.background_noise
        by_component = shared.compute_verified_likelihoods(
            posterior.likelihoods, posterior.marginal_likelihoods
        )
        responsibilities = posterior.components.responsibilities[:, self.sample.verified_indices]
        if_right = (responsibilities * by_component).sum(axis=0)
        if_right += noise.undetectable_rate * (shared.verified_undetectable_likelihood - if_right)
        if_wrong = noise.verdict_error_rate * shared.verdict_error_likelihood
        return if_wrong / (if_wrong + (1 - noise.verdict_error_rate) * if_right + EPSILON)

    @cached_property
    def soft_targets(self) -> Target:
        """The training targets that this fit implies."""
        return build_soft_targets(self.posterior, self.sample)


def build_soft_targets(posterior: Posterior, sample: TrainingSample) -> Target:
    """Return training targets for the true labels: the E step of fitting the label model.

    Rows near an uncertain region edge are downweighted, or the refitted model would confirm that edge.
    """
    targets = posterior.prediction.compute_soft_targets(posterior.with_stated_regions().components, sample)
    certainty = np.ones(len(sample), np.float32)
    for pattern in posterior.model.patterns:
        edge_uncertainty = np.abs(pattern.compute_membership(sample) - pattern.region.compute_mask(sample))
        certainty *= np.maximum(1 - 2 * edge_uncertainty, 0) ** 2
    return targets.reweight(np.where(sample.has_true_label, 1, certainty / sample.duplicate_count))


def fit_noise_model(
    label_model: LabelModel,
    patterns: Sequence[FittedPattern],
    sample: TrainingSample,
    row_weights: Floats | float = 1.0,
) -> ModelFit:
    """Fit the background noise, holding `label_model` and `patterns` fixed. Rows of weight 0 are ignored."""
    shared_terms = _SharedTerms(label_model, sample)
    return _fit_from_shared_terms(shared_terms, patterns, row_weights, last_is_benign=False)


def _fit_from_shared_terms(
    shared: _SharedTerms, patterns: Sequence[FittedPattern], row_weights: Floats | float, last_is_benign: bool
) -> ModelFit:
    label_model, sample, prediction = shared.label_model, shared.sample, shared.prediction
    priors = compute_component_priors(patterns, sample, last_is_benign=last_is_benign)
    pattern_likelihoods = [pattern.change.compute_likelihood(sample, prediction) for pattern in patterns]
    likelihoods = [
        IntervalLikelihood.from_point(sample.label),
        *pattern_likelihoods,
        *shared.noise_likelihoods,
    ]
    # Shape (systematic components, shapes, rows).
    by_shape = [
        shared.unchanged_likelihood_by_shape,
        *map(prediction.integrate_by_shape, pattern_likelihoods),
    ]
    marginals_by_shape = np.array(by_shape, float) + EPSILON
    marginals = np.vstack([label_model.shape_weights @ marginals_by_shape, shared.noise_marginal_likelihoods])

    systematic_count = 1 + len(patterns)
    systematic = slice(systematic_count)
    responsibilities = priors * marginals[systematic]
    responsibilities /= responsibilities.sum(axis=0)
    verified_likelihoods = shared.compute_verified_likelihoods(likelihoods[systematic], marginals[systematic])
    if last_is_benign:  # its labels are right, as under no change
        verified_likelihoods[-1] = verified_likelihoods[0]
    errors = responsibilities * compute_alteration_probabilities(
        likelihoods[systematic], marginals[systematic], sample
    )
    pattern_errors = errors[1 : systematic_count - last_is_benign].sum(axis=0)
    trusted = TrustedLikelihoods(
        verified_rows=sample.verified_indices,
        outside_rows=sample.outside_indices,
        confidence=sample.confidence * row_weights,
        without_noise=(responsibilities[:, sample.verified_indices] * verified_likelihoods).sum(axis=0),
        with_noise=shared.verified_noise_likelihoods,
        with_undetectable_error=shared.verified_undetectable_likelihood,
        with_verdict_error=shared.verdict_error_likelihood,
        with_outside_error=shared.outside_error_likelihood,
        is_wrong=sample.is_wrong[sample.verified_indices],
        pattern_altered_fraction=_average_over_sample(pattern_errors, sample),
        undetectable_altered_fraction=shared.undetectable_altered_fraction,
        resampling_altered_fraction=shared.resampling_altered_fraction,
    )
    noise, shape_weights, evidence = fit_background_noise(
        changes=shared.noise_changes,
        noise_likelihoods=shared.noise_marginal_likelihoods,
        altered_fractions=shared.altered_fractions,
        shape_likelihoods=(priors[:, None] * marginals_by_shape).sum(axis=0),
        label_model=label_model,
        row_weights=(row_weights * sample.weight).astype(np.float32),
        tempering=PRIORS.compute_tempering(sample),
        unfamiliarity=shared.unfamiliarity,
        trusted=trusted,
    )
    # Convert the outside rows' probabilities to densities, so that their rounding is no evidence.
    log_cell_widths = float(np.log(shared.outside_cell_widths) @ trusted.confidence[sample.outside_indices])
    evidence = evidence._replace(outside=evidence.outside - log_cell_widths)

    model = NoiseModel(label_model.with_shape_weights(shape_weights), tuple(patterns), noise)
    kept_noise = (systematic_count + shared.noise_changes.index(change) for change in noise.changes)
    kept = [*range(systematic_count), *kept_noise]
    marginals[systematic] = shape_weights @ marginals_by_shape
    prediction = prediction.with_model(model.label_model)
    posterior = Posterior(model, sample, prediction, [likelihoods[k] for k in kept], marginals[kept], priors)
    return ModelFit(shared, posterior, evidence, last_is_benign)


def refit_label_model(
    fit: ModelFit,
    learner: BasisModel,
    soft_targets: Target,
    ensemble_targets: Target | None = None,
    row_weights: Floats | float = 1.0,
) -> ModelFit:
    """Train `learner` on `soft_targets`, and return `fit` with it as the label model's only predictor.

    If `ensemble_targets` are given, the predictor is calibrated on them and the target transform is kept.
    """
    sample, label_model = fit.sample, fit.model.label_model
    if ensemble_targets is None:
        label_model, ensemble_targets = label_model.refit_transform(sample, soft_targets), soft_targets
    predictor = learner.refit(sample, label_model.transform_targets(soft_targets))
    label_model = label_model.fit_ensemble(sample, ensemble_targets, [predictor])
    return fit_noise_model(label_model, fit.model.patterns, sample, row_weights)


def refit_with_trusted_upweighted(fit: ModelFit, learner: BasisModel) -> ModelFit:
    """Refit the label model with the paper's weights: the trusted rows weigh as much as all given labels."""
    sample = fit.sample
    trusted_weight = max(sample.is_labeled.sum() / sample.has_true_label.sum(), 1)
    soft_targets = fit.soft_targets.reweight(np.where(sample.has_true_label, trusted_weight, 1))
    # Calibration gets a total weight of about one row, so it stays at its prior. It would otherwise undo the
    # upweighting, or fail on the trusted rows, whose out-of-fold predictions do not benefit from it.
    ensemble_targets = fit.soft_targets.reweight(np.full(len(sample), 1 / len(sample)))
    return refit_label_model(fit, learner, soft_targets, ensemble_targets)


def remove_pattern(model: NoiseModel, index: int) -> NoiseModel:
    """Return `model` without the pattern at `index`. Nothing is refitted."""
    return replace(
        model, patterns=tuple(each for each in model.patterns if each is not model.patterns[index])
    )


def compute_log_odds(fit: ModelFit, null_fit: ModelFit) -> tuple[float, float]:
    """Return the log odds that the last pattern of `fit` is a bug, and that it is a benign difference.

    `null_fit` was fitted without that pattern. The bug competes with three rival hypotheses:

        bug log odds = score - logsumexp(benign score, null score, misspecification score)

    Each score is summed over whether the outside rows are from another population. If they are, they have
    the same evidence under every hypothesis, so a pattern must explain them better than that shift does.

    The benign log odds are the lesser of those against the bug and against the null. The latter omit the
    region's benign prior, so they measure whether the difference stands out from sampling noise.
    """
    sample, patterns = fit.sample, fit.model.patterns
    region, change = patterns[-1].region, patterns[-1].change
    region_log_odds = region.compute_benign_log_odds(sample)

    def compute_score(each: ModelFit) -> float:
        shift_log_odds = null_fit.shifted_outside_evidence - each.evidence.outside
        return each.score + float(np.logaddexp(0, shift_log_odds))

    bug_score = compute_score(fit)
    benign_score = compute_score(_fit_benign(fit, null_fit)) + region_log_odds + change.benign_log_odds
    # The null's learner may have learned the region from the given labels, so it pays the region's prior.
    null_score = np.logaddexp(
        compute_score(fit.with_patterns(patterns[:-1])), compute_score(null_fit) + region.log_prior
    )
    # A misspecified label model explains the given labels as well, but gains nothing on the verified rows.
    misspecification_score = (
        bug_score - fit.evidence.verified + null_fit.evidence.verified + PRIORS.misspecification_log_odds
    )
    rivals = [benign_score, null_score, misspecification_score if len(sample.verified_indices) else -np.inf]
    bug_log_odds = bug_score - float(np.logaddexp.reduce(rivals))
    return bug_log_odds, float(min(benign_score - bug_score, benign_score - null_score - region_log_odds))


def _fit_benign(fit: ModelFit, null_fit: ModelFit) -> ModelFit:
    """Return the fit in which the last pattern of `fit` describes the true labels of its region."""
    *earlier, pattern = fit.model.patterns
    benign_fit = fit.with_patterns([*earlier, pattern], last_is_benign=True)
    if pattern.change.is_contiguous:  # a real lag cannot be scored on outside rows, which have no order
        return replace(benign_fit, evidence=benign_fit.evidence._replace(outside=null_fit.evidence.outside))
    is_nearly_complete = pattern.affected_fraction > BENIGN_AFFECTED_FRACTION
    if is_nearly_complete and fit.evidence.outside > benign_fit.evidence.outside:
        # A benign difference has exceptions, which the given labels of a small region do not rule out.
        partial = replace(pattern, affected_fraction=BENIGN_AFFECTED_FRACTION)
        partial_fit = fit.with_patterns([*earlier, partial], last_is_benign=True)
        return max(benign_fit, partial_fit, key=lambda each: each.score)
    return benign_fit
