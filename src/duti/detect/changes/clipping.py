"""Regression targets beyond a bound were replaced by the bound."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.sentinel import find_isolated_values, find_repeated_values
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.rounding import format_number


@dataclass(frozen=True)
class Clipping(Change):
    """`c(g | t) = [g = min(t, bound)]` if `is_upper`, and `[g = max(t, bound)]` otherwise."""

    bound: float
    is_upper: bool

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        unchanged = IntervalLikelihood.from_point(batch.label)
        is_at_bound = batch.label == self.bound
        is_possible = batch.label <= self.bound if self.is_upper else batch.label >= self.bound
        return IntervalLikelihood(
            np.where(is_at_bound & (not self.is_upper), -np.inf, unchanged.low),
            np.where(is_at_bound & self.is_upper, np.inf, unchanged.high),
            is_possible.astype(np.float32),
        )

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + PRIORS.digit_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        side, bound = "above" if self.is_upper else "below", format_number(self.bound)
        return (
            f"{dataset.label_name} {side} {bound} was written as {bound}",
            f"The true labels are lost. Look up those written as {bound} in these rows; the suggestions are "
            "only estimates.",
        )


def propose_changes(context: ProposalContext) -> Iterator[Clipping]:
    """Yield an upper and a lower bound at each repeated label that is not far from all other labels."""
    if not context.sample.classes:
        for value in find_repeated_values(context):
            if value not in find_isolated_values(context):
                yield from (Clipping(float(value), is_upper) for is_upper in (True, False))
