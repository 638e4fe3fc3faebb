"""Testing the user's rules, before the search for other patterns.

A rule names a region, and usually the change to expect there. The rival hypotheses are that the labels are
right as given, and that another change affected the same rows. A flexible learner can absorb any of these, so
they are compared by which makes the region most consistent with the other rows:

    log odds = L(rule's change) - log(1 + exp(L(best other change)))

`L` is a change's log odds against no change, the sum of the terms in `_LogOddsTerms`.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from duti.data.dataset import Dataset
from duti.detect.changes.base import Change, ProposalContext
from duti.detect.changes.conversion import Conversion
from duti.detect.changes.registry import propose_changes
from duti.detect.changes.sql_change import propose_from_rule
from duti.detect.pattern import FittedPattern
from duti.detect.priors import PRIORS
from duti.detect.regions.base import Region
from duti.detect.regions.sql_condition import SqlCondition
from duti.detect.row_scores import compute_row_scores
from duti.detect.scoring import ModelFit, compute_log_odds
from duti.detect.search.candidates import MIN_TRUSTED_GAIN, PatternCandidate
from duti.detect.search.greedy import PatternSearch
from duti.detect.search.reference_model import ReferenceModel
from duti.findings.assessment import MIN_REPORTED_PROBABILITY
from duti.findings.rules.binding import BoundRule
from duti.findings.rules.rule import Rule
from duti.findings.types import RuleReason, TestedRule
from duti.utils.arrays import Floats, Mask

log = logging.getLogger("duti")

GONE_THRESHOLD = 0.1  # the probability below which a rule's bug is reported as gone
MIN_REGION_TRUSTED_ROWS = 3  # to dismiss a rule that names no change, since wrong labels may look right
OTHER_CONSTANT_LOG_PRIOR = -2.0  # that a rule has the right rows and a wrong constant
BENIGN_LOG_RATIO_SCALE = 0.5  # of the Laplace prior on the log ratio by which a region's true labels differ

EXPLANATIONS: dict[RuleReason, str] = {
    "no_region": "SQL cannot state its region.",
    "no_rows": "It selects no labelled row.",
    "no_change": "It changes none of the labels that it selects.",
    "rejected": "Its pattern was rejected.",
    "other_change": "Another change fits these rows better: {alternative}.",
    "trusted_rows": "Trusted rows in its region contradict it.",
    "given_labels": "Its rows agree with the other rows as they are.",
    "insufficient_evidence": "There is too little evidence: verify a few of its rows.",
}


@dataclass(frozen=True, eq=False)
class RuleTestResult:
    """The internal result of testing one rule."""

    bound_rule: BoundRule
    probability: float | None  # that its bug is present; None if the table cannot show it
    reason: RuleReason = "insufficient_evidence"  # why it is not present, if it is not
    candidate: PatternCandidate | None = None  # set if `probability` reaches `GONE_THRESHOLD`
    alternative: tuple[str, Rule] | None = None  # the description and the rule of a change that fits better

    @property
    def is_present(self) -> bool:
        return (self.probability or 0) >= MIN_REPORTED_PROBABILITY

    def to_tested_rule(self, reported_rules: Sequence[BoundRule | None]) -> TestedRule:
        """Return the public record. `reported_rules` holds the rule behind each reported pattern, or None."""
        rule, probability = self.bound_rule.rule, self.probability
        if self.is_present:
            return TestedRule(rule, "present", probability, reported_rules.index(self.bound_rule) + 1)
        description, alternative = "", None
        if self.alternative:
            description, alternative = self.alternative
        return TestedRule(
            rule,
            "undecided" if probability is None or probability >= GONE_THRESHOLD else "gone",
            probability,
            None,
            reason=self.reason,
            explanation=EXPLANATIONS[self.reason].format(alternative=description),
            alternative=alternative,
        )


@dataclass(frozen=True, eq=False)
class RuleTester:
    """Tests rules on the sample of `search`."""

    search: PatternSearch
    dataset: Dataset
    is_excluded: Mask  # the sample's rows that no pattern may change

    def test_rules(self, fit: ModelFit, rules: Sequence[BoundRule]) -> tuple[ModelFit, list[RuleTestResult]]:
        """Return `fit` with the rules that are present, and a result for each of `rules`.

        Each rule is tested alone, and then again given the more probable rules that are present.
        """
        results, initial_fit = [self._test_rule(fit, rule) for rule in rules], fit
        sort_keys = [-result.candidate.log_odds if result.candidate else np.inf for result in results]
        for index in np.argsort(sort_keys, stable=True):
            if fit is not initial_fit:
                results[index] = self._test_rule(fit, rules[index])
            if (candidate := results[index].candidate) and results[index].is_present:
                fit = candidate.fit
        return fit, results

    def _test_rule(self, fit: ModelFit, rule: BoundRule) -> RuleTestResult:
        sample, bug_description = fit.sample, rule.rule.get("bug")
        in_region = SqlCondition(rule).compute_mask(sample)
        if not (in_region & sample.is_labeled).any():
            return RuleTestResult(rule, None, "no_rows" if rule.where else "no_region")

        # The changes that the rule may mean: those that its `set` undoes, or that its `bug` describes.
        test = _RegionTest(self.search, fit, rule)
        proposed = [change for change in propose_changes(test.context) if not change.is_contiguous]
        if rule.set:
            expected = list(propose_from_rule(rule, test.context))
            if not expected:
                return RuleTestResult(rule, None, "no_change")
        else:
            expected = [change for change in proposed if change.describe(self.dataset)[0] == bug_description]
        others = [change for change in proposed if change not in expected]
        candidate, reason, rival = (
            test.test_change(expected, others) if expected else test.test_region(proposed)
        )

        errors = candidate.fit.posterior.error_probability_by_component[len(candidate.fit.model.patterns)]
        if errors @ self.is_excluded > errors.sum() / 2:
            return RuleTestResult(rule, 0.0, "rejected")
        probability = float(expit(candidate.log_odds))
        alternative = (rival.change.describe(self.dataset)[0], rival.to_rule(self.dataset)) if rival else None
        if probability >= GONE_THRESHOLD:
            pattern = replace(candidate.pattern, probability=probability, bound_rule=rule)
            model = replace(candidate.fit.model, patterns=(*fit.model.patterns, pattern))
            rule_fit = replace(candidate.fit, posterior=replace(candidate.fit.posterior, model=model))
            return RuleTestResult(rule, probability, reason, replace(candidate, fit=rule_fit), alternative)
        if expected:
            return RuleTestResult(rule, probability, reason, alternative=alternative)

        # With no change to expect, a low probability alone does not show that the region is clean.
        trusted_count = np.count_nonzero(sample.confidence[in_region])
        if trusted_count >= MIN_REGION_TRUSTED_ROWS and not sample.is_wrong[in_region].any():
            return RuleTestResult(rule, probability, "trusted_rows")
        if bug_description and test.is_region_unchanged(proposed):
            return RuleTestResult(rule, probability, "given_labels")
        return RuleTestResult(rule, None)


class _LogOddsTerms(NamedTuple):
    """The terms of a change's log odds against no change."""

    fit: ModelFit
    prior: float
    trusted: float  # from the trusted rows
    reference: float  # from the given labels, under the reference model
    pessimistic_reference: float  # the same, if regions differ more than the other rows suggest
    refit: float  # from the given labels, under a label model refitted for each hypothesis
    trusted_if_complete: float  # `trusted` for the best change that affects every row of the region

    @property
    def log_odds(self) -> float:
        return float(self.prior + self.trusted + self.reference + self.refit)


class _TestOutcome(NamedTuple):
    candidate: PatternCandidate
    reason: RuleReason = "insufficient_evidence"
    rival: FittedPattern | None = None  # if `reason` is "other_change"


class _RegionTest:
    """Tests changes in one rule's region, each against no change there.

    The given labels are evidence in two ways. Under a reference model that was fitted without the region,
    they show whether undoing the change makes it more like the other rows. Under a model refitted for each
    hypothesis, they show what no learner can absorb, such as a discontinuity or the labels' last digits.
    """

    def __init__(self, search: PatternSearch, fit: ModelFit, rule: BoundRule) -> None:
        self._search, self._fit, self._condition = search, fit, SqlCondition(rule)
        sample = fit.sample
        in_region = self._condition.compute_mask(sample)
        is_selected = rule.evaluate_where(sample.columns, sample.label)
        self._null_fit = search.refit_with_patterns(fit, fit.model.patterns)
        self._reference = ReferenceModel(fit, search.learner, in_region, is_selected, rule.columns)
        self._row_count = float(sample.weight @ in_region) * PRIORS.compute_tempering(sample)
        corrected_rows = sample.corrected_indices[in_region[sample.corrected_indices]]
        prediction = self._reference.fit.posterior.prediction
        self.context = ProposalContext(sample, prediction, in_region, corrected_rows)

    def test_region(self, changes: list[Change]) -> _TestOutcome:
        """Test the best of `changes` for a rule that names none, as the search would, at no region cost."""
        log_priors = _compute_log_priors(changes)
        gains = np.array([self._score_rows(change).sum(axis=0) for change in changes])
        change_index, fraction_index = _find_argmax(gains + log_priors)
        change, condition = changes[change_index], self._condition
        if isinstance(change, Conversion):
            # Both rivals, a benign difference and a learner that absorbs it, get less likely as it grows.
            # The learner also pays for the digits of the constant, as the change does.
            log_tail = -self._measure_log_ratio() / BENIGN_LOG_RATIO_SCALE
            condition = replace(
                condition,
                benign_log_odds=condition.benign_log_odds + log_tail,
                log_prior=log_tail + change.log_prior - PRIORS.change_log_prior,
            )
        node = self._reference.compute_gains(change)[1][fraction_index]
        fit = self._refit(condition, change, fraction_index, log_priors[change_index, fraction_index], node)
        log_odds, benign_log_odds = compute_log_odds(fit, self._fit)
        return _TestOutcome(PatternCandidate(fit, log_odds, float(expit(benign_log_odds))))

    def test_change(self, expected: list[Change], others: list[Change]) -> _TestOutcome:
        """Test the best of the rule's `expected` changes against no change and against the `others`."""
        max_log_prior = max(change.log_prior for change in expected)
        log_priors = _compute_log_priors(expected) + PRIORS.rule_log_odds - max_log_prior
        best = self._find_best_change(expected, log_priors)
        rival = self._find_best_change(others, self._compute_rival_priors(others)) if others else None
        log_odds = best.log_odds - np.logaddexp(0, rival.log_odds if rival else -np.inf)
        if expit(log_odds) < GONE_THRESHOLD:
            log_odds = max(log_odds, min(_compute_cautious_log_odds(best, rival), 0))
        candidate = PatternCandidate(best.fit, float(log_odds), 0.0)
        if rival and rival.log_odds > max(best.log_odds, 0):
            return _TestOutcome(candidate, "other_change", rival.fit.model.patterns[-1])
        if best.trusted_if_complete < -MIN_TRUSTED_GAIN:
            return _TestOutcome(candidate, "trusted_rows")
        is_gone = expit(log_odds) < GONE_THRESHOLD
        return _TestOutcome(candidate, "given_labels" if is_gone else "insufficient_evidence")

    def is_region_unchanged(self, changes: list[Change]) -> bool:
        """Return whether other rows exist to compare with, and neither model supports any of `changes`."""
        best = self._find_best_change(changes, _compute_log_priors(changes) + PRIORS.other_change_log_odds)
        log_odds = best.prior + best.trusted + 2 * max(best.reference, best.refit)
        return self._reference.other_row_count > 0 and expit(log_odds) < GONE_THRESHOLD

    def _compute_rival_priors(self, changes: list[Change]) -> Floats:
        """Return the log priors of rival `changes`, with shape (changes, affected fractions).

        An estimated conversion represents every constant that the reference model cannot distinguish from
        its own, so it gets their prior mass: one offset scale, out of the labels' total displacement.
        """
        log_priors = _compute_log_priors(changes) + PRIORS.other_change_log_odds
        for index, change in enumerate(changes):
            if isinstance(change, Conversion) and not change.is_verified:
                log_mass = OTHER_CONSTANT_LOG_PRIOR - np.log1p(self._reference.measure_displacement())
                log_priors[index, 0] = max(log_priors[index, 0], log_mass)
        return log_priors

    def _measure_log_ratio(self) -> float:
        """Return |log| of the region's median label over its median prediction; 0 if their signs differ."""
        given = np.median(self.context.sample.label[self.context.region_rows])
        predicted = np.median(self.context.predicted_labels)
        return abs(float(np.log(given / predicted))) if given * predicted > 0 else 0.0

    def _find_best_change(self, changes: list[Change], log_priors: Floats) -> _LogOddsTerms:
        """Screen each pair of change and affected fraction, refit up to three, and return the best."""
        gains, nodes = map(np.array, zip(*map(self._reference.compute_gains, changes), strict=True))
        trusted = np.array([self._score_rows(change)[1] for change in changes])
        scores, options = gains[:, 0] + trusted + log_priors, list[_LogOddsTerms]()
        shortlist = [
            # An inaccurate reference model would mistake a change of every row for a partial one.
            _find_argmax(scores[:, :1]),
            # `trusted` is scored without the region's offset, so it may mislead.
            _find_argmax((scores - trusted)[:, :1]),
            _find_argmax(scores),
        ]
        for change_index, fraction_index in dict.fromkeys(shortlist):
            log_prior, node = log_priors[change_index, fraction_index], nodes[change_index, fraction_index]
            fit = self._refit(self._condition, changes[change_index], fraction_index, log_prior, node)
            refit_gain, *trusted_gains = np.subtract(fit.evidence, self._null_fit.evidence)
            # The refit starts from the other rows. With few of them it may not converge, so a loss is
            # discounted further.
            max_rows = np.inf if refit_gain > 0 else self._reference.other_row_count + 1e-9
            refit_gain /= 1 + self._row_count / PRIORS.refit_effective_rows + self._row_count / max_rows
            reference, pessimistic = gains[change_index, :, fraction_index]
            trusted_gain = sum(trusted_gains)
            trusted_if_complete = options[0].trusted if options else trusted_gain
            options.append(
                _LogOddsTerms(
                    fit, log_prior, trusted_gain, reference, pessimistic, refit_gain, trusted_if_complete
                )
            )
            log.debug("%s: %s", fit.model.patterns[-1], np.round(options[-1][1:], 1))
        return max(options, key=lambda option: option.log_odds)

    def _refit(
        self, condition: SqlCondition, change: Change, fraction_index: int, log_prior: float, node: int
    ) -> ModelFit:
        """Refit the label model under `change`, starting from the region offset of quadrature `node`."""
        region, fraction = Region().with_condition(condition), PRIORS.affected_fractions[fraction_index]
        pattern = FittedPattern(change, (region,), np.ones(1), fraction, log_prior)
        initial_fit = self._reference.shift_region(node)
        return self._search.refit_with_patterns(initial_fit, [*self._fit.model.patterns, pattern])

    def _score_rows(self, change: Change) -> Floats:
        """Return the region's gain on the given labels and on the trusted rows: shape (2, fractions)."""
        posterior = self._reference.fit.posterior
        scores = compute_row_scores(posterior, self._fit.sample, change, PRIORS.affected_fractions)
        return np.array([scores.given, scores.verified + scores.outside]) @ self.context.in_region


def _compute_cautious_log_odds(terms: _LogOddsTerms, rival: _LogOddsTerms | None) -> float:
    """Return the rule's log odds under assumptions that favor it, since `gone` needs positive evidence.

    Regions may differ as the pessimistic prior says. A refitted learner may simply misfit the region, so it
    counts against the rule no more than the reference model does, and gives `rival` no advantage.
    """
    refit_gain = max(terms.refit, min(terms.pessimistic_reference, 0))
    log_odds = terms.prior + terms.trusted + terms.pessimistic_reference + refit_gain
    if rival is None:
        return log_odds
    rival_refit_gain = min(rival.refit, max(terms.refit, 0))
    rival_log_odds = rival.prior + rival.trusted + rival.pessimistic_reference + rival_refit_gain
    return float(log_odds - np.logaddexp(0, rival_log_odds))


def _compute_log_priors(changes: list[Change]) -> Floats:
    """Return log priors with shape (changes, affected fractions)."""
    return np.add.outer([change.log_prior for change in changes], np.log(PRIORS.affected_fraction_priors))


def _find_argmax(scores: Floats) -> tuple[int, int]:
    """Return the row and column of the maximum of a matrix."""
    return divmod(int(scores.argmax()), scores.shape[1])
