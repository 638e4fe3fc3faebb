"""One value of a regression target was written as another, as when a year or a list price is mistyped."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.findings.rules import sql
from duti.utils.arrays import Floats, Mask
from duti.utils.rounding import format_number

# That unrelated rows all have one true label. A region can favor a class, so the limit for classes is lower.
MAX_COINCIDENCE_PROBABILITY, MAX_CLASS_COINCIDENCE_PROBABILITY = 0.05, 0.002


@dataclass(frozen=True)
class ValueReplacement(Change):
    """`c(g | t) = [g = m(t)]`, where `m` maps `true` to `given`, and any other value to itself.

    No affected row has the true label `given`, so the change is invertible.
    """

    true: float
    given: float

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        point = IntervalLikelihood.from_point(np.where(batch.label == self.given, self.true, batch.label))
        return IntervalLikelihood(point.low, point.high, point.height * (batch.label != self.true))

    def is_consistent_with(self, estimated_true: Floats, given: Floats) -> Mask:
        return (given == self.given) & (np.abs(self.true - estimated_true) < np.abs(given - estimated_true))

    @property
    def is_lossy(self) -> bool:
        return False

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + 2 * PRIORS.digit_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        true, given = format_number(self.true), format_number(self.given)
        return (
            f"{dataset.label_name} {true} was written as {given}",
            f"Change {given} back to {true} in these rows.",
        )

    def to_sql(self, dataset: Dataset) -> str:
        label = sql.quote_finite(dataset, dataset.label_name)
        true, given = sql.format_literal(self.true), sql.format_literal(self.given)
        return f"CASE WHEN {label} = {given} THEN {true} ELSE {label} END"


def find_shared_true_label(context: ProposalContext, given: float) -> float | None:
    """Return the true label of the region's verified rows labeled `given`, if they share it beyond chance."""
    sample = context.sample
    rows = np.flatnonzero(context.in_region & sample.is_labeled & (sample.label == given))
    true_labels = sample.true_label[rows[sample.has_true_label[rows]]]
    if len(true_labels) < 2 or true_labels[0] == given or (true_labels != true_labels[0]).any():
        return None
    probability = context.prediction.compute_marginal(true_labels[1:]).prod(dtype=float)
    max_probability = MAX_CLASS_COINCIDENCE_PROBABILITY if sample.classes else MAX_COINCIDENCE_PROBABILITY
    return float(true_labels[0]) if probability <= max_probability else None


def propose_changes(context: ProposalContext) -> Iterator[ValueReplacement]:
    """Yield each replacement that several corrected rows show. For classes, `ClassRemap` is the same."""
    if not context.sample.classes:
        values, counts = np.unique(context.corrected_given_labels, return_counts=True)
        for index in np.argsort(-counts, kind="stable")[:2]:
            if (true := find_shared_true_label(context, values[index])) is not None:
                yield ValueReplacement(true, float(values[index]))
