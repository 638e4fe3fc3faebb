"""The SQL script that writes corrections to a database table, in one transaction.

It lists the rows in a temporary table, and checks them before and after the change. A failed check ends the
transaction, also in a shell that continues after an error, so either every row changes or none does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from duti.errors import DutiError
from duti.io.formats import sql_text
from duti.io.options import format_option
from duti.io.raw_table import ColumnUpdate
from duti.utils.arrays import Ints
from duti.utils.text import format_count, quote_value, to_text

# By SQLAlchemy's name: how to begin a transaction that fails on a concurrent write, and how to insert a row
# whose failed constraint ends the transaction.
DIALECTS = {
    "sqlite": ("BEGIN IMMEDIATE", "INSERT OR ROLLBACK"),
    "postgresql": ("BEGIN ISOLATION LEVEL REPEATABLE READ", "INSERT"),
}
FLOAT_TOLERANCE = "1e-14"  # relative; SQLite may parse a float's last digit differently


@dataclass(frozen=True, eq=False)
class DatabaseTable:
    """The rows of a database table, and what a script needs to know about its columns."""

    name: str  # as `sql_text.quote_table` takes it
    dialect: str
    frame: pl.DataFrame
    stored_names: Mapping[str, str]  # by the column's name in `frame`
    primary_key: Sequence[str]
    json_columns: Sequence[str]  # held in `frame` as text
    is_view: bool

    def quote_column(self, name: str) -> str:
        return sql_text.quote_identifier(self.stored_names[name])


def write_script(
    table: DatabaseTable, output_path: Path, updates: Sequence[ColumnUpdate], dropped_rows: Ints
) -> None:
    """Write the script that applies `updates` to `table` and deletes `dropped_rows`."""
    if table.dialect not in DIALECTS:
        raise DutiError(f"Cannot write a script for {table.dialect}. Take the labels from the findings.")
    rows = np.unique(np.concatenate([dropped_rows, *(update.rows for update in updates)])).astype(int)
    with output_path.open("w", encoding="utf-8", newline="") as file:
        file.write(
            f"-- Updates {format_count(len(rows) - len(dropped_rows), 'row')} and deletes "
            f"{len(dropped_rows):,}. If any is missing, duplicated or relabeled, it changes none.\n"
        )
        if len(rows):
            statements = _iter_statements(table, updates, rows, np.isin(rows, dropped_rows))
            file.writelines(f"{statement};\n" for statement in statements)


def _iter_statements(
    table: DatabaseTable, updates: Sequence[ColumnUpdate], rows: Ints, is_dropped: Any
) -> Iterator[str]:
    """Yield the script's statements. The user's table is `t`, and the list of `rows` is `r`."""
    target, (begin, insert) = sql_text.quote_table(table.name), DIALECTS[table.dialect]
    names = [table.frame.columns[update.column_index] for update in updates]
    listed: dict[str, tuple[str, list[Any]]] = {}  # by alias: a column of `t`, and its values
    for number, name in enumerate(_choose_key(table, updates, names), 1):
        listed[f"key_{number}"] = name, table.frame.get_column(name).gather(rows).to_list()
    key_aliases = list(listed)
    for number, (name, update) in enumerate(zip(names, updates, strict=True), 1):
        _check_fractions(table, name, update.values)
        old_values = table.frame.get_column(name).gather(rows).to_list()
        new_by_row = dict(zip(update.rows.tolist(), update.values, strict=True))
        listed[f"old_{number}"] = name, old_values
        listed[f"new_{number}"] = name, [*map(new_by_row.get, rows.tolist(), old_values)]
    definitions = [f"t.{table.quote_column(name)} AS {alias}" for alias, (name, _) in listed.items()]
    literals = [_format_literals(table, *column) for column in listed.values()]
    values = [f"({', '.join(row)})" for row in zip(*literals, map(str, is_dropped.astype(int)), strict=True)]
    prefix = sql_text.make_table_prefix(target, values)
    rows_table, check_table = f"{prefix}_rows", f"{prefix}_check"

    def match_values(kind: str) -> str:
        tests = (_format_match(table, name, f"r.{kind}_{number}") for number, name in enumerate(names, 1))
        return " AND ".join(tests) or "TRUE"

    same_key = " AND ".join(f"t.{table.quote_column(listed[key][0])} = r.{key}" for key in key_aliases)
    joined = f"{target} AS t JOIN {rows_table} AS r ON {same_key}"
    is_checked = f"EXISTS (SELECT 1 FROM {check_table})"  # in case a shell continues after BEGIN has failed
    yield begin
    yield from sql_text.format_row_table(rows_table, [*definitions, "0 AS is_dropped"], target, values)
    yield f"CREATE INDEX {prefix}_index ON {rows_table} ({', '.join(key_aliases)})"
    yield (
        f"CREATE TEMP TABLE {check_table} (\n"
        "  matched_rows BIGINT "
        f"CONSTRAINT every_listed_row_is_as_checked CHECK (matched_rows = {len(rows)}),\n"
        "  unwritten_rows BIGINT CONSTRAINT every_listed_row_is_written CHECK (unwritten_rows = 0)\n)"
    )
    yield (
        f"{insert} INTO {check_table} (matched_rows) SELECT count(*) FROM (\n  SELECT 1 FROM {joined}\n"
        f"  GROUP BY {', '.join(f'r.{key}' for key in key_aliases)}\n"
        f"  HAVING count(*) = 1 AND count(CASE WHEN {match_values('old')} THEN 1 END) = 1\n) AS matched"
    )
    if is_dropped.any():
        yield (
            f"DELETE FROM {target} AS t WHERE {is_checked}\n"
            f"AND EXISTS (SELECT 1 FROM {rows_table} AS r WHERE {same_key} AND r.is_dropped = 1)"
        )
    if not is_dropped.all():
        assignments = ", ".join(f"{table.quote_column(name)} = r.new_{n}" for n, name in enumerate(names, 1))
        yield (
            f"UPDATE {target} AS t SET {assignments} FROM {rows_table} AS r\n"
            f"WHERE {same_key} AND {is_checked}"
        )
    yield (
        f"{insert} INTO {check_table} (unwritten_rows) SELECT count(*) FROM {joined}\n"
        f"WHERE CASE WHEN r.is_dropped = 0 AND {match_values('new')} THEN FALSE ELSE TRUE END"
    )
    yield from (f"DROP TABLE {rows_table}", f"DROP TABLE {check_table}", "COMMIT")


def _choose_key(table: DatabaseTable, updates: Sequence[ColumnUpdate], updated: Sequence[str]) -> list[str]:
    """Return the first that identifies every row: the id, the primary key, or an integer or text column."""
    others = [cells.name for cells in table.frame if cells.dtype.is_integer() or cells.dtype == pl.String]
    ids = [update.id_column for update in updates if update.id_column in table.frame.columns]
    for key in [ids[:1], list(table.primary_key), *([name] for name in others)]:
        if key and set(key).isdisjoint([*updated, *table.json_columns]):
            cells = pl.DataFrame([table.frame.get_column(name) for name in key])
            if cells.drop_nulls().n_unique() == table.frame.height:
                return key
    raise DutiError(
        f"SQL cannot identify the rows of {table.name}, which has no primary key and no unique column. "
        f"Add one, and check the table again with {format_option('id', 'id')}."
    )


def _check_fractions(table: DatabaseTable, name: str, values: list[Any]) -> None:
    """Raise `DutiError` if the database would silently round one of `values` to an integer."""
    if table.dialect != "sqlite" and table.frame.schema[name].is_integer():
        for value in (value for value in values if isinstance(value, float) and value % 1):
            raise DutiError(
                f"The label {value} does not fit the integer column {quote_value(name)}. "
                "Undo that verdict, or change the column's type."
            )


def _format_match(table: DatabaseTable, name: str, expected: str) -> str:
    """Return the condition that the column `name` of `t` equals `expected`, or that both are NULL."""
    stored = f"t.{table.quote_column(name)}"
    if name in table.json_columns:  # PostgreSQL's type json has no equality
        stored, expected = f"CAST({stored} AS TEXT)", f"CAST({expected} AS TEXT)"
    tests = [f"{stored} = {expected}", f"{stored} IS NULL AND {expected} IS NULL"]
    if table.frame.schema[name].is_float():
        tests.append(f"abs({stored} - {expected}) < {FLOAT_TOLERANCE} * abs({expected})")
    return f"({' OR '.join(tests)})"


def _format_literals(table: DatabaseTable, name: str, values: list[Any]) -> list[str]:
    """Return `values` as literals that convert to the type of the column `name`."""
    texts = [_format_array(value) if isinstance(value, list) else value for value in values]
    literals = sql_text.format_literals(texts, table.dialect)
    if table.dialect == "sqlite":
        return literals
    # An expression has the type text, which PostgreSQL converts to no other type. A plain literal converts.
    return [
        _format_escape_string(text) if "chr(" in literal and isinstance(text, str) else literal
        for text, literal in zip(texts, literals, strict=True)
    ]


def _format_array(values: list[Any]) -> str:
    """Return the text of a PostgreSQL array."""
    items = (to_text(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
    return "{" + ",".join("NULL" if v is None else f'"{i}"' for v, i in zip(values, items, strict=True)) + "}"


def _format_escape_string(text: str) -> str:
    characters = (c if c.isprintable() and c not in "\\'" else f"\\U{ord(c):08X}" for c in text)
    return f"E'{''.join(characters)}'"
