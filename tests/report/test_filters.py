import numpy as np
import polars as pl
from playwright.sync_api import expect

from duti.data.table import load_table
from duti.io.options import ReadOptions
from duti.label_types.tags.table import load_tags

from .test_report import open_html, render_html

ROW_COUNT = 40


def test_suspects_are_filtered_by_one_tag(make_findings, open_page):
    frame = pl.DataFrame({"x": np.arange(ROW_COUNT) % 7, "tags": ["a|b", "a", "b|c", "c"] * 10})
    table = load_tags(frame, ["tags"], None, options=ReadOptions())
    suggested = np.full(ROW_COUNT, table.encode_labels(["a|b"])[1][0])
    page = open_html(open_page, render_html(table, make_findings([0, 0.9, 0.9, 0.9] + [0] * 36, suggested)))
    expect(page.locator(".source")).to_contain_text("3 tags")
    page.get_by_label("Tag to add or remove").select_option("b")
    expect(page.locator("#suspects tbody tr:visible .from")).to_have_text(["a", "c"])
    page.get_by_label("Given tag").select_option("c")
    expect(page.locator("#suspects tbody tr:visible .from")).to_have_text(["c"])


def test_reason_is_visible_beside_texts_and_long_labels(make_findings, open_page):
    texts = [f"These are the many words of row {row}. " * 5 for row in range(ROW_COUNT)]
    labels = ["a_long_name_of_the_first_class", "a_long_name_of_the_second_class"] * 20
    table = load_table(pl.DataFrame({"title": texts, "body": texts[::-1], "y": labels}), "y")
    page = open_html(open_page, render_html(table, make_findings([0.9] * ROW_COUNT)))
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.locator("#suspects .card").evaluate("card => card.scrollWidth <= card.clientWidth")
