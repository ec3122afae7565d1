"""A live policy gets the observations of its training environment, and matches its `predict`."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RescaleAction
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    sync_envs_normalization,
)

from rlvisitor import RecordEpisodes, VisitorCallback, VisitorError

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

ENV_ID = "Pendulum-v1"
STEP_COUNT = 5
OPTIONS = {"episodes": 2, "max_steps": STEP_COUNT, "frames": False}


def make_plain_env():
    return gym.make(ENV_ID)


def make_normalised_env():
    return NormalizeObservation(make_plain_env())


class ScaleByPeak(gym.ObservationWrapper):
    """A wrapper with a running statistic whose attribute name does not identify it as one."""

    def __init__(self, env, gain=1.0):
        super().__init__(env)
        self.gain, self.peak = gain, 1e-3

    def observation(self, observation):
        self.peak = max(self.peak, float(np.abs(observation).max()))
        return self.gain * observation / np.float32(self.peak)


def train_ppo(env, callback=None, **settings):
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=64, n_epochs=1, seed=0, **settings)
    return model.learn(64, callback)


def assert_matches_plain_sb3(workspace, agent, model, make_reference_env):
    assert len(agent.episodes) == 2
    for info in agent.episodes:
        env, episode = make_reference_env(), workspace.episode(info.id)
        observation = env.reset(seed=info.seed)[0]
        for t in range(STEP_COUNT):
            action = model.predict(observation, deterministic=True)[0]
            np.testing.assert_allclose(episode.observations[t], observation, atol=1e-4)
            np.testing.assert_allclose(episode.actions[t], action, atol=1e-5)
            observation = env.step(action)[0]


@pytest.mark.parametrize("make_vector", [DummyVecEnv, lambda factories: SubprocVecEnv(factories, "fork")])
@pytest.mark.parametrize("eval_env", [make_normalised_env, None], ids=["factory", "object"])
def test_callback_uses_frozen_statistics_of_training_wrapper(workspace, make_vector, eval_env):
    envs, other_env = make_vector([make_normalised_env]), make_normalised_env()
    model = train_ppo(envs, VisitorCallback(workspace, eval_env or other_env, **OPTIONS))
    reference = make_normalised_env()
    reference.obs_rms, reference.update_running_mean = envs.get_attr("obs_rms")[0], False
    envs.close()
    assert round(reference.obs_rms.count) == 65
    assert other_env.obs_rms.count < 1
    assert_matches_plain_sb3(workspace, workspace.agents()[-1], model, lambda: reference)


def test_custom_wrapper_gets_training_state_and_keeps_its_settings(workspace):
    model = train_ppo(training := ScaleByPeak(make_plain_env()))
    peak = training.peak
    [agent] = workspace.record(model, lambda: ScaleByPeak(make_plain_env(), gain=0.5), **OPTIONS)

    def make_reference_env():
        env = ScaleByPeak(make_plain_env(), gain=0.5)
        env.peak = peak
        return env

    assert training.peak == peak > 2
    assert_matches_plain_sb3(workspace, agent, model, make_reference_env)
    assert "ScaleByPeak with the statistics of training" in agent.spec.pipeline


def test_evaluation_episodes_are_not_stored_as_training_episodes(workspace):
    def make_env():
        return RecordEpisodes(make_plain_env(), workspace)

    train_ppo(make_env(), VisitorCallback(workspace, make_env, **OPTIONS)).get_env().close()
    assert [(agent.spec.run, agent.steps) for agent in workspace.agents()] == [
        ("PPO 1", 10),
        ("PPO 1", 10),
        ("training", 64),
    ]


def test_recording_does_not_update_a_borrowed_custom_wrapper(workspace):
    env = ScaleByPeak(make_plain_env())
    workspace.record(lambda _: [2.0], env, **OPTIONS)
    assert env.peak == 1e-3


@pytest.mark.parametrize(
    ("make_training_env", "eval_env", "wrapper_name"),
    [
        (make_normalised_env, ENV_ID, "NormalizeObservation"),
        (make_normalised_env, make_plain_env, "NormalizeObservation"),
        (lambda: ScaleByPeak(make_plain_env()), ENV_ID, "ScaleByPeak"),
        (lambda: RescaleAction(make_plain_env(), np.float32(-1), np.float32(1)), ENV_ID, "RescaleAction"),
    ],
)
def test_missing_training_wrapper_raises(workspace, make_training_env, eval_env, wrapper_name):
    with pytest.raises(VisitorError, match=f"trained under {wrapper_name}, which the environment"):
        train_ppo(make_training_env(), VisitorCallback(workspace, eval_env, **OPTIONS))
    assert workspace.agents() == []


def test_unknown_vector_wrapper_raises_with_id_and_warns_with_factory(workspace):
    class VecNegate(VecEnvWrapper):
        def reset(self):
            return -self.venv.reset()

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return -observations, *rest

    model = PPO("MlpPolicy", VecNegate(DummyVecEnv([make_plain_env])))
    with pytest.raises(VisitorError, match="vector wrapper VecNegate"):
        workspace.record(model, ENV_ID, **OPTIONS)
    with pytest.warns(UserWarning, match="Trained under VecNegate"):
        [agent] = workspace.record(model, make_plain_env, **OPTIONS)
    assert "Trained under VecNegate, and recorded without" in agent.spec.pipeline


def test_untrained_normaliser_raises(workspace, tmp_path):
    with pytest.raises(VisitorError, match="NormalizeObservation has no statistics"):
        workspace.record(torch.nn.Linear(3, 1), make_normalised_env, **OPTIONS)
    train_ppo(VecNormalize(DummyVecEnv([make_plain_env]))).save(tmp_path / "model.zip")
    with pytest.raises(VisitorError, match="VecNormalize has no statistics"):
        workspace.record(PPO.load(tmp_path / "model.zip"), VecNormalize(DummyVecEnv([make_plain_env])))


def test_values_are_not_compared_with_returns_if_only_training_normalised_rewards(workspace):
    [agent] = workspace.record(train_ppo(NormalizeReward(make_plain_env())), ENV_ID, **OPTIONS)
    assert agent.spec.critic.reward_transform == "unknown"


def test_evaluation_vec_normalize_uses_training_reward_scale(workspace):
    model = train_ppo(training := VecNormalize(DummyVecEnv([make_plain_env])))
    evaluation = VecNormalize(DummyVecEnv([make_plain_env]), training=False, norm_reward=False)
    [agent] = workspace.record(model, evaluation, **OPTIONS)
    episode = workspace.episode(agent.episodes[0].id)
    raw_values = model.policy.predict_values(torch.tensor(episode.observations[:-1])).detach().numpy()[:, 0]
    np.testing.assert_allclose(episode.scalars["value"], raw_values * training.ret_rms.var**0.5, rtol=1e-4)
    assert agent.spec.critic.reward_transform == "none"


@pytest.mark.parametrize("is_attached", [True, False])
def test_values_are_not_compared_once_norm_reward_is_switched_off(workspace, tmp_path, is_attached):
    train_ppo(training := VecNormalize(DummyVecEnv([make_plain_env]))).save(tmp_path / "model.zip")
    evaluation = copy.deepcopy(training)
    evaluation.set_venv(DummyVecEnv([make_plain_env]))
    evaluation.training = evaluation.norm_reward = False
    model = PPO.load(tmp_path / "model.zip", env=evaluation if is_attached else None)
    [agent] = workspace.record(model, evaluation, **OPTIONS)
    assert agent.spec.critic.reward_transform == "unknown"


def test_predict_that_differs_from_saved_policy_raises(workspace):
    class OffsetPPO(PPO):
        def predict(self, *args, **kwargs):
            action, state = super().predict(*args, **kwargs)
            return action + 0.5, state

    modified_model = PPO("MlpPolicy", ENV_ID)
    modified_model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    for model in (OffsetPPO("MlpPolicy", ENV_ID), modified_model):
        with pytest.raises(VisitorError, match="predict gives different actions"):
            workspace.record(model, ENV_ID, **OPTIONS)


def test_record_episodes_leaves_the_chain_of_vector_wrappers_usable(workspace):
    def make_vector():
        return VecNormalize(DummyVecEnv([make_plain_env]))

    training, evaluation = make_vector(), VecCheckNan(make_vector())
    model = train_ppo(RecordEpisodes(training, workspace))
    sync_envs_normalization(model.get_env(), evaluation)
    assert evaluation.obs_rms.count == training.obs_rms.count
    [agent] = workspace.record(model, training, **OPTIONS)
    assert agent.steps == 2 * STEP_COUNT


def test_model_of_natively_vectorised_env_is_recorded(workspace):
    class NativeVecEnv(VecEnv):
        def get_attr(self, attr_name, indices=None):
            return [None]

        def env_method(self, *args, **kwargs):
            raise NotImplementedError

        reset = step_async = step_wait = close = set_attr = env_is_wrapped = env_method

    env = make_plain_env()
    model = PPO("MlpPolicy", NativeVecEnv(1, env.observation_space, env.action_space))
    [agent] = workspace.record(model, ENV_ID, **OPTIONS)
    assert_matches_plain_sb3(workspace, agent, model, make_plain_env)


def test_action_masker_is_required_only_if_the_env_has_no_masks(workspace):
    taxi = ActionMasker(gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    [agent] = workspace.record(MaskablePPO("MlpPolicy", taxi), "Taxi-v4", **OPTIONS)
    assert agent.steps == 2 * STEP_COUNT
    cart_pole = ActionMasker(gym.make("CartPole-v1"), lambda _: [True, False])
    with pytest.raises(VisitorError, match="trained with action masks"):
        workspace.record(MaskablePPO("MlpPolicy", cart_pole), "CartPole-v1", **OPTIONS)


@pytest.mark.parametrize(
    "wrapper_kwargs",
    [
        {},
        {"frame_skip": 1, "clip_reward": False, "terminal_on_life_loss": False, "noop_max": 0},
        {"frame_skip": 2, "noop_max": 5, "action_repeat_probability": 0.5},
    ],
)
def test_inferred_atari_wrapper_has_training_settings(workspace, wrapper_kwargs):
    env_id, wrapper_kwargs = "ALE/Breakout-v5", {"screen_size": 36, **wrapper_kwargs}
    model = PPO("CnnPolicy", make_atari_env(env_id, wrapper_kwargs=wrapper_kwargs), n_steps=64)
    [agent] = workspace.record(model, env_id, **OPTIONS)
    assert agent.spec.env.wrappers[0].arguments == wrapper_kwargs
    assert agent.spec.critic.terminal_on_life_loss == wrapper_kwargs.get("terminal_on_life_loss", True)


def test_missing_training_env_arguments_are_reported(workspace):
    model = PPO("MlpPolicy", gym.make("FrozenLake-v1", is_slippery=False, render_mode="rgb_array"))
    note = "Trained under the environment argument is_slippery, and recorded without"
    with pytest.warns(UserWarning, match=note):
        [agent] = workspace.record(model, "FrozenLake-v1", **OPTIONS)
    assert note in agent.spec.pipeline
    [agent] = workspace.record(model, "FrozenLake-v1", env_args={"is_slippery": False}, **OPTIONS)
    assert not any("Trained under" in line for line in agent.spec.pipeline)
