"""Matching of trusted images to training images, where either table is a directory of images."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

import polars as pl

from duti.data.ids import RowIds
from duti.data.images.cells import ImageLocator, has_images
from duti.errors import DutiError
from duti.io.formats.images import UnreadableImageError
from duti.io.raw_table import ROW_ID, RawTable
from duti.io.sources.image_directory import PATH_COLUMN
from duti.utils.text import quote_value
from duti.utils.threads import map_in_threads


def match_trusted_images(trusted: RawTable, train: RawTable, ids: RowIds, locator: ImageLocator) -> RawTable:
    """Return `trusted` with the id of each image's training row, and the absolute path of any other image.

    An image is a training row if the files have equal content, or if a table lists that row's relative path.
    In a trusted directory an equal path proves nothing, since both directories may have a `cat/1.jpg`.
    """
    is_directory = trusted.source and trusted.source.lists_images
    if not (is_directory or locator.is_listing):
        return trusted
    train_column, column = _find_image_column(train), _find_image_column(trusted)
    if not (train_column and column and trusted.get_column(column).dtype == pl.String):
        return trusted
    cells = trusted.get_column(column)
    trusted_locator = ImageLocator.from_source(trusted.source, None)
    rows_by_entry: list[list[int]] = [[] for _ in cells]
    if not is_directory:
        trusted_locator = ImageLocator((*locator.directories, *trusted_locator.directories))
        rows_by_entry = [[row] if row >= 0 else [] for row in ids.find_rows(cells).tolist()]
    paths = {
        entry: trusted_locator.find_image(cells[entry])
        for entry, rows in enumerate(rows_by_entry)
        if not rows
    }
    for entry in (entry for entry, path in paths.items() if path is None):
        raise DutiError(
            f"The image {quote_value(cells[entry])} in {trusted.format_location(entry)} does not exist. "
            f"Give its path relative to {train.name}."
        )
    if paths:
        rows_by_digest = _group_rows_by_digest(train.get_column(train_column), locator)
        for entry in paths:
            rows_by_entry[entry] = rows_by_digest.get(_compute_digest(cells[entry], trusted_locator), [])

    matches = [(entry, row) for entry, rows in enumerate(rows_by_entry) for row in rows or [-1]]
    entries, id_name = [entry for entry, _ in matches], ids.name or ROW_ID
    id_cells = ids.cells.gather(pl.Series([None if row < 0 else row for _, row in matches], dtype=pl.Int64))
    outside_paths = pl.Series([paths[entry] if row < 0 else None for entry, row in matches], dtype=pl.String)
    columns = {id_name: id_cells, train_column: outside_paths}
    if train_column == id_name:
        columns[id_name] = id_cells.fill_null(outside_paths)
    frame = trusted.frame.drop(column)[entries].with_columns(**columns)
    row_numbers = None if trusted.row_numbers is None else trusted.row_numbers[entries]
    return replace(trusted, frame=frame, row_numbers=row_numbers, key_overrides={})


def _find_image_column(raw_table: RawTable) -> str | None:
    names = sorted(raw_table.column_names, key=lambda name: name not in (PATH_COLUMN, "id"))
    return next((name for name in names if has_images(raw_table.get_column(name))), None)


def _group_rows_by_digest(cells: pl.Series, locator: ImageLocator) -> dict[bytes | None, list[int]]:
    rows_by_digest = defaultdict[bytes | None, list[int]](list)
    for row, digest in enumerate(
        map_in_threads(lambda row: _compute_digest(cells[row], locator), range(len(cells)))
    ):
        if digest:
            rows_by_digest[digest].append(row)
    return rows_by_digest


def _compute_digest(cell: Any, locator: ImageLocator) -> bytes | None:
    with suppress(UnreadableImageError):
        return sha256(locator.read_file(cell)).digest()
    return None
