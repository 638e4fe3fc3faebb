"""Parsing, validation and formatting of a rule's expression. Import it lazily: sqlglot loads slowly."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokens import TokenType

from duti.findings.rules.errors import InvalidExpressionError
from duti.utils.text import quote_value

Node: TypeAlias = Any  # a sqlglot expression

MAX_DEPTH = 550  # of the syntax tree; with a deeper one, polars may overflow its stack
MAX_OPERATIONS = 2000  # rewriting repeats some operands, so nested calls grow exponentially
RECURSION_LIMIT = 3000  # sqlglot takes about 25 frames for each pair of parentheses
TOO_LONG_MESSAGE = "it is too long. Split it into several rules, or use IN for a list of values"

COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
# `polars.sql_expr` opens the files that a subquery names while it parses. It only ever receives text that was
# generated from these nodes, none of which can hold a query.
ALLOWED_NODES = frozenset(
    [
        *COMPARISONS,
        *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Interval, exp.Var, exp.Paren),
        *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.DPipe, exp.BitwiseOr),
        *(exp.And, exp.Or, exp.Xor, exp.Not, exp.Is, exp.In, exp.Between, exp.NullSafeEQ, exp.NullSafeNEQ),
        *(exp.Like, exp.ILike, exp.Escape, exp.RegexpLike, exp.RegexpILike, exp.Case, exp.If),
        *(exp.Cast, exp.TryCast, exp.DataType, exp.DataTypeParam),
        *(exp.Anonymous, exp.Extract, exp.Substring, exp.Trim, exp.StrPosition),
    ]
)
QUERY_TOKENS = frozenset([TokenType.SELECT, TokenType.WITH, TokenType.VALUES, TokenType.SEMICOLON])


class RuleDialect(Postgres):
    """PostgreSQL's grammar, in which a function call keeps its name and arguments as written."""

    class Parser(PostgresParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
            name: PostgresParser.FUNCTION_PARSERS[name]
            for name in ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION")
        }


def parse_expression(text: str) -> Node:
    """Return the syntax tree of one scalar expression, or raise `InvalidExpressionError`."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    dialect = RuleDialect()
    try:
        tokens = dialect.tokenize(text)
        for token in tokens:
            if token.comments or token.token_type in QUERY_TOKENS:
                raise _build_unsupported_error("comment" if token.comments else quote_value(token.text))
        (tree,) = dialect.parser().parse_into(exp.Condition, tokens, text)
    except ParseError as error:
        error_token = error.errors[0]["highlight"] if error.errors else ""
        raise InvalidExpressionError(
            f"it is not one expression over the table, at {quote_value(error_token)}"
        ) from None
    except SqlglotError:
        raise InvalidExpressionError("a quote or a comment is not closed") from None
    except RecursionError:
        raise InvalidExpressionError(TOO_LONG_MESSAGE) from None
    if tree is None:
        raise InvalidExpressionError("it is empty")
    depths = {id(None): 0}
    for node in tree.walk():
        depths[id(node)] = depths[id(node.parent)] + 1
        if not _is_allowed(node):
            raise _build_unsupported_error(quote_value(format_expression(node)))
    operation_count = sum(1 for _ in tree.find_all(exp.Binary, exp.Func))
    if max(depths.values()) > MAX_DEPTH or operation_count > MAX_OPERATIONS:
        raise InvalidExpressionError(TOO_LONG_MESSAGE)
    return tree


def _is_allowed(node: Node) -> bool:
    """Return whether `node` is of a type that a rule may contain, and cannot inject SQL when formatted."""
    if isinstance(node, exp.Anonymous | exp.Var):  # their names are generated without quotes
        return isinstance(node.this, str) and node.this.isidentifier()
    if isinstance(node, exp.DataType):
        return isinstance(node.this, exp.DataType.Type) and not node.args.get("kind")
    return type(node) in ALLOWED_NODES and not (isinstance(node, exp.Column) and node.table)


def _build_unsupported_error(part: str) -> InvalidExpressionError:
    return InvalidExpressionError(f"a rule is one expression over the table, with no {part} in it")


def format_expression(node: Node) -> str:
    return node.sql(dialect=RuleDialect, normalize_functions=False)


def format_operand(node: Node) -> str:
    """Return `node` as SQL, in parentheses if an enclosing operator could otherwise split it."""
    is_compound = isinstance(node, exp.Binary | exp.Predicate | exp.Not | exp.Neg)
    return f"({format_expression(node)})" if is_compound else format_expression(node)


def rewrite_nodes(tree: Node, rewrite: Callable[[Node], str | None]) -> Node:
    """Replace each node for which `rewrite` returns SQL, operands first. The input is not modified."""
    root = exp.Paren(this=tree.copy())
    for node in reversed(list(root.this.walk())):
        if (text := rewrite(node)) is not None:
            replacement = parse_expression(text)
            binds_looser = isinstance(replacement, exp.Binary) and isinstance(
                node.parent, exp.Binary | exp.Not | exp.Neg
            )
            is_safe = type(replacement) is type(node) or (
                isinstance(replacement, exp.Predicate) and isinstance(node, exp.Predicate)
            )
            node.replace(exp.Paren(this=replacement) if binds_looser and not is_safe else replacement)
    return root.this.pop()


def get_function_name(node: Node) -> str:
    """Return the lower-case name of a function call, or "" for any other node."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def is_cast_to_text(node: Node) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEXT_TYPES)


def list_column_names(tree: Node) -> list[str]:
    """Return the distinct column names in `tree`, in depth-first order."""
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column, bfs=False)))
