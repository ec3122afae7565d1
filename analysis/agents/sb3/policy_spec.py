"""A JSON specification of an SB3 policy's class, arguments and spaces, and the policy built from it."""

import base64
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, JsonValue, model_serializer
from stable_baselines3.common.policies import BasePolicy

from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.channel_order import register_layout_hooks
from rlvisitor.analysis.agents.sb3.custom_objects import (
    TRAINING_ONLY_ARGUMENTS,
    CustomCode,
    load_custom_objects,
)
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError, create_trust_error
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.safe_pickle import PickledGlobal, PickledObject

# The only modules that a file may name classes from without --trust, with each one's algorithm.
POLICY_MODULES = {
    "stable_baselines3.common.policies": "PPO",
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
    "sb3_contrib.ars.policies": "ARS",
    "sb3_contrib.common.maskable.policies": "MaskablePPO",
    "sb3_contrib.common.recurrent.policies": "RecurrentPPO",
    "sb3_contrib.crossq.policies": "CrossQ",
    "sb3_contrib.qrdqn.policies": "QR-DQN",
    "sb3_contrib.tqc.policies": "TQC",
}
LAYER_MODULES = (
    "torch.nn.modules.activation",
    "torch.nn.modules.linear",
    "stable_baselines3.common.torch_layers",
)
CLASS_KEY = "$class"


class SpaceSpec(FrozenModel):
    """A Gymnasium space. `kind` is its class name."""

    kind: str
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: tuple[float, ...] = ()
    """One bound per element, or a single bound for all elements."""
    high: tuple[float, ...] = ()
    categories: tuple[int, ...] = ()
    parts: dict[str, SpaceSpec] = Field(default_factory=dict)

    def build(self) -> spaces.Space[Any]:
        if self.kind == "Dict":
            # A list keeps the saved order, on which the order of the features depends.
            return spaces.Dict([(key, part.build()) for key, part in self.parts.items()])
        if self.kind == "Discrete":
            return spaces.Discrete(self.categories[0])
        if self.kind == "MultiDiscrete":
            return spaces.MultiDiscrete(np.reshape(self.categories, self.shape))
        if self.kind == "MultiBinary":
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        low, high = (np.resize(bound, self.shape).astype(self.dtype) for bound in (self.low, self.high))
        return spaces.Box(low, high, dtype=np.dtype(self.dtype).type)


class PolicySpec(FrozenModel):
    """The import path of a policy class, its `policy_kwargs` and its spaces.

    The agent's fingerprint covers this model's JSON, including the wording in `custom`.
    """

    policy: str
    arguments: dict[str, JsonValue]
    observation_space: SpaceSpec
    action_space: SpaceSpec
    custom: tuple[str, ...] = ()
    """Descriptions of the user-defined classes that the policy needs."""
    pickles: dict[str, str] = Field(default_factory=dict)
    """Only with `custom`: the original pickles of the class and its arguments, in base64."""
    untransposed: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """The environment's frame shape, by key, for each image that the network takes untransposed."""

    @model_serializer(mode="wrap")
    def _omit_empty_untransposed(self, serialise: Any) -> Any:
        """Omit `untransposed` when it is empty, so that it does not change other agents' fingerprints."""
        return {name: value for name, value in serialise(self).items() if value or name != "untransposed"}


def read_policy_spec(archive: CheckpointArchive) -> PolicySpec:
    """Read the policy's specification from `archive`, without running any of its code."""
    custom: list[str] = []
    policy = archive.get("policy_class")
    path = policy.path if isinstance(policy, PickledGlobal) else ""
    if path.rpartition(".")[0] not in POLICY_MODULES:
        custom.append(f"the policy class {path or 'that is pickled in the file'}")
    arguments = {
        name: _to_json(value, name, custom)
        for name, value in (archive.get("policy_kwargs") or {}).items()
        if name not in TRAINING_ONLY_ARGUMENTS
    }
    if archive.get("use_sde"):
        arguments["use_sde"] = True
    pickles = {key: archive.get_pickle(key) for key in ("policy_class", "policy_kwargs") if custom}
    return PolicySpec(
        policy=path,
        arguments=arguments,
        observation_space=_parse_space(archive.get("observation_space")),
        action_space=_parse_space(archive.get("action_space")),
        custom=tuple(custom),
        pickles={key: base64.b64encode(data).decode() for key, data in pickles.items() if data},
    )


def drop_target_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Return `weights` without those of target networks, which inference does not use."""
    return {name: array for name, array in weights.items() if not _is_target_weight(name)}


def build_policy(
    policy_spec: PolicySpec, weights: Mapping[str, Array], trust: bool, custom_code: CustomCode
) -> BasePolicy:
    """Build the policy in evaluation mode with frozen `weights`, without changing torch's random state.

    Raises:
        VisitorError: If the policy needs user code and `trust` is False, or `weights` do not match it.
    """
    if (policy_spec.custom or policy_spec.pickles) and not trust:
        raise create_trust_error(" and ".join(policy_spec.custom))
    custom_objects = load_custom_objects(policy_spec.pickles, custom_code)
    policy_class = custom_objects.get("policy_class") or _resolve_library_class(policy_spec.policy)
    arguments = custom_objects.get("policy_kwargs") or _from_json(policy_spec.arguments)
    if policy_spec.arguments.get("use_sde"):
        # On-policy algorithms pass `use_sde` separately, so the pickled `policy_kwargs` lack it.
        arguments["use_sde"] = True
    arguments = _upgrade_arguments(policy_class, arguments, weights)
    observation_space, action_space = policy_spec.observation_space.build(), policy_spec.action_space.build()
    try:
        with torch.random.fork_rng(devices=[]):
            policy: BasePolicy = policy_class(observation_space, action_space, **arguments)
        missing_keys, unexpected_keys = policy.load_state_dict(
            _upgrade_weights(weights, policy), strict=False
        )
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise VisitorError(f"the network cannot be rebuilt from the saved settings ({error}).") from error
    if mismatched_names := [
        name for name in (*missing_keys, *unexpected_keys) if not _is_target_weight(name)
    ]:
        raise VisitorError(f"the weights do not match the saved settings, first at {mismatched_names[0]}.")
    register_layout_hooks(policy, policy_spec.untransposed)
    return policy.eval().requires_grad_(False)


class _NoOptimiser:
    """A placeholder optimiser. Building a real one imports torch's compiler, which takes a second."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


def _upgrade_arguments(
    policy_class: type, saved_arguments: dict[str, Any], weights: Mapping[str, Array]
) -> dict[str, Any]:
    """Convert the `policy_kwargs` of any SB3 version to inference arguments for the installed version."""
    arguments = {
        name: value for name, value in saved_arguments.items() if name not in TRAINING_ONLY_ARGUMENTS
    }
    if arguments.pop("sde_net_arch", None) is not None:
        raise VisitorError("the policy uses `sde_net_arch`, which Stable-Baselines3 no longer supports.")
    if policy_class.__module__ == "sb3_contrib.ars.policies":
        return arguments
    if "value_net.weight" in weights:
        # The weights are about to be replaced, and orthogonal initialisation is slow.
        arguments["ortho_init"] = False
        layers = arguments.get("net_arch")
        if isinstance(layers, list) and (
            any(isinstance(layer, dict) for layer in layers) or _has_shared_layers(weights)
        ):
            shared_layers = [layer for layer in layers if not isinstance(layer, dict)]
            separate_layers = next((layer for layer in layers if isinstance(layer, dict)), {})
            arguments["net_arch"] = {
                branch: shared_layers + separate_layers.get(branch, []) for branch in ("pi", "vf")
            }
    elif "actor.mu.weight" in weights or "actor.mu.0.weight" in weights:
        # A shared extractor is saved under both names, so separate extractors give the same outputs.
        arguments["share_features_extractor"] = False
    return {**arguments, "lr_schedule": lambda _: 0.0, "optimizer_class": _NoOptimiser}


def _has_shared_layers(weights: Mapping[str, Array]) -> bool:
    return any(name.startswith("mlp_extractor.shared_net.") for name in weights)


def _upgrade_weights(weights: Mapping[str, Array], policy: BasePolicy) -> dict[str, torch.Tensor]:
    """Return the weights of any SB3 version under the installed version's parameter names."""
    expected_names = policy.state_dict().keys()
    shared_module_count = 2 * sum(
        name.startswith("mlp_extractor.shared_net.") and "weight" in name for name in weights
    )
    renamed_weights: dict[str, Array] = {}
    for name, array in weights.items():
        match name.split("."):
            # Before 1.8, actor and critic could share their first layers; each gets a copy.
            case ["mlp_extractor", "shared_net", *rest]:
                names = [".".join(["mlp_extractor", branch, *rest]) for branch in ("policy_net", "value_net")]
            case ["mlp_extractor", branch, index, kind] if shared_module_count:
                names = [f"mlp_extractor.{branch}.{int(index) + shared_module_count}.{kind}"]
            # Before 1.7, the shared extractor was saved under one name only.
            case ["features_extractor", *_] if f"pi_{name}" in expected_names and f"pi_{name}" not in weights:
                names = [name, f"pi_{name}", f"vf_{name}"]
            case ["action_net", kind] if name not in expected_names:
                names = [f"action_net.0.{kind}"]
            case _:
                names = [name]
        renamed_weights.update(dict.fromkeys(names, array))
    return {name: torch.from_numpy(array) for name, array in renamed_weights.items()}


def _is_target_weight(name: str) -> bool:
    return name.partition(".")[0].endswith("_target")


def _resolve_library_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    if module in (*POLICY_MODULES, *LAYER_MODULES):
        library_class = getattr(resolve_name(module), name, None)
        if isinstance(library_class, type) and issubclass(library_class, torch.nn.Module):
            return library_class
    raise VisitorError(f"the policy refers to {path}, which is not a known network class.")


def _to_json(value: Any, argument: str, custom: list[str]) -> Any:
    """Encode `value` as JSON. An object that needs user code becomes None, and is described in `custom`."""
    if isinstance(value, dict):
        return {str(key): _to_json(item, argument, custom) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, argument, custom) for item in value]
    if isinstance(value, PickledGlobal) and value.path.rpartition(".")[0] in LAYER_MODULES:
        return {CLASS_KEY: value.path}
    if value is None or isinstance(value, str | int | float):
        return value
    custom.append(f"the {argument} {getattr(value, 'path', '') or 'that is pickled in the file'}")
    return None


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and CLASS_KEY in value:
        return _resolve_library_class(value[CLASS_KEY])
    if isinstance(value, dict):
        return {key: _from_json(item) for key, item in value.items()}
    return [_from_json(item) for item in value] if isinstance(value, list) else value


def _parse_space(pickled_space: Any) -> SpaceSpec:
    if not (isinstance(pickled_space, PickledObject) and isinstance(pickled_space.state, dict)):
        raise VisitorError("the observation or action space is not a Gym or Gymnasium space.")
    state = pickled_space.state
    match pickled_space.name:
        case "Dict":
            return SpaceSpec(
                kind="Dict", parts={key: _parse_space(part) for key, part in state["spaces"].items()}
            )
        case "Discrete":
            return SpaceSpec(kind="Discrete", categories=(state["n"],))
        case "MultiDiscrete":
            nvec = state["nvec"]
            return SpaceSpec(kind="MultiDiscrete", shape=nvec.shape, categories=nvec.ravel().tolist())
        case "MultiBinary":
            return SpaceSpec(kind="MultiBinary", shape=np.atleast_1d(state["n"]).tolist())
        case "Box":
            low, high = _compress_bounds(state["low"]), _compress_bounds(state["high"])
            return SpaceSpec(
                kind="Box", shape=state["low"].shape, dtype=state["dtype"].name, low=low, high=high
            )
    raise VisitorError(f"the space class {pickled_space.path} is not supported.")


def _compress_bounds(bounds: Array) -> tuple[float, ...]:
    """Flatten `bounds`, to a single value if all are equal."""
    flat = bounds.ravel()
    return tuple((flat[:1] if (flat == flat[0]).all() else flat).astype(float))
