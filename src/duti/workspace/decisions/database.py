"""Connections to verdicts.sqlite, which any number of threads and processes may share."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from duti.errors import DutiError
from duti.workspace.decisions.migrations import FORMAT_VERSION, migrate

LOCK_TIMEOUT_SECONDS = 30  # a writer holds the lock for one decision, of up to a million rows


@contextmanager
def open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection that commits when the block ends. Storage errors become `DutiError`."""
    try:
        with _connect(path) as db, db:
            yield db
    except (sqlite3.Error, msgspec.DecodeError, json.JSONDecodeError, UnicodeError) as error:
        raise DutiError(
            f"Cannot use the verdicts in {path}: {error}. "
            "Check that the disk has room and the file is writable; if it is damaged, move it away."
        ) from error


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the store in the current format."""
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as db:
        # A commit deletes the journal. Only EXTRA syncs that, so that a power cut cannot undo it.
        db.execute("PRAGMA synchronous = EXTRA")
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, object_count = db.execute(query).fetchone()
        if version < 1 and object_count:
            raise DutiError(f"{path} is a database that duti did not write. Move it away.")
        if version > FORMAT_VERSION:
            raise DutiError(
                f"{path} is in format {version}, and this duti reads up to {FORMAT_VERSION}. Upgrade duti."
            )
        if version == FORMAT_VERSION or _migrate_if_writable(db):
            yield db
            return
        # `duti apply` works on an output directory that the user can only read.
        with closing(sqlite3.connect(":memory:")) as copy:
            db.backup(copy)
            migrate(copy)
            copy.execute("PRAGMA query_only = ON")
            yield copy


def _migrate_if_writable(db: sqlite3.Connection) -> bool:
    """Return False, with nothing changed, if the file or its directory is read-only."""
    try:
        migrate(db)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            return False
        raise
    return True
