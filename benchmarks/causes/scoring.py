"""The stored result of a case, and its score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["hit", "miss", "no cause", "false cause", "failed", "error"]


@dataclass(frozen=True)
class CaseResult:
    """What a case expected, and what the command printed."""

    name: str
    set_name: str
    weight_origin: str
    kind: str | None
    """None for a control."""
    cause_names: tuple[str, ...] = ()
    onset_steps: tuple[int, ...] = ()
    critical_step: int | None = None
    evidence: str = ""
    verification_error: str = ""
    command_error: str = ""
    input_key: str = ""
    """Identifies the run, the expectation and the options, so that `--resume` reuses no other result."""
    wall_seconds: float | None = None
    output: Mapping[str, Any] = field(default_factory=dict)
    """The command's JSON."""
    step_by_agent: Mapping[str, int] = field(default_factory=dict)

    @property
    def findings(self) -> list[Mapping[str, Any]]:
        return self.output.get("findings", [])

    @property
    def causes(self) -> list[Mapping[str, Any]]:
        """The findings that have a cause."""
        return [finding for finding in self.findings if finding.get("cause")]

    @property
    def verdict(self) -> Verdict:
        """A failed command is a miss on a case, and "failed" on a control."""
        if self.verification_error:
            return "error"
        if self.kind is None:
            return "failed" if self.command_error else "false cause" if self.causes else "no cause"
        if self.kind == "critical-step":
            return "hit" if "t" in self.output and self.output["t"] == self.critical_step else "miss"
        if not self.causes or (finding := self.findings[0]) is not self.causes[0]:
            return "miss"
        return (
            "hit" if finding["kind"] == self.kind and finding["cause"]["name"] in self.cause_names else "miss"
        )

    @property
    def reported_onset_step(self) -> int | None:
        """The training step of the first cause's `first_checkpoint`."""
        return (
            self.step_by_agent.get(self.causes[0]["cause"].get("first_checkpoint")) if self.causes else None
        )

    @property
    def is_onset_correct(self) -> bool | None:
        """None unless the case is a hit and has an onset."""
        if self.verdict != "hit" or not self.onset_steps:
            return None
        return self.reported_onset_step in self.onset_steps

    def get_first_seconds(self, *statuses: str) -> float | None:
        """Return the earliest time of an experiment with one of `statuses`."""
        experiments = self.output.get("experiments", [])
        return min((item["seconds"] for item in experiments if item["status"] in statuses), default=None)

    @property
    def first_result_seconds(self) -> float | None:
        """An experiment that is "untested" has no result."""
        return self.get_first_seconds("found", "noted", "passed", "inconclusive")

    @property
    def first_cause_seconds(self) -> float | None:
        return self.get_first_seconds("found")
