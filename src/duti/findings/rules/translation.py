"""Translation of a portable expression to polars' SQL, preserving its meaning in the database engines."""

import unicodedata
from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlglot import exp

from duti.data.columns.categories import to_level
from duti.data.dataset import Column, StorageDetails
from duti.findings.rules import sql
from duti.findings.rules.errors import InvalidExpressionError
from duti.findings.rules.syntax import (
    Node,
    format_expression,
    format_operand,
    get_function_name,
    is_cast_to_text,
    rewrite_nodes,
)
from duti.utils.parsing.dates import ISO_DATE, parse_iso_milliseconds
from duti.utils.text import quote_value

# Outside their domains these give NaN, which polars orders above every number. SQLite gives NULL.
PARTIAL_FUNCTIONS = frozenset(["ln", "log", "log1p", "log2", "log10", "sqrt", "power", "pow", "asin", "acos"])
TEXT_FUNCTIONS = frozenset(["substr", "left", "right", "strftime", "lower", "upper", "replace", "concat"])


def translate_to_polars(tree: Node, columns: Mapping[str, Column], storage: StorageDetails) -> str:
    """Return `tree` as polars SQL, with the keys of `columns` renamed c0, c1, ... in order."""
    aliases = {name: f"c{index}" for index, name in enumerate(columns)}
    by_alias = dict(zip(aliases.values(), columns.values(), strict=True))
    renamed = rewrite_nodes(tree, lambda node: aliases[node.name] if isinstance(node, exp.Column) else None)
    typed = rewrite_nodes(renamed, lambda node: _translate_literal(node, by_alias))
    return format_expression(rewrite_nodes(typed, lambda node: _translate_operation(node, by_alias, storage)))


def _translate_literal(node: Node, columns: Mapping[str, Column]) -> str | None:
    """Return a literal in the form that the columns hold: a float, a UTC timestamp or normalized text."""
    if not isinstance(node, exp.Literal) or isinstance(node.parent, exp.Interval | exp.DataTypeParam):
        return None
    text = node.name
    parent: Node = node.parent
    if node.is_number:
        return f"{text}e0" if "." in text and "e" not in text.lower() else None
    operands = list(parent.iter_expressions()) if isinstance(parent, exp.Predicate) else []
    other_operand = next((operand for operand in operands if not operand.is_string), None)
    column = columns[other_operand.name] if isinstance(other_operand, exp.Column) else None
    is_pattern = isinstance(parent, exp.Like | exp.ILike)
    nearest_column = parent.find(exp.Column)
    # Text cells are not normalized like the levels of a categorical column.
    if nearest_column and columns[nearest_column.name].kind == "text":
        return sql.format_literal(
            unicodedata.normalize("NFKC", text.strip() if column and not is_pattern else text)
        )
    if column and column.kind == "category":
        return sql.format_literal(text if is_pattern and text != text.strip() else to_level(text))
    is_text = (
        is_pattern or is_cast_to_text(other_operand) or get_function_name(other_operand) in TEXT_FUNCTIONS
    )
    has_dates = any(column.kind == "date" for column in columns.values())
    if has_dates and not is_text and ISO_DATE.match(text):
        if (milliseconds := parse_iso_milliseconds(text)) is None:
            raise InvalidExpressionError(f"{quote_value(text)} is not a valid date")
        return f"CAST('{datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)}' AS TIMESTAMP)"
    return sql.format_literal(to_level(text)) if text == text.strip() else None


def _translate_operation(node: Node, columns: Mapping[str, Column], storage: StorageDetails) -> str | None:
    """Return SQL for an operation that polars evaluates differently from the engines, or None to keep it."""
    if isinstance(node, exp.Div | exp.Mod) and not (node.expression.is_number and node.expression.to_py()):
        operator = "/" if isinstance(node, exp.Div) else "%"
        return f"{format_operand(node.this)} {operator} nullif({format_expression(node.expression)}, 0)"
    if is_cast_to_text(node) and isinstance(node.this, exp.Column):
        alias, column = node.this.name, columns[node.this.name]
        if column.kind == "date":
            layout = max(storage.date_layouts[column.name], key=len)
            time_format = "%H:%M:%S%.f" if layout[16:17] == ":" else "%H:%M"
            return f"strftime({alias}, '%Y-%m-%d{layout[10:11] and layout[10] + time_format}')"
        return f"CAST(CAST({alias} AS BIGINT) AS TEXT)" if column.name in storage.integer_columns else None
    name = get_function_name(node)
    arguments = list(map(format_expression, node.expressions)) if name else []
    if name == "date" and len(arguments) == 1:
        return f"CAST({arguments[0]} AS DATE)"
    if name in PARTIAL_FUNCTIONS:
        floats = ", ".join(f"CAST({argument} AS DOUBLE PRECISION)" for argument in arguments)
        call = f"{'log10' if name == 'log' else name}({floats})"
        return f"nullif(nullif({call}, CAST('NaN' AS DOUBLE PRECISION)), CAST('-inf' AS DOUBLE PRECISION))"
    return None
