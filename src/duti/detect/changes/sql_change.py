"""Changes whose inverse is the `set` expression of a user's rule."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.data.labels.distribution import compute_robust_std
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.remap import ClassRemap
from duti.detect.changes.wrong_column import compute_known_label_likelihood
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.findings.rules.binding import BoundRule
from duti.utils.arrays import Floats
from duti.utils.rounding import RELATIVE_TOLERANCE, infer_rounding_step, is_multiple_of

SECANT_FRACTION = 0.02  # finite-difference step, relative to the label; it spans the steps of a rounded `set`
ROUNDED_LOG_PRIOR = -0.5  # pipelines often round; the step is read from the labels, not searched for


@dataclass(frozen=True)
class SqlReplacement(Change):
    """The true label is the value of `set`, and the given label is unrelated to it.

    See `compute_known_label_likelihood` for `c(g | t)`.
    """

    bound_rule: BoundRule = field(repr=False)
    spread: float  # the scale of the labels; 0 for classification

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        true = self.bound_rule.evaluate_set(batch.columns, batch.label)
        return compute_known_label_likelihood(true, self.spread, batch, prediction)

    @property
    def is_lossy(self) -> bool:
        return False

    @property
    def log_prior(self) -> float:
        return 0.0

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        label, expression = dataset.label_name, self.to_sql(dataset)
        return f"the true {label} is {expression}", f"Set {label} to {expression} in these rows."

    def to_sql(self, dataset: Dataset) -> str:
        return str(self.bound_rule.rule["set"])


@dataclass(frozen=True)
class SqlConversion(SqlReplacement):
    """The true regression target is `f(g)`, where `f` is the `set` expression.

    With `h = |f'(g)| * rounding_step / 2`, `c(g | t) = h / (h + tolerance)` where
    `|t - f(g)| <= h + tolerance`, and 0 elsewhere. An unrounded `g` uses its floating-point tolerance.
    """

    rounding_step: float = 0.0  # of the given label; 0 if it was not rounded
    tolerance: float = 0.0  # the further error allowed in `t`, if the true label is itself rounded

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        given = batch.label
        delta = SECANT_FRACTION * np.where(given == 0, self.spread, np.abs(given))
        below, true, above = batch.get_or_compute(
            self,
            lambda: [
                self.bound_rule.evaluate_set(batch.columns, given + sign * delta) for sign in (-1, 0, 1)
            ],
        )
        # Take the smaller one-sided slope, since a CASE expression may be discontinuous on the other side.
        slope = np.fmin(np.abs(above - true), np.abs(true - below)) / delta
        is_possible = ~np.isnan(slope)
        if self.rounding_step:
            is_possible &= is_multiple_of(given, self.rounding_step)
        given_error = np.maximum(self.rounding_step / 2, RELATIVE_TOLERANCE * np.abs(given))
        true_error = np.where(is_possible, slope, 0) * given_error + 1e-300
        # The shift prevents both ends of the interval from being multiples of the true labels' step.
        center = np.where(is_possible, true, 0) + self.tolerance / 20
        half_width = np.maximum(true_error + self.tolerance, 4 * np.spacing(np.abs(center)))
        height = is_possible * true_error / (true_error + self.tolerance)
        return IntervalLikelihood(center - half_width, center + half_width, height.astype(np.float32))

    @property
    def log_prior(self) -> float:
        return ROUNDED_LOG_PRIOR * ((self.rounding_step > 0) + (self.tolerance > 0))


def propose_from_rule(bound_rule: BoundRule, context: ProposalContext) -> Iterator[Change]:
    """Yield the changes that the `set` expression of `bound_rule` may be the inverse of."""
    assert bound_rule.set is not None
    sample, label_name, input_columns = context.sample, bound_rule.label_name, bound_rule.set.columns
    if sample.classes:
        pairs = None
        if set(input_columns) <= {label_name}:
            pairs = _list_class_pairs(bound_rule, sample.take(context.region_rows))
        # A `ClassRemap` needs a rule that reads the label, and one given class for each true class.
        is_label_used = input_columns or bound_rule.filters_on_label
        if pairs is None or len(dict(pairs)) < len(pairs) or not is_label_used:
            yield SqlReplacement(bound_rule, 0.0)
        elif pairs:
            yield ClassRemap(tuple(sorted(pairs)), len(sample.classes))
    elif label_name not in input_columns:
        yield SqlReplacement(bound_rule, compute_robust_std(context.predicted_labels))
    else:
        exact = SqlConversion(bound_rule, compute_robust_std(context.predicted_labels))
        yield exact
        true_step = context.prediction.rounding_step
        if step := infer_rounding_step(context.given_labels, true_step or 1):
            yield replace(exact, rounding_step=step)
            yield replace(exact, rounding_step=step, tolerance=true_step / 2)


def _list_class_pairs(bound_rule: BoundRule, batch: FeatureBatch) -> list[tuple[int, int]]:
    """Return (true class, given class) for each class that the rule would change in some row of `batch`."""
    true_classes: Floats = bound_rule.evaluate_set({}, bound_rule.candidate_labels)
    return [
        (int(true), int(given))
        for true, given in zip(true_classes, bound_rule.candidate_labels, strict=True)
        if true != given and not np.isnan(true)
        if bound_rule.evaluate_where(batch.columns, np.full(len(batch), given)).any()
    ]
