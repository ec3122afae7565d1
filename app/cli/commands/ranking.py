"""The command that ranks run groups."""

from typing import Annotated

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.analysis.runs.behaviour.differences import STEP_KINDS, BehaviourComparison
from rlvisitor.app.cli import output
from rlvisitor.app.cli.agent_listing import format_table
from rlvisitor.app.cli.options import JsonOption, TrustOption, WorkspaceOption, open_workspace
from rlvisitor.app.workflows.runs.ranking.options import DEFAULT_METRIC
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking

cli = typer.Typer()


@cli.command("rank")
def run_rank(
    groups: Annotated[
        list[str] | None, typer.Argument(metavar="[GROUP]...", help="Groups that `runs` lists. Default: all.")
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Default: the one added last, and all others with the same groups."),
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="A metric that `metrics` lists.")
    ] = DEFAULT_METRIC,
    step: Annotated[
        int | None, typer.Option(help="Score each run at or before this training step. Default: its end.")
    ] = None,
    condition: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A condition that `agents` lists. Default: the most common."),
    ] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="The metric is a cost.")] = False,
    score_range: Annotated[
        list[str] | None,
        typer.Option(metavar="ENV=LOW,HIGH", help="The scores to normalise to 0 and 1. Repeat for each."),
    ] = None,
    behaviour: Annotated[bool, typer.Option(help="Compare the behaviour of the two best groups.")] = True,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say which group of runs is better across seeds, and how their behaviour differs."""
    with open_workspace(workspace_root, trust) as workspace:
        ranking = workspace.rank(
            groups or (),
            env,
            metric=metric,
            step=step,
            condition=condition,
            lower_is_better=lower_is_better,
            score_ranges=dict(map(_parse_score_range, score_range or ())),
            behaviour=behaviour,
        )
    output.print_result(ranking.model_dump(mode="json"), _format_ranking(ranking), as_json)


def _parse_score_range(text: str) -> tuple[str, tuple[float, float]]:
    env, _, bounds = text.rpartition("=")
    error = VisitorError(f"--score-range must be ENV=LOW,HIGH, such as CartPole-v1=0,500, got {text!r}.")
    if not env:
        raise error
    try:
        low, high = map(float, bounds.split(","))
    except ValueError:
        raise error from None
    return env, (low, high)


def _format_ranking(ranking: Ranking) -> str:
    leader = ranking.groups[0].name
    pair_cells = {
        pair.second: [
            pair.probability_of_improvement.to_text(format_percent),
            f"{pair.p_value:.2g}",
            "yes" if pair.is_established else "no",
        ]
        for pair in ranking.pairs
        if pair.first == leader
    }
    rows = [["Group", "Runs", f"IQM {ranking.score_title} (95%)", "P(first is better)", "p", "Established"]]
    rows += [
        [group.name, f"{sum(group.run_counts):,}", group.iqm.to_text(), *pair_cells.get(group.name, [""] * 3)]
        for group in ranking.groups
    ]
    sections = [
        ranking.sentence,
        format_table(rows if pair_cells else [row[:3] for row in rows]),
        "\n".join([ranking.method, *(f"Note: {note}" for note in ranking.notes)]),
    ]
    return "\n\n".join(
        sections
        + (_format_behaviour(ranking.behaviour, ranking.environments[0]) if ranking.behaviour else [])
    )


def _format_behaviour(behaviour: BehaviourComparison, env_title: str) -> list[str]:
    rows = [
        [f"Behaviour in {env_title}", behaviour.first, behaviour.second, "Of", "Adjusted p"],
        ["episode length", *map(format_number, behaviour.mean_lengths), "", ""],
        *(
            [
                difference.title,
                format_percent(difference.first.rate),
                format_percent(difference.second.rate),
                f"steps t < {behaviour.horizon}" if difference.kind in STEP_KINDS else "episodes",
                f"{difference.adjusted_p_value:.2g}",
            ]
            for difference in behaviour.differences
        ),
    ]
    lines = [
        *(f"Note: {note}" for note in behaviour.notes),
        "--json gives each row's query for `rlvisitor query`.",
    ]
    return [behaviour.sentence, format_table(rows), "\n".join(lines)]
