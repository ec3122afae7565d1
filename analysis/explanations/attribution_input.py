"""The input that all attribution methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.spaces import ObservationPart


class NetworkOutput(NamedTuple):
    scores: Tensor
    """Q-values, logits or the means of continuous actions, of shape (batch, actions)."""
    value: Tensor | None


@dataclass(frozen=True)
class AttributionInput:
    """A network, one observation, and the output to attribute to that observation."""

    network: Callable[[dict[str, Tensor]], NetworkOutput]
    observation: Observation
    parts: tuple[ObservationPart, ...]
    action: int | None
    """The target's column in `NetworkOutput.scores`, or None if the target is the value."""
    convolution: torch.nn.Module | None = None
    """The layer for Grad-CAM."""

    @property
    def numeric_parts(self) -> list[ObservationPart]:
        return [part for part in self.parts if part.kind != "discrete"]

    def get_input_batch(self, part: ObservationPart) -> Tensor:
        """Return `part` of the observation as a float32 batch of size 1."""
        return torch.tensor(self.observation[part.key][None], dtype=torch.float32)

    def forward(self, replaced_parts: dict[str, Tensor]) -> NetworkOutput:
        """Run the network on the batches in `replaced_parts`. The other parts keep their observed value."""
        batch_size = len(next(iter(replaced_parts.values())))
        unchanged_parts = {
            part.key: self.get_input_batch(part).expand(batch_size, *part.shape)
            for part in self.parts
            if part.key not in replaced_parts
        }
        return self.network(unchanged_parts | replaced_parts)

    def select_target(self, output: NetworkOutput) -> Tensor:
        """Return the score of `action`, or the value, for each row of the batch."""
        if self.action is not None:
            return output.scores[:, self.action]
        assert output.value is not None
        return output.value
