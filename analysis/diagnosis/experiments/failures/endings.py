"""The grouping of failed episodes by how they end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.diagnosis.experiments.trial import Sample, Trial

MAX_FINAL_REWARD_LEVELS = 3
MAX_STATE_GROUPS = 4
MIN_GROUP_SIZE = 2
MIN_GROUP_FRACTION = 0.1
# A final value is extreme beyond this quantile of the reference states, on either side.
REFERENCE_QUANTILE = 0.005
# It must also exceed the quantile by this fraction of the feature's standard deviation over all states.
MIN_MARGIN_DEVIATIONS = 0.1
# Among the features that are extreme in nearly as many episodes as the best, the least dispersed is chosen.
MIN_RELATIVE_SUPPORT = 0.8


class EndingGroup(NamedTuple):
    """Failed episodes that end alike."""

    noun: str
    trials: tuple[Trial, ...]
    state_text: str = ""
    """The feature whose final value is extreme in all of them, and its range."""

    def list_traits(self) -> list[str]:
        """Return the final state and the final reward that the episodes share, as noun phrases."""
        clauses = [self.state_text] if self.state_text else []
        rewards = {_get_final_reward(trial) for trial in self.trials}
        if len(rewards) == 1 and (reward := rewards.pop()) is not None:
            clauses.append(f"a final reward of {format_number(reward)}")
        return clauses

    def describe(self) -> str:
        lengths, clauses = [trial.info.length for trial in self.trials], self.list_traits()
        steps_text = f"{_format_range(lengths)} steps" if max(lengths) > 1 else "1 step"
        suffix = f", with {' and '.join(clauses)}" if clauses else ""
        return f"{format_count(len(lengths), self.noun)} after {steps_text}{suffix}"


def group_endings(sample: Sample, is_failure: Mask, feature_titles: Sequence[str]) -> list[EndingGroup]:
    """Group the failures by outcome, final reward and extreme final feature, the largest group first."""
    trials_by_noun: dict[str, list[Trial]] = defaultdict(list)
    for index in np.flatnonzero(is_failure):
        outcome = sample.judgements[index].outcome
        trials_by_noun[outcome if outcome in ("failure", "timeout") else "low return"].append(
            sample.trials[index]
        )
    success_states = [sample.trials[index].final_state[None] for index in np.flatnonzero(~is_failure)]
    # The second half of a short episode is already close to its final state.
    early_states = [trial.early_states[: 1 + trial.info.length // 2] for trial in sample.trials]
    with np.errstate(invalid="ignore"):
        all_states = np.vstack([*early_states, *(trial.final_state for trial in sample.trials)])
        margins = MIN_MARGIN_DEVIATIONS * all_states.std(axis=0)
    groups: list[EndingGroup] = []
    for noun, trials in trials_by_noun.items():
        # A termination is at a state that no episode passes through. A timeout may be at any state.
        has_success_reference = noun != "failure" and success_states
        reference = np.concatenate(success_states if has_success_reference else success_states + early_states)
        for reward_group in _split_by_final_reward(trials):
            groups += _split_by_final_state(noun, reward_group, reference, margins, feature_titles)
    return sorted(groups, key=lambda group: -len(group.trials))


def describe_episode_ends(sample: Sample) -> str:
    """State how many episodes terminate and how many are truncated, whatever their outcome."""
    lengths_by_verb: dict[str, list[int]] = defaultdict(list)
    for trial in sample.trials:
        lengths_by_verb["terminated" if trial.info.terminated else "truncated"].append(trial.info.length)
    clauses = (
        f"{len(lengths):,} {verb} after {_format_range(lengths)} steps"
        for verb, lengths in lengths_by_verb.items()
    )
    return f"Of {format_count(len(sample), 'episode')}, {' and '.join(clauses)}."


def list_life_durations(sample: Sample) -> list[list[int]]:
    """Return the step counts of the lost lives, with one list for the first life, one for the second, …"""
    durations: dict[int, list[int]] = defaultdict(list)
    for trial in sample.trials:
        for index, duration in enumerate(np.diff([-1, *trial.life_loss_steps]).tolist()):
            durations[index].append(duration)
    return [*durations.values()]


def _split_by_final_reward(trials: list[Trial]) -> list[list[Trial]]:
    trials_by_reward: dict[float | None, list[Trial]] = defaultdict(list)
    for trial in trials:
        trials_by_reward[_get_final_reward(trial)].append(trial)
    is_categorical = len(trials_by_reward) <= min(MAX_FINAL_REWARD_LEVELS, len(trials) / MIN_GROUP_SIZE)
    return [*trials_by_reward.values()] if is_categorical else [trials]


def _split_by_final_state(
    noun: str, trials: list[Trial], reference: Array, margins: Array, feature_titles: Sequence[str]
) -> Iterator[EndingGroup]:
    """Cover `trials` greedily with groups in which one feature is beyond its range in `reference`."""
    states = np.array([trial.final_state for trial in trials], np.float64)
    is_remaining = np.ones(len(trials), np.bool_)
    if feature_titles:
        with np.errstate(invalid="ignore"):
            low, high = np.quantile(reference, [REFERENCE_QUANTILE, 1 - REFERENCE_QUANTILE], axis=0)
            # Column i is feature i above the median, and column i + len(feature_titles) is it below.
            distances = np.tile(np.abs(states - np.median(reference, axis=0)), 2)
        is_extreme = np.hstack([states > high + margins, states < low - margins]) & np.isfinite(distances)
        for _ in range(MAX_STATE_GROUPS):
            masks = is_extreme.T & is_remaining
            supports = masks.sum(axis=1)
            if supports.max() < max(MIN_GROUP_SIZE, MIN_GROUP_FRACTION * len(trials)):
                break
            columns = np.flatnonzero(supports >= MIN_RELATIVE_SUPPORT * supports.max())
            group_distances = (distances[masks[column], column] for column in columns)
            column = columns[np.argmin([values.std() / values.mean() for values in group_distances])]
            index, rows = column % len(feature_titles), np.flatnonzero(masks[column])
            text = f"{feature_titles[index]} at {_format_range(states[rows, index].tolist())}"
            yield EndingGroup(noun, tuple(trials[row] for row in rows), text)
            is_remaining[rows] = False
    if is_remaining.any():
        yield EndingGroup(noun, tuple(trials[row] for row in np.flatnonzero(is_remaining)))


def _get_final_reward(trial: Trial) -> float | None:
    """Return the final reward, or None if every step has the same reward."""
    ending = trial.info.ending
    if ending is None or ending.final_reward == ending.min_reward == ending.max_reward:
        return None
    return ending.final_reward


def _format_range(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(format_number, (min(values), max(values)))))
