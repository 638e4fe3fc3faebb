"""A workbook to fill in: a frozen header, a filter, and one answer column with a drop-down list."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl
from openpyxl import Workbook
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points
from openpyxl.worksheet.datavalidation import DataValidation
from PIL import Image

from duti.io.writers import create_cell
from duti.utils.parsing.numbers import parse_plain_number

ROWS_SHEET, CHOICES_SHEET = "rows", "choices"
MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH = 8, 70  # in characters; longer text wraps
COLUMN_PADDING = 4  # for the filter's button
IMAGE_PIXELS, IMAGE_MARGIN_PIXELS = 160, 4
PIXELS_PER_CHARACTER = 7  # in the default font
MAX_EXACT_DIGITS = 15  # a spreadsheet rounds a longer number
TEXT_FORMAT = "@"  # keeps what is typed into the cell, such as 007 or 1-2, from becoming a number or a date
ANSWER_FILL = PatternFill("solid", fgColor="FFF8DC")
HEADER_FONT, CELL_ALIGNMENT = Font(bold=True), Alignment("left", "top", wrap_text=True)


@dataclass(frozen=True)
class Form:
    """How to present a table of text cells."""

    answer_column: str
    choices: Mapping[str, str]  # each entry of the drop-down list, with its meaning
    is_closed: bool  # whether another answer needs a confirmation
    text_columns: Collection[str]  # in the other columns, a cell that is a plain number is stored as one
    # By column, an image or None for each row. No image is larger than `IMAGE_PIXELS`.
    images: Mapping[str, Sequence[Image.Image | None]]


def write_form_workbook(frame: pl.DataFrame, form: Form, path: Path) -> None:
    """Write `frame`, whose columns are all strings, and list `form.choices` on a second sheet."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(ROWS_SHEET)
    sheet.freeze_panes = "B2"
    sheet.auto_filter.ref = f"A1:{get_column_letter(frame.width)}{frame.height + 1}"
    for number, cells in enumerate(frame, 1):
        texts = form.choices if cells.name == form.answer_column else cells.drop_nulls()
        width = max(map(len, [cells.name, *texts])) + COLUMN_PADDING
        sheet.column_dimensions[get_column_letter(number)].width = min(
            max(width, MIN_COLUMN_WIDTH), MAX_COLUMN_WIDTH
        )

    for name, images in form.images.items():
        _add_images(sheet, frame.get_column_index(name), images)

    def create_header_cell(name: str) -> Any:
        cell = create_cell(sheet, name)
        cell.font = HEADER_FONT
        return cell

    def create_data_cell(name: str, text: str | None) -> Any:
        is_text = name in form.text_columns
        is_long_integer = text and text.isdigit() and len(text) > MAX_EXACT_DIGITS
        cell = create_cell(
            sheet, text if is_text or is_long_integer or not text else parse_plain_number(text)
        )
        cell.alignment = CELL_ALIGNMENT
        if is_text:
            cell.number_format = TEXT_FORMAT
        if name == form.answer_column:
            cell.fill = ANSWER_FILL
        return cell

    sheet.append([*map(create_header_cell, frame.columns)])
    for row in frame.iter_rows(named=True):
        sheet.append([create_data_cell(*item) for item in row.items()])
    sheet.data_validations.append(_build_drop_down(frame, form))

    choices_sheet = workbook.create_sheet(CHOICES_SHEET)
    choices_sheet.column_dimensions["A"].width = min(
        max(map(len, form.choices)) + COLUMN_PADDING, MAX_COLUMN_WIDTH
    )
    for choice in form.choices.items():
        choices_sheet.append([create_cell(choices_sheet, text) for text in choice])
    workbook.save(path)


def _add_images(sheet: Any, column_index: int, images: Sequence[Image.Image | None]) -> None:
    """Anchor each image inside its own cell, so that it is sorted and filtered with its row."""
    start, cell_pixels = pixels_to_EMU(IMAGE_MARGIN_PIXELS), IMAGE_PIXELS + 2 * IMAGE_MARGIN_PIXELS
    sheet.column_dimensions[get_column_letter(column_index + 1)].width = (
        cell_pixels / PIXELS_PER_CHARACTER + 1
    )
    for row_index, image in enumerate(images, 1):
        if image:
            image.save(buffer := BytesIO(), "PNG")
            right, bottom = (start + pixels_to_EMU(pixels) for pixels in image.size)
            corners = (
                AnchorMarker(column_index, start, row_index, start),
                AnchorMarker(column_index, right, row_index, bottom),
            )
            sheet.add_image(SheetImage(buffer), TwoCellAnchor("twoCell", *corners))
            sheet.row_dimensions[row_index + 1].height = pixels_to_points(cell_pixels)


def _build_drop_down(frame: pl.DataFrame, form: Form) -> DataValidation:
    """The list is a range of cells, since an inline one has at most 255 characters and no comma."""
    letter = get_column_letter(frame.get_column_index(form.answer_column) + 1)
    return DataValidation(
        type="list",
        formula1=f"{CHOICES_SHEET}!$A$1:$A${len(form.choices)}",
        sqref=f"{letter}2:{letter}{frame.height + 1}",
        allow_blank=True,
        showErrorMessage=form.is_closed,
        errorStyle="warning",
        error=f"That is not on the sheet '{CHOICES_SHEET}'.",
    )
