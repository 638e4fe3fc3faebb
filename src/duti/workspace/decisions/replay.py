"""Applies resolved decisions to a table or a result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duti.data.table import Table
from duti.findings.types import Ruling
from duti.result import Result
from duti.workspace.decisions.audit_progress import get_usable_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.verdicts import get_latest_verdicts


def replay_decisions(table: Table, decisions: Sequence[ResolvedDecision]) -> tuple[Table, tuple[Ruling, ...]]:
    """Return `table` with the exclusions and each row's latest verdict applied, and the rulings."""
    trusted_rows = set(table.dataset.trusted.rows.tolist())  # these override "wrong but unknown"
    decisions = get_usable_decisions(decisions)
    latest = [item for item in get_latest_verdicts(decisions).items() if not item[1].is_disputed]
    verdicts = {
        row: decision
        for row, decision in latest
        if decision.kind == "verdict"
        and not decision.conflict
        and (decision.labels != [None] or row not in trusted_rows)
    }
    for is_model, add_labels in ((False, Table.with_verified_labels), (True, Table.with_model_labels)):
        if group := {row: verdict for row, verdict in verdicts.items() if verdict.is_model == is_model}:
            table, coded_labels = table.encode_labels([verdict.labels[0] for verdict in group.values()])
            confidence = np.array([verdict.confidence or 1.0 for verdict in group.values()])
            table = add_labels(table, np.array(list(group)), coded_labels, confidence)
    rulings = []
    for decision in decisions:
        if decision.kind in ("accept", "reject") and len(decision.rows):
            table, coded_labels = table.encode_labels(decision.labels)
            rulings.append(decision.to_ruling(coded_labels))
    excluded = np.array([row for row, decision in latest if decision.kind == "exclude"], int)
    return table.exclude_rows(table.dataset.expand_to_groups(excluded)), tuple(rulings)


def apply_decisions(unreviewed_result: Result, decisions: Sequence[ResolvedDecision]) -> Result:
    """Return `unreviewed_result` with `decisions` replayed on its table."""
    if not get_usable_decisions(decisions):
        return unreviewed_result
    table, rulings = replay_decisions(unreviewed_result.table, decisions)
    return replace(unreviewed_result, table=table, rulings=rulings)
