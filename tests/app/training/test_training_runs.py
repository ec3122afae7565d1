"""Tests that each training is one run, regardless of the wrappers, processes and callbacks that record it."""

import multiprocessing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from rlvisitor import RecordEpisodes, VisitorCallback
from rlvisitor.cache.run_names import reserve_run_name
from tests.support.envs import Corridor

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def get_returns_by_run(workspace):
    return {agent.spec.run: agent.returns for agent in workspace.agents()}


def run_episode(env):
    env.reset()
    while not env.step(1)[2]:
        pass


def test_unnamed_trainings_are_separate_runs(workspace):
    first_env, second_env = (RecordEpisodes(Corridor(length), workspace) for length in (1, 3))
    first_env.reset(), second_env.reset()
    for env in (first_env, second_env, first_env):
        run_episode(env)
    assert get_returns_by_run(workspace) == {"training": [1, 1], "training (2)": [6]}


def test_explicit_name_appends_to_existing_run(workspace):
    for length, name in ((1, None), (2, "training"), (3, "mine"), (4, "mine")):
        run_episode(RecordEpisodes(Corridor(length), workspace, name=name))
    assert {
        agent.spec.run: [group.returns for group in agent.conditions] for agent in workspace.agents()
    } == {"training": [[1], [3]], "mine": [[6], [10]]}


class NoopReset(gym.Wrapper):
    def reset(self, **kwargs):
        self.env.reset(**kwargs)
        self.env.step(0)
        return self.env.step(0)[0], {}


@pytest.mark.parametrize(
    "make_vector",
    [
        SyncVectorEnv,
        DummyVecEnv,
        lambda factories: AsyncVectorEnv(factories, context="fork"),
        lambda factories: SubprocVecEnv(factories, "fork"),
    ],
)
def test_wrappers_in_one_vector_env_share_a_run(workspace, make_vector):
    root = workspace.store.root
    vectors = [
        make_vector([lambda length=length: NoopReset(RecordEpisodes(Corridor(length), root))] * 3)
        for length in (2, 3)
    ]
    for envs, length in zip(vectors, (2, 3), strict=True):
        envs.reset()
        for _ in range(length):
            envs.step(np.ones(3, int))
    # Read before `close`, which also stores the no-ops of the next episodes.
    assert get_returns_by_run(workspace) == {"training": [10] * 3, "training (2)": [15] * 3}
    for envs in vectors:
        envs.close()


def test_interleaved_vector_envs_are_separate_runs(workspace):
    vectors = [
        RecordEpisodes(SyncVectorEnv([lambda length=length: Corridor(length)] * 2), workspace)
        for length in (1, 2)
    ]
    for envs in vectors:
        envs.reset()
    for envs in vectors * 2:
        envs.step(np.ones(2, int))
    assert get_returns_by_run(workspace) == {"training": [1, 1], "training (2)": [3, 3]}


def train_in_process(root, length, barrier):
    env = RecordEpisodes(Corridor(length), root)
    env.reset()
    barrier.wait(60)
    run_episode(env)


def test_trainings_in_sibling_processes_are_separate_runs(workspace):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(3)
    processes = [
        context.Process(target=train_in_process, args=(workspace.store.root, length, barrier))
        for length in (1, 2, 3)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    returns_by_run = get_returns_by_run(workspace)
    assert sorted(returns_by_run) == ["training", "training (2)", "training (3)"]
    assert sorted(returns_by_run.values()) == [[1], [3], [6]]


def test_deleted_run_does_not_write_to_new_run_with_same_name(workspace):
    run_episode(first_env := RecordEpisodes(Corridor(1), workspace))
    workspace.delete(workspace.agents()[0].id)
    run_episode(RecordEpisodes(Corridor(3), workspace))
    with pytest.warns(UserWarning, match="not recorded.*was deleted"):
        run_episode(first_env)
    assert get_returns_by_run(workspace) == {"training": [6]}


def make_ppo(n_steps=8):
    return PPO("MlpPolicy", "CartPole-v1", n_steps=n_steps, batch_size=n_steps, n_epochs=1)


def make_callback(workspace, every):
    return VisitorCallback(workspace, "CartPole-v1", every=every, episodes=1, max_steps=2, frames=False)


@pytest.mark.parametrize(
    ("make_model", "total_steps", "expected_steps"),
    [
        (make_ppo, 16, [0, 4, 8, 12, 16]),
        (make_ppo, 12, [0, 4, 8, 12, 16]),
        (lambda: DQN("MlpPolicy", "CartPole-v1", learning_starts=2, buffer_size=50), 8, [0, 4, 8]),
    ],
)
def test_final_checkpoint_is_stored_once_after_last_update(
    workspace, make_model, total_steps, expected_steps
):
    model = make_model().learn(total_steps, make_callback(workspace, every=4))
    agents = workspace.agents()
    assert [agent.spec.name for agent in agents] == [f"{steps} steps" for steps in expected_steps]
    [final] = workspace.record(model, "CartPole-v1", name=agents[0].spec.run, episodes=1, max_steps=2)
    assert final.id == agents[-1].id


def test_step_counts_that_round_equally_get_distinct_names(workspace):
    for step in (100_000, 100_352, 100_352):
        workspace.record(lambda _: 1, Corridor(1), name="run", step=step, episodes=1)
    assert [agent.spec.name for agent in workspace.agents()] == ["100k steps", "100,352 steps"]


def test_checkpoint_with_different_env_args_gets_a_second_condition(workspace):
    model = make_ppo()
    for env_args in ({}, {"sutton_barto_reward": True}, {}):
        workspace.record(model, "CartPole-v1", env_args=env_args, episodes=1, max_steps=2)
    [agent] = workspace.agents()
    assert (agent.title, [group.returns for group in agent.conditions]) == ("PPO · 0 steps", [[2], [0]])


def test_reused_callback_starts_new_run_when_num_timesteps_resets(workspace):
    callback = make_callback(workspace, every=100)
    make_ppo().learn(8, callback).learn(8, callback, reset_num_timesteps=False)
    make_ppo().learn(8, callback)
    assert [(agent.spec.run, agent.spec.training_step) for agent in workspace.agents()] == [
        *(("PPO 1", steps) for steps in (0, 8, 16)),
        *(("PPO 2", steps) for steps in (0, 8)),
    ]


def test_callback_skips_reserved_run_name(workspace):
    with reserve_run_name(workspace.store, ["PPO 1"]):
        make_ppo().learn(8, make_callback(workspace, every=100))
    assert {agent.spec.run for agent in workspace.agents()} == {"PPO 2"}
