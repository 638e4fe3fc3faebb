"""An audit on the page while the models are fitted. It is drawn from the stored findings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from duti.data.table import Table
from duti.review.assignment import ANONYMOUS_CLIENT, Client
from duti.review.shortlist_review import ShortlistReview
from duti.review.state import ReviewState
from duti.utils.arrays import Ints
from duti.workspace.cache.cards import build_column_cards
from duti.workspace.cache.entry import CacheHeader
from duti.workspace.cache.shortlist import LIMITS_WITHOUT_IMAGES, Card, Shortlist
from duti.workspace.decisions.audit_progress import AuditProgress, find_open_audit, list_audits
from duti.workspace.decisions.audits import update_audit
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Decision
from duti.workspace.directory import Workspace
from duti.workspace.sheets.state import draw_audit, restore_state


class UnfittedAudit(ShortlistReview):
    """A review whose cards are the rows of `audit`, in order and without findings."""

    def __init__(self, shortlist: Shortlist, workspace: Workspace, audit: AuditProgress) -> None:
        super().__init__(shortlist, workspace)
        self._audit_decision = replace(audit.decision, rows=np.arange(len(audit.rows)))

    def get_state(self, wait: bool = False, client: Client = ANONYMOUS_CLIENT) -> ReviewState:
        self._ensure_inputs_unchanged()
        decisions = self._load_decisions()
        if audits := list_audits(decisions):
            return self._build_audit_state(decisions, audits[0], client, ranking=None)
        return super().get_state(wait, client)  # another process has cancelled it

    def _resolve_decisions(self, decisions: Sequence[Decision]) -> list[ResolvedDecision]:
        audit = self._audit_decision
        return [
            audit if resolved.id == audit.id else resolved
            for resolved in super()._resolve_decisions(decisions)
        ]


def open_unfitted_audit(
    workspace: Workspace, header: CacheHeader, audit_size: int | None
) -> UnfittedAudit | None:
    """Continue the open audit, or draw one of `audit_size` rows. Return None if that needs the models."""
    cards, store = header.shortlist.cards, workspace.store
    # An embedded image is found only by the table's loader.
    if not (workspace.settings.label_type.can_skip_features and cards) or any(
        cell.image_uri for cell in cards[0].cells
    ):
        return None
    is_cache_current = set(header.used_decisions) == set(store.list_signatures())  # else a refit draws better
    state = restore_state(workspace, with_findings=is_cache_current and bool(audit_size))
    table, decisions = state.unreviewed_table, state.decisions
    if audit_size is not None and (state.findings or find_open_audit(decisions)):
        update_audit(
            table,
            decisions,
            store,
            audit_size,
            workspace.settings.seed,
            partial(draw_audit, workspace, state),
        )
        decisions = load_decisions(table, store)
    if not (audit := find_open_audit(decisions)):
        return None
    shortlist = replace(
        header.shortlist, cards=_build_cards(table, audit.rows, cards[0]), notes=(), informative_count=0
    )
    return UnfittedAudit(shortlist, workspace, audit)


def _build_cards(table: Table, rows: Ints, example: Card) -> list[Card]:
    """Return blind cards with the columns of `example`, since `table` may have no typed features."""
    kinds = {cell.column: cell.kind for cell in example.cells}
    columns = {name: kinds[name] for name in table.row_keys.columns if name in kinds}
    return build_column_cards(table, rows, columns, example.hidden_columns, LIMITS_WITHOUT_IMAGES)
