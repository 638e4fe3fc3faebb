"""Assign rows to patterns.

A row belongs to a pattern only if it lies in the stated region, the stated change can produce its given
label, and its suggestion is that change undone. `Assessment.restored` holds all three for every detector.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.assessment import MIN_SUSPECT_PROBABILITY, Assessment, is_reported, is_shown
from duti.findings.types import Pattern
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.rounding import RELATIVE_TOLERANCE, infer_rounding_step

MIN_CAUSE_PROBABILITY = 0.02  # that a pattern changed a row, for it to be the row's reason
MAX_ROUNDING = 1e-3  # the relative difference up to which a verdict's last digit may be rounded another way


def find_causes(assessment: Assessment, patterns: Sequence[Pattern]) -> tuple[Ints, Floats]:
    """Return the index of the pattern that explains each row, or -1, and the row's restored label.

    A pattern explains a row if it accounts for most of the probability that the label is wrong.
    """
    cause, restored = np.full(len(assessment.probability), -1), assessment.suggested.copy()
    largest = np.maximum(assessment.probability / 2, MIN_CAUSE_PROBABILITY)
    for index, pattern in enumerate(patterns):
        candidates = np.flatnonzero(_is_candidate(assessment, index))
        if not is_reported(pattern):  # an unconfirmed pattern must not alter a flagged suggestion
            is_altered = assessment.restored[index, candidates] != assessment.suggested[candidates]
            candidates = candidates[~(assessment.flagged[candidates] & is_altered)]
        probability = pattern.probability * assessment.change_probability[index, candidates]
        explained = candidates[is_larger := probability > largest[candidates]]
        cause[explained], largest[explained] = index, probability[is_larger]
        restored[explained] = assessment.restored[index, explained]
    return cause, restored


def assign_rows(
    dataset: Dataset,
    assessment: Assessment,
    patterns: Sequence[Pattern],
    *,
    cause: Ints,
    suggested: Floats,
    settled: Mask,
    order: Ints,
) -> tuple[tuple[Pattern, ...], Ints]:
    """Return the reported patterns with their rows in `order`, and each row's index among them, or -1.

    `suggested` and `settled` include the verdicts and rulings. Patterns share rows only if they change
    different tags.
    """
    reported = [(index, pattern) for index, pattern in enumerate(patterns) if is_reported(pattern)]
    verified_rows, verdicts = dataset.verified
    has_verdict = np.zeros(dataset.row_count, bool)
    has_verdict[verified_rows[~np.isnan(verdicts)]] = True
    tolerance = RELATIVE_TOLERANCE * np.abs(suggested)
    if dataset.task == "regression":
        true_values = suggested[has_verdict]
        tolerance[has_verdict] += np.minimum(
            infer_rounding_step(true_values), MAX_ROUNDING * np.abs(true_values)
        )
    evidence = [_get_supporting_rows(dataset, pattern) for _, pattern in reported]
    cause = cause.copy()
    for (index, _), supporting_rows in zip(reported, evidence, strict=True):
        cause[supporting_rows] = index

    completed, pattern_index = list[Pattern](), np.full(dataset.row_count, -1)
    for (index, pattern), supporting_rows in zip(reported, evidence, strict=True):
        agrees = (np.abs(suggested - assessment.restored[index]) <= tolerance) & dataset.is_label_changed(
            suggested
        )
        if pattern.lossy:  # an accepted estimate stands when a later fit estimates another label
            agrees |= settled & ~has_verdict & ~np.isnan(assessment.restored[index])
        agrees[supporting_rows] = True
        if pattern.tag is None:
            is_member = agrees & (cause == index)
        else:
            is_member = agrees & _is_candidate(assessment, index) & ~has_verdict
            is_member[supporting_rows] = True
        members = _select_likeliest(np.where(settled, 1, assessment.change_probability[index]) * is_member)
        pattern_index[members & ((cause == index) | (pattern_index < 0))] = len(completed)
        completed.append(_with_rows(pattern, order[members[order]], assessment.in_region[index]))
    return tuple(completed), pattern_index


def list_suspected(
    assessment: Assessment, patterns: Sequence[Pattern], settled: Mask, order: Ints
) -> Iterator[Pattern]:
    """Yield the patterns that are too doubtful to report and have open rows, likeliest first."""
    for index, pattern in sorted(enumerate(patterns), key=lambda pair: -pair[1].probability):
        if is_shown(pattern) and not is_reported(pattern):
            members = _select_likeliest(
                assessment.change_probability[index] * assessment.in_region[index] * ~settled
            )
            if members.any():
                yield _with_rows(pattern, order[members[order]], assessment.in_region[index])


def _is_candidate(assessment: Assessment, index: int) -> Mask:
    return (assessment.change_probability[index] >= MIN_SUSPECT_PROBABILITY) & ~np.isnan(
        assessment.restored[index]
    )


def _get_supporting_rows(dataset: Dataset, pattern: Pattern) -> Ints:
    supporting_rows = dataset.trusted.rows[pattern.supporting]
    return supporting_rows[supporting_rows < dataset.row_count]


def _with_rows(pattern: Pattern, members: Ints, in_region: Mask) -> Pattern:
    return replace(pattern, rows=members, region=np.concatenate([np.flatnonzero(in_region), pattern.region]))


def _select_likeliest(probabilities: Floats) -> Mask:
    """Return the set of rows with the highest expected F1, if each is a member with these probabilities."""
    descending = -np.sort(-probabilities[probabilities > 0])
    overlap = 2 * descending.cumsum() / (np.arange(1, len(descending) + 1) + descending.sum())
    return probabilities >= (descending[overlap.argmax()] if len(descending) else 1)
