"""The state that a review exposes to one browser tab."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from duti.review.assignment import RowAssignment
from duti.review.queue import ReviewStep
from duti.workspace.decisions.audit_progress import AuditProgress
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import DecisionKind
from duti.workspace.decisions.verdicts import get_latest_verdicts

if TYPE_CHECKING:
    from duti.review.ranking import Ranking


@dataclass(frozen=True)
class TabHistory:
    """The status of one browser tab's latest decisions."""

    last: ResolvedDecision | None  # its newest decision that is still in effect, which Undo reverts
    # The kind and description of a newer one that another tab removed.
    overridden: tuple[DecisionKind, str] | None


@dataclass(frozen=True)
class ReviewState:
    """A snapshot of a review for one client. `ranking` may not yet reflect the newest `decisions`."""

    decisions: Sequence[ResolvedDecision]  # oldest first; during an audit, only people's since it began
    decision_counts: DecisionCounts
    assignment: RowAssignment
    step: ReviewStep
    ranking: Ranking | None = None  # None in a `ShortlistReview`
    audit: AuditProgress | None = None  # during an audit, the page must show none of the findings

    @cached_property
    def verdicts(self) -> dict[int, ResolvedDecision]:
        """The verdict or exclusion in effect on each decided row."""
        return get_latest_verdicts(self.decisions)

    def get_visible_verdict(self, row: int) -> ResolvedDecision | None:
        """Return the verdict on `row`, unless there is none or the client must decide without seeing it."""
        return None if row in self.assignment.blind_rows else self.verdicts.get(row)

    def list_effective_decisions(self) -> list[ResolvedDecision]:
        """Return the decisions that match a row and that no other has replaced, newest first.

        A skip is listed once, to its own reviewer, and only while its row has no verdict.
        """
        effective, skipped_rows = [], set(self.assignment.skipped_rows) - set(self.verdicts)
        for decision in reversed(self.decisions):
            if not len(decision.rows):
                continue
            if decision.kind != "skip":
                if self._is_in_effect(decision):
                    effective.append(decision)
            elif decision.reviewer == self.assignment.client.reviewer and decision.rows[0] in skipped_rows:
                skipped_rows.remove(decision.rows[0])
                effective.append(decision)
        return effective

    def build_tab_history(self, undone_by_others: Sequence[tuple[int, DecisionKind, str]]) -> TabHistory:
        """Return the client's history, given the id, kind and description of what other tabs undid."""
        client, overridden, last = self.assignment.client, list(undone_by_others), None
        for decision in reversed(self.decisions):
            is_own = (decision.tab_id, decision.reviewer) == (client.tab_id, client.reviewer)
            if not is_own or not len(decision.rows) or decision.conflict:
                continue
            if self._is_in_effect(decision):
                last = decision
                break
            if self.verdicts[int(decision.rows[0])].tab_id != client.tab_id:
                overridden.append((decision.id, decision.kind, decision.description))
        newer = [entry for entry in overridden if last is None or entry[0] > last.id]
        return TabHistory(last, max(newer)[1:] if newer else None)

    def _is_in_effect(self, decision: ResolvedDecision) -> bool:
        row = decision.decided_row
        return row is None or decision in self.verdicts[row].standing_verdicts
