"""Real SQLite, DuckDB and PostgreSQL databases, each reached through its library and its shell."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl
import psycopg
import pytest

from duti.findings.rules import sql

SQL_TYPES = {
    pl.Int64: "BIGINT",
    pl.Float64: "DOUBLE PRECISION",
    pl.String: "TEXT",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
}


class Database:
    def __init__(self, dialect, connect, shell_command):
        self.dialect, self.connect, self.shell_command = dialect, connect, shell_command

    def load(self, frame, table="sales"):
        """Replace `table`, which is already quoted, with the rows of the polars `frame`."""
        columns = ", ".join(
            f"{sql.quote_identifier(cells.name)} {SQL_TYPES[cells.dtype.base_type()]}" for cells in frame
        )
        if self.dialect == "sqlite":
            frame = frame.with_columns(
                pl.col(pl.Date).cast(pl.String), pl.col(pl.Datetime).dt.to_string("%F %T%.f")
            )
        with self.connect() as connection:
            connection.execute(f"DROP TABLE IF EXISTS {table}")
            connection.execute(f"CREATE TABLE {table} ({columns})")
            if self.dialect == "duckdb":
                connection.register("loaded", frame.to_arrow())
                connection.execute(f"INSERT INTO {table} SELECT * FROM loaded")
            elif self.dialect == "sqlite":
                connection.executemany(
                    f"INSERT INTO {table} VALUES ({','.join('?' * frame.width)})", frame.rows()
                )
                connection.commit()
            else:
                with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in frame.rows():
                        copy.write_row(row)

    def query(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchall()

    def run_in_shell(self, script):
        """Run `script` in the shell, which continues after an error. Return its error output."""
        shell = subprocess.run(self.shell_command, input=script, capture_output=True, text=True, timeout=120)
        return shell.stderr


@pytest.fixture(scope="session")
def postgres():
    """A server in a temporary directory, which listens only on a socket there."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    binaries = Path(initdb).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [binaries / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--no-sync", "-U", "duti", "-A", "trust", "-E", "UTF8", "--locale=C")
        rules_path = Path(directory, "data", "pg_hba.conf")
        rules_path.write_text(
            "local all guarded scram-sha-256\nlocal all all trust\n"
        )  # one role has a password
        options = f"-k {directory} -p 5432 -c listen_addresses='' -c fsync=off -c timezone=UTC"
        run_program("pg_ctl", "start", "-w", "-l", f"{directory}/log", "-o", options)
        address = f"host={directory} port=5432 user=duti dbname=postgres"
        try:
            yield Database(
                "postgres",
                lambda: psycopg.connect(address, autocommit=True),
                [binaries / "psql", "-Xq", address],
            )
        finally:
            run_program("pg_ctl", "stop", "-w", "-m", "immediate")


@pytest.fixture
def databases(tmp_path, postgres):
    sqlite_path, duckdb_path = tmp_path / "sales.sqlite", tmp_path / "store.duckdb"
    duckdb_shell = Path(sys.executable).with_name("duckdb")
    return [
        Database("sqlite", lambda: closing(sqlite3.connect(sqlite_path)), ["sqlite3", sqlite_path]),
        Database(
            "duckdb", lambda: duckdb.connect(duckdb_path), [duckdb_shell, "-cmd", ".bail off", duckdb_path]
        ),
        postgres,
    ]
