"""Validation of the public functions' arguments. Each error names the parameter and the value."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from duti.errors import DutiError


def make_argument_error(parameter: str, value: object, expected: str) -> DutiError:
    """Return the error "`parameter` must be `expected`; got `value`", with the value abbreviated."""
    text = " ".join(reprlib.repr(value).split())
    return DutiError(f"{parameter} must be {expected}; got {text} ({type(value).__name__}).")


def check_type(parameter: str, value: object, types: Any, expected: str) -> None:
    """Raise `DutiError` unless `value` is an instance of `types`, which `expected` describes."""
    if not isinstance(value, types):
        raise make_argument_error(parameter, value, expected)


def check_choice(parameter: str, value: object, choices: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise make_argument_error(parameter, value, " or ".join(map(repr, choices)))


def parse_bool(parameter: str, value: Any) -> bool:
    """Convert a Python or NumPy boolean, 0 or 1 to `bool`. Strings are rejected, since "no" is truthy."""
    if not isinstance(scalar := _to_scalar(value), int) or scalar not in (0, 1):
        raise make_argument_error(parameter, value, "True or False")
    return bool(value)


def parse_integer(parameter: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Convert an integer within the inclusive bounds to `int`. Booleans are rejected."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise make_argument_error(parameter, value, f"an integer {bounds}")
    return int(value)


def parse_strings(parameter: str, value: Any) -> tuple[str, ...]:
    """Return one scalar, or a collection of scalars, as strings. None is an empty collection.

    >>> parse_strings("new_labels", 2006), parse_strings("new_labels", ["fox", "owl"])
    (('2006',), ('fox', 'owl'))
    """
    if value is None:
        return ()
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = [_to_scalar(item) for item in (value if is_collection else [value])]
    if any(item is None or (isinstance(item, Iterable) and not isinstance(item, str)) for item in items):
        raise make_argument_error(parameter, value, "a list of strings or numbers")
    return tuple(str(item) for item in items)


def _to_scalar(value: Any) -> Any:
    """Unwrap a NumPy scalar without importing NumPy, which would slow down `duti --help`."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
