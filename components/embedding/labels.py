"""Label and cluster overlays on the embedding, the label list, and the selection's contrast panel."""

import json
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from dash import html

from rlvisitor.analysis.annotation.effect_sizes import GroupDifference, find_central_index
from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.steps import Categories
from rlvisitor.components.common.check_button import build_query_check_button
from rlvisitor.components.common.colours import Colouring
from rlvisitor.components.common.controls import Node, build_button, build_icon_button, build_swatch
from rlvisitor.components.common.figures import escape_text

MAX_ANNOTATIONS = 24
MAX_DIFFERENCES = 5
REPRESENTATIVE_FRAME_COUNT = 3
MAX_SAMPLE_SIZE = 5000
# In CSS pixels. Annotations do not overlap on a plot of at least MIN_PLOT_SIZE.
ANNOTATION_WIDTH, ANNOTATION_HEIGHT = 90, 22
MIN_PLOT_SIZE = (520, 260)


def build_annotation(
    position: Array, text: str, colour: str, state_update: dict[str, object]
) -> dict[str, Any]:
    """Return a Plotly annotation. A click applies `state_update` to the URL state, or toggles its focus."""
    return {
        "x": float(position[0]),
        "y": float(position[1]),
        "text": escape_text(text),
        "name": json.dumps(state_update),
        "showarrow": False,
        "yshift": 12,
        "captureevents": True,
        "bgcolor": "rgba(27,34,48,0.85)",
        "bordercolor": colour,
        "borderwidth": 2,
        "font": {"color": "#fff", "size": 10},
    }


def build_group_overlays(
    positions: Array, visible_mask: Mask, key: str, colouring: Colouring, show_numbers: bool, show_hulls: bool
) -> dict[str, list[dict[str, Any]]]:
    """Return Plotly shapes and annotations for the labels or clusters of the column `key`.

    Each annotation is anchored at its group's central state, and a click selects the group. It shows the
    group's name, or its code if `show_numbers`. If `show_hulls`, each group's convex hull is outlined.
    """
    categories = colouring.categories
    assert categories is not None
    overlays: dict[str, list[dict[str, Any]]] = {"shapes": [], "annotations": []}
    rows = np.flatnonzero((categories.codes > 0) & visible_mask & np.isfinite(positions[:, 0]))
    codes = categories.codes[rows]
    for code in np.flatnonzero(np.bincount(codes))[-MAX_ANNOTATIONS:]:
        points, colour = positions[rows[codes == code]], colouring.palette[code]
        sample = points[:: 1 + len(points) // MAX_SAMPLE_SIZE]
        centre = sample[find_central_index(sample)]
        text = str(code) if show_numbers else categories.labels[code]
        overlays["annotations"].append(
            build_annotation(centre, text, colour, {"focus": f"{key}:{categories.keys[code]}"})
        )
        if show_hulls:
            vertices = points[
                cv2.convexHull(np.ascontiguousarray(points, np.float32), returnPoints=False).ravel()
            ]
            path = "M" + "L".join(f"{x},{y}" for x, y in vertices.tolist()) + "Z"
            overlays["shapes"].append({"type": "path", "path": path, "line": {"color": colour, "width": 1.5}})
    if not show_numbers and len(rows):
        _offset_annotations(
            overlays["annotations"], np.nanmin(positions, axis=0), np.nanmax(positions, axis=0)
        )
    return overlays


def _offset_annotations(annotations: list[dict[str, Any]], low: Array, high: Array) -> None:
    """Offset each annotation vertically on a leader line, in place, clear of its states and the others.

    `low` and `high` are the embedding's bounds. Annotations near the top move down, and the others up.
    """
    used_positions: list[Array] = []
    for annotation in annotations:
        fraction = (np.array([annotation["x"], annotation["y"]]) - low) / np.where(high > low, high - low, 1)
        offset = np.array([0, ANNOTATION_HEIGHT if fraction[1] < 0.7 else -ANNOTATION_HEIGHT])
        position = (anchor := fraction * MIN_PLOT_SIZE) + offset
        while any(
            (np.abs(position - other) < (ANNOTATION_WIDTH, ANNOTATION_HEIGHT)).all()
            for other in used_positions
        ):
            position = position + offset
        used_positions.append(position)
        alignment = "left" if fraction[0] < 0.1 else "right" if fraction[0] > 0.9 else "center"
        arrow = {"showarrow": True, "arrowhead": 0, "arrowwidth": 1, "arrowcolor": annotation["bordercolor"]}
        annotation |= arrow | {
            "xanchor": alignment,
            "yshift": 0,
            "ax": 0,
            "ay": float(anchor[1] - position[1]),
        }


def build_label_rows(
    categories: Categories,
    palette: list[str],
    notes: dict[str, str],
    expressions: dict[str, str],
    environment_key: str,
) -> list[Node]:
    """Build a row for each user label, which are the keys of `notes`, and then for each automatic label.

    Labels without steps in `categories` come last, so that their notes can still be read and edited.
    `expressions` has each label's saved query in this environment, which is empty if there is none.
    """
    rows: list[Node] = []
    for code, name in sorted(enumerate(categories.keys), key=lambda entry: entry[1] not in notes):
        if code and categories.masks:
            count_text = f"{np.count_nonzero(categories.masks[name]):,}"
            tooltip = notes.get(name) or (f"Select {name}" if name in notes else "An automatic label")
            query_tag = html.Span("query", className="tag") if expressions.get(name) else None
            entry = build_button(
                [
                    build_swatch(palette[code]),
                    html.Span(name, className="grow"),
                    query_tag,
                    html.Small(count_text),
                ],
                tooltip,
                "legend-entry",
                data_toggle={"focus": f"label:{name}"},
            )
            edit_button = _build_edit_button(name) if name in notes else None
            rows.append(html.Div([entry, edit_button], className="label-row"))
            rows.append(_build_query_row(environment_key, name, expressions.get(name, "")))
    if absent_names := [name for name in notes if name not in categories.keys]:
        # A saved query of this environment may match no step yet.
        for heading, has_query in (
            ("Queries that match no step", True),
            ("In other environments or deleted episodes", False),
        ):
            if names := [name for name in absent_names if bool(expressions.get(name)) == has_query]:
                rows.append(html.P(heading, className="hint"))
            for name in names:
                title = html.Span(name, title=notes[name] or None, className="grow")
                rows.append(html.Div([title, _build_edit_button(name)], className="label-row absent"))
                rows.append(_build_query_row(environment_key, name, expressions.get(name, "")))
    return rows


def _build_query_row(environment_key: str, name: str, expression: str) -> Node:
    if not expression:
        return None
    load_button = build_button(
        expression, f"Load into the query box: {expression}", "link label-query", data_load_query=expression
    )
    return html.Div(
        [load_button, build_query_check_button(environment_key, name)], className="label-query-row"
    )


def _build_edit_button(name: str) -> Node:
    return build_icon_button(
        "pen", f"Edit {name}", data_send={"label-request": {"verb": "edit", "name": name}}
    )


def build_history_row(verb: str, description: str, revision: str) -> Node:
    """Return the "undo" or "redo" button, beside the change that it reverts or applies at `revision`."""
    request = {"label-history-request": {"verb": verb, "revision": revision}}
    control = build_button(
        verb.capitalize(),
        className="outline",
        aria_label=f"{verb.capitalize()}: {description}",
        data_send=request,
    )
    return html.Div([control, html.Small(description)], id=f"label-{verb}")


def build_contrast_panel(
    differences: Sequence[GroupDifference],
    frames: Sequence[tuple[str, int, str]],
    condition_titles: tuple[str, str],
) -> list[Node]:
    """Build the panel that compares the selection with the other steps.

    Args:
        differences: The differences, largest effect first.
        frames: The episode id, step index and image URL of each representative step.
        condition_titles: The conditions of the selected and the other steps. Empty if there is only one.
    """

    def format_means(difference: GroupDifference) -> str:
        return " against ".join(
            f"{mean:.0%}" if difference.is_fraction else format_number(float(f"{mean:.3g}"))
            for mean in (difference.selected_mean, difference.other_mean)
        )

    thumbnails = [
        build_button(
            html.Img(src=url, alt=f"Step {t}"),
            f"Go to step {t:,}",
            "representative",
            data_set={"episode": episode_id, "t": t},
        )
        for episode_id, t, url in frames
    ]
    lines = [
        html.P(
            [
                html.B(("▲ " if difference.effect_size > 0 else "▼ ") + difference.name),
                html.Small(format_means(difference)),
            ]
        )
        for difference in differences[:MAX_DIFFERENCES]
    ]
    selected_title, other_title = condition_titles
    condition_note: list[Node] = (
        ["Within the condition ", html.B(selected_title), "."]
        if selected_title == other_title
        else ["Across conditions: ", html.B(selected_title), " against ", html.B(other_title), "."]
    )
    return [
        html.H3(
            "What sets it apart",
            title="Means in the selection against those of the other steps, by effect size",
        ),
        html.Div(thumbnails, className="representatives") if thumbnails else None,
        html.Div(condition_note, className="hint") if selected_title else None,
        *(lines or [html.P("No action or metric differs much from the other steps.", className="hint")]),
    ]
