"""The exceptions that duti raises deliberately."""

from collections.abc import Iterator
from contextlib import contextmanager


class DutiError(ValueError):
    """Invalid input or usage. The message gives the cause, then the remedy.

    Examples
    --------
    >>> import duti
    >>> try:
    ...     duti.debug({"x": [1, 2], "y": ["a", "b"]}, label="z")
    ... except duti.DutiError as error:
    ...     "'z'" in str(error)
    True
    """


class ErrorRateExceeded(DutiError):
    """The expected fraction of wrong labels exceeds `--fail-above`, or cannot be bounded."""


def format_cause(error: Exception) -> str:
    """Return the type of `error` and the first line of its message."""
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0].rstrip(".")


@contextmanager
def translate_errors(problem: str, remedy: str) -> Iterator[None]:
    """Convert any error into a `DutiError`. It wraps calls to a model, whose errors share no base class."""
    try:
        yield
    except DutiError:
        raise
    except Exception as error:
        raise DutiError(f"{problem} ({format_cause(error)}). {remedy}") from error
