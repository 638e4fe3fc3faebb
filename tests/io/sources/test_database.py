"""Real SQLite and PostgreSQL databases are only read, and their scripts change all rows or none."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import polars as pl
import pytest
from psycopg.conninfo import conninfo_to_dict

import duti
from duti.data.table import load_table
from duti.io.options import ReadOptions
from duti.io.raw_table import ColumnUpdate
from duti.io.readers import read_table
from duti.io.sources.database_url import PASSWORD_VARIABLE
from duti.review.session import open_review
from duti.workspace.directory import Workspace

PASSWORD = "hunter/2@x"


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, databases):
    return next(database for database in databases if database.dialect == request.param)


def get_url(database, user="duti"):
    if database.dialect == "sqlite":
        return f"sqlite:///{database.shell_command[-1]}"
    return f"postgres://{user}@/postgres?host={conninfo_to_dict(database.shell_command[-1])['host']}"


def run_sql(database, script):
    assert not database.run_in_shell(
        f"SET client_min_messages = warning;{script}" if database.dialect == "postgres" else script
    )


def read_rows(database, table="sales"):
    return database.query(f"SELECT * FROM {table} ORDER BY 1")


def write_script(database, values_by_column, rows, dropped_rows=()):
    raw_table = read_table(get_url(database), [], ReadOptions(table="sales"), "the table")
    updates = [
        ColumnUpdate(raw_table.column_names.index(name), np.array(rows), values)
        for name, values in values_by_column.items()
    ]
    raw_table.write_updated_copy(Path("fixes.sql"), updates, np.array(dropped_rows, int))
    return Path("fixes.sql").read_text()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_script_corrects_the_table_that_was_only_read(run_duti, database, given_sizes, true_sizes):
    database.load(given_sizes)
    database.load(true_sizes[:10].select("id", "y"), "verified")
    url = get_url(database)
    assert "'verified'" in run_duti(f"check {url} --label y", 2)
    run_duti(f"check {url} --table sales --label y --id id --trusted-table verified")
    assert len(Workspace.open(Path("duti-out")).load_table().dataset.trusted.rows) == 10
    assert open_review(Workspace.open(Path("duti-out")), 0).current.table_name == "sales"
    assert ".sql" in run_duti("apply duti-out --accept-flagged --out fixes.csv", 2)
    assert "has changed" not in run_duti("apply duti-out --accept-flagged --out fixes.sql")
    assert read_rows(database) == given_sizes.sort("id").rows()
    run_sql(database, Path("fixes.sql").read_text())
    assert read_rows(database) == true_sizes.sort("id").rows()
    assert "sales has changed since the check" in run_duti("apply duti-out --accept-flagged --out fixes.sql")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE sales SET y = 'edited' WHERE id = 2",
        "UPDATE sales SET y = NULL WHERE id = 3",
        "DELETE FROM sales WHERE id = 1",
        "INSERT INTO sales VALUES (2, 'edited')",
        "CREATE UNIQUE INDEX fails_the_update ON sales (y)",
    ],
)
def test_script_changes_nothing_after_another_change(database, change):
    database.load(pl.DataFrame({"id": [1, 2, 3, 4], "y": [*"abcd"]}))
    script = write_script(database, {"y": ["z", "z"]}, rows=[0, 1], dropped_rows=[2])
    run_sql(database, f"{change};")
    expected = read_rows(database)
    assert "constraint" in database.run_in_shell(script)
    assert read_rows(database) == expected


def test_script_writes_any_text_and_numbers_and_deletes(database):
    texts = ["it's; -- \\", "a\r\nb", None]
    columns = {
        "code": ["x'", "y", "z", "zz"],
        ' the "y"': [*texts, "d"],
        "price": [1 / 3, 0.1 + 0.2, None, 1e-7],
    }
    database.load(pl.DataFrame(columns))
    changes = {'the "y"': texts[::-1], "price": [2.5, None, 1 / 7]}
    run_sql(database, write_script(database, changes, rows=[0, 1, 2], dropped_rows=[3]))
    assert read_rows(database) == [("x'", None, 2.5), ("y", texts[1], None), ("z", texts[0], 1 / 7)]


def test_primary_key_is_the_default_id_and_views_are_read(database):
    run_sql(
        database,
        "DROP TABLE IF EXISTS keyed; CREATE TABLE keyed (x REAL, code TEXT PRIMARY KEY, y BOOLEAN);"
        "INSERT INTO keyed VALUES (1, 'c', TRUE), (2, 'a', FALSE), (4, 'b', TRUE);"
        "CREATE VIEW recent AS SELECT * FROM keyed WHERE x > 1;",
    )
    schema = "main" if database.dialect == "sqlite" else "public"
    keyed, recent = (
        load_table(get_url(database), "y", options=ReadOptions(table=f"{schema}.{name}"))
        for name in ("keyed", "recent")
    )
    assert keyed.dataset.ids.tolist() == [*"abc"] and keyed.dataset.given.tolist() == [0, 1, 1]
    assert recent.dataset.row_count == 2


def test_postgres_types_are_written_in_kind(postgres):
    run_sql(
        postgres,
        "DROP TABLE IF EXISTS sales; CREATE TYPE kind AS ENUM ('a', 'b\\c');"
        "CREATE TABLE sales (id UUID PRIMARY KEY, y kind, tags TEXT[], doc JSON, price NUMERIC, grade INT);"
        """INSERT INTO sales VALUES (gen_random_uuid(), 'a', '{"p q", r}', '["p"]', 1.50, 1);""",
    )
    changes = {"y": ["b\\c"], "tags": [['"', "s,t"]], "doc": ['["q"]'], "price": [2.25]}
    run_sql(postgres, write_script(postgres, changes, rows=[0]))
    assert read_rows(postgres)[0][1:5] == ("b\\c", ['"', "s,t"], ["q"], 2.25)
    with pytest.raises(duti.DutiError, match="does not fit the integer column"):
        write_script(postgres, {"grade": [1.5]}, rows=[0])


def test_connection_is_read_only(postgres):
    run_sql(postgres, "CREATE SEQUENCE counter; CREATE VIEW writing AS SELECT nextval('counter') AS y;")
    with pytest.raises(duti.DutiError, match="read-only"):
        duti.debug(get_url(postgres), "y", table="writing")


def test_scan_takes_both_tables_from_one_database():
    with closing(sqlite3.connect("shops.db")) as connection:
        shops = pd.DataFrame({"id": range(60), "size": np.arange(60) % 5, "city": ["Oslo", "Rome"] * 30})
        shops.to_sql("shops", connection, index=False)
        shops[:1].assign(city="Rome").to_sql("checked", connection, index=False)
    scan = duti.scan("sqlite:///shops.db", id="id", table="shops", trusted_table="checked")
    assert scan.corrected()["city"][:3].to_list() == ["Rome", "Rome", "Oslo"]


def test_sqlite_file_with_one_table_needs_only_its_path(databases, given_sizes):
    databases[0].load(given_sizes)
    assert duti.debug(databases[0].shell_command[-1], "y", id="id").flagged.nonzero()[0].tolist() == [7, 50]
    with pytest.raises(duti.DutiError, match="unable to open"):
        duti.debug("sqlite:///absent.db", "y")
    assert not Path("absent.db").exists()


def test_password_is_never_stored_or_printed(run_duti, monkeypatch, postgres, given_sizes):
    postgres.load(given_sizes)
    run_sql(
        postgres,
        "DROP ROLE IF EXISTS guarded;"
        f"CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data;",
    )
    encoded = quote(PASSWORD, safe="")
    urls = [get_url(postgres, f"guarded:{encoded}"), get_url(postgres, "guarded") + f"&password={encoded}"]
    flags = "--table sales --label y --id id"
    outputs = [
        run_duti(f"check '{urls[0]}' {flags} --trusted '{urls[1]}' --trusted-table sales"),
        run_duti("apply duti-out --out fixes.sql", 2),
    ]
    for url in urls:
        outputs += [
            run_duti(f"check '{url.replace('hunter', 'hunter3')}' {flags}", 2),
            run_duti(f"check '{url.replace(encoded, PASSWORD)}' {flags}", 2),
            run_duti(f"check '{url}' --table absent --label y", 2),
            run_duti(f"review '{url}'", 2),
        ]
    assert all(PASSWORD_VARIABLE in output for output in outputs[:3])
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    outputs += [run_duti("apply duti-out --out fixes.sql"), Workspace.open(Path("duti-out")).check_command]
    assert not any("hunter" in output for output in outputs)
    assert not any(b"hunter" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_missing_driver_names_its_package(monkeypatch, postgres):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(duti.DutiError, match=r"pip install 'psycopg\[binary\]'"):
        duti.debug(get_url(postgres), "y", table="sales")
