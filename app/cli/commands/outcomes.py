"""The command that summarises Monte Carlo rollouts."""

from typing import Annotated, Any

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.success.outcome import OutcomeSummary
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean
from rlvisitor.analysis.outcomes.rollouts import Outcomes, RolloutFilter
from rlvisitor.app.cli.agent_listing import serialise_outcomes
from rlvisitor.app.cli.options import (
    ConditionOption,
    JsonOption,
    TrustOption,
    WorkspaceOption,
    drop_unset_options,
    open_workspace,
)
from rlvisitor.app.cli.output import print_result
from rlvisitor.app.workflows.outcomes.rollout_sets import StitchingStatistics

cli = typer.Typer()


@cli.command("outcomes")
def run_outcomes(
    domain: Annotated[str, typer.Argument(help="wildfire, swm, module:Class, or an agent's full id.")],
    policy: Annotated[
        str | None, typer.Option(help="A preset policy, such as let-burn or suppress-all.")
    ] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A policy parameter.")
    ] = None,
    weight: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A reward weight.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME@STEP=LOW:HIGH",
            help="A filter. STEP may be `end`, or START:END for any step of a range.",
        ),
    ] = None,
    outcome: Annotated[
        str | None,
        typer.Option(help="Keep an agent's episodes with this outcome: success, failure or timeout."),
    ] = None,
    condition: ConditionOption = None,
    rollouts: Annotated[int | None, typer.Option(help="Default: 1,000, or 100 if stitched.")] = None,
    horizon: Annotated[
        int | None, typer.Option(help="Maximum steps per rollout. Default: the domain's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the first rollout. Default: 0.")] = None,
    method: Annotated[str | None, typer.Option(help="simulator (default), mfmci or mfmc.")] = None,
    records: Annotated[
        int | None, typer.Option(help="Size of the transition database. Default: automatic.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Compare stitched rollouts with the simulator's.")] = True,
    optimize: Annotated[
        bool,
        typer.Option("--optimize", "--optimise", help="Optimise the policy by the cross-entropy method."),
    ] = False,
    record: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Store rollout N as an episode.")
    ] = None,
    trust: TrustOption = False,
    workspace_root: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Summarise many rollouts of a domain's policy, or an agent's episodes."""
    options = drop_unset_options(
        policy=policy, rollouts=rollouts, horizon=horizon, seed=seed, method=method, records=records
    )
    if parameter:
        options["parameters"] = _parse_assignments(parameter)
    weights, filters = _parse_assignments(weight or []), [*map(_parse_filter, where or ())]
    extra_lines: list[str] = []
    extra_data: dict[str, Any] = {}
    with open_workspace(workspace_root, trust, may_create=True) as workspace:
        if optimize:
            if condition or outcome:
                raise VisitorError(
                    "--condition and --outcome apply only to an agent, but --optimize to a domain."
                )
            search = workspace.optimize(domain, weights, **options)
            extra_data |= search.model_dump(include={"parameters", "agent", "start_return", "against_start"})
            extra_lines += [
                ", ".join(f"{name} {value:g}" for name, value in search.parameters.items()),
                search.summary,
                f"Saved as the agent {search.agent}.",
            ]
            options = drop_unset_options(
                horizon=horizon,
                seed=seed,
                parameters=search.parameters,
                rollouts=search.against_start.episodes,
            )
        outcomes = workspace.outcomes(domain, weights, condition=condition, **options)
        if outcome:
            outcomes = outcomes.where_outcome(outcome)
        if outcomes.agent and any(
            len(agent.conditions) > 1 for agent in workspace.agents() if agent.id == outcomes.id
        ):
            extra_lines.append(f"Condition: {outcomes.condition}.")
        stitched_specs = (
            spec for spec in workspace.outcome_sets() if spec.id == outcomes.id and spec.records
        )
        if spec := next(stitched_specs, None):
            statistics = StitchingStatistics.from_rollouts(spec, outcomes.rollouts)
            extra_data["stitches"], extra_lines = statistics.model_dump(), [statistics.summary]
            if check:
                reference = workspace.outcomes(
                    domain, weights, parameters=spec.parameters, horizon=horizon, seed=spec.seed
                )
                applicable_filters = [item for item in filters if item.variable in reference.variables]
                reference = _apply_filters(reference, applicable_filters)
                extra_data["true_mean_return"] = reference.mean_return
                if reference.shown.any():
                    estimate = estimate_mean(reference.returns)
                    extra_lines.append(f"The simulator's mean return is {estimate.to_text()}.")
        if record:
            extra_data["episodes"] = [workspace.open_rollout(domain, outcomes, index) for index in record]
            extra_lines += extra_data["episodes"]
    outcomes = _apply_filters(outcomes, filters)
    summary = _summarise_outcomes(outcomes)
    print_result(
        summary | extra_data, "\n".join([*_format_summary(outcomes, summary), *extra_lines]), as_json
    )


def _apply_filters(outcomes: Outcomes, filters: list[RolloutFilter]) -> Outcomes:
    for rollout_filter in filters:
        outcomes = outcomes.where(*rollout_filter)
    return outcomes


def _summarise_outcomes(outcomes: Outcomes) -> dict[str, Any]:
    if not outcomes.shown.any():
        raise VisitorError(f"None of the {len(outcomes.shown):,} rollouts passes the filters.")
    mean_length = outcomes.rollouts.lengths[outcomes.shown].mean()
    return {
        "mean_return": outcomes.mean_return,
        "mean_reward": None if outcomes.mean_return is None else outcomes.mean_return / mean_length,
        "shown": int(outcomes.shown.sum()),
        "rollouts": len(outcomes.shown),
        "set": outcomes.id,
        "weights": outcomes.weights,
        "finals": outcomes.final_means,
        "return_estimate": estimate_mean(outcomes.returns).model_dump() if outcomes.weights else None,
        "condition": outcomes.condition,
        **serialise_outcomes(outcomes.outcome_summary or OutcomeSummary.from_judgements(())),
    }


def _format_summary(outcomes: Outcomes, summary: dict[str, Any]) -> list[str]:
    heading = f"{summary['shown']:,} of {summary['rollouts']:,} rollouts."
    if outcomes.weights:
        estimate = estimate_mean(outcomes.returns)
        heading += f" Mean return {estimate.to_text()}, or {format_number(summary['mean_reward'])} per step."
    return [
        heading,
        *([outcomes.outcome_summary.describe()] if outcomes.outcome_summary else []),
        "Mean over rollouts of each variable's last value, or of its total or mean over steps:",
        *(
            f"  {name}{outcomes.get_aggregation_suffix(name)}: {format_number(value)}"
            for name, value in summary["finals"].items()
        ),
    ]


def _parse_assignments(texts: list[str]) -> dict[str, str]:
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise VisitorError(f"Expected NAME=VALUE, got {invalid_texts[0]!r}.")
    return {name.strip(): value for name, _, value in (text.rpartition("=") for text in texts)}


def _parse_filter(text: str) -> RolloutFilter:
    target, _, bounds = text.rpartition("=")
    try:
        (name, step), (low, high) = target.rsplit("@", 1), bounds.split(":")
        start, is_range, end = step.partition(":")
        t = None if step == "end" else int(start)
        step_count = int(end) - int(start) if is_range else 1
        return RolloutFilter(name, t, float(low or "-inf"), float(high or "inf"), step_count)
    except ValueError as error:
        raise VisitorError(
            f"--where expects NAME@STEP=LOW:HIGH, such as timber@0=2:4 or reward@100:200=:-50, got {text!r}."
        ) from error
