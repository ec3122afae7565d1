"""The verification of failures that one feature of the start state predicts."""

from dataclasses import dataclass

import numpy as np

from benchmarks.causes.ground_truth.base import GroundTruth, find_onset_steps, require_condition
from benchmarks.causes.run_directory import RunDirectory

EPISODE_COUNT = 400


def compute_threshold_score(values: np.ndarray, is_failure: np.ndarray) -> float:
    """Return Youden's J (true minus false positive rate) of the best threshold on `values`."""
    is_below = values <= np.unique(values)[:, None]
    return float(np.abs(is_below[:, is_failure].mean(1) - is_below[:, ~is_failure].mean(1)).max())


@dataclass(frozen=True)
class StartStateFailure:
    """A threshold on `feature` of the first observation predicts failure far better than one on any other."""

    feature: str
    is_two_sided: bool = False
    """Whether the thresholds are on the absolute values of the features."""
    kind = "start-state-failure"

    @property
    def names(self) -> tuple[str, ...]:
        """The feature's column in `export`."""
        return (f"obs_{self.feature}",)

    def verify_run(self, run: RunDirectory) -> GroundTruth:
        final = run.evaluate_checkpoint(episode_count=EPISODE_COUNT)
        require_condition(0.15 <= final.success_rate <= 0.9, "15% to 90% success", str(final))
        starts = np.array([episode.observations[0] for episode in final.episodes])
        is_failure = np.array([not episode.is_success for episode in final.episodes])
        feature_names = run.create_env().get_wrapper_attr("observation_names")
        scores = {
            name: compute_threshold_score(np.abs(values) if self.is_two_sided else values, is_failure)
            for name, values in zip(feature_names, starts.T, strict=True)
        }
        score = scores.pop(self.feature)
        evidence = f"{final}; Youden's J of {self.feature} {score:.2f}, of others {max(scores.values()):.2f}"
        require_condition(
            score >= max(0.6, max(scores.values()) + 0.2), f"{self.feature} to be the predictor", evidence
        )
        failure_rates = {step: 1 - run.evaluate_checkpoint(step, 100).success_rate for step in run.steps}
        return GroundTruth(evidence, find_onset_steps(failure_rates))
