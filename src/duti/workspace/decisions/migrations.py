"""The tables of verdicts.sqlite, and the migrations that bring an earlier format up to date.

`PRAGMA user_version` holds the format, now 3. A file of format 1 or 2 is upgraded when it is first opened, or
read as it is if it cannot be written. A later format, or a damaged file, is refused.

`decisions` has a row for each decision. Nothing is deleted.

    id              Rises with time.
    kind            verdict, accept, reject, skip, exclude or audit.
    label_column    The judged column, in lower case and with spaces for underscores.
    basis           The id in `bases` of what its fingerprints cover.
    description     The pattern's sentence, or what the page showed. Only for display.
    made_at         UTC, ISO 8601.
    undone          1 once undone.
    design          For an audit, JSON: its strata, their sizes, and a digest of the table's labels. Its
                    verdicts are the later ones on its rows.
    ruling          For a ruling, JSON: is_estimate, the pattern's tag and rule, and the replaced_rules
                    that it was edited from.
    tab             A random id of the browser tab that made it; likewise undone_by_tab.
    reviewer        The name of the person or model. Null from formats 1 and 2.
    is_model        1 for a model's verdict.
    confidence      The confidence that was stated, if any.
    is_override     1 if it was made in sight of other reviewers' verdicts, which it replaces. Otherwise it
                    replaces only its own reviewer's.
    batch           For an imported verdict, the id in `batches`, whose `source` is the file's name.

`decided_rows` has a row for each row of a decision. For an audit, those are the drawn rows, and then the
others that the fixes change.

    decision        The decision's id.
    key             The row's position and its fingerprint in each of the basis's views, joined by colons.
                    From format 1, one fingerprint and then any position. On Dask, a fingerprint and the id.
    given           Its label in the file at the time: text for a class, a real for a regression target.
    label           The verdict, the pattern's suggestion, or an audit's label after the fixes. May be null.

`bases.basis` is JSON: the `columns` that the table had beside the label, its `id` column, and `views`, which
are the columns that each fingerprint leaves out, with a digest of the table. `leases` has the rows that a tab
or a sheet holds until the Unix time `expires_at`. `sheets.record` is JSON: the rows of one exported sheet.
"""

import json
import re
import sqlite3

import msgspec

from duti.data.identity.basis_json import decode_basis
from duti.workspace.decisions.schema import RulingRecord, encode_record

FORMAT_VERSION = 3  # every later release must still read each earlier format

# `kind` has no CHECK, since SQLite cannot alter one when a kind is added.
DECISIONS_COLUMNS = """(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    label_column TEXT NOT NULL,
    basis INTEGER NOT NULL REFERENCES bases,
    description TEXT NOT NULL,
    made_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    undone INTEGER NOT NULL DEFAULT 0,
    design TEXT,
    ruling TEXT,
    tab TEXT,
    undone_by_tab TEXT,
    reviewer TEXT,
    is_model INTEGER NOT NULL DEFAULT 0,
    confidence REAL,
    is_override INTEGER NOT NULL DEFAULT 0,
    batch INTEGER REFERENCES batches
)"""
FORMAT_3_STATEMENTS = (
    "CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL)",
    "CREATE TABLE leases (label_column TEXT NOT NULL, key TEXT NOT NULL, holder TEXT NOT NULL, "
    "reviewer TEXT, expires_at REAL NOT NULL, PRIMARY KEY (label_column, key, holder))",
    "CREATE TABLE sheets (label_column TEXT NOT NULL, record TEXT NOT NULL)",
)
CREATE_STATEMENTS = (
    "CREATE TABLE bases (id INTEGER PRIMARY KEY, basis TEXT NOT NULL UNIQUE)",
    f"CREATE TABLE decisions {DECISIONS_COLUMNS}",
    # `given` and `label` have no declared type, so that SQLite keeps the class "007" and the value 7.0 apart.
    "CREATE TABLE decided_rows "
    "(decision INTEGER NOT NULL REFERENCES decisions, key TEXT NOT NULL, given, label)",
    "CREATE INDEX rows_by_decision ON decided_rows (decision)",
)
FORMAT_2_ESTIMATE_SUFFIX = " The new labels are estimates."


def migrate(db: sqlite3.Connection) -> None:
    """Create the tables in an empty database, or upgrade an earlier format, in one transaction."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        # Another process may have migrated the file while this one waited for the lock.
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version >= FORMAT_VERSION:
            return
        for statement in FORMAT_3_STATEMENTS:
            db.execute(statement)
        if version < 1:
            for statement in CREATE_STATEMENTS:
                db.execute(statement)
        else:
            check_integrity(db)
            _rebuild_decisions_table(db)
            _move_positions_into_keys(db)
            _create_ruling_records(db)
            _replace_nan_in_designs(db)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def check_integrity(db: sqlite3.Connection) -> None:
    """Raise `sqlite3.DatabaseError` if the file is corrupt."""
    if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("database disk image is malformed")


def _rebuild_decisions_table(db: sqlite3.Connection) -> None:
    """Copy `decisions` into the current columns, of which formats 1 and 2 have the first 7 and 8."""
    (column_count,) = db.execute("SELECT count(*) FROM pragma_table_info('decisions')").fetchone()
    db.execute(f"CREATE TABLE upgraded {DECISIONS_COLUMNS}")
    names = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('upgraded')")]
    db.execute(f"INSERT INTO upgraded ({', '.join(names[:column_count])}) SELECT * FROM decisions")
    db.execute("DROP TABLE decisions")
    db.execute("ALTER TABLE upgraded RENAME TO decisions")


def _move_positions_into_keys(db: sqlite3.Connection) -> None:
    """Append its row's position to the key of each format 1 verdict on a table with no id column.

    Format 1 has the position only in the description. A format 2 file may hold such verdicts too.
    """
    for basis_id, text in db.execute("SELECT id, basis FROM bases").fetchall():
        basis = decode_basis(text)
        if basis.views or basis.id_column:
            continue
        query = "SELECT id, description FROM decisions WHERE kind = 'verdict' AND basis = ?"
        for id, description in db.execute(query, (basis_id,)).fetchall():
            if match := re.match(r"id (\d+):", str(description)):
                db.execute("UPDATE decided_rows SET key = key || ':' || ? WHERE decision = ?", (match[1], id))


def _create_ruling_records(db: sqlite3.Connection) -> None:
    query = "SELECT id, CAST(description AS TEXT) FROM decisions WHERE kind IN ('accept', 'reject')"
    for id, description in db.execute(query).fetchall():
        record = RulingRecord(is_estimate=description.endswith(FORMAT_2_ESTIMATE_SUFFIX))
        db.execute(
            "UPDATE decisions SET description = ?, ruling = ? WHERE id = ?",
            (description.removesuffix(FORMAT_2_ESTIMATE_SUFFIX), encode_record(record), id),
        )


def _replace_nan_in_designs(db: sqlite3.Connection) -> None:
    """Rewrite Python's `NaN` literal, which is not JSON, as null."""
    for id, design in db.execute("SELECT id, design FROM decisions WHERE design LIKE '%NaN%'").fetchall():
        encoded = msgspec.json.encode(json.loads(design)).decode()
        db.execute("UPDATE decisions SET design = ? WHERE id = ?", (encoded, id))
