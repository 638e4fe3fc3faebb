"""A result whose review starts with the rows that an explanation cites."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from duti.attribution.engine import Attribution
from duti.data.dataset import Dataset
from duti.findings.types import Detector, Findings, Ruling
from duti.report.tables import ExtraTable
from duti.result import Result
from duti.utils.arrays import Ints
from duti.utils.text import format_list

if TYPE_CHECKING:
    from duti.attribution.explanation import Explanation

FAILURES_FILE, CAUSES_FILE = "explanation.csv", "causes.csv"


@dataclass(frozen=True, eq=False)
class CitingDetector:
    """A `Detector` that ranks the unsettled cited rows first, and names their failures in their reasons."""

    detector: Detector
    attribution: Attribution

    @cached_property
    def failures_by_row(self) -> dict[int, list[int]]:
        """The failures that cite each row. The rows are ordered by their index within a citation."""
        citations = [outcome.citation.rows.tolist() for outcome in self.attribution.outcomes]
        failures: dict[int, list[int]] = defaultdict(list)
        for position, rows in enumerate(citations):
            for row in rows:
                failures[row].append(position)
        return {row: failures[row] for row in chain(*zip_longest(*citations)) if row is not None}

    def compute_findings(self, dataset: Dataset, rulings: Sequence[Ruling] = ()) -> Findings:
        findings = self.detector.compute_findings(dataset, rulings)
        rows = np.array(list(self.failures_by_row), int)
        rows = rows[~findings.settled[rows] & (findings.suggested[rows] != dataset.given[rows])]
        order, rank = np.argsort(findings.rank), np.empty_like(findings.rank)
        rank[_move_to_front(rows, order)] = np.arange(1, len(rank) + 1)
        reasons = [
            f"{_format_citation(self.failures_by_row[row])} {findings.reasons[findings.reason_index[row]]}"
            for row in rows.tolist()
        ]
        reason_index = findings.reason_index.copy()
        reason_index[rows] = len(findings.reasons) + np.arange(len(rows))
        return replace(
            findings,
            rank=rank,
            verify_next=_move_to_front(rows, findings.verify_next),
            reasons=(*findings.reasons, *reasons),
            reason_index=reason_index,
        )

    def find_nearest_neighbors(self, row: int, count: int) -> Ints:
        return self.detector.find_nearest_neighbors(row, count)


@dataclass(frozen=True, eq=False, repr=False)
class ExplainedResult(Result):
    """A `Result` with a `CitingDetector`. Its report and output directory include the `explanation`."""

    explanation: Explanation = field(kw_only=True)

    @classmethod
    def from_result(cls, result: Result, explanation: Explanation) -> ExplainedResult:
        detector = CitingDetector(result.detector, explanation.attribution)
        return cls(result.table, detector, result.rulings, explanation=explanation)

    @cached_property
    def extra_tables(self) -> tuple[ExtraTable, ...]:
        explanation = self.explanation
        failures, causes = explanation.build_frames()
        description = f"{explanation.headline} {explanation.evidence}"
        return (
            ExtraTable(FAILURES_FILE, "Failures", description, failures, page=explanation.to_html()),
            ExtraTable(CAUSES_FILE, "Cited rows", "The training rows behind each failure.", causes),
            *super().extra_tables,
        )


def _move_to_front(first: Ints, rows: Ints) -> Ints:
    return np.r_[first, rows[~np.isin(rows, first)]]


def _format_citation(positions: list[int]) -> str:
    return f"Cited for failure{'s' * (len(positions) > 1)} {format_list(map(str, positions))}."
