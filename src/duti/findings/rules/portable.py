"""Rewriting of a user's expression so that SQLite, DuckDB, PostgreSQL and duti evaluate it alike."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from duti.data.columns.categories import to_level
from duti.data.dataset import SECONDS_PER_DAY, Column, Dataset
from duti.findings.rules import sql
from duti.findings.rules.errors import InvalidExpressionError
from duti.findings.rules.syntax import (
    COMPARISONS,
    Node,
    format_expression,
    format_operand,
    get_function_name,
    is_cast_to_text,
    parse_expression,
    rewrite_nodes,
)
from duti.utils.parsing.dates import format_iso_bound, get_offset_seconds, parse_iso_milliseconds
from duti.utils.text import quote_value

MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}
REAL_FUNCTIONS = frozenset(["ln", "log", "log2", "log10", "exp", "sqrt", "power", "pow", "pi"])
INTEGER_FUNCTIONS = frozenset(["floor", "ceil", "ceiling", "trunc"])
NONSTANDARD_CAST = re.compile(r"\bAS\s+DOUBLE\s*\)", re.IGNORECASE)  # PostgreSQL needs DOUBLE PRECISION


def make_portable(text: str, dataset: Dataset, columns: Mapping[str, Column]) -> str:
    """Return the rewritten `text`, or `text` itself if the engines agree on it.

    `columns` are keyed by their names in `text`.
    """
    tree = parse_expression(text)
    rewritten = rewrite_nodes(tree, _Rewriter(dataset, columns).rewrite)
    rewritten = rewrite_nodes(rewritten, _Rewriter(dataset, columns).rewrite_column)
    result = format_expression(rewritten)
    return text if result == format_expression(tree) and not NONSTANDARD_CAST.search(text) else result


@dataclass(frozen=True)
class _Rewriter:
    """Each `rewrite` method returns SQL for a node, or None to keep it. Rewriting is idempotent."""

    dataset: Dataset
    columns: Mapping[str, Column]

    def rewrite(self, node: Node) -> str | None:
        """Rewrite an operator or a function call on which the engines disagree."""
        if isinstance(node, exp.Div):
            return self._rewrite_division(node.this, node.expression)
        if isinstance(node, exp.Mod):
            return self._rewrite_remainder(node.this, node.expression)
        if isinstance(node, exp.Cast):
            return self._rewrite_cast(node)
        if isinstance(node, exp.Substring):
            return self._rewrite_substring([node.args[key] for key in node.arg_types if node.args.get(key)])
        if type(node) in COMPARISONS or isinstance(node, exp.In | exp.Between):
            return self._rewrite_comparison(node)
        name, arguments = get_function_name(node), node.expressions
        if name == "substr":
            return self._rewrite_substring(arguments)
        if name == "round" and len(arguments) in (1, 2):
            return _rewrite_round(*arguments)
        if name == "mod" and len(arguments) == 2:
            return self._rewrite_remainder(*arguments)
        if name == "log" and len(arguments) == 2:  # PostgreSQL has it for decimals only
            return f"ln({format_expression(arguments[1])}) / ln({format_expression(arguments[0])})"
        return None

    def rewrite_column(self, node: Node) -> str | None:
        """Use the source's header, and read NaN and infinity as NULL."""
        if not isinstance(node, exp.Column):
            return None
        name = self.columns[node.name].name
        if name in self.dataset.storage.non_finite_columns and not _is_in_finite_check(node):
            return sql.quote_finite(self.dataset, name)
        header = self.dataset.storage.padded_names.get(name, name)
        is_same = node.name == header if node.this.quoted else node.name.lower() == header.lower()
        return None if is_same else sql.quote_identifier(header)

    def _get_column(self, node: Node) -> Column | None:
        return self.columns[node.name] if isinstance(node, exp.Column) else None

    def _infer_type(self, node: Node) -> Literal["integer", "real"] | None:
        """Return the numeric type that every engine gives `node`, or None."""
        if isinstance(node, exp.Literal) and node.is_number:
            return "integer" if node.name.isdigit() else "real"
        if (column := self._get_column(node)) and column.kind == "number":
            return "integer" if column.name in self.dataset.storage.integer_columns else "real"
        if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES, "double"):
            return "real" if node.to.is_type("double") else "integer"
        name = get_function_name(node)
        if isinstance(node, exp.Div) or name in REAL_FUNCTIONS or (name == "trunc" and node.find(exp.Div)):
            return "real"
        if name in ("abs", "nullif") and node.expressions:
            return self._infer_type(node.expressions[0])
        if isinstance(node, exp.Paren | exp.Neg):
            return self._infer_type(node.this)
        if isinstance(node, exp.Case) and len(node.args["ifs"]) == 1 and not node.args.get("default"):
            return self._infer_type(node.args["ifs"][0].args["true"])
        if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Mod):
            types = {self._infer_type(node.this), self._infer_type(node.expression)}
            return "real" if "real" in types else "integer" if types == {"integer"} else None
        return "integer" if name == "length" else None

    def _rewrite_division(self, dividend: Node, divisor: Node) -> str | None:
        """Avoid integer division, and give NULL for a zero divisor."""
        is_real = "real" in (self._infer_type(dividend), self._infer_type(divisor))
        if is_real and not self._may_be_zero(divisor):
            return None
        left, right = format_operand(dividend), self._format_divisor(divisor)
        if not is_real and right.isdigit():
            right += ".0"
        elif not is_real:
            left = f"CAST({format_expression(dividend.unnest())} AS DOUBLE PRECISION)"
        return f"{left} / {right}"

    def _rewrite_remainder(self, dividend: Node, divisor: Node) -> str | None:
        """Express % with trunc, except on integers: SQLite truncates floats, and PostgreSQL rejects them."""
        left, right = format_operand(dividend), format_operand(divisor)
        if self._infer_type(dividend) == self._infer_type(divisor) == "integer":
            return f"{left} % {self._format_divisor(divisor)}" if self._may_be_zero(divisor) else None
        return f"{left} - {right} * trunc({self._rewrite_division(dividend, divisor) or f'{left} / {right}'})"

    def _may_be_zero(self, node: Node) -> bool:
        """Return False only if `node` is known to be nonzero in every row of this table."""
        node = node.unnest()
        if isinstance(node, exp.Cast):
            return not node.to.is_type("double") or self._may_be_zero(node.this)
        if (column := self._get_column(node)) and column.kind == "number":
            return bool((column.values == 0).any())
        if isinstance(node, exp.Case) and _is_in_finite_check(node.args["ifs"][0].this):
            return self._may_be_zero(node.args["ifs"][0].args["true"])
        if isinstance(node, exp.Neg | exp.Mul | exp.Div):
            return any(map(self._may_be_zero, node.iter_expressions()))
        if isinstance(node, exp.Literal) and node.is_number:
            return not float(node.name)
        if get_function_name(node) == "ln" and node.expressions and node.expressions[0].is_number:
            return node.expressions[0].to_py() == 1
        return get_function_name(node) not in ("nullif", "pi")

    def _may_have_fraction(self, node: Node) -> bool:
        """Return whether `node` is a float that may not be a whole number."""
        node = node.unnest()
        name = get_function_name(node)
        if isinstance(node, exp.Case):
            results = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
            return any(map(self._may_have_fraction, filter(None, results)))
        is_arithmetic = isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Neg)
        if is_arithmetic or name in ("abs", "coalesce", "nullif"):
            return any(map(self._may_have_fraction, node.iter_expressions()))
        return name not in INTEGER_FUNCTIONS and self._infer_type(node) == "real"

    def _format_divisor(self, node: Node) -> str:
        return (
            f"nullif({format_expression(node.unnest())}, 0)"
            if self._may_be_zero(node)
            else format_operand(node)
        )

    def _rewrite_cast(self, node: Node) -> str | None:
        operand = format_expression(node.this)
        if node.to.is_type("date", "timestamp") and node.this.is_string:  # SQLite has no DATE '...'
            return operand if isinstance(node.parent, exp.Predicate) else None
        if node.to.is_type("date"):  # SQLite would give the year
            return f"date({operand})"
        if node.to.is_type("float"):  # four bytes, except in SQLite
            return f"CAST({operand} AS DOUBLE PRECISION)"
        is_integral = not self._may_have_fraction(node.this)
        if (
            node.to.is_type(*exp.DataType.INTEGER_TYPES) and not is_integral
        ):  # DuckDB and PostgreSQL would round
            return f"CAST(trunc({operand}) AS BIGINT)"
        return None

    def _rewrite_substring(self, arguments: list[Node]) -> str | None:
        """Use substr on text. Reject negative arguments, and timestamps with time zone offsets."""
        if len(arguments) < 2:
            return None
        if any(isinstance(argument.unnest(), exp.Neg) for argument in arguments[1:]):
            raise InvalidExpressionError(
                "SQL engines disagree on a negative start or length in substr. For the last 2 characters, "
                "write substr(code, length(code) - 1)"
            )
        texts = list(map(format_expression, arguments))
        column = self._get_column(arguments[0].this if is_cast_to_text(arguments[0]) else arguments[0])
        if column and self._has_offsets(column):
            raise InvalidExpressionError(
                f"{quote_value(column.name)} has time zone offsets, so its text depends on the engine. "
                "Compare it with a date instead of using substr"
            )
        if column and column.kind in ("number", "date") and not is_cast_to_text(arguments[0]):
            texts[0] = f"CAST({texts[0]} AS TEXT)"
        elif not isinstance(arguments[0].parent, exp.Substring):
            return None
        return f"substr({', '.join(texts)})"

    def _has_offsets(self, column: Column) -> bool:
        return any(map(get_offset_seconds, self.dataset.storage.date_layouts.get(column.name, ())))

    def _rewrite_comparison(self, node: Node) -> str | None:
        """Rewrite a comparison of a date or categorical column with string literals."""
        subject, operator = node.this, COMPARISONS.get(type(node))
        if operator:
            values = [node.expression]
            if subject.is_string:
                subject, values, operator = node.expression, [subject], MIRRORED_OPERATORS[operator]
        else:
            values = node.expressions if isinstance(node, exp.In) else [node.args["low"], node.args["high"]]
            operator = "=" if isinstance(node, exp.In) else "BETWEEN"
        if not values or not all(value.is_string for value in values):
            return None
        texts = [value.name for value in values]
        is_day = get_function_name(subject) == "date" and len(subject.expressions) == 1
        column = self._get_column(subject.expressions[0] if is_day else subject)
        if column and column.kind == "date" and not _is_in_layout_branch(node):
            return self._rewrite_date_comparison(column, subject, operator, texts, is_day)
        if column and column.kind == "category" and not is_day and operator in ("=", "<>"):
            spellings = _list_spellings(column, texts)
            return (
                sql.format_in(subject.name, spellings, operator == "<>")
                if set(spellings) - set(texts)
                else None
            )
        return None

    def _rewrite_date_comparison(
        self, column: Column, subject: Node, operator: str, texts: list[str], is_day: bool
    ) -> str | None:
        """Express the comparison with >= and <, on bounds that are formatted like the stored text.

        `is_day` is True if `subject` is `date(column)`.
        """
        layouts = self.dataset.storage.date_layouts[column.name]
        timestamps = [timestamp for text in texts if (timestamp := parse_iso_milliseconds(text)) is not None]
        if len(timestamps) < len(texts):
            return None
        if is_day and not any(re.search("Z|[0-9]", layout) for layout in layouts):
            return None
        is_one_sided = operator in (">=", "<")
        if not is_day and all(
            text == format_iso_bound(timestamp, layout, is_trimmed=is_one_sided)
            for text, timestamp in zip(texts, timestamps, strict=True)
            for layout in layouts
        ):
            return None
        operand, step = (
            format_expression(subject.expressions[0] if is_day else subject),
            SECONDS_PER_DAY * 1000 if is_day else 1,
        )

        def format_comparison(operator: str, timestamp: int) -> str:
            return sql.compare_date(operand, operator, timestamp, layouts)

        if operator in ("<", ">=", "<=", ">"):
            bound = timestamps[0] if is_one_sided else timestamps[0] + step
            return format_comparison("<" if operator[0] == "<" else ">=", bound)
        intervals = (
            [timestamps] if operator == "BETWEEN" else [[timestamp, timestamp] for timestamp in timestamps]
        )
        test = " OR ".join(
            f"{format_comparison('>=', low)} AND {format_comparison('<', high + step)}"
            for low, high in intervals
        )
        return f"(NOT ({test}))" if operator == "<>" else f"({test})"


def _rewrite_round(value: Node, digits: Node = None) -> str:
    """Round halves away from zero. PostgreSQL rounds a float's to even, and takes no digits for it."""
    text = "0" if digits is None else format_expression(digits)
    if not re.fullmatch(r"-?1?\d", text):
        raise InvalidExpressionError(
            f"the digits of round must be a small integer constant; got {quote_value(text)}"
        )
    operand, half, scale = (
        format_operand(value),
        f"0.5 * sign({format_expression(value)})",
        f"1e{abs(int(text))}",
    )
    if int(text) < 0:
        return f"trunc({operand} / {scale} + {half}) * {scale}"
    return f"trunc({operand} * {scale} + {half}) / {scale}" if int(text) else f"trunc({operand} + {half})"


def _list_spellings(column: Column, texts: list[str]) -> list[str]:
    """Return `texts`, and each other stored spelling of the levels that they stand for."""
    levels, spellings = set(map(to_level, texts)), list(texts)
    for code, level in enumerate(column.levels):
        stored = column.spellings.get(code, (level,))
        if level in levels or not set(texts).isdisjoint(stored):
            spellings += [cell for cell in stored if isinstance(cell, str)]
    return list(dict.fromkeys(spellings))


def _is_in_finite_check(node: Node) -> bool:
    """Return whether `node` is part of what `sql.quote_finite` writes."""
    branch = node.find_ancestor(exp.If)
    return bool(
        branch and isinstance(branch.this, exp.Between) and branch.this.args["high"].name == sql.MAX_FINITE
    )


def _is_in_layout_branch(node: Node) -> bool:
    """Return whether `node` is part of what `sql.compare_date` writes for several layouts."""
    case = node.find_ancestor(exp.Case)
    test = case and case.args["ifs"][0].this
    return isinstance(test, exp.Like) and test.expression.name.startswith("____-__-__")
