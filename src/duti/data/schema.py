"""The inferred types of a table's columns."""

from dataclasses import dataclass
from typing import Any

from duti.data.columns.column_types import ColumnType
from duti.data.dataset import Dataset, TrustedRows
from duti.data.ids import RowIds
from duti.data.labels.codec import LabelCodec
from duti.data.splits import read_splits
from duti.io.options import ReadOptions
from duti.io.readers import read_table


@dataclass(frozen=True, eq=False)
class Schema:
    """The label codec and column types. Small and picklable, so that workers can encode partitions."""

    label_codec: LabelCodec
    columns: tuple[ColumnType, ...]
    id_column: str | None
    split_columns: tuple[str, ...] = ()

    def encode(self, frame: Any) -> Dataset:
        """Encode another partition of the same table as a `Dataset` with no trusted rows.

        An unseen category becomes missing. An unseen class is appended to the result's `classes`, so codes
        beyond the schema's classes are valid only within this partition. Without an id column, `ids` are
        positions within the partition.
        """
        raw_table = read_table(frame, [self.label_codec.name], ReadOptions(), "this part of the table")
        notes: list[str] = []
        purpose = "as there is in the rest"
        codec, given = self.label_codec.read_column(
            raw_table, raw_table.require_column(self.label_codec.name, purpose), notes
        )
        columns = tuple(
            column_type.build_column(
                # A nested field has no column in a partition in which no row has it.
                column_type.build_missing_values(raw_table.row_count)
                if "." in column_type.name and not raw_table.find_column(column_type.name)
                else column_type.read_values(
                    raw_table, raw_table.require_column(column_type.name, purpose), notes
                )
            )
            for column_type in self.columns
        )
        ids = RowIds.from_raw_table(
            raw_table, self.id_column and raw_table.require_column(self.id_column, purpose)
        )
        return Dataset(
            codec.task,
            codec.name,
            columns,
            given,
            codec.classes,
            ids.values,
            TrustedRows(),
            tuple(notes),
            splits=read_splits(raw_table, self.split_columns),
        )
