"""Helpers that drive the review page in a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def open_review_page(open_page, url):
    page = open_page()
    page.goto(url)
    return wait_until_idle(page)


def wait_until_idle(page):
    expect(page.locator("#progress")).to_have_attribute("aria-busy", "false")
    return page


def press_keys(page, *keys):
    """Press each key, and wait until the page is idle after each."""
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)
    return page


def get_row_id(page):
    return page.locator("article").get_attribute("data-id")
