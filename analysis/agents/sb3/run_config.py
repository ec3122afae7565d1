"""A reader for the `args.yml` and `config.yml` that RL Zoo saves with a run."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rlvisitor.analysis.agents.checkpoint import RunConfig
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import PASSIVE_VEC_WRAPPERS, EnvConfig, WrapperConfig
from rlvisitor.analysis.envs.argument_parsing import parse_literal

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000


def read_run_config(directory: Path) -> RunConfig:
    """Read RL Zoo's YAML files in `directory`. Missing files give the defaults.

    Raises:
        VisitorError: If a file is invalid, or names a vector wrapper that cannot be reproduced.
    """
    args, config = read_yaml(directory / "args.yml"), read_yaml(directory / "config.yml")
    # Models on the Hub store the effective environment arguments in a separate file.
    hub_arguments = read_yaml(directory / "env_kwargs.yml")
    with wrap_load_errors(directory / "env_kwargs.yml"):
        hub_arguments = _parse_env_arguments(hub_arguments, "env_kwargs")
    with wrap_load_errors(directory / "args.yml"):
        arguments = _parse_env_arguments(args.get("env_kwargs"), "env_kwargs") or hub_arguments
        evaluation_arguments = _parse_env_arguments(args.get("eval_env_kwargs"), "eval_env_kwargs")
        command = _CommandLine(**{name: args[name] for name in _CommandLine.model_fields if args.get(name)})
    with wrap_load_errors(directory / "config.yml"):
        arguments = _parse_env_arguments(config.get("env_kwargs"), "env_kwargs") | arguments
        try:
            run_config = _build_run_config(command, arguments, config)
        except ValidationError as error:
            raise VisitorError(f"a setting is not in RL Zoo's format ({format_error(error)}).") from error
    if args or config or hub_arguments:
        run_config = run_config.model_copy(update={"training_arguments": arguments})
    if evaluation_arguments and evaluation_arguments != arguments:
        return run_config.model_copy(update={"evaluation_arguments": evaluation_arguments})
    return run_config


class _CommandLine(FrozenModel):
    """The relevant options of RL Zoo's training command, from args.yml."""

    algo: str = ""
    env: str = ""
    gym_packages: tuple[str, ...] = ()


def _build_run_config(command: _CommandLine, arguments: dict[str, Any], config: dict[str, Any]) -> RunConfig:
    frame_stack = config.get("frame_stack") or 1
    for wrapper in _parse_wrappers(config.get("vec_env_wrapper")):
        name = wrapper.path.rpartition(".")[2]
        if name == "VecFrameStack":
            frame_stack = wrapper.arguments.get("n_stack")
        elif name not in PASSIVE_VEC_WRAPPERS:
            raise VisitorError(f"the vector wrapper {wrapper.path} cannot be reproduced.")
    normalise = _parse_setting(config.get("normalize", False), "normalize")
    options = normalise if isinstance(normalise, dict) else {}
    return RunConfig(
        algorithm=command.algo,
        env=EnvConfig(
            id=command.env,
            arguments=arguments,
            wrappers=_parse_wrappers(config.get("env_wrapper")),
            frame_stack=frame_stack,
            imports=command.gym_packages,
        ),
        normalises_observations=bool(normalise) and options.get("norm_obs", True) if config else None,
        normalises_rewards=bool(normalise) and options.get("norm_reward", True) if config else None,
    )


def _parse_wrappers(setting: Any) -> tuple[WrapperConfig, ...]:
    entries = setting if isinstance(setting, list | tuple) else [setting] if setting else []
    return tuple(
        WrapperConfig(path=path, arguments=arguments or {})
        for entry in entries
        for path, arguments in (entry.items() if isinstance(entry, dict) else [(entry, None)])
    )


def _parse_setting(value: Any, name: str) -> Any:
    """Parse a string such as "dict(norm_obs=True)" without running it, where RL Zoo would call `eval`."""
    return parse_literal(value, name) if isinstance(value, str) else value


def _parse_env_arguments(value: Any, name: str) -> dict[str, Any]:
    try:
        return EnvConfig(id="", arguments=_parse_setting(value, name) or {}).arguments
    except ValidationError as error:
        raise VisitorError(
            f"`{name}` must map argument names to plain values ({format_error(error)})."
        ) from error


class _ZooLoader(yaml.SafeLoader):
    """A YAML loader that accepts RL Zoo's Python tags, and builds only plain values from them."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Enforce `MAX_CONFIG_VALUES`, counting each reference, since aliases and merges multiply values."""
        pending, value_count = [node], 1
        while pending:
            if isinstance(parent := pending.pop(), yaml.CollectionNode):
                is_mapping = isinstance(parent, yaml.MappingNode)
                children = [*chain.from_iterable(parent.value)] if is_mapping else parent.value
                if (value_count := value_count + len(children)) > MAX_CONFIG_VALUES:
                    raise VisitorError(f"the file holds more than {MAX_CONFIG_VALUES:,} values.")
                pending += children
        return super().construct_document(node)


def _construct_python_tag(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        if tag == "object/apply:collections.OrderedDict":
            return dict(*items)
        if tag == "tuple":
            return tuple(items)
    # A class becomes its import path. Other objects, such as schedules, are not needed.
    return tag.removeprefix("name:") if tag.startswith("name:") else None


_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", _construct_python_tag)


def read_yaml(file: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, which is empty if the file is missing. No Python tag is run."""
    if not file.exists():
        return {}
    with wrap_load_errors(file):
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise VisitorError(f"the file is over {MAX_CONFIG_BYTES >> 20} MB.")
        try:
            settings = yaml.load(file.read_bytes(), _ZooLoader) or {}
        except VisitorError, OSError:
            raise
        except Exception as error:
            # A value that contradicts its tag, such as `!!bool x`, raises whatever its constructor does.
            raise VisitorError(f"the file is not valid YAML: {error}") from error
        if not isinstance(settings, dict):
            raise VisitorError(f"the file must hold a mapping of settings, got {type(settings).__name__}.")
    return settings
