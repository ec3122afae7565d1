"""A forward pass for each SB3 policy family that returns all of the policy's outputs."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from rlvisitor.analysis.agents.network import ForwardOutput
from rlvisitor.analysis.core.errors import VisitorError

FeatureFunction = Callable[[Any], Tensor]
"""A function from a feature extractor to its output for the current observations."""

Head = Callable[[Any, FeatureFunction, Any], ForwardOutput]
"""A forward pass with the arguments (policy, extract_features, hidden_state)."""


def _forward_actor_critic(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    actor_features = extract_features(policy.pi_features_extractor)
    critic_features = (
        actor_features if policy.share_features_extractor else extract_features(policy.vf_features_extractor)
    )
    if hasattr(policy, "lstm_actor"):
        actor_features, critic_features, hidden_state = _forward_lstm(
            policy, actor_features, critic_features, hidden_state or (None, None)
        )
    latent = policy.mlp_extractor.forward_actor(actor_features)
    value = policy.value_net(policy.mlp_extractor.forward_critic(critic_features))[:, 0]
    output = policy.action_net(latent)
    if not isinstance(policy.action_space, spaces.Box):
        return ForwardOutput(latent, logits=output, value=value, hidden_state=hidden_state)
    std = _compute_std(policy.action_dist, output, policy.log_std, latent)
    return ForwardOutput(latent, mean=output, std=std, value=value, hidden_state=hidden_state)


def _forward_lstm(
    policy: Any, actor_features: Tensor, critic_features: Tensor, hidden_state: Any
) -> tuple[Tensor, Tensor, Any]:
    """Advance the LSTMs by one step, and return the actor's and critic's outputs and the hidden state."""
    actor_features, actor_state = policy.lstm_actor(actor_features[None], hidden_state[0])
    if policy.lstm_critic is None:
        return (
            actor_features[0],
            actor_features[0] if policy.shared_lstm else policy.critic(critic_features),
            (actor_state, None),
        )
    critic_features, critic_state = policy.lstm_critic(critic_features[None], hidden_state[1])
    return actor_features[0], critic_features[0], (actor_state, critic_state)


def _compute_std(distribution: Any, mean: Tensor, log_std: Tensor, latent: Tensor) -> Tensor:
    if isinstance(distribution, StateDependentNoiseDistribution):
        return torch.sqrt(latent**2 @ distribution.get_std(log_std) ** 2 + distribution.epsilon)
    return log_std.exp().expand_as(mean)


def _forward_layers(
    network: Any, layers: torch.nn.Sequential, extract_features: FeatureFunction
) -> tuple[Tensor, Tensor]:
    """Run `layers`, and return the input of the last linear layer and the final output."""
    latent = output = extract_features(network.features_extractor)
    for layer in layers:
        if isinstance(layer, torch.nn.Linear):
            latent = output
        output = layer(output)
    return latent, output


def _forward_dqn(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    latent, q_values = _forward_layers(policy.q_net, policy.q_net.q_net, extract_features)
    return ForwardOutput(latent, q_values=q_values)


def _forward_qrdqn(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    network = policy.quantile_net
    latent, quantiles = _forward_layers(network, network.quantile_net, extract_features)
    return ForwardOutput(latent, q_values=quantiles.view(len(latent), network.n_quantiles, -1).mean(dim=1))


def _compute_q_value(policy: Any, extract_features: FeatureFunction, unit_action: Tensor) -> Tensor:
    """Return Q(s, `unit_action`): the minimum of the twin critics, or the mean of TQC's quantiles."""
    critic = policy.critic
    critic_input = torch.cat([extract_features(critic.features_extractor), unit_action], dim=1)
    q_values = torch.cat([network(critic_input) for network in critic.q_networks], dim=1)
    return q_values.mean(dim=1) if hasattr(critic, "n_quantiles") else q_values.amin(dim=1)


def _forward_sac(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    actor = policy.actor
    latent = actor.latent_pi(extract_features(actor.features_extractor))
    mean = actor.mu(latent)
    log_std = actor.log_std if actor.use_sde else actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
    std = _compute_std(actor.action_dist, mean, log_std, latent)
    return ForwardOutput(
        latent, mean=mean, std=std, value=_compute_q_value(policy, extract_features, mean.tanh())
    )


def _forward_td3(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    latent, action = _forward_layers(policy.actor, policy.actor.mu, extract_features)
    return ForwardOutput(latent, unit_action=action, value=_compute_q_value(policy, extract_features, action))


def _forward_ars(policy: Any, extract_features: FeatureFunction, hidden_state: Any) -> ForwardOutput:
    latent, output = _forward_layers(policy, policy.action_net, extract_features)
    if isinstance(policy.action_space, spaces.Discrete):
        return ForwardOutput(latent, scores=output)
    if policy.squash_output:
        return ForwardOutput(latent, unit_action=output)
    return ForwardOutput(latent, mean=output)


# Keyed by class name, so that sb3-contrib is imported only for its own policies.
HEADS: dict[str, Head] = {
    "ActorCriticPolicy": _forward_actor_critic,
    "MaskableActorCriticPolicy": _forward_actor_critic,
    "DQNPolicy": _forward_dqn,
    "QRDQNPolicy": _forward_qrdqn,
    "SACPolicy": _forward_sac,
    "TQCPolicy": _forward_sac,
    "CrossQPolicy": _forward_sac,
    "TD3Policy": _forward_td3,
    "ARSPolicy": _forward_ars,
}


def has_entropy_bonus(policy: torch.nn.Module) -> bool:
    """Return whether the policy's critic includes an entropy bonus, as in SAC, TQC and CrossQ."""
    return get_head(policy) is _forward_sac


def get_head(policy: torch.nn.Module) -> Head:
    """Return the forward pass for the nearest base class of `policy` that is in `HEADS`."""
    for base_class in type(policy).__mro__:
        if base_class.__name__ in HEADS:
            return HEADS[base_class.__name__]
    raise VisitorError(f"{type(policy).__name__} derives from no known Stable-Baselines3 policy.")
