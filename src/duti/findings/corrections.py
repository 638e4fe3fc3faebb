"""Determine which labels change in the corrected table, their new values, and the reason for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.types import Findings, Pattern, Ruling
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.validation import check_choice

Doubtful = Literal["blank", "drop"]

# The documented values of the change log's `why` column.
REASON_VERDICT = "verdict"
REASON_MODEL = "model's verdict"
REASON_UNKNOWN = "wrong but unknown"
REASON_FLAGGED = "flagged"
REASON_PATTERN = "accepted pattern"
REASON_ESTIMATE = "estimate from accepted pattern"
REASON_DOUBTFUL = "doubtful"
REASON_EXCLUDED = "does not belong"
REASON_DROPPED = "row dropped"

EXCLUDED_ROW_SENTENCE = "Judged not to belong in the table."


@dataclass(frozen=True, eq=False)
class Corrections:
    """The labels that change, in training-row order."""

    rows: Ints
    labels: Floats  # encoded as in `Dataset.given`; NaN empties the cell
    reasons: list[str]
    dropped_rows: Ints  # the subset of `rows` that is removed from the table; their labels are NaN


def create_ruling(pattern: Pattern, findings: Findings, accepted: bool) -> Ruling:
    """Return a ruling on `pattern`. Accepting a lossy pattern covers only its flagged rows."""
    is_estimate = accepted and pattern.lossy
    rows = pattern.rows[findings.flagged[pattern.rows]] if is_estimate else pattern.rows
    labels = findings.suggested[rows]
    return Ruling(pattern.description, accepted, rows, labels, is_estimate, pattern.tag, pattern.rule)


def protect_evaluation_rows(
    dataset: Dataset, rulings: Sequence[Ruling], findings: Findings | None = None
) -> tuple[tuple[Ruling, ...], Findings | None]:
    """Remove every estimate and doubt on an evaluation row from `rulings` and `findings`.

    A model that rewrote or dropped the labels that it is scored on would inflate its own score. What remains
    for those rows is verdicts, and the rulings on reversible patterns.
    """
    if not dataset.splits:
        return tuple(rulings), findings
    is_training = ~dataset.is_evaluation
    protected_rulings = tuple(
        replace(ruling, rows=ruling.rows[is_kept], labels=ruling.labels[is_kept])
        for ruling in rulings
        for is_kept in [is_training[ruling.rows] | (not ruling.is_estimate)]
    )
    return protected_rulings, findings and replace(
        findings, flagged=findings.flagged & is_training, probability=findings.probability * is_training
    )


def compute_corrections(
    dataset: Dataset,
    rulings: Sequence[Ruling],
    findings: Findings | None = None,
    doubtful: Doubtful | None = None,
    accept_flagged: bool = True,
    keep_rows: bool = False,
) -> Corrections:
    """Combine verdicts, accepted patterns and, given `findings` and `accept_flagged`, flagged suggestions.

    From the strongest: a person's verdict, a ruling, a model's verdict, a flag. A label that is wrong but
    unknown is emptied, since no model should train on it, unless a flagged suggestion replaces it.

    With `doubtful`, no estimate is written: a label that is probably wrong is emptied, or its row dropped,
    unless a verdict or a reversible pattern corrects it.

    An excluded row is dropped; with `keep_rows` or `doubtful="blank"`, its label is emptied instead.

    Evaluation rows are subject to `protect_evaluation_rows`, and take no model's verdict.
    """
    rulings, findings = protect_evaluation_rows(dataset, rulings, findings)
    check_choice("doubtful", doubtful, (None, *get_args(Doubtful)))
    labels = dataset.given.copy()
    reasons = np.full(dataset.row_count, "", object)
    is_exact = np.zeros(dataset.row_count, bool)  # the new label is a verdict, or inverts a known change
    for ruling in rulings:
        if ruling.accepted:
            prefix = REASON_ESTIMATE if ruling.is_estimate else REASON_PATTERN
            labels[ruling.rows], is_exact[ruling.rows] = ruling.labels, not ruling.is_estimate
            reasons[ruling.rows] = f"{prefix}: {ruling.description}"

    verified_rows, verdicts = dataset.verified
    is_model = np.isin(verified_rows, dataset.model_rows)
    is_used = ~is_model | ((reasons == "") & ~dataset.is_evaluation)[verified_rows]
    verified_rows, verdicts, is_model = verified_rows[is_used], verdicts[is_used], is_model[is_used]
    labels[verified_rows], is_exact[verified_rows] = verdicts, ~np.isnan(verdicts)
    reasons[verified_rows] = np.select(
        [np.isnan(verdicts), is_model], [REASON_UNKNOWN, REASON_MODEL], REASON_VERDICT
    )
    is_unknown = reasons == REASON_UNKNOWN

    if findings is not None and accept_flagged:
        is_taken = findings.flagged & ((reasons == "") | is_unknown) & (findings.suggested != dataset.given)
        labels[is_taken] = findings.suggested[is_taken]
        is_exact[is_taken] = get_reversible_mask(findings)[is_taken]
        reasons[is_taken] = REASON_FLAGGED
    if doubtful:
        is_doubtful = reasons != ""
        if findings is not None:
            is_doubtful |= findings.flagged | (findings.probability > 0.5)
        is_doubtful &= ~is_exact
        labels[is_doubtful] = np.nan
        reasons[is_doubtful] = np.where(is_unknown[is_doubtful], REASON_UNKNOWN, REASON_DOUBTFUL)

    labels[dataset.excluded], reasons[dataset.excluded] = np.nan, REASON_EXCLUDED
    changed_rows = np.union1d(np.flatnonzero(dataset.is_label_changed(labels)), dataset.excluded)
    dropped_rows = changed_rows[np.isnan(labels[changed_rows]) & (doubtful == "drop")]
    if doubtful is None and not keep_rows:
        dropped_rows = dataset.excluded
    reasons[dropped_rows] = f"{REASON_DROPPED}: " + reasons[dropped_rows]
    return Corrections(changed_rows, labels[changed_rows], reasons[changed_rows].tolist(), dropped_rows)


def settle_excluded_rows(findings: Findings, dataset: Dataset) -> Findings:
    """Mark the excluded rows as settled, with no suggestion. A detector sees them only as unlabeled."""
    if not len(dataset.excluded):
        return findings
    is_excluded = np.isin(np.arange(dataset.row_count), dataset.excluded)
    return replace(
        findings,
        suggested=np.where(is_excluded, np.nan, findings.suggested),
        settled=findings.settled | is_excluded,
        reason_index=np.where(is_excluded, len(findings.reasons), findings.reason_index),
        reasons=(*findings.reasons, EXCLUDED_ROW_SENTENCE),
    )


def get_reversible_mask(findings: Findings) -> Mask:
    """Return which rows are in a reversible pattern, whose suggestions are exact."""
    reversible_indices = [index for index, pattern in enumerate(findings.patterns) if not pattern.lossy]
    return np.isin(findings.pattern_index, reversible_indices)
