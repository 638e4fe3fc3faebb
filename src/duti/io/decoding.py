"""The steps that every table goes through after it is read, whatever its source."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from duti.io import limits
from duti.io.class_labels import decode_class_labels
from duti.io.formats.label_studio import is_flat_export, unescape_cells
from duti.io.nested import flatten_table
from duti.io.raw_table import RawTable
from duti.utils.text import quote_value


def decode_table(raw_table: RawTable, label_names: Sequence[str]) -> RawTable:
    """Check the cells' sizes, flatten nested fields, and replace class codes with names, only once."""
    if raw_table.is_decoded:
        return raw_table
    _check_cell_sizes(raw_table)
    if is_flat_export(raw_table):  # its objects are answers, which `unwrap_answers` reads
        return replace(unescape_cells(raw_table), is_decoded=True)
    decoded = decode_class_labels(flatten_table(raw_table, label_names), raw_table.class_names)
    return replace(decoded, is_decoded=True)


def _check_cell_sizes(raw_table: RawTable) -> None:
    for cells in raw_table.frame:
        if cells.dtype == pl.String and cells.estimated_size() > limits.CELL_BYTES_LIMIT.maximum:
            byte_counts = raw_table.get_column(cells.name).str.len_bytes()
            row = byte_counts.arg_max() or 0
            subject = f"Column {quote_value(cells.name)} in {raw_table.format_location(row)}"
            limits.CELL_BYTES_LIMIT.check(byte_counts[row] or 0, subject)
