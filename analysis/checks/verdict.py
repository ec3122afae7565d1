"""The results of checks, and the comparison of a measurement with its thresholds."""

import math
from typing import Literal, NamedTuple

from pydantic import Field

from rlvisitor.analysis.checks.measurement import Measurement
from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.labels import Span

MAX_PRINTED_VIOLATIONS = 5
MAX_PRINTED_RANGES = 4

Status = Literal["passed", "failed", "unknown"]


class Violation(FrozenModel):
    """An episode that is itself beyond a threshold that its agent failed."""

    episode: str
    title: str
    """Its name among the agent's episodes, such as "seed 3"."""
    value: float
    """The metric on this episode alone."""
    steps: tuple[Span, ...]
    """The half-open step ranges that are responsible."""
    link: str = ""
    """The address of these steps in Explore, relative to the dashboard's."""

    @property
    def steps_text(self) -> str:
        """The first ranges with inclusive ends, such as "steps 3-7, 12"."""
        ranges = [
            f"{start}-{end - 1}" if end - start > 1 else str(start)
            for start, end in self.steps[:MAX_PRINTED_RANGES]
        ]
        return f"steps {', '.join(ranges)}{', …' if len(self.steps) > MAX_PRINTED_RANGES else ''}"


class CheckVerdict(FrozenModel):
    """The result of one check on one agent."""

    name: str
    agent: str
    value: float | None = None
    """The metric, also under `max_drop`. None if it is unknown."""
    passed: bool | None = None
    """None if it cannot be told."""
    message: str = ""
    agent_title: str = ""
    metric: str = ""
    condition: str = ""
    episodes: int = 0
    baseline_agent: str | None = None
    """Under `max_drop`, the best earlier checkpoint."""
    baseline_value: float | None = None
    simulator_error: str | None = None
    """How the simulator failed, if that is why episodes are missing."""
    violations: tuple[Violation, ...] = Field((), repr=False)
    """The worst first."""

    @property
    def status(self) -> Status:
        return "unknown" if self.passed is None else "passed" if self.passed else "failed"

    def format_violations(self, dashboard_url: str = "/", limit: int = MAX_PRINTED_VIOLATIONS) -> list[str]:
        """Return a line for each of the first `limit` violations, and one with the link to the worst."""
        lines = [
            f"{item.episode}: {format_number(item.value)}, {item.steps_text}"
            for item in self.violations[:limit]
        ]
        if (omitted_count := len(self.violations) - limit) > 0:
            lines.append(f"and {format_count(omitted_count, 'more episode')}")
        return lines + [f"{dashboard_url.rstrip('/')}/{item.link}" for item in self.violations[:1]]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.name} ({self.agent_title}): {self.message}", *self.format_violations()])


class CheckReport(FrozenModel):
    """The results of a file of checks."""

    checks: tuple[CheckVerdict, ...] = Field(min_length=1)
    """One for each check and agent, in the file's order."""

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """1 if any check failed, else 2 if any cannot be told, else 0."""
        statuses = {verdict.status for verdict in self.checks}
        return 1 if "failed" in statuses else 2 if "unknown" in statuses else 0

    def __bool__(self) -> bool:
        """Return `passed`, so that `assert workspace.check(...)` cannot pass by mistake."""
        return self.passed

    def count_status(self, status: Status) -> int:
        return sum(verdict.status == status for verdict in self.checks)

    @property
    def summary(self) -> str:
        statuses: tuple[Status, ...] = ("passed", "failed", "unknown")
        return ", ".join(f"{count:,} {status}" for status in statuses if (count := self.count_status(status)))


class Baseline(NamedTuple):
    """The best earlier checkpoint."""

    agent_id: str
    name: str
    value: float


def apply_thresholds(
    verdict: CheckVerdict, check: CheckSpec, measurement: Measurement, baseline: Baseline | str | None
) -> CheckVerdict:
    """Return `verdict` with the result of comparing `measurement` with the thresholds of `check`.

    Args:
        baseline: Under `max_drop`, the best earlier checkpoint, or the reason why it is unknown.
    """
    value = measurement.value
    sentences = [
        f"{check.subject} is {format_number(value)} over {format_count(verdict.episodes, 'episode')}"
    ]
    fields: dict[str, object] = {"value": value, "passed": None if isinstance(baseline, str) else True}
    # Each bound has the sign of the direction in which it is violated.
    bounds = [(check.min, -1, "below min", check.min), (check.max, 1, "above max", check.max)]
    if isinstance(baseline, Baseline) and check.max_drop is not None:
        fields |= {"baseline_agent": baseline.agent_id, "baseline_value": baseline.value}
        sentences[0] += f", against {format_number(baseline.value)} at {baseline.name}"
        text = f"a drop of {format_number(baseline.value - value)}, above max_drop"
        bounds.append((baseline.value - check.max_drop, -1, text, check.max_drop))
    for bound, sign, text, threshold in bounds:
        # In floating point, 1 - 0.7 exceeds 0.3.
        if bound is not None and sign * (value - bound) > 0 and not math.isclose(value, bound, abs_tol=1e-12):
            sentences.append(f"{text} = {threshold:.10g}")
            fields.setdefault("violations", _list_violations(check, measurement, bound, sign))
            fields["passed"] = False
    message = ": ".join(filter(None, [sentences[0], "; ".join(sentences[1:])])) + "."
    return verdict.model_copy(
        update=fields | {"message": f"{message} {baseline}" if isinstance(baseline, str) else message}
    )


def _list_violations(
    check: CheckSpec, measurement: Measurement, bound: float, sign: int
) -> tuple[Violation, ...]:
    titles = {info.id: info.title for info in measurement.episodes}
    steps = measurement.raising_steps if sign > 0 else measurement.lowering_steps
    # Every selected step adds to a fraction that is too high.
    if sign > 0 and check.is_proportion:
        bound = 0
    violations = (
        Violation(episode=episode_id, title=titles[episode_id], value=value, steps=steps[episode_id])
        for episode_id, value in measurement.episode_values.items()
        if sign * (value - bound) > 0 and episode_id in steps
    )
    return tuple(sorted(violations, key=lambda violation: -sign * violation.value))
