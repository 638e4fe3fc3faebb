"""A regression target has more digits than the others, which suggests that it was computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood

# A label has excess digits if they are this many times as likely in a wrong label as in a true one.
MIN_CELL_WIDTH_RATIO = 1.5
MIN_ROWS = 8  # with excess digits


@dataclass(frozen=True)
class ExcessPrecision(Change):
    """`g` is drawn from `p(t | x)`, but rounded like a wrong label.

    `c(g | t) = p(g | x) * error cell width / true cell width`. This locates a converted region even after
    the learner has fitted the conversion's factor, because a learner cannot fit the number of digits.
    """

    is_locator_only: ClassVar[bool] = True

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        probability = prediction.integrate(IntervalLikelihood.from_point(batch.label))
        density = probability / prediction.compute_cell_width(batch.label)
        return IntervalLikelihood.from_constant(density * prediction.compute_error_cell_width(batch.label))


def propose_changes(context: ProposalContext) -> Iterator[ExcessPrecision]:
    """Yield the change if at least `MIN_ROWS` of the region's labels have excess digits."""
    error_cell_width = context.prediction.compute_error_cell_width(context.given_labels)
    true_cell_width = context.prediction.compute_cell_width(context.given_labels)
    if (error_cell_width > MIN_CELL_WIDTH_RATIO * true_cell_width).sum() >= MIN_ROWS:
        yield ExcessPrecision()
