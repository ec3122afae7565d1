"""Construction of wrappers from a run's config, and the allowlist of those that need no --trust."""

import inspect
import math
from annotationlib import Format
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from rlvisitor.analysis.core.errors import VisitorError, create_trust_error
from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.envs.raw_reward_monitor import get_step_limit
from rlvisitor.analysis.envs.space_specs import Env

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"

# One wrapper has several module paths, so a wrapper from these packages is identified by its class name.
WRAPPER_PACKAGES = ("gym", "gymnasium", "stable_baselines3", "sb3_contrib", "rl_zoo3", "utils", "minigrid")
GYMNASIUM_WRAPPERS = (
    "AddRenderObservation", "AtariPreprocessing", "ClipAction", "ClipReward", "DelayObservation",
    "DiscretizeAction", "DiscretizeObservation", "FilterObservation", "FlattenObservation",
    "FrameStackObservation", "GrayscaleObservation", "MaxAndSkipObservation", "RepeatAction",
    "RescaleAction", "RescaleObservation", "ReshapeObservation", "ResizeObservation", "StickyAction",
    "TimeAwareObservation", "TimeLimit",
)  # fmt: skip
ZOO_WRAPPERS = (
    "ActionNoiseWrapper", "ActionSmoothingWrapper", "DelayedRewardWrapper", "HistoryWrapper",
    "HistoryWrapperObsDict", "TruncatedOnSuccessWrapper",
)  # fmt: skip
MINIGRID_WRAPPERS = (
    "FlatObsWrapper", "FullyObsWrapper", "ImgObsWrapper", "OneHotPartialObsWrapper", "RGBImgObsWrapper",
    "RGBImgPartialObsWrapper",
)  # fmt: skip
KNOWN_WRAPPERS = {
    **{name: f"gymnasium.wrappers.{name}" for name in GYMNASIUM_WRAPPERS},
    "GrayScaleObservation": "gymnasium.wrappers.GrayscaleObservation",
    "FrameStack": "gymnasium.wrappers.FrameStackObservation",
    "FrameSkip": "gymnasium.wrappers.RepeatAction",
    "TimeFeatureWrapper": "sb3_contrib.common.wrappers.TimeFeatureWrapper",
    "MaskVelocityWrapper": "rlvisitor.analysis.envs.zoo.mask_velocities",
    "JoinGoal": "rlvisitor.analysis.envs.zoo.join_goal",
    "YAMLCompatResizeObservation": "gymnasium.wrappers.ResizeObservation",
    **{name: f"rl_zoo3.wrappers.{name}" for name in ZOO_WRAPPERS},
    **{name: f"minigrid.wrappers.{name}" for name in MINIGRID_WRAPPERS},
    "AtariWrapper": ATARI_WRAPPER,
}
FAST_ATARI_WRAPPER = "rlvisitor.analysis.envs.atari.FullGameAtariWrapper"
# The wrappers that repeat an action, each with the argument that sets the repeat count.
ACTION_REPEAT_ARGUMENTS = {
    "AtariPreprocessing": "frame_skip", "AtariWrapper": "frame_skip", "FrameSkip": "skip",
    "MaxAndSkipObservation": "skip", "RepeatAction": "num_repeats",
}  # fmt: skip
DEFAULT_ACTION_REPEAT = 4
RENAMED_ARGUMENTS = {("FrameStack", "num_stack"): "stack_size", ("FrameSkip", "skip"): "num_repeats"}
# Wrappers that only log. They are skipped.
PASSIVE_WRAPPERS = ("Monitor", "RecordEpisodeStatistics", "RecordVideo")


def get_library_name(wrapper: WrapperConfig) -> str | None:
    """Return the class name of a library wrapper, or None for a custom one. A bare name is a library's."""
    module, _, name = wrapper.path.rpartition(".")
    return name if not module or module.partition(".")[0] in WRAPPER_PACKAGES else None


def is_replayable_wrapper(wrapper: WrapperConfig) -> bool:
    """Return whether `wrapper` is known to reproduce an episode from its seed and actions."""
    name = get_library_name(wrapper)
    is_known = name in KNOWN_WRAPPERS or name in PASSIVE_WRAPPERS
    return is_known and name not in ("ActionNoiseWrapper", "AddRenderObservation")


def compute_action_repeat(config: EnvConfig) -> int:
    """Return the number of unwrapped environment steps, which `Monitor` counts, per agent step."""
    counts = (
        wrapper.arguments.get(ACTION_REPEAT_ARGUMENTS[name], DEFAULT_ACTION_REPEAT)
        for wrapper in config.wrappers
        if (name := get_library_name(wrapper)) in ACTION_REPEAT_ARGUMENTS
    )
    return math.prod(count for count in counts if isinstance(count, int) and count > 0)


def apply_wrappers(env: Env, wrappers: Sequence[WrapperConfig], trust: bool) -> Env:
    """Wrap `env` in `wrappers`, innermost first. Those outside `KNOWN_WRAPPERS` require `trust`."""
    active_count = sum(get_library_name(wrapper) not in PASSIVE_WRAPPERS for wrapper in wrappers)
    import_paths = KNOWN_WRAPPERS
    # The fast Atari wrapper calls the emulator directly, so any other wrapper would miss steps and resets.
    if active_count == 1 and not get_step_limit(env):
        import_paths = KNOWN_WRAPPERS | {"AtariWrapper": FAST_ATARI_WRAPPER}
    for wrapper in wrappers:
        env = _apply_wrapper(env, wrapper, trust, import_paths)
    return env


def read_wrapper_parameters(wrapper: WrapperConfig, trust: bool) -> dict[str, tuple[Any, Any]]:
    """Return the value and the default of each of `wrapper`'s parameters. A missing default is None.

    Raises:
        VisitorError: If `wrapper` is a custom one, and `trust` is False.
    """
    name = get_library_name(wrapper)
    if not (trust or name in KNOWN_WRAPPERS):
        raise create_trust_error(f"the wrapper {wrapper.path}")
    # The fast Atari wrapper has the same parameters, and does not import torch.
    import_paths = KNOWN_WRAPPERS | {"AtariWrapper": FAST_ATARI_WRAPPER}
    defaults = read_default_arguments(resolve_name(import_paths.get(name or "", wrapper.path)))
    arguments = _upgrade_arguments(name, wrapper.arguments) if name else wrapper.arguments
    return {key: (value, defaults.get(key)) for key, value in (defaults | arguments).items()}


def read_default_arguments(factory: Any) -> dict[str, Any]:
    """Return the defaults of a class's or a function's keyword parameters, if it has a signature."""
    try:
        parameters = inspect.signature(factory, annotation_format=Format.STRING).parameters.values()
    except TypeError, ValueError:
        return {}
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.default is not parameter.empty and parameter.kind is not parameter.POSITIONAL_ONLY
    }


def _apply_wrapper(env: Env, wrapper: WrapperConfig, trust: bool, import_paths: Mapping[str, str]) -> Env:
    name = get_library_name(wrapper)
    if name in PASSIVE_WRAPPERS:
        return env
    if name == wrapper.path and name not in KNOWN_WRAPPERS:
        raise VisitorError(
            f"the wrapper {name} is unknown. Pass a custom wrapper as module.Class, with --trust."
        )
    if name in ZOO_WRAPPERS and find_spec("rl_zoo3") is None:
        raise VisitorError(f"the run used RL Zoo's {name}. Run: pip install rl_zoo3")
    if name in ("NormalizeObservation", "NormalizeReward"):
        raise VisitorError(f"the run used {name}, whose statistics are not saved with a checkpoint.")
    if not (trust or name in KNOWN_WRAPPERS):
        raise create_trust_error(f"the wrapper {wrapper.path}")
    import_path = import_paths.get(name, wrapper.path) if name else wrapper.path
    arguments = _upgrade_arguments(name, wrapper.arguments) if name else wrapper.arguments
    try:
        wrapped_env: Env = resolve_name(import_path)(env, **arguments)
    except VisitorError:
        raise
    except Exception as error:
        raise VisitorError(f"the wrapper {wrapper.path} cannot be applied: {error}") from error
    return wrapped_env


def _upgrade_arguments(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the `arguments` of the library wrapper `name` to those of its current Gymnasium equivalent."""
    upgraded_arguments = {RENAMED_ARGUMENTS.get((name, key), key): value for key, value in arguments.items()}
    if name == "FrameSkip":
        upgraded_arguments.setdefault("num_repeats", DEFAULT_ACTION_REPEAT)
    if name.endswith("ResizeObservation") and "shape" in upgraded_arguments:
        shape = upgraded_arguments["shape"]
        upgraded_arguments["shape"] = tuple(shape) if isinstance(shape, list | tuple) else (shape, shape)
    return upgraded_arguments
