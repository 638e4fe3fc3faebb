"""A regression target has an additive error that differs from row to row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.data.labels.distribution import UNROUNDED_ERROR_FRACTION
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.rounding import format_number, round_significant

MIN_CORRECTED_ROWS = 3  # to estimate the range of the errors
MAX_CORRECTED_ROWS = 30  # with more, if they are most of the verified rows, the smooth correction fits better
GROSS_ERROR_DECADES = 6.0  # orders of magnitude that the size of a gross error ranges over


@dataclass(frozen=True)
class UniformNoise(Change):
    """`c(g | t) = cell width / (max_error - min_error)` where `min_error <= g - t <= max_error`."""

    min_error: float
    max_error: float
    is_rounded: bool = False  # the given labels are rounded like the true ones

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        # Cached, since random label noise has one of these changes for each size of error.
        cell_width = batch.get_or_compute(
            prediction, lambda: prediction.compute_error_cell_width(batch.label)
        )
        if self.is_rounded:
            true_cell_width = prediction.compute_cell_width(batch.label)
            cell_width = np.minimum(true_cell_width, cell_width / (1 - UNROUNDED_ERROR_FRACTION))
        error_range = self.max_error - self.min_error
        height = np.minimum(cell_width / error_range, 1)
        # The shift prevents both ends of the interval from being multiples of the true labels' step.
        given = batch.label + error_range / 1000
        return IntervalLikelihood(given - self.max_error, given - self.min_error, height.astype(np.float32))

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + 2 * PRIORS.digit_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        low, high = format_number(self.min_error), format_number(self.max_error)
        return f"{dataset.label_name} is off by anything from {low} to {high}", RELABEL_ADVICE


@dataclass(frozen=True)
class GrossError(Change):
    """An error whose size is about log-uniform above `spread`, the scale of the labels.

    With `d = |g - prediction|`, the density of `g` is
    `min(d / (3 * spread), 1) ** 2 / (2 * log(10 ** GROSS_ERROR_DECADES) * (d + spread))`, whatever `t` is.
    """

    spread: float

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        distance = np.abs(batch.label - prediction.point_estimate)
        taper = np.minimum(distance / (3 * self.spread), 1) ** 2
        density = taper / (2 * np.log(10**GROSS_ERROR_DECADES) * (distance + self.spread))
        return IntervalLikelihood.from_constant(density * prediction.compute_error_cell_width(batch.label))


def propose_changes(context: ProposalContext) -> Iterator[UniformNoise]:
    """Yield noise that covers the corrected rows' errors or, with no such rows, the region's residuals."""
    sample, prediction = context.sample, context.prediction
    if sample.classes:
        return
    corrected_count = len(context.corrected_rows)
    max_count = max(PRIORS.min_corrected_fraction * len(sample.verified_indices), MAX_CORRECTED_ROWS)
    if MIN_CORRECTED_ROWS <= corrected_count < max_count:
        given = context.corrected_given_labels
        errors = given - context.corrected_true_labels
        margin = 1.5 * np.ptp(errors) / (len(errors) - 1) + 0.05 * np.abs(errors).max()
        is_rounded = prediction.compute_error_cell_width(given) <= prediction.compute_cell_width(given)
        yield UniformNoise(
            round_significant(errors.min() - margin, 2),
            round_significant(errors.max() + margin, 2),
            bool(is_rounded.all()),
        )
    elif not corrected_count and not context.in_region.all():
        low, high = np.quantile(context.given_labels - context.predicted_labels, [0.25, 0.75])
        if low < 0 < high:  # residuals of one sign point to a conversion instead
            max_error = round_significant(high - low, 2)
            yield UniformNoise(-max_error, max_error)
