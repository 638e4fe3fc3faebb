"""Flattening of nested objects into columns with dotted names, such as `meta.label`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from duti.io.chats import format_chats
from duti.io.raw_table import ColumnUpdate, FieldPath, RawTable, make_unique_names, normalize_column_name
from duti.io.series import to_series
from duti.io.updates import translate_updates

MAX_FIELDS = 200  # an object with more keys is a map, such as word counts, and stays whole
MEDIA_FIELDS = {"bytes", "path"}  # of a Hugging Face image or audio cell, which stays whole

Cells = pl.Series | list[Any]  # a list holds parsed JSON values, whose types may differ


def flatten_table(raw_table: RawTable, label_names: Sequence[str]) -> RawTable:
    """Return `raw_table` with a column for each nested field, and with chat transcripts as text.

    A column in `label_names` stays whole. A label name with a list index, such as `messages.-1.content`,
    moves that element out of its list, so that the list does not reveal the label.
    """
    requested = [normalize_column_name(name) for name in label_names]
    requested_paths = [normalize_column_name(name) for name in label_names if not raw_table.find_column(name)]
    names, locations, columns, stored_columns = [], [], [], {}
    for column_index, stored in enumerate(raw_table.frame):
        cells: Cells = stored
        if stored.name in raw_table.json_columns:
            cells = [cell and _parse_object(cell) for cell in stored]
        is_label = normalize_column_name(stored.name) in requested
        for name, field_path, field_cells in _iter_fields(
            stored.name, (), cells, requested if is_label else requested_paths
        ):
            field_cells = stored if field_cells is cells else to_series(field_cells)
            if normalize_column_name(name) not in requested:
                field_cells = field_cells if (texts := format_chats(field_cells)) is None else texts
            if field_cells is not stored:
                stored_columns[stored.name] = stored
            names.append(name)
            locations.append((column_index, field_path))
            columns.append(field_cells)
    if not stored_columns:
        return raw_table
    return replace(
        translate_updates(raw_table, partial(_locate_update, locations)),
        frame=pl.DataFrame(dict(zip(make_unique_names(names, raw_table.name), columns, strict=True))),
        key_overrides=stored_columns | dict(raw_table.key_overrides),  # stored keys may cite a whole object
        unflattened=raw_table,
    )


def _parse_object(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # a string in a column of objects
        return text


def _iter_fields(
    name: str, field_path: FieldPath, cells: Cells, requested: Sequence[str]
) -> Iterator[tuple[str, FieldPath, Cells]]:
    """Yield (dotted name, path within the column, cells) for each leaf of the field `name`."""
    fields: dict[Any, Cells] = {}
    normalized = normalize_column_name(name)
    suffixes = [other[len(normalized) + 1 :] for other in requested if other.startswith(f"{normalized}.")]
    # A trusted table may hold its tags, which can be objects, under the name "label".
    if suffixes or normalized not in (*requested, "label"):
        fields = _split_objects(cells, max_fields=None if suffixes else MAX_FIELDS)
    if not fields and suffixes and (match := re.match(r"(-?\d+)(\.|$)", suffixes[0])):
        cells, elements = _pop_elements(cells, int(match[1]))
        yield name, field_path, cells
        fields = {int(match[1]): elements}
    if not fields:
        yield name, field_path, cells
    for key, field_cells in fields.items():
        yield from _iter_fields(f"{name}.{key}", (*field_path, key), field_cells, requested)


def _split_objects(cells: Cells, max_fields: int | None) -> dict[str, Cells]:
    """Return the cells of each field, or no fields unless `cells` are objects that should be split."""
    if isinstance(cells, pl.Series):
        keys = cells.struct.fields if isinstance(cells.dtype, pl.Struct) else []
    elif all(isinstance(cell, dict | None) for cell in cells):
        keys = list(dict.fromkeys(key for cell in cells for key in cell or ()))
    else:
        keys = []
    if not keys or set(keys) == MEDIA_FIELDS or (max_fields and len(keys) > max_fields):
        return {}
    if isinstance(cells, pl.Series):
        return dict(zip(keys, cells.struct.unnest(), strict=True))
    return {key: [cell.get(key) if cell else None for cell in cells] for key in keys}


def _pop_elements(cells: Cells, index: int) -> tuple[Cells, Cells]:
    """Return each list without its element at `index`, and those elements; None where there is none."""
    lists, elements = [], []
    for cell in cells.to_list() if isinstance(cells, pl.Series) else cells:
        items = _parse_object(cell) if isinstance(cell, str) else cell
        items = list(items) if isinstance(items, list) else []
        elements.append(items.pop(index) if -len(items) <= index < len(items) else None)
        lists.append(items)
    return lists, elements


def _locate_update(locations: Sequence[tuple[int, FieldPath]], update: ColumnUpdate) -> ColumnUpdate:
    column_index, field_path = locations[update.column_index]
    return replace(update, column_index=column_index, field_path=field_path)
