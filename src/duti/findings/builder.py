"""Build `Findings` from a detector's raw output: apply verdicts and rulings, then rank and count."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.duplicates import DuplicateConflicts
from duti.findings.assessment import (
    MIN_FLAG_MARGIN,
    MIN_REPORTED_PROBABILITY,
    MIN_SUSPECT_PROBABILITY,
    MIN_TRUSTED_ROWS,
    Assessment,
    ModelSummary,
    is_reported,
)
from duti.findings.error_count import ErrorTotals
from duti.findings.membership import assign_rows, find_causes, list_suspected
from duti.findings.types import Findings, Pattern, Ruling
from duti.findings.verify_next import select_rows_to_verify
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_list, to_text

MAX_REJECTED_PROBABILITY = 0.05  # the cap on the error probability of a rejected pattern's rows
MIN_DETECTABLE_TRUSTED_ROWS = 3.0  # a pattern must affect so many to be distinguished from random noise

REASONS = (
    "Agrees with the other columns.",
    "The other columns point to another label.",
    "Far above what the other columns point to.",
    "Far below what the other columns point to.",
    "Trusted rows show that labels like this one are often wrong.",
    "No label; the suggestion comes from the other columns.",
    "Confirmed by a trusted label.",
    "Corrected by a trusted label.",
    "Marked wrong, with no better label given.",
    "In a pattern that was accepted.",
    "In a pattern that was rejected.",
    "A duplicate of this row has another label.",
)
(
    AGREES,
    DIFFERS,
    ABOVE,
    BELOW,
    CORRECTION,
    UNLABELED,
    CONFIRMED,
    CORRECTED,
    REFUTED,
    ACCEPTED,
    REJECTED,
    DUPLICATE,
) = range(len(REASONS))
MODEL_VERDICT_REASON = "A model's verdict, which no person has checked."


def build_findings(
    dataset: Dataset, assessment: Assessment, summary: ModelSummary, rulings: Sequence[Ruling]
) -> Findings:
    """Return the findings. Duplicate rows, then rulings, then verdicts override the model's assessment."""
    patterns, given = summary.patterns, dataset.given
    probability, flagged = assessment.probability.copy(), assessment.flagged.copy()
    cause, restored = find_causes(assessment, patterns)
    is_in_pattern = np.isin(cause, [index for index, pattern in enumerate(patterns) if is_reported(pattern)])
    needs_suggestion = (probability >= MIN_SUSPECT_PROBABILITY) | is_in_pattern | np.isnan(given)
    suggested = np.where(needs_suggestion, restored, given)
    reason_index = _get_reason_indices(dataset, assessment, cause)
    settled, notes = np.zeros(dataset.row_count, bool), summary.notes

    duplicates = DuplicateConflicts.from_dataset(dataset, assessment.duplicate_key)
    if duplicates.same_item_probability > 0.5:
        notes += (_describe_duplicates(dataset, duplicates),)
        if len(dataset.classes):  # a regression target may differ between two measurements
            _apply_duplicate_evidence(dataset, duplicates, probability, suggested, flagged)
            rows = duplicates.rows[(~is_in_pattern | (suggested != restored))[duplicates.rows]]
            reason_index[rows] = np.where(probability[rows] >= MIN_SUSPECT_PROBABILITY, DUPLICATE, AGREES)

    def settle_rows(rows: Ints, labels: Floats, reasons: Ints | int) -> None:
        is_wrong = dataset.is_label_changed(labels, rows) & dataset.is_checked[rows]
        suggested[rows] = np.where(np.isnan(labels), restored[rows], labels)
        probability[rows], flagged[rows] = is_wrong, is_wrong & (suggested[rows] != given[rows])
        settled[rows], reason_index[rows] = True, reasons

    for ruling in rulings:
        if ruling.accepted:
            settle_rows(ruling.rows, ruling.labels, ACCEPTED)
        else:  # a rejection also overrides any other evidence against these rows
            rows = ruling.rows[~settled[ruling.rows] & (probability[ruling.rows] > MAX_REJECTED_PROBABILITY)]
            probability[rows], flagged[rows], suggested[rows] = MAX_REJECTED_PROBABILITY, False, given[rows]
            reason_index[rows], cause[rows] = REJECTED, -1
    verified_rows, verdicts = dataset.verified
    verdict_reasons = np.where(verdicts == given[verified_rows], CONFIRMED, CORRECTED)
    settle_rows(verified_rows, verdicts, np.where(np.isnan(verdicts), REFUTED, verdict_reasons))
    sentences = list_reasons(patterns)
    if len(model_rows := np.intersect1d(verified_rows, dataset.model_rows)):
        reason_index[model_rows], sentences = len(sentences), (*sentences, MODEL_VERDICT_REASON)

    order = _argsort_descending(probability)
    rank = np.empty(dataset.row_count, int)
    rank[order] = np.arange(1, dataset.row_count + 1)
    reported, pattern_index = assign_rows(
        dataset, assessment, patterns, cause=cause, suggested=suggested, settled=settled, order=order
    )

    is_open = ~settled & dataset.is_checked
    totals = ErrorTotals.from_probabilities(probability, assessment.change_probability, is_open)
    remaining, known_count = summary.estimate_error_count(totals), int(probability[settled].sum())
    trusted_count = len(dataset.trusted.rows)
    undetectable_fraction = min(MIN_DETECTABLE_TRUSTED_ROWS / max(trusted_count, 1), 1.0)
    return Findings(
        probability=probability,
        suggested=suggested,
        flagged=flagged,
        rank=rank,
        settled=settled,
        predicted=assessment.predicted,
        pattern_index=pattern_index,
        reason_index=reason_index,
        reasons=sentences,
        patterns=reported,
        suspected=tuple(list_suspected(assessment, patterns, settled, order)),
        wrong=summary.add_known_errors(remaining, known_count),
        remaining=remaining,
        verify_next=select_rows_to_verify(assessment, patterns, is_open, trusted_count),
        has_few_trusted=trusted_count < min(MIN_TRUSTED_ROWS, dataset.row_count / 4),
        undetectable_fraction=undetectable_fraction if summary.searched_patterns else 1.0,
        alarms=summary.alarms,
        notes=notes,
        tested_rules=summary.tested_rules,
    )


def list_reasons(patterns: Sequence[Pattern]) -> tuple[str, ...]:
    """Return the sentences that `Findings.reason_index` refers to: `REASONS`, then one for each pattern."""
    descriptions = (
        pattern.description
        if pattern.probability >= MIN_REPORTED_PROBABILITY
        else f"Unconfirmed, verify a few: {pattern.description}"
        for pattern in patterns
    )
    return (*REASONS, *descriptions)


def _get_reason_indices(dataset: Dataset, assessment: Assessment, cause: Ints) -> Ints:
    """Return each row's index into `list_reasons`. `cause` is the first result of `find_causes`."""
    disagreement = (
        DIFFERS
        if dataset.task == "classification"
        else np.where(dataset.given > assessment.predicted, ABOVE, BELOW)
    )
    suspect_reason = np.where(assessment.is_from_correction, CORRECTION, disagreement)
    reason = np.where(assessment.probability >= MIN_SUSPECT_PROBABILITY, suspect_reason, AGREES)
    return np.where(cause < 0, np.where(np.isnan(dataset.given), UNLABELED, reason), len(REASONS) + cause)


def _describe_duplicates(dataset: Dataset, duplicates: DuplicateConflicts) -> str:
    first_group = duplicates.rows[duplicates.group == duplicates.group[0]]
    example_ids = format_list(map(to_text, dataset.ids[first_group].tolist()))
    return (
        f"{len(duplicates.rows):,} rows have a duplicate with another label, such as the ids {example_ids}."
    )


def _apply_duplicate_evidence(
    dataset: Dataset, duplicates: DuplicateConflicts, probability: Floats, suggested: Floats, flagged: Mask
) -> None:
    """Update the last three arrays in place, so that each group of duplicates gets one suggested label.

    A verified row decides its whole group.
    """
    (verified_rows, verdicts), rows = dataset.verified, duplicates.rows
    prior = probability.copy()
    prior[verified_rows] = dataset.is_label_changed(verdicts, verified_rows)
    correct_probability, best_labels = duplicates.resolve_labels(dataset.given, prior)
    probability[rows] += duplicates.same_item_probability * (1 - correct_probability - probability[rows])
    suggested[rows] = best_labels
    flagged[rows] = (2 * probability[rows] - 1 > MIN_FLAG_MARGIN) & (best_labels != dataset.given[rows])


def _argsort_descending(values: Floats) -> Ints:
    """Return a stable descending order. NumPy's stable sort is several times slower than polars'."""
    frame = pl.DataFrame({"value": values}).with_row_index()
    return frame.sort("value", descending=True, maintain_order=True)["index"].to_numpy().astype(int)
