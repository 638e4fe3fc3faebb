"""The label was overwritten with another column, or was entered in another column."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import POSITION_COLUMN, FeatureBatch
from duti.detect.changes.additive_noise import GrossError
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.changes.column_arithmetic import MAX_COLUMNS
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.findings.rules import sql
from duti.utils.arrays import Floats
from duti.utils.text import to_text

MIN_CORRECTED_ROWS = 2
# With fewer corrected rows, the given label must equal the column in this many rows...
MIN_MATCHING_ROWS = 15
MIN_MATCH_RATIO = 3  # ...plus this multiple of the matches that are expected by coincidence


@dataclass(frozen=True)
class ColumnOverwrite(Change):
    """`c(g | t) = [g = column]`, whatever `t` is."""

    column: str
    level_classes: tuple[float, ...]  # for a categorical column, each level's class index, or NaN
    candidate_column_count: int  # the prior is uniform over this many columns

    def get_column_labels(self, batch: FeatureBatch) -> Floats:
        """Return the column's values as encoded labels; NaN where a value is missing or is no class."""
        values = batch.columns[self.column].values
        return np.array([*self.level_classes, np.nan])[values] if self.level_classes else values

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return IntervalLikelihood.from_constant(batch.label == self.get_column_labels(batch))

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior - np.log(self.candidate_column_count)

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return f"{dataset.label_name} was overwritten with {self.column}", RELABEL_ADVICE


@dataclass(frozen=True)
class MisplacedLabel(ColumnOverwrite):
    """The true label is in `column`. See `compute_known_label_likelihood` for `c(g | t)`."""

    spread: float  # the scale of the labels; 0 for classification

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        return compute_known_label_likelihood(self.get_column_labels(batch), self.spread, batch, prediction)

    def to_sql(self, dataset: Dataset) -> str:
        return sql.quote_column(dataset, self.column)

    @property
    def is_lossy(self) -> bool:
        return False

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        return (
            f"the true {dataset.label_name} is in {self.column}",
            f"Take the label from {self.column} in these rows.",
        )


def compute_known_label_likelihood(
    true: Floats, spread: float, batch: FeatureBatch, prediction: LabelDistribution
) -> IntervalLikelihood:
    """Return `c(g | t) = [t = true] * q(g) / p(true | x)`, which is 0 where `true` is NaN.

    It fixes the true label, and leaves the given one with probability `q(g)`: its marginal probability,
    averaged with that of a `GrossError` unless `spread` is 0, as it is for classification.
    """
    point = IntervalLikelihood.from_point(np.where(np.isnan(true), batch.label, true))
    probability = prediction.compute_marginal(batch.label)
    if spread:
        probability = (probability + GrossError(spread).compute_likelihood(batch, prediction).height) / 2
    height = ~np.isnan(true) * probability / (prediction.integrate(point) + 1e-25)
    return IntervalLikelihood(point.low, point.high, height.astype(np.float32))


def propose_changes(context: ProposalContext) -> Iterator[Change]:
    """Yield a change for each column that often equals the corrected rows' given or true labels.

    With too few corrected rows, the columns are compared with all the region's given labels.
    """
    sample, corrected_rows, given = context.sample, context.corrected_rows, context.given_labels
    has_few_corrected = len(corrected_rows) < MIN_CORRECTED_ROWS
    if has_few_corrected and len(sample.columns) > MAX_COLUMNS:
        return
    class_indices = {to_text(name): float(index) for index, name in enumerate(sample.classes)}
    spread = 0.0 if class_indices else float(np.ptp(context.predicted_labels)) / 4 or 1.0
    min_match_count = max(MIN_CORRECTED_ROWS, len(corrected_rows) / 3)
    for name, column in sample.columns.items():
        if name == POSITION_COLUMN or column.kind != ("category" if class_indices else "number"):
            continue
        if class_indices and class_indices.keys().isdisjoint(column.levels):
            continue
        level_classes = tuple(class_indices.get(level, np.nan) for level in column.levels)
        overwrite = ColumnOverwrite(name, level_classes, len(sample.columns))
        values = overwrite.get_column_labels(sample)
        if (values[corrected_rows] == context.corrected_given_labels).sum() >= min_match_count or (
            has_few_corrected and _is_often_equal(values[context.region_rows], given)
        ):
            yield overwrite
        if (values[corrected_rows] == context.corrected_true_labels).sum() >= min_match_count:
            yield MisplacedLabel(name, level_classes, len(sample.columns), spread)


def _is_often_equal(values: Floats, labels: Floats) -> bool:
    """Return whether `values` equal `labels` in far more rows than they do with `labels` rotated."""
    baseline_count = (values == np.roll(labels, len(labels) // 2)).sum()
    return bool((values == labels).sum() >= MIN_MATCHING_ROWS + MIN_MATCH_RATIO * baseline_count)
