"""Chromium fixtures, loaded as a plugin by `conftest.py`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


# Module scope, because Playwright runs an event loop in this thread, which breaks asyncio tests.
@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """Yield a page. Fail on a dialog, a cross-origin request, or a console error not in `page.expected_statuses`."""
    with browser.new_context() as context:
        page, errors, requests = context.new_page(), [], []
        page.expected_statuses = []
        context.set_default_timeout(20_000)
        context.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda entry: entry.type in ("error", "warning") and errors.append(entry.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: errors.append(dialog.message) or dialog.dismiss())
        yield page
        origin = "/".join(requests[0].split("/")[:3]) + "/"
        assert not [url for url in requests if not url.startswith((origin, "data:", "blob:"))]
        assert not [
            text for text in errors if not any(f"status of {status}" in text for status in page.expected_statuses)
        ]
