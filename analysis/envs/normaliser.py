"""Observation normalisation with frozen `VecNormalize` statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ObservationPart

NORMALISER_FILE = "normaliser.json"
# JSON has no infinity.
NO_CLIP = float(np.finfo(np.float32).max)


class _NormaliserFile(FrozenModel):
    """The schema of `NORMALISER_FILE`."""

    mean: dict[str, JsonValue]
    deviation: dict[str, JsonValue]
    clip: float


@dataclass(frozen=True)
class Normaliser:
    """clip((x − mean) / std) for the observation parts that `mean` has keys for, as in `VecNormalize`."""

    mean: dict[str, Array]
    std: dict[str, Array]
    clip: float

    def __call__(self, state: Observation) -> Observation:
        return state | {
            key: np.clip((state[key] - mean) / self.std[key], -self.clip, self.clip).astype(np.float32)
            for key, mean in self.mean.items()
        }

    def select_part(self, key: str) -> Normaliser | None:
        """Return the normaliser of the part `key` alone, or None if that is not normalised."""
        return (
            Normaliser({key: self.mean[key]}, {key: self.std[key]}, self.clip) if key in self.mean else None
        )

    def invert_part(self, key: str, values: Array) -> Array:
        """Undo the normalisation of the part `key`. A value that was clipped stays clipped."""
        return (values * self.std[key] + self.mean[key]).astype(np.float32) if key in self.mean else values

    def concatenate_parts(self, keys: tuple[str, ...]) -> Normaliser:
        """Return the normaliser for the parts `keys` concatenated into one vector."""
        if DEFAULT_OBSERVATION_KEY in self.mean:
            return self
        mean, std = (
            {DEFAULT_OBSERVATION_KEY: np.hstack([parts[key] for key in keys])}
            for parts in (self.mean, self.std)
        )
        return Normaliser(mean, std, self.clip)

    def is_applied_after_stacking(self, parts: Sequence[ObservationPart]) -> bool:
        """Return whether the statistics have the stacked shapes: `VecNormalize` wrapped `VecFrameStack`."""
        stacked_shapes = {part.key: part.shape for part in parts if part.stack > 1}
        return all(mean.shape == stacked_shapes.get(key) for key, mean in self.mean.items())

    def validate_shapes(self, parts: Sequence[ObservationPart]) -> None:
        """Raise `VisitorError` unless the statistics have the shapes of `parts`."""
        shapes = {part.key: part.shape for part in parts}
        for key, mean in self.mean.items():
            if mean.shape != shapes.get(key):
                raise VisitorError(
                    f"the VecNormalize statistics have shape {mean.shape}, "
                    f"but the observation has shape {shapes.get(key)}."
                )

    def to_bytes(self) -> bytes:
        """Serialise to the content of `NORMALISER_FILE`."""
        mean, std = ({key: part.tolist() for key, part in parts.items()} for parts in (self.mean, self.std))
        return _NormaliserFile(mean=mean, deviation=std, clip=self.clip).model_dump_json().encode()

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Normaliser | None:
        """Load from an agent's `files`. Return None if they do not include `NORMALISER_FILE`."""
        if NORMALISER_FILE not in files:
            return None
        record = _NormaliserFile.model_validate_json(files[NORMALISER_FILE])
        mean, std = (
            {key: np.array(part) for key, part in parts.items()} for parts in (record.mean, record.deviation)
        )
        return cls(mean, std, record.clip)
