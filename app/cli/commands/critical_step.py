"""The command that finds a failed episode's critical step."""

from typing import Annotated

import typer

from rlvisitor.app.cli import output
from rlvisitor.app.cli.commands.comparison import VideoOutputOption
from rlvisitor.app.cli.options import (
    EpisodeArgument,
    JsonOption,
    TrustOption,
    WorkspaceOption,
    open_workspace,
)

cli = typer.Typer()


@cli.command("critical-step")
def run_critical_step(
    episode: EpisodeArgument,
    life: Annotated[
        int | None,
        typer.Option(help="The lost life to analyse, from 1. Default: the outcome, else the last lost life."),
    ] = None,
    hold: Annotated[
        int | None,
        typer.Option(help="Steps to force an action for. Default: 10, 3 and 1; 5 in a long episode."),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            help="Steps after the failure within which a branch must not fail. "
            "Default: 100 in a survival task and for a life, else 1,000."
        ),
    ] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Test every step after the critical one.")
    ] = False,
    out: VideoOutputOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the last step at which another action would have avoided an episode's failure."""
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.critical_step(
            episode, out, life=life, hold=hold, horizon=horizon, exhaustive=exhaustive
        )
    if out and result.t is None:
        output.print_message(f"Note: {out} was not written, because there is no rescued branch.")
    text = f"{result.sentence}\nReproduce it with: {result.command}" if result.command else result.sentence
    output.print_result(
        {**result.model_dump(), "sentence": result.sentence, "command": result.command}, text, as_json
    )
