"""The verdict for a label that is wrong when the true label is unknown.

This module has no dependencies, so that `import duti` can export `WRONG` without loading NumPy.
"""

WRONG = "(wrong)"


def is_wrong_marker(value: object) -> bool:
    """Return whether `value` is `WRONG`, ignoring case and padding.

    >>> is_wrong_marker(" (Wrong)"), is_wrong_marker("wrong"), is_wrong_marker(None)
    (True, False, False)
    """
    return isinstance(value, str) and value.strip().casefold() == WRONG
