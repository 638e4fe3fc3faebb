"""Writers for a new table, which has no input file to copy its layout from."""

import gzip
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import polars as pl

from duti.errors import DutiError
from duti.io.formats.text_files import is_gzipped
from duti.io.paths import get_extension


def create_cell(sheet: Any, value: Any) -> Any:
    """Return a cell of the write-only openpyxl `sheet`. A string is stored as text, never as a formula."""
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if not isinstance(value, str):
        return WriteOnlyCell(sheet, value)
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value))
    cell.data_type = "s"
    return cell


def _write_workbook(frame: pl.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in (frame.columns, *frame.iter_rows()):
        sheet.append([create_cell(sheet, value) for value in row])
    workbook.save(file)


_WRITER_BY_EXTENSION: dict[str, Callable[[pl.DataFrame, Any], object]] = {
    **dict.fromkeys([".csv", ".txt"], pl.DataFrame.write_csv),
    ".tsv": lambda frame, file: frame.write_csv(file, separator="\t"),
    ".xlsx": _write_workbook,
    **dict.fromkeys([".parquet", ".pq"], pl.DataFrame.write_parquet),
    **dict.fromkeys([".jsonl", ".ndjson"], pl.DataFrame.write_ndjson),
    ".json": pl.DataFrame.write_json,
}


def get_writer(output_path: Path) -> Callable[[pl.DataFrame, Path], None]:
    """Return a function that writes a frame to a staged path, in the format of `output_path`.

    An unknown extension raises `DutiError` here, before the caller has computed the frame.
    """
    name = output_path.name
    if not (write_format := _WRITER_BY_EXTENSION.get(get_extension(output_path))):
        raise DutiError(f"Cannot write {name}. End the name in .csv, .tsv, .xlsx, .parquet or .jsonl.")

    def write_frame(frame: pl.DataFrame, staged_path: Path) -> None:
        try:
            write_format(frame, buffer := BytesIO())
        except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
            raise DutiError(f"Cannot write {name}: {error}. End the name in .parquet.") from error
        content = buffer.getvalue()
        staged_path.write_bytes(gzip.compress(content) if is_gzipped(output_path) else content)

    return write_frame
