"""Candidates: fitted patterns, with their odds against the rival hypotheses."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from duti.detect.pattern import FittedPattern
from duti.detect.priors import PRIORS
from duti.detect.scoring import ModelFit, compute_log_odds
from duti.detect.smooth_correction.base import MIN_CORRECTION_ROWS
from duti.detect.smooth_correction.classification import compute_correction_evidence
from duti.findings.assessment import MIN_REPORTED_PROBABILITY
from duti.utils.arrays import Mask

log = logging.getLogger("duti")

MAX_SUSPECTED_PATTERNS = 2
MIN_SUSPECTED_LOG_ODDS = -8.0  # a less probable candidate does not justify verifying a row
MIN_TRUSTED_GAIN = 3.0  # nats on the trusted rows that count as evidence
DECISIVE_LOG_ODDS = 4.6  # 100 to 1, because the pattern was selected from many on the same rows
MIN_SUBPOPULATION_ROWS = 20  # a smaller region is less probably a benign difference
MAX_DISTINCT_OVERLAP = 0.6  # two regions with a higher Jaccard index count as the same


@dataclass(frozen=True, eq=False)
class PatternCandidate:
    """The last pattern of `fit`, with the evidence for it."""

    fit: ModelFit
    log_odds: float  # that it is a bug
    benign_probability: float  # that its region does differ as described, and the labels there are right

    @classmethod
    def from_fit(cls, fit: ModelFit, log_odds: float, benign_probability: float) -> "PatternCandidate":
        """Build a candidate, and set its pattern's probability from `log_odds`."""
        *earlier, last = fit.model.patterns
        model = replace(fit.model, patterns=(*earlier, replace(last, probability=float(expit(log_odds)))))
        return cls(replace(fit, posterior=replace(fit.posterior, model=model)), log_odds, benign_probability)

    @property
    def pattern(self) -> FittedPattern:
        return self.fit.model.patterns[-1]

    @property
    def region_mask(self) -> Mask:
        """The sample's rows in the pattern's region."""
        return self.pattern.region.compute_mask(self.fit.sample)

    @property
    def priority(self) -> float:
        """Its value as a suspected pattern, on the scale of log odds.

        A possible bug guides verification, and a benign difference keeps its rows from being flagged.
        """
        return max(self.log_odds, MIN_SUSPECTED_LOG_ODDS + 4 * self.benign_probability - 2)


def evaluate_candidate(fit: ModelFit, null_fit: ModelFit) -> PatternCandidate:
    """Return the last pattern of `fit` as a candidate. `null_fit` was fitted without it."""
    log_odds, benign_log_odds = compute_log_odds(fit, null_fit)
    gains = np.subtract(fit.evidence, null_fit.evidence).round(1)
    log.debug("%s, gains %s, log odds %+.1f", fit.model.patterns[-1], gains, log_odds)
    return PatternCandidate.from_fit(
        fit, log_odds, float(expit(benign_log_odds)) * _compute_size_discount(fit)
    )


def _compute_size_discount(fit: ModelFit) -> float:
    """Return the factor on the benign probability of the last pattern of `fit`, from 0 to 1.

    A few extreme regression labels with similar features are a cluster of outliers, and no subpopulation.
    Without the discount, they would be the only evidence that they are right.
    """
    if fit.sample.classes:
        return 1.0
    row_count = fit.model.patterns[-1].compute_affected_probability(fit.sample)[fit.sample.is_labeled].sum()
    return float(min(row_count / MIN_SUBPOPULATION_ROWS, 1) ** 2)


def is_better_than_correction(candidate: PatternCandidate, null_fit: ModelFit) -> bool:
    """Return whether `candidate` explains the trusted rows clearly better than the smooth correction does.

    This applies only to classification with many wrong verified rows. The pattern's gain includes its log
    prior plus its gain on the given labels. That sum is capped, since a surplus may be misspecification.
    """
    fit, sample = candidate.fit, null_fit.sample
    if len(sample.corrected_indices) < MIN_CORRECTION_ROWS or not sample.classes:
        return True
    given_gain, *trusted_gains = np.subtract(fit.evidence, null_fit.evidence)
    capped_gain = min(given_gain + candidate.pattern.log_prior, -PRIORS.misspecification_log_odds)
    gain = float(sum(trusted_gains) + capped_gain)
    if (correction_alone := compute_correction_evidence(null_fit.posterior, sample)) < MIN_TRUSTED_GAIN:
        return gain > 0
    correction_added = compute_correction_evidence(fit.posterior, sample)
    log.debug("Gain %+.1f, with a correction %+.1f, against %+.1f", gain, correction_added, correction_alone)
    # A pattern that is far ahead of its other rivals is no selection effect, and needs a smaller margin.
    margin = np.clip(2.5 * DECISIVE_LOG_ODDS - candidate.log_odds, 0, DECISIVE_LOG_ODDS)
    is_reportable = expit(candidate.log_odds) >= MIN_REPORTED_PROBABILITY
    return bool(is_reportable and gain + correction_added - correction_alone > margin)


def select_suspected_candidates(candidates: list[PatternCandidate]) -> list[PatternCandidate]:
    """Return up to `MAX_SUSPECTED_PATTERNS` of `candidates` with distinct regions, by priority."""
    selected: list[PatternCandidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.priority):
        if candidate.priority > MIN_SUSPECTED_LOG_ODDS and all(
            compute_jaccard_index(candidate.region_mask, other.region_mask) <= MAX_DISTINCT_OVERLAP
            for other in selected
        ):
            selected.append(candidate)
    return selected[:MAX_SUSPECTED_PATTERNS]


def compute_jaccard_index(first: Mask, second: Mask) -> float:
    """Return the size of the intersection over the size of the union; 0 if both are empty."""
    return float((first & second).sum() / max((first | second).sum(), 1))
