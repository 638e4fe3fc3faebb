"""A pattern as a model component: a change, the region that it affects, and the fraction of rows affected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from duti.data.dataset import Dataset
from duti.data.features.batch import FeatureBatch, TrainingSample
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.label_models.base import LabelDistribution
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.search import ScoredRegion
from duti.findings.rules.binding import BoundRule
from duti.findings.rules.rule import NO_SET_NOTE, NO_WHERE_NOTE, PARTIAL_NOTE, Rule
from duti.utils.arrays import Floats

MIN_COMPLETE_FRACTION = 0.95  # a change that affects more of its region is described as affecting every row
MIN_REGION_PROBABILITY = 0.01  # less probable alternative regions are dropped


@dataclass(frozen=True, eq=False)
class FittedPattern:
    """A systematic error. It affects a row with prior probability

    affected_fraction * sum_r region_weights[r] * P(row in regions[r])
    """

    change: Change
    regions: tuple[Region, ...]  # alternatives, most probable first
    region_weights: Floats  # their posterior probabilities
    affected_fraction: float  # of the rows in the region
    log_prior: float
    probability: float = 1.0  # that it is a bug, rather than sampling noise or a benign difference
    bound_rule: BoundRule | None = None  # the user's rule that it came from, whose SQL text it keeps

    @classmethod
    def from_scored_regions(cls, change: Change, scored_regions: Sequence[ScoredRegion]) -> "FittedPattern":
        """Build a pattern that averages over `scored_regions`, which are sorted best first."""
        weights, best = softmax([scored.score for scored in scored_regions]), scored_regions[0]
        kept = np.flatnonzero(weights >= min(MIN_REGION_PROBABILITY, weights[0]))
        # Dividing by the best region's weight sums the evidence over the alternatives.
        log_prior = (
            change.log_prior
            + best.region.log_prior
            + np.log(PRIORS.affected_fraction_priors[best.fraction_index] / weights[0])
        )
        regions = tuple(scored_regions[index].region for index in kept.tolist())
        fraction = PRIORS.affected_fractions[best.fraction_index]
        return cls(change, regions, weights[kept] / weights[kept].sum(), fraction, float(log_prior))

    @property
    def region(self) -> Region:
        """The most probable region, which the pattern's description states."""
        return self.regions[0]

    def __str__(self) -> str:
        return f"{self.region}: {self.change} x {self.affected_fraction} (log prior {self.log_prior:.1f})"

    def compute_membership(self, batch: FeatureBatch) -> Floats:
        """Return each row's probability of lying in the region, averaged over `regions`."""

        def average_regions() -> Floats:
            memberships = np.array([region.compute_membership(batch) for region in self.regions])
            return self.region_weights.astype(np.float32) @ memberships

        return batch.get_or_compute(self, average_regions)

    def compute_affected_probability(self, batch: FeatureBatch) -> Floats:
        """Return each row's prior probability of being affected, regardless of its label."""
        return self.compute_membership(batch) * np.float32(self.affected_fraction)

    def restrict_to_evidence(self, sample: TrainingSample, prediction: LabelDistribution) -> "FittedPattern":
        """Drop the parts of the change that `sample` does not show. A user's rule is kept whole."""
        if self.bound_rule:
            return self
        in_region = self.region.compute_mask(sample)
        corrected_rows = sample.corrected_indices[in_region[sample.corrected_indices]]
        context = ProposalContext(sample, prediction, in_region, corrected_rows)
        change = self.change.restrict_to_evidence(context, self.affected_fraction)
        return self if change is self.change else replace(self, change=change)

    def to_rule(self, dataset: Dataset) -> Rule:
        """Return the pattern as SQL. `set` applies to the whole region, so a partial change has none."""
        is_complete = self.affected_fraction > MIN_COMPLETE_FRACTION
        if self.bound_rule and self.bound_rule.set:
            rule = self.bound_rule.rule.copy()
            if rule.get("note") == PARTIAL_NOTE:
                del rule["note"]
            return rule if is_complete or self.bound_rule.filters_on_label else rule | {"note": PARTIAL_NOTE}
        where, fix = self.region.to_sql(dataset), self.change.to_sql(dataset)
        if where is None:
            return Rule(where=None, set=None, note=NO_WHERE_NOTE)
        if fix and is_complete:
            return Rule(where=where, set=fix)
        note = PARTIAL_NOTE if fix else NO_SET_NOTE
        return Rule(where=where, set=None, bug=self.change.describe(dataset)[0], note=note)

    def describe(self, dataset: Dataset) -> tuple[str, str]:
        """Return a sentence that describes the pattern, and one that says how to fix it."""
        clause, fix = self.change.describe(dataset)
        is_complete = self.affected_fraction > MIN_COMPLETE_FRACTION
        frequency = "" if is_complete else f", about {self.affected_fraction:.0%} of the time"
        if frequency and not self.change.is_lossy:
            fix = fix.replace("these rows", "the flagged rows")
        return f"{self.region}, {clause}{frequency}.", fix
