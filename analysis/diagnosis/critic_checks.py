"""Checks on the value function: systematic bias and large TD errors."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.conditions import format_env_args
from rlvisitor.analysis.core.episode import ENTROPY, LIFE_LOST, VALUE
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.core.returns import compute_critic_returns, compute_critic_rewards
from rlvisitor.analysis.core.specs import CriticUnits
from rlvisitor.analysis.core.steps import EpisodeSteps
from rlvisitor.analysis.diagnosis.advice import Problem
from rlvisitor.analysis.diagnosis.finding import CheckInput, CheckResult, StepRange, get_episode_range

MIN_STEPS = 100
# A bias must exceed this fraction of the value scale, and this many standard errors over episodes.
BIAS_FRACTION = 0.4
BIAS_STANDARD_ERRORS = 3
# The value scale leaves out the bootstrapped part of a return, but keeps at least this fraction of the whole.
MIN_SCALE_FRACTION = 0.5
# A stochastic policy's critic estimates the return of sampled actions. Deterministic ones usually earn more.
DETERMINISTIC_UNDERESTIMATION_FRACTION = 0.8
# A TD error must exceed this fraction of the value scale, and this multiple of the 95th percentile.
TD_ERROR_FRACTION = 0.5
TD_ERROR_FACTOR = 10
# The steps around a large TD error that the finding includes.
STEPS_BEFORE, STEPS_AFTER = 10, 3


def check_value_bias(check_input: CheckInput) -> CheckResult | None:
    """Report value estimates that are systematically above or below the discounted return.

    Every step counts, with a bootstrapped return if its episode was truncated. Using only the steps that have
    a Monte Carlo return would select the episodes that terminated.
    """
    spec = check_input.agent.spec
    # An untrained critic is expected to be biased, and so is any critic in another environment.
    if not spec.critic or spec.training_step == 0 or not _has_training_arguments(check_input):
        return None
    values = check_input.get_column(VALUE)
    returns = np.concatenate([np.fmax(*episode.critic_returns) for episode in check_input.episodes])
    is_finite = np.isfinite(errors := values - returns)
    if is_finite.sum() < MIN_STEPS:
        return None
    episode_errors = [
        (episode, finite_errors)
        for episode, rows in check_input.split_by_episode(errors)
        if len(finite_errors := rows[np.isfinite(rows)])
    ]
    values, returns, bias = values[is_finite], returns[is_finite], float(errors[is_finite].mean())
    # The bootstrapped part is the critic's own estimate, so it cannot show a bias.
    bootstrap_terms = np.concatenate(
        [_compute_bootstrap_terms(episode, spec.critic) for episode in check_input.episodes]
    )[is_finite]
    value_scale = max(
        max(_compute_rms(rows - bootstrap_terms), MIN_SCALE_FRACTION * _compute_rms(rows))
        for rows in (values, returns)
    )
    is_evaluated_deterministically = check_input.group.condition.greedy and any(
        ENTROPY in episode.stored_columns for episode in check_input.episodes
    )
    min_fraction = (
        DETERMINISTIC_UNDERESTIMATION_FRACTION
        if bias < 0 and is_evaluated_deterministically
        else BIAS_FRACTION
    )
    standard_error = _compute_clustered_standard_error([rows for _, rows in episode_errors], bias)
    if abs(bias) <= max(min_fraction * value_scale, BIAS_STANDARD_ERRORS * standard_error):
        return None
    same_sign_biases = sorted(
        ((episode, float(rows.mean())) for episode, rows in episode_errors if rows.mean() * bias > 0),
        key=lambda pair: -abs(pair[1]),
    )
    problem: Problem = "overestimation" if bias > 0 else "underestimation"
    is_bootstrapped = not all(episode.info.terminated for episode in check_input.episodes)
    return CheckResult(
        extent=min(1, abs(bias) / value_scale),
        summary=f"Value {problem}: the critic predicts {format_number(values.mean())}, and the discounted "
        f"return is {format_number(returns.mean())}.",
        evidence=f"Means over {format_count(len(values), 'step')}"
        f"{', with returns bootstrapped at truncation' if is_bootstrapped else ''}. The bias has this sign "
        f"in {len(same_sign_biases):,} of {format_count(len(episode_errors), 'episode')}.",
        step_ranges=[get_episode_range(episode) for episode, _ in same_sign_biases],
        advice=check_input.get_advice(problem),
    )


def check_td_errors(check_input: CheckInput) -> CheckResult | None:
    """Report steps with an unusually large negative TD error."""
    if not all(episode.has_true_return for episode in check_input.episodes):
        return None
    errors = np.concatenate([_compute_td_errors(episode) for episode in check_input.episodes])
    is_finite = np.isfinite(errors)
    if is_finite.sum() < MIN_STEPS:
        return None
    error_percentile = np.quantile(np.abs(errors[is_finite]), 0.95)
    values = check_input.get_column(VALUE)[is_finite]
    value_scale = max(np.quantile(np.abs(values), 0.99), np.ptp(values))
    threshold = max(TD_ERROR_FRACTION * value_scale, TD_ERROR_FACTOR * error_percentile)
    outliers = sorted(
        (episode_errors[t], _get_surrounding_range(episode, t))
        for episode, episode_errors in check_input.split_by_episode(errors)
        for t in np.flatnonzero(episode_errors < -threshold).tolist()
    )
    if not outliers:
        return None
    step_ranges = [step_range for _, step_range in outliers]
    return CheckResult(
        extent=len({step_range.episode for step_range in step_ranges}) / len(check_input.episodes),
        summary=f"The TD error reaches {format_number(outliers[0][0])} in one step.",
        evidence=f"{format_count(len(outliers), 'step')} with a TD error below {format_number(-threshold)}. "
        f"On 95% of steps its magnitude is at most {format_number(error_percentile)}.",
        step_ranges=step_ranges,
        advice=check_input.get_advice("td-error"),
    )


def _has_training_arguments(check_input: CheckInput) -> bool:
    """Return whether the condition is unperturbed, with the arguments of the logs or else the config."""
    spec = check_input.agent.spec
    arguments = spec.logged.env_args if spec.logged else None
    training_parts = format_env_args(spec.env.arguments if arguments is None else arguments)
    return check_input.group.condition.environment_parts == training_parts


def _compute_bootstrap_terms(episode: EpisodeSteps, critic: CriticUnits) -> Array:
    """Return the discounted last value that each step's return contains, or 0 if it is not bootstrapped."""
    zero_rewards = np.zeros(episode.info.length)
    if episode.info.terminated:
        return zero_rewards
    life_lost, last_value = episode.get_column(LIFE_LOST) == 1, episode.get_column(VALUE)[-1]
    return np.nan_to_num(compute_critic_returns(zero_rewards, life_lost, False, last_value, critic)[1])


def _compute_clustered_standard_error(episode_errors: list[Array], mean: float) -> float:
    """Return the standard error of the `mean` over all steps, with episodes as the independent units.

    A mean of the episodes' means would overweight short episodes, which are those that failed.
    """
    if (episode_count := len(episode_errors)) == 1:
        return float(episode_errors[0].std())
    residuals = np.array([(errors - mean).sum() for errors in episode_errors])
    return float(residuals.std(ddof=1) * np.sqrt(episode_count) / sum(map(len, episode_errors)))


def _get_surrounding_range(episode: EpisodeSteps, t: int) -> StepRange:
    return StepRange(episode.info.id, max(0, t - STEPS_BEFORE), min(episode.info.length, t + 1 + STEPS_AFTER))


def _compute_td_errors(episode: EpisodeSteps) -> Array:
    """Return r + γV(s') − V(s) for each step, in the critic's units.

    The last step of a truncated episode is NaN, since its next value was not recorded.
    """
    critic, values = episode.agent.spec.critic, episode.stored_columns[VALUE]
    assert critic is not None
    next_values = np.append(values[1:], 0 if episode.info.terminated else np.nan)
    next_values[(episode.get_column(LIFE_LOST) == 1) & critic.terminal_on_life_loss] = 0
    rewards = compute_critic_rewards(
        episode.stored_columns["reward"], episode.info.terminated, critic, episode.get_column(ENTROPY)
    )
    return np.asarray(rewards + critic.discount * next_values - values)


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))
