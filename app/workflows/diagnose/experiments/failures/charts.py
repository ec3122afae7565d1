"""The charts of the failure search."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Marker, Series
from rlvisitor.analysis.diagnosis.experiments.failures.rules import Rule
from rlvisitor.app.workflows.diagnose.experiments.failures.history import FailureHistory
from rlvisitor.app.workflows.diagnose.experiments.failures.search_result import SearchResult

MAX_SERIES_POINTS = 250


def build_rule_chart(search: SearchResult, rule: Rule) -> Chart:
    """Plot the episodes over the rule's two features, or over its one feature and the return."""
    sample, is_failure = search.sample, search.is_failure
    columns = search.space.read_columns(sample.trials, rule.step, rule.keys)
    # The absolute value of one term is plotted with its sign, between two thresholds.
    features = [
        item.feature._replace(is_absolute=len(item.feature.keys) > 1, penalty=0) for item in rule.conditions
    ]
    suffix = f" at step {rule.step}" if rule.step else " at the start"
    axes = [(item.expression + suffix, item.compute_values(columns)) for item in dict.fromkeys(features)]
    has_rewards = sample.trials[0].info.total_reward is not None
    axes.append(("Return", sample.returns) if has_rewards else ("Episode length", sample.lengths))
    (x_title, x_values), (y_title, y_values) = axes[:2]

    def build_series(name: str, role: Literal["good", "bad"]) -> Series:
        is_plotted = (is_failure == (role == "bad")) & np.isfinite(x_values) & np.isfinite(y_values)
        x, y = (values[is_plotted][:MAX_SERIES_POINTS].tolist() for values in (x_values, y_values))
        return Series(name=name, x=tuple(x), y=tuple(y), role=role)

    return Chart(
        kind="scatter",
        x_title=x_title,
        y_title=y_title,
        series=(build_series("Did not fail", "good"), build_series("Failed", "bad")),
        markers=tuple(
            Marker(axis="x" if feature == features[0] else "y", value=value, label=f"{value:g}")
            for condition, feature in zip(rule.conditions, features, strict=True)
            for threshold in condition.thresholds
            for value in (threshold, -threshold)[: 1 + (condition.feature.is_absolute != feature.is_absolute)]
        ),
    )


def build_history_chart(history: FailureHistory) -> Chart:
    failing = [(replay.agent.spec.name, replay.failing) for replay in history.replays]
    control = [(replay.agent.spec.name, replay.control) for replay in history.replays]
    roles: dict[str, Literal["bad", "neutral"]] = {"Failing starts": "bad", "Other starts": "neutral"}
    series = (
        Series.from_estimates(
            title,
            [name for name, count in points if count.episode_count],
            [estimate_proportion(*count) for _, count in points if count.episode_count],
            role,
        )
        for (title, role), points in zip(roles.items(), (failing, control), strict=True)
    )
    marker = Marker(axis="x", value=history.first_affected.agent.spec.name, label="First affected")
    return Chart(
        kind="line",
        x_title="Checkpoint",
        y_title="Failure rate",
        series=tuple(item for item in series if item.x),
        markers=(marker,) if history.last_unaffected else (),
        is_fraction=True,
    )


def build_life_chart(durations: Sequence[Sequence[int]]) -> Chart:
    series = Series(
        name="Median steps",
        x=tuple(f"Life {index + 1}" for index in range(len(durations))),
        y=tuple(float(np.median(values)) for values in durations),
    )
    return Chart(kind="bar", x_title="Lost life", y_title="Median steps survived", series=(series,))
