"""The run of one case: its build, its verification and the command."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks.causes.case import Case
from benchmarks.causes.ground_truth.base import GroundTruth, VerificationError, verify_healthy_run
from benchmarks.causes.run_directory import RunDirectory
from benchmarks.causes.scoring import CaseResult
from benchmarks.causes.training import build_run, compute_cache_key
from benchmarks.harness import CACHE_DIRECTORY
from tests.support.browser import COMMAND

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
RESULT_DIRECTORY = CACHE_DIRECTORY / "causes" / "results"
WORKSPACE_DIRECTORY = CACHE_DIRECTORY / "causes" / "workspaces"
# Added to the time budget of a diagnosis.
COMMAND_TIMEOUT_SECONDS = 300


class CommandError(Exception):
    """An rlvisitor command failed or timed out."""


def run_command(workspace: Path, *arguments: object, budget_seconds: float = 0) -> dict[str, Any]:
    """Run rlvisitor with the benchmark's environments importable, and return its JSON."""
    python_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY_DIRECTORY)]))
    try:
        process = subprocess.run(
            [*COMMAND, *map(str, arguments), "--workspace", str(workspace), "--json"],
            env={**os.environ, "PYTHONPATH": python_path},
            capture_output=True,
            text=True,
            timeout=budget_seconds + COMMAND_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{arguments[0]} timed out after {error.timeout:.0f} s") from error
    if process.returncode:
        message = " ".join((process.stderr + process.stdout).split())[-300:]
        raise CommandError(f"{arguments[0]} exited with status {process.returncode}: {message}")
    return json.loads(process.stdout)


def verify_case(case: Case) -> tuple[RunDirectory, GroundTruth]:
    """Build the run of `case` if need be, and raise a `VerificationError` unless it is as `case` states."""
    if isinstance(case.source, Path):
        return RunDirectory(case.source), GroundTruth("an existing run")
    run = build_run(case.source)
    return run, case.cause.verify_run(run) if case.cause else verify_healthy_run(run)


def get_input_key(case: Case, seconds: float | None) -> str:
    source = case.source if isinstance(case.source, Path) else compute_cache_key(case.source)
    return f"{source} {case.cause and (case.cause.kind, case.cause.names)} {seconds}"


def _record_failed_episode(workspace: Path, run: RunDirectory, truth: GroundTruth) -> str:
    """Record the episode of `truth`, and return its id."""
    arguments = "--seed", truth.seed, "--episodes", 1, "--no-frames", "--trust"
    checkpoint_file = run.get_checkpoint_file(run.steps[-1])
    [agent] = run_command(workspace, "record", checkpoint_file, *arguments)["agents"]
    [episode] = run_command(workspace, "episodes", agent["id"])["episodes"]
    if episode["length"] != truth.episode_length:
        raise CommandError(f"record played {episode['length']} steps, and SB3 played {truth.episode_length}")
    return episode["id"]


def run_case(case: Case, set_name: str, seconds: float | None) -> CaseResult:
    """Run `case` in a new workspace, which is kept. `seconds` is the budget, or None for the default."""
    kind, cause_names = (case.cause.kind, case.cause.names) if case.cause else (None, ())
    result = CaseResult(
        case.name, set_name, case.weight_origin, kind, cause_names, input_key=get_input_key(case, seconds)
    )
    try:
        run, truth = verify_case(case)
    except VerificationError as error:
        return replace(result, verification_error=str(error))
    result = replace(
        result, evidence=truth.evidence, onset_steps=truth.onset_steps, critical_step=truth.critical_step
    )
    shutil.rmtree(workspace := WORKSPACE_DIRECTORY / case.name, ignore_errors=True)
    try:
        if kind == "critical-step":
            arguments = ["critical-step", _record_failed_episode(workspace, run, truth)]
        else:
            arguments = ["diagnose", run.path, *(case.get_arguments(run) if case.get_arguments else ())]
            arguments += ["--seconds", seconds] if seconds else []
        arguments += [] if isinstance(case.source, Path) else ["--trust"]
        start_time = time.perf_counter()
        output = run_command(workspace, *arguments, budget_seconds=seconds or 0)
        result = replace(result, output=output, wall_seconds=time.perf_counter() - start_time)
        if truth.onset_steps:
            agents = run_command(workspace, "agents")["agents"]
            result = replace(result, step_by_agent={agent["id"]: agent["training_step"] for agent in agents})
    except CommandError as error:
        return replace(result, command_error=str(error))
    return result


def save_result(result: CaseResult) -> None:
    RESULT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    partial_file = RESULT_DIRECTORY / f"{result.name}.partial"
    partial_file.write_text(json.dumps(asdict(result), indent=1))
    partial_file.replace(partial_file.with_suffix(".json"))


def load_result(name: str) -> CaseResult | None:
    file = RESULT_DIRECTORY / f"{name}.json"
    return CaseResult(**json.loads(file.read_text())) if file.exists() else None
