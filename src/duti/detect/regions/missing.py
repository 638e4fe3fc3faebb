"""The condition that a column's value is missing."""

from dataclasses import dataclass, field

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch, TrainingSample
from duti.detect.regions.base import (
    Condition,
    Scanner,
    build_fixed_scanner,
    build_membership_matrix,
    compute_column_log_prior,
)
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Mask


@dataclass(frozen=True)
class IsMissingCondition(Condition):
    """The value of `column` is missing."""

    column: str
    log_prior: float = field(compare=False)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.column,)

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        column = batch.columns[self.column]
        if column.kind == "text":
            return column.values == ""
        return column.values < 0 if column.kind == "category" else np.isnan(column.values)

    def describe(self) -> str:
        return f"{self.column} is missing"

    def to_sql(self, dataset: Dataset) -> str:
        """Return a test for NULL, or for any stored text that was read as missing."""
        column = sql.get_column(dataset, self.column)
        null_test = f"{sql.quote_finite(dataset, self.column)} IS NULL"
        markers = ("",) if column.kind == "text" else column.spellings.get(-1)
        return f"({null_test} OR {sql.match_values(dataset, self.column, markers)})" if markers else null_test


def build_scanner(sample: TrainingSample, surprise: Floats) -> Scanner:
    """Return a scanner with one candidate for each column that is missing in some labeled row."""
    candidates = (
        IsMissingCondition(column.name, compute_column_log_prior(sample, column))
        for column in sample.columns.values()
        if column.kind != "vector" and column.name != POSITION_COLUMN
    )
    conditions: list[Condition] = [
        condition for condition in candidates if (condition.compute_mask(sample) & sample.is_labeled).any()
    ]
    masks = (condition.compute_mask(sample) for condition in conditions)
    return build_fixed_scanner(conditions, build_membership_matrix(masks, len(sample)))
