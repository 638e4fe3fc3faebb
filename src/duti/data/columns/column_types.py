"""Inference of a feature column's type, and parsing of its cells into arrays."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.columns import vectors
from duti.data.columns.categories import encode_levels, find_levels, find_spellings
from duti.data.dataset import Column, ColumnKind
from duti.data.features.vocabulary import estimate_word_count
from duti.errors import DutiError
from duti.io.options import ReadOptions, format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.dates import DateFormat, infer_date_format
from duti.utils.parsing.numbers import NumberFormat, has_leading_zeros, is_mostly_parsed
from duti.utils.text import (
    format_count,
    format_list,
    is_nearly_unique,
    normalize_text,
    quote_value,
    sample_cells,
    to_stripped_text,
    to_text,
)

MIN_SENTENCE_WORDS = 3  # mean words per cell from which a column is text, unless it has few distinct values
MIN_PHRASE_WORDS = 1.5  # the threshold if most cells are distinct, such as titles or names
MAX_PHRASE_LEVELS = 50  # so few values, each used twice on average, are a category regardless of length
MAX_GRADE_LEVELS = 12  # so few distinct numbers, mixed with text such as "5+", are a category


@dataclass(frozen=True, eq=False)
class ColumnType:
    """The inferred type of a column, with what is needed to parse more rows consistently."""

    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()
    predictive: bool = True
    number_format: NumberFormat = field(default_factory=NumberFormat)
    date_format: DateFormat = field(default_factory=DateFormat)
    fill_vector: Floats = field(default_factory=lambda: np.zeros(0))  # replaces a vector's missing values
    spellings: dict[int, tuple[Any, ...]] = field(default_factory=dict)

    def build_column(self, values: Any) -> Column:
        return Column(self.name, self.kind, values, self.levels, self.predictive, self.spellings)

    def read_values(self, raw_table: RawTable, name: str, notes: list[str]) -> Any:
        """Parse column `name` of `raw_table` as `Column.values`. Invalid cells become missing."""
        if self.kind == "vector":
            return self._read_vectors(raw_table, name, notes)
        cells = raw_table.get_column(name)
        if self.kind == "text":
            return _to_text_array(cells)
        if self.kind == "category":
            codes, unseen_rows = encode_levels(cells, self.levels)
            _add_unparsed_note(raw_table, name, unseen_rows, "not among the training rows' values", notes)
            return codes
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            cells = to_stripped_text(cells)
        values, unparsed_rows = (self.date_format if self.kind == "date" else self.number_format).parse(cells)
        if (is_infinite := np.isinf(values)).any():
            _add_unparsed_note(raw_table, name, np.flatnonzero(is_infinite), "infinite", notes)
            values = np.where(is_infinite, np.nan, values)
        _add_unparsed_note(raw_table, name, unparsed_rows, f"not a {self.kind}", notes)
        return values

    def build_missing_values(self, row_count: int) -> Any:
        """Return `row_count` missing values, for a table that lacks this column."""
        if self.kind == "vector":
            return np.tile(self.fill_vector, (row_count, 1))
        if self.kind == "text":
            return np.full(row_count, "", object)
        return np.full(row_count, -1, np.int32) if self.kind == "category" else np.full(row_count, np.nan)

    def with_formats_from(
        self, raw_table: RawTable, name: str, options: ReadOptions, notes: list[str]
    ) -> "ColumnType":
        """Return this type with the number or date format that column `name` has in `raw_table`."""
        if self.kind == "number" and (number_format := _infer_number_format(raw_table, name, options, notes)):
            check_units(self.number_format, number_format, name, raw_table)
            return self if number_format == self.number_format else replace(self, number_format=number_format)
        if self.kind == "date":
            day_first = (
                options.day_first if self.date_format.day_first is None else self.date_format.day_first
            )
            if date_format := _infer_date_format(raw_table, name, day_first):
                return replace(self, date_format=date_format)
        return self

    def _read_vectors(self, raw_table: RawTable, name: str, notes: list[str]) -> Any:
        """Return column `name` as a finite matrix. Raise DutiError if its width differs from training."""
        if name in raw_table.vectors:
            matrix = vectors.to_vector_matrix(raw_table.vectors[name], raw_table.name)
        elif not (cells := raw_table.get_column(name)).count():
            return self.build_missing_values(len(cells))
        else:
            matrix = vectors.parse_list_column(cells)
        if matrix is None or matrix.shape[1] != len(self.fill_vector):
            raise DutiError(
                f"Column {quote_value(name)} of {raw_table.name} does not contain vectors of "
                f"{len(self.fill_vector):,} numbers, as the training rows do. Compute all vectors with the "
                "same model."
            )
        matrix, replaced_count = vectors.fill_non_finite(matrix, self.fill_vector)
        if replaced_count:
            notes.append(
                f"Filled in {format_count(replaced_count, 'missing or infinite value')} among the vectors "
                f"{quote_value(name)} of {raw_table.name}."
            )
        return matrix


def infer_column(
    raw_table: RawTable, name: str, options: ReadOptions, notes: list[str]
) -> tuple[ColumnType, Any] | None:
    """Return the type and values of training column `name`, or None if its dtype is unsupported."""
    if name in raw_table.vectors:
        return _read_as_vectors(
            raw_table, name, vectors.to_vector_matrix(raw_table.vectors[name], raw_table.name), notes
        )
    cells = raw_table.get_column(name)
    if cells.dtype.is_numeric():
        column_type = ColumnType(name, "number")
        return column_type, column_type.read_values(raw_table, name, notes)
    if (matrix := vectors.parse_list_column(cells)) is not None:
        return _read_as_vectors(raw_table, name, matrix, notes)
    if cells.dtype == pl.List(pl.String):
        return read_as_text(raw_table, name)
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        return None
    return _infer_number_or_date(raw_table, name, options, notes) or _infer_text_or_category(
        raw_table, name, notes
    )


def is_date_column(raw_table: RawTable, name: str, options: ReadOptions) -> bool:
    """Return whether column `name` unambiguously holds dates: not numbers, and with a known field order."""
    with suppress(DutiError):
        if (cells := raw_table.get_column(name)).dtype.is_temporal() or cells.dtype == pl.String:
            head = replace(raw_table, frame=raw_table.frame.head(1000))
            inferred = _infer_date_format(head, name, options.day_first) and _infer_number_or_date(
                raw_table, name, options, []
            )
            return bool(inferred and inferred[0].kind == "date")
    return False


def read_as_text(raw_table: RawTable, name: str) -> tuple[ColumnType, Any]:
    """Return the type and values of column `name` as free text."""
    return ColumnType(name, "text"), _to_text_array(raw_table.get_column(name))


def check_units(training: NumberFormat, trusted: NumberFormat, name: str, raw_table: RawTable) -> None:
    """Raise DutiError if the `training` and `trusted` formats have different units."""
    if training.unit and trusted.unit and normalize_text(training.unit) != normalize_text(trusted.unit):
        raise DutiError(
            f"Column {quote_value(name)} is in {trusted.unit} in {raw_table.name}, and in {training.unit} in "
            "the training rows. Write both in the same unit."
        )


def format_decimal_note(cell: str, number_format: NumberFormat, name: str, raw_table: RawTable) -> str:
    """Return a note on how an ambiguous number such as 1,234 was parsed."""
    return (
        f"Read {quote_value(cell)} in column {quote_value(name)} of {raw_table.name} as "
        f"{to_text(number_format.parse(pl.Series([cell]))[0][0])}. "
        f"If that is wrong, pass {format_option('decimal', ',.'.replace(number_format.decimal, ''))}."
    )


def _read_as_vectors(raw_table: RawTable, name: str, matrix: Any, notes: list[str]) -> tuple[ColumnType, Any]:
    column_type = ColumnType(name, "vector", fill_vector=vectors.compute_fill_vector(matrix))
    return column_type, column_type.read_values(replace(raw_table, vectors={name: matrix}), name, notes)


def _infer_number_or_date(
    raw_table: RawTable, name: str, options: ReadOptions, notes: list[str]
) -> tuple[ColumnType, Any] | None:
    """Return the type and values of column `name` if nearly all cells are numbers or dates, else None."""
    cells = raw_table.get_column(name)
    pending_notes: list[str] = []
    if number_format := _infer_number_format(raw_table, name, options, pending_notes):
        column_type = ColumnType(name, "number", number_format=number_format)
    elif date_format := _infer_date_format(raw_table, name, options.day_first):
        column_type = ColumnType(name, "date", date_format=date_format)
    else:
        return None
    values = column_type.read_values(raw_table, name, pending_notes)
    # Codes such as 007 are categories, unless they are unique, like zero-padded row numbers.
    if number_format and has_leading_zeros(cells) and not is_nearly_unique(cells.n_unique(), len(cells)):
        return None
    if np.isnan(values).sum() > cells.null_count():
        unparsed_rows = (number_format or column_type.date_format).parse(cells)[1]
        is_grade = (
            number_format
            and len(unparsed_rows) > 1
            and cells.n_unique() <= min(MAX_GRADE_LEVELS, len(cells) / 2)
        )
        if is_grade or not is_mostly_parsed(cells, values, unparsed_rows):
            return None
    notes += pending_notes
    return column_type, values


def _infer_number_format(
    raw_table: RawTable, name: str, options: ReadOptions, notes: list[str]
) -> NumberFormat | None:
    """Return the number format of column `name`, or None. An ambiguous decimal mark adds a note."""
    if not (inferred := raw_table.infer_number_format(raw_table.get_column(name), options.decimal)):
        return None
    number_format, ambiguous_cell = inferred
    if ambiguous_cell:
        notes.append(format_decimal_note(ambiguous_cell, number_format, name, raw_table))
    return number_format


def _infer_date_format(raw_table: RawTable, name: str, day_first: bool | None) -> DateFormat | None:
    """Return the date format of column `name`, or None. Raise DutiError if day and month are ambiguous."""
    if not (inferred := infer_date_format(raw_table.get_column(name), day_first)):
        return None
    date_format, ambiguous_cell = inferred
    if ambiguous_cell:
        raise DutiError(
            f"{quote_value(ambiguous_cell)} in column {quote_value(name)} of {raw_table.name} could have the "
            f"day or the month first. Pass {format_option('day_first', True)} or "
            f"{format_option('day_first', False)}."
        )
    return date_format


def _infer_text_or_category(raw_table: RawTable, name: str, notes: list[str]) -> tuple[ColumnType, Any]:
    """Return the type and values of column `name`: text if it has long, varied cells, else a category."""
    cells = raw_table.get_column(name)
    sample = sample_cells(cells) if cells.dtype == pl.String else []
    mean_word_count = estimate_word_count(sample) / max(len(sample), 1)
    if mean_word_count >= MIN_PHRASE_WORDS:
        distinct_count = cells.n_unique()
        if distinct_count > cells.count() / 2 or (
            mean_word_count >= MIN_SENTENCE_WORDS and distinct_count > MAX_PHRASE_LEVELS
        ):
            return read_as_text(raw_table, name)
    levels, codes, typos = find_levels(cells)
    if typos:
        merged = format_list(f"{quote_value(typo)} as {quote_value(level)}" for typo, level in typos.items())
        notes.append(f"In column {quote_value(name)}, read {merged}.")
    return ColumnType(name, "category", levels, spellings=find_spellings(cells, levels, codes)), codes


def _to_text_array(cells: pl.Series) -> Any:
    if cells.dtype == pl.List(pl.String):
        cells = cells.list.join(" ")
    return to_stripped_text(cells).fill_null("").str.normalize("NFKC").to_numpy()


def _add_unparsed_note(raw_table: RawTable, name: str, rows: Ints, problem: str, notes: list[str]) -> None:
    if len(rows):
        notes.append(
            f"Treated {format_count(len(rows), 'cell')} of column {quote_value(name)} as missing: "
            f"{quote_value(raw_table.get_column(name)[int(rows[0])])} in "
            f"{raw_table.format_location(rows[0])} is {problem}."
        )
