"""The findings after the reviewer's decisions and rule edits, with the patterns that await a ruling."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.findings.corrections import compute_corrections, create_ruling, protect_evaluation_rows
from duti.findings.rules.rule import Rule, get_rule_key, merge_rules
from duti.findings.types import Findings, Pattern
from duti.report.summary import PatternSummary
from duti.result import Result
from duti.review.queue import count_required_verdicts
from duti.workspace.backends.in_memory import CheckResult


@dataclass(frozen=True)
class RuleEdit:
    """A rule that the reviewer edited on the page, and the earlier versions that it replaces."""

    rule: Rule  # as tested; the rule of its pattern may also have a fitted `set` or `bug`
    replaced_rules: tuple[Rule, ...]

    def find_pattern(self, findings: Findings) -> Pattern | None:
        """Return the pattern that `rule` produced in `findings`, if its status is "present"."""
        number = next((tested.pattern for tested in findings.tested_rules if tested.rule == self.rule), None)
        return findings.patterns[number - 1] if number else None


def split_rules(
    findings: Findings, edits: list[RuleEdit], original: Rule
) -> tuple[list[Rule], tuple[Rule, ...]]:
    """Return the rules tested in `findings` that are unrelated to `original`, and every version of it."""
    history_by_key = {get_rule_key(edit.rule): edit.replaced_rules for edit in edits}
    replaced_rules, other_rules = [original], []
    for tested in findings.tested_rules:
        versions = [tested.rule, *history_by_key.get(get_rule_key(tested.rule), ())]
        if tested.pattern:
            versions.append(findings.patterns[tested.pattern - 1].rule)
        if get_rule_key(original) in map(get_rule_key, versions):
            replaced_rules = merge_rules(replaced_rules, versions)
        else:
            other_rules.append(tested.rule)
    return other_rules, tuple(replaced_rules)


@dataclass(frozen=True)
class PendingPattern:
    """A pattern that has undecided rows and no ruling."""

    pattern: Pattern
    summary: PatternSummary
    token: str  # a digest of its rows, suggestions and rule, so that a ruling covers what was displayed
    undecided_row_count: int  # the rows that accepting it would change
    required_verdict_count: int  # further verdicts that are needed before a ruling
    edit: RuleEdit | None  # if the pattern comes from a rule that the reviewer edited


@dataclass(frozen=True)
class Ranking:
    """The result after a set of decisions, with the patterns that await a ruling."""

    check_result: CheckResult
    pending_patterns: list[PendingPattern]  # those of edited rules come first, newest edit first
    correction_count: int  # labels that `duti apply` would change

    @classmethod
    def from_check_result(cls, check_result: CheckResult, edits: Sequence[RuleEdit] = ()) -> Ranking:
        result = check_result.result
        dataset, findings = result.table.dataset, check_result.review_findings
        pending_patterns = []
        # Not strict: for votes, `findings` describes items and has no patterns.
        for pattern, summary in zip(findings.patterns, check_result.summary.patterns, strict=False):
            (acceptance,), _ = protect_evaluation_rows(dataset, [create_ruling(pattern, findings, True)])
            undecided_count = int((~findings.settled[acceptance.rows]).sum())
            if undecided_count and not any(ruling.is_about(pattern) for ruling in result.rulings):
                edit = next((edit for edit in edits if edit.find_pattern(findings) is pattern), None)
                required_count = count_required_verdicts(pattern, dataset.trusted)
                token = _compute_pattern_token(result, pattern)
                pending_patterns.append(
                    PendingPattern(pattern, summary, token, undecided_count, required_count, edit)
                )
        pending_patterns.sort(key=lambda pending: -edits.index(pending.edit) if pending.edit else 1)
        corrections = compute_corrections(dataset, result.rulings)
        return cls(check_result, pending_patterns, len(corrections.rows) - len(corrections.dropped_rows))

    @property
    def shortcut_pattern(self) -> PendingPattern | None:
        """The target of the Accept and Reject keys. After a rule edit, it is the edited rule or nothing."""
        patterns = self.pending_patterns
        candidates = patterns[:1] if patterns and patterns[0].edit else patterns
        return next((pending for pending in candidates if not pending.required_verdict_count), None)

    @property
    def result(self) -> Result:
        return self.check_result.result


def _compute_pattern_token(result: Result, pattern: Pattern) -> str:
    rows = np.sort(pattern.rows)
    suggested = result.findings.suggested[rows]
    return hashlib.sha256(rows.tobytes() + suggested.tobytes() + repr(pattern.rule).encode()).hexdigest()
