"""Static figures of an Explore link, for the Export menu, the `figure` command and `Workspace.figure`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.timeline import Timeline
from rlvisitor.app.presenters.attribution import render_attribution_image
from rlvisitor.app.presenters.embedding import PaneSize, render_pane
from rlvisitor.app.url_state import CursorState, ExploreState
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.app.workflows.explanations.attribution import explain_step
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.app.workflows.summaries.clips import get_step_image
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.episodes import step_detail
from rlvisitor.components.episodes.reward_chart import build_reward_figure
from rlvisitor.components.explanations.attribution import build_attribution_chart
from rlvisitor.components.figure_export import (
    MARGIN,
    Figure,
    Panel,
    apply_print_style,
    build_embedding_export,
    build_step_export,
)

PIXEL_RATIO = 2


def build_reward_view(embedded_steps: EmbeddedSteps, state: ExploreState) -> tuple[Figure, Timeline, str]:
    """Build the reward view, and return its figure, its timeline and the column of its primary curve."""
    table, selection = embedded_steps.table, embedded_steps.select(state.query)
    timeline = Timeline(table, selection.episode_mask, state.window)
    primary_column = next(key for key in (state.reward, "cumulative_reward", "t") if key in table.columns)
    secondary_column = state.curve if state.curve in table.numeric_columns else ""
    # An automatic label has a band only while it is selected.
    label_names = [label.name for label in embedded_steps.labels] + [
        token.removeprefix("label:") for token in state.focus if token.startswith("label:")
    ]
    band_labels = [
        name for name in dict.fromkeys(label_names) if name and name in table.get_categories("label").keys
    ]
    colours = assign_agent_colours(embedded_steps.environment.agents)
    figure = build_reward_figure(timeline, selection, colours, primary_column, secondary_column, band_labels)
    if all(trace.get("yaxis", "y") != "y" for trace in figure["data"]):
        # A filter hides every step in the window. Plotly would drop the axis, which positions the cursor.
        figure["data"].append({"x": [timeline.first_tick], "y": [None], "hoverinfo": "skip"})
    return figure, timeline, primary_column


def _export_reward_view(
    _workspace_cache: WorkspaceCache, embedded_steps: EmbeddedSteps, state: ExploreState, _cursor: CursorState
) -> Figure:
    return apply_print_style(build_reward_view(embedded_steps, state)[0], 1100, 320)


def _export_embeddings(
    workspace_cache: WorkspaceCache, embedded_steps: EmbeddedSteps, state: ExploreState, _cursor: CursorState
) -> Figure:
    width, height = 900 + 400 * (len(state.panes) - 1), 600
    plot_width, plot_height = width - MARGIN["l"] - MARGIN["r"], height - MARGIN["t"] - MARGIN["b"]
    pane_size = PaneSize(plot_width / len(state.panes), plot_height, PIXEL_RATIO)
    panels, links = [], []
    for index, pane in enumerate(state.panes):
        pane_steps = workspace_cache.get_embedded_steps(embedded_steps.environment, pane.embedding_key)
        if pane_steps.embedding is None:
            raise VisitorError("There is no map to draw yet.")
        rendered_pane = render_pane(state, index, embedded_steps, pane_steps, pane_size)
        title = pane_steps.embedding.settings.format_full_title(pane_steps.table.short_titles)
        if category := embedded_steps.table.find_category(pane.category_token):
            column_key, code = category
            title += f" · {embedded_steps.table.get_categories(column_key).labels[code]}"
        if rendered_pane.decision_points is not None and (
            condition_title := pane_steps.format_condition(pane_steps.choose_condition(state.query))
        ):
            title += f" · {condition_title}"
        legend_title = rendered_pane.column.label
        if state.layer == "split":
            title += f", by {legend_title[:1].lower()}{legend_title[1:]}"
        # The second pane of the activations layer has the same colouring as the first.
        repeats_legend = index > 0 and state.layer == "activations"
        has_legend = rendered_pane.decision_points is None and not repeats_legend
        panels.append(
            Panel(rendered_pane.figure, title, legend_title, rendered_pane.colouring if has_legend else None)
        )
        links += rendered_pane.links
    return apply_print_style(build_embedding_export(panels, links), width, height)


def _export_step(
    workspace_cache: WorkspaceCache, embedded_steps: EmbeddedSteps, state: ExploreState, cursor: CursorState
) -> Figure:
    table, store = embedded_steps.table, embedded_steps.store
    if (row := table.find_row(cursor.episode, cursor.t)) is None:
        selection = embedded_steps.select(state.query)
        timeline = Timeline(table, selection.episode_mask, state.window)
        row = timeline.get_row(timeline.get_initial_tick(selection.highlighted))
    entry, t = table.locate_row(row)
    episode, steps = store.open_episode(entry.info.id), np.array([t])
    image = get_step_image(episode, t, cursor.picture == "observation")
    action_chart = step_detail.build_action_chart(
        entry.agent.spec.action, episode.read_actions(steps), episode.read_signals(steps)
    )
    title = f"{entry.agent.title} · {entry.info.title} · step {t:,}"
    charts = [action_chart] if action_chart else []
    if cursor.explain:
        attribution = workspace_cache.run_in_worker(
            explain_step,
            store,
            entry.info.id,
            t,
            cursor.explain,
            cursor.target or None,
            workspace_cache.trust,
        )
        overlay = render_attribution_image(store, entry.info.id, t, attribution)
        image = image if overlay is None else overlay
        charts += filter(None, [build_attribution_chart(attribution, episode.parts)])
        title += f" · {attribution.caption.partition('. ')[0]}"
    column_count = len(charts) if image is None else len(charts) + 1
    if not column_count:
        raise VisitorError("This step has neither an image nor an action to draw.")
    return apply_print_style(build_step_export(title, image, charts), 400 * column_count, 460)


FIGURE_BUILDERS: dict[str, Callable[[WorkspaceCache, EmbeddedSteps, ExploreState, CursorState], Figure]] = {
    "map": _export_embeddings,
    "reward": _export_reward_view,
    "step": _export_step,
}


def build_explore_figure(workspace_cache: WorkspaceCache, name: str, query: str) -> Figure:
    """Build the figure `name`, a key of `FIGURE_BUILDERS`, for the query string of an Explore link."""
    validate_name(name, FIGURE_BUILDERS, "figure")
    state = ExploreState.parse(query)
    embedded_steps = workspace_cache.get_embedded_steps(workspace_cache.get_environment(state.env), state.map)
    embedded_steps.validate_query(state.query)
    return FIGURE_BUILDERS[name](workspace_cache, embedded_steps, state, CursorState.parse(query))


def save_figure(figure: Figure, output_path: Path) -> None:
    """Save `figure` as HTML or, with kaleido, as PNG, SVG or PDF, according to the path's suffix."""
    from plotly.io import to_html

    file_format = validate_suffix(output_path, ".png", ".svg", ".pdf", ".html").lstrip(".")
    if file_format == "html":
        content = to_html(figure, validate=False).encode()
    else:
        content = _render_with_kaleido(figure, file_format)
    with write_external_file(output_path) as temp_path:
        temp_path.write_bytes(content)


def _render_with_kaleido(figure: Figure, file_format: str) -> bytes:
    try:
        import kaleido
    except ImportError as error:
        raise VisitorError(
            f"{file_format.upper()} needs Chrome or Chromium, and: pip install kaleido"
        ) from error
    options = {"format": file_format, "scale": PIXEL_RATIO if file_format == "png" else 1}
    # By default, kaleido downloads MathJax.
    return bytes(kaleido.calc_fig_sync(figure, options, kopts={"mathjax": False}))
