"""JSON Lines files, and JSON files that hold a list of objects."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io import limits
from duti.io.formats.label_studio import ANNOTATOR_COLUMN
from duti.io.formats.label_studio_tasks import flatten_tasks, is_task, update_tasks
from duti.io.formats.text_files import TextEdit, apply_text_edits, read_text, write_text
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate, FieldPath, RawTable, make_unique_names
from duti.io.series import to_series
from duti.io.updates import find_template_rows, replace_field
from duti.utils.arrays import Ints
from duti.utils.parsing.numbers import parse_plain_number
from duti.utils.text import to_text

_DECODER = json.JSONDecoder()
_RECORD_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_VALUE_SEPARATORS = re.compile(r"[\s,:]*")


def read_json_records(
    path: Path, label_names: Sequence[str], options: ReadOptions, tags: bool = False
) -> RawTable:
    """Read a file with one object per row, or a Label Studio export; `tags` is as in `flatten_tasks`."""
    # JSON is UTF-8 by definition, so `options.encoding` applies only to a CSV file that accompanies it.
    records = (record for *_, record in _iter_records(read_text(path, None), path.name))
    if (first_record := next(records, None)) is None:
        raise DutiError(f"{path.name} is empty. Export the table again.")
    if label_names and is_task(first_record):
        tasks, label_name, votes = (
            [first_record, *records],
            label_names[0],
            ANNOTATOR_COLUMN in label_names[1:],
        )
        rows, task_numbers, notes = flatten_tasks(tasks, label_name, path.name, votes, tags)
        return RawTable(
            path.name,
            _build_frame(rows, path.name)[0],
            write_updated_copy=None if votes else partial(_write_updated_tasks, path, label_name, tags),
            row_numbers=task_numbers,
            row_noun="task",
            notes=notes,
        )
    frame, keys, json_columns = _build_frame(chain([first_record], records), path.name)
    return RawTable(
        path.name,
        frame,
        json_columns=json_columns,
        write_updated_copy=partial(_write_updated_copy, path, keys),
        row_numbers=np.arange(frame.height) + 1,
        row_noun="record",
        header=tuple(keys),
    )


def _build_frame(
    records: Iterable[dict[str, Any]], file_name: str
) -> tuple[pl.DataFrame, list[str], frozenset[str]]:
    """Return the table, the JSON key of each column, and `RawTable.json_columns`.

    `records` is consumed one at a time, because dictionaries take far more memory than columns.
    """
    columns: dict[str, list[Any]] = {}
    cell_count = 0
    for row, record in enumerate(records):
        new_keys, cell_count = record.keys() - columns.keys(), cell_count + len(record)
        width = len(columns) + len(new_keys)
        if len(record) < width or new_keys:
            limits.COLUMN_LIMIT.check(width, f"The width of {file_name}")
            skipped_count = width * (row + 1) - cell_count
            limits.SKIPPED_CELLS_LIMIT.check(skipped_count, f"With {width:,} different keys, {file_name}")
            columns |= {key: [None] * row for key in record if key in new_keys}
        for key, values in columns.items():
            values.append(record.get(key))
    named_columns = zip(make_unique_names(columns, file_name), map(to_series, columns.values()), strict=True)
    frame = pl.DataFrame(dict(named_columns))
    json_columns = frozenset(
        cells.name
        for cells, values in zip(frame, columns.values(), strict=True)
        if cells.dtype == pl.String and all(isinstance(value, dict | None) for value in values)
    )
    return frame, list(columns), json_columns


def _skip_separators(separators: re.Pattern[str], text: str, offset: int) -> int:
    return match.end() if (match := separators.match(text, offset)) else offset


def _iter_records(text: str, file_name: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield (start offset, end offset, object) for each record in `text`."""
    offset, text_end = _skip_separators(_RECORD_SEPARATORS, text, 0), len(text.rstrip())
    if text.startswith("[", offset) and text.endswith("]", 0, text_end):
        offset, text_end = offset + 1, text_end - 1
    while (offset := _skip_separators(_RECORD_SEPARATORS, text, offset)) < text_end:
        try:
            record, record_end = _DECODER.raw_decode(text, offset)
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, offset)
        except json.JSONDecodeError as error:
            raise DutiError(
                f"Line {error.lineno} of {file_name} is not a JSON object ({error.msg.lower()}). "
                'Write each row as one, such as {"size": 3, "label": "cat"}.'
            ) from error
        except (RecursionError, ValueError) as error:
            line_number = text.count("\n", 0, offset) + 1
            problem = "is nested too deeply" if isinstance(error, RecursionError) else "has too long a number"
            raise DutiError(
                f"Line {line_number} of {file_name} {problem}. Put that value in quotes, or remove it."
            ) from error
        yield offset, record_end, record
        offset = record_end


def _write_updated_copy(
    path: Path,
    keys: list[str],
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Write a copy of `path` in which only the updated values and the dropped records differ."""
    text = read_text(path, None)
    field_paths = [(keys[update.column_index], *update.field_path) for update in updates]
    records = _iter_records(text, path.name)
    starts, ends, *stored_columns = zip(
        *((start, end, *map(partial(_get_field, record), field_paths)) for start, end, record in records),
        strict=True,
    )
    to_json = partial(json.dumps, ensure_ascii=text.isascii() and "\\u" in text)
    new_values_by_row: dict[int, dict[FieldPath, Any]] = {}
    for update, field_path, stored in zip(updates, field_paths, stored_columns, strict=True):
        for row, value in zip(update.rows.tolist(), _restore_json_types(update.values, stored), strict=True):
            new_values_by_row.setdefault(row, {})[field_path] = value
    edits = list(_iter_removal_edits(starts, ends, dropped_rows))
    for row, new_values in new_values_by_row.items():
        edits += _iter_value_edits(text, starts[row], new_values, to_json)
    write_text(path, None, output_path, apply_text_edits(text, sorted(edits)))


def _write_updated_tasks(
    path: Path,
    label_name: str,
    tags: bool,
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Write an updated copy of a Label Studio export, as one list or as JSON Lines, like `path`."""
    text = read_text(path, None)
    tasks = [record for *_, record in _iter_records(text, path.name)]
    tasks = update_tasks(tasks, label_name, path.name, tags, updates, dropped_rows)
    documents = [tasks] if text.lstrip("\ufeff \t\r\n").startswith("[") else tasks
    lines = (json.dumps(document, ensure_ascii=text.isascii()) + "\n" for document in documents)
    write_text(path, None, output_path, lines)


def _iter_removal_edits(starts: Sequence[int], ends: Sequence[int], dropped_rows: Ints) -> Iterator[TextEdit]:
    """Yield an edit that deletes each dropped record and one separator.

    That is the preceding separator, or the following one if no earlier record is kept.
    """
    for earlier_dropped_count, row in enumerate(sorted(dropped_rows.tolist())):
        if earlier_dropped_count < row:
            yield ends[row - 1], ends[row], ""
        else:
            yield starts[row], starts[row + 1] if row + 1 < len(starts) else ends[row], ""


def _get_field(value: Any, field_path: FieldPath) -> Any:
    """Return the field of `value` at `field_path`, or None if there is none."""
    try:
        return reduce(getitem, field_path, value)
    except (LookupError, TypeError):
        return None


def _restore_json_types(values: list[Any], stored: Sequence[Any]) -> list[Any]:
    """Convert `values` to the JSON types in `stored`, the file's values of their field.

    A column of mixed types was read as strings, but numbers, lists and objects must be written as such.
    """
    template_rows = find_template_rows(
        to_series(list(stored)), values, lambda row: isinstance(stored[row], str)
    )
    if any(isinstance(value, list | dict) for value in stored):
        return [_decode_nested(value) for value in values]
    return [_cast_to_template(value, stored[row]) for value, row in zip(values, template_rows, strict=True)]


def _cast_to_template(value: Any, template: Any) -> Any:
    """Convert a string `value` back to a number or a boolean, unless `template` is a string too."""
    if not isinstance(value, str) or isinstance(template, str | None):
        return value
    return template if to_text(template) == value else parse_plain_number(value)


def _decode_nested(value: Any) -> Any:
    """Parse `value` if it is the JSON text of a list or an object."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(json.JSONDecodeError):
            return json.loads(value)
    return value


def _iter_value_edits(
    text: str, start: int, new_values: dict[FieldPath, Any], to_json: Callable[[Any], str]
) -> Iterator[TextEdit]:
    """Yield the edits that set the fields `new_values` in the object or list at offset `start`.

    Absent keys are prepended.
    """
    value_spans = _find_value_spans(text, start)
    values_by_key: dict[str | int, dict[FieldPath, Any]] = {}
    for field_path, value in new_values.items():
        values_by_key.setdefault(field_path[0], {})[field_path[1:]] = value
    new_members: list[str] = []
    for key, values in values_by_key.items():
        span = value_spans.get(key)
        if span and () not in values and text[span[0]] in "{[":
            yield from _iter_value_edits(text, span[0], values, to_json)
            continue
        member = None
        for field_path, value in values.items():
            member = replace_field(member, (key, *field_path) if span is None else field_path, value)
        if span:
            yield *span, to_json(member)
        else:
            new_members.insert(0, to_json(member)[1:-1])
    if new_members:
        yield start + 1, start + 1, ", ".join(new_members) + (", " if value_spans else "")


def _find_value_spans(text: str, start: int) -> dict[str | int, tuple[int, int]]:
    """Return the offsets of each value in the object or list at `start`, by key or by either index."""
    value_spans: dict[str | int, tuple[int, int]] = {}
    is_object, end = text[start] == "{", start + 1
    while text[offset := _skip_separators(_VALUE_SEPARATORS, text, end)] not in "}]":
        key, offset = _DECODER.raw_decode(text, offset) if is_object else (len(value_spans), offset)
        offset = _skip_separators(_VALUE_SEPARATORS, text, offset)
        end = _DECODER.raw_decode(text, offset)[1]
        value_spans[key] = offset, end
    return (
        value_spans if is_object else value_spans | dict(enumerate(value_spans.values(), -len(value_spans)))
    )
