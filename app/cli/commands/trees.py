"""Commands that train, distil, export and study decision trees."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.app.cli.options import (
    AgentArgument,
    JsonOption,
    TrustOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_result

cli = typer.Typer()

PaperSettingsOption = Annotated[
    bool, typer.Option("--faithful", help="Use the paper's algorithm and settings.")
]
NonUniformBinsOption = Annotated[
    bool, typer.Option("--uneven", help="Non-uniform bins, denser near the centre.")
]


@cli.command("tree")
def run_tree(
    env: Annotated[str, typer.Option(metavar="ID")],
    leaves: Annotated[int | None, typer.Option(help="Maximum leaves. Default: 16, or 32 for DTPO-c.")] = None,
    bins: Annotated[
        int | None,
        typer.Option(help="Discretise each continuous action dimension. Default: none, for DTPO-c."),
    ] = None,
    uneven: NonUniformBinsOption = False,
    faithful: PaperSettingsOption = False,
    rpo: Annotated[bool, typer.Option("--rpo", help="Train the neural baseline RPO instead.")] = False,
    steps: Annotated[
        int | None, typer.Option(help="Budget of environment steps, including evaluation.")
    ] = None,
    seed: int = 0,
    env_arg: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a decision-tree policy by DTPO. Ctrl-C stops early, and saves the best tree so far."""
    options = drop_unset_options(
        leaves=leaves, bins=bins, steps=steps, env_args=env_arg, method="rpo" if rpo else None
    )
    with open_workspace(workspace_root, trust, may_create=True) as workspace:
        result = workspace.tree(env, uneven=uneven, faithful=faithful, seed=seed, **options)
    print_result(
        {"steps": result.steps, "best_return": result.best_return, **result.model_dump()},
        f"{result.agent} reached {result.return_text}, in {result.steps:,} steps.",
        as_json,
    )


@cli.command("distil")
def run_distil(
    agent: AgentArgument,
    leaves: Annotated[int | None, typer.Option(help="Maximum leaves of the saved tree. Default: 16.")] = None,
    rounds: Annotated[int | None, typer.Option(help="DAgger rounds for each tree size. Default: 8.")] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Distil an agent into trees of several sizes by VIPER, and save one."""
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.distil(agent, **drop_unset_options(leaves=leaves, rounds=rounds))
    lines = [
        f"{student.leaves:>3} leaves: agreement {student.agreement:.1%}, "
        f"held-out mean return {format_number(student.mean_return)}"
        for student in result.students
    ]
    lines.append(
        f"The teacher's mean return is {format_number(result.teacher_return)}. Saved as {result.agent}"
    )
    print_result(result.model_dump(), "\n".join(lines), as_json)


@cli.command("show-tree")
def run_show_tree(
    agent: AgentArgument,
    output_path: Annotated[Path | None, typer.Option("--out", metavar="FILE.py|FILE.json")] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a tree as Python, or save it."""
    with open_workspace(workspace_root) as workspace:
        tree = workspace.show_tree(agent, output_path)
    print_result(tree.as_json(), tree.as_python().rstrip(), as_json)


@cli.command("study")
def run_study(
    name: Annotated[str, typer.Argument(help="bins, or race for the learning curves of DTPO-c and RPO.")],
    preset: Annotated[str, typer.Option(help="quick or full.")] = "quick",
    env: Annotated[str, typer.Option(metavar="ID")] = "Pendulum-v1",
    uneven: NonUniformBinsOption = False,
    faithful: PaperSettingsOption = False,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare trees by their number of bins, or DTPO-c with RPO."""
    with open_workspace(workspace_root, trust, may_create=True) as workspace:
        result = workspace.study(name, preset=preset, env=env, uneven=uneven, faithful=faithful)
    lines = []
    for run in result.runs:
        method = f"{run.method}, {run.bins} bins" if run.bins else run.method
        lines.append(f"{method}, seed {run.seed}: {format_number(run.final_return)}")
    print_result(result.model_dump(), "\n".join([*lines, result.sentence]), as_json)
