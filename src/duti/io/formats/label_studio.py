"""Label Studio's answer values, and its flat exports: CSV, TSV and JSON-MIN.

In Label Studio, a task is one item to label and an annotation is one person's work on it. A control is an
input widget, and an annotation has a result, with the answers, for each control that was used.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe

from duti.errors import DutiError
from duti.io.in_memory import to_native_frame
from duti.io.raw_table import ROW_ID, ColumnUpdate, RawTable, TableWriter
from duti.io.series import to_series
from duti.io.spreadsheet import unescape_formulas
from duti.utils.arrays import Ints, Mask
from duti.utils.text import format_count, quote_value, to_stripped_text, to_text

CONTROL_NAME = "label"  # in the labeling config that duti writes
# Data fields of the tasks that duti exports. Those outside `IDENTITY_FIELDS` are only for display.
ROW_KEY = "row_key"
GIVEN_LABEL_FIELD = "given_label"
COLUMNS_FIELD = "columns"
IDENTITY_FIELDS = (ROW_ID, ROW_KEY, COLUMNS_FIELD, "confidence")
# Columns that are added when an export is read as votes. The time columns may define a pattern's region.
ANNOTATOR_COLUMN = "completed_by"
TASK_ID_COLUMN = "task_id"
ANNOTATION_TIME_COLUMNS = ("created_at", "lead_time")

CONTROL_TYPES = ("choices", "number", "rating", "taxonomy")
PATH_SEPARATOR = " / "  # between the levels of a taxonomy, as Label Studio's editor shows them
FLAT_EXPORT_COLUMNS = {"annotation_id", "annotator", "lead_time"}  # every flat export has these
METADATA_COLUMNS = {*FLAT_EXPORT_COLUMNS, "id", "created_at", "updated_at", "agreement", "history"}

# Control characters map to the Unicode Control Pictures block, and noncharacters to U+FFFD.
_XML_REPLACEMENTS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_XML_REPLACEMENTS |= dict.fromkeys([0xFFFE, 0xFFFF], 0xFFFD)

Record = dict[str, Any]


def replace_invalid_xml_characters(text: str) -> str:
    r"""Replace each character that XML cannot hold with a visible symbol.

    >>> replace_invalid_xml_characters("a\x07b")
    'a␇b'
    """
    return text.translate(_XML_REPLACEMENTS)


def wrap_answers(control_type: str, answers: list[Any]) -> Record:
    """Return the "value" object of a result with these `answers`."""
    if control_type == "taxonomy":
        return {control_type: [answer.split(PATH_SEPARATOR) for answer in answers]}
    return {control_type: [*map(to_text, answers)] if control_type == "choices" else answers[0]}


def extract_answers(values: list[Record]) -> list[Any]:
    """Return all answers in these "value" objects. A taxonomy path becomes one string."""
    entries = (value[key] for value in values for key in CONTROL_TYPES if value.get(key) is not None)
    answers = (answer for entry in entries for answer in (entry if isinstance(entry, list) else [entry]))
    return [PATH_SEPARATOR.join(answer) if isinstance(answer, list) else answer for answer in answers]


def get_single_answer(answers: list[Any], location: str) -> Any:
    """Return the only answer, or None if there is none. Raise `DutiError` if there are several."""
    if len(answers) > 1:
        raise DutiError(
            f"One annotation has several answers, in {location}. Allow a single choice, or check the answers "
            "as tags: pass --tags in place of --label (a list as `label` in Python)."
        )
    return answers[0] if answers else None


def is_flat_export(table: RawTable) -> bool:
    return FLAT_EXPORT_COLUMNS.issubset(table.column_names)


def find_annotated_rows(table: RawTable) -> Mask:
    """Return the mask of a flat export's rows that are annotations, as opposed to unannotated tasks."""
    return to_stripped_text(table.get_column("annotation_id")).is_not_null().to_numpy()


def argsort_by_creation(table: RawTable) -> Ints:
    """Return the rows from the earliest to the latest. A flat export lists a task's latest answer first."""
    is_export = is_flat_export(table) or ANNOTATOR_COLUMN in table.column_names
    if not is_export or "created_at" not in table.column_names:
        return np.arange(table.row_count)
    return table.get_column("created_at").rank("ordinal").fill_null(0).arg_sort().to_numpy().astype(np.intp)


def unescape_cells(table: RawTable) -> RawTable:
    """Remove the apostrophes with which a flat export escapes formulas. Other tables are unchanged."""
    for cells in table.frame if is_flat_export(table) else ():
        if (unescaped := unescape_formulas(cells)) is not cells:
            table = table.replace_column(cells.name, unescaped)
    return table


def unwrap_answers(table: RawTable, label_name: str) -> RawTable:
    """Replace JSON answers, such as a rating's, in the label column of a flat export with plain values.

    The returned table's writer wraps new labels in the same JSON. Other tables are unchanged.
    """
    if not is_flat_export(table):
        return table
    cells = to_stripped_text(table.get_column(label_name))
    if (example := next(filter(_is_wrapped, cells.drop_nulls()), None)) is None:
        return table
    unwrapped = table.replace_column(label_name, _parse_answers(table, label_name))
    original = table.original
    if is_pandas_dataframe(original):
        original = original.copy()
        original.isetitem(table.column_names.index(label_name), unwrapped.get_column(label_name).to_numpy())
    elif original is not None:
        original = to_native_frame(original, unwrapped.frame)
    control_type = next(key for key in CONTROL_TYPES if example.lstrip("[").startswith(f'{{"{key}"'))
    writer = table.write_updated_copy and partial(
        _write_wrapped_answers, table.write_updated_copy, table.column_names.index(label_name), control_type
    )
    return replace(unwrapped, original=original, write_updated_copy=writer)


def _write_wrapped_answers(
    write_updated_copy: TableWriter,
    label_index: int,
    control_type: str,
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Call `write_updated_copy` with new labels in a flat export's form. A single choice needs no JSON."""

    def wrap_labels(update: ColumnUpdate) -> ColumnUpdate:
        if update.column_index != label_index or control_type == "choices":
            return update
        values = [None if value is None else [wrap_answers(control_type, [value])] for value in update.values]
        return replace(update, values=values)

    write_updated_copy(output_path, [*map(wrap_labels, updates)], dropped_rows)


def normalize_export(table: RawTable, train: RawTable, label_name: str) -> RawTable:
    """Return an export of trusted rows with one row per answer, and the answers in the column `label_name`.

    A flat export is converted to the form in which a JSON export is read. Taxonomy paths are matched to the
    classes of `train`. A table that is not an export is returned unchanged.
    """
    if not is_flat_export(table):
        return _match_taxonomy_leaves(table, train, label_name) if table.row_noun == "task" else table
    non_features = {*METADATA_COLUMNS, ROW_ID, CONTROL_NAME, label_name}
    features = [name for name in table.column_names if name not in non_features and train.find_column(name)]
    is_duti_project = ROW_ID in table.column_names and (
        GIVEN_LABEL_FIELD in table.column_names or not features
    )
    candidates = (CONTROL_NAME, label_name) if is_duti_project else (label_name, CONTROL_NAME)
    control_name = next(filter(None, map(table.find_column, candidates)), None)
    if control_name is None:
        raise DutiError(
            f"{table.name} has no answer to a control named {quote_value(CONTROL_NAME)} or "
            f"{quote_value(label_name)}. Annotate some tasks, then export again."
        )
    if not (is_duti_project or features or is_flat_export(train)):
        raise DutiError(
            f"{table.name} does not say which rows its tasks are: its 'id' is only the task's number. "
            f"Give each task a {quote_value(ROW_ID)}, as `duti export` does."
        )
    if (
        not is_duti_project
        and train.find_column(control_name)
        and control_name != table.find_column(label_name)
    ):
        return table  # that column is a feature, not a control
    answers = _parse_answers(table, control_name).alias(label_name)
    other_columns = [
        column
        for column in table.frame
        if column.name != control_name and (column.name in IDENTITY_FIELDS or not is_duti_project)
    ]
    table = replace(table, frame=pl.DataFrame([*other_columns, answers]))
    is_answered = answers.is_not_null().to_numpy()
    if not is_answered.all():
        note = f"Left out {format_count((~is_answered).sum(), 'task')} of {table.name} with no answer."
        table = filter_rows(table, is_answered, note)
    return _match_taxonomy_leaves(table, train, label_name)


def filter_rows(table: RawTable, is_kept: Mask, note: str) -> RawTable:
    """Return the rows of `table` where `is_kept`, and append `note`, which describes the others."""
    row_numbers = None if table.row_numbers is None else table.row_numbers[is_kept]
    return replace(
        table, frame=table.frame.filter(is_kept), row_numbers=row_numbers, notes=(*table.notes, note)
    )


def _match_taxonomy_leaves(table: RawTable, train: RawTable, label_name: str) -> RawTable:
    """Shorten each taxonomy path to its last level, if that is how `train` names the class."""
    if label_name not in table.column_names or (paths := table.get_column(label_name)).dtype != pl.String:
        return table
    classes = to_stripped_text(train.get_column(label_name).unique()).implode()
    leaves = paths.str.split(PATH_SEPARATOR).list.last()
    return table.replace_column(
        label_name, leaves.zip_with(leaves.is_in(classes) & ~paths.is_in(classes), paths)
    )


def _parse_answers(table: RawTable, control_name: str) -> pl.Series:
    cells = to_stripped_text(table.get_column(control_name))
    return to_series([_parse_flat_answer(cell, table.format_location(row)) for row, cell in enumerate(cells)])


def _is_wrapped(cell: str) -> bool:
    """Return whether `cell` starts like the JSON of a "value" object, or of a list of them."""
    return cell.lstrip("[").startswith(tuple(f'{{"{key}"' for key in CONTROL_TYPES))


def _parse_flat_answer(cell: str | None, location: str) -> Any:
    """Return the answer in a cell of a flat export.

    One choice is stored as plain text, several as `{"choices": [...]}`, and a number as `[{"number": 8.66}]`.
    """
    if cell is None or not _is_wrapped(cell):
        return cell
    try:
        values = json.loads(cell)
        return get_single_answer(extract_answers(values if isinstance(values, list) else [values]), location)
    except (json.JSONDecodeError, AttributeError, TypeError) as error:
        raise DutiError(f"The answer in {location} is not in Label Studio's format. Export again.") from error
