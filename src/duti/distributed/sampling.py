"""Draws the sample that the detector is fitted on: random rows of all partitions, and the verified rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import polars as pl
from dask.dataframe.dispatch import make_meta, meta_nonempty

from duti.data.dataset import Task
from duti.data.ids import RowIds, to_ids
from duti.data.inputs import TRAINING_TABLE_NAME, read_inputs
from duti.data.splits import SplitValues, collect_split_values, merge_split_values
from duti.data.table import Table, load_table
from duti.data.trusted import find_id_column
from duti.data.trusted_tables import join_trusted_tables
from duti.detect.sampling import MAX_TRAINING_ROWS
from duti.errors import DutiError
from duti.io import limits
from duti.io.options import ReadOptions
from duti.io.readers import read_table
from duti.utils.arrays import Ints

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from dask.delayed import Delayed

EXAMPLE_ROWS = 100
POSITION_COLUMN = "the row's position (from 0)"  # this name appears in pattern descriptions


@dataclass(frozen=True, eq=False)
class LoadArguments:
    """The arguments of `duti.debug` that determine how the table is loaded."""

    label: Any
    trusted: Any
    id: str | None
    ignore: Sequence[str]
    task: Task | None
    options: ReadOptions
    images: Any = None
    split_values: SplitValues | None = None  # of the whole table, once it has been scanned


@dataclass(frozen=True, eq=False)
class TrustedWithVerdicts:
    """Passed as `trusted` for a table that has stored verdicts."""

    trusted: Any
    ids: pl.Series  # of the rows that were decided
    replay: Callable[[Table], Table]  # applies the verdicts to a sample that contains those rows


@dataclass(frozen=True, eq=False)
class DrawnSample:
    """The sample, and where its rows are in the whole table."""

    table: Table  # the sample, in the whole table's order
    positions: Ints  # of its rows in the whole table
    partition_starts: Ints  # the position of each partition's first row, then the table's row count


class PartitionScan(NamedTuple):
    """The result of the first pass over one partition. Rows are counted from its start."""

    row_count: int
    verified_rows: Ints
    label_examples: dict[Any, int]  # the first row of each distinct label, up to the class limit plus one
    split_values: SplitValues


def draw_sample(
    frame: DataFrame, partitions: Sequence[Delayed], arguments: LoadArguments, seed: int, extra_ids: pl.Series
) -> DrawnSample:
    """Draw a sample that includes the verified rows, the rows with `extra_ids`, and a row of every class.

    The sample does not depend on the partitioning.
    """
    if not isinstance(arguments.label, str | int):
        raise DutiError(
            "With a Dask data frame, the labels must be a column of it. Give its name as `label`."
        )
    label, id_column, verified_ids = _resolve_columns_and_trusted_ids(frame, arguments)
    required_ids = (verified_ids, extra_ids)
    scans: Sequence[PartitionScan] = dask.compute(
        *(
            dask.delayed(_scan_partition)(partition, label, id_column, required_ids)
            for partition in partitions
        )
    )
    split_values = merge_split_values(scan.split_values for scan in scans if scan.row_count)
    arguments = replace(arguments, split_values=split_values)
    starts = np.cumsum([0, *(scan.row_count for scan in scans)])
    row_count = int(starts[-1])
    required_positions = [start + scan.verified_rows for start, scan in zip(starts, scans, strict=False)]
    if id_column is None:
        required_positions = [
            ids.cast(pl.Int64, strict=False).drop_nulls().to_numpy() for ids in required_ids
        ]
    random_positions = np.random.default_rng(seed).choice(
        row_count, min(row_count, MAX_TRAINING_ROWS), replace=False
    )
    positions = np.unique(np.concatenate([random_positions, *required_positions]))
    drawn = _gather_sample(
        partitions, starts, positions[(positions >= 0) & (positions < row_count)], arguments, id_column
    )

    label_codec = drawn.table.schema.label_codec
    if label_codec.task == "regression":
        return drawn
    # Add the first row of each class that the random draw missed.
    first_positions = {
        name: start + row
        for start, scan in reversed(list(zip(starts, scans, strict=False)))
        for name, row in scan.label_examples.items()
    }
    codes = label_codec.encode(list(first_positions))[1]
    is_unsampled = ~np.isnan(codes) & ~np.isin(codes, drawn.table.dataset.given)
    if not is_unsampled.any():
        return drawn
    positions = np.union1d(drawn.positions, np.array(list(first_positions.values()))[is_unsampled])
    return _gather_sample(partitions, starts, positions, replace(arguments, task="classification"), id_column)


def _resolve_columns_and_trusted_ids(
    frame: DataFrame, arguments: LoadArguments
) -> tuple[str, str | None, pl.Series]:
    """Return the names of the label and id columns as the table spells them, and the trusted rows' ids."""
    # Only real rows show the fields of a nested column.
    is_nested = any(
        "." in str(name) and name not in frame.columns for name in (arguments.label, arguments.id)
    )
    example = frame.head(EXAMPLE_ROWS, npartitions=-1) if is_nested else meta_nonempty(make_meta(frame))
    inputs = read_inputs(example, arguments.label, arguments.trusted, arguments.options)
    id_column = (
        None
        if arguments.id is None
        else inputs.train.require_column(str(arguments.id), "to take the ids from")
    )
    parts = inputs.trusted_parts or [inputs.trusted]
    trusted = join_trusted_tables(parts, inputs.train, inputs.label, id_column, arguments.options.decimal)
    column = find_id_column(trusted, inputs.train, RowIds(pl.Series(), id_column))
    return (
        inputs.label,
        id_column,
        to_ids(trusted.get_column(column)) if column else pl.Series(dtype=pl.Int64),
    )


def _scan_partition(
    partition: pd.DataFrame, label: str, id_column: str | None, required_ids: Sequence[pl.Series]
) -> PartitionScan:
    """Count the rows of `partition`, and find those with `required_ids` and one row per distinct label."""
    raw_table = read_table(partition, [label], ReadOptions(), TRAINING_TABLE_NAME)
    rows = np.zeros(0, int)
    if id_column:
        row_ids = RowIds(to_ids(raw_table.get_column(id_column)), id_column)
        rows = np.concatenate([row_ids.find_candidates(ids) for ids in required_ids])
    labels = raw_table.get_column(label)
    first_rows = labels.arg_unique()[: limits.CLASS_LIMIT.maximum + 1]
    label_examples = dict(zip(labels.gather(first_rows), first_rows, strict=True))
    return PartitionScan(raw_table.row_count, rows, label_examples, collect_split_values(raw_table))


def _gather_sample(
    partitions: Sequence[Delayed],
    starts: Ints,
    positions: Ints,
    arguments: LoadArguments,
    id_column: str | None,
) -> DrawnSample:
    """Fetch the rows at the sorted `positions` from the workers, and load them as a table."""
    selections = zip(
        partitions, starts, np.split(positions, np.searchsorted(positions, starts[1:-1])), strict=False
    )
    frames = dask.compute(*(partition.take(rows - start) for partition, start, rows in selections))
    sample = pd.concat(frames, ignore_index=True)
    table = load_table(
        sample if id_column else add_position_column(sample, positions),
        arguments.label,
        arguments.trusted,
        id=id_column or POSITION_COLUMN,
        ignore=arguments.ignore,
        task=arguments.task,
        options=arguments.options,
        images=arguments.images,
        split_values=arguments.split_values,
    )
    notes = tuple(note for note in table.dataset.notes if POSITION_COLUMN not in note)
    table = replace(
        table, dataset=replace(table.dataset, notes=notes), schema=replace(table.schema, id_column=id_column)
    )
    return DrawnSample(table, positions, starts)


def add_position_column(frame: pd.DataFrame, positions: Ints) -> pd.DataFrame:
    """Return `frame` with `positions` as a column, which replaces a missing id column."""
    return frame.assign(**{POSITION_COLUMN: positions})
