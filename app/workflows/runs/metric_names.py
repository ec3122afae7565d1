"""The names of metrics. No logged scalar has the name of a recorded metric."""

from dataclasses import dataclass
from typing import Literal

# By name, the title of each metric that is an attribute of `ConditionGroup`.
EPISODE_METRIC_TITLES = {
    "mean_return": "Mean return",
    "success_rate": "Success rate",
    "mean_length": "Mean episode length",
}
REWARD_TERM_PREFIX = "reward_term:"
QUERY_PREFIX = "query:"
LOGGED_PREFIX = "logged:"


@dataclass(frozen=True)
class MetricInfo:
    """A scalar that can be plotted by training step."""

    name: str
    title: str
    kind: Literal["logged", "recorded"]
    """Whether training logged it, or it is computed from the recorded episodes of each checkpoint."""

    @property
    def is_recorded(self) -> bool:
        return self.kind == "recorded"


def describe_metric(name: str) -> MetricInfo:
    """Return the title and the kind of the metric `name`, which need not exist."""
    if name in EPISODE_METRIC_TITLES:
        return MetricInfo(name, EPISODE_METRIC_TITLES[name], "recorded")
    if name.startswith(REWARD_TERM_PREFIX):
        return MetricInfo(name, f"Reward term {name.removeprefix(REWARD_TERM_PREFIX)}", "recorded")
    if name.startswith(QUERY_PREFIX):
        return MetricInfo(name, f"Frequency of “{name.removeprefix(QUERY_PREFIX)}”", "recorded")
    return MetricInfo(name, name, "logged")


def make_logged_name(scalar_name: str) -> str:
    """Return the metric name of a logged scalar: its own, after `LOGGED_PREFIX` if that is reserved."""
    is_reserved = scalar_name.startswith(LOGGED_PREFIX) or describe_metric(scalar_name).is_recorded
    return LOGGED_PREFIX + scalar_name if is_reserved else scalar_name
