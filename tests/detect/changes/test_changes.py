"""Each kind of change is detected, described and corrected."""

import re

import numpy as np
import pytest


def test_detects_class_swap(grades):
    swapped = [{"gold": "silver", "silver": "gold"}.get(grade, grade) for grade in grades.true_labels]
    pattern = grades.run_debug(grades["shop"] == "hill", swapped).assert_single_pattern()
    assert pattern.description == "Where shop is 'hill', 'gold' and 'silver' were swapped."
    assert pattern.fix == "Swap 'gold' and 'silver' back in these rows."


def test_detects_default_class(grades):
    pattern = grades.run_debug(grades["shop"] == "hill", "silver").assert_single_pattern()
    assert pattern.description == "Where shop is 'hill', every class was written as 'silver'."


def test_detects_merged_classes(grades):
    is_tin = np.arange(800) % 4 == 0  # a class between the others, so that no threshold separates it
    u, v = np.where(is_tin, 5 + np.random.default_rng(2).normal(0, 0.5, (2, 800)), [grades["u"], grades["v"]])
    orders = grades.with_columns(u=u, v=v, grade=np.where(is_tin, "tin", grades.true_labels))
    pattern = orders.run_debug((orders["age"] >= 62) & ~is_tin, "bronze").assert_single_pattern()
    assert "'gold' and 'silver' were written as 'bronze'" in pattern.description


def test_detects_shuffled_classes(grades):
    shuffled = np.random.default_rng(2).permutation(grades.true_labels)
    pattern = grades.run_debug(grades["shop"] == "hill", shuffled).assert_single_pattern()
    assert pattern.description.startswith("Where shop is 'hill', grade was guessed")


def test_detects_classes_from_weak_model(grades):
    weak_labels = np.where(
        grades["u"] + 4 * grades["x"] > 3, "gold", np.where(grades["z"] > 0, "silver", "bronze")
    )
    outcome = grades.run_debug(np.isin(grades["shop"], ["hill", "mill"]), weak_labels)
    outcome.assert_corrected()
    assert outcome.result.patterns and all("shop" in pattern.columns for pattern in outcome.result.patterns)


@pytest.mark.parametrize(("offset", "direction", "fix"), [(8, "high", "Subtract"), (-25, "low", "Add")])
def test_detects_constant_offset(weights, offset, direction, fix):
    pattern = weights.run_debug(
        weights["shop"] == "hill", weights.true_labels + offset
    ).assert_single_pattern(tolerance=0.5)
    assert pattern.description == f"Where shop is 'hill', weight is {abs(offset)} too {direction}."
    assert pattern.fix == f"{fix} {abs(offset)} in these rows." and not pattern.lossy


@pytest.mark.parametrize(
    ("factor", "clause", "fix"),
    [
        (2.20462, "is 2.20462 times too high (as if in pounds instead of kilograms)", "Divide by 2.20462"),
        (1 / 2.54, "is 2.54 times too low (as if in inches instead of centimetres)", "Multiply by 2.54"),
        (1000, "is 1000 times too high", "Divide by 1000"),
        (-1, "has the wrong sign", "Flip the sign"),
    ],
    ids=["pounds", "inches", "thousands", "sign"],
)
def test_known_factor_is_named_and_inverted_exactly(weights, factor, clause, fix):
    pattern = weights.run_debug(
        weights["shop"] == "hill", weights.true_labels * factor
    ).assert_single_pattern(tolerance=0.05)
    assert pattern.description == f"Where shop is 'hill', weight {clause}."
    assert pattern.fix == f"{fix} in these rows."


def test_estimates_unknown_factor(weights):
    pattern = weights.run_debug(weights["shop"] == "hill", weights.true_labels * 1.3).assert_single_pattern(
        tolerance=0.5
    )
    match = re.fullmatch(r"Where shop is 'hill', weight is (\S+) times too high\.", pattern.description)
    assert match and float(match[1]) == pytest.approx(1.3, abs=0.02)


def test_detects_upper_clipping(weights):
    pattern = weights.run_debug(weights.true_labels > 78, 78.0).assert_single_pattern(
        min_fraction=0.8, tolerance=2
    )
    assert pattern.description == "Across the table, weight above 78 was written as 78."


def test_detects_lower_clipping_in_region(weights):
    where = (weights["age"] >= 50) & (weights.true_labels < 55)
    pattern = weights.run_debug(where, 55.0).assert_single_pattern(min_fraction=0.85, tolerance=2)
    assert pattern.columns == ("age",) and "weight below 55 was written as 55" in pattern.description


@pytest.mark.parametrize("sentinel", [0, -999, 62.5])
def test_detects_sentinel_value(weights, sentinel):
    pattern = weights.run_debug(weights["shop"] == "hill", sentinel).assert_single_pattern(min_fraction=0.85)
    assert pattern.description == f"Where shop is 'hill', weight was filled in as {sentinel}."
    assert pattern.lossy and f"Treat {sentinel} as missing in these rows" in pattern.fix


def test_detects_shuffled_targets(weights):
    shuffled = np.random.default_rng(2).permutation(weights.true_labels)
    pattern = weights.run_debug(weights["shop"] == "hill", shuffled).assert_single_pattern(min_fraction=0.75)
    assert pattern.description.startswith(
        "Where shop is 'hill', weight was guessed, or belongs to other rows"
    )


def test_unknown_change_is_located_and_lossy(weights):
    is_hill = weights["shop"] == "hill"
    outcome = weights.run_debug(is_hill, np.tanh(weights["x"]) / 50 + weights["z"] / 500)
    (pattern,) = outcome.result.patterns
    assert (
        pattern.description
        == "Where shop is 'hill', weight is wrong in a way that no simple change explains."
    )
    assert pattern.lossy and np.array_equal(np.sort(pattern.rows), np.flatnonzero(is_hill))
