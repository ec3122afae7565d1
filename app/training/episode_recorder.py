"""Recording of episodes from an environment that the user's training loop steps."""

import time
import uuid
import warnings
from collections.abc import Mapping
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from rlvisitor.analysis.agents.function_agent import validate_signals
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import EpisodeEnd
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.envs.preprocessing import ObservationPreprocessor
from rlvisitor.analysis.envs.raw_reward_monitor import RawRewardMonitor
from rlvisitor.analysis.envs.renderer import FrameRenderer
from rlvisitor.analysis.envs.space_specs import Env, cast_actions, describe_actions
from rlvisitor.app.training.run_identity import DEFAULT_RUN_NAME, UnnamedRun
from rlvisitor.app.workflows.recording.naming import adopt_stored_space_names
from rlvisitor.app.workspace import Workspace, as_workspace
from rlvisitor.cache.episodes.writer import EpisodeWriter
from rlvisitor.cache.store import Store


class RecordingTarget:
    """The agent under which all recorders of one wrapper store their episodes.

    Args:
        store: The workspace's store.
        template_env: An environment with the spaces of a single sub-environment.
        env_id: The environment id to store.
        name: The run name. If None, the agent is a new run.
        every: Store one episode in this many.
        pipeline_note: An extra line for the agent's `pipeline`.
    """

    def __init__(
        self,
        store: Store,
        template_env: Env,
        env_id: str,
        name: str | None,
        every: int,
        pipeline_note: str | None = None,
    ) -> None:
        self.store, self.template_env, self._every = store, template_env, every
        self._spec = AgentSpec(
            kind="function",
            name=name or DEFAULT_RUN_NAME,
            run=name or DEFAULT_RUN_NAME,
            env=EnvConfig(id=env_id),
            replayable=False,
            observation=ObservationPreprocessor(template_env).parts,
            action=describe_actions(template_env.action_space, template_env),
            pipeline=tuple(filter(None, [env_id, "Recorded as it was stepped", pipeline_note])),
        )
        self._agent_id: str | None = None
        self.unnamed_run = None if name else UnnamedRun(store)
        self.episode_count = 0

    def start_episode(self) -> EpisodeWriter | None:
        """Count a new episode, and return its writer, or None if `every` skips it."""
        self.episode_count += 1
        if (self.episode_count - 1) % self._every:
            return None
        if self.unnamed_run:
            self._agent_id = self.unnamed_run.get_agent_id(self._spec)
        if self._agent_id is None:
            run_specs = [
                agent.stored_spec
                for agent in self.store.load_catalog().agents
                if agent.run_key == self._spec.run
            ]
            self._agent_id = self.store.add_agent(adopt_stored_space_names(self._spec, run_specs), {})
        return self.store.create_episode_writer(self._agent_id, in_background=True)


def create_recording_target(
    workspace: Workspace | str | Path,
    template_env: Env,
    env_id: str,
    name: str | None,
    every: int,
    pipeline_note: str | None = None,
) -> RecordingTarget:
    """Validate `every`, open `workspace` and build a `RecordingTarget` in it."""
    if every < 1:
        raise VisitorError(f"`every` must be at least 1 episode, got {every}.")
    with wrap_load_errors(env_id):
        return RecordingTarget(
            as_workspace(workspace).store, template_env, env_id, name, every, pipeline_note
        )


class EpisodeRecorder:
    """A recorder of one environment's episodes. A storage error discards the episode with a warning.

    Args:
        target: The agent to store episodes under.
        env: The environment, or None if it is not reachable, as in a worker process.
        render_frames: Whether to render a frame at each step.
        env_args: The environment arguments of the episodes' condition.
    """

    def __init__(
        self, target: RecordingTarget, env: Env | None, render_frames: bool, env_args: dict[str, Any]
    ) -> None:
        self._target, self._env, self._render_frames = target, env, render_frames
        self._preprocessor = ObservationPreprocessor(target.template_env)
        self._action_space = target.template_env.action_space
        self._env_args = env_args or None
        self.reward_monitor = RawRewardMonitor(env)
        self._initial_state: tuple[Any, Array | None] | None = None
        self._writer: EpisodeWriter | None = None
        self._pending_step: tuple[Array, Any, Any, Mapping[str, Any]] | None = None
        self._has_ended = False
        self._signals: dict[str, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the episode in progress, so that a copy of the environment does not continue it."""
        return vars(self) | {"_writer": None, "_initial_state": None}

    def set_signals(self, signals: Mapping[str, Any]) -> None:
        self._signals = validate_signals(signals)

    def reset(self, observation: Any, info: Mapping[str, Any]) -> None:
        if self._pending_step:
            self._write_pending_step(observation)
            return
        self.truncate_episode()
        self.reward_monitor.clear_reward()
        self.reward_monitor.start_episode(info)
        self._renderer = FrameRenderer(self._env or self._target.template_env, self._render_frames)
        # The episode is created at its first step, since many resets are not followed by one.
        self._has_ended = False
        try:
            if run := self._target.unnamed_run:
                run.join()
            # Copy the frame, since the environment may reuse its buffer before the first step.
            self._initial_state = self._preprocessor(observation)[0], copy(self._renderer.render_frame())
        except Exception as error:
            self._discard_with_warning(error)

    def step(
        self,
        action: Array,
        observation: Any,
        reward: Any,
        terminated: bool,
        truncated: bool,
        info: Mapping[str, Any],
    ) -> None:
        if self._has_ended or self._pending_step:
            # Under Autoreset, the step after an episode's end is a reset, and the action is ignored.
            self.reset(observation, info)
            return
        if terminated and self.reward_monitor.is_game_in_progress:
            # Only a life was lost. The reset that follows belongs to this step.
            self._pending_step = action, deepcopy(observation), reward, dict(info)
            return
        try:
            if run := self._target.unnamed_run:
                run.start()
            if initial_state := self._initial_state:
                self._initial_state, self._writer = None, self._target.start_episode()
                self._episode_number = self._target.episode_count
                if self._writer is not None:
                    self._writer.observe(*initial_state)
            if self._writer is not None:
                stored_action = cast_actions(action, self._action_space).reshape(
                    self._action_space.shape or ()
                )
                self._writer.step(
                    stored_action,
                    self.reward_monitor.pop_raw_reward(reward),
                    {**self._signals, **self.reward_monitor.extract_metrics(info, reward)},
                )
                self._writer.observe(
                    self._preprocessor(observation, copy=False)[0], self._renderer.render_frame()
                )
        except Exception as error:
            self._discard_with_warning(error)
        self._signals = {}
        if terminated or truncated:
            self._has_ended = True
            self._finish_episode(bool(terminated), bool(truncated), capped=False)

    def truncate_episode(self) -> None:
        """Store the episode in progress as truncated."""
        self._initial_state = None
        self._finish_episode(terminated=False, truncated=True, capped=True)

    def close(self) -> None:
        """Store the episode in progress as truncated, and detach the reward monitor."""
        if self._pending_step:
            self._write_pending_step(self._pending_step[1])
        self.truncate_episode()
        self.reward_monitor.detach()

    def _write_pending_step(self, observation: Any) -> None:
        """Write the step that lost a life, with the `observation` that follows it."""
        assert self._pending_step is not None
        (action, _, reward, info), self._pending_step = self._pending_step, None
        self.step(action, observation, reward, False, False, info)

    def _finish_episode(self, terminated: bool, truncated: bool, capped: bool) -> None:
        if self._writer is None:
            return
        # Labels sort by time, and differ between processes that write to one agent.
        label = f"t{time.time_ns():x}{uuid.uuid4().hex[:4]}"
        try:
            episode_end = EpisodeEnd(terminated, truncated, capped, self._renderer.no_frames_reason)
            self._writer.finish(
                label,
                episode_end,
                seed=None,
                greedy=None,
                name=str(self._episode_number),
                env_args=self._env_args,
            )
        except Exception as error:
            self._discard_with_warning(error)
        self._release_writer()

    def _discard_with_warning(self, error: Exception) -> None:
        warnings.warn(f"An episode was not recorded: {format_error(error)}", stacklevel=4)
        self._release_writer()

    def _release_writer(self) -> None:
        if self._writer is not None:
            self._writer.discard()
        self._writer = None
