"""The training return, reward components and success of each episode of a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.success.end_flags import TIME_LIMIT_MULTIPLE
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RAW_REWARD, RewardModel
from rlvisitor.analysis.diagnosis.experiments.trial import Sample


@dataclass(frozen=True)
class RewardSample:
    """A non-empty `Sample` in terms of the training reward. Each array has one value per trial."""

    sample: Sample
    returns: Array
    """The sums of the training reward, which includes a wrapper's shaping."""
    components: Mapping[str, Array]
    successes: Mask | None
    """None if success is unknown."""
    timeouts: Mask
    """Whether the episode lasted until the time limit."""
    goal_name: str | None
    """The component from which `successes` are taken, or None if they are the episodes' outcomes."""

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def agent_id(self) -> str:
        return self.sample.variant.agent_id

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def success_rate(self) -> float | None:
        return None if self.successes is None else float(self.successes.mean())

    @property
    def unsuccessful(self) -> Mask:
        """Whether the episode is known not to have succeeded."""
        return np.zeros(len(self), bool) if self.successes is None else ~self.successes

    @property
    def has_survival_outcomes(self) -> bool:
        """Whether success only means reaching the time limit, which no user or environment has declared."""
        return self.goal_name is None and any(
            judgement.outcome == "success" and judgement.source in ("task", "reward") and is_timeout
            for judgement, is_timeout in zip(self.sample.judgements, self.timeouts, strict=True)
        )


def build_reward_sample(model: RewardModel, sample: Sample) -> RewardSample:
    """Summarise `sample`. The goal component overrides outcomes that are unknown or from the heuristic."""
    keys = {key for weights in model.weights.values() for key in weights}
    columns = {key: np.array([trial.metric_sums.get(key, 0.0) for trial in sample.trials]) for key in keys}
    components = model.compute_components(columns | {RAW_REWARD: sample.returns})
    max_length = max(episode.info.length for episode in model.episodes)
    # An environment may report its time limit as a termination.
    has_limit_flag = max_length % TIME_LIMIT_MULTIPLE == 0 and all(
        episode.info.terminated for episode in model.episodes
    )
    timeouts = np.array(
        [
            not info.terminated or info.truncated or (has_limit_flag and info.length == max_length)
            for info in (trial.info for trial in sample.trials)
        ]
    )
    successes, goal_name = sample.successes, None
    if model.goal_name and all(judgement.source in ("reward", "none") for judgement in sample.judgements):
        successes, goal_name = components[model.goal_name] > 0, model.goal_name
    return RewardSample(
        sample, np.sum([*components.values()], axis=0), components, successes, timeouts, goal_name
    )


def compute_success_means(samples: Sequence[RewardSample]) -> dict[str, float] | None:
    """Return each component's mean in the shortest quarter of the successes, or None without a success.

    A slow success includes the reward that the agent collected while it delayed.
    """
    pairs = [
        (item, item.successes) for item in samples if item.successes is not None and item.successes.any()
    ]
    if not pairs:
        return None
    lengths = np.concatenate([item.sample.lengths[mask] for item, mask in pairs])
    is_short = lengths <= np.quantile(lengths, 0.25)
    return {
        name: float(np.concatenate([item.components[name][mask] for item, mask in pairs])[is_short].mean())
        for name in samples[0].components
    }
