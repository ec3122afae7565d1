"""The decomposition of rewards into the terms that an environment logs in `info`, and a remainder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import INFO_PREFIX, WRAPPED_REWARD, EpisodeInfo, zero_out_non_finite
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.reward_term_names import Convention, find_convention

# Relative to the sum of the magnitudes at a step. It admits the rounding error of float32.
TOLERANCE = 1e-6
MAX_REGRESSION_STEPS = 50_000
# With fewer steps, a fit can be exact by chance.
MIN_STEPS_PER_FITTED_TERM = 3

Terms = dict[str, Array]
"""The value of each term at each step, by info key."""
NO_TERMS_MESSAGE = (
    "No episode has reward terms. Log them in the environment's info dict as reward_NAME, NAME_reward or "
    "a nested dict such as reward_terms."
)


class EpisodeColumns(Protocol):
    """The members of `EpisodeSteps` that a decomposition reads."""

    @property
    def info(self) -> EpisodeInfo: ...
    @property
    def agent(self) -> AgentEntry: ...
    @property
    def stored_columns(self) -> Mapping[str, Array]: ...


@dataclass(frozen=True)
class RewardDecomposition:
    """The terms of one reward function: reward = sum of weight * term, plus the remainder."""

    weights: Mapping[str, float]
    """By info key, such as "reward_progress". All are 1 unless fitted weights reproduce the reward."""
    is_exact: bool = False
    """Whether the remainder is 0 at every step."""
    sums_to_wrapped_reward: bool = False
    """Whether the terms sum to the reward after the environment's wrappers, instead of the raw reward."""

    @property
    def is_fitted(self) -> bool:
        return any(weight != 1 for weight in self.weights.values())

    def read_terms(self, episode: EpisodeColumns) -> Terms:
        """Return the unweighted terms. A value that is missing or not finite counts as 0."""
        return {name: _read_column([episode], INFO_PREFIX + name) for name in self.weights}

    def compute_contributions(self, episode: EpisodeColumns) -> Terms:
        """Return each term multiplied by its weight."""
        return {name: self.weights[name] * values for name, values in self.read_terms(episode).items()}

    def compute_remainder(self, episode: EpisodeColumns) -> Array:
        """Return the reward minus the contributions at each step, or NaNs if `episode` has no rewards."""
        if "reward" not in episode.stored_columns:
            return np.full(episode.info.length, np.nan)
        contributions = [*self.compute_contributions(episode).values()]
        return _compute_residual(_read_column([episode], "reward"), contributions)

    def describe(self) -> str:
        """State in a sentence how the terms relate to the reward."""
        if self.is_fitted:
            weights = (f"{format_number(weight)} × {name}" for name, weight in self.weights.items())
            return f"Weighted by a fit that reproduces the reward exactly: {', '.join(weights)}."
        if self.sums_to_wrapped_reward:
            return "The terms sum to wrapped_reward. The remainder is the raw reward minus their sum."
        if self.is_exact:
            return "The terms, as logged, sum to the reward."
        return "The terms are as logged. The remainder is the reward minus their sum."


def decompose_rewards(episodes: Sequence[EpisodeColumns]) -> dict[str, RewardDecomposition]:
    """Return the decomposition of each of `episodes`, by id. An agent that logs no term is omitted.

    The episodes of one run with equal environment arguments have one reward function, so they share one
    decomposition, and the terms of their checkpoints are comparable.
    """
    keys_by_agent: dict[str, dict[str, object]] = defaultdict(dict)
    for episode in episodes:
        keys_by_agent[episode.agent.id].update(episode.stored_columns)
    names_by_agent = {
        agent_id: [key.removeprefix(INFO_PREFIX) for key in keys if find_convention(key)]
        for agent_id, keys in keys_by_agent.items()
    }
    groups: dict[object, list[EpisodeColumns]] = defaultdict(list)
    for episode in episodes:
        if names_by_agent[(agent := episode.agent).id]:
            argument_parts = agent.condition_by_episode[episode.info.id].name_parts
            arguments = tuple(part for part in argument_parts if "=" in part)
            groups[agent.spec.env.id, agent.spec.run, arguments].append(episode)
    decompositions: dict[str, RewardDecomposition] = {}
    for group in groups.values():
        names = dict.fromkeys(name for episode in group for name in names_by_agent[episode.agent.id])
        if (decomposition := _decompose_group(group, [*names])).weights:
            decompositions |= {episode.info.id: decomposition for episode in group}
    return decompositions


def _decompose_group(episodes: Sequence[EpisodeColumns], names: Sequence[str]) -> RewardDecomposition:
    """Select and weight the terms among the info keys `names`, for `episodes` of one reward function."""
    candidates = {name: _read_column(episodes, INFO_PREFIX + name) for name in names}
    if not (episodes_have_rewards := all("reward" in episode.stored_columns for episode in episodes)):
        candidates = _drop_optional_terms(candidates)
    rewards = wrapped_rewards = _read_column(episodes, "reward")
    if all(WRAPPED_REWARD in episode.stored_columns for episode in episodes):
        wrapped_rewards = _read_column(episodes, WRAPPED_REWARD)
    is_shaped = not _is_sum(rewards, [wrapped_rewards])
    starts = np.cumsum([0, *(episode.info.length for episode in episodes[:-1])])
    candidates = _drop_running_sums(candidates, [rewards, wrapped_rewards], starts)
    distinct_terms = _drop_totals(_drop_aliases(candidates), wrapped_rewards)
    logged_terms = _drop_optional_terms(distinct_terms)
    if episodes_have_rewards:
        for terms in (_drop_optional_terms(candidates), logged_terms, distinct_terms):
            is_exact = _is_sum(rewards, [*terms.values()])
            if terms and (is_exact or (is_shaped and _is_sum(wrapped_rewards, [*terms.values()]))):
                return RewardDecomposition(dict.fromkeys(terms, 1.0), is_exact, not is_exact)
        # A fit to the raw reward would give a shaping term the weight 0, and so hide it.
        for terms in () if is_shaped else (logged_terms, distinct_terms):
            if weights := _fit_weights(terms, rewards):
                return RewardDecomposition(weights, is_exact=True)
    return RewardDecomposition(dict.fromkeys(logged_terms, 1.0))


def _read_column(episodes: Sequence[EpisodeColumns], key: str) -> Array:
    """Concatenate the column `key`, with 0 for values that are missing or not finite."""
    parts = [
        episode.stored_columns[key] if key in episode.stored_columns else np.zeros(episode.info.length)
        for episode in episodes
    ]
    return zero_out_non_finite(np.concatenate(parts, dtype=np.float64))


def _compute_residual(total: Array, parts: Sequence[Array]) -> Array:
    """Return `total` minus the sum of `parts`, with rounding errors set to 0."""
    residual, magnitude = total.copy(), np.abs(total)
    for part in parts:
        residual -= part
        magnitude += np.abs(part)
    return np.where(np.abs(residual) <= TOLERANCE * magnitude, 0.0, residual)


def _is_sum(total: Array, parts: Sequence[Array]) -> bool:
    """Return whether `parts` sum to `total` at every step. A sample rejects most mismatches first."""
    stride = 1 + len(total) // 256
    return not (
        _compute_residual(total[::stride], [part[::stride] for part in parts]).any()
        or _compute_residual(total, parts).any()
    )


def _get_convention(name: str) -> Convention | None:
    return find_convention(INFO_PREFIX + name)


def _drop_optional_terms(terms: Terms) -> Terms:
    return {name: values for name, values in terms.items() if _get_convention(name) != Convention.OPTIONAL}


def _drop_running_sums(terms: Terms, rewards: Sequence[Array], starts: Array) -> Terms:
    """Drop each term that accumulates one of `rewards`, or another term, from the rows `starts` on."""

    def is_running_sum(values: Array) -> bool:
        previous_values = np.roll(values, 1)
        previous_values[starts] = 0
        increments = (other for other in (*rewards, *terms.values()) if other is not values)
        return bool(previous_values.any()) and any(
            _is_sum(values, [previous_values, increment]) for increment in increments
        )

    return {name: values for name, values in terms.items() if not is_running_sum(values)}


def _drop_aliases(terms: Terms) -> Terms:
    """Drop each term that equals one of a preferred convention, as `forward_reward` does in Ant-v4."""
    ranks = {name: _get_convention(name) or 0 for name in terms}
    return {
        name: values
        for name, values in terms.items()
        if not values.any()
        or not any(ranks[other] < ranks[name] and _is_sum(values, [terms[other]]) for other in terms)
    }


def _drop_totals(terms: Terms, rewards: Array) -> Terms:
    """Drop the terms that equal `rewards`, unless no other term has a value."""
    partial_terms = {name: values for name, values in terms.items() if not _is_sum(rewards, [values])}
    has_values = any(values.any() for values in _drop_optional_terms(partial_terms).values())
    return partial_terms if has_values else terms


def _fit_weights(terms: Terms, rewards: Array) -> dict[str, float] | None:
    """Return the only weights under which `terms` sum to `rewards`, or None if there are none or several."""
    active_terms = {name: values for name, values in terms.items() if values.any()}
    if not active_terms or len(rewards) < MIN_STEPS_PER_FITTED_TERM * len(active_terms):
        return None
    columns = [*active_terms.values()]
    # A constant remainder is a term that is not logged, though a survival bonus could absorb it.
    remainder = _compute_residual(rewards, columns)
    if np.allclose(remainder, remainder[0], rtol=1e-3, atol=0) and np.ptp(rewards):
        return None
    # The row of each term's largest magnitude keeps a sparse term in the sample.
    rows = np.union1d(
        np.arange(0, len(rewards), 1 + len(rewards) // MAX_REGRESSION_STEPS),
        [np.abs(values).argmax() for values in columns],
    )
    scales = np.array([np.abs(values).max() for values in columns])
    matrix = np.column_stack([values[rows] for values in columns]) / scales
    solution, _, rank, _ = np.linalg.lstsq(matrix, rewards[rows], rcond=TOLERANCE)
    if rank < len(columns):
        return None
    solution[np.abs(solution) <= TOLERANCE * np.abs(solution).max()] = 0
    for digit_count in (4, 8):
        weights = [float(f"{weight:.{digit_count}g}") for weight in solution / scales]
        if _is_sum(rewards, [weight * values for weight, values in zip(weights, columns, strict=True)]):
            fitted_weights = dict.fromkeys(terms, 1.0) | dict(zip(active_terms, weights, strict=True))
            return {
                name: weight
                for name, weight in fitted_weights.items()
                if weight or _get_convention(name) != Convention.OPTIONAL
            }
    return None
