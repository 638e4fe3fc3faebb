"""The backend for a table that is loaded whole, and therefore has one partition."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import polars as pl

from duti.data.table import Table
from duti.findings.types import Findings
from duti.io.spreadsheet import write_escaped_csv
from duti.report.summary import Summary
from duti.report.tables import ExtraTable
from duti.result import Result
from duti.workspace.backends.base import ApplyOptions, RestoredPartition, RestoredTable
from duti.workspace.cache.cards import build_result_cards
from duti.workspace.cache.entry import CacheBody
from duti.workspace.cache.restore import restore_findings
from duti.workspace.cache.shortlist import (
    LIMITS_WITHOUT_IMAGES,
    MAX_SHORTLIST_ROWS,
    Shortlist,
    select_review_rows,
)
from duti.workspace.decisions.audit_progress import get_usable_decisions
from duti.workspace.decisions.audits import measure_latest_audit
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.replay import apply_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.directory import FINDINGS_FILE, Workspace

PROBABILITY_DECIMALS = 6  # in findings.csv; more digits are noise, and `rank` keeps the exact order


@dataclass(frozen=True)
class CheckResult:
    """The detector's result with the stored decisions applied."""

    is_sample: ClassVar[bool] = False

    result: Result
    decision_counts: DecisionCounts
    summary: Summary
    unreviewed_table: Table
    used_decision_ids: list[int]  # of the decisions that the fit included

    @classmethod
    def from_decisions(
        cls, unreviewed_result: Result, decisions: Sequence[ResolvedDecision]
    ) -> "CheckResult":
        """Apply `decisions` to `unreviewed_result`, and add the latest finished audit to the summary."""
        result = apply_decisions(unreviewed_result, decisions)
        summary = replace(result.summary, audit=measure_latest_audit(unreviewed_result.table, decisions))
        used_ids = [decision.id for decision in get_usable_decisions(decisions) if decision.kind != "skip"]
        return cls(
            result, DecisionCounts.from_decisions(decisions), summary, unreviewed_result.table, used_ids
        )

    @property
    def table_name(self) -> str:
        return self.result.table.name

    @property
    def table(self) -> Table:
        return self.result.table

    @property
    def findings(self) -> Findings:
        return self.result.findings

    @property
    def extra_tables(self) -> Sequence[ExtraTable]:
        return self.result.extra_tables

    @cached_property
    def review_findings(self) -> Findings:
        return self.result.review_findings

    @property
    def notes(self) -> list[str]:
        return [*self.decision_counts.notes, *self.result.notes]

    def write_findings(self, path: Path) -> None:
        frame = self.result.to_polars()
        write_escaped_csv(frame.with_columns(pl.col("probability").round(PROBABILITY_DECIMALS)), path)

    def build_cache_entry(self) -> tuple[Shortlist, CacheBody]:
        findings = self.review_findings
        # With a conflict the shortlist is empty: a review asks about it first, which needs the loaded table.
        max_rows = 0 if self.decision_counts.conflicts else MAX_SHORTLIST_ROWS
        rows, informative_count = select_review_rows(findings, max_rows)
        cards = build_result_cards(self.result, self.unreviewed_table, findings, rows, LIMITS_WITHOUT_IMAGES)
        shortlist = Shortlist.from_table(
            self.table, self.summary, self.decision_counts, cards, informative_count
        )
        return shortlist, CacheBody.from_findings(self.unreviewed_table, self.findings)


@dataclass(frozen=True)
class InMemoryBackend:
    """Fits the detector in this process, and keeps every row's findings in the cache."""

    findings_name: ClassVar[str] = FINDINGS_FILE

    workspace: Workspace

    @contextmanager
    def run_detector(self) -> Iterator[CheckResult]:
        unreviewed_result = self.workspace.run_debug()
        decisions = load_decisions(unreviewed_result.table, self.workspace.store)
        yield CheckResult.from_decisions(unreviewed_result, decisions)

    def restore_table(self, options: ApplyOptions) -> RestoredTable:
        state = restore_findings(self.workspace, options.needs_findings)
        partition = RestoredPartition(
            state.table, state.rulings, state.findings, state.unreviewed_flags, state.decisions
        )
        patterns = state.findings.patterns if state.findings else ()
        return RestoredTable([partition], patterns, state.notes, lambda: state.decision_counts)
