"""The reliance of a policy's deterministic actions on each feature of its observation."""

from collections.abc import Sequence

import numpy as np

from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.feature_replacement import locate_feature, read_feature, replace_feature
from rlvisitor.analysis.core.specs import AgentSpec

# A continuous action has changed if a dimension has moved by this fraction of its standard deviation.
CONTINUOUS_TOLERANCE = 0.1
MIN_CONTINUOUS_CHANGE = 1e-5


def compute_action_changes(
    agent: Agent, spec: AgentSpec, observations: Observation, feature_indices: Sequence[int]
) -> list[float]:
    """Return, for each feature, the fraction of actions that change when it is permuted among the rows."""
    actions = agent.act(observations).actions
    actions = actions.reshape(len(actions), -1).astype(np.float64)
    is_continuous = spec.action.kind == "continuous"
    tolerance = np.maximum(is_continuous * CONTINUOUS_TOLERANCE * actions.std(axis=0), MIN_CONTINUOUS_CHANGE)
    permutation = np.random.default_rng(0).permutation(len(actions))
    fractions = []
    for feature_index in feature_indices:
        part, index = locate_feature(spec.observation, feature_index)
        values = read_feature(part, observations[part.key], index)[permutation]
        permuted = observations | {part.key: replace_feature(part, observations[part.key], index, values)}
        changes = np.abs(agent.act(permuted).actions.reshape(actions.shape) - actions)
        fractions.append(float((changes > tolerance).any(axis=1).mean()))
    return fractions


def compute_replacement_value(values: Array) -> float:
    """Return the mean of the finite `values` to 4 digits or, if all are integers, their lower median."""
    if not len(values := values[np.isfinite(values)]):
        return 0.0
    if (values == np.rint(values)).all():
        return float(np.quantile(values, 0.5, method="lower"))
    return float(f"{values.mean():.4g}")
