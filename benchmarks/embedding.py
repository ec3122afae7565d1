"""Benchmark `rlvisitor embed` against the pipeline of VISITOR's authors, and at twenty times the size."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.harness import (
    BASELINE_DIRECTORY,
    ProcessResult,
    get_recorded_workspace,
    print_result,
    time_command,
    time_process,
)
from rlvisitor import Workspace

NEIGHBOURS = 15
QUERY_COUNT = 3000


def compute_knn_recall(features: np.ndarray, positions: np.ndarray) -> float:
    """Return the mean fraction of a state's nearest neighbours in `features` that `positions` preserves."""
    queries = np.random.default_rng(0).choice(len(features), QUERY_COUNT, replace=False)
    true_neighbours, embedded_neighbours = (
        KDTree(points).query(points[queries], NEIGHBOURS + 1)[1] for points in (features, positions)
    )
    overlaps = [
        len((set(expected) & set(actual)) - {query})
        for query, expected, actual in zip(queries, true_neighbours, embedded_neighbours, strict=True)
    ]
    return float(np.mean(np.minimum(overlaps, NEIGHBOURS))) / NEIGHBOURS


def time_embed_command(workspace_path: Path) -> tuple[ProcessResult, int]:
    shutil.rmtree(workspace_path / "derived", ignore_errors=True)
    result = time_command(workspace_path, "embed")
    return result, json.loads(result.output)["states"]


def run_benchmark(scratch_directory: Path) -> None:
    small_path = get_recorded_workspace("small")
    workspace = Workspace(small_path)
    episodes = [workspace.episode(info.id) for agent in workspace.agents() for info in agent.episodes]
    frames = np.concatenate([episode.observations[:-1, -1].reshape(len(episode), -1) for episode in episodes])
    np.save(scratch_directory / "frames.npy", frames)
    command = (
        sys.executable,
        BASELINE_DIRECTORY / "visitor_embedding.py",
        scratch_directory / "frames.npy",
        scratch_directory / "authors.npz",
    )
    # Each side's first run fills numba's cache.
    baseline = [time_process(*command) for _ in range(2)][-1]
    result, state_count = [time_embed_command(small_path) for _ in range(2)][-1]
    baseline_arrays = np.load(scratch_directory / "authors.npz")
    recalls = [
        compute_knn_recall(baseline_arrays["components"], positions)
        for positions in (baseline_arrays["positions"], workspace.steps()[["x", "y"]].to_numpy())
    ]
    print_result(
        "authors' pipeline", f"{baseline.seconds:.1f} s, {baseline.gigabytes:.2f} GB, recall {recalls[0]:.2f}"
    )
    print_result(
        f"rlvisitor embed, {state_count:,} states",
        f"{result.seconds:.1f} s, {result.gigabytes:.2f} GB, recall {recalls[1]:.2f}",
    )
    print_result("ratio", f"{baseline.seconds / result.seconds:.1f}x")
    large_result, state_count = time_embed_command(get_recorded_workspace("large"))
    print_result(
        f"rlvisitor embed, {state_count:,} states",
        f"{large_result.seconds:.1f} s ({large_result.seconds / result.seconds:.1f} times as long), "
        f"{large_result.gigabytes:.2f} GB",
    )
