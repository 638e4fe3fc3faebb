"""The fitted detector as a function of rows, so that any partition of a table can be scored on any worker."""

from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.data.features.batch_encoder import BatchEncoder
from duti.detect.noise_model import NoiseModel, Posterior, compute_component_priors
from duti.detect.pattern import MIN_COMPLETE_FRACTION, FittedPattern
from duti.detect.smooth_correction.base import ErrorEstimate, SmoothCorrection
from duti.findings.assessment import MIN_FLAG_MARGIN, MIN_REPORTED_PROBABILITY, Assessment
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.threads import map_in_threads, single_threaded_blas


@dataclass(frozen=True, eq=False)
class SuspectedPattern:
    """A pattern that is too improbable to enter the main model."""

    model: NoiseModel  # a model of its own, in which it is the last pattern
    benign_probability: float  # that its region does differ as described, and the labels there are right


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Everything that scoring rows requires. It holds no rows, and can be pickled."""

    batch_encoder: BatchEncoder
    model: NoiseModel
    suspected_patterns: tuple[SuspectedPattern, ...]
    correction: SmoothCorrection | None

    @property
    def patterns(self) -> list[FittedPattern]:
        """The model's patterns, then the suspected ones."""
        return [
            *self.model.patterns,
            *(suspected.model.patterns[-1] for suspected in self.suspected_patterns),
        ]

    @property
    def has_active_correction(self) -> bool:
        """Whether the smooth correction has a probability above one half."""
        return self.correction is not None and self.correction.probability > 0.5

    @single_threaded_blas
    def predict(self, dataset: Dataset, batch_cache: dict[int, FeatureBatch] | None = None) -> Assessment:
        """Assess the training rows of `dataset`: the table that was fitted, or any partition of it.

        `batch_cache` stores the encoded batches by first row, for later calls on the same rows.
        """

        def assess_rows(rows: Ints) -> Assessment:
            batches = {} if batch_cache is None else batch_cache
            if rows[0] not in batches:
                batches[rows[0]] = self.batch_encoder.encode_batch(dataset, rows)
            return self.assess_batch(batches[rows[0]])

        return Assessment.concatenate(
            list(map_in_threads(assess_rows, self.batch_encoder.split_rows(dataset)))
        )

    def assess_batch(self, batch: FeatureBatch) -> Assessment:
        """Return each row's error probability, suggested label and flag.

        The posterior treats the model's patterns as certain bugs and ignores the suspected ones. The error
        probabilities returned are averaged over whether each pattern of either kind is a bug.
        """
        posterior, accepted = self.model.compute_posterior(batch), self.model.patterns
        suggestion = posterior.prediction.suggest_labels(posterior.components, batch.label)
        uncorrected = estimate = ErrorEstimate(posterior.error_probability, suggestion.label, suggestion.gain)
        if self.correction is not None:
            estimate = self.correction(posterior, uncorrected)
        suggested = estimate.suggested_label

        region_masks = np.array([each.region.compute_mask(batch) for each in self.patterns])
        region_masks = region_masks.reshape(-1, len(batch))
        restored = [
            _restore_labels(posterior, component, in_region, suggested)
            for component, in_region in enumerate(region_masks[: len(accepted)], 1)
        ]
        pattern_errors, noise_errors = _attribute_errors(posterior, restored)
        errors_by_pattern = [*np.minimum(pattern_errors, estimate.error_probability)]

        # Removing error probability p from a row lowers the expected gain of its fix by 2 p.
        probability, gain = estimate.error_probability.copy(), estimate.gain.copy()
        for pattern, errors, in_region in zip(accepted, errors_by_pattern, region_masks, strict=False):
            probability -= (1 - pattern.probability) * errors
            # A pattern flags rows only if it is reported, and only in its stated region.
            can_flag = in_region & (pattern.probability >= MIN_REPORTED_PROBABILITY)
            gain -= 2 * errors * np.where(can_flag, 1 - pattern.probability, 1)

        for suspected, in_region in zip(self.suspected_patterns, region_masks[len(accepted) :], strict=True):
            pattern, component = suspected.model.patterns[-1], len(suspected.model.patterns)
            errors, labels = np.zeros(len(batch)), np.full(len(batch), np.nan)
            if len(rows := np.flatnonzero(pattern.compute_membership(batch))):
                region_posterior = suspected.model.compute_posterior(batch.take(rows))
                errors[rows] = region_posterior.error_probability_by_component[component]
                labels[rows] = _restore_labels(region_posterior, component, in_region[rows], suggested[rows])
            restored.append(labels)
            # As a bug it adds errors. As a benign difference it explains labels that looked like noise.
            benign = suspected.benign_probability * errors * np.minimum(noise_errors, probability)
            probability += pattern.probability * errors * (1 - probability) - benign
            gain -= 2 * benign
            errors_by_pattern.append(errors)

        return Assessment(
            probability=np.clip(probability, 0, 1) * batch.is_labeled,
            suggested=np.where(batch.is_labeled, suggested, posterior.prediction.point_estimate),
            flagged=(gain > MIN_FLAG_MARGIN) & batch.is_labeled & (suggested != batch.label),
            predicted=posterior.prediction.point_estimate,
            is_from_correction=estimate.error_probability > 2 * uncorrected.error_probability,
            duplicate_key=batch.duplicate_key,
            change_probability=np.array(errors_by_pattern, np.float32).reshape(-1, len(batch))
            * batch.is_labeled,
            in_region=region_masks.astype(bool),
            restored=np.array(restored).reshape(-1, len(batch)),
        )


def _restore_labels(posterior: Posterior, component: int, in_region: Mask, suggested: Floats) -> Floats:
    """Return one pattern's entry of `Assessment.restored`. It is `suggested` wherever the change allows."""
    batch, likelihood = posterior.batch, posterior.likelihoods[component]
    in_region = in_region & batch.is_labeled
    is_allowed = in_region & (likelihood.evaluate(suggested) > 0) & (suggested != batch.label)
    restored = np.where(is_allowed, suggested, np.nan)
    if len(rows := np.flatnonzero(in_region & ~is_allowed)):
        restored[rows] = posterior.prediction.invert_change(likelihood, batch.label, rows)
    return restored


def _attribute_errors(posterior: Posterior, restored: list[Floats]) -> tuple[Floats, Floats]:
    """Return the probability that each pattern made a label wrong, and that background noise did.

    A regression label model can be far off in a region whose labels were all changed, and noise of another
    size then fits better than the true change. So an invertible change that affects its whole region takes
    over the noise's probability on each label that it explains better than no change does.
    """
    patterns, marginals = posterior.model.patterns, posterior.marginal_likelihoods
    pattern_errors = posterior.error_probability_by_component[1 : 1 + len(patterns)].copy()
    noise_errors = posterior.error_probability_by_component[1 + len(patterns) :].sum(axis=0)
    priors = compute_component_priors(patterns, posterior.batch, use_stated_regions=True)
    is_regression = posterior.model.label_model.scales is not None
    for component, (pattern, labels) in enumerate(zip(patterns, restored, strict=True), 1):
        if is_regression and not pattern.change.is_lossy and pattern.probability >= MIN_REPORTED_PROBABILITY:
            is_affected = (priors[component] > MIN_COMPLETE_FRACTION) & ~np.isnan(labels)
            transferred = noise_errors * (is_affected & (marginals[component] > marginals[0]))
            pattern_errors[component - 1] += transferred
            noise_errors = noise_errors - transferred
    return pattern_errors, noise_errors
