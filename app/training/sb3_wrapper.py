"""`RecordEpisodes` for Stable-Baselines3's `VecEnv`."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, unwrap_vec_wrapper

from rlvisitor.app.training.raw_rewards import RewardAccumulator, find_wrapper_to_intercept
from rlvisitor.app.training.vector_recorders import create_recorders, distribute_signals
from rlvisitor.app.workspace import Workspace

TRUNCATED_KEY = "TimeLimit.truncated"


class _VecEnvRewardInterceptor(VecEnvWrapper):
    """A wrapper that passes rewards to `accumulator` before any other `VecEnvWrapper` changes them."""

    def __init__(self, venv: VecEnv, accumulator: RewardAccumulator) -> None:
        super().__init__(venv)
        self._accumulator = accumulator

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        result = self.venv.step_wait()
        self._accumulator.add(result[1])
        return result


class RecordVecEnvEpisodes(VecEnvWrapper):
    """The wrapper that `RecordEpisodes` returns for a `VecEnv`.

    `frames` is ignored, because a `VecEnv` resets an environment before its final state can be rendered.
    """

    def __init__(
        self,
        env: VecEnv,
        workspace: Workspace | str | Path,
        name: str | None = None,
        every: int = 1,
        frames: bool = True,
    ) -> None:
        super().__init__(env)
        frame_stack = unwrap_vec_wrapper(env, VecFrameStack)
        spaces = env.observation_space, env.action_space
        stack_size = frame_stack.stacked_obs.n_stack if frame_stack else None
        self._recorders = create_recorders(env, spaces, workspace, name, every, False, stack_size)
        self._batch_space = batch_space(env.observation_space, env.num_envs)
        self._raw_rewards = RewardAccumulator()
        if (innermost := find_wrapper_to_intercept(env)) is not None:
            innermost.venv = _VecEnvRewardInterceptor(innermost.venv, self._raw_rewards)

    def note(self, **signals: Any) -> None:
        """Attach signals to the next step. Each value has one row per sub-environment."""
        distribute_signals(self._recorders, signals)

    def reset(self) -> Any:
        observations = self.venv.reset()
        for index, observation in enumerate(iterate(self._batch_space, observations)):
            self._recorders[index].reset(observation, self.unwrapped.reset_infos[index])
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = np.array(actions)
        self._raw_rewards.pop()
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        result = observations, rewards, dones, infos = self.venv.step_wait()
        rewards = self._raw_rewards.pop(default=rewards)
        for index, observation in enumerate(iterate(self._batch_space, observations)):
            recorder, info = self._recorders[index], dict(infos[index])
            truncated = info.pop(TRUNCATED_KEY, False)
            next_observation = (
                recorder.reward_monitor.undo_autoreset(info.pop("terminal_observation"))
                if dones[index]
                else observation
            )
            recorder.step(
                self._actions[index],
                next_observation,
                rewards[index],
                dones[index] and not truncated,
                truncated,
                info,
            )
            if dones[index]:
                recorder.reset(observation, self.unwrapped.reset_infos[index])
        return result

    def close(self) -> None:
        for recorder in self._recorders:
            recorder.close()
        super().close()
