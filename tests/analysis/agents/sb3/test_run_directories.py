"""Tests of loading run directories in common layouts. Conversion runs in the test process."""

import io
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.agents.policy_files.discovery import find_checkpoints
from rlvisitor.analysis.agents.sb3.conversion import convert_checkpoint
from rlvisitor.analysis.agents.sb3.run_config import read_run_config
from rlvisitor.analysis.envs.normaliser import Normaliser
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.app.demos import DEMOS
from rlvisitor.app.workflows.recording.log_search import attach_log_files
from tests.support.envs import Noise
from tests.support.files import FileCreatingPayload, rewrite_zip, save_zoo_run


@pytest.fixture(scope="module")
def cartpole_model():
    return PPO("MlpPolicy", "CartPole-v1", seed=0)


def convert_run(path, trust=False):
    [checkpoint] = attach_log_files(find_checkpoints(path))
    return convert_checkpoint(checkpoint, trust)


def test_preprocessing_order_and_value_scale_match_training(tmp_path):
    from sb3_contrib.common.wrappers import TimeFeatureWrapper

    vec_normalize = VecNormalize(make_vec_env("Pendulum-v1", wrapper_class=TimeFeatureWrapper))
    env = VecFrameStack(vec_normalize, 3)
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64)
    config = {"normalize": True, "frame_stack": 3, "env_wrapper": "utils.wrappers.TimeFeatureWrapper"}
    save_zoo_run(tmp_path, model, "Pendulum-v1", config)
    # RL Zoo saves the copy with `norm_reward=False`, even though rewards were scaled.
    vec_normalize.norm_reward = False
    vec_normalize.save(tmp_path / "Pendulum-v1" / "vecnormalize.pkl")
    vec_normalize.training = False
    spec, files = convert_run(tmp_path)
    agent, simulator = (
        load_agent(spec, files, False),
        Simulator.from_config(spec.env, Normaliser.from_files(files)),
    )
    env.seed(3)
    expected, time_step = env.reset(), simulator.reset(3)
    for _ in range(6):
        np.testing.assert_array_equal(time_step.observation[""], expected[0])
        output = agent.act({"": expected})
        raw_value = model.policy.predict_values(torch.from_numpy(expected)).item()
        assert output.signals["value"][0] == pytest.approx(
            raw_value * np.sqrt(vec_normalize.ret_rms.var), rel=1e-4
        )
        (expected, reward, *_), time_step = env.step(output.actions), simulator.step(output.actions[0])
        assert time_step.reward == pytest.approx(reward[0])


def test_missing_statistics_raise(tmp_path, cartpole_model):
    save_zoo_run(
        tmp_path, cartpole_model, "CartPole-v1", {"normalize": "dict(norm_obs=True, norm_reward=False)"}
    )
    with pytest.raises(VisitorError, match=r"vecnormalize\.pkl is missing"):
        convert_run(tmp_path)


def test_find_checkpoints_orders_by_step_and_matches_statistics(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1)
    for name, step, statistics_name in (
        ("best_model", 500, None),
        ("rl_model_9000_steps", 9000, "rl_model_vecnormalize_9000_steps.pkl"),
        ("rl_model_10000_steps", 10_000, "vecnormalize.pkl"),
    ):
        model.learn(64).num_timesteps = step
        model.save(tmp_path / f"{name}.zip")
        if statistics_name:
            env.save(tmp_path / statistics_name)
    (tmp_path / "0.monitor.csv").write_text('#{"t_start": 1, "env_id": "CartPole-v1"}\nr,l,t\n')
    checkpoints = find_checkpoints(tmp_path)
    assert [checkpoint.name for checkpoint in checkpoints] == ["500 steps, best", "9k steps", "10k steps"]
    assert ["9000" in checkpoint.statistics.name for checkpoint in checkpoints] == [False, True, False]
    assert {(checkpoint.run, checkpoint.config.env.id) for checkpoint in checkpoints} == {
        (tmp_path, "CartPole-v1")
    }


def test_env_id_is_inferred_from_file_name_or_required(tmp_path, cartpole_model):
    cartpole_model.save(tmp_path / "PPO-CartPole-v1.zip")
    cartpole_model.save(tmp_path / "model.zip")
    assert convert_run(tmp_path / "PPO-CartPole-v1.zip")[0].env.id == "CartPole-v1"
    with pytest.raises(VisitorError, match=r"names its environment.*--env.*rlvisitor attach"):
        convert_run(tmp_path / "model.zip")


def test_deprecated_env_id_is_upgraded_with_note(tmp_path):
    save_zoo_run(tmp_path, PPO("MlpPolicy", "LunarLander-v3"), "LunarLander-v2")
    spec, _ = convert_run(tmp_path)
    assert spec.env.id == "LunarLander-v3"
    assert "LunarLander-v3 stands in for LunarLander-v2" in spec.pipeline


def test_env_kwargs_are_applied(tmp_path):
    save_zoo_run(
        tmp_path,
        PPO("MlpPolicy", "FrozenLake-v1"),
        "FrozenLake-v1",
        args={"env_kwargs": {"is_slippery": False}},
    )
    simulator = Simulator.from_config(convert_run(tmp_path)[0].env)
    for seed in range(8):
        simulator.reset(seed)
        assert simulator.step(np.array(2)).observation[""] == 1


def test_rewards_are_raw_under_reward_wrappers(tmp_path):
    wrappers = [
        {"gymnasium.wrappers.ClipReward": {"min_reward": -0.1}},
        {"rl_zoo3.wrappers.FrameSkip": {"skip": 3}},
    ]
    save_zoo_run(tmp_path, PPO("MlpPolicy", "MountainCar-v0"), "MountainCar-v0", {"env_wrapper": wrappers})
    spec, _ = convert_run(tmp_path)
    simulator = Simulator.from_config(spec.env)
    simulator.reset(0)
    assert simulator.step(np.array(0)).reward == -3
    assert spec.critic.reward_transform == "unknown"


def test_atari_preprocessing_is_inferred_without_config(tmp_path):
    source = DEMOS["breakout"].directories[0] / "rl_model_5694464_steps.zip"
    (tmp_path / "BreakoutNoFrameskip-v4.zip").write_bytes(source.read_bytes())
    spec, _ = convert_run(tmp_path)
    assert (spec.env.frame_stack, spec.critic.terminal_on_life_loss) == (4, True)
    assert any("4 frames a step" in line for line in spec.pipeline)


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("Acrobot-v1", "observes 4 numbers, and the environment gives 6 numbers"),
        ("CartPol-v1", "CartPol-v1 is unknown.*CartPole"),
        ("PandaReach-v3", "pip install panda-gym|does not fit"),
        ("MiniGrid-Empty-5x5-v0", "MissionSpace space cannot be recorded.*--wrapper"),
    ],
)
def test_mismatched_env_raises_with_cause(tmp_path, cartpole_model, env_id, message):
    save_zoo_run(tmp_path, cartpole_model, env_id)
    with pytest.raises(VisitorError, match=message):
        convert_run(tmp_path)


def test_mismatched_action_space_raises_with_both_spaces(tmp_path):
    save_zoo_run(tmp_path, PPO("MlpPolicy", "MountainCar-v0"), "MountainCarContinuous-v0")
    with pytest.raises(VisitorError, match="has 3 discrete actions, and the environment takes 1 continuous"):
        convert_run(tmp_path)


def test_pickled_schedules_are_never_decoded(tmp_path, cartpole_model):
    file = save_zoo_run(tmp_path, cartpole_model, "CartPole-v1")
    rewrite_zip(
        file,
        dict.fromkeys(
            ("lr_schedule", "clip_range", "_last_obs"), pickle.dumps(FileCreatingPayload(tmp_path / "ran"))
        ),
    )
    assert convert_run(tmp_path)[0].algorithm == "PPO"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "location", ["policy_class", "policy_kwargs", "observation_space", "weights", "statistics", "config"]
)
def test_embedded_code_is_rejected_and_not_executed(tmp_path, cartpole_model, location):
    file, payload = (
        save_zoo_run(tmp_path, cartpole_model, "CartPole-v1", {"normalize": location == "statistics"}),
        FileCreatingPayload(tmp_path / "ran"),
    )
    if location == "weights":
        weights = io.BytesIO()
        torch.save({"weight": payload}, weights)
        rewrite_zip(file, **{"policy.pth": weights.getvalue()})
    elif location == "statistics":
        (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(payload))
    elif location == "config":
        text = f"other: !!python/object/apply:builtins.open [{payload.path}, w]\n"
        text += f"normalize: open('{payload.path}', 'w')"
        (tmp_path / "CartPole-v1" / "config.yml").write_text(text)
    else:
        rewrite_zip(
            file,
            {location: pickle.dumps({"activation_fn": payload} if location == "policy_kwargs" else payload)},
        )
    with pytest.raises(VisitorError, match="Cannot load"):
        convert_run(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_custom_extractor_requires_trust_on_every_load(tmp_path):
    class DoublingExtractor(FlattenExtractor):
        def forward(self, observations):
            return 2 * observations

    model = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"features_extractor_class": DoublingExtractor})
    save_zoo_run(tmp_path, model, "CartPole-v1")
    with pytest.raises(VisitorError, match=r"features_extractor_class.*--trust"):
        convert_run(tmp_path)
    spec, files = convert_run(tmp_path, trust=True)
    with pytest.raises(VisitorError, match="--trust"):
        load_agent(spec, files, False)
    observations = np.ones((1, 4), np.float32)
    value = load_agent(spec, files, True).act({"": observations}).signals["value"]
    assert value[0] == pytest.approx(model.policy.predict_values(torch.ones(1, 4)).item())


@pytest.mark.parametrize(
    ("config", "args", "requirement"),
    [
        ({"env_wrapper": "tests.analysis.Wrapper"}, {}, "the wrapper tests.analysis.Wrapper"),
        ({"env_wrapper": "gymnasium.make"}, {}, "the wrapper gymnasium.make"),
        ({}, {"gym_packages": ["my_envs"]}, "the module my_envs"),
        ({}, {"env": "my_envs:CartPole-v1"}, "the module my_envs"),
    ],
)
def test_custom_wrappers_and_envs_require_trust(tmp_path, cartpole_model, config, args, requirement):
    save_zoo_run(tmp_path, cartpole_model, "CartPole-v1", config, args)
    with pytest.raises(VisitorError, match=f"loading {requirement} runs code.*--trust"):
        convert_run(tmp_path)


@given(
    st.booleans(),
    st.booleans(),
    st.sampled_from(["dict(norm_obs={}, norm_reward={})", "{{'norm_obs': {}, 'norm_reward': {}}}"]),
)
def test_read_run_config_parses_expressions(tmp_path_factory, norm_obs, norm_reward, template):
    directory = tmp_path_factory.mktemp("config")
    (directory / "config.yml").write_text(f'normalize: "{template.format(norm_obs, norm_reward)}"')
    config = read_run_config(directory)
    assert (config.normalises_observations, config.normalises_rewards) == (norm_obs, norm_reward)


@given(
    st.sampled_from(["normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "env_kwargs"]),
    st.text("ab:[]{}-, 1'(", max_size=10),
)
def test_read_run_config_succeeds_or_names_the_file(tmp_path_factory, key, text):
    directory = tmp_path_factory.mktemp("config")
    (directory / "config.yml").write_text(f"{key}: {text}")
    try:
        assert read_run_config(directory).env.frame_stack >= 1
    except VisitorError as error:
        assert "config.yml" in str(error)


def test_carracing_action_names_match_steering():
    from rlvisitor.analysis.envs.space_specs import describe_actions

    env = gym.make("CarRacing-v3", continuous=False)
    env.reset(seed=0)
    env.step(describe_actions(env.action_space, env).names.index("LEFT"))
    # Box2D counts angles anticlockwise.
    assert env.unwrapped.car.wheels[0].steer > 0


def test_statistics_are_inferred_from_zip_and_not_taken_from_other_runs(tmp_path):
    env = VecNormalize(make_vec_env("CartPole-v1"))
    directory = tmp_path / "CartPole-v1"
    for name, training_env in (("best_model", env), ("plain", "CartPole-v1")):
        PPO("MlpPolicy", training_env, n_steps=64, n_epochs=1).learn(64).save(directory / f"{name}.zip")
    save_zoo_run(directory / "elsewhere", PPO("MlpPolicy", "Acrobot-v1"), "Acrobot-v1")
    (directory / "elsewhere" / "Acrobot-v1").rename(directory / "other-run")
    with pytest.raises(VisitorError, match="trained under VecNormalize"):
        convert_run(directory / "best_model.zip")
    for step in (50, 500):
        env.save(directory / f"rl_model_vecnormalize_{step}_steps.pkl")
    assert (
        "Statistics from rl_model_vecnormalize_50_steps.pkl, frozen"
        in convert_run(directory / "best_model.zip")[0].pipeline
    )
    env.save(directory / "vec_normalize.pkl")
    assert convert_run(directory / "plain.zip")[0].pipeline == ("CartPole-v1",)


def test_monitor_files_are_merged_by_timestamp(tmp_path, cartpole_model):
    for name, start, rows in (("resumed", 100, "3,10,1\n4,10,2\n"), ("first", 0, "1,10,5\n2,10,6\n")):
        (tmp_path / f"{name}.monitor.csv").write_text(f'#{{"t_start": {start}}}\nr,l,t\n{rows}')
    save_zoo_run(tmp_path, cartpole_model, "CartPole-v1")
    assert convert_run(tmp_path)[0].curve.returns == (1, 2, 3, 4)


def test_normalisation_is_detected_off_policy_and_after_load(tmp_path, workspace):
    for name, wrap in (("plain", lambda env: env), ("normalised", VecNormalize)):
        model = DQN("MlpPolicy", wrap(make_vec_env("MountainCar-v0")), buffer_size=50, seed=0).learn(40)
        model.save(tmp_path / f"{name}.zip")
    # At an episode's start a stack is padded with zeros, which are outside these bounds.
    stacked_env = VecFrameStack(make_vec_env(lambda: Noise(spaces.Box(5, 6, (2,)), spaces.Discrete(2))), 2)
    DQN("MlpPolicy", stacked_env, buffer_size=50, seed=0).learn(12).save(tmp_path / "stacked.zip")
    assert [checkpoint.needs_statistics for checkpoint in find_checkpoints(tmp_path)] == [True, False, False]
    A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))).learn(5).save(tmp_path / "a2c.zip")
    with pytest.raises(VisitorError, match="trained under VecNormalize"):
        workspace.record(A2C.load(tmp_path / "a2c.zip", gym.make("CartPole-v1")), "CartPole-v1")
