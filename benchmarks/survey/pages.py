"""The time until a page has no pending requests or jobs."""

import time

from playwright.sync_api import Browser, Request

IDLE_SECONDS, TIMEOUT_SECONDS = 1.2, 120
VIEWPORT = {"width": 1440, "height": 900}
ACTIVE_JOBS = ".job[data-state=queued], .job[data-state=running]"


class PageLoadTimer:
    def __init__(self, browser: Browser, url: str) -> None:
        self._page = browser.new_page(viewport=VIEWPORT)
        self._url = url
        self._pending_requests: set[Request] = set()
        self._last_activity = 0.0
        self._page.add_init_script("localStorage.rlvisitorIntro = 'seen'")
        self._page.on("request", self._on_request)
        self._page.on("requestfinished", self._on_response)
        self._page.on("requestfailed", self._on_response)

    def measure(self, link: str) -> float:
        """Return the seconds from opening `link` to its last response, including any job that it starts."""
        self._page.goto("about:blank")
        self._pending_requests.clear()
        start_time = self._last_activity = time.perf_counter()
        self._page.goto(self._url + link)
        while (now := time.perf_counter()) - self._last_activity < IDLE_SECONDS:
            if now - start_time > TIMEOUT_SECONDS:
                raise TimeoutError(f"{link} is still loading after {TIMEOUT_SECONDS} seconds")
            self._page.wait_for_timeout(50)
            if self._pending_requests or self._page.locator(ACTIVE_JOBS).count():
                self._last_activity = time.perf_counter()
        return self._last_activity - start_time

    def _on_request(self, request: Request) -> None:
        # Ignore polling requests, which never stop.
        if "poll-timer.n_intervals" not in (request.post_data or "").rpartition("changedPropIds")[2]:
            self._pending_requests.add(request)

    def _on_response(self, request: Request) -> None:
        if request in self._pending_requests:
            self._pending_requests.remove(request)
            self._last_activity = time.perf_counter()
