"""Unusual but correct labels must produce no pattern and almost no flags."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import duti

REGRESSION_TARGETS = {
    "skewed": lambda orders, rng: np.exp(orders["x"] + rng.normal(0, 0.6, 800)),
    "counts": lambda orders, rng: rng.poisson(np.exp(0.7 * orders["x"])),
    "mostly zero": lambda orders, rng: (
        (rng.random(800) < 0.15 + 0.1 * (orders["x"] > 0)) * rng.lognormal(5, 1, 800)
    ),
    "rounded": lambda orders, rng: 10 * np.round(orders.true_labels / 10),
    "heaped": lambda orders, rng: np.where(
        rng.random(800) < 0.4, 5 * np.round(orders.true_labels / 5), np.round(orders.true_labels)
    ),
    "steps": lambda orders, rng: (
        orders.true_labels + 15 * (orders["shop"] == "lake") - 20 * ((orders["age"] > 60) & (orders["x"] > 0))
    ),
    "piecewise constant": lambda orders, rng: np.select(
        [orders["age"] < 26, orders["age"] > 64], [4.5, 6.0], 9.9
    ),
    "a real upper bound": lambda orders, rng: np.minimum(orders.true_labels, 78),
    "heteroscedastic": lambda orders, rng: (
        orders.true_labels + rng.normal(size=800) * np.exp(1 + orders["x"])
    ),
    "exact": lambda orders, rng: 2 * orders["u"] - orders["v"],
}
CLASS_LABELS = {
    "rare class": lambda orders, rng: np.where(
        orders["x"] + rng.normal(size=800) > 3, "rare", orders.true_labels
    ),
    "overlapping": lambda orders, rng: np.where(orders["x"] + rng.logistic(size=800) > 0, "yes", "no"),
    "a real exception": lambda orders, rng: np.where(orders["shop"] == "lake", "gold", orders.true_labels),
    "unpredictable": lambda orders, rng: rng.choice(["heads", "tails"], 800),
}


def assert_no_findings(result):
    assert not result.patterns and result.flagged.sum() <= 2, result


@pytest.mark.parametrize("kind", REGRESSION_TARGETS)
def test_unusual_regression_targets_are_not_flagged(weights, kind):
    orders = weights.with_columns(weight=REGRESSION_TARGETS[kind](weights, np.random.default_rng(3)))
    assert_no_findings(orders.run_debug(task="regression").result)


@pytest.mark.parametrize("kind", CLASS_LABELS)
def test_unusual_classes_are_not_flagged(grades, kind):
    assert_no_findings(
        grades.with_columns(grade=CLASS_LABELS[kind](grades, np.random.default_rng(3))).run_debug().result
    )


@pytest.mark.parametrize("kind", ["skewed", "mostly zero", "steps"])
def test_unusual_targets_are_not_flagged_without_trusted_rows(weights, kind):
    orders = weights.with_columns(weight=REGRESSION_TARGETS[kind](weights, np.random.default_rng(3)))
    assert_no_findings(orders.run_debug(trusted=None, task="regression").result)


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_table_sorted_by_label_is_not_flagged(make_orders, label):
    orders = make_orders(label)
    assert_no_findings(
        type(orders)(orders.table.sort_values(label), label)
        .run_debug(trusted=orders.generate_outside(40))
        .result
    )


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_duplicated_rows_are_not_flagged(make_orders, label):
    orders = make_orders(label, 200)
    assert_no_findings(
        type(orders)(pd.concat([orders.table] * 4).assign(id=range(800)), label).run_debug().result
    )


def test_small_skewed_table_is_not_flagged():
    x, noise = np.random.default_rng(0).normal(size=(2, 150))
    assert_no_findings(duti.debug(x[:, None], np.exp(x + 0.8 * noise)))


def test_unpredictable_rare_class_is_not_flagged():
    rng = np.random.default_rng(0)
    assert_no_findings(
        duti.debug(rng.normal(size=(2000, 2)), np.where(rng.random(2000) < 0.01, "fraud", "fine"))
    )


def test_clean_table_has_low_error_count():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    result = duti.debug(x[:, None], x + 0.1 * noise)
    assert result.wrong.expected < 8, result


def generate_lagged_table(seed: int, lag: int) -> pd.DataFrame:
    """Return autocorrelated features, and a level that depends on those `lag` rows earlier."""
    rng = np.random.default_rng(seed)
    rain, heat = lfilter([0.4], [1, -0.9], rng.normal(size=(2, 1500)))
    level = 20 + np.roll(3 * rain - heat, lag) + rng.normal(0, 0.5, 1500)
    return pd.DataFrame({"rain": rain, "heat": heat, "level": level.round(2)})[1:]


def test_real_lag_is_not_a_row_shift():
    assert_no_findings(
        duti.debug(generate_lagged_table(0, lag=1), "level", generate_lagged_table(1, lag=1)[::15])
    )


def test_lag_is_a_row_shift_if_outside_rows_have_none():
    (pattern,) = duti.debug(
        generate_lagged_table(0, lag=1), "level", generate_lagged_table(1, lag=0)[::15]
    ).patterns
    assert pattern.description == "Across the table, level slid down by 1 row."


def test_rows_with_equal_features_by_coincidence_are_not_duplicates():
    rng = np.random.default_rng(0)
    zones = rng.normal(size=(600, 4))[rng.integers(600, size=1200)]
    choices = (zones[:, :3] + rng.gumbel(size=(1200, 3))).argmax(axis=1)
    result = duti.debug(zones, np.array(["bus", "car", "train"])[choices])
    assert_no_findings(result)
    assert result.wrong.expected < 60


def test_balanced_outside_rows_are_detected_as_label_shift():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6000, 3))
    labels = np.where(points[:, 0] + rng.logistic(size=6000) > 2.5, "late", "paid")
    table = pd.DataFrame(points).add_prefix("x").assign(status=labels)
    result = duti.debug(table[:3000], "status", table[3000:].groupby("status").head(50))
    assert_no_findings(result)
    assert result.wrong.expected < 60 and any("picked by their class" in note for note in result.notes)


def test_errors_in_a_table_sorted_by_class_are_not_copies_of_the_row_above():
    rng = np.random.default_rng(0)
    given = np.repeat([0, 1, 2], 60)
    truth = np.where(rng.random(180) < 0.1, (given + 1) % 3, given)
    rows = np.r_[np.flatnonzero(given != truth)[::2], np.flatnonzero(given == truth)[::40]]
    table = {"id": np.arange(180), "x": 8 * truth + rng.normal(size=180), "label": given}
    result = duti.debug(table, "label", {"id": rows, "label": truth[rows]}, id="id")
    assert not any("row above" in pattern.description for pattern in result.patterns)


def test_rows_beside_a_gap_in_a_feature_are_not_flagged():
    rows = np.arange(120)
    x = np.random.default_rng(0).uniform(1, 2, 120).round(2) + 5 * (rows % 2)
    day = np.datetime64("2024-01-01") + (20 * x).astype(int) + 300 * (rows == 9)
    y = np.where((x > 4) ^ (rows < 6), "dog", "=cat")
    results = duti.scan(pd.DataFrame({"x": x, "y": y, "z": (2 * x).round(1), "day": day.astype(str)})).results
    assert not results["x"].flagged.any() and not results["z"].flagged.any()
