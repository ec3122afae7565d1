"""Train a DQN to drive CarRacing from pixels with Stable-Baselines3, and plot its score per episode.

    python examples/train_carracing.py runs/carracing
    rlvisitor record runs/carracing

It writes checkpoints, scores.html, and the two config files from which rlvisitor rebuilds the wrappers.
"""

import argparse
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import pandas as pd
import plotly.graph_objects as go
import yaml
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.monitor import Monitor

ENV_ID = "CarRacing-v3"
ENV_ARGUMENTS = {"continuous": False}
WRAPPERS: dict[str, dict[str, Any]] = {
    "gymnasium.wrappers.RepeatAction": {"num_repeats": 4},
    "gymnasium.wrappers.GrayscaleObservation": {},
    "gymnasium.wrappers.FrameStackObservation": {"stack_size": 4},
}
NUM_CHECKPOINTS = 5
SMOOTHING_WINDOW = 10


def train(output_directory: Path, total_timesteps: int, seed: int) -> list[float]:
    env = gym.make(ENV_ID, **ENV_ARGUMENTS)
    for path, arguments in WRAPPERS.items():
        env = resolve_name(path)(env, **arguments)
    monitor = Monitor(env, str(output_directory))
    model = DQN(
        "CnnPolicy",
        monitor,
        learning_rate=2.5e-4,
        gamma=0.98,
        n_steps=3,
        batch_size=64,
        train_freq=4,
        # A stored step takes 74 kB.
        buffer_size=min(total_timesteps, 50_000),
        learning_starts=1000,
        target_update_interval=1000,
        exploration_fraction=0.2,
        exploration_final_eps=0.03,
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 256}},
        seed=seed,
    )
    model.learn(
        total_timesteps, CheckpointCallback(max(1, total_timesteps // NUM_CHECKPOINTS), str(output_directory))
    )
    return monitor.get_episode_rewards()


def save_config(output_directory: Path) -> None:
    """Write args.yml and config.yml in RL Zoo's format."""
    wrappers = [{path: arguments} for path, arguments in WRAPPERS.items()]
    (output_directory / "args.yml").write_text(yaml.safe_dump({"env": ENV_ID, "env_kwargs": ENV_ARGUMENTS}))
    (output_directory / "config.yml").write_text(yaml.safe_dump({"env_wrapper": wrappers}))


def plot_scores(scores: list[float], output_path: Path) -> None:
    episodes = list(range(1, len(scores) + 1))
    mean = pd.Series(scores).rolling(SMOOTHING_WINDOW, min_periods=1).mean()
    traces = [
        go.Scatter(x=episodes, y=scores, mode="markers", name="Episode", marker_color="#9aa6bd"),
        go.Scatter(x=episodes, y=mean, name=f"Mean of the last {SMOOTHING_WINDOW}", line_color="#3b5bdb"),
    ]
    figure = go.Figure(traces, {"template": "plotly_white", "xaxis_title": "Episode", "yaxis_title": "Score"})
    figure.write_html(output_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    save_config(args.output_directory)
    plot_scores(train(args.output_directory, args.steps, args.seed), args.output_directory / "scores.html")
