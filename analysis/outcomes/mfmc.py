"""Model-free Monte Carlo: rollouts that are stitched from stored transitions, without the simulator.

MFMC (Fonteneau et al., 2013) takes the nearest unused record by the full state and the action. MFMCi
(McGregor et al., 2017) matches only the Markov variables, and selects the action with the exogenous variables
of the matched record.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.outcomes.domain import DONE, Columns, Domain
from rlvisitor.analysis.outcomes.rollouts import RolloutSet
from rlvisitor.analysis.outcomes.simulation import (
    RolloutNoise,
    StepRecord,
    build_rollout_set,
    iterate_steps,
    observe_domain,
    split_batches,
    step_domain,
)

DISTANCE_VARIABLE = "stitching distance"
# The maximum distance of a hit: the root mean square over the matched variables, in standard deviations.
HIT_DISTANCE = 0.1
# Disjoint from the seeds that a user can request.
FIRST_SEED = 2**40
INITIAL_NEIGHBOUR_COUNT = 24
# The fraction of the database's policies that are perturbed, to cover states between those of the presets.
PERTURBED_POLICY_FRACTION = 0.7

# The stored array name of each field of `TransitionDatabase`.
_STORED_NAMES = MappingProxyType(
    {
        "variable_names": "variables",
        "output_names": "numbers",
        "observations": "seen",
        "actions": "taken",
        "next_observations": "after",
        "outputs": "results",
        "is_initial": "is_start",
    }
)


@dataclass(frozen=True)
class TransitionDatabase:
    """Simulated transitions. Each record holds one state and the result of every action in it."""

    variable_names: Array
    """The Markov variables, followed by the exogenous variables."""
    output_names: Array
    """The outputs of `Domain.step`."""
    observations: Array
    """Of shape (records, variables)."""
    actions: Array
    """The action that the behaviour policy took, which is the only one that MFMC may use."""
    next_observations: Array
    """Of shape (records, actions, variables)."""
    outputs: Array
    """Of shape (records, actions, outputs)."""
    is_initial: Array
    """Whether each record is the first step of its rollout."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> TransitionDatabase:
        return cls(**{field: arrays[stored_name] for field, stored_name in _STORED_NAMES.items()})

    def to_arrays(self) -> dict[str, Array]:
        return {stored_name: getattr(self, field) for field, stored_name in _STORED_NAMES.items()}

    def __len__(self) -> int:
        return len(self.observations)


def build_database(
    domain: Domain, record_count: int, horizon: int, progress: Progress = ignore_progress
) -> TransitionDatabase:
    """Simulate `record_count` transitions under the preset policies and random perturbations of them."""
    if not domain.lasting:
        raise VisitorError(
            f"Stitching requires the domain's Markov variables, but `lasting` is empty in {domain.name}."
        )
    rng = np.random.default_rng(0)
    batch_size = len(split_batches(domain, -(-record_count // horizon))[0])
    defaults = [parameter.default for parameter in domain.parameters]
    scales = [parameter.scale for parameter in domain.parameters]
    presets = np.array([*domain.policies.values(), defaults], np.float64)
    variable_names = (*domain.lasting, *domain.passing)
    output_names: list[str] = []
    chunks, collected_count = [], 0
    for first_seed in itertools.count(FIRST_SEED, batch_size):
        if collected_count >= record_count:
            break
        progress("Building the transition database", collected_count / record_count)
        perturbations = rng.normal(size=(batch_size, presets.shape[1])) * scales
        policies = rng.choice(presets, batch_size)
        policies = policies + perturbations * (rng.random((batch_size, 1)) < PERTURBED_POLICY_FRACTION)
        noise = RolloutNoise.from_seeds(domain, range(first_seed, first_seed + batch_size), horizon)
        for t, step in zip(range(horizon), iterate_steps(domain, policies, noise), strict=False):
            transitions = [
                step_domain(domain, step.state, step.noise, np.full(batch_size, action))
                for action in range(len(domain.actions))
            ]
            output_names = [*step.outputs]
            next_observations = [
                _stack_columns(observe_domain(domain, next_state, noise.steps[:, t + 1]), variable_names)
                for next_state, _ in transitions
            ]
            fields = (
                _stack_columns(step.observations, variable_names),
                step.actions,
                np.stack(next_observations, 1),
                np.stack([_stack_columns(outputs, output_names) for _, outputs in transitions], 1),
                np.full(batch_size, t == 0),
            )
            chunks.append([field[step.is_running] for field in fields])
            collected_count += int(step.is_running.sum())
    return TransitionDatabase(
        np.array(variable_names),
        np.array(output_names),
        *(np.concatenate(field_chunks)[:record_count] for field_chunks in zip(*chunks, strict=True)),
    )


def stitch_rollouts(
    domain: Domain,
    database: TransitionDatabase,
    parameters: Sequence[float],
    rollout_count: int,
    horizon: int,
    seed: int,
    use_mfmci: bool,
    progress: Progress = ignore_progress,
) -> tuple[RolloutSet, Array]:
    """Stitch rollouts of the policy with `parameters`. Of `domain`, only `scores` is called.

    Returns:
        The rollouts, with the additional variable `DISTANCE_VARIABLE`, and the index of each record used.

    Raises:
        VisitorError: If `database` has too few records, since each is used at most once.
    """
    variable_names, rng = database.variable_names.tolist(), np.random.default_rng(seed)
    matched_count = len(domain.lasting) if use_mfmci else len(variable_names)
    points = database.observations[:, :matched_count]
    scale = np.where(points.std(axis=0) > 0, points.std(axis=0), 1) * np.sqrt(matched_count)
    if use_mfmci:
        pools = [_RecordPool(points / scale, np.arange(len(database)))]
    else:
        pools = [
            _RecordPool(points / scale, np.flatnonzero(database.actions == action))
            for action in range(len(domain.actions))
        ]
    initial_records = np.flatnonzero(database.is_initial)
    if rollout_count > len(initial_records):
        raise _build_exhaustion_error(database)

    def to_columns(observations: Array) -> Columns:
        return dict(zip(variable_names, observations.T, strict=True))

    def select_actions(observations: Array) -> Array:
        scores = domain.scores(np.tile(parameters, (len(observations), 1)), to_columns(observations))
        gumbel_noise = rng.gumbel(size=scores.shape)
        return np.asarray((scores + gumbel_noise if domain.samples else scores).argmax(axis=1))

    observations = database.observations[rng.choice(initial_records, rollout_count, replace=False)]
    is_running = np.ones(rollout_count, np.bool_)
    step_records, used_records = [], []
    for t in range(horizon + 1):
        progress("Stitching", t / (horizon + 1))
        is_running = is_running & (t < horizon)
        actions = select_actions(observations)
        records, distances = np.zeros(rollout_count, np.intp), np.zeros(rollout_count)
        for action, pool in enumerate(pools):
            rows = np.flatnonzero(is_running if use_mfmci else is_running & (actions == action))
            if len(rows) > pool.unused_count:
                raise _build_exhaustion_error(database)
            records[rows], distances[rows] = pool.take_nearest(observations[rows, :matched_count] / scale)
        if use_mfmci:
            observations = np.where(is_running[:, None], database.observations[records], observations)
            actions = select_actions(observations)
        outputs = dict(zip(database.output_names.tolist(), database.outputs[records, actions].T, strict=True))
        step_records.append(
            StepRecord(
                to_columns(observations), outputs | {DISTANCE_VARIABLE: distances}, actions, is_running
            )
        )
        used_records.append(records[is_running])
        next_observations = database.next_observations[records, actions]
        observations = np.where(is_running[:, None], next_observations, observations)
        is_running = is_running & ~np.asarray(outputs[DONE], np.bool_)
    return build_rollout_set(domain, [step_records]), np.concatenate(used_records)


class _RecordPool:
    """A nearest-neighbour index over the `records` among `points`, which returns each record at most once."""

    def __init__(self, points: Array, records: Array) -> None:
        self._points = points
        self._is_used = np.zeros(len(points), np.bool_)
        self.unused_count = len(records)
        # Shuffled, so that ties do not depend on a record's index in the database.
        self._build_index(np.random.default_rng(0).permutation(records))

    def take_nearest(self, queries: Array) -> tuple[Array, Array]:
        """Return the nearest unused record to each of `queries` and its distance, and mark it as used."""
        records, distances = np.zeros(len(queries), np.intp), np.zeros(len(queries))
        pending_rows, neighbour_count = list(range(len(queries))), INITIAL_NEIGHBOUR_COUNT
        while pending_rows:
            # From here on, skipping used records costs more than rebuilding the index without them.
            if self._scanned_count > 4 * len(self._records):
                self._build_index(self._records[~self._is_used[self._records]])
            neighbour_count = min(neighbour_count, len(self._records))
            self._scanned_count += len(pending_rows) * neighbour_count
            neighbour_distances, neighbour_indices = (
                np.reshape(array, (-1, neighbour_count))
                for array in self._kd_tree.query(queries[pending_rows], neighbour_count)
            )
            unmatched_rows = []
            for row, candidates, candidate_distances in zip(
                pending_rows, self._records[neighbour_indices], neighbour_distances, strict=True
            ):
                rank = self._is_used[candidates].argmin()
                record = candidates[rank]
                if self._is_used[record]:
                    unmatched_rows.append(row)
                else:
                    records[row], distances[row] = record, candidate_distances[rank]
                    self._is_used[record] = True
            pending_rows, neighbour_count = unmatched_rows, 4 * neighbour_count
        self.unused_count -= len(queries)
        return records, distances

    def _build_index(self, records: Array) -> None:
        from scipy.spatial import KDTree

        self._records, self._scanned_count = records, 0
        self._kd_tree = KDTree(self._points[records], balanced_tree=False)


def _stack_columns(columns: Columns, names: Sequence[str]) -> Array:
    return np.column_stack([columns[name] for name in names]).astype(np.float32)


def _build_exhaustion_error(database: TransitionDatabase) -> VisitorError:
    return VisitorError(
        f"The transition database is exhausted (records={len(database):,}), since each record is used at "
        "most once. Decrease `rollouts` or increase `records`."
    )
