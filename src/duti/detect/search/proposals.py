"""Proposals: pairs of a change and a region, screened by row scores without refitting the label model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from duti.data.features.batch import TrainingSample
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.random_label import ShuffledLabel
from duti.detect.changes.registry import propose_changes
from duti.detect.noise_model import Posterior
from duti.detect.pattern import FittedPattern
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.boundary import build_neighborhood
from duti.detect.regions.search import RegionSearch, ScoredRegion
from duti.detect.regions.simplification import simplify_regions
from duti.detect.row_scores import RowScores, compute_row_scores
from duti.utils.arrays import Ints, Mask

MIN_EXPLAINED_LIKELIHOOD = 0.05  # a wrong verified row with this `c(g | t)` needs no further pattern
MAX_UNDETECTABLE_RATE = 0.03  # assumed while screening: a pattern may account for all undetectable errors
MAX_SCORE_GAP = 5.0  # nats: a change this close to the best one may win with a region of its own
MIN_OUTSIDE_ROWS_FOR_EDGES = 30  # fewer outside rows cannot locate the edges of a region
NEIGHBORHOOD_FRACTIONS = (0.15, 0.35)  # of the table, proposed around an outside row when there are fewer
MAX_VERIFIED_LOSS = 20.0  # nats: an alternative this far behind on the verified rows is refuted
EXCLUDED_ROW_SCORE = -1.0  # of a row that no pattern may change


@dataclass(frozen=True, eq=False)
class PatternProposal:
    """A starting point for fitting a pattern."""

    screening_score: float  # approximate log odds of a bug
    change: Change
    region: Region


class PatternProposer:
    """Finds changes and regions, holding a posterior's label model and background noise fixed."""

    def __init__(self, sample: TrainingSample, posterior: Posterior, is_excluded: Mask) -> None:
        """No pattern may change the `is_excluded` rows. Residuals under `posterior` guide the search."""
        self._sample, self._is_excluded = sample, is_excluded
        marginal = posterior.prediction.compute_marginal(sample.label) + 1e-300
        surprisal = np.log1p(marginal / posterior.systematic_likelihood).clip(0, 10)
        surprisal[sample.corrected_indices] += 10
        self._region_search = RegionSearch(sample, surprisal)

    def scan_changes(self, reference: Posterior) -> Iterator[PatternProposal]:
        """Yield each change's best region by all rows and, if they support it, by the verified rows alone."""
        noise = reference.model.background_noise
        noise = replace(noise, undetectable_rate=min(noise.undetectable_rate, MAX_UNDETECTABLE_RATE))
        reference = replace(reference, model=replace(reference.model, background_noise=noise))
        changes = self._propose_changes(reference, np.ones(len(self._sample), bool), include_locators=True)
        for is_contiguous in (False, True):
            scored = [
                (change, self._score_rows(reference, change))
                for change in changes
                if change.is_contiguous == is_contiguous
            ]
            options = [(change, scores, False) for change, scores in scored]
            options += [(change, scores, True) for change, scores in scored if (scores.verified > 1).any()]
            arrays = [
                scores.verified if verified_only else scores.total for _, scores, verified_only in options
            ]
            best_regions = self._region_search.screen_regions(arrays, is_contiguous)
            for (change, scores, verified_only), best in zip(options, best_regions, strict=True):
                score = self._compute_screening_score(change, best, scores, verified_only)
                yield PatternProposal(
                    score, ShuffledLabel() if change.is_locator_only else change, best.region
                )

    def _compute_screening_score(
        self, change: Change, scored: ScoredRegion, scores: RowScores, verified_only: bool
    ) -> float:
        """Return approximate log odds that `change` in the region `scored` is a bug."""
        region, index = scored.region, scored.fraction_index
        in_region = region.compute_mask(self._sample)
        given, verified, outside = (
            float(source[index] @ in_region) for source in (scores.given, scores.verified, scores.outside)
        )
        if verified_only:  # the reference model may have learned the bug, so nothing counts against them
            given, outside = max(given, 0), 0
        against_null = (
            given + change.log_prior + region.log_prior + np.log(PRIORS.affected_fraction_priors[index])
        )
        # A benign difference explains the given labels equally well, so they add only logarithmically.
        benign_log_odds = region.compute_benign_log_odds(self._sample) + change.benign_log_odds
        against_benign = np.log1p(max(against_null, 0)) / 2 - benign_log_odds
        size_penalty = (
            PRIORS.error_fraction_log_prior * in_region.mean() * PRIORS.affected_fractions[index] / 2
        )
        return float(verified + outside + size_penalty + min(against_null, against_benign))

    def propose_from_outside_rows(self, posterior: Posterior) -> Iterator[PatternProposal]:
        """Yield regions where the outside rows contradict `posterior`, with a placeholder for the change."""
        sample = self._sample
        marginal = posterior.prediction.compute_marginal(sample.label)
        ratio = (marginal + 1e-300) / (posterior.total_likelihood + 0.01 * marginal + 1e-300)
        fractions = np.array(PRIORS.affected_fractions)[:, None]
        scores = np.log1p(fractions * (ratio - 1)) * sample.confidence * ~sample.is_labeled
        best = self._region_search.find_regions(scores.astype(np.float32), [], is_contiguous=False)[0]
        yield PatternProposal(best.score + PRIORS.change_log_prior, ShuffledLabel(), best.region)
        if len(sample.outside_indices) < MIN_OUTSIDE_ROWS_FOR_EDGES and scores[0].max() > 0:
            for fraction in NEIGHBORHOOD_FRACTIONS:
                region = Region().with_condition(
                    build_neighborhood(sample, int(scores[0].argmax()), fraction)
                )
                gain = scores[0].clip(0) @ region.compute_mask(sample)
                score = gain + PRIORS.change_log_prior + PRIORS.edge_log_prior
                yield PatternProposal(score, ShuffledLabel(), region)

    def fit_to_verified_rows(self, posterior: Posterior, proposal: PatternProposal) -> FittedPattern:
        """Return `proposal` as a pattern, with the affected fraction that the verified rows show."""
        scores = self._score_rows(posterior, proposal.change).verified
        scored = self._region_search.score_region(proposal.region, scores)
        return FittedPattern.from_scored_regions(proposal.change, [scored])

    def find_best_pattern(
        self, posterior: Posterior, initial_change: Change, seeds: tuple[Region, ...]
    ) -> FittedPattern:
        """Return the best change, and its regions, starting from `initial_change` and the regions `seeds`.

        Changes are proposed and ranked on the first seed. The best few, and `initial_change`, then each get
        a region search.
        """
        search, seed = self._region_search, seeds[0]
        proposed = self._propose_changes(posterior, seed.compute_mask(self._sample))
        row_scores = {
            change: self._score_rows(posterior, change)
            for change in dict.fromkeys([initial_change, *proposed])
            if not change.is_contiguous or search.is_row_interval(seed)
        }
        # However well it fits the given labels, a change must not be far behind on the verified rows.
        verified_totals = {
            change: change.log_prior + search.score_region(seed, scores.verified).score
            for change, scores in row_scores.items()
        }
        edge_scores = {
            change: scores.edge_scores
            for change, scores in row_scores.items()
            if verified_totals[change] > max(verified_totals.values()) - MAX_VERIFIED_LOSS
        }
        totals = {
            change: change.log_prior + search.score_region(seed, scores).score
            for change, scores in edge_scores.items()
        }
        ranked = sorted(totals, key=lambda change: -totals[change])
        leaders = [change for change in ranked[:3] if totals[change] >= totals[ranked[0]] - MAX_SCORE_GAP]
        regions = {
            change: search.find_regions(edge_scores[change], seeds, change.is_contiguous)
            for change in dict.fromkeys([*leaders, *edge_scores.keys() & {initial_change}])
        }
        best = max(regions, key=lambda change: change.log_prior + regions[change][0].score)
        simplified = simplify_regions(regions[best], seeds, row_scores[best], self._sample)
        return FittedPattern.from_scored_regions(best, simplified)

    def _propose_changes(
        self, posterior: Posterior, in_region: Mask, include_locators: bool = False
    ) -> list[Change]:
        errors = find_unexplained_errors(posterior, self._sample)
        context = ProposalContext(self._sample, posterior.prediction, in_region, errors[in_region[errors]])
        return propose_changes(context, include_locators)

    def _score_rows(self, posterior: Posterior, change: Change) -> RowScores:
        fractions = PRIORS.affected_fractions[: 1 if change.is_contiguous else None]
        scores = compute_row_scores(posterior, self._sample, change, fractions)
        if self._is_excluded.any():
            given = np.where(self._is_excluded, np.float32(EXCLUDED_ROW_SCORE), scores.given)
            return replace(scores, given=given)
        return scores


def find_unexplained_errors(posterior: Posterior, sample: TrainingSample) -> Ints:
    """Return the indices of the corrected verified rows that no pattern accounts for."""
    rows = sample.corrected_indices
    return rows[posterior.evaluate_pattern_channel(rows, sample.true_label[rows]) < MIN_EXPLAINED_LIKELIHOOD]
