"""Polling with a timeout."""

import time


def wait_until(condition, timeout=60):
    """Return the first truthy result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} seconds."
        time.sleep(0.05)
    return result
