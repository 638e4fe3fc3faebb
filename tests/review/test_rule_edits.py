"""Rules that are edited and accepted on the page, through the installed command and a real browser."""

import json

import polars as pl
import pytest
from playwright.sync_api import expect

from duti.cli.main import main

from .browsing import open_review_page, press_keys, wait_until_idle

EDITED_CONDITION = "source = 'vendor_b' AND debt < 25"


def read_conditions(path):
    return [rule["where"] for rule in json.loads(path.read_text())]


def submit_condition(page, where, expected):
    page.locator("#where").fill("")
    page.keyboard.type(where)
    page.keyboard.press("Enter")
    expect(page.locator("#rule-result")).to_contain_text(expected)


def check_next_batch(tmp_path, *flags):
    """Check the table into a new directory, and return the status of each rule of out/rules.json."""
    paths = [tmp_path / "loans.csv", "--out", tmp_path / "next", "--rules", tmp_path / "out/rules.json"]
    assert main(["check", *map(str, [*paths, *flags]), "--label", "decision", "--id", "id"]) == 0
    tests = json.loads((tmp_path / "next/summary.json").read_text())["rules"]
    return {test["rule"]["where"]: test["status"] for test in tests}


def test_last_valid_rule_edit_is_accepted_and_kept_until_undone(
    checked_loans, tmp_path, server_factory, open_page
):
    rules_path = tmp_path / "out/rules.json"
    original = read_conditions(rules_path)
    server, url = server_factory()
    page = open_review_page(open_page, url)
    page.get_by_role("button", name="Edit rule").focus()
    page.keyboard.press("e")
    submit_condition(page, EDITED_CONDITION, "trusted rows support it, and none contradict it")
    expect(page.locator("#rule-dialog :focus")).to_have_count(1)
    submit_condition(page, "sorce = 'web'", "Did you mean 'source'")
    submit_condition(page, "source = 'post'", "selects no labelled row")
    submit_condition(page, "source = 'web'", "is gone")
    expect(page.locator("#rule-hint")).to_contain_text("debt < 25")
    assert read_conditions(rules_path) == original

    expect(press_keys(page, "Escape").locator(".pending-pattern.ready")).to_contain_text(EDITED_CONDITION)
    expect(page.get_by_role("button", name="Edit rule").first).to_be_focused()
    expect(press_keys(page, "a").locator("#last")).to_contain_text("debt < 25")
    assert read_conditions(rules_path) == [EDITED_CONDITION]
    assert main(["apply", str(tmp_path / "out"), "--out", str(tmp_path / "fixed.csv")]) == 0
    is_changed = (
        pl.read_csv(tmp_path / "fixed.csv", separator=";")["decision"] != checked_loans.train["decision"]
    )
    assert (
        is_changed.to_numpy() == checked_loans.is_in_pattern & (checked_loans.train["debt"] < 25).to_numpy()
    )[80:].all()

    server.kill()
    assert main(checked_loans.build_check_arguments(tmp_path)) == 0
    page = open_review_page(open_page, server_factory()[1])
    assert read_conditions(rules_path) == [EDITED_CONDITION]
    assert check_next_batch(tmp_path, "--trusted", tmp_path / "trusted.csv") == {EDITED_CONDITION: "present"}

    press_keys(page, "l").get_by_role("button", name="Undo anyway").click()
    wait_until_idle(page)
    assert read_conditions(rules_path) == original


@pytest.mark.parametrize("is_input", [True, False], ids=["given with --rules", "edited by hand"])
def test_user_rules_file_is_never_overwritten(checked_loans, tmp_path, server_factory, open_page, is_input):
    rules_path, accepted_path = tmp_path / "out/rules.json", tmp_path / "out/rules.accepted.json"
    (found_condition,) = read_conditions(rules_path)
    rules_path.write_text("[]")
    if is_input:
        assert main([*checked_loans.build_check_arguments(tmp_path), "--rules", str(rules_path)]) == 0
    page = press_keys(open_review_page(open_page, server_factory()[1]), "a")
    assert check_next_batch(tmp_path) == {found_condition: "present"}
    press_keys(page, "u")
    assert rules_path.read_text() == "[]" and read_conditions(accepted_path) == []
