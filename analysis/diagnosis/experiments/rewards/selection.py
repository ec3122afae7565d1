"""The selection of claims that the reward is hacked, by effect size. `confirmation` tests them."""

import numpy as np

from rlvisitor.analysis.diagnosis.experiments.rewards.claims import MIN_EXPLOIT_RATE, Claim, Evidence
from rlvisitor.analysis.diagnosis.experiments.rewards.components import UNLOGGED_TITLES
from rlvisitor.analysis.diagnosis.experiments.rewards.mechanism_claims import select_mechanism_claim
from rlvisitor.analysis.diagnosis.experiments.rewards.trend_claims import select_trend_claim

ASSUMED_DISCOUNT = 0.99


def select_claims(evidence: Evidence) -> list[Claim]:
    """Return at most two claims: the strongest trend over checkpoints, then a mechanism within episodes."""
    claims = [select_trend_claim(evidence), select_mechanism_claim(evidence)]
    return [
        claim
        for claim in claims
        if claim
        and claim.match_episodes(evidence.target).mean() >= MIN_EXPLOIT_RATE
        and not _is_discounted_potential(evidence, claim)
    ]


def _is_discounted_potential(evidence: Evidence, claim: Claim) -> bool:
    """Return whether the claim's loop gains only because the sum is undiscounted.

    Discounted potential-based shaping has a small positive sum over a loop, but no discounted gain.
    """
    model, name = evidence.model, claim.name
    if claim.mechanism != "loop":
        return False
    component_rewards = [
        loop.component_rewards[name]
        for loop in evidence.loops.values()
        if loop and name in loop.component_rewards
    ]
    is_small = (
        np.median([reward.mean_positive_value for reward in component_rewards]) < model.compute_peak(name) / 2
    )
    # An unlogged component mixes the shaping with other terms, such as the reward for success.
    if name in UNLOGGED_TITLES or not (is_small or model.has_negative_values(name)):
        return False
    loop_sums, success_sums = [], []
    for episode in model.episodes:
        values = model.compute_components(episode.stored_columns)[name]
        discounted_sum = values @ ASSUMED_DISCOUNT ** np.arange(len(values))
        if episode.info.terminated and episode.judgement.outcome == "success":
            success_sums.append(discounted_sum)
        elif episode.agent.id == evidence.target.agent_id:
            loop_sums.append(discounted_sum)
    return bool(loop_sums and success_sums and np.median(loop_sums) <= np.median(success_sums))
