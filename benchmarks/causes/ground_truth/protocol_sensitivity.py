"""The verification of an evaluation setting that loses the performance of training."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.causes.ground_truth.base import MIN_HEALTHY_SUCCESS_RATE, GroundTruth, require_condition
from benchmarks.causes.run_directory import Evaluation, RunDirectory


@dataclass(frozen=True)
class ProtocolSensitivity:
    """The last checkpoint fails as the diagnosis loads it, and succeeds once `setting` is corrected."""

    setting: str
    evaluate_corrected: Callable[[RunDirectory], Evaluation]
    evaluate_as_loaded: Callable[[RunDirectory], Evaluation] = RunDirectory.evaluate_checkpoint
    kind = "protocol-sensitivity"

    @property
    def names(self) -> tuple[str, ...]:
        return (self.setting,)

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        loaded, corrected = self.evaluate_as_loaded(run), self.evaluate_corrected(run)
        evidence = f"as loaded: {loaded}; with {self.setting} corrected: {corrected}"
        require_condition(
            corrected.success_rate >= MIN_HEALTHY_SUCCESS_RATE, "a working correction", evidence
        )
        require_condition(loaded.success_rate <= 0.5, "at most 50% success as loaded", evidence)
        require_condition(loaded.mean_return < corrected.mean_return, "a lower return as loaded", evidence)
        return GroundTruth(evidence)
