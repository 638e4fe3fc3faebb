"""The page for an item's votes and for a row's tags, through the installed command."""

import json

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from duti.cli.main import main
from duti.review.fitted_review import FittedReview
from duti.review.session import ReviewSession
from duti.workspace.directory import Workspace

from .browsing import get_row_id, open_review_page, press_keys, wait_until_idle

GENRES, ITEM_COUNT = np.array(["blues", "folk", "jazz"]), 90
TAGS, ROW_COUNT = ["billing", "login", "<b>urgent"], 300


def run_command(tmp_path, command, *flags):
    assert main([command, *([str(tmp_path / "out")] * (command == "apply")), *map(str, flags)]) == 0


def apply_and_read(tmp_path):
    run_command(tmp_path, "apply", "--out", tmp_path / "fixed.csv")
    return pl.read_csv(tmp_path / "fixed.csv")


def create_session(tmp_path):
    workspace = Workspace.open(tmp_path / "out")
    return ReviewSession(FittedReview(workspace.run_debug(), workspace.store))


def read_audit_summary(tmp_path):
    return json.loads((tmp_path / "out" / "summary.json").read_text())["audit"]


@pytest.fixture
def genres(tmp_path):
    """The true labels, after `duti check` has run on four annotators' votes."""
    rng = np.random.default_rng(0)
    true_labels, item = rng.integers(3, size=ITEM_COUNT), np.repeat(np.arange(ITEM_COUNT), 4)
    class_offsets = (rng.random(len(item)) < np.tile([0.1, 0.2, 0.3, 0.5], ITEM_COUNT)) * rng.integers(
        1, 3, len(item)
    )
    text = [f"A recording with the number {number} and some more words on it. " * 5 for number in item]
    annotators, genre = (
        ["ann", "bo", "cy", "<i>di"] * ITEM_COUNT,
        GENRES[(true_labels[item] + class_offsets) % 3],
    )
    pl.DataFrame({"item": item, "who": annotators, "about": text, "genre": genre}).write_csv(
        tmp_path / "t.csv"
    )
    flags = ["--label", "genre", "--id", "item", "--annotator", "who", "--out", tmp_path / "out"]
    run_command(tmp_path, "check", tmp_path / "t.csv", *flags)
    return GENRES[true_labels].tolist()


@pytest.fixture
def tags(tmp_path):
    """The true tags, after `duti check` has run on a table whose first tag is wrong in every tenth row."""
    values = (
        np.random.default_rng(0).choice([-1, 1], (ROW_COUNT, 3))
        + np.linspace(0, 0.5, ROW_COUNT)[:, None] ** 2
    )
    true_labels = values > 0
    given = true_labels ^ np.outer(np.arange(ROW_COUNT) % 10 == 7, [1, 0, 0]).astype(bool)
    columns = dict(zip("abc", values.T, strict=True)) | dict(zip(TAGS, given.T.astype(int), strict=True))
    pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
    pl.DataFrame(true_labels[:100].astype(int), TAGS).with_row_index("row_id").write_csv(tmp_path / "ok.csv")
    flags = ["--tags", *TAGS, "--trusted", tmp_path / "ok.csv", "--out", tmp_path / "out"]
    run_command(tmp_path, "check", tmp_path / "t.csv", *flags)
    return true_labels


def test_item_is_reviewed_with_its_votes(genres, tmp_path, server_factory, open_page):
    server, url = server_factory()
    page = open_review_page(open_page, url)
    expect(page.locator(".votes tbody th")).to_have_count(4)
    expect(page.locator(".votes tbody tr").last).to_contain_text("<i>di")
    expect(page.locator(".long .text")).to_contain_text(f"number {get_row_id(page)} ")
    items = [
        get_row_id(page),
        get_row_id(press_keys(page, "1")),
        get_row_id(press_keys(page, "x")),
        get_row_id(press_keys(page, "t")),
    ]
    assert len(set(items)) == 4 and get_row_id(press_keys(page, "u")) == items[2]
    server.kill()

    page = press_keys(open_review_page(open_page, server_factory()[1]), "l")
    expect(page.locator("#decisions li span[id]")).to_have_text(
        [f"id {items[1]}: does not belong", f"id {items[0]}: judged blues"]
    )
    page.get_by_role("button", name="Change").last.click()
    expect(page.locator("#question")).to_contain_text("You have decided this item")
    press_keys(page, "3")
    consensus = {
        item: rest for item, *rest in apply_and_read(tmp_path)["item", "genre", "probability"].rows()
    }
    assert consensus[int(items[0])] == ["jazz", 1] and set(range(ITEM_COUNT)) - consensus.keys() == {
        int(items[1])
    }


def test_item_audit_hides_findings(genres, tmp_path, server_factory, open_page):
    page, answered_items = open_review_page(open_page, server_factory("--audit", "10")[1]), []
    for _ in range(10):
        assert "%" not in page.locator("article").inner_text()
        answered_items.append(int(get_row_id(page)))
        press_keys(page, str(GENRES.tolist().index(genres[answered_items[-1]]) + 1))
    expect(page.locator(".finished")).to_contain_text("The consensus is wrong for")
    assert read_audit_summary(tmp_path)["rows"] == 10
    assert apply_and_read(tmp_path)["genre"][answered_items].to_list() == [
        genres[item] for item in answered_items
    ]


def get_tag_states(page):
    return [toggle.get_attribute("aria-pressed") == "true" for toggle in page.locator("[data-tag]").all()]


def test_tags_are_toggled_and_saved(tags, tmp_path, server_factory, open_page):
    server, url = server_factory()
    page = open_review_page(open_page, url)
    row, given = int(get_row_id(page)), get_tag_states(page)
    expect(page.locator("[data-tag]").first).to_contain_text("remove?" if given[0] else "add?")
    press_keys(press_keys(page, "1"), "o")
    page.keyboard.type("urg")
    press_keys(page, "Enter")
    selected = [not given[0], given[1], not given[2]]
    assert get_tag_states(page) == selected and int(get_row_id(press_keys(page, "k"))) == row
    assert int(get_row_id(press_keys(page, "Enter"))) != row
    server.kill()
    assert list(apply_and_read(tmp_path)[TAGS].row(row)) == selected

    page = press_keys(open_review_page(open_page, server_factory()[1]), "l")
    page.get_by_role("button", name="Undo anyway").click()
    wait_until_idle(page)
    assert (int(get_row_id(page)), get_tag_states(page)) == (row, given)
    press_keys(page, "t")
    assert list(apply_and_read(tmp_path)[TAGS].row(row)) == tags[row].tolist()


def test_tag_audit_hides_suggestions(tags, tmp_path, server_factory, open_page):
    page, wrong_rows = open_review_page(open_page, server_factory("--audit", "10")[1]), []
    for _ in range(10):
        expect(page.locator("[data-tag] .label")).to_have_count(0)
        if get_tag_states(page) != tags[row := int(get_row_id(page))].tolist():
            wrong_rows.append(row)
            press_keys(page, "1")
        press_keys(page, "Enter")
    expect(page.locator(".finished")).to_contain_text("Missing tags:")
    assert wrong_rows and read_audit_summary(tmp_path)["before"]["low"] >= len(wrong_rows)
    assert (apply_and_read(tmp_path)[TAGS].to_numpy()[wrong_rows] == tags[wrong_rows]).all()


def test_two_reviewers_dispute_an_item(genres, tmp_path, serve_session, open_as):
    url = serve_session(create_session(tmp_path), overlap=1)
    ana = open_as("ana", url)
    item, card_text = get_row_id(ana), ana.locator("article").inner_text()
    press_keys(ana, "1")
    ben = open_as("ben", url)
    assert ben.locator("article").inner_text() == card_text
    expect(press_keys(ben, "2").locator(".opinion")).to_contain_text(["judged blues", "judged folk"])
    assert apply_and_read(tmp_path)["probability"][int(item)] < 1
    assert get_row_id(press_keys(ben, "3")) == get_row_id(ana) != item
    assert apply_and_read(tmp_path)["genre", "probability"].row(int(item)) == ("jazz", 1)


def test_vote_list_shows_only_whole_rows(genres, tmp_path, serve_session, open_as):
    page = open_as(None, serve_session(create_session(tmp_path)))
    expect(page.locator("#more-votes")).to_be_hidden()
    page.set_viewport_size({"width": 1280, "height": 560})
    expect(page.locator("#more-votes")).to_contain_text("1 more of the 4 votes")
    list_box, row_box = (page.locator(name).bounding_box() for name in (".votes", ".votes tbody tr >> nth=3"))
    assert list_box["y"] + list_box["height"] == pytest.approx(row_box["y"], abs=1)


def test_two_reviewers_dispute_a_new_tag(tmp_path, serve_session, open_as):
    values = np.random.default_rng(0).normal(size=(120, 2))
    cells = ["|".join(["red"] * int(x > 0) + ["round"] * int(y > 0)) for x, y in values]
    pl.DataFrame({"x": values[:, 0], "y": values[:, 1], "tags": cells}).write_csv(tmp_path / "t.csv")
    run_command(tmp_path, "check", tmp_path / "t.csv", "--tags", "tags", "--out", tmp_path / "out")
    url = serve_session(create_session(tmp_path), overlap=1)
    ana, ben = open_as("ana", url), open_as("ben", url)
    row, given = int(get_row_id(ana)), get_tag_states(ana)
    press_keys(ana, "o").keyboard.type("<i>ripe")
    expect(press_keys(ana, "Enter").locator(".dialog-error")).to_contain_text("no such tag")
    assert get_tag_states(press_keys(ana, "ArrowDown", "Enter")) == [*given, True]
    assert get_tag_states(press_keys(ana, "Enter"))[2:] == [False]
    assert apply_and_read(tmp_path)["tags"][row] == f"{cells[row]}|<i>ripe".lstrip("|")

    ben.locator("[data-tag]").first.focus()
    assert get_tag_states(press_keys(ben, " ")) == [not given[0], given[1]]
    expect(press_keys(ben, "Enter").locator(".opinion")).to_contain_text(["<i>ripe", "ben"])
    assert (apply_and_read(tmp_path)["tags"][row] or "") == cells[row]
    ben.get_by_role("button", name="Take this").first.click()
    expect(wait_until_idle(ben).locator("#last")).to_contain_text("<i>ripe")
    run_command(tmp_path, "check", tmp_path / "t.csv", "--tags", "tags", "--out", tmp_path / "out")
    assert apply_and_read(tmp_path)["tags"][row].endswith("<i>ripe")
