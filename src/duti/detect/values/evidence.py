"""`CellEvidence`, the output of each model in this package, and its addition to a detector's assessment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duti.data.dataset import Dataset
from duti.findings.assessment import MIN_FLAG_MARGIN, Assessment, ModelSummary, is_reported
from duti.findings.membership import find_causes
from duti.findings.types import Pattern
from duti.utils.arrays import Floats, Ints, Mask

MIN_PATTERN_ROWS = 3  # fewer flagged rows get the sentence as their reason, but form no pattern
MAX_PATTERN_PROBABILITY = 0.99


@dataclass(frozen=True, eq=False)
class CellEvidence:
    """One cause of errors, and the `rows` that it may affect. Each array has an element for each of them."""

    description: str
    fix: str
    rows: Ints
    probability: Floats  # that the given label is wrong
    suggested: Floats  # NaN if there is none
    confidence: Floats  # that `suggested` is the true label, if the given one is wrong
    columns: tuple[str, ...] = ()  # that the evidence comes from
    is_lossy: bool = True
    is_decisive: bool = False  # it replaces the other evidence on its rows even where it finds no error

    @property
    def flagged(self) -> Mask:
        """Where the suggestion is expected to remove more error than it adds, by `MIN_FLAG_MARGIN`."""
        gain = self.probability * self.confidence - (1 - self.probability)
        return (gain > MIN_FLAG_MARGIN) & ~np.isnan(self.suggested)


def find_verified_changes(dataset: Dataset) -> tuple[Ints, Floats]:
    """Return the verified rows in which one label replaces another, and their true labels."""
    rows, labels = dataset.verified
    is_changed = ~np.isnan(labels + dataset.given[rows]) & (labels != dataset.given[rows])
    return rows[is_changed], labels[is_changed]


def add_evidence(
    dataset: Dataset, assessment: Assessment, summary: ModelSummary, evidence: Sequence[CellEvidence]
) -> tuple[Assessment, ModelSummary]:
    """Return `assessment` and `summary` with a pattern for each of `evidence`, which is in order of priority.

    A row goes to the first evidence that flags it or is decisive, and otherwise to the one that finds it most
    suspect. The rows of a reported, reversible pattern are left as they are.
    """
    probability, suggested = assessment.probability.copy(), assessment.suggested.copy()
    flagged, owner = assessment.flagged.copy(), np.full(dataset.row_count, -1)
    reversible = [
        index for index, each in enumerate(summary.patterns) if is_reported(each) and not each.lossy
    ]
    is_final = np.isin(find_causes(assessment, summary.patterns)[0], reversible)
    for index, each in enumerate(evidence):
        is_taken = each.is_decisive | each.flagged | (each.probability > probability[each.rows])
        is_taken &= ~is_final[each.rows]
        rows = each.rows[is_taken]
        probability[rows] = each.probability[is_taken]
        flagged[rows] = each.flagged[is_taken]
        owner[rows] = index
        suggested[rows] = np.where(
            np.isnan(each.suggested[is_taken]), dataset.given[rows], each.suggested[is_taken]
        )
        is_final[rows] = each.is_decisive | flagged[rows]

    indices = np.unique(owner[owner >= 0])
    in_region = owner == indices[:, None]
    patterns = (_build_pattern(dataset, evidence[index], flagged & (owner == index)) for index in indices)
    earlier_restored = assessment.restored.reshape(-1, dataset.row_count)
    combined = replace(
        assessment,
        probability=probability,
        suggested=suggested,
        flagged=flagged,
        change_probability=np.vstack([assessment.change_probability * (owner < 0), in_region * probability]),
        in_region=np.vstack([assessment.in_region, in_region]),
        restored=np.vstack([earlier_restored, np.where(in_region, suggested, np.nan)]),
    )
    return combined, replace(summary, patterns=(*summary.patterns, *patterns))


def _build_pattern(dataset: Dataset, evidence: CellEvidence, flagged: Mask) -> Pattern:
    trusted, no_rows = dataset.trusted, np.zeros(0, int)
    suggested = np.full(dataset.row_count, np.nan)
    suggested[evidence.rows] = evidence.suggested
    entries = np.flatnonzero(np.isin(trusted.rows, np.flatnonzero(flagged)))
    rows, labels = trusted.rows[entries], trusted.labels[entries]
    return Pattern(
        evidence.description,
        evidence.fix,
        MAX_PATTERN_PROBABILITY,
        no_rows,
        no_rows,
        evidence.columns,
        supporting=entries[
            dataset.is_label_changed(labels, rows) if evidence.is_lossy else labels == suggested[rows]
        ],
        opposing=entries[labels == dataset.given[rows]],
        lossy=evidence.is_lossy,
        is_scattered=bool(flagged.sum() < MIN_PATTERN_ROWS),
    )
