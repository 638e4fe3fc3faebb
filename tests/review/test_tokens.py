"""The page for a sentence's token tags, in a browser."""

import polars as pl
from playwright.sync_api import expect

from duti.cli.main import main
from duti.review.fitted_review import FittedReview
from duti.review.session import ReviewSession
from duti.workspace.directory import Workspace

from ..label_types.tokens.sentences import build_sentences
from .browsing import get_row_id, press_keys

TABLE, TRUTH = build_sentences()


def test_spans_are_edited_from_the_keyboard(tmp_path, monkeypatch, serve_session, open_as):
    monkeypatch.chdir(tmp_path)
    TABLE.with_columns(pl.col("tokens").list.eval(pl.element().replace("day", "<b>day"))).write_ndjson(
        "t.jsonl"
    )
    pl.DataFrame({"id": range(40), "tags": TRUTH[:40]}).write_ndjson("gold.jsonl")
    assert (
        main(
            [
                "check",
                "t.jsonl",
                "--label",
                "tags",
                "--tokens",
                "tokens",
                "--id",
                "id",
                "--trusted",
                "gold.jsonl",
            ]
        )
        == 0
    )
    workspace = Workspace.open(tmp_path / "duti-out")
    page = open_as("ana", serve_session(ReviewSession(FittedReview(workspace.run_debug(), workspace.store))))

    # The suspect span is selected at first, and G gives it the suggested type.
    first_row = int(get_row_id(page))
    expect(press_keys(page, "g").locator("#edited .span.changed small")).to_have_text("LOC")
    expect(page.get_by_role("button", name="Keep")).to_be_disabled()
    assert not page.locator("#edited b").count()
    second_row = int(get_row_id(press_keys(page, "Enter")))

    # Clear all tags, then tag the first two tokens as PER.
    tokens = page.locator("#edited .token")
    tokens.last.click()
    tokens.first.click(modifiers=["Shift"])
    press_keys(page, "0", "ArrowLeft", "Shift+ArrowRight", "2", "Enter")

    assert main(["apply", "duti-out", "--out", "fixed.jsonl"]) == 0
    fixed = pl.read_ndjson("fixed.jsonl")["tags"].to_list()
    assert fixed[first_row] == TRUTH[first_row] != TABLE["tags"].to_list()[first_row]
    assert fixed[second_row] == ["B-PER", "I-PER"] + ["O"] * (len(TRUTH[second_row]) - 2)
