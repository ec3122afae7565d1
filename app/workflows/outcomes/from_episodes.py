"""Conversion of an agent's recorded episodes in one condition to a rollout set."""

import numpy as np

from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.columns import ACTION_PREFIX, OBSERVATION_PREFIX
from rlvisitor.analysis.core.episode import ENTROPY, INFO_PREFIX, VALUE, zero_out_non_finite
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.reward_terms import RewardDecomposition
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.outcomes.domain import Columns
from rlvisitor.analysis.outcomes.rollouts import RETURN, REWARD, Outcomes, RolloutSet
from rlvisitor.app.workflows.common.validation import validate_has_episodes
from rlvisitor.app.workflows.outcomes.reward_terms import list_run_agents
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store

# The names of the reward components that are added here. URLs refer to them.
ENV_REWARD_COMPONENT = "environment's reward"
RESIDUAL_COMPONENT = "rest of the reward"


def load_recorded_outcomes(
    store: Store, catalog: Catalog, agent_id: str, condition_name: str | None = None
) -> Outcomes:
    """Return an agent's episodes in one condition, with the weights that reproduce the recorded rewards.

    Raises:
        VisitorError: If the agent has no episode in the condition, by default its default condition.
    """
    validate_has_episodes(agent := catalog.get_agent(agent_id))
    selected_agent, agent_table = agent.select_condition(condition_name), read_step_table(store, [agent])
    condition = selected_agent.default_group.condition
    table = StepTable([episode for episode in agent_table.episodes if episode.condition == condition])
    decomposition = None
    if agent_table.reward_decompositions:
        # The checkpoints of a run share one decomposition. A corrupt episode of another one is skipped.
        run_table = read_step_table(store, list_run_agents(catalog, agent_id), agent_table, load_errors=[])
        decomposition = run_table.reward_decompositions.get(table.episodes[0].info.id)
    components, weights = _build_components(table, decomposition)
    term_keys = {INFO_PREFIX + name for name in decomposition.weights} if decomposition else set()
    used_names = {RETURN, REWARD, *components}

    def assign_name(key: str) -> str:
        name = key.removeprefix(OBSERVATION_PREFIX).removeprefix(INFO_PREFIX)
        name = table.columns[key].label if name in used_names or name.isdigit() else name
        used_names.add(name)
        return name

    states = {
        assign_name(key): np.concatenate(
            [episode.stored_columns[key] for episode in table.episodes], dtype=np.float64
        )
        for key in table.episodes[0].stored_columns
        if key.startswith(OBSERVATION_PREFIX)
    }
    keys_by_name = {
        assign_name(key): key
        for key in table.numeric_columns
        if (key in (VALUE, ENTROPY) or key.startswith((INFO_PREFIX, ACTION_PREFIX))) and key not in term_keys
    }
    if not (states or keys_by_name or components):
        raise VisitorError(f"The episodes of {agent.title} have no numeric variables to plot.")
    rollouts = RolloutSet.from_flat_columns(
        table.lengths,
        states,
        components | {name: table.get_values(key) for name, key in keys_by_name.items()},
        [*components],
        last_value_variables=[name for name, key in keys_by_name.items() if key.startswith(INFO_PREFIX)],
    )
    return Outcomes(rollouts, weights, id=agent.id, agent=selected_agent)


def _build_components(
    table: StepTable, decomposition: RewardDecomposition | None
) -> tuple[Columns, dict[str, float]]:
    """Return the reward components, and the weights under which they sum to the recorded reward."""
    has_rewards = "reward" in table.columns
    if decomposition is None:
        rewards = (
            {ENV_REWARD_COMPONENT: zero_out_non_finite(table.get_values("reward"))} if has_rewards else {}
        )
        return rewards, dict.fromkeys(rewards, 1.0)
    episode_terms = [*map(decomposition.read_terms, table.episodes)]
    components: Columns = {}
    weights: dict[str, float] = {}
    for key, weight in decomposition.weights.items():
        name = key.replace("_", " ")
        components[name], weights[name] = np.concatenate([terms[key] for terms in episode_terms]), weight
    if has_rewards and not decomposition.is_exact:
        remainders = np.concatenate([*map(decomposition.compute_remainder, table.episodes)])
        components[RESIDUAL_COMPONENT], weights[RESIDUAL_COMPONENT] = zero_out_non_finite(remainders), 1.0
    return components, weights
