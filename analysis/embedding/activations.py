"""The activations of one agent's network on states that any agent visited."""

from collections.abc import Callable, Iterator

import numpy as np

from rlvisitor.analysis.core.arrays import Array, Mask, Observation
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.normaliser import Normaliser

BATCH_SIZE = 128

ObservationReader = Callable[[Array], Observation]
"""A function from step indices of one episode to their observations."""
EncodeFunction = Callable[[Observation, object], tuple[Array, object]]
"""A function from observations and a hidden state to activations and the next hidden state."""


def preprocess_states(
    spec: AgentSpec, normaliser: Normaliser | None, read_states: ObservationReader, steps: Array
) -> Observation:
    """Apply the normalisation and frame stacking of the agent `spec` to the raw states at `steps`."""
    stack_size = max(part.stack for part in spec.observation)
    window_steps = steps[:, None] + np.arange(1 - stack_size, 1)
    states = read_states(np.maximum(window_steps, 0).ravel())
    stack_normaliser = (
        normaliser if normaliser and normaliser.is_applied_after_stacking(spec.observation) else None
    )
    states = normaliser(states) if normaliser and not stack_normaliser else states
    observations = {}
    for part in spec.observation:
        frames = states[part.key].reshape(*window_steps.shape, *part.unstacked_shape).copy()
        frames[window_steps < 0] = 0
        stack = [frames[:, index] for index in range(stack_size - part.stack, stack_size)]
        observations[part.key] = (
            np.concatenate(stack, 1 if part.kind == "image" else -1) if part.stack > 1 else stack[0]
        )
    return stack_normaliser(observations) if stack_normaliser else observations


def compute_episode_activations(
    encode: EncodeFunction, reset_mask: Mask | None, read_observations: ObservationReader, steps: Array
) -> Array:
    """Compute the activations at `steps` of one episode.

    Args:
        encode: The network's forward pass.
        reset_mask: None for a feedforward network. For a recurrent one, True at each step before which the
            hidden state is reset. The episode is then encoded sequentially from step 0.
        read_observations: The source of the episode's observations, as the network receives them.
        steps: The step indices.
    """
    if reset_mask is not None:
        activations = _encode_sequentially(encode, read_observations, reset_mask[: steps.max() + 1])
        return np.concatenate([*activations])[steps]
    batches = (
        read_observations(steps[start : start + BATCH_SIZE]) for start in range(0, len(steps), BATCH_SIZE)
    )
    return np.concatenate([encode(batch, None)[0] for batch in batches])


def _encode_sequentially(
    encode: EncodeFunction, read_observations: ObservationReader, reset_mask: Mask
) -> Iterator[Array]:
    hidden_state = None
    for start in range(0, len(reset_mask), BATCH_SIZE):
        batch = read_observations(np.arange(start, min(start + BATCH_SIZE, len(reset_mask))))
        for row, is_reset in enumerate(reset_mask[start : start + BATCH_SIZE]):
            observation = {key: part[row : row + 1] for key, part in batch.items()}
            activations, hidden_state = encode(observation, None if is_reset else hidden_state)
            yield activations
