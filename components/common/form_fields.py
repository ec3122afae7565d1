"""Labelled inputs for forms that callbacks read."""

from typing import Any

import dash_bootstrap_components as dbc
from dash import html

# The value of a "none" option. `dbc.Select` treats an empty value as no selection, and displays nothing.
EMPTY_OPTION = "-"


def build_field(label: str, control: Any, tooltip: str = "", is_wide: bool = False) -> html.Label:
    return html.Label(
        [html.Span(label), control],
        id=f"{control.id}-field",
        title=tooltip or None,
        className="field wide" if is_wide else "field",
    )


def build_number_input(element_id: str, value: float | None, placeholder: str = "") -> dbc.Input:
    return dbc.Input(
        id=element_id, type="number", value=value, placeholder=placeholder, step="any", size="sm"
    )


def build_select(element_id: str, options: dict[Any, str]) -> dbc.Select:
    """Build a drop-down menu from labels by value, with the first option selected."""
    return dbc.Select(
        id=element_id, options=build_select_options(options), value=next(iter(options), None), size="sm"
    )


def build_select_options(labels: dict[Any, str]) -> list[dict[str, str]]:
    return [{"value": value, "label": label} for value, label in labels.items()]


def build_text_input(element_id: str, placeholder: str) -> dbc.Input:
    return dbc.Input(id=element_id, placeholder=placeholder, size="sm")


def clean_path_input(raw_path: str | None) -> str:
    """Strip whitespace, and the quotes that a file manager adds to a copied path."""
    return (raw_path or "").strip().strip("\"'")
