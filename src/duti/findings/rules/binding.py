"""Binding of rules to a table's columns, and their evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from duti.data.columns.categories import encode_levels, to_level
from duti.data.columns.column_types import infer_column, read_as_text
from duti.data.dataset import Column, ColumnKind, Dataset
from duti.data.table import Table
from duti.errors import DutiError
from duti.findings.rules.expression import SqlExpression, list_column_names
from duti.findings.rules.rule import Rule
from duti.findings.rules.storage import find_storage
from duti.io.options import ReadOptions
from duti.utils.arrays import Floats, Mask
from duti.utils.text import is_nearly_unique, quote_value

CANDIDATE_QUANTILE_COUNT = 25  # of the regression targets


@dataclass(frozen=True, eq=False)
class BoundRule:
    """A parsed rule. It holds no rows, so it can be evaluated on any batch or partition of the table."""

    rule: Rule  # in portable SQL, which is usually the text as given
    where: SqlExpression | None
    set: SqlExpression | None
    label_name: str
    classes: tuple[str, ...]  # normalized like the levels of a categorical column; empty for regression
    candidate_labels: Floats  # every class index, or quantiles from the minimum to the maximum target

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `where` reads, except the label."""
        return tuple(name for name in (self.where.columns if self.where else ()) if name != self.label_name)

    @property
    def filters_on_label(self) -> bool:
        return self.where is not None and self.label_name in self.where.columns

    def evaluate_where(self, columns: Mapping[str, Column], labels: Floats) -> Mask:
        """Return which rows `where` selects if their encoded labels are `labels`. NULL counts as false."""
        if self.where is None:
            return np.zeros(len(labels), bool)
        values = self.where(self._with_labels(columns, labels), len(labels))
        if values.dtype != pl.Boolean:
            raise DutiError(
                f"The 'where' of a rule must be true or false, and {quote_value(self.where.text)} is not. "
                "Compare it with a value."
            )
        return values.fill_null(False).to_numpy()

    def compute_region_mask(self, columns: Mapping[str, Column], row_count: int) -> Mask:
        """Return which rows `where` selects for at least one of `candidate_labels`.

        The given labels are ignored: rows selected for extreme labels would seem to support any change that
        moves them toward typical values.
        """
        labels = self.candidate_labels if self.filters_on_label else self.candidate_labels[:1]
        return np.any([self.evaluate_where(columns, np.full(row_count, label)) for label in labels], axis=0)

    def evaluate_set(self, columns: Mapping[str, Column], labels: Floats) -> Floats:
        """Return the encoded result of `set` for `labels`; NaN where it is not finite or not a class."""
        assert self.set is not None
        values = self.set(self._with_labels(columns, labels), len(labels))
        if self.classes:
            codes = encode_levels(values, self.classes)[0]
            return np.where(codes < 0, np.nan, codes)
        if not values.dtype.is_numeric():
            raise DutiError(
                f"The 'set' {quote_value(self.set.text)} gives no number. Compute the true {self.label_name}."
            )
        targets = values.cast(pl.Float64).to_numpy()
        return np.where(np.isfinite(targets), targets, np.nan)

    def _with_labels(self, columns: Mapping[str, Column], labels: Floats) -> dict[str, Column]:
        if not self.classes:
            return {**columns, self.label_name: Column(self.label_name, "number", labels)}
        # A class that a verdict added after binding is read as NULL.
        codes = np.where(labels < len(self.classes), labels, -1).astype(np.int32)
        return {**columns, self.label_name: Column(self.label_name, "category", codes, self.classes)}


def bind_rules(
    table: Table, rules: Sequence[Rule], options: ReadOptions
) -> tuple[Table, tuple[BoundRule, ...]]:
    """Parse and validate `rules` against `table`, and return the extended table and the bound rules.

    The table gains `dataset.storage`, and any column that a rule names and it had left out, such as the id.
    """
    raw_table, label_name = table.inputs.train, table.dataset.label_name

    def resolve_name(name: str) -> str:
        return raw_table.require_column(name, "for a rule")

    rules = [rule for rule in rules if resolve_name(rule.get("column") or label_name) == label_name]
    texts = [text for rule in rules for text in (rule["where"], rule.get("set")) if text is not None]
    referenced_names = {resolve_name(name) for text in texts for name in list_column_names(text)}
    for name in sorted(referenced_names - {label_name}):
        table = _with_column(table, name, options)
    dataset = replace(table.dataset, storage=find_storage(table))
    table = replace(table, dataset=dataset)
    if not rules:
        return table, ()

    classes = tuple(map(to_level, dataset.classes.tolist()))
    quantiles = np.linspace(0, 1, CANDIDATE_QUANTILE_COUNT)
    candidate_labels = np.arange(float(len(classes))) if classes else np.nanquantile(dataset.given, quantiles)
    kind: ColumnKind = "category" if classes else "number"
    label_column = Column(label_name, kind, dataset.given, classes, spellings=_list_class_spellings(dataset))
    columns = {column.name: column for column in (*dataset.columns, label_column)}

    def parse_expression(text: str | None) -> SqlExpression | None:
        if text is None:
            return None
        return SqlExpression.from_text(text, dataset, lambda name: columns[resolve_name(name)])

    def bind_rule(rule: Rule) -> BoundRule:
        where_expression, set_expression = parse_expression(rule["where"]), parse_expression(rule.get("set"))
        portable_rule = rule.copy()
        if where_expression:
            portable_rule["where"] = where_expression.text
        if set_expression:
            portable_rule["set"] = set_expression.text
        return BoundRule(
            portable_rule, where_expression, set_expression, label_name, classes, candidate_labels
        )

    bound_rules = tuple(map(bind_rule, rules))

    # Evaluate each rule on one row, so that an invalid one fails before the learners are fitted.
    first_row = {column.name: column.take(slice(1)) for column in table.dataset.columns}
    for bound_rule in bound_rules:
        bound_rule.evaluate_where(first_row, candidate_labels[:1])
        if bound_rule.set:
            bound_rule.evaluate_set(first_row, candidate_labels[:1])
    return table, bound_rules


def _list_class_spellings(dataset: Dataset) -> dict[int, tuple[Any, ...]]:
    """Map each class index to the values that the source stores for it."""
    defaults = {index: (name,) for index, name in enumerate(dataset.classes.tolist())}
    return defaults | dataset.storage.class_spellings


def _with_column(table: Table, name: str, options: ReadOptions) -> Table:
    """Return `table` with the source's column `name`. If it is added, the learners do not see it."""
    dataset, schema = table.dataset, table.schema
    existing_type = next((column_type for column_type in schema.columns if column_type.name == name), None)
    inferred = (existing_type, None) if existing_type else infer_column(table.inputs.train, name, options, [])
    if inferred is None or inferred[0].kind == "vector":
        raise DutiError(
            f"Column {quote_value(name)} holds lists or records, which a rule cannot use. Name another."
        )
    if existing_type:
        return table
    column_type, values = inferred
    if is_nearly_unique(len(column_type.levels), dataset.row_count):  # other partitions have other levels
        column_type, values = read_as_text(table.inputs.train, name)
    column_type = replace(column_type, predictive=False)
    outside_row_count = int((dataset.trusted.rows >= dataset.row_count).sum())
    outside_values = column_type.build_missing_values(outside_row_count)
    column = column_type.build_column(np.concatenate([values, outside_values]))
    return replace(
        table,
        dataset=replace(dataset, columns=(*dataset.columns, column)),
        schema=replace(schema, columns=(*schema.columns, column_type)),
    )
