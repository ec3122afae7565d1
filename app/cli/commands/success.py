"""The command that shows and defines success."""

from typing import Annotated

import typer

from rlvisitor.app.cli import output
from rlvisitor.app.cli.options import EnvOption, JsonOption, WorkspaceOption, open_workspace

cli = typer.Typer()


@cli.command("success")
def run_success(
    expression: Annotated[
        str | None, typer.Argument(help="A query. An episode succeeds if it selects any of its steps.")
    ] = None,
    env: EnvOption = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the definition.")] = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show an environment's success rates and their source, or define success by a query."""
    with open_workspace(workspace_root) as workspace:
        environment = workspace.success(expression, env, clear=clear)
    definition = environment.success_definition
    if not as_json:
        status = "has no success definition." if definition is None else f"defines success as: {definition}"
        output.print_result({}, f"{environment.title} {status}\n", as_json=False)
    output.print_agents(
        list(environment.agents), as_json, explain_unknown=True, env=environment.title, definition=definition
    )
