"""The step table: one row of scalars per step of a set of episodes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import AgentEntry, build_short_titles
from rlvisitor.analysis.core.columns import (
    BUILTIN_COLUMNS,
    CONDITION,
    OUTCOME,
    OUTCOME_SOURCE,
    REWARD_REMAINDER,
    TEXT_PREFIX,
    Column,
    describe_column,
)
from rlvisitor.analysis.core.conditions import Condition, build_condition_titles
from rlvisitor.analysis.core.episode import ENTROPY, LIFE_LOST, VALUE, EpisodeInfo, zero_out_non_finite
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.returns import compute_critic_returns
from rlvisitor.analysis.core.reward_terms import RewardDecomposition, decompose_rewards
from rlvisitor.analysis.core.success.outcome import OUTCOMES, SOURCE_DESCRIPTIONS, Judgement

COMPLETED_RETURN = "completed_return"
"""The key of the return that is bootstrapped from the critic near a truncation. No menu lists it."""


@dataclass(frozen=True)
class EpisodeSteps:
    """One episode's rows of a step table."""

    info: EpisodeInfo
    agent: AgentEntry
    stored_columns: Mapping[str, Array]
    """Observation columns have one extra row, for the final observation."""

    @property
    def condition(self) -> Condition:
        return self.agent.condition_by_episode[self.info.id]

    @property
    def judgement(self) -> Judgement:
        return self.agent.judgement_by_episode[self.info.id]

    def get_column(self, key: str) -> Array:
        """Return the stored or derived column `key`, or all NaN if the episode lacks it."""
        if key in self.stored_columns:
            return self.stored_columns[key][: self.info.length]
        if key in DERIVED_COLUMNS:
            return DERIVED_COLUMNS[key](self)
        # float64 would widen the other episodes' float32 values, and change how they compare with a literal.
        return np.full(self.info.length, np.nan, np.float32)

    @property
    def finite_rewards(self) -> Array:
        """The rewards with non-finite values set to 0. All NaN if the episode has no rewards."""
        if "reward" not in self.stored_columns:
            return self.get_column("reward")
        return zero_out_non_finite(self.stored_columns["reward"])

    @property
    def has_true_return(self) -> bool:
        """Whether the "true_return" column, the Monte Carlo return, can be computed."""
        return VALUE in self.stored_columns and self.agent.spec.has_comparable_critic

    @cached_property
    def critic_returns(self) -> tuple[Array, Array]:
        """The Monte Carlo and bootstrapped returns, as from `compute_critic_returns`."""
        critic = self.agent.spec.critic
        if critic is None or not self.has_true_return:
            return np.full(self.info.length, np.nan), np.full(self.info.length, np.nan)
        return compute_critic_returns(
            rewards=self.stored_columns["reward"],
            life_lost=self.get_column(LIFE_LOST) == 1,
            terminated=self.info.terminated,
            last_value=self.stored_columns[VALUE][-1],
            units=critic,
            entropy=self.get_column(ENTROPY),
        )


DERIVED_COLUMNS: dict[str, Callable[[EpisodeSteps], Array]] = {
    "t": lambda episode: np.arange(episode.info.length),
    "steps_to_end": lambda episode: np.arange(episode.info.length)[::-1],
    "cumulative_reward": lambda episode: np.cumsum(episode.finite_rewards),
    "future_reward": lambda episode: np.cumsum(episode.finite_rewards[::-1])[::-1],
    "true_return": lambda episode: episode.critic_returns[0],
    COMPLETED_RETURN: lambda episode: episode.critic_returns[1],
    "value_error": lambda episode: episode.get_column(VALUE) - episode.critic_returns[0],
}


@dataclass(frozen=True)
class Categories:
    """The values of a categorical column."""

    codes: Array
    """For each row, an index into `keys` and `labels`."""
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    masks: Mapping[str, Mask] | None = None
    """Row masks by key, for categories that can overlap."""

    @property
    def has_ungrouped_code(self) -> bool:
        """Whether code 0 marks the rows that are in no category."""
        return self.keys[0] == ""

    def get_row_mask(self, codes: Sequence[int]) -> Mask:
        """Return a mask of the rows that are in any of the categories `codes`."""
        row_mask: Mask = np.isin(np.arange(len(self.keys)), codes)[self.codes]
        if self.masks:
            for code in codes:
                row_mask |= self.masks.get(self.keys[code], False)
        return row_mask


class StepTable:
    """The concatenated steps of `episodes`. Columns are computed on first access, and cached."""

    def __init__(self, episodes: Sequence[EpisodeSteps]) -> None:
        self.episodes = tuple(episodes)
        self.agents = tuple({episode.agent.id: episode.agent for episode in episodes}.values())
        self.lengths = np.array([episode.info.length for episode in episodes], np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.lengths)])
        """The first row of each episode, followed by the total row count."""
        self.episode_index_by_id = {episode.info.id: index for index, episode in enumerate(episodes)}
        self._value_cache: dict[str, Array] = {}
        self._category_cache: dict[str, Categories] = {}
        self._category_factories: Mapping[str, Callable[[], Categories]] = {}
        self._value_factories: Mapping[str, Callable[[], Array]] = {}

    def with_computed_columns(
        self,
        category_factories: Mapping[str, Callable[[], Categories]],
        value_factories: Mapping[str, Callable[[], Array]],
    ) -> StepTable:
        """Return a shallow copy with additional, lazily computed columns.

        Args:
            category_factories: By key, a function that computes a categorical column. The table caches it.
            value_factories: By key, a function that returns a numeric column. It is called on each access.
        """
        table = copy.copy(self)
        table._category_cache = {}
        table.reward_decompositions = self.reward_decompositions
        table._category_factories, table._value_factories = category_factories, value_factories
        for property_name in ("columns", "numeric_columns"):
            vars(table).pop(property_name, None)
        return table

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The columns that at least one episode has, by key, in menu order."""
        stored_keys = dict.fromkeys(key for episode in self.episodes for key in episode.stored_columns)
        keys = {*stored_keys, "agent", "episode", "t", "steps_to_end"}
        if "reward" in stored_keys:
            keys |= {"cumulative_reward", "future_reward"}
            if self.reward_decompositions:
                keys.add(REWARD_REMAINDER)
        keys |= {*self._category_factories, *self._value_factories}
        if any(episode.has_true_return for episode in self.episodes):
            keys |= {"true_return", "value_error"}
        if any(agent.spec.training_step is not None for agent in self.agents):
            keys.add("checkpoint")
        if len({agent.spec.run for agent in self.agents}) > 1:
            keys.add("run")
        if len({group.condition for agent in self.agents for group in agent.conditions}) > 1:
            keys.add(CONDITION)
        if any(group.outcomes.sources for agent in self.agents for group in agent.conditions):
            keys.add(OUTCOME)
        builtin_columns = {column.key: column for column in BUILTIN_COLUMNS if column.key in keys}
        return builtin_columns | {
            key: describe_column(key) for key in stored_keys if key not in builtin_columns
        }

    @cached_property
    def reward_decompositions(self) -> dict[str, RewardDecomposition]:
        """The reward terms by episode id, for the agents that log any."""
        return decompose_rewards(self.episodes)

    @cached_property
    def numeric_columns(self) -> dict[str, Column]:
        return {key: column for key, column in self.columns.items() if not column.is_categorical}

    @property
    def intrinsic_numeric_columns(self) -> dict[str, Column]:
        """`numeric_columns` without those of `with_computed_columns`, such as an embedding's distortion."""
        return {
            key: column for key, column in self.numeric_columns.items() if key not in self._value_factories
        }

    def get_values(self, key: str) -> Array:
        """Return the numeric column `key`, with NaN for the episodes that lack it.

        Raises:
            VisitorError: If no episode has the column.
        """
        if key in self._value_factories:
            return self._value_factories[key]()
        if key not in self._value_cache:
            if key not in self.columns and key != COMPLETED_RETURN:
                raise VisitorError(
                    f"There is no column {key!r}. Available columns: {', '.join(self.numeric_columns)}."
                )
            self._value_cache[key] = np.concatenate(
                [self._compute_column(episode, key) for episode in self.episodes]
            )
        return self._value_cache[key]

    def _compute_column(self, episode: EpisodeSteps, key: str) -> Array:
        if key == REWARD_REMAINDER and (terms := self.reward_decompositions.get(episode.info.id)):
            return terms.compute_remainder(episode)
        return episode.get_column(key)

    def get_categories(self, key: str) -> Categories:
        """Return the categorical column `key`."""
        if key not in self._category_cache:
            if key in self._category_factories:
                categories = self._category_factories[key]()
            elif key == "action" or key.startswith(TEXT_PREFIX):
                categories = self._build_step_categories(key)
            else:
                categories = self._build_episode_categories(key)
            self._category_cache[key] = categories
        return self._category_cache[key]

    def find_category(self, token: str) -> tuple[str, int] | None:
        """Return the column and code of the `token` "column:key", or None if the table lacks either."""
        column, _, key = token.partition(":")
        if column not in self.columns or not self.columns[column].is_categorical:
            return None
        keys = self.get_categories(column).keys
        return (column, keys.index(key)) if key in keys else None

    def repeat_per_row(self, episode_values: Sequence[object] | Array) -> Array:
        """Expand one value per episode to one value per row."""
        return np.repeat(np.asarray(episode_values), self.lengths)

    @property
    def row_episode_indices(self) -> Array:
        """For each row, an index into `episodes`."""
        return self.repeat_per_row(np.arange(len(self.episodes), dtype=np.int32))

    def get_episode_rows(self, episode_index: int) -> slice:
        return slice(int(self.starts[episode_index]), int(self.starts[episode_index + 1]))

    def find_row(self, episode_id: str, t: int) -> int | None:
        """Return the row of step `t`, clipped to the episode, or None if the table lacks the episode."""
        index = self.episode_index_by_id.get(episode_id)
        return None if index is None else int(self.starts[index] + min(max(t, 0), self.lengths[index] - 1))

    def locate_row(self, row: int) -> tuple[EpisodeSteps, int]:
        """Return the episode that contains `row`, and the step index within it."""
        index = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.episodes[index], int(row - self.starts[index])

    @cached_property
    def short_titles(self) -> dict[str, str]:
        """Each agent's shortest unique title, by agent id."""
        return build_short_titles(self.agents)

    def _build_episode_categories(self, key: str) -> Categories:
        """Build a column that is constant within an episode."""
        if key == OUTCOME:
            outcome_codes = np.array(
                [OUTCOMES.index(episode.judgement.outcome) for episode in self.episodes], np.int32
            )
            return Categories(self.repeat_per_row(outcome_codes), OUTCOMES, OUTCOMES)
        if key == OUTCOME_SOURCE:
            sources = tuple(SOURCE_DESCRIPTIONS)
            source_codes = np.array(
                [sources.index(episode.judgement.source) for episode in self.episodes], np.int32
            )
            return Categories(self.repeat_per_row(source_codes), sources, sources)
        condition_titles = build_condition_titles(
            group.condition for agent in self.agents for group in agent.conditions
        )
        if key == "checkpoint":
            training_steps = [episode.agent.spec.training_step for episode in self.episodes]
            unique_steps, codes = np.unique(
                [-1 if step is None else step for step in training_steps], return_inverse=True
            )
            keys = tuple(map(str, unique_steps))
            labels = tuple(
                f"{format_compact(step)} steps" if step >= 0 else "unknown" for step in unique_steps
            )
            return Categories(self.repeat_per_row(codes.astype(np.int32)), keys, labels)
        key_label_getters: dict[str, Callable[[EpisodeSteps], tuple[str, str]]] = {
            "env": lambda episode: (episode.agent.spec.env.id, episode.agent.spec.env.id),
            "run": lambda episode: (episode.agent.spec.run, episode.agent.spec.run),
            CONDITION: lambda episode: (episode.condition.name, condition_titles[episode.condition.name]),
            "agent": lambda episode: (episode.agent.id, self.short_titles[episode.agent.id]),
            "episode": lambda episode: (
                episode.info.id,
                f"{self.short_titles[episode.agent.id]}, {episode.info.title}",
            ),
        }
        pairs = [key_label_getters[key](episode) for episode in self.episodes]
        code_by_pair = {pair: code for code, pair in enumerate(dict.fromkeys(pairs))}
        codes = np.array([code_by_pair[pair] for pair in pairs], np.int32)
        keys, labels = zip(*code_by_pair, strict=True)
        return Categories(self.repeat_per_row(codes), keys, labels)

    def _build_step_categories(self, key: str) -> Categories:
        """Build the action column or a text column.

        Categories are matched by name, since two agents of one environment can number them differently.
        """
        code_by_name: dict[str, int] = {}
        episode_codes = []
        # An agent can have thousands of tasks, so its names are looked up once.
        last_names: tuple[str, ...] = ()
        codes = np.zeros(0, np.int32)
        names: tuple[str, ...]
        for episode in self.episodes:
            spec = episode.agent.spec
            if key not in episode.stored_columns:
                names, indices = ("not available",), np.zeros(episode.info.length, np.intp)
            elif key == "action":
                names, indices = spec.action.names, episode.stored_columns[key] - spec.action.start
            else:
                names, indices = spec.text_categories[key], episode.stored_columns[key].astype(np.intp)
            if names is not last_names:
                codes = np.array(
                    [code_by_name.setdefault(name, len(code_by_name)) for name in names], np.int32
                )
                last_names = names
            episode_codes.append(codes[indices])
        return Categories(np.concatenate(episode_codes), tuple(code_by_name), tuple(code_by_name))
