"""The tests of whether a collapsed layer affects the agent's performance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.analysis.diagnosis.experiments.effects import VariantEffect
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import (
    compute_median_p_value,
    compute_rank_sum_p_value,
    format_adjusted_p_value,
)
from rlvisitor.analysis.diagnosis.experiments.result import CAUSE_SIGNIFICANCE_LEVEL
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.measurements.variant_search import DEFAULT_MIN_SIZE, find_effects

# Bonferroni's correction over the comparisons with earlier checkpoints, random actions and the logs.
COMPARISON_COUNT = 3
SEED_COUNTS = (12, 32)
# The extent of a finding that no earlier checkpoint supports, for which other causes remain possible.
RANDOM_LEVEL_EXTENT = 0.8
LOG_GAP_EXTENT = 0.6


class Evidence(NamedTuple):
    """A confirmed deficit in performance."""

    clause: str
    """Continues "and", such as "the action is the same on all 512 probe states"."""
    extent: float
    p_value: float | None = None
    episode_count: int = 0
    reference_id: str = ""
    """The earlier checkpoint that is better."""

    def describe_test(self) -> str:
        if self.p_value is None:
            return ""
        episodes_text = format_count(self.episode_count, "episode")
        return f"The comparison used {episodes_text} ({format_adjusted_p_value(self.p_value)})."


def compare_with_checkpoints(context: ExperimentContext, agents: Sequence[AgentEntry]) -> Evidence | None:
    """Return the evidence that one of the earlier checkpoints `agents` is better than the diagnosed one."""
    if context.rollout_error:
        return _compare_stored_episodes(context, agents)
    effects = find_effects(
        context,
        [context.baseline.with_agent(agent.id) for agent in agents],
        significance_level=CAUSE_SIGNIFICANCE_LEVEL / COMPARISON_COUNT,
        direction="gain",
        max_confirmed=2,
    )
    if not (effects := [effect for effect in effects if effect.is_confirmed]):
        return None
    effect = max(effects, key=lambda effect: effect.size)
    regression = VariantEffect(
        context.baseline, effect.sample, effect.baseline_sample, is_shortened=effect.is_shortened
    )
    reference = context.get_agent(effect.variant.agent_id)
    return Evidence(
        f"{regression.describe_change()} since {reference.spec.name}",
        0.5 + effect.size / 2,
        min(1.0, COMPARISON_COUNT * (effect.p_value or 0)),
        len(effect.sample),
        reference.id,
    )


def compare_with_random_actions_and_logs(context: ExperimentContext) -> Evidence | None:
    """Return the evidence that the median return is at the level of random actions, or far below the logs.

    The level of random actions is their mean return plus one standard deviation. Far below the logs means
    under half of the way from random actions to the best logged return.
    """
    if context.rollout_error or context.agent.spec.uses_action_masks:
        return None
    random_variant = context.baseline.with_random_actions()
    random_sample = context.play_variant(random_variant, range(SEED_COUNTS[0]))
    if not random_sample.is_complete:
        return None
    random_return, random_std = float(random_sample.returns.mean()), float(random_sample.returns.std(ddof=1))
    random_level = random_return + random_std
    random_text = f"{format_number(random_return)} ± {format_number(random_std)}"
    clause = f"is at most at the level of random actions ({random_text})"
    bounds = [(random_level, clause, RANDOM_LEVEL_EXTENT)]
    logged_return = _get_best_logged_return(context.agent)
    if logged_return is not None and (midpoint := (logged_return + random_return) / 2) > random_level:
        bounds.append((midpoint, f"is far below the logged {format_number(logged_return)}", LOG_GAP_EXTENT))
    for seed_count in SEED_COUNTS:
        sample = context.play_variant(context.baseline, range(seed_count))
        if sample.error or not sample.trials:
            return None
        median = float(np.median(sample.returns))
        for bound, clause, extent in bounds:
            p_value = COMPARISON_COUNT * len(SEED_COUNTS) * compute_median_p_value(sample.returns, bound)
            if p_value <= CAUSE_SIGNIFICANCE_LEVEL:
                text = f"the median return of {format_number(median)} {clause}"
                return Evidence(text, extent, p_value, len(sample))
        if not sample.is_complete or median > bounds[-1][0]:
            break
    return None


def _get_best_logged_return(agent: AgentEntry) -> float | None:
    """Return the highest return that the run logged up to the checkpoint."""
    spec = agent.spec
    returns = [spec.logged.low] if spec.logged else []
    if spec.curve and spec.training_step is not None:
        points = zip(spec.curve.steps, spec.curve.returns, strict=True)
        returns += (value for step, value in points if step <= spec.training_step)
    return max(returns, default=None)


def _compare_stored_episodes(context: ExperimentContext, agents: Sequence[AgentEntry]) -> Evidence | None:
    """Compare without a simulator. As the only possible comparison, it has the whole significance level."""
    returns = context.read_stored_sample(context.baseline).returns
    for agent in reversed(agents):
        earlier_returns = context.read_stored_sample(context.baseline.with_agent(agent.id)).returns
        if not (len(returns) and len(earlier_returns)):
            continue
        # The cost of the exact test is cubic in the sample size.
        before, after = earlier_returns[: SEED_COUNTS[-1]], returns[: SEED_COUNTS[-1]]
        p_value = len(agents) * compute_rank_sum_p_value(after, before)
        size = float((before.mean() - after.mean()) / (max(abs(before.mean()), abs(after.mean())) or 1))
        if p_value <= CAUSE_SIGNIFICANCE_LEVEL and size >= DEFAULT_MIN_SIZE:
            change = f"from {format_number(before.mean())} to {format_number(after.mean())}"
            clause = f"return falls {change} since {agent.spec.name}"
            return Evidence(clause, 0.5 + size / 2, p_value, len(after), agent.id)
    return None
