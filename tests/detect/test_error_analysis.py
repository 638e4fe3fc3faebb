"""Error analysis of a table labeled by a model that is biased toward one class and reports its certainty."""

import re

import numpy as np
import polars as pl
import pytest

import duti


@pytest.fixture(scope="module")
def labeled():
    """The training table, the trusted table, and the mask of wrong labels."""
    rng = np.random.default_rng(0)
    x, certainty = rng.normal(size=(2000, 4)), rng.uniform(0.5, 1, 2000).round(2)
    true_labels = np.where(x[:, 0] + rng.normal(size=2000) > 0, "yes", "no")
    is_wrong = rng.random(2000) < np.where(true_labels == "no", 1.6 * (1 - certainty), 0.05)
    given = np.where(is_wrong, np.where(true_labels == "no", "yes", "no"), true_labels)
    train = pl.DataFrame(x).with_columns(id=np.arange(2000), certainty=certainty, answer=given)
    trusted = pl.DataFrame({"id": range(200), "answer": true_labels[:200]})
    return train, trusted, is_wrong


@pytest.fixture(scope="module")
def result(labeled):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("duti.detect.search.greedy.MAX_PATTERNS", 0)
        return duti.debug(labeled[0], "answer", labeled[1], id="id")


def test_alarm_counts_match_verified_rows(labeled, result):
    train, _, is_wrong = labeled
    (alarm,) = result.findings.alarms
    is_yes = (train["answer"] == "yes").to_numpy()[:200]
    wrong_yes_count = is_wrong[:200][is_yes].sum()
    assert f"'yes' fails most: {wrong_yes_count} of {is_yes.sum()} verified were wrong" in alarm
    name, threshold, wrong_count, verified_count = re.search(
        r"where (\w+) is at most (\S+): (\d+) of (\d+)", alarm
    ).groups()
    assert name in ("certainty", "column_0")
    is_uncertain = is_yes & (train[name].to_numpy()[:200] <= float(threshold))
    assert (int(wrong_count), int(verified_count)) == (is_wrong[:200][is_uncertain].sum(), is_uncertain.sum())


def test_reliable_fraction_matches_ground_truth(labeled, result):
    reliable_percent, low_percent, high_percent = re.search(
        r"(\d+)% of the labels can .* and (\d+)% to (\d+)% of", result.findings.alarms[0]
    ).groups()
    is_reliable = result.probability[200:] < 0.1
    assert int(reliable_percent) == pytest.approx(100 * is_reliable.mean(), abs=2)
    accuracy_percent = 100 * (1 - labeled[2][200:][is_reliable].mean())
    assert int(low_percent) <= accuracy_percent <= int(high_percent) <= int(low_percent) + 15


def test_search_finds_region_of_low_certainty(labeled):
    (pattern,) = duti.debug(labeled[0], "answer", labeled[1], id="id").patterns
    assert re.match(r"Where certainty is at most 0\.[78]\d*, 'no' was written as 'yes'", pattern.description)


def test_error_count_interval_covers_true_count(labeled, result):
    assert result.wrong.low <= labeled[2].sum() <= result.wrong.high
