"""Stores that the released commands wrote. Users hold such files: never edit them to pass.

Each directory in `released/` is named after its release. It has the inputs, the store after a review, and
the change log and summary.json that the same release then wrote.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from duti.workspace.decisions.migrations import FORMAT_VERSION
from duti.workspace.decisions.store import DecisionStore

RELEASED_DIRECTORY = Path(__file__).parent / "released"


def run_query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("name", "flags", "version"),
    [
        ("dd5da4a-prices", "--label price", 1),
        ("03149fb-prices", "--label price", 2),
        ("03149fb-tags", "--tags tags --id id", 2),
    ],
)
def test_a_released_store_gives_the_same_corrections_and_audit(run_duti, tmp_path, name, flags, version):
    shutil.copytree(RELEASED_DIRECTORY / name, tmp_path, dirs_exist_ok=True)
    (tmp_path / "duti-out").mkdir()
    store_path = Path(shutil.move("verdicts.sqlite", "duti-out"))
    assert run_query(store_path, "PRAGMA user_version") == [(version,)]
    decisions = run_query(store_path, "SELECT id, kind, made_at, undone FROM decisions")

    run_duti(f"check train.csv --trusted trusted.csv {flags}")
    assert run_query(store_path, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert run_query(store_path, "SELECT id, kind, made_at, undone FROM decisions") == decisions
    migrated = store_path.read_bytes()

    run_duti("apply duti-out --out now.csv")
    assert store_path.read_bytes() == migrated
    assert pl.read_csv("now.changes.csv").equals(pl.read_csv("fixed.changes.csv"))
    expected, summary = (json.loads(Path(path, "summary.json").read_text()) for path in (".", "duti-out"))
    assert summary["review"].items() >= expected["review"].items()
    if version == 2:
        for count in ("rows", "before", "after"):
            assert summary["audit"][count] == expected["audit"][count]
    if "tags" in name:
        assert not [pattern for pattern in summary["patterns"] if "'red'" in pattern["description"]]


def test_a_read_only_store_is_read_without_a_change(tmp_path, monkeypatch):
    path = Path(shutil.copy(RELEASED_DIRECTORY / "03149fb-prices/verdicts.sqlite", tmp_path))
    before, connect = path.read_bytes(), sqlite3.connect

    def connect_read_only(database, **options):  # file permissions do not bind root
        return connect(f"{path.as_uri()}?mode=ro" if database == path else database, uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    ((is_accepted, ruling),) = DecisionStore(path, "price").read_rulings()
    assert is_accepted and ruling.is_estimate
    assert path.read_bytes() == before
