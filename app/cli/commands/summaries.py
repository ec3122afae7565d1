"""Commands that summarise a policy."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.analysis.summaries.importance import MEASURES
from rlvisitor.app.cli import output
from rlvisitor.app.cli.id_prefixes import expand_agent_id
from rlvisitor.app.cli.options import (
    AgentArgument,
    ConditionOption,
    JsonOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.workspace import Workspace

cli = typer.Typer()


@cli.command("highlights")
def run_highlights(
    agent: AgentArgument,
    count: Annotated[int | None, typer.Option(help="Number of clips. Default: 5.")] = None,
    length: Annotated[int | None, typer.Option(help="Steps per clip. Default: 21.")] = None,
    diverse: Annotated[
        bool, typer.Option("--diverse", help="HIGHLIGHTS-DIV: skip states similar to a selected clip.")
    ] = False,
    measure: Annotated[str | None, typer.Option(help=f"Importance measure: {', '.join(MEASURES)}.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.mp4|FILE.gif", help="Also save the clips as one video.")
    ] = None,
    condition: ConditionOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the clips around an agent's most important states."""
    options = drop_unset_options(count=count, length=length, measure=measure, condition=condition)
    with open_workspace(workspace_root) as workspace:
        summary = workspace.highlights(agent, out, diverse=diverse, **options)
        lines = _describe_condition(workspace, agent, condition)
    importance_measure = MEASURES[summary.measure]
    lines.append(f"{importance_measure.label}. {importance_measure.description}")
    lines += [
        f"{format_number(clip.importance):>9}  {clip.episode} step {clip.t} ({clip.start} to {clip.end - 1})"
        for clip in summary.clips
    ]
    result = {
        "clips": [clip.model_dump() for clip in summary.clips],
        "measure": summary.measure,
        "condition": summary.condition,
    }
    output.print_result(result, "\n".join(lines), as_json)


@cli.command("rules")
def run_rules(
    agent: AgentArgument,
    condition: ConditionOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Describe an agent's policy as a few decision rules."""
    with open_workspace(workspace_root) as workspace:
        rules = workspace.rules(agent, condition=condition)
        lines = _describe_condition(workspace, agent, condition)
    lines += [
        f"{rule.text} ({format_percent(rule.share)} of steps; agreement {format_percent(rule.agreement)})"
        for rule in rules
    ]
    output.print_result({"rules": [rule.model_dump() for rule in rules]}, "\n".join(lines), as_json)


@cli.command("demonstrations")
def run_demonstrations(
    agent: Annotated[
        str | None, typer.Argument(callback=expand_agent_id, help="Default: the built-in rover.")
    ] = None,
    weights: Annotated[
        tuple[float, float, float] | None,
        typer.Option(help="The rover's reward weights for grass, mud and water."),
    ] = None,
    effect: Annotated[
        str | None, typer.Option(help="Learner model: exact, deterministic (default) or probabilistic.")
    ] = None,
    distance: Annotated[
        str | None, typer.Option(help="Trajectory distance: reward, euclidean (default) or strategy.")
    ] = None,
    tolerance: Annotated[float | None, typer.Option(help="Distance that the learner tolerates.")] = None,
    coverage: Annotated[bool, typer.Option(help="Demonstrate each strategy at least once.")] = True,
    count: Annotated[int | None, typer.Option(help="Maximum number of demonstrations. Default: 10.")] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Record the rover's demonstrations into the workspace.")
    ] = False,
    condition: ConditionOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Select the demonstrations that best reveal an agent's objective."""
    options = drop_unset_options(
        weights=weights,
        effect=effect,
        distance=distance,
        tolerance=tolerance,
        count=count,
        condition=condition,
    )
    with open_workspace(workspace_root, may_create=not agent) as workspace:
        selection = workspace.demonstrations(agent, record, coverage=coverage, **options)
    lines = [f"Belief in {selection.candidates[0]}, one of {len(selection.candidates)} objectives:"]
    lines += [
        f"  seed {demonstration.seed}, {demonstration.strategy}: {demonstration.belief:.0%} "
        f"(random baseline: {demonstration.by_chance:.0%})"
        for demonstration in selection.demonstrations
    ]
    result = {
        "candidates": selection.candidates,
        "caveat": selection.caveat,
        "demonstrations": [demonstration.model_dump() for demonstration in selection.demonstrations],
    }
    output.print_result(result, "\n".join(filter(None, [*lines, selection.caveat])), as_json)


def _describe_condition(workspace: Workspace, agent_id: str, condition_name: str | None) -> list[str]:
    """Return a line that names the condition in use, or no line if the agent has only one."""
    agent = workspace.store.load_catalog().get_agent(agent_id)
    return [f"Condition: {condition_name or agent.default_group.name}"] if len(agent.conditions) > 1 else []
