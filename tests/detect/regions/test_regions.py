"""Each kind of region is located and described."""

import re

import numpy as np
import pandas as pd
import pytest

import duti


def extract_numbers(sentence):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", sentence)]


@pytest.fixture(scope="module")
def rounded_weights(weights):
    return weights.with_columns(weight=weights.true_labels.round(2))


@pytest.fixture
def debug_demoted(grades):
    """A function that debugs `orders` with gold relabeled as bronze on the rows of the mask `where`."""

    def debug(where, orders=grades, **options):
        return orders.run_debug(where & (orders.true_labels == "gold"), "bronze", **options)

    return debug


def test_finds_single_category(grades, debug_demoted):
    pattern = debug_demoted(grades["shop"] == "lake").assert_single_pattern()
    assert pattern.description == "Where shop is 'lake', 'gold' was written as 'bronze'."
    assert pattern.lossy and "Label the 'bronze' rows again" in pattern.fix
    assert pattern.columns == ("shop",)
    assert np.array_equal(pattern.region, np.flatnonzero(grades["shop"] == "lake"))


def test_finds_set_of_categories(grades, debug_demoted):
    pattern = debug_demoted(np.isin(grades["shop"], ["east", "port"])).assert_single_pattern()
    assert pattern.description.startswith("Where shop is one of 'east', 'port',")


def test_finds_numeric_range(weights):
    pattern = weights.run_debug(
        (weights["age"] >= 30) & (weights["age"] <= 41), weights.true_labels + 9
    ).assert_single_pattern()
    assert pattern.description.startswith("Where age is from 30 to 41,")


def test_finds_conjunction_of_two_conditions(grades, debug_demoted):
    pattern = debug_demoted((grades["age"] >= 50) & (grades["x"] > 0)).assert_single_pattern()
    assert set(pattern.columns) == {"age", "x"}
    age, x = extract_numbers(pattern.description)
    assert abs(age - 50) <= 1 and abs(x) < 0.15


def test_finds_missing_number(grades, debug_demoted):
    is_missing = grades["z"] > 0.8
    pattern = debug_demoted(
        is_missing, grades.with_columns(z=np.where(is_missing, np.nan, grades["z"]))
    ).assert_single_pattern()
    assert pattern.description.startswith("Where z is missing,")


def test_finds_missing_category(weights):
    is_missing = weights["shop"] == "mill"
    orders = weights.with_columns(shop=np.where(is_missing, None, weights["shop"]))
    assert (
        orders.run_debug(is_missing, orders.true_labels + 9)
        .assert_single_pattern()
        .description.startswith("Where shop is missing,")
    )


def test_finds_date_range(weights):
    days = np.datetime64("2024-01-01") + np.random.default_rng(2).integers(60, size=800)
    where = (days >= np.datetime64("2024-01-20")) & (days <= np.datetime64("2024-01-29"))
    pattern = weights.with_columns(day=days).run_debug(where, weights.true_labels - 9).assert_single_pattern()
    assert pattern.description.startswith("Where day is from 2024-01-20 to 2024-01-29,")


def test_finds_row_interval(weights):
    pattern = weights.run_debug(
        (weights["id"] >= 300) & (weights["id"] < 420), weights.true_labels + 9
    ).assert_single_pattern()
    assert "is from 300 to 419" in pattern.description


@pytest.mark.parametrize(
    "names", [["ann", "bo", "cy", "di", "ed"], [11, 12, 13, 14, 15]], ids=["name", "code"]
)
def test_finds_annotator_that_outside_trusted_rows_lack(grades, debug_demoted, names):
    orders = grades.with_columns(annotator=np.random.default_rng(2).choice(names, 800))
    pattern = debug_demoted(
        orders["annotator"] == names[2], orders, trusted=grades.generate_outside()
    ).assert_single_pattern()
    assert pattern.description.startswith(f"Where annotator is {names[2]!r},")


def test_finds_word_in_text(grades, debug_demoted):
    rng, words = np.random.default_rng(2), [f"{a}{b}o" for a in "bdfgklm" for b in "aeiou"]
    is_urgent = rng.random(800) < 0.2
    notes = [
        " ".join(rng.permutation([*rng.choice(words, 7), *["Urgent"] * int(flag)])) for flag in is_urgent
    ]
    pattern = debug_demoted(is_urgent, grades.with_columns(note=notes)).assert_single_pattern()
    assert pattern.description.startswith("Where note has the word 'urgent',")


def test_finds_neighborhood(make_orders):
    weights = make_orders("weight", 1200)
    weights = type(weights)(weights.table.drop(columns=["shop", "age"]), "weight")
    points = weights.table[["u", "v", "x", "z"]].to_numpy()
    distances = np.linalg.norm((points - [0, 0, 0.8, -0.8]) / points.std(axis=0), axis=1)
    pattern = weights.run_debug(
        distances < np.quantile(distances, 0.15), weights.true_labels + 9
    ).assert_single_pattern(min_fraction=0.85)
    assert re.search("rows resemble the one with id|taken together", pattern.description)
    assert all(f"{column} is low" in pattern.description for column in "uv")


def test_finds_oblique_boundary(weights):
    pattern = weights.run_debug(
        weights["x"] - weights["z"] > 1.2, weights.true_labels + 9
    ).assert_single_pattern()
    assert set(pattern.columns) == {"x", "z"}
    assert all(part in pattern.description for part in ("x is high", "z is low", "taken together"))


def test_estimates_affected_fraction(grades, debug_demoted):
    is_affected = np.random.default_rng(2).random(800) < 0.5
    pattern = debug_demoted((grades["age"] >= 55) & is_affected).assert_single_pattern()
    assert pattern.columns == ("age",) and pattern.description.endswith("% of the time.")
    assert 35 <= extract_numbers(pattern.description)[-1] <= 65


def test_finds_change_across_whole_table(weights):
    pattern = weights.run_debug(
        True, weights.true_labels + 9, weights.generate_outside(40)
    ).assert_single_pattern()
    assert pattern.description.startswith("Across the table, weight is about")


def test_separates_two_patterns(weights):
    is_lake, is_west = weights["shop"] == "lake", weights["shop"] == "west"
    outcome = weights.run_debug(
        is_lake | is_west, np.where(is_lake, weights.true_labels + 9, weights.true_labels / 10)
    )
    outcome.assert_corrected()
    first, second = sorted(outcome.result.patterns, key=lambda pattern: pattern.description)
    assert "'lake'" in first.description and is_lake[first.rows].all()
    assert (
        second.description == "Where shop is 'west', weight is 10 times too low."
        and is_west[second.rows].all()
    )


def test_date_is_preferred_to_equivalent_numeric_column(rounded_weights):
    days = np.random.default_rng(2).integers(90, size=800)
    orders = rounded_weights.with_columns(a_day=days, day=np.datetime64("2024-01-01") + days)
    assert orders.run_debug(days >= 70, orders.true_labels * 100).assert_single_pattern().columns == ("day",)


def test_annotator_is_preferred_to_equivalent_row_interval(rounded_weights):
    orders = rounded_weights.with_columns(annotator=np.repeat(["ann", "bo", "cy", "di"], 200))
    assert orders.run_debug(
        orders["annotator"] == "bo", orders.true_labels * 100
    ).assert_single_pattern().columns == ("annotator",)


def test_real_level_shift_is_not_a_pattern(rounded_weights):
    stepped = rounded_weights.with_columns(weight=rounded_weights.true_labels + 12 * (np.arange(800) >= 600))
    for trusted in ("some", None):
        result = stepped.run_debug(trusted=trusted).result
        assert not result.patterns and result.flagged.sum() <= 2, result


def test_short_interval_in_large_table_is_found_from_three_verified_rows():
    rng, row_count = np.random.default_rng(0), 60_000
    x, batch = rng.normal(size=row_count), np.arange(row_count) // 60
    true_labels = (50 + 5 * x + rng.normal(size=row_count)).round(2)
    table = pd.DataFrame({"id": range(row_count), "x": x, "y": true_labels * np.where(batch == 617, 100, 1)})
    rows = np.r_[617 * 60 + np.array([3, 30, 41]), rng.choice(30_000, 40, replace=False)]
    (pattern,) = duti.debug(table, "y", pd.DataFrame({"id": rows, "y": true_labels[rows]}), id="id").patterns
    assert pattern.description.endswith("is from 37020 to 37079, y is 100 times too high.")
