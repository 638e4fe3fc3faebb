"""A table that is stored as a directory of Parquet files, as Spark, Hive and Dask write it."""

import glob
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from duti.errors import DutiError
from duti.io.class_labels import read_class_names
from duti.io.decoding import decode_table
from duti.io.in_memory import CLASS_NAMES_ATTRIBUTE, set_attribute
from duti.io.paths import is_path
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.sources import directories
from duti.io.sources.base import PartitionedSource, ReadRequest
from duti.io.sources.file import FileSource
from duti.utils.arrays import Ints
from duti.utils.parsing.numbers import parse_plain_number
from duti.utils.text import quote_value

MAGIC_NUMBERS = (b"PAR1", b"PARE")  # the first bytes of a Parquet file; the second if it is encrypted
PARQUET_NAME_PATTERN = re.compile(
    r"\.(parquet|parq|pq)(\.(gz|gzip|bz2|xz|zst|zstd|snappy|lz4|zip))?$", re.IGNORECASE
)
TRAILER_BYTES = 8  # the end of a Parquet file: the footer's length, and the magic number
PARTITION_SIZE = "32MiB"  # a worker needs about ten times a partition's size to score it

log = logging.getLogger(__name__)


class ParquetDirectorySource(PartitionedSource):
    """A directory with one partition for each Parquet file, or a single Parquet file that is sent to Dask."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        return is_path(location) and os.path.isdir(location)

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def read_table(self, request: ReadRequest) -> RawTable:
        """Read a single file. A directory is never loaded whole, so it raises `DutiError`."""
        return FileSource(self.location).read_table(request)

    def compute_fingerprint(self) -> str:
        """Hash each file's name and footer, which has the size and range of every column chunk."""
        digest = hashlib.sha256()
        for path in self._list_data_files():
            with path.open("rb") as file:
                file.seek(-TRAILER_BYTES, os.SEEK_END)
                file.seek(-TRAILER_BYTES - int.from_bytes(file.read(4), "little"), os.SEEK_END)
                digest.update(os.fsencode(path.relative_to(self.path.resolve())) + file.read())
        return digest.hexdigest()

    def validate_destination(self, output_path: Path) -> None:
        if (path := self.path.resolve()).is_file() and output_path.suffix != path.suffix:
            raise DutiError(
                f"The corrected file keeps the format of {path.name}. End its name in {path.suffix}."
            )

    def read_dask_frame(self, request: ReadRequest) -> Any:
        frame = self._read_files(files := self._list_data_files())
        if class_names := read_class_names(read_parquet_schema(files[0])):
            return frame.map_partitions(partial(set_attribute, key=CLASS_NAMES_ATTRIBUTE, value=class_names))
        return frame

    def _read_files(self, files: list[Path]) -> Any:
        """Return `files` as a Dask data frame.

        Given the directory, Dask would read a job's temporary files and trust a stale `_metadata`.
        """
        import dask.dataframe as dd
        from pyarrow.dataset import ParquetFileFormat

        directory = self.path.resolve()
        partition_schema = _infer_partition_schema(files, directory)
        dataset_options = {
            "partitioning": {"flavor": "hive", "schema": partition_schema},
            "partition_base_dir": str(directory),
            "format": ParquetFileFormat(coerce_int96_timestamp_unit="us"),  # nanoseconds overflow in 2262
        }
        try:
            return dd.read_parquet(
                [glob.escape(str(file)) for file in files],
                categories=[] if partition_schema else None,  # pandas metadata may list a key as categorical
                parquet_file_extension=None,
                blocksize=PARTITION_SIZE,
                split_row_groups="adaptive",
                dataset=dataset_options,
            )
        except (OSError, ValueError) as error:
            cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
            raise DutiError(
                f"Cannot read {self.path} as Parquet: {cause}. "
                "Give a directory of .parquet files with the same columns."
            ) from error

    def read_partitions(self, request: ReadRequest) -> Iterator[RawTable]:
        import pyarrow.parquet as pq

        from duti.io.formats.layout import contains_column_name

        for file in self._list_data_files():
            if not pq.read_metadata(file).num_rows:
                continue
            raw_table = self._read_partition(file, request)
            if not contains_column_name(raw_table.column_names, request.label_names):
                raise DutiError(
                    f"The label column {quote_value(request.label_names[0])} is a partition key "
                    "in the directory names, so a corrected row would have to move to another file. "
                    "Save the table with that column inside its files, and check it again."
                )
            writer = partial(self._write_partition, file, raw_table)
            frame = raw_table.frame.with_columns(_build_key_columns(file, self.path.resolve(), raw_table))
            yield replace(raw_table, frame=frame, source=self, write_updated_copy=writer)

    def _read_partition(self, file: Path, request: ReadRequest) -> RawTable:
        from duti.io.formats.parquet import read_parquet

        raw_table = read_parquet(file, request.label_names, request.options)  # whatever its extension
        return decode_table(raw_table, request.label_names)

    def copy_empty_partitions(self, destination: Path) -> None:
        import pyarrow.parquet as pq

        for file in self._list_data_files():
            if not pq.read_metadata(file).num_rows:
                shutil.copyfile(file, directories.prepare_output_path(file, self.path.resolve(), destination))

    def describe_skipped_entries(self, action: str) -> list[str]:
        files = set(self._list_data_files())
        return directories.describe_skipped_entries(self.path.resolve(), files, action, "Parquet")

    def _write_partition(
        self,
        file: Path,
        raw_table: RawTable,
        destination: Path,
        updates: Sequence[ColumnUpdate],
        dropped_rows: Ints,
    ) -> None:
        """Write the updated copy of `file`, which was read as `raw_table`, under `destination`."""
        import pyarrow.parquet as pq

        log.info("Writing %s", file.name)
        output_path = directories.prepare_output_path(file, self.path.resolve(), destination)
        assert raw_table.write_updated_copy
        raw_table.write_updated_copy(output_path, updates, dropped_rows)
        if pq.read_schema(output_path).types != pq.read_schema(file).types:
            column_name = raw_table.column_names[updates[0].column_index]
            raise DutiError(
                f"A new label does not fit the type of {quote_value(column_name)} in {file.name}, "
                "and files of two types could not be read together. "
                "Undo that verdict, or save the column in a wider type."
            )

    def _list_data_files(self) -> list[Path]:
        """Return the Parquet files of the table, recognized by their content, in Dask's order."""
        if not (directory := self.path.resolve()).is_dir():
            return [directory]
        if not (files := list(filter(is_parquet_file, directories.iter_entries(directory)))):
            raise DutiError(
                f"There are no Parquet, JSON Lines, CSV or image files in {self.path}. "
                "Give a directory of them, or a single table."
            )
        return directories.sort_naturally(files)


def read_parquet_schema(path: Path) -> pa.Schema:
    """Return the file's Arrow schema, or an empty one if it is unreadable, which reading it then reports."""
    import pyarrow.parquet as pq

    try:
        return pq.read_schema(path)
    except (OSError, pa.ArrowException):
        return pa.schema([])


def is_parquet_file(path: Path) -> bool:
    """Return whether `path` is a Parquet file. Raise `DutiError` if only its name says so."""
    if directories.is_hidden(path):
        return False
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) in MAGIC_NUMBERS:
                    return True
    except OSError as error:
        raise DutiError(f"Cannot read {path}: {error.strerror}. Make it readable, or move it.") from error
    if PARQUET_NAME_PATTERN.search(path.name):
        raise DutiError(
            f"Cannot read {path} as Parquet, though its name says so. Unpack it, write it again, or move it."
        )
    return False


def _build_key_columns(file: Path, directory: Path, raw_table: RawTable) -> list[pl.Expr]:
    """Return a constant column for each directory such as `split=test` that `file` is in."""
    keys = (
        map(unquote, part.split("=", 1)) for part in file.relative_to(directory).parts[:-1] if "=" in part
    )
    return [pl.lit(value).alias(name) for name, value in keys if name not in raw_table.column_names]


def _infer_partition_schema(files: list[Path], directory: Path) -> pa.Schema:
    """Return the Arrow schema of the Hive partition keys: int64 if every value is a plain integer.

    Without it, Arrow reads the directory zip=007 as 7, and Dask fails on a null partition.
    """
    is_integer_by_key: dict[str, bool] = {}
    for name in (name for file in files for name in file.relative_to(directory).parts[:-1] if "=" in name):
        key, _, value = name.partition("=")
        is_integer_by_key[key] = is_integer_by_key.get(key, True) and isinstance(
            parse_plain_number(value), int
        )
    return pa.schema(
        {key: pa.int64() if is_integer else pa.string() for key, is_integer in is_integer_by_key.items()}
    )
