"""The tables and JSON objects that list agents and episodes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.run_log import RANGE_EXPLANATION
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS, Outcome, OutcomeSummary

RATE_OUTCOMES: tuple[Outcome, ...] = ("success", "failure", "timeout")
DEFINITION_HINT = "`rlvisitor success EXPRESSION` defines success."
MAX_LISTED_ENVIRONMENTS = 4
MAX_TABLE_WIDTH = 120
COLUMN_GAP = "  "


def format_agent_table(agents: Sequence[AgentEntry], explain_unknown: bool) -> str:
    """Format the table of `agents`, followed by the sources of their outcomes.

    Args:
        explain_unknown: Whether to say that outcomes are unknown even if the table has no columns for them.
    """
    has_outcomes = any(group.outcomes.is_known for agent in agents for group in agent.conditions)
    rows = _build_agent_rows(agents, RATE_OUTCOMES if has_outcomes else ())
    if has_outcomes and sum(width + len(COLUMN_GAP) for width in _measure_columns(rows)) > MAX_TABLE_WIDTH:
        # Keep only the success rate's interval.
        for index in (rows[0].index("Failure"), rows[0].index("Timeout")):
            for row in rows:
                row[index] = row[index].partition(" ")[0]
    notes = ["Ranges in parentheses are 95% confidence intervals."] if has_outcomes else []
    if any((logged := agent.spec.logged) and logged.low != logged.high for agent in agents):
        notes.append(f"A range of logged returns gives {RANGE_EXPLANATION}.")
    folded_conditions = [group.condition for agent in agents for group in agent.folded_conditions]
    if any(not condition.is_example for condition in folded_conditions):
        notes.append("--json lists each perturbed condition, and `rlvisitor stress-test` compares them.")
    if any(condition.is_example for condition in folded_conditions):
        notes.append("A diagnosis selected the example episodes, so no rate or mean includes them.")
    notes += [f"{agent.id}: {item.text}." for agent in agents if (item := agent.spec.attachment)]
    notes += _describe_sources(agents) if has_outcomes or explain_unknown else []
    return "\n".join([format_table(rows), "", *notes]).rstrip()


def _build_agent_rows(agents: Sequence[AgentEntry], outcomes: Sequence[Outcome]) -> list[list[str]]:
    """Build the heading and a row per agent.

    A row per condition follows if an agent has several, or the default ones differ within its environment.
    """
    conditions: dict[str, set[Condition]] = defaultdict(set)
    default_conditions: dict[str, set[Condition]] = defaultdict(set)
    for agent in agents:
        conditions[agent.spec.env.id].update(group.condition for group in agent.conditions)
        default_conditions[agent.spec.env.id].update(group.condition for group in agent.listed_conditions[:1])
    titles_by_env_id = {env_id: build_condition_titles(values) for env_id, values in conditions.items()}

    def format_group(group: ConditionGroup) -> list[str]:
        rates = (_format_rate(group.outcomes, outcome) for outcome in outcomes)
        return [f"{len(group.episodes):,}", f"{group.step_count:,}", group.return_text, *rates]

    has_logs = any(agent.spec.logged for agent in agents)
    rows = [["Agent", "Episodes", "Steps", "Return", *map(str.capitalize, outcomes), "Logged return"]]
    for agent in agents:
        logged_text = agent.spec.logged.text if agent.spec.logged else "–"
        has_one_row = len(agent.conditions) <= 1 and not agent.folded_conditions
        if has_one_row and len(default_conditions[agent.spec.env.id]) <= 1:
            rows.append([agent.id, *format_group(agent.default_group), logged_text])
            continue
        totals = [f"{len(agent.episodes):,}", f"{agent.steps:,}", "", *("" for _ in outcomes)]
        rows.append([agent.id, *totals, logged_text])
        titles = titles_by_env_id[agent.spec.env.id]
        rows += [[f"  {titles[group.name]}", *format_group(group), ""] for group in agent.listed_conditions]
        if groups := agent.folded_conditions:
            counts = sum(len(group.episodes) for group in groups), sum(group.step_count for group in groups)
            title = f"  {agent.folded_title}"
            rows.append([title, *(f"{count:,}" for count in counts), "", *("" for _ in outcomes), ""])
    return rows if has_logs else [row[:-1] for row in rows]


def format_episode_table(agent: AgentEntry) -> str:
    """Format a row per episode. Outcomes appear if any is known, and conditions if there are several."""
    infos = agent.episodes
    columns = {
        "Episode": [info.id for info in infos],
        "Steps": [f"{info.length:,}" for info in infos],
        "Return": [format_number(info.total_reward) for info in infos],
        "End reason": [info.end_reason for info in infos],
    }
    sources = dict.fromkeys(source for group in agent.conditions for source in group.outcomes.sources)
    if sources:
        columns["Outcome"] = [
            "unfinished" if source == "unfinished" else outcome
            for outcome, source in agent.judgement_by_episode.values()
        ]
    if len(agent.conditions) > 1:
        columns["Condition"] = [condition.name for condition in agent.condition_by_episode.values()]
    table = format_table([[*columns], *zip(*columns.values(), strict=True)])
    source_text = " and ".join(SOURCE_DESCRIPTIONS[source] for source in sources)
    return f"{table}\n\nOutcomes are from {source_text}." if sources else table


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column left and the others right. No cell is cut, since users copy ids from it."""
    widths = _measure_columns(rows)

    def format_row(row: Sequence[str]) -> str:
        first, *others = (
            (cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True)
        )
        return COLUMN_GAP.join(["".join(first), *(padding + cell for cell, padding in others)]).rstrip()

    return "\n".join(map(format_row, rows))


def _measure_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def serialise_agent(agent: AgentEntry) -> dict[str, Any]:
    group = agent.default_group
    conditions = [_serialise_group(group) for group in agent.conditions]
    statistics = conditions[0] if conditions else _serialise_group(group)
    return {
        "id": agent.id,
        "run": agent.spec.run,
        "name": agent.spec.name,
        "env": agent.spec.env.id,
        "training_step": agent.spec.training_step,
        "episodes": len(agent.episodes),
        "steps": agent.steps,
        **{key: value for key, value in statistics.items() if key not in ("name", "episodes", "steps")},
        "conditions": conditions,
        "episode_ids": [episode.id for episode in agent.episodes],
        "description": agent.notes.description,
        "tags": agent.notes.tags,
        "pipeline": agent.spec.pipeline,
        "logged": agent.spec.logged
        and {key: _replace_non_finite(value) for key, value in agent.spec.logged.model_dump().items()},
        "warnings": agent.warnings,
        "attachment": (attachment := agent.spec.attachment)
        and attachment.model_dump() | {"reproduces_actions": attachment.reproduces_actions},
    }


def serialise_episodes(agent: AgentEntry) -> list[dict[str, Any]]:
    return [
        {
            "id": info.id,
            "seed": info.seed,
            "greedy": info.greedy,
            "length": info.length,
            "total_reward": _replace_non_finite(info.total_reward),
            "terminated": info.terminated,
            "truncated": info.truncated,
            "condition": agent.condition_by_episode[info.id].name,
            "outcome": agent.judgement_by_episode[info.id].outcome,
            "outcome_source": agent.judgement_by_episode[info.id].source,
        }
        for info in agent.episodes
    ]


def _serialise_group(group: ConditionGroup) -> dict[str, Any]:
    estimates = {"mean_return": _replace_non_finite(group.mean_return), **serialise_outcomes(group.outcomes)}
    if group.condition.is_example:
        estimates |= {key: None for key in estimates if key.endswith(("_return", "_rate", "_interval"))}
    return {"name": group.name, "episodes": len(group.episodes), "steps": group.step_count, **estimates}


def serialise_outcomes(outcomes: OutcomeSummary) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for outcome in RATE_OUTCOMES:
        rate = outcomes.estimate_rate(outcome)
        result[f"{outcome}_rate"] = rate.value if rate else None
        result[f"{outcome}_interval"] = [rate.low, rate.high] if rate else None
    result["outcome_counts"] = outcomes.counts
    result["outcome_source"] = next(iter(outcomes.sources), None)
    return result


def _replace_non_finite(value: object) -> object:
    """Return None for NaN and infinity, which JSON lacks."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_rate(outcomes: OutcomeSummary, outcome: Outcome) -> str:
    """Format a rate as "80% (44–96)". A rate of episodes with mixed results never reads as 0% or 100%."""
    rate = outcomes.estimate_rate(outcome)
    if rate is None or rate.low is None or rate.high is None:
        return "–"
    value = f"{rate.value:.0%}"
    if 0 < rate.value < 1:
        value = {"0%": "<1%", "100%": ">99%"}.get(value, value)
    return f"{value} ({100 * rate.low:.0f}–{100 * rate.high:.0f})"


def _describe_sources(agents: Sequence[AgentEntry]) -> list[str]:
    """Return a sentence for each source of outcomes, with the environments that it applies to."""
    env_ids_by_text: dict[str, dict[str, None]] = defaultdict(dict)
    for agent in agents:
        for group in agent.conditions:
            if group.outcomes.is_known:
                text = f"Outcomes{{}} are from {group.outcomes.source_text}."
            elif group.outcomes.episode_count and not agent.spec.is_off_policy:
                text = f"Rates{{}} are not shown where any episode's outcome is unknown. {DEFINITION_HINT}"
            else:
                continue
            env_ids_by_text[text][agent.spec.env.id] = None
    has_one_environment = len({agent.spec.env.id for agent in agents}) == 1
    return [
        text.format("" if has_one_environment else f" of {_format_environments([*env_ids])}")
        for text, env_ids in sorted(env_ids_by_text.items())
    ]


def _format_environments(env_ids: list[str]) -> str:
    hidden_count = len(env_ids) - MAX_LISTED_ENVIRONMENTS
    return ", ".join(env_ids[:MAX_LISTED_ENVIRONMENTS]) + (
        f" and {hidden_count:,} more" if hidden_count > 0 else ""
    )
