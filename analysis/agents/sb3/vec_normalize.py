"""A reader for the statistics that `VecNormalize.save` writes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_load_errors
from rlvisitor.analysis.core.safe_pickle import PickledObject, read_pickle
from rlvisitor.analysis.envs.normaliser import Normaliser

MAX_STATISTICS_BYTES = 512 << 20
MISSING_STATISTICS_ERROR = (
    "the model was trained under VecNormalize, and its vecnormalize.pkl is missing. Without those statistics "
    "the agent would score far below its true return. Pass the file with --statistics, or "
    "`--statistics none` if only rewards were normalised."
)


@dataclass(frozen=True)
class VecNormalizeStatistics:
    """The running statistics and settings of a saved `VecNormalize`."""

    normaliser: Normaliser | None
    return_std: float
    scales_rewards: bool
    return_mean: float = 0.0
    reward_clip: float = np.inf
    is_training: bool = False
    observation_count: int | None = None
    return_count: int | None = None
    """The sample counts of the running means."""
    last_observations: Observation = field(default_factory=dict)
    """The last raw batch, one row for each environment."""
    previous_normaliser: Normaliser | None = None
    """The normaliser before that batch, when a callback saves an off-policy checkpoint's observation."""


def read_statistics(file: Path) -> VecNormalizeStatistics:
    """Read a file written by `VecNormalize.save`, without running its code."""
    with wrap_load_errors(file):
        if file.stat().st_size > MAX_STATISTICS_BYTES:
            raise VisitorError(f"the file is over {MAX_STATISTICS_BYTES >> 20} MB.")
        return parse_statistics(file.read_bytes())


def parse_statistics(data: bytes) -> VecNormalizeStatistics:
    """Parse a pickled `VecNormalize`, without running its code."""
    pickled_object = read_pickle(data)
    if not (
        isinstance(pickled_object, PickledObject)
        and isinstance(pickled_object.state, dict)
        and "ret_rms" in pickled_object.state
    ):
        raise VisitorError("the file is not a saved VecNormalize.")
    try:
        return _convert_statistics(pickled_object.state)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise VisitorError(f"the file is not a complete VecNormalize ({format_error(error)}).") from error


def _convert_statistics(state: dict[str, Any]) -> VecNormalizeStatistics:
    def build_normaliser(moments: Mapping[str, Any]) -> Normaliser:
        return Normaliser(
            mean={key: np.asarray(part["mean"]) for key, part in moments.items()},
            std={key: np.sqrt(part["var"] + state["epsilon"]) for key, part in moments.items()},
            clip=float(state["clip_obs"]),
        )

    moments, previous_moments, batch = {}, {}, to_observation_batch(state.get("old_obs"))
    if state["norm_obs"]:
        parts = (
            state["obs_rms"]
            if isinstance(state["obs_rms"], dict)
            else {DEFAULT_OBSERVATION_KEY: state["obs_rms"]}
        )
        moments = {key: part.state for key, part in parts.items()}
        with suppress(KeyError, ValueError):
            previous_moments = {key: _remove_batch(part, batch[key]) for key, part in moments.items()}
    returns = state["ret_rms"].state
    return VecNormalizeStatistics(
        normaliser=build_normaliser(moments) if moments else None,
        return_std=float(np.sqrt(returns["var"] + state["epsilon"])),
        scales_rewards=bool(state["norm_reward"]),
        return_mean=float(returns["mean"]),
        reward_clip=float(state["clip_reward"]),
        is_training=bool(state["training"]),
        observation_count=next((round(part["count"]) for part in moments.values()), None),
        return_count=round(returns["count"]),
        last_observations=batch,
        previous_normaliser=build_normaliser(previous_moments) if previous_moments else None,
    )


def _remove_batch(moments: Mapping[str, Any], batch: Array) -> dict[str, Array]:
    """Undo the update of a `RunningMeanStd` with `batch`."""
    count, mean = moments["count"] - len(batch), moments["mean"]
    if count <= 0 or batch.shape[1:] != np.shape(mean):
        raise ValueError("`batch` is not part of `moments`")
    shift = (mean - batch).sum(axis=0) / count
    squares = moments["var"] * moments["count"] - np.square(batch - mean).sum(axis=0)
    return {"mean": mean + shift, "var": np.maximum(squares / count - shift**2, 0)}


def to_observation_batch(value: Any) -> Observation:
    """Return the non-empty arrays in a pickled observation, by key."""
    parts = value if isinstance(value, dict) else {DEFAULT_OBSERVATION_KEY: value}
    return {
        key: part for key, part in parts.items() if isinstance(part, np.ndarray) and part.size and part.ndim
    }
