"""Returns from training logs."""

from pydantic import Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel

# The values of `LoggedReturn.source`. They are stored, so they must not change.
EVALUATIONS_FILE = "evaluations.npz"
MONITOR_FILE = "monitor.csv"
EPISODE_BUFFER_SOURCE = "its last training episodes"
# The scalars that are returns, in order of precedence. They are values of `LoggedReturn.source` too.
EVALUATION_RETURN_TAGS = (
    "eval/mean_reward",  # Stable-Baselines3
    "test/reward",  # Tianshou 0.x
    "test/returns_stat/mean",  # Tianshou 1 and 2
)
TRAINING_RETURN_TAGS = (
    "rollout/ep_rew_mean",  # Stable-Baselines3
    "charts/episodic_return",  # CleanRL
    "Train/mean_reward",  # rsl_rl, by iteration like its checkpoints
    "Training/mean_reward",  # rsl_rl 6
    "rewards/step",  # rl_games
    "Reward / Total reward (mean)",  # skrl
    "reward/reward",  # Sample Factory
    "env_runners/episode_return_mean",  # RLlib's progress.csv
    "ray/tune/env_runners/episode_return_mean",  # RLlib's event files
    "train/reward",  # Tianshou 0.x
)
RANGE_EXPLANATION = "the means of the two evaluations nearest to the checkpoint"


class LoggedReturn(FrozenModel):
    """The returns that a training run logged near one checkpoint."""

    source: str
    low: float
    high: float
    """`low` and `high` are the mean returns of the evaluations before and after the checkpoint, or of the
    last two. They are equal if the checkpoint itself was evaluated."""
    deviation: float
    """The standard deviation of the logged returns."""
    episodes: int
    may_be_beaten: bool
    """Whether a higher return is plausible: the logged episodes explored, or training continued after."""
    env_args: Arguments | None = Field(None, exclude_if=lambda arguments: arguments is None)
    """The environment's arguments in the logged episodes. None without a config, and in formats 1 and 2."""

    @property
    def is_from_training(self) -> bool:
        """Whether the episodes are those of training, which explored, rather than evaluations."""
        return self.source in (MONITOR_FILE, EPISODE_BUFFER_SOURCE, *TRAINING_RETURN_TAGS)

    @property
    def text(self) -> str:
        if self.low == self.high:
            return f"{format_number(self.low)} ± {format_number(self.deviation)}"
        return f"{format_number(self.low)} to {format_number(self.high)}"

    @property
    def description(self) -> str:
        """`text` with its source and, for a range, its meaning."""
        return f"{self.text} in {self.source}{'' if self.low == self.high else f' ({RANGE_EXPLANATION})'}"


class TrainingCurve(FrozenModel):
    """A run's logged returns by training step."""

    source: str
    steps: tuple[int, ...]
    returns: tuple[float, ...]
