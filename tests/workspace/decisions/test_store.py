import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from duti import DutiError
from duti.data.identity.keys import KeyBasis
from duti.workspace.decisions.store import Decision, DecisionStore

BASIS = KeyBasis(("id", "x"), "id")
VERDICT = Decision("verdict", "id 1: kept a", BASIS, ["key"], ["a"], ["a"])


@pytest.fixture
def store(tmp_path):
    return DecisionStore(tmp_path / "verdicts.sqlite", "label")


def test_labels_round_trip(store):
    labels = ["007", 7.0, None, "1.10", 0.1 + 0.2, "'); DROP TABLE decisions; --"]
    ruling = Decision("accept", "the bug", KeyBasis(('é"',), None), list("abcdef"), labels[::-1], labels)
    assert store.read([store.record(ruling)]) == [ruling]


def test_undone_decisions_and_other_label_columns_are_not_active(store):
    first, second = store.record(VERDICT), store.record(VERDICT)
    DecisionStore(store.path, "another column").record(VERDICT)
    store.record(Decision("skip", "id 1: skipped", BASIS, ["key"], ["a"], [None]))
    store.undo(first)
    store.undo_skips()
    assert store.list_active_ids() == [second]


def test_concurrent_writers_lose_no_decision(store):
    with ThreadPoolExecutor(8) as writers:
        ids = list(writers.map(store.record, [VERDICT] * 40))
    assert store.list_active_ids() == sorted(set(ids)) and len(set(ids)) == 40


def test_a_batch_is_stored_and_undone_as_a_whole(store):
    verdict = replace(VERDICT, reviewer="a model", is_model=True, confidence=0.7)
    with pytest.raises(ValueError, match="zip"):
        store.record_batch([verdict, replace(verdict, labels=[])], "broken.csv")
    single_id, batch_id = store.record(VERDICT), store.record_batch([verdict] * 3, "sheet.csv")
    assert store.read(store.list_active_ids()) == [VERDICT, *[verdict] * 3]
    assert [(batch.id, batch.source, batch.decision_count) for batch in store.list_batches()] == [
        (batch_id, "sheet.csv", 3)
    ]
    assert store.undo_batch(batch_id) == 3
    assert store.list_active_ids() == [single_id] and not store.list_batches()


def test_reading_creates_no_file(store):
    assert store.read(store.list_active_ids()) == []
    assert not store.path.exists()


def test_a_newer_format_is_refused(store):
    store.record(VERDICT)
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("PRAGMA user_version = 4")
    with pytest.raises(DutiError, match=r"format 4.*Upgrade"):
        store.list_active_ids()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE bases SET basis = '{'",
        "UPDATE bases SET basis = '[]'",
        "DELETE FROM bases",
        "DELETE FROM decided_rows",
        "DROP TABLE decisions",
        "UPDATE decided_rows SET label = x'00ff'",
        "UPDATE decided_rows SET label = CAST(x'ff' AS TEXT)",
        "PRAGMA user_version = 0",
    ],
)
def test_damaged_store_is_rejected_and_not_modified(store, damage):
    store.record(VERDICT)
    with closing(sqlite3.connect(store.path)) as db:
        db.executescript(damage)
    before = store.path.read_bytes()
    with pytest.raises(DutiError, match=r"verdicts\.sqlite"):
        store.verify()
    assert store.path.read_bytes() == before


def test_error_names_the_damaged_file(store):
    store.path.write_text("not a database, and long enough to be read as a header" * 5)
    with pytest.raises(DutiError, match=r"verdicts\.sqlite"):
        store.list_active_ids()


def test_undoing_skips_leaves_those_of_another_label_column(store):
    skip_id = store.record(Decision("skip", "id 1: skipped", BASIS, ["key"], ["a"], [None]))
    DecisionStore(store.path, "another column").undo_skips()
    assert store.list_active_ids() == [skip_id]
