"""A reader for the zip files that Stable-Baselines3's `model.save` writes."""

import base64
import io
import json
import pickletools
import re
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlvisitor.analysis.agents.sb3.vec_normalize import to_observation_batch
from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.model_formats import reject_unsupported_model
from rlvisitor.analysis.core.safe_pickle import read_pickle

MAX_MEMBER_BYTES = {
    "data": 512 << 20,
    "policy.pth": 4 << 30,
    "pytorch_variables.pth": 1 << 20,
    "tensors.pth": 1 << 20,
    "system_info.txt": 1 << 20,
}
# Pairs of (minimum excess of the processed observation, maximum excess of the original) that indicate
# normalisation, in multiples of high - low. Environments exceed their bounds, but not by this much in one
# step.
BOUNDS_EXCESS_LIMITS = ((0.1, 0.0), (1.0, 1.0))
# The largest residual of an affine fit, relative to the feature's variation across training environments.
MAX_AFFINE_ERROR = 1e-5
# A feature that a step leaves unchanged is affine too, with a slope of 1.
MIN_SLOPE_CHANGE = 0.01
MAX_PATH_LENGTH = 4096
# Hyperparameters that are equal for all checkpoints of one run.
RUN_SETTINGS = ("seed", "gamma", "n_envs", "n_steps", "batch_size")


class LastObservations(NamedTuple):
    """A checkpoint's `_last_obs` and `_last_original_obs`, with one row per training environment.

    Each is empty if the checkpoint does not store it.
    """

    processed: Observation
    original: Observation


@dataclass(frozen=True)
class TrainingState:
    """The progress and settings of training at the time that a checkpoint was saved."""

    step: int
    update_count: int
    env_count: int
    start_time: int | None
    """The start time of the last call of `learn`."""
    settings: str
    """A key that is equal for checkpoints of one run."""
    is_off_policy: bool
    has_finished: bool
    """Whether the checkpoint was saved after `learn` had returned."""
    has_finished_rollouts: bool
    """As `has_finished`, for an on-policy algorithm that updates its last observation at every step."""
    was_normalised: bool | None
    """Whether observations were normalised, or None if unknown."""
    was_under_vec_normalize: bool
    """Whether there is evidence of VecNormalize, which may have scaled only the rewards."""
    tensorboard_log: str = ""

    @property
    def start_seconds(self) -> float | None:
        """`start_time` in seconds. Stable-Baselines3 stores nanoseconds, and its early releases seconds."""
        return self.start_time / 1e9 if self.start_time and self.start_time > 1e14 else self.start_time


class CheckpointArchive:
    """The settings and weights of one checkpoint. Schedules, buffers and optimisers are never decoded.

    Raises:
        VisitorError: If `file` is not a Stable-Baselines3 zip.
    """

    def __init__(self, file: Path | io.BytesIO) -> None:
        reject_unsupported_model(file)
        self._file = file
        try:
            self.data: dict[str, Any] = json.loads(self._read_member("data"))
        except (ValueError, RecursionError) as error:
            raise VisitorError("the zip's `data` member is not valid Stable-Baselines3 JSON.") from error
        for key in ("policy_class", "observation_space", "action_space"):
            if not isinstance(self.data, dict) or key not in self.data:
                raise VisitorError(f"the zip is not a Stable-Baselines3 model: `data` has no {key}.")

    def get_pickle(self, key: str) -> bytes | None:
        """Return the raw pickle under `key` in `data`, or None if that entry is not pickled."""
        value = self.data.get(key)
        is_pickled = isinstance(value, dict) and ":serialized:" in value
        try:
            return base64.b64decode(self.data[key][":serialized:"]) if is_pickled else None
        except (TypeError, ValueError) as error:
            raise VisitorError(f"the entry {key} of the zip's `data` is not valid base64.") from error

    def get(self, key: str) -> Any:
        """Return the entry `key` of `data`, or None. Pickles are parsed without running their code."""
        pickled_value = self.get_pickle(key)
        return self.data.get(key) if pickled_value is None else read_pickle(pickled_value)

    def was_normalised(self) -> bool | None:
        """Infer from the last observation whether VecNormalize normalised observations. None if unknown."""
        processed_observations, raw_observations = self.get("_last_obs"), self.get("_last_original_obs")
        is_off_policy = "buffer_size" in self.data
        # On-policy algorithms store the original only under VecNormalize; off-policy ones always do.
        if raw_observations is None:
            return None if processed_observations is None else False
        # `load` with an environment clears `_last_obs`.
        processed_observations = (
            raw_observations if processed_observations is None else processed_observations
        )
        pairs = zip(
            *(
                part.values() if isinstance(part, dict) else [part]
                for part in (processed_observations, raw_observations)
            ),
            strict=False,
        )
        arrays = [(a, b) for a, b in pairs if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)]
        if is_off_policy:
            is_out_of_bounds = any(
                self._compute_excess(processed_observations) > processed_limit
                and self._compute_excess(raw_observations) <= original_limit
                for processed_limit, original_limit in BOUNDS_EXCESS_LIMITS
            )
            is_changed = any(a.dtype != b.dtype or _is_standardised(a, b) for a, b in arrays)
            return True if is_out_of_bounds or is_changed else None
        # Normalised observations are floats. With another dtype, VecNormalize scaled only the rewards.
        return True if any(a.dtype.kind == "f" for a, _ in arrays) else None

    def read_last_observations(self) -> LastObservations:
        return LastObservations(
            *(to_observation_batch(self.get(key)) for key in ("_last_obs", "_last_original_obs"))
        )

    def read_training_state(self) -> TrainingState:
        def get_integer(key: str) -> int | None:
            value = self.get(key)
            return int(value) if isinstance(value, int | float) and abs(value) < 2**63 else None

        was_normalised, is_off_policy = self.was_normalised(), "buffer_size" in self.data
        processed_observations, raw_observations = self.read_last_observations()
        # Off-policy, the original is that of the step before, unless VecNormalize passed it on unchanged.
        is_unchanged = any(part.dtype.kind == "f" for part in processed_observations.values()) and all(
            np.array_equal(part, raw_observations.get(key, ()))
            for key, part in processed_observations.items()
        )
        progress_remaining = self.get("_current_progress_remaining")
        has_finished = isinstance(progress_remaining, int | float) and progress_remaining <= 0
        policy, arguments = (self.data.get(key) for key in ("policy_class", "policy_kwargs"))
        settings = [
            policy.get("__module__") if isinstance(policy, dict) else None,
            arguments.get("net_arch") if isinstance(arguments, dict) else None,
            *(self.data.get(key) for key in RUN_SETTINGS),
        ]
        return TrainingState(
            step=get_integer("num_timesteps") or 0,
            update_count=get_integer("_n_updates") or 0,
            env_count=get_integer("n_envs") or 1,
            start_time=get_integer("start_time") or None,
            settings=repr(settings),
            tensorboard_log=self._read_tensorboard_log(),
            is_off_policy=is_off_policy,
            has_finished=has_finished,
            has_finished_rollouts=has_finished and "gae_lambda" in self.data,
            was_normalised=was_normalised,
            was_under_vec_normalize=bool(
                was_normalised or (is_unchanged if is_off_policy else raw_observations)
            ),
        )

    def _read_tensorboard_log(self) -> str:
        """Return `tensorboard_log`, or "". A `Path` is pickled as its module, its class and its parts."""
        value = self.data.get("tensorboard_log")
        with suppress(VisitorError, ValueError):
            if pickled_path := self.get_pickle("tensorboard_log"):
                arguments = (
                    argument for _, argument, _ in pickletools.genops(pickled_path[:MAX_PATH_LENGTH])
                )
                value = "/".join([text for text in arguments if isinstance(text, str)][2:]).replace("//", "/")
        return value[:MAX_PATH_LENGTH] if isinstance(value, str) else ""

    def read_variables(self) -> dict[str, Array]:
        """Return the tensors that the algorithm stores outside its policy."""
        from rlvisitor.analysis.agents.torch_files import read_state_dict

        try:
            data = self._read_member("pytorch_variables.pth")
        except VisitorError:
            # The member's name in early SB3 versions.
            data = self._read_member("tensors.pth")
        return read_state_dict(data, "the zip's variables file")

    def read_weights(self) -> dict[str, Array]:
        from rlvisitor.analysis.agents.torch_files import read_state_dict

        return read_state_dict(self._read_member("policy.pth"), "the zip's policy.pth")

    def read_python_version(self) -> str | None:
        """Return the major and minor version of the Python that saved the zip, or None if unknown."""
        with suppress(VisitorError):
            if match := re.search(rb"Python: (\d+\.\d+)", self._read_member("system_info.txt")):
                return match[1].decode()
        return None

    def _compute_excess(self, observations: Any) -> float:
        """Return how far `observations` exceed the space's bounds, in multiples of high - low.

        Zeros are ignored, because frame stacks are padded with them.
        """
        with suppress(AttributeError, KeyError, TypeError, ValueError), np.errstate(all="ignore"):
            space = self.get("observation_space").state
            low, high = np.float64(space["low"]), np.float64(space["high"])
            excess = np.maximum(low - observations, observations - high) / (high - low)
            return float(excess[(excess > 0) & (observations != 0)].max(initial=0))
        return 0.0

    def _read_member(self, member: str) -> bytes:
        try:
            with zipfile.ZipFile(self._file) as archive:
                if member not in archive.namelist():
                    raise VisitorError(f"the zip is not a Stable-Baselines3 model: it has no `{member}`.")
                if archive.getinfo(member).file_size > MAX_MEMBER_BYTES[member]:
                    raise VisitorError(f"the zip's `{member}` is over {MAX_MEMBER_BYTES[member] >> 20:,} MB.")
                return archive.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise VisitorError(
                "the file is truncated, corrupt or not a zip file. Expected a zip from `model.save`."
            ) from error


def _is_standardised(processed_observations: Array, raw_observations: Array) -> bool:
    """Return whether each varying processed feature is an increasing affine function of the raw one.

    Rows are training environments. Without VecNormalize, a processed row is the raw row's successor, which
    depends on each row's action and on its other features.
    """
    if (
        processed_observations.shape != raw_observations.shape
        or processed_observations.dtype.kind != "f"
        or processed_observations.ndim != 2
    ):
        return False
    # A line passes through any two points.
    is_testable = (np.diff(np.sort(raw_observations, axis=0), axis=0) > 0).sum(axis=0) >= 2
    if is_testable.sum() < 2:
        return False
    x, y = (np.float64(rows[:, is_testable]) for rows in (raw_observations, processed_observations))
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    with np.errstate(all="ignore"):
        slopes = (x * y).sum(axis=0) / np.square(x).sum(axis=0)
        is_affine = np.abs(y - slopes * x).max(axis=0) < MAX_AFFINE_ERROR * np.abs(y).max(axis=0)
    return bool((is_affine & (slopes > 0) & (np.abs(slopes - 1) > MIN_SLOPE_CHANGE)).all())
