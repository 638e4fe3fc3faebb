"""Verified rows whose trusted label is itself wrong."""

import numpy as np
import pytest

WRONG_VERDICT_COUNT = 5


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_wrong_verdicts_are_named_and_do_not_inflate_count(make_orders, label):
    orders = make_orders(label)
    trusted = orders.sample_verified().copy()
    rows = trusted.index[:WRONG_VERDICT_COUNT]
    rng = np.random.default_rng(0)
    for row in rows:
        labels, true_label = orders.true_labels, orders.true_labels[row]
        is_far = labels != true_label if label == "grade" else np.abs(labels - true_label) > 10
        trusted.loc[row, label] = rng.choice(labels[is_far])
    result = orders.run_debug(trusted=trusted).result

    assert result.wrong.low == 0 and not result.patterns and not result.findings.alarms, result
    (note,) = (note for note in result.notes if note.startswith("Look again at 5 verdicts"))
    assert all(f"id {row}" in note for row in rows)
    assert np.array_equal(np.flatnonzero(result.flagged), np.sort(rows))
    assert np.array_equal(result.suggested[rows], trusted.loc[rows, label])


def test_right_verdicts_on_noise_are_not_doubted(grades):
    is_noise = np.arange(800) % 12 == 0
    result = grades.run_debug(is_noise, np.where(grades.true_labels == "gold", "silver", "gold")).result
    assert not any("Look again" in note for note in result.notes)
