import importlib.util
import shutil

import pytest

from tests.harness import FOUR_NODES
from tests.needs import need
from tests.web.site import Site


@pytest.fixture(scope="module")
def site(start_module_island):
    """`ccs web` on an island of four nodes, which is `site.island`."""
    site = Site(start_module_island(FOUR_NODES))
    yield site
    site.stop()


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright keeps an event loop running, which other tests would meet.
    need(importlib.util.find_spec("playwright"), "playwright")
    need(chromium := shutil.which("chromium"), "chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """`visit(site, path, **context_options)`: a signed-in page.

    A script's error, or a breach of the content security policy, fails the test.
    """
    contexts, faults = [], []

    def visit(site, path="/", **options):
        contexts.append(browser.new_context(base_url=site.origin, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and faults.append(line.text)
        )
        page.goto(f"{path}{'&' if '?' in path else '?'}key={site.key}")
        page.locator("header.top").wait_for()
        page.wait_for_load_state()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults
