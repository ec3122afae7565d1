"""The changes that turn a cached run into a case of the held-out set."""

from typing import Any

import yaml

from benchmarks.causes.run_directory import RunDirectory
from benchmarks.causes.training import edit_checkpoint


def reset_action_scale(run: RunDirectory) -> None:
    """Replace `action_scale` in the config by the wrapper's default of 1."""
    file = run.config_directory / "config.yml"
    config = yaml.safe_load(file.read_text())
    [arguments] = config["env_wrapper"][0].values()
    arguments["action_scale"] = 1.0
    file.write_text(yaml.safe_dump(config))


def prune_first_layer(run: RunDirectory) -> None:
    """Zero the 90% of the units with the smallest norms in the first layer of SAC's last actor."""

    def prune_units(policy: Any) -> None:
        layer = policy.actor.latent_pi[0]
        indices = layer.weight.norm(dim=1).argsort()[: round(0.9 * layer.out_features)]
        layer.weight[indices], layer.bias[indices] = 0, 0

    edit_checkpoint(run, run.steps[-1], prune_units)
