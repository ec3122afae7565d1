"""Commands that label steps."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.app.cli.options import (
    EnvOption,
    EpisodeArgument,
    JsonOption,
    StepArgument,
    WorkspaceOption,
    open_workspace,
)
from rlvisitor.app.cli.output import print_labels, print_message

cli = typer.Typer()


@cli.command("label")
def run_label(
    name: Annotated[str, typer.Argument(help="If the label exists, the steps are added to it.")],
    episode: EpisodeArgument,
    start: StepArgument,
    end: Annotated[int | None, typer.Argument(help="Exclusive. Default: START + 1.")] = None,
    note: Annotated[str, typer.Option(help="Shown with the label, and in the report.")] = "",
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label a range of steps of an episode."""
    with open_workspace(workspace_root) as workspace:
        workspace.labels.add(name, {episode: [(start, start + 1 if end is None else end)]}, note)
    print_labels(list(workspace.labels), as_json)


@cli.command("labels")
def run_labels(
    import_path: Annotated[Path | None, typer.Option("--import", metavar="FILE.json")] = None,
    rename: Annotated[tuple[str, str] | None, typer.Option(metavar="OLD NEW")] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="With --rename: if NEW exists, merge OLD into it.")
    ] = False,
    name_to_delete: Annotated[str | None, typer.Option("--delete", metavar="NAME")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the last change.")] = False,
    redo: Annotated[bool, typer.Option("--redo", help="Redo the change that was undone last.")] = False,
    export_path: Annotated[Path | None, typer.Option("--export", metavar="FILE.json")] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the labels, after applying any change that the options request."""
    if merge and not rename:
        raise typer.BadParameter("--merge requires --rename OLD NEW.")
    if undo and redo:
        raise typer.BadParameter("--undo and --redo are mutually exclusive.")
    with open_workspace(workspace_root) as workspace:
        if undo:
            print_message(f"Undone: {workspace.labels.undo()}.")
        if redo:
            print_message(f"Redone: {workspace.labels.redo()}.")
        if import_path:
            workspace.labels.load(import_path)
        if rename:
            workspace.labels.edit(*rename, merge=merge)
        if name_to_delete:
            workspace.labels.delete(name_to_delete)
        if export_path:
            workspace.labels.save(export_path)
    print_labels(list(workspace.labels), as_json)


@cli.command("clusters")
def run_clusters(
    method: Annotated[str, typer.Option(help="st-dbscan or hdbscan.")] = "st-dbscan",
    env: EnvOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose clusters of the latest map. With --json, the output can be imported as labels."""
    with open_workspace(workspace_root) as workspace:
        clusters = workspace.clusters(method, env)
    print_labels(clusters, as_json)
