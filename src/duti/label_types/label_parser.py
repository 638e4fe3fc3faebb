"""Parses the labels that the reviewer enters. Numbers use the label column's own format."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import polars as pl

from duti.data.labels.codec import StoredLabel
from duti.data.labels.display import LabelFormatter
from duti.data.labels.marker import is_wrong_marker
from duti.errors import DutiError
from duti.findings.corrections import REASON_UNKNOWN
from duti.utils.text import quote_value, to_text

EXAMPLE_NUMBER = 1234.5  # shows both the thousands separator and the decimal separator
DIGIT_KEYS = list("1234567890")  # in keyboard order


class UnknownClassError(DutiError):
    """A verdict names a class that the table lacks and that the reviewer has not declared new."""


class LabelParser:
    """Converts between the reviewer's input and stored labels: a class name, a number, or None."""

    def __init__(self, formatter: LabelFormatter) -> None:
        self.codec, self._formatter = formatter.codec, formatter

    @property
    def classes(self) -> list[str]:
        """The names to choose from."""
        return [str(name) for name in self.codec.vocabulary]

    def format_label(self, label: str | float) -> str:
        """Format `label` as its column does, followed by the plain number if separators could be misread."""
        if isinstance(label, str):
            return label
        text = self._formatter.format_label(label)
        return text if to_text(label) in text else f"{text} ({to_text(label)})"

    def parse_number(self, text: str) -> float:
        """Parse `text` strictly in the label column's number format, and raise `DutiError` for any other."""
        number = float(self.codec.number_format.parse(pl.Series([text]))[0][0])
        if not math.isfinite(number):
            raise DutiError(
                f"{quote_value(text)} is not a number in the format of {quote_value(self.codec.name)}. "
                f"Write it like {self._formatter.format_label(EXAMPLE_NUMBER)}."
            )
        return number

    def add_classes(self, labels: Iterable[StoredLabel]) -> Self:
        """Return a parser that also knows the classes in `labels`."""
        if self.codec.task == "regression":
            return self
        extended_codec = self.codec.encode([label for label in labels if label is not None])[0]
        return type(self)(replace(self._formatter, codec=extended_codec))

    def parse_label(self, raw_label: StoredLabel | list[str], is_new_class: bool = False) -> StoredLabel:
        """Convert an entered label to its stored form.

        Return None for wrong but unknown. Raise `UnknownClassError` for a class that the table lacks, unless
        `is_new_class`.
        """
        if isinstance(raw_label, list):
            raise DutiError("A row has one label, but got a list. Reload the page.")
        if raw_label is None or is_wrong_marker(raw_label):
            return None
        is_regression = self.codec.task == "regression"
        value = self.parse_number(raw_label) if is_regression and isinstance(raw_label, str) else raw_label
        extended_codec, (code,) = self.codec.encode([value])
        if not math.isfinite(code):
            raise DutiError(f"{raw_label!r} is not a label. Give one, or mark the row as wrong but unknown.")
        if is_regression:
            return float(code)
        if len(extended_codec.vocabulary) > len(self.classes) and not is_new_class:
            raise UnknownClassError(
                f"{quote_value(to_text(raw_label))} is not a class of {quote_value(self.codec.name)}, so "
                "nothing was saved. To add it, pick “New class” in the list."
            )
        return str(extended_codec.classes[int(code)])

    def describe_verdict(self, label: StoredLabel, given: StoredLabel) -> str:
        """Return the text for the history when a row with the label `given` gets the verdict `label`."""
        if label is None:
            return REASON_UNKNOWN
        return f"{'kept' if label == given else 'changed to'} {self.format_label(label)}"

    def build_choices(
        self, given: StoredLabel, suggested: StoredLabel, verdict: StoredLabel, details: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the `name` and the digit `key` of each button under a card with these labels and details."""
        return [{"name": name, "key": key} for key, name in _assign_digit_keys(self.classes).items()]


def _assign_digit_keys(classes: list[str]) -> dict[str, str]:
    """Map a digit key to each class, if there are enough keys. A class named by a digit gets that key.

    >>> _assign_digit_keys(["-1", "0", "1"])
    {'2': '-1', '0': '0', '1': '1'}
    """
    if len(classes) > len(DIGIT_KEYS):
        return {}
    unused_keys = (digit for digit in DIGIT_KEYS if digit not in classes)
    return {name if name in DIGIT_KEYS else next(unused_keys): name for name in classes}
