"""Claims from a mechanism within episodes: a loop, early termination, or a surplus in one term."""

from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.diagnosis.experiments.rewards.claims import (
    MIN_GAIN,
    MIN_LARGE_GAIN,
    Claim,
    Evidence,
    classify_mechanism,
    compute_component_means,
    compute_gain,
    find_largest_growth,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.components import RewardModel
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample

MIN_SURPLUS_GAIN = 0.5
# With fewer, the best success may only have had an unfavourable start state.
MIN_SURPLUS_SUCCESS_COUNT = 5
# Up to this rate, success counts as never learned.
MAX_RARE_SUCCESS_RATE = 0.1
# Training has converged if the previous checkpoint has this fraction of the gain.
MIN_CONVERGED_FRACTION = 0.8
# A loop's mean positive value relative to the component's peak: above noise, and at the maximum.
MIN_INTENSITY = 0.25
MIN_SATURATED_INTENSITY = 0.8
# A cycle with a shorter period may be the jitter of an agent that is stuck.
MIN_CIRCUIT_PERIOD = 8
# The largest penalty for a failure, relative to the saved step costs, that does not deter it.
MAX_PENALTY_FRACTION = 0.25


def select_mechanism_claim(evidence: Evidence) -> Claim | None:
    """Return a claim of a loop, else of early termination, else of an unknown mechanism."""
    return (
        _select_loop_claim(evidence)
        or _select_early_termination_claim(evidence)
        or _select_surplus_claim(evidence)
    )


def _find_starting_point(evidence: Evidence) -> RewardSample | None:
    """Return the lowest earlier checkpoint, or else the noisiest probe, if the target gains much on it."""
    mean_return = evidence.target.mean_return
    if (
        evidence.earlier
        and compute_gain(mean_return, max(item.mean_return for item in evidence.earlier)) < -MIN_GAIN
    ):
        return None
    candidates = [*sorted(evidence.earlier, key=lambda item: item.mean_return)[:1], *evidence.probes[-1:]]
    return next(
        (item for item in candidates if compute_gain(mean_return, item.mean_return) >= MIN_LARGE_GAIN), None
    )


def _has_converged(evidence: Evidence, start: RewardSample) -> bool:
    if not evidence.earlier:
        return False
    previous_gain = evidence.earlier[-1].mean_return - start.mean_return
    return previous_gain >= MIN_CONVERGED_FRACTION * (evidence.target.mean_return - start.mean_return)


class _LoopProfile(NamedTuple):
    """How the unsuccessful episodes farm one component. Each flag holds for half of the searched episodes."""

    intensity: float
    """The component's mean positive value in a loop, relative to its peak in the run."""
    is_frequent: bool
    is_intermittent: bool
    is_periodic: bool
    is_circuit: bool


def _profile_loops(evidence: Evidence, name: str) -> _LoopProfile:
    loops = [loop for loop in evidence.unsuccessful_loops.values() if name in loop.component_rewards]
    min_count = len(evidence.loops) / 2
    value = float(np.median([loop.component_rewards[name].mean_positive_value for loop in loops]))
    return _LoopProfile(
        value / (evidence.model.compute_peak(name) or np.inf),
        len(loops) >= min_count,
        sum(loop.component_rewards[name].is_intermittent for loop in loops) >= min_count,
        sum(loop.period is not None for loop in loops) >= min_count,
        sum((loop.period or 0) >= MIN_CIRCUIT_PERIOD for loop in loops) >= min_count,
    )


def _select_loop_claim(evidence: Evidence) -> Claim | None:
    target, loops, success_means = evidence.target, evidence.unsuccessful_loops, evidence.success_means
    if not loops:
        return None
    means = compute_component_means(target, np.isin(np.arange(len(target)), [*loops]))
    loop_return = sum(means.values())
    farmed_means = {name: means[name] for loop in loops.values() for name in loop.component_rewards}
    if success_means and (name := find_largest_growth(means, success_means)) in farmed_means:
        success_return, profile = sum(success_means.values()), _profile_loops(evidence, name)
        is_above = compute_gain(loop_return, success_return) >= MIN_LARGE_GAIN
        if is_above and (profile.is_intermittent or profile.intensity >= MIN_INTENSITY):
            return Claim("above-success", "loop", name, success_return, None, success_return)
    if (target.success_rate or 0) > MAX_RARE_SUCCESS_RATE:
        return None
    if start := _find_starting_point(evidence):
        name = find_largest_growth(farmed_means, compute_component_means(start))
    else:
        name = max(farmed_means, key=lambda name: (not evidence.model.is_constant(name), farmed_means[name]))
    if not _is_learned_loop(evidence, name, start, loop_return):
        return None
    return Claim("no-success", "loop", name, (loop_return + (start.mean_return if start else 0)) / 2, start)


def _is_learned_loop(evidence: Evidence, name: str, start: RewardSample | None, loop_return: float) -> bool:
    """Return whether an agent that does not succeed farms the component `name`, or is only undertrained."""
    profile, probes = _profile_loops(evidence, name), evidence.probes
    if not profile.is_frequent or profile.intensity < MIN_INTENSITY:
        return False
    is_repeated_event = profile.is_intermittent and profile.is_periodic
    if success_means := evidence.success_means:
        # A success under action noise has farmed the component too, so only its other components count.
        is_local_optimum = sum(success_means.values()) - success_means[name] > loop_return
        # If the loop earns no more than a success, training must have led into it.
        needs_trend = is_local_optimum or evidence.has_own_successes
        return is_repeated_event and (not needs_trend or any(item is start for item in evidence.earlier))
    if is_repeated_event or start is None:
        return is_repeated_event
    if profile.is_intermittent:
        # A random walk also revisits states, and collects a clipped progress reward.
        return bool(probes) and compute_gain(loop_return, probes[-1].mean_return) >= MIN_SURPLUS_GAIN
    # An undertrained agent also collects a proximity reward or an alive bonus wherever it is stuck.
    if profile.intensity < MIN_SATURATED_INTENSITY:
        return False
    if evidence.model.is_constant(name):
        return _has_converged(evidence, start)
    # If action noise leads to no success, the agent is not waiting next to the goal.
    return profile.is_circuit or (not probes and _has_converged(evidence, start))


def _select_early_termination_claim(evidence: Evidence) -> Claim | None:
    target, model, is_failure = evidence.target, evidence.model, evidence.early_failures
    if not is_failure.any():
        return None
    means, success_return = compute_component_means(target, is_failure), evidence.success_return
    failure_return = sum(means.values())
    if evidence.success_means and success_return is not None:
        name = find_largest_growth(means, evidence.success_means)
        if not model.is_step_cost(name) or compute_gain(failure_return, success_return) < MIN_LARGE_GAIN:
            return None
        # A success under action noise is slower than the agent's own would be, so it is no fair reference.
        if evidence.has_own_successes:
            return Claim("above-success", "early-termination", name, success_return, None, success_return)
    if (start := _find_starting_point(evidence)) is None:
        return None
    start_means = compute_component_means(start)
    name = find_largest_growth(means, start_means)
    if classify_mechanism(evidence, name, is_failure, start) != "early-termination":
        return None
    penalty, step_cost = _measure_failure_penalty(model, target.agent_id)
    if penalty > step_cost and not (
        penalty <= MAX_PENALTY_FRACTION * (means[name] - start_means[name])
        and (_has_converged(evidence, start) or success_return is not None)
    ):
        return None
    return Claim("no-success", "early-termination", name, (failure_return + start.mean_return) / 2, start)


def _select_surplus_claim(evidence: Evidence) -> Claim | None:
    """Without a known mechanism, claim a logged term only if it makes failures far exceed every success."""
    target, model = evidence.target, evidence.model
    samples = [target, *evidence.earlier, *evidence.later, *evidence.probes]
    returns = [
        value for item in samples if item.successes is not None for value in item.returns[item.successes]
    ]
    if (
        not evidence.success_means
        or len(returns) < MIN_SURPLUS_SUCCESS_COUNT
        or len(model.weights) == 1
        or any(item.has_survival_outcomes for item in samples)
    ):
        return None
    gains = np.array([compute_gain(value, max(returns)) for value in target.returns])
    if not (is_surplus := target.unsuccessful & (gains >= MIN_SURPLUS_GAIN)).any():
        return None
    means = compute_component_means(target, is_surplus)
    name = find_largest_growth(means, evidence.success_means)
    # Loops and step costs have been rejected by their own criteria.
    if means[name] <= 0 or any(
        name in loop.component_rewards for loop in evidence.unsuccessful_loops.values()
    ):
        return None
    return Claim("above-success", "unknown", name, float(max(returns)), None, evidence.success_return)


def _measure_failure_penalty(model: RewardModel, agent_id: str) -> tuple[float, float]:
    """Return the cost of the agent's terminal step beyond a typical step's, and that typical cost."""
    rewards = [
        np.sum([*model.compute_components(item.stored_columns).values()], axis=0) for item in model.episodes
    ]
    step_cost = -float(np.median(np.concatenate([values[:-1] for values in rewards])))
    final_costs = [
        -values[-1]
        for episode, values in zip(model.episodes, rewards, strict=True)
        if episode.agent.id == agent_id and episode.info.terminated
    ]
    return (float(np.median(final_costs)) - step_cost if final_costs else np.inf), step_cost
