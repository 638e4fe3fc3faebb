"""A Hugging Face dataset on disk, as `save_to_disk` writes it or as the Hub stores it."""

import json
import os
import secrets
import shutil
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from duti.errors import DutiError
from duti.io.class_labels import METADATA_KEY
from duti.io.concatenation import add_split_column
from duti.io.in_memory import UNKEYED_COLUMNS_ATTRIBUTE, set_attribute
from duti.io.paths import is_path
from duti.io.raw_table import RawTable
from duti.io.sources import directories
from duti.io.sources.base import ReadRequest
from duti.io.sources.parquet_directory import ParquetDirectorySource, is_parquet_file, read_parquet_schema
from duti.io.sources.shards import ShardSource
from duti.io.split_names import SPLIT_COLUMN

DICT_FILE, STATE_FILE, INFO_FILE = "dataset_dict.json", "state.json", "dataset_info.json"
CARD_FILE = "README.md"


class SavedDatasetSource(ShardSource):
    """A directory from `Dataset.save_to_disk`, or from `DatasetDict.save_to_disk` with one for each split."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        return is_path(location) and any(
            all(os.path.isfile(Path(location, name).expanduser()) for name in names)
            for names in ([DICT_FILE], [STATE_FILE, INFO_FILE])
        )

    def _list_directory(self) -> list[Path]:
        """Return the Arrow files that each state lists. The others are caches of `map` and `filter`."""
        try:
            return [
                directory / Path(entry["filename"]).name
                for directory in self._list_split_directories()
                for entry in json.loads((directory / STATE_FILE).read_bytes())["_data_files"]
            ]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DutiError(f"Cannot read the dataset in {self.path}: {error}. Save it again.") from error

    def _list_split_directories(self) -> list[Path]:
        if not (self.directory / DICT_FILE).exists():
            return [self.directory]
        splits = json.loads((self.directory / DICT_FILE).read_bytes())["splits"]
        return [directory for directory in self.directory.iterdir() if directory.name in splits]

    @cached_property
    def splits(self) -> dict[Path, str]:
        splits = {file: file.parent.name for file in self.files}
        return splits if len(set(splits.values())) > 1 else {}

    def describe_skipped_entries(self, action: str) -> list[str]:
        return []

    def copy_other_files(self, destination: Path, has_dropped_rows: bool) -> None:
        split_directories = self._list_split_directories()
        for file in filter(
            Path.exists, [self.directory / DICT_FILE, *(d / INFO_FILE for d in split_directories)]
        ):
            shutil.copyfile(file, directories.prepare_output_path(file, self.directory, destination))
        for file in (directory / STATE_FILE for directory in split_directories):
            # With the old fingerprint, `map` could return results that it cached for the old labels.
            state = json.loads(file.read_bytes()) | {"_fingerprint": secrets.token_hex(8)}
            output_path = directories.prepare_output_path(file, self.directory, destination)
            output_path.write_text(json.dumps(state, indent=2), encoding="utf-8")


class HubDatasetSource(ShardSource):
    """A directory of Parquet files that Hugging Face's library wrote, such as `data/train-00000-of-00002`."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        if not (is_path(location) and os.path.isdir(directory := Path(location).expanduser())):
            return False
        file = next(filter(is_parquet_file, directories.iter_entries(directory)), None)
        if file is None or "=" in str(file.relative_to(directory).parent):  # only Dask reads Hive's keys
            return False
        return METADATA_KEY in (read_parquet_schema(file).metadata or {})

    def _list_directory(self) -> list[Path]:
        return list(filter(is_parquet_file, directories.iter_entries(self.directory)))

    def list_filled_files(self) -> list[Path]:
        return self.files  # in the order of any Parquet directory on Dask, so that positions agree

    def describe_skipped_entries(self, action: str) -> list[str]:
        files = {*self.files, self.directory / CARD_FILE}
        return directories.describe_skipped_entries(self.directory, files, action, "Parquet")

    def copy_other_files(self, destination: Path, has_dropped_rows: bool) -> None:
        # The card states each split's row count, which `load_dataset` verifies.
        if (self.directory / CARD_FILE).is_file() and not has_dropped_rows:
            shutil.copyfile(self.directory / CARD_FILE, destination / CARD_FILE)


class PartitionedHubDatasetSource(ParquetDirectorySource):
    """The files of a `HubDatasetSource` on Dask, with their `split` column."""

    @cached_property
    def _splits(self) -> dict[Path, str]:
        return directories.find_splits(self._list_data_files(), self.path.resolve())

    def _read_files(self, files: list[Path]) -> Any:
        import dask.dataframe as dd

        read_files = super()._read_files
        if not self._splits or SPLIT_COLUMN in read_parquet_schema(files[0]).names:
            return read_files(files)
        groups = groupby(files, self._splits.get)
        frame = dd.concat([read_files([*group]).assign(**{SPLIT_COLUMN: split}) for split, group in groups])
        return frame.map_partitions(
            partial(set_attribute, key=UNKEYED_COLUMNS_ATTRIBUTE, value=(SPLIT_COLUMN,))
        )

    def _read_partition(self, file: Path, request: ReadRequest) -> RawTable:
        return add_split_column(super()._read_partition(file, request), self._splits.get(file))
