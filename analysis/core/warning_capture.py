"""Capture of one category of warnings, for an interface that displays them itself."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def collect_warnings(collected_category: type[Warning]) -> Iterator[list[str]]:
    """Yield a list that receives the text of each warning of `collected_category`. Others are shown."""
    messages: list[str] = []
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if category is collected_category:
            messages.append(str(message))
        else:
            show_warning(message, category, *args, **kwargs)

    with warnings.catch_warnings(action="always", category=collected_category):
        warnings.showwarning = handle_warning
        yield messages
