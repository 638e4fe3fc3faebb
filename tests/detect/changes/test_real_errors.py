"""Errors of the kinds that published tables had: quantized readings, mistyped codes and sorted files."""

import numpy as np
import pandas as pd
import pytest

import duti


def run_debug(table, given, verified_count=100, **options):
    """Debug `table` with the labels `given`, and a random sample of its own labels as the verified rows."""
    table = table.assign(id=range(len(table)))
    verified = table[["id", "label"]].sample(verified_count, random_state=1)
    return duti.debug(table.assign(label=given), "label", verified, id="id", **options)


@pytest.mark.parametrize(("factor", "offset", "decimals"), [(1.2718, 0, 12), (0.8341, 0, 3), (1, 0.137, 12)])
def test_miscalibrated_readings_are_restored_off_the_grid(factor, offset, decimals):
    rng = np.random.default_rng(0)
    meter, demand = rng.choice(list("abcdef"), 900), rng.normal(size=900)
    readings = np.ceil(rng.exponential(np.exp(0.3 * demand)) * 30) / 10
    true_labels = np.where(meter == "c", (readings * factor + offset).round(decimals), readings)
    result = run_debug(pd.DataFrame({"meter": meter, "demand": demand, "label": true_labels}), readings)
    (pattern,) = result.patterns
    assert pattern.description.startswith("Where meter is 'c', label") and "time." not in pattern.description
    assert np.array_equal(result.flagged, meter == "c")
    np.testing.assert_allclose(result.suggested[meter == "c"], true_labels[meter == "c"], atol=1e-3)


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("label_type", [int, "lot {}".format], ids=["number", "class"])
def test_mistyped_value_is_restored(is_sorted, label_type):
    rng = np.random.default_rng(0)
    years = rng.integers(1971, 1996 if label_type is int else 1983, 1200)
    years = np.sort(years) if is_sorted else years
    columns = {"price": rng.normal(years, 6), "size": rng.normal(size=1200)}
    table = pd.DataFrame(columns | {"label": [*map(label_type, years)]})
    options = {} if label_type is int else {"new_labels": ["lot 1978"]}
    result = run_debug(table, table["label"].replace(label_type(1978), label_type(1798)), 200, **options)
    (pattern,) = result.patterns
    assert pattern.description.startswith("Across the table") and "time." not in pattern.description
    assert np.array_equal(result.flagged, years == 1978)
    assert set(result.suggested[result.flagged]) == {label_type(1978)}


def test_shuffle_among_nearby_rows_is_no_row_shift(weights):
    order = np.argsort(np.arange(800) // 12 + np.random.default_rng(0).random(800))
    outcome = weights.run_debug(np.arange(800) >= 480, weights.true_labels[order])
    pattern = outcome.assert_single_pattern(min_fraction=0.7)
    assert "weight belongs to another row up to 20 rows away" in pattern.description and pattern.lossy


def test_shift_restores_the_exact_label(weights):
    labels = np.round(weights.true_labels, 2).astype(np.float32).astype(float)
    outcome = weights.with_columns(weight=labels).run_debug(np.arange(800) >= 500, np.roll(labels, 1))
    rows = np.setdiff1d(outcome.result.patterns[0].rows, [799])
    assert len(rows) > 250 and np.array_equal(outcome.result.suggested[rows], labels[rows])


def test_default_class_in_a_sorted_table_is_no_forward_fill(grades):
    years = 2011 + np.arange(800) // 100
    outcome = grades.with_columns(year=years).run_debug(years >= 2017, "silver")
    description = outcome.assert_single_pattern().description
    assert description == "Where year is 2017 or more, every class was written as 'silver'."


@pytest.mark.parametrize("seed", range(3))
def test_biased_predictions_add_no_condition(seed):
    rng = np.random.default_rng(seed)
    plant, length = rng.choice(list("pqr"), 900), rng.uniform(2, 40, 900).round(1)
    mass = (length * rng.lognormal(0, 0.12, 900)).round(1)
    table = pd.DataFrame({"plant": plant, "length": length, "fee": rng.normal(2 * mass, 2), "label": mass})
    (pattern,) = run_debug(table, np.where(plant == "q", mass * 3, mass), 50).patterns
    assert pattern.description == "Where plant is 'q', label is 3 times too high."


def test_cluster_of_leverage_points_ranks_first():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 2)) + 9 * (np.arange(60) < 8)[:, None]
    labels = np.where(np.arange(60) < 8, -14, features @ [1, 0.5]) + rng.normal(0, 0.4, 60)
    table = pd.DataFrame({"u": features[:, 0], "v": features[:, 1], "label": labels.round(2)})
    assert set(np.argsort(duti.debug(table, "label").rank)[:8]) == set(range(8))
