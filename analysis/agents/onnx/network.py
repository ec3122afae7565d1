"""An ONNX model as a function from stored observations to the fields of `ForwardOutput`."""

import re
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from rlvisitor.analysis.agents.action_scaling import get_action_range, scale_actions
from rlvisitor.analysis.agents.graph import STATE_INPUT
from rlvisitor.analysis.agents.modules.action_inference import make_probe_noise
from rlvisitor.analysis.agents.modules.adapter import NOISE_INPUT
from rlvisitor.analysis.agents.network import to_tensors
from rlvisitor.analysis.agents.onnx.inputs import plan_inputs
from rlvisitor.analysis.agents.onnx.interpreter import evaluate_graph, list_unsupported_operators
from rlvisitor.analysis.agents.onnx.model import ModelGraph
from rlvisitor.analysis.agents.onnx.model_file import ModelFile
from rlvisitor.analysis.agents.onnx.operators.call import Context
from rlvisitor.analysis.agents.onnx.outputs import match_state_outputs, parse_roles, plan_outputs
from rlvisitor.analysis.agents.onnx.values import Value
from rlvisitor.analysis.agents.policy_reader import Spaces
from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.model_formats import UNSUPPORTED_MODEL_HINT
from rlvisitor.analysis.core.network_options import ActionScaling

# The modules of SB3's DQN and QR-DQN, and of d3rlpy's discrete algorithms.
Q_NETWORK_NAME = re.compile(r"q_net|quantile_net|q_func")
MIN_PROBABILITY = 1e-30


class OnnxNetwork:
    """A model with its inputs and outputs matched to `spaces`. `output_roles` is the option `outputs`.

    Attributes:
        example_values: The graph's tensors by name, for two random observations.

    Raises:
        VisitorError: If the model has an unsupported operator, or does not fit `spaces`.
    """

    def __init__(self, model: ModelFile, spaces: Spaces, output_roles: tuple[str, ...]) -> None:
        self.model, self.spaces, self.graph = model, spaces, model.graph
        self._critic_names: set[str] = set()
        given_roles = parse_roles(output_roles, model.graph.outputs)
        self.input_plan = plan_inputs(model.graph, spaces.observation)
        # Which outputs hold the recurrent state is known only after an evaluation.
        is_selection = given_roles and not self.input_plan.states
        self.graph = _select_outputs(model.graph, tuple(given_roles) if is_selection else model.graph.outputs)
        if operators := list_unsupported_operators(self.graph):
            raise VisitorError(
                f"these ONNX operators are not supported: {', '.join(operators)}. If the action does not "
                f"need them, name only the outputs to use with --outputs. {UNSUPPORTED_MODEL_HINT}"
            )
        examples = {key: part[:2] for key, part in spaces.make_examples().items()}
        self.example_values, _ = self.evaluate(self.complete_inputs(examples), 255)
        outputs = {name: self.example_values[name] for name in self.graph.outputs}
        self.state_names = match_state_outputs(
            self.input_plan.states,
            {name: value for name, value in outputs.items() if name not in given_roles},
        )
        self.output_plan = plan_outputs(
            {name: value for name, value in outputs.items() if name not in self.state_names},
            given_roles,
            spaces.action,
            any(map(Q_NETWORK_NAME.search, model.graph.initialisers)),
        )
        action_names, *other_groups = self.output_plan.tensor_names.values()
        self.actor_graph = _select_outputs(self.graph, tuple(action_names))
        other_names = (name for names in other_groups for name in names)
        self.graph = _select_outputs(self.graph, (*action_names, *other_names, *self.state_names))
        value_graph = _select_outputs(self.graph, tuple(self.output_plan.tensor_names.get("value", ())))
        self._critic_names = _get_computed_names(value_graph) - _get_computed_names(self.actor_graph)
        if all(self.example_values[name].is_constant for name in action_names):
            raise VisitorError("the action does not depend on the observation. Check --outputs.")

    @property
    def state_size(self) -> int:
        return sum(feed.size for feed in self.input_plan.states)

    def complete_inputs(self, observations: Observation) -> dict[str, Tensor]:
        """Return `observations` as tensors, with fixed non-zero values for the noise and the state."""
        tensors, batch_size = to_tensors(observations), len(next(iter(observations.values())))
        if self.spaces.action.kind == "continuous":
            tensors[NOISE_INPUT] = make_probe_noise(batch_size, self.spaces.action)
        if self.state_size:
            tensors[STATE_INPUT] = (
                torch.arange(batch_size * self.state_size).sin().reshape(batch_size, -1) / 2
            )
        return tensors

    def evaluate(
        self, tensors: Mapping[str, Tensor], pixel_max: int, parameter_names: dict[int, str] | None = None
    ) -> tuple[dict[str, Value], Context]:
        """Return the graph's tensors by name. `parameter_names` is filled with the names of its layers."""
        context = Context(
            self.model.opset, tensors.get(NOISE_INPUT), self.input_plan.fixed_batch_size, self._critic_names
        )
        if parameter_names is not None:
            parameter_names.clear()
            context.parameter_names = parameter_names
        return evaluate_graph(self.graph, self.input_plan.build_values(tensors, pixel_max), context), context

    def compute_outputs(self, values: Mapping[str, Value], scaling: ActionScaling) -> dict[str, Tensor]:
        """Convert the graph's tensors to the fields of `ForwardOutput`."""

        def join_tensors(names: list[str]) -> Tensor:
            rows = [values[name].to_rows() for name in names]
            return torch.cat(rows, 1) if len(rows) > 1 else rows[0]

        outputs = {role: join_tensors(names) for role, names in self.output_plan.tensor_names.items()}
        if "probabilities" in outputs:
            outputs = {"logits": outputs.pop("probabilities").clamp_min(MIN_PROBABILITY).log()} | outputs
        if "action" in outputs:
            outputs = self._scale_gaussian(outputs, scaling) | outputs
        if "value" in outputs:
            action_column = next(iter(outputs.values()))[:, 0]
            value = outputs["value"][:, 0]
            outputs["value"] = value if value.shape == action_column.shape else value.expand_as(action_column)
        if self.state_names:
            outputs["hidden_state"] = join_tensors(self.state_names)
        return outputs

    def _scale_gaussian(self, outputs: dict[str, Tensor], scaling: ActionScaling) -> dict[str, Tensor]:
        """Remove the action and its deviation from `outputs`, and return them in action units."""
        action_range = get_action_range(self.spaces.action)
        mean = scale_actions(outputs.pop("action"), scaling, action_range)
        log_std = outputs.pop("log_std", None)
        std = outputs.pop("std", None if log_std is None else log_std.exp())
        std = torch.ones(1, 1) if std is None and self.output_plan.has_unit_std else std
        # The deviation of a squashed Gaussian is not one in action units.
        if std is None or scaling.startswith("tanh"):
            return {"mean": mean}
        if scaling == "rescale" and action_range:
            std = std * action_range[0]
        return {"mean": mean, "std": std.expand_as(mean)}


def _select_outputs(graph: ModelGraph, tensor_names: tuple[str, ...]) -> ModelGraph:
    nodes = tuple(graph.nodes[index] for index in graph.list_required_indices(tensor_names))
    return replace(graph, nodes=nodes, outputs=tensor_names)


def _get_computed_names(graph: ModelGraph) -> set[str]:
    return {name for node in graph.nodes for name in node.outputs}
