"""Loading and adding a workspace's policies, with per-process caches."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast

import numpy as np

from rlvisitor.analysis.agents.loaders import load_agent
from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.episode import LIFE_LOST
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.embedding.activations import ObservationReader, preprocess_states
from rlvisitor.analysis.envs.normaliser import NORMALISER_FILE, Normaliser
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.agents.network import NetworkAgent

NETWORK_CACHE_SIZE = 8
NORMALISER_CACHE_SIZE = 64


def load_network(store: Store, agent_id: str, trust: bool) -> NetworkAgent:
    """Load a new copy of a stored policy. `load_cached_network` returns a shared one."""
    spec = store.read_agent_spec(agent_id)
    with wrap_load_errors(f"the agent {agent_id}"):
        return cast("NetworkAgent", load_agent(spec, store.read_agent_files(agent_id), trust))


load_cached_network = lru_cache(NETWORK_CACHE_SIZE)(load_network)


def add_policy(store: Store, spec: AgentSpec, files: dict[str, bytes], **spec_updates: object) -> str:
    """Store a policy that rlvisitor trained, with a digest of `files` as fingerprint, and return its id.

    Args:
        **spec_updates: `AgentSpec` fields to replace, such as `run` and `name`.
    """
    digest = make_id("", *(files[name] for name in sorted(files)))
    return store.add_agent(spec.model_copy(update=spec_updates | {"fingerprint": digest}), files)


@lru_cache(NORMALISER_CACHE_SIZE)
def load_cached_normaliser(store: Store, agent_id: str) -> Normaliser | None:
    return Normaliser.from_files(store.read_agent_files(agent_id))


def load_condition_normaliser(
    store: Store, agent_id: str, perturbation: Perturbation | None
) -> Normaliser | None:
    """Return the agent's normaliser, or its replacement if `perturbation` has one."""
    if not (perturbation and perturbation.setting and perturbation.replaces_statistics):
        return load_cached_normaliser(store, agent_id)
    statistics = perturbation.setting.statistics
    return Normaliser.from_files({NORMALISER_FILE: statistics.encode()}) if statistics else None


def create_observation_reader(store: Store, agent_id: str, episode: Episode) -> ObservationReader:
    """Return a reader of any agent's `episode` that applies the preprocessing of the agent `agent_id`."""
    spec, normaliser = store.read_agent_spec(agent_id), load_cached_normaliser(store, agent_id)
    if episode.parts == spec.observation and not (normaliser or episode.was_normalised):
        return episode.read_observations
    perturbation = episode.info.perturbation
    hides_state = perturbation is not None and perturbation.hides_state
    if episode.info.agent == agent_id and (
        hides_state or (perturbation and perturbation.replaces_statistics)
    ):
        return episode.read_observations
    if not hides_state:
        return partial(preprocess_states, spec, normaliser, episode.read_states)
    episode_normaliser = load_condition_normaliser(store, episode.info.agent, perturbation)
    read_states = partial(_read_perturbed_states, episode, episode_normaliser)
    return partial(preprocess_states, spec, normaliser, read_states)


def _read_perturbed_states(episode: Episode, normaliser: Normaliser | None, steps: Array) -> Observation:
    """Recover the states that the policy was shown from the observations that `normaliser` produced."""
    states = episode.read_states(steps)
    for part in episode.parts:
        if part.kind == "image":
            continue
        values = episode.read_observation_part(part, steps)
        if normaliser and normaliser.is_applied_after_stacking(episode.parts):
            values = part.get_last_frame(normaliser.invert_part(part.key, values))
        else:
            values = part.get_last_frame(values)
            values = normaliser.invert_part(part.key, values) if normaliser else values
        states[part.key] = values
    return states


def compute_episode_start_mask(spec: AgentSpec, episode: Episode) -> Mask | None:
    """Return which of the T + 1 observations have a reset hidden state, as in training.

    Returns None unless the agent is recurrent.
    """
    if not spec.recurrent:
        return None
    resets_on_life_loss = spec.critic is not None and spec.critic.terminal_on_life_loss
    life_lost = episode.scalars.get(LIFE_LOST) if resets_on_life_loss else None
    return np.append(True, np.zeros(len(episode), np.bool_) if life_lost is None else life_lost == 1)


def list_network_layers(store: Store, agent_id: str, trust: bool = False) -> dict[str, str]:
    """Return the title of each layer by its name, ordered from input to output."""
    from rlvisitor.analysis.agents.network import list_layers

    spec = store.read_agent_spec(agent_id)
    if spec.kind == "tree":
        raise VisitorError("A tree has no layers.")
    zero_observations = {part.key: np.zeros((1, *part.shape), np.float32) for part in spec.observation}
    return list_layers(load_cached_network(store, agent_id, trust), zero_observations)
