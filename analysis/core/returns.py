"""Monte Carlo returns that are comparable with a critic's value estimates."""

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.specs import CriticUnits

# A step's Monte Carlo return is unknown if the steps after a truncation have more discount weight than this.
MAX_TRUNCATED_WEIGHT = 0.05


def compute_discounted_returns(rewards: Array, discounts: Array) -> Array:
    """Compute G[t] = rewards[t] + discounts[t] · G[t+1], doubling the summed span in each pass."""
    returns, discounts = rewards.astype(np.float64), discounts.astype(np.float64)
    span = 1
    while span < len(returns):
        returns[:-span] += discounts[:-span] * np.where(discounts[:-span] > 0, returns[span:], 0)
        discounts[:-span] = discounts[:-span] * discounts[span:]
        span *= 2
    return returns


def compute_critic_rewards(
    rewards: Array, terminated: bool, units: CriticUnits, entropy: Array | None = None
) -> Array:
    """Convert an episode's raw `rewards` to the rewards that the critic was trained on.

    A soft critic's target is r[t] + γ · (Q[t+1] + α · H[t+1]), so each reward gains the discounted entropy
    bonus of the next state. The state after a truncation has no recorded entropy, and takes the last one's.
    """
    rewards = np.sign(rewards) if units.reward_transform == "sign" else rewards
    if units.entropy_coefficient is None or entropy is None:
        return rewards
    next_entropy = np.append(entropy[1:], 0 if terminated else entropy[-1])
    return np.asarray(rewards + units.discount * units.entropy_coefficient * next_entropy)


def compute_critic_returns(
    rewards: Array,
    life_lost: Mask,
    terminated: bool,
    last_value: float,
    units: CriticUnits,
    entropy: Array | None = None,
) -> tuple[Array, Array]:
    """Compute an episode's discounted returns, in the rewards that the critic was trained on.

    Args:
        rewards: The raw rewards, shape (T,).
        life_lost: The steps that lost a life. They end the return if `units.terminal_on_life_loss`.
        terminated: Whether the episode terminated, rather than being truncated.
        last_value: The critic's value at the last step, from which a truncated return is bootstrapped.
        units: The critic's discount and reward transform.
        entropy: The policy's entropy at each step, for a soft critic.

    Returns:
        The Monte Carlo returns and the bootstrapped returns, each of shape (T,). A step has the latter if
        it is too close to a truncation (`MAX_TRUNCATED_WEIGHT`), else the former; the other is NaN. Both
        are NaN if the reward transform is unknown.
    """
    if units.reward_transform == "unknown":
        return np.full(len(rewards), np.nan), np.full(len(rewards), np.nan)
    critic_rewards = compute_critic_rewards(rewards, terminated, units, entropy)
    discounts = np.where(life_lost & units.terminal_on_life_loss, 0.0, units.discount)
    if terminated:
        discounts[-1] = 0
    needs_bootstrap = np.cumprod(discounts[::-1])[::-1] > MAX_TRUNCATED_WEIGHT
    monte_carlo = np.where(needs_bootstrap, np.nan, compute_discounted_returns(critic_rewards, discounts))
    if not needs_bootstrap.any():
        return monte_carlo, np.full(len(rewards), np.nan)
    bootstrapped_returns = compute_discounted_returns(np.append(critic_rewards[:-1], last_value), discounts)
    return monte_carlo, np.where(needs_bootstrap, bootstrapped_returns, np.nan)
