"""Beam search for a change's highest-scoring regions.

Row scores have shape (fractions, rows): one vector for each of `PRIORS.affected_fractions`, the fraction of
the region's rows that the change is applied to. A contiguous change is limited to an interval of rows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from duti.data.features.batch import POSITION_COLUMN, TrainingSample
from duti.detect.priors import PRIORS
from duti.detect.regions import boundary, missing, ranges, values, words
from duti.detect.regions.base import Condition, Region, Scanner
from duti.detect.regions.ranges import build_range_scanner
from duti.utils.arrays import Floats

MAX_CONDITIONS = 3
# Into `PRIORS.affected_fractions`. The low fraction rewards a condition that only narrows the search.
SCANNED_FRACTION_INDICES = (0, 4)
BEAM_WIDTH = 3  # regions that are expanded in each iteration
MAX_ITERATIONS = 5
MIN_RELATIVE_SCORE = 0.4  # for a region's edges to be fitted, as a fraction of the best score
MIN_CONDITION_GAIN = 1.0  # nats that each condition must add, for a slow fit to be run
POSITION_PENALTY = 2.0  # nats, in the final order only: in a sorted table, a column describes the rows better
# Among equal scores, the earlier condition wins.
SCANNER_FACTORIES = (
    boundary.build_scanner,
    missing.build_scanner,
    ranges.build_scanner,
    values.build_scanner,
    words.build_scanner,
)


class ScoredRegion(NamedTuple):
    score: float  # the sum of the rows' scores, plus the log priors of the region and of the fraction
    region: Region
    fraction_index: int  # into `PRIORS.affected_fractions`


class RegionSearch:
    """Searches the regions of one sample, with a scanner for each family of conditions."""

    def __init__(self, sample: TrainingSample, surprise: Floats) -> None:
        """`surprise`, of shape (rows,), is high where a label fits badly. Scanners start from those rows."""
        self._sample = sample
        self._scanners: list[Scanner] = [build(sample, surprise) for build in SCANNER_FACTORIES]
        self._position_scanners = [build_range_scanner(sample, [sample.columns[POSITION_COLUMN]])]

    def _scan_conditions(
        self, scores: Floats, is_contiguous: bool, count_per_family: int = 1
    ) -> list[list[tuple[float, Condition]]]:
        """Return each family's best (score, condition) pairs, for each vector of `scores` (vectors, rows)."""
        results: list[list[tuple[float, Condition]]] = [[] for _ in scores]
        for scan in self._position_scanners if is_contiguous else self._scanners:
            candidate_scores, build_condition = scan(np.ascontiguousarray(scores.T, np.float32))
            for candidates in np.argsort(-candidate_scores, axis=0, kind="stable")[:count_per_family]:
                for vector, candidate in enumerate(candidates.tolist()):
                    score = float(candidate_scores[candidate, vector])
                    results[vector].append((score, build_condition(candidate, vector)))
        return results

    def find_conditions(self, scores: Floats) -> list[Condition]:
        """Return each family's best condition for `scores` (rows,), with fitted edges, best first."""
        ranked = sorted(self._scan_conditions(scores[None], False)[0], key=lambda pair: -pair[0])
        return [condition.fit_edges(self._sample, scores) for _, condition in ranked]

    def is_row_interval(self, region: Region) -> bool:
        """Return whether `region` depends on nothing but the row's position."""
        has_columns = all(condition.columns for condition in region.conditions)
        return set(region.columns) <= {POSITION_COLUMN} and has_columns

    def score_region(self, region: Region, scores: Floats) -> ScoredRegion:
        """Score `region` at its best affected fraction. `scores` may cover only the first few fractions."""
        mask = region.compute_mask(self._sample).astype(np.float32)
        by_fraction = scores @ mask + np.log(PRIORS.affected_fraction_priors[: len(scores)])
        return ScoredRegion(float(by_fraction.max()) + region.log_prior, region, int(by_fraction.argmax()))

    def screen_regions(self, scores: Sequence[Floats], is_contiguous: bool) -> list[ScoredRegion]:
        """Return the best region of up to two conditions, with binned edges, for each change in `scores`."""
        if not scores:
            return []
        fraction_indices = list(SCANNED_FRACTION_INDICES[:1] if is_contiguous else SCANNED_FRACTION_INDICES)
        # There is one score vector for each change and scanned fraction.
        change_indices = np.repeat(np.arange(len(scores)), len(fraction_indices)).tolist()
        vectors = np.concatenate([change_scores[fraction_indices] for change_scores in scores])
        first_scans = self._scan_conditions(vectors, is_contiguous)
        candidates = [[Region().with_condition(condition) for _, condition in scan] for scan in first_scans]
        if not is_contiguous:
            parents = [Region().with_condition(_select_best_condition(scan)) for scan in first_scans]
            masked_scores = [
                scores[index][0] * parent.compute_mask(self._sample)
                for index, parent in zip(change_indices, parents, strict=True)
            ]
            second_scans = self._scan_conditions(np.array(masked_scores), False)
            for regions, parent, scan in zip(candidates, parents, second_scans, strict=True):
                regions.append(parent.with_condition(_select_best_condition(scan)))
        best = [self.score_region(Region(), change_scores) for change_scores in scores]
        for index, regions in zip(change_indices, candidates, strict=True):
            scored_regions = (self.score_region(region, scores[index]) for region in regions)
            best[index] = _sort_by_score([best[index], *scored_regions])[0]
        return best

    def find_regions(
        self, scores: Floats, seeds: Iterable[Region], is_contiguous: bool
    ) -> list[ScoredRegion]:
        """Search from `seeds` by adding, dropping, replacing or refitting one condition at a time.

        Return regions with fitted edges and distinct rows, best first.
        """
        seeds = [region for region in [*seeds, Region()] if not is_contiguous or self.is_row_interval(region)]
        pool = {region: self.score_region(region, scores) for region in seeds}
        fitted: set[Region] = set()
        expanded: set[tuple[Region, int]] = set()
        previous_best_score = -np.inf
        max_conditions = 1 if is_contiguous else MAX_CONDITIONS
        for iteration in range(MAX_ITERATIONS + 1):
            for _, region, fraction_index in _select_beam(pool.values(), 2 * BEAM_WIDTH):
                if (
                    region not in fitted
                    and pool[region].score >= _compute_min_score(pool.values())
                    and (region in seeds or self._should_fit(pool[region], scores))
                ):
                    del pool[region]
                    region = self._fit_edges(region, scores[fraction_index])
                    pool[region] = self.score_region(region, scores)
                    fitted.add(region)
            beam = _select_beam(pool.values(), BEAM_WIDTH)
            parents = dict.fromkeys(
                (parent, fraction_index)
                for _, region, best_fraction_index in beam
                for parent in [region, *map(region.drop_condition, region.sorted_conditions), Region()]
                for fraction_index in (best_fraction_index, 0)
                if len(parent.conditions) < max_conditions and (parent, fraction_index) not in expanded
            )
            if iteration == MAX_ITERATIONS or not parents:
                break
            if iteration > 1 and beam[0].score < previous_best_score + 0.5:
                break
            previous_best_score = beam[0].score
            expanded |= parents.keys()
            masked_scores = [scores[index] * parent.compute_mask(self._sample) for parent, index in parents]
            scans = self._scan_conditions(np.array(masked_scores), is_contiguous, count_per_family=2)
            for (parent, _), scan in zip(parents, scans, strict=True):
                for region in [parent, *(parent.with_condition(condition) for _, condition in scan)]:
                    pool[region] = pool.get(region) or self.score_region(region, scores)
        results = (
            scored for scored in pool.values() if scored.region in fitted or not scored.region.conditions
        )
        ranked = sorted(
            results, key=lambda each: POSITION_PENALTY * (POSITION_COLUMN in each.region.columns) - each.score
        )
        return _deduplicate(ranked, lambda region: region.compute_mask(self._sample).tobytes())

    def _should_fit(self, scored: ScoredRegion, scores: Floats) -> bool:
        """Return False if the fit is slow and a condition adds little: fitting seldom changes that."""
        region = scored.region
        return (
            len(region.conditions) < 2
            or not any(condition.is_slow_to_fit for condition in region.conditions)
            or all(
                scored.score - condition.log_prior
                > self.score_region(region.drop_condition(condition), scores).score + MIN_CONDITION_GAIN
                for condition in region.conditions
            )
        )

    def _fit_edges(self, region: Region, scores: Floats) -> Region:
        """Fit each condition in turn within the others, and drop any that then selects every labeled row."""
        for condition in region.sorted_conditions:
            others = region.drop_condition(condition)
            fitted = condition.fit_edges(self._sample, scores * others.compute_mask(self._sample))
            is_trivial = fitted.compute_mask(self._sample)[self._sample.is_labeled].all()
            region = others if is_trivial else others.with_condition(fitted)
        return region


def _select_beam(regions: Iterable[ScoredRegion], width: int) -> list[ScoredRegion]:
    """Return the `width` best regions, with at most one for each set of axes."""
    return _deduplicate(_sort_by_score(regions), _get_axes)[:width]


def _get_axes(region: Region) -> frozenset[object]:
    return frozenset(condition.axis for condition in region.conditions)


def _select_best_condition(scored_conditions: list[tuple[float, Condition]]) -> Condition:
    return max(scored_conditions, key=lambda pair: pair[0])[1]


def _sort_by_score(regions: Iterable[ScoredRegion]) -> list[ScoredRegion]:
    return sorted(regions, key=lambda scored: -scored.score)


def _compute_min_score(regions: Iterable[ScoredRegion]) -> float:
    """Return the score that a region needs to have its edges fitted. Within 10 nats of the best suffices."""
    best_score = max(scored.score for scored in regions)
    return min(MIN_RELATIVE_SCORE * best_score, best_score - 10)


def _deduplicate(regions: Sequence[ScoredRegion], key: Callable[[Region], object]) -> list[ScoredRegion]:
    """Return the first of `regions` for each distinct `key`."""
    by_key: dict[object, ScoredRegion] = {}
    for scored in regions:
        by_key.setdefault(key(scored.region), scored)
    return list(by_key.values())
