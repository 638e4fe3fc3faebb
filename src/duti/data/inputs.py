"""Reading of the training table, the trusted tables and a model's failures, before any column is typed."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from duti.data.failures import FAILURES_TABLE_NAME, TrustedWithFailures, mark_failures
from duti.data.trusted_tables import is_table_list, join_trusted_tables
from duti.errors import DutiError
from duti.io import in_memory
from duti.io.class_labels import decode_class_labels
from duti.io.formats.label_studio import normalize_export, unwrap_answers
from duti.io.options import ReadOptions
from duti.io.paths import is_path
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.io.sources.registry import open_source
from duti.utils.files import is_same_file

TRAINING_TABLE_NAME, TRUSTED_TABLE_NAME = "the table", "the trusted table"


@dataclass(frozen=True, eq=False)
class InputTables:
    """The raw training and trusted tables, with the name of each one's label column."""

    train: RawTable
    label: str
    trusted: RawTable
    trusted_label: str
    trusted_parts: tuple[RawTable, ...] = ()  # if `trusted` joins several tables


def read_inputs(
    train: Any, label: Any, trusted: Any, options: ReadOptions, trusted_name: str = TRUSTED_TABLE_NAME
) -> InputTables:
    """Read both tables, in any form that `load_table` accepts. `trusted_name` is used in messages."""
    if isinstance(trusted, TrustedWithFailures):
        return _add_failures(read_inputs(train, label, trusted.trusted, options), trusted.failures, options)
    if label is None and is_path(train):
        label = open_source(train).default_label
    if isinstance(label, str | int):
        train_table = read_table(train, [str(label)], options, TRAINING_TABLE_NAME)
        label_name = train_table.require_column(str(label), "to take the labels from")
        train_table = unwrap_answers(train_table, label_name)
    elif label is None or is_path(train):
        raise DutiError(
            "No label was given. Name the table's label column or, for a matrix, give the labels."
        )
    else:
        train_table = in_memory.from_features_and_labels(train, label, TRAINING_TABLE_NAME)
        label_name = train_table.column_names[-1]
    if not train_table.row_count:
        raise DutiError(f"There are no rows in {train_table.name}. Export it again, with its data.")
    if trusted is None:
        return InputTables(
            train_table,
            label_name,
            RawTable(TRUSTED_TABLE_NAME, pl.DataFrame({label_name: pl.Series(dtype=pl.String)})),
            label_name,
        )
    if is_table_list(trusted):
        parts = tuple(
            _read_trusted_part(train_table, label_name, table, options, trusted_name) for table in trusted
        )
        joined = join_trusted_tables(parts, train_table, label_name, None, options.decimal)
        return InputTables(train_table, label_name, joined, label_name, parts)
    if isinstance(trusted, tuple | list) and len(trusted) == 2 and not isinstance(trusted[0], dict):
        label_last = pl.DataFrame(sorted(train_table.frame, key=lambda cells: cells.name == label_name))
        trusted_table = in_memory.from_features_and_labels(
            trusted[0], trusted[1], trusted_name, reference=replace(train_table, frame=label_last)
        )
        return InputTables(train_table, label_name, trusted_table, trusted_table.column_names[-1])
    trusted_table = read_table(
        trusted, _list_label_names(label_name, train_table), options.to_trusted_options(), trusted_name
    )
    shard_paths = train_table.source.paths if train_table.source and train_table.part_starts else []
    if trusted_table.path and any(is_same_file(trusted_table.path, path) for path in shard_paths):
        raise DutiError(f"{trusted_table.name} is also a shard of {train_table.name}. Move it elsewhere.")
    trusted_table = normalize_export(trusted_table, train_table, label_name)
    trusted_table = decode_class_labels(trusted_table, train_table.class_names)
    if not trusted_table.row_count:
        trusted_table = replace(
            trusted_table, notes=(*trusted_table.notes, f"There are no trusted rows in {trusted_table.name}.")
        )
    return InputTables(
        train_table, label_name, trusted_table, _find_label_column(trusted_table, label_name, train_table)
    )


def _read_trusted_part(
    train: RawTable, label_name: str, trusted: Any, options: ReadOptions, name: str
) -> RawTable:
    inputs = read_inputs(train, label_name, trusted, options, name)
    return replace(inputs.trusted, frame=inputs.trusted.frame.rename({inputs.trusted_label: label_name}))


def _add_failures(inputs: InputTables, failures: Any, options: ReadOptions) -> InputTables:
    """Return `inputs` with `failures` as the last rows of its trusted table."""
    train, label = inputs.train, inputs.label
    trusted = replace(inputs.trusted, frame=inputs.trusted.frame.rename({inputs.trusted_label: label}))
    parts = inputs.trusted_parts or (trusted,) * bool(trusted.row_count)
    parts += (mark_failures(_read_trusted_part(train, label, failures, options, FAILURES_TABLE_NAME)),)
    return InputTables(
        train, label, join_trusted_tables(parts, train, label, None, options.decimal), label, parts
    )


def _list_label_names(name: str, train: RawTable) -> list[str]:
    """Return the accepted names of the trusted table's label column, given its training `name`."""
    return [name] if train.find_column("label") else [name, "label"]


def _find_label_column(trusted_table: RawTable, name: str, train: RawTable) -> str:
    present_names = (
        candidate for candidate in _list_label_names(name, train) if trusted_table.find_column(candidate)
    )
    return trusted_table.require_column(next(present_names, name), "to take the labels from")


def choose_decimal_mark(trusted_table: RawTable, train: RawTable, options: ReadOptions) -> str | None:
    """Return the decimal mark for reading `trusted_table`, or None to infer it.

    In order of precedence: its own, `options.decimal`, and that of `train` if both or neither use semicolons.
    """
    return (
        trusted_table.decimal_mark
        or options.decimal
        or (
            train.decimal_mark
            if trusted_table.is_semicolon_separated == train.is_semicolon_separated
            else None
        )
    )
