"""Comparison of a saved VecNormalize with the last observations and the step count of a checkpoint.

An off-policy checkpoint stores its last observation both processed (the policy's input) and original (the
environment's output). Without VecNormalize, the original is the observation of the previous step. An
on-policy checkpoint stores only the processed one, whose original is the `old_obs` of statistics saved with
it.
"""

from enum import Enum, auto

import numpy as np

from rlvisitor.analysis.agents.sb3.archive import LastObservations, TrainingState
from rlvisitor.analysis.agents.sb3.vec_normalize import VecNormalizeStatistics
from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.envs.normaliser import Normaliser

# Errors are in standard deviations.
MAX_MATCH_ERROR = 1e-3
MIN_MISMATCH_ERROR = 0.1
MAX_DRIFT_ERROR = 0.5
# A hypothesis is accepted if the other's error is this many times as large.
ERROR_RATIO = 3
# A callback runs within a step, and a reset counts as a sample.
MAX_STEPS_APART = 2


class Evidence(Enum):
    VERIFIED = auto()
    CONTRADICTED = auto()
    INCONCLUSIVE = auto()


def is_simultaneous(state: TrainingState, statistics: VecNormalizeStatistics) -> bool:
    """Return whether the statistics have one sample for each of the checkpoint's steps."""
    counts = (statistics.observation_count, statistics.return_count)
    return any(
        count is not None and abs(count - state.step) <= MAX_STEPS_APART * state.env_count for count in counts
    )


def compare_statistics(
    state: TrainingState, last_observations: LastObservations, statistics: VecNormalizeStatistics
) -> Evidence:
    """Return whether `statistics` provably did, or did not, produce the checkpoint's last observation."""
    normaliser = statistics.normaliser
    processed_observations, raw_observations = last_observations
    if normaliser and raw_observations and not _has_matching_shapes(normaliser, raw_observations):
        return Evidence.CONTRADICTED
    if state.is_off_policy:
        if not processed_observations:
            is_same = _compute_error(statistics.last_observations, raw_observations) == 0
            return Evidence.VERIFIED if is_same else Evidence.INCONCLUSIVE
        # An observation that equals its original was not normalised by statistics from any step.
        is_raw = _compute_error(raw_observations, processed_observations) == 0
        must_match = not normaliser or is_raw or is_simultaneous(state, statistics)
    else:
        # After `learn`, and with no sample since, `old_obs` is the checkpoint's last observation.
        is_unmodified = (
            statistics.is_training and statistics.observation_count == state.step + state.env_count
        )
        raw_observations, must_match = (
            statistics.last_observations,
            state.has_finished_rollouts and is_unmodified,
        )
    errors = [
        error
        for version in (normaliser, statistics.previous_normaliser)
        if (version or not normaliser)
        and (error := _compute_error(_normalise_batch(version, raw_observations), processed_observations))
        is not None
    ]
    if not errors:
        return Evidence.INCONCLUSIVE
    if min(errors) <= (MAX_MATCH_ERROR if normaliser else 0):
        return Evidence.VERIFIED
    is_mismatch = not normaliser or min(errors) > MIN_MISMATCH_ERROR
    return Evidence.CONTRADICTED if must_match and is_mismatch else Evidence.INCONCLUSIVE


def infer_normalisation(
    state: TrainingState, last_observations: LastObservations, statistics: VecNormalizeStatistics
) -> bool | None:
    """Return whether an off-policy checkpoint was trained on normalised observations, or None if unclear.

    `statistics` may be from another step or another run in the same environment: they only have to
    distinguish a normalised observation from the successor of a raw one.
    """
    normaliser = statistics.normaliser
    processed_observations, raw_observations = last_observations
    if not (
        state.is_off_policy
        and normaliser
        and _has_matching_shapes(normaliser, raw_observations, processed_observations)
    ):
        return None
    normalised_observations = normaliser(raw_observations)
    errors = [
        (
            normalised_observations[key] - processed_observations[key],
            (raw_observations[key] - np.float64(processed_observations[key])) / std,
        )
        for key, std in normaliser.std.items()
    ]
    normalised_error, raw_error = (
        np.sqrt(np.mean(np.square(np.concatenate(parts, axis=None)))) for parts in zip(*errors, strict=True)
    )
    if normalised_error < min(raw_error / ERROR_RATIO, MAX_DRIFT_ERROR):
        return True
    return False if raw_error < normalised_error / ERROR_RATIO else None


def _has_matching_shapes(normaliser: Normaliser, *batches: Observation) -> bool:
    return all(
        key in batch and batch[key].shape[1:] == mean.shape
        for batch in batches
        for key, mean in normaliser.mean.items()
    )


def _normalise_batch(normaliser: Normaliser | None, batch: Observation) -> Observation:
    if normaliser is None:
        return batch
    return normaliser(batch) if _has_matching_shapes(normaliser, batch) else {}


def _compute_error(expected: Observation, actual: Observation) -> float | None:
    """Return the largest absolute difference, or None if the batches cannot be compared."""
    if not expected or expected.keys() != actual.keys():
        return None
    errors = []
    for key, values in expected.items():
        # A frame stack outside VecNormalize ends with the newest observation.
        is_stack = values.ndim > 1 and actual[key].ndim == values.ndim
        newest = actual[key][..., -values.shape[-1] :] if is_stack else actual[key]
        if newest.shape != values.shape:
            return None
        errors.append(np.abs(values.astype(np.float64) - newest).max(initial=0))
    return float(max(errors))
