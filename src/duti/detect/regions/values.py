"""The condition that a column has one of a set of values, or any value but one."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from duti.data.dataset import Column, Dataset
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Condition, Scanner, ScanResult, compute_column_log_prior
from duti.detect.regions.exchangeability import compute_exchangeability
from duti.detect.regions.ranges import MAX_SCANNED_COLUMNS
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.text import format_list, quote_value, to_text

MIN_VALUE_ROWS = 3  # for a value to be a candidate
MIN_CODE_FRACTION = 0.01  # of the rows, for a numeric feature's value to be treated as a category
MAX_LISTED_VALUES = 12


@dataclass(frozen=True)
class IsInCondition(Condition):
    """The value of `column` is in `values`. The negation includes missing values."""

    column: str
    values: tuple[float, ...]  # numbers, or indices into `levels`
    is_negated: bool = False
    levels: tuple[str, ...] = field(default=(), compare=False)  # empty for a numeric column
    log_prior: float = field(default=0.0, compare=False)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.column,)

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        cells = batch.columns[self.column].values
        is_in = cells == self.values[0] if len(self.values) == 1 else np.isin(cells, self.values)
        return ~is_in if self.is_negated else is_in

    def compute_benign_log_odds(self, sample: TrainingSample) -> float:
        return PRIORS.benign_exchangeable_log_odds * compute_exchangeability(sample, self.column)

    def describe(self) -> str:
        names = [
            quote_value(self.levels[int(value)]) if self.levels else to_text(value) for value in self.values
        ]
        verb = "is not" if self.is_negated else "is" if len(names) == 1 else "is one of"
        is_short = len(names) <= MAX_LISTED_VALUES
        return (
            f"{self.column} {verb} {', '.join(names) if is_short else format_list(names, MAX_LISTED_VALUES)}"
        )

    def to_sql(self, dataset: Dataset) -> str:
        """Return a predicate that lists every stored spelling of each value."""
        cells: list[object] = list(self.values)
        if self.levels:
            spellings, codes = sql.get_column(dataset, self.column).spellings, map(int, self.values)
            cells = [cell for code in codes for cell in spellings.get(code, [self.levels[code]])]
        test = sql.match_values(dataset, self.column, cells, self.is_negated)
        return f"({test} OR {sql.quote_column(dataset, self.column)} IS NULL)" if self.is_negated else test


def _find_frequent_values(column: Column) -> tuple[Floats, Ints]:
    """Return the values that are frequent enough to be candidates, and each row's index into them or -1."""
    values, inverse, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    if column.kind == "category":
        is_frequent = (values >= 0) & (counts >= MIN_VALUE_ROWS)
    else:
        min_count = max(MIN_VALUE_ROWS, MIN_CODE_FRACTION * len(inverse) * column.predictive)
        is_frequent = ~np.isnan(values) & (counts >= min_count)
    return values[is_frequent].astype(float), np.where(is_frequent, is_frequent.cumsum() - 1, -1)[inverse]


def build_scanner(sample: TrainingSample, surprise: Floats) -> Scanner:
    """Return a scanner with three candidates for each column: one value, a set, and all values but one."""
    categorical = [column for column in sample.columns.values() if column.kind == "category"]
    numeric = [
        column
        for column in sample.columns.values()
        if column.kind == "number" and column.name != POSITION_COLUMN
    ]
    columns, column_values, value_indices = [], [], []
    for column in categorical + numeric[:MAX_SCANNED_COLUMNS]:
        values, indices = _find_frequent_values(column)
        if len(values):
            columns.append(column)
            column_values.append(values)
            value_indices.append(indices)

    # `membership` is one-hot, of shape (values, rows). Column i has its values at offsets[i]:offsets[i + 1].
    value_counts = np.array([len(values) for values in column_values], int)
    offsets = np.append(0, value_counts.cumsum())
    starts = offsets[:-1]
    stacked_indices = np.array(
        [
            np.where(indices < 0, -1, indices + start)
            for indices, start in zip(value_indices, starts, strict=True)
        ]
    )
    rows = np.nonzero(stacked_indices.reshape(-1, len(sample)) >= 0)[1]
    membership = sparse.csr_array(
        (np.ones(len(rows), np.float32), (stacked_indices[stacked_indices >= 0], rows)),
        (offsets[-1], len(sample)),
    )

    value_costs = np.log(value_counts + 1.0)  # nats to choose one value
    log_priors = np.array([compute_column_log_prior(sample, column) for column in columns]) - value_costs
    # A set is unordered, so each further level costs less. Numbers get no discount: they seldom form a set.
    discounts = np.array([0.7 if column.kind == "category" else 1.0 for column in columns])
    extra_costs = discounts * value_costs + 0.7

    def scan(scores: Floats) -> ScanResult:
        value_scores = membership @ scores
        single_scores = np.maximum.reduceat(value_scores, starts)
        net_scores = np.maximum(value_scores - np.repeat(extra_costs, value_counts)[:, None], 0)
        net_totals = np.add.reduceat(net_scores, starts)
        # The cost of a set's first value is in `log_priors`, so one extra cost is added back.
        refund = extra_costs[:, None]
        set_scores = np.where(net_totals > single_scores - refund, net_totals + refund, single_scores)
        negated_scores = scores.sum(axis=0) - np.minimum.reduceat(value_scores, starts)
        scores_by_form = [
            single_scores,
            set_scores + PRIORS.condition_log_prior,
            negated_scores + PRIORS.condition_log_prior,
        ]

        def build_condition(candidate: int, vector: int) -> Condition:
            form, index = divmod(candidate, len(columns))
            column, values, log_prior = columns[index], column_values[index], log_priors[index]
            gains = value_scores[offsets[index] : offsets[index + 1], vector]
            single = IsInCondition(column.name, (values[gains.argmax()],), False, column.levels, log_prior)
            log_prior = log_prior + PRIORS.condition_log_prior
            if form == 2:
                return replace(single, values=(values[gains.argmin()],), is_negated=True, log_prior=log_prior)
            if form == 0 or len(selected := values[gains > extra_costs[index]]) < 2:
                return single
            log_prior = log_prior - extra_costs[index] * (len(selected) - 1)
            return replace(single, values=tuple(selected), log_prior=log_prior)

        return ScanResult(np.concatenate(scores_by_form) + np.tile(log_priors, 3)[:, None], build_condition)

    return scan
