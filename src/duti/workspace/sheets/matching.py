"""Finds the training row that each row of a returned sheet is about."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from duti.data.identity.basis_json import decode_basis
from duti.data.ids import RowIds
from duti.data.sheet import GIVEN, ID, SHEET_KEY, VERDICT, build_blind_sheet, get_sheet_texts
from duti.data.table import Table
from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.utils.text import format_count, normalize_text, quote_value, to_stripped_text
from duti.workspace.sheets.cells import find_numbers, is_retyped_by_spreadsheets, is_retyped_number
from duti.workspace.sheets.records import ExportedRow, SheetRecord

ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?E\+?\d{2,3}", re.IGNORECASE)  # such as 1.23E+17
DISPLAY_TOLERANCE = 0.01  # relative; a spreadsheet saves a number to CSV as it displays it


@dataclass(frozen=True)
class RowMatch:
    """The training `row` that one row of a sheet is about, or else the `problem`."""

    row: int = -1
    problem: str = ""
    record: SheetRecord | None = None  # None unless duti exported the row
    exported: ExportedRow | None = None


def match_rows(sheet: RawTable, table: Table, records: Sequence[SheetRecord]) -> list[RowMatch]:
    """Match each row of `sheet` by its `sheet_key` or, without one, by its id and its contents."""
    id_column = next(filter(sheet.find_column, filter(None, [ID, table.ids.name])), None)
    if not id_column and not sheet.find_column(SHEET_KEY):
        sheet.require_column(ID, "to tell which rows are meant")
    ids, sheet_keys = get_sheet_texts(sheet, id_column or ID), get_sheet_texts(sheet, SHEET_KEY)
    if any(sheet_keys):
        matches = _match_sheet_keys(sheet, sheet_keys, ids, records)
    else:
        matches = _match_unkeyed_sheet(sheet, ids, records)
    matches = _find_exported_rows(matches, table)
    unkeyed = [index for index, match in enumerate(matches) if match == RowMatch()]
    for index, match in zip(unkeyed, _match_ids([ids[index] for index in unkeyed], table), strict=True):
        matches[index] = match

    compared = [index for index, match in enumerate(matches) if match.row >= 0 and not sheet_keys[index]]
    differing = _find_differing_rows(sheet, table, compared, [matches[index].row for index in compared])
    if 2 * len(differing) > len(matches):
        raise DutiError(
            f"The cells of {sheet.name} differ from those of the rows with the same ids in {table.name}, in "
            f"{len(differing):,} of {format_count(len(matches), 'row')}. "
            "Import it into the directory of its own table."
        )
    for index in differing:
        matches[index] = RowMatch(problem=f"Its cells differ from those of id {ids[index]} in {table.name}.")
    return matches


def _match_sheet_keys(
    sheet: RawTable, sheet_keys: list[str], ids: list[str], records: Sequence[SheetRecord]
) -> list[RowMatch]:
    match_by_key = {
        sheet_key: RowMatch(record=record, exported=exported)
        for record in records
        for sheet_key, exported in zip(record.format_sheet_keys(), record.rows, strict=True)
    }
    unknown = RowMatch(problem=f"Its {SHEET_KEY} is not from this directory.")
    matches = [match_by_key.get(key.lower(), unknown) if key else RowMatch() for key in sheet_keys]
    if not any(match.record for match in matches):
        raise DutiError(
            f"{sheet.name} was exported from another output directory, or for another label column. "
            f"Import it there, or delete its column {SHEET_KEY!r} to match its rows by id."
        )
    exported_ids = {match.exported.id for match in matches if match.exported}
    for index, (match, id) in enumerate(zip(matches, ids, strict=True)):
        if match.exported and id in exported_ids and not _is_same_id(match.exported.id, id):
            problem = f"Its {SHEET_KEY} is that of id {match.exported.id}. Sort all the columns together."
            matches[index] = RowMatch(problem=problem)
    return matches


def _is_same_id(exported_id: str, returned_id: str) -> bool:
    """Return whether `returned_id` is `exported_id`, possibly without its zeros or rounded to 15 digits."""
    return exported_id == returned_id or _are_close_numbers(exported_id, returned_id, 1e-14)


def _are_close_numbers(first: str, second: str, tolerance: float) -> bool:
    pairs = ((a, b) for a in find_numbers(first).values() for b in find_numbers(second).values())
    return any(math.isclose(*pair, rel_tol=tolerance) for pair in pairs)


def _match_unkeyed_sheet(sheet: RawTable, ids: list[str], records: Sequence[SheetRecord]) -> list[RowMatch]:
    """Match a sheet that has lost its keys to the newest export that had all of its ids, if there is one.

    A file that has neither an export's name nor its given labels is taken to have the current ids.
    """
    for record in reversed(records):
        if sheet.find_column(GIVEN) or sheet.name == record.file_name:
            exported_ids = RowIds(pl.Series([row.id for row in record.rows], dtype=pl.String), ID)
            if ((indices := exported_ids.find_rows(pl.Series(ids, dtype=pl.String))) >= 0).all():
                return [RowMatch(record=record, exported=record.rows[index]) for index in indices]
    return [RowMatch()] * len(ids)


def _find_exported_rows(matches: list[RowMatch], table: Table) -> list[RowMatch]:
    """Return `matches` with the current row of each exported row, which may have moved since."""
    keys_by_basis: dict[str, dict[int, str]] = defaultdict(dict)
    for index, match in enumerate(matches):
        if match.record and match.exported:
            keys_by_basis[match.record.basis][index] = match.exported.key
    matches = list(matches)
    for basis, keys in keys_by_basis.items():
        for index, row in zip(
            keys, table.find_rows(keys.values(), decode_basis(basis)).tolist(), strict=True
        ):
            problem = (
                "" if row >= 0 else f"The row has been changed or removed in {table.name} since the export."
            )
            matches[index] = replace(matches[index], row=row, problem=problem)
    return matches


def _match_ids(ids: list[str], table: Table) -> list[RowMatch]:
    def build_match(id: str, row: int) -> RowMatch:
        if ROUNDED_NUMBER.fullmatch(id) and (row < 0 or table.ids.cells[row] != id):
            return RowMatch(
                problem=f"A spreadsheet has rounded its id to {id}. Keep the column {SHEET_KEY!r}."
            )
        if row < 0:
            return RowMatch(problem=f"No one row of {table.name} has the id {quote_value(id)}.")
        return RowMatch(row)

    rows = table.ids.find_rows(pl.Series(ids, dtype=pl.String)).tolist() if ids else []
    return list(map(build_match, ids, rows))


def _find_differing_rows(sheet: RawTable, table: Table, indices: list[int], rows: list[int]) -> list[int]:
    """Return those `indices` of `sheet` of whose comparable cells half or more differ from their `rows`."""
    if not indices:
        return []
    comparisons: list[list[bool | None]] = [[] for _ in indices]
    for cells in build_blind_sheet(table, np.array(rows)).drop(ID, VERDICT):
        if sheet.find_column(cells.name):
            returned = get_sheet_texts(sheet, cells.name)
            for results, index, text in zip(
                comparisons, indices, to_stripped_text(cells.alias("")), strict=True
            ):
                results.append(_compare_cells(text or "", returned[index]))
    return [
        index
        for index, results in zip(indices, comparisons, strict=True)
        if results.count(False) >= max(results.count(True), 1)
    ]


def _compare_cells(current: str, returned: str) -> bool | None:
    """Return whether two cells are equal, or None if a spreadsheet may have turned one into the other.

    >>> [_compare_cells(*pair) for pair in [("1.50", "1,5"), ("a", "b"), ("2024-01-31", "31.01.24")]]
    [True, False, None]
    """
    if not (current and returned):
        return None
    if normalize_text(current) == normalize_text(returned):
        return True
    if find_numbers(current) and find_numbers(returned):
        is_retyped = any(is_retyped_number(number, returned) for number in find_numbers(current).values())
        return is_retyped or _are_close_numbers(current, returned, DISPLAY_TOLERANCE)
    return None if is_retyped_by_spreadsheets(current) else False
