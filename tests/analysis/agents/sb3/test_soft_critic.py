"""Tests that the values of SAC, TQC and CrossQ are compared with returns that include the entropy bonus."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import SAC
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.agents.sb3.critic_units import read_entropy_coefficient
from rlvisitor.analysis.agents.sb3.entropy import compute_squashed_entropy
from rlvisitor.analysis.core.returns import compute_critic_returns
from rlvisitor.analysis.core.specs import CriticUnits
from rlvisitor.analysis.core.steps import EpisodeSteps

DISCOUNT = 0.5


def test_entropy_matches_sb3_log_probabilities():
    mean = torch.tensor([[0, 0.5], [2, -1], [0, 3]], dtype=torch.float64)
    std = torch.tensor([[1, 0.1], [0.5, 0.01], [2, 1]], dtype=torch.float64)
    distribution = SquashedDiagGaussianDistribution(2)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        _, log_probabilities = distribution.log_prob_from_params(
            mean.repeat(100_000, 1), std.log().repeat(100_000, 1)
        )
    expected = -log_probabilities.reshape(-1, 3).mean(dim=0)
    np.testing.assert_allclose(compute_squashed_entropy(mean.numpy(), std.numpy()), expected, atol=0.02)


def test_critic_return_includes_bonus_of_later_states_only():
    units = CriticUnits(discount=DISCOUNT, entropy_coefficient=2)
    returns, _ = compute_critic_returns(np.ones(3), np.zeros(3, bool), True, 0, units, np.array([100, 4, 8]))
    # G[1] = 1 + 0.5 · (2 · 8 + 1) and G[0] = 1 + 0.5 · (2 · 4 + G[1]).
    assert returns.tolist() == [9.75, 9.5, 1]


def test_entropy_coefficient_is_read_from_legacy_tensors_file(tmp_path):
    SAC("MlpPolicy", "Pendulum-v1", ent_coef="auto_0.25", buffer_size=1).save(tmp_path / "new.zip")
    with (
        zipfile.ZipFile(tmp_path / "new.zip") as new_zip,
        zipfile.ZipFile(tmp_path / "old.zip", "w") as old_zip,
    ):
        old_zip.writestr("data", new_zip.read("data"))
        old_zip.writestr("tensors.pth", new_zip.read("pytorch_variables.pth"))
    assert read_entropy_coefficient(CheckpointArchive(tmp_path / "old.zip")) == pytest.approx(0.25)


@pytest.mark.parametrize(("algorithm", "ent_coef"), [(SAC, "auto_0.25"), (TQC, 0.25), (CrossQ, "auto_0.25")])
def test_true_return_includes_scaled_entropy_bonus(workspace, algorithm, ent_coef):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    kwargs = {"gamma": DISCOUNT, "buffer_size": 30, "policy_kwargs": {"net_arch": [4]}}
    model = algorithm("MlpPolicy", env, ent_coef=ent_coef, seed=0, **kwargs).learn(20)
    [agent] = workspace.record(model, "Pendulum-v1", episodes=1, max_steps=40, frames=False)
    scalars = workspace.episode(agent.episodes[0].id).scalars
    weights = DISCOUNT ** np.arange(40)
    bonus = 0.25 * np.sqrt(env.ret_rms.var) * weights[1:] @ scalars["entropy"][1:]
    assert bonus > 1
    steps = EpisodeSteps(agent.episodes[0], agent, scalars)
    assert steps.get_column("true_return")[0] == pytest.approx(weights @ scalars["reward"] + bonus, rel=1e-4)

    without_coefficient = agent.spec.model_copy(update={"critic": CriticUnits(discount=DISCOUNT)})
    steps = replace(steps, agent=replace(agent, spec=without_coefficient))
    assert np.isnan(steps.get_column("value_error")).all()
