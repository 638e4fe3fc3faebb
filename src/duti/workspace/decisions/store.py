"""The reviewers' decisions, in SQLite. Each is on disk before the call that records it returns."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import msgspec

from duti.data.identity.basis_json import decode_basis, encode_basis
from duti.data.identity.keys import KeyBasis
from duti.data.labels.codec import StoredLabel
from duti.workspace.decisions.database import open_transaction
from duti.workspace.decisions.leases import LeaseStore
from duti.workspace.decisions.migrations import check_integrity
from duti.workspace.decisions.schema import (
    AuditRecord,
    RulingRecord,
    decode_audit,
    encode_record,
)

DecisionKind = Literal["verdict", "accept", "reject", "skip", "exclude", "audit"]


@dataclass(frozen=True)
class Decision:
    """A verdict, skip or exclusion of a row, a ruling or an audit. The lists have an entry for each row."""

    kind: DecisionKind
    description: str  # only for display
    basis: KeyBasis
    keys: list[str]  # fingerprints, which find the rows again when the training file has changed
    given: list[StoredLabel]
    labels: list[StoredLabel]
    design: AuditRecord | None = None
    ruling: RulingRecord = field(default_factory=RulingRecord)  # for the kinds "accept" and "reject"
    tab_id: str | None = None  # of the browser tab that made it
    reviewer: str | None = None  # the name of a person or a model; formats 1 and 2 stored none
    is_model: bool = False
    confidence: float | None = None  # in (0, 1], if the reviewer stated one
    is_override: bool = False  # made in sight of other reviewers' verdicts on the row, which it replaces
    id: int = field(default=0, compare=False)  # once it is stored
    made_at: str = field(default="", compare=False)  # once it is stored: UTC, in ISO 8601


@dataclass(frozen=True)
class Batch:
    """Decisions that were stored together, such as those of one imported sheet."""

    id: int
    source: str
    made_at: str
    decision_count: int  # of those that are not undone


@dataclass(frozen=True)
class DecisionStore:
    """The decisions on one label column. Any number of threads and processes may share the file."""

    path: Path
    label_column: str

    def record(self, decision: Decision) -> int:
        """Store a decision and return its id."""
        with open_transaction(self.path) as db:
            return self._insert_decision(db, decision, batch_id=None)

    def record_batch(self, decisions: Iterable[Decision], source: str, batch_id: int | None = None) -> int:
        """Store all of `decisions` or none, and return their batch's id. `source` names their origin.

        `batch_id` adds them to that batch, which may be another label column's.
        """
        with open_transaction(self.path) as db:
            if batch_id is None:
                statement = "INSERT INTO batches (source) VALUES (?) RETURNING id"
                (batch_id,) = db.execute(statement, (source,)).fetchone()
            for decision in decisions:
                self._insert_decision(db, decision, batch_id)
        return batch_id

    def list_batches(self) -> list[Batch]:
        """Return the batches that have an active decision, oldest first."""
        if not self.path.exists():
            return []
        with open_transaction(self.path) as db:
            cursor = db.execute(
                "SELECT batch, source, min(made_at), count(*) FROM decisions "
                "JOIN batches ON batch = batches.id "
                "WHERE NOT undone AND label_column = ? GROUP BY batch ORDER BY batch",
                (self.label_column,),
            )
            return [Batch(*row) for row in cursor]

    def undo_batch(self, batch_id: int) -> int:
        """Undo the active decisions of a batch, and return their count."""
        with open_transaction(self.path) as db:
            statement = "UPDATE decisions SET undone = 1 WHERE batch = ? AND NOT undone"
            return db.execute(statement, (batch_id,)).rowcount

    def undo(self, id: int, tab_id: str | None = None) -> None:
        """Mark decision `id` as undone by the browser tab `tab_id`."""
        with open_transaction(self.path) as db:
            db.execute("UPDATE decisions SET undone = 1, undone_by_tab = ? WHERE id = ?", (tab_id, id))

    def undo_skips(self, reviewer: str | None = None) -> None:
        """Undo the skips of `reviewer` (default: of all), so that those rows are shown again."""
        with open_transaction(self.path) as db:
            db.execute(
                "UPDATE decisions SET undone = 1 "
                "WHERE kind = 'skip' AND label_column = :column AND (:name IS NULL OR reviewer = :name)",
                {"column": self.label_column, "name": reviewer},
            )

    def list_active_ids(self) -> list[int]:
        """Return the ids of the decisions that are not undone, oldest first."""
        if not self.path.exists():
            return []
        with open_transaction(self.path) as db:
            query = "SELECT id FROM decisions WHERE NOT undone AND label_column = ? ORDER BY id"
            return [id for (id,) in db.execute(query, (self.label_column,))]

    def has_reviewers(self) -> bool:
        """Return whether an active decision, other than a skip, names its reviewer."""
        if not self.path.exists():
            return False
        with open_transaction(self.path) as db:
            query = (
                "SELECT 1 FROM decisions "
                "WHERE reviewer IS NOT NULL AND kind != 'skip' AND NOT undone AND label_column = ?"
            )
            return db.execute(query, (self.label_column,)).fetchone() is not None

    def find_undone_by_others(self, tab_id: str | None) -> list[tuple[int, DecisionKind, str]]:
        """Return the id, kind and description of each decision of `tab_id` that another tab has undone."""
        if not self.path.exists():
            return []
        with open_transaction(self.path) as db:
            query = (
                "SELECT id, kind, description FROM decisions "
                "WHERE tab = ? AND undone_by_tab != tab AND label_column = ?"
            )
            return db.execute(query, (tab_id, self.label_column)).fetchall()

    def read_rulings(self) -> list[tuple[bool, RulingRecord]]:
        """Return each active ruling, oldest first, with whether it is an acceptance. No row is read."""
        if not self.path.exists():
            return []
        with open_transaction(self.path) as db:
            cursor = db.execute(
                "SELECT kind = 'accept', ruling FROM decisions "
                "WHERE ruling IS NOT NULL AND NOT undone AND label_column = ? ORDER BY id",
                (self.label_column,),
            )
            return [
                (bool(accepted), msgspec.json.decode(text, type=RulingRecord)) for accepted, text in cursor
            ]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Block every other writer, in any process, for the duration of the block. Reads go on."""
        with open_transaction(self.path) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    def list_signatures(self, ids: list[int] | None = None, kind: DecisionKind | None = None) -> list[str]:
        """Return "kind id timestamp" for each of `ids` (default: the active decisions), except skips.

        Unlike an id, a signature does not match a decision in another store. `kind` selects one kind.
        """
        requested_ids = set(self.list_active_ids() if ids is None else ids)
        if not requested_ids:
            return []
        with open_transaction(self.path) as db:
            cursor = db.execute("SELECT id, kind, made_at FROM decisions WHERE kind != 'skip'")
            return [
                f"{stored_kind} {id} {made_at}"
                for id, stored_kind, made_at in cursor
                if id in requested_ids and kind in (None, stored_kind)
            ]

    def read(self, ids: list[int]) -> list[Decision]:
        """Return the decisions with `ids`, in that order."""
        if not ids:
            return []
        with open_transaction(self.path) as db:
            try:
                bases = {id: decode_basis(text) for id, text in db.execute("SELECT id, basis FROM bases")}
                return [_read_decision(db, id, bases) for id in ids]
            except (KeyError, TypeError, ValueError) as error:
                raise sqlite3.DatabaseError("a decision is incomplete") from error

    def verify(self) -> None:
        """Raise `DutiError` if the file is damaged: before a slow fit, and before a partial read is used."""
        if self.path.exists():
            with open_transaction(self.path) as db:
                check_integrity(db)
            self.read(self.list_active_ids())

    @property
    def leases(self) -> LeaseStore:
        return LeaseStore(self.path, self.label_column)

    def _insert_decision(self, db: sqlite3.Connection, decision: Decision, batch_id: int | None) -> int:
        basis = encode_basis(decision.basis)
        db.execute("INSERT OR IGNORE INTO bases (basis) VALUES (?)", (basis,))
        values = {
            "kind": decision.kind,
            "label_column": self.label_column,
            "basis": db.execute("SELECT id FROM bases WHERE basis = ?", (basis,)).fetchone()[0],
            "description": decision.description,
            "design": encode_record(decision.design),
            "ruling": encode_record(decision.ruling if decision.kind in ("accept", "reject") else None),
            "tab": decision.tab_id,
            "reviewer": decision.reviewer,
            "is_model": decision.is_model,
            "confidence": decision.confidence,
            "is_override": decision.is_override,
            "batch": batch_id,
        }
        statement = f"INSERT INTO decisions ({', '.join(values)}) VALUES (:{', :'.join(values)}) RETURNING id"
        (id,) = db.execute(statement, values).fetchone()
        rows = zip(decision.keys, decision.given, decision.labels, strict=True)
        db.executemany("INSERT INTO decided_rows VALUES (?, ?, ?, ?)", ((id, *row) for row in rows))
        if decision.kind in ("verdict", "exclude"):
            self.leases.release_decided_row(db, decision.keys[0], decision.reviewer)
        return id


def _read_decision(db: sqlite3.Connection, id: int, bases: dict[int, KeyBasis]) -> Decision:
    cursor = db.execute("SELECT * FROM decisions WHERE id = ?", (id,))
    stored = sqlite3.Row(cursor, cursor.fetchone())
    kind, description = stored["kind"], stored["description"]
    rows = db.execute("SELECT key, given, label FROM decided_rows WHERE decision = ? ORDER BY rowid", (id,))
    keys, given, labels = map(list, zip(*rows, strict=True))
    if kind not in get_args(DecisionKind) or bytes in map(type, [description, *keys, *given, *labels]):
        raise TypeError(id)
    return Decision(
        kind,
        description,
        bases[stored["basis"]],
        keys,
        given,
        labels,
        design=decode_audit(stored["design"]) if kind == "audit" else None,
        ruling=msgspec.json.decode(stored["ruling"] or "{}", type=RulingRecord),
        tab_id=stored["tab"],
        reviewer=stored["reviewer"],
        is_model=bool(stored["is_model"]),
        confidence=stored["confidence"],
        is_override=bool(stored["is_override"]),
        id=id,
        made_at=stored["made_at"],
    )
