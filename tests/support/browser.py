"""Debian's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from cotensor.http.gate import COOKIE

TABS = ("", "/candidates", "/reasoning", "/events", "/contract")
DRAWN = (
    "() => [...document.querySelectorAll('.canvas')].every(c => !c.checkVisibility() || c.querySelector('.main-svg'))"
)
expect.set_options(timeout=20_000)


@contextmanager
def chromium():
    """It keeps an event loop running in this thread, so it must not outlive its module's tests."""
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def window(browser, url=None, token=None, *, expected=(), **options):
    """It fails on any error in the console that has none of the `expected` words, and on a request to elsewhere."""
    faults = []
    with browser.new_context(base_url=url, **{"viewport": {"width": 1366, "height": 800}} | options) as context:
        if token:
            context.add_cookies([{"name": COOKIE, "value": token, "url": url}])
        page, own = context.new_page(), (url or "file:", "data:", "blob:")
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(f"a request to {request.url}"))
        yield page
    assert [fault for fault in faults if not any(word in fault for word in expected)] == []


def show(page, path):
    """Returns the page's text, once its plots are drawn."""
    assert page.goto(path).ok, path
    page.wait_for_function(DRAWN)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{path} is wider than the window"
    return page.inner_text("main")


def traces(page, figure):
    """By name, as Plotly has them."""
    page.wait_for_function(DRAWN)
    found = page.eval_on_selector(f"#{figure} .canvas", "canvas => canvas.data.map(({name, x, y}) => ({name, x, y}))")
    return {trace["name"]: trace for trace in found}


def pages_of(staged):
    """One of each kind that it has."""
    campaign = f"/campaigns/{staged.campaign}"
    candidates = [f"{campaign}/candidates/{name}" for name in staged.candidates[-1:]]
    return [campaign + tab for tab in TABS] + candidates + [f"/designs/{staged.design}"] * bool(staged.design)
