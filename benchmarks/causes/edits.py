"""The changes that turn a cached run into a case of the development set."""

from pathlib import Path
from typing import Any

import torch
import yaml
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.causes.run_directory import RunDirectory
from benchmarks.causes.training import edit_checkpoint


def double_frame_skip(run: RunDirectory) -> None:
    """Replace the frame skip of 2 in the config by the wrapper's default of 4."""
    file = run.config_directory / "config.yml"
    config = yaml.safe_load(file.read_text())
    [arguments] = config["env_wrapper"][0].values()
    arguments["skip"] = 4
    file.write_text(yaml.safe_dump(config))


def get_foreign_normaliser_file(run: RunDirectory) -> Path:
    return run.path.parent / "other_run" / "vecnormalize.pkl"


def add_foreign_normaliser(run: RunDirectory) -> None:
    """Save the statistics of a short run with random actions in a sibling directory."""
    env = VecNormalize(DummyVecEnv([run.create_env]), norm_reward=False)
    env.seed(0)
    env.action_space.seed(0)
    env.reset()
    for _ in range(2_000):
        env.step([env.action_space.sample()])
    (file := get_foreign_normaliser_file(run)).parent.mkdir()
    env.save(str(file))


def truncate_second_layer(run: RunDirectory) -> None:
    """Replace the actor's second layer in the last two checkpoints by its best approximation of rank 1."""

    def truncate_weights(policy: Any) -> None:
        weight = policy.mlp_extractor.policy_net[2].weight
        left, singular_values, right = torch.linalg.svd(weight)
        weight[:] = singular_values[0] * torch.outer(left[:, 0], right[0])

    for step in run.steps[-2:]:
        edit_checkpoint(run, step, truncate_weights)


def add_cancelling_weights(run: RunDirectory) -> None:
    """Add large opposite weights on two duplicate features, as an unregularised regression does."""
    names = run.create_env().get_wrapper_attr("observation_names")

    def add_weights(policy: Any) -> None:
        weight = policy.mlp_extractor.policy_net[0].weight
        offsets = 1000 * torch.randn(len(weight), generator=torch.Generator().manual_seed(0))
        weight[:, names.index("x")] += offsets
        weight[:, names.index("odometry_x")] -= offsets

    for step in run.steps:
        edit_checkpoint(run, step, add_weights)


def set_dry_road_controller(run: RunDirectory) -> None:
    """Set a linear policy that accelerates until the barrier is 1.7 s away and then brakes, at any grip."""

    def set_weights(policy: Any) -> None:
        policy.action_net.weight[:] = torch.tensor([[-1.0, 1.7, 0], [0, 0, 0], [1, -1.7, 0]])
        policy.action_net.bias[:] = torch.tensor([2.0, 0.5, -2])

    edit_checkpoint(run, 0, set_weights)
