"""Updated copies of in-memory tables and label arrays, which keep their container type and their dtypes."""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from duti.errors import DutiError
from duti.io.raw_table import ColumnUpdate, FieldPath, RawTable
from duti.io.series import to_series
from duti.utils.arrays import Ints
from duti.utils.text import INFERENCE_SAMPLE_SIZE, to_stripped_text

_POLARS_ENUM_KEY_PREFIX = b"_PL_ENUM"
_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"


def build_updated_table(raw_table: RawTable, updates: Sequence[ColumnUpdate], dropped_rows: Ints) -> Any:
    """Return an updated copy of the object that `raw_table` was read from; a polars frame for a file."""
    if raw_table.build_updated_copy:
        return raw_table.build_updated_copy(updates, dropped_rows)
    original = raw_table.frame if raw_table.original is None else raw_table.original
    return apply_updates(original, updates, dropped_rows)


def translate_updates(raw_table: RawTable, translate: Callable[[ColumnUpdate], ColumnUpdate]) -> RawTable:
    """Return `raw_table` with writers that first pass each update through `translate`.

    The caller then replaces the frame, and `translate` maps an update of the new frame to the old one.
    """
    write = raw_table.write_updated_copy
    return replace(
        raw_table,
        write_updated_copy=write and partial(_call_translated, write, translate),
        build_updated_copy=partial(_call_translated, partial(build_updated_table, raw_table), translate),
    )


def _call_translated(
    function: Callable[..., Any], translate: Callable[[ColumnUpdate], ColumnUpdate], *arguments: Any
) -> Any:
    *leading_arguments, updates, dropped_rows = arguments
    return function(*leading_arguments, [*map(translate, updates)], dropped_rows)


def apply_updates(original: Any, updates: Sequence[ColumnUpdate], dropped_rows: Ints) -> Any:
    """Return a copy of a data frame, or of a label array, with `updates` and without `dropped_rows`."""
    table = update_columns(original, updates)
    return drop_rows(table, dropped_rows) if len(dropped_rows) else table


def update_columns(original: Any, updates: Sequence[ColumnUpdate]) -> Any:
    """Return a copy of a data frame with `updates`. For a label array, `column_index` is ignored.

    A column's dtype is widened only if it cannot hold a new value.
    """
    for update in updates:
        if update.field_path:  # one at a time, since two fields may be in the same cell
            original = update_columns(original, [_expand_field_update(original, update)])
    updates = [update for update in updates if not update.field_path]
    if is_pandas_dataframe(original):
        table = original.copy()
        for update in updates:
            cells = table.iloc[:, update.column_index]
            table.isetitem(update.column_index, _update_pandas_series(cells, update.rows, update.values))
    elif isinstance(original, pa.Table):
        table = original
        for update in updates:
            cells = _update_arrow_array(table.column(update.column_index), update.rows, update.values)
            table = _set_arrow_column(table, update.column_index, cells)
    elif isinstance(original, pl.DataFrame):
        table = original.clone()
        for update in updates:
            cells = _update_polars_series(table.to_series(update.column_index), update.rows, update.values)
            table.replace_column(update.column_index, cells)
    else:
        table = original
        for update in updates:
            table = _update_array(table, update.rows, update.values)
    return table


def _expand_field_update(table: Any, update: ColumnUpdate) -> ColumnUpdate:
    """Convert an update of a nested field to one of the whole cells of `table`."""
    if is_pandas_dataframe(table):
        cells = table.iloc[update.rows, update.column_index].tolist()
    elif isinstance(table, pa.Table):
        cells = table.column(update.column_index).take(update.rows).to_pylist()
    else:
        cells = table.to_series(update.column_index).gather(update.rows).to_list()
    values = [
        json.dumps(replace_field(json.loads(cell), update.field_path, value), ensure_ascii=False)
        if isinstance(cell, str)
        else replace_field(cell, update.field_path, value)
        for cell, value in zip(cells, update.values, strict=True)
    ]
    return replace(update, values=values, field_path=())


def replace_field(cell: Any, field_path: FieldPath, value: Any) -> Any:
    """Return a copy of `cell` with `value` at `field_path`. An absent object is created.

    >>> replace_field({"a": [1, {"b": 2}]}, ("a", -1, "b"), 3), replace_field(None, ("a", "b"), 3)
    ({'a': [1, {'b': 3}]}, {'a': {'b': 3}})
    """
    if not field_path:
        return value
    key, remaining_path = field_path[0], field_path[1:]
    if isinstance(key, str):
        members = cell if isinstance(cell, dict) else {}
        return members | {key: replace_field(members.get(key), remaining_path, value)}
    items = list(cell) if isinstance(cell, list | np.ndarray) else []
    if not -len(items) <= key < len(items):
        raise DutiError(f"Cannot write a label to element {key} of a list that is too short. Drop that row.")
    items[key] = replace_field(items[key], remaining_path, value)
    return items


def drop_rows(table: Any, rows: Ints) -> Any:
    """Return a data frame without the rows at these positions. A pandas index keeps its values."""
    is_kept = np.ones(len(table), bool)
    is_kept[rows] = False
    if is_pandas_dataframe(table):
        return table.iloc[is_kept]
    if isinstance(table, pl.DataFrame):
        return table.filter(is_kept)
    if isinstance(table, pa.Table):  # concatenates slices, because Arrow cannot filter every type
        runs = np.flatnonzero(np.diff(is_kept, prepend=False, append=False)).reshape(-1, 2).tolist()
        return pa.concat_tables([table[:0], *(table[start:end] for start, end in runs)]).combine_chunks()
    raise DutiError(
        "The labels were passed separately from the features, so dropping rows would misalign the two. "
        "Pass doubtful='blank', and remove the rows whose labels come back empty."
    )


def find_rows_with_values(cells: pl.Series, values: list[Any]) -> Ints:
    """Return, for each string in `values`, the first row of `cells` with that text; otherwise -1.

    Classes such as dates and intervals are represented by their text, so this locates their stored values.
    """
    if not any(isinstance(value, str) for value in values):
        return np.full(len(values), -1)
    texts = to_stripped_text(cells)
    first_rows = texts.arg_unique()
    row_by_text = dict(zip(texts.gather(first_rows), first_rows, strict=True))
    return np.array([row_by_text.get(value, -1) if isinstance(value, str) else -1 for value in values])


def find_template_rows(cells: pl.Series, values: list[Any], is_text: Callable[[int], bool]) -> list[int]:
    """Return, for each of `values`, a row whose stored type it should take.

    That is a row that holds the value, or else a row of the majority type. `is_text(row)` tells whether the
    file stores that row's cell as a string.
    """
    filled_rows = to_stripped_text(cells).is_not_null().arg_true()
    sample = sorted(filled_rows.gather_every(len(filled_rows) // INFERENCE_SAMPLE_SIZE + 1), key=is_text)
    matching_rows = find_rows_with_values(cells, values)
    return np.where(matching_rows < 0, sample[len(sample) // 2] if sample else 0, matching_rows).tolist()


def _update_array(labels: Any, rows: Ints, values: list[Any]) -> Any:
    if is_pandas_series(labels):
        return _update_pandas_series(labels, rows, values)
    if isinstance(labels, pl.Series):
        return _update_polars_series(labels, rows, values)
    if isinstance(labels, pa.ChunkedArray):
        return pa.chunked_array([_update_arrow_array(labels, rows, values)])
    return _update_numpy_array(labels, rows, values)


def _update_polars_series(labels: pl.Series, rows: Ints, values: list[Any]) -> pl.Series:
    convertible = to_series(labels) if labels.dtype == pl.Object else labels
    array = _update_arrow_array(pa.chunked_array([convertible.to_arrow()]), rows, values)
    updated = pl.Series(labels.name, array)
    return updated.cast(pl.Enum(array.dictionary.to_pylist())) if labels.dtype == pl.Enum else updated


def _set_arrow_column(table: pa.Table, column_index: int, labels: pa.Array) -> pa.Table:
    """Replace a column, and update the metadata in which pandas, polars and Spark repeat its type."""
    old_field, metadata = table.field(column_index), dict(table.schema.metadata or {})
    field = old_field.with_type(labels.type).with_nullable(old_field.nullable or labels.null_count > 0)
    was_dictionary = pa.types.is_dictionary(old_field.type)
    if was_dictionary and labels.dictionary != table[column_index].combine_chunks().dictionary:
        items = (old_field.metadata or {}).items()
        field = field.with_metadata(
            {key: value for key, value in items if not key.startswith(_POLARS_ENUM_KEY_PREFIX)}
        )
    if field != old_field:
        metadata.pop(_SPARK_SCHEMA_KEY, None)  # Spark then falls back on the Parquet schema
    pandas_metadata = table.schema.pandas_metadata or {}
    for entry in pandas_metadata.get("columns", ()):
        if entry.get("field_name") != field.name:
            continue
        if pa.types.is_dictionary(field.type) and entry["pandas_type"] == "categorical":
            entry["metadata"] = (entry.get("metadata") or {}) | {"num_categories": len(labels.dictionary)}
        elif field.type != old_field.type:
            dtype = {pa.int64(): "int64", pa.float64(): "float64"}.get(field.type)
            entry |= {"pandas_type": dtype or "unicode", "numpy_type": dtype or "object", "metadata": None}
    if pandas_metadata != (table.schema.pandas_metadata or {}):
        metadata[b"pandas"] = json.dumps(pandas_metadata).encode()
    return table.set_column(column_index, field, labels).replace_schema_metadata(metadata or None)


def _update_arrow_array(labels: pa.ChunkedArray, rows: Ints, values: list[Any]) -> pa.Array:
    try:
        return _update_preserving_type(labels, rows, values)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DutiError(
            f"Labels of the Arrow type {labels.type} cannot be changed. Cast the column to text or numbers."
        ) from error


def _update_preserving_type(labels: pa.ChunkedArray, rows: Ints, values: list[Any]) -> pa.Array:
    """Return `labels` with `values` at `rows`.

    A value that some row already holds is copied from that row, so that no cast can alter it.
    """
    array = labels.combine_chunks()
    if not len(rows):
        return array
    if pa.types.is_dictionary(array.type):
        decoded = _update_preserving_type(pa.chunked_array([array.dictionary_decode()]), rows, values)
        return _encode_dictionary(decoded, array)
    if pa.types.is_nested(array.type):
        return pa.array(_replace_list_items(array.to_pylist(), rows, values), array.type)
    if pa.types.is_string_view(array.type):  # `take` does not support this type
        return _update_preserving_type(labels.cast(pa.large_string()), rows, values).cast(array.type)
    is_text = array.type in (pa.string(), pa.large_string())
    source_rows = np.full(len(values), -1) if is_text else find_rows_with_values(to_series(labels), values)
    is_new = (source_rows < 0) & np.array([value is not None for value in values])
    # New values are appended to the array, and one `take` puts every value in its row; -1 gives null.
    indices = np.arange(len(array))
    indices[rows] = np.where(is_new, len(array) + is_new.cumsum() - 1, source_rows)
    if is_new.any():
        array = _concat_with_promotion(array, to_series([values[i] for i in np.flatnonzero(is_new)]))
    return array.take(pa.array(indices, mask=indices < 0))


def _replace_list_items(cells: list[Any], rows: Ints, values: list[Any]) -> list[Any]:
    """Return `cells` with `values` at `rows`. Array assignment would broadcast a value that is a list."""
    value_by_row = dict(zip(rows.tolist(), values, strict=True))
    return [value_by_row.get(row, cell) for row, cell in enumerate(cells)]


def _concat_with_promotion(array: pa.Array, new_values: pl.Series) -> pa.Array:
    """Concatenate both in the first type that fits: that of `array`, that of `new_values`, or string."""
    new_array = new_values.to_arrow()
    for arrow_type in (array.type, new_array.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.concat_arrays([array.cast(arrow_type), new_array.cast(arrow_type)])
    texts = [to_stripped_text(to_series(pa.chunked_array([array]))), to_stripped_text(new_values)]
    return pl.concat(texts).to_arrow()


def _encode_dictionary(labels: pa.Array, original: pa.DictionaryArray) -> pa.Array:
    """Dictionary-encode `labels` with the categories of `original` in their order, then any new ones."""
    categories = pa.concat_arrays([original.dictionary.cast(labels.type), labels.drop_null()]).unique()
    codes = pc.index_in(labels, categories)
    index_type = original.type.index_type
    fits_index_type = len(categories) <= 2 ** (index_type.bit_width - 1)
    return pa.DictionaryArray.from_arrays(
        codes.cast(index_type) if fits_index_type else codes, categories, ordered=original.type.ordered
    )


def _to_stored_values(values: list[Any], cells: pl.Series, stored: Any) -> list[Any]:
    """Replace each value that is the text of one of `cells` with that row's object in `stored`."""
    rows = find_rows_with_values(cells, values).tolist()
    return [value if row < 0 else stored[row] for value, row in zip(values, rows, strict=True)]


def _update_numpy_array(labels: np.ndarray, rows: Ints, values: list[Any]) -> np.ndarray:
    if labels.dtype.kind in "iuf" and not any(isinstance(value, str) for value in values):
        return _update_polars_series(to_series(labels), rows, values).to_numpy(writable=True)
    updated, kind = labels.astype(object), labels.dtype.kind
    updated[rows] = _to_stored_values(values, to_series(labels), updated) if kind == "O" else values
    new_kinds = {np.asarray(value).dtype.kind for value in values}
    # The kind "b" is boolean, but the type code "b" is int8.
    return updated.astype(kind.replace("b", "?")) if new_kinds <= {kind} else updated


def _update_pandas_series(labels: Any, rows: Ints, values: list[Any]) -> Any:
    if any(isinstance(value, list | dict) for value in values):
        container: Any = next((type(cell) for cell in labels if isinstance(cell, Collection)), list)
        if container in (set, frozenset, tuple):
            values = [container(value) if isinstance(value, list) else value for value in values]
        cells = _replace_list_items(labels.tolist(), rows, values)
        return type(labels)(cells, labels.index, labels.dtype, labels.name)
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind not in "mM":
        array = _update_numpy_array(labels.to_numpy(), rows, values)
        return type(labels)(array, index=labels.index, name=labels.name, dtype=array.dtype)
    if isinstance(labels.dtype, np.dtype):
        values = [labels.dtype.type("NaT") if value is None else value for value in values]
    if labels.dtype.name not in ("str", "string"):
        values = _to_stored_values(values, to_series(labels), labels.array)
    if labels.dtype == "category":
        known = labels.cat.categories
        unseen = [value for value in dict.fromkeys(values) if value is not None and value not in known]
        labels = labels.cat.add_categories(unseen) if unseen else labels
    for dtype in (labels.dtype, "Float64", object):
        try:
            updated = labels.astype(dtype).copy()
            updated.iloc[rows] = values
            break
        except (TypeError, ValueError, OverflowError):
            continue  # this dtype cannot hold a new value, so try a wider one
    return updated
