"""The stored form of the header and the body of shown.npz.

Each `name=` is part of the stored format, so an attribute can be renamed freely but a key cannot.
A new key needs a default. `storage.py` stores each `np.ndarray` field as a member of the archive.
"""

from typing import Literal, Self

import numpy as np
from msgspec import Struct, field

from duti.data.dataset import TrustedRows
from duti.findings.rules.rule import Rule
from duti.findings.types import Estimate, Findings, Pattern, RuleReason, TestedRule
from duti.workspace.cache.entry import CacheBody, CacheHeader
from duti.workspace.cache.key import CacheKey, InputVersion
from duti.workspace.cache.shortlist_schema import ShortlistRecord
from duti.workspace.settings_json import SettingsRecord


class _InputVersionRecord(Struct):
    stamp: tuple[int, int] | None = field(name="stamp")
    digest: str = field(name="digest")


class _KeyRecord(Struct):
    options: SettingsRecord = field(name="options")
    versions: list[_InputVersionRecord] = field(name="versions")


class HeaderRecord(Struct):
    """A `CacheHeader`."""

    key: _KeyRecord = field(name="origin")
    used_decisions: tuple[str, ...] = field(name="learnt")
    shortlist: ShortlistRecord = field(name="shortlist")

    @classmethod
    def from_header(cls, header: CacheHeader) -> Self:
        versions = [_InputVersionRecord(version.stamp, version.digest) for version in header.key.versions]
        return cls(
            _KeyRecord(header.key.options, versions),
            tuple(header.used_decisions),
            ShortlistRecord.from_shortlist(header.shortlist),
        )

    def to_header(self) -> CacheHeader:
        versions = tuple(InputVersion(version.stamp, version.digest) for version in self.key.versions)
        key = CacheKey(self.key.options, versions)
        return CacheHeader(key, self.used_decisions, self.shortlist.to_shortlist())


class _EstimateRecord(Struct):
    expected: float = field(name="expected")
    low: int = field(name="low")
    high: int = field(name="high")

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self:
        return cls(float(estimate.expected), int(estimate.low), int(estimate.high))

    def to_estimate(self) -> Estimate:
        return Estimate(self.expected, self.low, self.high)


class _PatternRecord(Struct):
    """A reported `Pattern`, without its `region`."""

    description: str = field(name="description")
    fix: str = field(name="fix")
    probability: float = field(name="probability")
    rows: np.ndarray = field(name="rows")
    columns: tuple[str, ...] = field(name="columns")
    supporting: np.ndarray = field(name="supporting")
    opposing: np.ndarray = field(name="opposing")
    is_lossy: bool = field(name="lossy")
    rule: Rule = field(name="rule")
    tag: str | None = field(name="tag", default=None)

    @classmethod
    def from_pattern(cls, pattern: Pattern) -> Self:
        return cls(
            pattern.description,
            pattern.fix,
            pattern.probability,
            pattern.rows,
            pattern.columns,
            pattern.supporting,
            pattern.opposing,
            bool(pattern.lossy),
            pattern.rule,
            pattern.tag,
        )

    def to_pattern(self) -> Pattern:
        return Pattern(
            description=self.description,
            fix=self.fix,
            probability=self.probability,
            rows=self.rows,
            region=np.zeros(0, int),
            columns=self.columns,
            supporting=self.supporting,
            opposing=self.opposing,
            lossy=self.is_lossy,
            rule=self.rule,
            tag=self.tag,
        )


class _TestedRuleRecord(Struct):
    rule: Rule = field(name="rule")
    status: Literal["present", "gone", "undecided"] = field(name="status")
    probability: float | None = field(name="probability")
    pattern_number: int | None = field(name="pattern")
    row_count: int = field(name="rows")
    reason: RuleReason | None = field(name="reason", default=None)
    explanation: str = field(name="explanation", default="")
    alternative: Rule | None = field(name="alternative", default=None)

    @classmethod
    def from_tested_rule(cls, tested: TestedRule) -> Self:
        return cls(
            tested.rule,
            tested.status,
            tested.probability,
            tested.pattern,
            tested.rows,
            tested.reason,
            tested.explanation,
            tested.alternative,
        )

    def to_tested_rule(self) -> TestedRule:
        return TestedRule(
            rule=self.rule,
            status=self.status,
            probability=self.probability,
            pattern=self.pattern_number,
            rows=self.row_count,
            reason=self.reason,
            explanation=self.explanation,
            alternative=self.alternative,
        )


class _FindingsRecord(Struct):
    """`Findings`, without `predicted` and `suspected`."""

    probability: np.ndarray = field(name="probability")
    suggested: np.ndarray = field(name="suggested")
    flagged: np.ndarray = field(name="flagged")
    rank: np.ndarray = field(name="rank")
    settled: np.ndarray = field(name="settled")
    pattern_index: np.ndarray = field(name="pattern")
    reason_index: np.ndarray = field(name="reason")
    reasons: tuple[str, ...] = field(name="reasons")
    patterns: list[_PatternRecord] = field(name="patterns")
    wrong: _EstimateRecord = field(name="wrong")
    remaining: _EstimateRecord = field(name="left")
    verify_next: np.ndarray = field(name="verify_next")
    has_few_trusted: bool = field(name="thin")
    undetectable_fraction: float = field(name="unseen_share")
    notes: tuple[str, ...] = field(name="notes")
    alarms: tuple[str, ...] = field(name="alarms")
    tested_rules: list[_TestedRuleRecord] = field(name="rules")

    @classmethod
    def from_findings(cls, findings: Findings) -> Self:
        return cls(
            findings.probability,
            findings.suggested,
            findings.flagged,
            findings.rank,
            findings.settled,
            findings.pattern_index,
            findings.reason_index,
            findings.reasons,
            [_PatternRecord.from_pattern(pattern) for pattern in findings.patterns],
            _EstimateRecord.from_estimate(findings.wrong),
            _EstimateRecord.from_estimate(findings.remaining),
            findings.verify_next,
            bool(findings.has_few_trusted),
            findings.undetectable_fraction,
            findings.notes,
            findings.alarms,
            [_TestedRuleRecord.from_tested_rule(tested) for tested in findings.tested_rules],
        )

    def to_findings(self) -> Findings:
        return Findings(
            probability=self.probability,
            suggested=self.suggested,
            flagged=self.flagged,
            rank=self.rank,
            settled=self.settled,
            predicted=np.zeros(0),
            pattern_index=self.pattern_index,
            reason_index=self.reason_index,
            reasons=self.reasons,
            patterns=tuple(pattern.to_pattern() for pattern in self.patterns),
            wrong=self.wrong.to_estimate(),
            remaining=self.remaining.to_estimate(),
            verify_next=self.verify_next,
            has_few_trusted=self.has_few_trusted,
            undetectable_fraction=self.undetectable_fraction,
            notes=self.notes,
            alarms=self.alarms,
            tested_rules=tuple(tested.to_tested_rule() for tested in self.tested_rules),
        )


class _TrustedRowsRecord(Struct):
    rows: np.ndarray = field(name="rows")
    labels: np.ndarray = field(name="labels")
    confidence: np.ndarray = field(name="confidence")
    names: tuple[str, ...] = field(name="names")


class BodyRecord(Struct):
    """A `CacheBody`."""

    findings: _FindingsRecord = field(name="findings")
    trusted: _TrustedRowsRecord = field(name="trusted")
    trusted_notes: tuple[str, ...] = field(name="trusted_notes")
    labels_digest: str = field(name="given")
    positions: np.ndarray = field(name="positions")
    unit_error: str = field(name="unit_doubt")

    @classmethod
    def from_body(cls, body: CacheBody) -> Self:
        trusted = body.trusted
        return cls(
            _FindingsRecord.from_findings(body.findings),
            _TrustedRowsRecord(trusted.rows, trusted.labels, trusted.confidence, trusted.names),
            tuple(body.trusted_notes),
            body.labels_digest,
            body.positions,
            body.unit_error,
        )

    def to_body(self) -> CacheBody:
        trusted = self.trusted
        return CacheBody(
            findings=self.findings.to_findings(),
            trusted=TrustedRows(trusted.rows, trusted.labels, trusted.confidence, trusted.names),
            trusted_notes=self.trusted_notes,
            labels_digest=self.labels_digest,
            positions=self.positions,
            unit_error=self.unit_error,
        )
