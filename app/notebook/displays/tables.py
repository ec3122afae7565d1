"""Tables of bounded length."""

from collections.abc import Callable, Sequence, Sized
from typing import Any

from dash import html

from rlvisitor.components.common.controls import Node

MAX_ROWS = 30


def build_omission_note(items: Sized, limit: int) -> Node:
    """Build a note if there are more `items` than `limit`, or else return None."""
    if len(items) <= limit:
        return None
    return html.P(f"The first {limit:,} of {len(items):,} are shown.", className="hint padded")


def build_listing[Item](
    headings: Sequence[str], items: Sequence[Item], get_cells: Callable[[Item], Sequence[Any]]
) -> list[Node]:
    """Build a table with a row for each of the first `MAX_ROWS` items."""
    rows = [html.Tr([html.Td(cell) for cell in get_cells(item)]) for item in items[:MAX_ROWS]]
    header = html.Thead(html.Tr([html.Th(heading) for heading in headings]))
    return [html.Table([header, html.Tbody(rows)], className="listing"), build_omission_note(items, MAX_ROWS)]
