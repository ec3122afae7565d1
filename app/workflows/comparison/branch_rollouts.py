"""Branches: rollouts from a step of a recorded episode, for What if, DISAGREEMENTS and the critical step."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from rlvisitor.analysis.agents.loaders import can_create_env, get_env_remedy
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import get_env_args
from rlvisitor.analysis.core.episode import EpisodeEnd, EpisodeInfo, EpisodeSink
from rlvisitor.analysis.core.errors import wrap_load_errors
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.cache.derived.branch_rollouts import BranchCache
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.replay_prefix import ReplayCache
    from rlvisitor.analysis.envs.simulator import TimeStep


def get_replay_error(agent: AgentEntry, info: EpisodeInfo) -> str | None:
    """Return why the episode `info` of `agent` cannot be replayed, or None if it can."""
    if not can_create_env(agent.spec):
        remedy = get_env_remedy(agent.spec)
        return f"This episode cannot be replayed: the workspace cannot rebuild its environment.{remedy}"
    if info.seed is None:
        return "This episode has no seed, so it cannot be replayed."
    return None


def clip_horizon(episode: Episode, t: int, horizon: int) -> int:
    """Limit `horizon` to the step cap that `episode` was recorded under, if any."""
    step_cap = len(episode) if episode.info.capped else episode.info.step_cap
    return min(horizon, step_cap - t) if step_cap else horizon


def get_episode_cache_key(info: EpisodeInfo) -> tuple[str, int, bool]:
    """Return a key that changes when a new recording adds steps or frames, which invalidates the branches."""
    return info.id, info.length, not info.no_frames_reason


class BranchRunner:
    """A runner of rollouts of the agent `rollout_agent_id` from step `t` of `episode` into `branches`.

    Runners of the same episode and agent may share a `replay_cache`.
    """

    def __init__(
        self,
        store: Store,
        branches: BranchCache,
        episode: Episode,
        t: int,
        rollout_agent_id: str,
        trust: bool,
        replay_cache: ReplayCache | None = None,
    ) -> None:
        from rlvisitor.analysis.envs.replay_prefix import EpisodePrefix

        assert episode.info.seed is not None
        self._store, self._branches, self._agent_id, self._trust = store, branches, rollout_agent_id, trust
        self._spec = store.read_agent_spec(rollout_agent_id)
        self._env_args = get_env_args(store.read_agent_spec(episode.info.agent), episode.info)
        self._perturbation = episode.info.perturbation
        state = {key: part[0] for key, part in episode.read_states(np.array([t])).items()}
        self._prefix = EpisodePrefix(episode.info.seed, episode.actions[:t], episode.rewards[:t], state)
        self._prefix.cache = replay_cache or self._prefix.cache
        self.rng_was_used = False
        """Whether the environment consumed a random number in any rollout so far."""

    def run_rollout(
        self,
        label: str,
        seed: int | None,
        greedy: bool,
        max_steps: int,
        render_frames: bool,
        forced_action: tuple[Array, int] | None = None,
    ) -> Episode:
        """Replay the episode up to the branch point, roll out from there, and store the rollout.

        Args:
            label: The rollout's name in the cache.
            seed: Seeds the environment and the action sampling from the branch point on. If None, both
                continue the episode's random streams.
            greedy: Whether the agent acts deterministically.
            max_steps: The horizon.
            render_frames: Whether to store rendered frames.
            forced_action: An action that replaces the agent's, and the number of steps for which it does.

        Raises:
            PrefixReplayError: If the replay does not reproduce the recorded rewards and state.
        """
        with self._branches.open_writer(self._agent_id) as writer:
            time_steps = self.iter_rollout(seed, greedy, max_steps, forced_action, writer, render_frames)
            try:
                while True:
                    next(time_steps)
            except StopIteration as stop:
                writer.finish(label, stop.value, seed=seed, greedy=greedy)
        return self._branches.open_episode(label)

    def iter_rollout(
        self,
        seed: int | None,
        greedy: bool,
        max_steps: int,
        forced_action: tuple[Array, int] | None = None,
        sink: EpisodeSink | None = None,
        render_frames: bool = False,
    ) -> Generator[TimeStep, None, EpisodeEnd]:
        """Roll out like `run_rollout`, but lazily: yield the branch step, and then the result of each action.

        The generator holds the simulator and the global RNGs until it is exhausted or closed.
        """
        from rlvisitor.analysis.envs.replay_prefix import ForcedActionAgent
        from rlvisitor.analysis.envs.rollout import create_action_rng, iter_time_steps, seed_global_rngs

        network = load_cached_network(self._store, self._agent_id, self._trust)
        enable_rendering = render_frames or RecordOptions().needs_rendering(self._spec)
        with wrap_load_errors(f"the environment of {self._spec.title}"):
            simulator_context = create_simulator(
                self._store,
                self._agent_id,
                trust=self._trust,
                enable_rendering=enable_rendering,
                env_args=self._env_args,
                perturbation=self._perturbation,
            )
        rollout_seed = self._prefix.seed if seed is None else seed
        action_rng = create_action_rng(rollout_seed)

        def replay_prefix() -> tuple[TimeStep, object]:
            recurrent_agent = network if self._spec.recurrent else None
            time_step, hidden_state = self._prefix.replay_to_step(simulator, seed, recurrent_agent)
            if seed is None and not greedy:
                self._prefix.restore_action_rng(action_rng, network, time_step.observation)
            return time_step, hidden_state

        agent = ForcedActionAgent(network, *forced_action) if forced_action else network
        with simulator_context as simulator, seed_global_rngs(rollout_seed):
            episode_end = yield from iter_time_steps(
                agent,
                simulator,
                sink,
                seed=rollout_seed,
                greedy=greedy,
                max_steps=max_steps,
                frames="now" if render_frames else "none",
                masked=self._spec.uses_action_masks,
                start=replay_prefix,
                action_rng=action_rng,
            )
            self.rng_was_used |= self._prefix.rng_was_used()
        return episode_end
