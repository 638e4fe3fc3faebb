"""A table or a view in a SQL database, which is only ever read. Its corrected copy is a SQL script."""

from __future__ import annotations

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from duti.errors import DutiError
from duti.io.concatenation import concatenate_frames
from duti.io.formats.sql_script import DIALECTS, DatabaseTable, write_script
from duti.io.formats.sql_text import split_table_name
from duti.io.options import format_option
from duti.io.paths import Location, is_path, is_url
from duti.io.raw_table import MAX_LISTED_COLUMNS, RawTable, make_unique_names
from duti.io.series import to_series
from duti.io.sources import database_url
from duti.io.sources.base import ReadRequest, Source
from duti.utils.text import format_list, quote_value

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine, Inspector

SQLITE_MAGIC_NUMBER = b"SQLite format 3\0"
BATCH_ROWS = 50_000  # held as Python objects at once


class DatabaseSource(Source):
    """A SQLAlchemy URL or the path of a SQLite file, with the table's name in `options.table`."""

    path = None  # a SQLite file's size and time miss the commits in its write-ahead log

    @classmethod
    def can_open(cls, location: Any) -> bool:
        if is_url(location):
            return True
        if is_path(location) and os.path.isfile(path := Path(location).expanduser()):
            with suppress(OSError), path.open("rb") as file:
                return file.read(len(SQLITE_MAGIC_NUMBER)) == SQLITE_MAGIC_NUMBER
        return False

    @cached_property
    def _url(self) -> URL:
        return database_url.parse_url(self.location)

    @property
    def _sqlite_path(self) -> Path | None:
        if not is_url(self.location):
            return Path(self.location).expanduser()
        if self._url.get_backend_name() != "sqlite":
            return None
        return Path((self._url.database or "").removeprefix("file:")).expanduser()

    @property
    def paths(self) -> list[Path]:
        return [self._sqlite_path] if self._sqlite_path else []

    @property
    def name(self) -> str:
        return self.options.table or Path(self._sqlite_path or self._url.database or "the database").name

    @property
    def output_name(self) -> str:
        return re.sub(r"\W", "_", self.options.table or Path(self.name).stem) + ".sql"

    def to_config(self) -> Location:
        return self._sqlite_path or database_url.remove_credentials(self._url).render_as_string()

    def compute_fingerprint(self) -> str:
        """Hash the rows, since a database records no version of a table."""
        row_hashes = (frame := self._fetch_table().frame).hash_rows().to_numpy()
        return hashlib.sha256(repr(frame.columns).encode() + row_hashes.tobytes()).hexdigest()

    def validate_destination(self, output_path: Path) -> None:
        if output_path.suffix.lower() != ".sql":
            raise DutiError(
                f"A database's corrections are a SQL script, which cannot be named {output_path.name}. "
                "End the name in .sql."
            )

    def read_table(self, request: ReadRequest) -> RawTable:
        table, notes = self._fetch_table(), []
        if not self._sqlite_path and database_url.remove_credentials(self._url) != self._url:
            notes.append(database_url.PASSWORD_ADVICE)
        if table.dialect not in DIALECTS:
            notes.append(f"`duti apply` cannot write a script for {table.dialect}. Use the findings instead.")
        elif table.is_view:
            notes.append(f"The script from `duti apply` needs the view {table.name} to be updatable.")
        return RawTable(
            table.name,
            table.frame,
            default_id=table.primary_key[0] if len(table.primary_key) == 1 else None,
            write_updated_copy=partial(write_script, table),
            notes=tuple(notes),
            header=tuple(table.stored_names.values()),
        )

    def _fetch_table(self) -> DatabaseTable:
        """Read the table, in an order that is the same each time, with values as the driver returns them."""
        import sqlalchemy as sa

        with self._connect() as connection:
            inspector, dialect = sa.inspect(connection), connection.dialect.name
            name, schema, table_name, is_view = self._find_table(inspector)
            types = {column["name"]: column["type"] for column in inspector.get_columns(table_name, schema)}
            names = dict(zip(types, make_unique_names(types, name), strict=True))
            key = inspector.get_pk_constraint(table_name, schema)["constrained_columns"]
            json_names = [column for column in types if isinstance(types[column], sa.JSON)]
            columns = (sa.cast(sa.column(c), sa.Text) if c in json_names else sa.column(c) for c in types)
            query = sa.select(*columns).select_from(sa.table(table_name, schema=schema))
            rows = connection.execution_options(yield_per=BATCH_ROWS).execute(
                query.order_by(*map(sa.column, key))
            )
            batches = [
                pl.DataFrame(
                    {
                        c: to_series(list(v))
                        for c, v in zip(names.values(), zip(*batch, strict=True), strict=True)
                    }
                )
                for batch in rows.partitions()
            ]
        frame = concatenate_frames(batches or [pl.DataFrame(schema=list(names.values()))])
        if not key and dialect != "sqlite":  # a server may scan in any order
            frame = frame.sort([pl.nth(j) for j, dtype in enumerate(frame.dtypes) if not dtype.is_nested()])
        return DatabaseTable(
            name,
            dialect,
            frame,
            stored_names={column: stored for stored, column in names.items()},
            primary_key=[names[c] for c in key if frame.schema[names[c]] != pl.Binary],
            json_columns=[names[column] for column in json_names],
            is_view=is_view,
        )

    def _find_table(self, inspector: Inspector) -> tuple[str, str | None, str, bool]:
        """Return the table's full name, its schema, its name there, and whether it is a view.

        Without `options.table`, the database must have only one table.
        """
        *qualifiers, table_name = split_table_name(self.options.table) if self.options.table else [""]
        schema = ".".join(qualifiers) or None
        tables, views = inspector.get_table_names(schema), inspector.get_view_names(schema)
        if not table_name and len(tables) == 1 and not views:
            return f'"{tables[0]}"' if "." in tables[0] else tables[0], schema, tables[0], False
        if table_name and inspector.has_table(table_name, schema):
            return self.name, schema, table_name, table_name in views
        problem = (
            f"There is no table {quote_value(self.name)} in" if table_name else "Name the table to read in"
        )
        names = format_list(map(quote_value, [*tables, *views]), MAX_LISTED_COLUMNS) or "none"
        raise DutiError(
            f"{problem} {self.to_config()}, which has {names}. Pass {format_option('table', 'NAME')}, or "
            f"for trusted rows {format_option('trusted_table', 'NAME')}."
        )

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        """Yield a read-only connection. Errors lose their causes, whose arguments may hold a password."""
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with self._create_engine().connect() as connection:
                yield connection.execution_options(postgresql_readonly=True)
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0].rstrip(".")
            is_login_error = not self._sqlite_path and "password" in cause.lower()
            remedy = database_url.PASSWORD_ADVICE if is_login_error else "Check the location and your access."
            message = f"Cannot read {self.to_config()}: {cause}. {remedy}"
            raise DutiError(database_url.redact_credentials(message)) from None

    def _create_engine(self) -> Engine:
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import NoSuchModuleError

        if self._sqlite_path:
            connect = partial(sqlite3.connect, f"{self._sqlite_path.absolute().as_uri()}?mode=ro", uri=True)
            return create_engine("sqlite://", creator=connect, poolclass=NullPool)
        url = database_url.to_connection_url(self._url)
        try:
            return create_engine(url, poolclass=NullPool)
        except NoSuchModuleError:
            raise DutiError(
                f"Cannot read a {url.drivername}:// URL. If it is a file's, download the file; if it is a "
                "database's, install the SQLAlchemy dialect for it."
            ) from None
        except ImportError as error:
            is_postgres = url.drivername == "postgresql+psycopg"
            remedy = "Run: pip install 'psycopg[binary]'" if is_postgres else "Install it."
            raise DutiError(
                f"Reading {self._url.drivername}:// needs the driver {error.name}. {remedy}"
            ) from None
