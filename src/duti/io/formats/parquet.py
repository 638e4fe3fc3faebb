"""Parquet files: reading within the size limit, and copies that keep types, row groups and metadata."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from duti.errors import DutiError
from duti.io import limits
from duti.io.class_labels import read_class_names
from duti.io.formats.layout import contains_column_name
from duti.io.in_memory import from_arrow
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.series import to_series
from duti.io.updates import drop_rows, update_columns
from duti.utils.arrays import Ints
from duti.utils.text import quote_value

READ_BUFFER_BYTES = 1 << 16
BATCH_BYTES = 1 << 24  # decoded at once
DELTA_BATCH_ROWS = 256  # delta-encoded strings measured at once; so many maximal cells still fit in memory
# In-memory size by physical type. Any other value, or a string's offset, counts as 4 bytes.
_VALUE_BYTES = {"INT64": 8, "DOUBLE": 8, "INT96": 8}
_ARROW_SCHEMA_KEY = b"ARROW:schema"
_DELTA_ENCODING = "DELTA_BYTE_ARRAY"  # stores only how each string differs from the previous one


def read_parquet(path: Path, label_names: Sequence[str], options: ReadOptions) -> RawTable:
    """Read one Parquet file, after checking that its decoded size is within the limits."""
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=READ_BUFFER_BYTES) as file:
        limits.COLUMN_LIMIT.check(len(file.schema_arrow), f"The width of {path.name}")
        metadata = file.metadata
        limits.UNCOMPRESSED_BYTES_LIMIT.check(_get_declared_size(metadata), path.name)
        chunks_by_group = [_read_chunk_metadata(file, group) for group in range(file.num_row_groups)]
        _check_decoded_size(path, metadata, chunks_by_group)
    table, overflowed_columns = _read_table(path, metadata)
    # pandas stores an unnamed index as a column, which is not a feature.
    column_indices = [j for j, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    frame = from_arrow(table.select(column_indices), path.name)
    # The row keys in stored verdicts are computed from nanosecond counts, even where those overflow.
    key_overrides = {
        name: to_series(overflowed_columns[j])
        for name, j in zip(frame.columns, column_indices, strict=True)
        if j in overflowed_columns
    }
    raw_table = RawTable(
        path.name,
        frame,
        class_names=read_class_names(table.schema),
        key_overrides=key_overrides,
        write_updated_copy=partial(_write_updated_copy, path, column_indices),
        header=tuple(table.column_names),
    )
    return _add_pandas_index(raw_table, table.schema, label_names)


def _add_pandas_index(raw_table: RawTable, schema: pa.Schema, label_names: Sequence[str]) -> RawTable:
    """Mark the columns of a pandas index. Add a named `RangeIndex`, which pandas stores only as metadata."""
    try:
        levels = (schema.pandas_metadata or {}).get("index_columns", [])
    except ValueError as error:
        raise DutiError(
            f"The pandas metadata in {raw_table.name} is damaged. Save the table again."
        ) from error
    frame, index_columns = raw_table.frame, {level.strip() for level in levels if isinstance(level, str)}
    for level in levels:
        if index_values := _parse_named_range_index(level, raw_table.row_count):
            name = str(level["name"]).strip()
            if not contains_column_name([name], [*raw_table.column_names, *label_names]):
                frame = frame.hstack([pl.Series(name, index_values)])
                index_columns.add(name)
    return replace(raw_table, frame=frame, index_columns=frozenset(index_columns))


def _parse_named_range_index(level: Any, row_count: int) -> range | None:
    """Return the values of an entry of pandas' "index_columns", or None unless it is a named range."""
    if not isinstance(level, dict) or level.get("name") is None:
        return None
    index_values = range(level["start"], level["stop"], level["step"])
    # pandas also ignores a range of the wrong length, which a program that filtered the rows leaves behind.
    return index_values if len(index_values) == row_count else None


def _read_chunk_metadata(file: pq.ParquetFile, group: int) -> list[pq.ColumnChunkMetaData]:
    """Return the metadata of a row group's column chunks; none if the group is empty."""
    # Accessing corrupt chunk metadata aborts the process. Reading one row first raises an exception instead.
    if next(file.iter_batches(1, [group], use_threads=False), None) is None:
        return []
    return list(map(file.metadata.row_group(group).column, range(file.metadata.num_columns)))


def _check_decoded_size(
    path: Path, metadata: pq.FileMetaData, chunks_by_group: list[list[pq.ColumnChunkMetaData]]
) -> None:
    """Raise `DutiError` if the decoded table would exceed the size limit.

    The declared sizes are too low, because dictionary and delta encodings store a repeated value once.
    """
    value_sizes = [max(leaf.length, _VALUE_BYTES.get(leaf.physical_type, 4)) for leaf in metadata.schema]
    byte_count = sum(
        max(chunk.total_uncompressed_size, chunk.num_values * value_size)
        for chunks in chunks_by_group
        for chunk, value_size in zip(chunks, value_sizes, strict=False)
    )
    limits.UNCOMPRESSED_BYTES_LIMIT.check(byte_count, path.name)
    for group, chunks in enumerate(chunks_by_group):
        string_chunks = {j: chunk for j, chunk in enumerate(chunks) if chunk.physical_type == "BYTE_ARRAY"}
        delta_leaves = [j for j, chunk in string_chunks.items() if _DELTA_ENCODING in chunk.encodings]
        dictionary_leaves = [
            j for j, chunk in string_chunks.items() if chunk.has_dictionary_page and j not in delta_leaves
        ]
        # For these leaves, the measured size replaces the declared one.
        byte_count -= sum(string_chunks[j].total_uncompressed_size for j in dictionary_leaves + delta_leaves)
        group_rows = metadata.row_group(group).num_rows
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=dictionary_leaves) as file:
            for leaves, batch_rows in ((dictionary_leaves, group_rows), (delta_leaves, DELTA_BATCH_ROWS)):
                leaf_paths = [metadata.schema.column(j).path for j in leaves]
                for batch in file.iter_batches(batch_rows, [group], leaf_paths) if leaf_paths else ():
                    byte_count += sum(map(_count_string_bytes, batch.columns))
                    limits.UNCOMPRESSED_BYTES_LIMIT.check(byte_count, path.name)


def _count_string_bytes(array: pa.Array) -> int:
    """Return the size that the strings in `array` would have without dictionary encoding."""
    if isinstance(array, pa.ExtensionArray):
        return _count_string_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    if isinstance(array, pa.StructArray):
        return sum(map(_count_string_bytes, array.flatten()))
    return _count_string_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _read_table(path: Path, metadata: pq.FileMetaData) -> tuple[pa.Table, dict[int, pa.ChunkedArray]]:
    """Return the table and, by column index, the INT96 timestamp columns that overflow as nanoseconds.

    The table holds those columns, with values such as Spark's 9999-12-31, in microseconds.
    """
    table = _read_batches(path, metadata)
    if not any(leaf.physical_type == "INT96" for leaf in metadata.schema):
        return table, {}
    microsecond_table = _read_batches(path, metadata, "us")
    overflowed_columns = {}
    for j, (nanoseconds, microseconds) in enumerate(
        zip(table.columns, microsecond_table.columns, strict=True)
    ):
        try:
            microseconds.cast(nanoseconds.type)
        except pa.ArrowInvalid:
            table = table.set_column(j, microsecond_table.field(j), microseconds)
            overflowed_columns[j] = nanoseconds
    return table, overflowed_columns


def _read_batches(path: Path, metadata: pq.FileMetaData, int96_unit: str | None = None) -> pa.Table:
    """Read the whole file, in batches if it has list columns: read at once, they take 4 times the memory."""
    has_lists = any(leaf.max_repetition_level for leaf in metadata.schema)
    batch_count = _get_declared_size(metadata) // BATCH_BYTES + 1 if has_lists else 1
    batch_rows = metadata.num_rows // batch_count + 1
    with pq.ParquetFile(
        path,
        metadata=metadata,
        pre_buffer=False,
        buffer_size=READ_BUFFER_BYTES,
        coerce_int96_timestamp_unit=int96_unit,
    ) as file:
        return pa.Table.from_batches(file.iter_batches(batch_rows), file.schema_arrow)


def _get_declared_size(metadata: pq.FileMetaData) -> int:
    return sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))


def _write_updated_copy(
    path: Path,
    column_indices: list[int],
    output_path: Path,
    updates: Sequence[ColumnUpdate],
    dropped_rows: Ints,
) -> None:
    """Write an updated copy of `path`. `column_indices` maps the frame's columns to those of the file."""
    metadata = pq.read_metadata(path)
    table, overflowed_columns = _read_table(path, metadata)
    for j, nanoseconds in overflowed_columns.items():
        if not table.column(j).cast(nanoseconds.type, safe=False).equals(nanoseconds):
            raise DutiError(
                f"Column {quote_value(table.column_names[j])} of {path.name} has timestamps that need both "
                "nanoseconds and years outside 1677 to 2262, so they cannot be copied exactly. "
                "Round them to microseconds."
            )
    file_updates = [replace(update, column_index=column_indices[update.column_index]) for update in updates]
    updated = update_columns(table, file_updates)
    if len(dropped_rows):
        updated = _materialize_range_index(updated)
    is_schema_unchanged = updated.schema.equals(table.schema, check_metadata=True)
    # A stored Arrow schema that is out of date must be written anew. The writer then adds all the metadata.
    store_schema = not is_schema_unchanged and _ARROW_SCHEMA_KEY in (metadata.metadata or {})
    group_ends = np.cumsum([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
    if len(dropped_rows):
        updated = drop_rows(updated, dropped_rows)
        group_ends = np.unique(group_ends - np.searchsorted(np.sort(dropped_rows), group_ends))
    options = _get_writer_options(metadata, path.name)
    with pq.ParquetWriter(output_path, updated.schema, store_schema=store_schema, **options) as writer:
        for end, row_count in zip(group_ends.tolist(), np.diff(group_ends, prepend=0).tolist(), strict=True):
            writer.write_table(updated.slice(end - row_count, row_count), row_group_size=row_count or None)
        key_values = (metadata if is_schema_unchanged else updated.schema).metadata
        if not store_schema and key_values:
            writer.add_key_value_metadata(key_values)


def _materialize_range_index(table: pa.Table) -> pa.Table:
    """Store a named pandas `RangeIndex` as a column, because dropping rows invalidates its metadata."""
    pandas_metadata = table.schema.pandas_metadata or {}
    for position, level in enumerate(pandas_metadata.get("index_columns", [])):
        index_values = _parse_named_range_index(level, len(table))
        if index_values and (name := str(level["name"])) not in table.column_names:
            pandas_metadata["index_columns"][position] = name
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            pandas_metadata["columns"].append({"name": level["name"], "field_name": name, **types})
            metadata = table.schema.metadata | {b"pandas": json.dumps(pandas_metadata).encode()}
            table = table.append_column(name, pa.array(index_values, pa.int64()))
            return table.replace_schema_metadata(metadata)
    return table


def _get_writer_options(metadata: pq.FileMetaData, file_name: str) -> dict[str, Any]:
    """Return the `ParquetWriter` options that reproduce the file's compression and physical types."""
    stored_types = {(leaf.logical_type.type, leaf.physical_type) for leaf in metadata.schema}
    has_int96 = any(physical_type == "INT96" for _, physical_type in stored_types)
    if has_int96 and ("TIMESTAMP", "INT64") in stored_types:
        raise DutiError(
            f"{file_name} stores some times as INT96 and others as INT64, and a copy could keep only one of "
            "the two. Save it with one type; in Spark, set spark.sql.parquet.outputTimestampType."
        )
    time_types = [
        json.loads(leaf.logical_type.to_json())
        for leaf in metadata.schema
        if leaf.logical_type.type == "TIME"
    ]
    return {
        "compression": metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE"),
        "data_page_version": "1.0",  # supported by every reader
        "store_decimal_as_integer": bool(stored_types & {("DECIMAL", "INT32"), ("DECIMAL", "INT64")}),
        "use_compliant_nested_type": False,  # so that a list's element keeps its name
        "use_deprecated_int96_timestamps": has_int96,
        "write_time_adjusted_to_utc": any(time_type["isAdjustedToUTC"] for time_type in time_types),
    }
