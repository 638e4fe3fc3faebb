"""Locating the table in a grid of text cells that may also hold titles, units, totals and blank rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io.formats.totals import TOTAL_TITLE, find_subtotal_rows, is_last_cell_sum
from duti.io.options import format_option
from duti.io.raw_table import make_unique_names, normalize_column_name
from duti.utils.arrays import Ints
from duti.utils.parsing.numbers import infer_number_format, is_number
from duti.utils.text import NUMERIC_MISSING_TOKENS, format_count, format_list, quote_value, to_stripped_text

MAX_HEADER_SEARCH_ROWS = 100
MIN_FILLED_FRACTION = 0.6  # of the table's width, for a header; a title or a remark fills less
MAX_FOOTER_ROWS = 10  # trailing rows that may be totals or remarks

Row = Sequence[str | None]


@dataclass(frozen=True)
class TableLayout:
    """A table, and its position in the grid from which it was extracted."""

    frame: pl.DataFrame
    row_indices: Ints  # in the grid, of each row of `frame`
    column_indices: list[int]  # in the grid, of each column of `frame`
    header_index: int
    notes: tuple[str, ...]
    header_cells: tuple[str | None, ...]  # the column names as written


def contains_column_name(row: Row, names: Sequence[str]) -> bool:
    """Return whether a cell of `row` equals one of `names`, ignoring case and spacing."""
    normalized_names = set(map(normalize_column_name, names))
    return any(cell and normalize_column_name(cell) in normalized_names for cell in row)


def infer_layout(
    grid: pl.DataFrame, label_names: Sequence[str], header_row: int | None, name: str
) -> TableLayout:
    """Extract the table from `grid`, whose cells are all strings, with a note on the rows left out.

    `label_names` are the candidate names of the label column. `header_row` is 1-based; None infers it.
    """
    rows: Ints = np.delete(np.arange(grid.height), _find_blank_rows(grid))
    if not len(rows):
        raise DutiError(f"{name} is empty. Export the table again.")
    if header_row is None:
        header_index = _find_header(grid, rows[:MAX_HEADER_SEARCH_ROWS], label_names)
    else:
        header_index = header_row - 1
    if header_index not in rows:
        raise DutiError(f"Row {header_index + 1} of {name} is empty. Give the row with the column names.")
    notes = []
    if title_count := int((rows < header_index).sum()):
        notes.append(
            f"Took row {header_index + 1} of {name} as the header, and left out "
            f"{format_count(title_count, 'row')} above it. "
            f"To choose another, pass for example {format_option('header_row', 1)}."
        )
    header = grid.row(header_index)
    rows = _select_data_rows(grid, rows[rows > header_index], header, name, notes)
    columns = _take_rows(grid, rows).get_columns()
    column_indices = [
        j
        for j, cells in enumerate(columns)
        if _get_nonblank_cells([header[j]]) or to_stripped_text(cells).count()
    ]
    header_cells = tuple(header[j] for j in column_indices)
    column_names = zip(column_indices, make_unique_names(header_cells, name), strict=True)
    frame = pl.DataFrame([columns[j].alias(column_name) for j, column_name in column_names])
    return TableLayout(frame, rows, column_indices, header_index, tuple(notes), header_cells)


def _select_data_rows(grid: pl.DataFrame, rows: Ints, header: Row, name: str, notes: list[str]) -> Ints:
    """Return `rows` without repeated headers, units, footers and subtotals, and append to `notes`."""
    if len(repeated_headers := _find_equal_rows(grid, rows, header)):
        notes.append(f"Left out {format_count(len(repeated_headers), 'repeat')} of the header in {name}.")
        rows = np.setdiff1d(rows, repeated_headers)
    if len(rows) > 1 and _is_units_row(_take_rows(grid, rows[:MAX_HEADER_SEARCH_ROWS])):
        notes.append(f"Left out row {rows[0] + 1} of {name}, which holds units or dashes, not values.")
        rows = rows[1:]
    for _ in range(MAX_FOOTER_ROWS):
        if len(rows) < 2 or not (description := _classify_footer(grid, rows, header)):
            break
        preview = format_list(map(quote_value, _get_nonblank_cells(grid.row(rows[-1]))), 3)
        notes.append(f"Left out row {rows[-1] + 1} of {name}, {description}: {preview}.")
        rows = rows[:-1]
    confirmed, unconfirmed = find_subtotal_rows(_take_rows(grid, rows))
    if len(unconfirmed):
        notes.append(
            f"Kept {_format_row_numbers(rows[unconfirmed])} of {name}, titled like subtotals but not the "
            "sums of the rows above. Remove any that are not data."
        )
    if len(confirmed):
        notes.append(
            f"Left out {_format_row_numbers(rows[confirmed])} of {name}: subtotals of the rows above."
        )
        rows = np.delete(rows, confirmed)
    return rows


def _format_row_numbers(rows: Ints) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {format_list(map(str, rows + 1))}"


def _take_rows(grid: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """Return the sorted `rows` of `grid`, as a zero-copy slice if they are contiguous."""
    is_contiguous = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return grid.slice(int(rows[0]), len(rows)) if is_contiguous else grid[rows]


def _get_nonblank_cells(row: Row) -> list[str]:
    return [text for cell in row if cell and (text := cell.strip())]


def _is_word(cell: str) -> bool:
    """Return whether `cell` is not a number, a date, a time or a missing-value token."""
    return not (cell.lower() in NUMERIC_MISSING_TOKENS or is_number(cell) or re.fullmatch(r"\d[\d\W]*", cell))


def _find_blank_rows(grid: pl.DataFrame) -> Ints:
    return _find_equal_rows(grid, np.arange(grid.height), [None] * grid.width)


def _find_equal_rows(grid: pl.DataFrame, rows: Ints, expected_row: Row) -> Ints:
    """Return those of `rows` whose stripped cells equal those of `expected_row`."""
    for cells, expected in zip(grid, expected_row, strict=True):
        if not len(rows):
            break
        is_equal = to_stripped_text(cells.gather(rows)).fill_null("") == (expected or "").strip()
        rows = rows[is_equal.to_numpy()]
    return rows


def _find_header(grid: pl.DataFrame, rows: Ints, label_names: Sequence[str]) -> int:
    """Return the grid index of the header: the row that names the label, or else the first full row."""
    head = grid[rows].rows()
    widths = np.array([len(_get_nonblank_cells(row)) for row in head])
    full_rows = np.flatnonzero(widths >= MIN_FILLED_FRACTION * np.median(widths[len(widths) // 2 :]))
    label_rows = [index for index, row in enumerate(head) if contains_column_name(row, label_names)]
    # The label's name may also occur as a data value. So the candidate is the last row with the name, not
    # counting its repeats, and it must have no numbers. One earlier full row with the name, such as
    # "Target: price", is allowed if it is narrower or is followed by a blank row.
    candidate = next(
        (i for i in label_rows if all(head[j] == head[i] for j in label_rows if j > i)), full_rows[0]
    )
    if candidate in full_rows and not any(map(is_number, _get_nonblank_cells(head[candidate]))):
        earlier = [index for index in label_rows if index < candidate and index in full_rows]
        if not earlier or (
            len(earlier) == 1
            and (widths[earlier[0]] < widths[candidate] or _has_only_gap_above(rows, candidate))
        ):
            return int(rows[candidate])
    return int(rows[full_rows[0]])


def _has_only_gap_above(rows: Ints, index: int) -> bool:
    """Return whether the only gap in the grid indices `rows` is directly before `rows[index]`."""
    return np.flatnonzero(np.diff(rows) > 1).tolist() == [index - 1]


def _is_units_row(head: pl.DataFrame) -> bool:
    """Return whether the first row of `head` holds only dashes, or only words, mostly above numbers."""
    first_row = head.row(0)
    if all(set(cell) <= set("-=:+") for cell in _get_nonblank_cells(first_row)):  # "no unit", or an underline
        return True
    word_columns = [
        j
        for j, cell in enumerate(first_row)
        if _get_nonblank_cells([cell]) and cell.strip().lower() not in NUMERIC_MISSING_TOKENS
    ]
    if any(re.match(r"\W*\d", first_row[j]) for j in word_columns):
        return False
    numeric_count = sum(infer_number_format(head.to_series(j)[1:], None) is not None for j in word_columns)
    return numeric_count > len(word_columns) / 2 and (numeric_count > 1 or not all(first_row))


def _classify_footer(grid: pl.DataFrame, rows: Ints, header: Row) -> str | None:
    """Return "a row of totals" or "a remark" to describe the last of `rows`, or None if it is data."""
    last_row, body = grid.row(rows[-1]), _take_rows(grid, rows[:-1])
    cells = {j: cell.strip() for j, cell in enumerate(last_row) if cell and cell.strip()}
    word_columns = [j for j, cell in cells.items() if _is_word(cell)]
    if any((body.to_series(j) == last_row[j]).any() for j in word_columns[:1]):
        return None  # its first word is a value that other rows have too
    if word_columns and all(TOTAL_TITLE.fullmatch(cells[j]) for j in word_columns):
        return "a row of totals"
    header_width = len(_get_nonblank_cells(header))
    if len(cells) == 1 and word_columns:
        follows_blank_row = _has_only_gap_above(rows, len(rows) - 1)
        if follows_blank_row or header_width > 2 or cells[word_columns[0]] == "```":
            return "a remark"
    number_columns = [j for j in cells if j not in word_columns]
    min_sum_count = 1 if len(cells) < header_width else 2  # in a full row, one sum can be a coincidence
    has_title = word_columns and TOTAL_TITLE.match(cells[word_columns[0]])
    if (len(number_columns) >= min_sum_count and len(word_columns) <= 1) or (number_columns and has_title):
        table = _take_rows(grid, rows)
        if all(is_last_cell_sum(table.to_series(j)) for j in number_columns):
            return "a row of totals"
    return None
