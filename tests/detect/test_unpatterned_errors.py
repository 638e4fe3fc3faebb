"""Label errors that belong to no pattern."""

import numpy as np
import pandas as pd

import duti


def test_undetectable_errors_are_counted_from_verified_rows(weights):
    rounded_weights = weights.with_columns(weight=weights.true_labels.round(2))
    rng = np.random.default_rng(2)
    outcome = rounded_weights.run_debug(
        rng.random(800) < 0.3, (rounded_weights.true_labels + rng.normal(0, 0.3, 800)).round(2)
    )
    result = outcome.result
    assert result.wrong.low <= outcome.is_wrong.sum() <= result.wrong.high < 400, result
    assert not result.flagged[~result.findings.settled].any()


def test_conflicting_duplicates_are_reported():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 4))).add_prefix("x").assign(y=rng.choice(["a", "b"], 400))
    duplicates = table[:5].assign(y=table["y"][:5].map({"a": "b", "b": "a"}))
    result = duti.debug(pd.concat([table, duplicates]), "y")
    np.testing.assert_allclose(result.probability[:5] + result.probability[400:], 1, atol=0.05)
    assert any("10 rows have a duplicate" in note for note in result.notes)


def test_coincidentally_equal_rows_may_have_different_labels():
    rng = np.random.default_rng(0)
    site = rng.integers(300, size=1000)
    table = pd.DataFrame({"depth": rng.normal(size=300)[site], "net": rng.integers(3, size=1000)})
    result = duti.debug(table.assign(y=rng.choice(["a", "b"], 1000)), "y")
    assert not result.flagged.any() and not any("duplicate" in note for note in result.notes)


def test_many_spatial_classes_are_predicted_from_nearest_neighbors():
    rng = np.random.default_rng(0)
    coordinates, words = rng.uniform(0, 8, (3000, 2)), rng.choice([f"w{n}" for n in range(200)], (3000, 6))
    true_labels = np.array([f"s{int(east)}{int(north)}" for east, north in coordinates])
    is_noise = np.arange(3000) % 50 == 0
    table = pd.DataFrame(coordinates, columns=["east", "north"]).assign(name=list(map(" ".join, words)))
    result = duti.debug(table.assign(state=np.where(is_noise, np.roll(true_labels, 1), true_labels)), "state")
    assert (result.findings.predicted == result.table.encode_labels(true_labels.tolist())[1]).mean() > 0.8
