"""The callback through which long-running operations report progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a user-facing description of the current stage, and its completed fraction from 0 to 1."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report."""
