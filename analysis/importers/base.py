"""The options, result type and size limits that all importers share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart

MAX_BYTES = 4 << 30
# Arrays that are streamed may exceed `MAX_BYTES`, up to this many times the size of their file.
MAX_STREAMED_EXPANSION = 50
MAX_STEPS = 20_000_000
MAX_EPISODES = 200_000
MAX_AGENTS = 1000
MAX_COLUMNS = 5000


def _split_names(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value or ()


ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
"""Column names, which may be given as one comma-separated string."""


class ImportOptions(FrozenModel):
    """Import options. A role whose column or array is not named here is inferred from conventional names."""

    name: str | None = Field(None, max_length=200)
    env: str | None = Field(None, max_length=200)
    episode: str | None = None
    step: str | None = None
    state: ColumnNames = ()
    action: ColumnNames = ()
    reward: str | None = None
    done: str | None = None
    agent: str | None = None
    decimal: Literal[".", ","] | None = None
    step_limit: int | None = Field(None, ge=0, le=MAX_STEPS)
    """Ends an episode that no id or flag ends. 0 disables it. Default: the limit of `env`."""
    time_axis: int | None = Field(None, ge=0, le=1)
    """For arrays with two leading axes: 0 for (step, environment), 1 for (episode, step)."""
    cameras: ColumnNames = ()
    """The cameras to keep as frames, in order, or "none". Default: all."""
    filter_key: str | None = Field(None, max_length=200)
    """The robomimic mask whose episodes to import. Default: all episodes."""


@dataclass(frozen=True)
class Trajectories:
    """One agent's episodes from a file, with their spaces and metadata."""

    format: str
    """The format's display name, such as "a Minari dataset"."""
    observation: tuple[ObservationPart, ...]
    action: ActionSpec
    batches: Iterable[EpisodeBatch]
    agent: str = ""
    env: str = ""
    notes: tuple[str, ...] = ()
    """The lines of the `ImportSummary`."""
    text_categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    coordinates: tuple[str, str] | None = None
    columns: tuple[tuple[str, str], ...] = ()
    """Sorted (role, column) pairs for the single-column roles. They are part of the fingerprint."""
    boundary_key: str = ""
    """Identifies episode boundaries that do not follow from `columns`. It is part of the fingerprint."""
    camera_key: str = ""
    """Identifies a choice of cameras, and videos outside the data files. It is part of the fingerprint."""


def get_streamed_byte_limit(file_bytes: int) -> int:
    """Return the limit on the unpacked size of data that is streamed from a file of `file_bytes`."""
    return max(MAX_BYTES, MAX_STREAMED_EXPANSION * file_bytes)


def check_limit(
    count: float, limit: int, unit_name: str, hint: str = "Split it, or import a subset."
) -> None:
    """Raise `VisitorError` if `count` exceeds `limit`.

    Args:
        count: The input's size.
        limit: The maximum size.
        unit_name: A plural noun for the message. "bytes" become MB or GB, unless rounding hides the excess.
        hint: The message's last sentence.
    """
    if count > limit:
        sizes = [f"{size:,.0f} {unit_name}" for size in (count, limit)]
        if unit_name == "bytes" and limit >= 1 << 20:
            unit, unit_bytes = ("GB", 1 << 30) if limit >= 1 << 30 else ("MB", 1 << 20)
            rounded_sizes = [f"{size / unit_bytes:,.1f} {unit}" for size in (count, limit)]
            sizes = sizes if rounded_sizes[0] == rounded_sizes[1] else rounded_sizes
        raise VisitorError(f"the input has {sizes[0]}, and the limit is {sizes[1]}. {hint}")
