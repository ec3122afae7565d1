"""Poll and redraw intervals that grow with the number of clients, to bound the server's load."""

import time
from collections import deque

WINDOW_SECONDS = 5
MAX_POLLS_PER_SECOND = 10
# A redraw of this many states takes about one CPU second.
REDRAW_STATES_PER_SECOND = 1_000_000
MIN_REDRAW_SECONDS = 1.5


class PollThrottle:
    """An estimate of the number of open pages, and the intervals that follow from it.

    Each poll covers the interval before it, so one client's polls sum to the length of the window.
    """

    def __init__(self) -> None:
        self._polls: deque[tuple[float, float]] = deque(maxlen=1000)

    def record_poll(self, interval_seconds: float) -> None:
        """Record a poll from a client that polls every `interval_seconds`."""
        self._polls.append((time.monotonic(), min(interval_seconds, WINDOW_SECONDS)))

    @property
    def client_count(self) -> int:
        """The estimated number of open pages, at least 1."""
        window_start = time.monotonic() - WINDOW_SECONDS
        # The deque is copied, since other threads append to it.
        covered_seconds = sum(interval for polled_at, interval in [*self._polls] if polled_at > window_start)
        return max(1, round(covered_seconds / WINDOW_SECONDS))

    def get_poll_interval(self, requested_seconds: float) -> float:
        """Return `requested_seconds`, raised to keep all clients within `MAX_POLLS_PER_SECOND`."""
        return max(requested_seconds, self.client_count / MAX_POLLS_PER_SECOND)

    def get_redraw_interval(self, state_count: int) -> float:
        """Return the seconds between redraws while episodes arrive, so that they use a quarter of a core."""
        return max(MIN_REDRAW_SECONDS, 4 * self.client_count * state_count / REDRAW_STATES_PER_SECOND)
