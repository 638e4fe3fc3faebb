"""The layout of a sheet: a table of rows to review, with an empty `verdict` column for the answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from duti.data.images.cells import get_path_cells
from duti.data.labels.codec import LabelCodec
from duti.errors import DutiError
from duti.io.raw_table import RawTable, make_unique_names, normalize_column_name
from duti.io.series import to_series
from duti.io.spreadsheet import unescape_formulas
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.numbers import NumberFormat
from duti.utils.text import normalize_text, to_stripped_text, to_text

if TYPE_CHECKING:
    from duti.data.table import Table

ID, GIVEN, SUGGESTED, VERDICT = "id", "given_label", "suggested_label", "verdict"
PROBABILITY, REASON, SHEET_KEY = "probability", "reason", "sheet_key"
REVIEWER, CONFIDENCE = "reviewer", "confidence"  # never exported, but read if they are added
COLUMN = "column"  # only for a scan
RESERVED_COLUMNS = (
    ID,
    COLUMN,
    GIVEN,
    SUGGESTED,
    VERDICT,
    PROBABILITY,
    REASON,
    SHEET_KEY,
    REVIEWER,
    CONFIDENCE,
)
MAX_CONTENT_COLUMNS = 200
GROUP_SEPARATOR = "; "  # between the cells of a group's rows, such as the votes on an item

Marker = Literal["keep", "accept", "wrong", "exclude"]
MARKER_MEANINGS: dict[Marker, str] = {
    "keep": "The given label is right.",
    "accept": "The suggested label is right.",
    "wrong": "The given label is wrong, and the right one is unknown.",
    "exclude": "The row does not belong in the table.",
}


def format_markers(codec: LabelCodec) -> dict[str, Marker]:
    """Return each marker by its spelling: in parentheses, with more of them while that is a class name.

    >>> list(format_markers(LabelCodec("y", "classification", classes=np.array(["(Keep)"], object))))
    ['((keep))', '(accept)', '(wrong)', '(exclude)']
    """
    class_names = {normalize_text(to_text(name)) for name in codec.vocabulary}
    spellings = {}
    for marker in MARKER_MEANINGS:
        spelling = f"({marker})"
        while spelling in class_names:
            spelling = f"({spelling})"
        spellings[spelling] = marker
    return spellings


def build_blind_sheet(table: "Table", rows: Ints, priority_columns: Sequence[str] = ()) -> pl.DataFrame:
    """Return the id, the given label, an empty verdict and the contents of each of `rows`.

    `priority_columns` come first among the contents. Ignored columns, vectors and bytes are left out.
    """
    keys, dataset = table.row_keys, table.dataset
    cells = [
        table.inputs.train.frame[name]
        for name in sorted(keys.columns, key=lambda name: name not in priority_columns)
        if name not in (*keys.ignored_columns, table.ids.name)
    ]
    cells = [
        get_path_cells(column).alias(column.name) if column.name in table.image_columns else column
        for column in cells
    ]
    cells = [column for column in cells if _is_readable(column.dtype)][:MAX_CONTENT_COLUMNS]
    if dataset.groups is None:
        given, contents = decode_sheet_labels(table, dataset.given[rows]), [column[rows] for column in cells]
    else:
        given, contents = _join_groups(table, rows, cells)
    reserved_names = set(map(normalize_column_name, RESERVED_COLUMNS))
    names = [
        f"{column.name} (table)" if normalize_column_name(column.name) in reserved_names else column.name
        for column in cells
    ]
    columns = [table.ids.cells[rows], given, pl.Series([None] * len(rows), dtype=pl.String), *contents]
    return pl.DataFrame(
        dict(zip(make_unique_names([ID, GIVEN, VERDICT, *names], table.name), columns, strict=True))
    )


def has_plain_numbers(codec: LabelCodec) -> bool:
    """Return whether the labels are written as numbers, unlike classes and dates."""
    return codec.task == "regression" and type(codec.number_format) is NumberFormat


def decode_sheet_labels(table: "Table", labels: Floats) -> pl.Series:
    """Return the encoded `labels` as class names, numbers or dates, with null for NaN."""
    if has_plain_numbers(table.schema.label_codec):
        return pl.Series(labels, nan_to_null=True)
    if table.dataset.task == "regression":
        texts = pl.Series(table.label_formatter.format_labels(labels), dtype=pl.String)
        return texts.set(pl.Series(np.isnan(labels)), None)
    return to_series(table.dataset.decode_labels(labels).tolist())


def _is_readable(dtype: Any) -> bool:
    """Return whether a person can read cells of `dtype`, which has neither bytes nor a vector."""
    if isinstance(dtype, pl.Struct):
        return all(_is_readable(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return not dtype.inner.is_float() and _is_readable(dtype.inner)
    return dtype not in (pl.Binary, pl.Object)


def _join_groups(table: "Table", rows: Ints, columns: list[pl.Series]) -> tuple[pl.Series, list[pl.Series]]:
    """Return the labels and the `columns` of the group of each of `rows`. A constant cell appears once."""
    dataset = table.dataset
    assert dataset.groups is not None
    members = dataset.expand_to_groups(rows)
    members = members[~np.isnan(dataset.given[members])]
    members_by_group: dict[int, list[int]] = {group: [] for group in dataset.groups[rows].tolist()}
    for index, group in enumerate(dataset.groups[members].tolist()):
        members_by_group[group].append(index)

    def join_cells(cells: pl.Series, collapse_constant: bool) -> pl.Series:
        texts = to_stripped_text(cells).fill_null("").to_list()
        groups = ([texts[index] for index in members_by_group[group]] for group in row_groups)
        joined = (
            group[0] if collapse_constant and len(set(group)) == 1 else GROUP_SEPARATOR.join(group)
            for group in groups
        )
        return pl.Series(joined, dtype=pl.String)

    row_groups = dataset.groups[rows].tolist()
    given = join_cells(decode_sheet_labels(table, dataset.given[members]), collapse_constant=False)
    return given, [join_cells(column[members], collapse_constant=True) for column in columns]


def is_sheet(raw_table: RawTable, label_name: str) -> bool:
    """Return whether the answers of `raw_table` are in its `verdict` column, and not in a label column."""
    has_label_column = raw_table.find_column(label_name) or raw_table.find_column("label")
    return bool(raw_table.find_column(VERDICT) and (raw_table.find_column(GIVEN) or not has_label_column))


def get_sheet_texts(sheet: RawTable, name: str) -> list[str]:
    """Return the cells of column `name` as unescaped text, with "" for a blank cell or a missing column."""
    if not sheet.find_column(name):
        return [""] * sheet.row_count
    cells = to_stripped_text(sheet.get_column(sheet.require_column(name, "to read")))
    return unescape_formulas(cells).fill_null("").to_list()


def resolve_markers(sheet: RawTable, table: "Table") -> tuple[RawTable, Mask]:
    """Return `sheet` as a table of ids and labels, and which of its rows are to be excluded."""
    spellings, labels = format_markers(table.schema.label_codec), get_sheet_texts(sheet, VERDICT)
    sources = {"keep": get_sheet_texts(sheet, GIVEN), "accept": get_sheet_texts(sheet, SUGGESTED)}
    markers = [spellings.get(normalize_text(label)) for label in labels]
    for row, marker in enumerate(markers):
        if marker in ("keep", "accept"):
            if not sources[marker][row] or (table.dataset.is_grouped and marker == "keep"):
                raise DutiError(
                    f"There is no one label to {marker} in {sheet.format_location(row)}. Name it."
                )
            labels[row] = sources[marker][row]
        elif marker == "exclude":
            labels[row] = ""
    kept_columns = [
        sheet.get_column(column).alias(name)
        for name in dict.fromkeys([ID, table.ids.name or ID, CONFIDENCE])
        if (column := sheet.find_column(name))
    ]
    frame = pl.DataFrame([*kept_columns, pl.Series("label", [label or None for label in labels], pl.String)])
    return replace(sheet, frame=frame), np.array([marker == "exclude" for marker in markers], bool)
