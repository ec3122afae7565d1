"""The importer for a LeRobot dataset's directory: a table of steps, with its tasks and cameras."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.columns import TEXT_PREFIX
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.importers.base import ImportOptions, Trajectories
from rlvisitor.analysis.importers.column_mapping import format_names, infer_column_mapping, select_cameras
from rlvisitor.analysis.importers.column_parsing import SourceTable
from rlvisitor.analysis.importers.lerobot_cameras import CameraResult, read_image_camera, read_video_camera
from rlvisitor.analysis.importers.lerobot_metadata import INFO_FILE, read_info, read_tasks
from rlvisitor.analysis.importers.parquet_files import open_parquet, read_parquet
from rlvisitor.analysis.importers.summary import WARNING_PREFIX
from rlvisitor.analysis.importers.table import read_steps

TASK_KEY = TEXT_PREFIX + "task"
MAX_TASKS = 50_000


def read_lerobot(directory: Path, options: ImportOptions) -> Iterator[Trajectories]:
    return _LeRobotReader(directory, options).read_trajectories()


def read_lerobot_column_names(directory: Path) -> list[str]:
    """Return the columns of the dataset's table that are not cameras, without reading its rows."""
    cameras = read_info(directory).camera_names
    names = open_parquet(_find_data_files(directory)[0]).schema_arrow.names
    return [name for name in names if name not in cameras]


def _find_data_files(directory: Path) -> list[Path]:
    if not (files := sorted(directory.glob("data/**/*.parquet"))):
        raise VisitorError("the LeRobot dataset has no Parquet file in its directory `data`.")
    return files


class _LeRobotReader:
    def __init__(self, directory: Path, options: ImportOptions) -> None:
        self._directory, self._requested_state = directory, options.state
        self._info = info = read_info(directory)
        self._files = _find_data_files(directory)
        self._observed_cameras = [name for name in options.state if name in info.camera_names]
        self._cameras = [*dict.fromkeys(select_cameras(info.camera_names, options) + self._observed_cameras)]
        state = tuple(name for name in options.state if name not in info.camera_names)
        column_names = read_lerobot_column_names(directory)
        if not options.state and not infer_column_mapping(column_names, options).multiple["state"]:
            self._observed_cameras = self._cameras
        self._has_vector_state = bool(state) or not self._observed_cameras
        # A table needs a state. With only cameras, this placeholder is read and then removed.
        self._options = options.model_copy(update={"state": state if self._has_vector_state else ("index",)})
        table = read_parquet(self._files, self._options)
        self._source = SourceTable(
            table.select([name for name in table.column_names if name not in info.camera_names])
        )

    def read_trajectories(self) -> Iterator[Trajectories]:
        feature_names = {name: feature.list_names() for name, feature in self._info.features.items()}
        results = read_steps(self._source, self._options, feature_names, has_part_per_column=True)
        for trajectories in results:
            yield self._add_cameras(self._add_tasks(replace(trajectories, format="a LeRobot dataset")))

    def _read_column(self, name: str, rows: Array) -> Array:
        if name not in self._source.table.column_names:
            raise VisitorError(f"the data files have no column {name!r}, which every LeRobot dataset has.")
        values = self._source.parse_scalars(name)
        if not (is_finite := np.isfinite(values)).all():
            raise self._source.create_cell_error(name, int(is_finite.argmin()), "where a number was expected")
        return np.asarray(values[rows], np.float64)

    def _add_tasks(self, trajectories: Trajectories) -> Trajectories:
        [batch] = trajectories.batches
        assert batch.source_rows is not None
        has_indices = "task_index" in self._source.table.column_names
        if not has_indices or (tasks := read_tasks(self._directory)) is None:
            return trajectories
        indices, codes = np.unique(self._read_column("task_index", batch.source_rows), return_inverse=True)
        if unknown_indices := [f"{index:g}" for index in indices.tolist() if index not in tasks]:
            raise VisitorError(f"the tasks in `meta` lack the task_index {format_names(unknown_indices)}.")
        if len(indices) > MAX_TASKS:
            warning = f"There are {len(indices):,} tasks, and a column holds {MAX_TASKS:,}. Use task_index."
            return replace(trajectories, notes=(*trajectories.notes, WARNING_PREFIX + warning))
        categories = tuple(tasks[index] for index in indices.tolist())
        return replace(
            trajectories,
            batches=[replace(batch, scalars=batch.scalars | {TASK_KEY: codes})],
            text_categories=trajectories.text_categories | {TASK_KEY: categories},
            notes=(*trajectories.notes, f"Tasks: {len(categories):,}, in the column {TASK_KEY}"),
        )

    def _read_camera(self, name: str, rows: Array) -> CameraResult:
        if self._info.features[name].dtype == "image":
            return read_image_camera(self._files, name, rows)
        episode_indices = self._read_column("episode_index", rows).astype(np.int64)
        timestamps = self._read_column("timestamp", rows)
        return read_video_camera(self._directory, self._info, name, episode_indices, timestamps)

    def _add_cameras(self, trajectories: Trajectories) -> Trajectories:
        [batch] = trajectories.batches
        assert batch.source_rows is not None
        results = {name: self._read_camera(name, batch.source_rows) for name in self._cameras}
        parts = [*trajectories.observation] if self._has_vector_state else []
        for name in self._observed_cameras:
            source = results[name].source
            parts.append(ObservationPart(key=name, kind="image", shape=(3, source.height, source.width)))
        notes = [*trajectories.notes]
        if self._observed_cameras:
            parts = self._sort_parts(parts)
            state_names = [part.key or self._options.state[0] for part in parts]
            notes = [f"State: {format_names(state_names)}" if n.startswith("State: ") else n for n in notes]
        if self._info.camera_names:
            notes.append(f"Cameras: {format_names(self._cameras) or 'none'}")
        warnings = [
            *self._check_episode_count(),
            *(text for item in results.values() for text in item.warnings),
        ]
        return replace(
            trajectories,
            observation=tuple(parts),
            batches=[replace(batch, cameras={name: result.source for name, result in results.items()})],
            notes=(*notes, *(WARNING_PREFIX + warning for warning in warnings)),
            coordinates=None if self._observed_cameras else trajectories.coordinates,
            camera_key=repr({name: result.checksums for name, result in results.items()}) if results else "",
        )

    def _sort_parts(self, parts: Sequence[ObservationPart]) -> list[ObservationPart]:
        """Order `parts` as the `state` option names them. A part that a prefix selected comes first."""
        positions = {name: index for index, name in enumerate(self._requested_state)}
        return sorted(parts, key=lambda part: positions.get(part.key or self._options.state[0], -1))

    def _check_episode_count(self) -> list[str]:
        """Return a warning if the data files lack episodes, as after an incomplete download."""
        if not self._info.total_episodes or "episode_index" not in self._source.table.column_names:
            return []
        episode_count = len(self._source.factorise("episode_index")[1])
        if episode_count >= self._info.total_episodes:
            return []
        return [
            f"The data files have {format_count(episode_count, 'episode')}, but {INFO_FILE} counts "
            f"{self._info.total_episodes:,}."
        ]
