"""Recording with vector observations against `evaluate_policy`, and the wrapper's overhead on Atari."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import ale_py  # noqa: F401
import gymnasium as gym
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.harness import BASELINE_DIRECTORY, print_result, time_command, time_process
from rlvisitor import RecordEpisodes, Workspace

# For about 100,000 steps each.
CASES = (("CartPole-v1", 200), ("Pendulum-v1", 500))
ROUNDS, ROUND_STEPS = 20, 500


def build_cartpole_model() -> PPO:
    """Build a CartPole policy that always balances the pole, by setting weights instead of training."""
    model = PPO("MlpPolicy", "CartPole-v1", seed=0)
    first_layer, second_layer = model.policy.mlp_extractor.policy_net[::2]
    with torch.no_grad():
        first_layer.weight[0], second_layer.weight[0] = torch.tensor([0.1, 0.5, 3, 1]), torch.eye(64)[0]
        model.policy.action_net.weight[:] = torch.outer(torch.tensor([-1.0, 1]), torch.eye(64)[0])
    return model


def measure_recording(temp_directory: Path, model: PPO | SAC, env_id: str, episodes: int) -> None:
    model.save(file := temp_directory / f"{env_id}.zip")
    baseline = time_process(
        sys.executable, BASELINE_DIRECTORY / "evaluate.py", file, type(model).__name__, env_id, episodes
    )
    baseline_rate = int(baseline.output) / baseline.seconds
    for frames_flag in ("--no-frames", "--frames"):
        directory = temp_directory / f"{env_id}{frames_flag}"
        result = time_command(directory, "record", file, "--episodes", episodes, frames_flag)
        steps = json.loads(result.output)["agents"][0]["steps"]
        bytes_per_step = sum(file.stat().st_size for file in directory.glob("agents/*/episodes/*")) / steps
        rate = steps / result.seconds
        summary = f"{rate:,.0f} steps/s against {baseline_rate:,.0f}: {rate / baseline_rate:.1f}x"
        print_result(f"{env_id}, the command {frames_flag}", f"{summary}, {bytes_per_step:,.0f} B/step")
    start_time = time.perf_counter()
    steps = sum(evaluate_policy(model, make_vec_env(env_id), episodes // 4, return_episode_rewards=True)[1])
    baseline_rate = steps / (time.perf_counter() - start_time)
    start_time = time.perf_counter()
    [agent] = Workspace(temp_directory / env_id).record(model, env_id, episodes=episodes // 4, frames=False)
    recording_rate = agent.steps / (time.perf_counter() - start_time)
    print_result(
        f"{env_id}, in Python",
        f"{recording_rate:,.0f} steps/s against {baseline_rate:,.0f}: {recording_rate / baseline_rate:.1f}x",
    )


def make_atari_env(kind: str) -> gym.Env:
    if kind == "whole screens":
        return gym.make("ALE/Seaquest-v5")
    env = gym.make("SeaquestNoFrameskip-v4", render_mode="rgb_array" if "frames" in kind else None)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def measure_wrapper_overhead(temp_directory: Path, kind: str) -> None:
    """Run the same episodes with and without the wrapper, alternately, so that drift affects both alike."""
    envs = [make_atari_env(kind), RecordEpisodes(make_atari_env(kind), temp_directory / "wrapped", name=kind)]
    seconds: list[list[float]] = [[], []]
    for env in envs:
        env.reset(seed=0)
        env.action_space.seed(0)
    for _ in range(ROUNDS):
        for env, step_seconds in zip(envs, seconds, strict=True):
            start_time = time.perf_counter()
            for _ in range(ROUND_STEPS):
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
            step_seconds.append((time.perf_counter() - start_time) / ROUND_STEPS)
    overhead = median(
        wrapped_seconds / baseline_seconds - 1
        for baseline_seconds, wrapped_seconds in zip(*seconds, strict=True)
    )
    print_result(f"RecordEpisodes, {kind}", f"adds {overhead:.1%} to {median(seconds[0]) * 1e6:,.0f} µs")


def run_benchmark(temp_directory: Path) -> None:
    for model, case in zip(
        (build_cartpole_model(), SAC("MlpPolicy", "Pendulum-v1", buffer_size=1)), CASES, strict=True
    ):
        measure_recording(temp_directory, model, *case)
    for kind in ("84×84 stacks", "84×84 stacks and frames", "whole screens"):
        measure_wrapper_overhead(temp_directory, kind)
