"""Atari observations match those of SB3's wrappers, and episodes are full games."""

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from rlvisitor.analysis.core.specs import EnvConfig, WrapperConfig
from rlvisitor.analysis.envs.simulator import Simulator
from rlvisitor.analysis.envs.wrappers import ATARI_WRAPPER
from rlvisitor.app.demos import DEMOS


@pytest.mark.parametrize(
    ("env_id", "wrapper_kwargs"),
    [
        ("BreakoutNoFrameskip-v4", {}),
        ("SeaquestNoFrameskip-v4", {"action_repeat_probability": 0.25}),
        ("MsPacmanNoFrameskip-v4", {"terminal_on_life_loss": False, "screen_size": 64}),
        ("ALE/SpaceInvaders-v5", {}),
        ("CarnivalNoFrameskip-v4", {"noop_max": 0}),
    ],
)
def test_atari_observations_and_score_match_sb3(env_id, wrapper_kwargs):
    simulator = Simulator.from_config(
        EnvConfig(
            id=env_id, wrappers=(WrapperConfig(path=ATARI_WRAPPER, arguments=wrapper_kwargs),), frame_stack=4
        )
    )
    reference_env = VecFrameStack(make_atari_env(env_id, seed=7, wrapper_kwargs=wrapper_kwargs), 4)
    expected, time_step = reference_env.reset(), simulator.reset(7)
    lives = simulator.env.unwrapped.ale.lives()
    rng, score, lost_lives = np.random.default_rng(0), 0, 0
    while not time_step.terminated:
        np.testing.assert_array_equal(time_step.observation[""], expected[0].transpose(2, 0, 1))
        action = rng.integers(reference_env.action_space.n, size=1)
        (expected, _, [done], [info]), time_step = reference_env.step(action), simulator.step(action[0])
        assert done == (time_step.restarted or time_step.terminated)
        score, lost_lives = score + time_step.reward, lost_lives + time_step.metrics["life_lost"]
    assert score == info["episode"]["r"]
    assert lost_lives == lives
    assert simulator.env.render().tobytes() == simulator.env.unwrapped.ale.getScreenRGB().tobytes()


def test_recorded_atari_signals_match_sb3_network(workspace):
    checkpoint_path = DEMOS["seaquest"].directories[0] / "rl_model_735104_steps.zip"
    [agent] = workspace.record(checkpoint_path, episodes=1, greedy=True, max_steps=700)
    episode, network = workspace.episode(agent.episodes[0].id), DQN.load(checkpoint_path, device="cpu").q_net
    observations = torch.from_numpy(episode.observations)
    assert observations.shape == (701, 4, 84, 84)
    assert episode.frames.shape == (701, 210, 160, 3)
    with torch.no_grad():
        q_values = torch.cat([network(observation[None]) for observation in observations[:-1]])
        np.testing.assert_allclose(
            episode.arrays["activations"],
            network.features_extractor(observations[:-1] / 255),
            rtol=2e-3,
            atol=1e-3,
        )
    np.testing.assert_allclose(episode.arrays["q_values"], q_values, rtol=2e-5, atol=1e-5)
    np.testing.assert_array_equal(episode.actions, q_values.argmax(1))
    assert set(episode.rewards) == {0, 20}
