"""The noise model of tags: the probability of each given cell, conditional on the true one."""

from dataclasses import dataclass, replace

import numpy as np

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.changes.base import Change
from duti.detect.pattern import FittedPattern
from duti.utils.arrays import Floats, Mask
from duti.utils.text import quote_value

PRIOR_NOISE_RATE = 0.02  # the prior mean of the flip rates pooled over all tags
POOLED_PRIOR_CELLS = 5.0  # the strength of that prior
TAG_PRIOR_CELLS = 3.0  # the weight of the pooled rate for one tag, as a pseudocount of the rarer outcome
MAX_UNVERIFIED_WEIGHT = 30.0  # of all unverified rows together: they reveal only errors that look implausible


@dataclass(frozen=True)
class TagFlip(Change):
    """A change that adds one tag to rows that should not have it or, if not `added`, omits it."""

    tag_index: int
    tag: str
    added: bool

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        tag = quote_value(self.tag)
        description = f"{tag} was added where it does not belong" if self.added else f"{tag} was left out"
        return description, f"Check {tag} on these rows again; the suggestions are only estimates."


@dataclass(frozen=True, eq=False)
class TagNoiseModel:
    """Each tag is added or omitted by random label noise, and by any pattern that covers the row.

        flip rate = 1 - (1 - background rate) * product over patterns of (1 - P(the pattern affects the row))

    The first axis of an array of rates is the direction: 0 for P(added | truly absent), and 1 for
    P(omitted | truly present).
    """

    background_rates: Floats  # shape (2, tags, 1)
    patterns: tuple[tuple[TagFlip, FittedPattern], ...] = ()

    @classmethod
    def from_given_tags(cls, given: Mask) -> "TagNoiseModel":
        """Return the prior model, with no patterns. A tag is added in proportion to its given frequency."""
        return cls(PRIOR_NOISE_RATE * np.array([given.mean(axis=1) + 1e-3, np.ones(len(given))])[..., None])

    def compute_flip_rates(self, batch: FeatureBatch) -> Floats:
        """Return the flip rates of the cells in `batch`, shape (2, tags, rows)."""
        rates = np.repeat(self.background_rates.astype(np.float32), len(batch), axis=2)
        for flip, pattern in self.patterns:
            tag_rates = rates[int(not flip.added), flip.tag_index]  # a view
            tag_rates += (1 - tag_rates) * pattern.compute_affected_probability(batch)
        return rates

    def compute_likelihoods(self, batch: FeatureBatch, given: Mask) -> tuple[Floats, Floats]:
        """Return P(`given` | truly present) and P(`given` | truly absent), each of shape (tags, rows)."""
        added, omitted = self.compute_flip_rates(batch)
        return np.where(given, 1 - omitted, omitted), np.where(given, added, 1 - added)

    def refit_background_rates(
        self, sample: TrainingSample, given: Mask, posterior: Floats
    ) -> "TagNoiseModel":
        """Return the model with background rates estimated from the cells outside the patterns (an M step).

        `posterior` is each cell's probability of being truly present.
        """
        is_verified = sample.has_true_label & sample.is_labeled
        unverified_scale = min(MAX_UNVERIFIED_WEIGHT / max(sample.weight.sum(), 1), 1)
        row_weights = np.where(is_verified, 1, sample.weight * unverified_scale)
        is_outside_patterns = self.compute_flip_rates(sample) < self.background_rates + 0.05
        at_risk = np.array([1 - posterior, posterior]) * row_weights * is_outside_patterns
        flip_counts = (at_risk * [given, ~given]).sum(axis=2, keepdims=True)
        cell_counts = at_risk.sum(axis=2, keepdims=True)

        # A tag is added in proportion to its given frequency, so rare tags are seldom added.
        tag_frequency = (given[:, sample.is_labeled].sum(axis=1) + 1) / (sample.is_labeled.sum() + 2)
        exposure = np.array([tag_frequency, np.ones(len(given))])[..., None]
        pooled_flips = flip_counts.sum(axis=1) + POOLED_PRIOR_CELLS * PRIOR_NOISE_RATE
        pooled_rates = pooled_flips / ((cell_counts * exposure).sum(axis=1) + POOLED_PRIOR_CELLS)
        prior_rates = np.minimum(pooled_rates[:, None] * exposure, 0.9)
        prior_cells = TAG_PRIOR_CELLS / np.minimum(prior_rates, 1 - prior_rates)
        rates = (flip_counts + prior_cells * prior_rates) / (cell_counts + prior_cells)
        return replace(self, background_rates=rates)
