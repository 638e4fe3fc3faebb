"""A table that is split over several files: a directory, a glob or a list of paths."""

import hashlib
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from duti.errors import DutiError
from duti.io import limits
from duti.io.concatenation import Concatenation
from duti.io.decoding import decode_table
from duti.io.formats.text_files import is_gzipped, open_bytes
from duti.io.paths import Location, get_extension, is_path, is_path_list
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.sources import directories
from duti.io.sources.base import ReadRequest, Source
from duti.io.sources.file import FileSource
from duti.io.sources.parquet_directory import is_parquet_file
from duti.utils.arrays import Ints
from duti.utils.files import try_compute_digest
from duti.utils.text import format_count, format_list

TEXT_EXTENSIONS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
CHANGE_LOG_SUFFIX = ".changes.csv"  # `duti apply` may write one where a glob matches it
GZIP_RATIO = 4  # typical of CSV and JSON; it only decides whether a table is too large for memory

log = logging.getLogger(__name__)


class ShardSource(Source):
    """Files whose columns are matched by name. The corrected copy is a directory with the same file names."""

    shard_source_type: ClassVar[type[Source]] = FileSource

    @classmethod
    def can_open(cls, location: Any) -> bool:
        if not is_path(location):
            return is_path_list(location)
        if not os.path.isdir(path := Path(location).expanduser()):
            return not os.path.exists(path) and bool(re.search(r"[*?]|\[.+\]", str(path)))
        has_parquet = any(map(is_parquet_file, directories.iter_entries(path)))
        return not has_parquet and any(_iter_text_files(path))

    @cached_property
    def path(self) -> Path:
        """The directory or the glob. For a list, a glob in the files' common directory."""
        if is_path(self.location):
            return Path(self.location).expanduser()
        return self.directory / f"*{self.files[0].suffix}"

    @cached_property
    def directory(self) -> Path:
        """The absolute directory that the shards' names are relative to."""
        if not is_path(self.location):
            return Path(os.path.commonpath([file.parent for file in self.files]))
        return next(filter(os.path.isdir, [path := Path(os.path.abspath(self.path)), *path.parents]))

    @cached_property
    def files(self) -> list[Path]:
        """The absolute paths of the shards."""
        if not is_path(self.location):
            files = {Path(os.path.abspath(os.path.expanduser(file))) for file in self.location}
        elif self.path.is_dir():
            files = set(self._list_directory())
        else:
            matches = self.directory.glob(self._pattern)
            files = {file for file in matches if file.is_file() and not _is_auxiliary(file)}
        if not files:
            raise DutiError(f"No file matches {self.location}. Check the pattern and the working directory.")
        return directories.sort_naturally(files)

    @property
    def _pattern(self) -> str:
        return os.path.relpath(self.path, self.directory)

    def _list_directory(self) -> list[Path]:
        """Return the files with the extension that holds the most bytes. Any others are metadata."""
        files, byte_counts = list(_iter_text_files(self.directory)), Counter[str]()
        for file in files:
            byte_counts[get_extension(file)] += _estimate_size(file)
        extension = max(byte_counts, key=byte_counts.__getitem__)
        return [file for file in files if get_extension(file) == extension]

    @property
    def paths(self) -> list[Path]:
        return [*[self.path] * self.path.is_dir(), *self.files]

    @property
    def name(self) -> str:
        if not is_path(self.location):
            return format_list((file.name for file in self.files), max_items=1)
        return self.directory.name if self.path.is_dir() else self._pattern

    @property
    def output_name(self) -> str:
        return self.directory.name or "shards"

    @property
    def writes_directory(self) -> bool:
        return True

    @property
    def requires_dask(self) -> bool:
        byte_count = sum(map(_estimate_size, filter(Path.exists, self.files)))
        return byte_count > limits.UNCOMPRESSED_BYTES_LIMIT.maximum

    def contains(self, path: Path) -> bool:
        if not is_path(self.location) or not path.resolve().is_relative_to(self.directory.resolve()):
            return False
        if self.path.is_dir() or "**" in self._pattern:
            return True
        relative_path = path.resolve().relative_to(self.directory.resolve())
        depth, pattern_parts = len(relative_path.parts), Path(self._pattern).parts
        if depth == len(pattern_parts) and (not path.suffix or _is_auxiliary(path)):
            return False  # the last part of a pattern selects no directory, and no change log
        return 0 < depth <= len(pattern_parts) and relative_path.match(str(Path(*pattern_parts[:depth])))

    def compute_fingerprint(self) -> str:
        digests = [(self._get_shard_name(file), try_compute_digest(file)) for file in self.files]
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    def to_config(self) -> Location:
        return self.path if is_path(self.location) else tuple(self.files)

    def read_table(self, request: ReadRequest) -> RawTable:
        files, splits = self.list_filled_files(), self.splits
        parts = [self.read_shard(file, request) for file in files]
        concatenation = Concatenation.from_tables(parts, self.name, [splits.get(file, "") for file in files])
        raw_table, names = concatenation.raw_table, format_list(part.name for part in parts)
        note = f"Read {format_count(len(parts), 'file')} as one table: {names}."
        return replace(
            raw_table,
            notes=(note, *self.describe_skipped_entries("check"), *raw_table.notes),
            write_updated_copy=partial(self._write_shards, files, concatenation),
        )

    def list_filled_files(self) -> list[Path]:
        """Return the shards in row order, without the blank ones that a job's idle workers leave.

        The training split comes first, so that its rows have the same positions as when it is alone.
        """
        files = (file for file in self.files if not _is_blank(file))
        return sorted(files, key=lambda file: self.splits.get(file) != "train")

    def read_shard(self, file: Path, request: ReadRequest) -> RawTable:
        raw_table = self.shard_source_type(file).read_table(request)
        return decode_table(replace(raw_table, name=self._get_shard_name(file)), request.label_names)

    def write_shard(
        self, file: Path, shard: RawTable, destination: Path, updates: Sequence[ColumnUpdate], dropped: Ints
    ) -> None:
        """Write the copy of `file`, which was read as `shard`, in the directory `destination`."""
        log.info("Writing %s", shard.name)
        output_path = directories.prepare_output_path(file, self.directory, destination)
        if len(dropped) or any(len(update.rows) for update in updates):
            assert shard.write_updated_copy
            shard.write_updated_copy(output_path, updates, dropped)
        else:
            shutil.copyfile(file, output_path)

    def copy_other_files(self, destination: Path, has_dropped_rows: bool) -> None:
        """Write the files of a corrected copy that hold no rows."""
        for file in filter(_is_blank, self.files):
            shutil.copyfile(file, directories.prepare_output_path(file, self.directory, destination))

    def describe_skipped_entries(self, action: str) -> list[str]:
        if not self.path.is_dir():
            return []
        extension = get_extension(self.files[0])
        return directories.describe_skipped_entries(self.directory, set(self.files), action, extension)

    def _write_shards(
        self,
        files: Sequence[Path],
        concatenation: Concatenation,
        destination: Path,
        updates: Sequence[ColumnUpdate],
        dropped_rows: Ints,
    ) -> None:
        changes = concatenation.split_changes(updates, dropped_rows)
        for file, (shard, shard_updates, dropped) in zip(files, changes, strict=True):
            self.write_shard(file, shard, destination, shard_updates, dropped)
        self.copy_other_files(destination, bool(len(dropped_rows)))

    def _get_shard_name(self, file: Path) -> str:
        return file.relative_to(self.directory).as_posix()

    @cached_property
    def splits(self) -> dict[Path, str]:
        """The split of each shard. Empty unless there are several."""
        return directories.find_splits(self.files, self.directory)


def _iter_text_files(directory: Path) -> Iterator[Path]:
    for path in directories.iter_entries(directory):
        if get_extension(path) in TEXT_EXTENSIONS and path.is_file() and not _is_auxiliary(path):
            yield path


def _is_auxiliary(file: Path) -> bool:
    return directories.is_hidden(file) or file.name.endswith(CHANGE_LOG_SUFFIX)


def _estimate_size(file: Path) -> int:
    return file.stat().st_size * (GZIP_RATIO if is_gzipped(file) else 1)


def _is_blank(file: Path) -> bool:
    with suppress(Exception), open_bytes(file) as stream:  # otherwise the reader reports the error
        return not stream.read(1 << 16).strip()
    return False
