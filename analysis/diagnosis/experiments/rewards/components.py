"""The training reward as a sum of named components: the logged terms, and the part that they omit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import REWARD_REMAINDER
from rlvisitor.analysis.core.episode import INFO_PREFIX, WRAPPED_REWARD, zero_out_non_finite
from rlvisitor.analysis.core.reward_term_names import Convention, find_convention
from rlvisitor.analysis.core.reward_terms import TOLERANCE, RewardDecomposition, decompose_rewards
from rlvisitor.analysis.core.steps import EpisodeSteps

RAW_REWARD = "reward"
SHAPING = WRAPPED_REWARD.removeprefix(INFO_PREFIX)
UNLOGGED_TITLES = {
    RAW_REWARD: "the environment's reward",
    SHAPING: "the shaping wrapper's reward",
    REWARD_REMAINDER: "the unlogged remainder of the reward",
}
# A goal term that does not end the episode is nonzero on at most this fraction of steps.
MAX_GOAL_FREQUENCY = 0.2
MIN_STEP_COST_FREQUENCY = 0.9
# An unlogged component mixes several terms, so it is a step cost only up to this coefficient of variation.
MAX_UNLOGGED_COST_VARIATION = 0.5
PEAK_QUANTILE = 0.99

_GOAL_PATTERN = re.compile(r"goal|success|finish|complet|solve|arriv|deliver|victory|(?<![a-z])win(?![a-z])")
_SHAPING_PATTERN = re.compile(r"progress|dist|proxim|near|shap|approach|toward|heading|potential")
_PENALTY_PATTERN = re.compile(
    r"penal|cost|crash|colli|death|dead|fail|damage|violat|hazard|lava|illegal|invalid|unsafe|bound|timeout"
    r"|off_?(?:road|track)|(?<![a-z])(?:fall|pit|hit|wall|trap|hole|ctrl)(?![a-z])"
)

Weights = dict[str, float]
"""A linear combination of step table columns, by column key."""


@dataclass(frozen=True)
class RewardModel:
    """The components of one run's training reward, and their properties in its stored `episodes`."""

    weights: Mapping[str, Weights]
    """By component name: an info key, or a key of `UNLOGGED_TITLES`."""
    is_shaped: bool
    """Whether the training reward is `WRAPPED_REWARD`, and is no multiple of the raw reward."""
    episodes: Sequence[EpisodeSteps]

    @property
    def term_names(self) -> list[str]:
        """The components that the environment logs."""
        return [name for name in self.weights if name not in UNLOGGED_TITLES]

    def compute_components(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """Return each component of `columns`, whose rows are steps or episode sums. Missing values are 0."""
        return {name: _combine_columns(weights, columns) for name, weights in self.weights.items()}

    @cached_property
    def _step_values(self) -> dict[str, Array]:
        components = [self.compute_components(episode.stored_columns) for episode in self.episodes]
        return {name: np.concatenate([item[name] for item in components]) for name in self.weights}

    @cached_property
    def _inner_values(self) -> dict[str, Array]:
        """`_step_values` without the terminal steps."""
        ends = np.cumsum([episode.info.length for episode in self.episodes]) - 1
        terminal_rows = ends[[episode.info.terminated for episode in self.episodes]]
        return {name: np.delete(values, terminal_rows) for name, values in self._step_values.items()}

    @cached_property
    def goal_name(self) -> str | None:
        """The sparse, non-negative component that marks the goal, if there is one."""
        for name, values in self._step_values.items():
            if (values < 0).any() or np.mean(values > 0) > MAX_GOAL_FREQUENCY:
                continue
            if name in UNLOGGED_TITLES:
                if name == RAW_REWARD and self.is_shaped:
                    return name
            elif not is_penalty_name(name) and (
                (values.any() and not self._inner_values[name].any())
                or (_GOAL_PATTERN.search(name.lower()) and not _SHAPING_PATTERN.search(name.lower()))
            ):
                return name
        return None

    def compute_peak(self, name: str) -> float:
        """Return a high quantile of the nonzero magnitudes of the component `name` before termination."""
        magnitudes = np.abs(self._inner_values[name])
        return float(np.quantile(magnitudes[magnitudes > 0], PEAK_QUANTILE)) if magnitudes.any() else 0.0

    def has_negative_values(self, name: str) -> bool:
        return bool((self._inner_values[name] < 0).any())

    def is_constant(self, name: str) -> bool:
        """Return whether the component `name` is equal on all steps before termination."""
        return bool(np.allclose(values := self._inner_values[name], values[:1]))

    def is_step_cost(self, name: str) -> bool:
        """Return whether the component `name` is negative on nearly every step before termination."""
        values = self._inner_values[name]
        if not len(values) or np.mean(values < 0) < MIN_STEP_COST_FREQUENCY:
            return False
        is_uniform = values.std() <= MAX_UNLOGGED_COST_VARIATION * -values.mean()
        return name not in UNLOGGED_TITLES or bool(is_uniform)


def is_penalty_name(name: str) -> bool:
    return _PENALTY_PATTERN.search(name.lower()) is not None


def format_component(name: str) -> str:
    """Return the component `name` as a noun phrase."""
    return UNLOGGED_TITLES.get(name, name)


def build_reward_model(episodes: Sequence[EpisodeSteps], trial_keys: Iterable[str] = ()) -> RewardModel:
    """Decompose the training reward of one run.

    Args:
        episodes: Stored episodes that have rewards and share their environment arguments.
        trial_keys: The metric keys of unstored episodes, which may include a term that `episodes` lack.
    """
    is_shaped = _has_shaping(episodes)
    total: Weights = {WRAPPED_REWARD if is_shaped else RAW_REWARD: 1.0}
    # The terms may sum to the training reward, to the wrapper's part of it, or to the raw reward.
    targets = [(REWARD_REMAINDER, total)]
    if is_shaped:
        targets += [(RAW_REWARD, total | {RAW_REWARD: -1.0}), (SHAPING, {RAW_REWARD: 1.0})]
    decompositions = {name: _decompose_target(episodes, target) for name, target in targets}
    remainder_name = next((name for name, item in decompositions.items() if item.is_exact), REWARD_REMAINDER)
    decomposition = decompositions[remainder_name]
    term_weights = {name: weight for name, weight in decomposition.weights.items() if weight}
    stored_keys = {key for episode in episodes for key in episode.stored_columns}
    for key in sorted({*trial_keys, *stored_keys}):
        convention = find_convention(key)
        # Unlike a cost, a bonus is no constraint, so it counts even if the sum is not exact.
        is_bonus = key.endswith("_bonus") and not (decomposition.is_exact and key in stored_keys)
        if convention and (is_bonus if convention == Convention.OPTIONAL else key not in stored_keys):
            term_weights.setdefault(key.removeprefix(INFO_PREFIX), 1.0)
    weights = {name: {INFO_PREFIX + name: weight} for name, weight in term_weights.items()}
    if not weights:
        weights[RAW_REWARD] = {RAW_REWARD: 1.0}
        if not is_shaped:
            return RewardModel(weights, is_shaped, episodes)
        remainder_name = SHAPING
    remainder = total | {key: -weight for item in weights.values() for key, weight in item.items()}
    return RewardModel(weights | {remainder_name: remainder}, is_shaped, episodes)


def _combine_columns(weights: Weights, columns: Mapping[str, Array]) -> Array:
    """Return the linear combination of `columns`, with rounding errors set to 0."""
    parts = [np.zeros(len(columns[RAW_REWARD]))]
    parts += (weight * zero_out_non_finite(columns[key]) for key, weight in weights.items() if key in columns)
    total = np.sum(parts, axis=0)
    return np.where(np.abs(total) <= TOLERANCE * np.abs(parts).sum(axis=0), 0.0, total)


def _has_shaping(episodes: Sequence[EpisodeSteps]) -> bool:
    if not all(WRAPPED_REWARD in episode.stored_columns for episode in episodes):
        return False
    raw, wrapped = (
        zero_out_non_finite(np.concatenate([item.stored_columns[key] for item in episodes], dtype=np.float64))
        for key in (RAW_REWARD, WRAPPED_REWARD)
    )
    scale = max(0.0, raw @ wrapped / (raw @ raw)) if raw.any() else 0.0
    return not np.allclose(wrapped, scale * raw, rtol=1e-4, atol=0)


def _decompose_target(episodes: Sequence[EpisodeSteps], target: Weights) -> RewardDecomposition:
    """Decompose the linear combination `target` as if it were the reward of `episodes`."""
    views = []
    for episode in episodes:
        columns = {key: values for key, values in episode.stored_columns.items() if key != WRAPPED_REWARD}
        columns[RAW_REWARD] = _combine_columns(target, episode.stored_columns)
        views.append(replace(episode, stored_columns=columns))
    return next(iter(decompose_rewards(views).values()), RewardDecomposition({}))
