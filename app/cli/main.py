"""The `rlvisitor` command."""

import os
import stat
import sys
import warnings
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup

import rlvisitor
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.app.cli import output
from rlvisitor.app.cli.commands import (
    agents,
    attachment,
    checks,
    comparison,
    critical_step,
    diagnose,
    embeddings,
    explanations,
    export,
    feedback,
    labels,
    metrics,
    outcomes,
    query,
    ranking,
    recording,
    reward_terms,
    runs,
    stress,
    success,
    summaries,
    trajectory_import,
    trees,
)
from rlvisitor.app.cli.options import JsonOption, WorkspaceOption, drop_unset_options
from rlvisitor.app.runtime.interrupts import handle_stop_signals
from rlvisitor.app.runtime.process_pool import skip_gc_at_exit
from rlvisitor.app.settings import Settings

# The panels of --help, with their commands in display order.
HELP_PANELS = {
    "Start": "serve diagnose demo record import attach",
    "Runs and tests": "runs metrics rank check add-check delete-check",
    "Diagnose and compare": (
        "findings stress-test critical-step success compare diff disagreements what-if reward-terms report"
    ),
    "Explain a policy": "highlights rules explain counterfactual counterfactuals generator demonstrations",
    "Map and label": "embed maps layers fidelity similar decisions clusters query label labels",
    "Simulate, train and teach": "outcomes tree distil show-tree study teach correct feedback",
    "Manage and export": "agents episodes describe delete merge export figure clip",
}
HELP_PANEL_BY_COMMAND = {name: panel for panel, names in HELP_PANELS.items() for name in names.split()}


class _PanelGroup(TyperGroup):
    """A command group that sorts its commands into `HELP_PANELS`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.commands = {
            name: self.commands[name] for name in sorted(self.commands, key=[*HELP_PANEL_BY_COMMAND].index)
        }
        for name, command in self.commands.items():
            cast(TyperCommand, command).rich_help_panel = HELP_PANEL_BY_COMMAND[name]


cli = typer.Typer(
    cls=_PanelGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"rlvisitor {rlvisitor.__version__}")
        raise typer.Exit


@cli.callback()
def run_root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """See what a reinforcement-learning agent does, and why.

    Without a command, it starts the dashboard. Every command takes --workspace DIR and --json.
    """


@cli.command("serve")
def run_serve(
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8050, or the next free port.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser.")] = True,
    demo: Annotated[bool | None, typer.Option(help="Record the Seaquest demo into a new workspace.")] = None,
    domain: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:CLASS", help="A custom domain for Outcomes. Its code is run."),
    ] = None,
    environment: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:NAME", help="A custom environment that pages may run. Its code is run."),
    ] = None,
    folder: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A directory that pages may record and import from."),
    ] = None,
    hub: Annotated[bool | None, typer.Option(help="Allow pages to download hf: models.")] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="/PATH/", help="The URL prefix to serve under.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(help="The access token. Prefer RLVISITOR_TOKEN. Default: generated.")
    ] = None,
    read_only: Annotated[
        bool | None, typer.Option("--read-only", help="Reject edits and jobs from pages.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="A file of these and other settings.")
    ] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the dashboard."""
    from rlvisitor.app.server.runner import ServerAddress, run_server

    options = drop_unset_options(
        workspace=workspace_root,
        host=host,
        port=port,
        demo=demo,
        domains=domain,
        environments=environment,
        folders=folder,
        hub=hub,
        prefix=prefix,
        token=token,
        read_only=read_only,
        config=config,
    )
    settings = Settings(**options)

    def print_address(address: ServerAddress) -> None:
        # Other accounts can usually read a log file, such as nohup.out.
        is_log_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        url = address.url if is_log_file else address.sign_in_url
        message = f"rlvisitor is at {url} (workspace {settings.workspace}). Ctrl-C stops it."
        token_file = str(address.token_file) if address.token_file else None
        if token_file:
            message += f"\nIts token is in {token_file}"
        output.print_result({"url": address.sign_in_url, "token_file": token_file}, message, as_json)

    run_server(settings, print_address, browser)


for command_module in (
    agents,
    attachment,
    checks,
    comparison,
    critical_step,
    diagnose,
    embeddings,
    explanations,
    export,
    feedback,
    labels,
    metrics,
    outcomes,
    query,
    ranking,
    recording,
    reward_terms,
    runs,
    stress,
    success,
    summaries,
    trajectory_import,
    trees,
):
    cli.add_typer(command_module.cli)


def _move_command_first(arguments: list[str]) -> list[str]:
    """Move the command in front of any leading `--workspace DIR` and `--json`. The default is `serve`."""
    index = 0
    while index < len(arguments) and arguments[index].startswith(("--workspace", "--json")):
        index += 2 if arguments[index] == "--workspace" else 1
    command = arguments[index] if index < len(arguments) else "--"
    if command in HELP_PANEL_BY_COMMAND:
        return [command, *arguments[:index], *arguments[index + 1 :]]
    if command in ("-h", "--help", "--version"):
        return [command]
    if command.startswith("-"):
        return ["serve", *arguments]
    if Path(command).exists():
        raise VisitorError(
            f"{command} is not a command. Open a workspace with `rlvisitor --workspace {command}`, "
            f"or add a run with `rlvisitor record {command}`."
        )
    return [command]


def main() -> None:
    """Run the command in `sys.argv`. On failure, print the cause without a traceback and exit with 1."""
    warnings.formatwarning = lambda message, *_args, **_kwargs: f"Warning: {message}\n"
    # A cp1252 or ASCII pipe cannot encode every character. Standard error already escapes them.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        arguments = _move_command_first(sys.argv[1:])
        skip_gc_at_exit()
        with handle_stop_signals():
            cli(arguments, prog_name="rlvisitor")
    except Exception as error:
        output.print_message(f"Error: {format_error(error)}")
        sys.exit(1)
