"""Leases on open rows, so that two browser tabs or sheets are not given the same row."""

from __future__ import annotations

import hashlib
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from duti.workspace.decisions.database import open_transaction

TAB_LEASE_SECONDS = 180  # an open tab renews it, but a browser runs a hidden tab's timers only once a minute
SHEET_LEASE_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Lease:
    key: str  # of the row
    holder: str  # the id of a browser tab or of an exported sheet
    reviewer: str | None  # None for a sheet that was exported for no one in particular


@dataclass(frozen=True)
class LeaseRequest:
    """Who asks for rows, and for how long. `overlap` is the fraction of rows that go to two reviewers."""

    holder: str
    reviewer: str | None
    duration_seconds: float
    overlap: float = 0.0

    def is_available(self, key: str, leases: Iterable[Lease], reviewers: Collection[str | None]) -> bool:
        """Return whether row `key` needs this reviewer, given its `leases` and who has decided it."""
        others = {lease.reviewer or lease.holder for lease in leases if lease.holder != self.holder}
        others |= {reviewer or "" for reviewer in reviewers}
        return self.reviewer not in others and len(others) < 1 + is_in_overlap(key, self.overlap)


def is_in_overlap(key: str, overlap: float) -> bool:
    """Return whether row `key` goes to two reviewers. A hash decides, so all processes agree."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4], "big") < overlap * 2**32


@dataclass(frozen=True)
class LeaseStore:
    """The leases on the rows of one label column. They only route rows: any row accepts a verdict."""

    path: Path
    label_column: str

    def acquire(
        self,
        request: LeaseRequest,
        keys: Iterable[str],
        count: int,
        reviewers_by_key: Mapping[str, Collection[str | None]] | None = None,
    ) -> list[str]:
        """Lease the first `count` available rows of `keys`, in place of the holder's earlier leases.

        `keys` is consumed lazily. `reviewers_by_key` says who has already decided a row; such a row is
        available only for a second verdict.
        """
        with open_transaction(self.path) as db:
            db.execute("BEGIN IMMEDIATE")
            leases_by_key, reviewers_by_key = defaultdict(list), reviewers_by_key or {}
            for lease in self._read_active(db):
                leases_by_key[lease.key].append(lease)
            available_keys = (
                key
                for key in keys
                if request.is_available(key, leases_by_key[key], reviewers_by_key.get(key, ()))
            )
            leased_keys, now = list(islice(available_keys, count)), time.time()
            db.execute(
                "DELETE FROM leases WHERE label_column = ? AND holder = ? OR expires_at <= ?",
                (self.label_column, request.holder, now),
            )
            db.executemany(
                "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?)",
                (
                    (self.label_column, key, request.holder, request.reviewer, now + request.duration_seconds)
                    for key in leased_keys
                ),
            )
        return leased_keys

    def list_active(self) -> list[Lease]:
        if not self.path.exists():
            return []
        with open_transaction(self.path) as db:
            return self._read_active(db)

    def release(self, holder: str) -> None:
        with open_transaction(self.path) as db:
            db.execute("DELETE FROM leases WHERE holder = ?", (holder,))

    def release_expiring(self, seconds: float) -> None:
        """End every lease that would expire within `seconds`."""
        with open_transaction(self.path) as db:
            statement = "DELETE FROM leases WHERE label_column = ? AND expires_at <= ?"
            db.execute(statement, (self.label_column, time.time() + seconds))

    def release_rows(self, keys: Iterable[str]) -> None:
        with open_transaction(self.path) as db:
            statement = "DELETE FROM leases WHERE label_column = ? AND key = ?"
            db.executemany(statement, ((self.label_column, key) for key in keys))

    def release_decided_row(self, db: sqlite3.Connection, key: str, reviewer: str | None) -> None:
        """In the transaction `db`, end the lease of `reviewer` on row `key`, or else one unnamed lease."""
        db.execute(
            "DELETE FROM leases WHERE rowid = (SELECT rowid FROM leases WHERE label_column = ? AND key = ? "
            "AND (reviewer = ? OR reviewer IS NULL) ORDER BY reviewer IS NULL LIMIT 1)",
            (self.label_column, key, reviewer),
        )

    def _read_active(self, db: sqlite3.Connection) -> list[Lease]:
        query = "SELECT key, holder, reviewer FROM leases WHERE label_column = ? AND expires_at > ?"
        return [Lease(*row) for row in db.execute(query, (self.label_column, time.time()))]
