"""Inference of the reward scale and entropy bonus in the return that a checkpoint's critic estimates."""

import math
from collections.abc import Callable
from contextlib import suppress

from rlvisitor.analysis.agents.checkpoint import RunConfig
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive, TrainingState
from rlvisitor.analysis.agents.sb3.statistics_evidence import is_simultaneous
from rlvisitor.analysis.agents.sb3.vec_normalize import VecNormalizeStatistics
from rlvisitor.analysis.core.errors import VisitorError

# Training returns are assumed to lie within this many standard deviations of their mean.
MAX_RETURN_STDS = 3


def is_reward_scale_known(
    state: TrainingState,
    config: RunConfig,
    statistics: VecNormalizeStatistics | None,
    compute_value: Callable[[], float],
) -> bool:
    """Return whether the factor by which VecNormalize scaled the training rewards, if at all, is known.

    `compute_value` returns the critic's raw output for an initial state, and is called only if needed.
    """
    if statistics is None:
        if config.normalises_rewards is None:
            return not state.was_under_vec_normalize
        return not config.normalises_rewards
    if statistics.scales_rewards or config.normalises_rewards is not None:
        return True
    # Users disable `norm_reward` for evaluation, so False is trusted only if saved during training.
    if statistics.is_training and not state.has_finished and is_simultaneous(state, statistics):
        return True
    # A critic of scaled rewards stays within the scaled returns, plus one clipped reward.
    scaled_mean = abs(statistics.return_mean) / statistics.return_std
    return abs(compute_value()) > scaled_mean + MAX_RETURN_STDS + statistics.reward_clip


def read_entropy_coefficient(archive: CheckpointArchive) -> float | None:
    """Return the temperature of SAC, TQC or CrossQ, fixed or learnt, or None if the zip does not hold it."""
    with suppress(VisitorError, KeyError, ValueError, OverflowError):
        if isinstance(coefficient := archive.get("ent_coef"), int | float):
            return float(coefficient)
        variables = archive.read_variables()
        if "ent_coef_tensor" in variables:
            return float(variables["ent_coef_tensor"].item())
        return math.exp(variables["log_ent_coef"].item())
    return None
