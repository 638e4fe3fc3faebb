"""Verified rows give a change's exact constants, which its description and its fix state."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import duti
from duti.detect.changes.excess_precision import ExcessPrecision
from duti.detect.row_scores import compute_row_scores


@pytest.fixture(scope="module")
def rounded_weights(weights):
    return weights.with_columns(weight=weights.true_labels.round(2))


def get_corrected_labels(outcome):
    return outcome.result.corrected(accept_flagged=True).iloc[:, -1].to_numpy()


@pytest.mark.parametrize(
    ("corrupt", "clause", "fix"),
    [
        (lambda t: t * 150, "is 150 times too high", "Divide by 150"),
        (lambda t: t * 0.87, "was multiplied by 0.87", "Divide by 0.87"),
        (
            lambda t: t * 1.075 + 12.5,
            "was written as 1.075 times its value, plus 12.5",
            "Subtract 12.5, then divide by 1.075",
        ),
        (
            lambda t: (t * 1.8 + 32).round(2),
            "was written as 1.8 times its value, plus 32 (as if in Fahrenheit instead of Celsius)",
            "Subtract 32, then divide by 1.8",
        ),
        (np.log, "was written as its natural logarithm", "Raise e to that power"),
        (np.sqrt, "was written as its square root", "Square it"),
    ],
)
def test_conversion_is_described_and_inverted_exactly(rounded_weights, corrupt, clause, fix):
    outcome = rounded_weights.run_debug(
        rounded_weights["shop"] == "hill", corrupt(rounded_weights.true_labels)
    )
    (pattern,) = outcome.result.patterns
    assert (pattern.description, pattern.fix) == (
        f"Where shop is 'hill', weight {clause}.",
        f"{fix} in these rows.",
    )
    np.testing.assert_allclose(get_corrected_labels(outcome), rounded_weights.true_labels, rtol=1e-12)


def test_unit_is_not_named_without_verified_rows(rounded_weights):
    pattern = rounded_weights.run_debug(
        rounded_weights["shop"] == "hill",
        rounded_weights.true_labels * 2.20462,
        rounded_weights.generate_outside(),
    ).assert_single_pattern()
    assert pattern.description == "Where shop is 'hill', weight is about 2.20462 times too high."


@pytest.mark.parametrize("label", ["grade", "weight"])
@pytest.mark.parametrize(("offset", "clause"), [(1, "down by 1 row"), (-3, "up by 3 rows")])
@pytest.mark.parametrize("interval", [(200, 450), (0, 800)], ids=["interval", "whole column"])
def test_row_shift_is_inverted(make_orders, label, offset, clause, interval):
    orders, position = make_orders(label), np.arange(800)
    outcome = orders.run_debug(
        (position >= interval[0]) & (position < interval[1]), np.roll(orders.true_labels, offset)
    )
    (pattern,) = outcome.result.patterns
    assert pattern.description.endswith(f"{label} slid {clause}.") and not pattern.lossy
    is_restored = (
        np.isclose(get_corrected_labels(outcome), orders.true_labels, 1e-10)
        if label == "weight"
        else get_corrected_labels(outcome) == orders.true_labels
    )
    assert (~is_restored).sum() <= 2 * abs(offset) + 2


def test_cyclic_class_shift_is_inverted(grades):
    shifted = pd.Series(grades.true_labels).map({"bronze": "gold", "gold": "silver", "silver": "bronze"})
    outcome = grades.run_debug(grades["shop"] == "hill", shifted)
    assert not outcome.assert_single_pattern().lossy and np.array_equal(
        get_corrected_labels(outcome), grades.true_labels
    )


def test_label_swapped_with_another_column_is_restored(rounded_weights):
    is_hill, tare = rounded_weights["shop"] == "hill", np.random.default_rng(2).uniform(40, 90, 800).round(2)
    table = rounded_weights.table.drop(columns="weight").assign(
        tare=np.where(is_hill, rounded_weights.true_labels, tare), weight=rounded_weights.true_labels
    )
    outcome = type(rounded_weights)(table, "weight").run_debug(is_hill, tare)
    assert outcome.result.patterns[0].fix == "Take the label from tare in these rows."
    assert np.array_equal(get_corrected_labels(outcome)[is_hill], rounded_weights.true_labels[is_hill])


@pytest.mark.parametrize(
    ("corrupt", "clause"),
    [
        (lambda t: t["age"], "was overwritten with age"),
        (lambda t: t.true_labels.round(-1), "was rounded to the nearest 10"),
        (
            lambda t: pd.Series(t.true_labels).mask(t["shop"] == "hill").ffill().bfill(),
            "was copied from the row above",
        ),
    ],
)
def test_lossy_change_reports_that_true_labels_are_lost(rounded_weights, corrupt, clause):
    (pattern,) = rounded_weights.run_debug(
        rounded_weights["shop"] == "hill", corrupt(rounded_weights)
    ).result.patterns
    assert pattern.description == f"Where shop is 'hill', weight {clause}."
    assert pattern.lossy and pattern.fix.startswith("The true labels are lost.")


def test_excess_precision_scores_unrounded_rows_positively(weights):
    integer_weights, is_hill = (
        weights.with_columns(weight=weights.true_labels.round()),
        weights["shop"] == "hill",
    )
    detector = integer_weights.run_debug(is_hill, weights.true_labels, trusted=None).result.detector
    sample = detector._fitter.sample
    scores = compute_row_scores(
        detector.model.model.compute_posterior(sample), sample, ExcessPrecision(), [0.999]
    ).given[0]
    assert (scores[is_hill] > 0).mean() > 0.9 and (scores[~is_hill] < 0).all()


@pytest.mark.parametrize(
    ("corrupt", "clause", "fix"),
    [
        (lambda t, age: t * age, "was multiplied by age", "Divide by age"),
        (lambda t, age: (t / age).round(4), "was divided by age", "Multiply by age"),
        (lambda t, age: t + age, "had age added to it", "Subtract age"),
    ],
    ids=["total", "ratio", "sum"],
)
def test_column_arithmetic_is_inverted(rounded_weights, corrupt, clause, fix):
    outcome = rounded_weights.run_debug(
        rounded_weights["shop"] == "hill", corrupt(rounded_weights.true_labels, rounded_weights["age"])
    )
    (pattern,) = outcome.result.patterns
    assert (pattern.description, pattern.fix) == (
        f"Where shop is 'hill', weight {clause}.",
        f"{fix} in these rows.",
    )
    assert get_corrected_labels(outcome) == pytest.approx(rounded_weights.true_labels, abs=0.011)
    table = pl.from_pandas(outcome.result.corrected().assign(weight=outcome.given))
    restored = table.filter(pl.sql_expr(pattern.rule["where"])).select(pl.sql_expr(pattern.rule["set"]))
    assert restored.to_numpy()[:, 0] == pytest.approx(
        rounded_weights.true_labels[rounded_weights["shop"] == "hill"], abs=0.011
    )


def test_detects_forward_filled_classes(grades):
    is_blank = (np.arange(800) >= 300) & (np.arange(800) < 600) & (np.arange(800) % 6 > 0)
    filled = pd.Series(np.where(is_blank, None, grades.true_labels)).ffill()
    assert "copied from the row above" in grades.run_debug(is_blank, filled).result.patterns[0].description


def test_two_verified_rows_identify_unit_conversion_with_offset(rounded_weights):
    is_hill = rounded_weights["shop"] == "hill"
    rows = np.r_[np.flatnonzero(is_hill)[:2], np.flatnonzero(~is_hill)[:40]]
    outcome = rounded_weights.run_debug(
        is_hill, (rounded_weights.true_labels * 1.8 + 32).round(2), rounded_weights.select_verified(rows)
    )
    assert outcome.result.patterns[0].fix == "Subtract 32, then divide by 1.8 in these rows."


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_inverting_logarithm_keeps_noisy_labels_in_range(fraction):
    rng = np.random.default_rng(0)
    size, shop = rng.uniform(1, 9, 1500), rng.choice(list("abcd"), 1500)
    true_labels = (100 * size + rng.normal(0, 1, 1500)).round(1)
    given = np.where((shop == "b") & (rng.random(1500) < fraction), np.log(true_labels), true_labels)
    noisy_rows = 100 + np.flatnonzero(shop[100:] == "b")[:12]
    given[noisy_rows] = [70, 20, 300, 700, 705, -50, 1e4, 40, 150, -900, 15, 500]
    table = pd.DataFrame({"id": range(1500), "size": size, "shop": shop, "price": given})
    result = duti.debug(table, "price", pd.DataFrame({"id": range(100), "price": true_labels[:100]}), id="id")
    assert "natural logarithm" in result.patterns[0].description and result.flagged[noisy_rows].all()
    assert np.abs(result.suggested - true_labels)[result.flagged].max() < 20


def test_factor_is_found_when_labels_span_several_magnitudes(weights):
    skewed = weights.with_columns(weight=np.exp(weights["weight"] / 8 - 4).round(5))
    corrupted = (1.784574 * skewed.true_labels).round(4)
    skewed.run_debug(skewed["shop"] == "lake", corrupted).assert_single_pattern(tolerance=1e-3)


def test_estimate_for_an_extreme_row_stays_near_the_range_of_the_labels(make_orders):
    orders = make_orders("weight")
    u = np.where(np.arange(800) == np.flatnonzero(orders["shop"] == "lake")[0], 40, orders["u"])
    skewed = orders.with_columns(u=u, weight=np.exp(orders["weight"] / 8 - 4).round(2))
    result = skewed.run_debug(skewed["shop"] == "lake", -999.0).result
    assert 0 < result.suggested[u == 40] < 2.1 * skewed.true_labels.max()
