"""The command that runs a diagnosis."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult
from rlvisitor.app.cli import load_options
from rlvisitor.app.cli.finding_listing import format_diagnosis
from rlvisitor.app.cli.id_prefixes import resolve_agent_prefix
from rlvisitor.app.cli.options import (
    JsonOption,
    SchedulerOption,
    TimeoutOption,
    TrustOption,
    WorkersOption,
    WorkspaceOption,
    open_workspace,
)
from rlvisitor.app.cli.output import print_notices, print_result
from rlvisitor.app.workflows.diagnose.options import DEFAULT_SECONDS, DEFAULT_TIMEOUT_SECONDS
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS

cli = typer.Typer()


@cli.command("diagnose")
def run_diagnose(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH|AGENT",
            help="An SB3 zip, a policy file, one run's directory, hf:OWNER/NAME, or a stored agent's id.",
        ),
    ],
    seconds: Annotated[float, typer.Option(help="The time budget.")] = DEFAULT_SECONDS,
    experiment: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"{', '.join(EXPERIMENTS)}. Default: all.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="List everything that was tested.")] = False,
    greedy: Annotated[
        bool | None, typer.Option("--greedy/--sample", help="Default: the agent's default condition.")
    ] = None,
    env: load_options.EnvIdOption = None,
    name: load_options.RunNameOption = None,
    frame_stack: load_options.FrameStackOption = None,
    statistics: load_options.StatisticsOption = None,
    env_arg: load_options.EnvArgOption = None,
    wrapper: load_options.WrapperOption = None,
    custom_object: load_options.CustomObjectOption = None,
    logs: load_options.LogsOption = None,
    activation: load_options.ActivationOption = None,
    action_scaling: load_options.ActionScalingOption = None,
    pixel_max: load_options.PixelMaxOption = None,
    outputs: load_options.OutputsOption = None,
    discount: load_options.DiscountOption = None,
    module: load_options.ModuleOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_SECONDS,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Experiment on a run for about a minute, and name what is wrong, why, and since which checkpoint."""
    announced_names: set[str] = set()

    def announce_result(result: ExperimentResult) -> None:
        if result.status != "running" and result.name not in announced_names:
            announced_names.add(result.name)
            # Not `print_message`: the progress bar moves only what is written to `sys.stderr` above itself.
            sys.stderr.write(f"{result.title}: {result.sentence}\n")

    with print_notices(), open_workspace(workspace_root, trust, may_create=True) as workspace:
        report = workspace.diagnose(
            source if Path(source).exists() else resolve_agent_prefix(workspace.store, source),
            env,
            seconds=seconds,
            experiments=experiment or (),
            greedy=greedy,
            timeout=timeout,
            workers=workers,
            scheduler=scheduler,
            name=name,
            frame_stack=frame_stack,
            statistics=statistics,
            env_args=", ".join(env_arg or ()),
            wrappers=wrapper,
            custom_objects=", ".join(custom_object or ()),
            logs=logs,
            activation=activation,
            action_scaling=action_scaling,
            pixel_max=pixel_max,
            module=module,
            outputs=outputs or (),
            discount=discount,
            on_result=announce_result if sys.stderr.isatty() else None,
        )
        titles = {agent.id: agent.title for agent in workspace.agents()}
    print_result(report.model_dump(mode="json"), format_diagnosis(report, titles, details), as_json)
