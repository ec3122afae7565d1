"""The check for stalls: long unrewarded step ranges, and cycles through the same states."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.formatting import format_count, format_percent
from rlvisitor.analysis.core.labels import find_spans
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, StepRange
from rlvisitor.analysis.diagnosis.reward_profile import RewardProfile

MIN_STALL_STEPS = 40
LONG_STALL_STEPS = 200
REWARD_INTERVAL_FACTOR = 10
# Floating-point features are quantised to this fraction of their range in the episode.
STATE_TOLERANCE = 0.01
RANGE_SAMPLE_SIZE = 50
MAX_READ_STEPS = 2000


class _Stall(NamedTuple):
    step_range: StepRange
    description: str


def check_stalls(check_input: CheckInput) -> CheckResult | None:
    """Report unrewarded step ranges that cycle, are unusually long, or last until the time limit."""
    if (profile := check_input.reward_profile) is None:
        return None
    stalls = [
        stall for episode in check_input.episodes for stall in _find_stalls(check_input, episode, profile)
    ]
    if not stalls:
        return None
    stalls.sort(key=lambda stall: stall.step_range.start - stall.step_range.end)
    step_ranges = [stall.step_range for stall in stalls]
    fraction = sum(end - start for _, start, end in step_ranges) / check_input.step_count
    max_length = step_ranges[0].end - step_ranges[0].start
    stalled_episode_count = len({step_range.episode for step_range in step_ranges})
    evidence = (
        f"{format_count(len(stalls), 'stall')} in {stalled_episode_count:,} of "
        f"{format_count(len(check_input.episodes), 'episode')}: {format_percent(fraction)} of the steps."
    )
    if profile.reward_interval:
        evidence += f" Rewards usually arrive within {format_count(round(profile.reward_interval), 'step')}."
    return CheckResult(
        extent=fraction,
        summary=f"The agent stalls for up to {format_count(max_length, 'step')}, {stalls[0].description}.",
        evidence=evidence,
        step_ranges=step_ranges,
        advice=check_input.get_advice("stall"),
    )


def _find_stalls(check_input: CheckInput, episode: EpisodeSteps, profile: RewardProfile) -> Iterator[_Stall]:
    info = episode.info
    if "reward" not in episode.stored_columns:
        return
    is_unrewarded = ~profile.compute_rewarded_mask(episode.finite_rewards)
    for start, end in find_spans(is_unrewarded & (episode.get_column(LIFE_LOST) != 1)):
        length = end - start
        # With stochastic transitions, a good policy also revisits states before it reaches the goal.
        if length < max(MIN_STALL_STEPS, 2 * (profile.reward_interval or 0)):
            continue
        ends_in_truncation = end == info.length and info.truncated and not check_input.is_cut_off(episode)
        is_timeout = (
            profile.is_sparse
            and ends_in_truncation
            and not info.capped
            and 2 * start < end
            # If every reward is zero, reaching the time limit may be the objective.
            and not profile.is_all_zero
        )
        is_unusually_long = length >= max(
            LONG_STALL_STEPS, REWARD_INTERVAL_FACTOR * (profile.reward_interval or np.inf)
        )
        min_length = MIN_STALL_STEPS if ends_in_truncation else LONG_STALL_STEPS
        step_range = StepRange(info.id, start, end)
        cycle = (
            _find_cycle(check_input, episode, step_range, min_length, exact=profile.is_all_zero)
            if length >= min_length
            else None
        )
        if is_timeout or is_unusually_long:
            description = "with no reward until the time limit" if is_timeout else "with no reward"
            yield _Stall(step_range, cycle.description if cycle else description)
        elif cycle:
            yield cycle


def _find_cycle(
    check_input: CheckInput, episode: EpisodeSteps, step_range: StepRange, min_length: int, exact: bool
) -> _Stall | None:
    """Find the longest run of steps whose states all occurred earlier in `step_range`.

    Only the last `MAX_READ_STEPS` are read. States are quantised unless `exact`. Return None if the run is
    shorter than `min_length`.
    """
    episode_id, start, end = step_range
    first_step = max(start, end - MAX_READ_STEPS)
    states = check_input.read_states(episode_id, np.arange(first_step, end))
    if states.dtype.kind == "f" and not exact:
        sample_steps = np.linspace(0, episode.info.length, RANGE_SAMPLE_SIZE).astype(int)
        states = _quantise_states(states, check_input.read_states(episode_id, sample_steps))
    ids_by_state: dict[bytes, int] = {}
    state_ids = np.array([ids_by_state.setdefault(state.tobytes(), len(ids_by_state)) for state in states])
    order = np.argsort(state_ids, kind="stable")
    # The number of steps since the previous visit to the same state, or 0 on the first visit.
    revisit_intervals = np.zeros(len(state_ids), np.intp)
    revisit_intervals[order[1:]] = np.where(np.diff(state_ids[order]) == 0, np.diff(order), 0)
    run_start, run_end = max(
        find_spans(revisit_intervals > 0), key=lambda span: span[1] - span[0], default=(0, 0)
    )
    if run_end - run_start < min_length:
        return None
    intervals = revisit_intervals[run_start:run_end]
    period = int(np.median(intervals))
    if np.mean(intervals == period) > 0.9:
        description = "staying in one state" if period == 1 else f"repeating a cycle of {period:,} steps"
    else:
        description = f"revisiting the same {len(np.unique(state_ids[run_start:run_end])):,} states"
    # A cycle that is already running at `first_step` is assumed to have begun at `start`.
    began_earlier = run_start <= period and first_step > start
    cycle_start = start if began_earlier else first_step + max(0, run_start - period)
    return _Stall(StepRange(episode_id, cycle_start, first_step + run_end), description)


def _quantise_states(states: Array, range_sample: Array) -> Array:
    """Round `states` to a grid that is centred on the last one and scaled to each feature's range."""
    combined_states = np.nan_to_num(np.vstack([states, range_sample]), posinf=0, neginf=0)
    feature_range = np.maximum(
        np.ptp(combined_states, axis=0), 1e-4 * np.abs(combined_states).max(axis=0) + 1e-12
    )
    offsets = combined_states[: len(states)] - combined_states[len(states) - 1]
    return np.asarray(np.rint(offsets / (STATE_TOLERANCE * feature_range)), np.int32)
