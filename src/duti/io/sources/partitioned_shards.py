"""Shards on Dask, with one partition for each file."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from duti.io.concatenation import Concatenation, add_split_column
from duti.io.in_memory import CLASS_NAMES_ATTRIBUTE, set_attribute
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.sources.base import PartitionedSource, ReadRequest
from duti.io.sources.directories import prepare_output_path
from duti.io.sources.hugging_face_directory import SavedDatasetSource
from duti.io.sources.shards import ShardSource
from duti.utils.arrays import Ints


class PartitionedShardSource(ShardSource, PartitionedSource):
    """Shards that are never in memory together. Every worker must be able to read them."""

    is_partitioned = True

    def read_dask_frame(self, request: ReadRequest) -> Any:
        """Return the shards as a Dask data frame. A first pass finds the union of their columns."""
        import dask
        import dask.dataframe as dd

        files = self.list_filled_files()
        examples = dask.compute(*(dask.delayed(self._read_example)(file, request) for file in files))
        example = Concatenation.from_tables(examples, self.name).raw_table
        read_partition = partial(self._read_partition, request, example)
        return dd.from_map(read_partition, files, meta=_to_pandas(example.frame.clear(), example))

    def read_shard(self, file: Path, request: ReadRequest) -> RawTable:
        return add_split_column(super().read_shard(file, request), self.splits.get(file))

    def read_partitions(self, request: ReadRequest) -> Iterator[RawTable]:
        # An unlabeled shard may lack the label column.
        empty = RawTable(self.name, pl.DataFrame(schema={request.label_names[0]: pl.String}))
        for file in self.list_filled_files():
            if (shard := self.read_shard(file, request)).row_count:
                concatenation = Concatenation.from_tables([shard, empty], shard.name)
                writer = partial(self._write_partition, file, concatenation)
                yield replace(concatenation.raw_table, source=self, write_updated_copy=writer)

    def copy_empty_partitions(self, destination: Path) -> None:
        self.copy_other_files(destination, has_dropped_rows=False)
        for file in self.files:
            if not (output_path := prepare_output_path(file, self.directory, destination)).exists():
                shutil.copyfile(file, output_path)

    def _write_partition(
        self,
        file: Path,
        concatenation: Concatenation,
        destination: Path,
        updates: Sequence[ColumnUpdate],
        dropped_rows: Ints,
    ) -> None:
        shard, shard_updates, dropped = next(concatenation.split_changes(updates, dropped_rows))
        self.write_shard(file, shard, destination, shard_updates, dropped)

    def _read_example(self, file: Path, request: ReadRequest) -> RawTable:
        """Return one row with a value from each column of the shard that has any."""
        shard = self.read_shard(file, request)
        frame = shard.frame.select(pl.all().first(ignore_nulls=True))
        return RawTable(shard.name, frame, class_names=shard.class_names)

    def _read_partition(self, request: ReadRequest, example: RawTable, file: Path) -> Any:
        """Return the shard as a pandas frame with the columns and types of `example`."""
        shard = self.read_shard(file, request)
        frame = Concatenation.from_tables([example, shard], shard.name).raw_table.frame
        return _to_pandas(frame[example.row_count :], example)


class PartitionedSavedDatasetSource(SavedDatasetSource, PartitionedShardSource):
    """The Arrow files of a saved Hugging Face dataset, on Dask."""


def _to_pandas(frame: pl.DataFrame, example: RawTable) -> Any:
    """Convert `frame` with Arrow dtypes, in which integers with nulls remain integers."""
    pandas_frame = frame.to_pandas(use_pyarrow_extension_array=True)
    return set_attribute(pandas_frame, CLASS_NAMES_ATTRIBUTE, example.class_names)
