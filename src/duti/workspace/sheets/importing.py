"""`duti import`: store the verdicts of a returned sheet as one batch, or undo such a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.corrections import REASON_EXCLUDED
from duti.io.options import ReadOptions
from duti.io.raw_table import RawTable
from duti.label_types.label_parser import LabelParser
from duti.utils.text import to_text
from duti.workspace.backends.base import CheckOutcome
from duti.workspace.cache.restore import RestoredState
from duti.workspace.decisions.audit_progress import find_open_audit, list_audits
from duti.workspace.decisions.counts import DecisionCounts
from duti.workspace.decisions.matching import load_decisions
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.store import Batch, Decision
from duti.workspace.decisions.verdicts import combine_verdicts, group_verdicts, is_same_label
from duti.workspace.directory import Workspace
from duti.workspace.rules import read_summary
from duti.workspace.sheets.answers import Answer, Reviewer, UnusedCell, read_answers, read_lines
from duti.workspace.sheets.matching import match_rows
from duti.workspace.sheets.records import SheetStore
from duti.workspace.sheets.scan import list_columns, split_by_column
from duti.workspace.sheets.state import restore_state


@dataclass
class AuditUpdate:
    """The state of the audit after an import or its undoing."""

    rows_left: int = 0  # 0 if no audit is open
    outcome: CheckOutcome | None = None  # if the audit's counts have changed, and the outputs were rewritten
    document: dict[str, Any] | None = None  # then `audit` of summary.json


@dataclass(frozen=True)
class _PendingPart:
    """What is to be stored for one label column."""

    workspace: Workspace
    state: RestoredState
    decisions: list[Decision]
    rows: set[int]
    lease_holders: set[str]


@dataclass
class ImportResult:
    """What `duti import` did with each row of the sheet."""

    stored: list[Answer] = field(default_factory=list)
    unused: list[UnusedCell] = field(default_factory=list)
    blank_count: int = 0
    repeated_count: int = 0  # verdicts that were stored already
    replaced_count: int = 0  # stored verdicts that replace their reviewer's earlier one
    disputed_count: int = 0  # rows on which a stored verdict disagrees with another reviewer's
    overruled_count: int = 0  # a model's verdicts on rows that a person has decided
    notes: list[str] = field(default_factory=list)
    audit: AuditUpdate = field(default_factory=AuditUpdate)

    def count_outcomes(self) -> dict[str, int]:
        counts = {"kept": 0, "changed": 0, "unknown": 0, "excluded": 0}
        for answer in self.stored:
            if answer.kind == "exclude":
                counts["excluded"] += 1
            elif answer.label == answer.given:
                counts["kept"] += 1
            else:
                counts["unknown" if answer.label is None else "changed"] += 1
        return counts


def import_sheet(
    workspace: Workspace,
    sheet: RawTable,
    reviewer: Reviewer,
    options: ReadOptions,
    column_name: str | None = None,
) -> ImportResult:
    """Store the usable verdicts of `sheet` that are not stored yet, and release the sheet's leases.

    In a scan, `column_name` is that of the rows that name none. The columns' verdicts are one batch.
    """
    result = ImportResult(
        blank_count=sum(not line.verdict for line in read_lines(sheet)), notes=[*sheet.notes]
    )
    # Every part is read before any is stored, so that a refusal stores nothing.
    parts, result.unused = split_by_column(workspace, sheet, column_name)
    pending = [_read_part(column, part, reviewer, options, result) for column, part in parts]
    batch_id = None
    for part in pending:
        if part.decisions:
            batch_id = part.workspace.store.record_batch(part.decisions, sheet.name, batch_id)
        for holder in part.lease_holders:
            part.workspace.store.leases.release(holder)
    for part in pending:
        decisions = load_decisions(part.state.unreviewed_table, part.workspace.store)
        histories = group_verdicts(decisions)
        verdicts = [combine_verdicts(histories[row]) for row in part.rows]
        result.disputed_count += sum(verdict.is_disputed for verdict in verdicts)
        result.overruled_count += sum(reviewer.is_model and not verdict.is_model for verdict in verdicts)
        result.notes += DecisionCounts.from_decisions(decisions).team_notes
        _update_audit(part.workspace, part.state.decisions, decisions, result.audit)
    result.unused.sort(key=lambda cell: cell.line.number)
    return result


def _read_part(
    workspace: Workspace, sheet: RawTable, reviewer: Reviewer, options: ReadOptions, result: ImportResult
) -> _PendingPart:
    """Return the decisions to store for one label column, and count its rows of the sheet in `result`."""
    state = restore_state(workspace, with_findings=False)
    table, histories = state.unreviewed_table, group_verdicts(state.decisions)
    label_parser = workspace.settings.label_type.create_label_parser(table.label_formatter).add_classes(
        {verdict.labels[0] for history in histories.values() for verdict in history}
    )
    matches = match_rows(sheet, table, SheetStore(workspace.store).read_all())
    answers, unused = read_answers(sheet, matches, table, label_parser, reviewer, options)
    result.unused += unused
    start = len(result.stored)
    for answer in answers:
        _classify_answer(answer, histories.get(answer.match.row, []), reviewer.is_model, sheet.name, result)
    stored = result.stored[start:]
    excluded_rows = [answer.match.row for answer in stored if answer.kind == "exclude"]
    # A dry run, which raises if the exclusions would leave no labeled row.
    state.table.exclude_rows(table.dataset.expand_to_groups(np.array(excluded_rows, int)))
    return _PendingPart(
        workspace,
        state,
        _build_decisions(stored, table, histories, label_parser, reviewer, sheet.name),
        {answer.match.row for answer in stored},
        {match.record.lease_holder for match in matches if match.record},
    )


def undo_import(workspace: Workspace, source_name: str | None) -> tuple[Batch, AuditUpdate]:
    """Undo the latest import that is still in effect; with `source_name`, the latest of that file."""
    batches = [
        (batch, column)
        for column in list_columns(workspace)
        for batch in column.store.list_batches()
        if source_name in (None, batch.source)
    ]
    if not batches:
        raise DutiError(f"There is no import{f' of {source_name}' if source_name else ''} to undo.")
    latest = max((batch for batch, _ in batches), key=lambda batch: batch.id)
    states = [(column, restore_state(column, False)) for batch, column in batches if batch.id == latest.id]
    undone_count, audit = workspace.store.undo_batch(latest.id), AuditUpdate()
    for column, state in states:
        _update_audit(column, state.decisions, load_decisions(state.unreviewed_table, column.store), audit)
    return replace(latest, decision_count=undone_count), audit


def _classify_answer(
    answer: Answer, history: list[ResolvedDecision], is_model: bool, file_name: str, result: ImportResult
) -> None:
    """Add `answer` to `result` as stored, repeated or unused, given the `history` of its row."""
    own = [
        verdict for verdict in history if (verdict.reviewer, verdict.is_model) == (answer.reviewer, is_model)
    ]
    record = answer.match.record
    newer = [verdict for verdict in history if record and verdict.id > record.last_decision_id]

    def is_same(verdict: ResolvedDecision) -> bool:
        has_same_label = is_same_label(verdict.labels[0], answer.label)
        return has_same_label and (verdict.kind, verdict.confidence) == (answer.kind, answer.confidence)

    # An exported row is asked again only for a reason, so only a verdict since the export can be a repeat.
    if own and is_same(own[-1]) and (record is None or own[-1] in newer):
        result.repeated_count += 1
        return
    superseding = [
        verdict
        for verdict in newer
        if not _is_from_same_file(verdict, answer, file_name)
        and (verdict in own or (verdict.is_override and not is_model))
    ]
    if superseding and not is_same(superseding[-1]):
        problem = (
            f"The row has been decided since the export ({superseding[-1].description}). "
            "Say with --reviewer whose sheet this is."
        )
        result.unused.append(UnusedCell(answer.line, problem))
        return
    result.stored.append(answer)
    result.replaced_count += bool(own)


def _is_from_same_file(verdict: ResolvedDecision, answer: Answer, file_name: str) -> bool:
    """Return whether `verdict` came from the sheet of `answer`. A named one may have been renamed."""
    record = answer.match.record
    sheet_id, _, source_name = (verdict.tab_id or "").partition(" ")
    return record is not None and sheet_id == record.id and (answer.is_named or source_name == file_name)


def _build_decisions(
    answers: Sequence[Answer],
    table: Table,
    histories: dict[int, list[ResolvedDecision]],
    label_parser: LabelParser,
    reviewer: Reviewer,
    file_name: str,
) -> list[Decision]:
    def build_decision(answer: Answer, key: str) -> Decision:
        row, record, exported = answer.match.row, answer.match.record, answer.match.exported
        outcome = (
            REASON_EXCLUDED
            if answer.kind == "exclude"
            else label_parser.describe_verdict(answer.label, answer.given)
        )
        has_seen_all_verdicts = record and all(
            verdict.id <= record.last_decision_id
            or (verdict.reviewer == answer.reviewer and _is_from_same_file(verdict, answer, file_name))
            for verdict in histories.get(row, [])
        )
        return Decision(
            answer.kind,
            f"id {to_text(table.ids.cells[row])}: {outcome}",
            table.key_basis,
            [key],
            [answer.given],
            [answer.label],
            tab_id=f"{record.id} {file_name}" if record else None,
            reviewer=answer.reviewer,
            is_model=reviewer.is_model,
            confidence=answer.confidence,
            is_override=bool(
                exported and exported.is_disputed and has_seen_all_verdicts and not reviewer.is_model
            ),
        )

    keys = table.compute_row_keys(np.array([answer.match.row for answer in answers], int))
    return list(map(build_decision, answers, keys))


def _update_audit(
    workspace: Workspace,
    before: Sequence[ResolvedDecision],
    after: Sequence[ResolvedDecision],
    update: AuditUpdate,
) -> None:
    """Check the table again if the answers of the finished audits have changed, to update their counts."""

    def list_final_answers(decisions: Sequence[ResolvedDecision]) -> list[int]:
        audits = (audit for audit in list_audits(decisions) if audit.is_finished)
        return [answer.id for audit in audits for answer in audit.answers.values()]

    if list_final_answers(before) != list_final_answers(after):
        from duti.workspace.check import run_check

        update.outcome = run_check(workspace)
        update.document = read_summary(workspace).get("audit")
    if audit := find_open_audit(after):
        update.rows_left += audit.open_row_count
