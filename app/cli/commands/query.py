"""The command that selects steps by a query."""

from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.app.cli import output
from rlvisitor.app.cli.options import EnvOption, JsonOption, TrustOption, WorkspaceOption, open_workspace
from rlvisitor.app.workflows.explore.step_query import AgentMatches, QueryResult

cli = typer.Typer()


# An expression such as "-obs_theta > 1" must not be parsed as short options, which include -h.
@cli.command("query", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def run_query(
    context: typer.Context,
    expression: Annotated[
        str,
        typer.Argument(help="Python syntax over the columns of `export`, such as 'reward < 0 and t > 10'."),
    ],
    env: EnvOption = None,
    save: Annotated[
        str | None, typer.Option(metavar="NAME", help="Save it as a label that also covers later episodes.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="With --save: replace that label's query.")
    ] = False,
    condition: Annotated[
        str | None, typer.Option(metavar="NAME", help="A condition that `agents` lists. Default: all.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count the steps at which an expression is true, for each agent."""
    if expression == "-h":
        typer.echo(context.get_help())
        return
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.query(expression, env, save, condition=condition, replace=replace)
    summary = {
        "env": result.environment.title,
        "step_count": result.step_count,
        "episode_count": result.episode_count,
        "agents": [_serialise_matches(matches) for matches in result.agents],
    }
    text = (
        f"Selected {format_count(result.step_count, 'step')} in "
        f"{format_count(result.episode_count, 'episode')} of {result.environment.title}."
    )
    output.print_result(summary, text, as_json)
    if not as_json:
        _print_frequencies(result)
    if save is not None:
        output.print_message(
            f"Saved as the label {save.strip()!r}, which also covers episodes recorded later."
        )


def _serialise_matches(matches: AgentMatches) -> dict[str, Any]:
    return {
        "agent": matches.agent.id,
        "step_count": matches.step_count,
        "fraction": matches.fraction,
        "conditions": [
            {
                "name": frequency.condition.name,
                "step_count": frequency.step_count,
                "fraction": frequency.step_fraction,
                "episode_count": frequency.episode_count,
                "episode_fraction": frequency.episode_fraction,
            }
            for frequency in matches.conditions
        ],
    }


def _print_frequencies(result: QueryResult) -> None:
    """Print a row for each agent and condition. The condition is omitted if the environment has only one."""
    titles = build_condition_titles(result.environment.conditions)
    has_conditions = len(titles) > 1
    rows = (
        [
            frequency.agent.id,
            *([titles[frequency.condition.name]] if has_conditions else []),
            f"{frequency.step_count:,} of {frequency.total_step_count:,}",
            f"{100 * frequency.step_fraction:.3g}%",
            f"{frequency.episode_count:,} of {frequency.total_episode_count:,}",
        ]
        for matches in result.agents
        for frequency in matches.conditions
    )
    output.print_table(
        ["Agent", *(["Condition"] if has_conditions else []), "Steps", "Fraction", "Episodes"], rows
    )
