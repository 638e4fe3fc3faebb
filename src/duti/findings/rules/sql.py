"""Formatting of identifiers, literals and predicates, valid in SQLite, DuckDB and PostgreSQL alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from duti.data.dataset import Column, Dataset
from duti.io.formats.sql_text import format_literal, quote_identifier
from duti.utils.parsing.dates import format_iso_bound

MAX_FINITE = "1e308"


def quote_column(dataset: Dataset, column: str) -> str:
    """Quote `column` as the source's header spells it, padding included."""
    return quote_identifier(dataset.storage.padded_names.get(column, column))


def quote_finite(dataset: Dataset, column: str) -> str:
    """Quote a numeric column, reading NaN and infinity as NULL. DuckDB and PostgreSQL order NaN last."""
    quoted = quote_column(dataset, column)
    if column not in dataset.storage.non_finite_columns:
        return quoted
    return f"CASE WHEN {quoted} BETWEEN -{MAX_FINITE} AND {MAX_FINITE} THEN {quoted} END"


def compare_date(operand: str, operator: str, milliseconds: int, layouts: Sequence[str]) -> str:
    """Return `operand >= bound` or `operand < bound`, for timestamps and for ISO text in any of `layouts`."""
    bounds = {layout: format_iso_bound(milliseconds, layout) for layout in layouts}
    default = bounds[max(layouts, key=lambda layout: layout.count("_"))]
    branches = [
        f"WHEN CAST({operand} AS TEXT) LIKE '{layout}' THEN {operand} {operator} '{bound}'"
        for layout, bound in bounds.items()
        if bound != default
    ]
    test = f"{operand} {operator} '{default}'"
    return f"CASE {' '.join(branches)} ELSE {test} END" if branches else test


def match_values(dataset: Dataset, column: str, values: Sequence[Any], is_negated: bool = False) -> str:
    """Return the predicate that `column`, under its header in the source, is one of `values`."""
    return format_in(dataset.storage.padded_names.get(column, column), values, is_negated)


def match_class(dataset: Dataset, class_index: int) -> str:
    """Return the condition that the label is any stored spelling of `dataset.classes[class_index]`."""
    spellings = dataset.storage.class_spellings.get(class_index, [dataset.classes[class_index]])
    return match_values(dataset, dataset.label_name, spellings)


def format_in(column: str, values: Sequence[Any], is_negated: bool = False) -> str:
    """Return `column IN (values)` or its negation, using = or <> for a single value."""
    operand, literals = quote_identifier(column), ", ".join(map(format_literal, values))
    if len(values) == 1:
        return f"{operand} {'<>' if is_negated else '='} {literals}"
    return f"{operand} {'NOT IN' if is_negated else 'IN'} ({literals})"


def format_numeric_label(dataset: Dataset) -> str:
    """Return the label column, cast to float if it holds only integers, to avoid integer division."""
    label = quote_column(dataset, dataset.label_name)
    return label if (np.nan_to_num(dataset.given) % 1).any() else f"CAST({label} AS DOUBLE PRECISION)"


def get_column(dataset: Dataset, name: str) -> Column:
    return next(column for column in dataset.columns if column.name == name)
