"""A scalar SQL expression over a table's infer_type columns, parsed by sqlglot and evaluated by polars."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

from duti.data.dataset import Column, Dataset
from duti.findings.rules.errors import build_error, report_invalid

BOOLEAN_LEVELS = {"true": True, "false": False}


@dataclass(frozen=True, eq=False)
class SqlExpression:
    """A validated expression, which is evaluated by calling it."""

    text: str  # portable SQL, which means the same in SQLite, DuckDB and PostgreSQL
    polars_sql: str  # refers to `input_columns` as c0, c1, ...
    input_columns: tuple[str, ...]  # names in the table; one repeats if `text` spells it in two ways

    @classmethod
    def from_text(cls, text: str, dataset: Dataset, get_column: Callable[[str], Column]) -> "SqlExpression":
        """Parse `text`, or raise a `DutiError`. `get_column` resolves a column name as `text` spells it."""
        from duti.findings.rules import portable, syntax, translation

        with report_invalid(text):
            names = list_column_names(text)
            portable_text = portable.make_portable(text, dataset, {name: get_column(name) for name in names})
            tree = syntax.parse_expression(portable_text)
            columns = {name: get_column(name) for name in syntax.list_column_names(tree)}
            polars_sql = translation.translate_to_polars(tree, columns, dataset.storage)
        return cls(portable_text, polars_sql, tuple(column.name for column in columns.values()))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.input_columns))

    def __call__(self, columns: Mapping[str, Column], row_count: int) -> pl.Series:
        """Return the expression's value for each of `row_count` rows.

        Whether values such as 1 or true are text depends on the file format, so categorical columns are tried
        first as text and then as numbers or booleans.
        """
        errors = []
        for infer_type in (False, True):
            frame = pl.DataFrame(
                [
                    _to_series(columns[name], infer_type).alias(f"c{index}")
                    for index, name in enumerate(self.input_columns)
                ]
            )
            try:
                expression = pl.sql_expr(self.polars_sql)
                if expression.meta.has_multiple_outputs():
                    raise build_error(self.text, "it must give one value for each row")
                # An aggregate or a window would differ between the batches and partitions of one table.
                if not _is_elementwise(expression, frame.schema):
                    raise build_error(self.text, "it looks at other rows, and a rule sees one row at a time")
                values = frame.select(expression).to_series()
            except pl.exceptions.PolarsError as error:
                errors.append(error)
            else:
                return values if self.input_columns else values.new_from_index(0, row_count)
        raise build_error(self.text, errors[0])


def list_column_names(text: str) -> list[str]:
    """Return the column names in `text`, as it spells them."""
    from duti.findings.rules import syntax

    with report_invalid(text):
        return syntax.list_column_names(syntax.parse_expression(text))


def _is_elementwise(expression: pl.Expr, schema: pl.Schema) -> bool:
    """Return whether `expression` gives one value for each row, computed from that row alone."""
    meta = expression.meta
    return meta.is_row_separable(schema=schema) and (not schema or meta.is_length_preserving(schema=schema))


def _to_series(column: Column, infer_type: bool) -> pl.Series:
    """Convert `column`. With `infer_type`, levels that are all numbers or all booleans get that type."""
    if column.kind == "text":
        return pl.Series(column.values.tolist(), dtype=pl.String).replace("", None)
    if column.kind != "category":
        numbers = pl.Series(column.values, nan_to_null=True)
        return (
            (numbers * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
            if column.kind == "date"
            else numbers
        )
    levels = pl.Series([*column.levels, None], dtype=pl.String)
    if BOOLEAN_LEVELS.keys() >= set(column.levels) and infer_type:
        levels = pl.Series([*map(BOOLEAN_LEVELS.get, column.levels), None], dtype=pl.Boolean)
    elif infer_type and (numbers := levels.cast(pl.Float64, strict=False)).null_count() == 1:
        levels = numbers
    return levels.gather(column.values % len(levels))
