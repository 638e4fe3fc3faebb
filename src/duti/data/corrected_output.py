"""Construction of the corrected table or file, and of its change log.

`rows` are the positions of the changed rows, `labels` are their new labels, encoded like `Dataset.given`, and
`dropped` are the positions of the rows to delete.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.data.dataset import Dataset
from duti.data.labels.codec import LabelCodec
from duti.data.labels.plausibility import check_trusted_unit
from duti.errors import DutiError
from duti.io.formats.text_files import is_gzipped
from duti.io.paths import get_file_stamp
from duti.io.raw_table import ColumnUpdate, RawTable, TableWriter
from duti.io.series import to_series
from duti.io.updates import build_updated_table
from duti.utils.arrays import Floats, Ints
from duti.utils.files import check_no_overwrite
from duti.utils.text import to_stripped_text, to_text

MAX_DECIMALS = 9  # labels with more decimals count as unrounded, so new labels are not rounded either


def build_column_update(
    raw_table: RawTable, codec: LabelCodec, dataset: Dataset, rows: Ints, labels: Floats, dropped: Ints
) -> ColumnUpdate:
    """Return the update of the label column. Raise DutiError if it uses an undeclared class."""
    is_kept = ~np.isin(rows, dropped)  # a null may change the column's dtype, even in a dropped row
    codec.check_declared(labels[is_kept])
    values = _to_cell_values(raw_table, codec, dataset, labels[is_kept])
    return ColumnUpdate(raw_table.column_names.index(codec.name), rows[is_kept], values)


def build_corrected_table(
    raw_table: RawTable, codec: LabelCodec, dataset: Dataset, rows: Ints, labels: Floats, dropped: Ints
) -> Any:
    """Return a corrected copy of the input object, or a polars DataFrame if the input was a file."""
    update = build_column_update(raw_table, codec, dataset, rows, labels, dropped)
    return build_updated_table(raw_table, [update], dropped)


def _to_cell_values(raw_table: RawTable, codec: LabelCodec, dataset: Dataset, labels: Floats) -> list[Any]:
    """Convert encoded `labels` to values of the label column's dtype, with None for a missing label."""
    values, dtype = _decode_labels(raw_table, codec, dataset, labels), raw_table.frame.schema[codec.name]
    if not isinstance(dtype, pl.Duration | pl.Time):
        return values
    durations = [timedelta(seconds=value) if isinstance(value, int | float) else value for value in values]
    if dtype == pl.Duration:
        return durations
    return [
        (datetime.min + value % timedelta(days=1)).time() if isinstance(value, timedelta) else value
        for value in durations
    ]


def _decode_labels(raw_table: RawTable, codec: LabelCodec, dataset: Dataset, labels: Floats) -> list[Any]:
    """Convert encoded `labels` to the form of `RawTable.get_column`, in which times are seconds."""
    if codec.task == "classification":
        return dataset.decode_labels(labels).tolist()
    return codec.to_stored_numbers(labels, raw_table.get_column(codec.name))


def write_corrected_file(
    raw_table: RawTable,
    codec: LabelCodec,
    dataset: Dataset,
    input_paths: Iterable[Path],
    output_path: Path,
    rows: Ints,
    labels: Floats,
    reasons: Sequence[str],
    dropped: Ints,
    id_column: str | None = None,
) -> pl.DataFrame:
    """Write the corrected table, or its partition `raw_table`, to the draft `output_path`. Return its log.

    `reasons` has the log's explanation for each of `rows`. No file in `input_paths` is overwritten.
    """
    write_copy = require_writer(raw_table, input_paths, output_path)
    update, change_log = build_update_and_log(raw_table, codec, dataset, rows, labels, reasons, dropped)
    if not (
        raw_table.source and raw_table.source.is_partitioned
    ):  # otherwise the check has tested its sample
        check_trusted_unit(dataset, np.union1d(update.rows, dropped))
    write_copy(output_path, [replace(update, id_column=id_column)], dropped)
    return change_log


def require_writer(raw_table: RawTable, input_paths: Iterable[Path], output_path: Path) -> TableWriter:
    """Return the function that writes an updated copy. Raise DutiError unless it may write `output_path`."""
    if not (raw_table.source and raw_table.write_updated_copy):
        raise DutiError(
            f"Cannot write a corrected file, since {raw_table.name} was not read from one. "
            "Save the result of `corrected()` instead."
        )
    for path in input_paths:
        check_no_overwrite([output_path], [path], f"the input {path.name}")
    raw_table.source.validate_destination(output_path)
    if raw_table.path and get_file_stamp(raw_table.path) != raw_table.file_stamp:
        raise DutiError(f"{raw_table.name} has changed since it was read. Check it again, then apply.")
    return raw_table.write_updated_copy


def build_update_and_log(
    raw_table: RawTable,
    codec: LabelCodec,
    dataset: Dataset,
    rows: Ints,
    labels: Floats,
    reasons: Sequence[str],
    dropped: Ints,
) -> tuple[ColumnUpdate, pl.DataFrame]:
    """Return the column update and the change log, without the changes that rounding cancels."""
    labels = round_suggestions(dataset, rows, labels)
    is_changed = dataset.is_label_changed(labels, rows) | np.isin(rows, np.r_[dropped, dataset.excluded])
    rows, labels = rows[is_changed], labels[is_changed]
    new_values = _decode_labels(raw_table, codec, dataset, labels)
    log_columns = {
        "id": to_series(dataset.ids[rows]),
        "given_label": to_stripped_text(raw_table.get_column(codec.name).gather(rows)),
        "new_label": pl.Series([to_text(value) or None for value in new_values], dtype=pl.String),
        "why": pl.Series(list(reasons), dtype=pl.String).filter(is_changed),
    }
    return build_column_update(raw_table, codec, dataset, rows, labels, dropped), pl.DataFrame(log_columns)


def get_change_log_path(output_path: Path) -> Path:
    """Return the path of the change log that accompanies the corrected file `output_path`."""
    uncompressed_path = output_path.with_suffix("") if is_gzipped(output_path) else output_path
    return uncompressed_path.with_name(f"{uncompressed_path.stem}.changes.csv")


def count_label_decimals(dataset: Dataset) -> int | None:
    """Return the number of decimals of the given labels, or None if they are unrounded."""
    given = dataset.given[~np.isnan(dataset.given)]
    with np.errstate(over="ignore"):
        return next((count for count in range(MAX_DECIMALS + 1) if (given.round(count) == given).all()), None)


def round_suggestions(dataset: Dataset, rows: Ints, labels: Floats) -> Floats:
    """Round `labels` to the decimals of the given labels, except where they are verified labels."""
    decimals = count_label_decimals(dataset)
    if decimals is None:
        return labels
    verified_labels = np.full(dataset.row_count, np.nan)
    verified_labels.put(*dataset.verified)
    return np.where(labels == verified_labels[rows], labels, labels.round(decimals) + 0.0)
