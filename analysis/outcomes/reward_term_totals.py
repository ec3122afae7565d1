"""The reward terms of one condition, summed over each episode and averaged over each checkpoint."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from rlvisitor.analysis.core.catalog import AgentEntry, list_conditions
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.reward_terms import RewardDecomposition
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.analysis.core.success.outcome import Outcome


class EpisodeTerms(FrozenModel):
    """The sum of each reward term over one episode."""

    episode: str
    title: str
    outcome: Outcome
    total_reward: float | None
    terms: dict[str, float]
    """By info key, multiplied by the checkpoint's `weights`."""
    remainder: float | None
    """`total_reward` minus the sum of `terms`. None for an episode without rewards."""


class CheckpointTerms(FrozenModel):
    """One agent's means of the fields of `EpisodeTerms`."""

    agent: str
    run: str
    training_step: int | None
    mean_return: float | None
    terms: dict[str, float]
    remainder: float | None
    weights: dict[str, float]
    """All 1, unless fitted weights reproduce the reward exactly."""
    note: str
    """How the terms relate to the reward."""
    episodes: list[EpisodeTerms]


class RewardTermTotals(FrozenModel):
    """The reward terms of the agents that log any, in one condition."""

    condition: str | None
    """None if no agent logs a term."""
    conditions: list[str]
    """All conditions of the agents that log terms."""
    checkpoints: list[CheckpointTerms]
    """By run, in training order."""
    omitted_agents: list[str]
    """The agents that log terms, but have no episode in `condition`."""

    @property
    def term_names(self) -> list[str]:
        return [*dict.fromkeys(name for checkpoint in self.checkpoints for name in checkpoint.terms)]

    @property
    def notes(self) -> list[str]:
        """The checkpoints' distinct notes, with their runs if there are several, and any omission."""
        runs_by_note: dict[str, dict[str, None]] = defaultdict(dict)
        for checkpoint in self.checkpoints:
            runs_by_note[checkpoint.note][checkpoint.run] = None
        notes = [
            f"{', '.join(runs)}: {note}" if len(runs_by_note) > 1 else note
            for note, runs in runs_by_note.items()
        ]
        if self.omitted_agents:
            notes.append(
                f"Not recorded in this condition: {format_count(len(self.omitted_agents), 'agent')}."
            )
        return notes


def list_agents_with_terms(table: StepTable) -> list[AgentEntry]:
    decompositions = table.reward_decompositions
    return [agent for agent in table.agents if any(info.id in decompositions for info in agent.episodes)]


def compute_term_totals(
    table: StepTable, agents: Sequence[AgentEntry], condition_name: str | None = None
) -> RewardTermTotals:
    """Sum the terms of the episodes of `agents` in one condition.

    Args:
        table: The steps of `agents`, and of the other checkpoints of their runs.
        agents: Agents from `list_agents_with_terms`.
        condition_name: By default, the condition that most of `agents` have.

    Raises:
        VisitorError: If none of `agents` has the condition `condition_name`.
    """
    if not agents:
        return RewardTermTotals(condition=None, conditions=[], checkpoints=[], omitted_agents=[])
    condition = _choose_condition(agents, condition_name)
    decompositions = table.reward_decompositions
    episodes_by_agent: dict[str, list[EpisodeSteps]] = defaultdict(list)
    for episode in table.episodes:
        if episode.info.id in decompositions and episode.condition == condition:
            episodes_by_agent[episode.agent.id].append(episode)
    return RewardTermTotals(
        condition=condition.name,
        conditions=[other.name for other in list_conditions(agents)],
        checkpoints=[
            _average_episodes(episodes, decompositions[episodes[0].info.id])
            for agent in agents
            if (episodes := episodes_by_agent[agent.id])
        ],
        omitted_agents=[agent.id for agent in agents if not episodes_by_agent[agent.id]],
    )


def _choose_condition(agents: Sequence[AgentEntry], condition_name: str | None) -> Condition:
    conditions = {condition.name: condition for condition in list_conditions(agents)}
    if not condition_name:
        agent_counts = Counter(group.condition for agent in agents for group in agent.conditions)
        return max(conditions.values(), key=agent_counts.__getitem__)
    if condition_name not in conditions:
        raise VisitorError(
            f"No episode with reward terms has the condition {condition_name!r}. "
            f"Available conditions: {', '.join(map(repr, conditions))}."
        )
    return conditions[condition_name]


def _sum_episode(episode: EpisodeSteps, decomposition: RewardDecomposition) -> EpisodeTerms:
    has_rewards = episode.info.total_reward is not None
    return EpisodeTerms(
        episode=episode.info.id,
        title=episode.info.title,
        outcome=episode.judgement.outcome,
        total_reward=episode.info.total_reward,
        terms={name: values.sum() for name, values in decomposition.compute_contributions(episode).items()},
        remainder=decomposition.compute_remainder(episode).sum() if has_rewards else None,
    )


def _average_episodes(
    episodes: Sequence[EpisodeSteps], decomposition: RewardDecomposition
) -> CheckpointTerms:
    agent, totals = episodes[0].agent, [_sum_episode(episode, decomposition) for episode in episodes]
    returns = [total.total_reward for total in totals if total.total_reward is not None]
    remainders = [total.remainder for total in totals if total.remainder is not None]
    return CheckpointTerms(
        agent=agent.id,
        run=agent.spec.run,
        training_step=agent.spec.training_step,
        mean_return=fmean(returns) if returns else None,
        terms={name: fmean(total.terms[name] for total in totals) for name in decomposition.weights},
        remainder=fmean(remainders) if remainders else None,
        weights=dict(decomposition.weights),
        note=decomposition.describe(),
        episodes=totals,
    )
