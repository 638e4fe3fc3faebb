"""The base of the tables whose label is converted from the user's columns, as for tags and token tags."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.data.table import Table
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.updates import build_updated_table
from duti.utils.arrays import NO_ROWS, Floats, Ints


@dataclass(frozen=True, eq=False)
class ConvertedTable(Table, ABC):
    """A `Table` whose `inputs.train` has one column of converted labels, and which corrects `raw_table`."""

    raw_table: RawTable  # with the user's own columns

    @abstractmethod
    def _build_updates(self, rows: Ints, labels: Floats, dropped_rows: Ints) -> list[ColumnUpdate]:
        """Return the updates of `raw_table` that give `rows`, of which none is dropped, the `labels`."""

    def build_corrected(self, rows: Ints, labels: Floats, dropped: Ints = NO_ROWS) -> Any:
        rows = self._validate_rows(rows)
        is_kept = ~np.isin(rows, dropped)  # a null could change the dtype, even in a dropped row
        updates = self._build_updates(rows[is_kept], np.asarray(labels, float)[is_kept], dropped)
        return build_updated_table(self.raw_table, updates, dropped)

    def write_corrected(
        self, output_path: Path, rows: Ints, labels: Floats, reasons: Sequence[str], dropped: Ints = NO_ROWS
    ) -> pl.DataFrame:
        train = replace(
            self._raw_table, write_updated_copy=self.raw_table.write_updated_copy and self._write_copy
        )
        table = replace(self, inputs=replace(self.inputs, train=train))
        return Table.write_corrected(table, output_path, rows, labels, reasons, dropped)

    def _write_copy(self, output_path: Path, updates: Sequence[ColumnUpdate], dropped_rows: Ints) -> None:
        """Translate the update of the converted column into updates of `raw_table`, and write that."""
        (update,) = updates
        labels = self.schema.label_codec.encode(update.values)[1]
        raw_updates = self._build_updates(update.rows, labels, dropped_rows)
        assert self.raw_table.write_updated_copy
        self.raw_table.write_updated_copy(
            output_path, [replace(each, id_column=update.id_column) for each in raw_updates], dropped_rows
        )
