"""Findings on three workspaces, and the policy diff against its forward passes alone."""

import shutil
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO

from benchmarks.harness import get_recorded_workspace, print_result, time_command
from rlvisitor import Workspace
from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.diagnostics.policy_outputs import IMAGE_BATCH_SIZE, VECTOR_BATCH_SIZE
from tests.support.envs import balance_pole


def run_benchmark(temp_directory: Path) -> None:
    short_episodes = Workspace(temp_directory / "short")
    short_episodes.record(lambda state: int(state[2] > 0), "CartPole-v1", episodes=5000)
    for root in (get_recorded_workspace("small"), get_recorded_workspace("large"), short_episodes.store.root):
        shutil.rmtree(root / "derived" / "findings", ignore_errors=True)
        agents = Workspace(root).agents()
        step_count = sum(agent.steps for agent in agents)
        episode_count = sum(len(agent.episodes) for agent in agents)
        size = f"{step_count:,} steps, {episode_count:,} episodes"
        cold_seconds, cached_seconds = (time_command(root, "findings").seconds for _ in range(2))
        print_result(f"findings, {size}", f"{cold_seconds:.2f} s, then {cached_seconds:.2f} s")

    vector_workspace = Workspace(temp_directory / "vectors")
    vector_workspace.record(balance_pole, "CartPole-v1", episodes=400)
    for seed in range(5):
        vector_workspace.record(PPO("MlpPolicy", "CartPole-v1", seed=seed), "CartPole-v1", episodes=1)
    for name, workspace, batch_size in (
        ("Seaquest", Workspace(get_recorded_workspace("small")), IMAGE_BATCH_SIZE),
        ("CartPole", vector_workspace, VECTOR_BATCH_SIZE),
    ):
        _measure_diff(name, workspace, batch_size)


def _measure_diff(name: str, workspace: Workspace, batch_size: int) -> None:
    agents = workspace.agents()
    states = np.concatenate(
        [workspace.episode(info.id).observations[:-1] for agent in agents for info in agent.episodes]
    )
    policies = [
        load_cached_network(workspace.store, agent.id, False).policy
        for agent in agents
        if agent.spec.kind == "sb3"
    ]
    start_time = time.perf_counter()
    with torch.inference_mode():
        for policy in policies:
            for batch in torch.from_numpy(states).split(batch_size):
                policy(batch, deterministic=True)
    forward_seconds = time.perf_counter() - start_time
    shutil.rmtree(workspace.store.root / "derived" / "opinions", ignore_errors=True)
    start_time = time.perf_counter()
    workspace.diff()
    diff_seconds = time.perf_counter() - start_time
    size = f"{len(policies)} x {len(states):,} states"
    print_result(
        f"diff, {name}, {size}",
        f"{diff_seconds:.2f} s against {forward_seconds:.2f} s: {diff_seconds / forward_seconds:.2f}x",
    )
