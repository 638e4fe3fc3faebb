"""Refitting after `update`, `accept` and `reject`."""

import numpy as np
import pandas as pd
import pytest

import duti


@pytest.fixture(scope="module")
def in_pattern(grades):
    return (grades["shop"] == "lake") & (grades.true_labels == "gold")


@pytest.fixture(scope="module")
def unverified_result(grades, in_pattern):
    return grades.run_debug(in_pattern, "bronze", None).result


@pytest.fixture(scope="module")
def verified_result(grades, in_pattern):
    return grades.run_debug(in_pattern, "bronze").result


def test_verify_next_rows_reveal_pattern(grades, in_pattern, unverified_result):
    assert not unverified_result.patterns
    result = unverified_result.update(grades.select_verified(unverified_result.verify_next[:10]))
    assert [pattern.columns for pattern in result.patterns] == [("shop",)]
    assert np.array_equal(result.flagged, in_pattern)
    assert not result.findings.settled[result.verify_next].any()


def test_correct_verdicts_clear_suspected_pattern(grades, in_pattern, unverified_result):
    result = unverified_result.update(
        grades.select_verified(np.flatnonzero(in_pattern)[:6]).assign(grade="bronze")
    )
    assert not result.patterns and not result.flagged.any() and result.probability[in_pattern].mean() < 0.05


def test_stepwise_and_batch_updates_agree(grades, in_pattern, unverified_result):
    verdicts = grades.select_verified(np.flatnonzero(in_pattern)[:4])
    stepwise = unverified_result.update(verdicts[:2]).update(verdicts[2:])
    assert np.array_equal(stepwise.probability, unverified_result.update(verdicts).probability)


def test_later_verdict_replaces_earlier_one(grades, unverified_result):
    verdict = grades.select_verified([5])
    result = unverified_result.update(verdict.assign(grade="(wrong)")).update(verdict)
    assert result.probability[5] == 0 and not result.flagged[5]


def test_verdict_can_add_class(grades, verified_result):
    result = verified_result.update(
        grades.select_verified([5]).assign(grade="platinum"), new_labels=["platinum"]
    )
    assert result.suggested[5] == "platinum" and result.flagged[5]
    assert result.flagged.sum() == verified_result.flagged.sum() + 1


def test_accept_settles_and_corrects_rows(grades, in_pattern, verified_result):
    result = verified_result.accept(verified_result.patterns[0])
    assert result.findings.settled[in_pattern].all() and result.findings.remaining.expected < 3
    assert np.array_equal(result.corrected()["grade"], grades.true_labels)


def test_reject_removes_pattern_and_keeps_verdicts(in_pattern, verified_result):
    result = verified_result.reject(verified_result.patterns[0])
    assert not result.patterns
    assert np.array_equal(result.flagged, in_pattern & verified_result.findings.settled)


def test_reject_keeps_other_patterns(weights):
    is_lake, is_west = weights["shop"] == "lake", weights["shop"] == "west"
    initial = weights.run_debug(is_lake | is_west, weights.true_labels + np.where(is_lake, 9, -20)).result
    result = initial.reject(next(pattern for pattern in initial.patterns if "'lake'" in pattern.description))
    assert ["'west'" in pattern.description for pattern in result.patterns] == [True], result
    assert result.flagged[is_west].all() and not result.flagged[~is_west & ~result.findings.settled].any()


def test_update_does_not_mutate_earlier_result(grades, verified_result):
    before = verified_result.probability.copy()
    verified_result.update(grades.select_verified(np.arange(30)))
    assert np.array_equal(verified_result.probability, before)
    assert np.array_equal(
        verified_result.detector.compute_findings(verified_result.table.dataset).probability, before
    )


@pytest.fixture
def large_case(monkeypatch):
    """The result for a table that counts as large, its true labels, and a log of later searches.

    The table has a unit error in one shop, and a small offset in one interval of rows.
    """
    monkeypatch.setattr("duti.detect.incremental.MAX_SAMPLE_ROWS", 100)
    rng = np.random.default_rng(0)
    size, shop = rng.uniform(1, 9, 1500), rng.choice(list("abcde"), 1500)
    true_labels = (3 * size + rng.normal(0, 0.3, 1500)).round(2)
    given = np.where(
        shop == "b", true_labels * 100, true_labels + 0.25 * np.isin(range(1500), range(700, 760))
    )
    table = pd.DataFrame({"id": range(1500), "size": size, "shop": shop, "price": given})
    result = duti.debug(table, "price", pd.DataFrame({"id": range(100), "price": true_labels[:100]}), id="id")
    searches, search = [], result.detector._run_search
    monkeypatch.setattr(result.detector, "_run_search", lambda *args: searches.append(1) or search(*args))
    return result, true_labels, searches


def test_predicted_verdict_on_large_table_skips_refit(large_case):
    result, true_labels, searches = large_case
    row = next(row for row in result.patterns[0].rows if row >= 100)
    updated = result.update(pd.DataFrame({"id": [row], "price": [np.float32(true_labels[row])]}))
    assert (
        not searches
        and updated.findings.settled[row]
        and updated.suggested[row] == pytest.approx(true_labels[row])
    )
    assert updated.patterns[0].supporting.tolist() == [*result.patterns[0].supporting, 100]
    assert np.array_equal(np.delete(updated.probability, row), np.delete(result.probability, row))


@pytest.mark.parametrize("factor", [2, 100])
def test_contradicting_verdict_triggers_search(large_case, factor):
    result, true_labels, searches = large_case
    row = 100 + np.flatnonzero(result.flagged[100:])[0]
    result.update(pd.DataFrame({"id": [row], "price": [true_labels[row] * factor]}))
    assert searches == [1]


def test_many_predicted_verdicts_trigger_search(large_case):
    result, true_labels, searches = large_case
    for row in 100 + np.flatnonzero(~result.flagged[100:])[:40]:
        result = result.update(pd.DataFrame({"id": [row], "price": [true_labels[row]]}))
    assert searches == [1]


def test_single_surprising_verdict_raises_count_without_search(large_case):
    result, true_labels, searches = large_case
    row = 100 + np.flatnonzero(~result.flagged[100:])[0]
    updated = result.update(pd.DataFrame({"id": [row], "price": [true_labels[row] + 0.37]}))
    assert not searches and updated.findings.remaining.expected > result.findings.remaining.expected + 1
    assert updated.patterns[0].description == result.patterns[0].description


def test_surprising_verdicts_with_common_cause_reveal_pattern(large_case):
    result, true_labels, _ = large_case
    rows = np.arange(700, 760)[result.probability[700:760] < 0.5]
    assert len(result.patterns) == 1 and len(rows) > 40
    for row in rows[5::12]:
        result = result.update(pd.DataFrame({"id": [row], "price": [true_labels[row]]}))
    assert any("price is 0.25 too high" in pattern.description for pattern in result.patterns), result


def test_verifying_only_suspects_keeps_a_lossy_pattern(weights):
    is_filled = weights["shop"] == "lake"
    rows = np.r_[np.flatnonzero(is_filled)[:12], np.flatnonzero(~is_filled)[:3]]
    weights.run_debug(is_filled, -999.0, weights.select_verified(rows)).assert_single_pattern()
