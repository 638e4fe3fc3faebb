"""Arrow IPC streams, in which Hugging Face's `save_to_disk` stores a dataset's rows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from duti.io.class_labels import read_class_names
from duti.io.in_memory import from_arrow
from duti.io.raw_table import ColumnUpdate, RawTable
from duti.io.updates import apply_updates
from duti.utils.arrays import Ints

BATCH_ROWS = 1000  # as `save_to_disk` writes them


def read_arrow_stream(path: Path) -> RawTable:
    table = _read_table(path)
    return RawTable(
        path.name,
        from_arrow(table, path.name),
        class_names=read_class_names(table.schema),
        write_updated_copy=partial(_write_updated_copy, path),
        header=tuple(table.column_names),
    )


def _read_table(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def _write_updated_copy(
    path: Path, output_path: Path, updates: Sequence[ColumnUpdate], dropped_rows: Ints
) -> None:
    table = apply_updates(_read_table(path), updates, dropped_rows)
    with pa.ipc.new_stream(str(output_path), table.schema) as writer:
        writer.write_table(table, max_chunksize=BATCH_ROWS)
