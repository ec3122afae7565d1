"""The command that lists, renames and regroups training runs."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.runs import RunEntry, RunGroup
from rlvisitor.analysis.runs.grouping import format_hyperparameter, list_differing_keys
from rlvisitor.app.cli import output
from rlvisitor.app.cli.agent_listing import MAX_TABLE_WIDTH, format_table
from rlvisitor.app.cli.options import JsonOption, WorkspaceOption, open_workspace

MAX_CELL_LENGTH = 40

cli = typer.Typer()


@cli.command("runs")
def run_runs(
    env: Annotated[str | None, typer.Option(metavar="ID", help="Default: all environments.")] = None,
    rename_run: Annotated[
        tuple[str, str] | None, typer.Option(metavar="RUN NAME", help="Rename a run. No id changes.")
    ] = None,
    rename_group: Annotated[
        tuple[str, str] | None, typer.Option(metavar="GROUP NAME", help="Rename a group.")
    ] = None,
    move: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Move this run to the group of --to. Repeatable.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="GROUP", help="A new or an existing group.")] = None,
    reset_groups: Annotated[
        bool, typer.Option("--reset-groups", help="Restore the automatic groups and their names.")
    ] = False,
    reset_names: Annotated[
        bool, typer.Option("--reset-names", help="Restore the runs' default names.")
    ] = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the training runs by group, with the hyperparameters that differ."""
    if bool(move) != (to is not None):
        raise VisitorError("--move RUN and --to GROUP must be given together.")
    if sum(map(bool, (rename_run, rename_group, move, reset_groups or reset_names))) > 1:
        raise VisitorError("Give only one of --rename-run, --rename-group, --move and a reset.")
    with open_workspace(workspace_root) as workspace:
        if rename_run:
            workspace.rename_run(*rename_run, env)
        elif rename_group:
            workspace.rename_group(*rename_group, env)
        elif move:
            workspace.move_runs(move, to, env)
        elif reset_groups or reset_names:
            workspace.reset_runs(env, groups=reset_groups, names=reset_names)
        catalog = workspace.store.load_catalog()
        environments = [catalog.get_environment(env)] if env else catalog.environments
        groups_by_env = {environment.title: workspace.runs(environment.key) for environment in environments}
    result = {
        "groups": [
            _serialise_group(title, group) for title, groups in groups_by_env.items() for group in groups
        ],
        "runs": [
            _serialise_run(title, group, run)
            for title, groups in groups_by_env.items()
            for group in groups
            for run in group.runs
        ],
    }
    text = "\n\n".join(_format_environment(title, groups) for title, groups in groups_by_env.items())
    output.print_result(result, text or output.NO_AGENTS_MESSAGE, as_json)


def _serialise_group(env: str, group: RunGroup) -> dict[str, Any]:
    return {
        "name": group.name,
        "env": env,
        "hyperparameters": group.hyperparameters,
        "runs": [run.name for run in group.runs],
    }


def _serialise_run(env: str, group: RunGroup, run: RunEntry) -> dict[str, Any]:
    return {
        "id": run.id,
        "name": run.name,
        "env": env,
        "group": group.name,
        "seed": run.seed,
        "hyperparameters": run.hyperparameters,
        "agents": [agent.id for agent in run.agents],
    }


def _format_environment(title: str, groups: Sequence[RunGroup]) -> str:
    runs = [run for group in groups for run in group.runs]
    sections = [f"{title}: {format_count(len(runs), 'run')} in {format_count(len(groups), 'group')}"]
    if keys := list_differing_keys(runs):
        sections.append(_format_hyperparameters(groups, keys))
    rows = [
        [run.name, group.name, "–" if run.seed is None else str(run.seed), f"{len(run.agents):,}", last_step]
        for group in groups
        for run in group.runs
        for step in [run.agents[-1].spec.training_step]
        for last_step in ["–" if step is None else f"{step:,}"]
    ]
    sections.append(format_table([["Run", "Group", "Seed", "Checkpoints", "Last step"], *rows]))
    if unknown_count := sum(not run.has_known_hyperparameters for run in runs):
        sections.append(
            f"No hyperparameters are stored for {format_count(unknown_count, 'run')}. "
            "`rlvisitor record PATH` reads them from a run's files."
        )
    return "\n\n".join(sections)


def _format_hyperparameters(groups: Sequence[RunGroup], keys: Sequence[str]) -> str:
    """Format a row for each group, or a column for each if that table is too wide and would be narrower."""
    rows = [
        ["Group", *keys],
        *([group.name, *(_format_cell(group, key) for key in keys)] for group in groups),
    ]
    tables = [format_table(rows), format_table([*zip(*rows, strict=True)])]
    return min(tables, key=lambda table: max(MAX_TABLE_WIDTH, *map(len, table.splitlines())))


def _format_cell(group: RunGroup, key: str) -> str:
    if key not in group.hyperparameters:
        return "mixed" if any(key in run.hyperparameters for run in group.runs) else "–"
    text = " ".join(format_hyperparameter(group.hyperparameters[key]).split())
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[: MAX_CELL_LENGTH - 1]}…"
