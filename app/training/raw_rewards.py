"""Access to raw rewards under a vector environment's wrappers, and checks that they are reachable."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.specs import PASSIVE_VEC_WRAPPERS
from rlvisitor.analysis.envs.raw_reward_monitor import iter_env_layers
from rlvisitor.analysis.envs.vector_inspection import SubEnvInfo, list_vector_wrappers

REWARD_PRESERVING_WRAPPERS = (*PASSIVE_VEC_WRAPPERS, "VecFrameStack", "RecordEpisodeStatistics")
LIFE_LOSS_ERROR = (
    "With {setting}=True an episode ends at a lost life, so its score is not that of a whole game. "
    "Omit it. To train on single lives, wrap each environment in Stable-Baselines3's EpisodicLifeEnv."
)


class RewardAccumulator:
    """The sum of an unwrapped vector environment's rewards, since a wrapper may step it several times."""

    def __init__(self) -> None:
        self._total: Array | None = None

    def add(self, rewards: Any) -> None:
        # Copy, because reward wrappers modify the array in place.
        values = np.array(rewards.tolist() if hasattr(rewards, "detach") else rewards, np.float64)
        self._total = values if self._total is None else self._total + values

    def pop(self, default: Any = None) -> Any:
        """Return the sum since the last call, or `default` if nothing was added."""
        total, self._total = self._total, None
        return default if total is None else total


def find_wrapper_to_intercept(vector_env: Any) -> Any | None:
    """Return the innermost vector wrapper if raw rewards must be intercepted under it, or else None.

    An interceptor is avoided where possible, because it lengthens the user's chain of wrappers, which SB3's
    `EvalCallback` compares with that of its evaluation environment.
    """
    wrappers, envs = list_vector_wrappers(vector_env), getattr(vector_env.unwrapped, "envs", [None])
    has_reward_monitors = all(isinstance(env, gym.Wrapper) for env in envs)
    if has_reward_monitors or all(
        type(wrapper).__name__ in REWARD_PRESERVING_WRAPPERS for wrapper in wrappers
    ):
        return None
    return wrappers[-1]


def check_full_games(env: gym.Env[Any, Any]) -> None:
    """Reject an environment whose `AtariPreprocessing` restarts the game at each lost life."""
    if any(
        isinstance(layer, gym.wrappers.AtariPreprocessing) and layer.terminal_on_life_loss
        for layer in iter_env_layers(env)
    ):
        raise VisitorError(LIFE_LOSS_ERROR.format(setting="terminal_on_life_loss"))


def check_worker_rewards(vector_env: Any, sub_envs: Sequence[SubEnvInfo]) -> None:
    """Reject sub-environments in worker processes unless their wrappers are known to keep rewards raw."""
    wrappers = [wrapper for sub_env in sub_envs for wrapper in sub_env.wrappers]
    if altering_wrappers := [wrapper.name for wrapper in wrappers if wrapper.may_alter_rewards]:
        raise VisitorError(
            f"{altering_wrappers[0]} may change rewards or episode ends, and it runs in a worker process, "
            "where raw rewards cannot be read. Put RecordEpisodes around each environment, in its factory."
        )
    if any(wrapper.name == "AtariPreprocessing" for wrapper in wrappers) and any(
        vector_env.unwrapped.get_attr("terminal_on_life_loss")
    ):
        raise VisitorError(LIFE_LOSS_ERROR.format(setting="terminal_on_life_loss"))


def check_ale_vector(vector_env: Any) -> None:
    """Reject an unwrapped `AtariVectorEnv` unless its `spec` shows raw rewards and whole games."""
    if vector_env.batch_size != vector_env.num_envs:
        raise VisitorError(
            f"`batch_size` must equal `num_envs`, got {vector_env.batch_size} and {vector_env.num_envs}: "
            "ALE would return different environments at each step. Omit `batch_size`."
        )
    if vector_env.spec is None:
        raise VisitorError(
            "An AtariVectorEnv that was built directly does not expose `reward_clipping` or `episodic_life`, "
            'so its scores cannot be verified. Make it with gymnasium.make_vec("ALE/Pong-v5", num_envs, '
            "reward_clipping=False), with your game's id."
        )
    if vector_env.spec.kwargs.get("reward_clipping", True):
        raise VisitorError(
            "ALE clips these rewards, so the scores would be wrong. Make it with reward_clipping=False, "
            "and clip with gymnasium.wrappers.vector.ClipReward."
        )
    for setting in ("episodic_life", "life_loss_info"):
        if vector_env.spec.kwargs.get(setting):
            raise VisitorError(LIFE_LOSS_ERROR.format(setting=setting))
