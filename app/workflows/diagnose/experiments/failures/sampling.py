"""The episodes of a failure search: random seeds, screened start states and replays, within a budget."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Trial, Variant
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.options import DEFAULT_SECONDS

# The worker time of the whole experiment, as a fraction of the diagnosis's duration.
WORKER_TIME_FRACTION = 0.4
ROUND_SECONDS = 0.7
MAX_ROUND_SIZE = 200
FIRST_ROUND_SIZE = 2
# Other experiments use consecutive seeds from 0, so screening from here cannot overlap them.
FIRST_SCREENED_SEED = 1_000_000
MAX_REPLAY_COUNT = 3
REPLAY_TOLERANCE = 1e-4

Reproducibility = Literal["episode", "start", "none", "untested"]
"""What a seed determines."""


class TrialSampler:
    """Plays the baseline in small rounds, and keeps random and selected seeds apart.

    A `budget_fraction` is the part of the experiment's budget after which a method starts no further round.
    """

    def __init__(self, context: ExperimentContext) -> None:
        self.context = context
        self.random_trials: list[Trial] = []
        """Those on the seeds 0, 1, …, from which alone rates are estimated."""
        self.selected_trials: list[Trial] = []
        """Those on seeds that were selected by their start state."""
        self.screened_trials: list[Trial] = []
        """Trials of one step, on the seeds from `FIRST_SCREENED_SEED`."""
        self.error: str | None = None
        self._total_seconds = context.seconds_left

    @property
    def scale(self) -> float:
        """The factor for limits on episode counts, which is above 1 in a longer diagnosis."""
        return max(1.0, self._total_seconds / DEFAULT_SECONDS)

    def has_budget(self, budget_fraction: float) -> bool:
        """Limit the elapsed time too, since the workers also serve the other experiments."""
        max_seconds = budget_fraction * WORKER_TIME_FRACTION * self._total_seconds
        min_seconds_left = (1 - math.sqrt(budget_fraction)) * self._total_seconds
        return (
            not self.error
            and self.context.share.used_seconds < max_seconds
            and self.context.seconds_left > min_seconds_left
        )

    def judge_trials(self, trials: Sequence[Trial]) -> Sample:
        """Judge `trials` again, since the reward heuristic changes with further episodes."""
        return self.context.pool.judge_trials(self.context.baseline, trials)

    def play_random_seeds(self, count: int, budget_fraction: float) -> list[Trial]:
        start = len(self.random_trials)
        trials = self._play_rounds(self.context.baseline, range(start, start + count), budget_fraction)
        self.random_trials += trials
        return trials

    def play_selected_seeds(self, seeds: Sequence[int], budget_fraction: float) -> list[Trial]:
        trials = self._play_rounds(self.context.baseline, seeds, budget_fraction)
        self.selected_trials += trials
        return trials

    def screen_start_states(self, count: int, budget_fraction: float) -> list[Trial]:
        """Play one step on each of `count` new seeds."""
        start = FIRST_SCREENED_SEED + len(self.screened_trials)
        variant = self.context.baseline.with_settings(step_cap=1)
        trials = self._play_rounds(variant, range(start, start + count), budget_fraction)
        self.screened_trials += trials
        return trials

    def check_reproducibility(self) -> Reproducibility:
        """Play the shortest random trials again. Their length as the step cap bypasses the trial cache."""
        seconds = self.context.get_episode_seconds(self.context.baseline) or math.inf
        replay_count = MAX_REPLAY_COUNT if MAX_REPLAY_COUNT * seconds <= ROUND_SECONDS else 1
        trials = sorted(self.random_trials, key=lambda trial: trial.info.length)[:replay_count]
        if not trials:
            return "untested"
        variant = self.context.baseline.with_settings(step_cap=trials[-1].info.length)
        replays = self.context.play_variant(variant, list_seeds(trials)).trials
        if not (pairs := [*zip(trials, replays, strict=False)]):
            return "untested"
        if not all(_is_close(trial.early_states[0], replay.early_states[0]) for trial, replay in pairs):
            return "none"
        is_identical = all(_is_close(*map(_summarise_ending, pair)) for pair in pairs)
        return "episode" if is_identical else "start"

    def _play_rounds(self, variant: Variant, seeds: Sequence[int], budget_fraction: float) -> list[Trial]:
        trials: list[Trial] = []
        while len(trials) < len(seeds) and self.has_budget(budget_fraction):
            seconds = self.context.get_episode_seconds(variant)
            size = int(ROUND_SECONDS / seconds) if seconds else FIRST_ROUND_SIZE
            size = max(self.context.scheduler.slot_count, min(size, MAX_ROUND_SIZE))
            sample = self.context.play_variant(variant, seeds[len(trials) : len(trials) + size])
            trials += sample.trials
            self.error = sample.error
            if not sample.is_complete:
                break
        return trials


def list_seeds(trials: Sequence[Trial]) -> list[int]:
    return [trial.info.seed for trial in trials if trial.info.seed is not None]


def _summarise_ending(trial: Trial) -> list[float]:
    return [trial.info.length, trial.info.total_reward or 0, *trial.final_state.tolist()]


def _is_close(first: Sequence[float] | Array, second: Sequence[float] | Array) -> bool:
    return bool(np.allclose(first, second, REPLAY_TOLERANCE, REPLAY_TOLERANCE**2, equal_nan=True))
