"""The displays of episodes, highlights and selected steps."""

from collections.abc import Sequence
from functools import partial

from dash import dcc, html

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.app.notebook.displays.context import MAX_CLIP_COUNT, DisplayContext
from rlvisitor.app.notebook.displays.tables import build_listing, build_omission_note
from rlvisitor.app.notebook.selection import Selection
from rlvisitor.app.presenters.highlights import build_clip_card_data
from rlvisitor.app.workflows.summaries.clips import save_highlights, save_preview_clip, select_preview_steps
from rlvisitor.app.workflows.summaries.highlights import HighlightSummary
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.io.ids import split_episode_id
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node, build_clip_image, build_panel
from rlvisitor.components.common.figures import build_axis
from rlvisitor.components.comparison.scores import build_cumulative_reward_figure
from rlvisitor.components.summaries.highlights import build_clip_card

CHART_WIDTH = 560


def build_episode_display(item: Episode | EpisodeInfo, context: DisplayContext) -> list[Node]:
    info = item.info if isinstance(item, Episode) else item
    store, _, environment, agent = context.get_source(info.agent, lambda agent: info in agent.episodes)
    episode = store.open_episode(info.id)
    if episode.info.length != info.length or info.id not in agent.condition_by_episode:
        raise VisitorError(f"The stored episode {info.id!r} has changed.")
    media: list[Node] = []
    notes = [f"{info.id}, in the condition {agent.condition_by_episode[info.id].name}."]
    if clip_uri := context.encode_clip(partial(save_preview_clip, store, info.id, 0, info.length)):
        media.append(build_clip_image(clip_uri, info.title))
        if len(steps := select_preview_steps(0, info.length)) < info.length:
            notes.append(f"The clip has 1 in {steps.step} of the steps {steps.start:,}–{info.length - 1:,}.")
    else:
        notes.append(info.no_frames_reason or "The clip cannot be embedded. Save it with clip().")
    if info.total_reward is not None:
        colours = [assign_agent_colours(environment.agents)[agent.id]]
        figure = build_cumulative_reward_figure({info.title: episode.rewards}, colours, None, info.length)
        figure["layout"] |= {"annotations": [], "width": CHART_WIDTH}
        figure["layout"]["xaxis"] |= build_axis("Step")
        media.append(dcc.Graph(figure=figure))
    summary = (
        format_count(info.length, "step"),
        f"return {format_number(info.total_reward)}",
        info.end_reason,
    )
    return [
        build_panel(
            f"{agent.title} · {info.title}",
            html.Div(media, className="media-row") if media else None,
            html.P(" ".join(notes), className="hint outcome-source"),
            hint=", ".join(filter(None, summary)),
        )
    ]


def build_episode_list_display(
    items: Sequence[Episode | EpisodeInfo], _context: DisplayContext
) -> list[Node]:
    def get_cells(indexed_item: tuple[int, Episode | EpisodeInfo]) -> list[object]:
        index, item = indexed_item
        info = item.info if isinstance(item, Episode) else item
        numbers = f"{info.length:,}", format_number(info.total_reward)
        return [html.Small(index), info.title, html.Code(info.id), *numbers, info.end_reason]

    listing = build_listing(("", "Episode", "Id", "Steps", "Return", "End"), [*enumerate(items)], get_cells)
    return [build_panel(format_count(len(items), "episode"), *listing)]


def build_highlights_display(summary: HighlightSummary, context: DisplayContext) -> list[Node]:
    cards: list[Node] = []
    max_importance = max((clip.importance for clip in summary.clips), default=1)
    for rank, clip in enumerate(summary.clips[:MAX_CLIP_COUNT], start=1):
        agent_id = split_episode_id(clip.episode)[0]
        store, _, environment, agent = context.get_episode_source(agent_id, clip.episode)
        clip_uri = context.encode_clip(partial(save_highlights, store, [clip]))
        card = build_clip_card_data(store, agent, rank, clip, clip_uri, "")
        cards.append(
            build_clip_card(card, max_importance, assign_agent_colours(environment.agents)[agent.id])
        )
    return [
        build_panel(
            "Highlights",
            html.Div(cards, className="clips"),
            build_omission_note(summary.clips, MAX_CLIP_COUNT),
            hint=f"{MEASURES[summary.measure].label}, in the condition {summary.condition}",
        )
    ]


def build_selection_display(selection: Selection, _context: DisplayContext) -> list[Node]:
    steps = selection.steps
    counts = steps.groupby(["agent", "condition"], sort=False)["episode"].agg(["nunique", "size"])
    listing = build_listing(
        ("Agent", "Condition", "Episodes", "Steps"),
        [*counts.itertuples(name=None)],
        lambda row: [html.Code(row[0][0]), row[0][1], f"{row[1]:,}", f"{row[2]:,}"],
    )
    cursor_text = (
        f"The cursor is at step {selection.t:,} of {selection.episode}." if selection.episode else ""
    )
    return [build_panel(f"Selection of {format_count(len(steps), 'step')}", *listing, hint=cursor_text)]
