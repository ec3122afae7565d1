"""A check: thresholds on one metric of some agents, in one condition."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.checks import CHECKS
from rlvisitor.analysis.diagnosis.stress_sweep import Sweep, create_sweep
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS

DEFAULT_EPISODES = 20
MAX_EPISODES = 10_000
MAX_NAME_LENGTH = 200

RATE_METRICS = ("success_rate", "failure_rate", "timeout_rate")
STEP_METRICS = ("fraction", "episode_fraction")
METRICS = (*RATE_METRICS, "mean_return", "mean_length", *STEP_METRICS, "reward_term")
FINDING_KINDS = tuple(
    kind for kind, check in CHECKS.items() if check.subject != "performance" and kind != "outlier"
)
"""The kinds of finding whose steps a check can count. The others are about outcomes or returns."""


def _convert_to_tuple(value: object) -> object:
    return (value,) if isinstance(value, str) else tuple(value) if isinstance(value, list) else value


Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_convert_to_tuple)]
"""A list of strings, or a single one."""
EpisodeCount = Annotated[int, Field(ge=1, le=MAX_EPISODES)]


class CheckSpec(FrozenModel):
    """One `[[check]]` table. `iter_mistakes` validates the combinations of its keys."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    metric: str | None = None
    """One of `METRICS`. With `query` or `finding`, it defaults to "fraction", and with `term` to its own."""
    query: str | None = Field(None, min_length=1)
    """An expression, or the name of a saved query."""
    finding: str | None = None
    """One of `FINDING_KINDS`, whose steps are counted instead of those of a query."""
    term: str | None = Field(None, min_length=1)
    min: float | None = None
    max: float | None = None
    max_drop: float | None = Field(None, ge=0)
    """The largest allowed decrease from the best earlier checkpoint, in the metric's units."""
    env: str | None = Field(None, min_length=1)
    agents: Texts | None = None
    """Agents, runs or groups. None selects the last checkpoint of each run."""
    episodes: EpisodeCount | None = None
    """The number of seeds, from 0."""
    perturbation: str | None = None
    strength: Any = None
    env_args: Arguments | None = None
    greedy: bool | None = None
    condition: str | None = Field(None, min_length=1)
    """The name of a stored condition, instead of the four keys above."""

    @property
    def metric_name(self) -> str:
        return self.metric or ("reward_term" if self.term else "fraction")

    @property
    def is_proportion(self) -> bool:
        return self.metric_name in (*RATE_METRICS, *STEP_METRICS)

    @property
    def sweep(self) -> Sweep | None:
        """The perturbation, at its one strength."""
        return None if self.perturbation is None else create_sweep(self.perturbation, [self.strength])

    @property
    def changes_condition(self) -> bool:
        return self.perturbation is not None or bool(self.env_args) or self.greedy is not None

    @property
    def subject(self) -> str:
        """The metric with its argument, such as "fraction of steps where reward < 0"."""
        if self.metric_name not in STEP_METRICS:
            return f"{self.term} per episode" if self.term else self.metric_name
        noun = "steps" if self.metric_name == "fraction" else "episodes"
        if self.finding:
            return f"fraction of {noun} with a {self.finding} finding"
        return f"fraction of {noun} where {self.query}"

    @property
    def threshold_text(self) -> str:
        thresholds = {"min": self.min, "max": self.max, "max_drop": self.max_drop}
        return ", ".join(f"{key} {value:.10g}" for key, value in thresholds.items() if value is not None)


def describe_unknown_name(kind: str, name: str, valid_names: Collection[str]) -> str:
    """Return the message for the unknown `name` of a `kind`, with the nearest or the first valid names."""
    if matches := get_close_matches(name[:MAX_NAME_LENGTH], valid_names, 1):
        hint = f"Did you mean {matches[0]!r}?"
    else:
        names = [repr(name) if "," in name else name for name in [*valid_names][:20]]
        hint = f"Choose from: {', '.join(names) or 'none'}{', …' if len(valid_names) > 20 else '.'}"
    return f"There is no {kind} {name[:MAX_NAME_LENGTH]!r}. {hint}"


def iter_mistakes(check: CheckSpec) -> Iterator[tuple[str, str]]:
    """Yield the key and the message of each mistake that is evident without a workspace."""
    yield from _iter_metric_mistakes(check)
    yield from _iter_threshold_mistakes(check)
    yield from _iter_condition_mistakes(check)
    if check.agents == ():
        yield "agents", "`agents` is empty. Omit it to check the last checkpoint of each run."


def _iter_metric_mistakes(check: CheckSpec) -> Iterator[tuple[str, str]]:
    metric = check.metric_name
    step_keys = [key for key in ("query", "finding") if getattr(check, key) is not None]
    if check.metric is not None and check.metric not in METRICS:
        yield "metric", describe_unknown_name("metric", check.metric, METRICS)
    elif not (check.metric or check.term or step_keys):
        yield "name", 'The check needs a `metric`, such as "success_rate", or a `query`.'
    elif metric in STEP_METRICS and len(step_keys) != 1:
        yield "finding" if step_keys else "metric", f"{metric} needs exactly one of `query` and `finding`."
    elif metric not in STEP_METRICS and step_keys:
        yield step_keys[0], f"`{step_keys[0]}` applies to {' and '.join(STEP_METRICS)}, not to {metric}."
    elif (metric == "reward_term") != bool(check.term):
        yield "term" if check.term else "metric", '`term` and metric = "reward_term" require each other.'
    if check.finding is not None and check.finding not in FINDING_KINDS:
        yield "finding", describe_unknown_name("countable finding", check.finding, FINDING_KINDS)


def _iter_threshold_mistakes(check: CheckSpec) -> Iterator[tuple[str, str]]:
    if not check.threshold_text:
        yield "name", "The check needs a threshold: `min`, `max` or `max_drop`."
    if check.min is not None and check.max is not None and check.min > check.max:
        yield "min", f"`min` must not exceed `max`, got min = {check.min:g} and max = {check.max:g}."
    for key, value in (("max", check.max), ("max_drop", check.max_drop)):
        # A percentage would never be exceeded.
        if check.is_proportion and value is not None and value > 1:
            yield key, f"{check.metric_name} is from 0 to 1, so {key} = {value:g} could never fail."


def _iter_condition_mistakes(check: CheckSpec) -> Iterator[tuple[str, str]]:
    if check.condition and check.changes_condition:
        yield "condition", "`condition` cannot be combined with `perturbation`, `env_args` or `greedy`."
    if (name := check.perturbation) is None:
        if check.strength is not None:
            yield "strength", "`strength` requires a `perturbation`."
    elif name not in PERTURBATIONS and "." not in name.replace(":", "."):
        valid_names = [*PERTURBATIONS, "env.NAME", "module.Wrapper"]
        hint = " Its value goes in `strength`." if "=" in name else ""
        yield "perturbation", describe_unknown_name("perturbation", name, valid_names) + hint
    elif check.strength is None:
        yield "perturbation", f"{name} requires a `strength`."
    else:
        try:
            create_sweep(name, [check.strength])
        except VisitorError as error:
            yield "strength" if name in PERTURBATIONS else "perturbation", str(error)
