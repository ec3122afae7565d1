"""Temporary use of an environment that belongs to the caller, or that records a training."""

from contextlib import ExitStack
from typing import Any, SupportsFloat

import gymnasium as gym

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.envs.raw_reward_monitor import iter_env_layers
from rlvisitor.analysis.envs.space_specs import Env

FACTORY_REMEDY = "Pass its class or a factory as `env`, instead of an instance."


def pause_recorders(env: Env, stack: ExitStack) -> bool:
    """Suspend the `RecordEpisodes` wrappers of `env` until `stack` closes, and return whether it has any."""
    pauses = [pause for layer in iter_env_layers(env) if (pause := getattr(layer, "_pause_recording", None))]
    for pause in pauses:
        stack.enter_context(pause())
    return bool(pauses)


def freeze_statistics(env: Env, stack: ExitStack) -> None:
    """Stop the updates of the normalising wrappers of `env` until `stack` closes."""
    for layer in iter_env_layers(env):
        if getattr(layer, "update_running_mean", False):
            layer.update_running_mean = False  # type: ignore[attr-defined]
            stack.callback(setattr, layer, "update_running_mean", True)


class CleanupWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that closes `stack` after its environment."""

    def __init__(self, env: Env, stack: ExitStack) -> None:
        super().__init__(env)
        self.stack = stack

    def close(self) -> None:
        with self.stack:
            super().close()


class BorrowedEnv(CleanupWrapper):
    """One use of an instance that cannot be copied. Closing restores its wrappers, and leaves it open.

    Args:
        users: A list that all uses of `env` share. It holds the one that was reset last.
    """

    def __init__(self, env: Env, users: list[BorrowedEnv]) -> None:
        super().__init__(env, ExitStack())
        self._users = users
        # A simulator inserts a wrapper of its own.
        for layer in iter_env_layers(env):
            if isinstance(layer, gym.Wrapper):
                self.stack.callback(setattr, layer, "env", layer.env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._users[:] = [self]
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self not in self._users:
            raise VisitorError(
                f"several environments must run at once, and this {type(self.unwrapped).__name__} "
                f"cannot be copied. {FACTORY_REMEDY}"
            )
        return self.env.step(action)

    def close(self) -> None:
        self.stack.close()


def validate_not_borrowed(env: Env) -> None:
    """Close `env` and raise `VisitorError`, if a change to it would stay in the caller's instance."""
    if any(isinstance(layer, BorrowedEnv) for layer in iter_env_layers(env)):
        env.close()
        raise VisitorError(f"it would change an environment that cannot be copied. {FACTORY_REMEDY}")
