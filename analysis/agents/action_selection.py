"""Action selection from network outputs, with action probabilities and entropy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import ACTION_MEAN, ACTION_STD, ENTROPY, PROBABILITIES, Q_VALUES, VALUE
from rlvisitor.analysis.core.spaces import ActionSpec

# The logit that MaskablePPO assigns to invalid actions.
MASKED_LOGIT = -1e8

ActionsAndSignals = tuple[Array, dict[str, Array]]
Rngs = Sequence[Generator] | None
"""One random number generator per batch row, or None for deterministic actions."""


def select_from_q_values(q_values: Array, spec: ActionSpec, epsilon: float, rngs: Rngs) -> ActionsAndSignals:
    """Select ε-greedy actions, or greedy actions without `rngs`. The value signal is max Q(s, a)."""
    actions = q_values.argmax(axis=1)
    for row, rng in enumerate(rngs or ()):
        if rng.random() < epsilon:
            actions[row] = rng.integers(q_values.shape[1])
    return actions + spec.start, {Q_VALUES: q_values, VALUE: q_values.max(axis=1)}


def select_from_logits(
    logits: Array, spec: ActionSpec, rngs: Rngs, masks: Array | None = None
) -> ActionsAndSignals:
    """Select actions from a softmax per discrete dimension, or a sigmoid per binary dimension.

    Entropy is in nats. `masks` has one boolean per category, which is False for invalid actions.
    """
    is_binary = spec.kind == "multi-binary"
    if is_binary and logits.shape[1] == len(spec.names):
        logits = np.stack([np.zeros_like(logits), logits], axis=2).reshape(len(logits), -1)
    if masks is not None:
        logits = np.where(masks, logits, np.float32(MASKED_LOGIT))
    if spec.kind == "discrete":
        actions, probabilities, entropy = _select_categorical(logits, rngs)
        return actions + spec.start, {PROBABILITIES: probabilities, ENTROPY: entropy}
    groups = np.split(logits, len(spec.names) if is_binary else np.cumsum(spec.categories)[:-1], axis=1)
    group_actions, group_probabilities, entropies = zip(
        *(_select_categorical(group, rngs) for group in groups), strict=True
    )
    return np.stack(group_actions, axis=1), {
        PROBABILITIES: np.concatenate(
            [
                group_probability[:, 1:] if is_binary else group_probability
                for group_probability in group_probabilities
            ],
            axis=1,
        ),
        ENTROPY: np.sum(entropies, axis=0),
    }


def select_from_gaussian(
    mean: Array, std: Array | None, spec: ActionSpec, is_squashed: bool, rngs: Rngs
) -> ActionsAndSignals:
    """Select actions from a diagonal Gaussian. With `std=None`, the action is the mean and has no signals.

    If `is_squashed`, samples are mapped into the action bounds by tanh; otherwise they are clipped. The mean
    and standard deviation are reported in action units: under tanh, as the image of the mean and half the
    image of mean ± std. A squashed Gaussian has no closed-form entropy, so none is reported.
    """
    low, high, _ = _get_bounds(spec.low, spec.high, mean.dtype)

    def to_action_units(raw_actions: Array) -> Array:
        return unscale_actions(np.tanh(raw_actions), spec) if is_squashed else raw_actions

    if std is None:
        return np.minimum(np.maximum(to_action_units(mean), low), high), {}
    noise = [rng.standard_normal(mean.shape[1], np.float32) for rng in rngs or ()]
    raw_actions = mean + std * np.array(noise) if noise else mean
    action_std = (to_action_units(mean + std) - to_action_units(mean - std)) / 2 if is_squashed else std
    signals = {ACTION_MEAN: to_action_units(mean), ACTION_STD: action_std}
    if not is_squashed:
        signals[ENTROPY] = (0.5 * np.log(2 * np.pi * np.e) + np.log(std)).sum(axis=1)
    return np.clip(to_action_units(raw_actions), low, high), signals


def unscale_actions(unit_actions: Array, spec: ActionSpec) -> Array:
    """Map actions from [-1, 1] to the bounds of the action space."""
    low, _, half_span = _get_bounds(spec.low, spec.high, unit_actions.dtype)
    scaled_actions: Array = low + (unit_actions + 1.0) * half_span
    return scaled_actions


@lru_cache(maxsize=16)
def _get_bounds(low: tuple[float, ...], high: tuple[float, ...], dtype: Any) -> tuple[Array, Array, Array]:
    """Return `low`, `high` and half their range as arrays of shape (1, action size).

    Cached, because building them takes a tenth of a small network's step time.
    """
    lows, highs = np.array([low], dtype), np.array([high], dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return lows, highs, 0.5 * (highs - lows)


def _select_categorical(logits: Array, rngs: Rngs) -> tuple[Array, Array, Array]:
    """Return the action indices, probabilities and entropy of a batch of categorical distributions."""
    # Softmax is inlined, so that the probabilities and the entropy share one pass in this per-step path.
    shifted_logits = logits - logits.max(axis=1, keepdims=True)
    weights = np.exp(shifted_logits)
    total = weights.sum(axis=1, keepdims=True)
    probabilities = weights / total
    surprisal = np.where(probabilities > 0, np.log(total) - shifted_logits, 0)
    if rngs:
        # Sample from the softmax with the Gumbel-max trick.
        logits = logits + np.array([rng.gumbel(size=logits.shape[1]) for rng in rngs])
    return logits.argmax(axis=1), probabilities, (probabilities * surprisal).sum(axis=1)
