"""The arguments that the implementation of an operator receives."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from rlvisitor.analysis.agents.layers import is_critic_layer
from rlvisitor.analysis.agents.onnx.model import Node
from rlvisitor.analysis.agents.onnx.values import Value

MAX_LAYER_NAME_LENGTH = 100
WEIGHT_NAME = re.compile(r"(?:policy\.|.*a2c_network\.)?(\w[\w.]*)\.weight", re.ASCII)


@dataclass
class Context:
    """The state of one evaluation of a graph."""

    opset: int
    noise: Tensor | None = None
    """The standard normal sample of a continuous action, of shape (batch, action size)."""
    fixed_batch_size: int = 1
    """The batch size that the export fixes. It is replaced by 1 in the graph's constant shapes."""
    critic_names: Collection[str] = ()
    """The names of the tensors that the action does not depend on."""
    parameter_names: dict[int, str] = field(default_factory=dict)
    """The names for `trace_graph`, by the `id` of each tensor in `parameters`."""
    parameters: dict[str, Tensor] = field(default_factory=dict)
    samples: dict[str, Value] = field(default_factory=dict)
    """The values that replaced random samples, by tensor name."""


@dataclass(frozen=True)
class Call:
    node: Node
    inputs: Sequence[Value | None]
    context: Context

    def __getitem__(self, index: int) -> Value:
        if (value := self.find_input(index)) is None:
            raise ValueError(f"its input {index} is missing")
        return value

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def find_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def get_numbers(self, index: int, attribute_name: str = "") -> list[Any]:
        """Return the constant input `index`, which earlier opsets pass as `attribute_name`. [] if absent."""
        if (value := self.find_input(index)) is not None:
            return value.to_constant().flatten().tolist()
        numbers = self.get_attribute(attribute_name, [])
        return numbers if isinstance(numbers, list) else [numbers]

    def require_attributes(self, **supported_values: Any) -> None:
        """Raise `ValueError` if an attribute is set to another value than the one that is supported."""
        for name, expected in supported_values.items():
            if (actual := self.get_attribute(name, expected)) != expected:
                raise ValueError(f"{name}={actual!r} is not supported")

    def register_layer(self, source: Value, weight: Tensor, bias: Tensor | None, kind: str) -> None:
        """Name a layer's parameters after the initialiser `source`, or else after `kind`."""
        is_critic, parameters = self.node.outputs[0] in self.context.critic_names, self.context.parameters
        match = WEIGHT_NAME.fullmatch(source.origin.name[-MAX_LAYER_NAME_LENGTH:])
        name = match[1] if match else ""
        # An exporter may name a layer that the actor shares after the critic.
        if not name or f"{name}.weight" in parameters or is_critic_layer(name) != is_critic:
            name = f"{kind}_{sum(key.endswith('.weight') for key in parameters) + 1}"
            name = f"critic_{name}" if is_critic else name
        for suffix, tensor in (("weight", weight), ("bias", bias)):
            if tensor is not None:
                parameters[f"{name}.{suffix}"] = tensor
                self.context.parameter_names[id(tensor)] = f"{name}.{suffix}"


Operator = Callable[[Call], Value | list[Value]]
