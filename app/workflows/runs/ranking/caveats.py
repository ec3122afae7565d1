"""What limits the comparison of one environment's scores: missing runs, unequal training, other settings."""

from dataclasses import replace

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import ACTION_SELECTION_NAMES
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.comparability import find_differences, format_differences
from rlvisitor.analysis.runs.ranking.verdict import format_names
from rlvisitor.app.workflows.runs.metric_names import QUERY_PREFIX, describe_metric
from rlvisitor.app.workflows.runs.ranking.options import RankingOptions
from rlvisitor.app.workflows.runs.ranking.scores import EnvironmentScores

# Training steps that differ by up to this fraction count as equal, since rollouts end at different steps.
STEP_TOLERANCE = 0.05


def describe_incomparability(scores: EnvironmentScores, metric: str) -> str:
    """Return a clause on the conditions or reward functions that keep `metric` from being ranked, or ""."""
    condition_text, reward_text = _describe_differences(scores, metric)
    return condition_text or ("" if _is_independent_of_reward(metric) else reward_text)


def list_caveats(scores: EnvironmentScores, options: RankingOptions) -> list[str]:
    """Return a sentence for each thing that may bias the comparison."""
    caveats = []
    runs = [run for group in scores.groups for run in group.runs]
    if names := [run.name for run in runs if run.id not in scores.scores]:
        condition_text = " in the compared condition" if describe_metric(options.metric).is_recorded else ""
        step_text = "" if options.step is None else f" up to step {options.step:,}"
        caveats.append(
            f"Left out, for lack of a finite {options.metric}{condition_text}{step_text}: "
            f"{format_count(len(names), 'run')} ({format_names(names)}). If they diverged, their groups "
            "look better than they are."
        )
    steps = {score.step: score.run for score in scores.scores.values() if score.step is not None}
    if steps and min(steps) < (1 - STEP_TOLERANCE) * max(steps):
        first_steps = (run.agents[0].spec.training_step or 0 for run in runs if run.id in scores.scores)
        advice = f"Choose step {min(steps):,} to compare equal training."
        if describe_metric(options.metric).is_recorded and max(first_steps) > min(steps):
            advice = "Not every run has a checkpoint that early, but a logged metric may cover that step."
        caveats.append(
            f"The runs are of unequal length: {steps[min(steps)]} is scored at step {min(steps):,} and "
            f"{steps[max(steps)]} at {max(steps):,}. {advice}"
        )
    elif steps and options.step is not None and max(steps) < (1 - STEP_TOLERANCE) * options.step:
        caveats.append(f"The last scores up to step {options.step:,} are those of step {max(steps):,}.")
    if _is_independent_of_reward(options.metric) and (
        text := _describe_differences(scores, options.metric)[1]
    ):
        caveats.append(f"This metric is comparable, although {text}.")
    return caveats


def _describe_differences(scores: EnvironmentScores, metric: str) -> tuple[str, str]:
    """Describe the first difference in condition and the first in reward function among the scored runs."""
    is_recorded = describe_metric(metric).is_recorded
    agents: dict[str, AgentEntry] = {
        # A log comes from the training environment, whatever was recorded later.
        run.name: scores.checkpoints[run.id] if is_recorded else replace(run.agents[-1], episodes=())
        for group in scores.groups
        for run in group.runs
        if run.id in scores.scores
    }
    condition_text = reward_text = ""
    names = [*agents]
    for name in names[1:]:
        conditions, rewards = find_differences(agents[names[0]], agents[name])
        if not is_recorded:
            conditions = [pair for pair in conditions if pair[0] not in ACTION_SELECTION_NAMES.values()]
        subject = f"the runs {names[0]} and {name} differ in"
        if conditions and not condition_text:
            condition_text = f"{subject} condition ({format_differences(conditions)})"
        if rewards and not reward_text:
            reward_text = f"{subject} reward function ({format_differences(rewards)})"
    return condition_text, reward_text


def _is_independent_of_reward(metric: str) -> bool:
    return metric in ("success_rate", "mean_length") or metric.startswith(QUERY_PREFIX)
