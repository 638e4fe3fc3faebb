"""Listing of the files in a directory that holds one table."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from duti.errors import DutiError
from duti.io.split_names import TRAINING_SPLIT, find_split_name
from duti.utils.text import quote_value

HUB_FILE_PATTERN = re.compile(r"(.+?)-\d{5}-of-\d{5}")  # the Hugging Face Hub's name for a split's shard


def iter_entries(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, and the hidden or linked directories, which are not entered."""
    try:
        for path in sorted(directory.iterdir()):
            if path.is_dir() and not (path.is_symlink() or is_hidden(path)):
                yield from iter_entries(path)
            else:
                yield path
    except OSError as error:
        raise DutiError(
            f"Cannot list {directory}: {error.strerror}. Make it readable, or move it."
        ) from error


def is_hidden(path: Path) -> bool:
    """Return whether Spark skips `path`, as it does `.part.crc` and `_temporary`, but not `_day=1`."""
    return path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name)


def sort_naturally(files: Iterable[Path]) -> list[Path]:
    """Return `files` in Dask's natural sort order, with part.2 before part.10."""

    def get_sort_key(file: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(file))]

    return sorted(files, key=get_sort_key)


def find_splits(files: Sequence[Path], directory: Path) -> dict[Path, str]:
    """Return the split of each file, or none unless their names give several.

    Beside a training split, a file may name no split. It then gets "".
    """
    hub_splits = {file: match[1] for file in files if (match := HUB_FILE_PATTERN.match(file.name))}
    if len(hub_splits) == len(files) and len(set(hub_splits.values())) > 1:
        return hub_splits
    splits = {file: find_split_name(file.relative_to(directory).as_posix()) for file in files}
    names = set(splits.values())
    return splits if len(names - {""}) > 1 and (TRAINING_SPLIT in names or "" not in names) else {}


def describe_skipped_entries(directory: Path, files: Container[Path], action: str, kind: str) -> list[str]:
    """Return a note on the entries of `directory` other than `files`, if any. `kind` names those files."""
    names = defaultdict[tuple[bool, str], list[str]](list)
    for path in iter_entries(directory) if directory.is_dir() else ():
        if path not in files:
            # Grouped, so that a thousand images cannot hide one table.
            names[is_hidden(path), path.suffix or path.name].append(path.relative_to(directory).as_posix())
    groups = [
        quote_value(first) + (f" and {len(others):,} more like it" if others else "")
        for _, (first, *others) in sorted(names.items())
    ]
    note = (
        f"Did not {action} these entries of {directory.name}: {', '.join(groups)}. "
        f"Only {kind} files count, outside linked directories and names that start with _ or a dot."
    )
    return [note] if groups else []


def prepare_output_path(file: Path, directory: Path, destination: Path) -> Path:
    """Return the path that is to `destination` as `file` is to `directory`, after creating its parent."""
    output_path = destination / file.relative_to(directory)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    return output_path
