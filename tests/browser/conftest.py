import pytest
from playwright.sync_api import expect

from tests.support.browser import launch_chromium

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page without WebGL that fails its test on a script error, a server error or an external request."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    errors, connection_errors = [], []

    def record_error(text):
        # A page keeps polling while its test navigates away or stops the server.
        if any(marker in text for marker in ("ERR_", "did not respond", "Failed to fetch")):
            connection_errors.append(text)
        # Dash unmounts a page if the connection fails while the page is still fetching its chart scripts.
        elif not (connection_errors and "A nonexistent object" in text):
            errors.append(text)

    page.on("pageerror", lambda error: record_error(error.stack or error.message))
    page.on("console", lambda message: message.type == "error" and record_error(message.text))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("http://127.0.0.1", "data:", "blob:")) or errors.append(request.url)
        ),
    )
    yield page
    page.close()
    assert errors == [], "\n".join(error[:300] for error in errors)
