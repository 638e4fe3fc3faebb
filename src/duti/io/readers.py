"""The entry point for reading: a location or a data frame becomes a `RawTable`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from duti.errors import DutiError
from duti.io.decoding import decode_table
from duti.io.options import ReadOptions
from duti.io.paths import get_file_stamp, is_path
from duti.io.raw_table import RawTable
from duti.io.series import check_not_forked
from duti.io.sources.base import ReadRequest
from duti.io.sources.registry import open_source


def read_table(
    table: Any, label_names: Sequence[str], options: ReadOptions, name: str, tags: bool = False
) -> RawTable:
    """Read `table` with the source that can open it. A `RawTable` is returned unchanged.

    The other arguments are the fields of `ReadRequest`.
    """
    check_not_forked()
    if isinstance(table, RawTable):
        return table
    source = open_source(table, options=options)
    if options.table and source.path and source.path.exists():
        raise DutiError(
            f"{source.name} is not a database, so it has no table {options.table!r}. Leave that out."
        )
    path = source.path and source.path.absolute()
    file_stamp = get_file_stamp(path) if path else None  # before reading, to detect a concurrent change
    raw_table = source.read_table(ReadRequest(label_names, options, name, tags))
    if is_path(table) or path:
        raw_table = replace(raw_table, source=source, path=path, file_stamp=file_stamp)
    return decode_table(raw_table, label_names)
