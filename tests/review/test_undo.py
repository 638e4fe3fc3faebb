"""Undo with several tabs and servers, through the installed command and a real browser."""

import json

from playwright.sync_api import expect

from duti.workspace.directory import Workspace

from .browsing import get_row_id, open_review_page, press_keys, wait_until_idle


def read_kinds(tmp_path):
    store = Workspace.open(tmp_path / "out").store
    return [decision.kind for decision in store.read(store.list_active_ids())]


def undo_from_list(page, text):
    press_keys(page, "l").locator("#decisions li", has_text=text).get_by_role(
        "button", name="Undo anyway"
    ).click()
    return wait_until_idle(page)


def test_undo_reverts_only_decisions_of_own_tab(checked_loans, tmp_path, server_factory, open_page, chromium):
    server, url = server_factory()
    with chromium.new_context() as other_context:
        own_tab, other_tab = (
            open_review_page(open_page, url),
            open_review_page(other_context.new_page, server_factory()[1]),
        )
        first_id = get_row_id(own_tab)
        press_keys(own_tab, "w")
        expect(press_keys(other_tab, "a").locator("#last")).to_contain_text("Accepted")

        expect(wait_until_idle(own_tab.reload() and own_tab).locator("#last")).to_contain_text(
            f"id {first_id}:"
        )
        assert get_row_id(press_keys(own_tab, "u")) == first_id
        expect(own_tab.locator("#last")).to_have_count(0)
        press_keys(own_tab, "u")
        assert read_kinds(tmp_path) == ["accept"]

        # Like a duplicated tab, one that a script opens starts with a copy of sessionStorage.
        own_tab.get_by_role("button", name="Wrong, unknown").click()
        with wait_until_idle(own_tab).expect_popup() as popup_info:
            own_tab.evaluate("open(location.href)")
        duplicate_tab = press_keys(wait_until_idle(popup_info.value), "u")
        expect(duplicate_tab.locator("#error")).to_contain_text("nothing to undo")
        assert read_kinds(tmp_path) == ["accept", "verdict"]

        # An idle tab learns that its decision was replaced or undone.
        duplicate_tab.locator("#open-history").click()
        duplicate_tab.get_by_role("button", name="Change").click()
        wait_until_idle(duplicate_tab).get_by_role("button", name="Take suggestion").click()
        wait_until_idle(duplicate_tab)
        expect(own_tab.locator("#overridden")).to_contain_text(f"id {first_id}: wrong but unknown")
        undo_from_list(duplicate_tab, "Accepted")
        expect(other_tab.locator("#overridden")).to_contain_text("Accepted")
        for page in (own_tab, other_tab):
            expect(page.locator("#progress")).not_to_contain_text("Saved")

    server.kill()
    server.wait()
    server_factory("--port", url.split(":")[-1].strip("/"))
    press_keys(duplicate_tab, "u")
    assert read_kinds(tmp_path) == ["verdict"]
    expect(own_tab.locator("#last")).to_contain_text(f"Saved · id {first_id}: wrong but unknown")


def test_undoing_audit_verdict_removes_audit_from_outputs(checked_loans, tmp_path, server_factory, open_page):
    def has_audit_in_outputs():
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
        return summary["audit"] is not None, "An audit of 10 random rows" in report

    server, url = server_factory("--audit", "10")
    page = open_review_page(open_page, url)
    for _ in range(10):
        last_id = get_row_id(page)
        press_keys(page, "k")
    assert has_audit_in_outputs() == (True, True)
    press_keys(page, "u")
    assert has_audit_in_outputs() == (False, False)
    press_keys(page, "k")
    assert has_audit_in_outputs() == (True, True)

    server.kill()
    page = undo_from_list(open_review_page(open_page, server_factory()[1]), last_id)
    assert get_row_id(page) == last_id and has_audit_in_outputs() == (False, False)
