"""A single file: CSV, TSV, xlsx, Parquet, an Arrow stream, JSON or JSON Lines."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import fastexcel
import pyarrow as pa

from duti.errors import DutiError
from duti.io.formats.text_files import is_gzipped
from duti.io.paths import get_extension, get_format_name, is_path
from duti.io.raw_table import RawTable
from duti.io.sources.base import ReadRequest, Source

_UNSUPPORTED_EXTENSIONS = ".xls .xlsb .ods .zip .bz2 .xz .zst .pkl .npy .npz .feather .pdf"
_READ_ERRORS = (
    OSError,
    EOFError,
    RecursionError,
    NotImplementedError,  # raised by zipfile for an unknown compression method
    ParseError,
    UnicodeError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    fastexcel.FastExcelError,
)


class FileSource(Source):
    """Any path that no other source opens. Its extension selects the reader in `duti.io.formats`."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        return is_path(location)

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    def read_table(self, request: ReadRequest) -> RawTable:
        return _read_file(self.path.absolute(), request)

    def validate_destination(self, output_path: Path) -> None:
        supports_gzip = get_format_name(output_path) in ("delimited", "records")
        # Excel opens a workbook only if its extension says correctly whether it has macros.
        get_file_type = get_extension if get_format_name(self.path) == "workbook" else get_format_name
        if get_file_type(output_path) != get_file_type(self.path) or (
            is_gzipped(output_path) and not supports_gzip
        ):
            raise DutiError(
                f"The corrected file keeps the format of {self.name}, so it cannot be named "
                f"{output_path.name}. End its name in {get_extension(self.path) or '.csv'}."
            )


def _read_file(path: Path, request: ReadRequest) -> RawTable:
    """Read a file with the reader for its format, and report any library's read error as a `DutiError`."""
    if get_extension(path) in _UNSUPPORTED_EXTENSIONS.split():
        raise DutiError(f"Cannot read {path.name}. Save it as CSV, xlsx, Parquet or JSON Lines.")
    read_format = _READER_BY_FORMAT[get_format_name(path)]
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise DutiError(f"{path} {problem}. Give the path of a CSV, xlsx, Parquet or JSON Lines file.")
        return read_format(path, request)
    except BaseException as error:
        # Each library written in Rust has its own panic class, and none derives from `Exception`.
        if not (isinstance(error, _READ_ERRORS) or type(error).__name__ == "PanicException"):
            raise
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise DutiError(
            f"Cannot read {path.name}: {cause}. Check that the file is complete, readable, and in the format "
            "that its extension indicates."
        ) from error


# Each reader imports its module on first use, so that a run loads only the libraries of its own formats.
def _read_arrow(path: Path, request: ReadRequest) -> RawTable:
    from duti.io.formats.arrow import read_arrow_stream

    return read_arrow_stream(path)


def _read_delimited(path: Path, request: ReadRequest) -> RawTable:
    from duti.io.formats.delimited import read_delimited

    return read_delimited(path, request.label_names, request.options)


def _read_parquet(path: Path, request: ReadRequest) -> RawTable:
    from duti.io.formats.parquet import read_parquet

    return read_parquet(path, request.label_names, request.options)


def _read_records(path: Path, request: ReadRequest) -> RawTable:
    from duti.io.formats.records import read_json_records

    return read_json_records(path, request.label_names, request.options, request.tags)


def _read_workbook(path: Path, request: ReadRequest) -> RawTable:
    from duti.io.formats.workbook import read_workbook

    return read_workbook(path, request.label_names, request.options)


_READER_BY_FORMAT: dict[str, Callable[[Path, ReadRequest], RawTable]] = {
    "arrow": _read_arrow,
    "delimited": _read_delimited,
    "parquet": _read_parquet,
    "records": _read_records,
    "workbook": _read_workbook,
}
