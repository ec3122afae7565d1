"""Listing 1,000 agents and 20,000 imported episodes, in a current and an old workspace."""

import json
import shutil
import time
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.harness import print_result, time_command, time_process
from rlvisitor import Workspace
from rlvisitor.cache.episodes.format import HEADER
from tests.support.browser import COMMAND

AGENT_COUNT = 1000
EPISODES_PER_AGENT = 5
IMPORTED_EPISODE_COUNT = 20_000
IMPORTED_EPISODE_LENGTH = 20
# The keys of an episode's header that format 3 added.
FORMAT_3_KEYS = ("ending", "env_args", "step_cap", "step_limit", "is_step_cap_inferred")


def create_agents(
    directory: Path, steps_by_run: Mapping[str, Iterable[int]], has_old_headers: bool = False
) -> None:
    """Store a checkpoint for each training step of each run, with copies of the same CartPole episodes."""
    source, target = Workspace(directory.with_name("source")), Workspace(directory)
    [agent] = source.agents() or source.record(
        lambda state: int(state[2] > 0), gym.make("CartPole-v1"), episodes=EPISODES_PER_AGENT, frames=False
    )
    episodes = {}
    for path in source.store.root.glob("agents/*/episodes/*.zip"):
        with zipfile.ZipFile(path) as archive:
            episodes[path.stem] = {member: archive.read(member) for member in archive.namelist()}
    specs = (
        agent.spec.model_copy(update={"run": run, "name": str(step), "training_step": step})
        for run, steps in steps_by_run.items()
        for step in steps
    )
    for agent_id in target.store.add_agents((spec, {}, ()) for spec in specs):
        for label, members in episodes.items():
            header = json.loads(members[HEADER])
            header["info"] |= {"id": f"{agent_id}_{label}", "agent": agent_id}
            for key in FORMAT_3_KEYS if has_old_headers else ():
                header["info"].pop(key, None)
            with zipfile.ZipFile(
                directory / "agents" / agent_id / "episodes" / f"{label}.zip", "w"
            ) as archive:
                for member, data in (members | {HEADER: json.dumps(header).encode()}).items():
                    archive.writestr(member, data)


def create_import(directory: Path, episode_count: int) -> None:
    """Import episodes of an unknown environment, whose outcomes need the reward heuristic."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 2 * IMPORTED_EPISODE_LENGTH, episode_count)
    terminals = np.zeros(lengths.sum(), np.bool_)
    terminals[np.cumsum(lengths) - 1] = True
    np.savez(
        path := directory.with_suffix(".npz"),
        observations=rng.random((len(terminals), 4), np.float32),
        actions=rng.integers(2, size=len(terminals)),
        rewards=terminals * rng.integers(2, size=len(terminals)),
        terminals=terminals,
    )
    with warnings.catch_warnings(action="ignore"):
        Workspace(directory).import_(path)


def _measure_listing(title: str, directory: Path) -> None:
    shutil.rmtree(directory / "derived", ignore_errors=True)
    print_result(f"{title}: first command", f"{time_command(directory, 'agents').seconds:.2f} s")
    print_result(f"{title}: --json", f"{time_command(directory, 'agents').seconds:.2f} s")
    print_result(
        f"{title}: table", f"{time_process(*COMMAND, 'agents', '--workspace', directory).seconds:.2f} s"
    )
    start_time = time.perf_counter()
    Workspace(directory).agents()
    print_result(f"{title}: Workspace.agents", f"{time.perf_counter() - start_time:.2f} s")


def run_benchmark(temp_directory: Path) -> None:
    create_agents(temp_directory / "current", {"run": range(AGENT_COUNT)}, has_old_headers=False)
    create_agents(temp_directory / "old", {"run": range(AGENT_COUNT)}, has_old_headers=True)
    create_import(temp_directory / "import", IMPORTED_EPISODE_COUNT)
    for title in ("current", "old", "import"):
        _measure_listing(title, temp_directory / title)
    for title in ("current", "import"):
        seconds = time_command(temp_directory / title, "success", "steps_to_end == 0 and reward > 0").seconds
        print_result(f"{title}: setting a definition", f"{seconds:.2f} s")
        seconds = time_command(temp_directory / title, "agents").seconds
        print_result(f"{title}: --json with a definition", f"{seconds:.2f} s")
