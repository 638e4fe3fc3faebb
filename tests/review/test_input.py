"""The page in a real browser, with a fake detector: only intended input is stored."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from duti.data.table import load_table
from duti.result import Result
from duti.review.fitted_review import FittedReview
from duti.review.session import ReviewSession
from duti.workspace.decisions.store import DecisionStore

from .browsing import press_keys, wait_until_idle

ROW_COUNT = 20
CLASSES = ["card_arrival", "card_lost", "tax"]
PRICES = ["5.914,63", "12,50", "140.237,00"]
PATTERN_ROWS = np.arange(10, 20)
NAMED_ROLES = {"button", "combobox", "searchbox", "listbox", "option", "dialog", "region", "columnheader"}


@dataclass
class FakeDetector:
    """Ranks rows in order. Suggests `initial_suggestion`, or `later_suggestion` once row 0 is verified."""

    make_findings: object
    initial_suggestion: float
    later_suggestion: float
    suspect_count: int
    suspected: np.ndarray | None

    def compute_findings(self, dataset, rulings):
        suggested = np.full(
            ROW_COUNT, self.later_suggestion if 0 in dataset.trusted.rows else self.initial_suggestion
        )
        is_settled = np.isin(np.arange(ROW_COUNT), dataset.trusted.rows)
        patterns = [(PATTERN_ROWS, ("x",))]
        probability = np.linspace(0.99, 0.6, ROW_COUNT) * (np.arange(ROW_COUNT) < self.suspect_count)
        findings = self.make_findings(probability, suggested, patterns, settled=is_settled)
        if self.suspected is None:
            return findings
        return replace(findings, suspected=(replace(findings.patterns[0], rows=self.suspected),))

    def find_nearest_neighbors(self, row, count):
        return np.arange(5, 10)


@pytest.fixture
def review_factory(tmp_path, make_findings, open_page, serve_session):
    """A function that opens the page on `labels`. `page.read_decisions()` lists stored kinds and labels."""

    def open_review(
        labels,
        initial_suggestion=2,
        later_suggestion=2,
        text_column_count=0,
        suspect_count=ROW_COUNT,
        suspected=None,
        verified_count=3,
    ):
        columns = {
            "id": range(ROW_COUNT),
            "x": np.arange(ROW_COUNT) * 7 % 11,
            "y": np.resize(labels, ROW_COUNT),
        }
        for number in range(text_column_count):
            columns[f"text {number}"] = [
                f"Some words on row {row}. " * 10 ** (3 * (number == 0)) for row in range(ROW_COUNT)
            ]
        pl.DataFrame(columns).write_csv(tmp_path / "t.csv", separator=";")
        table = load_table(tmp_path / "t.csv", "y", id="id", task="regression" if labels is PRICES else None)
        table = table.with_verified_labels(
            PATTERN_ROWS[:verified_count], table.dataset.given[PATTERN_ROWS[:verified_count]]
        )
        store = DecisionStore(tmp_path / "verdicts.sqlite", "y")
        store.undo_skips()
        detector = FakeDetector(make_findings, initial_suggestion, later_suggestion, suspect_count, suspected)
        fitted_review = FittedReview(Result(table, detector), store)
        page = open_page()
        page.goto(serve_session(ReviewSession(fitted_review)))
        page.read_decisions = lambda: [
            (decision.kind, *set(decision.labels)) for decision in store.read(store.list_active_ids())
        ]
        return wait_until_idle(page)

    return open_review


def intercept_request(page, path):
    """Intercept the next request to `path`. Return a function that waits for it and returns its route."""
    routes = []
    page.route(re.compile(f"/{path}"), lambda route: routes.append(route), times=1)

    def wait_for_route():
        for _ in range(1000):
            if not routes:
                page.wait_for_timeout(10)
        return routes[0]

    return wait_for_route


def test_numeric_labels_use_column_format(review_factory):
    page = review_factory(PRICES, initial_suggestion=1402.3712, later_suggestion=1402.3712)
    expect(page.locator("#question h2")).to_contain_text(re.compile(r"5\.914,63.*1\.402,37\s", re.DOTALL))
    press_keys(page, "t", "o").keyboard.type("1.4")
    expect(press_keys(page, "Enter").locator(".dialog-error")).to_contain_text("like 1.234,50")
    page.keyboard.type("02")
    expect(page.locator("#input-status")).to_have_text("Saves 1.402,00 (1402)")
    expect(press_keys(page, "Enter").locator("#last")).to_contain_text("changed to 1.402,00")
    assert page.read_decisions() == [("verdict", 1402.37), ("verdict", 1402.0)]


def test_double_click_records_one_verdict(review_factory):
    page = review_factory(CLASSES)
    page.get_by_role("button", name="Keep").hover()
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count), page.mouse.up(click_count=click_count)
        wait_until_idle(page)
    assert press_keys(page, "Space", "Enter").read_decisions() == [("verdict", "card_arrival")]


def test_held_key_acts_once(review_factory):
    page = review_factory(CLASSES)
    page.get_by_role("button", name="Keep").focus()
    for key in ("Enter", "t", "o"):
        for _ in range(3):
            page.keyboard.down(key)
            wait_until_idle(page)
        page.keyboard.up(key)
    assert page.read_decisions() == [("verdict", "card_arrival"), ("verdict", "tax")]
    expect(page.locator("#label-input")).to_have_value("")


def test_label_typed_during_undo_applies_to_reopened_row(review_factory):
    page = press_keys(review_factory(CLASSES), "k")
    wait_for_route = intercept_request(page, "undo")
    page.keyboard.type("uota")
    wait_for_route().continue_()
    wait_until_idle(page).keyboard.type("x")
    assert press_keys(page, "Enter").read_decisions() == [("verdict", "tax")]

    wait_for_route = intercept_request(page, "undo")
    page.keyboard.type("uocard lost\n")
    wait_for_route().continue_()
    expect(page.locator("#last")).to_contain_text("id 0: changed to card_lost")
    assert page.read_decisions() == [("verdict", "card_lost")]


def test_typing_outside_dialog_triggers_no_shortcut(review_factory):
    page = review_factory(CLASSES)
    expect(page.locator(".pending-pattern.ready")).to_be_visible()
    page.keyboard.type("cart")
    assert wait_until_idle(page).read_decisions() == []
    expect(page.locator("#error")).to_contain_text("Press O")


def test_suggestion_updates_and_stale_suggestion_is_rejected(review_factory):
    page = review_factory(CLASSES, initial_suggestion=2, later_suggestion=0)
    assert press_keys(page, "k").inner_text("#question .suggested") == "card_arrival"

    press_keys(page, "u")
    wait_for_route = intercept_request(page, "progress")
    page.keyboard.press("k")
    expect(page.locator("article")).to_have_attribute("data-id", "1")
    expect(page.locator("#question .suggested")).to_have_text("tax")
    progress_response = wait_for_route().fetch()
    page.keyboard.press("t")
    expect(page.locator("#error")).to_contain_text("suggestion has changed")
    wait_for_route().fulfill(response=progress_response)
    assert press_keys(wait_until_idle(page), "t").read_decisions() == [("verdict", "card_arrival")] * 2


def test_dialog_preselects_no_class_and_matches_equivalent_names(review_factory):
    page = press_keys(review_factory(CLASSES), "o", "Enter")
    assert page.read_decisions() == []
    page.keyboard.type("Card lost")
    expect(page.get_by_role("option")).to_have_text(["card_lost"])
    press_keys(page, "Enter", "o", "ArrowDown", "Enter")
    assert page.read_decisions() == [("verdict", "card_lost"), ("verdict", "card_arrival")]


def test_table_edit_stops_review_and_conflict_comes_first_next_time(review_factory, tmp_path):
    page = press_keys(review_factory(CLASSES), "s", "k")
    with (tmp_path / "t.csv").open("a") as file:
        file.write("99;1;tax\n")
    expect(press_keys(page, "k").locator("#error")).to_contain_text("t.csv has changed")
    assert page.read_decisions() == [("skip", None), ("verdict", "card_lost")]

    page = review_factory(["card_arrival", "tax", "card_lost"])
    expect(page.locator("#question")).to_contain_text("id 1 (verdict: card_lost; t.csv: tax)")
    expect(press_keys(page, "k").locator("article")).to_have_attribute("data-id", "0")


def test_stop_advice_waits_for_skipped_flagged_rows(review_factory):
    page = press_keys(review_factory(CLASSES, suspect_count=3), "s", "s", "k")
    expect(page.locator("#advice")).to_contain_text("You skipped 2 flagged rows")
    expect(press_keys(page, "b").locator("article")).to_have_attribute("data-id", "0")
    expect(press_keys(page, "k", "k").locator("#advice")).to_contain_text("You can stop")


def test_stop_advice_removes_notice_on_few_trusted_rows(review_factory, monkeypatch):
    compute_findings = FakeDetector.compute_findings

    def compute_with_threshold(detector, dataset, *arguments):
        findings = compute_findings(detector, dataset, *arguments)
        return replace(findings, has_few_trusted=len(dataset.trusted.rows) < 4, verify_next=np.arange(2))

    monkeypatch.setattr(FakeDetector, "compute_findings", compute_with_threshold)
    page = review_factory(CLASSES, suspect_count=0)
    expect(page.locator("article").get_by_text("Too few rows are trusted yet")).to_be_visible()
    expect(press_keys(page, "k").locator("#advice")).to_contain_text("You can stop here")
    expect(page.locator("article").get_by_text("Too few rows are trusted yet")).to_be_hidden()


def test_long_class_names_are_reachable_and_distinct(review_factory):
    names = [
        f"a class with a long name that ends in {number:02}, like all the others" for number in range(18)
    ]
    page = review_factory(names)
    page.set_viewport_size({"width": 360, "height": 640})
    expect(press_keys(page, "o").get_by_role("option")).to_have_text(names)
    press_keys(page, *["ArrowDown"] * 18)
    expect(page.get_by_role("option").last).to_be_in_viewport()
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
    assert press_keys(page, "Enter").read_decisions() == [("verdict", names[-1])]
    assert len(set(review_factory(names[9:]).locator(".numbered bdi").all_inner_texts())) == 9


def test_text_columns_are_shown_or_listed_with_scroll_hint(review_factory):
    page = review_factory(CLASSES, text_column_count=21)
    expect(page.get_by_role("region", name="text 19")).to_contain_text("row 0")
    expect(page.locator("article")).to_contain_text("Not shown: column 'text 20'")
    expect(page.locator(".scroll-hint:visible")).to_have_count(1)
    page.get_by_role("region", name="text 0").evaluate("text => text.scrollTop = text.scrollHeight")
    expect(page.locator(".scroll-hint:visible")).to_have_count(0)


def test_changing_earlier_decision_keeps_later_ones(review_factory):
    page = press_keys(review_factory(CLASSES), "k", "a", "k", "k", "l")
    page.keyboard.type("id 0")
    expect(page.locator("#decisions li")).to_have_count(1)
    page.get_by_role("button", name="Change").click()
    expect(page.locator("#question")).to_contain_text("id 0: kept card_arrival")
    press_keys(wait_until_idle(page), "2", "l").locator("#decisions").get_by_role(
        "button", name="Undo"
    ).click()
    expect(press_keys(wait_until_idle(page), "l").locator("#decisions li span[id]")).to_have_text(
        ["id 0: changed to card_lost", "id 2: kept tax", "id 1: kept card_lost"]
    )


def test_excluded_row_can_be_relabeled(review_factory):
    page = press_keys(review_factory(CLASSES), "x")
    expect(page.locator("#headline")).to_contain_text("of 19 labels")
    press_keys(page, "l").get_by_role("button", name="Change").click()
    expect(page.locator("#question")).to_contain_text(re.compile("card_arrival.*does not belong", re.S))
    expect(press_keys(wait_until_idle(page), "k").locator("#headline")).to_contain_text("of 20 labels")
    assert page.read_decisions() == [("exclude", None), ("verdict", "card_arrival")]


def test_neighbors_start_with_supporting_row_and_omit_unlabeled_rows(review_factory):
    page = review_factory(["a", "b", "c", "a", "a", "", "a", "a", "a", "c"], suspect_count=1)
    expect(page.locator(".comparison thead bdi")).to_have_text(["9", "6", "7"])
    expect(page.locator("#neighbor-counts")).to_contain_text(
        "4 nearest neighbors: 1 with the suggested label, 3 with the given"
    )


def test_neighbor_cells_align_in_table_with_text_column(review_factory):
    page = review_factory(CLASSES, text_column_count=1)
    ids = page.locator(".comparison thead bdi").all_inner_texts()
    cells = page.locator(".comparison tbody tr").last.locator("th, td")
    expect(cells).to_have_text([re.compile("^x"), "0", *(str(int(id) * 7 % 11) for id in ids)])


def test_button_opens_row_of_suspected_pattern(review_factory):
    page = review_factory(CLASSES, suspected=np.array([10, 7, 8]))  # the first is verified already
    for id in ("7", "8"):
        page.get_by_role("button", name="Check one of its rows").click()
        expect(wait_until_idle(page).locator("article")).to_have_attribute("data-id", id)
        press_keys(page, "k")
    expect(page.get_by_role("button", name="Check one of its rows")).to_have_count(0)


def test_key_and_button_open_rows_required_for_ruling(review_factory):
    page = review_factory(CLASSES, verified_count=1)
    expect(page.locator(".pending-pattern")).to_contain_text("Check 2 more of its rows")
    expect(press_keys(page, "c").locator("article")).to_have_attribute("data-id", "11")
    press_keys(page, "s")
    for id in ("12", "13"):
        page.get_by_role("button", name="Check a row").click()
        expect(wait_until_idle(page).locator("article")).to_have_attribute("data-id", id)
        press_keys(page, "k")
    assert press_keys(page, "a").read_decisions()[-1][0] == "accept"


def test_new_class_requires_explicit_selection(review_factory):
    page = press_keys(review_factory(CLASSES), "o")
    page.keyboard.type("unsure")
    assert press_keys(page, "Enter", "Enter").read_decisions() == []
    page.get_by_role("option", name="New class: unsure").click()
    press_keys(wait_until_idle(page), "o").keyboard.type("(wrong)")
    assert press_keys(page, "Enter").read_decisions() == [("verdict", "unsure"), ("verdict", None)]

    press_keys(page, "u", "u", "o").keyboard.type("unsure")
    assert press_keys(page, "Enter").read_decisions() == []
    assert press_keys(page, "ArrowDown", "Enter").read_decisions() == [("verdict", "unsure")]


def test_controls_have_accessible_names_and_new_rows_are_announced(review_factory):
    page = press_keys(review_factory(CLASSES, text_column_count=1), "k")
    expect(page.locator("#announcer")).to_contain_text(
        re.compile("Id 1.*Given.*card_lost.*Suggested.*tax", re.S)
    )
    cdp_session, seen_roles = page.context.new_cdp_session(page), set()
    for keys in ([], ["o"], ["Escape", "l"]):
        press_keys(page, *keys)
        for node in cdp_session.send("Accessibility.getFullAXTree")["nodes"]:
            if not node["ignored"] and (role := node["role"]["value"]) in NAMED_ROLES:
                assert node["name"]["value"].strip(), role
                seen_roles.add(role)
    assert seen_roles == NAMED_ROLES
    press_keys(page, "Escape")
    expect(page.get_by_role("button", name="Accept all", exact=True)).to_have_accessible_description(
        "Bug in x."
    )
    expect(page.get_by_role("group", name="Your verdict").get_by_role("button", name="Keep")).to_be_visible()
