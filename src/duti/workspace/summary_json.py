"""summary.json: the counts, patterns and notes, for programs. docs/commands.md documents each key."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from duti.audit.comparison import Comparison
from duti.audit.scores import ModelScores
from duti.data.dataset import Dataset
from duti.findings.types import Estimate, TestedRule
from duti.report.leakage import LeakageTable
from duti.report.summary import PatternSummary, Summary, SuspectedPatternSummary
from duti.report.tables import ExtraTable
from duti.workspace.decisions.agreement import Agreement
from duti.workspace.decisions.counts import DecisionCounts

FORMAT_VERSION = 1  # incremented when a field is removed or changes its meaning, not when one is added


def encode_summary(
    table_name: str,
    dataset: Dataset,
    summary: Summary,
    decision_counts: DecisionCounts,
    notes: Sequence[str],
    extra_tables: Sequence[ExtraTable] = (),
) -> str:
    """Return the text of summary.json."""
    document = {
        "version": FORMAT_VERSION,
        "duti": version("duti"),
        "table": table_name,
        "label": dataset.label_name,
        "task": dataset.task,
        "status": summary.status,
        "headline": summary.headline,
        "alarms": summary.alarms,
        "rows": summary.row_count,
        "trusted_rows": summary.trusted_count,
        "wrong": _encode_estimate(summary.wrong),
        "wrong_share": summary.wrong_fraction,
        "bounded": summary.has_upper_bound,
        "left": _encode_estimate(summary.remaining),
        "flagged": summary.flagged_count,
        "flagged_in_no_pattern": summary.flagged_no_pattern_count,
        "flagged_verified": summary.flagged_verified_count,
        "flagged_accepted": summary.flagged_accepted_count,
        "splits": [asdict(split) for split in summary.splits],
        "leakage": next((extra.counts for extra in extra_tables if isinstance(extra, LeakageTable)), None),
        "patterns": [_encode_pattern(pattern, number) for number, pattern in enumerate(summary.patterns, 1)],
        "suspected": [_encode_suspected_pattern(pattern) for pattern in summary.suspected],
        "rules": [_encode_tested_rule(tested) for tested in summary.tested_rules],
        "new_patterns": summary.new_pattern_numbers,
        "thin": summary.has_few_trusted,
        "unseen_share": summary.undetectable_fraction,
        "verify_next": summary.verify_next,
        "audit": _encode_audit(summary),
        "review": _encode_decision_counts(decision_counts),
        "notes": notes,
    }
    return json.dumps(document, indent=2, allow_nan=False, default=str) + "\n"


def _encode_pattern(pattern: PatternSummary, number: int) -> dict[str, Any]:
    return {
        "number": number,
        "description": pattern.description,
        "fix": pattern.fix,
        "lossy": pattern.lossy,
        "probability": pattern.probability,
        "rows": pattern.rows,
        "columns": pattern.columns,
        "supporting": pattern.supporting,
        "opposing": pattern.opposing,
        "rule": pattern.rule,
        "flagged": pattern.flagged,
        "shared": pattern.shared,
    }


def _encode_suspected_pattern(pattern: SuspectedPatternSummary) -> dict[str, Any]:
    return {"description": pattern.description, "probability": pattern.probability, "verify": pattern.verify}


def _encode_tested_rule(tested: TestedRule) -> dict[str, Any]:
    return {
        "rule": tested.rule,
        "status": tested.status,
        "probability": tested.probability,
        "pattern": tested.pattern,
        "rows": tested.rows,
        "reason": tested.reason,
        "explanation": tested.explanation,
        "alternative": tested.alternative,
    }


def _encode_decision_counts(counts: DecisionCounts) -> dict[str, Any]:
    return {
        "verdicts": counts.verdict_count,
        "rulings": counts.ruling_count,
        "unmatched_verdicts": counts.unmatched_verdict_count,
        "unmatched_pattern_rows": counts.unmatched_pattern_row_count,
        "conflicts": counts.conflicts,
        "excluded": counts.excluded_count,
        "audit_rows_left": counts.remaining_audit_row_count,
        "audit_outdated": counts.is_audit_outdated,
        "disputes": counts.disputes,
        "agreement": counts.agreement and _encode_agreement(counts.agreement),
        "sentences": counts.team_notes,
    }


def _encode_agreement(agreement: Agreement) -> dict[str, Any]:
    pairs = [
        {"reviewers": pair.reviewers, "rows": pair.row_count, "agreed": pair.agreed_count}
        for pair in agreement.pairs
    ]
    return {"rows": agreement.row_count, "agreed": agreement.agreed_count, "pairs": pairs}


def _encode_audit(summary: Summary) -> dict[str, Any] | None:
    if not (audit := summary.audit):
        return None
    optional_estimates = {"consensus": audit.consensus, "missing": audit.missing, "spurious": audit.spurious}
    return {
        "rows": audit.audited_count,
        "before": _encode_estimate(audit.before),
        "after": _encode_estimate(audit.after),
        **{key: _encode_estimate(estimate) for key, estimate in optional_estimates.items() if estimate},
        "split": audit.split,
        "comparison": audit.comparison and encode_comparison(audit.comparison),
        "scores": audit.scores and _encode_scores(audit.scores),
        "sentences": summary.audit_sentences,
    }


def encode_comparison(comparison: Comparison) -> dict[str, Any]:
    return {**asdict(comparison), "better": comparison.better}


def _encode_scores(scores: ModelScores) -> dict[str, Any]:
    return {
        "metric": scores.metric,
        "given": scores.given,
        "corrected": scores.corrected,
        "low": scores.low,
        "high": scores.high,
    }


def _encode_estimate(estimate: Estimate) -> dict[str, float]:
    return {"expected": float(estimate.expected), "low": int(estimate.low), "high": int(estimate.high)}
