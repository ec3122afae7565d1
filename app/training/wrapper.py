"""`rlvisitor.RecordEpisodes`, which records an environment's episodes in any training framework."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.envs.custom_envs import get_env_name
from rlvisitor.analysis.envs.env_validation import reject_foreign_env
from rlvisitor.analysis.envs.object_arguments import read_object_arguments
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.app.training.episode_recorder import EpisodeRecorder, create_recording_target
from rlvisitor.app.training.raw_rewards import check_full_games
from rlvisitor.app.workspace import Workspace


class RecordEpisodes(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that stores an environment's episodes in a workspace while any training loop steps it.

    Stored rewards are raw, from under all wrappers, and an Atari episode is a whole game. An episode that
    `reset` or `close` interrupts is stored as truncated. A failure to store an episode is a warning, and
    training continues.

    Args:
        env: A Gymnasium environment, a Gymnasium vector environment or an SB3 `VecEnv`. For the last two, the
            result is a wrapper of the same kind.
        workspace: A `Workspace`, or its directory.
        name: The agent to store episodes under. By default each training is a new run: "training", "training
            (2)" and so on.
        every: Store one episode in this many.
        frames: Whether to store rendered frames, which needs `render_mode="rgb_array"`. Vector environments
            that use worker processes or reset within `step` have none.

    Raises:
        VisitorError: If `every` is less than 1, if a space of `env` is not supported, or if raw whole-game
            scores cannot be read from `env`.
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        reject_foreign_env(env)
        if isinstance(env, gym.vector.VectorEnv):
            from rlvisitor.app.training.vector_wrapper import RecordVectorEpisodes

            return RecordVectorEpisodes(env, *args, **kwargs)
        if hasattr(env, "step_async") and not isinstance(env, gym.Env):
            from rlvisitor.app.training.sb3_wrapper import RecordVecEnvEpisodes

            return RecordVecEnvEpisodes(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        env: Env,
        workspace: Workspace | str | Path,
        name: str | None = None,
        every: int = 1,
        frames: bool = True,
    ) -> None:
        super().__init__(env)
        check_full_games(env)
        target = create_recording_target(workspace, env, get_env_name(env), name, every)
        self._recorder = EpisodeRecorder(target, env, frames, read_object_arguments(env))
        self._is_paused = False

    def note(self, **signals: Any) -> None:
        """Attach signals to the next step.

        Args:
            **signals: `value`, `entropy`, or an array such as `probabilities`, `q_values`, `action_mean`,
                `action_std` or `activations`. Other names must be scalars, and become columns `info_NAME`.

        Raises:
            VisitorError: If a signal that must be a scalar has several elements.
        """
        self._recorder.set_signals(signals)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if not self._is_paused:
            self._recorder.reset(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        action_array = np.array(action.tolist() if hasattr(action, "detach") else action)
        result = self.env.step(action)
        if not self._is_paused:
            self._recorder.step(action_array, *result)
        return result

    @contextmanager
    def _pause_recording(self) -> Iterator[None]:
        """Suspend recording while `Workspace.record` runs evaluation episodes in this environment."""
        self._recorder.truncate_episode()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def close(self) -> None:
        self._recorder.close()
        super().close()
