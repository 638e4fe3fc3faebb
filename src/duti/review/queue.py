"""Chooses the next row to review, and decides when a pattern can be ruled on and when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duti.data.dataset import TrustedRows
from duti.findings.types import Findings, Pattern
from duti.utils.arrays import Ints

# Rank order alone never tests the rows where the model is confidently wrong. One row in eight costs little.
EXPLORATION_PERIOD = 8
LOOKAHEAD_ROWS = 10  # about a minute of reviewing
MIN_EXPECTED_ERRORS = 1.0  # stop when the next `LOOKAHEAD_ROWS` are expected to hold fewer wrong labels
MIN_VERDICTS_BEFORE_RULING = 3  # one or two rows can agree with a false pattern by chance


@dataclass(frozen=True)
class ReviewStep:
    """The row to show next, and the advice on whether to continue."""

    row: int | None  # None if every row is settled, reviewed or skipped
    is_exploration: bool  # the row is chosen because its verdict is informative, not because it is suspect
    expected_error_count: float  # among the next `LOOKAHEAD_ROWS` by rank
    should_stop: bool  # further review is unlikely to find errors
    skipped_flagged_count: int = 0  # flagged rows that were skipped, and so still need a decision
    tests_suspected_pattern: bool = False  # the review continues only because a pattern is suspected
    is_team_row: bool = False  # the row is disputed, or awaits a second verdict


def choose_next_step(
    findings: Findings,
    verdict_count: int,
    closed_rows: Sequence[int] | Ints = (),
    skipped_rows: Sequence[int] = (),
) -> ReviewStep:
    """Return the step that follows `verdict_count` verdicts.

    `closed_rows` are leased, or were decided after `findings`. Neither they nor `skipped_rows` are chosen.
    """
    is_open = ~findings.settled
    is_open[np.asarray(closed_rows, int)] = False
    skipped = np.unique(np.asarray(skipped_rows, int))
    skipped_flagged_count = int((is_open & findings.flagged)[skipped].sum())
    is_open[skipped] = False
    candidates = np.flatnonzero(is_open)
    if not len(candidates):
        return ReviewStep(
            None,
            is_exploration=False,
            expected_error_count=0.0,
            should_stop=not skipped_flagged_count and not (findings.has_few_trusted and len(skipped)),
            skipped_flagged_count=skipped_flagged_count,
        )
    if len(candidates) > LOOKAHEAD_ROWS:
        candidates = candidates[np.argpartition(findings.rank[candidates], LOOKAHEAD_ROWS)[:LOOKAHEAD_ROWS]]

    expected_error_count = float(findings.probability[candidates].sum())
    has_low_yield = expected_error_count < MIN_EXPECTED_ERRORS or findings.remaining.high == 0
    top_row = candidates[np.argmin(findings.rank[candidates])]
    # A flagged row is worth one more key press, even if it is the last one.
    should_stop = (
        has_low_yield
        and not findings.has_few_trusted
        and not findings.flagged[top_row]
        and not skipped_flagged_count
    )
    for pattern in findings.suspected if should_stop else ():
        rows = pattern.rows[is_open[pattern.rows]]
        if len(rows) and len(pattern.supporting) + len(pattern.opposing) < MIN_VERDICTS_BEFORE_RULING:
            return ReviewStep(
                int(rows[0]), True, expected_error_count, should_stop=False, tests_suspected_pattern=True
            )

    informative_rows = findings.verify_next[is_open[findings.verify_next]]
    is_exploration_due = findings.has_few_trusted or (verdict_count + 1) % EXPLORATION_PERIOD == 0
    is_exploration = len(informative_rows) > 0 and is_exploration_due
    row = int(informative_rows[0] if is_exploration else top_row)
    return ReviewStep(row, is_exploration, expected_error_count, should_stop, skipped_flagged_count)


def choose_audit_step(unanswered_rows: Sequence[int], skipped_rows: Sequence[int]) -> ReviewStep:
    """Return an audit's next step. Every row needs a verdict, so a skipped one only moves to the end.

    >>> choose_audit_step([4, 9, 2], [4]).row, choose_audit_step([4, 9], [4, 9, 4]).row
    (9, 9)
    """
    last_skip_index = {row: index for index, row in enumerate(skipped_rows)}
    row = min(unanswered_rows, key=lambda row: last_skip_index.get(row, -1), default=None)
    return ReviewStep(row, is_exploration=False, expected_error_count=0.0, should_stop=row is None)


def count_required_verdicts(pattern: Pattern, trusted: TrustedRows) -> int:
    """Return how many more rows of `pattern` need a verdict before it can be accepted or rejected."""
    evidence_rows = trusted.rows[np.concatenate([pattern.supporting, pattern.opposing]).astype(int)]
    verified_rows = np.union1d(evidence_rows, np.intersect1d(trusted.rows, pattern.rows))
    unverified_rows = np.setdiff1d(pattern.rows, trusted.rows)
    return min(max(MIN_VERDICTS_BEFORE_RULING - len(verified_rows), 0), len(unverified_rows))
