"""Explaining a fitted model: each pattern's description and evidence, the alarms and the notes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaincinv

from duti.data.dataset import Dataset
from duti.data.features.batch import POSITION_COLUMN, TrainingSample
from duti.detect.background_noise import QUANTILE_LEVELS
from duti.detect.error_analysis import describe_error_concentrations
from duti.detect.fitted_model import FittedModel
from duti.detect.label_models.classification import ClassLabelModel
from duti.detect.noise_model import NoiseModel
from duti.detect.pattern import FittedPattern
from duti.detect.row_scores import compute_row_scores
from duti.detect.scoring import ModelFit, remove_pattern
from duti.detect.search.rule_testing import RuleTestResult
from duti.findings.assessment import MIN_REPORTED_PROBABILITY, MIN_TRUSTED_ROWS, ModelSummary, is_reported
from duti.findings.error_count import compute_effective_trusted_count
from duti.findings.types import Pattern
from duti.utils.arrays import Ints
from duti.utils.text import format_count, format_list

# A change that affects less than this fraction of a region, which holds more than this fraction of the
# table, is described as random label noise.
SCATTERED_THRESHOLD = 0.35
MIN_SUPPORT_NATS = 0.7  # for a trusted row to support a pattern; opposing it takes twice as many
ALARM_RATE_THRESHOLD = 0.1  # on the rate of unexplained disagreement with the trusted rows
MIN_CORRECTED_ROWS = 8
TRUSTED_ERROR_THRESHOLD = 0.7  # a trusted label with a higher error probability is named in a note
VERDICT_ERROR_THRESHOLD = 0.5  # so is a verdict; if it is wrong, it goes into the corrected file
PREDICTED_ERROR_THRESHOLD = 0.2  # a verified error with a higher error probability counts as predicted
ERRORS_ONLY_ALARM = (
    "Nearly every verified row is wrong, so they are treated as a list of corrections, which cannot show how "
    "many other labels are wrong. Verify some rows at random, and keep those that are right too."
)
# Outside rows resemble a model's failures if more than this fraction are mispredicted, for numbers by so many
# residual widths. A model that has seen some of them, as the detector's has, gets those right.
MIN_FAILURE_FRACTION, FAILURE_RESIDUAL_WIDTHS = 0.5, 3.0
FAILURES_ALARM = (
    "A model of the table gets most of the trusted rows wrong. If they were picked for that, these findings "
    "overstate the errors: give them as failures to `duti explain` instead. If not, the two tables are "
    "labelled differently."
)
POPULATION_SHIFT_ALARM = (
    "The trusted rows' labels differ from the table's throughout, as if they came from another population or "
    "were in another unit, so they cannot show which labels are wrong. Verify some of the table's own rows."
)


def build_explanation(
    dataset: Dataset, fitted: FittedModel, fit: ModelFit, rule_results: Sequence[RuleTestResult] = ()
) -> ModelSummary:
    """Return the user-facing summary of `fitted`, whose fit to the sample is `fit`."""
    sample, model = fit.sample, fitted.model
    summaries = [_summarize_pattern(dataset, sample, model, index) for index in range(len(model.patterns))]
    summaries += [_summarize_pattern(dataset, sample, each.model, -1) for each in fitted.suspected_patterns]
    rate_factors = model.background_noise.relative_rate_quantiles
    if fitted.has_active_correction:
        # The correction estimates its rate from the trusted rows alone: a Poisson count's gamma posterior.
        error_count = max(len(sample.corrected_indices), MIN_CORRECTED_ROWS)
        rate_factors = gammaincinv(error_count, QUANTILE_LEVELS) / error_count
    notes = tuple(_generate_notes(dataset, fitted, fit, summaries))
    reported_rules = [
        pattern.bound_rule
        for pattern, summary in zip(fitted.patterns, summaries, strict=True)
        if is_reported(summary)
    ]
    tested_rules = tuple(result.to_tested_rule(reported_rules) for result in rule_results)
    alarms = tuple(_generate_alarms(dataset, fitted, fit))
    trusted_count = compute_effective_trusted_count(dataset)
    if _has_population_shift(fitted, fit):  # only the verified rows bound the errors that were missed
        trusted_count = min(trusted_count, len(sample.verified_indices))
    if _is_errors_only_sample(fitted, fit):
        alarms, trusted_count = (*alarms, ERRORS_ONLY_ALARM), 0.0
    doubtful_count = _count_doubtful_corrections(fitted, fit)
    return ModelSummary(
        notes, trusted_count, True, alarms, tuple(summaries), rate_factors, tested_rules, doubtful_count
    )


def _count_doubtful_corrections(fitted: FittedModel, fit: ModelFit) -> int:
    """Return the 95th percentile of the number of wrong verdicts among those that change a label."""
    if fitted.has_active_correction:  # it attributes them to errors in the given labels
        return 0
    is_correction = fit.sample.is_wrong[fit.sample.verified_indices]
    probabilities = fit.compute_verdict_error_probabilities()[is_correction]
    return round(probabilities.sum() + 1.645 * np.sqrt(probabilities @ (1 - probabilities)))


def build_pattern_summary(
    dataset: Dataset, pattern: FittedPattern, supporting: Ints, opposing: Ints
) -> Pattern:
    """Return the public record of `pattern`, with no rows or rule yet, and marked as lossy."""
    (description, fix), no_rows = pattern.describe(dataset), np.zeros(0, int)
    columns = tuple(name for name in pattern.region.columns if name != POSITION_COLUMN)
    return Pattern(
        description, fix, pattern.probability, no_rows, no_rows, columns, supporting, opposing, lossy=True
    )


def _summarize_pattern(dataset: Dataset, sample: TrainingSample, model: NoiseModel, index: int) -> Pattern:
    """Return the public record of the pattern at `index`, with the trusted rows for and against it."""
    pattern, null_model = model.patterns[index], remove_pattern(model, index)
    if pattern.bound_rule:  # a wider pattern that the search found later must not take a rule's evidence
        null_model = replace(
            null_model, patterns=tuple(each for each in null_model.patterns if each.bound_rule)
        )
    null_posterior = null_model.compute_posterior(sample)
    scores = compute_row_scores(null_posterior, sample, pattern.change, [pattern.affected_fraction])
    in_region = pattern.region.compute_mask(sample)
    support = (scores.verified + scores.outside)[0] * in_region
    # A row that was verified as right may be consistent with the change, but does not show it.
    is_verified_right = (sample.true_label == sample.label) & sample.is_labeled
    supporting = sample.trusted_index[(support > MIN_SUPPORT_NATS) & ~is_verified_right]
    opposing = sample.trusted_index[support < -2 * MIN_SUPPORT_NATS]
    is_scattered = bool(pattern.affected_fraction < SCATTERED_THRESHOLD < in_region.mean())
    return replace(
        build_pattern_summary(dataset, pattern, supporting, opposing),
        region=sample.rows[in_region & (sample.rows >= dataset.row_count)],
        lossy=pattern.change.is_lossy,
        rule=pattern.to_rule(dataset),
        is_scattered=is_scattered and not pattern.bound_rule,
    )


def _is_errors_only_sample(fitted: FittedModel, fit: ModelFit) -> bool:
    """Return whether the verified rows were selected for being wrong.

    The top-ranked rows of a review are all wrong too, but the model predicted those errors.
    """
    is_predicted = fit.posterior.error_probability[fit.sample.is_wrong] > PREDICTED_ERROR_THRESHOLD
    return (
        fitted.model.background_noise.errors_only_probability > 0.5
        and not fitted.has_active_correction
        and not is_predicted.all()
    )


def _has_population_shift(fitted: FittedModel, fit: ModelFit) -> bool:
    """Return whether the outside rows differ from the table in a way that the correction leaves."""
    return fit.has_population_shift and not fitted.has_active_correction


def _resembles_failures(dataset: Dataset, fitted: FittedModel, fit: ModelFit) -> bool:
    """Return whether the outside rows disagree with the labels so often that they may be selected for it."""
    rows, prediction = fit.sample.outside_indices, fit.posterior.prediction
    has_disagreement = fitted.model.background_noise.trusted_error_rate > ALARM_RATE_THRESHOLD
    if len(dataset.failure_rows) or len(fit.sample.verified_indices) or not len(rows):
        return False
    scales = fitted.model.label_model.scales
    errors = np.abs(prediction.point_estimate[rows] - fit.sample.label[rows])
    is_mispredicted = errors > (FAILURE_RESIDUAL_WIDTHS * scales[0] if scales else 0)
    is_unusual = is_mispredicted.mean() > MIN_FAILURE_FRACTION
    return bool(is_unusual and (has_disagreement or fitted.has_active_correction))


def _generate_alarms(dataset: Dataset, fitted: FittedModel, fit: ModelFit) -> Iterator[str]:
    """Yield a warning if the trusted rows disagree with the labels in ways that no pattern explains."""
    noise, sample = fitted.model.background_noise, fit.sample
    if _has_population_shift(fitted, fit) and not len(dataset.failure_rows):  # failures are never typical
        yield POPULATION_SHIFT_ALARM
    elif _resembles_failures(dataset, fitted, fit):
        yield FAILURES_ALARM
    elif fitted.has_active_correction:
        sentences = [
            "The trusted rows disagree with the labels more widely than patterns explain, so the ranking "
            "relies on them."
        ]
        if sample.classes and len(sample.corrected_indices) >= MIN_CORRECTED_ROWS:
            sentences += describe_error_concentrations(dataset, sample, fitted.assess_batch(sample))
        yield " ".join(sentences)
    elif noise.undetectable_rate > ALARM_RATE_THRESHOLD:
        yield (
            "Many verified rows are wrong in ways that the features do not show. The count includes such "
            "errors, but they cannot be flagged."
        )
    elif noise.trusted_error_rate > ALARM_RATE_THRESHOLD:
        yield (
            "Many trusted rows disagree with similar rows, and no pattern explains it. Check that both "
            "tables were labelled in the same way."
        )


def _generate_notes(
    dataset: Dataset, fitted: FittedModel, fit: ModelFit, summaries: Sequence[Pattern]
) -> Iterator[str]:
    """Yield notes on too few trusted rows, label shift, doubtful trusted labels and scattered patterns."""
    trusted_count, sample, model = len(dataset.trusted.rows), fit.sample, fitted.model
    if trusted_count < MIN_TRUSTED_ROWS and not model.patterns:
        trusted_rows = format_count(trusted_count, "trusted row") if trusted_count else "no trusted rows"
        yield (
            f"With {trusted_rows}, random label noise can be found, but most patterns cannot be "
            "distinguished from real structure. Verify a few rows: a review asks about the most informative "
            "ones (`result.verify_next` in Python)."
        )
    if isinstance(model.label_model, ClassLabelModel) and model.label_model.label_shift_weights is not None:
        yield (
            "The trusted rows seem to have been picked by their class, so their class frequencies are not "
            "compared with the table's."
        )
    if not fitted.has_active_correction and not fit.has_population_shift:
        rows, posterior = sample.outside_indices, fit.posterior
        marginal = posterior.prediction.compute_marginal(sample.label[rows])
        error_likelihood = model.background_noise.trusted_error_rate * marginal
        error_probability = error_likelihood / (error_likelihood + posterior.marginal_likelihoods[0, rows])
        is_failure = np.isin(sample.rows[rows], dataset.failure_rows)  # `explain` assesses their labels
        doubtful = sample.trusted_index[rows[(error_probability > TRUSTED_ERROR_THRESHOLD) & ~is_failure]]
        explained = [index for each in summaries if each.probability > 0.5 for index in each.supporting]
        if len(doubtful := np.setdiff1d(doubtful, explained)):
            names = format_list(dataset.trusted.names[index] for index in doubtful)
            labels = format_count(len(doubtful), "trusted label")
            yield f"Check {labels} that similar rows contradict and no pattern explains: {names}."
    if not fitted.has_active_correction:
        probabilities = fit.compute_verdict_error_probabilities()
        order = np.argsort(-probabilities)[: (probabilities > VERDICT_ERROR_THRESHOLD).sum()]
        if len(doubtful := sample.trusted_index[sample.verified_indices[order]]):
            names = format_list(dataset.trusted.names[index] for index in doubtful)
            yield (
                f"Look again at {format_count(len(doubtful), 'verdict')} that the other rows contradict: "
                f"{names}. Each still decides its own row."
            )
    for summary in summaries:
        if summary.is_scattered and summary.probability >= MIN_REPORTED_PROBABILITY:
            yield f"Random label noise of one kind: {summary.description}"
