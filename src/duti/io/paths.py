"""Locations of tables, and what a path says about its file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duti.io.formats.text_files import is_gzipped

Location = Path | str | tuple[Path, ...]  # a string is a URL, and a tuple lists shards

IMAGE_NAME_PATTERN = re.compile(r"\.(png|jpe?g|jfif|gif|webp|avif|bmp|tiff?|p[gp]m)$", re.IGNORECASE)
# Any other supported extension is read as "delimited".
_FORMAT_BY_EXTENSION = {
    **dict.fromkeys([".xlsx", ".xlsm"], "workbook"),
    ".arrow": "arrow",
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "records"),
}


def parse_location(text: str) -> Path | str:
    """Return `text` as a `Path`, unless it is a URL, whose slashes a `Path` would collapse."""
    return text if is_url(text) else Path(text)


def parse_locations(texts: Sequence[str]) -> Path | str | tuple[Path | str, ...] | None:
    """Return the location in each of `texts`: None, one location, or a tuple of several."""
    locations = tuple(map(parse_location, texts))
    return locations if len(locations) > 1 else next(iter(locations), None)


def is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def is_url(table: Any) -> bool:
    return isinstance(table, str) and "://" in table


def is_path_list(table: Any) -> bool:
    """Return whether `table` lists files. Strings may also be texts, so the first must name a file."""
    if not (isinstance(table, list | tuple) and table and all(map(is_path, table))):
        return False
    return isinstance(table[0], os.PathLike) or os.path.isfile(os.path.expanduser(table[0]))


def get_extension(path: Path) -> str:
    """Return the lowercase extension that identifies the format: `.csv` for `data.CSV.gz`."""
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def get_format_name(path: Path) -> str:
    """Return "arrow", "delimited", "parquet", "records" or "workbook", according to the extension."""
    return _FORMAT_BY_EXTENSION.get(get_extension(path), "delimited")


def get_file_stamp(path: Path) -> tuple[int, int] | None:
    """Return the size in bytes and the modification time in nanoseconds, or None if there is no file."""
    return (status.st_size, status.st_mtime_ns) if os.path.exists(path) and (status := path.stat()) else None
