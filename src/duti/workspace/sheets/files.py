"""Writes a sheet in the format of its file name, and reads one from a file or from standard input."""

import tempfile
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import polars as pl
from PIL import Image, ImageOps

from duti.data.sheet import (
    GIVEN,
    ID,
    MARKER_MEANINGS,
    SHEET_KEY,
    SUGGESTED,
    VERDICT,
    format_markers,
    has_plain_numbers,
)
from duti.data.table import Table
from duti.errors import DutiError
from duti.io.formats.images import UnreadableImageError, decode_image
from duti.io.options import ReadOptions
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.io.spreadsheet import escape_formulas
from duti.utils.text import to_stripped_text, to_text

STANDARD_INPUT_NAME = "standard input"
EXTENSION_BY_PREFIX = {b"PK\x03\x04": ".xlsx", b"{": ".jsonl", b"[": ".json"}  # anything else is CSV

SheetWriter = Callable[[pl.DataFrame, Sequence[Table], Path], None]


def get_sheet_writer(path: Path) -> SheetWriter:
    """Return the writer for the format of `path`. It takes a sheet, its label columns' tables and a draft."""
    writers: dict[str, SheetWriter] = {".csv": _write_csv, ".xlsx": _write_workbook, ".jsonl": _write_lines}
    if path.suffix.lower() not in writers:
        raise DutiError(f"Cannot write a sheet named {path.name}. End the name in .csv, .xlsx or .jsonl.")
    return writers[path.suffix.lower()]


def list_markers(sheet: pl.DataFrame, table: Table) -> dict[str, str]:
    """Return the meaning of each marker that applies to `sheet`, by its spelling."""
    return {
        spelling: MARKER_MEANINGS[marker]
        for spelling, marker in format_markers(table.schema.label_codec).items()
        if not (marker == "accept" and SUGGESTED not in sheet)
        and not (marker in ("keep", "wrong") and table.dataset.is_grouped)
    }


def convert_to_text(sheet: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({cells.name: to_stripped_text(cells.alias("")) for cells in sheet})


def _write_csv(sheet: pl.DataFrame, tables: Sequence[Table], draft: Path) -> None:
    text = escape_formulas(convert_to_text(sheet)).write_csv()
    # Excel reads a file without a byte-order mark in the system's code page.
    draft.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _write_lines(sheet: pl.DataFrame, tables: Sequence[Table], draft: Path) -> None:
    sheet.write_ndjson(draft)


def _write_workbook(sheet: pl.DataFrame, tables: Sequence[Table], draft: Path) -> None:
    from duti.io.formats.form_workbook import IMAGE_PIXELS, Form, write_form_workbook

    codecs = [table.schema.label_codec for table in tables]
    names = [
        name for codec in codecs for name in (*sorted(map(to_text, codec.vocabulary)), codec.empty_label)
    ]
    # A spreadsheet would store a typed 5% as 0.05.
    has_text_labels = any(not has_plain_numbers(codec) or codec.number_format.unit for codec in codecs)
    images = _read_thumbnails(sheet, tables[0], IMAGE_PIXELS)
    sheet = sheet.clone()
    for name in images:
        sheet.insert_column(sheet.get_column_index(VERDICT) + 1, pl.Series(name).clear(len(sheet)))
    form = Form(
        VERDICT,
        dict.fromkeys(filter(None, names), "") | list_markers(sheet, tables[0]),
        is_closed=all(codec.task == "classification" and codec.empty_label is None for codec in codecs),
        text_columns=[ID, SHEET_KEY, *([GIVEN, SUGGESTED, VERDICT] if has_text_labels else [])],
        images=images,
    )
    write_form_workbook(convert_to_text(sheet), form, draft)


def _read_thumbnails(sheet: pl.DataFrame, table: Table, pixels: int) -> dict[str, list[Image.Image | None]]:
    """Return a thumbnail for each row of `sheet`, by column. A column with none to show is left out."""

    def read_thumbnail(row: int, name: str) -> Image.Image | None:
        try:
            file = table.find_image(row, name)
            return None if file is None else ImageOps.contain(decode_image(file, pixels), (pixels, pixels))
        except UnreadableImageError:
            return None

    rows = table.ids.find_rows(sheet[ID]).tolist() if table.image_columns else []
    columns = {f"{name} (shown)": [read_thumbnail(row, name) for row in rows] for name in table.image_columns}
    return {name: images for name, images in columns.items() if any(images)}


def read_sheet(source: Path | IO[bytes], options: ReadOptions) -> RawTable:
    """Read a filled sheet. The format of a stream is told by its first bytes."""
    if isinstance(source, Path):
        return read_table(source, [VERDICT], options, source.name)
    content = source.read()
    if not (start := content.removeprefix(BOM_UTF8).lstrip()):
        raise DutiError(
            f"There is nothing on {STANDARD_INPUT_NAME}. Pipe the verdicts in, or name their file."
        )
    extension = next(
        (value for prefix, value in EXTENSION_BY_PREFIX.items() if start.startswith(prefix)), ".csv"
    )
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, STANDARD_INPUT_NAME + extension)).write_bytes(content)
        return replace(read_sheet(path, options), name=STANDARD_INPUT_NAME)
