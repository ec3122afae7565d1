"""The throughput of tree training, and the trees' returns on three seeds. It takes several minutes."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.harness import print_result, time_command
from rlvisitor import Workspace
from rlvisitor.app.workflows.common.policy_loading import load_cached_network, load_cached_normaliser
from rlvisitor.app.workflows.trees.training import TreeOptions, build_task, run_training_loop, start_dtpo

SEEDS = range(3)
EVALUATION_EPISODES = 1000
ENV_COUNT = 100
RUNS = (
    ("CartPole-v1", ()),
    ("Pendulum-v1", ()),
    ("Pendulum-v1", ("--steps", 2_000_000)),
    ("Pendulum-v1", ("--rpo", "--steps", 350_000)),
)
# The values of `faithful` and `batched` in each configuration.
CONFIGURATIONS = {"default": (False, True), "on a SyncVectorEnv": (False, False), "faithful": (True, True)}


def run_benchmark(temp_directory: Path) -> None:
    for env in ("CartPole-v1", "Pendulum-v1"):
        throughputs = (
            f"{name} {_measure_throughput(env, *flags):,.0f}" for name, flags in CONFIGURATIONS.items()
        )
        print_result(f"{env}, steps/s", ", ".join(throughputs))
    for env, options in RUNS:
        summaries = []
        for seed in SEEDS:
            result = time_command(temp_directory, "tree", "--env", env, "--seed", seed, *options)
            output = json.loads(result.output)
            mean_return = _evaluate_agent(Workspace(temp_directory), output["agent"], env)
            summaries.append(f"{mean_return:.1f} ({output['steps']:,} steps, {result.seconds:.0f} s)")
        print_result(" ".join(map(str, [env, *options])), "; ".join(summaries))


def _measure_throughput(env: str, faithful: bool, batched: bool) -> float:
    """Return training steps per second. Selection counts towards the time, but not the steps."""
    options = TreeOptions(env=env, faithful=faithful, steps=5_000_000)
    task = build_task(options, False)
    collector, step_counts = task.create_collector(0, batched), []
    collect = collector.collect

    def collect_and_count(*arguments: object) -> object:
        batch = collect(*arguments)
        step_counts.append(batch.valid_mask.sum())
        return batch

    collector.collect = collect_and_count
    evaluations = start_dtpo(task, options, collector)
    # The first round is a warm-up, since it includes imports.
    run_training_loop(task, evaluations, lambda curve: False)
    step_counts.clear()
    run = run_training_loop(task, evaluations, lambda curve: len(curve) < (2 if faithful else 6))
    return sum(step_counts) / run.curve[-1].seconds


def _evaluate_agent(workspace: Workspace, agent_id: str, env: str) -> float:
    """Return the mean return in Gymnasium's unbatched environment, on seeds that training does not use."""
    policy = load_cached_network(workspace.store, agent_id, False)
    normaliser = load_cached_normaliser(workspace.store, agent_id)
    envs, returns = gym.make_vec(env, ENV_COUNT, "sync"), []
    for seed_offset in range(0, EVALUATION_EPISODES, ENV_COUNT):
        states, _ = envs.reset(seed=10**6 + seed_offset)
        batch_returns, is_running = np.zeros(ENV_COUNT), np.ones(ENV_COUNT, bool)
        while is_running.any():
            observations = normaliser({"": states}) if normaliser else {"": states}
            states, rewards, terminated, truncated, _ = envs.step(policy.act(observations).actions)
            batch_returns += is_running * rewards
            is_running &= ~(terminated | truncated)
        returns.append(batch_returns)
    return float(np.mean(returns))
