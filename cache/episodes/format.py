"""The members of an episode's zip file, described in docs/workspace.md."""

from urllib.parse import quote

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.cache.io.chunked_array import ArrayLayout

HEADER = "episode.json"
BUNDLE_HEADER = "episodes.json"
STEPS = "steps.parquet"

FRAMES = "frames"
ACTIONS = "actions"
OBSERVATION = "observation"
STACK_END = "stack_end"
STATE = "state"
CAMERA = "camera"


class StreamLayout(FrozenModel):
    """Consecutive packets of a camera that share a codec and its parameters."""

    codec: str
    extradata: str
    """`PacketStream.extradata` in hexadecimal."""
    end: int
    """The index after that of its last packet."""


class CameraLayout(FrozenModel):
    """An imported camera. Without `streams`, its frames are the observation part whose key is `name`."""

    name: str
    height: int
    width: int
    streams: tuple[StreamLayout, ...] = ()
    chunk_ends: tuple[int, ...] = ()
    """For each chunk, the index after that of its last packet."""


class EpisodeHeader(FrozenModel):
    """The header of a file with one episode."""

    info: EpisodeInfo
    observation: tuple[ObservationPart, ...]
    arrays: dict[str, ArrayLayout]


class BundleHeader(FrozenModel):
    """The header of a bundle, in which each array concatenates the rows of several episodes."""

    infos: tuple[EpisodeInfo, ...]
    observation: tuple[ObservationPart, ...]
    arrays: dict[str, ArrayLayout]
    cameras: tuple[CameraLayout, ...] = ()


def has_final_row(array_name: str) -> bool:
    """Return whether the array has T+1 rows for an episode of T steps, rather than T."""
    return array_name.partition(".")[0] in (FRAMES, OBSERVATION, STACK_END, STATE)


def get_part_array_name(role: str, key: str) -> str:
    return f"{role}.{key}" if key else role


def get_chunk_member_name(array_name: str, index: int) -> str:
    return f"{quote(array_name, safe='')}/{index}.zst"


def get_packet_member_name(camera_name: str, index: int) -> str:
    return f"{quote(get_part_array_name(CAMERA, camera_name), safe='')}/{index}.packets"


def is_stacked_image(part: ObservationPart) -> bool:
    """Return whether `part` is stored as single frames, with the row index of each stack's newest frame."""
    return part.kind == "image" and part.stack > 1
