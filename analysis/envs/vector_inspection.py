"""Inspection of the wrappers of a vector environment and its sub-environments, local or in workers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from rlvisitor.analysis.envs.raw_reward_monitor import LIBRARY_PACKAGES, iter_env_layers

# Library wrappers that change rewards or episode boundaries without being a `RewardWrapper`.
REWARD_ALTERING_WRAPPERS = ("EpisodicLifeEnv", "NormalizeReward")
INHERITED_STEP_METHODS = (gym.Wrapper.step, gym.ObservationWrapper.step, gym.ActionWrapper.step)


@dataclass(frozen=True)
class WrapperInfo:
    name: str
    classes: tuple[type[gym.Wrapper[Any, Any, Any, Any]], ...]
    """The loaded classes that it may be an instance of. Empty if only a worker has imported its class."""

    def is_subclass(self, *bases: type) -> bool:
        return any(issubclass(wrapper_class, bases) for wrapper_class in self.classes)

    @property
    def may_alter_rewards(self) -> bool:
        """True unless its class is known to leave rewards and episode boundaries unchanged."""
        if not self.classes or self.name in REWARD_ALTERING_WRAPPERS or self.is_subclass(gym.RewardWrapper):
            return True
        return any(
            wrapper_class.step not in INHERITED_STEP_METHODS and not is_library_class(wrapper_class)
            for wrapper_class in self.classes
        )


@dataclass(frozen=True)
class SubEnvInfo:
    wrappers: tuple[WrapperInfo, ...]
    """Outermost first."""
    env_id: str | None


def is_library_class(wrapper_class: type) -> bool:
    return wrapper_class.__module__.partition(".")[0] in LIBRARY_PACKAGES


def list_vector_wrappers(vector: Any) -> list[Any]:
    """Return the wrappers around a Gymnasium `VectorEnv` or an SB3 `VecEnv`, outermost first."""
    wrappers = []
    while vector is not vector.unwrapped:
        wrappers.append(vector)
        vector = vector.env if isinstance(vector, gym.vector.VectorWrapper) else vector.venv
    return wrappers


def inspect_env(env: gym.Env[Any, Any]) -> SubEnvInfo:
    wrappers = (
        WrapperInfo(type(layer).__name__, (type(layer),))
        for layer in iter_env_layers(env)
        if isinstance(layer, gym.Wrapper)
    )
    spec = env.unwrapped.spec
    return SubEnvInfo(tuple(wrappers), spec.id if spec else None)


def inspect_sub_envs(vector: Any) -> list[SubEnvInfo]:
    """Describe each sub-environment. The list is empty for a natively vectorised environment."""
    base = vector.unwrapped
    if hasattr(base, "envs"):
        return [inspect_env(env) for env in base.envs]
    # A worker dies if its reply cannot be pickled, as with a local class or a lambda in an `EnvSpec`.
    # The text of `str(env)` always can be.
    if isinstance(base, gym.vector.AsyncVectorEnv):
        texts = base.call("__str__")
    elif any(base_class.__name__ == "SubprocVecEnv" for base_class in type(base).__mro__):
        texts = base.env_method("__str__")
    else:
        return []
    classes = {*_iter_subclasses(gym.Wrapper)}
    return [_parse_env_text(text, classes) for text in texts]


def _parse_env_text(text: str, classes: set[type[gym.Wrapper[Any, Any, Any, Any]]]) -> SubEnvInfo:
    """Parse `<Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>` or `<Monitor<MyEnv instance>>`."""
    env_id = None
    if match := re.fullmatch(r"((?:<\w+)*?)<\w+(?: instance|<([^<> ]+)>)>+", text):
        names, env_id = match[1].split("<")[1:], match[2]
    else:
        # The environment overrides `__str__`, and its text directly follows the innermost wrapper's name.
        names = re.split(r"[^<\w]", text, maxsplit=1)[0].split("<")[1:]
        if names:
            prefixes = (cls.__name__ for cls in classes if names[-1].startswith(cls.__name__))
            names[-1] = max(prefixes, key=len, default=names[-1])
    wrappers = (WrapperInfo(name, tuple(cls for cls in classes if cls.__name__ == name)) for name in names)
    return SubEnvInfo(tuple(wrappers), env_id)


def _iter_subclasses(base: type[object]) -> Iterator[Any]:
    yield base
    for subclass in base.__subclasses__():
        yield from _iter_subclasses(subclass)
