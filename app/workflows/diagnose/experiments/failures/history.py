"""The replay of failing seeds on the run's other checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.diagnosis.experiments.failures.confirmation import FailureCount
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.failures.sampling import list_seeds
from rlvisitor.app.workflows.diagnose.experiments.failures.search_result import SearchResult
from rlvisitor.app.workflows.stress.planning import get_stress_test_error

MIN_SEED_COUNT = 3
MAX_FAILING_SEED_COUNT = 12
CONTROL_SEED_COUNT = 6
# If a seed does not determine the start state, this many random seeds are filtered by the rule.
RANDOM_SEED_COUNT = 60
# The part of the remaining time, on one worker, that the replays may take.
MAX_TIME_FRACTION = 0.2
# A checkpoint has the weakness if its failure rate is this fraction of the diagnosed agent's.
MIN_RELATIVE_RATE = 0.5


class CheckpointReplay(NamedTuple):
    """One checkpoint's failures on the failing seeds, and on those where the diagnosed agent succeeds."""

    agent: AgentEntry
    failing: FailureCount
    control: FailureCount


class FailureHistory(NamedTuple):
    """The checkpoints that were replayed, in training order."""

    replays: tuple[CheckpointReplay, ...]
    first_affected: CheckpointReplay
    """The earliest from which all up to the diagnosed agent have the weakness."""
    last_unaffected: CheckpointReplay | None
    """The one before `first_affected`."""
    later_unaffected: CheckpointReplay | None
    """The first one after the diagnosed agent that lacks the weakness."""


def replay_checkpoints(context: ExperimentContext, search: SearchResult) -> FailureHistory | None:
    """Return the history of the failures, or None if no other checkpoint could be measured."""
    cause, failed_trials = search.cause, search.list_failed_trials()
    can_select_seeds = search.reproducibility in ("episode", "start")
    if not (search.criterion and failed_trials and (cause or can_select_seeds)):
        return None
    criterion, checkpoint_ids = search.criterion, {agent.id for agent in context.checkpoints}
    agents = [
        agent for agent in context.run_agents if context.rollout_error or not get_stress_test_error(agent)
    ]
    seeds = _select_seeds(context, search) if can_select_seeds else [*range(RANDOM_SEED_COUNT)]
    failing_seeds = {*list_seeds(failed_trials)}
    min_rate = MIN_RELATIVE_RATE * (cause.test.inside.rate if cause else 1)
    replays: dict[int, CheckpointReplay] = {}

    def measure_checkpoints(indices: Sequence[int]) -> None:
        variants = [context.baseline.with_agent(agents[index].id) for index in indices]
        samples: Sequence[Sample] = (
            [*map(context.read_stored_sample, variants)]
            if context.rollout_error
            else context.play_variants(variants, seeds)
        )
        for index, sample in zip(indices, samples, strict=True):
            is_failure = criterion.label_failures(sample)
            if cause and not can_select_seeds:
                is_inside = cause.rule.select_trials(search.space, sample.trials)
            else:
                is_inside = np.array([seed in failing_seeds for seed in sample.seeds], np.bool_)
            if not sample.error and is_inside.sum() >= min(MIN_SEED_COUNT, len(failed_trials)):
                counts = (FailureCount.from_labels(is_failure[mask]) for mask in (is_inside, ~is_inside))
                replays[index] = CheckpointReplay(agents[index], *counts)

    def list_unaffected_indices() -> list[int]:
        return sorted(index for index, replay in replays.items() if replay.failing.rate < min_rate)

    def find_boundary() -> tuple[int | None, int]:
        low = max((index for index in list_unaffected_indices() if index < own_index), default=None)
        return low, min(index for index in replays if low is None or index > low)

    own_index = [agent.id for agent in agents].index(context.agent.id)
    measure_checkpoints([index for index, agent in enumerate(agents) if agent.id in checkpoint_ids])
    if len(replays) < 2 or own_index not in replays:
        return None
    low, high = find_boundary()
    # A long run is subsampled, so the boundary is refined by bisection.
    while low is not None and high - low > 1:
        measure_checkpoints([middle := (low + high) // 2])
        if middle not in replays:
            break
        low, high = find_boundary()
    return FailureHistory(
        tuple(replays[index] for index in sorted(replays)),
        replays[high],
        None if low is None else replays[low],
        next((replays[index] for index in list_unaffected_indices() if index > own_index), None),
    )


def _select_seeds(context: ExperimentContext, search: SearchResult) -> list[int]:
    """Return failing seeds and then control seeds, in that order since the time may end between them."""
    is_control = ~search.is_failure
    if cause := search.cause:
        is_control &= ~cause.rule.select_trials(search.space, search.sample.trials)
    control_seeds = list_seeds([search.sample.trials[index] for index in np.flatnonzero(is_control)])
    max_count = context.limit_episode_count(
        MAX_FAILING_SEED_COUNT + CONTROL_SEED_COUNT, MAX_TIME_FRACTION / len(context.checkpoints)
    )
    failing_count = max(MIN_SEED_COUNT, max_count - max_count // 3)
    return list_seeds(search.list_failed_trials())[:failing_count] + control_seeds[: max_count // 3]
