"""The label codecs of scanned columns: any number of classes, or dates as regression targets."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from duti.data.dataset import SECONDS_PER_DAY
from duti.data.labels.codec import NO_LABEL, LabelCodec, expand_codes, to_class_array
from duti.data.labels.matching import to_class_name
from duti.errors import DutiError
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.dates import DateFormat, has_date_dtype, infer_date_format
from duti.utils.parsing.numbers import NumberFormat, is_integral
from duti.utils.text import clean_text, factorize, quote_value, to_text

UNIT_NAMES = {SECONDS_PER_DAY: "days", 1: "seconds", 0.001: "milliseconds"}
ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z")


@dataclass(frozen=True, eq=False)
class ValueCodec(LabelCodec):
    """Has a class for each spelling in a column, since a rare spelling may be the error."""

    has_class_limit: ClassVar[bool] = False

    @classmethod
    def from_cells(cls, name: str, cells: pl.Series, missing_values: frozenset[str]) -> tuple[Self, Floats]:
        """Return the codec of `cells`, and their codes."""
        distinct, index = factorize(cells)
        texts = [clean_text(to_text(value)) for value in distinct]
        values = {text: to_class_name(value) for text, value in zip(texts, distinct, strict=True)}
        order = sorted(values.keys() - {"", *missing_values}, key=values.__getitem__)
        codes = {text: code for code, text in enumerate(order)}
        classes = to_class_array([values[text] for text in order])
        codec = cls(name, "classification", missing_values, classes=classes, codes=codes)
        return codec, expand_codes([codes.get(text, NO_LABEL) for text in texts], index)


@dataclass(frozen=True, eq=False)
class NumberCodec(LabelCodec):
    """Also reads the decisions that were stored while typing errors made its column one of classes."""

    def _parse_number(self, label: Any) -> float:
        try:
            return super()._parse_number(label)
        except DutiError:
            return math.nan


@dataclass(frozen=True)
class DateNumberFormat(NumberFormat):
    """Reads and writes a date as the number of `unit_seconds` since 1970."""

    formats: tuple[str, ...] = ()  # the column's own; dates are written in the first
    unit_seconds: float = SECONDS_PER_DAY

    def parse(self, cells: pl.Series) -> tuple[Floats, Ints]:
        seconds, unparsed_rows = DateFormat((*self.formats, *ISO_FORMATS)).parse(cells)
        return np.round(seconds * 1000) / (self.unit_seconds * 1000), unparsed_rows

    def format(self, values: Floats, column: pl.Series) -> list[str]:
        format_string = (*self.formats, ISO_FORMATS[self.unit_seconds <= 1])[0].replace("%#z", "%:z")
        return self.to_timestamps(values).dt.to_string(format_string).fill_null("").to_list()

    def to_timestamps(self, values: Floats) -> pl.Series:
        milliseconds = pl.Series(np.round(values) * round(self.unit_seconds * 1000), nan_to_null=True)
        return milliseconds.cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))


@dataclass(frozen=True, eq=False)
class DateCodec(LabelCodec):
    """Encodes dates in the largest of `UNIT_NAMES` in which all are whole numbers."""

    number_format: DateNumberFormat = DateNumberFormat()

    @classmethod
    def from_seconds(cls, name: str, seconds: Floats, date_format: DateFormat) -> tuple[Self, Floats]:
        """Return the codec of a column that parses as `seconds`, and its labels."""
        unit = next((unit for unit in (SECONDS_PER_DAY, 1) if is_integral(seconds / unit)), 0.001)
        number_format = DateNumberFormat(formats=date_format.formats, unit_seconds=unit)
        return cls(name, "regression", number_format=number_format), np.round(seconds / unit)

    @property
    def unit_name(self) -> str:
        return UNIT_NAMES[self.number_format.unit_seconds]

    @property
    def parameters(self) -> dict[str, Any]:
        return {"formats": list(self.number_format.formats), "unit_seconds": self.number_format.unit_seconds}

    def read_trusted_column(
        self, raw_table: RawTable, name: str, decimal: str | None, given: Floats, notes: list[str]
    ) -> tuple[LabelCodec, Floats]:
        formats = self.number_format.formats
        if inferred := infer_date_format(raw_table.get_column(name), DateFormat(formats).day_first):
            formats = (*inferred[0].formats, *formats)
        reader = replace(self, number_format=replace(self.number_format, formats=formats))
        return self, reader.read_column(raw_table, name, notes)[1]

    def to_stored_numbers(self, labels: Floats, cells: pl.Series) -> list[Any]:
        if not has_date_dtype(cells):
            return super().to_stored_numbers(labels, cells)
        return self.number_format.to_timestamps(labels).cast(cells.dtype).to_list()

    def _parse_number(self, label: Any) -> float:
        if isinstance(label, float | int | None):  # a stored verdict
            return math.nan if label is None else float(label)
        (value,), unparsed_rows = self.number_format.parse(pl.Series([to_text(label)]))
        if len(unparsed_rows):
            raise DutiError(
                f"{quote_value(label)} is not a date, which column {quote_value(self.name)} requires."
            )
        return float(value)
