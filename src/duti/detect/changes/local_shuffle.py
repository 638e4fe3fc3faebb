"""Labels were permuted among nearby rows, as when two sorts of a table order its ties differently."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch
from duti.detect.changes.base import RELABEL_ADVICE, Change, ProposalContext
from duti.detect.changes.row_shift import compute_smoothed_marginal
from duti.detect.label_models.base import LabelDistribution
from duti.detect.likelihood import IntervalLikelihood
from duti.detect.priors import PRIORS
from duti.utils.arrays import Floats, Ints

DISTANCES = (5, 20, 100)  # in rows; the proposed values of `LocalShuffle.max_distance`
DECAY_RATE = 4.0  # nats by which the weight of a nearby row falls over `max_distance`
MIN_EXCESS_MATCHES = 3  # corrected rows whose true label is nearby, beyond the number expected by chance
MAX_FALSE_MATCH_PROBABILITY = 0.1  # that any other row has a given value, for a match to identify that row
MIN_EXCESS_FRACTION = 0.5  # the same, as a fraction of the corrected rows


@dataclass(frozen=True, eq=False)
class _NearbyLabelLikelihood(IntervalLikelihood):
    """`c(g | t) = p(g) * q(t) / p(t)`, where `q(t)` is the fraction of the nearby rows that are labeled `t`.

    Nearby labels are a sample of `p(t)`, so integrals over `t` use the constant `height = p(g)`.
    """

    batch: FeatureBatch
    prediction: LabelDistribution
    positions: Ints
    max_distance: int

    def evaluate(self, true_labels: Floats) -> Floats:
        frequency = _compute_nearby_frequency(self.batch, self.positions, true_labels, self.max_distance)
        return self.height * frequency / compute_smoothed_marginal(true_labels, self.prediction)

    def take(self, rows: Ints) -> "_NearbyLabelLikelihood":
        interval = self.low[rows], self.high[rows], self.height[rows]
        positions = self.positions[rows]
        return _NearbyLabelLikelihood(*interval, self.batch, self.prediction, positions, self.max_distance)


@dataclass(frozen=True)
class LocalShuffle(Change):
    """A row's true regression target is the given label of another row, up to `max_distance` rows away.

    A row whose given label is in `claimed_labels` was almost certainly affected, so its `c(g | t)` is raised.
    """

    max_distance: int
    claimed_labels: tuple[float, ...] = field(repr=False)  # rare values that are other rows' true labels

    def compute_likelihood(self, batch: FeatureBatch, prediction: LabelDistribution) -> IntervalLikelihood:
        factor = np.where(np.isin(batch.label, self.claimed_labels), 1 / MAX_FALSE_MATCH_PROBABILITY, 1)
        constant = IntervalLikelihood.from_constant(factor * prediction.compute_marginal(batch.label))
        if not len(batch.table_labels):
            return constant
        interval = constant.low, constant.high, constant.height
        return _NearbyLabelLikelihood(*interval, batch, prediction, batch.rows, self.max_distance)

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def log_prior(self) -> float:
        return PRIORS.change_log_prior - float(np.log(len(DISTANCES)))

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        clause = f"{dataset.label_name} belongs to another row up to {self.max_distance} rows away"
        return clause, RELABEL_ADVICE


def _compute_nearby_frequency(
    batch: FeatureBatch, positions: Ints, labels: Floats, max_distance: int
) -> Floats:
    """Return the fraction of the other rows within `max_distance` of `positions` that have `labels`.

    A row's weight falls exponentially with its distance, because short displacements are more common.
    """
    offsets = np.outer(np.arange(1, max_distance + 1), [1, -1]).ravel()
    weights = softmax(-DECAY_RATE * np.abs(offsets) / max_distance)
    matches = (batch.get_table_labels(positions + offset) == labels for offset in offsets)
    return sum(map(np.multiply, weights, matches), np.zeros(len(positions)))


def propose_changes(context: ProposalContext) -> Iterator[LocalShuffle]:
    """Yield each distance within which most corrected rows have their true label, beyond chance."""
    sample, true = context.sample, context.corrected_true_labels
    if sample.classes or len(true) < MIN_EXCESS_MATCHES:
        return
    positions, marginal = sample.rows[context.corrected_rows], context.prediction.compute_marginal(true)
    claimed_labels = tuple(true[marginal * len(sample.table_labels) < MAX_FALSE_MATCH_PROBABILITY].tolist())
    for distance in DISTANCES:
        match_count = np.count_nonzero(_compute_nearby_frequency(sample, positions, true, distance))
        expected_count = -np.expm1(-2 * distance * marginal).sum()
        if match_count - expected_count >= max(MIN_EXCESS_MATCHES, MIN_EXCESS_FRACTION * len(true)):
            yield LocalShuffle(distance, claimed_labels)
