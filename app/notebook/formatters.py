"""The IPython formatters that display results as HTML, so that their classes need no display code."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rlvisitor.cache.store import Store

# A result does not refer to its workspace, so titles and clips are looked up in those that were opened.
_store_by_root: dict[Path, Store] = {}


def register_workspace(shell: Any, store: Store) -> None:
    """Make the IPython `shell` display results, with the clips that are in `store`."""
    from rlvisitor.app.notebook.displays.registry import ITEM_DISPLAYS

    if not _store_by_root:
        formatter = shell.display_formatter.formatters["text/html"]
        for result_type in ITEM_DISPLAYS:
            formatter.for_type(result_type, _format_result)
        for sequence_type in (list, tuple):
            previous_formatter = None
            with suppress(KeyError):
                previous_formatter = formatter.lookup_by_type(sequence_type)
            formatter.for_type(sequence_type, partial(_format_sequence, previous_formatter))
    _store_by_root.pop(store.root, None)
    _store_by_root[store.root] = store


def _format_result(value: object) -> str | None:
    from rlvisitor.app.notebook.displays.registry import render_html

    return render_html(value, [*reversed(_store_by_root.values())])


def _format_sequence(previous_formatter: Callable[[Any], Any] | None, items: Any) -> Any:
    """Format a list of results, and leave any other list as IPython would format it without this function."""
    if type(items) in (list, tuple) and (text := _format_result(items)):
        return text
    if previous_formatter:
        return previous_formatter(items)
    return items._repr_html_() if hasattr(type(items), "_repr_html_") else None
