"""The label column was shifted against the other columns, as when a cell is inserted or deleted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import ExactLikelihood, IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats
from duti.utils.text import format_count

MAX_SHIFT_ROWS = 100


@dataclass(frozen=True)
class RowShift(Change):
    """`g[i + offset] = t[i]`, so `c(g[i] | t) = [t = g[i + offset]] * p(g[i]) / p(g[i + offset])`.

    The ratios of marginal probabilities cancel over an interval of rows. They make each row's factor a
    likelihood of its own label, comparable with those of the other mixture components. Where row
    `i + offset` has no label, `c(g[i] | t) = p(g[i])`.
    """

    offset: int  # in rows; positive if the labels moved down
    is_contiguous: ClassVar[bool] = True

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        true = batch.get_table_labels(batch.rows + self.offset)
        is_lost = np.isnan(true) | ~batch.is_labeled
        true = np.where(is_lost, batch.label, true)
        given_marginal = compute_smoothed_marginal(batch.label, prediction)
        true_marginal = compute_smoothed_marginal(true, prediction)
        point = IntervalLikelihood.from_point(true)
        return ExactLikelihood(
            np.where(is_lost, -np.inf, point.low),
            np.where(is_lost, np.inf, point.high),
            np.where(is_lost, given_marginal, given_marginal / true_marginal).astype(np.float32),
            true,
        )

    @property
    def is_lossy(self) -> bool:
        return False

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior - np.log(8 * self.offset**2)

    @property
    def benign_log_odds(self) -> float:
        return PRIORS.benign_round_constant_log_odds

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        distance = format_count(abs(self.offset), "row")
        direction, opposite, lost_end = ("down", "up", "end") if self.offset > 0 else ("up", "down", "start")
        return (
            f"{dataset.label_name} slid {direction} by {distance}",
            f"Move these labels {opposite} by {distance}. At the {lost_end} of the stretch, label {distance} "
            "again.",
        )


def compute_smoothed_marginal(labels: Floats, prediction: LabelDistribution) -> Floats:
    """Return `p(label)` plus a small heavy-tailed term, so that it is safe to divide by."""
    floor = 1e-4 * prediction.compute_error_cell_width(labels) / (1 + np.abs(labels))
    return prediction.compute_marginal(labels) + floor


def propose_changes(context: ProposalContext) -> Iterator[RowShift]:
    """Yield the offsets 1 and -1, and the offset that best matches the corrected rows' true labels."""
    sample = context.sample
    if len(sample.table_labels):
        offsets = np.outer(np.arange(1, MAX_SHIFT_ROWS + 1), [1, -1]).ravel()
        shifted_labels = sample.get_table_labels(sample.rows[context.corrected_rows] + offsets[:, None])
        match_counts = (shifted_labels == context.corrected_true_labels).sum(axis=1)
        best_offset = offsets[np.argmax(match_counts - np.log(np.abs(offsets)))]
        yield from map(RowShift, (1, -1, int(best_offset)))
