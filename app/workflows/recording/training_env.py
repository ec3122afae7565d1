"""Reconciliation of a live policy's recording environment with its training environment."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.specs import (
    PASSIVE_VEC_WRAPPERS,
    TRAINING_MISMATCH_PREFIX,
    AgentSpec,
    EnvConfig,
    WrapperConfig,
)
from rlvisitor.analysis.envs.atari import FullGameAtariWrapper
from rlvisitor.analysis.envs.introspection import TRANSPARENT_WRAPPERS
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.vector_inspection import (
    REWARD_ALTERING_WRAPPERS,
    SubEnvInfo,
    WrapperInfo,
    inspect_env,
    inspect_sub_envs,
    is_library_class,
    list_vector_wrappers,
)
from rlvisitor.analysis.envs.wrapper_state import (
    WrapperState,
    copy_from_training,
    find_statistics_attributes,
    is_same_state,
    is_untrained,
    list_wrappers,
    read_wrapper_state,
)
from rlvisitor.analysis.envs.wrappers import ATARI_WRAPPER

# A missing `ActionMasker` is reported when the environment turns out to have no masks of its own.
IGNORED_WRAPPERS = (*TRANSPARENT_WRAPPERS, "ActionMasker", "Autoreset", "HumanRendering", "RenderCollection")
REPRODUCED_VECTOR_WRAPPERS = (*PASSIVE_VEC_WRAPPERS, "VecFrameStack", "VecNormalize")
ATARI_WRAPPERS_MODULE = "stable_baselines3.common.atari_wrappers"


@dataclass(frozen=True)
class TrainingEnv:
    """The environment that an SB3 model is attached to."""

    vector: Any
    """An SB3 `VecEnv`."""
    sub_env: SubEnvInfo
    """Its first sub-environment."""


def find_training_env(model: Any) -> TrainingEnv | None:
    """Return the environment of the SB3 `model`, or None if it has none or its workers have exited."""
    vector = model.get_env()
    if vector is None or getattr(vector.unwrapped, "closed", False):
        return None
    return TrainingEnv(vector, next(iter(inspect_sub_envs(vector)), SubEnvInfo((), None)))


def copy_atari_settings(env_config: EnvConfig, training: TrainingEnv) -> EnvConfig:
    """Copy the non-default arguments of the training `AtariWrapper` to the inferred one in `env_config`."""
    names = {wrapper.name for wrapper in training.sub_env.wrappers}
    if "WarpFrame" not in names or [wrapper.path for wrapper in env_config.wrappers] != [ATARI_WRAPPER]:
        return env_config

    def read_attribute(wrapper_name: str, attribute: str, absent_value: float) -> Any:
        return training.vector.unwrapped.get_attr(attribute, 0)[0] if wrapper_name in names else absent_value

    settings = {
        "noop_max": int(read_attribute("NoopResetEnv", "noop_max", 0)),
        "frame_skip": int(read_attribute("MaxAndSkipEnv", "_skip", 1)),
        "action_repeat_probability": float(read_attribute("StickyActionEnv", "action_repeat_probability", 0)),
        "terminal_on_life_loss": "EpisodicLifeEnv" in names,
        "clip_reward": "ClipRewardEnv" in names,
    }
    defaults = inspect.signature(FullGameAtariWrapper).parameters
    changed_settings = {name: value for name, value in settings.items() if value != defaults[name].default}
    wrapper = WrapperConfig(path=ATARI_WRAPPER, arguments=env_config.wrappers[0].arguments | changed_settings)
    return env_config.model_copy(update={"wrappers": (wrapper,)})


def select_wrapper_state(
    simulator: Simulator, training: TrainingEnv | None, training_step: int | None
) -> tuple[WrapperState, list[str]]:
    """Return the state that each episode starts from, and the names of the wrappers copied from training.

    Raises:
        VisitorError: If a trained policy would see observations normalised with initial statistics.
    """
    state = read_wrapper_state(simulator)
    copied_state = (
        copy_from_training(state, simulator.env, training.vector, training.sub_env) if training else {}
    )
    names = [type(wrapper).__name__ for wrapper in list_wrappers(simulator.env)]
    changed_names = [
        names[index] for index in copied_state if not is_same_state(copied_state[index], state[index])
    ]
    state = {index: values | copied_state.get(index, {}) for index, values in state.items()}
    for index, values in state.items():
        if training_step != 0 and is_untrained(values.get("obs_rms")):
            raise VisitorError(
                f"the environment's {names[index]} has no statistics yet, so the observations would differ "
                "from those of training. Set its `obs_rms` to that of the training environment's wrapper."
            )
    return state, changed_names


def reconcile_wrappers(
    spec: AgentSpec, simulator: Simulator, training: TrainingEnv, is_bare_id: bool
) -> AgentSpec:
    """Account for the training wrappers that `simulator` lacks.

    Args:
        is_bare_id: Whether the caller gave only an id. With an object or `wrappers`, leaving out a
            stateless wrapper may be deliberate, as with observation noise.
    """
    missing = _find_missing_wrappers(simulator, training.sub_env)
    reward_names = [wrapper.name for wrapper in missing if wrapper.may_alter_rewards]
    missing = [
        wrapper
        for wrapper in missing
        if wrapper.name not in REWARD_ALTERING_WRAPPERS and not wrapper.is_subclass(gym.RewardWrapper)
    ]
    normalising_names = _find_normalising_wrappers(training)
    for wrapper in missing:
        if wrapper.name in normalising_names or (is_bare_id and _alters_observations_or_actions(wrapper)):
            raise VisitorError(
                f"the policy was trained under {wrapper.name}, which the environment to record in lacks. "
                "Pass the factory of the training environment as `env`."
            )
    vector_names = [
        type(wrapper).__name__
        for wrapper in list_vector_wrappers(training.vector)
        if type(wrapper).__name__ not in REPRODUCED_VECTOR_WRAPPERS and not _is_recorder(type(wrapper))
    ]
    if vector_names and is_bare_id:
        raise VisitorError(
            f"the policy was trained under the vector wrapper {vector_names[0]}, which cannot be reproduced. "
            "Pass an environment object or a factory that yields the same observations as `env`."
        )
    argument_names = _find_missing_arguments(spec.env, training) if is_bare_id else []
    arguments = (f"the environment argument {name}" for name in argument_names)
    if names := [*(wrapper.name for wrapper in missing), *vector_names, *arguments]:
        note = f"{TRAINING_MISMATCH_PREFIX} {', '.join(names)}, and recorded without"
        warnings.warn(f"{note}.", stacklevel=7)
        spec = spec.model_copy(update={"pipeline": (*spec.pipeline, note)})
    return _apply_training_reward_wrappers(spec, [*reward_names, *vector_names])


def _find_missing_wrappers(simulator: Simulator, sub_env: SubEnvInfo) -> list[WrapperInfo]:
    present_names = {wrapper.name for wrapper in inspect_env(simulator.env).wrappers}
    return [
        wrapper
        for wrapper in sub_env.wrappers
        if wrapper.name not in {*present_names, *IGNORED_WRAPPERS}
        and not any(
            _is_recorder(wrapper_class)
            or (simulator.atari and wrapper_class.__module__ == ATARI_WRAPPERS_MODULE)
            for wrapper_class in wrapper.classes
        )
    ]


def _find_missing_arguments(config: EnvConfig, training: TrainingEnv) -> list[str]:
    """Return the names of the arguments that training passed to `gym.make` and `config` does not set."""
    envs = getattr(training.vector.unwrapped, "envs", None)
    spec = envs[0].unwrapped.spec if envs else None
    if spec is None or spec.id != config.id:
        return []
    registered_arguments = gym.spec(config.id).kwargs
    return [
        name
        for name, value in spec.kwargs.items()
        if name not in {"render_mode", *config.arguments}
        and (name not in registered_arguments or _is_overridden(value, registered_arguments[name]))
    ]


def _is_overridden(value: Any, default_value: Any) -> bool:
    """Return whether a scalar or string differs. `gym.make` deep-copies, so objects cannot be compared."""
    return isinstance(value, int | float | str) and not np.array_equal(value, default_value)


def _find_normalising_wrappers(training: TrainingEnv) -> set[str]:
    envs = getattr(training.vector.unwrapped, "envs", None)
    wrappers = list_wrappers(envs[0]) if envs else []
    return {
        "NormalizeObservation",
        *(
            type(wrapper).__name__
            for wrapper in wrappers
            if isinstance(wrapper, gym.ObservationWrapper) and find_statistics_attributes(wrapper)
        ),
    }


def _alters_observations_or_actions(wrapper: WrapperInfo) -> bool:
    """Return False for a custom `gym.Wrapper` subclass, which may only log or shape rewards."""
    return wrapper.is_subclass(gym.ObservationWrapper, gym.ActionWrapper) or any(
        map(is_library_class, wrapper.classes)
    )


def _is_recorder(wrapper_class: type) -> bool:
    return wrapper_class.__module__.startswith(
        ("rlvisitor.app.training", "rlvisitor.analysis.envs.raw_reward_monitor")
    )


def _apply_training_reward_wrappers(spec: AgentSpec, wrapper_names: list[str]) -> AgentSpec:
    """Adjust `spec` for training-only reward wrappers, whose rewards the critic learnt and the run logged."""
    if spec.critic is None or not wrapper_names:
        return spec
    altering_names = [name for name in wrapper_names if name != "EpisodicLifeEnv"]
    transform = spec.critic.reward_transform
    if altering_names:
        transform = "sign" if altering_names == ["ClipRewardEnv"] and transform != "unknown" else "unknown"
    terminal_on_life_loss = spec.critic.terminal_on_life_loss or "EpisodicLifeEnv" in wrapper_names
    critic = spec.critic.model_copy(
        update={"reward_transform": transform, "terminal_on_life_loss": terminal_on_life_loss}
    )
    logged_return = None if altering_names and transform == "unknown" else spec.logged
    return spec.model_copy(update={"critic": critic, "logged": logged_return})
