"""An agent's decision rules as sentences, each with its measured agreement and a link to its steps."""

import json
from collections.abc import Iterator
from urllib.parse import urlencode

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import ACTION_PREFIX, OBSERVATION_PREFIX
from rlvisitor.analysis.core.episode import INFO_PREFIX, VALUE
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.focus_tokens import build_focus_tokens
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.summaries.rules import Rule, build_holdout_mask, fit_rules
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store

MAX_DIMENSIONS = 3
# Below this agreement, a rule is qualified with "often".
HIGH_AGREEMENT = 0.8
# Frame counters only encode time, and the other keys are known only after the action.
EXCLUDED_INFO_KEYS = ("frame_number", "episode.", "reward", "TimeLimit")


class RuleDescription(FrozenModel):
    text: str
    share: float
    """The coverage: the fraction of the agent's steps that satisfy the condition."""
    agreement: float
    """The fraction of the held-out steps that satisfy the condition on which the agent took the action."""
    usual: float
    """The base rate: the fraction of all steps on which the agent took the action."""
    link: str
    """The query string that selects the covered steps in Explore."""


def describe_policy(
    store: Store, agent: AgentEntry, env_key: str, condition_name: str | None = None
) -> list[RuleDescription]:
    """Fit decision rules to the agent's recorded actions in one condition, by default its default one.

    `env_key` is the environment of the rules' links.

    Raises:
        VisitorError: If the agent lacks the condition, or the step table has no action columns for it.
    """
    if not agent.episodes or agent.spec.action.kind == "none":
        raise VisitorError(f"{agent.title} has no recorded actions to describe.")
    selected_agent = agent.select_condition(condition_name)
    table = read_step_table(store, [selected_agent])
    features = {key: table.get_values(key) for key in _list_feature_columns(table)}
    holdout_mask, titles = build_holdout_mask(table.row_episode_indices), _build_column_titles(agent)
    focus_tokens = build_focus_tokens(agent, selected_agent.default_group.name)
    agent_query = [("env", env_key), *(("focus", token) for token in focus_tokens), ("only", "true")]
    descriptions = [
        RuleDescription(
            text=_format_rule(rule, action_phrases[rule.action], titles),
            share=rule.step_count / len(table),
            agreement=rule.agreement,
            usual=float(np.mean(actions == rule.action)),
            link=urlencode([*agent_query, *_build_range_filters(rule), ("colour", column)]),
        )
        for column, actions, action_phrases in _discretise_actions(table, agent)
        for rule in fit_rules(features, actions, holdout_mask)
    ]
    if not descriptions:
        raise VisitorError(f"The actions of {agent.title} have too many dimensions for rules.")
    return descriptions


def _list_feature_columns(table: StepTable) -> list[str]:
    """Return the observation's columns. Images have none, so they get the value, the step and `info`."""
    observation_columns = [key for key in table.numeric_columns if key.startswith(OBSERVATION_PREFIX)]
    return observation_columns or [
        key
        for key in table.numeric_columns
        if key in (VALUE, "t")
        or (
            key.startswith(INFO_PREFIX)
            and not any(excluded_key in key for excluded_key in EXCLUDED_INFO_KEYS)
        )
    ]


def _discretise_actions(table: StepTable, agent: AgentEntry) -> Iterator[tuple[str, Array, list[str]]]:
    """Yield each action column's key, its class index per step, and a verb phrase per class.

    A continuous dimension is split into thirds of its recorded range.
    """
    spec = agent.spec.action
    if spec.kind == "discrete":
        yield "action", table.get_values("action") - spec.start, [f"takes {name}" for name in spec.names]
        return
    for key in [key for key in table.numeric_columns if key.startswith(ACTION_PREFIX)][:MAX_DIMENSIONS]:
        name, values = key.removeprefix(ACTION_PREFIX), table.get_values(key)
        name = f"action {name}" if name.isdigit() else name
        if spec.kind != "continuous":
            unique_values, classes = np.unique(values, return_inverse=True)
            yield key, classes, [f"sets {name} to {value:g}" for value in unique_values]
            continue
        inner_edges = np.linspace(np.nanmin(values), np.nanmax(values), 4)[1:3]
        low, high = (float(f"{edge:.2g}") for edge in inner_edges)
        low_text, high_text = format_number(low), format_number(high)
        intervals = (f"below {low_text}", f"from {low_text} to {high_text}", f"above {high_text}")
        classes = (values >= low).astype(np.intp) + (values > high)
        yield key, classes, [f"keeps {name} {interval}" for interval in intervals]


def _build_column_titles(agent: AgentEntry) -> dict[str, str]:
    """Return the noun phrase for each feature column in a rule's sentence."""
    return {"t": "the step", VALUE: "its value"} | {
        OBSERVATION_PREFIX + name: title
        for part in agent.spec.observation
        if part.kind != "image"
        for name, title in zip(part.feature_names, part.feature_titles, strict=True)
    }


def _format_rule(rule: Rule, action_phrase: str, titles: dict[str, str]) -> str:
    if not rule.bounds:
        return f"Most often it {action_phrase}."
    condition = " and ".join(
        _format_condition(titles.get(key, key.removeprefix(INFO_PREFIX)), low, high)
        for key, (low, high) in rule.bounds.items()
    )
    qualifier = "often " if rule.agreement < HIGH_AGREEMENT else ""
    return f"When {condition}, it {qualifier}{action_phrase}."


def _format_condition(name: str, low: float, high: float) -> str:
    if np.isinf(low):
        return f"{name} is at most {format_number(high)}"
    if np.isinf(high):
        return f"{name} is above {format_number(low)}"
    return f"{name} is above {format_number(low)} and at most {format_number(high)}"


def _build_range_filters(rule: Rule) -> Iterator[tuple[str, str]]:
    """Yield query parameters that hide the steps outside each bound, as Explore cannot intersect ranges."""
    for key, (low, high) in rule.bounds.items():
        if np.isfinite(low):
            yield "hide", json.dumps([key, None, low])
        if np.isfinite(high):
            yield "hide", json.dumps([key, float(np.nextafter(np.float32(high), np.float32(np.inf))), None])
