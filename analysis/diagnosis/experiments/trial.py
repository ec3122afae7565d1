"""Trials: the summaries of episodes that an experiment plays without storing them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import INFO_PREFIX, LIFE_LOST, EpisodeInfo, zero_out_non_finite
from rlvisitor.analysis.core.perturbation import RANDOM_POLICY, Perturbation
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.success.outcome import Judgement, OutcomeSummary

# A trial keeps the state after the reset, and those after this many steps.
EARLY_STEP_COUNT = 20


class Variant(NamedTuple):
    """An agent in a condition. With a seed, it determines an episode."""

    agent_id: str
    condition: Condition

    def with_agent(self, agent_id: str) -> Variant:
        return Variant(agent_id, self.condition)

    def with_perturbation(self, name: str, strength: float) -> Variant:
        return self.with_settings(perturbation=Perturbation(name=name, strength=strength))

    def with_random_actions(self) -> Variant:
        """Replace the policy's actions with uniformly random ones. A changed setting is kept."""
        setting = self.condition.perturbation.setting if self.condition.perturbation else None
        return self.with_settings(perturbation=Perturbation(name=RANDOM_POLICY, strength=1, setting=setting))

    def with_settings(self, **condition_fields: Any) -> Variant:
        """Replace fields of the condition: `greedy`, `step_cap`, `env_args` or `perturbation`."""
        return Variant(self.agent_id, replace(self.condition, **condition_fields))


class Trial(NamedTuple):
    """The summary of one episode. States have a column for each of `list_feature_names`."""

    info: EpisodeInfo
    """Its id is that of a stored episode only if `is_stored`."""
    early_states: Array
    """The states at steps 0 to `EARLY_STEP_COUNT`, or to the end of a shorter episode."""
    final_state: Array
    first_metrics: dict[str, float]
    final_metrics: dict[str, float]
    metric_sums: dict[str, float]
    """Metrics are `LIFE_LOST` and the scalars of `info`, by column key, such as "info_reward_progress"."""
    life_loss_steps: tuple[int, ...]
    is_stored: bool = False
    matches_definition: bool | None = None
    """The result of the environment's success definition, if it has one."""


@dataclass(frozen=True)
class Sample:
    """The trials of one variant, in the order of the requested seeds."""

    variant: Variant
    trials: tuple[Trial, ...]
    judgements: tuple[Judgement, ...]
    is_complete: bool = True
    """False if the time budget or a simulator failure left out seeds. The trials are then a prefix."""
    error: str | None = None
    """How the simulator crashed or hung. The trials before that are a biased sample."""

    def __len__(self) -> int:
        return len(self.trials)

    @cached_property
    def seeds(self) -> list[int | None]:
        return [trial.info.seed for trial in self.trials]

    @cached_property
    def returns(self) -> Array:
        """The sums of the unwrapped environment's rewards."""
        return np.array([trial.info.total_reward or 0.0 for trial in self.trials])

    @cached_property
    def lengths(self) -> Array:
        return np.array([trial.info.length for trial in self.trials], np.int64)

    @cached_property
    def outcomes(self) -> OutcomeSummary:
        return OutcomeSummary.from_judgements(self.judgements)

    @cached_property
    def successes(self) -> Mask | None:
        """Whether each trial succeeded, or None if any outcome is unknown."""
        if not self.trials or any(judgement.outcome == "unknown" for judgement in self.judgements):
            return None
        return np.array([judgement.outcome == "success" for judgement in self.judgements])

    def take(self, indices: Sequence[int]) -> Sample:
        """Return the sample of the trials at `indices`."""
        return replace(
            self,
            trials=tuple(self.trials[index] for index in indices),
            judgements=tuple(self.judgements[index] for index in indices),
        )


def list_feature_names(parts: Sequence[ObservationPart]) -> list[str]:
    """Return the names of the columns of a trial's states. Images have none."""
    return [name for part in parts if part.kind != "image" for name in part.feature_names]


def list_feature_titles(parts: Sequence[ObservationPart]) -> list[str]:
    """Return the display names of the columns of `list_feature_names`."""
    return [title for part in parts if part.kind != "image" for title in part.feature_titles]


def list_kept_steps(length: int) -> Array:
    """Return the steps whose states a trial keeps: the early ones, then the final one."""
    return np.append(np.arange(min(length, EARLY_STEP_COUNT) + 1), length)


def build_trial(
    info: EpisodeInfo, parts: Sequence[ObservationPart], states: Observation, scalars: Mapping[str, Array]
) -> Trial:
    """Summarise an episode.

    Args:
        states: The unnormalised values of each part that is no image, at `list_kept_steps`.
        scalars: The scalar signals, with NaN at the steps that lack one.
    """
    columns = [part.to_features(states[part.key]) for part in parts if part.kind != "image"]
    features = np.hstack([np.empty((len(list_kept_steps(info.length)), 0)), *columns], dtype=np.float32)
    metrics = {
        key: values for key, values in scalars.items() if key.startswith(INFO_PREFIX) or key == LIFE_LOST
    }
    first_metrics, final_metrics = (
        {key: float(values[step]) for key, values in metrics.items() if np.isfinite(values[step])}
        for step in (0, -1)
    )
    return Trial(
        info,
        features[:-1],
        features[-1],
        first_metrics,
        final_metrics,
        {key: float(zero_out_non_finite(values).sum()) for key, values in metrics.items()},
        tuple(np.flatnonzero(metrics[LIFE_LOST] == 1).tolist()) if LIFE_LOST in metrics else (),
    )
