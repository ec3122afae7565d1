import json
import subprocess

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rlvisitor import VisitorError
from tests.support.browser import COMMAND
from tests.support.envs import Corridor, Dot


def test_vector_counterfactuals_are_valid_minimal_and_unnormalised(workspace, tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    model = PPO("MlpPolicy", env, n_steps=256, seed=0).learn(512)
    [agent] = workspace.record(model, "CartPole-v1", episodes=3)
    options = ["--sample", "8", "--json", "--out", tmp_path / "a.npz", "--workspace", workspace.store.root]
    process = subprocess.run([*COMMAND, "counterfactuals", agent.id, *options], capture_output=True)
    output, arrays = json.loads(process.stdout), np.load(tmp_path / "a.npz")
    assert (output["asked"], output["valid"]) == (8, 8)
    assert (model.predict(arrays["counterfactual"], deterministic=True)[0] == arrays["target"]).all()
    shortened_states = arrays["original"] + 0.95 * (arrays["counterfactual"] - arrays["original"])
    assert (model.predict(shortened_states, deterministic=True)[0] != arrays["target"]).all()
    names = agent.spec.observation[0].feature_names
    raw_states = env.unnormalize_obs(arrays["counterfactual"])
    for counterfactual, state in zip(output["counterfactuals"], raw_states, strict=True):
        for change in counterfactual["changes"]:
            assert change["after"] == pytest.approx(state[names.index(change["name"])], abs=1e-4)


def test_counterfactual_without_network_returns_nearest_state_and_reason(workspace):
    [agent] = workspace.record(lambda state: int(state[0] < 5), Corridor(100), episodes=1, max_steps=9)
    episode_id = agent.episodes[0].id
    result = workspace.counterfactual(episode_id, 7)
    assert (result.target, result.nearest.t, result.valid, result.changes) == ("action 1", 4, False, ())
    assert "only its episodes" in result.reason
    for call, message in (
        (lambda: workspace.counterfactual(episode_id, 7, "ACTION 0"), "already the greedy action"),
        (lambda: workspace.counterfactual(episode_id, 7, "jump"), "no action 'jump'"),
        (lambda: workspace.counterfactual(episode_id, 9), "steps 0 to 8"),
        (lambda: workspace.counterfactuals(agent.id), "only its episodes"),
    ):
        with pytest.raises(VisitorError, match=message):
            call()


def test_counterfactuals_of_constant_policy_are_not_found(workspace):
    model = PPO("MlpPolicy", "MountainCar-v0", seed=0)
    model.policy.action_net.bias.data[0] = 5
    [agent] = workspace.record(model, "MountainCar-v0", episodes=1)
    results = workspace.counterfactuals(agent.id, 2)
    actual = [(result.valid, result.nearest, result.reason[:10]) for result in results]
    assert actual == [(False, None, "None found")] * 2


def test_image_counterfactuals_use_stored_generator(workspace, tmp_path):
    model = PPO("CnnPolicy", Dot(), seed=0, policy_kwargs={"features_extractor_kwargs": {"features_dim": 16}})
    [agent] = workspace.record(model, Dot(), episodes=1, max_steps=120)
    observations = workspace.episode(agent.episodes[0].id).observations
    logits = model.policy.get_distribution(model.policy.obs_to_tensor(observations)[0]).distribution.logits
    # Shift the bias so that each action is greedy in half of the states.
    model.policy.action_net.bias.data[1] -= logits.diff().median().detach()
    [agent] = workspace.record(model, Dot(), episodes=3, max_steps=120)
    assert "needs a generator" in workspace.counterfactual(agent.episodes[0].id, 0).reason
    assert workspace.generator(agent.id, minutes=0.01) == 360
    # The generator under test has a step budget, so that it does not depend on the machine's load.
    assert workspace.generator(agent.id) == 360

    results = workspace.counterfactuals(agent.id, 10, tmp_path / "results.npz")
    arrays = np.load(tmp_path / "results.npz")
    has_target = [result.chose == result.target for result in results]
    assert (arrays["original"].shape, arrays["original"].dtype) == ((10, 3, 37, 41), np.uint8)
    assert sum(has_target) >= 8
    predictions = model.predict(arrays["counterfactual"], deterministic=True)[0]
    assert ((predictions == arrays["target"]) == has_target).all()
    assert arrays["valid"].tolist() == [
        result.chose == result.target and result.reconstructed == result.preferred for result in results
    ]
    step = results[has_target.index(True)].step
    workspace.counterfactual(step.episode, step.t, out=tmp_path / "result.png")
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
    workspace.delete(agent.id)
    assert [*workspace.store.root.rglob("generator*")] == []


def test_counterfactuals_are_independent_of_thread_count(workspace):
    """Pages compute on one thread. The search amplifies last-bit differences in an untrained network."""
    [agent] = workspace.record(PPO("MlpPolicy", "Acrobot-v1", seed=0), "Acrobot-v1", episodes=1, max_steps=60)
    original_count, results = torch.get_num_threads(), []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            results.append([result.changes for result in workspace.counterfactuals(agent, 20)])
            assert torch.get_num_threads() == thread_count
    finally:
        torch.set_num_threads(original_count)
    assert any(results[0]) and results[0] == results[1]
