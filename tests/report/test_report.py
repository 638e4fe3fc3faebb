import re
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pypdfium2
import pytest
from PIL import Image
from playwright.sync_api import expect

from duti.data.table import load_table
from duti.report.axes import build_numeric_axis
from duti.report.contents import MAX_SUSPECT_ROWS, build_report_contents
from duti.report.plots import build_pattern_plot
from duti.report.render import render_report
from duti.report.summary import Summary

MARKUP = "</script></svg><img src=x onerror=alert(1)>\"'{{ 7 * 7 }}"


def build_contents(table, findings):
    return build_report_contents(
        table, findings, Summary.from_findings(table.dataset, findings), table.dataset.notes
    )


def render_html(table, findings):
    return render_report(build_contents(table, findings))


def open_html(tabs, html):
    page = tabs()
    page.set_content(html)
    return page


def test_report_shows_summary_and_sorts_and_filters_suspects(loans, loans_result, open_page, tmp_path):
    loans_result.to_html(tmp_path / "report.html")
    page, requests = open_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert requests == [page.url]
    expect(page.locator("h1")).to_have_text(
        f"About {loans_result.wrong.expected:.0f} of 500 labels are wrong"
    )
    expect(page.locator("#pattern-1 h3")).to_have_text(loans_result.patterns[0].description)

    def read_column(number):
        return page.locator(f"#suspects tbody tr:visible td:nth-child({number})").all_inner_texts()

    page.get_by_role("button", name="Rank").click()
    assert read_column(1) == sorted(read_column(1), key=int, reverse=True)
    page.get_by_label("Cause", exact=True).select_option("1")
    assert set(read_column(2)) == set(loans.train["id"][loans_result.patterns[0].rows])
    expected_id = read_column(2)[3]
    page.get_by_role("searchbox").fill(expected_id.lower())
    assert read_column(2) == [expected_id]


def test_report_fits_phone_and_supports_dark_mode(loans_result, open_page):
    page = open_html(open_page, loans_result.to_html())
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    light_color = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light_color)


def test_report_works_in_notebook(loans_result, open_page):
    frame = open_html(open_page, loans_result._repr_html_()).frame_locator("iframe")
    frame.locator(".causes a").first.click()
    expect(frame.locator("#pattern-1")).to_be_in_viewport()
    expect(frame.locator("output")).to_contain_text("shown")


def test_user_text_is_escaped(make_findings, open_page):
    frame = pl.DataFrame({"id": [f"{MARKUP}{n}" for n in range(40)], MARKUP: [MARKUP, "b"] * 20})
    table = load_table(
        frame.with_columns(y=pl.Series([MARKUP, "b\u202e", "b\u202e", MARKUP] * 10)), "y", id="id"
    )
    findings = make_findings([0.9] * 40, 1 - table.dataset.given, [(np.arange(0, 40, 2), (MARKUP,))])
    page = open_html(open_page, render_html(table, replace(findings, reasons=(MARKUP,))))
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    expect(page.locator("#pattern-1 h3")).to_have_text(f"Bug in {MARKUP}.")
    assert "\u202e" not in page.content()


def test_clean_table_reports_detection_limit(loans_result, make_findings):
    page = render_html(loans_result.table, make_findings([2**-8] * 500))
    assert "Nothing found in 500 labels" in page
    assert "90% interval: 0 to 4" in page and "less than 2% of the table" in page


def test_images_are_embedded_and_unreadable_image_shows_path(make_findings, tmp_path):
    for row in range(30):
        Image.new("L", (300, 300), row).save(tmp_path / f"{row}.png")
    (tmp_path / "0.png").write_text("not an image")
    frame = pl.DataFrame(
        {"file": [f"{row}.png" for row in range(30)], "x": np.arange(30) % 7, "y": ["a", "b"] * 15}
    )
    frame.write_csv(tmp_path / "t.csv")
    page = render_html(load_table(tmp_path / "t.csv", "y"), make_findings([0.9] * 3 + [0] * 27))
    galleries, suspects = page.split('<section id="suspects">')
    assert galleries.count('src="data:image/webp') == suspects.count('src="data:image/webp') == 2
    assert "<bdi>0.png</bdi>" in suspects


def test_incompressible_images_stay_within_size_limit(make_findings, tmp_path):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(tmp_path / "noise.png")
    frame = pl.DataFrame({"x": rng.normal(size=400), "y": ["a", "b"] * 200})
    frame = frame.with_columns(
        **dict.fromkeys(["front", "back", "side"], pl.lit(str(tmp_path / "noise.png")))
    )
    patterns = [(part, ("x",)) for part in np.array_split(np.arange(400), 25)]
    table, findings = load_table(frame, "y", images=tmp_path), make_findings([0.9] * 400, patterns=patterns)
    patterns_with_evidence = (
        replace(pattern, supporting=np.arange(20), opposing=np.arange(20, 40))
        for pattern in findings.patterns
    )
    page = render_html(
        table.with_verified_labels(np.arange(40), np.zeros(40)),
        replace(findings, patterns=tuple(patterns_with_evidence)),
    )
    assert page.count("<img") > 2 * MAX_SUSPECT_ROWS and len(page.encode()) < 5_000_000


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "words"), [(200_000, 3, 2_000, 0), (400, 1_000, 2, 2_000)]
)
def test_report_size_is_independent_of_table_size(make_findings, rows, columns, classes, words):
    rng = np.random.default_rng(0)
    frame = pl.from_numpy(rng.normal(size=(rows, columns)))
    frame = frame.with_columns(y=pl.Series(rng.integers(classes, size=rows)).cast(str) + "th")
    if words:
        frame = frame.with_columns(text=pl.Series([f"{row} " + "<a> b " * words for row in range(rows)]))
    patterns = [(part, ("column_0", "column_1")) for part in np.array_split(np.arange(rows // 2), 40)]
    findings = make_findings(rng.uniform(0.4, 1, rows), rng.integers(classes, size=rows), patterns)
    page = render_html(load_table(frame, "y"), findings)
    assert len(page.encode()) < 2_500_000
    assert page.count('<td class="reason"') == MAX_SUSPECT_ROWS


def test_suspects_include_rows_outside_large_pattern(make_findings):
    table = load_table(pl.DataFrame({"x": np.arange(1000) % 17, "y": ["a", "b"] * 500}), "y")
    findings = make_findings(np.linspace(1, 0.6, 1000), patterns=[(np.arange(990), ("x",))])
    assert [row.rank for row in build_contents(table, findings).suspects[-10:]] == list(range(991, 1001))


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "columns", [("number",), ("day",), ("kind",), ("incomplete",), ("text",), ("kind", "number"), ()], ids=str
)
def test_region_boxes_contain_pattern_rows_and_few_others(make_findings, task, columns):
    rng, row_count = np.random.default_rng(0), 400
    indices = np.arange(row_count)
    in_region = indices < 80
    frame = pl.DataFrame(
        {
            "number": np.exp(indices / 30),
            "day": [date(2020, 1, 1) + timedelta(int(days)) for days in 3 * indices + indices % 2],
            "kind": [f"kind {number // 40}" for number in indices],
            "incomplete": np.where(in_region, np.nan, rng.normal(size=row_count)),
            "text": [f"a few plain words about row {number}" for number in indices],
            "y": rng.integers(3, size=row_count),
        }
    )
    dataset = load_table(frame, "y", task=task).dataset
    findings = make_findings(in_region, (dataset.given + 1) % 3, [(indices[in_region], columns)])
    plot = build_pattern_plot(dataset, findings, findings.patterns[0])

    def count_points_in_boxes(style):
        groups = [series for series in plot.panels["As given"] if series.style == style]
        x, y = np.concatenate([[series.x, series.y] for series in groups], axis=1)
        boxes = [(x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1) for (x0, x1), (y0, y1) in plot.region_boxes]
        return np.any(boxes, axis=0).sum()

    assert count_points_in_boxes("solid") == 80 and count_points_in_boxes("faint") < 10
    assert len(plot.x_axis.ticks) >= 2
    assert not re.search(r"\bnan\b", render_html(load_table(frame, "y", task=task), findings))


@pytest.mark.parametrize(
    ("cell", "options", "is_embedded"),
    [
        ("own.png", {}, True),
        ("{root}/data/own.png", {}, True),
        ("own.png", {"ignore": ["file"]}, False),
        ("private.png", {}, False),
        ("../home/private.png", {}, False),
        ("{root}/home/private.png", {}, False),
        ("link.png", {}, False),
        ("private.png", {"images": "../home"}, True),
        ("link.png", {"images": "../home"}, True),
    ],
)
def test_only_images_in_allowed_directories_are_embedded(
    make_findings, tmp_path, monkeypatch, cell, options, is_embedded
):
    for path in (tmp_path / "data/own.png", tmp_path / "home/private.png"):
        path.parent.mkdir()
        Image.new("L", (9, 9)).save(path)
    (tmp_path / "data/link.png").symlink_to(path)
    monkeypatch.chdir(tmp_path / "home")
    frame = pl.DataFrame({"file": cell.format(root=tmp_path), "x": np.arange(30) % 7, "y": ["a", "b"] * 15})
    frame.write_csv("../data/t.csv")
    page = render_html(load_table("../data/t.csv", "y", **options), make_findings([0.9] * 30))
    assert ("data:image/webp" in page) == is_embedded
    assert "ignore" not in options or cell not in page


def read_suspect_cells(page, css_class):
    return page.locator(f"#suspects tbody tr:visible td.{css_class}").all_inner_texts()


@pytest.fixture
def large_report(make_findings):
    """The report on 400 flagged rows, in three classes whose names differ only in the middle."""
    indices = np.arange(400)
    frame = pl.DataFrame(
        {
            "id": 399 - indices,
            "weight": [
                f"{number * 37 % 2000 / 8:.3f}".rstrip("0").rstrip(".").replace(".", ",")
                for number in indices
            ],
            **{f"column {number}": (indices * (number + 3)) % 83 for number in range(5)},
            "y": [f"{'a long name ' * 6}{number % 3}{' that goes on' * 6}" for number in indices],
        }
    )
    table = load_table(frame, "y", id="id")
    suggested = (table.dataset.given + 1 + indices // 3 % 2) % 3
    return render_html(
        table, make_findings(np.linspace(0.6, 0.9, 400), suggested, [(indices[-90:], ("weight",))])
    )


def test_next_step_is_visible_without_scrolling(large_report, open_page):
    expect(open_html(open_page, large_report).locator("#next")).to_be_in_viewport(ratio=1)


def test_search_lists_exact_id_first_and_mentions_unlisted_rows(large_report, open_page):
    page = open_html(open_page, large_report)
    page.get_by_role("searchbox").fill("8")
    assert read_suspect_cells(page, "id")[0] == "8" and len(read_suspect_cells(page, "id")) > 1
    page.get_by_role("searchbox").fill("399")
    expect(page.locator("output")).to_contain_text("100 more flagged")


def test_filters_and_numeric_sort_survive_back_navigation(large_report, open_page, tmp_path):
    (tmp_path / "report.html").write_text(large_report, encoding="utf-8")
    page = open_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_label("Given label").select_option(index=1)
    assert len(set(read_suspect_cells(page, "from"))) == 1 and len(set(read_suspect_cells(page, "to"))) == 2
    page.get_by_label("Suggested label").select_option(index=2)
    page.get_by_role("button", name="weight").click()
    weights = [
        float(text.replace(",", ".")) for text in read_suspect_cells(page, "short[data-column=weight]")
    ]
    assert weights == sorted(weights) and len(weights) == 50

    before = read_suspect_cells(page, "id")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#suspects tbody tr:visible td.id")).to_have_text(before)


def iter_font_sizes(text_page):
    """Yield the printed size, in points, of each upright character on a page of a PDF."""
    pdfium, matrix = pypdfium2.raw, pypdfium2.raw.FS_MATRIX()
    for index in range(text_page.count_chars()):
        pdfium.FPDFText_GetMatrix(text_page, index, matrix)
        if matrix.b == 0 and not pdfium.FPDFText_IsGenerated(text_page, index):
            yield pdfium.FPDFText_GetFontSize(text_page, index) * abs(matrix.d)


def test_a4_print_keeps_columns_headings_and_legible_text(large_report, make_findings, open_page, tmp_path):
    (reason,) = make_findings([0.9]).reasons
    page = open_html(open_page, large_report)
    assert len(set(page.locator("#pattern-1 svg").first.locator("text[dy]").all_text_contents())) == 3
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text_pages = [pdf_page.get_textpage() for pdf_page in pypdfium2.PdfDocument(tmp_path / "report.pdf")]
    assert min(size for text_page in text_pages for size in iter_font_sizes(text_page)) >= 7.5
    texts = [" ".join(text_page.get_text_bounded().split()) for text_page in text_pages]
    assert sum(text.count("column 4") for text in texts) >= MAX_SUSPECT_ROWS
    table_pages = [text for text in texts if reason in text]
    assert len(table_pages) > 1 and all("Error probability" in text for text in table_pages)


def test_numeric_labels_use_column_format(make_findings, open_page):
    prices = ["166.800,50", "2.149,00", "17,25"] * 10
    frame = pl.DataFrame({"x": [-0.0, 0.1, 7] * 10, "y": prices}, {"x": pl.Float32, "y": pl.String})
    findings = make_findings([0.9] * 3 + [0] * 27, [1234.5678, -0.001, 99999] * 10)
    page = open_html(open_page, render_html(load_table(frame, "y", task="regression"), findings))
    assert read_suspect_cells(page, "from") == prices[:3] and read_suspect_cells(page, "short") == [
        "0",
        "0.1",
        "7",
    ]
    page.get_by_role("button", name="Suggested").click()
    assert read_suspect_cells(page, "to") == ["0,00", "1.234,57", "99.999,00"]


def test_word_pattern_highlights_word_in_examples_and_evidence(make_findings, open_page):
    texts = [
        f"{'Dear all, here is a long story. ' * 20}I want a Refund for order {row}." for row in range(41)
    ]
    frame = pl.DataFrame({"id": range(41), "text": texts, "y": ["a", "b"] * 20 + ["b"]})
    table = load_table(frame[:40], "y", frame[[0, 40]].with_columns(y=pl.lit("b")), id="id")
    findings = make_findings([0.9] * 10 + [0] * 30, np.ones(40), [(np.arange(10), ("text",))])
    description = "Where text has the word 'refund', 'b' was written as 'a'."
    pattern = replace(findings.patterns[0], description=description, supporting=np.arange(2))
    page = open_html(open_page, render_html(table, replace(findings, patterns=(pattern,))))
    expect(page.locator("#pattern-1 mark:visible")).to_have_text(["Refund"] * 4)
    page.get_by_text("Supporting: id 0").click()
    expect(page.locator("details tbody tr:visible")).to_contain_text(["order 0.", "order 40."])


def test_suggested_class_has_legend_color(make_findings):
    dataset = load_table(pl.DataFrame({"x": np.arange(200) % 31, "y": list("abcdefghij") * 20}), "y").dataset
    rows = np.flatnonzero(dataset.given < 9)[:90]
    findings = make_findings(np.isin(range(200), rows), np.full(200, 9), [(rows, ("x",))])
    assert build_pattern_plot(dataset, findings, findings.patterns[0]).legend["suggested"] == "j"


@pytest.mark.parametrize("spread", [0.3, 2])
def test_sentinel_value_does_not_compress_axis(spread):
    values = np.random.default_rng(0).lognormal(3, spread, 1000)
    axis, reference_axis = (
        build_numeric_axis("y", np.r_[values, [-999] * 100]),
        build_numeric_axis("y", values),
    )
    assert axis.transform(values).std() > 0.6 * reference_axis.transform(values).std()
    assert (
        axis.ticks[0].text == "-999" and axis.transform(np.array([-999.0]))[0] < axis.transform(values).min()
    )


@pytest.mark.parametrize(("gap", "y_title"), [(5, "bill"), (0, "y")])
def test_class_swap_is_plotted_against_separating_column(make_findings, gap, y_title):
    rng, rows = np.random.default_rng(0), np.arange(200)
    true_labels, is_swapped = rows % 2, rows % 5 == 0
    columns = {"mass": rng.normal(size=200), "bill": rng.normal(size=200) + gap * true_labels}
    columns |= {
        "clerk": np.where(is_swapped, "Ana", "Ben"),
        "y": np.array(["a", "b"])[true_labels ^ is_swapped],
    }
    dataset = load_table(pl.DataFrame(columns), "y").dataset
    findings = make_findings(is_swapped, true_labels, [(rows[is_swapped], ("clerk",))])
    plot = build_pattern_plot(dataset, findings, findings.patterns[0])
    assert (plot.x_axis.title, plot.y_axis.title) == ("clerk", y_title)


def test_row_number_column_is_displayed_last(make_findings, pets):
    table = load_table(pets.drop(columns="id").reset_index(), "label")
    cells = build_contents(table, make_findings(np.ones(200))).suspects[0].cells
    assert [cell.column for cell in cells] == ["weight", "price", "born", "town", "index"]
