"""The rates of states and actions in each run, compared at equal step indices.

A plain mean over steps would differ between a run with short episodes and one with long episodes for every
feature that drifts with time. Here a run is compared with all runs at the same step index, so a feature that
depends only on the index has the same rate in every run.
"""

from collections.abc import Iterator, Sequence
from math import floor, log10

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.columns import ACTION_PREFIX, OBSERVATION_PREFIX
from rlvisitor.analysis.core.episode import INFO_PREFIX, SUCCESS_SIGNALS, WRAPPED_REWARD
from rlvisitor.analysis.core.query.tokens import format_column_name, format_string
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.runs.behaviour.indicators import Indicator, IndicatorKind, RunEpisodes

# Beyond this many steps, a random subset of the step indices is compared.
MAX_COMPARED_STEPS = 200_000
LOWER_QUANTILES, UPPER_QUANTILES = (0.1, 0.25, 0.5), (0.5, 0.75, 0.9)


def compute_horizon(groups: Sequence[RunEpisodes]) -> int:
    """Return the number of leading steps that a typical episode of a typical run of every group has."""
    return int(
        min(
            np.median([np.median([episode.info.length for episode in run]) for run in runs])
            for runs in groups
        )
    )


def list_step_indicators(runs: RunEpisodes, horizon: int) -> list[Indicator]:
    """Return an indicator for each action and for thresholds of each feature, over steps `t < horizon`."""
    table = StepTable([episode for run in runs for episode in run])
    steps = _MatchedSteps(table, [len(run) for run in runs], horizon)
    shared_keys = set.intersection(*(set(episode.stored_columns) for episode in table.episodes))
    indicators = []

    def add_indicator(kind: IndicatorKind, key: str, title: str, predicate: str, mask: Mask) -> None:
        if mask.any() and not mask.all():
            rates = steps.compute_rates(mask)
            indicators.append(Indicator(kind, key, title, rates, f"t < {horizon} and {predicate}"))

    if "action" in shared_keys:
        actions = table.get_categories("action")
        codes = actions.codes[steps.rows]
        for code, name in enumerate(actions.keys):
            # The rates of two actions are complementary, so they are one difference.
            key = name if len(actions.keys) > 2 else "action"
            add_indicator("action", key, f"action {name}", f"action == {format_string(name)}", codes == code)
    for key in table.numeric_columns:
        if key in shared_keys and _is_behaviour_column(key):
            kind: IndicatorKind = "action" if key.startswith(ACTION_PREFIX) else "state"
            for title, predicate, mask in _iterate_thresholds(key, table.get_values(key)[steps.rows]):
                add_indicator(kind, key, title, predicate, mask)
    return indicators


class _MatchedSteps:
    """The rows of a table before the horizon, in cells by run and step index."""

    def __init__(self, table: StepTable, episode_counts: Sequence[int], horizon: int) -> None:
        step_indices = table.get_values("t")
        index_count = min(horizon, max(1, MAX_COMPARED_STEPS // len(table.episodes)))
        compared_indices = np.sort(np.random.default_rng(0).permutation(horizon)[:index_count])
        self.rows = np.flatnonzero(np.isin(step_indices, compared_indices))
        run_indices = table.repeat_per_row(np.repeat(np.arange(len(episode_counts)), episode_counts))
        self._shape = len(episode_counts), index_count
        self._cells = run_indices[self.rows] * index_count
        self._cells += compared_indices.searchsorted(step_indices[self.rows])
        self._counts = self._count_rows(self._cells)
        self._is_reached = self._counts > 0

    def compute_rates(self, mask: Mask) -> Array:
        """Return the overall rate of `mask`, plus each run's mean deviation at the indices it reaches."""
        cell_rates = self._count_rows(self._cells[mask]) / np.maximum(self._counts, 1)
        index_rates = cell_rates.sum(axis=0) / self._is_reached.sum(axis=0)
        deviations = ((cell_rates - index_rates) * self._is_reached).sum(axis=1)
        rates = index_rates.mean() + deviations / np.maximum(self._is_reached.sum(axis=1), 1)
        return np.asarray(rates.clip(0, 1).round(12))

    def _count_rows(self, cells: Array) -> Array:
        return np.bincount(cells, minlength=self._shape[0] * self._shape[1]).reshape(self._shape)


def _is_behaviour_column(key: str) -> bool:
    """Return whether `key` describes the state or the action, and not the outcome or the agent's network."""
    prefixes = (OBSERVATION_PREFIX, ACTION_PREFIX, INFO_PREFIX)
    return key.startswith(prefixes) and key not in (*SUCCESS_SIGNALS, WRAPPED_REWARD)


def _iterate_thresholds(key: str, values: Array) -> Iterator[tuple[str, str, Mask]]:
    """Yield the title, query and mask of each tail of a column, and of its magnitude if it has both signs."""
    finite_values = values[np.isfinite(values)].astype(np.float64)
    if not len(finite_values) or not 0 < (deviation := finite_values.std()) < np.inf:
        return
    digit_count = 1 - floor(log10(deviation))
    name, title = format_column_name(key), _format_feature_title(key)
    variants = [(name, title, values, finite_values)]
    if finite_values.min() < 0 < finite_values.max():
        variants.append((f"abs({name})", f"|{title}|", np.abs(values), np.abs(finite_values)))
    for operand, operand_title, operand_values, sample in variants:
        for symbol, compare, quantiles in (
            ("<", np.less, LOWER_QUANTILES),
            (">", np.greater, UPPER_QUANTILES),
        ):
            for threshold in np.unique(np.quantile(sample, quantiles).round(digit_count)).tolist():
                text = f"{threshold + 0.0:.12g}"
                mask = compare(operand_values, float(text))
                yield f"{operand_title} {symbol} {text}", f"{operand} {symbol} {text}", mask


def _format_feature_title(key: str) -> str:
    prefix, _, name = key.partition("_")
    if key.startswith(OBSERVATION_PREFIX):
        return f"observation {name}" if name.isdigit() else name
    return f"{prefix} {name}"
