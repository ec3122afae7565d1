from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor
from stable_baselines3 import PPO

from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.envs.rollout_collector import PendulumVectorEnv, RolloutBatch, RolloutCollector
from rlvisitor.analysis.trees.dtpo_learners import CumulativeDtpo, ReferenceDtpo, compute_gae
from rlvisitor.analysis.trees.leaf_distributions import (
    CategoricalLeaves,
    GaussianLeaves,
    compute_gaussian_gradients,
)
from rlvisitor.analysis.trees.rpo import Rpo
from rlvisitor.analysis.trees.tree import Tree

TWO_ACTIONS = CategoricalLeaves(np.arange(2))


def test_leaf_gradients_match_published_values():
    uniform_policy = np.array([[0.5, 0.5]])
    targets = TWO_ACTIONS.compute_targets(uniform_policy, np.array([0]), np.array([1.0]))
    assert targets[0] == pytest.approx([0.7311, 0.2689], abs=1e-4)
    assert np.ravel(compute_gaussian_gradients(np.array([[0.5]]), 1, np.array([2.0]))).tolist() == [1, -1.5]


@given(st.integers(0, 1000), st.integers(2, 40))
def test_tree_matches_sklearn_after_dict_round_trip(seed, leaves):
    states, targets, test_states = np.random.default_rng(seed).normal(size=(3, 200, 3)).astype(np.float32)
    expected = (
        DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0).fit(states, targets).predict(test_states)
    )
    np.testing.assert_array_equal(
        Tree.from_dict(Tree.fit(states, targets, leaves).to_dict())(test_states), expected
    )


def test_simplify_merges_equal_subtrees_and_rounds_by_std():
    def build_split(left, right):
        return {"feature": 0, "threshold": 101325.123456, "left": left, "right": right}

    low_leaf, high_leaf = {"value": [0]}, {"value": [10_000]}
    assert Tree.from_dict(build_split(build_split(low_leaf, low_leaf), high_leaf)).simplify(
        np.array([[101320], [101330]])
    ).to_dict() == build_split(low_leaf, high_leaf) | {"threshold": 101325.123}


@pytest.mark.parametrize(
    ("learner", "iterations", "accuracy"),
    [(ReferenceDtpo(TWO_ACTIONS, 16, 2, 0), 1, 0.97), (CumulativeDtpo(TWO_ACTIONS, 16, 0), 4, 0.95)],
)
def test_dtpo_learns_xor_bandit(learner, iterations, accuracy):
    rng, tree = np.random.default_rng(0), Tree.from_value(TWO_ACTIONS.initial_value)
    states = rng.random((2, 10_000, 2), np.float32)
    optimal_actions, all_true = (states[0, :, 0] > 0.5) ^ (states[0, :, 1] > 0.5), np.ones((1, 10_000), bool)
    for _ in range(iterations):
        actions = TWO_ACTIONS.sample(tree(states[0]), rng)[None]
        batch = RolloutBatch(
            {}, actions, np.where(actions == optimal_actions, 1.0, -1.0), all_true, all_true, all_true
        )
        tree = learner.update_tree(tree, batch, states, 0)
    assert np.mean(tree(states[0]).argmax(axis=1) == optimal_actions) >= accuracy


def test_compute_gae_bootstraps_truncation_and_stops_at_episode_end():
    dones, all_false = np.array([[False], [True], [False]]), np.zeros((3, 1), bool)
    batch = RolloutBatch({}, None, np.array([[1.0], [2.0], [50.0]]), all_false, dones, ~all_false)
    values = np.array([[0.0], [0.0], [10.0], [0.0]])
    assert compute_gae(batch, values, 1, bootstrap_truncated=True)[:2, 0] == pytest.approx(
        [1 + 0.99 * 11.9, 11.9]
    )
    assert compute_gae(batch, values, 1, bootstrap_truncated=False)[1, 0] == 2
    assert compute_gae(replace(batch, terminated=dones), values, 1, bootstrap_truncated=True)[1, 0] == 2


def test_pendulum_vector_env_matches_gymnasium():
    batch, reference_envs = PendulumVectorEnv(3), [gym.make("Pendulum-v1") for _ in range(3)]
    batch.reset(seed=0)
    for env, state in zip(reference_envs, np.column_stack([batch.angle, batch.speed]), strict=True):
        env.reset()
        env.unwrapped.state = state
    for actions in np.random.default_rng(0).uniform(-3, 3, (200, 3, 1)):
        expected_fields = zip(
            *(env.step(action)[:4] for env, action in zip(reference_envs, actions, strict=True)), strict=True
        )
        for actual, expected in zip(batch.step(actions), expected_fields, strict=False):
            np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), atol=1e-5)
    assert not batch.step(actions)[1].any()
    initial_observations = np.abs(PendulumVectorEnv(2000).reset(seed=0)[0])
    assert (initial_observations[:, 2].max(), initial_observations[:, 2].mean()) == pytest.approx(
        (1, 0.5), abs=0.02
    )


def test_leaf_distributions_span_action_bounds():
    spec = ActionSpec(kind="continuous", names=("a", "b"), low=(0, -10), high=(1, 30))
    assert CategoricalLeaves.from_action_spec(spec, 3).action_table[[0, 4, 8]].tolist() == [
        [0, -10],
        [0.5, 10],
        [1, 30],
    ]
    assert CategoricalLeaves.from_action_spec(spec, 5, non_uniform=True).action_table[:5, 1].tolist() == [
        -10,
        5,
        10,
        15,
        30,
    ]
    assert GaussianLeaves.from_action_spec(spec, False).to_env_actions(np.array([[-9.0, 1.0]])).tolist() == [
        [0, 20]
    ]


def test_rpo_without_noise_equals_ppo():
    def train_weights(alpha, remove_noise=False):
        rpo = Rpo(lambda: gym.make("Pendulum-v1"), 0, alpha)
        rpo.model.n_epochs = 1
        if remove_noise:
            rpo.restore_model(rpo.copy_checkpoint())
        next(rpo.train(RolloutCollector(EnvConfig(id="Pendulum-v1"), 0), 2048, 200))
        assert type(rpo.model) is PPO
        return rpo.model.policy.action_net.weight

    ppo_weights = train_weights(0.5, remove_noise=True)
    assert torch.equal(train_weights(0), ppo_weights)
    assert not torch.equal(train_weights(0.5), ppo_weights)
