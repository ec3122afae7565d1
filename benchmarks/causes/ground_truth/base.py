"""The interface of a planted cause, and what its verifications share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from benchmarks.causes.run_directory import RunDirectory

# A checkpoint's effect, as a fraction of the last checkpoint's. Between the two it counts as either.
MAX_UNAFFECTED_FRACTION, MIN_AFFECTED_FRACTION = 0.15, 0.5
MIN_HEALTHY_SUCCESS_RATE = 0.9


class VerificationError(Exception):
    """A case's run does not have the planted cause, or a control's run is not healthy."""


@dataclass(frozen=True)
class GroundTruth:
    """The measurements of a successful verification."""

    evidence: str
    onset_steps: tuple[int, ...] = ()
    """The training steps that are correct as the first affected checkpoint. Empty if there is no onset."""
    seed: int | None = None
    """With `episode_length` and `critical_step`, the failed episode of a critical-step case."""
    episode_length: int | None = None
    critical_step: int | None = None


class PlantedCause(Protocol):
    """The expected first finding of a case."""

    kind: str

    @property
    def names(self) -> tuple[str, ...]:
        """The values of `cause.name` that are correct."""

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        """Raise a `VerificationError` unless `run` has this cause."""


def require_condition(condition: bool, expectation: str, evidence: str) -> None:
    if not condition:
        raise VerificationError(f"Expected {expectation}, but measured: {evidence}")


def find_onset_steps(effect_by_step: Mapping[int, float]) -> tuple[int, ...]:
    """Return the steps after the last unaffected checkpoint, up to the one from which all are affected."""
    steps = [*effect_by_step]
    fractions = [effect / effect_by_step[steps[-1]] for effect in effect_by_step.values()]
    unaffected_indices = [index for index, value in enumerate(fractions) if value <= MAX_UNAFFECTED_FRACTION]
    if not unaffected_indices:
        return ()
    last_weak_index = max(index for index, value in enumerate(fractions) if value < MIN_AFFECTED_FRACTION)
    return tuple(steps[unaffected_indices[-1] + 1 : last_weak_index + 2])


def verify_healthy_run(run: RunDirectory) -> GroundTruth:
    evaluation = run.evaluate_checkpoint(episode_count=200)
    expectation = f"a success rate of at least {MIN_HEALTHY_SUCCESS_RATE:.0%}"
    require_condition(evaluation.success_rate >= MIN_HEALTHY_SUCCESS_RATE, expectation, str(evaluation))
    return GroundTruth(str(evaluation))
