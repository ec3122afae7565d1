"""Tests that `RecordEpisodes` on a vector environment stores raw whole-game scores, or raises."""

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import AtariPreprocessing, TimeLimit, TransformObservation, TransformReward, vector
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from rlvisitor import RecordEpisodes, VisitorError
from tests.support.envs import Corridor

# Forked workers start without importing anything, and these only step a small environment.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def make_async_vector(factories):
    return AsyncVectorEnv(factories, context="fork")


def make_subproc_vector(factories):
    return SubprocVecEnv(factories, "fork")


def make_corridor():
    return Corridor(3)


def record_returns(envs, workspace):
    envs = RecordEpisodes(envs, workspace)
    envs.reset()
    training_rewards = [envs.step(np.ones(2, int))[1][0] for _ in range(3)]
    envs.close()
    return workspace.agents()[0].returns, sum(training_rewards)


class ScaleVectorReward(gym.vector.VectorWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, rewards / 10, *rest


class ScaleReward(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 10


class ScaleRewardInStep(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 10, *rest


class CustomStrEnv(Corridor):
    def __str__(self):
        return "WGWG\n<  >"


@pytest.mark.parametrize("make_vector", [SyncVectorEnv, make_async_vector])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda envs: vector.VectorizeTransformReward(envs, TransformReward, func=lambda reward: reward / 10),
        lambda envs: vector.ClipReward(envs, 0, 0.2),
        ScaleVectorReward,
    ],
)
def test_rewards_are_read_from_under_vector_wrappers(workspace, make_vector, wrap):
    returns, training_return = record_returns(wrap(make_vector([make_corridor] * 2)), workspace)
    assert (returns, training_return) == ([6, 6], pytest.approx(0.6))


@pytest.mark.parametrize("make_vector", [DummyVecEnv, make_subproc_vector])
def test_rewards_are_read_from_under_vec_normalize(workspace, make_vector):
    envs = VecNormalize(make_vector([make_corridor] * 2), clip_reward=0.2)
    assert record_returns(envs, workspace) == ([6, 6], pytest.approx(0.6))


@pytest.mark.parametrize("make_vector", [make_async_vector, make_subproc_vector])
@pytest.mark.parametrize(
    ("wrapper", "make_env"),
    [
        (ScaleReward, lambda: gym.make("CartPole-v1")),
        (ScaleRewardInStep, make_corridor),
        (ScaleReward, CustomStrEnv),
        (gym.wrappers.NormalizeReward, make_corridor),
    ],
)
def test_reward_wrappers_in_worker_processes_are_rejected(workspace, make_vector, wrapper, make_env):
    envs = make_vector([make_env, lambda: TimeLimit(wrapper(make_env()), 9)])
    with pytest.raises(VisitorError, match=f"{wrapper.__name__} may change rewards.*around each environment"):
        RecordEpisodes(envs, workspace)
    envs.close()


def test_observation_wrappers_in_worker_processes_need_not_be_picklable(workspace):
    class Negate(gym.ObservationWrapper):
        def observation(self, observation):
            return -observation

    def make_env():
        return Negate(TransformObservation(gym.make("CartPole-v1"), lambda values: values / 2, None))

    assert record_returns(make_async_vector([make_env] * 2), workspace) == ([3, 3], 3)
    assert workspace.agents()[0].spec.env.id == "CartPole-v1"


def test_env_with_custom_str_is_recorded_from_worker_processes(workspace):
    envs = make_async_vector([lambda: TimeLimit(CustomStrEnv(3), 9)] * 2)
    assert record_returns(envs, workspace) == ([6, 6], 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "reward_clipping=False"),
        ({"reward_clipping": False, "episodic_life": True}, "episodic_life=True.*whole game"),
        ({"reward_clipping": False, "life_loss_info": True}, "life_loss_info=True.*whole game"),
    ],
)
def test_ale_vector_with_reward_clipping_or_episodic_life_is_rejected(workspace, settings, message):
    with pytest.raises(VisitorError, match=message):
        RecordEpisodes(gym.make_vec("ALE/Pong-v5", 1, **settings), workspace)


def test_directly_built_ale_vector_is_rejected(workspace):
    with pytest.raises(VisitorError, match=r"built directly.*make_vec"):
        RecordEpisodes(AtariVectorEnv("pong", 1), workspace)


def test_ale_vector_under_clip_reward_stores_the_raw_score(workspace):
    envs = gym.make_vec("ALE/Seaquest-v5", 1, reward_clipping=False)
    envs = RecordEpisodes(vector.ClipReward(envs, -1, 1), workspace)
    envs.action_space.seed(0)
    envs.reset(seed=0)
    while not envs.step(envs.action_space.sample())[1][0]:
        pass
    envs.close()
    assert workspace.agents()[0].returns == [20]


def test_terminal_on_life_loss_is_rejected(workspace):
    env = AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4"), terminal_on_life_loss=True)
    with pytest.raises(VisitorError, match="terminal_on_life_loss=True"):
        RecordEpisodes(env, workspace)


def test_close_after_life_loss_stores_pending_step(workspace):
    env = RecordEpisodes(EpisodicLifeEnv(gym.make("ALE/Breakout-v5")), workspace)
    env.reset(seed=0)
    step_count = 1
    while not env.step(1)[2]:
        step_count += 1
    env.close()
    [info] = workspace.agents()[0].episodes
    assert (info.length, info.end_reason) == (step_count, "truncated")
    assert workspace.episode(info.id).scalars["life_lost"][-1] == 1
