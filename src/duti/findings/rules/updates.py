"""Selection of the key columns that identify a pattern's rows in SQL, and of their new labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.rules.storage import find_padded_names
from duti.io.formats.sql_text import EXACT_DIGITS
from duti.io.options import format_option
from duti.utils.arrays import Floats, Ints
from duti.utils.text import to_stripped_text

# Parsers and engines may differ in the last bit of a float that has more than EXACT_DIGITS digits, so such
# a column is compared to this many digits of its largest value.
COMPARED_DIGITS = 8
MAX_KEY_COLUMNS = 12
MAX_CANDIDATE_COLUMNS = 50
KEY_KINDS = ("number", "category", "text", "date")  # by how reliably a database stores them unchanged


@dataclass(frozen=True, eq=False)
class KeyColumn:
    """One column's cells in the pattern's rows."""

    name: str
    cells: pl.Series
    scale: float | None = None  # if set, `round(cell * scale)` is compared instead of the cell

    @property
    def comparison_values(self) -> pl.Series:
        if self.scale is None:
            return self.cells
        return (self.cells.cast(pl.Float64) * self.scale).round(mode="half_away_from_zero")


@dataclass(frozen=True, eq=False)
class RowUpdates:
    """A pattern's rows, identified by `keys`. For an update, the last key is the given label."""

    keys: tuple[KeyColumn, ...]
    new_labels: pl.Series | None = None  # None if the rows are only to be selected
    duplicate_counts: Ints | None = None  # the number of table rows that each entry stands for; None if all 1


def build_selection(table: Table, rows: Ints, is_complete: bool = True) -> RowUpdates:
    """Return the keys that identify `rows`.

    `is_complete` is False if `table` is only a part of the user's table, so that a key which is unique in it
    may not be unique in the whole.
    """
    keys = _choose_keys(table, rows, is_complete)
    if not keys:
        raise _build_ambiguity_error(table)
    return RowUpdates(tuple(_take_rows(key, rows) for key in keys))


def build_updates(table: Table, rows: Ints, labels: Floats, is_complete: bool = True) -> RowUpdates:
    """Return the keys of the `rows` whose encoded `labels` differ from the given ones, with the new labels.

    Labels are rounded as in the corrected table. Rows with equal keys become one entry, which is an error
    unless all of them get the same label. See `build_selection` for `is_complete`.
    """
    labels = table.round_for_output(rows, labels)
    is_changed = table.dataset.is_label_changed(labels, rows)
    rows, labels = rows[is_changed], labels[is_changed]
    label_key = _read_key(table, table.dataset.label_name)
    keys = [*_choose_keys(table, rows, is_complete), label_key]
    new_labels = _format_labels(table, labels, label_key.cells)
    if table.ids.name and not table.dataset.is_grouped:
        return RowUpdates(tuple(_take_rows(key, rows) for key in keys), new_labels)
    groups = _group_rows(keys)
    _, first, inverse, counts = np.unique(
        groups[rows], return_index=True, return_inverse=True, return_counts=True
    )
    is_uniform = new_labels.equals(new_labels.gather(first[inverse]))
    if not is_uniform or np.isin(groups, groups[rows]).sum() > len(rows):
        raise _build_ambiguity_error(table)
    distinct_keys = tuple(_take_rows(key, rows[first]) for key in keys)
    return RowUpdates(distinct_keys, new_labels.gather(first), counts if (counts > 1).any() else None)


def _build_ambiguity_error(table: Table) -> DutiError:
    return DutiError(
        f"SQL cannot identify this pattern's rows: {table.name} has no id column, and no other columns "
        f"distinguish them from the remaining rows. Add an id column and pass {format_option('id', 'id')}."
    )


def _choose_keys(table: Table, rows: Ints, is_complete: bool) -> list[KeyColumn]:
    """Return the id column, and as many feature columns as it takes to make each of `rows` unique."""
    raw_table, id_name = table.inputs.train, table.ids.name
    keys = [_read_key(table, id_name, is_id=True)] if id_name else []
    if id_name and table.ids.identifies_source_rows:
        return keys
    columns = [
        column
        for column in table.dataset.columns
        if column.kind in KEY_KINDS and column.name in raw_table.column_names and column.name != id_name
        if not raw_table.get_column(column.name).dtype.is_nested()
    ]
    if not id_name:  # otherwise keep the order, since for votes the annotator must come first
        columns.sort(
            key=lambda column: (
                raw_table.get_column(column.name).gather(rows).has_nulls(),
                KEY_KINDS.index(column.kind),
            )
        )
    groups = _group_rows(keys) if keys else np.zeros(table.dataset.row_count, int)
    for column in columns[:MAX_CANDIDATE_COLUMNS]:
        is_unique = is_complete and keys and (np.bincount(groups)[groups[rows]] == 1).all()
        if is_unique or len(keys) == MAX_KEY_COLUMNS:
            break
        key = _read_key(table, column.name)
        refined = _group_rows([KeyColumn("", pl.Series(groups)), key])
        if refined.max() > groups.max() or not is_complete:
            keys.append(key)
            groups = refined
    return keys


def _group_rows(keys: Sequence[KeyColumn]) -> Ints:
    """Return a dense index for each row, equal where all `keys` are."""
    groups = np.zeros(len(keys[0].cells), np.int64)
    for key in keys:
        ranks = key.comparison_values.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        groups = np.unique(groups * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    return groups


def _read_key(table: Table, name: str, is_id: bool = False) -> KeyColumn:
    """Return the cells as stored, except numbers such as "1,5", which a database holds as 1.5."""
    dataset, cells = table.dataset, table.inputs.train.get_column(name)
    header = find_padded_names(table.inputs.train).get(name, name)
    if cells.dtype.is_float():
        cells = cells.cast(pl.Float64).fill_nan(None)
    if is_id or cells.dtype.is_integer():
        return KeyColumn(header, cells)
    if name == dataset.label_name:
        numbers = dataset.given if dataset.task == "regression" else None
    else:
        numbers = next(
            (column.values for column in dataset.columns if (column.name, column.kind) == (name, "number")),
            None,
        )
    if numbers is None:
        return KeyColumn(header, cells)
    values = pl.Series(numbers[: dataset.row_count], nan_to_null=True)
    if cells.dtype == pl.String:
        is_plain = (to_stripped_text(cells).cast(pl.Float64, strict=False) == values).sum() == values.count()
        cells = cells.str.strip_chars().set(values.is_null(), None) if is_plain else values
    if values.round_sig_figs(EXACT_DIGITS).equals(values):
        return KeyColumn(header, cells)
    exponent = COMPARED_DIGITS - int(np.ceil(np.log10(np.nanmax(np.abs(values.to_numpy())))))
    return KeyColumn(header, cells, float(f"1e{exponent}"))


def _take_rows(key: KeyColumn, rows: Ints) -> KeyColumn:
    return KeyColumn(key.name, key.cells.gather(rows), key.scale)


def _format_labels(table: Table, labels: Floats, given_cells: pl.Series) -> pl.Series:
    """Return `labels` as the corrected table stores them, in the style of `given_cells`."""
    dataset = table.dataset
    if dataset.task == "classification":
        return pl.Series(dataset.decode_labels(labels).tolist(), strict=False)
    if given_cells.dtype == pl.String:
        return pl.Series(
            table.schema.label_codec.number_format.format(labels, given_cells), dtype=pl.String
        ).replace("", None)
    return pl.Series(labels, nan_to_null=True)
