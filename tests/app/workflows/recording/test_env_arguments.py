"""Other environment arguments are a condition of a stored agent, and every replay uses them."""

import gymnasium as gym
import numpy as np
import pytest

from rlvisitor import VisitorError, Workspace
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.trees.agent import serialise_tree
from rlvisitor.analysis.trees.tree import Tree
from rlvisitor.app.cli.id_prefixes import resolve_episode_prefix
from tests.support.files import snapshot_directory
from tests.support.step_tables import make_agent_spec
from tests.support.stored_agents import add_stump

pytestmark = pytest.mark.usefixtures("in_process_pool")

# The stump's episodes then have the return -1, instead of their length.
SPARSE_REWARD = {"sutton_barto_reward": True}
SPARSE_NAME = "deterministic, sutton_barto_reward=True"


def get_returns_by_condition(agent):
    return {group.name: group.returns for group in agent.conditions}


def add_pendulum_tree(workspace, name="tree", torque=1.0, **env_args):
    """Store a tree that applies a constant torque. The trajectory depends on the argument `g`."""
    leaf = {"value": [torque]}
    spec = make_agent_spec(
        name,
        kind="tree",
        env=EnvConfig(id="Pendulum-v1", arguments=env_args),
        observation=(ObservationPart(kind="vector", shape=(3,)),),
        action=ActionSpec(kind="continuous", names=("torque",), low=(-2,), high=(2,)),
    )
    tree = Tree.from_dict({"feature": 0, "threshold": 0.0, "left": leaf, "right": leaf})
    return workspace.store.add_agent(spec, serialise_tree(tree))


def test_arguments_are_a_condition_on_the_same_seeds(workspace):
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=2)
    [agent] = workspace.record(agent_id, episodes=2, env_args=SPARSE_REWARD)
    assert get_returns_by_condition(agent) == {"deterministic": [41, 51], SPARSE_NAME: [-1, -1]}
    expected = snapshot_directory(workspace.store.root / "agents")
    workspace.record(agent_id, episodes=2, env_args="sutton_barto_reward=true")
    assert snapshot_directory(workspace.store.root / "agents") == expected


def test_episode_stores_all_arguments_unless_they_are_the_agents_own(workspace):
    agent_id = add_pendulum_tree(workspace, g=5.0)
    for env_args in ({"g": 5}, {}, {"max_episode_steps": 3}, {"max_episode_steps": 3, "g": 5}):
        [agent] = workspace.record(agent_id, episodes=1, env_args=env_args, frames=False)
    assert [(info.length, info.env_args) for info in agent.episodes] == [
        (200, None),
        (3, {"g": 5.0, "max_episode_steps": 3}),
    ]


def test_larger_cap_extends_only_the_episode_with_the_same_arguments(workspace):
    agent_id = add_stump(workspace)
    for max_steps, env_args in ((5, None), (5, SPARSE_REWARD), (None, SPARSE_REWARD)):
        [agent] = workspace.record(agent_id, episodes=1, max_steps=max_steps, env_args=env_args)
    assert get_returns_by_condition(agent) == {"deterministic, max 5 steps": [5], SPARSE_NAME: [-1]}


def test_deferred_frames_are_rendered_with_the_episodes_arguments(workspace):
    [agent] = workspace.record(add_pendulum_tree(workspace), episodes=1, max_steps=8, env_args={"g": 1.0})
    with gym.make("Pendulum-v1", g=1.0, render_mode="rgb_array") as env:
        env.reset(seed=0)
        for _ in range(8):
            env.step(np.ones(1, np.float32))
        expected_frame = env.render()
    assert agent.episodes[0].has_deferred_frames
    np.testing.assert_array_equal(workspace.episode(agent.episodes[0]).frames[8], expected_frame)


def test_what_if_branches_with_the_episodes_arguments(workspace):
    agent_id, twin_id = add_pendulum_tree(workspace), add_pendulum_tree(workspace, "twin")
    [agent] = workspace.record(agent_id, episodes=1, env_args={"g": 1.0}, frames=False)
    [info] = agent.episodes
    expected_return = workspace.episode(info).rewards[10:15].sum()
    for intervention in ({"action": 1.0}, {"agent": twin_id}):
        result = workspace.what_if(info.id, 10, horizon=5, rollouts=2, **intervention)
        assert result.changed.mean.value == pytest.approx(expected_return)


@pytest.mark.parametrize(
    ("env_args", "message"),
    [
        ({"gravity": 1}, "Cannot record run · tree with gravity=1: .*unexpected keyword argument 'gravity'"),
        ({"max_episode_steps": "long"}, "Cannot record run · tree with max_episode_steps='long'"),
    ],
)
def test_rejected_arguments_store_nothing(workspace, env_args, message):
    with pytest.raises(VisitorError, match=message):
        workspace.record(add_pendulum_tree(workspace), env_args=env_args)
    assert workspace.agents()[0].episodes == ()


def test_arguments_that_one_agent_rejects_store_nothing_for_the_others(workspace):
    with pytest.raises(VisitorError, match="Cannot record run · stump with g=1"):
        workspace.record([add_stump(workspace), add_pendulum_tree(workspace)], env_args={"g": 1})
    assert [agent.episodes for agent in workspace.agents()] == [(), ()]


def test_arguments_that_change_a_space_are_rejected(workspace):
    spec = make_agent_spec(
        kind="tree",
        env=EnvConfig(id="FrozenLake-v1"),
        observation=(ObservationPart(kind="discrete", shape=(), categories=(16,)),),
    )
    agent_id = workspace.store.add_agent(spec, {})
    with pytest.raises(VisitorError, match=r"observation space from discrete \(16,\) to discrete \(64,\)"):
        workspace.record(agent_id, env_args={"map_name": "8x8"})


@pytest.mark.parametrize("env_args_order", [(None, SPARSE_REWARD), (SPARSE_REWARD, None)])
def test_recording_without_arguments_gives_the_default_figures_in_either_order(workspace, env_args_order):
    for env_args in env_args_order * 2:
        workspace.record(
            lambda state: int(state[2] > 0), "CartPole-v1", name="live", episodes=1, env_args=env_args
        )
    plain, sparse = {"as recorded": [41]}, {"as recorded, sutton_barto_reward=True": [-1]}
    agents = workspace.agents()
    expected = [sparse, plain] if env_args_order[0] else [plain | sparse]
    assert [*map(get_returns_by_condition, agents)] == expected
    assert agents[-1].mean_return == 41


def test_live_policy_with_other_spaces_is_another_agent(workspace):
    for map_name in ("4x4", "8x8"):
        workspace.record(
            lambda _: 1, "FrozenLake-v1", name="live", episodes=1, env_args={"map_name": map_name}
        )
    assert [len(agent.conditions) for agent in workspace.agents()] == [1, 1]


def test_equal_trajectories_in_two_conditions_stay_two_episodes(workspace, tmp_path):
    source = Workspace(tmp_path / "source")
    workspace.record(add_stump(workspace), episodes=1)
    source.record(add_stump(source), episodes=1, env_args={"max_episode_steps": 499})
    assert workspace.merge(source).summary == "Merged 1 episode."
    assert [group.returns for group in workspace.agents()[0].conditions] == [[41], [41]]


def test_episode_prefix_prefers_the_default_condition_then_the_agents_arguments(workspace):
    agent_id = add_stump(workspace)
    workspace.record(agent_id, episodes=1)
    workspace.record(agent_id, episodes=2, greedy=False)
    [agent] = workspace.record(agent_id, episodes=3, env_args=SPARSE_REWARD)
    assert [resolve_episode_prefix(workspace.store, f"run-stump_s{seed}") for seed in range(3)] == [
        f"{agent_id}_s0-greedy",
        f"{agent_id}_s1",
        agent.find_group(SPARSE_NAME).episodes[2].id,
    ]
