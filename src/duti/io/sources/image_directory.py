"""A directory of images with a subdirectory for each class, which may be under `train/` and `test/`."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from duti.errors import DutiError
from duti.io.paths import IMAGE_NAME_PATTERN, is_path
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.sources.base import ReadRequest, Source
from duti.io.sources.parquet_directory import PARQUET_NAME_PATTERN
from duti.io.split_names import SPLIT_COLUMN, TRAINING_SPLIT, find_split_name, is_training_split
from duti.utils.arrays import Ints
from duti.utils.text import format_count, format_list, quote_value

PATH_COLUMN, LABEL_COLUMN = "path", "label"
SYSTEM_NAMES = frozenset(["thumbs.db", "desktop.ini", "__macosx", "@eadir"])  # skipped, like hidden files
TABLE_NAME_PATTERN = re.compile(r"\.(csv|tsv|jsonl|ndjson|json|arrow)(\.gz)?$", re.IGNORECASE)
SAMPLED_FILE_COUNT = 5  # per subdirectory, to recognize the layout without listing everything


@dataclass(frozen=True)
class _ImageFile:
    """The parts of an image's relative path, `[split/][label/]name`. `name` may have further directories."""

    split: str
    label: str
    name: str

    @property
    def path(self) -> str:
        return "/".join(filter(None, [self.split, self.label, self.name]))


class ImageDirectorySource(Source):
    """A table with a row for each image. An image outside the class directories has no label."""

    lists_images = True
    default_label = LABEL_COLUMN

    @classmethod
    def can_open(cls, location: Any) -> bool:
        """Accept a directory of images, but not a directory of tables that has their images beside them."""
        if not (is_path(location) and (root := Path(location).expanduser()).is_dir()):
            return False
        names, image_directories = list[str](), set[str]()
        for directory, files in _sample_directories(root):
            names += files
            if directory and any(map(IMAGE_NAME_PATTERN.search, files)):
                image_directories.add(directory)
        if any(map(PARQUET_NAME_PATTERN.search, names)):
            return False
        has_tables = any(map(TABLE_NAME_PATTERN.search, names))
        return any(map(IMAGE_NAME_PATTERN.search, names)) and (len(image_directories) > 1 or not has_tables)

    @property
    def path(self) -> Path:
        return Path(self.location).expanduser()

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def read_table(self, request: ReadRequest) -> RawTable:
        size_by_path = {path: entry.stat().st_size for path, entry in _walk_files(self.path)}
        paths = sorted(size_by_path)
        other_paths = [path for path in paths if not _is_image_path(path)]
        images = _parse_paths(list(filter(_is_image_path, paths)))
        if not any(image.label for image in images):
            raise DutiError(
                f"The images in {self.path} have no classes. Put them in a subdirectory for each class, or "
                "check a table of their paths and labels, with --embed."
            )
        columns: dict[str, list[str | None]] = {
            PATH_COLUMN: [image.path for image in images],
            LABEL_COLUMN: [image.label or None for image in images],
        }
        if directories := {image.split for image in images if image.split}:
            splits = {name: TRAINING_SPLIT if is_training_split(name) else name for name in directories}
            columns[SPLIT_COLUMN] = [splits.get(image.split) for image in images]
        # With the size in its key, a verdict does not carry over to another image of the same name.
        keys = pl.Series([f"{image.path} {size_by_path[image.path]}" for image in images])
        note = (
            f"Skipped {format_count(len(other_paths), 'file')} of {self.name} that cannot be read as images: "
            f"{format_list(map(quote_value, other_paths))}."
        )
        return RawTable(
            self.name,
            pl.DataFrame(columns),
            index_columns=frozenset([SPLIT_COLUMN]),
            default_id=PATH_COLUMN,
            key_overrides={PATH_COLUMN: keys},
            write_updated_copy=partial(self._write_updated_copy, images, other_paths),
            row_noun="image",
            notes=(note,) if other_paths else (),
        )

    def compute_fingerprint(self) -> str:
        """Hash each file's path, size and modification time."""
        stamps = sorted(
            (path, entry.stat().st_size, entry.stat().st_mtime_ns) for path, entry in _walk_files(self.path)
        )
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()

    def _write_updated_copy(
        self,
        images: list[_ImageFile],
        other_paths: list[str],
        destination: Path,
        updates: Sequence[ColumnUpdate],
        dropped_rows: Ints,
    ) -> None:
        """Copy every file to `destination`, each relabeled image into the directory of its new class."""
        dropped = set(dropped_rows.tolist())
        new_labels = {
            row: _to_directory_name(label)
            for update in updates
            for row, label in zip(update.rows.tolist(), update.values, strict=True)
        }
        moved = {row: label for row, label in new_labels.items() if label != images[row].label}
        unmoved = (image.path for row, image in enumerate(images) if row not in moved and row not in dropped)
        output_by_path = {path: path for path in chain(unmoved, other_paths)}
        taken_paths = set(map(str.casefold, output_by_path))  # some file systems ignore case
        for row, label in moved.items():
            candidates = _list_candidate_paths(images[row], label)
            output_path = next(path for path in candidates if path.casefold() not in taken_paths)
            output_by_path[images[row].path] = output_path
            taken_paths.add(output_path.casefold())
        for path, output_path in output_by_path.items():
            (destination / output_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / path, destination / output_path)


def _list_entries(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield the entries of `directory`, without hidden files and those of file managers."""
    try:
        with os.scandir(directory) as entries:
            yield from (e for e in entries if not (e.name.startswith(".") or e.name.lower() in SYSTEM_NAMES))
    except OSError as error:
        raise DutiError(
            f"Cannot list {directory}: {error.strerror}. Make it readable, or move it."
        ) from error


def _walk_files(
    directory: str | Path, prefix: str = "", ancestors: tuple[str, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file under `directory` with its relative path. Links are followed, except in a cycle."""
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    for entry in _list_entries(directory):
        if entry.is_dir():
            yield from _walk_files(entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path))
        elif entry.is_file():
            yield prefix + entry.name, entry


def _sample_directories(directory: str | Path, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield `prefix` with the files in `directory`, and each possible class directory with a few files."""
    entries = list(_list_entries(directory))
    yield prefix, [entry.name for entry in entries if entry.is_file()]
    for entry in filter(os.DirEntry.is_dir, entries):
        if not prefix and find_split_name(entry.name):
            yield from _sample_directories(entry.path, f"{entry.name}/")
        else:
            yield (
                prefix + entry.name,
                [path for path, _ in islice(_walk_files(entry.path), SAMPLED_FILE_COUNT)],
            )


def _is_image_path(path: str) -> bool:
    """Return whether `path` has an image's extension, and can be a cell: one line of valid Unicode."""
    return bool(IMAGE_NAME_PATTERN.search(path)) and not re.search("[\n\ud800-\udfff]", path)


def _parse_paths(paths: list[str]) -> list[_ImageFile]:
    """Split each relative path into its split, label and name.

    A class may be called "train", so the top directories are splits only if two are named like one, or if
    the only one is and has subdirectories.
    """
    top_names = {path.partition("/")[0] for path in paths if "/" in path}
    split_count = sum(bool(find_split_name(name)) for name in top_names)
    has_splits = split_count >= min(len(top_names), 2) and any(path.count("/") > 1 for path in paths)
    images = []
    for path in paths:
        split, remainder = path.split("/", 1) if has_splits and "/" in path else ("", path)
        label, name = remainder.split("/", 1) if "/" in remainder else ("", remainder)
        images.append(_ImageFile(split, label, name))
    return images


def _to_directory_name(label: Any) -> str:
    """Return the directory of the class `label`, or "" for no label."""
    name = "" if label is None else str(label)
    if name.startswith(".") or re.search(r"[/\\\0]", name):
        raise DutiError(
            f"The class {quote_value(name)} cannot be the name of a directory. Change that verdict to a "
            "class that has no slash and does not start with a dot."
        )
    return name


def _list_candidate_paths(image: _ImageFile, new_label: str) -> Iterator[str]:
    """Yield paths for `image` in the class `new_label`: as 1.jpg, 1-from-cat.jpg, 1-from-cat-2.jpg, ..."""
    name = PurePosixPath(image.name)
    if not new_label:  # a subdirectory would be read as a class
        name = PurePosixPath(name.name)
    origin = f"-from-{image.label or 'unlabeled'}"
    for suffix in chain(["", origin], (f"{origin}-{number}" for number in count(2))):
        yield replace(image, label=new_label, name=str(name.with_stem(name.stem + suffix))).path
