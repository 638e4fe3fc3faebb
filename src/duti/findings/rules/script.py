"""The SQL script that applies a pattern.

The script lists the pattern's rows in a temporary table, and has one statement that writes to the user's
table. That statement is atomic and repeats the check itself, so the script is safe in a shell that continues
after an error, and it neither opens nor commits a transaction.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, get_args

import polars as pl

from duti.errors import DutiError
from duti.io.formats.sql_text import (
    EXACT_DIGITS,
    format_literals,
    format_row_table,
    make_table_prefix,
    quote_identifier,
    quote_table,
    wrap_values,
)

if TYPE_CHECKING:
    from duti.findings.rules.updates import KeyColumn, RowUpdates

Dialect = Literal["sqlite", "duckdb", "postgres"]

MAX_OR_TERMS = 100  # an engine tries each term on each row


class UpdateLoader:
    """Builds a pattern's `RowUpdates` on demand. It pickles as those rows alone, without the table."""

    def __init__(self, build: Callable[..., RowUpdates]) -> None:
        self.build = build
        self._outcome: RowUpdates | DutiError | None = None

    def load(self) -> RowUpdates:
        """Return the updates, which are built once. If building them failed, raise the same error again."""
        outcome = self.__getstate__()["_outcome"]
        if isinstance(outcome, DutiError):
            raise outcome
        return outcome

    def __getstate__(self) -> dict[str, Any]:
        if self._outcome is None:
            try:
                self._outcome = self.build()
            except DutiError as error:
                self._outcome = error
        return {"_outcome": self._outcome}


class SqlScriptMixin:
    """Adds `to_sql` to a pattern. The loader is not a dataclass field, so it is never stored or exported."""

    update_loader: UpdateLoader | None = None

    def to_sql(self, table: str, dialect: Dialect = "sqlite") -> str:
        """Return a SQL script that applies this pattern to a database table.

        The script changes exactly the pattern's rows, to the labels that accepting the pattern writes. If one
        of them is missing, duplicated or has another label, a constraint fails and no row changes. For a
        lossy pattern, the script is a SELECT of its rows.

        Parameters
        ----------
        table : str
            The table's name, such as ``sales`` or ``shop.sales``. Put a part that contains a period in
            double quotes.
        dialect : {"sqlite", "duckdb", "postgres"}, default="sqlite"
            The database engine.

        Returns
        -------
        script : str
            SQL statements. They neither open nor commit a transaction.

        Raises
        ------
        DutiError
            If `table` or `dialect` is invalid, or no columns identify the pattern's rows.

        Examples
        --------
        >>> import numpy as np
        >>> import polars as pl
        >>> import duti
        >>> rng = np.random.default_rng(0)
        >>> size, shop = rng.uniform(1, 9, 200), np.tile(["a", "b", "c", "d"], 50)
        >>> price = (20 + 3 * size + rng.normal(size=200)).round(2)
        >>> true = pl.DataFrame({"id": range(200), "size": size, "shop": shop, "price": price})
        >>> sales = true.with_columns(price=np.where(shop == "b", 100 * price, price))
        >>> pattern = duti.debug(sales, "price", trusted=true[:40], id="id").patterns[0]
        >>> print(pattern.to_sql("shop.sales", dialect="postgres").splitlines()[0])
        -- Changes exactly 50 rows. If any is missing, duplicated or edited, it changes none.
        """
        if dialect not in get_args(Dialect):
            raise DutiError(f"dialect must be 'sqlite', 'duckdb' or 'postgres'; got {dialect!r}.")
        target = quote_table(table)
        if self.update_loader is None:
            raise DutiError("This pattern has no table. Call to_sql on one of a result's `patterns`.")
        updates = self.update_loader.load()
        return (_format_select if updates.new_labels is None else _format_update)(updates, target, dialect)


def attach_loader(pattern: object, loader: UpdateLoader | None) -> None:
    """Set `update_loader` on a frozen dataclass."""
    object.__setattr__(pattern, "update_loader", loader)


def _format_update(updates: RowUpdates, target: str, dialect: Dialect) -> str:
    """Return the script that updates the quoted table `target`."""
    keys, new_labels, copy_counts = updates.keys, updates.new_labels, updates.duplicate_counts
    assert new_labels is not None
    if new_labels.is_empty():
        return "-- This pattern changes no row.\n"
    label = quote_identifier(keys[-1].name)
    aliases = [*(f"key_{number}" for number in range(1, len(keys))), "given_label"]
    definitions = [
        f"t.{quote_identifier(key.name)} AS {alias}" for key, alias in zip(keys, aliases, strict=True)
    ]
    definitions.append(f"t.{label} AS new_label")
    columns = [*(key.cells for key in keys), new_labels]
    if copy_counts is not None:
        definitions.append("0 AS copy_count")
        columns.append(pl.Series(copy_counts))
    literals = zip(*(format_literals(cells, dialect) for cells in columns), strict=True)
    rows = [f"({', '.join(row)})" for row in literals]
    prefix = make_table_prefix(target, rows)
    rows_table, check_table = f"{prefix}_rows", f"{prefix}_check"

    pairs = list(zip(keys, aliases, strict=True))
    matches = " AND ".join(_format_match(key, alias) for key, alias in pairs)
    expected_count = "1" if copy_counts is None else "max(r.copy_count)"
    group_columns = ", ".join(f"r.{alias}" for alias in aliases)
    count_query = (
        f"SELECT count(*) FROM (\n  SELECT 1 FROM {target} AS t JOIN {rows_table} AS r ON {matches}\n"
        f"  GROUP BY {group_columns} HAVING count(*) = {expected_count}\n) AS matched"
    )
    if _needs_fraction(keys[-1].cells, new_labels):  # DuckDB and PostgreSQL round to fit an integer column
        new_number = _cast_to_double("new_label")
        count_query += f" WHERE EXISTS (SELECT 1 FROM {rows_table} WHERE {new_number} <> round({new_number}))"
    cleanup = [f"DROP TABLE IF EXISTS {rows_table}", f"DROP TABLE IF EXISTS {check_table}"]
    statements = [
        *cleanup,
        *format_row_table(rows_table, definitions, target, rows),
        # SQLite joins on a computed key only through an index.
        f"CREATE INDEX {prefix}_index ON {rows_table} "
        f"({', '.join(f'({_format_key(key, alias)})' for key, alias in pairs)})",
        f"CREATE TEMP TABLE {check_table} (\n  matched_rows BIGINT "
        f"CONSTRAINT every_listed_row_is_as_checked CHECK (matched_rows = {len(rows)})\n)",
        f"INSERT INTO {check_table} {count_query}",
        f"UPDATE {target} AS t SET {label} = r.new_label FROM {rows_table} AS r\n"
        f"WHERE {matches} AND {len(rows)} = ({count_query})",
        *cleanup,
    ]
    row_count = len(rows) if copy_counts is None else copy_counts.sum()
    header = (
        f"-- Changes exactly {row_count} rows. If any is missing, duplicated or edited, it changes none.\n"
    )
    return header + "".join(f"{statement};\n" for statement in statements)


def _needs_fraction(given_labels: pl.Series, new_labels: pl.Series) -> bool:
    """Return whether the given labels fit an integer column, and the new ones do not."""
    given, new = (cells.cast(pl.Float64, strict=False).drop_nulls() for cells in (given_labels, new_labels))
    return new_labels.dtype.is_float() and not (given.to_numpy() % 1).any() and (new.to_numpy() % 1).any()


def _format_select(updates: RowUpdates, target: str, dialect: Dialect) -> str:
    """Return a SELECT that lists the key with the most distinct values, for each combination of the rest."""
    keys = sorted(updates.keys, key=lambda key: key.cells.n_unique())
    operands = [_format_key(key, f"t.{quote_identifier(key.name)}") for key in keys]
    groups: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for *others, last in zip(*(format_literals(key.comparison_values, dialect) for key in keys), strict=True):
        groups[tuple(others)][last] = None
    if len(groups) > MAX_OR_TERMS:
        terms = _format_row_values(keys, operands, dialect)
    else:
        terms = [
            " AND ".join(map(_format_membership, operands, [*([value] for value in others), list(values)]))
            for others, values in groups.items()
        ]
    return f"SELECT * FROM {target} AS t\nWHERE " + ("\nOR ".join(terms) or "FALSE") + ";\n"


def _format_row_values(keys: Sequence[KeyColumn], operands: Sequence[str], dialect: Dialect) -> list[str]:
    """Return a term `(a, b) IN (VALUES ...)` for each combination of keys that are NULL."""
    columns, operands = [key.comparison_values for key in keys], list(operands)
    for index, cells in enumerate(columns):
        # VALUES gives a quoted literal the type text, which PostgreSQL compares with no numeric column.
        if cells.dtype == pl.String and (cells.str.len_bytes() <= EXACT_DIGITS).all():
            numbers = cells.cast(pl.Float64, strict=False)
            if numbers.is_finite().sum() == cells.count():
                columns[index], operands[index] = numbers, _cast_to_double(operands[index])
    groups: dict[tuple[bool, ...], list[str]] = defaultdict(list)
    for row in zip(*(format_literals(cells, dialect) for cells in columns), strict=True):
        is_known = tuple(value != "NULL" for value in row)
        groups[is_known].append(f"({', '.join(compress(row, is_known))})")
    terms = []
    for is_known, rows in groups.items():
        tests = [f"{operand} IS NULL" for operand, known in zip(operands, is_known, strict=True) if not known]
        if any(is_known):
            tests.append(f"({', '.join(compress(operands, is_known))}) IN (VALUES\n{wrap_values(rows)}\n)")
        terms.append(" AND ".join(tests))
    return terms


def _format_membership(operand: str, literals: Sequence[str]) -> str:
    """Return the predicate that `operand` is one of `literals`, which may include NULL."""
    values = [literal for literal in literals if literal != "NULL"]
    if not values:
        return f"{operand} IS NULL"
    test = f"{operand} = {values[0]}" if len(values) == 1 else f"{operand} IN (\n{wrap_values(values, 10)}\n)"
    return test if len(values) == len(literals) else f"({test} OR {operand} IS NULL)"


def _format_match(key: KeyColumn, alias: str) -> str:
    """Return the join condition on `key` between the user's table t and the temporary table r."""
    stored, expected = f"t.{quote_identifier(key.name)}", f"r.{alias}"
    equality = f"{_format_key(key, stored)} = {_format_key(key, expected)}"
    return f"({equality} OR {stored} IS NULL AND {expected} IS NULL)" if key.cells.has_nulls() else equality


def _format_key(key: KeyColumn, column: str) -> str:
    """Return the expression that is compared for `key`: the SQL counterpart of `comparison_values`."""
    return column if key.scale is None else f"round({_cast_to_double(column)} * {key.scale:.0e})"


def _cast_to_double(column: str) -> str:
    return f"CAST({column} AS DOUBLE PRECISION)"
