"""Commands that list, describe, merge and delete agents."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.app.cli import output
from rlvisitor.app.cli.options import AgentArgument, JsonOption, WorkspaceOption, open_workspace
from rlvisitor.app.workflows.deletion import delete_item, make_condition_item_id, plan_deletion

cli = typer.Typer()


@cli.command("merge")
def run_merge(
    other: Annotated[Path, typer.Argument(metavar="OTHER_WORKSPACE", help="The source. It is not modified.")],
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy another workspace's data into this one, skipping what is already here."""
    with open_workspace(workspace_root, may_create=True) as workspace:
        report = workspace.merge(other)
    for difference in report.differences:
        output.print_message(f"Note: {difference}")
    for reason in report.skipped:
        output.print_message(f"Warning: skipped: {reason}")
    output.print_result(vars(report), report.summary, as_json)


@cli.command("agents")
def run_agents(workspace_root: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the agents, in training order within a run."""
    with open_workspace(workspace_root) as workspace:
        agents = workspace.agents()
    output.print_agents(agents, as_json)


@cli.command("episodes")
def run_episodes(
    agent: AgentArgument, workspace_root: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """List an agent's episodes, with their conditions and outcomes."""
    with open_workspace(workspace_root) as workspace:
        entry = workspace.store.load_catalog().get_agent(agent)
    output.print_episodes(entry, as_json)


@cli.command("describe")
def run_describe(
    agent: AgentArgument,
    description: str | None = None,
    tag: Annotated[list[str] | None, typer.Option(help="Repeatable. Replaces the existing tags.")] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set an agent's description or tags."""
    with open_workspace(workspace_root) as workspace:
        workspace.describe(agent, description, tag)
    output.print_agents([workspace.store.load_catalog().get_agent(agent)], as_json)


@cli.command("delete")
def run_delete(
    item: Annotated[
        str, typer.Argument(metavar="AGENT|EPISODE|MAP|SET|LESSON", help="The full id, not a prefix.")
    ],
    condition: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete only the agent's episodes in this condition.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the dependants without deleting anything.")
    ] = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete an agent with its episodes, an episode, a map, a rollout set or a feedback session.

    Lists the labels, notes, maps, feedback sessions and models that depend on the deleted item.
    """
    item_id = item if condition is None else make_condition_item_id(item, condition)
    title = item if condition is None else f"the condition {condition!r} of {item}"
    with open_workspace(workspace_root) as workspace:
        plan = plan_deletion(workspace.store, [item_id])
        if not dry_run:
            delete_item(workspace.store, item_id)
    lines = [
        f"Would delete {title}. {plan.summary}" if dry_run else f"Deleted {title}.",
        *(f"- {dependant.message}" for dependant in plan.dependants),
    ]
    result = {"deleted": None if dry_run else item_id, "dependants": [*map(asdict, plan.dependants)]}
    output.print_result(result, "\n".join(lines), as_json)
