"""Lazy reading of stored episodes."""

import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Observation
from rlvisitor.analysis.core.episode import ACTION_MASK, ACTIVATIONS, VECTOR_SIGNALS
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.cache.episodes import format as episode_format
from rlvisitor.cache.episodes.camera_frames import CameraGrid, DecodedFrames, FrameSequence, TransposedFrames
from rlvisitor.cache.episodes.camera_packets import PacketReader
from rlvisitor.cache.episodes.frame_cache import ReplayedFrames
from rlvisitor.cache.io.chunked_array import ArrayLayout, ChunkedArray
from rlvisitor.cache.io.corruption import CorruptionMonitor, open_zip, wrap_decode_errors


class EpisodeFile:
    """An open zip file with one episode, or a bundle of episodes.

    Args:
        path: The zip file.
        monitor: Wraps each read, to log corruption.

    Raises:
        CorruptFileError: If the zip's directory or the header cannot be read.
    """

    def __init__(self, path: Path, monitor: CorruptionMonitor = nullcontext) -> None:
        self._archive = _Archive(path, monitor)
        header: episode_format.BundleHeader | episode_format.EpisodeHeader
        with self._archive.wrap_read_errors("its header cannot be read"):
            if self._archive.exists(episode_format.BUNDLE_HEADER):
                header = episode_format.BundleHeader.model_validate_json(
                    self._archive.read(episode_format.BUNDLE_HEADER)
                )
                self.infos = header.infos
            else:
                header = episode_format.EpisodeHeader.model_validate_json(
                    self._archive.read(episode_format.HEADER)
                )
                self.infos = (header.info,)
        self.is_bundle = isinstance(header, episode_format.BundleHeader)
        self.parts = header.observation
        self._layouts = header.arrays
        self.index_by_id = {info.id: index for index, info in enumerate(self.infos)}
        self.start_rows = [0, *accumulate(info.length for info in self.infos)]
        self.arrays = {
            name: ChunkedArray(array, partial(self._archive.read_chunk, name))
            for name, array in header.arrays.items()
        }
        cameras = header.cameras if isinstance(header, episode_format.BundleHeader) else ()
        self.cameras = {layout.name: PacketReader(layout, self._archive.read) for layout in cameras}

    @property
    def checksums(self) -> dict[str, int]:
        """The CRC-32 of each member."""
        return self._archive.checksums

    def copy_array(self, name: str, archive: zipfile.ZipFile) -> ArrayLayout:
        """Copy the compressed chunks of the array `name` into `archive`, and return its layout."""
        layout = self._layouts[name]
        for index in range(-(-layout.shape[0] // layout.chunk_rows)):
            archive.writestr(
                episode_format.get_chunk_member_name(name, index), self._archive.read_chunk(name, index)
            )
        return layout

    def verify_checksums(self) -> None:
        """Read every member, and raise `CorruptFileError` if one fails its CRC check."""
        for member in self._archive.checksums:
            self._archive.read(member)

    def has_same_content(self, other: EpisodeFile) -> bool:
        """Compare the members' CRCs. The files' bytes always differ, since a zip stores timestamps.

        Bundles may also differ in `EpisodeInfo.ending`, which formats 1 and 2 do not store.
        """
        differing_members = {member for member, _ in self.checksums.items() ^ other.checksums.items()}
        if differing_members != {episode_format.BUNDLE_HEADER}:
            return not differing_members
        first, second = (
            (file.parts, file._layouts, [info.model_copy(update={"ending": None}) for info in file.infos])
            for file in (self, other)
        )
        return first == second

    def copy_with_fields(self, target: Path, **info_fields: object) -> None:
        """Copy a single-episode file to `target`, with `info_fields` replaced in its `EpisodeInfo`."""
        header = episode_format.EpisodeHeader.model_validate_json(self._archive.read(episode_format.HEADER))
        new_header = header.model_copy(update={"info": header.info.model_copy(update=info_fields)})
        with zipfile.ZipFile(target, "w") as archive:
            for member in self._archive.checksums:
                archive.writestr(
                    member,
                    new_header.model_dump_json()
                    if member == episode_format.HEADER
                    else self._archive.read(member),
                )

    def close(self) -> None:
        self._archive.close()

    @cached_property
    def scalars(self) -> dict[str, Array]:
        table = pq.ParquetFile(pa.BufferReader(self._archive.read(episode_format.STEPS))).read(
            use_threads=False
        )
        return {name: np.from_dlpack(table[name].combine_chunks()) for name in table.column_names}


class Episode:
    """A stored episode of T steps: T+1 observations and frames, and T actions, rewards and signals.

    Arrays are read from disk on demand. Methods with a `steps` parameter take an array of step indices.
    """

    def __init__(self, file: EpisodeFile, index: int, replayed_frames: ReplayedFrames | None = None) -> None:
        self._file = file
        self.info = file.infos[index]
        self.parts = file.parts
        start, length = file.start_rows[index], self.info.length
        self._steps = slice(start, start + length)
        # `stack_end` holds row indices into the file's whole array of single frames.
        unsliced_names = [
            episode_format.get_part_array_name(episode_format.OBSERVATION, part.key)
            for part in self.parts
            if episode_format.is_stacked_image(part)
        ]
        self.arrays = {
            name: array
            if name in unsliced_names
            else array.slice_rows(start + index, length + 1)
            if episode_format.has_final_row(name)
            else array.slice_rows(start, length)
            for name, array in file.arrays.items()
        }
        """Every stored array by name, such as "q_values" or "activations"."""
        self.cameras = {name: self._open_camera(packets, index) for name, packets in file.cameras.items()}
        """The RGB frames of each imported camera by name, of shape (T+1, height, width, 3)."""
        self.frames: ChunkedArray | ReplayedFrames | FrameSequence | None = self.arrays.get(
            episode_format.FRAMES, replayed_frames
        )
        """RGB frames of shape (T+1, height, width, 3), or None. Several `cameras` form a grid."""
        if cameras := [*self.cameras.values()]:
            self.frames = CameraGrid(cameras) if len(cameras) > 1 else cameras[0]

    def __repr__(self) -> str:
        return f"<Episode {self.info.id}: {format_count(len(self), 'step')}>"

    def __len__(self) -> int:
        return self.info.length

    @property
    def scalars(self) -> dict[str, Array]:
        """The reward and every scalar signal, each of shape (T,). Missing values are NaN."""
        return {name: column[self._steps] for name, column in self._file.scalars.items()}

    @property
    def rewards(self) -> Array:
        if self.info.total_reward is None:
            raise VisitorError(f"{self.info.id} was imported without rewards.")
        return self.scalars["reward"]

    @property
    def actions(self) -> Array:
        return self.read_actions(np.arange(len(self)))

    @property
    def observations(self) -> Array | Observation:
        """All T+1 observations as the policy network received them; a dict of arrays for a Dict space."""
        parts = self.read_observations(np.arange(len(self) + 1))
        return parts.get(DEFAULT_OBSERVATION_KEY, parts)

    @property
    def was_normalised(self) -> bool:
        """Whether the stored observations were normalised before the policy received them."""
        return any(
            episode_format.get_part_array_name(episode_format.STATE, part.key) in self.arrays
            for part in self.parts
        )

    def read_actions(self, steps: Array) -> Array:
        """Read the actions at `steps`. The rows are empty if the episode was imported without actions."""
        return (
            self.arrays[episode_format.ACTIONS].take(steps)
            if episode_format.ACTIONS in self.arrays
            else np.empty((len(steps), 0))
        )

    def read_signals(self, steps: Array) -> dict[str, Array]:
        """Read the policy's per-action outputs at `steps`, such as Q-values, and the action mask."""
        names = self.arrays.keys() & {*VECTOR_SIGNALS, ACTION_MASK} - {ACTIVATIONS}
        return {name: self.arrays[name].take(steps) for name in names}

    def read_observations(self, steps: Array) -> Observation:
        return {part.key: self.read_observation_part(part, steps) for part in self.parts}

    def read_states(self, steps: Array) -> Observation:
        """Read the newest frame of each observation before normalisation, which is agent-independent."""
        return {part.key: self.read_state_part(part, steps) for part in self.parts}

    def _open_camera(self, packets: PacketReader, index: int) -> FrameSequence:
        role = episode_format.CAMERA if packets.layout.streams else episode_format.OBSERVATION
        array = self.arrays[episode_format.get_part_array_name(role, packets.layout.name)]
        if packets.layout.streams:
            return DecodedFrames(packets, array, index)
        return TransposedFrames(array, (1, 2, 0))

    def _get_array(self, role: str, part: ObservationPart) -> ChunkedArray | FrameSequence:
        name = episode_format.get_part_array_name(role, part.key)
        if name not in self.arrays and part.key in self.cameras:
            return TransposedFrames(self.cameras[part.key], (2, 0, 1))
        return self.arrays[name]

    def read_observation_part(self, part: ObservationPart, steps: Array) -> Array:
        stored_array = self._get_array(episode_format.OBSERVATION, part)
        if not episode_format.is_stacked_image(part):
            return stored_array.take(steps)
        rows = self._get_array(episode_format.STACK_END, part).take(steps)[:, None] + np.arange(
            1 - part.stack, 1
        )
        return stored_array.take(rows.ravel()).reshape(len(steps), *part.shape)

    def read_state_part(self, part: ObservationPart, steps: Array) -> Array:
        if episode_format.get_part_array_name(episode_format.STATE, part.key) in self.arrays:
            return self._get_array(episode_format.STATE, part).take(steps)
        if episode_format.is_stacked_image(part):
            return self._get_array(episode_format.OBSERVATION, part).take(
                self._get_array(episode_format.STACK_END, part).take(steps)
            )
        return part.get_last_frame(self.read_observation_part(part, steps))


class _Archive:
    """A thread-safe zip reader whose errors name the file."""

    def __init__(self, path: Path, monitor: CorruptionMonitor) -> None:
        self._path, self._monitor = path, monitor
        self._lock = threading.Lock()
        with self.wrap_read_errors("it is truncated or is not an episode file"):
            self._zip = open_zip(path)
        self.close = self._zip.close

    @contextmanager
    def wrap_read_errors(self, cause: str) -> Iterator[None]:
        message = f"The episode file {self._path} is corrupt: {cause}. Delete it, or record it again."
        with self._monitor(), wrap_decode_errors(self._path, message):
            yield

    @property
    def checksums(self) -> dict[str, int]:
        return {member.filename: member.CRC for member in self._zip.infolist()}

    def exists(self, member: str) -> bool:
        return member in self._zip.NameToInfo

    def read(self, member: str) -> bytes:
        with self.wrap_read_errors(f"its member {member} cannot be read"), self._lock:
            return self._zip.read(member)

    def read_chunk(self, array_name: str, index: int) -> bytes:
        return self.read(episode_format.get_chunk_member_name(array_name, index))
