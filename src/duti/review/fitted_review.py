"""A review of the whole table with fitted models, whose ranking is updated on request."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from duti.data.identity.keys import KeyBasis
from duti.errors import DutiError
from duti.findings.rules.rule import Rule, merge_rules
from duti.label_types.label_parser import LabelParser
from duti.label_types.registry import get_label_type
from duti.report.rules import describe_rule_status
from duti.report.summary import Summary
from duti.result import Result
from duti.review.assignment import ANONYMOUS_CLIENT, Client, RowAssignment
from duti.review.base import PATTERN_CHANGED_MESSAGE, Review, StaleStateError
from duti.review.queue import ReviewStep, choose_next_step
from duti.review.ranking import Ranking, RuleEdit, split_rules
from duti.review.state import ReviewState
from duti.workspace.backends.in_memory import CheckResult
from duti.workspace.cache.cards import build_result_cards
from duti.workspace.cache.key import CacheKey
from duti.workspace.cache.shortlist import CARD_LIMITS, Card
from duti.workspace.check import rewrite_outputs, save_cache
from duti.workspace.decisions.audit_progress import (
    AuditProgress,
    find_open_audit,
    get_usable_decisions,
    list_audits,
)
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import resolve_decisions, to_stored_labels
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.schema import RulingRecord
from duti.workspace.decisions.store import Decision, DecisionStore
from duti.workspace.directory import Workspace
from duti.workspace.rules import read_summary, update_rules_files


@dataclass(frozen=True)
class OutputUpdater:
    """Keeps the files of the output directory consistent with the decision store.

    Each update compares with the file on disk, so it also completes the updates of a server that was killed.
    """

    workspace: Workspace
    cache_key: CacheKey

    def store_findings(self, check_result: CheckResult) -> None:
        """Cache the findings that the page is about to show, for `duti apply`."""
        save_cache(self.workspace, self.cache_key, check_result)

    def update_rules(self) -> None:
        update_rules_files(self.workspace)

    def update_report(
        self, summary: Summary, counts: DecisionCounts, build_result: Callable[[], CheckResult]
    ) -> None:
        """Rewrite the report and summary.json from `build_result()` if the audit or the agreement changed."""
        stored = read_summary(self.workspace)
        stored_audit, stored_review = stored.get("audit"), stored.get("review", {})
        is_current = (stored_audit["sentences"] if stored_audit else []) == summary.audit_sentences
        if not is_current or stored_review.get("sentences", []) != counts.team_notes:
            rewrite_outputs(self.workspace, build_result())


class FittedReview(Review):
    """A review that reranks the rows after each decision, and supports rulings, rule edits and audits.

    `unreviewed_result` is the result before any stored decision. `debug_with_rules(rules)` computes that
    result again with other rules.
    """

    def __init__(
        self,
        unreviewed_result: Result,
        store: DecisionStore,
        outputs: OutputUpdater | None = None,
        debug_with_rules: Callable[[list[Rule]], Result] | None = None,
        started_as_audit: bool = False,  # true if that audit may have been finished during the fit
    ) -> None:
        super().__init__(store)
        self._unreviewed_result, self.table = unreviewed_result, unreviewed_result.table
        self.table_name, self.label_type = self.table.name, get_label_type(self.table)
        self._outputs, self._debug_with_rules = outputs, debug_with_rules
        self._unedited_result = unreviewed_result  # `_unreviewed_result` before any rule was edited
        self._edits: list[RuleEdit] = []
        self._ranking_lock = threading.Lock()
        self._started_as_audit = started_as_audit or find_open_audit(self._load_decisions()) is not None
        self._latest_ranking: Ranking
        self._ranked_decision_ids: list[int] | None = None  # the decisions that `_latest_ranking` reflects
        # The first lookup scans the whole table, so do it now and not during a request.
        self.find_row(self.get_row_key(0))
        self.notes = self.get_state(wait=True).decision_counts.notes

    @property
    def label_parser(self) -> LabelParser:
        codec = self._latest_ranking.result.table.schema.label_codec  # with the classes that verdicts added
        return self.label_type.create_label_parser(replace(self.table.label_formatter, codec=codec))

    def get_state(self, wait: bool = False, client: Client = ANONYMOUS_CLIENT) -> ReviewState:
        if wait:
            self._rerank()
        self._ensure_inputs_unchanged()
        all_decisions, ranking = self._load_decisions(), self._latest_ranking
        if audit := self._find_active_audit(all_decisions):
            return self._build_audit_state(all_decisions, audit, client, ranking)
        counts = DecisionCounts.from_decisions(all_decisions)
        decisions = [decision for decision in all_decisions if decision.kind != "audit"]
        assignment = self._assign_rows(client, decisions)
        step = assignment.prioritize(self._choose_step(decisions, counts, assignment, ranking), self.has_card)
        return ReviewState(decisions, counts, assignment, step, ranking)

    def _choose_step(
        self,
        decisions: Sequence[ResolvedDecision],
        counts: DecisionCounts,
        assignment: RowAssignment,
        ranking: Ranking,
    ) -> ReviewStep:
        # An acceptance that the ranking reflects is left to `findings.settled`, which keeps a row open if
        # another of its tags is still flagged.
        ranked_ids = set(ranking.check_result.used_decision_ids)
        accepted_rows = [
            decision.rows
            for decision in decisions
            if decision.kind == "accept" and decision.id not in ranked_ids
        ]
        closed_rows = np.concatenate(
            [np.array([*assignment.verdicts, *assignment.leased_rows], int), *accepted_rows]
        )
        findings = ranking.check_result.review_findings
        step = choose_next_step(findings, counts.verdict_count, closed_rows, assignment.skipped_rows)

        # Rows whose verdicts are in conflict come first, unless only the trusted file can resolve that.
        conflicts = [row for row, verdict in assignment.verdicts.items() if verdict.conflict]
        is_trusted, unavailable_rows = self._unreviewed_result.findings.settled, assignment.unavailable_rows
        if open_conflicts := [
            row for row in conflicts if row not in unavailable_rows and not is_trusted[row]
        ]:
            return replace(step, row=open_conflicts[0], is_exploration=False, should_stop=False)
        return step

    def get_audit_result(self) -> CheckResult | None:
        audit = self._find_active_audit(self._load_decisions())
        if not (audit and audit.is_finished):
            return None
        self._rerank()
        return self._latest_ranking.check_result

    def _find_active_audit(self, decisions: Sequence[ResolvedDecision]) -> AuditProgress | None:
        """Return the latest audit if it is unfinished, or if this review started as an audit.

        The second case keeps an accidental key press after the audit's last row from deciding another row.
        """
        latest = list_audits(decisions)[-1:]
        return next((audit for audit in latest if self._started_as_audit or not audit.is_finished), None)

    def build_card(self, row: int, state: ReviewState) -> Card:
        check_result = (state.ranking or self._latest_ranking).check_result
        # The latest findings would reveal the first verdict, or present one side of a dispute as trusted.
        if row in state.assignment.blind_rows or row in state.assignment.disputed_rows:
            check_result = self._initial_check_result
        findings = None if state.audit else check_result.review_findings
        return build_result_cards(check_result.result, self.table, findings, np.array([row]), CARD_LIMITS)[0]

    @cached_property
    def _initial_check_result(self) -> CheckResult:
        return CheckResult.from_decisions(self._unedited_result, [])

    def get_row_keys(self, rows: Sequence[int]) -> list[str]:
        return self.table.compute_row_keys(np.array(rows, int))

    def find_rows(self, keys: Sequence[str]) -> list[int]:
        return [int(row) for row in self.table.find_rows(keys, self._key_basis)]

    def exclude_row(
        self, row: int, previous_verdict_id: int | None = None, client: Client = ANONYMOUS_CLIENT
    ) -> None:
        # A dry run, which raises if the exclusion would leave no labeled row.
        self._latest_ranking.result.table.exclude_rows(self.table.dataset.expand_to_groups(np.array([row])))
        super().exclude_row(row, previous_verdict_id, client)

    def record_ruling(self, token: str, accepted: bool, client: Client = ANONYMOUS_CLIENT) -> None:
        with self._decision_lock:
            self._rerank_after_rulings()
            ranking, table = self._latest_ranking, self.table
            pending = next((pending for pending in ranking.pending_patterns if pending.token == token), None)
            if pending is None or pending.required_verdict_count:
                raise StaleStateError(PATTERN_CHANGED_MESSAGE)
            ruling = ranking.result.create_ruling(pending.pattern, accepted)
            replaced_rules = pending.edit.replaced_rules if pending.edit else ()
            self._record_decision(
                Decision(
                    "accept" if accepted else "reject",
                    ruling.description,
                    self._key_basis,
                    table.compute_row_keys(ruling.rows),
                    to_stored_labels(table.dataset, table.dataset.given[ruling.rows]),
                    to_stored_labels(ranking.result.table.dataset, ruling.labels),
                    ruling=RulingRecord(ruling.is_estimate, ruling.tag, ruling.rule, replaced_rules),
                ),
                client,
            )

    def _rerank_after_rulings(self) -> None:
        """Rerank if the ranking lacks another tab's ruling, and so may still list that pattern as pending."""
        decisions = get_usable_decisions(self._load_decisions())
        ruling_ids = {decision.id for decision in decisions if decision.kind in ("accept", "reject")}
        if not ruling_ids <= set(self._latest_ranking.check_result.used_decision_ids):
            self._rerank()

    def test_rule(self, rule: Rule, original: Rule) -> str:
        if self._debug_with_rules is None or self.get_state().audit:
            return super().test_rule(rule, original)
        with self._ranking_lock:
            findings = self._latest_ranking.result.findings
            other_rules, replaced_rules = split_rules(findings, self._edits, original)
            edits = [edit for edit in self._edits if edit.rule in other_rules]
            unreviewed_result = self._debug_with_rules([*merge_rules(other_rules, [], [rule]), rule])
            decisions = self._load_decisions_without_skips()
            check_result = CheckResult.from_decisions(unreviewed_result, decisions)
            tested = check_result.summary.tested_rules[-1]
            status = f"Your rule {describe_rule_status(tested)}."
            if not tested.pattern:
                return f"{status} {tested.explanation}"
            edits = [*edits, RuleEdit(tested.rule, replaced_rules)]
            self._publish_ranking(Ranking.from_check_result(check_result, edits))
            self._unreviewed_result, self._edits = unreviewed_result, edits
            self._update_outputs(decisions)
        return f"{status} {check_result.summary.patterns[tested.pattern - 1].evidence_text}"

    @property
    def _key_basis(self) -> KeyBasis:
        return self.table.key_basis

    def _resolve_decisions(self, decisions: Sequence[Decision]) -> list[ResolvedDecision]:
        return resolve_decisions(self.table, decisions)

    def _find_edited_files(self) -> list[Path]:
        return self.table.find_modified_files()

    def _load_decisions_without_skips(self) -> list[ResolvedDecision]:
        return [decision for decision in self._load_decisions() if decision.kind != "skip"]

    def _rerank(self) -> None:
        """Recompute the ranking if the decisions have changed, and retry a failed update of the outputs."""
        with self._ranking_lock:
            decisions = self._load_decisions_without_skips()
            if [decision.id for decision in get_usable_decisions(decisions)] != self._ranked_decision_ids:
                check_result = CheckResult.from_decisions(self._unreviewed_result, decisions)
                self._publish_ranking(Ranking.from_check_result(check_result, self._edits))
            elif not self.output_warning:
                return
            self._update_outputs(decisions)

    def _publish_ranking(self, ranking: Ranking) -> None:
        """Make `ranking` the one that the page shows."""
        if self._outputs:
            self._outputs.store_findings(ranking.check_result)
        self._latest_ranking, self._ranked_decision_ids = ranking, ranking.check_result.used_decision_ids

    def _update_outputs(self, decisions: Sequence[ResolvedDecision]) -> None:
        """Update the output files. A failure only sets `output_warning`, since the decisions are stored."""
        if not self._outputs:
            return
        check_result = self._latest_ranking.check_result

        def build_result_without_edits() -> CheckResult:
            # An edited rule must not appear in any output until it is accepted.
            return (
                CheckResult.from_decisions(self._unedited_result, decisions) if self._edits else check_result
            )

        try:
            self._ensure_inputs_unchanged()
            self._outputs.update_rules()
            self._outputs.update_report(
                check_result.summary, check_result.decision_counts, build_result_without_edits
            )
            self.output_warning = ""
        except DutiError as error:
            self.output_warning = str(error)
