"""The status of rules that the user supplies with a table."""

import pickle

import numpy as np
import pandas as pd
import pytest

import duti

LAKE_CONDITION = "shop = 'lake'"
SWAP_EXPRESSION = "CASE grade WHEN 'gold' THEN 'silver' WHEN 'silver' THEN 'gold' ELSE grade END"


def swap_grades(true_labels):
    return np.select([true_labels == "gold", true_labels == "silver"], ["silver", "gold"], true_labels)


def get_statuses(outcome):
    return [test.status for test in outcome.result.tested]


def get_reasons(outcome):
    return [test.reason for test in outcome.result.tested]


def debug_sales(factor, rule, seed, shop_spread=0.0):
    """Return the test of `rule` on a table in which shop b's prices are multiplied by `factor`."""
    rng = np.random.default_rng(seed)
    size, shop = rng.uniform(1, 9, 600), rng.choice(list("abcd"), 600)
    price = (
        20
        + 3 * size
        + rng.normal(size=600)
        + shop_spread * np.select([shop == "a", shop == "b", shop == "c"], [1, -1, -1])
    )
    table = pd.DataFrame({"size": size, "shop": shop, "price": np.where(shop == "b", price * factor, price)})
    return duti.debug(table, "price", rules=[{"where": "shop = 'b'", **rule}]).tested[0]


@pytest.mark.parametrize("seed", [1, 6])
def test_status_follows_constant_in_unseen_category(seed):
    present, absent, larger = (debug_sales(factor, {"set": "price / 1.2"}, seed) for factor in (1.2, 1, 1.35))
    assert (present.status, present.reason, present.explanation) == ("present", None, "")
    assert (absent.status, absent.reason) == ("gone", "given_labels")
    assert larger.status != "present" and larger.reason == "other_change"
    factor = float(larger.alternative["set"].split()[-1])
    assert factor == pytest.approx(1.35, abs=0.03) and f"{factor} times too high" in larger.explanation


def test_bug_is_not_gone_if_other_levels_differ_as_much():
    """Shop b is cheaper by about what the bug adds, so its given prices look ordinary."""
    test = debug_sales(1.2, {"set": "price / 1.2"}, seed=0, shop_spread=6)
    assert (test.status, test.reason) == ("undecided", "insufficient_evidence")


@pytest.mark.parametrize(("factor", "status"), [(60, "present"), (1.5, "undecided")])
def test_region_only_rule_is_present_for_large_ratio(factor, status):
    assert debug_sales(factor, {}, seed=1).status == status


def test_rule_corrects_next_batch_without_trusted_rows(weights, make_orders):
    rule = weights.run_debug(weights["shop"] == "lake", weights.true_labels + 6).assert_single_pattern().rule
    next_batch = make_orders("weight", seed=1)
    is_lake = next_batch["shop"] == "lake"
    assert not next_batch.run_debug(is_lake, next_batch.true_labels + 6, None).result.patterns

    outcome = next_batch.run_debug(is_lake, next_batch.true_labels + 6, None, rules=[rule])
    assert outcome.assert_single_pattern(min_fraction=0.99, tolerance=1e-4).rule == rule
    (test,) = pickle.loads(pickle.dumps(outcome.result)).tested
    assert (test.status, test.rows, test.pattern) == ("present", is_lake.sum(), 1)

    clean_outcome = next_batch.run_debug(trusted=None, rules=[rule])
    assert get_statuses(clean_outcome) == ["gone"] and not clean_outcome.result.flagged[is_lake].any()
    assert clean_outcome.result.rules == [rule]


def test_each_rule_is_tested_and_other_bugs_are_found(grades):
    given = np.where(grades["shop"] == "lake", swap_grades(grades.true_labels), "bronze")
    rules = [{"where": f"shop = '{shop}'", "set": SWAP_EXPRESSION} for shop in ("mill", "lake", "closed")]
    outcome = grades.run_debug(
        np.isin(grades["shop"], ["lake", "port"]), given, rules=[*rules, {"where": None}]
    )
    assert get_statuses(outcome) == ["gone", "present", "undecided", "undecided"]
    assert get_reasons(outcome) == ["trusted_rows", None, "no_rows", "no_region"]
    assert outcome.result.summary.new_pattern_numbers == [1]
    outcome.assert_corrected()


def test_lossy_rule_detects_its_bug_again(grades, make_orders):
    rule = grades.run_debug(grades["shop"] == "lake", "bronze").assert_single_pattern().rule
    next_batch = make_orders("grade", seed=1)
    next_batch.run_debug(next_batch["shop"] == "lake", "bronze", None, rules=rule).assert_single_pattern()
    assert rule["set"] is None and get_statuses(next_batch.run_debug(trusted=None, rules=rule)) == ["gone"]


def test_bug_needing_verified_rows_is_not_gone(grades):
    rules = [
        {"where": where, "set": None, "bug": "grade follows a crude rule of its own"}
        for where in (LAKE_CONDITION, "TRUE")
    ]
    guessed = np.where(grades["x"] > 0, "gold", "silver")
    assert "gone" not in get_statuses(grades.run_debug(grades["shop"] == "lake", guessed, None, rules=rules))
    assert get_statuses(grades.run_debug(trusted=None, rules=rules)) == ["gone", "undecided"]


def test_region_only_rule_separates_bug_from_benign_difference(weights):
    is_lake, region_only_rule = weights["shop"] == "lake", {"where": LAKE_CONDITION}
    pattern = weights.run_debug(
        is_lake, weights.true_labels * 100, None, rules=region_only_rule
    ).assert_single_pattern(tolerance=0.01)
    assert pattern.rule == {"where": LAKE_CONDITION, "set": '"weight" / 100.0'}
    benign_outcome = weights.run_debug(is_lake, weights.true_labels + 6, None, rules=region_only_rule)
    assert get_statuses(benign_outcome) == ["undecided"] and not benign_outcome.result.patterns
    assert get_statuses(weights.run_debug(rules=region_only_rule)) == ["gone"]


def test_correct_one_of_two_rules_is_present(weights):
    rules = [{"where": "age > 60", "set": f"weight / {factor}"} for factor in (2, 2.20462)]
    wrong, right = (
        weights.run_debug(weights["age"] > 60, weights.true_labels * 2.20462, rules=r)
        for r in (rules[0], rules)
    )
    assert get_statuses(wrong) == ["gone"] and get_statuses(right) == ["gone", "present"]
    wrong.assert_single_pattern(tolerance=1e-4)
    assert len(right.assert_single_pattern(tolerance=1e-4).supporting) > 10


def test_wrong_constant_does_not_hide_bug(weights):
    rule = {"where": LAKE_CONDITION, "set": "weight / 10"}
    outcome = weights.run_debug(weights["shop"] == "lake", weights.true_labels * 100, None, rules=rule)
    patterns = [*outcome.result.patterns, *outcome.result.findings.suspected]
    assert get_statuses(outcome) == ["gone"] and "100 times" in patterns[0].description


def test_whole_table_rule_needs_trusted_rows(weights):
    rule = {"where": "TRUE", "set": "weight / 100"}
    assert get_statuses(weights.run_debug(True, weights.true_labels * 100, None, rules=rule)) == ["undecided"]
    assert get_statuses(weights.run_debug(trusted=weights.sample_verified(20), rules=rule)) == ["gone"]
    outcome = weights.run_debug(True, weights.true_labels * 100, weights.sample_verified(20), rules=rule)
    assert get_statuses(outcome) == ["present"]
    outcome.assert_corrected(tolerance=1e-4)


def test_rule_inverts_rounded_conversion(weights):
    rounded = weights.with_columns(weight=weights.true_labels.round(1))
    rule = {"where": LAKE_CONDITION, "set": "weight / 1.27"}
    outcome = rounded.run_debug(
        rounded["shop"] == "lake", (rounded.true_labels * 1.27).round(1), None, rules=rule
    )
    outcome.assert_single_pattern(min_fraction=0.99, tolerance=0.02)


def test_filtering_on_label_is_not_evidence(weights, grades):
    assert get_statuses(
        weights.run_debug(trusted=None, rules={"where": "weight > 80", "set": "weight - 2"})
    ) != ["present"]
    is_corrupted = weights["age"] % 10 == 0
    weights.run_debug(
        is_corrupted, weights.true_labels * 100, None, rules={"where": "weight > 500", "set": "weight / 100"}
    ).assert_single_pattern(tolerance=1e-4)
    rule = {"where": f"{LAKE_CONDITION} AND grade = 'bronze'", "set": "'gold'"}
    grades.run_debug(
        (grades["shop"] == "lake") & (grades.true_labels == "gold"), "bronze", None, rules=rule
    ).assert_single_pattern()


def test_rule_can_read_ignored_column(weights):
    table = weights.with_columns(net=weights.true_labels)
    rule = {"where": "id < 150", "set": "net"}
    table.run_debug(
        table["id"] < 150, table.true_labels[::-1], rules=rule, ignore="net"
    ).assert_single_pattern(tolerance=1e-4)


def test_rejected_rule_changes_nothing(weights):
    rule = {"where": LAKE_CONDITION, "set": "weight - 6"}
    result = weights.run_debug(weights["shop"] == "lake", weights.true_labels + 6, None, rules=rule).result
    rejected = result.reject(result.patterns[0])
    assert not rejected.patterns and (rejected.tested[0].status, rejected.tested[0].reason) == (
        "gone",
        "rejected",
    )


def test_paper_method_rejects_rules(weights):
    with pytest.raises(duti.DutiError, match="tests no rules"):
        weights.run_debug(method="paper", rules={"where": LAKE_CONDITION})
