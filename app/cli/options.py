"""Arguments, options and helpers that the commands share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.errors import DamageWarning
from rlvisitor.app.cli import output
from rlvisitor.app.cli.id_prefixes import expand_agent_id, expand_episode_id
from rlvisitor.app.workspace import Workspace

WorkspaceOption = Annotated[
    Path | None,
    # Eager, since the callbacks that expand id prefixes read it.
    typer.Option(
        "--workspace",
        metavar="DIR",
        is_eager=True,
        help="Default: RLVISITOR_WORKSPACE, else the user data directory.",
    ),
]
AgentArgument = Annotated[
    str,
    typer.Argument(callback=expand_agent_id, help="An agent id, or a unique prefix. `agents` lists them."),
]
EpisodeArgument = Annotated[
    str,
    typer.Argument(
        callback=expand_episode_id, help="An episode id, or AGENT_s0 for seed 0. `episodes` lists them."
    ),
]
StepArgument = Annotated[int, typer.Argument(help="The step index, from 0.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
TimeoutOption = Annotated[
    float, typer.Option(help="Seconds without a step after which a simulator counts as hung.")
]
WorkersOption = Annotated[int | None, typer.Option(help="Default: the CPU count, up to 8.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler.")]
TrustOption = Annotated[
    bool, typer.Option("--trust", help="Run the custom classes, wrappers and environments that files name.")
]
EnvOption = Annotated[str | None, typer.Option(metavar="ID", help="Default: the environment added last.")]
ConditionOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A condition that `agents` lists. Default: the default condition."),
]
EpisodesOption = Annotated[int | None, typer.Option(help="Episodes per checkpoint.")]
SeedOption = Annotated[
    int | None, typer.Option(help="The first episode's seed, incremented for each episode. Default: 0.")
]
MaxStepsOption = Annotated[
    int | None, typer.Option(help="Default: the environment's time limit, else 27,000.")
]


@contextmanager
def open_workspace(
    directory: Path | None, trust: bool = False, may_create: bool = False
) -> Iterator[Workspace]:
    """Open a workspace with a progress bar, and print its load errors afterwards.

    Args:
        directory: The workspace root, or None for the `workspace` setting.
        trust: Whether code that files name may be run.
        may_create: Whether the command adds data. Otherwise, a missing workspace is reported.
    """
    # Corrupt files are reported once, after the command.
    warnings.simplefilter("ignore", DamageWarning)
    with output.show_progress() as progress:
        workspace = Workspace(directory, progress=progress, trust=trust)
        try:
            yield workspace
        finally:
            # A mistyped or forgotten --workspace would otherwise look like an empty workspace.
            if not (may_create or workspace.store.exists):
                output.print_message(
                    f"Note: there is no workspace at {workspace.store.root}. --workspace names another."
                )
    for load_error in workspace.store.load_catalog().load_errors:
        output.print_message(f"Warning: {load_error}")


def build_agent_option(help_text: str) -> Any:
    """Build a Typer option that takes an agent id or an id prefix."""
    return typer.Option(metavar="AGENT", callback=expand_agent_id, help=help_text)


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}
