"""Buttons, menus and other small elements.

A control that changes the URL state declares its key in a `data-` attribute, which the browser scripts read.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from dash import html
from dash.development.base_component import Component

Node = Component | str | None


def build_attributes(**values: object) -> dict[str, Any]:
    """Convert keyword arguments to HTML attributes, such as `data_set={...}` to `data-set='{...}'`.

    Strings are unchanged, None is omitted, and any other value is encoded as JSON.
    """
    return {
        name.replace("_", "-"): value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
        if value is not None
    }


def build_icon(name: str) -> html.I:
    return html.I(className=f"icon icon-{name}", **build_attributes(aria_hidden="true"))


def build_button(
    label: Node | list[Node], tooltip: str = "", className: str = "quiet", **data: object
) -> html.Button:
    return html.Button(
        label, title=tooltip or None, type="button", className=className, **build_attributes(**data)
    )


def build_link(
    content: Node | Sequence[Node], href: str, className: str = "link", tooltip: str = "", **data: object
) -> html.A:
    """Build a link within the dashboard, which opens without a page reload."""
    return html.A(
        content,
        href=href,
        className=className,
        title=tooltip or None,
        **build_attributes(data_route="", **data),
    )


def build_icon_button(name: str, tooltip: str, **data: object) -> html.Button:
    return build_button(build_icon(name), tooltip, "quiet square", aria_label=tooltip, **data)


def build_chip(label: str, **data: object) -> html.Button:
    """Build a chip for one term of a selection. A click removes the term."""
    return build_button([html.Span(label), build_icon("close")], f"Remove: {label}", "chip", **data)


def build_menu(
    label: str, key: str, options: Mapping[str, str], default: str, tooltip: str = ""
) -> html.Label:
    """Build a drop-down menu that sets the URL key `key`. `options` maps each value to its label."""
    option_elements = [html.Option(text, value=value) for value, text in options.items()]
    aria_label = ": ".join(dict.fromkeys(filter(None, (label, tooltip))))
    select = html.Select(
        option_elements, **build_attributes(data_view=key, data_default=default, aria_label=aria_label)
    )
    return html.Label([html.Span(label) if label else None, select], className="menu", title=tooltip or None)


def build_segmented_control(key: str, options: Sequence[tuple[str, str, str]], default: str) -> html.Div:
    """Build a row of buttons that set the URL key `key`. Each option is (value, label, tooltip)."""
    buttons = [build_button(label, tooltip, "", data_choice=value) for value, label, tooltip in options]
    return html.Div(
        buttons, className="segments", role="group", **build_attributes(data_view=key, data_default=default)
    )


def build_switch(label: str, key: str, tooltip: str) -> html.Button:
    """Build a toggle for a boolean URL key whose default is true."""
    return build_button(label, tooltip, "toggle", data_switch=key)


def build_popover(label: Node | list[Node], content: list[Node], className: str = "") -> html.Details:
    return html.Details(
        [html.Summary(label), html.Div(content, className="popover-content")],
        className=f"popover-menu {className}",
    )


def build_swatch(colour: str) -> html.Span:
    return html.Span(className="swatch", style={"background": colour})


def build_advice(text: Node | list[Node], read_only_text: str = "") -> html.Span:
    """Build advice on making an edit.

    A read-only dashboard displays "This dashboard is read-only, so `read_only_text`" instead, or nothing if
    `read_only_text` is empty.
    """
    return html.Span(
        [
            html.Span(text, className="if-writable"),
            html.Span(
                read_only_text and f"This dashboard is read-only, so {read_only_text}",
                className="if-read-only",
            ),
        ]
    )


def build_panel(title: str, *content: Node, hint: str = "") -> html.Section:
    header = html.Header([html.H2(title), html.Span(hint, className="hint")])
    return html.Section([header, *content], className="panel")


def build_clip_image(image_url: str | None, caption: str) -> html.Div:
    """Build a card's clip or frame, or a notice if `image_url` is None."""
    return html.Div(
        html.Img(src=image_url, alt=caption) if image_url else html.Small("No frames"), className="video"
    )


def build_placeholder(element_id: str, loading_text: str, className: str = "") -> html.Div:
    """Build a container for a callback's output, which displays `loading_text` while the callback is slow."""
    return html.Div(
        id=element_id, className=className, **build_attributes(data_placeholder=f"{loading_text}…")
    )


def build_notice(title: str, *content: Node) -> html.Div:
    return html.Div([html.H3(title), *content], className="notice")


def paginate_items(items: Sequence[Any], page: int, page_size: int, key: str) -> tuple[Sequence[Any], Node]:
    """Return the items of `page` and a pager that sets the URL key `key`, or None if they fit on one page."""
    last_page = max(0, len(items) - 1) // page_size
    page = min(page, last_page)
    if not last_page:
        return items, None
    page_items = items[page * page_size : (page + 1) * page_size]
    return page_items, html.Div(
        [
            build_icon_button("left", "Previous page", data_set={key: (page - 1) % (last_page + 1) or None}),
            html.Span(f"{page * page_size + 1:,}–{page * page_size + len(page_items):,} of {len(items):,}"),
            build_icon_button("right", "Next page", data_set={key: (page + 1) % (last_page + 1) or None}),
        ],
        className="pager",
    )
