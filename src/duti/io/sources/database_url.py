"""Database URLs, and the removal of their credentials from whatever is stored or printed."""

import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

from duti.errors import DutiError

if TYPE_CHECKING:
    from sqlalchemy import URL

PASSWORD_VARIABLE = "DUTI_DATABASE_PASSWORD"
PASSWORD_ADVICE = (
    f"duti stores no password, so give it to each command in the environment variable {PASSWORD_VARIABLE} "
    "or, for PostgreSQL, in ~/.pgpass."
)
_SECRET_KEY = re.compile(r"password|passwd|pwd|secret|token|(?:api|private)_?key|odbc_connect", re.IGNORECASE)


def parse_url(text: str) -> "URL":
    """Parse a SQLAlchemy URL. An error does not quote it, since it may hold a password."""
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    # With a misplaced @, the parser would take a part of the password for the host, which is printed.
    is_ambiguous = text.count("@") > 1 or re.search(r"[?&]\w+=.*@", text)
    try:
        if text.startswith("sqlite") or not is_ambiguous:
            return make_url(text)
    except (ArgumentError, ValueError):
        pass
    raise DutiError(
        "Cannot parse the database URL. Write it as postgresql://user@host:5432/database, with each @ in a "
        "name or a password as %40."
    )


def remove_credentials(url: "URL") -> "URL":
    """Return `url` without its password, and without the secrets in its query.

    >>> print(remove_credentials(parse_url("postgresql://ann:one@db/shop?sslmode=require&password=two")))
    postgresql://ann@db/shop?sslmode=require
    """
    return url._replace(password=None).difference_update_query(filter(_SECRET_KEY.search, url.query))


def to_connection_url(url: "URL") -> "URL":
    """Return `url` with the password from the environment if it has none, and with PostgreSQL's driver."""
    if url.drivername in ("postgres", "postgresql"):
        uses_psycopg2 = find_spec("psycopg2") and not find_spec("psycopg")
        url = url.set(drivername="postgresql+psycopg2" if uses_psycopg2 else "postgresql+psycopg")
    has_password = url.password or "password" in url.query
    return url if has_password else url.set(password=os.environ.get(PASSWORD_VARIABLE))


def redact_credentials(message: str) -> str:
    """Mask the passwords of any URL or connection string that `message` quotes.

    >>> redact_credentials("Unused: postgresql://ann:one@db/shop?password=two&port=1")
    'Unused: postgresql://ann:***@db/shop?password=***&port=1'
    """
    message = re.sub(r"(\w:/+[^\s/:]*):\S*@", r"\1:***@", message)
    return re.sub(rf"((?:{_SECRET_KEY.pattern})=)[^\s&]+", r"\1***", message, flags=re.IGNORECASE)
