"""Streaming of one episode to disk in constant memory."""

import io
import zipfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.episode import EpisodeEnd, EpisodeInfo, summarise_rewards
from rlvisitor.analysis.core.errors import wrap_disk_full_errors, wrap_permission_errors
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.cache.episodes import format as episode_format
from rlvisitor.cache.io.atomic import publish_path
from rlvisitor.cache.io.chunked_array import ArrayLayout, ChunkWriter
from rlvisitor.cache.io.ids import make_episode_id


class ArchiveArrayWriter:
    """A writer of named chunked arrays into a zip. With `in_background`, a thread compresses them."""

    def __init__(self, archive: zipfile.ZipFile, in_background: bool = False) -> None:
        self._executor = ThreadPoolExecutor(1) if in_background else None
        self._archive = archive
        self.writers: dict[str, ChunkWriter] = {}

    def append(self, name: str, row: Array) -> None:
        (self.writers.get(name) or self._create_writer(name, row)).append(row)

    def extend(self, name: str, rows: Array) -> None:
        (self.writers.get(name) or self._create_writer(name, rows[0])).extend(rows)

    def close(self) -> dict[str, ArrayLayout]:
        return {name: writer.close() for name, writer in self.writers.items()}

    def shutdown(self) -> None:
        if self._executor:
            self._executor.shutdown()

    def _create_writer(self, name: str, row: Array) -> ChunkWriter:
        def store_chunk(index: int, data: bytes) -> None:
            with wrap_disk_full_errors(Path(self._archive.filename or "")):
                self._archive.writestr(episode_format.get_chunk_member_name(name, index), data)

        self.writers[name] = ChunkWriter(np.asarray(row), store_chunk, self._executor)
        return self.writers[name]


def encode_parquet(columns: Mapping[str, Array]) -> bytes:
    """Serialise `columns` as a Parquet file of float64 columns."""

    def to_arrow_array(values: Array) -> pa.Array:
        # Built from a buffer, because `pa.array` would import pandas.
        floats = np.ascontiguousarray(values, np.float64)
        return pa.Array.from_buffers(pa.float64(), len(floats), [None, pa.py_buffer(floats)])

    file = io.BytesIO()
    table = pa.table({name: to_arrow_array(values) for name, values in columns.items()})
    pq.write_table(table, file, compression="zstd", use_dictionary=False, write_statistics=False)
    return file.getvalue()


class EpisodeWriter:
    """An `EpisodeSink` that writes to a temporary file, and publishes it in `finish`.

    Args:
        temp_path: The temporary file.
        directory: The directory of the finished file.
        agent_id: The id of the episode's agent.
        parts: The parts of the observation space.
        in_background: Whether to compress in a thread.
        publish_episode: Called with `temp_path` and the episode's info to store the finished file, and
            returns the stored episode's info. By default the file is renamed into `directory`.
    """

    def __init__(
        self,
        temp_path: Path,
        directory: Path,
        agent_id: str,
        parts: tuple[ObservationPart, ...],
        in_background: bool = False,
        publish_episode: Callable[[Path, EpisodeInfo], EpisodeInfo] | None = None,
    ) -> None:
        self._publish_episode = publish_episode
        self._temp_path = temp_path
        self._directory = directory
        self._agent_id = agent_id
        self._parts = parts
        self._observation_arrays = [
            (part, episode_format.get_part_array_name(episode_format.OBSERVATION, part.key)) for part in parts
        ]
        with wrap_permission_errors(directory):
            self._zip = zipfile.ZipFile(temp_path, "w")
        self._arrays = ArchiveArrayWriter(self._zip, in_background)
        self._previous_stack: dict[str, bytes] = {}
        self._stack_ends: dict[str, list[int]] = {
            part.key: [] for part in parts if episode_format.is_stacked_image(part)
        }
        self._rewards: list[float] = []
        self._scalars: dict[str, dict[int, float]] = {}

    def __len__(self) -> int:
        return len(self._rewards)

    def observe(
        self, observation: Observation, frame: Array | None = None, state: Observation | None = None
    ) -> None:
        for part, name in self._observation_arrays:
            if part.key in self._stack_ends:
                self._append_stack(part, name, observation[part.key])
            else:
                self._arrays.append(name, observation[part.key])
        for key, values in (state or {}).items():
            self._arrays.append(episode_format.get_part_array_name(episode_format.STATE, key), values)
        if frame is not None:
            self._arrays.append(episode_format.FRAMES, frame)

    def step(self, action: Array | int, reward: float, signals: Mapping[str, Array | float]) -> None:
        self._arrays.append(episode_format.ACTIONS, np.asarray(action))
        for name, signal in signals.items():
            if isinstance(signal, np.ndarray) and signal.ndim:
                self._arrays.append(name, signal)
            else:
                self._scalars.setdefault(name, {})[len(self._rewards)] = float(signal)
        self._rewards.append(float(reward))

    def backfill_signals(self, signals: Mapping[str, Array]) -> None:
        for name, rows in signals.items():
            if rows.ndim > 1:
                self._arrays.extend(name, rows)
            else:
                self._scalars.setdefault(name, {}).update(enumerate(rows.tolist(), len(self) - len(rows)))

    def finish(
        self,
        label: str,
        episode_end: EpisodeEnd,
        *,
        seed: int | None,
        greedy: bool | None,
        name: str = "",
        env_args: dict[str, Any] | None = None,
        perturbation: Perturbation | None = None,
    ) -> EpisodeInfo:
        """Publish the episode under `label`, which is unique within its agent. Return the stored info."""
        for key, ends in self._stack_ends.items():
            self._arrays.extend(
                episode_format.get_part_array_name(episode_format.STACK_END, key), np.array(ends)
            )
        rewards, arrays = np.array(self._rewards), self._arrays.close()
        # Drop vector signals that are missing at some steps, since their rows cannot be aligned.
        arrays = {
            key: layout
            for key, layout in arrays.items()
            if episode_format.has_final_row(key) or layout.shape[0] == len(self)
        }
        if episode_end.no_frames_reason:
            arrays.pop(episode_format.FRAMES, None)
        non_finite_observations = sum(
            self._arrays.writers[array].non_finite_count for _, array in self._observation_arrays
        )
        columns = {"reward": rewards}
        for key, by_step in self._scalars.items():
            columns[key] = np.full(len(rewards), np.nan)
            columns[key][list(by_step)] = list(by_step.values())
        info = EpisodeInfo(
            id=make_episode_id(self._agent_id, label),
            agent=self._agent_id,
            seed=seed,
            greedy=greedy,
            name=name,
            env_args=env_args,
            perturbation=perturbation,
            **summarise_rewards(columns, non_finite_observations),
            **episode_end._asdict(),
        )
        header = episode_format.EpisodeHeader(info=info, observation=self._parts, arrays=arrays)
        with wrap_disk_full_errors(target := self._directory / f"{label}.zip"):
            self._zip.writestr(episode_format.STEPS, encode_parquet(columns))
            self._zip.writestr(episode_format.HEADER, header.model_dump_json())
            self._zip.close()
            if self._publish_episode:
                return self._publish_episode(self._temp_path, info)
            self._directory.mkdir(exist_ok=True)
            publish_path(self._temp_path, target)
        return info

    def discard(self) -> None:
        """Delete the temporary file of an unfinished episode. It is safe to call after `finish`."""
        self._arrays.shutdown()
        # `close` writes, so it fails on a full disk. The temporary file must still be removed.
        with suppress(OSError, ValueError):
            self._zip.close()
        self._temp_path.unlink(missing_ok=True)

    def _append_stack(self, part: ObservationPart, name: str, image: Array) -> None:
        """Append only the newest frame if the rest of the stack continues the previous one, else all."""
        channels, content = len(image) // part.stack, image.tobytes()
        frame_bytes = len(content) // part.stack
        is_continuation = name in self._previous_stack and self._previous_stack[name].endswith(
            memoryview(content)[:-frame_bytes]
        )
        for first_channel in range(len(image) - channels if is_continuation else 0, len(image), channels):
            self._arrays.append(name, image[first_channel : first_channel + channels])
        self._stack_ends[part.key].append(self._arrays.writers[name].row_count - 1)
        self._previous_stack[name] = content
