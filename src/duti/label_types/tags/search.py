"""The search for regions in which one tag was systematically omitted or added."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.special import betaln, expit

from duti.data.features.batch import TrainingSample
from duti.detect.pattern import FittedPattern
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.search import RegionSearch, ScoredRegion
from duti.detect.regions.values import IsInCondition
from duti.findings.assessment import MIN_REPORTED_PROBABILITY, MIN_SUSPECTED_PROBABILITY
from duti.label_types.tags.noise import TagFlip
from duti.utils.arrays import Floats, Mask, sum_by_group

MAX_CANDIDATE_FLIPS = 8
MIN_VERIFIED_ERRORS = 2  # of a candidate flip
CHANGE_RATES = np.array(PRIORS.affected_fractions[:4])[:, None]  # the values of `f`, shape (fractions, 1)
TEMPERING = 0.3  # the weight of the evidence from unverified rows
# A tag that never occurs with some category value may be a bug, even with no verified error to show it.
MAX_SUSPECTED_PATTERNS = 3
UNUSED_TAG_LOG_ODDS = -1.5  # that such an absence is a bug, if it is not a coincidence
UNUSED_TAG_SIGNIFICANCE_NATS = 3.0  # the evidence needed to rule out a coincidence


class TagPatternSearch:
    """Finds patterns, each of which is a `TagFlip` that affects a fraction `f` of the rows in a region.

        log odds = prior log odds + log p(f) + log Bayes factor of the verified cells

    All rows help to select the region, but only verified rows can distinguish a bug there from a benign
    difference. `given`, `truth` and `predicted` have shape (tags, rows). `predicted` is the probability, from
    the features alone, that each cell is given as present.
    """

    def __init__(
        self, sample: TrainingSample, tags: Sequence[str], given: Mask, truth: Mask, predicted: Floats
    ) -> None:
        self._sample, self._tags, self._given, self._predicted = sample, tags, given, predicted
        self._is_verified = sample.has_true_label & sample.is_labeled
        # Shape (2, tags, rows): the verified cells in which the tag could be added, and could be omitted.
        self._at_risk = np.array([~truth, truth]) & self._is_verified
        self._is_error = self._at_risk & (given != truth)

    def find_patterns(self) -> Iterator[tuple[TagFlip, FittedPattern]]:
        """Yield at most one pattern per flip: those based on verified errors, then the suspected ones."""
        patterns = dict(self._find_verified_patterns())
        yield from patterns.items()
        suspected = ((flip, p) for flip, p in self._find_unused_tag_patterns() if flip not in patterns)
        yield from islice(suspected, MAX_SUSPECTED_PATTERNS)

    def _find_verified_patterns(self) -> Iterator[tuple[TagFlip, FittedPattern]]:
        """Yield the patterns that verified errors support, then omissions of other tags in those regions."""
        error_counts = self._is_error.sum(axis=2)
        candidates = np.argsort(-error_counts, axis=None, kind="stable")[:MAX_CANDIDATE_FLIPS]
        candidates = candidates[error_counts.flat[candidates] >= MIN_VERIFIED_ERRORS]
        if not candidates.size:
            return
        region_search = RegionSearch(self._sample, self._is_error.any(axis=(0, 1)) * 1.0)
        patterns: dict[TagFlip, FittedPattern] = {}
        for is_omission, tag_index in zip(*np.divmod(candidates, len(self._tags)), strict=True):
            flip = TagFlip(int(tag_index), self._tags[tag_index], not is_omission)
            pattern = self._fit_flip_pattern(flip, region_search, [p.region for p in patterns.values()])
            if pattern.probability >= MIN_REPORTED_PROBABILITY:
                patterns[flip] = pattern
        yield from patterns.items()

        regions = dict.fromkeys(pattern.region for pattern in patterns.values() if pattern.region.conditions)
        for tag_index, tag in enumerate(self._tags):
            if regions and (flip := TagFlip(tag_index, tag, False)) not in patterns:
                best = max(
                    (self._score_omission(flip, region) for region in regions), key=lambda p: p.probability
                )
                if best.probability >= MIN_SUSPECTED_PROBABILITY:
                    yield flip, best

    def _find_unused_tag_patterns(self) -> Iterator[tuple[TagFlip, FittedPattern]]:
        """Yield each tag's most significant absence from all rows with one category value, best first.

        Such an absence may be benign, so its probability is capped by UNUSED_TAG_LOG_ODDS. Each verified row
        in the region that correctly lacks the tag lowers it further.
        """
        sample, given, candidates = self._sample, self._given, []
        for column in (column for column in sample.columns.values() if column.kind == "category"):
            groups, group_count = column.values.astype(np.intp) + 1, len(column.levels) + 1  # 0 is missing
            # The first axis of these arrays is the category value, and the second is the tag.
            row_counts, tag_counts, verified_absent_counts = (
                sum_by_group(cells * 1.0, groups, group_count).T[1:]
                for cells in (sample.weight[None], given, self._at_risk[0])
            )
            outside_rate = (given @ sample.weight) / (sample.weight.sum() - row_counts + 1)
            log_absence_rate = np.log1p(-outside_rate.clip(0, 0.99))
            multiple_testing_penalty = np.log1p(tag_counts.size * len(sample.columns))
            evidence = np.where(tag_counts > 0, 0, -log_absence_rate * row_counts) - multiple_testing_penalty
            log_odds = (
                np.minimum(TEMPERING * evidence - UNUSED_TAG_SIGNIFICANCE_NATS, 0)
                + UNUSED_TAG_LOG_ODDS
                + verified_absent_counts * log_absence_rate
            )
            for level, tag_index in np.argwhere(expit(log_odds) >= MIN_SUSPECTED_PROBABILITY).tolist():
                region = Region().with_condition(IsInCondition(column.name, (level,), levels=column.levels))
                candidates.append((log_odds[level, tag_index], evidence[level, tag_index], tag_index, region))

        candidates.sort(key=lambda candidate: candidate[:2])  # ascending, so each tag keeps its best below
        best_by_tag = {tag_index: (log_odds, region) for log_odds, _, tag_index, region in candidates}
        for tag_index, (log_odds, region) in sorted(best_by_tag.items(), key=lambda item: -item[1][0]):
            flip = TagFlip(tag_index, self._tags[tag_index], False)
            pattern = FittedPattern.from_scored_regions(flip, [ScoredRegion(0.0, region, 0)])
            yield flip, replace(pattern, probability=float(expit(log_odds)))

    def _fit_flip_pattern(
        self, flip: TagFlip, region_search: RegionSearch, known_regions: list[Region]
    ) -> FittedPattern:
        """Return the pattern with the best region for `flip`. `known_regions` have no description cost."""
        sample, predicted = self._sample, self._predicted[flip.tag_index]
        matches_flip = self._given[flip.tag_index] == flip.added
        at_risk = self._at_risk[int(not flip.added), flip.tag_index]
        baseline = (predicted if flip.added else 1 - predicted).clip(0.02, 1)
        weights = TEMPERING * PRIORS.compute_tempering(sample) * sample.weight * ~self._is_verified
        unverified_scores = weights * np.log1p(CHANGE_RATES * (matches_flip / baseline - 1))
        background_rate = matches_flip[at_risk].mean() / 2  # roughly the error rate outside a pattern
        scores = unverified_scores + at_risk * np.log1p(CHANGE_RATES * (matches_flip / background_rate - 1))
        scored_regions = region_search.find_regions(scores.astype(np.float32), known_regions, False)

        # The prior odds are the lower of two. Against a coincidence, evidence from the unverified rows
        # offsets the cost of selecting the region. Against a benign difference, any complexity beyond one
        # value of one column is penalized, since it may have been fitted to the verified rows.
        _, region, fraction_index = scored_regions[0]
        log_prior = region.log_prior * (region not in known_regions)
        unverified_evidence = unverified_scores[fraction_index] @ region.compute_mask(sample)
        against_coincidence = log_prior - np.log(len(self._tags)) + unverified_evidence
        complexity_log_prior = min(log_prior + np.log(len(sample.columns)) - PRIORS.edge_log_prior, 0)
        against_benign = complexity_log_prior - PRIORS.benign_metadata_log_odds
        return self._build_pattern(flip, scored_regions, min(against_coincidence, against_benign))

    def _score_omission(self, flip: TagFlip, region: Region) -> FittedPattern:
        """Return the pattern in which `flip` omits its tag throughout `region`, which has another bug.

        A tag that never occurs in such a region is at most as likely to be a second bug as to be benign.
        """
        given, weights = self._given[flip.tag_index], self._sample.weight
        in_region = region.compute_mask(self._sample)
        outside_rate = (given @ (weights * ~in_region) + 0.5) / (weights @ ~in_region + 1)
        evidence = (weights * in_region) @ np.log1p(CHANGE_RATES[0] * (~given / (1 - outside_rate) - 1))
        prior_log_odds = min(TEMPERING * evidence - np.log(len(self._tags)) + PRIORS.change_log_prior, 0)
        return self._build_pattern(flip, [ScoredRegion(0.0, region, 0)], prior_log_odds)

    def _build_pattern(
        self, flip: TagFlip, scored_regions: list[ScoredRegion], prior_log_odds: float
    ) -> FittedPattern:
        """Return the pattern, with its probability from `prior_log_odds` and the verified rows."""
        _, region, fraction_index = scored_regions[0]
        at_risk = self._at_risk[int(not flip.added), flip.tag_index]
        is_error = self._given[flip.tag_index][at_risk] == flip.added
        in_region = region.compute_mask(self._sample)[at_risk]
        evidence = _compute_log_bayes_factor(is_error, in_region, PRIORS.affected_fractions[fraction_index])
        evidence += np.log(PRIORS.affected_fraction_priors[fraction_index])
        pattern = FittedPattern.from_scored_regions(flip, scored_regions)
        return replace(pattern, probability=float(expit(prior_log_odds + evidence)))


def _compute_log_bayes_factor(is_error: Mask, in_region: Mask, error_rate: float) -> float:
    """Return the log Bayes factor for verified cells being wrong at `error_rate` only inside the region.

    The alternative is one rate for all cells: either an unknown one, or `error_rate`.
    """

    def compute_log_marginal(errors: Mask) -> float:
        """Return the log likelihood of `errors` at an unknown rate, with a Beta(0.3, 3) prior."""
        return float(betaln(errors.sum() + 0.3, (~errors).sum() + 3) - betaln(0.3, 3))

    inside = np.log(np.where(is_error[in_region], error_rate, 1 - error_rate)).sum()
    outside = compute_log_marginal(is_error[~in_region])
    everywhere = -np.inf if in_region.all() else np.log(np.where(is_error, error_rate, 1 - error_rate)).sum()
    return float(inside + outside - np.logaddexp(compute_log_marginal(is_error), everywhere))
