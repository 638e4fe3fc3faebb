"""Errors for a SQL expression that a rule cannot use."""

from collections.abc import Iterator
from contextlib import contextmanager

from duti.errors import DutiError
from duti.utils.text import quote_value


class InvalidExpressionError(Exception):
    """Holds only the cause. `report_invalid` adds the expression to the message."""


def build_error(text: str, cause: object) -> DutiError:
    """Return the user-facing error for the expression `text`, with the first line of `cause`."""
    cause = str(cause).partition("\n")[0].rstrip(".")
    return DutiError(
        f"Cannot use {quote_value(text)} in a rule: {cause}. Write SQL as in a WHERE clause, with text in "
        "single quotes, and column names that contain spaces or symbols in double quotes."
    )


@contextmanager
def report_invalid(text: str) -> Iterator[None]:
    """Turn an `InvalidExpressionError` into a `DutiError` that quotes `text`."""
    try:
        yield
    except InvalidExpressionError as error:
        raise build_error(text, error) from None
