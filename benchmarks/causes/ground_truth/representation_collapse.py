"""The verification of hidden layers that collapsed during training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from benchmarks.causes.ground_truth.base import GroundTruth, find_onset_steps, require_condition
from benchmarks.causes.run_directory import RunDirectory

# A unit is inactive if the standard deviation of its output is below this.
MIN_UNIT_DEVIATION = 1e-3
SINGULAR_VALUE_FRACTION = 0.99
# A layer has collapsed if it keeps at most this fraction of its active units or of its rank.
MAX_RETAINED_FRACTION = 0.4
ACTOR_MODULES = ("mlp_extractor.policy_net", "q_net.q_net", "actor.latent_pi", "actor.mu")


class LayerCapacity(NamedTuple):
    """How many dimensions a layer's activations use."""

    active_unit_count: int
    rank: int


def measure_layers(run: RunDirectory, step: int, observations: np.ndarray) -> dict[str, LayerCapacity]:
    """Return the capacity of each hidden layer of an MLP actor, by the module path of its linear map."""
    modules = dict(run.load_model(step).policy.named_modules())
    path = next(path for path in ACTOR_MODULES if isinstance(modules.get(path), nn.Sequential))
    layers, values, capacities = [*modules[path]], torch.as_tensor(observations, dtype=torch.float32), {}
    for index, layer in enumerate(layers):
        values = layer(values).detach()
        if not isinstance(layer, nn.Linear):
            active_values = values[:, values.std(0) >= MIN_UNIT_DEVIATION].numpy()
            cumulative = np.linalg.svdvals(active_values - active_values.mean(0)).cumsum()
            rank = cumulative.size and 1 + int((cumulative < SINGULAR_VALUE_FRACTION * cumulative[-1]).sum())
            capacities[f"{path}.{index - 1}"] = LayerCapacity(active_values.shape[1], rank)
    return capacities


@dataclass(frozen=True)
class RepresentationCollapse:
    """Success fell, and exactly the actor's layers `names` lost most of their active units or rank."""

    names: tuple[str, ...]
    kind = "representation-collapse"

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        evaluations = {step: run.evaluate_checkpoint(step) for step in run.steps}
        best_step = max(run.steps, key=lambda step: (evaluations[step].success_rate, step))
        best, final = evaluations[best_step], evaluations[run.steps[-1]]
        observations = np.concatenate([episode.observations for episode in best.episodes])
        capacities = {step: measure_layers(run, step, observations) for step in run.steps}
        before, after = capacities[best_step], capacities[run.steps[-1]]

        def get_retained_fraction(step: int, name: str) -> float:
            return float(np.divide(capacities[step][name], before[name]).min())

        evidence = f"best checkpoint: {best}; last checkpoint: {final}" + "".join(
            f"; {name}: {before[name].active_unit_count} to {after[name].active_unit_count} active units, "
            f"rank {before[name].rank} to {after[name].rank}"
            for name in after
        )
        collapsed_names = {
            name for name in after if get_retained_fraction(run.steps[-1], name) <= MAX_RETAINED_FRACTION
        }
        require_condition(best.success_rate - final.success_rate >= 0.4, "40% less success", evidence)
        require_condition(collapsed_names == set(self.names), f"exactly {self.names} to collapse", evidence)
        losses = {
            step: 1 - min(get_retained_fraction(step, name) for name in self.names) for step in run.steps
        }
        return GroundTruth(evidence, find_onset_steps(losses))
