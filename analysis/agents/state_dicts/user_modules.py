"""Policy files that need the user's code: a state dict for a class, a pickled module, or TorchScript."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, override

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from torch import Tensor, nn

from rlvisitor.analysis.agents.action_scaling import get_action_range, scale_actions
from rlvisitor.analysis.agents.graph import Graph
from rlvisitor.analysis.agents.modules.adapter import ModuleAdapter
from rlvisitor.analysis.agents.modules.agent import GRAPH_FILE, serialise_module
from rlvisitor.analysis.agents.network import to_tensors
from rlvisitor.analysis.agents.policy_reader import UNNAMED_OUTPUTS_NOTICE, Network, PolicyReader, Spaces
from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.agents.state_dicts.convolutions import ATARI_SCREEN_SIZES
from rlvisitor.analysis.agents.state_dicts.weights import Weights, format_keys
from rlvisitor.analysis.core.errors import VisitorError, create_trust_error, format_error
from rlvisitor.analysis.core.network_options import ACTION_SCALING_DESCRIPTIONS, ActionScaling, NetworkOptions
from rlvisitor.analysis.envs.argument_parsing import parse_arguments

ModuleFactory = Callable[[Spaces], nn.Module]


class ModuleReader(PolicyReader):
    """A reader that traces a torch module, so that the stored agent needs neither its code nor trust."""

    has_fixed_frame_skip = False

    def __init__(
        self, create_module: ModuleFactory, title: str, settings: RunSettings, weights: Weights
    ) -> None:
        self._create_module, self._title = create_module, title
        self.env_id = settings.find_env_id()
        if kernels := [array for array in weights.arrays.values() if array.ndim == 4]:
            self.image_shape = kernels[0].shape[1], ATARI_SCREEN_SIZES[0], ATARI_SCREEN_SIZES[0]

    @override
    def build_network(self, spaces: Spaces, options: NetworkOptions) -> Network:
        if options.activation:
            raise VisitorError("`activation` applies only to a state dict without its class.")
        examples = spaces.make_examples()
        shapes = {part: spaces.raw_shapes[part.key] for part in spaces.observation}
        try:
            module = self._create_module(spaces)
            if options.action_scaling or options.pixel_max == 1:
                module = _ScaledModule(
                    module, spaces, options.action_scaling or "clip", options.pixel_max == 1
                )
            adapter = ModuleAdapter(module, shapes, spaces.action, options.outputs, to_tensors(examples))
            files = serialise_module(adapter, examples, spaces.action)
        except VisitorError:
            raise
        except Exception as error:
            observations = ", ".join(str(shape) for shape in shapes.values())
            raise VisitorError(
                f"the module fails on a batch of observations of the shape {observations} "
                f"({format_error(error)})."
            ) from error
        notes = [f"{self._title}, stored as a graph of its operations"]
        if spaces.action.kind == "continuous":
            notes.append(f"Outputs {ACTION_SCALING_DESCRIPTIONS[options.action_scaling or 'clip']}")
        has_scores = "scores" in Graph.model_validate_json(files[GRAPH_FILE]).outputs
        return Network(files, tuple(notes), (UNNAMED_OUTPUTS_NOTICE,) if has_scores else ())


class _ScaledModule(nn.Module):
    """A module with the scaling that its training script applied outside it."""

    def __init__(
        self, module: nn.Module, spaces: Spaces, scaling: ActionScaling, divides_pixels: bool
    ) -> None:
        super().__init__()
        self.module, self._scaling, self._divides_pixels = module, scaling, divides_pixels
        self._action_range = get_action_range(spaces.action)

    def forward(self, observations: Tensor) -> Any:
        result = self.module(observations / 255 if self._divides_pixels else observations)
        if isinstance(result, tuple | list):
            return scale_actions(result[0], self._scaling, self._action_range), *result[1:]
        return scale_actions(result, self._scaling, self._action_range)


def load_pickled_module(file: Path, trust: bool) -> ModuleFactory:
    """Unpickle a whole module, which imports and runs its code."""
    if not trust:
        raise VisitorError(
            f"{create_trust_error('a pickled module')} Or save its `state_dict()`, which needs no trust."
        )
    try:
        module = torch.load(file, map_location="cpu", weights_only=False)
    except Exception as error:
        raise VisitorError(
            f"the pickled module cannot be loaded ({format_error(error)}). Its class must be importable: add "
            "its directory to PYTHONPATH."
        ) from error
    modules = [
        item
        for item in (module.values() if isinstance(module, dict) else [module])
        if isinstance(item, nn.Module)
    ]
    if len(modules) != 1:
        raise VisitorError(f"the file must hold one torch module, got {len(modules)}. Save the policy alone.")
    return lambda _: modules[0]


def load_into_class(call: str, weights: Weights, trust: bool) -> ModuleFactory:
    """Import the class of `call`, such as "nets:Actor(width=64)". The factory loads `weights` into one."""
    path, _, argument_text = call.removesuffix(")").partition("(")
    if not trust:
        raise create_trust_error(f"the class {path}")
    arguments = parse_arguments(argument_text)
    try:
        module_class = resolve_name(path.strip())
    except Exception as error:
        raise VisitorError(
            f"`module` {path} cannot be imported ({format_error(error)}). Add its directory to PYTHONPATH."
        ) from error

    def create_module(spaces: Spaces) -> nn.Module:
        parameters = inspect.signature(module_class, annotation_format=Format.STRING).parameters
        supplied = {
            name: value for name, value in _build_space_arguments(spaces).items() if name in parameters
        }
        try:
            module = module_class(**supplied | arguments)
        except Exception as error:
            raise VisitorError(
                f"{path} cannot be created ({format_error(error)}). Pass its arguments as {path}(name=value)."
            ) from error
        if not isinstance(module, nn.Module):
            raise VisitorError(f"`module` must give a torch module, got {type(module).__name__}.")
        module.load_state_dict(_select_state_dict(module, weights, path))
        return module

    return create_module


def _build_space_arguments(spaces: Spaces) -> dict[str, Any]:
    """Return the constructor arguments that describe the spaces, such as `envs` of CleanRL's classes."""
    part, action = spaces.observation[0], spaces.action
    observation_space: gym_spaces.Space[Any] = gym_spaces.Box(-np.inf, np.inf, spaces.raw_shapes[part.key])
    if part.kind == "discrete" and not part.shape:
        observation_space = gym_spaces.Discrete(part.categories[0])
    action_space: gym_spaces.Space[Any] = gym_spaces.MultiDiscrete(
        list(action.categories) or [2] * len(action.names)
    )
    if action.kind == "discrete":
        action_space = gym_spaces.Discrete(len(action.names), start=action.start)
    elif action.kind == "continuous":
        low, high = (
            np.full(len(action.names), bound, np.float32)
            for bound in (action.low or -np.inf, action.high or np.inf)
        )
        action_space = gym_spaces.Box(low, high)
    arguments = {"observation_space": observation_space, "action_space": action_space}
    env = SimpleNamespace(**arguments, **{f"single_{name}": space for name, space in arguments.items()})
    return {**arguments, "env": env, "envs": env}


def _select_state_dict(module: nn.Module, weights: Weights, path: str) -> dict[str, Tensor]:
    """Return the state dict in `weights` that has most of the keys of `module`, and check that it fits."""
    shapes = {key: tuple(tensor.shape) for key, tensor in module.state_dict().items()}
    prefixes = dict.fromkeys(
        key.removesuffix(name) for key in weights.arrays for name in shapes if f".{key}".endswith(f".{name}")
    )
    prefix = max(
        prefixes, key=lambda prefix: sum(prefix + name in weights.arrays for name in shapes), default=""
    )
    arrays = {
        key.removeprefix(prefix): array for key, array in weights.arrays.items() if key.startswith(prefix)
    }
    if missing_keys := [name for name in shapes if name not in arrays]:
        raise VisitorError(
            f"the file lacks {format_keys(missing_keys)} of {path}. It has {format_keys([*arrays])}."
        )
    if unknown_keys := [name for name in arrays if name not in shapes]:
        raise VisitorError(f"{path} has no key {format_keys(unknown_keys)}.")
    for name, shape in shapes.items():
        if arrays[name].shape != shape:
            raise VisitorError(
                f"{name!r} has the shape {arrays[name].shape} in the file, and {shape} in {path}."
            )
    return {name: torch.tensor(array) for name, array in arrays.items()}
