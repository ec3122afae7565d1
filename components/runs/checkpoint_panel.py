"""The summary of the checkpoints that are selected on a training curve, with links to other pages."""

import re
from dataclasses import dataclass
from urllib.parse import urlencode

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.focus_tokens import build_focus_tokens
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.runs import RunEntry
from rlvisitor.components.common.conditions import build_outcome_bar
from rlvisitor.components.common.controls import Node, build_icon_button, build_link, build_swatch


@dataclass(frozen=True)
class SelectedCheckpoint:
    run: RunEntry
    index: int
    """The index in `run.agents`."""
    group: ConditionGroup
    """Its episodes in the page's condition, or in its default condition if it has none of those."""
    colour: str

    @property
    def agent(self) -> AgentEntry:
        return self.run.agents[self.index]


def build_checkpoint_header(checkpoint: SelectedCheckpoint) -> html.Header:
    """Build the panel's header, whose buttons select the adjacent checkpoints of the run."""
    agents, index = checkpoint.run.agents, checkpoint.index
    buttons = [
        build_icon_button(icon, tooltip, data_set={"checkpoint": agents[other_index].id})
        if 0 <= other_index < len(agents)
        else html.Span(className="square")
        for icon, tooltip, other_index in (
            ("left", "Previous checkpoint", index - 1),
            ("right", "Next checkpoint", index + 1),
        )
    ]
    return html.Header(
        [
            html.H2("Checkpoint"),
            html.Span(f"{index + 1:,} of {len(agents):,}", className="hint grow"),
            *buttons,
            build_icon_button(
                "close", "Clear the selection", data_set={"checkpoint": None, "baseline": None}
            ),
        ]
    )


def build_checkpoint_summary(checkpoint: SelectedCheckpoint, condition_name: str, is_baseline: bool) -> Node:
    """Build a checkpoint's name and statistics. They state their condition unless it is `condition_name`."""
    spec, group = checkpoint.agent.spec, checkpoint.group
    step_text = "no training step" if spec.training_step is None else f"step {spec.training_step:,}"
    # A periodic checkpoint is named by its rounded step.
    is_redundant = spec.name == checkpoint.run.name or re.fullmatch(r"[\d.,]+[kMB]? steps?", spec.name)
    subtitle = step_text if is_redundant else f"{spec.name} · {step_text}"
    title = html.Div(
        [
            build_swatch(checkpoint.colour),
            html.Div([html.B(checkpoint.run.name), html.Small(subtitle)], className="grow"),
            html.Span("baseline", className="tag") if is_baseline else None,
            build_icon_button("close", "Clear the baseline", data_set={"baseline": None})
            if is_baseline
            else None,
        ],
        className="checkpoint-title",
    )
    if not group.episodes:
        return html.Div([title, html.P("It has no episodes yet.", className="hint")], className="checkpoint")
    statistics = {
        "Return": group.return_text,
        "Mean length": format_number(group.mean_length),
        "Episodes": f"{len(group.episodes):,}",
    }
    terms = [html.Div([html.Dt(term), html.Dd(text)]) for term, text in statistics.items()]
    counts_text = ", ".join(
        f"{outcome}: {count:,}" for outcome, count in group.outcomes.counts.items() if count
    )
    outcome_bar = build_outcome_bar(group.outcomes)
    condition_text = (
        f"It has no episodes in “{condition_name}”. These are in “{group.name}”."
        if condition_name
        else f"Condition: {group.name}"
    )
    return html.Div(
        [
            title,
            html.Dl(terms),
            html.P(
                [outcome_bar, counts_text] if outcome_bar else "Outcomes are unknown.", className="outcomes"
            ),
            html.P(condition_text, className="hint") if group.name != condition_name else None,
        ],
        className="checkpoint",
    )


def build_checkpoint_links(
    prefix: str,
    environment: Environment,
    checkpoint: SelectedCheckpoint,
    baseline: SelectedCheckpoint | None,
    seed: int | None,
) -> Node:
    """Build the links that open `checkpoint` on other pages.

    Args:
        prefix: The dashboard's URL prefix.
        baseline: What Compare compares it with. By default, the run's previous checkpoint that has episodes,
            or else its next one.
        seed: The seed of the episode that is being replayed.
    """

    def build_page_link(label: str, tooltip: str, **params: object) -> Node:
        query = urlencode({"env": environment.key} | params, doseq=True)
        return build_link(label, f"{prefix}{label.lower()}?{query}", "outline", tooltip)

    agent, group, agents = checkpoint.agent, checkpoint.group, checkpoint.run.agents
    links = []
    if group.episodes:
        focus_tokens = build_focus_tokens(agent, group.name)
        episode = next((info for info in group.episodes if info.seed == seed), group.episodes[0])
        links.append(
            build_page_link(
                "Explore", "Its states on the map", focus=focus_tokens, open=agent.id, episode=episode.id
            )
        )
        candidates = (*reversed(agents[: checkpoint.index]), *agents[checkpoint.index + 1 :])
        if (
            other := baseline.agent
            if baseline
            else next((item for item in candidates if item.episodes), None)
        ):
            params = {
                "a": other.id,
                "b": agent.id,
                "condition": group.name,
                "seed": () if seed is None else seed,
            }
            links.append(build_page_link("Compare", f"With {other.title}", **params))
    links.append(build_page_link("Diagnose", "Run experiments that name what is wrong", agent=agent.id))
    return html.Div(links, className="checkpoint-links")
