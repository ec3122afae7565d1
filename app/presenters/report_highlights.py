"""The report's highlights: the clips of the best agents in one condition."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from dash import html

from rlvisitor.analysis.core.catalog import (
    AgentEntry,
    Environment,
    list_conditions,
    select_common_condition,
    sort_agents_by_return,
)
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.app.presenters.highlights import build_clip_card_data
from rlvisitor.app.workflows.summaries.clips import save_highlights
from rlvisitor.app.workflows.summaries.highlights import HighlightOptions, compute_highlights
from rlvisitor.cache.store import Store
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.conditions import get_condition_titles
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.images import encode_data_uri
from rlvisitor.components.summaries.highlights import build_clip_card

MAX_HIGHLIGHTED_RUNS = 3


def build_highlights_panels(store: Store, environment: Environment, condition_name: str | None) -> list[Node]:
    """Build a panel for the best agent of each of the best runs, among the agents with the condition.

    If `condition_name` is None, it is the condition that most agents have.
    """
    colours, titles = assign_agent_colours(environment.agents), get_condition_titles(environment.agents)
    agents = select_common_condition(environment.agents, condition_name)
    condition_name = condition_name or list_conditions(agents)[0].name
    hint = f"Condition: {titles[condition_name]}" if titles else ""
    return [
        _build_highlights_panel(store, agent, colours[agent.id], hint)
        for agent in _select_best_checkpoints([agent for agent in agents if agent.find_group(condition_name)])
    ]


def _select_best_checkpoints(agents: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Return the checkpoint with the highest return from each of the `MAX_HIGHLIGHTED_RUNS` best runs."""
    best_by_run: dict[str, AgentEntry] = {}
    for agent in sort_agents_by_return(agents):
        best_by_run.setdefault(agent.spec.run, agent)
    return [*best_by_run.values()][:MAX_HIGHLIGHTED_RUNS]


def _build_highlights_panel(store: Store, agent: AgentEntry, colour: str, hint: str) -> Node:
    highlights = compute_highlights(store, agent, HighlightOptions(diverse=True))
    max_importance = max((clip.importance for clip in highlights.clips), default=1)
    measure = MEASURES[highlights.measure]
    cards = [
        build_clip_card(
            build_clip_card_data(
                store, agent, rank, clip, encode_gif_uri(partial(save_highlights, store, [clip])), ""
            ),
            max_importance,
            colour,
        )
        for rank, clip in enumerate(highlights.clips, start=1)
    ]
    description = html.P([html.B(f"{measure.label}. "), measure.description], className="hint measure")
    return build_panel(
        f"Highlights of {agent.title}", description, html.Div(cards, className="clips"), hint=hint
    )


def encode_gif_uri(save_gif: Callable[[Path], object]) -> str | None:
    """Return the file that `save_gif` writes as a data URI, or None if it cannot be rendered."""
    with suppress(VisitorError), TemporaryDirectory(prefix="rlvisitor-") as temp_directory:
        path = Path(temp_directory, "clip.gif")
        save_gif(path)
        return encode_data_uri(path.read_bytes(), "gif")
    return None
