"""Comparison of the returns and outcomes of two to four agents, and of their episodes on the same seed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, build_short_titles, select_common_condition
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.estimates import Estimate
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.success.outcome import OutcomeSource
from rlvisitor.analysis.diagnosis.comparability import (
    Differences,
    find_differences,
    format_differences,
    has_unequal_step_cap,
)
from rlvisitor.analysis.diagnosis.policy_diff import compute_disagreement_mask
from rlvisitor.analysis.diagnosis.return_statistics import (
    ReturnComparison,
    ReturnSamples,
    adjust_p_values,
    compare_returns,
    estimate_interquartile_mean,
    estimate_mean,
    select_compared_returns,
)
from rlvisitor.analysis.diagnosis.success_statistics import SuccessComparison, compare_success_rates
from rlvisitor.cache.store import Store

MAX_AGENTS = 4
# A fraction of a continuous action's range.
SAME_ACTION_TOLERANCE = 0.01


class AgentScore(FrozenModel):
    """An agent's statistics in one condition. An estimate is None without returns or known outcomes."""

    agent: str
    condition: str
    episodes: int
    """The number of episodes that have a return."""
    returns: list[float] = Field(repr=False)
    mean: Estimate | None
    iqm: Estimate | None
    success: Estimate | None
    failure: Estimate | None
    timeout: Estimate | None
    outcome_sources: tuple[OutcomeSource, ...]


class PairwiseComparison(FrozenModel):
    first: str
    second: str
    duel: ReturnComparison | None
    """None if the returns are not comparable, in which case `sentence` gives the reason."""
    success: SuccessComparison | None
    """None if an outcome is unknown, or the outcomes are not comparable."""
    differences: list[tuple[str, str]]
    """The settings of the condition and reward function that differ: the first agent's and the second's."""
    sentence: str


class Comparison(FrozenModel):
    scores: list[AgentScore]
    pairs: list[PairwiseComparison]
    """In the order of `itertools.combinations(scores, 2)`."""


class _Pair:
    """Two agents with one condition each, and the samples of theirs that are comparable."""

    def __init__(self, first: AgentEntry, second: AgentEntry) -> None:
        self.first, self.second = first, second
        self.differences: Differences = find_differences(first, second)
        # The effect of the condition is what a comparison of an agent with itself measures.
        self.has_condition_conflict = bool(self.differences.condition) and (
            first.id != second.id or has_unequal_step_cap([*first.episodes, *second.episodes])
        )
        self.samples: ReturnSamples | None = None
        if not (self.has_condition_conflict or self.differences.reward):
            self.samples = select_compared_returns(first.episodes, second.episodes)

    def compare_success_rates(self) -> SuccessComparison | None:
        first, second = self.first.default_group.outcomes, self.second.default_group.outcomes
        is_judged_by_reward = "reward" in (*first.sources, *second.sources)
        if self.has_condition_conflict or (self.differences.reward and is_judged_by_reward):
            return None
        return compare_success_rates(first, second)

    def describe_returns(self, duel: ReturnComparison | None, titles: tuple[str, str]) -> str:
        if duel and self.samples:
            return " ".join([duel.describe(*titles), *self._list_caveats(self.samples, titles)])
        subject, (condition, reward) = " and ".join(titles), self.differences
        if not (self.first.returns and self.second.returns):
            return f"{subject} cannot be compared. One has no returns."
        reasons = [
            *(
                [f"were played in different conditions ({format_differences(condition)})"]
                if condition
                else []
            ),
            *([f"have different reward functions ({format_differences(reward)})"] if reward else []),
        ]
        needs_recording = self.has_condition_conflict and self.first.id != self.second.id
        advice = " Record both in one condition to compare them." if needs_recording else ""
        return f"{subject} {' and '.join(reasons)}, so their returns are not ranked.{advice}"

    def _list_caveats(self, samples: ReturnSamples, titles: tuple[str, str]) -> list[str]:
        caveats = []
        conditions = self.first.default_group.condition, self.second.default_group.condition
        if self.first.id == self.second.id:
            caveats.append("This compares two conditions of one agent.")
        elif conditions[0].greedy != conditions[1].greedy:
            function_title, other_title = titles if conditions[0].greedy is None else titles[::-1]
            selection = conditions[conditions[0].greedy is None].name_parts[0]
            caveats.append(
                f"Their conditions differ: {function_title} selects its own actions, and those of "
                f"{other_title} are {selection}."
            )
        if len(samples.first) + len(samples.second) < len(self.first.returns) + len(self.second.returns):
            caveats.append(
                f"This uses only the {format_count(len(samples.first), 'seed')} that both played, on which "
                f"the mean is {format_number(samples.first.mean())} for {titles[0]} and "
                f"{format_number(samples.second.mean())} for {titles[1]}."
            )
        return caveats


def get_compared_agents(
    catalog: Catalog, agent_ids: Sequence[str], condition_name: str | None = None
) -> list[AgentEntry]:
    """Look up `agent_ids` of one environment, and restrict each to the condition that it is compared in.

    Args:
        agent_ids: 2 to `MAX_AGENTS` different agents, or one agent to compare its conditions.
        condition_name: A condition that all the agents have. By default the one that most of them have.
    """
    agents = [catalog.get_agent(agent_id) for agent_id in agent_ids]
    if len(set(agent_ids)) == 1 and len(agents[0].conditions) > 1:
        return select_own_conditions(agents[0], condition_name)
    if not 2 <= len(set(agent_ids)) == len(agent_ids) <= MAX_AGENTS:
        raise VisitorError(
            f"A comparison needs 2 to {MAX_AGENTS} different agents, or one with several conditions, got "
            f"{', '.join(agent_ids) or 'none'}."
        )
    if len(env_ids := dict.fromkeys(agent.spec.env.id for agent in agents)) > 1:
        raise VisitorError(f"Returns from different environments cannot be compared: {', '.join(env_ids)}.")
    if condition_name:
        return [agent.select_condition(condition_name) for agent in agents]
    return select_common_condition(agents)


def select_own_conditions(agent: AgentEntry, condition_name: str | None = None) -> list[AgentEntry]:
    """Return `agent` in its default condition and in `condition_name`, or in its first `MAX_AGENTS` ones."""
    groups = [group for group in agent.conditions if not group.condition.is_example]
    names = [group.name for group in (groups if len(groups) > 1 else agent.conditions)[:MAX_AGENTS]]
    if condition_name and condition_name != names[0]:
        names = [names[0], condition_name]
    return [agent.select_condition(name) for name in names]


def is_self_comparison(agents: Sequence[AgentEntry]) -> bool:
    """Return whether `agents` are one agent in several conditions."""
    return len(agents) > 1 and agents[0].id == agents[1].id


def build_compared_titles(agents: Sequence[AgentEntry]) -> list[str]:
    """Return each agent's short title, or its quoted condition if an agent is compared with itself."""
    if is_self_comparison(agents):
        conditions = build_condition_titles(agent.default_group.condition for agent in agents)
        return [f"“{title}”" for title in conditions.values()]
    return [*build_short_titles(agents).values()]


def compute_agent_score(agent: AgentEntry) -> AgentScore:
    """Compute the statistics of the agent's default condition."""
    group = agent.default_group
    return AgentScore(
        agent=agent.id,
        condition=group.name,
        episodes=len(group.returns),
        returns=group.returns,
        mean=estimate_mean(group.returns) if group.returns else None,
        iqm=estimate_interquartile_mean(group.returns) if group.returns else None,
        success=group.outcomes.estimate_rate("success"),
        failure=group.outcomes.estimate_rate("failure"),
        timeout=group.outcomes.estimate_rate("timeout"),
        outcome_sources=group.outcomes.sources,
    )


def compare_agents(agents: Sequence[AgentEntry]) -> Comparison:
    """Compare different `agents` in the condition that most of them have."""
    return compare_selected_agents(select_common_condition(agents))


def compare_selected_agents(agents: Sequence[AgentEntry]) -> Comparison:
    """Score `agents`, which have one condition each, and compare every pair with Holm's correction."""
    pairs = [_Pair(first, second) for first, second in combinations(agents, 2)]
    duels = _adjust_for_pairs([compare_returns(*pair.samples) if pair.samples else None for pair in pairs])
    successes = _adjust_for_pairs([pair.compare_success_rates() for pair in pairs])
    title_pairs = combinations(build_compared_titles(agents), 2)
    return Comparison(
        scores=[compute_agent_score(agent) for agent in agents],
        pairs=[
            PairwiseComparison(
                first=pair.first.id,
                second=pair.second.id,
                duel=duel,
                success=success,
                differences=[*pair.differences.condition, *pair.differences.reward],
                sentence=pair.describe_returns(duel, titles)
                + (f" {success.describe(*titles)}" if success else ""),
            )
            for pair, duel, success, titles in zip(pairs, duels, successes, title_pairs, strict=True)
        ],
    )


def find_first_divergence(store: Store, episodes: Sequence[EpisodeInfo]) -> int | None:
    """Return the first step at which the actions of `episodes` differ, or None if there is none."""
    length = min(info.length for info in episodes)
    specs = [store.read_agent_spec(info.agent).action for info in episodes]
    sequences = [store.open_episode(info.id).actions[:length].reshape(length, -1) for info in episodes]
    if any(spec.kind == "none" for spec in specs):
        return None
    if all(spec.kind == "discrete" for spec in specs):
        # Compare names, since two agents of one environment can index their actions differently.
        sequences = [
            np.array(spec.names)[actions - spec.start] for spec, actions in zip(specs, sequences, strict=True)
        ]
    elif len({(spec.kind, len(spec.names)) for spec in specs}) > 1:
        return 0
    masks = [
        compute_disagreement_mask(first, second, specs[0], SAME_ACTION_TOLERANCE)
        for first, second in combinations(sequences, 2)
    ]
    has_diverged = np.any(masks, axis=0)
    return int(has_diverged.argmax()) if has_diverged.any() else None


def _adjust_for_pairs[Test: (ReturnComparison, SuccessComparison)](
    tests: Sequence[Test | None],
) -> list[Test | None]:
    p_values = iter(adjust_p_values([test.adjusted_p_value or 0.0 for test in tests if test]))
    return [test.model_copy(update={"adjusted_p_value": next(p_values)}) if test else None for test in tests]
