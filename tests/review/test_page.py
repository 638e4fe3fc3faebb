"""The installed command and a real browser, from `check` to `apply`."""

import html
import json
import re
import shlex
import shutil
import signal

import numpy as np
import polars as pl
from PIL import Image
from playwright.sync_api import expect

from duti.cli.main import main

from .browsing import get_row_id, open_review_page, press_keys, wait_until_idle


def submit_true_label(page, loans):
    """Submit the true label with its digit key, and return the row's id."""
    id = get_row_id(page)
    press_keys(
        page,
        page.locator(".numbered button", has_text=loans.get_true_label(id)).get_attribute(
            "aria-keyshortcuts"
        ),
    )
    return id


def apply_and_read(tmp_path):
    assert main(["apply", str(tmp_path / "out"), "--out", str(tmp_path / "fixed.csv")]) == 0
    return pl.read_csv(tmp_path / "fixed.csv", separator=";")


def test_keyboard_review_produces_correct_file(checked_loans, tmp_path, server_factory, open_page):
    server, url = server_factory()
    page = open_review_page(open_page, url)
    initial_count = page.inner_text("#found")

    expect(page.locator(".pending-pattern.ready")).to_contain_text("vendor_b")
    expect(press_keys(page, "r").locator("#last")).to_contain_text("Rejected")
    press_keys(page, "u")
    expect(press_keys(page, "a").locator("#found")).to_have_text(str(checked_loans.is_in_pattern.sum()))
    expect(press_keys(page, "u").locator("#found")).to_have_text(initial_count)
    press_keys(page, "a")
    for _ in range(40):
        if "You can stop" in page.inner_text("#advice"):
            break
        is_wrong = page.inner_text("#question .given") != checked_loans.get_true_label(get_row_id(page))
        press_keys(page, "t" if is_wrong else "k")
    expect(page.locator("#advice")).to_contain_text("You can stop")

    command = page.inner_text("#advice code")
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert command in server.stdout.read() and main(shlex.split(command)[1:]) == 0
    corrected = checked_loans.train.with_columns(decision=checked_loans.truth)
    expected = corrected.write_csv(separator=";", line_terminator="\r\n", float_precision=2)
    assert (tmp_path / "out" / "loans-fixed.csv").read_bytes() == expected.encode()


def test_two_tabs_record_every_kind_of_verdict(checked_loans, tmp_path, server_factory, open_page):
    url = server_factory()[1]
    first_tab, second_tab = open_review_page(open_page, url), open_review_page(open_page, url)

    first_id = get_row_id(first_tab)
    assert get_row_id(press_keys(first_tab, "s")) != first_id
    assert get_row_id(press_keys(first_tab, "u")) == first_id != get_row_id(second_tab)
    press_keys(first_tab, "t")
    expect(second_tab.locator("#open-history")).to_be_visible()
    press_keys(second_tab, "l").get_by_role("button", name="Change").click()
    expect(second_tab.locator("#question")).to_contain_text("You have decided this row")
    expect(press_keys(wait_until_idle(second_tab), "w").locator("#reviewed")).to_have_text("1")

    second_id = get_row_id(second_tab)
    second_tab.keyboard.press("o")
    second_tab.keyboard.type("<b>referred</b>")
    expect(press_keys(second_tab, "Enter").locator(".dialog-error")).to_contain_text("no such class")
    press_keys(press_keys(second_tab, "ArrowDown"), "Enter")
    expect(second_tab.locator("#last")).to_contain_text("changed to <b>referred</b>")

    third_id = get_row_id(wait_until_idle(first_tab.reload() and first_tab))
    first_tab.keyboard.press("o")
    first_tab.keyboard.type("REF")
    expect(press_keys(first_tab, "Enter").locator("#reviewed")).to_have_text("3")

    labels = dict(apply_and_read(tmp_path).select("id", "decision").iter_rows())
    assert [labels[id] for id in (first_id, second_id, third_id)] == [
        None,
        "<b>referred</b>",
        "<b>referred</b>",
    ]

    # Verdicts are accepted while a progress request is pending, and start no further one.
    routes = []
    first_tab.route("**/progress?*", lambda route: routes.append(route))
    for count in ("4", "5", "6"):
        first_tab.keyboard.press("k")
        expect(first_tab.locator("#reviewed")).to_have_text(count)
    assert len(routes) == 1


def test_verdicts_survive_server_kill_and_file_change(loans, tmp_path, server_factory, open_page):
    train = str(loans.save(tmp_path).train)
    main(["check", train, "--label", "decision", "--id", "id", "--out", str(tmp_path / "out")])
    server, url = server_factory()
    page = open_review_page(open_page, url)
    expect(page.locator("#question")).to_contain_text("most informative")
    decided_ids = [submit_true_label(page, loans) for _ in range(3)]
    unknown_id = get_row_id(page)
    press_keys(page, "w")
    server.send_signal(signal.SIGKILL)
    server.wait()

    page.keyboard.press("w")
    expect(page.locator("#error")).to_contain_text("not saved")

    # The tab still shows a row by its old position, which another row now holds.
    loans.train.reverse().write_csv(tmp_path / "loans.csv", separator=";", float_precision=2)
    server_factory("--port", url.split(":")[-1].strip("/"))
    expect(press_keys(page, "w").locator("#error")).to_contain_text("file has changed")
    expect(page.locator("#reviewed")).to_have_text("4")

    labels = dict(loans.train.select("id", "decision").iter_rows())
    labels |= {id: loans.get_true_label(id) for id in decided_ids} | {unknown_id: None}
    assert dict(apply_and_read(tmp_path).select("id", "decision").iter_rows()) == labels


def test_regression_review_shows_images_and_escapes_markup(tmp_path, server_factory, open_page):
    rng, row_count = np.random.default_rng(0), 200
    Image.new("RGB", (900, 600), "teal").save(tmp_path / "0.png")
    for row in range(1, row_count):
        shutil.copy(tmp_path / "0.png", tmp_path / f"{row}.png")
    area = rng.uniform(30, 90, row_count).round(1)
    markup = "</script><img src=x onerror=alert(1)> \"'{{ 7 * 7 }}"
    homes = {
        "photo": [f"{row}.png" for row in range(row_count)],
        markup: rng.choice([markup, "plain"], row_count),
        "area": area,
        "price": (3 * area + rng.normal(0, 1, row_count)).round(1),
    }
    pl.DataFrame(homes).write_csv(tmp_path / "homes.csv", separator=";")
    main(["check", str(tmp_path / "homes.csv"), "--label", "price", "--out", str(tmp_path / "out")])
    page = open_review_page(open_page, server_factory()[1])

    assert (
        page.locator(".long .image img").evaluate("image => image.decode().then(() => image.naturalWidth)")
        == 480
    )
    expect(page.locator(".comparison")).to_contain_text(markup)
    row = int(get_row_id(page))
    page.keyboard.press("o")
    page.keyboard.type("a lot")
    expect(press_keys(page, "Enter").locator(".dialog-error")).to_contain_text("a lot")
    page.fill("#label-input", "123.5")
    expect(press_keys(page, "Enter").locator("#reviewed")).to_have_text("1")
    assert apply_and_read(tmp_path)["price"][row] == 123.5


def test_audit_hides_findings_survives_restart_and_updates_outputs(
    checked_loans, tmp_path, server_factory, open_page
):
    server, url = server_factory("--audit", "12")
    page, responses = open_page(), []
    page.on("response", lambda response: responses.append(response) if response.url != url else None)
    page.goto(url)
    skipped_id = get_row_id(wait_until_idle(page))
    press_keys(page, "s")
    decided_ids = [submit_true_label(page, checked_loans) for _ in range(4)]
    assert len(responses) > 5 and skipped_id not in decided_ids
    assert not re.search(
        "(?i)suggest|probability|flagged|pattern|neighbor|likely",
        " ".join(response.text() for response in responses),
    )
    server.kill()

    server, url = server_factory()
    page = open_review_page(open_page, url)
    expect(page.locator("#reviewed")).to_have_text("4")
    decided_ids += [submit_true_label(page, checked_loans) for _ in range(8)]
    assert len(set(decided_ids)) == 12 and skipped_id in decided_ids
    sentences = json.loads((tmp_path / "out" / "summary.json").read_text())["audit"]["sentences"]
    assert "were wrong" in sentences[0] and "accuracy" in sentences[1]
    server.send_signal(signal.SIGINT)
    report = html.unescape((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    for output in (page.inner_text("#row"), report, " ".join(server.stdout.read().split())):
        assert all(sentence in output for sentence in sentences)
