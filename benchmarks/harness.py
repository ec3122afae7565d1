"""Whole-process timing, and the recorded workspaces that the benchmarks share."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

from rlvisitor.app.demos import DEMOS
from tests.support.browser import COMMAND

BASELINE_DIRECTORY = Path(__file__).parent / "baselines"
SEAQUEST_DIRECTORY = DEMOS["seaquest"].directories[0]
CACHE_DIRECTORY = platformdirs.user_cache_path("rlvisitor") / "benchmarks"
# Episodes of each of the five checkpoints, for about 50,000 and 1,000,000 steps.
EPISODE_COUNTS = {"small": 6, "large": 115}


@dataclass(frozen=True)
class ProcessResult:
    """The wall-clock time, memory and standard output of a finished process."""

    seconds: float
    gigabytes: float
    """The peak of the summed resident memory of the process and all its children."""
    output: str


def time_process(*command: object) -> ProcessResult:
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen([*map(str, command)], stdout=output)
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(
                    peak_bytes,
                    sum(member.memory_info().rss for member in [root, *root.children(recursive=True)]),
                )
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise RuntimeError(f"{command} exited with status {process.returncode}")
        output.seek(0)
        return ProcessResult(seconds, peak_bytes / 1e9, output.read())


def time_command(workspace: Path, *arguments: object) -> ProcessResult:
    """Run the rlvisitor command `arguments` on `workspace` with `--json`, and time it."""
    return time_process(*COMMAND, *arguments, "--workspace", workspace, "--json")


def record_seaquest(workspace: Path, episodes: int) -> tuple[ProcessResult, int]:
    """Record `episodes` episodes of each Seaquest checkpoint. Return the timing and the step count."""
    result = time_command(workspace, "record", SEAQUEST_DIRECTORY, "--episodes", episodes)
    return result, sum(agent["steps"] for agent in json.loads(result.output)["agents"])


def get_recorded_workspace(size: str) -> Path:
    """Return a cached workspace, recording it on first use. "large" takes 5 to 10 minutes and 1.1 GB."""
    record_seaquest(CACHE_DIRECTORY / size, EPISODE_COUNTS[size])
    return CACHE_DIRECTORY / size


def print_result(name: str, result_text: str) -> None:
    print(f"  {name:<44}{result_text}", flush=True)
