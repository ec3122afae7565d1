"""The `meta` directory of a LeRobot dataset, version 2 or 3: its features, tasks and video files."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.importers.base import MAX_EPISODES, check_limit
from rlvisitor.analysis.importers.json_lines import read_json_lines
from rlvisitor.analysis.importers.parquet_files import open_parquet

INFO_FILE = "meta/info.json"
MAX_INFO_BYTES = 16 << 20
# The dashboard checks the symbolic links of a directory to this depth.
MAX_PATH_PARTS = 4
_PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)(?::0?(\d{1,2})d)?\}")


class Feature(BaseModel):
    dtype: str = ""
    names: list[Any] | dict[str, Any] | str | None = None

    def list_names(self) -> list[str]:
        """Return the names, which are a list, a nested list, lists by group, or indices by name."""
        names: Any = self.names or []
        if isinstance(names, dict):
            has_indices = all(isinstance(index, int) for index in names.values())
            names = sorted(names, key=names.__getitem__) if has_indices else [*names.values()]
        groups = [names] if isinstance(names, str) else names
        return [str(name) for group in groups for name in (group if isinstance(group, list) else [group])]


class DatasetInfo(BaseModel):
    """The keys of `INFO_FILE` that an import uses."""

    features: dict[str, Feature]
    codebase_version: str = "v2"
    fps: float | None = Field(None, gt=0, allow_inf_nan=False)
    chunks_size: int = Field(1000, gt=0)
    video_path: str | None = None
    total_episodes: int | None = None

    @property
    def camera_names(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.dtype in ("video", "image")]


class VideoLocation(NamedTuple):
    file: Path
    start_seconds: float


def is_lerobot_dataset(path: Path) -> bool:
    return (path / INFO_FILE).is_file()


def read_info(directory: Path) -> DatasetInfo:
    check_limit((directory / INFO_FILE).stat().st_size, MAX_INFO_BYTES, "bytes", f"That is {INFO_FILE}.")
    try:
        info = DatasetInfo.model_validate_json((directory / INFO_FILE).read_bytes())
    except ValidationError as error:
        raise VisitorError(f"{INFO_FILE} is not valid LeRobot metadata ({format_error(error)}).") from error
    if not re.match(r"v?[23]\b", info.codebase_version):
        raise VisitorError(
            f"{INFO_FILE} has codebase_version {info.codebase_version!r}, and only v2 and v3 are supported. "
            "Import one of its Parquet files instead."
        )
    return info


def read_tasks(directory: Path) -> dict[int, str] | None:
    """Return each task's text by its index, or None if the dataset has no file of tasks."""
    if (file := directory / "meta/tasks.parquet").is_file():
        # pandas stores the text as the index, which older releases of LeRobot leave unnamed.
        names = open_parquet(file).schema_arrow.names
        text_column = "__index_level_0__" if "task" not in names and "__index_level_0__" in names else "task"
        rows = _read_rows(file, ["task_index", text_column])
    elif (file := directory / "meta/tasks.jsonl").is_file():
        rows = _select_rows(file, read_json_lines(file).table, ["task_index", "task"])
    else:
        return None
    return {index: str(text) for index, text in rows}


def locate_videos(
    directory: Path, info: DatasetInfo, camera: str, episode_indices: list[int]
) -> list[VideoLocation]:
    """Return where each episode of `episode_indices` starts in the videos of `camera`."""
    if not (template := info.video_path):
        raise VisitorError(f"{INFO_FILE} has no video_path, which the video {camera} needs.")
    if info.codebase_version.removeprefix("v").startswith("2"):
        return [
            VideoLocation(
                _expand_path(
                    directory,
                    template,
                    video_key=camera,
                    episode_index=index,
                    episode_chunk=index // info.chunks_size,
                ),
                0.0,
            )
            for index in episode_indices
        ]
    keys = [
        "episode_index",
        *(f"videos/{camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")),
    ]
    rows = {
        row[0]: row[1:]
        for file in sorted(directory.glob("meta/episodes/*/*.parquet"))
        for row in _read_rows(file, keys)
    }
    locations = []
    for index in episode_indices:
        if index not in rows or not all(isinstance(value, int | float) for value in rows[index]):
            raise VisitorError(f"meta/episodes does not locate episode {index} in the videos of {camera}.")
        chunk_index, file_index, start_seconds = rows[index]
        file = _expand_path(
            directory, template, video_key=camera, chunk_index=chunk_index, file_index=file_index
        )
        locations.append(VideoLocation(file, start_seconds))
    return locations


def _expand_path(directory: Path, template: str, **values: str | float) -> Path:
    """Fill in the template `video_path`. `str.format` would let it read attributes and allocate any size."""

    def format_value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise VisitorError(
                f"video_path in {INFO_FILE} has the unknown key {match[1]!r}. Expected: {', '.join(values)}."
            )
        return str(values[match[1]]).removesuffix(".0" if match[2] else "").zfill(int(match[2] or 0))

    text = _PLACEHOLDER_PATTERN.sub(format_value, template)
    # Windows' rules recognise the separators and the absolute paths of both systems.
    path = PureWindowsPath(text)
    if path.anchor or ".." in path.parts or len(path.parts) > MAX_PATH_PARTS or path.suffix != ".mp4":
        raise VisitorError(
            f"video_path in {INFO_FILE} must give an .mp4 file inside the dataset's directory, at most "
            f"{MAX_PATH_PARTS} levels deep, got {text[:200]!r}."
        )
    return directory.joinpath(*path.parts)


def _read_rows(file: Path, names: list[str]) -> list[tuple[Any, ...]]:
    parquet_file = open_parquet(file)
    check_limit(parquet_file.metadata.num_rows, MAX_EPISODES, f"rows in {file.name}")
    try:
        return _select_rows(file, parquet_file.read(names), names)
    except pa.ArrowException as error:
        raise VisitorError(f"the rows of {file} cannot be read ({error}).") from error


def _select_rows(file: Path, table: pa.Table, names: list[str]) -> list[tuple[Any, ...]]:
    for name in names:
        if name not in table.column_names or pa.types.is_nested(table[name].type):
            raise VisitorError(f"{file} has no column {name!r} with one value per row.")
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))
