"""The `import` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.warning_capture import collect_warnings
from rlvisitor.app.cli.options import (
    JsonOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_agents, print_message, print_result

cli = typer.Typer()


def _build_column_option(help_text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help_text)


@cli.command("import")
def run_import(
    path: Annotated[
        Path,
        typer.Argument(
            help="CSV, JSON Lines, Parquet, npz, HDF5, a dataset's directory, or a directory of files."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="Run name. Default: the file's name.")] = None,
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="Environment id. Agents of one environment share a map.")
    ] = None,
    episode: Annotated[str | None, _build_column_option("Episode id, or none.")] = None,
    step: Annotated[str | None, _build_column_option("Step index or time, or none.")] = None,
    state: Annotated[
        str | None, _build_column_option("State: comma-separated, or a prefix such as joint*.")
    ] = None,
    action: Annotated[str | None, _build_column_option("Action: as for --state, or none.")] = None,
    reward: Annotated[str | None, _build_column_option("Reward, or none.")] = None,
    done: Annotated[str | None, _build_column_option("Episode end flag, or none.")] = None,
    agent: Annotated[str | None, _build_column_option("Agent name, or none.")] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="Decimal mark, if the numbers are ambiguous.")
    ] = None,
    step_limit: Annotated[
        int | None,
        typer.Option(help="Ends episodes that no id or flag ends; 0 for none. Default: that of --env."),
    ] = None,
    time_axis: Annotated[
        int | None,
        typer.Option(metavar="0|1", help="0 for arrays of (step, environment), 1 for (episode, step)."),
    ] = None,
    cameras: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES", help="Cameras to keep as frames: comma-separated, or none. Default: all."
        ),
    ] = None,
    filter_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Import only the episodes of this robomimic mask.")
    ] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import recorded trajectories. Columns with conventional names need no option."""
    from rlvisitor.analysis.importers.summary import ImportNotice, split_warnings

    column_options = drop_unset_options(
        episode=episode, step=step, state=state, action=action, reward=reward, done=done, agent=agent
    )
    with (
        collect_warnings(ImportNotice) as notices,
        open_workspace(workspace_root, may_create=True) as workspace,
    ):
        existing_ids = {entry.id for entry in workspace.store.load_catalog().agents}
        imported_agents = workspace.import_(
            path,
            name=name,
            env=env,
            decimal=decimal,
            step_limit=step_limit,
            time_axis=time_axis,
            cameras=cameras or (),
            filter_key=filter_key,
            **column_options,
        )
    if not as_json:
        for pipeline in dict.fromkeys(entry.spec.pipeline for entry in imported_agents):
            print_result({}, "\n  ".join(split_warnings(pipeline)[0]), as_json=False)
    already_imported = [entry.id for entry in imported_agents if entry.id in existing_ids]
    print_agents(imported_agents, as_json, notices=notices, already_imported=already_imported)
    for notice in notices:
        print_message(f"Warning: {notice}")
