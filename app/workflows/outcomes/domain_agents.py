"""Conversion of a domain's policy to a stored agent, and of its rollouts to episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array
from rlvisitor.analysis.core.episode import INFO_PREFIX, EpisodeInfo
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import ignore_progress
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig
from rlvisitor.analysis.envs.builtin_ids import DOMAIN_ENV_IDS
from rlvisitor.analysis.outcomes.domain import CONSTANT, Domain
from rlvisitor.analysis.outcomes.simulation import ACTION, RolloutNoise
from rlvisitor.app.workflows.outcomes.domain_loading import is_builtin
from rlvisitor.app.workflows.outcomes.rollout_sets import (
    build_outcomes,
    generate_rollouts,
    load_rollout_set,
    validate_domain_version,
)
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.cache.io.ids import make_episode_id, make_id
from rlvisitor.cache.repositories.rollout_sets import RolloutSetSpec
from rlvisitor.cache.store import Store


def record_rollouts(
    store: Store, domain: Domain, spec: RolloutSetSpec, weights: Mapping[str, float], indices: Sequence[int]
) -> list[EpisodeInfo]:
    """Store the rollouts at `indices` of a set as episodes, reusing any that are already stored."""
    if spec.domain != domain.name:
        raise VisitorError(f"The rollout set belongs to the domain {spec.domain!r}, got {domain.name!r}.")
    if invalid_indices := [index for index in indices if not 0 <= index < spec.rollouts]:
        raise VisitorError(
            f"The rollout index must be from 0 to {spec.rollouts - 1:,}, got {invalid_indices[0]}."
        )
    if spec.method != "simulator":
        agent_id = _import_stitched_rollouts(store, domain, spec, weights)
        return [store.open_episode(make_episode_id(agent_id, f"b0-{index}")).info for index in indices]
    validate_domain_version(domain, spec)
    return [_record_episode(store, domain, spec, weights, spec.seed + index) for index in indices]


def _record_episode(
    store: Store, domain: Domain, spec: RolloutSetSpec, weights: Mapping[str, float], seed: int
) -> EpisodeInfo:
    from rlvisitor.analysis.envs.domain_env import DomainEnv
    from rlvisitor.app.workflows.recording.in_process import LivePolicyOptions, record_live_policy

    env_args: dict[str, Any] = {}
    if custom_weights := {
        reward.name: weights[reward.name]
        for reward in domain.rewards
        if weights[reward.name] != reward.default
    }:
        env_args["weights"] = custom_weights
    if spec.horizon != domain.horizon:
        env_args["horizon"] = spec.horizon
    env = DomainEnv(domain, render_mode="rgb_array", **env_args)
    # The name is hashed into the agent's id.
    name = f"{domain.name} {spec.policy}" + "".join(f", own {key}" for key in env_args)
    if is_builtin(domain):
        env_id = DOMAIN_ENV_IDS[domain.name]
        load_options = LoadOptions(name=name, env=env_id, env_args=env_args)
    else:
        # A custom domain's code and attributes are not stored, so only the name distinguishes its agents.
        env_id = None
        load_options = LoadOptions(name=f"{name} {make_id('', repr([spec.version, env_args]).encode())[:4]}")
    if type(domain).scores is Domain.scores:
        policy = _build_linear_policy(spec, env.observation_names)
        policy_options = LivePolicyOptions(outputs=("logits",), samples=domain.samples)
    else:
        policy = _build_callable_policy(domain, spec, env.observation_names, seed)
        policy_options = LivePolicyOptions()
    record_options = RecordOptions(episodes=1, seed=seed)
    return record_live_policy(
        store, policy, env_id or env, load_options, policy_options, record_options, ignore_progress
    )[0]


def _build_linear_policy(spec: RolloutSetSpec, feature_names: Sequence[str]) -> Any:
    """Return the default policy as a torch layer, which can be stored, explained and rolled out again."""
    import torch

    layer = torch.nn.Linear(len(feature_names), 2)
    layer.weight.data = torch.tensor(
        [[0.0] * len(feature_names), [spec.parameters.get(name, 0.0) for name in feature_names]]
    )
    layer.bias.data = torch.tensor([0.0, spec.parameters.get(CONSTANT, 0.0)])
    return layer


def _build_callable_policy(
    domain: Domain, spec: RolloutSetSpec, feature_names: Sequence[str], seed: int
) -> Any:
    """Return a function that selects the actions of the rollout with `seed`, when called once per step."""
    gumbel_noise = iter(RolloutNoise.from_seeds(domain, [seed], spec.horizon).gumbel[0])

    def policy(observation: Array) -> int:
        observations = dict(zip(feature_names, observation[:, None], strict=True))
        scores = domain.scores(np.array([[*spec.parameters.values()]]), observations)[0]
        return int((scores + next(gumbel_noise)).argmax())

    return policy


def _import_stitched_rollouts(
    store: Store, domain: Domain, spec: RolloutSetSpec, weights: Mapping[str, float]
) -> str:
    """Store all rollouts of a stitched set as an imported agent, since no simulator can replay them."""
    rollouts = load_rollout_set(store, spec.id) or generate_rollouts(store, domain, spec)
    lengths = rollouts.lengths
    valid_mask = rollouts.times < lengths[:, None]
    states = np.stack([table.T for table in rollouts.states.values()], axis=-1)
    columns = {
        INFO_PREFIX + (f"reward_{name}" if name in weights else name): table.T[valid_mask]
        for name, table in rollouts.steps.items()
    }
    actions = columns.pop(INFO_PREFIX + ACTION).astype(np.int64)
    rewards = build_outcomes(domain, spec, rollouts, weights).series("reward").T[valid_mask]
    batch = EpisodeBatch(
        lengths=lengths,
        observations={DEFAULT_OBSERVATION_KEY: states[valid_mask]},
        final_observations={DEFAULT_OBSERVATION_KEY: states[np.arange(len(rollouts)), lengths]},
        actions=actions,
        scalars={"reward": rewards, **columns},
        terminated=lengths < spec.horizon,
        truncated=lengths == spec.horizon,
    )
    name = f"{domain.name} {spec.title}"
    agent_spec = AgentSpec(
        kind="imported",
        name=name,
        run=name,
        fingerprint=make_id(spec.id, repr(weights).encode()),
        env=EnvConfig(id=f"{domain.name}, stitched"),
        replayable=False,
        observation=(
            ObservationPart(kind="vector", shape=(len(rollouts.states),), names=(*rollouts.states,)),
        ),
        action=ActionSpec(kind="discrete", names=domain.actions),
        pipeline=(f"Stitched from {spec.records:,} stored transitions",),
    )
    return store.add_agents([(agent_spec, {}, [batch])])[0]
