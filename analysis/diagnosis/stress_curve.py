"""Success and return against the strength of a perturbation, and the breaking point."""

from collections.abc import Mapping, Sequence
from math import comb
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.estimates import Estimate, estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.comparability import REWARD_ARGUMENT_PATTERN
from rlvisitor.analysis.diagnosis.return_statistics import (
    MIN_SIGNIFICANT_EPISODES,
    SIGNIFICANCE_LEVEL,
    adjust_p_values,
    compare_returns,
    estimate_mean,
)
from rlvisitor.analysis.diagnosis.stress_sweep import Sweep, is_number
from rlvisitor.analysis.envs.perturbations.registry import get_unit

# A drop in return under this fraction of the reference's magnitude is no break, however significant.
MIN_RETURN_DROP_FRACTION = 0.1
UNCHANGED_TEXT = "unchanged"

Metric = Literal["success", "return"]


class StressPoint(FrozenModel):
    """One agent's result at one strength. The statistics are None if the simulator failed."""

    agent: str
    perturbation: str
    strength: Any
    """None for the reference of an argument or a wrapper that has a single strength."""
    strength_text: str
    condition: str
    episodes: int
    mean_return: float | None = None
    success_rate: float | None = None
    """None if the outcome of any episode is unknown."""
    return_estimate: Estimate | None = None
    success_estimate: Estimate | None = None
    worst_episode: str | None = None
    """The id of the episode with the lowest return."""
    error: str | None = None
    """How the simulator crashed or hung."""
    p_value: float | None = None
    """Of a drop from the reference, adjusted for the sweep's strengths. None if it was not tested."""
    dropped_metric: Metric | None = None
    """The metric whose drop is significant."""


class StressCurve(FrozenModel):
    """One agent's results for one sweep."""

    agent: str
    perturbation: str
    unit: str
    base_condition: str
    """The condition that the perturbation is added to."""
    reference: StressPoint
    points: tuple[StressPoint, ...] = Field(exclude=True)
    """One for each strength of the sweep, in its order."""
    breaking_points: tuple[Any, ...]
    """On each side of the reference, the nearest strength with a significant drop, if there is one."""
    sentence: str

    @property
    def ordered_points(self) -> list[StressPoint]:
        """`points` in display order, with `reference` if it is not among them."""
        has_reference = any(point.condition == self.reference.condition for point in self.points)
        return sort_points(self.points if has_reference else (self.reference, *self.points))


class _Sample(NamedTuple):
    """The results of one condition, by seed."""

    returns: dict[int, float]
    successes: dict[int, bool] | None
    """None if any outcome is unknown."""


def compute_stress_curve(
    agent: AgentEntry, sweep: Sweep, base_condition: Condition, episode_count: int, errors: Mapping[str, str]
) -> StressCurve:
    """Summarise the agent's stored episodes on the first `episode_count` seeds.

    Args:
        errors: How the simulator failed, by condition name.
    """

    def measure_strength(strength: Any, text: str, condition: Condition) -> tuple[StressPoint, _Sample]:
        sample, worst_episode = _collect_sample(agent, condition, episode_count)
        point = StressPoint(
            agent=agent.id,
            perturbation=sweep.name,
            strength=strength,
            strength_text=text,
            condition=condition.name,
            episodes=len(sample.returns),
            worst_episode=worst_episode,
            error=errors.get(condition.name),
        )
        # The episodes before a crash are a biased sample.
        return (point, _Sample({}, None)) if point.error else (_add_statistics(point, sample), sample)

    strength, condition = sweep.get_reference(base_condition)
    is_unchanged = not sweep.is_builtin and len(sweep.strengths) == 1
    reference, reference_sample = measure_strength(
        strength, UNCHANGED_TEXT if is_unchanged else sweep.format_strength(strength), condition
    )
    measurements = [
        measure_strength(
            strength, sweep.format_strength(strength), sweep.get_condition(base_condition, strength)
        )
        for strength in sweep.strengths
    ]
    compares_returns = not REWARD_ARGUMENT_PATTERN.search(sweep.argument_name or "")
    points = _test_points(measurements, reference, reference_sample, compares_returns)
    breaking_points = _select_breaking_points(points, reference)
    sentence = _describe_curve(reference, points, breaking_points, compares_returns)
    other_samples = [sample for point, sample in measurements if point.condition != reference.condition]
    if not sweep.is_builtin and _has_identical_returns(reference_sample, other_samples):
        sentence += f" Each seed has the same return at every strength, so {sweep.name} may have no effect."
    return StressCurve(
        agent=agent.id,
        perturbation=sweep.name,
        unit=get_unit(sweep.name, agent.spec) if sweep.is_builtin else "",
        base_condition=base_condition.name,
        reference=reference,
        points=tuple(points),
        breaking_points=tuple(point.strength for point in breaking_points),
        sentence=sentence,
    )


def sort_points(points: Sequence[StressPoint]) -> list[StressPoint]:
    """Sort `points` by strength, unless a strength is not a number."""
    is_numeric = all(is_number(point.strength) for point in points)
    return sorted(points, key=lambda point: point.strength) if is_numeric else [*points]


def compute_mcnemar_p_value(lost_count: int, gained_count: int) -> float:
    """Return the exact one-sided p-value that paired successes are lost more often than gained."""
    total = lost_count + gained_count
    return float(sum(comb(total, count) for count in range(gained_count + 1)) / 2**total)


def _collect_sample(
    agent: AgentEntry, condition: Condition, episode_count: int
) -> tuple[_Sample, str | None]:
    """Return the condition's results on the first `episode_count` seeds, and the id of its worst episode."""
    group = agent.find_group(condition.name)
    episodes = {
        info.seed: info
        for info in (group.episodes if group else ())
        if info.seed is not None and info.seed < episode_count
    }
    returns = {seed: info.total_reward or 0.0 for seed, info in sorted(episodes.items())}
    outcomes = {seed: agent.judgement_by_episode[info.id].outcome for seed, info in episodes.items()}
    is_known = bool(outcomes) and "unknown" not in outcomes.values()
    successes = {seed: outcome == "success" for seed, outcome in outcomes.items()} if is_known else None
    return _Sample(returns, successes), episodes[
        min(returns, key=returns.__getitem__)
    ].id if returns else None


def _has_identical_returns(reference: _Sample, samples: Sequence[_Sample]) -> bool:
    """Return whether all `samples` equal `reference`. A constant return may be a ceiling, and is excluded."""
    is_constant = len({*reference.returns.values()}) <= 1
    return bool(samples) and not is_constant and all(sample == reference for sample in samples)


def _add_statistics(point: StressPoint, sample: _Sample) -> StressPoint:
    if not sample.returns:
        return point
    mean = estimate_mean([*sample.returns.values()])
    successes = sample.successes
    rate = estimate_proportion(sum(successes.values()), len(successes)) if successes else None
    return point.model_copy(
        update={
            "mean_return": mean.value,
            "return_estimate": mean,
            "success_rate": rate and rate.value,
            "success_estimate": rate,
        }
    )


def _test_points(
    measurements: Sequence[tuple[StressPoint, _Sample]],
    reference: StressPoint,
    reference_sample: _Sample,
    compares_returns: bool,
) -> list[StressPoint]:
    """Test each point against the reference, with Holm's correction over all strengths and metrics."""
    p_values = {
        (index, metric): p_value
        for index, (point, sample) in enumerate(measurements)
        if point.condition != reference.condition
        for metric, p_value in _test_drop(reference_sample, sample, compares_returns).items()
    }
    adjusted = dict(zip(p_values, adjust_p_values([*p_values.values()]), strict=True)) if p_values else {}
    points = []
    for index, (point, _) in enumerate(measurements):
        by_metric = {metric: p_value for (other, metric), p_value in adjusted.items() if other == index}
        dropped_metrics = (metric for metric, p_value in by_metric.items() if p_value < SIGNIFICANCE_LEVEL)
        update = {
            "p_value": min(by_metric.values(), default=None),
            "dropped_metric": next(dropped_metrics, None),
        }
        points.append(point.model_copy(update=update))
    return points


def _test_drop(reference: _Sample, sample: _Sample, compares_returns: bool) -> dict[Metric, float]:
    """Return the p-value of a drop in each metric that both samples have, on their common seeds."""
    seeds = [seed for seed in reference.returns if seed in sample.returns]
    p_values: dict[Metric, float] = {}
    if len(seeds) < MIN_SIGNIFICANT_EPISODES:
        return p_values
    if reference.successes and sample.successes:
        changes = [sample.successes[seed] - reference.successes[seed] for seed in seeds]
        p_values["success"] = compute_mcnemar_p_value(changes.count(-1), changes.count(1))
    if compares_returns:
        before, after = (np.array([item.returns[seed] for seed in seeds]) for item in (reference, sample))
        p_values["return"] = 1.0
        if before.mean() - after.mean() > MIN_RETURN_DROP_FRACTION * abs(before.mean()):
            comparison = compare_returns(before, after, paired=True)
            p_values["return"] = comparison.adjusted_p_value or comparison.p_value
    return p_values


def _select_breaking_points(points: Sequence[StressPoint], reference: StressPoint) -> list[StressPoint]:
    """Return the nearest point with a drop on each side of `reference`, or all if strengths have no order."""
    dropped_points = [point for point in points if point.dropped_metric]
    if not all(is_number(point.strength) for point in (reference, *points)):
        return dropped_points
    ordered_points = sorted(dropped_points, key=lambda point: point.strength)
    below = [point for point in ordered_points if point.strength < reference.strength]
    return below[-1:] + ordered_points[len(below) :][:1]


def _describe_curve(
    reference: StressPoint,
    points: Sequence[StressPoint],
    breaking_points: Sequence[StressPoint],
    compares_returns: bool,
) -> str:
    sentences = [
        f"Breaks at {point.strength_text}: {_describe_change(reference, point, point.dropped_metric)}."
        for point in breaking_points
    ]
    other_points = [point for point in points if point.condition != reference.condition]
    measured_points = [point for point in other_points if point.mean_return is not None]
    if not sentences:
        reason = _describe_missing_break(reference, measured_points, compares_returns)
        sentences.append(f"The breaking point is not established: {reason}.")
    if failed_points := [point for point in (reference, *other_points) if point.error]:
        strengths = ", ".join(point.strength_text for point in failed_points)
        sentences.append(f"The simulator failed at {strengths}.")
    return " ".join(sentences)


def _describe_missing_break(
    reference: StressPoint, points: Sequence[StressPoint], compares_returns: bool
) -> str:
    if reference.mean_return is None or not points:
        return "there are no two strengths to compare"
    if (
        episode_count := min(reference.episodes, max(point.episodes for point in points))
    ) < MIN_SIGNIFICANT_EPISODES:
        return f"{format_count(episode_count, 'episode')} per strength cannot show one"
    # A success rate of 0 cannot drop.
    rated_points = [point for point in points if point.success_rate is not None]
    metric: Metric
    if rated_points and (reference.success_rate or (reference.success_rate == 0 and not compares_returns)):
        metric, worst_point = "success", min(rated_points, key=lambda point: point.success_rate or 0)
        has_drop = (worst_point.success_rate or 0) < reference.success_rate
    elif compares_returns:
        metric, worst_point = "return", min(points, key=lambda point: point.mean_return or 0)
        has_drop = (worst_point.mean_return or 0) < reference.mean_return
    else:
        return "this argument may change the rewards, and success is unknown"
    episodes_text = format_count(worst_point.episodes, "episode")
    if not has_drop:
        return f"{metric} does not fall at any strength, in {episodes_text} each"
    change = _describe_change(reference, worst_point, metric)
    return f"at worst, at {worst_point.strength_text}, {change} in {episodes_text}"


def _describe_change(reference: StressPoint, point: StressPoint, metric: Metric | None) -> str:
    if metric == "success":
        before, after = (format_percent(item.success_rate or 0) for item in (reference, point))
        return f"success falls from {before} to {after}"
    return f"return falls from {format_number(reference.mean_return)} to {format_number(point.mean_return)}"
