"""A local feedback model Ĥ for recorded steps: the given feedback near each rated state, and 0 elsewhere."""

import numpy as np
import torch

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.feedback.features import FeatureMap, fit_local_features


def build_targets(actions: Array, action_count: int, feedback: int, preferred_action: int | None) -> Array:
    """Return the regression targets for Ĥ, of shape (steps, `action_count`).

    Args:
        actions: The index of the action taken at each step.
        action_count: The number of discrete actions.
        feedback: 1 or −1, the target of the action taken.
        preferred_action: An action whose target is 1 at every step, or None. All other targets are 0.
    """
    targets = np.zeros((len(actions), action_count))
    targets[np.arange(len(actions)), actions] = feedback
    if preferred_action is not None:
        targets[:, preferred_action] = 1
    return targets


def fit_correction(
    rated_states: Array, targets: Array, anchor_states: Array, tabular: bool
) -> tuple[dict[str, Array], Array]:
    """Fit Ĥ to `targets`.

    The targets of equal states are summed and scaled into [−1, 1], so that they determine the action there.

    Args:
        rated_states: The states that received feedback, of shape (steps, features).
        targets: The output of `build_targets`.
        anchor_states: States at which Ĥ must remain 0.
        tabular: Whether the states are one-hot, and so need no feature map.

    Returns:
        The parameters of the `FeatureMap`, and the head's weights.
    """
    centres, centre_indices = np.unique(rated_states, axis=0, return_inverse=True)
    weights = np.zeros((len(centres), targets.shape[1]))
    np.add.at(weights, centre_indices, targets)
    weights /= np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1)
    return ({}, weights.T @ centres) if tabular else (fit_local_features(centres, anchor_states), weights.T)


def predict_corrected_actions(
    feature_parameters: dict[str, Array], head_weights: Array, states: Array, priors: Array
) -> Array:
    """Return the greedy action index of `priors` + Ĥ in each of `states`."""
    features = FeatureMap(feature_parameters)(torch.from_numpy(states)).numpy()
    return np.asarray((priors + features @ head_weights.T).argmax(axis=1))
