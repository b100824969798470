"""Real Chromium, kept off the network."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import require

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE_MS = 60_000
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 375, "height": 720}, "has_touch": True, "color_scheme": "dark"},
}


@contextmanager
def chromium():
    path = require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, **options):
    """With cookies of its own."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@contextmanager
def chromium_page(**options):
    with chromium() as browser, new_page(browser, **options) as page:
        yield page


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()


def key(page, letter):
    with page.expect_navigation():
        page.keyboard.press(letter)


def field(page, path):
    return page.get_by_role("textbox", name=path, exact=True).or_(page.get_by_role("combobox", name=path, exact=True))
