"""Restores, for `apply` and `export`, the table with its decisions and the findings last shown."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from duti.data.labels.plausibility import check_trusted_unit
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import compute_corrections, protect_evaluation_rows
from duti.findings.types import Findings, Ruling
from duti.utils.arrays import Ints
from duti.utils.text import format_count
from duti.workspace.cache.entry import CacheBody, CacheHeader, StaleCacheError
from duti.workspace.cache.storage import read_cache
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.replay import apply_decisions, replay_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.directory import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RestoredState:
    """A table with the stored decisions applied, and its findings if they were requested."""

    table: Table  # with the verdicts as trusted rows
    rulings: tuple[Ruling, ...]
    findings: Findings | None
    decision_counts: DecisionCounts
    notes: Sequence[str]
    unreviewed_flags: Ints | None  # flagged rows that no decision covers; None without valid findings
    unreviewed_table: Table
    decisions: Sequence[ResolvedDecision]


def restore_findings(workspace: Workspace, with_findings: bool, with_features: bool = False) -> RestoredState:
    """Return the state from the cache. If that is stale, recompute it; a refit adds a note.

    Without `with_features`, the table may have only its ids and labels.
    """
    workspace.store.verify()
    try:
        return _restore_from_cache(workspace, with_findings, with_features)
    except StaleCacheError as error:
        return _recompute_state(workspace, with_findings, error.cause)


def _restore_from_cache(workspace: Workspace, with_findings: bool, with_features: bool) -> RestoredState:
    header, body = read_cache(workspace)
    if with_findings:
        require_no_undone_decisions(header, workspace)
    log.info("Reading the table")
    if not with_features and workspace.settings.label_type.can_skip_features:
        table = _load_labels_only(workspace, header, body)
        # Only the features can resolve a suspected unit mismatch, or show which images are unreadable.
        with suppress(DutiError):
            state = _restore_on_table(table, workspace, header, body, with_findings)
            dataset = state.table.dataset
            check_trusted_unit(dataset, compute_corrections(dataset, state.rulings).rows)
            return state
    return _restore_on_table(workspace.load_table(), workspace, header, body, with_findings)


def _depends_on_undone_decision(header: CacheHeader, workspace: Workspace) -> bool:
    return not set(header.used_decisions) <= set(workspace.store.list_signatures())


def require_no_undone_decisions(header: CacheHeader, workspace: Workspace) -> None:
    """Raise `StaleCacheError` if the cached findings were fitted on a decision that is now undone."""
    if _depends_on_undone_decision(header, workspace):
        raise StaleCacheError("The findings depend on a decision that has been undone", workspace)


def describe_unused_decisions(header: CacheHeader, workspace: Workspace) -> list[str]:
    """Return a note on the decisions made since the cached findings were fitted, if there are any."""
    if not (unused := set(workspace.store.list_signatures()) - set(header.used_decisions)):
        return []
    return [
        "The suggestions are those last shown, "
        f"from before your latest {format_count(len(unused), 'decision')}. "
        "To learn from every decision first, check the table again."
    ]


def _recompute_state(workspace: Workspace, with_findings: bool, cause: str) -> RestoredState:
    """Load the inputs without the cache, which is stale because of `cause`. Refit only `with_findings`."""
    unreviewed_result = workspace.run_debug() if with_findings else None
    table = unreviewed_result.table if unreviewed_result else workspace.load_table()
    decisions = load_decisions(table, workspace.store)
    counts = DecisionCounts.from_decisions(decisions)
    if not unreviewed_result:
        return RestoredState(
            *replay_decisions(table, decisions), None, counts, table.trusted_notes, None, table, decisions
        )
    result = apply_decisions(unreviewed_result, decisions)
    note = f"{cause}, so the suggestions were worked out again. They may differ from those that you saw."
    notes, flagged_rows = [note, *table.trusted_notes], _find_unreviewed_flags(result.findings)
    return RestoredState(
        result.table, result.rulings, result.findings, counts, notes, flagged_rows, table, decisions
    )


def _load_labels_only(workspace: Workspace, header: CacheHeader, body: CacheBody) -> Table:
    """Load the ids and labels, and take the trusted rows and the key basis from the cache."""
    table = workspace.settings.load_labels(header.shortlist.label_codec)
    row_keys = replace(table.row_keys, precomputed_basis=header.shortlist.key_basis)
    return replace(table, dataset=replace(table.dataset, trusted=body.trusted), row_keys=row_keys)


def _restore_on_table(
    unreviewed_table: Table, workspace: Workspace, header: CacheHeader, body: CacheBody, with_findings: bool
) -> RestoredState:
    """Replay the stored decisions on `unreviewed_table`, and apply them to the cached findings."""
    body.verify_labels(unreviewed_table)
    decisions = load_decisions(unreviewed_table, workspace.store)
    table, rulings = replay_decisions(unreviewed_table, decisions)
    counts = DecisionCounts.from_decisions(decisions)
    findings = _apply_later_decisions(body.findings, table, rulings)
    if not with_findings:
        flagged_rows = (
            None if _depends_on_undone_decision(header, workspace) else _find_unreviewed_flags(findings)
        )
        return RestoredState(
            table, rulings, None, counts, body.trusted_notes, flagged_rows, unreviewed_table, decisions
        )
    if table.dataset.task == "classification":  # classes added by verdicts may have other codes now
        table, codes = table.encode_labels(header.shortlist.label_codec.classes.tolist())
        cached_codes = np.nan_to_num(findings.suggested, nan=-1).astype(int)
        findings = replace(findings, suggested=np.append(codes, np.nan)[cached_codes])
    notes = [*body.trusted_notes, *describe_unused_decisions(header, workspace)]
    flagged_rows = _find_unreviewed_flags(findings)
    return RestoredState(table, rulings, findings, counts, notes, flagged_rows, unreviewed_table, decisions)


def _find_unreviewed_flags(findings: Findings) -> Ints:
    return np.flatnonzero(findings.flagged & ~findings.settled)


def _apply_later_decisions(findings: Findings, table: Table, rulings: Sequence[Ruling]) -> Findings:
    """Return `findings` with the decided rows settled or, if rejected, unflagged. No other row changes."""
    dataset, settled = table.dataset, findings.settled.copy()
    verified_rows = dataset.trusted.rows[dataset.trusted.rows < dataset.row_count]
    settled[dataset.excluded] = settled[verified_rows] = True
    is_rejected = np.zeros(dataset.row_count, bool)
    for ruling in protect_evaluation_rows(dataset, rulings)[0]:
        # Findings fitted after a ruling on one tag already include it, and leave the other tags unsettled.
        if ruling.tag is None or any(map(ruling.is_about, findings.patterns)):
            (settled if ruling.accepted else is_rejected)[ruling.rows] = True
    is_rejected &= ~settled
    return replace(
        findings,
        probability=findings.probability * ~is_rejected,
        flagged=findings.flagged & ~is_rejected,
        settled=settled,
        verify_next=findings.verify_next[~settled[findings.verify_next]],
    )
