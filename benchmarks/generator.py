"""Counterfactual images for the best agent of each Atari demo. It takes over twenty minutes."""

import time
from pathlib import Path

import numpy as np

from benchmarks.harness import print_result
from rlvisitor import Workspace
from rlvisitor.analysis.core.catalog import sort_agents_by_return

SAMPLE_SIZE, UNSEEN_SAMPLE_SIZE = 300, 100
GAMES = ("breakout", "mspacman", "seaquest")


def run_benchmark(temp_directory: Path) -> None:
    for game in GAMES:
        workspace = Workspace(temp_directory / game)
        agent = sort_agents_by_return(workspace.demo(game))[0]
        start_time = time.perf_counter()
        workspace.generator(agent.id)
        print_result(
            f"{game}: training on {agent.steps:,} states", f"{time.perf_counter() - start_time:.0f} s"
        )
        for name, sharpen in (("sharpened", True), ("unsharpened", False)):
            _print_validity(name, workspace.counterfactuals(agent.id, SAMPLE_SIZE, sharpen=sharpen))
        [updated_agent] = workspace.record(agent.id, episodes=2, seed=1000)
        rng, names, results, durations = np.random.default_rng(0), agent.spec.action.names, [], []
        for info in rng.choice(updated_agent.episodes[-2:], UNSEEN_SAMPLE_SIZE):
            t = int(rng.integers(info.length))
            [scores] = workspace.episode(info.id).read_signals(np.array([t])).values()
            target = names[(scores.argmax() + rng.integers(1, len(names))) % len(names)]
            start_time = time.perf_counter()
            results.append(workspace.counterfactual(info.id, t, target))
            durations.append(time.perf_counter() - start_time)
        _print_validity("episodes recorded after training", results)
        print_result("one query, median and slowest", f"{np.median(durations):.2f} s, {max(durations):.2f} s")


def _print_validity(name: str, results: list) -> None:
    valid_rate, flip_rate, reconstruction_rate = np.mean(
        [
            (result.valid, result.chose == result.target, result.reconstructed == result.preferred)
            for result in results
        ],
        axis=0,
    )
    changed_fraction = np.median([result.changed_share for result in results if result.changed is not None])
    print_result(
        name,
        f"{valid_rate:.0%} valid ({flip_rate:.0%} flip, {reconstruction_rate:.0%} reconstruct), "
        f"{changed_fraction:.2%} of pixels",
    )
