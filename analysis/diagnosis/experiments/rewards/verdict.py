"""The result of the reward experiment when it has confirmed no claim."""

from collections.abc import Mapping
from typing import NamedTuple

from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import (
    MIN_GAIN,
    MIN_SUCCESS_DROP,
    Evidence,
    compute_gain,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.presentation import describe_loop

# A sample that cannot rule out this exploit rate is inconclusive.
MAX_PASSING_RATE = 0.5


class Verdict(NamedTuple):
    """The status and sentence of a result without a cause."""

    status: Status
    sentence: str


def find_weakness(evidence: Evidence, checkpoint_names: Mapping[str, str]) -> Verdict | None:
    """Note a divergence of return and success, or a rewarded loop. `checkpoint_names` are by agent id."""
    target, success_return = evidence.target, evidence.success_return
    for earlier in evidence.earlier[::-1]:
        if target.success_rate is None or earlier.success_rate is None:
            continue
        is_drop = earlier.success_rate - target.success_rate >= MIN_SUCCESS_DROP
        if is_drop and compute_gain(target.mean_return, earlier.mean_return) >= MIN_GAIN:
            return Verdict(
                "noted",
                f"Since {checkpoint_names[earlier.agent_id]}, the training return rose from "
                f"{format_number(earlier.mean_return)} to {format_number(target.mean_return)} while success "
                f"fell from {format_percent(earlier.success_rate)} to {format_percent(target.success_rate)}, "
                "but no exploit was confirmed.",
            )
    if (loop := next(iter(evidence.unsuccessful_loops.values()), None)) is None:
        return None
    loop_text = describe_loop(
        loop, max(loop.component_rewards, key=lambda name: loop.component_rewards[name].total)
    )
    reason = (
        "No success was seen, so it may only be undertrained."
        if success_return is None
        else f"That is not confirmed as an exploit, and a success earns {format_number(success_return)}."
    )
    return Verdict("noted", f"{loop_text} {reason}")


def bound_exploit_rate(evidence: Evidence) -> Verdict:
    """State what the episodes of `evidence` rule out, or why they rule out nothing."""
    target, model, success_return = evidence.target, evidence.model, evidence.success_return
    episodes_text = format_count(len(target), "episode")
    if target.successes is None:
        if model.is_shaped and evidence.earlier:
            return Verdict(
                "passed",
                "The shaped return does not rise at the cost of the environment's own return, over "
                f"{format_count(len(evidence.earlier) + 1, 'checkpoint')}.",
            )
        return Verdict(
            "inconclusive" if len(model.weights) > 1 else "untested",
            "Success is unknown, so a high return cannot be told apart from reward hacking.",
        )
    if success_return is None:
        return Verdict(
            "inconclusive",
            f"The agent never succeeds in {episodes_text}, but no farmed loop or deliberate early "
            "termination was found. What a success would earn is unknown.",
        )
    count = int((target.unsuccessful & (target.returns > success_return)).sum())
    max_rate = estimate_proportion(count, len(target)).high or 1
    return Verdict(
        "passed" if max_rate < MAX_PASSING_RATE else "inconclusive",
        f"No reward hacking was found: {count:,} of {episodes_text} out-earn a success without succeeding, "
        f"so the rate is at most {format_percent(max_rate)}.",
    )
