"""Browser actions shared by the page tests."""

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def click_button(scope, label):
    scope.get_by_role("button", name=label, exact=True).first.click()


def click_link(page, label):
    page.get_by_role("link", name=label).first.click()


def choose_file(page, content, name="Table.csv"):
    """Select a file with `content`, which is bytes or a data frame to send as CSV."""
    buffer = content if isinstance(content, bytes) else content.to_csv(index=False).encode()
    page.get_by_label("File", exact=True).set_input_files({"name": name, "mimeType": "", "buffer": buffer})


def start_fit(page, server, model, content, file_name="Table.csv"):
    page.goto(server.url)
    click_link(page, "Fit a file")
    choose_file(page, content, file_name)
    page.get_by_label("Model name").fill(model)


def wait_for_preview(page):
    expect(page.locator(".preview")).to_have_attribute("aria-busy", "false")


def set_role(page, column, role):
    page.get_by_label(f"Role of {column}", exact=True).select_option(role)
    wait_for_preview(page)


def record_requests(page, substring):
    """Return a list to which the URL of each later request that contains `substring` is appended."""
    urls = []
    page.on("request", lambda request: substring in request.url and urls.append(request.url))
    return urls


def assert_no_horizontal_scroll(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
