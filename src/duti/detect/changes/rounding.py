"""Regression targets were rounded to a coarser step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.rounding import RELATIVE_TOLERANCE, format_number, is_multiple_of


@dataclass(frozen=True)
class Rounding(Change):
    """`c(g | t) = [g = step * round(t / step)]`, with `floor` in place of `round` if `is_floor`."""

    step: float
    is_floor: bool

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        low = batch.label - (0 if self.is_floor else self.step / 2)
        tolerance = RELATIVE_TOLERANCE * (np.abs(low) + self.step)
        # A floor excludes the next multiple of `step`, but a tie may be rounded either way.
        high = low + self.step + (-3 if self.is_floor else 1) * tolerance
        is_possible = is_multiple_of(batch.label, self.step)
        return IntervalLikelihood(low - tolerance, high, is_possible.astype(np.float32))

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior + PRIORS.digit_log_prior

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        mode = "down to a multiple of" if self.is_floor else "to the nearest"
        return f"{dataset.label_name} was rounded {mode} {format_number(self.step)}", RELABEL_ADVICE


def propose_changes(context: ProposalContext) -> Iterator[Rounding]:
    """Yield the step, 1 or 5 times a power of ten, that fits the most corrected rows. Larger wins a tie."""
    if context.sample.classes or len(context.corrected_rows) < 2:
        return
    given = context.corrected_given_labels
    corrections = context.corrected_true_labels - given
    exponents = np.floor(np.log10(np.median(np.abs(corrections)))) + np.arange(3)
    steps = np.outer(10.0**exponents, [1, 5]).ravel()
    is_match = is_multiple_of(given, steps[:, None]) & (np.abs(corrections) < steps[:, None])
    match_counts = is_match.sum(axis=1)
    if match_counts.max() > 1:
        step = steps[match_counts == match_counts.max()][-1]
        yield Rounding(float(f"{step:.1g}"), is_floor=bool(np.mean(corrections > 0) > 0.9))
