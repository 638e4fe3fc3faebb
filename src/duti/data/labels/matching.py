"""Matching of differently spelled labels to classes."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from duti.utils.parsing.dates import parse_iso_datetime
from duti.utils.text import clean_text, normalize_text, to_text

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_YES_NO_VALUES = dict.fromkeys(["t", "yes", "y"], 1.0) | dict.fromkeys(["f", "no", "n"], 0.0)
_WORD_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=\w)")  # between two words
_SPACING_PATTERN = re.compile(r"(?<!\d) | (?!\d)|[\u200b\ufeff]")  # but not a space between two digits


class ClassMatcher:
    """Finds the class that a new spelling refers to.

    "cat" matches "Cat" and 7 matches "007", but "1.10" does not match "1.1".
    """

    def __init__(self, classes: Sequence[Any], match_case: bool) -> None:
        self._match_case = match_case
        self._is_boolean = all(parse_boolean(to_text(name)) is not None for name in classes)
        self._codes: defaultdict[Any, set[int]] = defaultdict(set)
        for code, name in enumerate(classes):
            self.add_class(name, code)

    def add_class(self, name: Any, code: int) -> None:
        """Register the class `name` under `code`."""
        for key in self._build_keys(name, ("text", "typed")):
            self._codes[key].add(code)

    def find_code(self, value: Any, default: int) -> int:
        """Return the code under the strictest key of `value` that matches exactly one class, or `default`."""
        candidates = (self._codes[key] for key in self._build_keys(value, ("typed", "text")))
        return next((min(codes) for codes in candidates if len(codes) == 1), default)

    def _build_keys(self, value: Any, type_tags: tuple[str, str]) -> list[Any]:
        """Return the lookup keys of `value`, from the strictest to the loosest.

        A numeric key is tagged with `type_tags[0]` for a string and `type_tags[1]` otherwise. Classes and
        queries use opposite orders, so that this key matches only between a string and a number.
        """
        text = to_text(value)
        normalized = clean_text(text) if self._match_case and isinstance(value, str) else normalize_text(text)
        keys: list[Any] = [normalized]
        if (number := _parse_number_or_boolean(normalized.replace(",", "."))) is not None:
            keys.append(normalized.replace(",", "."))
            if number.is_integer() and abs(number) < 2**53:
                keys.append(number)
            # An int or float has no spelling, so it matches any string with the same value.
            keys.append((type_tags[not isinstance(value, str)], number))
        elif date := parse_iso_datetime(text.strip()):
            keys.append(date)
        else:
            words = _WORD_SEPARATOR_PATTERN.sub(" ", normalized)
            keys += [("words", words), ("unspaced", _SPACING_PATTERN.sub("", words))]
        if self._is_boolean and (boolean := parse_boolean(text)) is not None:
            keys.append(("boolean", boolean))
        return keys


def parse_boolean(text: str) -> bool | None:
    """Return the Boolean that `text` spells, or None.

    >>> parse_boolean("Y"), parse_boolean("FALSE"), parse_boolean("1.000"), parse_boolean("2")
    (True, False, True, None)
    """
    number = _YES_NO_VALUES.get(normalize_text(text), _parse_number_or_boolean(clean_text(text)))
    return bool(number) if number in (0, 1) else None


def to_class_name(value: Any) -> Any:
    """Return `value`, without surrounding whitespace if it is a string."""
    return value.strip() if isinstance(value, str) else value


def cast_new_class(value: Any, classes: NDArray[Any]) -> Any:
    """Convert `value` to the type of the existing `classes` if possible, and otherwise to text."""
    text = to_text(value).strip()
    number = _parse_number_or_boolean(text)
    if classes.dtype.kind == "b" and number in (0, 1):
        return bool(number)
    if number is not None and classes.dtype.kind in "iuf":
        return int(number) if number.is_integer() and classes.dtype.kind != "f" else number
    return text if len(classes) else to_class_name(value)


def parse_plain_number(text: str) -> float | None:
    """Return `text` as a finite float, or None. Separators and units are not accepted."""
    try:
        return value if "_" not in text and math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def _parse_number_or_boolean(text: str) -> float | None:
    """Return `text` as a float, with 1 for "true" and 0 for "false", or None."""
    return _BOOLEAN_VALUES.get(normalize_text(text), parse_plain_number(text))
