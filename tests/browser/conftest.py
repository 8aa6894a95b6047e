"""Real Chromium. A test fails if its page logs an error or asks another origin for anything."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require_program

TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


class Problems:
    """What went wrong in a test's pages. `allow` names the errors that the test brings about itself."""

    def __init__(self):
        self._seen = []
        self._allowed = []

    def allow(self, pattern):
        self._allowed.append(re.compile(pattern))

    def watch(self, page):
        origins = set()

        def on_console(message):
            if message.type == "error":
                self._seen.append(f"{message.text} ({message.location['url']})")

        def on_request(request):
            url = urlsplit(request.url)
            if request.is_navigation_request() and not origins:
                origins.add(url.netloc)
            elif url.scheme not in ("data", "blob") and url.netloc not in origins:
                self._seen.append(f"a request left the origin: {request.url}")

        page.on("console", on_console)
        page.on("pageerror", lambda error: self._seen.append(error.stack or error.message))
        page.on("request", on_request)

    def unexpected(self):
        return [text for text in self._seen if not any(pattern.search(text) for pattern in self._allowed)]


# Playwright keeps an event loop running in this thread, which must end before other packages' tests.
@pytest.fixture(scope="package")
def browser():
    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def problems():
    return Problems()


@pytest.fixture
def new_page(browser, problems):
    """Opens a page in a fresh browser context, which takes options such as `color_scheme="dark"`."""
    contexts = []

    def open_page(**options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1440, "height": 900}, **options}))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        problems.watch(page)
        return page

    yield open_page
    unexpected = problems.unexpected()
    for context in contexts:
        context.close()
    assert unexpected == []


@pytest.fixture
def page(new_page):
    return new_page()
