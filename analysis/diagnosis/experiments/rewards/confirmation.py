"""The exact tests of a claim, and the checkpoint from which it holds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.diagnosis.experiments.permutation_tests import (
    compute_binomial_p_value,
    compute_increase_p_value,
    compute_rank_sum_p_value,
)
from rlvisitor.analysis.diagnosis.experiments.rewards.claims import MIN_EXPLOIT_RATE, Claim
from rlvisitor.analysis.diagnosis.experiments.rewards.samples import RewardSample

# The null hypothesis allows this fraction of exploiting episodes.
NULL_EXPLOIT_RATE = 0.05
MIN_PAIRED_SIZE = 10


class Confirmation(NamedTuple):
    """The test of a claim on `target` and `reference`."""

    claim: Claim
    target: RewardSample
    reference: RewardSample | None
    p_value: float
    """Adjusted for all claims and looks."""
    has_fresh_seeds: bool


def compute_claim_p_value(claim: Claim, target: RewardSample, reference: RewardSample | None) -> float:
    """Return the largest p-value of the parts of `claim`, which all must hold (an intersection-union test).

    Args:
        reference: Episodes of the variant of `claim.reference`, or None to test only the exploit rate.
    """
    matches = claim.match_episodes(target)
    if matches.mean() < MIN_EXPLOIT_RATE:
        return 1.0
    p_values = [compute_binomial_p_value(matches, NULL_EXPLOIT_RATE)]
    if reference:
        is_paired = None not in target.sample.seeds and target.sample.seeds == reference.sample.seeds
        # The sign-flip test cannot be significant on a few pairs, so its correction would only cost power.
        test = (
            compute_increase_p_value
            if is_paired and len(target) >= MIN_PAIRED_SIZE
            else compute_rank_sum_p_value
        )
        p_values.append(test(reference.returns, target.returns))
        if claim.pattern == "success-drop":
            is_known = reference.successes is not None
            p_values.append(test(reference.unsuccessful, target.unsuccessful) if is_known else 1)
        elif claim.pattern == "raw-drop":
            p_values.append(test(target.sample.returns, reference.sample.returns))
        elif claim.pattern == "delay":
            p_values.append(test(reference.sample.lengths, target.sample.lengths))
    return max(p_values)


def find_onset_index(is_exploiting: Sequence[bool]) -> int:
    """Return the start of the shortest suffix with the largest surplus of exploiting checkpoints."""
    surpluses = np.cumsum(np.where(is_exploiting, 1, -1)[::-1])
    return len(is_exploiting) - 1 - int(surpluses.argmax())
