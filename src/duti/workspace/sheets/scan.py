"""Sheets of a scan, in which each row is one cell of the table and names its `column`."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from duti.data.sheet import COLUMN, SHEET_KEY, VERDICT, get_sheet_texts
from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.workspace.directory import Workspace
from duti.workspace.scan.columns import ScanWorkspace, select_column
from duti.workspace.sheets.answers import UnusedCell, read_lines
from duti.workspace.sheets.records import SheetStore


def divide_rows(workspace: Workspace, max_rows: int) -> list[tuple[Workspace, int]]:
    """Divide `max_rows` among the columns of a scan, by their unverified flagged cells, after one each."""
    scan = ScanWorkspace(workspace)
    summaries = scan.read_summary()["columns"]
    weights = np.array([summary["flagged"] - summary["flagged_verified"] for summary in summaries.values()])
    weights = weights if weights.any() else np.ones(len(weights))
    reserved = (weights > 0) & ((weights > 0).cumsum() <= max_rows)
    ends = np.ceil((max_rows - reserved.sum()) * weights.cumsum() / weights.sum()).astype(int)
    counts = (reserved + np.diff(ends, prepend=0)).tolist()
    return [(scan.open_column(name), count) for name, count in zip(summaries, counts, strict=True) if count]


def list_columns(workspace: Workspace) -> list[Workspace]:
    """Return the workspace of each column of a scan or, for a check of one label, `workspace` itself."""
    if not workspace.settings.is_scan:
        return [workspace]
    scan = ScanWorkspace(workspace)
    return [scan.get_column(name) for name in scan.read_summary()["columns"]]


def split_by_column(
    workspace: Workspace, sheet: RawTable, default_name: str | None
) -> tuple[list[tuple[Workspace, RawTable]], list[UnusedCell]]:
    """Return the rows of `sheet` for each column, and the verdicts on columns that the scan lacks.

    A row's column is that of its key, else its `column`, else `default_name`.
    """
    if not workspace.settings.is_scan:
        return [(select_column(workspace, default_name), sheet)], []
    name_by_sheet_id = {
        record.id: column.settings.label
        for column in list_columns(workspace)
        for record in SheetStore(column.store).read_all()
    }
    rows_by_name = defaultdict(list)
    cells = (get_sheet_texts(sheet, name) for name in (SHEET_KEY, COLUMN, VERDICT))
    for row, (key, name, verdict) in enumerate(zip(*cells, strict=True)):
        if column_name := name_by_sheet_id.get(key.lower().partition("-")[0]) or name or default_name:
            rows_by_name[column_name].append(row)
        elif verdict:
            raise DutiError(
                f"The verdict in {sheet.format_location(row)} is on no column of the scan. "
                f"Add a field {COLUMN!r} that names it, or pass --column."
            )
    scan = ScanWorkspace(workspace)
    numbers = np.arange(1, sheet.row_count + 1) if sheet.row_numbers is None else sheet.row_numbers
    lines, parts, unused = read_lines(sheet), [], []
    for name, rows in rows_by_name.items():
        try:
            scan.resolve_column_name(name)
        except DutiError as error:
            unused += [UnusedCell(lines[row], str(error)) for row in rows if lines[row].verdict]
        else:
            part = replace(sheet, frame=sheet.frame[rows], row_numbers=numbers[rows])
            parts.append((scan.open_column(name), part))
    return parts, unused
