"""Commands that explain single decisions."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.explanations.methods import METHODS
from rlvisitor.app.cli import output
from rlvisitor.app.cli.options import (
    AgentArgument,
    ConditionOption,
    EpisodeArgument,
    JsonOption,
    StepArgument,
    TrustOption,
    WorkspaceOption,
    open_workspace,
)
from rlvisitor.app.workflows.explanations.counterfactuals import Counterfactual
from rlvisitor.components.common.bar_charts import format_feature_labels

cli = typer.Typer()

MAX_LISTED_FEATURES = 10

SharpenOption = Annotated[bool, typer.Option(help="Fill an image's changed regions with recorded pixels.")]


@cli.command("explain")
def run_explain(
    episode: EpisodeArgument,
    t: StepArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=".npy, .npz or .png. Required for image observations."),
    ] = None,
    method: Annotated[str | None, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = None,
    target: Annotated[
        str | None, typer.Option(help="An action's name, or value. Default: the action taken.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Attribute a step's action or value to the features of its observation."""
    with open_workspace(workspace_root, trust) as workspace:
        parts = workspace.episode(episode).parts
        if not out and any(part.kind == "image" for part in parts):
            raise VisitorError("--out is required for an agent with image observations, as in --out why.png.")
        attribution = workspace.explain(episode, t, method, target, out)
    scores_by_feature = {
        name: score
        for part in parts
        if part.kind == "vector" and part.key in attribution.parts
        for name, score in zip(
            format_feature_labels(part), attribution.parts[part.key].ravel().tolist(), strict=True
        )
    }
    top_features = sorted(scores_by_feature, key=lambda name: -abs(scores_by_feature[name]))
    # After its first sentence, the caption describes the colours of a heat map.
    caption = attribution.caption
    lines = [caption.partition(". ")[0] + ":" if any(scores_by_feature.values()) else caption]
    lines += [
        f"  {name}: {format_number(scores_by_feature[name])}" for name in top_features[:MAX_LISTED_FEATURES]
    ]
    if out:
        lines.append(f"Wrote {out}.")
    result = {
        "method": attribution.method,
        "target": attribution.target,
        "path": out and str(out),
        "entries": scores_by_feature,
    }
    output.print_result(result, "\n".join(lines), as_json)


@cli.command("counterfactual")
def run_counterfactual(
    episode: EpisodeArgument,
    t: StepArgument,
    target: Annotated[
        str | None, typer.Option(help="Name of the target action. Default: the second-best action.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Save the changed image.")] = None,
    sharpen: SharpenOption = True,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the smallest change to a step's state that changes the greedy action."""
    with open_workspace(workspace_root, trust) as workspace:
        result = workspace.counterfactual(episode, t, target, sharpen, out)
    lines = [f"{result.preferred} to {result.target}. {result.summary}"]
    lines += [
        f"  {change.name}: {format_number(change.before)} to {format_number(change.after)}"
        for change in result.changes
    ]
    if nearest := result.nearest:
        lines.append(f"The nearest recorded state with that action: {nearest.episode} step {nearest.t}")
    output.print_result(_serialise_counterfactual(result), "\n".join(lines), as_json)


@cli.command("counterfactuals")
def run_counterfactuals(
    agent: AgentArgument,
    sample: Annotated[int, typer.Option(help="Number of recorded states to sample.")] = 20,
    preferred: Annotated[str | None, typer.Option(help="Sample only states with this greedy action.")] = None,
    target: Annotated[
        str | None, typer.Option(help="Name of the target action. Default: a random other one per state.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE.npz")] = None,
    condition: ConditionOption = None,
    sharpen: SharpenOption = True,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find counterfactuals for random recorded states, and count the valid ones."""
    with open_workspace(workspace_root, trust) as workspace:
        counterfactuals = workspace.counterfactuals(
            agent,
            sample,
            out,
            preferred=preferred,
            target=target,
            seed=seed,
            sharpen=sharpen,
            condition=condition,
        )
    valid_count = sum(counterfactual.valid for counterfactual in counterfactuals)
    result = {
        "asked": len(counterfactuals),
        "valid": valid_count,
        "counterfactuals": [_serialise_counterfactual(counterfactual) for counterfactual in counterfactuals],
    }
    output.print_result(result, f"{valid_count:,} of {len(counterfactuals):,} are valid.", as_json)


@cli.command("generator")
def run_generator(
    agent: AgentArgument,
    minutes: Annotated[
        float | None, typer.Option(help="Training time. Default: by the number of states, at most 9.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the generator of counterfactual images on an agent's recorded states."""
    with open_workspace(workspace_root, trust) as workspace:
        state_count = workspace.generator(agent, minutes)
    output.print_result({"states": state_count}, f"Trained on {state_count:,} states.", as_json)


def _serialise_counterfactual(counterfactual: Counterfactual) -> dict[str, Any]:
    scalar_fields = ("preferred", "target", "chose", "reconstructed", "valid", "changed_share", "reason")
    return {
        **counterfactual.step.model_dump(),
        **{name: getattr(counterfactual, name) for name in scalar_fields},
        "changes": [change.model_dump() for change in counterfactual.changes],
        "nearest": counterfactual.nearest and counterfactual.nearest.model_dump(),
    }
