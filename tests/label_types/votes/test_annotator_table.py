import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import duti

ITEM_COUNT, GOOD_ANNOTATOR_COUNT = 150, 6


def debug_votes(labels_by_annotator, gold):
    """Return the result for each annotator's labels, which are for the first items."""
    frames = [
        pl.DataFrame({"item": range(len(labels)), "label": labels}).with_columns(who=pl.lit(name))
        for name, labels in labels_by_annotator.items()
    ]
    return duti.debug(
        pl.concat(frames), "label", pl.DataFrame({"item": [0], "label": gold}), id="item", annotator="who"
    )


def get_poor_remarks(result):
    return {row.name: row.remark for row in result.extra_tables[1].intervals if row.is_alarming}


@pytest.fixture(scope="module")
def class_result():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=ITEM_COUNT)
    noisy_copies = np.where(
        rng.random((GOOD_ANNOTATOR_COUNT, ITEM_COUNT)) < 0.9,
        truth,
        rng.integers(3, size=(GOOD_ANNOTATOR_COUNT, ITEM_COUNT)),
    )
    codes = {f"good {index}": labels for index, labels in enumerate(noisy_copies)} | {
        "constant": np.zeros_like(truth),
        "guesser": rng.integers(3, size=ITEM_COUNT),
        "<b>confuser": np.where(truth == 1, 2, truth),
        "contrarian": (truth + rng.integers(1, 3, ITEM_COUNT)) % 3,
        "one vote": (truth[:1] + 1) % 3,
    }
    names = np.array(["a", "b", "c"])
    return debug_votes({name: names[labels] for name, labels in codes.items()}, gold=names[truth[:1]])


def test_poor_annotators_are_named_with_their_kind_of_error(class_result):
    expected = {
        "constant": "Votes 'a' on 100%",
        "guesser": "No better than guessing",
        "<b>confuser": "Votes 'c' for 'b'",
        "contrarian": "Worse than guessing",
    }
    remarks = get_poor_remarks(class_result)
    assert remarks.keys() == expected.keys()
    assert all(remarks[name].startswith(text) for name, text in expected.items())
    assert "one vote" not in [row.name for row in class_result.extra_tables[1].intervals]


def test_numeric_bias_is_told_from_noise():
    rng = np.random.default_rng(0)
    truth = rng.normal(50, 10, ITEM_COUNT).round()
    labels = {f"good {index}": truth + rng.normal(0, 1, ITEM_COUNT) for index in range(GOOD_ANNOTATOR_COUNT)}
    labels |= {"biased": truth + rng.normal(9, 1, ITEM_COUNT), "noisy": truth + rng.normal(0, 15, ITEM_COUNT)}
    remarks = get_poor_remarks(
        debug_votes({name: votes.round(1) for name, votes in labels.items()}, gold=truth[:1])
    )
    assert remarks.keys() == {"biased", "noisy"}
    assert "too high" in remarks["biased"] and "both directions" in remarks["noisy"]


def test_report_starts_with_the_annotators_and_shows_who_voted(class_result, open_page):
    page = open_page()
    page.set_content(class_result.to_html())
    expect(page.locator(".source")).to_contain_text("1 trusted item")
    expect(page.locator("header + section .interval")).to_have_count(8)
    expect(page.locator(".alarming th").last).to_have_text("<b>confuser")
    page.get_by_label("Who", exact=True).select_option("guesser")
    assert set(page.locator("#suspects tr:visible [data-column=who]").all_inner_texts()) == {"guesser"}
