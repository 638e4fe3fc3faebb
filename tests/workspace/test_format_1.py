"""An output directory in format 1, as literals. Users hold such directories: never edit them to pass."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from duti.cli.main import main
from duti.workspace.decisions.store import Decision
from duti.workspace.directory import Workspace

PETS = """\
id,weight,town,kind
007,4.5,Oslo,cat
008,21,São Paulo,cat
009,23.25,,cat
010,3,Oslo,dog
011,5,Bergen,cat
012,25,Bergen,dog
"""
PRICES = "x,price\n1,10\n1,10\n1,30\n2,20\n2,20\n"

STORE = """
PRAGMA user_version = 1;
CREATE TABLE bases (id INTEGER PRIMARY KEY, basis TEXT NOT NULL UNIQUE);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL CHECK (kind IN ('verdict', 'accept', 'reject', 'skip')),
    label_column TEXT NOT NULL,
    basis INTEGER NOT NULL REFERENCES bases,
    description TEXT NOT NULL,
    made_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE decided_rows (decision INTEGER NOT NULL REFERENCES decisions, key TEXT NOT NULL, given, label);
CREATE INDEX rows_by_decision ON decided_rows (decision);

INSERT INTO bases VALUES
    (1, '{"columns": ["id", "weight", "town"], "id": "id"}'),
    (2, '{"columns": ["x"], "id": null}');
INSERT INTO decisions VALUES
    (1, 'verdict', 'kind', 1, 'id 007: changed to owl', '2027-01-04T12:00:00Z', 0),
    (2, 'accept', 'kind', 1, 'Heavy dogs were written as cats.', '2027-01-04T12:00:01Z', 0),
    (3, 'verdict', 'kind', 1, 'id 010: wrong but unknown', '2027-01-04T12:00:02Z', 0),
    (4, 'verdict', 'kind', 1, 'id 011: changed to dog', '2027-01-04T12:00:03Z', 1),
    (5, 'skip', 'kind', 1, 'id 011: skipped', '2027-01-04T12:00:04Z', 0),
    (6, 'reject', 'kind', 1, 'Cats in Bergen were written as dogs.', '2027-01-04T12:00:05Z', 0),
    (7, 'verdict', 'price', 2, 'id 2: changed to 11.5', '2027-01-04T12:00:06Z', 0),
    (8, 'verdict', 'price', 2, 'id 4: changed to 21', '2027-01-04T12:00:07Z', 0);
INSERT INTO decided_rows VALUES
    (1, '1477867032140480342', 'cat', 'owl'),
    (2, '632026725018525920', 'cat', 'dog'),
    (2, '16229626129963769147', 'cat', 'dog'),
    (3, '9062307789433165339', 'dog', NULL),
    (4, '10600031689014311781', 'cat', 'dog'),
    (5, '10600031689014311781', 'cat', NULL),
    (6, '8287639826621079785', 'dog', 'cat'),
    (7, '13643730043393990394', 30.0, 11.5),
    (8, '2439468100483532883', 20.0, 21.0);
"""
SETTINGS = """{
  "version": 1, "trusted": null, "ignore": [], "method": "auto", "seed": 0,
  "predictions": null, "embeddings": null, "embed": false,
  "options": {
    "encoding": null, "sheet": null, "trusted_sheet": null, "separator": null, "header_row": null,
    "decimal": null, "day_first": null, "missing": ["NA"], "match_case": null
  }
}"""


def write_output_directory(directory, train, **settings_fields):
    (directory / "settings.json").write_text(
        json.dumps(json.loads(SETTINGS) | settings_fields | {"train": str(train)})
    )
    with closing(sqlite3.connect(directory / "verdicts.sqlite")) as db:
        db.executescript(STORE)


def read_labels(path):
    return [line.rpartition(",")[2] for line in path.read_text(encoding="utf-8").splitlines()[1:]]


@pytest.mark.parametrize(
    ("table", "settings_fields", "expected"),
    [
        (PETS, {"label": "Kind", "id": "id", "task": None}, ["owl", "dog", "dog", "", "cat", "dog"]),
        (PRICES, {"label": "price", "id": None, "task": "regression"}, ["10", "10", "11.5", "20", "21"]),
    ],
    ids=["classes", "regression with duplicate rows"],
)
def test_apply_uses_format_1_decisions(tmp_path, table, settings_fields, expected):
    (train := tmp_path / "train.csv").write_text(table, encoding="utf-8")
    write_output_directory(tmp_path, train, **settings_fields)
    assert main(["apply", str(tmp_path), "--out", str(tmp_path / "fixed.csv")]) == 0
    assert read_labels(tmp_path / "fixed.csv") == expected


def test_new_decisions_are_added_to_format_1_decisions(tmp_path):
    (train := tmp_path / "train.csv").write_text(PETS, encoding="utf-8")
    write_output_directory(tmp_path, train, label="kind", id="id")
    workspace = Workspace.open(tmp_path)
    table = workspace.load_table()
    workspace.store.record(
        Decision("verdict", "", table.key_basis, table.compute_row_keys([4]), ["cat"], ["fox"])
    )
    assert main(["apply", str(tmp_path), "--out", str(tmp_path / "fixed.csv")]) == 0
    assert read_labels(tmp_path / "fixed.csv") == ["owl", "dog", "dog", "", "fox", "dog"]


def test_migration_keeps_every_decision_and_allows_new_kinds(tmp_path):
    (train := tmp_path / "train.csv").write_text(PETS, encoding="utf-8")
    write_output_directory(tmp_path, train, label="kind", id="id")
    workspace = Workspace.open(tmp_path)
    with closing(sqlite3.connect(workspace.store.path)) as db:
        before = db.execute("SELECT * FROM decisions").fetchall()
    table = workspace.load_table()
    assert (
        workspace.store.record(
            Decision("exclude", "", table.key_basis, table.compute_row_keys([5]), ["dog"], [None])
        )
        == 9
    )
    with closing(sqlite3.connect(workspace.store.path)) as db:
        assert [row[:7] for row in db.execute("SELECT * FROM decisions WHERE id < 9")] == before
    assert main(["apply", str(tmp_path), "--out", str(tmp_path / "fixed.csv")]) == 0
    assert read_labels(tmp_path / "fixed.csv") == ["owl", "dog", "dog", "", "cat"]


def test_format_1_verdict_applies_to_only_one_duplicate(tmp_path):
    """The key is that of the first duplicate with the price 30, which the fourth row has become."""
    (train := tmp_path / "train.csv").write_text("x,price\n1,10\n1,10\n1,11.5\n1,30\n7,20\n")
    write_output_directory(tmp_path, train, label="price", task="regression")
    assert main(["apply", str(tmp_path), "--out", str(tmp_path / "fixed.csv")]) == 0
    assert read_labels(tmp_path / "fixed.csv") == ["10", "10", "11.5", "30", "20"]


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize("out", ["duti-out", "."])
def test_migrated_directory_can_be_moved_with_its_table(tmp_path, transfer, out):
    for name in ("data", out):
        (tmp_path / "old" / name).mkdir(parents=True, exist_ok=True)
    (train := tmp_path / "old/data/train.csv").write_text(PETS, encoding="utf-8")
    write_output_directory(tmp_path / "old" / out, train, label="kind", id="id")
    Workspace.open(tmp_path / "old" / out)  # the migration records the directory
    transfer(tmp_path / "old", tmp_path / "new")
    assert Workspace.open(tmp_path / "new" / out).settings.train == tmp_path / "new/data/train.csv"
