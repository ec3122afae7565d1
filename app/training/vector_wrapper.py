"""`RecordEpisodes` for Gymnasium's vector environments, in every autoreset mode."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from rlvisitor.app.training.raw_rewards import RewardAccumulator, check_ale_vector, find_wrapper_to_intercept
from rlvisitor.app.training.vector_recorders import create_recorders, distribute_signals
from rlvisitor.app.workspace import Workspace


class _VectorRewardInterceptor(VectorWrapper):
    """A wrapper that passes rewards to `accumulator` before any other vector wrapper changes them."""

    def __init__(self, env: VectorEnv[Any, Any, Any], accumulator: RewardAccumulator) -> None:
        super().__init__(env)
        self._accumulator = accumulator

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._accumulator.add(result[1])
        return result


class RecordVectorEpisodes(VectorWrapper):
    """The wrapper that `RecordEpisodes` returns for a Gymnasium vector environment."""

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        workspace: Workspace | str | Path,
        name: str | None = None,
        every: int = 1,
        frames: bool = True,
    ) -> None:
        super().__init__(env)
        # All `AtariVectorEnv` instances share one `metadata`, so the attribute takes precedence.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._autoreset_mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        # An environment that resets within the step cannot render its final state.
        frames = frames and self._autoreset_mode != AutoresetMode.SAME_STEP
        spaces = env.single_observation_space, env.single_action_space
        stack_size = None
        if any(base.__name__ == "AtariVectorEnv" for base in type(env.unwrapped).__mro__):
            check_ale_vector(env.unwrapped)
            stack_size = env.unwrapped.single_observation_space.shape[0]  # type: ignore[index]
        self._recorders = create_recorders(env, spaces, workspace, name, every, frames, stack_size)
        self._raw_rewards = RewardAccumulator()
        if (innermost := find_wrapper_to_intercept(env)) is not None:
            innermost.env = _VectorRewardInterceptor(innermost.env, self._raw_rewards)

    def note(self, **signals: Any) -> None:
        """Attach signals to the next step. Each value has one row per sub-environment."""
        distribute_signals(self._recorders, signals)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        reset_mask = (options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_))
        observations, infos = self.env.reset(seed=seed, options=options)
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            if reset_mask[index]:
                self._recorders[index].reset(observation, _get_sub_env_info(infos, index))
        return observations, infos

    def step(self, actions: Any) -> Any:
        action_array = np.array(actions.tolist() if hasattr(actions, "detach") else actions)
        self._raw_rewards.pop()
        result = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rewards = self._raw_rewards.pop(default=rewards)
        dones = terminated | truncated
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            recorder, info = self._recorders[index], _get_sub_env_info(infos, index)
            step_result = rewards[index], terminated[index], truncated[index]
            if dones[index] and self._autoreset_mode == AutoresetMode.SAME_STEP:
                recorder.step(
                    action_array[index],
                    recorder.reward_monitor.undo_autoreset(info["final_obs"]),
                    *step_result,
                    info.get("final_info", {}),
                )
                recorder.reset(observation, info)
            else:
                recorder.step(action_array[index], observation, *step_result, info)
        return result

    def close(self, **kwargs: Any) -> None:
        """Store the episodes in progress as truncated, and close the environment."""
        for recorder in self._recorders:
            recorder.close()
        super().close(**kwargs)


def _get_sub_env_info(infos: Mapping[str, Any] | list[dict[str, Any]], index: int) -> dict[str, Any]:
    """Return the info of sub-environment `index`. In a vector info, "_key" is the presence mask of "key"."""
    if isinstance(infos, list):
        return infos[index]
    return {
        key: _get_sub_env_info(values, index) if isinstance(values, Mapping) else values[index]
        for key, values in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
