"""Greedy forward selection of patterns, followed by one backward pass.

Each round screens proposals, fits the best few, and adds the best candidate that beats its rival hypotheses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duti.detect.changes.unknown import UnknownChange
from duti.detect.pattern import FittedPattern
from duti.detect.scoring import ModelFit, refit_label_model, refit_with_trusted_upweighted, remove_pattern
from duti.detect.search.candidates import (
    MAX_DISTINCT_OVERLAP,
    MAX_SUSPECTED_PATTERNS,
    MIN_TRUSTED_GAIN,
    PatternCandidate,
    compute_jaccard_index,
    evaluate_candidate,
    is_better_than_correction,
    select_suspected_candidates,
)
from duti.detect.search.proposals import (
    MAX_VERIFIED_LOSS,
    PatternProposal,
    PatternProposer,
    find_unexplained_errors,
)
from duti.findings.assessment import MIN_SUSPECTED_PROBABILITY
from duti.learners.crossfitted.linear import BasisModel
from duti.utils.arrays import Ints, Mask

MAX_PATTERNS = 6  # in addition to the user's rules
MAX_FITTED_PROPOSALS = 4  # per round
MIN_SCREENING_SCORE = -6.0  # for a proposal to be fitted
WEAK_SCREENING_SCORE = -2.0  # a proposal that scores no higher can only be expected to become a suspicion
MIN_LOG_ODDS = -6.0  # no refit would raise lower log odds above 0
FINAL_ROUND_SCREENING_SCORE = 3.0  # a round with no higher score is probably the last
MIN_ERROR_RATE_RATIO = 3.0  # of the verified rows inside to outside a region, to try an unknown change there
MAX_REFITS = 3
MIN_COVERED_FRACTION = 0.9  # of a proposal's rows, for an existing pattern to make it redundant
REGION_CHANGE_TOLERANCE = 0.1  # a region has converged once a smaller fraction of its rows changes
MIN_FIT_ROWS = 8  # to fit a label model


@dataclass(frozen=True, eq=False)
class PatternSearch:
    """The search on one sample."""

    proposer: PatternProposer
    learner: BasisModel  # refitted for each candidate
    regularized_learner: BasisModel  # too strongly regularized to learn a bug, whose residuals then stand out

    def find_patterns(
        self, fit: ModelFit, prefetch: Callable[[ModelFit], None] | None = None
    ) -> tuple[ModelFit, list[PatternCandidate]]:
        """Return `fit` with the patterns found, and the candidates that are only suspected.

        The patterns already in `fit` are the user's rules. `prefetch` is called with a fit that is probably
        the final one, before the last candidates are evaluated.
        """
        suspected: list[PatternCandidate] = []
        rule_count = len(fit.model.patterns)
        while len(fit.model.patterns) < rule_count + MAX_PATTERNS:
            proposals = self._collect_proposals(fit)
            is_final_round = all(each.screening_score < FINAL_ROUND_SCREENING_SCORE for each in proposals)
            # With several patterns, the backward pass will still change the fit.
            if prefetch and len(fit.model.patterns) < 2 and is_final_round:
                prefetch(fit)
            candidates = self._fit_candidates(fit, proposals)
            probable = [candidate for candidate in candidates if candidate.log_odds > 0]
            best = max(probable, key=lambda candidate: candidate.fit.score, default=None)
            if best is None or not is_better_than_correction(best, fit):
                suspected = select_suspected_candidates([each for each in candidates if each not in probable])
                break
            fit = best.fit
        if len(fit.model.patterns) > 1:
            for pattern in fit.model.patterns[rule_count:]:
                fit = self._refit_or_drop(fit, pattern)
        if rule_count and (found := fit.model.patterns[rule_count:]):
            # The rules go last, so that they take precedence where regions overlap.
            fit = self.refit_with_patterns(fit, [*found, *fit.model.patterns[:rule_count]])
        return fit, suspected

    def has_pattern_at_rows(self, fit: ModelFit, rows: Ints) -> bool:
        """Return whether the best new proposal that covers any of `rows` would at least be suspected."""
        fit = self.refit_with_patterns(fit, fit.model.patterns)
        for proposal in self._collect_proposals(fit):
            is_promising = proposal.screening_score > WEAK_SCREENING_SCORE
            if is_promising and proposal.region.compute_mask(fit.sample)[rows].any():
                return self._fit_proposal(fit, proposal).pattern.probability >= MIN_SUSPECTED_PROBABILITY
        return False

    def refit_without_region(self, fit: ModelFit, in_region: Mask) -> ModelFit:
        """Refit the label model without the given labels `in_region`; return `fit` if too few rows remain."""
        targets = fit.soft_targets.reweight(~in_region | fit.sample.has_true_label)
        if targets.row_weights.sum() < MIN_FIT_ROWS:
            return fit
        row_weights = 1.0 * (~in_region | ~fit.sample.is_labeled)
        return refit_label_model(fit, self.learner, targets, row_weights=row_weights)

    def refit_with_patterns(self, fit: ModelFit, patterns: Sequence[FittedPattern]) -> ModelFit:
        """Refit the label model on the posterior of the true labels under `patterns`."""
        fit = fit.with_patterns(patterns)
        return refit_label_model(fit, self.learner, fit.soft_targets)

    def _collect_proposals(self, fit: ModelFit) -> list[PatternProposal]:
        """Return proposals, best first, screened against label models that have not learned the bug."""
        sample = fit.sample
        regularized = refit_label_model(fit, self.regularized_learner, fit.soft_targets, fit.soft_targets)
        proposals = [*self.proposer.scan_changes(regularized.posterior)]
        if len(sample.outside_indices) and not fit.model.patterns:  # after a pattern, these add nothing
            proposals += self.proposer.scan_changes(
                refit_with_trusted_upweighted(fit, self.learner).posterior
            )
            proposals += self.proposer.propose_from_outside_rows(fit.posterior)
        errors = find_unexplained_errors(fit.posterior, sample)
        proposals = [proposal for proposal in proposals if not _is_redundant(proposal, fit, errors)]
        return sorted(proposals, key=lambda proposal: -proposal.screening_score)

    def _fit_candidates(self, fit: ModelFit, proposals: list[PatternProposal]) -> list[PatternCandidate]:
        """Fit the best few of the sorted `proposals`, skipping regions that were already tried."""
        candidates: list[PatternCandidate] = []
        tried: list[tuple[type, Mask]] = []
        errors = find_unexplained_errors(fit.posterior, fit.sample)
        for proposal in proposals:
            is_promising = len(errors) or proposal.screening_score > WEAK_SCREENING_SCORE
            max_count = MAX_FITTED_PROPOSALS if is_promising else MAX_SUSPECTED_PATTERNS
            min_score = max(MIN_SCREENING_SCORE, proposals[0].screening_score / 2 - 5)
            if len(candidates) >= max_count or proposal.screening_score < min_score:
                break
            change_type, in_region = type(proposal.change), proposal.region.compute_mask(fit.sample)
            # Fitting reselects the change, so one try per region is enough, except for the whole table.
            is_duplicate = any(
                compute_jaccard_index(in_region, tried_mask) > MAX_DISTINCT_OVERLAP
                and (change_type is tried_type or not in_region.all())
                for tried_type, tried_mask in tried
            )
            if not is_duplicate:
                candidates.append(candidate := self._fit_proposal(fit, proposal, candidates))
                tried += [(change_type, in_region), (type(candidate.pattern.change), candidate.region_mask)]
        return candidates

    def _fit_proposal(
        self, null_fit: ModelFit, proposal: PatternProposal, known: Sequence[PatternCandidate] = ()
    ) -> PatternCandidate:
        """Select the pattern under a label model fitted without its region, then refit the two alternately.

        If the selected pattern is that of a `known` candidate, return that candidate.
        """
        sample, earlier = null_fit.sample, null_fit.model.patterns
        in_region = proposal.region.compute_mask(sample)
        held_out_fit = self.refit_without_region(null_fit, in_region)
        pattern = self.proposer.find_best_pattern(held_out_fit.posterior, proposal.change, (proposal.region,))
        for candidate in known:
            if candidate.pattern.change == pattern.change and candidate.pattern.region == pattern.region:
                return candidate
        fit = self.refit_with_patterns(held_out_fit, [*earlier, pattern])
        if in_region[sample.corrected_indices].any():
            fit = self._compare_with_verified_fit(fit, null_fit, proposal)

        # Refitting can change the outcome only if the trusted rows already gain. Otherwise, stop early.
        _, verified_gain, outside_gain = np.subtract(fit.evidence, null_fit.evidence)
        is_doubtful = proposal.screening_score < 0 or not len(
            find_unexplained_errors(null_fit.posterior, sample)
        )
        is_weak = is_doubtful and verified_gain + outside_gain / 2 < MIN_TRUSTED_GAIN
        if is_weak and (unrefined := evaluate_candidate(fit, null_fit)).log_odds <= MIN_LOG_ODDS:
            return unrefined
        return evaluate_candidate(accept_unless_refuted(self._refit_until_stable(fit), fit), null_fit)

    def _compare_with_verified_fit(
        self, fit: ModelFit, null_fit: ModelFit, proposal: PatternProposal
    ) -> ModelFit:
        """Return the best of `fit`, the unchanged `proposal`, and an unknown change in its region.

        The proposal can win because a label model fitted without the region cannot predict a value that
        occurs only there. The unknown change is tried if verified errors concentrate there and neither fits.
        """
        sample, earlier, pattern = null_fit.sample, null_fit.model.patterns, fit.model.patterns[-1]
        proposed, options = self.proposer.fit_to_verified_rows(null_fit.posterior, proposal), [fit]
        if (proposed.change, proposed.affected_fraction) != (pattern.change, pattern.affected_fraction):
            options.append(self.refit_with_patterns(null_fit, [*earlier, proposed]))
        is_wrong = np.isin(sample.verified_indices, sample.corrected_indices)
        in_region = proposed.region.compute_mask(sample)[sample.verified_indices]
        is_concentrated = (
            not in_region.all()
            and is_wrong[in_region].mean() > MIN_ERROR_RATE_RATIO * is_wrong[~in_region].mean()
        )
        if is_concentrated and all(option.score < null_fit.score for option in options):
            unknown_proposal = replace(proposal, change=UnknownChange(null_fit.model))
            unknown = self.proposer.fit_to_verified_rows(null_fit.posterior, unknown_proposal)
            options.append(self.refit_with_patterns(null_fit, [*earlier, unknown]))
        return _select_best_fit(options, null_fit)

    def _refit_until_stable(self, fit: ModelFit) -> ModelFit:
        """Refit the last pattern and the label model alternately, at most `MAX_REFITS` times."""
        sample, earlier = fit.sample, fit.model.patterns[:-1]
        for _ in range(MAX_REFITS):
            previous, pattern = fit.model.patterns[-1], refit_pattern(self.proposer, fit, -1)
            affected = pattern.compute_affected_probability(sample)
            difference = np.abs(affected - previous.compute_affected_probability(sample)).sum()
            if (
                pattern.change == previous.change
                and difference / (affected.sum() + 1) < REGION_CHANGE_TOLERANCE
            ):
                return fit.with_patterns([*earlier, pattern])
            fit = self.refit_with_patterns(fit, [*earlier, pattern])
        return fit

    def _refit_or_drop(self, fit: ModelFit, pattern: FittedPattern) -> ModelFit:
        """Refit `pattern` given the other patterns, and drop it if it is no longer probable."""
        null_fit = self.refit_with_patterns(
            fit, [other for other in fit.model.patterns if other is not pattern]
        )
        candidate = self._fit_proposal(null_fit, PatternProposal(np.inf, pattern.change, pattern.region))
        return candidate.fit if candidate.log_odds > 0 else null_fit


def refit_pattern(proposer: PatternProposer, fit: ModelFit, index: int) -> FittedPattern:
    """Reselect the change and regions of the pattern at `index` under the current label model.

    A user's rule is returned unchanged.
    """
    pattern = fit.model.patterns[index]
    if pattern.bound_rule:
        return pattern
    null_posterior = remove_pattern(fit.model, index).compute_posterior(fit.sample)
    refitted = proposer.find_best_pattern(null_posterior, pattern.change, pattern.regions)
    return replace(refitted, probability=pattern.probability)


def accept_unless_refuted(refitted: ModelFit, previous: ModelFit) -> ModelFit:
    """Return `refitted`, or `previous` if the refit lost much evidence on the verified rows."""
    min_evidence = previous.evidence.verified - MAX_VERIFIED_LOSS / 2
    return refitted if refitted.evidence.verified > min_evidence else previous


def _select_best_fit(options: Sequence[ModelFit], null_fit: ModelFit) -> ModelFit:
    """Return the highest-scoring option that the verified rows do not refute, preferring those above null."""
    options = [option for option in options if option.score > null_fit.score] or options
    min_evidence = max(option.evidence.verified for option in options) - MAX_VERIFIED_LOSS
    return max(options, key=lambda option: (option.evidence.verified > min_evidence, option.score))


def _is_redundant(proposal: PatternProposal, fit: ModelFit, unexplained_errors: Ints) -> bool:
    """Return whether `proposal` repeats a pattern of `fit` and covers none of `unexplained_errors`.

    Scores alone would not reject it, since outside rows support a repeated pattern as much as the first.
    """
    in_region = proposal.region.compute_mask(fit.sample) & fit.sample.is_labeled
    min_covered = MIN_COVERED_FRACTION * in_region.sum()
    return not in_region[unexplained_errors].any() and any(
        type(pattern.change) is type(proposal.change)
        and pattern.compute_affected_probability(fit.sample)[in_region].sum() > min_covered
        for pattern in fit.model.patterns
    )
