"""Every feature on untuned inputs: seconds as a command, in Python and on its page."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import get_recorded_workspace, time_command
from benchmarks.survey.features import build_features, clear_cached_results
from benchmarks.survey.inputs import INPUTS, Input
from benchmarks.survey.pages import PageLoadTimer
from rlvisitor import VisitorError, Workspace
from tests.support.browser import launch_chromium, serve_dashboard

LARGE_INPUT = "1,000,000 steps"
# These take minutes of forward passes. The diagnosis benchmark compares them with the passes alone.
SKIPPED_FOR_LARGE_INPUT = ("diff", "disagreements")
PEAK_MEMORY_ROW = "peak GB"

TimingsByFeature = dict[str, list[float]]


def run_benchmark(temp_directory: Path) -> None:
    """Print the table. The environment variable `INPUTS`, such as "Taxi;200 agents", selects inputs."""
    names = os.environ["INPUTS"].split(";") if "INPUTS" in os.environ else [*INPUTS, LARGE_INPUT]
    columns = {}
    for index, name in enumerate(names):
        (directory := temp_directory / str(index)).mkdir()
        columns[name] = _measure_input(name, directory)
        print(f"  {name} is done.", file=sys.stderr)
    print(f"| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for feature in dict.fromkeys(key for column in columns.values() for key in column):
        cells = (" / ".join(map(_format_number, column.get(feature, ()))) for column in columns.values())
        print(f"| {feature} | {' | '.join(cells)} |")


def _measure_input(name: str, temp_directory: Path) -> TimingsByFeature:
    """Time every feature on the input `name`. Features that reject the input are omitted."""
    directory = get_recorded_workspace("large") if name == LARGE_INPUT else temp_directory / "workspace"
    timings = {} if name == LARGE_INPUT else _measure_add_and_embed(INPUTS[name], directory, temp_directory)
    if not Workspace(directory).maps():
        Workspace(directory).embed()
    clear_cached_results(directory, retained=("maps",))
    timings["reading the steps, once"] = [_time_call(Workspace(directory).steps)]
    features, peak_gigabytes = build_features(Workspace(directory), temp_directory), 0.0
    for key, feature in features.items():
        if name == LARGE_INPUT and key in SKIPPED_FOR_LARGE_INPUT:
            continue
        clear_cached_results(directory)
        try:
            python_seconds = _time_call(partial(feature.call, Workspace(directory)))
        except VisitorError:
            continue
        clear_cached_results(directory)
        command = time_command(directory, *feature.arguments)
        timings[key], peak_gigabytes = (
            [command.seconds, python_seconds],
            max(peak_gigabytes, command.gigabytes),
        )
    clear_cached_results(directory)
    with serve_dashboard(directory) as url, launch_chromium() as browser:
        page_timer = PageLoadTimer(browser, url)
        for key, feature in features.items():
            if feature.page and key in timings:
                timings[key].append(page_timer.measure(feature.page))
    shutil.rmtree(directory / "labels")
    return timings | {PEAK_MEMORY_ROW: [peak_gigabytes]}


def _measure_add_and_embed(source: Input, directory: Path, temp_directory: Path) -> TimingsByFeature:
    (input_directory := temp_directory / "files").mkdir()
    path, python_workspace = source.write(input_directory), Workspace(temp_directory / "twin")
    flags = [
        "--sample" if key == "greedy" else f"--{key.replace('_', '-')}={value}"
        for key, value in source.options.items()
    ]
    add_agents = python_workspace.record if source.command == "record" else python_workspace.import_
    return {
        "record or import": [
            time_command(directory, source.command, path, *flags).seconds,
            _time_call(partial(add_agents, path, **source.options)),
        ],
        "embed": [time_command(directory, "embed").seconds, _time_call(python_workspace.embed)],
    }


def _time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.1f}"
