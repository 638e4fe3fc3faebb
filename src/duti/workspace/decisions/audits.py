"""Audits in the decision store. The draw is stored as a decision, and the verdicts after it answer it."""

from collections.abc import Callable, Sequence

import numpy as np

from duti.audit.audit import Audit
from duti.audit.measurement import Measurement
from duti.data.table import Table
from duti.errors import DutiError
from duti.label_types.registry import get_label_type
from duti.result import Result
from duti.utils.text import format_count
from duti.workspace.decisions.audit_progress import find_open_audit, list_audits
from duti.workspace.decisions.matching import compute_labels_digest, load_decisions, to_stored_labels
from duti.workspace.decisions.replay import apply_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.schema import AuditRecord
from duti.workspace.decisions.store import Decision, DecisionStore
from duti.workspace.decisions.verdicts import get_latest_verdicts


def start_audit(unreviewed_result: Result, store: DecisionStore, row_count: int, seed: int) -> None:
    """Call `update_audit` with a draw from the fitted models."""
    decisions = load_decisions(unreviewed_result.table, store)

    def draw_audit(row_count: int, seed: int) -> Audit:
        return apply_decisions(unreviewed_result, decisions).audit(row_count, seed)

    update_audit(unreviewed_result.table, decisions, store, row_count, seed, draw_audit)


def update_audit(
    unreviewed_table: Table,
    decisions: Sequence[ResolvedDecision],
    store: DecisionStore,
    row_count: int,
    seed: int,
    draw_audit: Callable[[int, int], Audit],
) -> None:
    """Store the audit `draw_audit(row_count, seed)`, unless one is open. 0 cancels the open audit."""
    if open_audit := find_open_audit(decisions):
        requested_count = open_audit.design.requested_row_count
        if row_count == 0:
            store.undo(open_audit.decision.id)
            store.leases.release_rows(unreviewed_table.compute_row_keys(open_audit.rows))
        elif row_count != requested_count:
            raise DutiError(
                f"An audit of {format_count(requested_count, 'row')} is under way, "
                f"with {len(open_audit.answers):,} checked. "
                "Leave out the number of rows to finish it, or give 0 to cancel it."
            )
    elif row_count:
        audit = draw_audit(row_count, seed + len(list_audits(decisions)))
        if not len(audit.rows):
            raise DutiError("Every label is verified already, so there is nothing to audit.")
        store.record(_build_audit_decision(audit, compute_labels_digest(unreviewed_table), row_count))
        # A sheet of suspects must not keep a drawn row from the audit's reviewers.
        store.leases.release_rows(audit.table.compute_row_keys(audit.rows))


def _build_audit_decision(audit: Audit, labels_digest: str, requested_count: int) -> Decision:
    """Return a decision on the drawn rows, then on the other corrected rows, with the corrected labels."""
    table, dataset = audit.table, audit.table.dataset
    other_corrected_rows = np.setdiff1d(np.flatnonzero(dataset.is_label_changed(audit.corrected)), audit.rows)
    rows = np.concatenate([audit.rows, other_corrected_rows])
    return Decision(
        "audit",
        f"An audit of {format_count(len(audit.rows), 'row')}",
        table.key_basis,
        table.compute_row_keys(rows),
        to_stored_labels(dataset, dataset.given[rows]),
        to_stored_labels(dataset, audit.corrected[rows]),
        AuditRecord.from_design(audit.design, requested_count, labels_digest),
    )


def measure_latest_audit(
    unreviewed_table: Table, decisions: Sequence[ResolvedDecision]
) -> Measurement | None:
    """Return the measurement of the latest finished audit that is valid for the current labels, if any."""
    if not (finished_audits := [audit for audit in list_audits(decisions) if audit.is_finished]):
        return None
    audit = finished_audits[-1]
    audit_decision, rows = audit.decision, audit.rows
    answers = [audit.answers[row] for row in rows.tolist()]
    table, labels = unreviewed_table.encode_labels(
        [*(answer.labels[0] for answer in answers), *audit_decision.labels]
    )
    given = table.dataset.given[rows]
    corrected = table.dataset.given.copy()
    corrected[audit_decision.rows] = labels[len(rows) :]
    earlier_verdicts = get_latest_verdicts(decisions[: decisions.index(audit_decision)])
    table = table.exclude_rows(
        np.array([row for row, verdict in earlier_verdicts.items() if verdict.kind == "exclude"], int)
    )
    design = audit.design.to_design(rows.tolist(), given.tolist(), corrected[rows].tolist())
    is_excluded = np.array([answer.kind == "exclude" for answer in answers])
    auditor = get_label_type(table).create_auditor()
    return Audit(table, corrected, design, auditor).measure(labels[: len(rows)], is_excluded)
