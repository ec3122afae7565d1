"""Rollouts as time series of variables, with the filters, fan charts and histograms of MDPvis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import INFO_PREFIX, SUCCESS_SIGNALS, EpisodeInfo, zero_out_non_finite
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.success.outcome import OUTCOMES, Outcome, OutcomeSummary
from rlvisitor.analysis.outcomes.domain import Columns, Parameter, resolve_parameters

RETURN = "return"
REWARD = "reward"
PERCENTILES = np.array([0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100])
HISTOGRAM_BINS = 15
# A set with more values than this is subsampled in time, with a stride that is a power of 2.
MAX_VALUE_COUNT = 80_000_000
# The step outputs of a domain that flag how a rollout ends, so that their mean over steps is meaningless.
SUCCESS_VARIABLES = frozenset(signal.removeprefix(INFO_PREFIX) for signal in SUCCESS_SIGNALS)


class RolloutFilter(NamedTuple):
    """The condition `low` <= `variable` <= `high` at step `t` or, if `t` is None, at the rollout's end."""

    variable: str
    t: int | None
    low: float
    high: float
    step_count: int = 1
    """The number of steps from `t` on, at any one of which the condition must hold."""


@dataclass(frozen=True, eq=False)
class RolloutSet:
    """The variables of many rollouts, as tables of shape (times, rollouts) with NaN after a rollout's end."""

    lengths: Array
    stride: int
    """Row k of each table is step k · `stride`."""
    states: Columns
    """The observed variables. A rollout's last state is at the time of its length."""
    steps: Columns
    """The outputs of each step."""
    cumulative_rewards: Columns
    """For each reward component, its sum over the steps before each time."""
    finals: Columns
    """One value per rollout: a state's last value, a reward component's sum, or another output's mean."""
    last_value_variables: frozenset[str] = SUCCESS_VARIABLES
    """The step outputs whose entry in `finals` is their last finite value instead of their mean."""

    @classmethod
    def from_flat_columns(
        cls,
        lengths: Array,
        states: Columns,
        steps: Columns,
        reward_components: Sequence[str],
        last_value_variables: Collection[str] = SUCCESS_VARIABLES,
    ) -> RolloutSet:
        """Build a set from concatenated rollouts.

        Args:
            lengths: The number of steps in each rollout.
            states: The observed variables, with `length + 1` values for each rollout.
            steps: The step outputs, with `length` values for each rollout.
            reward_components: The keys of `steps` that are reward components.
            last_value_variables: The other keys of `steps` whose final value is their last one.
        """
        table_count = len(states) + len(steps) + len(reward_components)
        value_count = (int(lengths.max()) + 1) * len(lengths) * table_count
        stride = 1 << max(0, int(np.ceil(np.log2(value_count / MAX_VALUE_COUNT))))
        times = np.arange(0, lengths.max() + 1, stride)[:, None]
        step_offsets = np.cumsum(lengths) - lengths
        state_offsets = step_offsets + np.arange(len(lengths))

        def build_table(column: Array, offsets: Array, last_times: Array, origin: Array | float = 0) -> Array:
            values = column[offsets + np.minimum(times, last_times)] - origin
            return np.where((times <= last_times) & np.isfinite(values), values, np.nan).astype(np.float32)

        steps = {name: column.astype(np.float64) for name, column in steps.items()}
        sums = {name: np.append(0, zero_out_non_finite(steps[name]).cumsum()) for name in reward_components}
        finals = {name: column[state_offsets + lengths].astype(np.float64) for name, column in states.items()}
        for name, column in steps.items():
            if name in last_value_variables and name not in reward_components:
                finite_rows = np.where(np.isfinite(column), np.arange(len(column)), -1)
                last_rows = np.maximum.reduceat(finite_rows, step_offsets)
                finals[name] = np.where(last_rows >= 0, column[last_rows], np.nan)
                continue
            counts = 1 if name in reward_components else np.add.reduceat(np.isfinite(column), step_offsets)
            totals = np.add.reduceat(zero_out_non_finite(column), step_offsets)
            finals[name] = totals / np.where(counts, counts, np.nan)
        return cls(
            lengths,
            stride,
            {name: build_table(column, state_offsets, lengths) for name, column in states.items()},
            {name: build_table(column, step_offsets, lengths - 1) for name, column in steps.items()},
            {
                name: build_table(column, step_offsets, lengths, column[step_offsets])
                for name, column in sums.items()
            },
            finals,
            frozenset(last_value_variables),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"<{len(self):,} rollouts of up to {self.lengths.max():,} steps>"

    @property
    def times(self) -> Array:
        """The step of each table row."""
        return np.arange(0, self.lengths.max() + 1, self.stride)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The minimum and maximum of each variable."""
        return {name: get_value_range(table) for name, table in (self.states | self.steps).items()}

    @cached_property
    def invariant_variables(self) -> set[str]:
        """The variables that are equal across rollouts at every time, such as the year."""
        return {
            name
            for name, table in (self.states | self.steps).items()
            if not (np.fmin.reduce(table, 1) < np.fmax.reduce(table, 1)).any()
        }

    @cached_property
    def binary_variables(self) -> set[str]:
        """The variables whose values are all 0 or 1."""
        tables = self.states | self.steps
        candidates = (name for name, value_range in self.ranges.items() if {*value_range} <= {0, 1})
        return {name for name in candidates if not ((tables[name] > 0) & (tables[name] < 1)).any()}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A rollout set with reward weights and filters. Changing either requires no simulation."""

    rollouts: RolloutSet
    weights: Mapping[str, float]
    filters: tuple[RolloutFilter, ...] = ()
    id: str = ""
    """The id of the rollout set, or of the agent whose episodes these are."""
    agent: AgentEntry | None = None
    """The agent, with only the episodes of one condition. None for a domain's rollouts."""
    outcome_filter: Outcome | None = None
    _weighted_series_cache: Columns = field(default_factory=dict, repr=False)

    def reweighted(self, weights: Mapping[str, object]) -> Outcomes:
        """Return a copy with new reward `weights`. Components that are omitted keep their current weight.

        Raises:
            VisitorError: If `weights` has an unknown name, or a value that is not a finite number.
        """
        current_weights = [Parameter(name, weight) for name, weight in self.weights.items()]
        new_weights = resolve_parameters(current_weights, weights, "reward weight")
        return replace(self, weights=new_weights, _weighted_series_cache={})

    def where(
        self, variable: str, t: int | None, low: float = -np.inf, high: float = np.inf, step_count: int = 1
    ) -> Outcomes:
        """Return a copy that also requires `low` <= `variable` <= `high` at step `t`.

        With `step_count` > 1, it suffices at any one of that many steps from `t` on.
        With `t=None`, the filter applies to the final value (see `at`). A rollout that ended before `t` does
        not pass.

        Raises:
            VisitorError: If `variable` is unknown, the set does not store step `t`, or `step_count` < 1.
        """
        if step_count < 1:
            raise VisitorError(f"`step_count` must be at least 1, got {step_count}.")
        self.at(variable, t)  # Validates `variable` and `t` now, instead of on first use.
        return replace(self, filters=(*self.filters, RolloutFilter(variable, t, low, high, step_count)))

    def where_outcome(self, outcome: str) -> Outcomes:
        """Return a copy with only the episodes whose outcome is "success", "failure", "timeout" or "unknown".

        Raises:
            VisitorError: If `outcome` is none of these, or the rollouts are a domain's.
        """
        validate_name(outcome, OUTCOMES, "outcome")
        if self.agent is None:
            raise VisitorError(
                "`outcome` applies only to an agent's episodes, but these are a domain's rollouts."
            )
        return replace(self, outcome_filter=cast("Outcome", outcome))

    @property
    def variables(self) -> list[str]:
        """The names of all variables. "return" and "reward" exist only if there are reward components."""
        stored_variables = [*self.rollouts.states, *self.rollouts.steps]
        return [RETURN, REWARD, *stored_variables] if self.weights else stored_variables

    @cached_property
    def shown(self) -> Mask:
        """A mask of the rollouts that pass every filter."""
        mask = np.ones(len(self.rollouts), np.bool_)
        for variable, t, low, high, step_count in self.filters:
            if t is None:
                values = self.at(variable, None)[None]
            else:
                stride = self.rollouts.stride
                values = self.series(variable)[t // stride : (t + step_count - 1) // stride + 1]
            mask &= ((values >= low) & (values <= high)).any(axis=0)
        if self.agent and self.outcome_filter:
            judgements = self.agent.judgement_by_episode
            mask &= [judgements[info.id].outcome == self.outcome_filter for info in self.episodes]
        return mask

    @property
    def episodes(self) -> tuple[EpisodeInfo, ...]:
        """The episode of each rollout, unfiltered. A domain's rollouts have none."""
        return self.agent.episodes if self.agent else ()

    @property
    def condition(self) -> str | None:
        """The name of the episodes' condition, or None for a domain's rollouts."""
        return self.agent.default_group.name if self.agent else None

    @property
    def outcome_summary(self) -> OutcomeSummary | None:
        """The outcomes of the episodes that pass the filters, or None for a domain's rollouts."""
        if self.agent is None:
            return None
        judgements = self.agent.judgement_by_episode
        return OutcomeSummary.from_judgements(
            judgements[info.id] for info in compress(self.episodes, self.shown)
        )

    @property
    def success_rate(self) -> float | None:
        """The fraction of successes among the episodes that pass the filters, or None if it is unknown."""
        return summary.success_rate if (summary := self.outcome_summary) else None

    @property
    def returns(self) -> Array:
        """The undiscounted return of each rollout that passes the filters."""
        return np.asarray(self.at(RETURN, None)[self.shown])

    @property
    def mean_return(self) -> float | None:
        """The mean of `returns`, or None if there are no rewards or no rollout passes the filters."""
        return float(self.returns.mean()) if self.weights and self.shown.any() else None

    @property
    def final_means(self) -> dict[str, float]:
        """The mean of each variable's finite final values (see `at`), over the filtered rollouts."""
        finals = {
            name: values[self.shown & np.isfinite(values)] for name, values in self.rollouts.finals.items()
        }
        return {name: float(values.mean()) for name, values in finals.items() if len(values)}

    def get_aggregation_suffix(self, variable: str) -> str:
        """Return the label suffix that says how the final value of `variable` is aggregated over steps."""
        if variable not in self.rollouts.steps:
            return ""
        if variable in self.weights:
            return ", total"
        return ", last" if variable in self.rollouts.last_value_variables else ", mean"

    def series(self, variable: str) -> Array:
        """Return `variable` for all rollouts, unfiltered, with shape (times, rollouts).

        Values after a rollout's end are NaN. "return" is the cumulative reward before each time.

        Raises:
            VisitorError: If `variable` is not in `variables`.
        """
        if variable not in self.variables:
            raise VisitorError(f"Unknown variable {variable!r}. Valid names: {', '.join(self.variables)}.")
        rollouts, cache = self.rollouts, self._weighted_series_cache
        if variable not in (RETURN, REWARD):
            return (rollouts.states | rollouts.steps)[variable]
        if variable not in cache:
            components = rollouts.cumulative_rewards if variable == RETURN else rollouts.steps
            cache[variable] = self._apply_weights(components)
        return cache[variable]

    def at(self, variable: str, t: int | None) -> Array:
        """Return `variable` at step `t` for all rollouts, unfiltered.

        With `t=None`, return the final value: the last value of a state variable, a number in `info` or a
        success flag, the sum of a reward component, or the mean over steps of any other output.

        Raises:
            VisitorError: If `variable` is unknown, or `t` is not a non-negative multiple of the stride.
        """
        series, rollouts = self.series(variable), self.rollouts
        if t is None and variable in (RETURN, REWARD):
            return self._apply_weights(rollouts.finals) / (rollouts.lengths if variable == REWARD else 1)
        if t is None:
            return rollouts.finals[variable]
        if t < 0 or t % rollouts.stride:
            raise VisitorError(
                f"`t` must be a step that this set stores (0, {rollouts.stride}, {2 * rollouts.stride}, …), "
                f"got {t}."
            )
        return series[t // rollouts.stride] if t <= rollouts.times[-1] else np.full(len(rollouts), np.nan)

    def fan(self, variable: str, times: Array | None = None) -> Array:
        """Return the percentiles 0, 10, …, 100 of `variable`, with shape (11, times).

        They are over the filtered rollouts that are still running, and NaN where there are none. `times`
        defaults to all stored steps.
        """
        series = self.series(variable)
        series = series if times is None else series[times // self.rollouts.stride]
        return compute_percentiles(series.compress(self.shown, axis=1))

    def minus(self, other: Outcomes, variable: str) -> Array:
        """Return `self.fan(variable)` minus `other.fan(variable)`, at the steps that both sets store.

        Its rows need not be ordered.
        """
        times = np.intersect1d(self.rollouts.times, other.rollouts.times)
        return np.asarray(self.fan(variable, times) - other.fan(variable, times))

    def compute_histogram(self, variable: str, t: int | None, value_range: tuple[float, float]) -> Array:
        """Return the fraction of the filtered rollouts in each of `HISTOGRAM_BINS` bins of `value_range`."""
        values = self.at(variable, t)[self.shown]
        counts, _ = np.histogram(values[np.isfinite(values)], HISTOGRAM_BINS, value_range)
        return np.asarray(counts / max(1, len(values)))

    def _apply_weights(self, components: Columns) -> Array:
        return np.asarray(sum(weight * components[name] for name, weight in self.weights.items()))


def compute_percentiles(rows: Array) -> Array:
    """Sort `rows` in place, and return their `PERCENTILES` without NaNs, with shape (percentiles, rows)."""
    if not rows.size:
        return np.full((len(PERCENTILES), len(rows)), np.nan)
    rows.sort(axis=1)
    counts = np.array([np.searchsorted(row, np.float32(np.nan)) for row in rows])
    ranks = np.maximum(counts - 1, 0)[:, None] * PERCENTILES // 100
    return np.take_along_axis(rows, ranks, axis=1).T


def get_value_range(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, ignoring NaN, or (0, 0) if either is not finite."""
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    low, high = (float(ufunc.reduce(values, axis=None, initial=np.nan)) for ufunc in (np.fmin, np.fmax))
    return (low, high) if np.isfinite([low, high]).all() else (0.0, 0.0)
