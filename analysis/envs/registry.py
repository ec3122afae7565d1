"""Resolution of environment ids, including retired ones, and construction of environments."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, load_env_creator, parse_env_id

from rlvisitor.analysis.core.attachment import ATTACH_HINT
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.held_objects import (
    KEY_LENGTH,
    PERMANENT_ENV_REMEDY,
    hold_object,
    load_held_object,
)
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.builtin_ids import DOMAIN_ENV_IDS
from rlvisitor.analysis.envs.custom_envs import (
    derive_key,
    make_custom_env,
    read_custom_defaults,
    resolve_custom_config,
    validate_env_import,
)
from rlvisitor.analysis.envs.domain_env import register_envs
from rlvisitor.analysis.envs.env_validation import reject_foreign_package
from rlvisitor.analysis.envs.mujoco_warnings import route_mujoco_warnings
from rlvisitor.analysis.envs.space_specs import Env
from rlvisitor.analysis.envs.wrappers import is_replayable_wrapper, read_default_arguments
from rlvisitor.analysis.envs.zoo import register_no_velocity_env

# Libraries that register their environments on import: module, pip package and id prefixes.
ENV_PROVIDERS = (
    ("gymnasium_robotics", "gymnasium-robotics", ("Fetch", "Hand", "PointMaze", "AntMaze", "Adroit")),
    ("minigrid", "minigrid", ("MiniGrid-", "BabyAI-")),
    ("highway_env", "highway-env", ("highway-", "parking-", "merge-", "roundabout-", "intersection-")),
    ("panda_gym", "panda-gym", ("Panda",)),
    (
        "pybullet_envs_gymnasium",
        "pybullet-envs-gymnasium",
        ("AntBullet", "HalfCheetahBullet", "HopperBullet"),
    ),
)
# The pip package of each of Gymnasium's optional simulators, by a substring of the entry point.
SIMULATOR_PACKAGES = {"mujoco": '"gymnasium[mujoco]"', "box2d": "ufal.pybox2d"}
MUJOCO_ENTRY_POINT_PREFIX = "gymnasium.envs.mujoco."
REPLAYABLE_ENTRY_POINTS = ("gymnasium.envs.", "rlvisitor.analysis.envs.boat:")


def resolve_env_config(config: EnvConfig, trust: bool) -> tuple[EnvConfig, list[str]]:
    """Replace a domain name, a `module:Id` or a retired id in `config` with a registered id.

    The result is custom for a `module:name` that is a class or a factory, and for a held one's reference.

    Returns:
        The resolved config, and a list with a pipeline note if a retired id was replaced.

    Raises:
        VisitorError: If the id is malformed or unknown, or needs an import that `trust` does not allow.
    """
    config = _expand_reference(config)
    if config.is_custom:
        return resolve_custom_config(config, trust), []
    module, _, env_id = DOMAIN_ENV_IDS.get(config.id, config.id).rpartition(":")
    if (module or env_id).startswith("pettingzoo"):
        reject_foreign_package(module or env_id, config.id)
    factory_config = config.model_copy(update={"factory": config.id})
    imports = (*config.imports, module) if module else config.imports
    config = config.model_copy(update={"id": env_id, "imports": imports})
    _register_required_envs(config, trust)
    if module and env_id not in gym.registry and hasattr(import_module(module), env_id.partition(".")[0]):
        return resolve_custom_config(factory_config, trust), []
    try:
        namespace, name, version = parse_env_id(env_id)
    except gym.error.Error as error:
        raise VisitorError(f"`env` must be an environment id such as CartPole-v1, got {env_id!r}.") from error
    latest_version = find_highest_version(namespace, name)
    v4_id = f"{name}-v4"
    if get_entry_point(v4_id).startswith(MUJOCO_ENTRY_POINT_PREFIX) and version is not None and version < 4:
        # v4 is the same model on the newer bindings, except that Ant omits contact forces by default.
        arguments = {"use_contact_forces": True} if name == "Ant" else {}
        successor = config.model_copy(update={"id": v4_id, "arguments": arguments | config.arguments})
    elif env_id not in gym.registry and (atari_config := _find_atari_successor(env_id)):
        successor = config.model_copy(
            update={"id": atari_config.id, "arguments": atari_config.arguments | config.arguments}
        )
    elif _is_retired(env_id) and latest_version is not None and (version is None or version < latest_version):
        successor = config.model_copy(update={"id": get_env_id(namespace, name, latest_version)})
    else:
        try:
            gym.spec(env_id)
        except gym.error.Error as error:
            raise VisitorError(
                f"the environment {env_id} is unknown. {error} "
                "Pass a registered id with --env, or with --trust a custom environment as module:Id, "
                f"module:Class or module:function. {ATTACH_HINT}"
            ) from error
        return config, []
    return successor, [f"{successor.id} stands in for {env_id}"]


def _expand_reference(config: EnvConfig) -> EnvConfig:
    """If `config.id` is a "NAME@KEY" of `create_env_reference`, replace it with the held config's fields."""
    if (match := re.fullmatch(rf"(.+)@([0-9a-f]{{{KEY_LENGTH}}})", config.id)) is None:
        return config
    if (held_config := load_held_object(match[2])) is None or not isinstance(held_config, EnvConfig):
        raise VisitorError(f"the environment {match[1]} was a Python object. {PERMANENT_ENV_REMEDY}")
    fields = held_config.model_dump(include={"id", "factory", "object_key"})
    return config.model_copy(update=fields | {"arguments": held_config.arguments | config.arguments})


def hold_registration(env_id: str) -> None:
    """If the caller has registered `env_id` in this process, hold its spec for the worker processes."""
    library_modules = ("gymnasium", "ale_py", "rlvisitor", *(module for module, _, _ in ENV_PROVIDERS))
    if spec := gym.registry.get(env_id):
        entry_point = spec.entry_point
        module = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        is_library_env = re.split("[.:]", module)[0] in library_modules
        if not is_library_env:
            # A worker has another `__main__`.
            is_in_main = isinstance(entry_point, str) and entry_point.startswith("__main__:")
            held_spec = replace(spec, entry_point=_load_creator(env_id)) if is_in_main else spec
            hold_object(derive_key("registration", env_id), held_spec)


def _find_atari_successor(env_id: str) -> EnvConfig | None:
    """Translate an id that ALE has removed, such as PongDeterministic-v4 or Pong-ram-v4, to arguments."""
    match = re.fullmatch(r"(.+?)(-ram)?(?:(Deterministic)|(NoFrameskip))?(-v\d)", env_id)
    if match is None:
        return None
    game, ram, deterministic, no_frameskip, version = match.groups(default="")
    if not is_atari(successor_id := game + no_frameskip + version):
        return None
    arguments: dict[str, Any] = {}
    if deterministic:
        arguments["frameskip"] = 3 if game == "SpaceInvaders" else 4
    if ram:
        arguments["obs_type"] = "ram"
    return EnvConfig(id=successor_id, arguments=arguments)


def _is_retired(env_id: str) -> bool:
    return env_id not in gym.registry or re.search("MujocoPy|mujoco_py", get_entry_point(env_id)) is not None


def get_entry_point(env_id: str) -> str:
    """Return the entry point of `env_id` as a string, which is empty if the id is not registered."""
    return str(gym.registry[env_id].entry_point) if env_id in gym.registry else ""


def is_atari(env_id: str) -> bool:
    return get_entry_point(env_id).startswith("ale_py.")


def is_minigrid(env_id: str) -> bool:
    return get_entry_point(env_id).startswith("minigrid.")


def is_exactly_replayable(config: EnvConfig) -> bool:
    """Return whether a seed and actions reproduce an episode without `trust`, as in Gymnasium's built-ins."""
    is_builtin = get_entry_point(config.id).startswith(REPLAYABLE_ENTRY_POINTS) or "NoVel-v" in config.id
    has_user_code = config.is_custom or config.imports
    return is_builtin and not has_user_code and all(map(is_replayable_wrapper, config.wrappers))


def read_env_defaults(config: EnvConfig, trust: bool) -> dict[str, Any]:
    """Return the arguments that the environment has if `config.arguments` is empty, with its time limit."""
    if config.is_custom:
        return read_custom_defaults(config, trust)
    _register_required_envs(config, trust)
    spec = gym.spec(config.id)
    defaults = read_default_arguments(_load_creator(config.id))
    return defaults | spec.kwargs | {"max_episode_steps": spec.max_episode_steps}


def list_other_versions(env_id: str) -> list[str]:
    """Return the other registered versions of `env_id` that are not retired, nearest first."""
    own_spec = gym.spec(env_id)
    specs = [
        spec
        for spec in gym.registry.values()
        if (spec.namespace, spec.name) == (own_spec.namespace, own_spec.name) and spec.id != env_id
        if not _is_retired(spec.id)
    ]
    specs.sort(key=lambda spec: abs((spec.version or 0) - (own_spec.version or 0)))
    return [spec.id for spec in specs]


def make_env(config: EnvConfig, trust: bool, enable_rendering: bool = True) -> Env:
    """Create the environment of `config`, without `config.wrappers`.

    Args:
        trust: Whether `config` may import modules other than those of `ENV_PROVIDERS`.
        enable_rendering: Whether to set `render_mode="rgb_array"`, if the environment supports it.
    """
    if config.is_custom:
        return make_custom_env(config, trust, enable_rendering)
    _register_required_envs(config, trust)
    arguments: dict[str, Any] = {**config.arguments, "disable_env_checker": True}
    arguments.pop("render_mode", None)
    try:
        with warnings.catch_warnings():
            # An older version is deliberate: the agent was trained on it.
            warnings.filterwarnings("ignore", message=".*is out of date")
            creator = _load_creator(config.id)
            route_mujoco_warnings()
            if enable_rendering and _may_support_rendering(creator):
                # If it rejects `render_mode`, retry without. Any other error is then raised again.
                with suppress(Exception):
                    return gym.make(config.id, render_mode="rgb_array", **arguments)
            return gym.make(config.id, **arguments)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = get_entry_point(config.id)
        package = next((package for name, package in SIMULATOR_PACKAGES.items() if name in entry_point), None)
        hint = f"Run: pip install {package}" if package else str(error)
        raise VisitorError(f"the simulator of {config.id} is not installed. {hint}\n{ATTACH_HINT}") from error
    except Exception as error:
        cause = format_error(error)
        if isinstance(error, AssertionError) and get_entry_point(config.id).startswith("gymnasium_robotics"):
            cause = 'gymnasium-robotics does not work with this MuJoCo. Run: pip install "mujoco==3.3.7"'
        raise VisitorError(f"the environment {config.id} cannot be created: {cause}") from error


def _load_creator(env_id: str) -> Any:
    """Load the entry point of `env_id`, which imports its simulator."""
    entry_point = gym.spec(env_id).entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _may_support_rendering(creator: object) -> bool:
    """Return True unless `creator.metadata` omits "rgb_array". Functions and wrapper classes have none."""
    metadata = getattr(creator, "metadata", None)
    return not isinstance(metadata, dict) or "rgb_array" in metadata.get("render_modes", ())


def _register_required_envs(config: EnvConfig, trust: bool) -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    register_envs()
    if "NoVel-v" in config.id:
        register_no_velocity_env(config.id)
    provider_modules = {module for module, _, _ in ENV_PROVIDERS}
    for module in config.imports:
        if module not in provider_modules:
            validate_env_import(f"{module}:{config.id}", trust)
        try:
            import_module(module)
        except ImportError as error:
            raise VisitorError(
                f"the module {module} cannot be imported ({error}). Add its directory to PYTHONPATH."
            ) from error
        except Exception as error:
            raise VisitorError(f"importing the module {module} raised {format_error(error)}") from error
    if config.id not in gym.registry and (spec := load_held_object(derive_key("registration", config.id))):
        gym.registry[config.id] = spec
    for module, package, prefixes in ENV_PROVIDERS:
        if config.id.startswith(prefixes) and config.id not in gym.registry and not config.imports:
            if find_spec(module) is None:
                raise VisitorError(
                    f"the simulator of {config.id} is not installed. Run: pip install {package}\n"
                    + ATTACH_HINT
                )
            import_module(module)
