"""Trusted rows that are few or many, weighted, biased or wrong."""

import numpy as np
import pandas as pd
import pytest

import duti

IS_NOISE = np.arange(800) % 40 == 7


def corrupt_labels(orders):
    """Return a wrong label for every row of `orders`."""
    if orders.label == "weight":
        return orders.true_labels + np.random.default_rng(4).choice(
            [-30, -15, 12, 20], len(orders.true_labels)
        )
    return (
        pd.Series(orders.true_labels).map({"bronze": "gold", "gold": "silver", "silver": "bronze"}).to_numpy()
    )


@pytest.fixture
def in_pattern(grades):
    return (grades["shop"] == "lake") & (grades.true_labels == "gold")


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("label", ["grade", "weight"])
def test_noise_is_found_and_counted_with_few_trusted_rows(make_orders, label, count):
    orders = make_orders(label)
    outcome = orders.run_debug(
        IS_NOISE, corrupt_labels(orders), orders.generate_outside(count) if count else None
    )
    outcome.assert_corrected()
    result = outcome.result
    assert not result.patterns and result.wrong.low <= IS_NOISE.sum() <= result.wrong.high
    assert result.findings.has_few_trusted and any("verify_next" in note for note in result.notes)


def test_three_verified_rows_confirm_pattern(grades, in_pattern):
    outcome = grades.run_debug(in_pattern, "bronze", grades.select_verified(np.flatnonzero(in_pattern)[:3]))
    assert sorted(outcome.assert_single_pattern().supporting) == [0, 1, 2]


def test_thousands_of_outside_rows_confirm_pattern(grades, in_pattern):
    pattern = grades.run_debug(in_pattern, "bronze", grades.generate_outside(3000)).assert_single_pattern()
    assert pattern.columns == ("shop",) and pattern.probability > 0.99


def test_single_class_trusted_rows_cause_no_bias(grades):
    outside = grades.generate_outside(240)
    outcome = grades.run_debug(IS_NOISE, corrupt_labels(grades), outside[outside["grade"] == "gold"])
    outcome.assert_corrected()
    assert not outcome.result.patterns


def test_high_valued_trusted_rows_cause_no_bias(weights):
    outcome = weights.run_debug(
        IS_NOISE, corrupt_labels(weights), weights.generate_outside(400).nlargest(60, "weight")
    )
    outcome.assert_corrected()
    assert not outcome.result.patterns


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_verifying_only_errors_does_not_inflate_count(make_orders, label):
    orders, is_wrong = make_orders(label), np.arange(800) % 16 == 0
    outcome = orders.run_debug(
        is_wrong, corrupt_labels(orders), orders.select_verified(np.flatnonzero(is_wrong)[:35])
    )
    outcome.assert_corrected()
    assert outcome.result.wrong.expected == pytest.approx(50, abs=8)


@pytest.mark.parametrize("label", ["grade", "weight"])
def test_wrong_trusted_rows_are_reported_and_tolerated(make_orders, label):
    orders = make_orders(label)
    trusted = orders.generate_outside(50)
    trusted.loc[[11, 23], label] = corrupt_labels(type(orders)(trusted, label))[[11, 23]]
    outcome = orders.run_debug(IS_NOISE, corrupt_labels(orders), trusted)
    outcome.assert_corrected()
    assert not outcome.result.patterns
    assert any(
        "2 trusted labels" in note and "900011" in note and "900023" in note for note in outcome.result.notes
    )


def test_verdicts_without_true_label_confirm_pattern(grades, in_pattern):
    rows = np.flatnonzero(in_pattern)[:6]
    result = grades.run_debug(in_pattern, "bronze", None).result.update(
        grades.select_verified(rows).assign(grade="(wrong)")
    )
    assert (result.probability[rows] == 1).all() and set(result.suggested[rows]) == {"gold"}
    assert np.array_equal(result.flagged, in_pattern), result


def test_confidence_is_relative_and_zero_ignores_row(make_orders):
    orders = make_orders("grade", 150)
    outside, is_wrong = orders.generate_outside(20), IS_NOISE[:150]
    ignored = orders.generate_outside(30)[20:].assign(grade="gold", confidence=0)
    unweighted = orders.run_debug(is_wrong, corrupt_labels(orders), outside).result
    weighted = orders.run_debug(
        is_wrong, corrupt_labels(orders), pd.concat([outside.assign(confidence=70), ignored])
    ).result
    np.testing.assert_allclose(weighted.probability, unweighted.probability, atol=1e-6)


@pytest.mark.parametrize("confident_label", ["gold", "bronze"])
def test_higher_confidence_resolves_conflicting_rows(grades, in_pattern, confident_label):
    outside = grades.generate_outside(400)
    disputed = outside[(outside["shop"] == "lake") & (outside["grade"] == "gold")][:12]
    disputed = disputed.assign(grade=["gold", "bronze"] * 6)
    trusted = disputed.assign(confidence=np.where(disputed["grade"] == confident_label, 1, 0.02))
    result = grades.run_debug(in_pattern, "bronze", trusted).result
    assert result.flagged[in_pattern].mean() == pytest.approx(float(confident_label == "gold"), abs=0.1), (
        result
    )


def test_single_high_confidence_row_does_not_dominate(grades, in_pattern):
    trusted = grades.sample_verified().assign(confidence=[100] + [1] * 99)
    assert grades.run_debug(in_pattern, "bronze", trusted).assert_single_pattern().columns == ("shop",)


def test_two_wrong_trusted_rows_flag_nothing_in_clean_table(grades):
    outside = grades.generate_outside(30)
    result = grades.run_debug(trusted=outside[outside["grade"] == "gold"][:2].assign(grade="bronze")).result
    assert not result.patterns and not result.flagged.any(), result


def test_common_factor_in_verdicts_corrects_whole_table(weights):
    pattern = weights.run_debug(
        True, weights.true_labels * 1000, weights.sample_verified(30)
    ).assert_single_pattern()
    assert pattern.description.startswith("Across the table, weight is 1000 times too high")


def test_many_outside_rows_create_no_false_pattern():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7000, 6))
    labels = np.stack([x[:, 0] * x[:, 1], 1.4 * np.sin(2 * x[:, 2]), x[:, 3]]).argmax(axis=0)
    assert not duti.debug(x[:3000], labels[:3000], (x[3000:], labels[3000:])).patterns


@pytest.mark.parametrize(("train_decimals", "trusted_decimals"), [(1, 6), (3, 0)])
def test_differently_rounded_outside_rows_create_no_pattern(weights, train_decimals, trusted_decimals):
    outside = weights.generate_outside()
    outside["weight"] = outside["weight"].round(trusted_decimals)
    result = (
        weights.with_columns(weight=weights.true_labels.round(train_decimals))
        .run_debug(trusted=outside)
        .result
    )
    assert not result.patterns and not result.findings.alarms and not result.flagged.any(), result


def test_simple_pattern_is_preferred_to_smooth_correction():
    rng = np.random.default_rng(0)
    approved, source = rng.random(3600) < 0.5, rng.choice(["branch", "web", "phone", "vendor_b"], 3600)
    given = (approved & (source != "vendor_b")) ^ (rng.random(3600) < 0.02)
    income = np.where(approved, 60, 20) + rng.normal(0, 6, 3600)
    table = pd.DataFrame({"id": range(3600), "income": income, "source": source, "approved": given})
    result = duti.debug(table, "approved", table[["id"]].assign(approved=approved)[:300], id="id")
    assert [pattern.columns for pattern in result.patterns] == [("source",)]


def test_outside_rows_reveal_overwritten_column(weights):
    outcome = weights.run_debug(weights["shop"] == "lake", weights["age"], weights.generate_outside())
    assert (
        outcome.assert_single_pattern().description
        == "Where shop is 'lake', weight was overwritten with age."
    )


def test_outside_rows_reveal_additive_noise(weights):
    noisy = weights.true_labels + np.random.default_rng(0).uniform(-40, 40, 800)
    (pattern,) = weights.run_debug(
        weights["shop"] == "lake", noisy, weights.generate_outside()
    ).result.patterns
    assert pattern.lossy and pattern.description.startswith("Where shop is 'lake', weight is off by anything")


@pytest.mark.parametrize("correction_count", [5, 25])
def test_list_of_corrections_does_not_flag_other_rows(correction_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    true_labels, is_wrong = x + rng.logistic(size=1500) > 0, rng.random(1500) < 0.05
    table = pd.DataFrame({"id": range(1500), "x": x, "late": true_labels ^ is_wrong})
    result = duti.debug(
        table, "late", table.assign(late=true_labels)[is_wrong][["id", "late"]][:correction_count], id="id"
    )
    assert result.flagged[~is_wrong].sum() <= 5 and result.flagged[is_wrong][:correction_count].all()
    assert result.wrong.low <= is_wrong.sum() <= result.wrong.high and result.wrong.expected < 150
    assert "list of corrections" in str(result)


def test_count_covers_labels_that_a_rule_wrote():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1100, 2))
    truth = (features[:, 0] + 2 * rng.normal(size=1100) > 0).astype(int)
    given = (features[:1000, 0] > 0).astype(int)
    wrong = duti.debug(features[:1000], given, (features[1000:], truth[1000:])).wrong
    assert 0.5 < wrong.expected / (given != truth[:1000]).sum() < 1.5
