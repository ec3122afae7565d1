"""Inputs that rlvisitor was not tuned on. Each consists of files and the options that add them."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

TABLE_STATE_COLUMNS, TABLE_EPISODE_STEPS = 6, 500


@dataclass(frozen=True)
class Input:
    write: Callable[[Path], Path]
    """Writes the files to a directory, and returns the path to record or import."""
    options: dict[str, object] = field(default_factory=dict)
    command: str = "record"


def _write_checkpoints(
    create_model: Callable[[int], BaseAlgorithm], checkpoint_count: int, directory: Path
) -> Path:
    """Save untrained models, whose inference is as slow as that of trained ones."""
    for seed in range(checkpoint_count):
        model = create_model(seed)
        model.num_timesteps = 1000 * (seed + 1)
        model.save(directory / f"rl_model_{model.num_timesteps}_steps.zip")
    return directory


def _make_mlp_input(
    algorithm: Callable[..., BaseAlgorithm], env: str, agent_count: int = 2, **options: object
) -> Input:
    def create_model(seed: int) -> BaseAlgorithm:
        return algorithm("MlpPolicy", env, seed=seed)

    return Input(partial(_write_checkpoints, create_model, agent_count), {"env": env, **options})


def _make_atari_input(env: str, **options: object) -> Input:
    def create_model(seed: int) -> BaseAlgorithm:
        return PPO("CnnPolicy", VecFrameStack(make_atari_env(f"ale_py:{env}"), 4), seed=seed)

    return Input(partial(_write_checkpoints, create_model, 2), {"env": env, **options})


def _write_table(row_count: int, directory: Path) -> Path:
    """Write a CSV file of two agents' random walks."""
    rng, episode = np.random.default_rng(0), np.arange(row_count) // TABLE_EPISODE_STEPS
    walks = rng.normal(size=(row_count // TABLE_EPISODE_STEPS, TABLE_EPISODE_STEPS, TABLE_STATE_COLUMNS))
    states = walks.cumsum(axis=1).reshape(row_count, -1).round(4)
    pd.DataFrame(
        {
            "agent": np.where(episode % 2, "odd", "even"),
            "episode": episode,
            **{f"obs_{index}": column for index, column in enumerate(states.T)},
            "action": (states[:, 0] > 0) + 2 * (states[:, 1] > 0),
            "reward": rng.normal(size=row_count).round(2),
        }
    ).to_csv(directory / "walks.csv", index=False)
    return directory / "walks.csv"


INPUTS = {
    "100 steps": _make_mlp_input(PPO, "Acrobot-v1", episodes=1, max_steps=50),
    "Q*bert": _make_atari_input("QbertNoFrameskip-v4", episodes=20),
    "HalfCheetah": _make_mlp_input(partial(SAC, buffer_size=1), "HalfCheetah-v5", episodes=10),
    "Taxi": _make_mlp_input(partial(DQN, buffer_size=1), "Taxi-v4", episodes=50, greedy=False),
    "200 agents": _make_mlp_input(PPO, "CartPole-v1", agent_count=200, episodes=3),
    "500 episodes": _make_mlp_input(PPO, "CartPole-v1", episodes=250, greedy=False),
    "5,000 episodes": _make_mlp_input(PPO, "CartPole-v1", episodes=2500, greedy=False),
    "100,000 rows": Input(partial(_write_table, 100_000), command="import"),
    "1,000,000 rows": Input(partial(_write_table, 1_000_000), command="import"),
}
if not importlib.util.find_spec("mujoco"):
    del INPUTS["HalfCheetah"]
