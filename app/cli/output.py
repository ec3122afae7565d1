"""Terminal output: results go to standard output, and everything else to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from rlvisitor.analysis.core import progress
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.warning_capture import collect_warnings
from rlvisitor.app.cli.agent_listing import (
    format_agent_table,
    format_episode_table,
    format_table,
    serialise_agent,
    serialise_episodes,
)
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice

NO_AGENTS_MESSAGE = "No agents yet. Add some with `rlvisitor record PATH` or `rlvisitor demo`."


def print_message(message: str) -> None:
    """Print a note, warning or error to standard error."""
    Console(stderr=True, markup=False, highlight=False, soft_wrap=True).print(message)


@contextmanager
def show_progress() -> Iterator[progress.Progress]:
    """Show a progress bar and yield its callback. Meanwhile, redirect file descriptor 1 to standard error.

    The redirect keeps the output of simulators and workers out of the command's result.
    """
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Starting", total=1.0)
    sys.stdout.flush()
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with bar:
            yield lambda stage, fraction: bar.update(task, description=stage, completed=min(fraction, 0.999))
    finally:
        sys.stdout.flush()
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def print_result(result: dict[str, Any], text: str, as_json: bool) -> None:
    """Print `result` as JSON if `as_json`, else `text`."""
    sys.stdout.write((json.dumps(result) if as_json else text) + "\n")
    sys.stdout.flush()


def print_agents(
    agents: list[AgentEntry], as_json: bool, *, explain_unknown: bool = False, **json_fields: Any
) -> None:
    """Print the agents' warnings and a table of the agents, or a JSON object with `json_fields` added."""
    for agent in agents:
        for warning in agent.warnings:
            print_message(f"Warning: {agent.title}: {warning}")
    if as_json:
        print_result({"agents": [*map(serialise_agent, agents)], **json_fields}, "", as_json)
    else:
        print_result(
            {}, format_agent_table(agents, explain_unknown) if agents else NO_AGENTS_MESSAGE, as_json
        )


def print_episodes(agent: AgentEntry, as_json: bool) -> None:
    if as_json or not agent.episodes:
        print_result({"episodes": serialise_episodes(agent)}, "None.", as_json)
    else:
        print_result({}, format_episode_table(agent), as_json)


def print_labels(labels: list[Label], as_json: bool) -> None:
    lines = [
        f"{label.name}: {format_count(label.step_count, 'step')} "
        f"in {format_count(len(label.steps), 'episode')}"
        + "".join(f"\n  query: {expression}" for expression in label.query.values())
        for label in labels
    ]
    print_result({"labels": [label.model_dump() for label in labels]}, "\n".join(lines) or "None.", as_json)


def print_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    print_result({}, format_table([headings, *rows]), as_json=False)


@contextmanager
def print_notices() -> Iterator[None]:
    """Print the block's `RecordingNotice` warnings after it, when the progress bar has closed."""
    with collect_warnings(RecordingNotice) as notices:
        yield
    for notice in notices:
        print_message(f"Note: {notice}")
