"""Checks on the recorded actions: policy collapse, dithering and saturation."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.episode import ENTROPY
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.core.labels import find_spans
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, StepRange, get_episode_range

MIN_STEPS = 20
COLLAPSED_FRACTION = 0.98
DITHERING_FRACTION = 0.6
FAILURE_LOOKBACK_STEPS = 50
RANDOM_ENTROPY_FRACTION = 0.97
SATURATED_FRACTION = 0.9
MAX_LISTED_DIMENSIONS = 3
# The next three are fractions of a continuous action's range.
BOUND_TOLERANCE = 0.01
CONSTANT_TOLERANCE = 0.005
REVERSAL_THRESHOLD = 0.25


def check_action_collapse(check_input: CheckInput) -> CheckResult | None:
    """Report a policy that takes one action on at least `COLLAPSED_FRACTION` of its steps."""
    spec = check_input.agent.spec.action
    if not _has_enough_actions(check_input) or (spec.kind == "discrete" and len(spec.names) < 2):
        return None
    actions = np.vstack(check_input.actions)
    median_action = np.median(actions, axis=0)
    tolerance = (
        CONSTANT_TOLERANCE * _compute_action_range(check_input, actions) if spec.kind == "continuous" else 0
    )
    fraction = (np.abs(actions - median_action) <= tolerance).all(axis=1).mean()
    if fraction < COLLAPSED_FRACTION:
        return None
    return CheckResult(
        extent=fraction,
        summary=f"The policy has collapsed to one action: {spec.format_action(median_action)}.",
        evidence=f"It is taken on {fraction:.1%} of {format_count(check_input.step_count, 'step')}.",
        step_ranges=[get_episode_range(episode) for episode in check_input.episodes],
        advice=check_input.get_advice("collapse"),
    )


def check_dithering(check_input: CheckInput) -> CheckResult | None:
    """Report a policy that alternates between two actions, or samples them almost uniformly.

    Balancing also needs fast reversals, so only steps that are unrewarded or precede a failure count.
    """
    if not _has_enough_actions(check_input):
        return None
    spec = check_input.agent.spec.action
    threshold = (
        REVERSAL_THRESHOLD * _compute_action_range(check_input, np.vstack(check_input.actions))
        if spec.kind == "continuous"
        else 0
    )
    no_progress_masks = [_compute_no_progress_mask(check_input, episode) for episode in check_input.episodes]
    reversal_masks = [
        _compute_reversal_mask(actions.astype(np.float64), threshold) & no_progress_mask
        for actions, no_progress_mask in zip(check_input.actions, no_progress_masks, strict=True)
    ]
    advice = check_input.get_advice("dithering")
    if (fraction := np.concatenate(reversal_masks).mean()) >= DITHERING_FRACTION:
        return CheckResult(
            extent=fraction,
            summary="The policy dithers, reversing each action with the next.",
            evidence=f"{format_percent(fraction)} of the steps repeat the action of two steps earlier, and "
            "are unrewarded or precede a failure.",
            step_ranges=_convert_masks_to_ranges(check_input, reversal_masks),
            advice=advice,
        )
    entropy, max_entropy = float(check_input.get_column(ENTROPY).mean()), np.log(len(spec.names))
    is_stochastic = check_input.group.condition.greedy is False
    lacks_progress = np.concatenate(no_progress_masks).mean() >= DITHERING_FRACTION
    is_near_uniform = entropy >= RANDOM_ENTROPY_FRACTION * max_entropy > 0
    if not (spec.kind == "discrete" and is_stochastic and lacks_progress and is_near_uniform):
        return None
    return CheckResult(
        extent=min(1, entropy / max_entropy),
        summary="The policy dithers: its action distribution is almost uniform.",
        evidence=f"The mean entropy is {format_number(entropy)} nats, of a maximum of "
        f"{format_number(max_entropy)}.",
        step_ranges=[get_episode_range(episode) for episode in check_input.episodes],
        advice=advice,
    )


def check_action_saturation(check_input: CheckInput) -> CheckResult | None:
    """Report a continuous policy that keeps at least half of its bounded dimensions at a bound."""
    spec = check_input.agent.spec.action
    if spec.kind != "continuous" or not _has_enough_actions(check_input):
        return None
    actions, low, high = np.vstack(check_input.actions), np.array(spec.low), np.array(spec.high)
    is_bounded = _compute_bounded_mask(low, high)
    tolerance = BOUND_TOLERANCE * _compute_action_range(check_input, actions)
    is_at_bound = ((actions <= low + tolerance) | (actions >= high - tolerance)) & is_bounded
    fractions = is_at_bound.mean(axis=0)
    is_saturated = fractions >= SATURATED_FRACTION
    if not is_saturated.any() or 2 * is_saturated.sum() < is_bounded.sum():
        return None
    names = [spec.names[index] for index in np.flatnonzero(is_saturated)]
    joined_names = ", ".join(names[:MAX_LISTED_DIMENSIONS])
    if len(names) > MAX_LISTED_DIMENSIONS:
        joined_names += f" and {len(names) - MAX_LISTED_DIMENSIONS:,} more"
    verb = "stays" if len(names) == 1 else "stay"
    masks = [mask for _, mask in check_input.split_by_episode(is_at_bound[:, is_saturated].any(axis=1))]
    return CheckResult(
        extent=float(fractions.mean()),
        summary=f"The actions are saturated: {joined_names} {verb} at a bound.",
        evidence=f"Within {BOUND_TOLERANCE:.0%} of a bound on "
        f"{format_percent(fractions[is_saturated].mean())} of "
        f"{format_count(check_input.step_count, 'step')}.",
        step_ranges=_convert_masks_to_ranges(check_input, masks),
        advice=check_input.get_advice("saturation"),
    )


def _has_enough_actions(check_input: CheckInput) -> bool:
    return check_input.agent.spec.action.kind != "none" and check_input.step_count >= MIN_STEPS


def _compute_bounded_mask(low: Array, high: Array) -> Mask:
    return np.asarray((np.abs(low) < 1e30) & (np.abs(high) < 1e30) & (high > low))


def _compute_action_range(check_input: CheckInput, actions: Array) -> Array:
    """Return `high - low` for each dimension, or the range of `actions` where it is unbounded."""
    spec = check_input.agent.spec.action
    low, high = np.array(spec.low), np.array(spec.high)
    return np.asarray(np.where(_compute_bounded_mask(low, high), high - low, np.ptp(actions, axis=0)))


def _compute_no_progress_mask(check_input: CheckInput, episode: EpisodeSteps) -> Mask:
    """Mark the steps that are unrewarded, or among the `FAILURE_LOOKBACK_STEPS` up to a failure."""
    profile = check_input.reward_profile
    mask = (
        ~profile.compute_rewarded_mask(episode.finite_rewards)
        if profile
        else np.zeros(episode.info.length, np.bool_)
    )
    for t in check_input.failure_steps[episode.info.id].tolist():
        mask[max(0, t + 1 - FAILURE_LOOKBACK_STEPS) : t + 1] = True
    return mask


def _compute_reversal_mask(actions: Array, threshold: Array | float) -> Mask:
    """Mark the steps at which most dimensions change by over `threshold` and return to their value at t-2."""
    has_changed = np.abs(actions[2:] - actions[1:-1]) > threshold
    has_returned = np.abs(actions[2:] - actions[:-2]) <= np.divide(threshold, 2)
    is_reversal = (has_changed & has_returned).mean(axis=1) >= 0.5
    return np.concatenate([np.zeros(min(2, len(actions)), np.bool_), is_reversal])


def _convert_masks_to_ranges(check_input: CheckInput, masks: list[Mask]) -> list[StepRange]:
    """Return the runs of True in `masks`, which has one mask per episode, longest first."""
    step_ranges = [
        StepRange(episode.info.id, *span)
        for episode, mask in zip(check_input.episodes, masks, strict=True)
        for span in find_spans(mask)
    ]
    return sorted(step_ranges, key=lambda step_range: step_range.start - step_range.end)
