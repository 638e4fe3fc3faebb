"""Detection of image columns, and lookup of the image in a cell: a local path, bytes, or {bytes, path}."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from duti.errors import DutiError
from duti.io.formats.images import UnreadableImageError, is_image
from duti.io.paths import IMAGE_NAME_PATTERN
from duti.io.sources.base import Source
from duti.utils.parsing.numbers import MIN_PARSED_FRACTION
from duti.utils.text import sample_cells

PRECHECK_CELLS = 20  # enough to reject most columns cheaply
_IMAGE_PATH_PATTERN = re.compile(rf"(?!\w+://|[/\\]{{2}})[^\0\n]+{IMAGE_NAME_PATTERN.pattern}", re.IGNORECASE)


def has_images(cells: pl.Series) -> bool:
    """Return whether `cells` hold images or their paths, judging by a sample."""
    if isinstance(cells.dtype, pl.Struct) and set(cells.struct.fields) == {"bytes", "path"}:
        return any(has_images(cells.struct.field(name)) for name in cells.struct.fields)
    if cells.dtype == pl.Binary:
        return any(map(is_image, cells.drop_nulls()[:PRECHECK_CELLS]))
    if cells.dtype != pl.String or not any(
        _IMAGE_PATH_PATTERN.fullmatch(cell) for cell in sample_cells(cells.drop_nulls()[:PRECHECK_CELLS])
    ):
        return False
    sample = sample_cells(cells)
    path_count = sum(bool(_IMAGE_PATH_PATTERN.fullmatch(cell)) for cell in sample)
    return path_count >= MIN_PARSED_FRACTION * len(sample)


def get_path_cells(cells: pl.Series) -> pl.Series:
    """Return the paths in the image column `cells`, with null for an image that has none."""
    if isinstance(cells.dtype, pl.Struct):
        return cells.struct.field("path")
    return cells if cells.dtype == pl.String else pl.Series(cells.name, dtype=pl.String).clear(len(cells))


@dataclass(frozen=True)
class ImageLocator:
    """Finds the image of a cell. A path is relative to one of `directories` or to the working directory."""

    directories: tuple[Path, ...] = ()
    is_listing: bool = False  # whether the cells are the files of `directories`, rather than a user's text

    @classmethod
    def from_source(cls, source: Source | None, images: str | Path | None) -> "ImageLocator":
        """Search the directory `images`, and the one that contains the table `source`."""
        if source and source.lists_images and source.path:
            return cls((source.path.absolute(),), is_listing=True)
        directories = [] if images is None else [Path(images).expanduser().absolute()]
        if directories and not directories[0].is_dir():
            raise DutiError(f"{images} is not a directory. Give the directory that contains the images.")
        if source and source.path:
            path = source.path.absolute()
            directories.append(path if path.is_dir() else path.parent)
        return cls(tuple(directories))

    def find_image(self, cell: Any) -> str | bytes | None:
        """Return the content of `cell`, or the path of the file that it names, or None."""
        if isinstance(cell, dict):
            cell = cell["bytes"] or cell["path"]
        if not isinstance(cell, str):
            return cell
        if self.is_listing:
            return os.path.join(self.directories[0], cell)
        if not _IMAGE_PATH_PATTERN.fullmatch(cell := cell.strip()):
            return None
        spellings = dict.fromkeys([os.path.expanduser(cell), cell.replace("\\", "/")])  # as on Windows
        paths = (os.path.join(base, path) for base in (*self.directories, Path()) for path in spellings)
        return next(filter(os.path.isfile, paths), None)

    def find_displayable_image(self, cell: Any) -> Path | bytes | None:
        """Return `find_image(cell)`, unless it is a file outside `directories` once links are resolved.

        A cell thus cannot put any other file into a report.
        """
        if not isinstance(image := self.find_image(cell), str):
            return image
        path = Path(os.path.realpath(image))
        is_inside = any(path.is_relative_to(os.path.realpath(directory)) for directory in self.directories)
        return path if is_inside or self.is_listing else None

    def read_file(self, cell: Any) -> bytes:
        """Return the content of the image in `cell`. Raise `UnreadableImageError` if there is none."""
        if (image := self.find_image(cell)) is None:
            raise UnreadableImageError("not found")
        if isinstance(image, bytes):
            return image
        try:
            with open(image, "rb", buffering=0) as file:
                return file.readall()
        except OSError as error:
            raise UnreadableImageError(str(error.strerror).lower()) from error
