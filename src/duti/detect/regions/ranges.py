"""The condition that a number, a date or the row's position is in an interval."""

from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any

import numpy as np

from duti.data.dataset import SECONDS_PER_DAY, Column, Dataset
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Condition, Scanner, compute_column_log_prior, has_metadata_column
from duti.detect.regions.intervals import IntervalScanner, compute_edge_posterior
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Ints, Mask
from duti.utils.parsing.dates import DEFAULT_LAYOUTS
from duti.utils.rounding import find_roundest_number, format_number

REFERENCE_ROW_COUNT = 5000  # the table size that `PRIORS.edge_log_prior` assumes for row positions
MAX_SCANNED_COLUMNS = 200

EdgeCdf = tuple[Floats, Floats]  # values, and the posterior probability that the edge is below each


@dataclass(frozen=True)
class RangeCondition(Condition):
    """`low < value <= high`. Either edge may be infinite, and dates are in seconds since the epoch."""

    column: str
    low: float
    high: float
    resolution: float = field(compare=False)  # the spacing of a column of integers or dates; otherwise 0
    is_date: bool = field(compare=False)
    column_log_prior: float = field(compare=False)
    # For `low` and `high`; None where the edge is infinite or not yet fitted.
    edge_cdfs: tuple[EdgeCdf | None, EdgeCdf | None] = field(default=(None, None), compare=False)

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.column,)

    @property
    def log_prior(self) -> float:  # type: ignore[override]
        edge_count = isfinite(self.low) + isfinite(self.high)
        return self.column_log_prior + PRIORS.edge_log_prior * max(edge_count, 1)

    def compute_mask(self, batch: FeatureBatch) -> Mask:
        values = batch.columns[self.column].values
        return (self.low < values) & (values <= self.high)

    def compute_membership(self, batch: FeatureBatch) -> Floats:
        values = batch.columns[self.column].values
        above_low, above_high = (
            values > edge if cdf is None else np.interp(values, *cdf, left=0)
            for edge, cdf in zip((self.low, self.high), self.edge_cdfs, strict=True)
        )
        return np.nan_to_num(above_low * (1.0 - above_high)).astype(np.float32)

    def compute_outside_membership(self, batch: FeatureBatch) -> Floats:
        """Return 0 for a range of metadata such as the position, and the usual membership otherwise.

        An interval of rows may differ only because the file is sorted, which outside rows cannot show.
        """
        return self.compute_membership(batch) * (not has_metadata_column(self.columns, batch))

    def find_rows_near_edge(self, columns: dict[str, Column]) -> Ints:
        values, supports = columns[self.column].values, [cdf[0] for cdf in self.edge_cdfs if cdf]
        is_near_edge = [(support[0] < values) & (values < support[-1]) for support in supports]
        return np.flatnonzero(np.any(is_near_edge, axis=0))

    def fit_edges(self, sample: TrainingSample, scores: Floats) -> "RangeCondition":
        """Move each finite edge to its posterior median, the lower one first. An edge may become infinite."""
        column_values = sample.columns[self.column].values
        is_known = ~np.isnan(column_values)
        cache = sample.get_or_compute(RangeCondition, dict[str, Any])
        if self.column not in cache:
            cache[self.column] = np.unique(column_values[is_known], return_inverse=True)
        values, inverse = cache[self.column]
        if len(values) < 2:
            return self
        values = np.append(-np.inf, values)
        finite_values = values.clip(values[1] - 1 - abs(values[1]))
        cumulative_scores = np.append(0, np.bincount(inverse, scores[is_known]).cumsum())
        indices = np.arange(len(values))
        low_index, high_index = np.searchsorted(values, [self.low, self.high], side="right") - 1
        edges = [-np.inf, np.inf]
        cdfs: list[EdgeCdf | None] = [None, None]
        for side in np.flatnonzero(np.isfinite([self.low, self.high])).tolist():
            is_upper = side == 1
            if is_upper:
                log_likelihoods = np.where(indices > low_index, cumulative_scores, -np.inf)
            else:
                log_likelihoods = np.where(indices < max(high_index, 1), -cumulative_scores, -np.inf)
            log_likelihoods[[0, -1]] -= PRIORS.edge_log_prior  # at either end, the range has one edge fewer
            index, support, probabilities = compute_edge_posterior(finite_values, log_likelihoods)
            if 0 < index < len(values) - 1:
                edges[side] = self._choose_edge(values[index], values[index + 1], is_upper)
                cdfs[side] = support, probabilities
            if not is_upper:
                low_index = min(index, len(values) - 2)
        return replace(self, low=edges[0], high=edges[1], edge_cdfs=(cdfs[0], cdfs[1]))

    def _choose_edge(self, below: float, above: float, is_upper: bool) -> float:
        """Return an edge between two adjacent values: the tightest if discrete, otherwise the roundest."""
        if self.resolution:
            return float(below if is_upper else above - self.resolution)
        return find_roundest_number(float(below), float(above - (above - below) / 100))

    def describe(self) -> str:
        name = "the row's position (from 0)" if self.column == POSITION_COLUMN else self.column
        has_low, has_high = np.isfinite([self.low, self.high])
        if not self.resolution or not (has_low or has_high):
            bounds = [f"above {format_number(self.low)}"] if has_low else []
            bounds += [f"at most {format_number(self.high)}"] if has_high else []
            return f"{name} is {' and '.join(bounds) or 'known'}"
        if not has_low:
            return f"{name} is {self._format_value(self.high)} or {'earlier' if self.is_date else 'less'}"
        first = self._format_value(self.low + self.resolution)
        if not has_high:
            return f"{name} is {first} or {'later' if self.is_date else 'more'}"
        last = self._format_value(self.high)
        return f"{name} is {first}" if first == last else f"{name} is from {first} to {last}"

    def to_sql(self, dataset: Dataset) -> str | None:
        """Return None for row positions. Dates use >= and <, which also work on dates stored as text."""
        if self.column == POSITION_COLUMN:
            return None
        operand = sql.quote_finite(dataset, self.column)
        tests = [
            self._compare_date(dataset, date_operator, edge)
            if self.is_date
            else f"{operand} {number_operator} {sql.format_literal(edge)}"
            for edge, number_operator, date_operator in ((self.low, ">", ">="), (self.high, "<=", "<"))
            if np.isfinite(edge)
        ]
        return " AND ".join(tests) or f"{operand} IS NOT NULL"

    def _compare_date(self, dataset: Dataset, operator: str, edge: float) -> str:
        """Return a comparison with the first timestamp after `edge` at the column's resolution."""
        has_fractional_seconds = (np.nan_to_num(sql.get_column(dataset, self.column).values) % 1).any()
        step_milliseconds = 1 if has_fractional_seconds else round(self.resolution * 1000)
        bound = (round(edge * 1000) // step_milliseconds + 1) * step_milliseconds
        layouts = dataset.storage.date_layouts.get(self.column, DEFAULT_LAYOUTS)
        return sql.compare_date(sql.quote_column(dataset, self.column), operator, bound, layouts)

    def _format_value(self, value: float) -> str:
        if not self.is_date:
            return f"{value:.0f}"
        timestamp = np.datetime64(int(value), "s")
        is_daily = self.resolution == SECONDS_PER_DAY
        return str(timestamp.astype("datetime64[D]") if is_daily else timestamp).replace("T", " ")


def _infer_resolution(column: Column) -> float:
    """Return a second or a day for dates, 1 for integers, and 0 for other numbers."""
    values = column.values[~np.isnan(column.values)]
    if column.kind == "date":
        return 1 if (values % SECONDS_PER_DAY).any() else SECONDS_PER_DAY
    return 0 if (values % 1).any() or np.abs(values).max(initial=0) > 1e15 else 1


def _compute_range_log_prior(sample: TrainingSample, column: Column) -> float:
    """Return the column's log prior. For row positions it falls as the number of intervals grows."""
    last_position = np.nanmax(column.values) if column.name == POSITION_COLUMN else 0
    return compute_column_log_prior(sample, column) - float(np.log1p(last_position / REFERENCE_ROW_COUNT))


def build_range_scanner(sample: TrainingSample, columns: list[Column]) -> Scanner:
    """Return a scanner over the intervals of each of `columns`."""
    unbounded = [
        RangeCondition(
            column.name,
            low=-np.inf,
            high=np.inf,
            resolution=_infer_resolution(column),
            is_date=column.kind == "date",
            column_log_prior=_compute_range_log_prior(sample, column),
        )
        for column in columns
    ]
    return IntervalScanner(
        np.array([column.values for column in columns]),
        np.array([condition.column_log_prior for condition in unbounded]),
        lambda axis, low, high: replace(unbounded[axis], low=low, high=high),
        is_two_sided=True,
    )


def build_scanner(sample: TrainingSample, surprise: Floats) -> Scanner:
    """Return a scanner over the numeric and date columns.

    Beyond `MAX_SCANNED_COLUMNS`, it keeps the metadata and the columns most correlated with `surprise`.
    """
    columns = [column for column in sample.columns.values() if column.kind in ("number", "date")]
    if len(columns) > MAX_SCANNED_COLUMNS:
        values = np.nan_to_num([column.values for column in columns])
        relevance = np.abs(values @ (surprise - surprise.mean())) / (values.std(axis=1) + 1e-300)
        relevance[[not column.predictive for column in columns]] = np.inf
        top_indices = np.argsort(-relevance, kind="stable")[:MAX_SCANNED_COLUMNS]
        columns = [columns[index] for index in np.sort(top_indices)]
    return build_range_scanner(sample, columns)
