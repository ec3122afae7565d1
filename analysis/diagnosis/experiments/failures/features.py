"""The features of a start state or an early step, from which rules are built."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import MAX_FEATURE_COLUMNS, OBSERVATION_PREFIX
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.query.tokens import format_column_name
from rlvisitor.analysis.core.reward_term_names import find_convention
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.diagnosis.experiments.trial import Trial, list_feature_names

# With at most this many observation features, every pair of a similar scale has a difference feature.
MAX_PAIRED_FEATURES = 10
MAX_PAIR_SCALE_RATIO = 3
MIN_COLLINEAR_CORRELATION = 0.99
MIN_RELATIVE_SPREAD_RATIO = 3
# Penalties are in nats of log-likelihood, so they decide only between features that predict about equally.
ABSOLUTE_VALUE_PENALTY = 0.7
METRIC_PENALTY = 1.0
GOAL_FEATURE_PENALTY = 2.0
COLLINEAR_PENALTY = 3.0

_RESULT_METRIC_PATTERN = re.compile(
    r"reward|return|success|fail|crash|outcome|terminat|truncat|(?<![a-z])(?:done|score|lives|won|episode)(?![a-z])",
    re.IGNORECASE,
)
_GOAL_KEY_PATTERN = re.compile(r"(?!.*achieved).*(?:goal|target)", re.IGNORECASE)

Columns = Mapping[str, Array]
"""One value for each trial, by the key of a step table column. A missing value is NaN."""


class Feature(NamedTuple):
    """A column, the difference of two columns, or the Euclidean distance between two lists of columns."""

    keys: tuple[str, ...]
    subtracted_keys: tuple[str, ...] = ()
    is_absolute: bool = False
    penalty: float = 0
    """The log-likelihood by which it must exceed an unpenalised feature to be selected."""

    @property
    def all_keys(self) -> tuple[str, ...]:
        return (*self.keys, *self.subtracted_keys)

    @property
    def expression(self) -> str:
        """The feature in the query language."""
        terms = [*map(format_column_name, self.keys)]
        for index, key in enumerate(self.subtracted_keys):
            terms[index] += f" - {format_column_name(key)}"
        if len(terms) > 1:
            return f"sqrt({' + '.join(f'({term}) ** 2' for term in terms)})"
        return f"abs({terms[0]})" if self.is_absolute else terms[0]

    def compute_values(self, columns: Columns) -> Array:
        values = np.array([columns[key] for key in self.keys])
        if self.subtracted_keys:
            values = values - np.array([columns[key] for key in self.subtracted_keys])
        return np.asarray(np.linalg.norm(values, axis=0) if self.is_absolute else values[0])


class FeatureSpace:
    """The columns and candidate features of trials with the observation `parts`."""

    def __init__(self, parts: Sequence[ObservationPart]) -> None:
        self._parts = [part for part in parts if part.kind != "image"]
        self.observation_keys = [OBSERVATION_PREFIX + name for name in list_feature_names(parts)]

    def is_query_column(self, key: str) -> bool:
        """Return False for the features of a part that is too large for the step table."""
        large_parts = (part for part in self._parts if len(part.feature_names) > MAX_FEATURE_COLUMNS)
        return not any(key in _list_part_keys(part) for part in large_parts)

    def read_columns(self, trials: Sequence[Trial], step: int = 0, keys: Sequence[str] = ()) -> Columns:
        """Return the observation at `step`, and the first step's value of each metric among `keys`."""
        states = np.full((len(trials), len(self.observation_keys)), np.nan)
        for row, trial in zip(states, trials, strict=True):
            if step < trial.info.length:
                row[:] = trial.early_states[step]
        states[np.isinf(states)] = np.nan
        return dict(zip(self.observation_keys, states.T, strict=True)) | {
            key: np.array([trial.first_metrics.get(key, np.nan) for trial in trials])
            for key in keys
            if key.startswith(INFO_PREFIX)
        }

    def list_column_features(self, trials: Sequence[Trial], step: int = 0) -> list[Feature]:
        """Return a feature for each column that varies at `step`. Only step 0 has metrics."""
        metric_keys = [] if step else _list_start_metrics(trials)
        columns = self.read_columns(trials, step, metric_keys)
        keys = [key for key, values in columns.items() if _compute_spread(values) > 0]
        penalised_keys = self._find_collinear_keys(trials, {key: columns[key] for key in keys})
        # A metric is logged after the first step, so an observation feature that it copies is preferred.
        penalised_keys |= {
            key for key in metric_keys if {*list_collinear_keys(columns, key)} & {*self.observation_keys}
        }
        return [
            Feature(
                (key,),
                penalty=METRIC_PENALTY * (key in metric_keys) + COLLINEAR_PENALTY * (key in penalised_keys),
            )
            for key in keys
        ]

    def list_features(self, trials: Sequence[Trial], step: int = 0) -> tuple[list[Feature], Columns]:
        """Return the column features, differences and absolute values at `step`, and their columns."""
        features = self.list_column_features(trials, step)
        varying_keys = [feature.keys[0] for feature in features]
        columns = self.read_columns(trials, step, varying_keys)
        features += [
            feature
            for feature in self._iter_goal_features()
            # A difference from a constant is the other column with an offset.
            if feature.is_absolute or {*feature.all_keys} <= {*varying_keys}
        ]
        if not step:
            features += _list_pair_features(
                [key for key in self.observation_keys if key in varying_keys], columns
            )
        features += [
            feature._replace(is_absolute=True, penalty=feature.penalty + ABSOLUTE_VALUE_PENALTY)
            for feature in features
            if ((values := feature.compute_values(columns)) < 0).any() and (values > 0).any()
        ]
        return features, columns

    def _iter_goal_features(self) -> Iterator[Feature]:
        """Yield the differences and the distance between a goal and each other part of its size."""
        for goal, other in permutations(self._parts, 2):
            goal_keys, other_keys = _list_part_keys(goal), _list_part_keys(other)
            is_goal_pair = _GOAL_KEY_PATTERN.match(goal.key) and not _GOAL_KEY_PATTERN.match(other.key)
            if is_goal_pair and len(goal_keys) == len(other_keys):
                for goal_key, other_key in zip(goal_keys, other_keys, strict=True):
                    yield Feature((goal_key,), (other_key,), penalty=GOAL_FEATURE_PENALTY)
                if len(goal_keys) > 1:
                    yield Feature(goal_keys, other_keys, True, GOAL_FEATURE_PENALTY)

    def _find_collinear_keys(self, trials: Sequence[Trial], columns: Columns) -> set[str]:
        """Return the observation keys that are collinear with one of a much larger relative spread.

        The relative spread is that in `columns` divided by that over the early steps. If a reset simulates
        one step, the position is a tiny multiple of the velocity, and the velocity is the effective feature.
        """
        indices = [index for index, key in enumerate(self.observation_keys) if key in columns]
        if len(indices) < 2:
            return set()
        keys = [self.observation_keys[index] for index in indices]
        states = np.concatenate([trial.early_states for trial in trials])[:, indices]
        with np.errstate(invalid="ignore", divide="ignore"):
            spreads = np.array([_compute_spread(columns[key]) for key in keys]) / states.std(axis=0)
            is_collinear = np.abs(np.corrcoef([columns[key] for key in keys])) >= MIN_COLLINEAR_CORRELATION
        is_dominated = is_collinear & (MIN_RELATIVE_SPREAD_RATIO * spreads[:, None] <= spreads)
        return {keys[index] for index in np.flatnonzero(is_dominated.any(axis=1))}


def list_collinear_keys(columns: Columns, key: str) -> list[str]:
    """Return the other keys of `columns` that a sample can hardly distinguish from `key`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return [
            other_key
            for other_key, values in columns.items()
            if other_key != key and abs(np.corrcoef(columns[key], values)[0, 1]) >= MIN_COLLINEAR_CORRELATION
        ]


def _list_part_keys(part: ObservationPart) -> tuple[str, ...]:
    return tuple(OBSERVATION_PREFIX + name for name in part.feature_names)


def _list_start_metrics(trials: Sequence[Trial]) -> list[str]:
    """Return the keys of the first step's metrics that are neither rewards nor outcomes."""
    # In an episode of one step, the first metrics are also the last, and may state its outcome.
    rows = [trial.first_metrics for trial in trials if trial.info.length > 1]
    return [
        key
        for key in sorted({key for row in rows for key in row})
        if key.startswith(INFO_PREFIX) and not (find_convention(key) or _RESULT_METRIC_PATTERN.search(key))
        if len({row[key] for row in rows if key in row}) > 1
    ]


def _list_pair_features(keys: Sequence[str], columns: Columns) -> list[Feature]:
    if len(keys) > MAX_PAIRED_FEATURES:
        return []
    spreads = {key: _compute_spread(columns[key]) for key in keys}
    pairs = [
        (first, second)
        for first, second in combinations(keys, 2)
        if 1 / MAX_PAIR_SCALE_RATIO <= spreads[first] / spreads[second] <= MAX_PAIR_SCALE_RATIO
    ]
    return [
        Feature((second,), (first,), penalty=COLLINEAR_PENALTY + math.log(1 + len(pairs)))
        for first, second in pairs
    ]


def _compute_spread(values: Array) -> float:
    """Return the standard deviation of the finite `values`, which is exactly 0 if they are equal."""
    finite_values = values[np.isfinite(values)]
    return float(finite_values.std()) if len(finite_values) and np.ptp(finite_values) else 0.0
