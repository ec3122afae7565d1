"""Commands that export step tables, figures and clips."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.cli import output
from rlvisitor.app.cli.options import (
    EpisodeArgument,
    JsonOption,
    TrustOption,
    WorkspaceOption,
    open_workspace,
)

cli = typer.Typer()


@cli.command("export")
def run_export(
    out: Annotated[Path, typer.Argument(metavar="OUT.parquet|OUT.csv")],
    env: Annotated[str | None, typer.Option(metavar="ID", help="Default: every environment.")] = None,
    link: Annotated[
        str | None, typer.Option(metavar="URL", help="Export only the steps that this Explore link selects.")
    ] = None,
    query: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="Export only the steps that this query selects.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the step table, with coordinates on the latest map."""
    with open_workspace(workspace_root, trust) as workspace:
        step_count = workspace.export(out, env, link, query)
    output.print_result(
        {"steps": step_count, "path": str(out)},
        f"Wrote {format_count(step_count, 'step')} to {out}.",
        as_json,
    )


@cli.command("figure")
def run_figure(
    name: Annotated[str, typer.Argument(metavar="map|reward|step")],
    out: Annotated[Path, typer.Argument(metavar="OUT.png|svg|pdf|html")],
    link: Annotated[
        str, typer.Option(metavar="URL", help="An Explore link, or a query string such as colour=value.")
    ] = "",
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a figure of the Explore page."""
    with open_workspace(workspace_root, trust) as workspace:
        workspace.figure(name, out, link)
    output.print_result({"path": str(out)}, f"Wrote {out}.", as_json)


@cli.command("clip")
def run_clip(
    episode: EpisodeArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT.gif|OUT.mp4")],
    start: int = 0,
    end: Annotated[int | None, typer.Option(help="Exclusive. Default: the episode's end.")] = None,
    rate: Annotated[float, typer.Option(help="Frames per second.")] = 30,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a step range of an episode as a video."""
    with open_workspace(workspace_root) as workspace:
        frame_count = workspace.clip(episode, out, start, end, rate)
    output.print_result(
        {"frames": frame_count, "path": str(out)},
        f"Wrote {format_count(frame_count, 'frame')} to {out}.",
        as_json,
    )
