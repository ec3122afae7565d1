"""The input and output types of the diagnostic checks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field, JsonValue

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Span
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.advice import Problem, get_advice
from rlvisitor.analysis.diagnosis.checkpoint_series import Checkpoint, list_comparable_checkpoints
from rlvisitor.analysis.diagnosis.reward_profile import RewardProfile

# The share of failures and timeouts from which they are a finding.
MIN_UNSUCCESSFUL_FRACTION = 0.2


class StepRange(NamedTuple):
    """The steps of one episode from `start` to `end`, which is exclusive."""

    episode: str
    start: int
    end: int


class CheckResult(NamedTuple):
    """The problem that one check detected in one agent and condition."""

    extent: float
    """The degree to which the agent's episodes are affected, from 0 to 1. It scales the severity."""
    summary: str
    evidence: str
    step_ranges: Sequence[StepRange]
    """The affected steps, worst case first."""
    advice: str
    baseline_agent_id: str = ""
    """The agent that it was compared with, if any."""
    title: str = ""
    """Replaces the check's title."""
    severity_factor: float = 1


class Cause(FrozenModel):
    """What an experiment has confirmed to be behind a finding."""

    name: str
    """The reward term, start-state feature, setting, perturbation or layer."""
    first_checkpoint: str | None = None
    """The id of the earliest checkpoint from which the run shows it, if that was established."""
    p_value: float | None = None
    """Adjusted for the tests of its experiment. None if the measurement has no sampling error."""
    measurements: dict[str, JsonValue] = Field(default_factory=dict)
    """The figures behind the finding, which depend on its kind."""


class Finding(FrozenModel):
    """A problem of one agent in one condition.

    `episode`, `start` and `end` (exclusive) locate its worst case. `episode` is empty if all episodes of a
    stored cause have been deleted.
    """

    kind: str
    """A key of `CHECKS`, or of `CAUSE_KINDS` if it has a `cause`."""
    title: str
    agent: str
    condition: str
    """The name of the condition whose episodes were checked."""
    episode: str
    start: int
    end: int
    severity: float
    """From 0 to 1."""
    sentence: str
    evidence: str
    advice: str
    other: str = ""
    """The id of the agent that it was compared with, if any."""
    steps: dict[str, tuple[Span, ...]] = Field(repr=False)
    """All affected step ranges, by episode id."""
    cause: Cause | None = Field(None, exclude_if=lambda cause: cause is None)

    @property
    def full_title(self) -> str:
        """`title`, followed by the name of the cause if there is one."""
        return f"{self.title}: {self.cause.name}" if self.cause else self.title

    def map_episodes(self, get_id: Callable[[str], str | None]) -> Finding:
        """Return a copy with each episode id replaced by `get_id(id)`, and dropped if that is None."""
        steps = {new_id: spans for key, spans in self.steps.items() if (new_id := get_id(key))}
        remaining_ranges = (StepRange(key, *span) for key, spans in steps.items() for span in spans)
        worst_range = (
            StepRange(episode_id, self.start, self.end)
            if (episode_id := get_id(self.episode))
            else next(remaining_ranges, StepRange("", 0, 0))
        )
        return self.model_copy(update={"steps": steps, **worst_range._asdict()})


@dataclass(frozen=True)
class CheckInput:
    """One agent's episodes in one condition."""

    agent: AgentEntry
    """The agent with all of its conditions."""
    group: ConditionGroup
    episodes: Sequence[EpisodeSteps]
    run_agents: Sequence[AgentEntry]
    """The agents of the same run, including this one, in training order."""
    reward_profile: RewardProfile | None
    """That of all episodes with the same environment arguments. None if they have no rewards."""
    read_states: Callable[[str, Array], Array]
    """Maps an episode id and step indices to one flattened state per step."""
    read_actions: Callable[[str], Array]
    """Maps an episode id to its actions."""

    @cached_property
    def step_count(self) -> int:
        return sum(episode.info.length for episode in self.episodes)

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """This checkpoint and the others of its run that have the same condition, in training order."""
        return list_comparable_checkpoints(Checkpoint(self.agent, self.group), self.run_agents)

    @cached_property
    def is_superseded(self) -> bool:
        """Whether a later checkpoint of the same run is better in the same condition."""
        index = [checkpoint.agent.id for checkpoint in self.checkpoints].index(self.agent.id)
        return any(later.is_better_than(self.checkpoints[index]) for later in self.checkpoints[index + 1 :])

    @property
    def always_succeeds(self) -> bool:
        return self.group.success_rate == 1

    @cached_property
    def has_lives(self) -> bool:
        return any(LIFE_LOST in episode.stored_columns for episode in self.episodes)

    @cached_property
    def unsuccessful_episodes(self) -> list[EpisodeSteps]:
        """The failures and timeouts, except for episodes that the user's step cap ended.

        A game with lives always ends by losing them, so the reward heuristic does not count there.
        """
        return [
            episode
            for episode in self.episodes
            if episode.judgement.outcome in ("failure", "timeout")
            and not self.is_cut_off(episode)
            and not (self.has_lives and episode.judgement.source == "reward")
        ]

    @property
    def is_often_unsuccessful(self) -> bool:
        count = len(self.unsuccessful_episodes)
        return count > 0 and count / self.group.outcomes.episode_count >= MIN_UNSUCCESSFUL_FRACTION

    def is_cut_off(self, episode: EpisodeSteps) -> bool:
        """Return whether the step cap that the user requested ended `episode`."""
        return episode.info.capped and self.group.is_cut_off

    def get_advice(self, problem: Problem) -> str:
        return get_advice(problem, self.agent.spec)

    @cached_property
    def actions(self) -> list[Array]:
        """One array of shape (steps, action dimensions) per episode."""
        return [
            np.reshape(
                episode.stored_columns["action"]
                if "action" in episode.stored_columns
                else self.read_actions(episode.info.id),
                (episode.info.length, -1),
            )
            for episode in self.episodes
        ]

    def get_column(self, key: str) -> Array:
        """Return the column `key` of `episodes`, with NaN for those that lack it."""
        return np.concatenate([episode.get_column(key) for episode in self.episodes])

    def split_by_episode(self, values: Array) -> Iterator[tuple[EpisodeSteps, Array]]:
        """Pair each episode with its rows of `values`, which has one row per step of `episodes`."""
        episode_ends = np.cumsum([episode.info.length for episode in self.episodes])
        return zip(self.episodes, np.split(values, episode_ends[:-1]), strict=True)

    @cached_property
    def failure_steps(self) -> Mapping[str, Array]:
        """The steps with a lost life or a terminal failure, by episode id."""
        steps_by_episode = {}
        for episode in self.episodes:
            is_failure = episode.get_column(LIFE_LOST) == 1
            if episode.info.terminated and LIFE_LOST not in episode.stored_columns:
                is_failure[-1] = episode.judgement.outcome == "failure"
            steps_by_episode[episode.info.id] = np.flatnonzero(is_failure)
        return steps_by_episode


def group_step_ranges(step_ranges: Iterable[StepRange]) -> dict[str, tuple[Span, ...]]:
    """Convert `step_ranges` to `Finding.steps`."""
    spans_by_episode: dict[str, list[Span]] = defaultdict(list)
    for episode_id, start, end in step_ranges:
        spans_by_episode[episode_id].append((start, end))
    return {episode_id: tuple(sorted(spans)) for episode_id, spans in spans_by_episode.items()}


def get_episode_range(episode: EpisodeSteps) -> StepRange:
    return StepRange(episode.info.id, 0, episode.info.length)


def list_ranges_by_return(episodes: Iterable[EpisodeSteps]) -> list[StepRange]:
    """Return the full range of each of `episodes`, lowest return first."""
    return [*map(get_episode_range, sorted(episodes, key=lambda episode: episode.info.total_reward or 0))]
