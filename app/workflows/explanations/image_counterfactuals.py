"""Counterfactuals for image observations, and the training and loading of each agent's generator."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask, get_evenly_spaced_indices
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.app.workflows.common.policy_loading import load_cached_network, load_network
from rlvisitor.app.workflows.common.state_vectors import StateVectorReader
from rlvisitor.cache.repositories.generators import GeneratorFile
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import torch

    from rlvisitor.analysis.agents.network import NetworkAgent
    from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, PolicyFunction
    from rlvisitor.analysis.explanations.image_counterfactual import ImageCounterfactual

# Limits on the training set.
MIN_STATES, MAX_STATES, MAX_BYTES = 100, 20_000, 600_000_000
MAX_MINUTES = 600
OUTDATED_STEP_RATIO = 1.2
READ_CHUNK_SIZE = 1000


class _StoredGenerator(NamedTuple):
    """A generator, with the episode id and the step of each of its training states."""

    model: CounterfactualGenerator
    episode_ids: Array
    steps: Array


def has_generator(store: Store, agent_id: str) -> bool:
    return GeneratorFile(store, agent_id).get_signature() is not None


def is_generator_outdated(store: Store, agent: AgentEntry) -> bool:
    """Return whether many steps were recorded after training. A generator does far worse on unseen states."""
    recorded_steps = GeneratorFile(store, agent.id).read_recorded_steps()
    return recorded_steps is not None and agent.steps > OUTDATED_STEP_RATIO * recorded_steps


def train_and_save_generator(
    store: Store, agent: AgentEntry, minutes: float | None, progress: Progress, trust: bool
) -> int:
    """Train the agent's generator and store it, replacing any earlier one.

    Training lasts for `minutes`, or by default for a number of steps that depends on the training set.

    Returns:
        The number of training states.
    """
    import torch

    from rlvisitor.analysis.agents.devices import run_on_best_device
    from rlvisitor.analysis.explanations.generator_training import TrainingConfig, train_generator

    if agent.steps < MIN_STATES:
        raise VisitorError(f"A generator needs at least {MIN_STATES} recorded steps, got {agent.steps:,}.")
    if not (minutes is None or 0 < minutes <= MAX_MINUTES):
        raise VisitorError(f"`minutes` must be > 0 and <= {MAX_MINUTES}, got {minutes}.")
    # A read-only workspace fails here, and not after minutes of training.
    store.create()
    progress("Reading states", 0.0)
    max_states = min(MAX_STATES, MAX_BYTES // int(np.prod(agent.spec.observation[0].shape)))
    rows = get_evenly_spaced_indices(agent.steps, max_states)
    locations = map(StateVectorReader(store, agent).locate_row, rows)
    episode_ids, steps = map(np.array, zip(*locations, strict=True))
    images = _read_images(store, episode_ids, steps)
    if images.dtype != np.uint8:
        raise VisitorError(f"A generator needs uint8 images, got {images.dtype}.")
    config = TrainingConfig(steps=10**9, max_seconds=60 * minutes) if minutes else TrainingConfig()
    model = run_on_best_device(
        lambda device: train_generator(
            torch.from_numpy(images), build_policy_function(store, agent.id, trust), config, progress, device
        )
    )
    metadata = {"sizes": np.array(model.config.model_dump_json()), "episodes": episode_ids, "steps": steps}
    GeneratorFile(store, agent.id).write(model.export_weights() | metadata, agent.steps)
    return len(rows)


def find_image_counterfactual(
    store: Store, agent: AgentEntry, image: Array, target: int, action_mask: Mask, sharpen: bool, trust: bool
) -> ImageCounterfactual:
    """Run `generate_image_counterfactual` with the stored generator. `sharpen` uses recorded pixels."""
    from rlvisitor.analysis.explanations.image_counterfactual import generate_image_counterfactual

    signature = GeneratorFile(store, agent.id).get_signature()
    model, episode_ids, steps = _load_generator(store, agent.id, signature)

    def read_training_images(indices: Array) -> Array:
        # A state whose episode was deleted gets `image` itself, so it contributes no edit.
        images = np.repeat(image[None], len(indices), axis=0)
        if (is_stored := np.isin(episode_ids[indices], [info.id for info in agent.episodes])).any():
            stored_indices = indices[is_stored]
            images[is_stored] = _read_images(store, episode_ids[stored_indices], steps[stored_indices])
        return images

    policy = build_policy_function(store, agent.id, trust)
    return generate_image_counterfactual(
        model, policy, image, target, action_mask, read_training_images if sharpen else None
    )


def build_policy_function(store: Store, agent_id: str, trust: bool) -> PolicyFunction:
    """Wrap the agent's network as a function of images on any device."""
    from rlvisitor.analysis.agents.devices import CPU

    spec = store.read_agent_spec(agent_id)

    @cache
    def get_network(device: torch.device) -> NetworkAgent:
        if device == CPU:
            return load_cached_network(store, agent_id, trust)
        # Load a separate copy, since other callers expect the cached network on the CPU.
        network = load_network(store, agent_id, trust)
        network.policy.to(device)
        return network

    def run_policy(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Other kinds of agent hold tensors that `Module.to` does not move, so they run on the CPU.
        device = images.device if spec.kind == "sb3" else CPU
        outputs = get_network(device).forward({spec.observation[0].key: images.to(device)})
        if outputs.activations is None:
            raise VisitorError("A generator needs the network's last dense layer, and this network has none.")
        _, scores = outputs.action_output
        return outputs.activations.flatten(1).to(images.device), scores.to(images.device)

    return run_policy


def _read_images(store: Store, episode_ids: Array, steps: Array) -> Array:
    """Read the observation at each pair of `episode_ids` and `steps`."""
    images = None
    for episode_id in dict.fromkeys(episode_ids.tolist()):
        episode, rows = store.open_episode(episode_id), np.flatnonzero(episode_ids == episode_id)
        for chunk_rows in np.array_split(rows, 1 + len(rows) // READ_CHUNK_SIZE):
            chunk = episode.read_observation_part(episode.parts[0], steps[chunk_rows])
            if images is None:
                images = np.empty((len(steps), *chunk.shape[1:]), chunk.dtype)
            images[chunk_rows] = chunk
    assert images is not None
    return images


@lru_cache(2)
def _load_generator(store: Store, agent_id: str, _signature: tuple[int, ...] | None) -> _StoredGenerator:
    """Load the agent's generator. The file's `_signature` is part of the cache key."""
    from rlvisitor.analysis.explanations.generator import CounterfactualGenerator, GeneratorConfig

    arrays = GeneratorFile(store, agent_id).read_arrays()
    config = GeneratorConfig.model_validate_json(arrays.pop("sizes").item())
    episode_ids, steps = arrays.pop("episodes"), arrays.pop("steps")
    model = CounterfactualGenerator(config).requires_grad_(False)
    model.load_weights(arrays)
    return _StoredGenerator(model, episode_ids, steps)
