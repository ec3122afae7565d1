"""The command that runs a stress test."""

from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_percent
from rlvisitor.analysis.diagnosis.stress_curve import StressCurve
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.cli.agent_listing import format_table
from rlvisitor.app.cli.options import (
    AgentArgument,
    JsonOption,
    SchedulerOption,
    TimeoutOption,
    TrustOption,
    WorkersOption,
    WorkspaceOption,
    build_agent_option,
    open_workspace,
)
from rlvisitor.app.cli.output import print_result
from rlvisitor.app.workflows.stress.options import DEFAULT_TIMEOUT_SECONDS

cli = typer.Typer()


@cli.command("stress-test")
def run_stress_test(
    agent: AgentArgument,
    perturbation: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=V1,V2,…",
            help=f"{', '.join(PERTURBATIONS)}, env.NAME or module.Wrapper. Default: the built-ins that fit.",
        ),
    ] = None,
    env_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An argument of the environment, at every strength."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Seeds per strength. Default: 20, or as many as start within 60 s.")
    ] = None,
    other: Annotated[str | None, build_agent_option("A second checkpoint to test alike.")] = None,
    greedy: Annotated[bool | None, typer.Option("--greedy/--sample", help="Default: as `record`.")] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_SECONDS,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure success and return under perturbations of increasing strength, and find the breaking points."""
    with open_workspace(workspace_root, trust) as workspace:
        report = workspace.stress_test(
            agent,
            perturbation,
            other=other,
            env_args=", ".join(env_arg or ()),
            episodes=episodes,
            greedy=greedy,
            timeout=timeout,
            workers=workers,
            scheduler=scheduler,
        )
    notes = [
        "Ranges in parentheses are 95% confidence intervals. * marks a significant drop from the reference.",
        *(f"Not tested: {name}, because {reason}." for name, reason in report.skipped.items()),
        *report.notes,
    ]
    blocks = [_format_curve(curve, shows_agent=other is not None) for curve in report.curves]
    print_result(report.model_dump(mode="json"), "\n\n".join([*blocks, "\n".join(notes)]), as_json)


def _format_curve(curve: StressCurve, shows_agent: bool) -> str:
    rows = [["  Strength", "Episodes", "Return", "Success"]]
    for point in curve.ordered_points:
        mean, rate = point.return_estimate, point.success_estimate
        rows.append(
            [
                f"  {point.strength_text}{' *' if point.dropped_metric else ''}",
                f"{point.episodes:,}",
                mean.model_copy(update={"more_episodes_needed": None}).to_text() if mean else "–",
                rate.to_text(format_percent) if rate else "–" if point.error else "unknown",
            ]
        )
    title = curve.perturbation + (f" ({curve.unit})" if curve.unit else "")
    errors = (f"  At {point.strength_text}: {point.error}" for point in curve.ordered_points if point.error)
    return "\n".join(
        [
            f"{title}, {curve.agent}" if shows_agent else title,
            f"  {curve.sentence}",
            format_table(rows),
            *errors,
        ]
    )
