"""Naming and grouping 100 runs of 20 checkpoints, each with 30 hyperparameters."""

import gc
import time
from pathlib import Path

from benchmarks.harness import print_result
from benchmarks.listing import create_agents
from rlvisitor import Workspace
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.cache.run_records import assign_runs
from rlvisitor.cache.store import Store

GROUP_COUNT = 20
SEED_COUNT = 5
CHECKPOINT_COUNT = 20
HYPERPARAMETER_COUNT = 30


def create_sweep(directory: Path) -> None:
    runs = {
        f"lr{group}/seed{seed}": (group, seed) for group in range(GROUP_COUNT) for seed in range(SEED_COUNT)
    }
    create_agents(directory, dict.fromkeys(runs, range(CHECKPOINT_COUNT)))
    store = Store(directory)
    env_id = store.load_catalog().agents[0].spec.env.id
    shared_values = {f"setting_{index}": index / 7 for index in range(HYPERPARAMETER_COUNT - 1)}
    for key, (group, seed) in runs.items():
        store.run_records.set_fields(
            env_id,
            key,
            source=f"/sweep/{key}",
            is_named_by_path=True,
            hyperparameters=shared_values | {"learning_rate": (group + 1) * 1e-4},
            seed=seed,
        )


def run_benchmark(temp_directory: Path) -> None:
    create_sweep(directory := temp_directory / "workspace")
    [environment] = Workspace(directory).store.load_catalog().environments
    store = Store(directory)
    # The catalog is read with garbage collection paused.
    gc.disable()
    start_time = time.process_time()
    assign_runs(environment.agents, store.run_records.load_records())
    naming_time = time.process_time()
    gc.enable()
    groups = list_run_groups(store, environment)
    end_time = time.process_time()
    print_result("Reading the records and naming the runs", f"{1000 * (naming_time - start_time):.0f} ms")
    print_result(f"Forming {len(groups)} groups", f"{1000 * (end_time - naming_time):.0f} ms")
