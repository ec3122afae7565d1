"""Checks of whether agents can be evaluated on each other's states, as in a policy diff."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rlvisitor.analysis.agents.loaders import get_policy_remedy, has_policy
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.policy_diff import get_incompatibility_error, have_same_imported_data
from rlvisitor.analysis.diagnosis.return_statistics import match_episodes_by_seed
from rlvisitor.cache.store import Store

COMPARED_STEP_COUNT = 20
EPISODE_PAIR_CACHE_SIZE = 4096


def get_compatibility_error(store: Store, first: AgentEntry, second: AgentEntry) -> str | None:
    """Return why one agent cannot be evaluated on the other's states, or None if it can."""
    if spec_error := get_incompatibility_error(first.spec, second.spec):
        return spec_error
    if first.spec.run == second.spec.run or first.spec.has_same_env_source(second.spec):
        return None
    if have_same_imported_data(first.spec, second.spec):
        return None
    # The wrappers of an environment object have unknown settings, so compare the recorded states.
    prefix = f"{first.title} and {second.title} cannot be evaluated on the same states:"
    episodes_by_seed = match_episodes_by_seed(
        [[info for info in agent.episodes if info.has_own_environment] for agent in (first, second)]
    )
    if (episode_pair := next(iter(episodes_by_seed.values()), None)) is None:
        return f"{prefix} the preprocessing of one is unknown, and they share no seed to verify it on."
    try:
        if _have_same_states(store, *episode_pair):
            return None
    except VisitorError as error:
        # A corrupt episode must not prevent Explore from opening.
        return str(error)
    return f"{prefix} the same seed and actions give different states, so their preprocessing differs."


@lru_cache(EPISODE_PAIR_CACHE_SIZE)
def _have_same_states(store: Store, first_info: EpisodeInfo, second_info: EpisodeInfo) -> bool:
    """Compare two episodes' states up to their first different action, within `COMPARED_STEP_COUNT` steps.

    Cached, because Explore calls this for every new step table and stored episodes are immutable.
    """
    first, second = store.open_episode(first_info.id), store.open_episode(second_info.id)
    steps = np.arange(min(len(first), len(second), COMPARED_STEP_COUNT))
    is_same_action = (first.read_actions(steps) == second.read_actions(steps)).reshape(len(steps), -1).all(1)
    common_steps = np.arange(1 + np.cumprod(is_same_action).sum())
    first_states, second_states = first.read_states(common_steps), second.read_states(common_steps)
    return all(np.allclose(part, second_states[key], equal_nan=True) for key, part in first_states.items())


def get_evaluation_error(store: Store, reference_agent: AgentEntry, agent: AgentEntry) -> str | None:
    """Return why `agent` cannot be evaluated on the states of `reference_agent`, or None if it can."""
    if not has_policy(agent.spec):
        remedy = get_policy_remedy(agent.spec)
        return f"The workspace has the episodes of {agent.title}, but no network to evaluate.{remedy}"
    return get_compatibility_error(store, reference_agent, agent)


def validate_comparable_agents(store: Store, agents: Sequence[AgentEntry]) -> None:
    """Raise `VisitorError` unless all `agents` can be evaluated on the states of the first."""
    for agent in agents:
        if message := get_evaluation_error(store, agents[0], agent):
            raise VisitorError(message)


def _list_agents_with_policies(environment: Environment) -> list[AgentEntry]:
    return [agent for agent in environment.agents if has_policy(agent.spec)]


def find_comparable_agents(store: Store, environment: Environment) -> list[AgentEntry]:
    """Return the largest group of compatible agents that have policies. The last group wins a tie."""
    groups: list[list[AgentEntry]] = []
    for agent in _list_agents_with_policies(environment):
        for group in groups:
            if get_compatibility_error(store, group[0], agent) is None:
                group.append(agent)
                break
        else:
            groups.append([agent])
    return max(reversed(groups), key=len, default=[])


def get_no_comparable_agents_error(store: Store, environment: Environment) -> str | None:
    """Return why `find_comparable_agents` found fewer than two agents."""
    agents = _list_agents_with_policies(environment)
    if len(agents) == 1 and (attachment := agents[0].spec.attachment):
        return (
            f"A policy diff needs a second network. {agents[0].title} matches {attachment.percent_text} of "
            "the recorded actions, and the column policy_mismatch shows where."
        )
    if len(agents) < 2:
        return "A policy diff needs two agents with stored networks, such as two checkpoints of a run."
    return get_compatibility_error(store, agents[0], agents[1])


def list_compatible_episodes(
    store: Store, environment: Environment, agents: Sequence[AgentEntry]
) -> list[EpisodeInfo]:
    """Return the episodes of `environment` on whose states the mutually compatible `agents` can be run."""
    return [
        info
        for recorded_agent in environment.agents
        if get_compatibility_error(store, agents[0], recorded_agent) is None
        for info in recorded_agent.episodes
    ]
