"""Parses the verdict cells of a returned sheet, whichever spreadsheet and locale has saved it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import polars as pl

from duti.data.labels.codec import LabelCodec, StoredLabel
from duti.data.labels.matching import parse_plain_number
from duti.data.sheet import VERDICT, Marker, format_markers, get_sheet_texts, has_plain_numbers
from duti.errors import DutiError
from duti.io.options import ANY_LABEL, ReadOptions
from duti.io.raw_table import RawTable
from duti.label_types.label_parser import LabelParser, UnknownClassError
from duti.utils.parsing.numbers import NumberFormat, infer_decimal_mark
from duti.utils.text import format_list, normalize_text, quote_value, to_text

# What localized spreadsheets save for TRUE and FALSE.
BOOLEAN_NAMES = {
    **dict.fromkeys(
        ["wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant", "sand", "sann"], "true"
    ),
    **dict.fromkeys(["tosi", "prawda", "pravda", "igaz", "doğru", "истина"], "true"),
    **dict.fromkeys(["falsch", "faux", "falso", "onwaar", "falskt", "falsk", "usann", "epätosi"], "false"),
    **dict.fromkeys(["fałsz", "nepravda", "hamis", "yanliş", "ложь"], "false"),
}
# A number, a date or a Boolean.
RETYPED_TEXT = re.compile(
    r"[\W\d]*\d[\W\dET]*|[^\W\d]{3,9}\W?\d{1,4}|\d\d?\W[^\W\d]{3,9}|true|false", re.IGNORECASE
)


def is_retyped_by_spreadsheets(text: str) -> bool:
    """Return whether a spreadsheet that opens a CSV file may save the cell `text` in another form.

    >>> [is_retyped_by_spreadsheets(text) for text in ["007", "1-2", "SEPT2", "TRUE", "cat", "class 1 of 2"]]
    [True, True, True, True, False, False]
    """
    return bool(RETYPED_TEXT.fullmatch(text))


@cache
def find_numbers(text: str, prefix: str = "", suffix: str = "") -> dict[str, float]:
    """Return the value of `text` under each decimal mark with which it is a number.

    >>> find_numbers("1,234"), find_numbers("1,5 €", suffix=" €")
    ({'.': 1234.0, ',': 1.234}, {',': 1.5})
    """
    cell = pl.Series([text])
    values = {mark: float(NumberFormat(mark, prefix, suffix).parse(cell)[0][0]) for mark in ".,"}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def is_retyped_number(number: float, text: str) -> bool:
    """Return whether a spreadsheet may save `number` as `text`: rounded, or without its decimal point.

    >>> [is_retyped_number(1.256, text) for text in ["1,26", "1256", "12.56"]]
    [True, True, False]
    """
    for mark, value in find_numbers(text).items():
        if value == round(number, len(text.partition(mark)[2])):
            return True
    return text == repr(number).replace(".", "").lstrip("0") and len(repr(number).partition(".")[2]) == 3


@dataclass(frozen=True)
class VerdictParser:
    """Converts the text of a verdict cell to a marker or a stored label."""

    sheet: RawTable
    label_parser: LabelParser
    options: ReadOptions
    # Each label that was exported in a cell of `sheet`, with the text that this cell has now.
    returned_labels: Iterable[tuple[StoredLabel, str]]

    @property
    def _codec(self) -> LabelCodec:
        return self.label_parser.codec

    def find_marker(self, text: str) -> Marker | None:
        return self._markers.get(normalize_text(text))

    @cached_property
    def _markers(self) -> dict[str, Marker]:
        """The markers by spelling. The parentheses are optional unless the word is a class."""
        spellings = format_markers(self._codec)
        names = {
            normalize_text(to_text(name)) for name in [*self._codec.vocabulary, *self.options.new_labels]
        }
        return spellings | {marker: marker for marker in spellings.values() if marker not in names}

    def parse_label(self, text: str) -> StoredLabel:
        """Return the label that `text` names. Raise `DutiError` if it names none, or is ambiguous."""
        if has_plain_numbers(self._codec):
            return self._parse_number(text)
        if self._codec.task == "regression":
            return self.label_parser.parse_label(text)
        if len(classes := self._retyped_classes.get(normalize_text(text), set())) > 1:
            raise DutiError(
                f"A spreadsheet saves the classes {format_list(map(quote_value, sorted(classes)))} alike. "
                "Use an xlsx sheet, which keeps them as text."
            )
        for name in [*classes, text, *filter(None, [BOOLEAN_NAMES.get(normalize_text(text))])]:
            try:
                return self.label_parser.parse_label(name)
            except DutiError:
                continue
        declared = list(filter(self.is_declared, self._codec.split_label(text)))
        try:
            return self.label_parser.add_classes(declared).parse_label(text)
        except UnknownClassError:
            raise DutiError(
                f"It is not a class of {quote_value(self._codec.name)}. Write one of "
                f"{format_list(map(quote_value, self.label_parser.classes))}, or declare it with --new-label."
            ) from None

    def is_declared(self, text: str) -> bool:
        """Return whether --new-label declares `text`."""
        return bool({ANY_LABEL, normalize_text(text)} & set(map(normalize_text, self.options.new_labels)))

    @cached_property
    def _retyped_classes(self) -> dict[str, set[str]]:
        """The classes that each text may stand for, learned from what became of the exported labels.

        A spreadsheet retypes a verdict as it does the same label in another column. A label that came back
        in several forms, or as another class of a different value, was edited by hand.
        """
        texts_by_label = defaultdict(set)
        for label, text in self.returned_labels:
            if isinstance(label, str) and text and is_retyped_by_spreadsheets(label):
                texts_by_label[label].add(normalize_text(text))
        class_by_text = {normalize_text(name): name for name in self.label_parser.classes}
        classes_by_text: dict[str, set[str]] = defaultdict(set)
        for label, (text, *other_texts) in texts_by_label.items():
            is_same_value = set(find_numbers(text).values()) & {parse_plain_number(label)}
            if (
                not other_texts
                and text != normalize_text(label)
                and (text not in class_by_text or is_same_value)
            ):
                classes_by_text[text] |= {label, class_by_text.get(text, label)}
        return classes_by_text

    def _parse_number(self, text: str) -> float:
        number_format = self._codec.number_format
        values = find_numbers(text, number_format.prefix, number_format.suffix)
        if not values:
            raise DutiError(f"It is not a number, which {quote_value(self._codec.name)} requires.")
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if not self._decimal_mark:
            raise DutiError("Its mark may be decimal or separate thousands. Pass --decimal . or --decimal ,")
        return values[self._decimal_mark]

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The verdicts' decimal mark: as the user says, as they show, or as the rest of the file shows."""
        sheet = self.sheet
        if sheet.get_column(sheet.require_column(VERDICT, "to read")).dtype.is_numeric():
            return "."
        texts = get_sheet_texts(sheet, VERDICT)
        if mark := self.options.decimal or infer_decimal_mark(texts):
            return mark
        # A spreadsheet with decimal commas leaves the other columns' 1.5 as text, so those prove nothing.
        if any("," in text for text in texts) != (sheet.decimal_mark == ","):
            return None
        return sheet.decimal_mark or (None if sheet.is_semicolon_separated else ".")
