"""A Hugging Face `Dataset` or `DatasetDict` in memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from duti.io.class_labels import read_class_names
from duti.io.concatenation import Concatenation
from duti.io.decoding import decode_table
from duti.io.in_memory import from_arrow, is_hugging_face_dataset
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.sources.base import ReadRequest
from duti.io.sources.frame import FrameSource
from duti.io.updates import apply_updates, build_updated_table
from duti.utils.arrays import Ints


class HuggingFaceSource(FrameSource):
    """A `Dataset`, or a `DatasetDict`, whose splits become one table with a `split` column."""

    @classmethod
    def can_open(cls, location: Any) -> bool:
        return is_hugging_face_dataset(location)

    def read_table(self, request: ReadRequest) -> RawTable:
        if not isinstance(self.location, dict):
            return _read_dataset(self.location, request.name)
        splits = {
            str(split): decode_table(_read_dataset(dataset, f"the split {str(split)!r}"), request.label_names)
            for split, dataset in self.location.items()
        }
        concatenation = Concatenation.from_tables(list(splits.values()), request.name, list(splits))
        return replace(
            concatenation.raw_table,
            original=self.location,
            build_updated_copy=partial(_build_updated_dict, self.location, concatenation),
        )


def _read_dataset(dataset: Any, name: str) -> RawTable:
    """Read the rows that `dataset` selects, in its order, whatever its output format or transform."""
    table = dataset.with_format("arrow")[:]
    return RawTable(
        name,
        from_arrow(table, name),
        original=dataset,
        class_names=read_class_names(dataset.features.arrow_schema),
        build_updated_copy=partial(_build_updated_dataset, dataset, table),
        header=tuple(table.column_names),
    )


def _build_updated_dataset(
    dataset: Any, table: pa.Table, updates: Sequence[ColumnUpdate], dropped_rows: Ints
) -> Any:
    """Return a dataset with the features, split and format of `dataset`, whose rows are `table`."""
    from datasets import Dataset, Features
    from datasets.fingerprint import generate_random_fingerprint

    updated, info = apply_updates(table, updates, dropped_rows), dataset.info.copy()
    if updated.schema.types != table.schema.types:  # a column was widened to hold a new label
        info.features = Features.from_arrow_schema(updated.schema)
    # By default, the fingerprint would be a hash of all the data.
    copy = Dataset(updated, info, dataset.split, fingerprint=generate_random_fingerprint())
    output_format = dict(dataset.format)
    copy.set_format(**output_format.pop("format_kwargs"), **output_format)
    return copy


def _build_updated_dict(
    datasets: Any, concatenation: Concatenation, updates: Sequence[ColumnUpdate], dropped_rows: Ints
) -> Any:
    updated = (build_updated_table(*part) for part in concatenation.split_changes(updates, dropped_rows))
    return type(datasets)(zip(datasets, updated, strict=True))
