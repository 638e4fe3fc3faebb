"""`duti export --to csv` and `duti audit`: lease rows, and write them as a sheet."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.data.identity.basis_json import encode_basis
from duti.data.sheet import COLUMN, PROBABILITY, REASON, SHEET_KEY, SUGGESTED, build_blind_sheet
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.sheet import build_suspect_sheet, order_open_rows
from duti.utils.arrays import Floats, Ints
from duti.utils.files import check_no_overwrite
from duti.utils.text import to_text
from duti.workspace.cache.restore import RestoredState
from duti.workspace.decisions.audit_progress import find_open_audit, list_audits
from duti.workspace.decisions.audits import update_audit
from duti.workspace.decisions.leases import SHEET_LEASE_SECONDS, LeaseRequest
from duti.workspace.decisions.matching import load_decisions, to_stored_labels
from duti.workspace.decisions.resolved import ResolvedDecision
from duti.workspace.decisions.reviewers import MAX_NAME_LENGTH, normalize_reviewer
from duti.workspace.decisions.verdicts import describe_opinions, get_human_verdicts
from duti.workspace.directory import Workspace
from duti.workspace.sheets.files import convert_to_text, get_sheet_writer, list_markers
from duti.workspace.sheets.partitioned_audit import fetch_audited_rows
from duti.workspace.sheets.records import ExportedRow, SheetRecord, SheetStore
from duti.workspace.sheets.scan import divide_rows
from duti.workspace.sheets.state import draw_audit, restore_review_state, restore_state

DEFAULT_AUDIT_ROWS = 200
KEY_BATCH_ROWS = 2000  # keys are computed in batches, since a sheet takes few of the open rows


@dataclass(frozen=True)
class SheetRequest:
    """The sheet to write. `overlap` is the fraction of the rows that go to two reviewers."""

    path: Path
    max_rows: int | None
    reviewer: str | None = None
    overlap: float = 0.0

    def __post_init__(self) -> None:
        if self.reviewer is not None:
            object.__setattr__(self, "reviewer", normalize_reviewer(self.reviewer))

    @property
    def lease_holder(self) -> str:
        """Equal for a sheet that replaces another, which therefore gets the same rows."""
        return f"{self.path.resolve()} {self.reviewer or ''}"

    @property
    def stored_reviewer(self) -> str | None:
        """With `overlap`, the file name by default, so that two sheets count as two reviewers."""
        return self.reviewer or (self.path.name[:MAX_NAME_LENGTH] if self.overlap else None)


@dataclass(frozen=True)
class SheetResult:
    """What was written, for the terminal. `path` is None if there was no audit to continue."""

    path: Path | None
    row_count: int
    notes: Sequence[str]
    markers: Sequence[str] = ()  # the verdicts other than labels that the sheet takes
    audit_rows_left: int = 0


@dataclass(frozen=True)
class SheetPart:
    """The rows of a sheet that are about one label column."""

    workspace: Workspace
    table: Table
    frame: pl.DataFrame
    record: SheetRecord


def export_sheet(workspace: Workspace, request: SheetRequest) -> SheetResult:
    """Write the rows most worth a verdict that no other sheet or browser tab holds."""
    _validate_output(workspace, request.path)
    assert request.max_rows
    is_scan, notes = workspace.settings.is_scan, list[str]()
    parts = [
        part
        for column, max_rows in (
            divide_rows(workspace, request.max_rows) if is_scan else [(workspace, request.max_rows)]
        )
        if (part := _select_suspects(column, replace(request, max_rows=max_rows), notes))
    ]
    if not parts:
        raise DutiError(
            "Every open row is in another sheet, or has a verdict. Import those sheets, or write over one."
        )
    _write_parts(workspace, request.path, parts)
    row_count, markers = sum(len(part.frame) for part in parts), list_markers(parts[0].frame, parts[0].table)
    return SheetResult(request.path, row_count, list(dict.fromkeys(notes)), list(markers))


def _select_suspects(workspace: Workspace, request: SheetRequest, notes: list[str]) -> SheetPart | None:
    state = restore_review_state(workspace)
    table, findings = state.table, state.findings
    notes += state.notes
    assert findings is not None
    verdicts, rows = get_human_verdicts(state.decisions), order_open_rows(findings)
    if audit := find_open_audit(state.decisions):  # its rows must be judged without their suggestions
        audited_rows = set(audit.rows.tolist())
        verdicts = {row: verdict for row, verdict in verdicts.items() if row not in audited_rows}
        rows = rows[~np.isin(rows, audit.rows)]
        notes.append("The rows of the open audit are left out. New verdicts are used once it is finished.")
    if not len(rows := _lease_rows(workspace, state, request, rows, verdicts)):
        return None
    table = replace(table, dataset=replace(table.dataset, given=state.unreviewed_table.dataset.given))
    # The findings on a decided row would give away its first verdict.
    is_open = np.array([row not in verdicts for row in rows.tolist()])
    sheet = build_suspect_sheet(table, findings, rows).with_columns(
        pl.when(pl.Series(is_open)).then(pl.col(SUGGESTED, PROBABILITY, REASON))
    )
    suggested = np.where(is_open, table.round_for_display(rows, findings.suggested[rows]), np.nan)
    return _build_part(workspace, state, request, sheet, rows, verdicts, suggested)


def export_audit(
    workspace: Workspace, request: SheetRequest, sample_size: int | None, **scope: Any
) -> SheetResult:
    """Write the open rows of the open audit, or of a new one of `sample_size` rows. 0 cancels the open one.

    Without `sample_size`, an audit is drawn only if there has been none or `scope`, which goes to
    `Result.audit`, is given.
    """
    if not (is_partitioned := workspace.settings.source.is_partitioned):  # there only the page cannot audit
        workspace.check_capabilities("audit")
    if sample_size != 0:
        _validate_output(workspace, request.path)
        check_no_overwrite([request.path], scope.get("compare", ()))
    state = restore_state(workspace, sample_size != 0 and workspace.settings.label_type.can_skip_features)
    if scope and sample_size != 0 and find_open_audit(state.decisions):
        raise DutiError(
            "An audit is under way, and --split and --compare apply to a new draw. Leave them out to finish "
            "it, or cancel it with --rows 0."
        )
    if sample_size is None and (scope or not list_audits(state.decisions)):
        sample_size = DEFAULT_AUDIT_ROWS
    if sample_size is not None:
        draw, table = partial(draw_audit, workspace, state, **scope), state.unreviewed_table
        update_audit(table, state.decisions, workspace.store, sample_size, workspace.settings.seed, draw)
        # On Dask, the drawn rows are new to the table of the stored suspects.
        state = (
            restore_state(workspace, False)
            if is_partitioned
            else replace(state, decisions=load_decisions(table, workspace.store))
        )
    if not (audit := find_open_audit(state.decisions)):
        return SheetResult(None, 0, [])

    audited_rows, notes = set(audit.rows.tolist()), []
    later_decisions = state.decisions[state.decisions.index(audit.decision) :]
    verdicts = {row: v for row, v in get_human_verdicts(later_decisions).items() if row in audited_rows}
    if not len(rows := _lease_rows(workspace, state, request, audit.rows, verdicts)):
        rows = np.array([row for row in audit.rows.tolist() if row not in audit.answers])[: request.max_rows]
        notes.append(
            "Other sheets or browser tabs hold every open row, so this sheet repeats theirs. "
            "To divide an audit among several sheets, give each a --limit."
        )
    if is_partitioned:
        sheet = build_blind_sheet(
            fetch_audited_rows(workspace, state.unreviewed_table, audit, rows), np.arange(len(rows))
        )
    else:
        sheet = build_blind_sheet(state.unreviewed_table, rows)
    part = _build_part(workspace, state, request, sheet, rows, verdicts, np.full(len(rows), np.nan))
    _write_parts(workspace, request.path, [part])
    return SheetResult(
        request.path,
        len(rows),
        notes,
        list(list_markers(sheet, state.table)),
        audit.open_row_count,
    )


def _validate_output(workspace: Workspace, path: Path) -> None:
    get_sheet_writer(path)
    _get_owner(workspace).require_writable_outputs([path])


def _get_owner(workspace: Workspace) -> Workspace:
    """Return the workspace whose manifest lists the sheets: for a column of a scan, the scan's."""
    return replace(workspace, directory=workspace.root_directory)


def _lease_rows(
    workspace: Workspace,
    state: RestoredState,
    request: SheetRequest,
    open_rows: Ints,
    verdicts: dict[int, ResolvedDecision],
) -> Ints:
    """Lease disputed rows, then rows that need a second verdict, then `open_rows` in their order."""
    table = state.unreviewed_table
    disputed_rows = [row for row, verdict in verdicts.items() if verdict.is_disputed]
    overlap_rows = [row for row in verdicts if request.overlap and verdicts[row].accepts_second_verdict]
    reviewers_by_key = {
        key: [verdicts[row].reviewer]
        for key, row in zip(table.compute_row_keys(np.array(overlap_rows, int)), overlap_rows, strict=True)
    }
    undecided_rows = open_rows[~np.isin(open_rows, list(verdicts))]
    candidates = np.r_[np.array([*disputed_rows, *overlap_rows], int), undecided_rows]
    row_by_key: dict[str, int] = {}

    def iterate_keys() -> Iterator[str]:
        for start in range(0, len(candidates), KEY_BATCH_ROWS):
            rows = candidates[start : start + KEY_BATCH_ROWS]
            keys = table.compute_row_keys(rows)
            row_by_key.update(zip(keys, rows.tolist(), strict=True))
            yield from keys

    lease = LeaseRequest(request.lease_holder, request.stored_reviewer, SHEET_LEASE_SECONDS, request.overlap)
    count = request.max_rows or len(candidates)
    keys = workspace.store.leases.acquire(lease, iterate_keys(), count, reviewers_by_key)
    return np.array([row_by_key[key] for key in keys], int)


def _build_part(
    workspace: Workspace,
    state: RestoredState,
    request: SheetRequest,
    sheet: pl.DataFrame,
    rows: Ints,
    verdicts: dict[int, ResolvedDecision],
    suggested: Floats,
) -> SheetPart:
    """Return `sheet` with its disputes and its keys, and the record of what it shows."""
    table = state.unreviewed_table
    disputes = [
        f"The reviewers disagree. {describe_opinions(verdict)}"
        if (verdict := verdicts.get(row)) and verdict.is_disputed
        else None
        for row in rows.tolist()
    ]
    if any(disputes):
        reasons = pl.Series(REASON, disputes, pl.String)
        sheet = sheet.with_columns(reasons.fill_null(sheet[REASON]) if REASON in sheet else reasons)
    exported_rows = map(
        ExportedRow,
        table.compute_row_keys(rows),
        map(to_text, table.ids.cells[rows]),
        to_stored_labels(table.dataset, table.dataset.given[rows]),
        to_stored_labels(state.table.dataset, suggested),
        map(bool, disputes),
    )
    record = SheetRecord(
        f"k{secrets.token_hex(4)}",  # the letter keeps a spreadsheet from reading it as a number
        request.path.name,
        request.lease_holder,
        request.stored_reviewer,
        max((decision.id for decision in state.decisions), default=0),
        encode_basis(table.key_basis),
        list(exported_rows),
    )
    sheet = sheet.with_columns(pl.Series(SHEET_KEY, record.format_sheet_keys()))
    if workspace.settings.all_columns:
        sheet = sheet.insert_column(1, pl.Series(COLUMN, [workspace.settings.label] * len(rows)))
    return SheetPart(workspace, state.table, sheet, record)


def _write_parts(workspace: Workspace, path: Path, parts: Sequence[SheetPart]) -> None:
    """Write `parts` as one sheet, and store their records. The labels of several columns become text."""
    sheet = parts[0].frame
    if len(parts) > 1:
        sheet = pl.concat((convert_to_text(part.frame) for part in parts), how="diagonal")
        last_columns = [PROBABILITY, REASON, SHEET_KEY]
        sheet = sheet[[name for name in sheet.columns if name not in last_columns] + last_columns]
    with _get_owner(workspace).open_transaction() as staging:
        get_sheet_writer(path)(sheet, [part.table for part in parts], staging.stage(path))
        for part in parts:
            SheetStore(part.workspace.store).save(part.record)
