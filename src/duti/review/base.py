"""The base class of reviews, which leases rows, and validates and stores decisions."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from duti.data.identity.keys import KeyBasis
from duti.data.labels.codec import StoredLabel
from duti.errors import DutiError
from duti.findings.corrections import REASON_EXCLUDED
from duti.findings.rules.rule import Rule
from duti.label_types.base import LabelType
from duti.label_types.label_parser import LabelParser
from duti.review.assignment import ANONYMOUS_CLIENT, Client, RowAssignment, assign_rows
from duti.review.queue import choose_audit_step
from duti.review.state import ReviewState, TabHistory
from duti.workspace.cache.shortlist import Card
from duti.workspace.decisions.audit_progress import AuditProgress
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision, DecisionKind, DecisionStore

if TYPE_CHECKING:
    from duti.review.ranking import Ranking
    from duti.workspace.backends.in_memory import CheckResult

MAX_LEASE_ATTEMPTS = 5  # an attempt fails only if another tab takes the row at the same moment
ROW_CHANGED_MESSAGE = "The training file has changed since that row was shown. Nothing was saved."
PATTERN_CHANGED_MESSAGE = "That pattern has changed since it was shown, so nothing was saved. Check it again."


class StaleStateError(DutiError):
    """The page acted on a row, pattern or decision that has changed since it was displayed."""


class Review(ABC):
    """A review of one table. It is thread-safe.

    The store is the source of truth, since other tabs and processes write to it too.
    """

    table_name: str
    label_type: LabelType
    notes: Sequence[str]  # about the decisions that were already stored when the review began
    output_warning = ""  # why a file in the output directory could not be updated

    def __init__(self, store: DecisionStore) -> None:
        self._store, self.leases = store, store.leases
        self._decision_lock = threading.Lock()  # makes a staleness check and its write atomic
        self._refresh_lock = threading.Lock()  # guards `_resolved_by_id`
        self._resolved_by_id: dict[int, ResolvedDecision] = {}

    @property
    @abstractmethod
    def label_parser(self) -> LabelParser:
        """The parser for the labels that the reviewer enters."""

    @abstractmethod
    def get_state(self, wait: bool = False, client: Client = ANONYMOUS_CLIENT) -> ReviewState:
        """Return the current state. With `wait`, first update the ranking with all decisions so far."""

    @abstractmethod
    def build_card(self, row: int, state: ReviewState) -> Card:
        """Return the data that the page displays for `row`."""

    @abstractmethod
    def get_row_keys(self, rows: Sequence[int]) -> list[str]:
        """Return the key that identifies each of `rows` on the page and in the store."""

    @abstractmethod
    def find_rows(self, keys: Sequence[str]) -> list[int]:
        """Return the row with each of `keys`, or -1."""

    @property
    @abstractmethod
    def _key_basis(self) -> KeyBasis:
        """The columns from which the row keys are computed."""

    @abstractmethod
    def _resolve_decisions(self, decisions: Sequence[Decision]) -> list[ResolvedDecision]:
        """Match the keys of each stored decision to rows."""

    @abstractmethod
    def _find_edited_files(self) -> list[Path]:
        """Return the input files that were modified since the review began."""

    def get_extended_parser(self, state: ReviewState) -> LabelParser:
        """Return `label_parser` with the classes of the verdicts that the ranking does not include."""
        labels = (decision.labels[0] for decision in state.decisions if decision.decided_row is not None)
        return self.label_parser.add_classes(dict.fromkeys(labels))

    def get_row_key(self, row: int) -> str:
        return self.get_row_keys([row])[0]

    def find_row(self, key: str) -> int:
        """Return the row with `key`. Raise `StaleStateError` for a key from another version of the file."""
        (row,) = self.find_rows([key])
        if row < 0 or self.get_row_key(row) != key or not self.has_card(row):
            raise StaleStateError(ROW_CHANGED_MESSAGE)
        return row

    def has_card(self, row: int) -> bool:
        """Return whether `row` can be displayed."""
        return True

    def lease_next_row(self, client: Client, wait: bool = False) -> ReviewState:
        """Return the state as `get_state` does, with its step's row leased to `client`."""
        for _ in range(MAX_LEASE_ATTEMPTS):
            state = self.get_state(wait, client)
            if self.lease_row(state.step.row, state):
                break
        return state

    def lease_row(self, row: int | None, state: ReviewState) -> bool:
        """Move the client's lease to `row`, or end it if that is None. Return False if others hold `row`."""
        if not (tab_id := state.assignment.client.tab_id):
            return True
        if row is None:
            self.leases.release(tab_id)
            return True
        (request, reviewers), key = state.assignment.build_lease_request(row), self.get_row_key(row)
        return bool(self.leases.acquire(request, [key], 1, {key: reviewers}))

    def record_verdict(
        self,
        row: int,
        raw_label: StoredLabel | list[str],
        is_suggestion: bool = False,
        previous_verdict_id: int | None = None,
        is_new_class: bool = False,
        client: Client = ANONYMOUS_CLIENT,
    ) -> StoredLabel:
        """Record `raw_label` as the true label of `row`, and return it as stored. None is wrong but unknown.

        `is_suggestion` says that `raw_label` is the suggestion that the page displayed, and
        `previous_verdict_id` is the id of the earlier verdict that it displayed. If either is out of date,
        raise `StaleStateError`. `is_new_class` declares a class that the table lacks.
        """
        state = self.get_state(client=client)
        card = self.build_card(row, state)
        # Another reviewer's verdict changes the suggestion, and the page is then not updated.
        has_unseen_verdict = row in state.assignment.verdicts and previous_verdict_id is None
        if is_suggestion and raw_label != card.suggested and not has_unseen_verdict:
            raise StaleStateError(
                "The suggestion has changed since it was shown, so nothing was saved. Check it again."
            )
        label = self.get_extended_parser(state).parse_label(raw_label, is_new_class)
        outcome = self.label_parser.describe_verdict(label, card.given)
        decision = self._build_row_decision("verdict", card, outcome, label)
        self._record_unless_stale(decision, row, previous_verdict_id, client)
        return label

    def exclude_row(
        self, row: int, previous_verdict_id: int | None = None, client: Client = ANONYMOUS_CLIENT
    ) -> None:
        """Record that `row` does not belong in the table, whatever its label."""
        decision = self._build_row_decision(
            "exclude", self.build_card(row, self.get_state()), REASON_EXCLUDED
        )
        self._record_unless_stale(decision, row, previous_verdict_id, client)

    def skip_row(self, row: int, client: Client = ANONYMOUS_CLIENT) -> None:
        """Record a skip, unless `row` was only reopened: its verdict then stays as it is."""
        state = self.get_state(client=client)
        verdict = state.get_visible_verdict(row)
        if not verdict or verdict.is_model or verdict.is_disputed or verdict.conflict:
            self._record_decision(
                self._build_row_decision("skip", self.build_card(row, state), "skipped"), client
            )

    def undo_skips(self, client: Client = ANONYMOUS_CLIENT) -> None:
        self._store.undo_skips(client.reviewer)

    def undo_decision(
        self, decision_id: int, client: Client = ANONYMOUS_CLIENT, from_any_tab: bool = False
    ) -> int | None:
        """Undo a decision of the client's tab or, with `from_any_tab`, any that `Client.can_undo` allows.

        Return the row to display again if the decision was about a single row, and otherwise None.
        """
        self._ensure_inputs_unchanged()
        decision = next((decision for decision in self._load_decisions() if decision.id == decision_id), None)
        if decision is None:
            raise StaleStateError("That was already undone.")
        if not client.can_undo(decision):
            raise StaleStateError(f"That was decided by {decision.reviewer}, so it was not undone.")
        if decision.tab_id != client.tab_id and not from_any_tab:
            raise StaleStateError(
                "That was decided in another tab, so it was not undone. Find it under Decisions."
            )
        self._store.undo(decision_id, client.tab_id)
        row = (
            int(decision.rows[0]) if decision.kind == "skip" and len(decision.rows) else decision.decided_row
        )
        return row if row is not None and self.has_card(row) else None

    def count_decisions(self) -> DecisionCounts:
        return DecisionCounts.from_decisions(self._load_decisions())

    def get_tab_history(self, state: ReviewState) -> TabHistory:
        return state.build_tab_history(self._store.find_undone_by_others(state.assignment.client.tab_id))

    def record_ruling(self, token: str, accepted: bool, client: Client = ANONYMOUS_CLIENT) -> None:
        """Accept or reject the pending pattern that has `token`."""
        raise StaleStateError(PATTERN_CHANGED_MESSAGE)

    def test_rule(self, rule: Rule, original: Rule) -> str:
        """Test `rule` and return the outcome as text. If its status is "present", it replaces `original`."""
        raise DutiError("Rules cannot be tested in this review. Run duti check again with --rules.")

    def get_audit_result(self) -> CheckResult | None:
        """Return the updated result if this review has finished an audit, and otherwise None."""
        return None

    def _record_unless_stale(
        self, decision: Decision, row: int, previous_verdict_id: int | None, client: Client
    ) -> None:
        """Record `decision` on `row`. It overrides other reviewers' verdicts only if the page displayed them.

        Raise `StaleStateError` if the same reviewer has decided the row, or anyone has settled it, since.
        """
        with self._decision_lock:
            history = [
                verdict
                for verdict in self.get_state(client=client).decisions
                if verdict.decided_row == row and not verdict.is_model
            ]
            unseen = [verdict for verdict in history if verdict.id > (previous_verdict_id or 0)]
            for verdict in reversed(unseen):
                if verdict.reviewer == client.reviewer or verdict.is_override:
                    raise StaleStateError(
                        "Nothing was saved, since this row was just decided in another tab "
                        f"({verdict.description}). Change that under Decisions."
                    )
            is_override = not unseen and any(verdict.reviewer != client.reviewer for verdict in history)
            self._record_decision(replace(decision, is_override=is_override), client)

    def _build_row_decision(
        self, kind: DecisionKind, card: Card, outcome: str, label: StoredLabel = None
    ) -> Decision:
        return Decision(kind, f"id {card.id}: {outcome}", self._key_basis, [card.key], [card.given], [label])

    def _record_decision(self, decision: Decision, client: Client) -> None:
        self._ensure_inputs_unchanged()
        self._store.record(replace(decision, tab_id=client.tab_id, reviewer=client.reviewer))

    def _build_audit_state(
        self,
        all_decisions: list[ResolvedDecision],
        audit: AuditProgress,
        client: Client,
        ranking: Ranking | None,
    ) -> ReviewState:
        """Return the state during `audit`, which shows only people's decisions since its draw."""
        decisions = [
            decision
            for decision in all_decisions[all_decisions.index(audit.decision) :]
            if decision.kind != "audit" and not decision.is_model
        ]
        assignment = self._assign_rows(client, decisions)
        open_rows = [
            row
            for row in audit.rows.tolist()
            if row not in audit.answers and row not in assignment.leased_rows
        ]
        step = assignment.prioritize(choose_audit_step(open_rows, assignment.skipped_rows), self.has_card)
        return ReviewState(
            decisions, DecisionCounts.from_decisions(all_decisions), assignment, step, ranking, audit
        )

    def _assign_rows(self, client: Client, decisions: Sequence[ResolvedDecision]) -> RowAssignment:
        return assign_rows(client, decisions, self.leases.list_active(), self.get_row_keys, self.find_rows)

    def _ensure_inputs_unchanged(self) -> None:
        if edited_paths := self._find_edited_files():
            raise StaleStateError(
                f"{edited_paths[0].name} has changed since this review began, so no more verdicts are saved. "
                "Earlier ones are kept: stop the review and start it again."
            )

    def _load_decisions(self) -> list[ResolvedDecision]:
        """Return all decisions that are not undone, including those of other processes, oldest first."""
        with self._refresh_lock:
            ids = self._store.list_active_ids()
            new_ids = [id for id in ids if id not in self._resolved_by_id]
            resolved = self._resolve_decisions(self._store.read(new_ids))
            self._resolved_by_id.update(zip(new_ids, resolved, strict=True))
            return [self._resolved_by_id[id] for id in ids]
