"""The planning of a recording: one task for each episode that the workspace lacks."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.app.workflows.recording.episode_recording import format_episode_label
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_episodes import (
    has_larger_step_cap,
    has_smaller_step_cap,
    list_matching_episodes,
    warn_about_skipped_episodes,
)
from rlvisitor.cache.io.ids import make_episode_id
from rlvisitor.cache.step_caps import pin_inferred_step_caps
from rlvisitor.cache.store import Store

FIRST_ROUND_EPISODES = 3


class AgentRecording(NamedTuple):
    """The episodes to record of one stored agent."""

    agent_id: str
    options: RecordOptions
    env_args: dict[str, Any] | None = None
    """As `EpisodeInfo.env_args`: all arguments of the environment, or None for the agent's own."""
    perturbation: Perturbation | None = None


class EpisodeTask(NamedTuple):
    """One episode to record. The fields are the arguments of `record_seed`, in order."""

    agent_id: str
    seed: int
    options: RecordOptions
    recording_suffix: str
    env_args: dict[str, Any] | None = None
    perturbation: Perturbation | None = None


class ClusterTaskSettings(FrozenModel):
    """The fields of an `EpisodeTask` that are sent to a Dask worker as JSON."""

    options: RecordOptions
    env_args: Arguments | None
    perturbation: Perturbation | None

    @classmethod
    def from_task(cls, task: EpisodeTask) -> ClusterTaskSettings:
        return cls(options=task.options, env_args=task.env_args, perturbation=task.perturbation)

    def to_task(self, agent_id: str, seed: int, recording_suffix: str) -> EpisodeTask:
        return EpisodeTask(agent_id, seed, self.options, recording_suffix, self.env_args, self.perturbation)


def prepare_tasks(store: Store, recordings: Sequence[AgentRecording]) -> list[EpisodeTask]:
    """Return the tasks of `recordings`, and warn about seeds that are stored with a larger step cap."""
    catalog = store.load_catalog()
    unique_recordings = {
        (recording.agent_id, repr(recording.env_args), recording.perturbation): recording
        for recording in recordings
    }
    tasks: list[EpisodeTask] = []
    skipped_episodes: list[EpisodeInfo] = []
    agents: list[AgentEntry] = []
    max_steps: int | None = None
    # Later checkpoints have longer episodes, so they start first.
    for recording in reversed(unique_recordings.values()):
        agents.append(agent := catalog.get_agent(recording.agent_id))
        max_steps = recording.options.max_steps
        episodes = prepare_stored_episodes(store, agent, recording)
        tasks += _iter_episode_tasks(agent, episodes, recording)
        skipped_episodes += (info for info in episodes if has_larger_step_cap(agent, info, max_steps))
    warn_about_skipped_episodes(skipped_episodes, agents, max_steps)
    return tasks


def prepare_stored_episodes(store: Store, agent: AgentEntry, recording: AgentRecording) -> list[EpisodeInfo]:
    """Return the stored episodes that `recording` would repeat, after pinning the step caps it affects."""
    options = recording.options
    episodes = list_matching_episodes(
        agent,
        options.seeds,
        options.get_stored_greedy(agent.spec),
        recording.env_args,
        recording.perturbation,
    )
    if replayed_ids := {info.id for info in episodes if has_smaller_step_cap(agent, info, options.max_steps)}:
        pin_inferred_step_caps(store, agent.episodes, replayed_ids=replayed_ids)
    return episodes


def _iter_episode_tasks(
    agent: AgentEntry, stored_episodes: Sequence[EpisodeInfo], recording: AgentRecording
) -> Iterator[EpisodeTask]:
    """Yield a task for each seed that has no episode, or whose episode can gain a larger cap or frames."""
    _, options, env_args, perturbation = recording
    greedy, stored_greedy = options.is_greedy(agent.spec), options.get_stored_greedy(agent.spec)
    episodes_by_seed = {
        episode.seed: episode for episode in stored_episodes if episode.greedy == stored_greedy
    }
    for seed in options.seeds:
        if (episode := episodes_by_seed.get(seed)) is None:
            yield EpisodeTask(agent.id, seed, options, "", env_args, perturbation)
            continue
        base_id = make_episode_id(agent.id, format_episode_label(seed, greedy, env_args, perturbation))
        suffix = episode.id.removeprefix(base_id).removeprefix("-")
        updates: dict[str, object] = {}
        if not has_smaller_step_cap(agent, episode, options.max_steps):
            if not (options.frames and _can_gain_frames(episode, options.draw_now)):
                continue
            updates["max_steps"] = episode.length
        elif episode.capped and not episode.no_frames_reason:
            # The added steps need frames of the same kind as the stored ones.
            updates = {"frames": True, "draw_now": options.draw_now or not episode.has_deferred_frames}
        yield EpisodeTask(agent.id, seed, options.model_copy(update=updates), suffix, env_args, perturbation)


def _can_gain_frames(episode: EpisodeInfo, draw_now: bool) -> bool:
    """Return whether a replay would add frames. After a rendering failure, only `draw_now` retries."""
    if not episode.no_frames_reason:
        return episode.has_deferred_frames and draw_now
    from rlvisitor.analysis.envs.renderer import FRAMES_DISABLED_REASON

    return draw_now or episode.no_frames_reason == FRAMES_DISABLED_REASON


def interleave_tasks(tasks: Sequence[EpisodeTask]) -> list[EpisodeTask]:
    """Reorder `tasks`, which are grouped by agent, into rounds that each cover every agent.

    The first round is short, so that every agent appears early. Each round then doubles an agent's episode
    count, because switching agents loads a network.
    """
    rounds_and_tasks = [
        ((index // FIRST_ROUND_EPISODES).bit_length(), task)
        for _, agent_tasks in groupby(tasks, key=lambda task: task.agent_id)
        for index, task in enumerate(agent_tasks)
    ]
    return [task for _, task in sorted(rounds_and_tasks, key=lambda pair: pair[0])]
