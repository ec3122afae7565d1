"""The step table columns and importance measures of one stored episode."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import (
    ACTION_PREFIX,
    IMPORTANCE,
    MAX_FEATURE_COLUMNS,
    OBSERVATION_PREFIX,
)
from rlvisitor.analysis.core.episode import PROBABILITIES, Q_VALUES
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.summaries.importance import MEASURES, STATE_CHANGE, compute_q_gap
from rlvisitor.cache.episodes import format as episode_format
from rlvisitor.cache.episodes.reader import Episode

STATE_BATCH_SIZE = 512


def list_importance_measures(episode: Episode) -> list[str]:
    """Return the importance measures whose signal the episode has, best first."""
    return _Signals(episode).measures


def compute_episode_importance(episode: Episode, measure: str) -> Array:
    """Return the importance of each step by `measure`, or NaNs if the episode lacks its signal."""
    if MEASURES[measure].required_signal not in (signals := _Signals(episode)):
        return np.full(len(episode), np.nan)
    return MEASURES[measure].compute(signals)


class _Signals(Mapping[str, Array]):
    """An episode's signals by name, each read on first access."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._loaded = episode.scalars
        self._names = {*self._loaded, *episode.arrays, STATE_CHANGE}
        # The probabilities of a multi-dimensional action are not a single distribution.
        if {PROBABILITIES, episode_format.ACTIONS} <= self._names and len(
            episode.arrays[episode_format.ACTIONS].shape
        ) > 1:
            self._names.remove(PROBABILITIES)

    @property
    def measures(self) -> list[str]:
        return [key for key, measure in MEASURES.items() if measure.required_signal in self]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Array:
        if name not in self._loaded:
            self._loaded[name] = (
                self._compute_state_change()
                if name == STATE_CHANGE
                else np.asarray(self._episode.arrays[name])
            )
        return self._loaded[name]

    def _compute_state_change(self) -> Array:
        """Return the root mean square of the change in the state's features at each step."""
        batches = []
        for start in range(0, len(self._episode), STATE_BATCH_SIZE):
            states = self._episode.read_states(
                np.arange(start, min(start + STATE_BATCH_SIZE, len(self._episode)) + 1)
            )
            rows = np.hstack([part.reshape(len(part), -1) for part in states.values()], dtype=np.float32)
            with np.errstate(invalid="ignore", over="ignore"):
                batches.append(np.sqrt(np.square(np.diff(rows, axis=0)).mean(axis=1)))
        return np.concatenate(batches)


def compute_step_columns(episode: Episode, action_spec: ActionSpec) -> dict[str, Array]:
    """Compute an episode's columns for `EpisodeSteps.stored_columns`."""
    columns = dict(episode.scalars)
    actions = episode.actions.reshape(
        len(episode), len(action_spec.names) if action_spec.kind != "discrete" else 1
    )
    if action_spec.kind == "discrete":
        columns["action"] = actions[:, 0].astype(np.int64)
    elif len(action_spec.names) <= MAX_FEATURE_COLUMNS:
        names = (ACTION_PREFIX + name.removeprefix("action ") for name in action_spec.names)
        columns.update(zip(names, actions.T, strict=True))
    signals = _Signals(episode)
    if Q_VALUES in signals and len(action_spec.names) > 1:
        columns["q_gap"] = compute_q_gap(signals)
    # The state change of images is too slow to compute for every step of a table.
    if (measure := MEASURES[signals.measures[0]]).required_signal != STATE_CHANGE or all(
        part.kind != "image" for part in episode.parts
    ):
        columns[IMPORTANCE] = measure.compute(signals)
    return columns | _compute_observation_columns(episode)


def _compute_observation_columns(episode: Episode) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for part in episode.parts:
        if part.kind != "image" and len(part.feature_names) <= MAX_FEATURE_COLUMNS:
            features = part.to_features(episode.read_state_part(part, np.arange(len(episode) + 1)))
            columns.update(
                zip((OBSERVATION_PREFIX + name for name in part.feature_names), features.T, strict=True)
            )
    return columns


def read_selected_columns(episode: Episode, action_spec: ActionSpec, keys: Iterable[str]) -> dict[str, Array]:
    """Return at least the stored columns among `keys`. Arrays are decompressed only if a key needs them."""
    array_prefixes = ("action", "q_gap", IMPORTANCE, OBSERVATION_PREFIX)
    needs_arrays = any(key.startswith(array_prefixes) for key in keys)
    return compute_step_columns(episode, action_spec) if needs_arrays else episode.scalars
