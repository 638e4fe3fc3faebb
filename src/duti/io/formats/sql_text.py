"""SQL identifiers, literals and temporary tables, valid in SQLite, DuckDB and PostgreSQL alike."""

import csv
import hashlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from duti.errors import DutiError

EXACT_DIGITS = 15  # DuckDB parses 0.1 as a DECIMAL; with more digits, it may convert to another float
ROWS_PER_INSERT = 5000  # bounds the memory of each engine's parser
VALUES_PER_LINE = 4


def quote_identifier(name: str) -> str:
    """Return `name` in double quotes. Every name is quoted, since the engines reserve different words.

    >>> print(quote_identifier('size "L"'))
    "size ""L"\""
    """
    return '"' + name.replace('"', '""') + '"'


def split_table_name(table: str) -> list[str]:
    """Return the parts of a table name, which is split at the periods outside double quotes."""
    is_name = isinstance(table, str) and table.isprintable()
    parts = next(csv.reader([table], delimiter=".")) if is_name else []
    if not parts or not all(parts):
        raise DutiError(f"table must be a name such as 'sales' or 'shop.sales'; got {table!r}.")
    return parts


def quote_table(table: str) -> str:
    """Quote each part of a table name.

    >>> print(quote_table("shop.order"), quote_table('"sales.2024"'))
    "shop"."order" "sales.2024"
    """
    return ".".join(map(quote_identifier, split_table_name(table)))


def make_table_prefix(target: str, rows: Sequence[str]) -> str:
    """Return a prefix that keeps a script's tables apart from the user's, and from another script's."""
    return "duti_" + hashlib.sha256("".join([target, *rows]).encode()).hexdigest()[:8]


def format_row_table(name: str, definitions: Sequence[str], target: str, rows: Sequence[str]) -> list[str]:
    """Return the statements that create the temporary table `name`, and insert the formatted `rows`.

    `definitions` select its columns from `target`, as `t`. Copying their types makes each literal convert
    as the loaded cell did.
    """
    return [
        f"CREATE TEMP TABLE {name} AS\nSELECT {', '.join(definitions)} FROM {target} AS t LIMIT 0",
        *(
            f"INSERT INTO {name} VALUES\n{wrap_values(rows[start : start + ROWS_PER_INSERT])}"
            for start in range(0, len(rows), ROWS_PER_INSERT)
        ),
    ]


def format_literal(value: Any) -> str:
    """Return `value` as a SQL literal. A long float gets an exponent, so that it is parsed as a float.

    >>> print(*map(format_literal, ["O'Hare", True, 3.0, -0.25, 1 / 3]))
    'O''Hare' TRUE 3 -0.25 0.3333333333333333e0
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        text = repr(value).removesuffix(".0")
        return text + "e0" * ("." in text and "e" not in text and len(text) > EXACT_DIGITS)
    return "'" + str(value).replace("'", "''") + "'"


def format_float(value: float) -> str:
    """Return a literal with a decimal point or an exponent, to avoid integer division."""
    text = format_literal(float(value))
    return text + ".0" * text.lstrip("-").isdigit()


def wrap_values(values: Sequence[str], per_line: int = VALUES_PER_LINE) -> str:
    lines = (", ".join(values[start : start + per_line]) for start in range(0, len(values), per_line))
    return "  " + ",\n  ".join(lines)


def format_literals(values: Iterable[Any], dialect: str) -> list[str]:
    def format_value(value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, float) and np.isfinite(value):
            return format_float(value)
        return format_literal(value) if isinstance(value, int) else _format_text(str(value), dialect)

    return list(map(format_value, values))


def _format_text(text: str, dialect: str) -> str:
    r"""Return `text` as SQL, with char() for backslashes and characters that a terminal or clipboard alters.

    >>> print(_format_text("it's\r\n", "sqlite"))
    'it''s' || char(13) || char(10)
    """
    if text.isprintable() and "\\" not in text:
        return format_literal(text)
    function = "char" if dialect == "sqlite" else "chr"
    parts: list[str] = []
    for is_plain, group in groupby(text, lambda character: character.isprintable() and character != "\\"):
        run = "".join(group)
        parts += [format_literal(run)] if is_plain else [f"{function}({ord(character)})" for character in run]
    return " || ".join(parts)
