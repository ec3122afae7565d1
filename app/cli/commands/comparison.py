"""Commands that diagnose and compare agents."""

from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.success.outcome import SOURCE_DESCRIPTIONS
from rlvisitor.analysis.diagnosis.return_statistics import format_returns
from rlvisitor.app.cli import output
from rlvisitor.app.cli.finding_listing import format_finding
from rlvisitor.app.cli.id_prefixes import expand_agent_ids
from rlvisitor.app.cli.options import (
    AgentArgument,
    ConditionOption,
    EnvOption,
    EpisodeArgument,
    JsonOption,
    StepArgument,
    TrustOption,
    WorkspaceOption,
    build_agent_option,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.workflows.comparison.returns import AgentScore

cli = typer.Typer()

OptionalEnvOption = Annotated[str | None, typer.Option(metavar="ID", help="Default: every environment.")]
VideoOutputOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.mp4|FILE.gif", help="Also save a video of the recording beside the rollout."),
]
MAX_LISTED_ACTIONS = 3


@cli.command("findings")
def run_findings(
    env: OptionalEnvOption = None,
    condition: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A condition that `agents` lists. Default: all of them."),
    ] = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the problems that the diagnostic checks detect, the most severe first."""
    with open_workspace(workspace_root) as workspace:
        findings = workspace.findings(env, condition)
        agent_ids_with_conditions = {
            agent.id
            for environment in workspace.store.load_catalog().environments
            if len(environment.conditions) > 1
            for agent in environment.agents
        }
    paragraphs = [
        format_finding(
            finding,
            f"{finding.title}{f' ({finding.cause.name})' if finding.cause else ''}: {finding.agent}"
            + (f" ({finding.condition})" if finding.agent in agent_ids_with_conditions else ""),
            titles={},
        )
        for finding in findings
    ]
    if findings and (first := findings[0]).episode:
        paragraphs.append(
            f"To label the first: rlvisitor label NAME {first.episode} {first.start} {first.end}"
        )
    elif not findings and workspace.agents():
        paragraphs.append("No findings.")
    result = {"findings": [finding.model_dump() for finding in findings]}
    output.print_result(result, "\n\n".join(paragraphs) or output.NO_AGENTS_MESSAGE, as_json)


@cli.command("compare")
def run_compare(
    agents: Annotated[
        list[str], typer.Argument(callback=expand_agent_ids, help="Agent ids, or unique prefixes of them.")
    ],
    condition: ConditionOption = None,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the returns and success rates of two to four agents, or of one agent's conditions."""
    with open_workspace(workspace_root) as workspace:
        comparison = workspace.compare(*agents, condition=condition)
        shows_conditions = len({score.condition for score in comparison.scores}) > 1 or any(
            len(agent.conditions) > 1 for agent in workspace.agents() if agent.id in agents
        )
    names = [
        f"{score.agent} ({score.condition})" if shows_conditions else score.agent
        for score in comparison.scores
    ]
    lines = [
        line
        for score, name in zip(comparison.scores, names, strict=True)
        for line in _format_score(score, name)
    ]
    for pair, (first_name, _) in zip(comparison.pairs, combinations(names, 2), strict=True):
        lines.append(pair.sentence)
        if pair.duel and not pair.duel.tied:
            probability = pair.duel.wins.to_text("{:.0%}".format)
            lines.append(f"  {first_name} has the higher return with probability {probability}.")
    output.print_result(comparison.model_dump(), "\n".join(lines), as_json)


def _format_score(score: AgentScore, name: str) -> list[str]:
    if score.mean and score.iqm:
        iqm_text = format_number(score.iqm.value) if score.mean.low is None else score.iqm.to_text()
        lines = [
            f"{name}: mean {score.mean.to_text()}, IQM {iqm_text}, {format_count(score.episodes, 'episode')}"
        ]
        if score.mean.low is None:
            lines.append(f"  Returns: {format_returns(score.returns)}")
    else:
        lines = [f"{name}: no returns"]
    if score.success and score.failure and score.timeout:
        rates = {"Success": score.success, "failure": score.failure, "timeout": score.timeout}
        rates_text = ", ".join(f"{outcome} {rate.to_text(format_percent)}" for outcome, rate in rates.items())
        sources_text = " and ".join(SOURCE_DESCRIPTIONS[source] for source in score.outcome_sources)
        lines.append(f"  {rates_text}, from {sources_text}")
    return lines


@cli.command("diff")
def run_diff(
    agents: Annotated[
        list[str] | None,
        typer.Argument(callback=expand_agent_ids, help="Default: all agents with a stored network."),
    ] = None,
    label: Annotated[str | None, typer.Option(help="Use only the steps with this label.")] = None,
    link: Annotated[str, typer.Option(help="Use only the steps that this Explore link selects.")] = "",
    condition: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use only the steps of this condition.")
    ] = None,
    env: EnvOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate policies on the same recorded states, to see when a behaviour was learnt or lost."""
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.diff(*agents or (), env=env, label=label, link=link, condition=condition)
    lines = [
        f"{format_count(result.states, 'state')}, with a mean disagreement of {result.disagreement:.2f}."
    ]
    for summary in result.stances:
        top_actions = sorted(summary.actions.items(), key=lambda item: -abs(item[1]))[:MAX_LISTED_ACTIONS]
        actions_text = ", ".join(f"{name} {mean:.2f}" for name, mean in top_actions)
        lines.append(
            f"{summary.agent}: {actions_text}; value {format_number(summary.value)}; "
            f"agrees with {summary.reference} on {format_percent(summary.agreement)}"
        )
        if summary.recorded_agreement is not None:
            lines[-1] += f", and with the data on {format_percent(summary.recorded_agreement)}"
    lines += [result.sentence, *result.left_out.values()]
    output.print_result(result.model_dump(), "\n".join(lines), as_json)


@cli.command("disagreements")
def run_disagreements(
    leader: AgentArgument,
    other: AgentArgument,
    count: Annotated[int | None, typer.Option(help="Number of clips. Default: 5.")] = None,
    horizon: Annotated[int | None, typer.Option(help="Maximum steps per rollout. Default: 30.")] = None,
    condition: ConditionOption = None,
    out: VideoOutputOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the steps of the leader's episodes at which the other agent disagrees most."""
    options = drop_unset_options(count=count, horizon=horizon, condition=condition)
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.disagreements(leader, other, out, **options)
    lines = [f"{other} would act differently on {format_percent(result.share)} of the steps of {leader}."]
    if result.problem:
        lines.append(result.problem)
    if result.clips:
        lines.append(f"Returns over up to {format_count(result.horizon, 'step')}:")
    lines += [
        f"  {clip.episode} step {clip.t}: the leader {format_number(clip.earned[0])} after "
        f"{clip.actions[0]}, the other {format_number(clip.earned[1])} after {clip.actions[1]}"
        for clip in result.clips
    ]
    output.print_result(result.model_dump(), "\n".join(lines), as_json)


@cli.command("what-if")
def run_what_if(
    episode: EpisodeArgument,
    t: StepArgument,
    action: Annotated[
        str | None, typer.Option(help="Action to force: a name, or numbers such as 0.5,-1.")
    ] = None,
    hold: Annotated[
        int | None, typer.Option(help="Action repeat: steps to force it for. Default: 1.")
    ] = None,
    agent: Annotated[
        str | None, build_agent_option("Agent that acts from step T on. Default: the recorded agent.")
    ] = None,
    rollouts: Annotated[int | None, typer.Option(help="Number of rollouts. Default: 20.")] = None,
    horizon: Annotated[int | None, typer.Option(help="Maximum steps per rollout. Default: 200.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the first rollout. Default: 0.")] = None,
    greedy: Annotated[
        bool | None,
        typer.Option("--greedy/--sample", help="Deterministic or stochastic actions. Default: as recorded."),
    ] = None,
    reseed: Annotated[
        bool, typer.Option(help="With --no-reseed, one rollout continues the episode's random stream.")
    ] = True,
    out: VideoOutputOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Roll out from a recorded step with another action or another agent."""
    options = drop_unset_options(
        action=action, hold=hold, agent=agent, rollouts=rollouts, horizon=horizon, seed=seed, greedy=greedy
    )
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.what_if(episode, t, out, reseed=reseed, **options)
    output.print_result({**result.model_dump(), "sentence": result.sentence}, result.sentence, as_json)


@cli.command("report")
def run_report(
    out: Annotated[Path, typer.Argument(metavar="OUT.html")],
    env: OptionalEnvOption = None,
    condition: ConditionOption = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a self-contained HTML report: agent cards, map, findings, highlights and notes."""
    with open_workspace(workspace_root, trust) as workspace:
        workspace.report(out, env, condition=condition)
    output.print_result({"report": str(out)}, f"Wrote {out}.", as_json)
