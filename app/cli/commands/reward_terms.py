"""The command that splits returns into the reward terms that an environment logs."""

from collections.abc import Mapping
from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.reward_terms import NO_TERMS_MESSAGE
from rlvisitor.app.cli.id_prefixes import expand_agent_id
from rlvisitor.app.cli.options import ConditionOption, EnvOption, JsonOption, WorkspaceOption, open_workspace
from rlvisitor.app.cli.output import print_result, print_table

cli = typer.Typer()


@cli.command("reward-terms")
def run_reward_terms(
    agent: Annotated[
        str | None,
        typer.Argument(
            callback=expand_agent_id, help="Also list this agent's episodes. Default: all agents."
        ),
    ] = None,
    env: EnvOption = None,
    condition: ConditionOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Split returns into the reward terms in `info` and a remainder."""
    with open_workspace(workspace_root) as workspace:
        totals = workspace.reward_terms(agent, env=env, condition=condition)
    if as_json or not totals.checkpoints:
        print_result(totals.model_dump(), NO_TERMS_MESSAGE, as_json)
        return
    names = totals.term_names

    def format_row(
        item_id: str, total_reward: float | None, terms: Mapping[str, float], remainder: float | None
    ) -> list[str]:
        return [item_id, *map(format_number, (total_reward, *(terms.get(name) for name in names), remainder))]

    rows = [
        format_row(item.agent, item.mean_return, item.terms, item.remainder) for item in totals.checkpoints
    ]
    if agent:
        episodes = totals.checkpoints[0].episodes
        rows += [format_row(item.episode, item.total_reward, item.terms, item.remainder) for item in episodes]
    print_table(["Agent or episode" if agent else "Agent", "Return", *names, "Remainder"], rows)
    lines = ["An agent's row is the mean of its episodes' sums.", *totals.notes]
    if len(totals.conditions) > 1:
        lines.append(f"Condition: {totals.condition}.")
    print_result({}, "\n".join(lines), as_json=False)
