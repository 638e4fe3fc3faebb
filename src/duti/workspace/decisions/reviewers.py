"""Reviewers' names."""

import getpass
import unicodedata

from duti.errors import DutiError

MAX_NAME_LENGTH = 60


def get_default_reviewer() -> str:
    """Return the login name of the user who runs the command."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "reviewer"


def normalize_reviewer(name: str) -> str:
    """Return `name` as it is stored, without the differences that typing it twice can make.

    >>> normalize_reviewer("  Ana   Lima ")
    'Ana Lima'
    """
    normalized = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(normalized) <= MAX_NAME_LENGTH or any(
        unicodedata.category(character) in ("Cc", "Cs") for character in normalized
    ):
        raise DutiError(
            f"A reviewer's name must have 1 to {MAX_NAME_LENGTH} printable characters; got {name!r}."
        )
    return normalized
