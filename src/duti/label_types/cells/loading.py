"""Loading of a table for a scan. Its columns are typed once, and any of them can then be the label."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl

from duti.data.columns.screening import has_value
from duti.data.columns.vectors import stack_rows
from duti.data.consistency import find_differing_rows
from duti.data.dataset import Column, TrustedRows
from duti.data.identity.fingerprints import mix_bits
from duti.data.inputs import TRAINING_TABLE_NAME, TRUSTED_TABLE_NAME, InputTables, choose_decimal_mark
from duti.data.labels.codec import LabelCodec
from duti.data.loading import read_trusted_values
from duti.data.table import Table, load_table
from duti.data.trusted import TrustedEntries
from duti.data.trusted_tables import is_table_list, join_trusted_tables
from duti.errors import DutiError
from duti.io.class_labels import decode_class_labels
from duti.io.options import format_option
from duti.io.raw_table import RawTable
from duti.io.readers import read_table
from duti.label_types.arguments import DebugArguments
from duti.label_types.cells.keys import CellRowKeys
from duti.label_types.cells.labels import ColumnLabels, LabelReader
from duti.utils.parsing.numbers import MIN_PARSED_FRACTION, is_number
from duti.utils.text import format_column_names, quote_value, sample_cells, to_stripped_text

PLACEHOLDER_LABEL = "(no label)"
MAX_DISTINCT_FRACTION = 0.5  # of a text column's cells; with more distinct values it is free text
MAX_MEAN_LENGTH = 300  # in characters; longer cells are free text even if they repeat, as passages do
# The verified rows differ from their training rows in at most this fraction of the cells in which unrelated
# rows do, unless the two tables were numbered separately.
MAX_MISMATCH_RATIO = 0.85
MIN_COMPARED_COLUMNS = 3  # fewer may all be wrong


@dataclass(frozen=True, eq=False)
class ScanTable:
    """A table with all of its columns as features, and its trusted rows."""

    base: Table  # with a placeholder label; its columns cover the outside trusted rows too
    reader: LabelReader
    notes: tuple[str, ...]

    @cached_property
    def column_names(self) -> list[str]:
        """The names of the columns that are scanned, in the table's order."""
        names = {column.name for column in self.base.dataset.columns if self._is_scanned(column)}
        return [name for name in self.reader.train.column_names if name in names]

    def _is_scanned(self, column: Column) -> bool:
        if not column.predictive or column.name == self.base.ids.name or column.kind == "vector":
            return False
        cells = self.reader.train.get_column(column.name)
        return not (cells.dtype.is_nested() or self.is_free_text(column)) and bool(has_value(column).any())

    def is_free_text(self, column: Column) -> bool:
        """Return whether `column` has long or mostly distinct texts, among which no spelling is the norm."""
        if column.kind not in ("text", "category"):
            return False
        cells = to_stripped_text(self.reader.train.get_column(column.name))
        sample = sample_cells(cells)
        if sum(map(len, sample)) > MAX_MEAN_LENGTH * len(sample):
            return True
        if column.kind == "category" or cells.n_unique() <= MAX_DISTINCT_FRACTION * cells.count():
            return False
        return sum(map(is_number, sample)) < MIN_PARSED_FRACTION * len(sample)  # else numbers in mixed units

    def build_table(self, name: str) -> tuple[Table, ColumnLabels]:
        """Return the table whose label is the column `name`, and the labels that it was built from."""
        base, entries, train = self.base, self.reader.entries, self.reader.train
        if (name := train.require_column(name, "to check")) not in self.column_names:
            raise DutiError(
                f"Column {quote_value(name)} is not scanned. "
                f"Choose among the {format_column_names(self.column_names)}."
            )
        index, notes = [column.name for column in base.dataset.columns].index(name), list[str]()
        labels = self.reader.read_labels(base.schema.columns[index], base.dataset.columns[index], notes)
        codes, is_wrong = labels.trusted.codes, labels.trusted.is_wrong
        keep = entries.select_usable(codes, is_wrong, np.zeros(len(codes), bool), notes)
        columns = base.dataset.columns[:index] + base.dataset.columns[index + 1 :]
        if not (is_kept := keep[entries.rows < 0]).all():
            rows = np.flatnonzero(np.r_[np.ones(train.row_count, bool), is_kept])
            columns = tuple(column.take(rows) for column in columns)
        dataset = replace(
            base.dataset,
            task=labels.codec.task,
            label_name=name,
            columns=columns,
            given=labels.given,
            classes=labels.codec.classes,
            trusted=entries.to_trusted_rows(keep, codes, train.row_count) if keep.any() else TrustedRows(),
            notes=tuple(notes),
            checks_blanks=True,
        )
        key_fields = {field.name: getattr(base.row_keys, field.name) for field in fields(base.row_keys)}
        other_names = tuple(each for each in base.row_keys.columns if each != name)
        key_fields |= {
            "raw_table": train,
            "label_column": name,
            "columns": other_names,
            "_fingerprint_cache": {},
        }
        column_types = base.schema.columns[:index] + base.schema.columns[index + 1 :]
        table = replace(
            base,
            dataset=dataset,
            schema=replace(base.schema, label_codec=labels.codec, columns=column_types),
            row_keys=CellRowKeys(**key_fields),
            inputs=InputTables(train, name, entries.raw_table, name),
            alarms=labels.trusted.alarms,
            label_type_name="cells",
        )
        return table, labels


def load_scan_table(arguments: DebugArguments) -> ScanTable:
    """Read and type the training and trusted tables of `arguments`, whose label is not used."""
    options, id_names = arguments.options, [str(arguments.id)] if arguments.id is not None else []
    train = read_table(arguments.train, id_names, options, TRAINING_TABLE_NAME)
    # No column is a copy of a pseudorandom label, so none is left out as one.
    placeholder = pl.Series(
        PLACEHOLDER_LABEL, mix_bits(np.arange(train.row_count, dtype=np.uint64)) / 2.0**64
    )
    labeled = replace(train, frame=train.frame.with_columns(placeholder))
    codec = LabelCodec(PLACEHOLDER_LABEL, "regression")
    base = load_table(labeled, PLACEHOLDER_LABEL, label_codec=codec, **arguments.table_keywords)

    parts = [
        decode_class_labels(
            read_table(each, id_names, options.to_trusted_options(), TRUSTED_TABLE_NAME),
            train.class_names,
        )
        for each in (arguments.trusted if is_table_list(arguments.trusted) else [arguments.trusted])
        if each is not None
    ]
    trusted = RawTable(TRUSTED_TABLE_NAME, pl.DataFrame())
    if parts:
        trusted = join_trusted_tables(parts, train, PLACEHOLDER_LABEL, base.ids.name, options.decimal)
    file_stamps = {part.path: part.file_stamp for part in parts if part.path}
    notes = [*base.dataset.notes, *trusted.notes]
    options = replace(options, decimal=choose_decimal_mark(trusted, train, options), new_labels=())
    ids = base.ids if trusted.row_count else replace(base.ids, name=None)
    entries = TrustedEntries.from_raw_table(trusted, train, ids, options.decimal, notes)
    columns, is_outside = base.dataset.columns, entries.rows < 0
    pairs = [
        (column, column_type.build_column(read_trusted_values(column_type, trusted, options, [])))
        for column, column_type in zip(columns, base.schema.columns, strict=True)
    ]
    if is_outside.any():
        entries.check_features(np.flatnonzero(is_outside), pairs, train, notes)
        columns = tuple(
            replace(old, values=stack_rows(old.values, new.values[is_outside])) for old, new in pairs
        )
    _check_numbering(entries, pairs, train)

    base = replace(
        base, dataset=replace(base.dataset, columns=columns), file_stamps=base.file_stamps | file_stamps
    )
    table = ScanTable(base, LabelReader(train, entries, options, columns), ())
    if len(columns) < 2 or not table.column_names:
        raise DutiError(
            f"A scan needs two usable columns in {train.name}, and one of numbers, dates or repeated values."
        )
    if trusted.row_count and not any(map(trusted.find_column, table.column_names)):
        raise DutiError(
            f"{trusted.name} has none of the {format_column_names(table.column_names)}. "
            "Add their true values."
        )
    if text_names := [
        each.name for each in columns if each.name not in table.column_names and table.is_free_text(each)
    ]:
        notes.append(f"Did not check {format_column_names(text_names)}: free text serves only as a feature.")
    return replace(table, notes=tuple(notes))


def _check_numbering(entries: TrustedEntries, pairs: list[tuple[Column, Column]], train: RawTable) -> None:
    """Raise `DutiError` if the verified rows are no more like their training rows than unrelated rows are."""
    verified = np.flatnonzero(entries.rows >= 0)
    pairs = [
        (old, new.take(verified)) for old, new in pairs if old.predictive and has_value(new)[verified].any()
    ]
    if len(pairs) < MIN_COMPARED_COLUMNS:
        return
    rows = entries.rows[verified]
    own_count, unrelated_count = (
        sum(int(find_differing_rows(new, old, compared).sum()) for old, new in pairs)
        for compared in (rows, (rows + train.row_count // 3 + 1) % train.row_count)
    )
    if own_count > max(MAX_MISMATCH_RATIO * unrelated_count, 2 * MIN_COMPARED_COLUMNS):
        raise DutiError(
            f"The rows of {entries.raw_table.name} differ from the training rows with their ids in nearly "
            "every column. If the two tables were numbered separately, remove the id column from it; if "
            f"another column identifies the rows, pass {format_option('id', 'NAME')}."
        )
