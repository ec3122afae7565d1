"""Highlights and rules of one agent that has a million steps."""

import json
import time
import zipfile
from pathlib import Path

from benchmarks.harness import get_recorded_workspace, print_result, time_command
from rlvisitor import Workspace
from rlvisitor.cache.episodes.format import HEADER


def _copy_episodes_to_one_agent(source: Workspace, target: Workspace) -> str:
    """Copy the episodes of all agents of `source` to a single agent in `target`, and return its id."""
    agent_id = source.agents()[-1].id
    target.store.add_agent_copy(
        agent_id, source.store.read_agent_spec(agent_id), source.store.read_agent_files(agent_id)
    )
    for seed, path in enumerate(sorted(source.store.root.glob("agents/*/episodes/*.zip"))):
        target_path = target.store.root / "agents" / agent_id / "episodes" / f"s{seed}.zip"
        with zipfile.ZipFile(path) as source_archive, zipfile.ZipFile(target_path, "w") as target_archive:
            header = json.loads(source_archive.read(HEADER))
            header["info"] |= {"id": f"{agent_id}_s{seed}", "agent": agent_id, "seed": seed}
            for member in source_archive.namelist():
                target_archive.writestr(
                    member, json.dumps(header) if member == HEADER else source_archive.read(member)
                )
    return agent_id


def run_benchmark(temp_directory: Path) -> None:
    agent_id = _copy_episodes_to_one_agent(
        Workspace(get_recorded_workspace("large")), Workspace(temp_directory)
    )
    for name, operation in (
        (
            "HIGHLIGHTS-DIV, reading the steps first",
            lambda workspace: workspace.highlights(agent_id, diverse=True),
        ),
        ("HIGHLIGHTS-DIV", lambda workspace: workspace.highlights(agent_id, diverse=True)),
        ("HIGHLIGHTS", lambda workspace: workspace.highlights(agent_id)),
        ("rules", lambda workspace: workspace.rules(agent_id)),
    ):
        start_time = time.perf_counter()
        operation(Workspace(temp_directory))
        print_result(name, f"{time.perf_counter() - start_time:.2f} s")
    print_result(
        "HIGHLIGHTS-DIV, the command",
        f"{time_command(temp_directory, 'highlights', agent_id, '--diverse').seconds:.2f} s",
    )
