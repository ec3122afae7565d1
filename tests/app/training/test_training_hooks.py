"""Tests that `RecordEpisodes` and `VisitorCallback` record accurately and do not affect training."""

import copy
import random

import ale_py  # noqa: F401
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, TimeLimit, TransformObservation
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from rlvisitor import RecordEpisodes, VisitorCallback, VisitorError
from tests.support.envs import Corridor


def read_trajectories(workspace):
    """Return each episode's positions, rewards and end reason."""
    episodes = (workspace.episode(info.id) for info in workspace.agents()[0].episodes)
    return [
        (episode.observations[:, 0].tolist(), episode.rewards.tolist(), episode.info.end_reason)
        for episode in episodes
    ]


def test_single_env_stores_raw_rewards_frames_and_truncated_episode(workspace):
    env = RecordEpisodes(ClipReward(Corridor(3), 0, 1), workspace, name="custom")
    for steps in (0, 3, 2):
        env.reset()
        for _ in range(steps):
            env.note(value=7, loss=0.5)
            assert env.step(1)[1] == 1
    env.close()
    assert read_trajectories(workspace) == [
        ([0, 1, 2, 3], [1, 2, 3], "terminated"),
        ([0, 1, 2], [1, 2], "truncated"),
    ]
    first_episode = workspace.episode(workspace.agents()[0].episodes[0].id)
    assert [frame[0, 0, 0] for frame in first_episode.frames] == [0, 1, 2, 3]
    assert [first_episode.scalars[key].tolist() for key in ("info_fuel", "value", "info_loss")] == [
        [99, 98, 97],
        [7] * 3,
        [0.5] * 3,
    ]


ENV_FACTORIES = [lambda: TimeLimit(Corridor(2), 9), lambda: TimeLimit(Corridor(9), 3)]
TERMINATED_TRAJECTORY, TRUNCATED_TRAJECTORY = (
    ([0, 1, 2], [1, 2], "terminated"),
    ([0, 1, 2, 3], [1, 2, 3], "truncated"),
)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_vector_env_stores_final_observations_and_skips_reset_steps(workspace, vector_class, mode):
    options = {"context": "spawn"} if vector_class is AsyncVectorEnv else {}
    # Across processes, the vector environment itself loses a final observation whose array is reused.
    factories = (
        [
            lambda make_env=make_env: TransformObservation(make_env(), np.copy, None)
            for make_env in ENV_FACTORIES
        ]
        if options
        else ENV_FACTORIES
    )
    envs = RecordEpisodes(vector_class(factories, autoreset_mode=mode, **options), workspace)
    envs.reset(seed=0)
    for _ in range(7):
        _, _, terminated, truncated, _ = envs.step(np.ones(2, int))
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    envs.close()
    trajectories = read_trajectories(workspace)
    assert (trajectories.count(TERMINATED_TRAJECTORY), trajectories.count(TRUNCATED_TRAJECTORY)) == (
        2 if mode == AutoresetMode.NEXT_STEP else 3,
        2,
    )
    # At `close`, each episode in progress has taken one step. A reset step is not a transition.
    in_progress = [
        trajectory
        for trajectory in trajectories
        if trajectory not in (TERMINATED_TRAJECTORY, TRUNCATED_TRAJECTORY)
    ]
    assert in_progress == [([0, 1], [1], "truncated")] * (1 if mode == AutoresetMode.NEXT_STEP else 2)
    assert workspace.steps().groupby("t")["info_fuel"].unique().map(list).tolist() == [[99], [98], [97]]


def test_sb3_vec_env_stores_finished_and_truncated_episodes(workspace):
    envs = RecordEpisodes(DummyVecEnv(ENV_FACTORIES), workspace, every=1)
    envs.reset()
    for _ in range(5):
        envs.step(np.ones(2, int))
    assert read_trajectories(workspace) == [
        TERMINATED_TRAJECTORY,
        TRUNCATED_TRAJECTORY,
        TERMINATED_TRAJECTORY,
    ]
    envs.close()
    assert read_trajectories(workspace)[3:] == [([0, 1], [1], "truncated"), ([0, 1, 2], [1, 2], "truncated")]


def test_atari_episode_is_whole_game_with_raw_rewards_under_atari_wrapper(workspace):
    atari_env = gym.wrappers.RecordEpisodeStatistics(gym.make("SeaquestNoFrameskip-v4"))
    env = RecordEpisodes(AtariWrapper(atari_env), workspace)
    env.action_space.seed(0)
    env.reset(seed=0)
    while not atari_env.return_queue:
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    [info] = workspace.agents()[0].episodes
    assert info.total_reward == atari_env.return_queue[0] >= 20
    assert workspace.episode(info.id).scalars["life_lost"].sum() == 4


def test_atari_game_end_is_detected_after_vec_env_autoreset(workspace):
    envs = RecordEpisodes(VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 3), workspace)
    envs.reset()
    infos = (envs.step(np.array([t % 4]))[3][0] for t in range(500))
    scores = [info["episode"]["r"] for info in infos if "episode" in info]
    [agent] = workspace.agents()
    assert (agent.returns, agent.spec.observation[0].stack) == (scores, 3)
    assert len(scores) > 1


def test_storage_error_warns_and_training_continues(workspace):
    env = RecordEpisodes(Corridor(1), workspace)
    env.reset()
    env.step(1)
    workspace.delete(workspace.agents()[0].id)
    env.reset()
    with pytest.warns(UserWarning, match="not recorded"):
        assert env.step(1)[2]


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        (PPO, "CartPole-v1", {"n_steps": 64}),
        (DQN, "CartPole-v1", {"learning_starts": 32, "buffer_size": 500}),
        (SAC, "Pendulum-v1", {"learning_starts": 180, "buffer_size": 500, "batch_size": 8}),
    ],
)
def test_wrapper_and_callback_do_not_change_weights_or_rng_state(workspace, algorithm, env_id, settings):
    def train_model(is_recorded):
        env = RecordEpisodes(gym.make(env_id), workspace) if is_recorded else gym.make(env_id)
        model = algorithm("MlpPolicy", VecNormalize(DummyVecEnv([lambda: env])), seed=0, **settings)
        model.learn(
            200, VisitorCallback(workspace, gym.make(env_id), 70, 1, greedy=False) if is_recorded else None
        )
        return (
            model.policy.parameters_to_vector().tolist(),
            random.random(),
            np.random.random(),  # noqa: NPY002
            torch.rand(1),
        )

    assert train_model(is_recorded=True) == train_model(is_recorded=False)
    checkpoints = [agent for agent in workspace.agents() if agent.spec.kind == "sb3"]
    assert [agent.spec.training_step for agent in checkpoints][:3] == [0, 70, 140]
    assert all("normalised" in " ".join(agent.spec.pipeline) for agent in checkpoints)


def test_callback_accepts_wrapped_vec_env_and_rejects_training_env(workspace):
    def make_stacked_env():
        return VecFrameStack(make_vec_env("CartPole-v1"), 3)

    model = PPO("MlpPolicy", make_stacked_env(), n_steps=64)
    model.learn(1, VisitorCallback(workspace, make_stacked_env(), episodes=1))
    assert [agent.spec.observation[0].shape for agent in workspace.agents()] == [(12,), (12,)]
    with pytest.raises(VisitorError, match="would disturb"):
        model.learn(1, VisitorCallback(workspace, model.get_env()))


class RewardBonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 10, *rest


def test_wrapped_reward_is_stored_with_raw_reward(workspace):
    model = PPO("MlpPolicy", RewardBonus(Corridor(3)))
    [agent] = workspace.record(model, RewardBonus(Corridor(3)), episodes=1, max_steps=2)
    assert workspace.steps()[["reward", "info_wrapped_reward"]].to_numpy().tolist() == [[1, 11], [2, 12]]
    assert agent.spec.critic.reward_transform == "unknown"


def test_autoreset_episodes_are_unaffected_by_env_copies(workspace):
    env = RecordEpisodes(gym.wrappers.Autoreset(Corridor(2)), workspace)
    env.reset()
    for _ in range(5):
        env.step(1)
        copy.deepcopy(env).step(0)
    assert read_trajectories(workspace).count(TERMINATED_TRAJECTORY) == 2


def test_record_preserves_user_env_and_torch_rng_state(workspace):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env.reset(seed=0), env.step(0)
    reference_env, rng_state = copy.deepcopy(env), torch.get_rng_state()
    reference_env.action_space.seed(5), env.action_space.seed(5)
    returns = [workspace.record(lambda _: torch.randint(2, ()), env, episodes=3)[0].returns for _ in range(2)]
    assert returns[0] == returns[1]
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (env.obs_rms.count, env.update_running_mean) == (reference_env.obs_rms.count, True)
    assert [env.action_space.sample() for _ in range(20)] == [
        reference_env.action_space.sample() for _ in range(20)
    ]
