"""Excel workbooks: reading one sheet, and copies in which only the updated cells differ."""

import io
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import fastexcel
import polars as pl

from duti.errors import DutiError
from duti.io import limits
from duti.io.formats import sheet_xml
from duti.io.formats.layout import MAX_HEADER_SEARCH_ROWS, TableLayout, contains_column_name, infer_layout
from duti.io.formats.sheet_xml import SheetCell, WorkbookParts
from duti.io.formats.text_files import TextEdit, apply_text_edits
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.series import to_series
from duti.io.updates import find_template_rows
from duti.utils.arrays import Ints
from duti.utils.parsing.dates import parse_iso_datetime
from duti.utils.parsing.numbers import is_integral, parse_plain_number
from duti.utils.text import format_list, quote_value, to_text

MAX_EXACT_INTEGER = 2**53  # a float64 represents every integer below this exactly
_FORMULA_REMEDY = "Correct the formula, or paste the column as values and check the file again."

# fastexcel logs a warning for every empty column, which the notes already report.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)


def read_workbook(path: Path, label_names: Sequence[str], options: ReadOptions) -> RawTable:
    """Read the sheet `options.sheet`, or else the only sheet that has a label column."""
    with ZipFile(path) as archive:
        limits.UNCOMPRESSED_BYTES_LIMIT.check(sum(entry.file_size for entry in archive.infolist()), path.name)
        parts = WorkbookParts.from_archive(archive)
        open_reader = cache(partial(_open_sheet_reader, path, archive, parts))
        sheet_name = _choose_sheet(list(parts.sheets), open_reader, label_names, options.sheet, path.name)
        reader = open_reader(sheet_name)
    sheet = reader.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
    layout = infer_layout(sheet.to_polars(), label_names, options.header_row, path.name)
    column_numbers = [sheet.selected_columns[j].absolute_index + 1 for j in layout.column_indices]
    notes = [f"Read the sheet {quote_value(sheet_name)} of {path.name}."] if len(parts.sheets) > 1 else []
    frame, row_numbers = _restore_cell_types(reader, sheet_name, layout), layout.row_indices + 1
    return RawTable(
        path.name,
        frame,
        write_updated_copy=_SheetWriter(
            path, sheet_name, frame, row_numbers, column_numbers
        ).write_updated_copy,
        row_numbers=row_numbers,
        notes=(*notes, *layout.notes),
    )


def _open_sheet_reader(
    path: Path, archive: ZipFile, parts: WorkbookParts, sheet_name: str
) -> fastexcel.ExcelReader:
    """Check a sheet against the size limits, and return a reader that can load it.

    fastexcel allocates the sheet's full grid, and aborts the process if that does not fit in memory.
    """
    from openpyxl.utils import column_index_from_string

    xml = sheet_xml.read_sheet(archive, parts.sheets[sheet_name])
    cells, location = sheet_xml.find_nonempty_cells(xml), f"sheet {quote_value(sheet_name)} of {path.name}"
    if cells.height:
        last_column = max(cells["letters"].unique(), key=lambda letters: (len(letters), letters))
        last_row = cells["row"].to_numpy().max()
        skipped_count = column_index_from_string(last_column[:3]) * int(last_row) - cells.height
        subject = f"The {location}, which extends to column {last_column} and row {last_row},"
        limits.SKIPPED_CELLS_LIMIT.check(skipped_count, subject)
    if parts.shared_strings:
        strings_xml = archive.read(parts.shared_strings).decode()
        string_sizes = sheet_xml.measure_shared_strings(strings_xml).cast(pl.Int64)
        used_indices = cells["shared_index"].filter(cells["shared_index"] < len(string_sizes))
        limits.UNCOMPRESSED_BYTES_LIMIT.check(int(string_sizes.gather(used_indices).sum()), f"The {location}")
    if (patched_xml := sheet_xml.replace_unsupported_errors(xml)) == xml:
        return fastexcel.read_excel(path)
    buffer = io.BytesIO()
    sheet_xml.copy_archive(archive, buffer, {parts.sheets[sheet_name]: patched_xml}, compress=False)
    return fastexcel.read_excel(buffer.getvalue())


def _choose_sheet(
    sheet_names: list[str],
    open_reader: Callable[[str], fastexcel.ExcelReader],
    label_names: Sequence[str],
    requested_name: str | None,
    file_name: str,
) -> str:
    """Return the requested sheet, the only sheet, or the only one with a label column; otherwise raise."""
    if not sheet_names:
        raise DutiError(f"{file_name} has no sheets. Export the table again.")
    if requested_name is not None:
        if requested_name not in sheet_names:
            raise DutiError(
                f"{file_name} has no sheet {quote_value(requested_name)}. "
                f"Choose among {format_list(map(quote_value, sheet_names))}."
            )
        return requested_name
    if len(sheet_names) == 1:
        return sheet_names[0]
    if not label_names:
        raise DutiError(f"{file_name} has several sheets. Save the one to read as a separate file.")

    def has_label_column(name: str) -> bool:
        head = open_reader(name).load_sheet(
            name, header_row=None, n_rows=MAX_HEADER_SEARCH_ROWS, dtypes="string"
        )
        return any(contains_column_name(row, label_names) for row in head.to_polars().rows())

    matching_names = list(filter(has_label_column, sheet_names))
    if len(matching_names) == 1:
        return matching_names[0]
    candidates = matching_names or sheet_names
    raise DutiError(
        f"{file_name} has the sheets {format_list(map(quote_value, candidates))}, and "
        f"{'each' if matching_names else 'none'} has a column {quote_value(label_names[0])}. "
        f"Choose one with {format_option('sheet', candidates[0])}, "
        f"or for trusted rows with {format_option('trusted_sheet', candidates[-1])}."
    )


def _restore_cell_types(reader: fastexcel.ExcelReader, sheet_name: str, layout: TableLayout) -> pl.DataFrame:
    """Return `layout.frame` with typed number, date and boolean columns. As strings, they lose digits."""
    if not len(layout.row_indices):
        return layout.frame
    first_row, last_row = int(layout.row_indices[0]), int(layout.row_indices[-1])
    try:
        typed_grid = reader.load_sheet(
            sheet_name,
            header_row=None,
            skip_rows=first_row,
            n_rows=last_row - first_row + 1,
            schema_sample_rows=None,
        ).to_polars()[layout.row_indices - first_row]
    except fastexcel.UnsupportedColumnTypeCombinationError:  # such as dates and durations in one column
        return layout.frame
    columns = []
    for texts, j in zip(layout.frame, layout.column_indices, strict=True):
        cells = typed_grid.to_series(j)
        if cells.null_count() != texts.null_count():  # fastexcel read strings such as "NA" as null
            cells = texts
        elif (
            cells.dtype.is_float()
            and is_integral(cells.to_numpy())
            and (cells.abs() < MAX_EXACT_INTEGER).all()
        ):
            cells = cells.cast(pl.Int64)
        columns.append(to_series(cells).alias(texts.name))
    return pl.DataFrame(columns)


@dataclass(frozen=True, eq=False)
class _SheetWriter:
    """Writes updated copies of the workbook from which `frame` was read."""

    path: Path
    sheet_name: str
    frame: pl.DataFrame
    row_numbers: Ints  # 1-based, in the sheet, of each row of `frame`
    column_numbers: list[int]  # 1-based, in the sheet, of each column of `frame`

    def write_updated_copy(
        self, output_path: Path, updates: Sequence[ColumnUpdate], dropped_rows: Ints
    ) -> None:
        name = self.path.name
        if len(dropped_rows):
            raise DutiError(
                f"Rows cannot be dropped from {name}: its formulas and charts would point at the wrong "
                f"cells. Empty their labels instead, with {format_option('doubtful', 'blank')}, or save it "
                "as CSV."
            )
        with ZipFile(self.path) as archive, output_path.open("wb") as file:
            parts = WorkbookParts.from_archive(archive)
            xml = sheet_xml.read_sheet(archive, parts.sheets[self.sheet_name])
            for update in updates:
                self._check_cells_editable(xml, update)
            row_spans = sheet_xml.find_row_spans(xml)
            if not row_spans.keys() >= set(self.row_numbers.tolist()):
                raise DutiError(f"The rows of {name} are misnumbered. Open it in a spreadsheet and save it.")
            edits: list[TextEdit] = []
            for update in sorted(updates, key=lambda update: update.column_index):
                edits += self._iter_cell_edits(xml, row_spans, update, parts.uses_1904_epoch)
            edits.sort(key=lambda edit: edit[:2])  # stable: cells inserted at one offset stay in column order
            replaced_parts = {
                parts.sheets[self.sheet_name]: "".join(apply_text_edits(xml, edits)),
                parts.workbook: sheet_xml.enable_recalculation(archive.read(parts.workbook).decode()),
            }
            try:
                sheet_xml.copy_archive(archive, file, replaced_parts if edits else {})
            except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:  # in a part not yet read
                raise DutiError(f"{name} is damaged: {error}. Save it again from a spreadsheet.") from error

    def _check_cells_editable(self, xml: str, update: ColumnUpdate) -> None:
        """Raise `DutiError` if an updated cell is part of an array formula or of merged cells."""
        from openpyxl.utils import range_boundaries

        column_number, row_numbers = self.column_numbers[update.column_index], self.row_numbers[update.rows]
        for cell_range, is_formula in sheet_xml.iter_indivisible_ranges(xml):
            left, top, right, bottom = range_boundaries(cell_range)
            if not left <= column_number <= right:
                continue
            if len(affected := row_numbers[(top <= row_numbers) & (row_numbers <= bottom)]):
                description = "an array formula" if is_formula else "merged cells"
                remedy = _FORMULA_REMEDY if is_formula else "Unmerge them, and check the file again."
                raise DutiError(
                    f"The label in row {affected[0]} of {self.path.name} is part of {description}, "
                    f"{cell_range}. {remedy}"
                )

    def _iter_cell_edits(
        self, xml: str, row_spans: dict[int, tuple[int, int]], update: ColumnUpdate, uses_1904_epoch: bool
    ) -> Iterator[TextEdit]:
        """Yield the edit of the sheet's `xml` for each cell of `update`."""
        from openpyxl.utils import get_column_letter

        letters = get_column_letter(self.column_numbers[update.column_index])

        @cache
        def find_cell(row: int) -> SheetCell:
            return SheetCell.from_row(xml, row_spans[self.row_numbers[row]], letters)

        cells = self.frame.to_series(update.column_index)
        templates = map(
            find_cell, find_template_rows(cells, update.values, lambda row: find_cell(row).is_text)
        )
        for row, value, template in zip(update.rows.tolist(), update.values, templates, strict=True):
            old_cell, reference = find_cell(row), f"{letters}{self.row_numbers[row]}"
            if old_cell.is_formula:
                raise DutiError(
                    f"The label in cell {reference} of {self.path.name} is a formula. {_FORMULA_REMEDY}"
                )
            data_type, text = _encode_cell_value(value, template, uses_1904_epoch)
            # Only its style makes a number a date or a percentage, and an empty or text cell may lack it.
            needs_style = data_type != "inlineStr" and text and (old_cell.is_text or not old_cell.content)
            style = (template if needs_style else old_cell).style
            cell_xml = sheet_xml.build_cell_xml(old_cell.prefix, reference, style, data_type, text)
            yield old_cell.start, old_cell.end, cell_xml


def _encode_cell_value(value: Any, template: SheetCell, uses_1904_epoch: bool) -> tuple[str, str | None]:
    """Return the xlsx data type and the stored text of `value`.

    Dates, and the numbers of a mixed column, arrive as strings. They are parsed unless `template` is text.
    """
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, to_excel

    if isinstance(value, str) and not template.is_text:
        value = parse_iso_datetime(value) or {"true": True, "false": False}.get(
            value, parse_plain_number(value)
        )
    if isinstance(value, datetime) and template.data_type == "d":
        return "d", value.isoformat()
    if isinstance(value, datetime | timedelta):
        value = to_excel(value, MAC_EPOCH if uses_1904_epoch else WINDOWS_EPOCH)
    if isinstance(value, int | float):
        return "b" if isinstance(value, bool) else "n", to_text(value + 0)  # + 0 turns a bool into an int
    return ("n", None) if value is None else ("inlineStr", to_text(value))
