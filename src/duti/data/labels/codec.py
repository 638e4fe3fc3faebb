"""Encoding of labels from any table or user input, consistently with the training labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from duti.data.columns.column_types import check_units
from duti.data.dataset import Task
from duti.data.labels.matching import ClassMatcher, cast_new_class, parse_plain_number
from duti.data.labels.plausibility import LABEL_RELATIVE_TOLERANCE
from duti.errors import DutiError
from duti.io import limits
from duti.io.class_labels import restore_class_codes
from duti.io.options import format_option
from duti.io.raw_table import RawTable
from duti.utils.arrays import Floats, Ints
from duti.utils.parsing.numbers import NumberFormat, infer_number_format, is_integral
from duti.utils.text import (
    clean_text,
    factorize,
    format_count,
    format_list,
    quote_value,
    to_stripped_text,
    to_text,
)

NO_LABEL = -1
TAG_SEPARATORS = "|;,"

StoredLabel = str | float | None  # a class name or a number, as codes are not stable; None if unknown


@dataclass(frozen=True, eq=False)
class LabelCodec:
    """Encodes labels as float64: a regression target or an index into `classes`, and NaN if missing.

    A codec is immutable. Methods that may meet a new class return an extended codec with the codes.
    """

    # Whether an unknown name in the trusted rows can be tested for being a class that the table lacks.
    can_infer_new_classes: ClassVar[bool] = True
    has_shared_classes: ClassVar[bool] = True  # false if a label is particular to its row
    has_class_limit: ClassVar[bool] = True
    empty_label: ClassVar[str | None] = None  # the class of an empty collection, if a label is one
    vocabulary_name: ClassVar[str] = "classes"  # the plural noun for the members of `vocabulary`

    name: str
    task: Task
    missing_values: frozenset[str] = frozenset()  # spellings that mean no label
    number_format: NumberFormat = field(default_factory=NumberFormat)
    classes: NDArray[Any] = field(default_factory=lambda: np.zeros(0))
    codes: Mapping[str, int] = field(default_factory=dict)  # the code of each cleaned spelling seen so far
    match_case: bool = False
    median_magnitude: float = math.nan  # the median absolute value of the nonzero regression targets
    undeclared_classes: tuple[str, ...] = ()  # only in trusted rows; they may be suggested but not written

    @property
    def vocabulary(self) -> list[Any]:
        """The names that a trusted label may use without being declared in `new_labels`."""
        return list(self.classes.tolist())

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that a subclass adds, as JSON data for `LabelType.restore_codec`."""
        return {}

    def split_label(self, value: Any) -> list[Any]:
        """Return the names that one cell uses."""
        return [value]

    def extend_vocabulary(self, names: Sequence[Any]) -> "LabelCodec":
        """Return this codec with `names` appended to its `vocabulary`."""
        return self.encode(names)[0]

    def abbreviate_change(self, given: str, other: str) -> tuple[str, str]:
        """Return the texts that show how a row's `other` label differs from its `given` one."""
        return given, other

    def check_declared(self, labels: Floats) -> None:
        """Raise DutiError if the encoded `labels`, which are about to be written, use an undeclared class."""
        for name, code in zip(self.undeclared_classes, self.encode(self.undeclared_classes)[1], strict=True):
            if (labels == code).any():
                raise DutiError(
                    f"The corrections use the label {quote_value(name)}, which only trusted rows have. Check "
                    f"the table again with {format_option('new_labels', [name])} if it is a class, or else "
                    "correct those rows."
                )

    def read_column(self, raw_table: RawTable, name: str, notes: list[str]) -> tuple["LabelCodec", Floats]:
        """Return this codec with any new classes appended, and the encoded column `name`."""
        has_numeric_classes = len(self.classes) and self.classes.dtype != object  # an earlier release's cache
        if self.task == "regression" or has_numeric_classes:
            raw_table = restore_class_codes(raw_table, name)
        cells = raw_table.get_column(name)
        if self.task == "regression":
            return self, self._parse_numbers(raw_table, cells, notes)
        distinct, index = factorize(cells)
        extended, codes = self._match_classes(distinct)
        respellings = [
            f"{quote_value(value)} as {quote_value(extended.classes[code])}"
            for value, code in zip(distinct, codes, strict=True)
            if code != NO_LABEL and clean_text(to_text(value)) != clean_text(to_text(extended.classes[code]))
        ]
        if respellings:
            notes.append(f"In {raw_table.name}, read the label {format_list(respellings)}.")
        if new_classes := extended.classes[len(self.classes) :].tolist():
            notes.append(
                f"Added {format_list(map(quote_value, new_classes))} to the classes, from {raw_table.name}."
            )
        return extended, expand_codes(codes, index)

    def read_trusted_column(
        self, raw_table: RawTable, name: str, decimal: str | None, given: Floats, notes: list[str]
    ) -> tuple["LabelCodec", Floats]:
        """Call `read_column` on a trusted table, which may have a different number format.

        `given` has the training label of each row of `raw_table`, and NaN for an outside row.
        """
        if self.task != "regression" or not (
            inferred := raw_table.infer_number_format(raw_table.get_column(name), decimal)
        ):
            return self.read_column(raw_table, name, notes)
        number_format, ambiguous_cell = inferred
        reject_ambiguous_decimal(ambiguous_cell, name, raw_table)
        check_units(self.number_format, number_format, name, raw_table)
        numbers = replace(self, number_format=number_format).read_column(raw_table, name, notes)[1]
        if {number_format.unit, self.number_format.unit} != {"", "%"}:
            return self, numbers
        # Only one table uses %. In the other, 35.3% may be 35.3 or, as spreadsheets store it, 0.353.
        # Choose by magnitude, and fail if the verified rows agree better with the alternative.
        exponent = -2 if number_format.unit else 2
        scaled = np.array([float(Decimal(repr(number)).scaleb(exponent)) for number in numbers.tolist()])
        should_rescale = (
            math.log10(self.median_magnitude / compute_median_magnitude(numbers)) / exponent > 0.5
        )
        chosen, alternative = (scaled, numbers) if should_rescale else (numbers, scaled)
        if (
            np.isclose(alternative, given, LABEL_RELATIVE_TOLERANCE, 0).sum()
            > np.isclose(chosen, given, LABEL_RELATIVE_TOLERANCE, 0).sum()
        ):
            raise DutiError(
                f"Only one of {raw_table.name} and the training table writes its labels with %, and it is "
                "unclear whether 1% is 1 or 0.01 in the other. Write both in the same way."
            )
        if should_rescale:
            notes.append(
                f"Took 1% to be 0.01, to match the labels of {raw_table.name} with the training ones."
            )
        return self, chosen

    def encode(self, labels: Sequence[Any]) -> tuple["LabelCodec", Floats]:
        """Return this codec with any new classes appended, and the codes of the user-entered `labels`."""
        values = [label.item() if isinstance(label, np.generic) else label for label in labels]
        if self.task == "regression":
            return self, np.array([self._parse_number(value) for value in values], float)
        extended, codes = self._match_classes(values)
        return extended, expand_codes(codes, np.arange(len(values)))

    def to_stored_numbers(self, labels: Floats, cells: pl.Series) -> list[Any]:
        """Convert regression `labels` to values like the column's `cells`, with None for a missing label."""
        if cells.dtype == pl.String:
            return [text or None for text in self.number_format.format(labels, cells)]
        is_integer = cells.dtype.is_integer() and is_integral(labels)
        return [None if np.isnan(value) else int(value) if is_integer else value for value in labels.tolist()]

    def _parse_number(self, label: Any) -> float:
        """Parse one user-entered regression target. Return NaN if it is missing."""
        text = to_text(label).strip()
        if not text or text in self.missing_values:
            return math.nan
        if (value := parse_plain_number(text)) is None:
            cell = pl.Series([text])
            inferred = infer_number_format(cell, self.number_format.decimal)
            number_format = inferred[0] if inferred else self.number_format
            value = (
                number_format.parse(cell)[0][0]
                if number_format.unit in ("", self.number_format.unit)
                else math.nan
            )
        if not math.isfinite(value):
            unit = f" in {self.number_format.unit}" if self.number_format.unit else ""
            raise DutiError(
                f"{quote_value(text)} is not a number{unit}, which column {quote_value(self.name)} requires."
            )
        return value

    def _parse_numbers(self, raw_table: RawTable, cells: pl.Series, notes: list[str]) -> Floats:
        """Parse a column of regression targets. Infinite values become NaN; other text raises DutiError."""
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.String)):
            cells = to_stripped_text(cells)
        values, unparsed_rows = self.number_format.parse(mask_missing(cells, self.missing_values))
        if len(unparsed_rows):
            first_unparsed = to_text(cells[int(unparsed_rows[0])]).strip()
            raise DutiError(
                f"The label {quote_value(first_unparsed)} in {raw_table.format_location(unparsed_rows[0])} "
                "is not a number like the "
                f"others{f', nor are {len(unparsed_rows) - 1:,} more' if len(unparsed_rows) > 1 else ''}. "
                f"Correct it, or pass {format_option('missing', [first_unparsed[:40]])} if it means no "
                f"label, or {format_option('task', 'classification')}."
            )
        if (is_infinite := np.isinf(values)).any():
            notes.append(
                f"Treated {format_count(is_infinite.sum(), 'infinite label')} as missing, "
                f"the first in {raw_table.format_location(int(is_infinite.argmax()))}."
            )
        return np.where(is_infinite, np.nan, values)

    def _match_classes(self, values: list[Any]) -> tuple["LabelCodec", list[int]]:
        """Return this codec with any new classes appended, and the code of each value or `NO_LABEL`."""
        texts = [clean_text(to_text(value)) for value in values]
        codes, classes = dict(self.codes), self.classes.tolist()
        unseen = {
            text: value
            for text, value in zip(texts, values, strict=True)
            if text and text not in codes and text not in self.missing_values
        }
        if unseen:
            matcher = ClassMatcher(classes, self.match_case)
            for text, value in unseen.items():
                codes[text] = matcher.find_code(value, default=len(classes))
                if codes[text] == len(classes):
                    classes.append(cast_new_class(value, self.classes))
                    matcher.add_class(classes[-1], codes[text])
            if self.has_class_limit:
                limits.CLASS_LIMIT.check(len(classes), f"Column {quote_value(self.name)}")
        extended = replace(self, classes=to_class_array(classes), codes=codes) if unseen else self
        return extended, [codes.get(text, NO_LABEL) for text in texts]


def reject_ambiguous_decimal(ambiguous_cell: str | None, name: str, raw_table: RawTable) -> None:
    """Raise DutiError if there is an `ambiguous_cell`, such as 1,234, in the label column `name`."""
    if ambiguous_cell:
        raise DutiError(
            f"The label {quote_value(ambiguous_cell)} in column {quote_value(name)} of {raw_table.name} "
            "could have a decimal mark or a thousands separator. Specify the decimal mark: pass "
            f"{format_option('decimal', '.')} or {format_option('decimal', ',')}."
        )


def mask_missing(cells: pl.Series, missing_values: frozenset[str]) -> pl.Series:
    """Return `cells` with null wherever the text is one of `missing_values`."""
    if not missing_values - {""}:
        return cells
    return cells.set(to_stripped_text(cells).is_in(list(missing_values)).fill_null(False), None)


def compute_median_magnitude(numbers: Floats) -> float:
    """Return the median absolute value of the nonzero `numbers`, or NaN if there are none."""
    magnitudes = np.abs(numbers)
    return float(np.median(magnitudes[magnitudes > 0])) if (magnitudes > 0).any() else math.nan


def expand_codes(codes: list[int], index: Ints) -> Floats:
    """Return `codes[index]` as floats, with NaN for `NO_LABEL` and for an index of -1."""
    lookup = np.array([*codes, NO_LABEL], float)
    return np.where(lookup == NO_LABEL, np.nan, lookup)[index]


def to_class_array(classes: list[Any]) -> NDArray[Any]:
    """Return `classes` as an array: bool, int or float if all have that type, and object otherwise."""
    return np.array(classes, None if {type(name) for name in classes} in ({bool}, {int}, {float}) else object)
