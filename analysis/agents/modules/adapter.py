"""An adapter between a user's torch module and the agent interface."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from rlvisitor.analysis.agents.modules.action_inference import (
    ActionProbe,
    get_distribution_parameters,
    is_same_action,
    make_probe_noise,
    probe_action,
)
from rlvisitor.analysis.agents.modules.sampling import control_sampling
from rlvisitor.analysis.agents.network import ForwardOutput, select_actions
from rlvisitor.analysis.agents.tracing import find_tensors
from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.envs.space_specs import to_original_layout

ACTION_OUTPUTS: dict[str, tuple[str, ...]] = {
    "discrete": ("q_values", "logits", "probabilities", "scores"),
    "continuous": ("mean", "unit_action"),
}
OUTPUT_NAMES = (*ACTION_OUTPUTS["discrete"], *ACTION_OUTPUTS["continuous"], "std", "log_std", "value")
# CleanRL's method names. Each returns the action, or a tuple that starts with it.
ACTION_METHODS = ("get_action_and_value", "get_action")
# The index of the value in the result of `get_action_and_value`.
VALUE_INDEX = 3
NOISE_INPUT = "<noise>"
"""The input that replaces a module's standard normal sample. Zeros give its deterministic action."""


class ActionMismatchError(VisitorError):
    """The error for a module whose `forward` and action method give different actions."""


class ModuleAdapter(nn.Module):
    """A module that maps stored observations to tensors named after the fields of `ForwardOutput`.

    Args:
        module: The user's module. It is copied, so the original is not modified.
        parts: The shape that each observation part has in the environment.
        spec: The action space.
        outputs: A name from `OUTPUT_NAMES`, or "" to skip, for each tensor that `module` returns.
        examples: A batch of observations on which the adapter's actions are verified against the module's.

    Raises:
        VisitorError: If `outputs` has an unknown name, or the module's actions cannot be reproduced.
    """

    def __init__(
        self,
        module: nn.Module,
        parts: Mapping[ObservationPart, tuple[int, ...]],
        spec: ActionSpec,
        outputs: Sequence[str],
        examples: dict[str, Tensor],
    ) -> None:
        super().__init__()
        if unknown_names := [name for name in outputs if name and name not in OUTPUT_NAMES]:
            raise VisitorError(
                f"`outputs` must be among {', '.join(OUTPUT_NAMES)}, got {unknown_names[0]!r}."
            )
        # `deepcopy` fails on attributes that are part of an autograd graph, such as saved log-probabilities.
        attribute_tensors = (
            item
            for layer in module.modules()
            for attribute in vars(layer).values()
            for item in find_tensors(attribute)
        )
        self.module = (
            copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in attribute_tensors})
            .cpu()
            .eval()
        )
        for weight in self.module.parameters():
            weight.detach_()
        self._parts, self._spec, self._outputs = parts, spec, outputs
        self._dtype = next((weight.dtype for weight in self.module.parameters()), torch.float32)
        self._method, self._probe = self._select_method(examples)
        self._check_stateless({key: part[:1] for key, part in examples.items()})
        self.takes_noise = False
        """Whether the module samples its continuous action internally, from `NOISE_INPUT`."""
        if spec.kind == "continuous":
            noise = make_probe_noise(_get_batch_size(examples), spec)
            with torch.no_grad():
                mode_output, sampled_output = (
                    self(_clone_observations(examples) | {NOISE_INPUT: sample})
                    for sample in (noise * 0, noise)
                )
            self.takes_noise = not torch.equal(
                ForwardOutput(**mode_output).action_output[1],
                ForwardOutput(**sampled_output).action_output[1],
            )

    def forward(self, observations: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._compute_outputs(self._method, self._probe, observations)

    def _compute_outputs(
        self, method: str, probe: ActionProbe | None, observations: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Run `method` and return its normalised outputs.

        `probe` is the result of probing `method`, or None if `method` returns no action or distribution.
        """
        with control_sampling(self._get_noise(observations)) as log:
            action, named_outputs = self._call_method(method, observations)
        if probe and probe.kind == "sample":
            named_outputs = get_distribution_parameters(log) | named_outputs
        elif probe:
            named_outputs = {"mean": torch.as_tensor(action)} | named_outputs
        return self._normalise_outputs(named_outputs)

    def _get_noise(self, observations: dict[str, Tensor]) -> Tensor | None:
        if self._spec.kind != "continuous":
            return None
        if NOISE_INPUT in observations:
            return observations[NOISE_INPUT]
        return torch.zeros(_get_batch_size(observations), len(self._spec.names))

    def _call_method(self, method: str, observations: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        """Return the module's action (None if `method` gives only network outputs) and the named outputs."""
        inputs = {
            part.key: self._to_module_input(observations[part.key], part, shape)
            for part, shape in self._parts.items()
        }
        function = self.module if method == "forward" else getattr(self.module, method)
        result = function(inputs.get(DEFAULT_OBSERVATION_KEY, inputs))
        results = result if isinstance(result, tuple | list) else [result]
        if method != "forward":
            has_value = method == "get_action_and_value" and len(results) > VALUE_INDEX
            return results[0], {"value": results[VALUE_INDEX]} if has_value else {}
        if not isinstance(results[0], Distribution):
            return None, self._name_outputs(result)
        value = dict(zip(self._outputs, results, strict=False)).get("value")
        return results[0].sample(), {} if value is None else {"value": value}

    def _probe_action(self, method: str, examples: dict[str, Tensor]) -> ActionProbe | None:
        """Probe `method`. Return None for a `forward` that returns neither an action nor a distribution."""
        if method == "forward":
            with torch.no_grad():
                if self._call_method(method, _clone_observations(examples))[0] is None:
                    return None
        return probe_action(
            lambda: self._call_method(method, _clone_observations(examples))[0],
            _get_batch_size(examples),
            self._spec,
        )

    def _select_method(self, examples: dict[str, Tensor]) -> tuple[str, ActionProbe | None]:
        """Select `forward`, unless the module has an action method that `forward` does not reproduce."""
        method = next((name for name in ACTION_METHODS if hasattr(self.module, name)), None)
        if method and type(self.module).forward is nn.Module.forward:
            return method, _validate_probe(method, self._probe_action(method, examples))
        reference = None
        if method:
            # The action method may need other arguments, or explore randomly. It is then no reference.
            with suppress(Exception):
                reference = self._probe_action(method, examples)
        can_switch = reference is not None and reference.kind != "opaque" and not self._outputs
        with suppress(Exception) if can_switch else nullcontext():
            forward_probe = _validate_probe("forward", self._probe_action("forward", examples))
            if reference is None or self._can_reproduce(reference, forward_probe, examples):
                return "forward", forward_probe
        if method and can_switch:
            return method, reference
        hint = "Omit `outputs`, or wrap" if self._outputs else "Wrap"
        raise ActionMismatchError(
            f"the module's `forward` and `{method}` give different actions. "
            f"{hint} the module in a function that returns the action."
        )

    def _check_stateless(self, examples: dict[str, Tensor]) -> None:
        """Reject a module with hidden state, which would leak from these calls and between episodes."""
        results = []
        for _ in range(2):
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                results.append(ForwardOutput(**self(_clone_observations(examples))).action_output[1].clone())
        if not _is_close(*results):
            raise VisitorError(
                "the module returns different outputs for the same observations, which indicates hidden "
                "state. Wrap the module in a function that calls it."
            )

    def _can_reproduce(
        self, reference: ActionProbe, forward_probe: ActionProbe | None, examples: dict[str, Tensor]
    ) -> bool:
        """Return whether `forward` gives the actions and the action distribution of `reference`."""
        with torch.no_grad():
            outputs = ForwardOutput(
                **self._compute_outputs("forward", forward_probe, _clone_observations(examples))
            )
        actions = torch.from_numpy(select_actions(outputs, self._spec, None)[0]).reshape(reference.mode.shape)
        if self._spec.kind != "continuous":
            if reference.logits is not None and outputs.logits is not None:
                return _is_close(outputs.logits.softmax(1), reference.logits.softmax(1))
            if reference.kind == "sample" and not self._outputs and outputs.scores is not None:
                return _is_close(outputs.scores.softmax(1), cast(Tensor, reference.logits).softmax(1))
            return is_same_action(reference.mode, actions - self._spec.start, self._spec)
        bounds = torch.tensor(self._spec.low), torch.tensor(self._spec.high)
        pairs = [(actions, reference.mode)]
        if (
            outputs.mean is not None
            and outputs.std is not None
            and not reference.sampled.equal(reference.mode)
        ):
            noise = make_probe_noise(len(actions), self._spec)
            pairs.append((outputs.mean + outputs.std * noise, reference.sampled))
        return all(_is_close(actual.clamp(*bounds), expected.clamp(*bounds)) for actual, expected in pairs)

    def _to_module_input(self, values: Tensor, part: ObservationPart, shape: tuple[int, ...]) -> Tensor:
        """Convert an observation part to the environment's layout and the module's dtype."""
        if part.kind == "discrete":
            return values.long()
        raw_values: Tensor = to_original_layout(values, shape)
        return (raw_values.contiguous() if part.kind == "image" else raw_values).to(self._dtype)

    def _name_outputs(self, result: Any) -> dict[str, Tensor]:
        """Name the tensors in `result`. An unnamed tensor is taken only as scores or as the action."""
        if isinstance(result, Mapping):
            return {name: result[name] for name in OUTPUT_NAMES if name in result}
        results = result if isinstance(result, tuple | list) else [result]
        if not self._outputs and isinstance(results[0], Tensor) and len(find_tensors(results)) > 1:
            raise VisitorError(
                'the module returns several tensors. Name them, as in outputs=("logits", "value").'
            )
        default_name = "mean" if self._spec.kind == "continuous" else "scores"
        named_outputs = dict(zip(self._outputs or [default_name], results, strict=False))
        return {name: tensor for name, tensor in named_outputs.items() if name and tensor is not None}

    def _normalise_outputs(self, named_outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Validate `named_outputs`, and convert them to the fields and shapes of `ForwardOutput`."""
        valid_names = ACTION_OUTPUTS.get(self._spec.kind, ("logits",))
        if (action_name := next((name for name in valid_names if name in named_outputs), None)) is None:
            raise VisitorError(
                f"for {self._spec.kind} actions the module must return one of: {', '.join(valid_names)}. "
                "Name its outputs with `outputs`."
            )
        action_output, size = named_outputs[action_name], len(self._spec.output_names)
        is_tensor = isinstance(action_output, Tensor)
        if is_tensor and action_output.dim() < 2 and action_output.numel() % size == 0:
            # The module squeezed its output.
            action_output = action_output.reshape(-1, size)
        if not is_tensor or action_output.shape[1:] != (size,):
            actual = tuple(getattr(action_output, "shape", ())) or type(action_output).__name__
            raise VisitorError(f"the module must return a tensor of shape (batch, {size}), got {actual}.")
        if action_name == "probabilities":
            outputs = {"logits": action_output.clamp_min(1e-30).log()}
        else:
            outputs = {action_name: action_output}
        if action_name == "mean" and named_outputs.keys() & {"std", "log_std"}:
            std = named_outputs["std"] if "std" in named_outputs else named_outputs["log_std"].exp()
            outputs["std"] = std.expand_as(action_output)
        if "value" in named_outputs:
            outputs["value"] = named_outputs["value"].reshape(len(action_output))
        return {name: tensor.float() for name, tensor in outputs.items()}


def _get_batch_size(observations: Mapping[str, Tensor]) -> int:
    return len(next(iter(observations.values())))


def _clone_observations(observations: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy `observations`, because a module may modify its input in place."""
    return {key: part.clone() for key, part in observations.items()}


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual.float(), expected.float(), 1e-4, 1e-6, equal_nan=True)


def _validate_probe(method: str, probe: ActionProbe | None) -> ActionProbe | None:
    if probe and probe.kind == "opaque":
        raise VisitorError(
            f"the action of the module's `{method}` is not the sample of one Categorical distribution. "
            "Wrap the module in a function that returns the action."
        )
    return probe
