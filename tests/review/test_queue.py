from dataclasses import replace

import numpy as np

from duti.data.dataset import TrustedRows
from duti.review.queue import EXPLORATION_PERIOD, choose_next_step, count_required_verdicts


def test_next_step_skips_settled_and_decided_rows(make_findings):
    probability = np.linspace(0, 1, 50)
    findings = make_findings(probability, settled=probability == 1)
    assert choose_next_step(findings, 0).row == 48
    assert choose_next_step(findings, 0, closed_rows=[48, 46]).row == 47


def test_few_trusted_rows_force_exploration_and_prevent_stop(make_findings):
    findings = make_findings([0.1, 0, 0, 0], verify_next=np.array([3, 1]), has_few_trusted=True)
    steps = [choose_next_step(findings, 0, decided_rows) for decided_rows in ([], [3], [3, 1])]
    assert [(step.row, step.is_exploration) for step in steps] == [(3, True), (1, True), (0, False)]
    assert not any(step.should_stop for step in steps)


def test_exploration_row_is_inserted_periodically(make_findings):
    findings = make_findings([0.9, 0], verify_next=np.array([1]))
    rows = [choose_next_step(findings, verdict_count).row for verdict_count in range(2 * EXPLORATION_PERIOD)]
    assert rows == ([0] * (EXPLORATION_PERIOD - 1) + [1]) * 2


def test_stops_when_few_errors_are_expected(make_findings):
    assert choose_next_step(make_findings([0.05] * 1000), 0).should_stop
    assert not choose_next_step(make_findings([0.2] * 1000), 0).should_stop


def test_does_not_stop_before_last_flagged_row(make_findings):
    findings = make_findings([0.8] + [0.001] * 20)
    assert not choose_next_step(findings, 0).should_stop
    assert choose_next_step(findings, 1, closed_rows=[0]).should_stop


def test_stops_when_no_rows_remain(make_findings):
    step = choose_next_step(make_findings([0.9, 0.9]), 2, closed_rows=[0, 1])
    assert step.row is None and step.should_stop


def test_ruling_requires_three_verified_rows(make_findings):
    (pattern,) = make_findings([0.9] * 9, patterns=[(np.arange(5), ())]).patterns
    trusted = TrustedRows(rows=np.array([0, 7, 8]))
    assert count_required_verdicts(pattern, trusted) == 2
    assert (
        count_required_verdicts(replace(pattern, supporting=np.array([0]), opposing=np.array([1])), trusted)
        == 1
    )
    assert count_required_verdicts(pattern, TrustedRows(rows=np.arange(4))) == 0


def test_suspected_pattern_is_tested_before_stop(make_findings):
    (pattern,) = make_findings([0.01] * 9, patterns=[(np.array([4, 6]), ())]).patterns
    findings = make_findings([0.01] * 9, suspected=(pattern,))
    steps = [choose_next_step(findings, 0, decided_rows) for decided_rows in ([], [4])]
    assert [(step.row, step.should_stop) for step in steps] == [(4, False), (6, False)]
    assert choose_next_step(
        replace(findings, suspected=(replace(pattern, opposing=np.arange(3)),)), 0
    ).should_stop
