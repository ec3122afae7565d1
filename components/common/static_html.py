"""Conversion of Dash HTML components to static HTML."""

from html import escape

from dash.development.base_component import Component

from rlvisitor.components.common.static_chart import render_chart_uri

VOID_TAGS = {"img", "br", "hr"}
# The other props are dropped, since they serve the dashboard's scripts or link into the dashboard.
HTML_ATTRIBUTE_BY_PROP = {
    "className": "class",
    "id": "id",
    "src": "src",
    "alt": "alt",
    "title": "title",
    "colSpan": "colspan",
}


def to_html(node: object) -> str:
    """Render components as HTML. Text is escaped, links and buttons become `div`, and graphs images."""
    if isinstance(node, list | tuple):
        return "".join(map(to_html, node))
    if not isinstance(node, Component):
        return "" if node is None else escape(str(node))
    component = node.to_plotly_json()
    tag, props = component["type"].lower(), component["props"]
    if tag == "graph":
        return f'<img class="static-chart" alt="Chart" src="{escape(render_chart_uri(props["figure"]))}">'
    attributes = {
        name: props[prop] for prop, name in HTML_ATTRIBUTE_BY_PROP.items() if props.get(prop) is not None
    }
    attributes |= {
        name: props[name] for name in ("data-label", "data-tooltip", "data-significant") if name in props
    }
    if style := props.get("style"):
        attributes["style"] = ";".join(f"{key}:{value}" for key, value in style.items())
    tag = "div" if tag in ("a", "button") else tag
    start_tag = (
        f"<{tag}" + "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items()) + ">"
    )
    return start_tag if tag in VOID_TAGS else f"{start_tag}{to_html(props.get('children'))}</{tag}>"
