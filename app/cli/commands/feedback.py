"""Commands that train or correct an agent with feedback, and export the feedback."""

from pathlib import Path
from typing import Annotated

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.feedback.methods import METHODS
from rlvisitor.app.cli.id_prefixes import resolve_episode_prefix
from rlvisitor.app.cli.options import (
    AgentArgument,
    JsonOption,
    TrustOption,
    WorkspaceOption,
    build_agent_option,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_result
from rlvisitor.app.workflows.feedback.results import (
    FeedbackSessionSummary,
    load_session_spec,
    summarise_session,
)

cli = typer.Typer()

RECENT_EPISODE_COUNT = 5


@cli.command("teach")
def run_teach(
    env: Annotated[str, typer.Option(metavar="ID", help="Default: that of --start or --trainer.")] = "",
    method: Annotated[str, typer.Option(help=f"{', '.join(METHODS)}, or all to compare them.")] = "tamer",
    trainer: Annotated[
        str | None,
        build_agent_option("The oracle, whose actions get positive feedback. Optional in Gridworld-v0."),
    ] = None,
    start: Annotated[str | None, build_agent_option("The base agent. A copy of it is trained.")] = None,
    invert: Annotated[bool, typer.Option("--invert", help="Flip the sign of all feedback.")] = False,
    episodes: Annotated[int | None, typer.Option(help="Default: 20, or 100 for COACH.")] = None,
    delay: Annotated[int | None, typer.Option(help="Feedback delay, in steps. Default: 2.")] = None,
    frequency: Annotated[
        float | None, typer.Option(help="Fraction of steps with feedback. Default: 0.5.")
    ] = None,
    errors: Annotated[float | None, typer.Option(help="Fraction of feedback with the wrong sign.")] = None,
    ignore_delay: Annotated[bool, typer.Option("--ignore-delay", help="Credit the latest step.")] = False,
    rate: Annotated[
        float | None, typer.Option(help="Learning rate α. Default: 0.2, or 0.5 for COACH.")
    ] = None,
    influence: Annotated[float | None, typer.Option(help="Initial β, for the methods with reward.")] = None,
    seed: int = 0,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train an agent with simulated feedback. To give feedback yourself, use the Teach page."""
    options = drop_unset_options(
        trainer=trainer,
        start=start,
        episodes=episodes,
        delay=delay,
        frequency=frequency,
        errors=errors,
        rate=rate,
        influence=influence,
        seed=seed,
    )
    options |= {"invert": invert, "ignore_delay": ignore_delay}
    with open_workspace(workspace_root, trust, may_create=True) as workspace:
        if method == "all":
            sessions = workspace.race(env, **options)
            data = {"lessons": [session.model_dump() for session in sessions]}
        else:
            sessions = [workspace.teach(env, method, **options)]
            data = sessions[0].model_dump()
    print_result(data, "\n".join(map(_format_session, sessions)), as_json)


@cli.command("correct")
def run_correct(
    agent: AgentArgument,
    label: Annotated[str | None, typer.Option(help="Rate the agent's steps that have this label.")] = None,
    finding: Annotated[
        str | None, typer.Option(metavar="KIND", help="Rate the steps of this finding.")
    ] = None,
    link: Annotated[str, typer.Option(help="Rate the steps that a link to Explore selects.")] = "",
    span: Annotated[
        tuple[str, int, int] | None,
        typer.Option(metavar="EPISODE START END", help="Rate this range of steps. END is exclusive."),
    ] = None,
    good: Annotated[bool, typer.Option("--good", help="Give positive feedback. Default: negative.")] = False,
    instead: Annotated[
        str | None, typer.Option(metavar="ACTION", help="The preferred action at those steps.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct a copy of an agent with feedback on its recorded steps."""
    with open_workspace(workspace_root, trust) as workspace:
        steps = {resolve_episode_prefix(workspace.store, span[0]): [span[1:]]} if span else None
        result = workspace.correct(
            agent,
            steps,
            label=label,
            finding=finding,
            link=link,
            feedback="good" if good else "bad",
            instead=instead,
        )
    print_result(
        result.model_dump(), f"{result.summary}\nSee: rlvisitor compare {agent} {result.agent}", as_json
    )


@cli.command("feedback")
def run_feedback(
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE.csv|FILE.parquet", help="Export the feedback.")
    ] = None,
    session_id: Annotated[
        str | None, typer.Option("--lesson", metavar="ID", help="Only this feedback session.")
    ] = None,
    save_policy: Annotated[
        bool, typer.Option("--keep", help="Save that session's policy as an agent.")
    ] = False,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the feedback sessions, or export their feedback."""
    if save_policy and not session_id:
        raise VisitorError("--keep requires --lesson ID.")
    with open_workspace(workspace_root, trust) as workspace:
        if session_id and save_policy:
            workspace.keep(session_id)
        row_count = len(workspace.feedback(session_id, output_path)) if output_path or session_id else None
        if session_id:
            sessions = [summarise_session(workspace.store, load_session_spec(workspace.store, session_id))]
        else:
            sessions = workspace.lessons()
    lines = [*map(_format_session, sessions)] or ["There are no feedback sessions yet."]
    if output_path:
        lines.append(f"Wrote {format_count(row_count or 0, 'row')} to {output_path}.")
    data = {"lessons": [session.model_dump() for session in sessions], "rows": row_count}
    print_result(data, "\n".join(lines), as_json)


def _format_session(session: FeedbackSessionSummary) -> str:
    line = f"{session.id}  {session.title}, {session.env}: {format_count(len(session.returns), 'episode')}"
    if recent_returns := session.returns[-RECENT_EPISODE_COUNT:]:
        mean_return = format_number(sum(recent_returns) / len(recent_returns))
        line += f", mean return {mean_return} over the last {len(recent_returns)}"
    return f"{line}. Saved as {session.agent}" if session.agent else line
