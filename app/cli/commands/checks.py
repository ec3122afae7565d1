"""The commands that run, add and delete behaviour tests."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.checks.check_file import format_check
from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.checks.verdict import CheckReport
from rlvisitor.analysis.core.errors import format_error
from rlvisitor.app.cli import load_options
from rlvisitor.app.cli.options import (
    ConditionOption,
    EnvOption,
    JsonOption,
    SchedulerOption,
    TimeoutOption,
    TrustOption,
    WorkersOption,
    WorkspaceOption,
    build_agent_option,
    open_workspace,
)
from rlvisitor.app.cli.output import print_message, print_notices, print_result
from rlvisitor.app.workflows.checks.junit_file import DEFAULT_DASHBOARD_URL
from rlvisitor.app.workflows.stress.options import DEFAULT_TIMEOUT_SECONDS

ERROR_EXIT_STATUS = 2
STATUS_LABELS = {"passed": "PASS", "failed": "FAIL", "unknown": "UNKNOWN"}

cli = typer.Typer()


@cli.command("check")
def run_check(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE.toml]", help="Default: the workspace's checks.toml.")
    ] = None,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Runs to add and check. Default: the workspace's runs."),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option("--junit", "--junit-xml", metavar="FILE.xml", help="Write JUnit XML.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run this check. Repeat for several.")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Seeds of each check for which the file sets none.")
    ] = None,
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="The environment of PATH, or the one to check.")
    ] = None,
    url: Annotated[str, typer.Option(help="The dashboard's address, for links.")] = DEFAULT_DASHBOARD_URL,
    frame_stack: load_options.FrameStackOption = None,
    statistics: load_options.StatisticsOption = None,
    env_arg: load_options.EnvArgOption = None,
    wrapper: load_options.WrapperOption = None,
    custom_object: load_options.CustomObjectOption = None,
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
    """Test agents against a file of thresholds. Exits 0 if all hold, 1 if one fails, 2 if it cannot tell."""
    try:
        with print_notices(), open_workspace(workspace_root, trust, may_create=True) as workspace:
            report = workspace.check(
                file,
                paths or (),
                names=only or (),
                env=env,
                episodes=episodes,
                junit=junit,
                url=url,
                timeout=timeout,
                workers=workers,
                scheduler=scheduler,
                frame_stack=frame_stack,
                statistics=statistics,
                env_args=", ".join(env_arg or ()),
                wrappers=wrapper,
                custom_objects=", ".join(custom_object or ()),
                activation=activation,
                action_scaling=action_scaling,
                pixel_max=pixel_max,
                module=module,
                outputs=outputs or (),
                discount=discount,
            )
        print_result(report.model_dump(mode="json"), _format_report(report, url), as_json)
    except Exception as error:
        # Status 1 means only that a check failed.
        print_message(f"Error: {format_error(error)}")
        raise typer.Exit(ERROR_EXIT_STATUS) from error
    raise typer.Exit(report.exit_status)


@cli.command("add-check")
def run_add_check(
    finding: Annotated[str | None, typer.Option(metavar="KIND", help="A kind that `findings` lists.")] = None,
    query: Annotated[
        str | None, typer.Option(metavar="NAME|EXPRESSION", help="A saved query, or an expression.")
    ] = None,
    agent: Annotated[str | None, build_agent_option("Whose finding. Default: the most severe one.")] = None,
    condition: ConditionOption = None,
    env: EnvOption = None,
    name: Annotated[str | None, typer.Option(help="The check's name.")] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a finding or a query into a check, in the workspace's checks.toml."""
    with open_workspace(workspace_root) as workspace:
        check = workspace.add_check(
            finding, query=query, agent=agent, env=env, condition=condition, name=name
        )
    _print_check(check, as_json)


@cli.command("delete-check")
def run_delete_check(
    name: Annotated[str, typer.Argument(help="The check's name.")],
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a check from the workspace's checks.toml, and print it."""
    with open_workspace(workspace_root) as workspace:
        check = workspace.delete_check(name)
    _print_check(check, as_json)


def _print_check(check: CheckSpec, as_json: bool) -> None:
    print_result(
        {"check": check.model_dump(mode="json", exclude_none=True)}, format_check(check).rstrip(), as_json
    )


def _format_report(report: CheckReport, url: str) -> str:
    width = max(len(STATUS_LABELS[verdict.status]) for verdict in report.checks)
    lines = []
    for verdict in report.checks:
        lines.append(f"{STATUS_LABELS[verdict.status]:<{width}}  {verdict.name} ({verdict.agent_title})")
        lines += (f"{'':<{width}}  {line}" for line in (verdict.message, *verdict.format_violations(url)))
    return "\n".join([*lines, "", f"{report.summary}."])
