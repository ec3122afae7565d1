"""The report's panel of labels and saved queries."""

from contextlib import suppress

from dash import html

from rlvisitor.analysis.annotation.effect_sizes import (
    choose_compared_groups,
    compute_group_differences,
    find_representative_rows,
)
from rlvisitor.analysis.annotation.label_frequency import compute_frequencies
from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.selection import list_row_conditions
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.app.workflows.summaries.clips import get_step_image
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.frequency_chart import build_frequency_figure
from rlvisitor.components.common.images import encode_data_uri, encode_png
from rlvisitor.components.embedding.labels import REPRESENTATIVE_FRAME_COUNT, build_contrast_panel
from rlvisitor.components.figure_export import Figure

MAX_FREQUENCY_CHARTS = 4


def list_user_labels(embedded_steps: EmbeddedSteps) -> list[Label]:
    """Return the stored labels that have steps in this environment."""
    names = embedded_steps.table.get_categories("label").keys if embedded_steps.labels else ()
    return [label for label in embedded_steps.labels if label.name in names]


def build_labels_panel(
    embedded_steps: EmbeddedSteps, condition_name: str | None, figures: list[Figure]
) -> Node:
    """Build a card for each label and saved query, and append their frequency charts to `figures`.

    A card's contrast is of the condition `condition_name` if the label has steps in it, and else of the
    first that has. Returns None if there is no card.
    """
    environment, names = (
        embedded_steps.environment,
        {label.name for label in list_user_labels(embedded_steps)},
    )
    selected_conditions = (
        condition for condition in environment.conditions if condition.name == condition_name
    )
    conditions = [*dict.fromkeys([*selected_conditions, *environment.listed_conditions])]
    cards = []
    for label in embedded_steps.labels:
        expression = label.query.get(environment.key)
        if label.name not in names and not expression:
            continue
        extent, statistics = "No step matches.", list[Node]()
        if label.name in names:
            mask = (embedded_steps.table.get_categories("label").masks or {})[label.name]
            extent = _describe_extent(embedded_steps, mask)
            statistics = [
                _build_frequency_charts(embedded_steps, mask, conditions, figures) if expression else None,
                _build_contrast(embedded_steps, mask, conditions),
            ]
        content = [
            html.H3(label.name),
            html.P(["Saved query: ", html.Code(expression)], className="saved-query") if expression else None,
            html.Small(extent),
            html.P(label.note, className="note"),
        ]
        cards.append(html.Div([*content, *statistics], className="finding"))
    return build_panel("Labels and notes", html.Div(cards, className="finding-grid")) if cards else None


def _describe_extent(embedded_steps: EmbeddedSteps, mask: Mask) -> str:
    table = embedded_steps.table
    rows = [row for row in compute_frequencies(table, mask) if row.step_count]
    agent_titles = ", ".join(dict.fromkeys(table.short_titles[row.agent.id] for row in rows))
    step_count, episode_count = sum(row.step_count for row in rows), sum(row.episode_count for row in rows)
    return f"{format_count(step_count, 'step')} in {format_count(episode_count, 'episode')} of {agent_titles}"


def _build_frequency_charts(
    embedded_steps: EmbeddedSteps, mask: Mask, conditions: list[Condition], figures: list[Figure]
) -> Node:
    """Append a chart for each of the first `conditions` with a row in `mask`, and return their containers."""
    frequencies = compute_frequencies(embedded_steps.table, mask)
    colours, charts = assign_agent_colours(embedded_steps.environment.agents), []
    for condition in list_row_conditions(embedded_steps.table, conditions, mask)[:MAX_FREQUENCY_CHARTS]:
        rows = [row for row in frequencies if row.condition == condition]
        figures.append(build_frequency_figure(rows, colours, "steps"))
        title = embedded_steps.format_condition(condition)
        heading = html.H3(f"Frequency: {title}" if title else "Frequency")
        charts.append(
            html.Div([heading, html.Div(id=f"figure-{len(figures) - 1}", className="frequency-figure")])
        )
    return html.Div(charts, className="frequencies")


def _build_contrast(embedded_steps: EmbeddedSteps, mask: Mask, conditions: list[Condition]) -> Node:
    """Build the representative frames of the rows in `mask`, and their differences from the other steps."""
    table, frames = embedded_steps.table, []
    rows = find_representative_rows(embedded_steps.spatial_index.positions, mask, REPRESENTATIVE_FRAME_COUNT)
    for entry, t in map(table.locate_row, rows):
        with suppress(VisitorError):
            if (image := get_step_image(embedded_steps.store.open_episode(entry.info.id), t)) is not None:
                frames.append((entry.info.id, t, encode_data_uri(encode_png(image), "png")))
    differences, titles = [], ("", "")
    if groups := choose_compared_groups(table, conditions, mask, ~mask):
        selected, other = groups
        differences = compute_group_differences(table, selected.mask, other.mask)
        titles = (
            embedded_steps.format_condition(selected.condition),
            embedded_steps.format_condition(other.condition),
        )
    return html.Div(build_contrast_panel(differences, frames, titles), className="contrast")
