"""Minari datasets, in HDF5, Arrow or Parquet, read by Minari's own storage classes."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.episode import INFO_PREFIX
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.core.specs import EnvConfig
from rlvisitor.analysis.importers.array_files import list_hdf5_datasets, open_hdf5
from rlvisitor.analysis.importers.base import (
    MAX_BYTES,
    MAX_EPISODES,
    MAX_STEPS,
    ImportOptions,
    Trajectories,
    check_limit,
)
from rlvisitor.analysis.importers.space_inference import convert_observations, find_coordinate_columns
from rlvisitor.analysis.importers.summary import ImportSummary

HDF5_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
BATCH_BYTES = 64 << 20
JPEG_NOTE = "The images were stored as JPEG, so they differ slightly from the original observations"

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead to a leaf of a nested observation."""


def find_minari_data_directory(path: Path) -> Path | None:
    """Return a Minari dataset's `data` directory, given that, its parent or a file in it. Else None."""
    candidates = [path.parent] if path.name in (HDF5_FILE, METADATA_FILE) else [path / "data", path]
    return next(filter(_is_data_directory, candidates), None)


def _is_data_directory(path: Path) -> bool:
    return (path / HDF5_FILE).is_file() or ((path / "0").is_dir() and (path / METADATA_FILE).is_file())


def read_minari(path: Path, options: ImportOptions) -> Iterator[Trajectories]:
    """Read a Minari dataset's metadata. Its episodes are read lazily, as the batches are consumed."""
    from minari.dataset.minari_storage import is_image_space

    from rlvisitor.analysis.envs.space_specs import (
        describe_actions,
        describe_observations,
        is_image,
        iter_leaf_spaces,
    )

    directory = find_minari_data_directory(path)
    assert directory is not None
    try:
        metadata, episode_count = _read_metadata(directory)
        env_id = json.loads(metadata.get("env_spec") or "{}").get("id", "")
        storage = _open_storage(directory, metadata, env_id)
    except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError, AssertionError) as error:
        raise VisitorError(f"the Minari metadata is invalid ({format_error(error)}).") from error
    leaves = {
        ".".join(map(str, key_path)): (key_path, space)
        for key_path, space in iter_leaf_spaces(storage.observation_space)
        if space.shape is not None
    }
    parts = []
    for key, (_, space) in leaves.items():
        [part] = describe_observations(space)
        if part.kind == "discrete":
            parts.append(part.model_copy(update={"key": key}))
        else:
            empty_rows = np.empty((0, *(space.shape or ())), space.dtype)
            parts.append(convert_observations(key, empty_rows, is_image(space))[0])
    if not parts:
        raise VisitorError("the observations have no numeric part.")
    check_limit(metadata.get("total_steps", 0), MAX_STEPS, "steps")
    has_jpeg_images = storage.jpeg_encoding and any(is_image_space(space) for _, space in leaves.values())
    summary = ImportSummary(
        episodes="one for each Minari episode",
        state=[f"observations/{key}".rstrip("/") for key in leaves],
        action=["actions"],
        reward="rewards",
        extra=["infos with one number per step"],
        ignored=[
            *(
                f"observations/{'.'.join(map(str, key_path))}"
                for key_path, space in iter_leaf_spaces(storage.observation_space)
                if space.shape is None
            ),
            "other infos",
        ],
        notes=[JPEG_NOTE] if has_jpeg_images else [],
    )
    yield Trajectories(
        format="a Minari dataset",
        observation=tuple(parts),
        action=describe_actions(storage.action_space, None),
        batches=_iter_batches(storage, episode_count, {part: leaves[part.key][0] for part in parts}),
        agent=str(metadata.get("dataset_id") or ""),
        env=env_id,
        notes=summary.format_lines(),
        coordinates=find_coordinate_columns(parts),
    )


def _read_metadata(directory: Path) -> tuple[dict[str, Any], int]:
    """Return the metadata and the episode count, after checking the size limits.

    Before Minari 0.5, the metadata was stored in the HDF5 file, and images were not encoded.
    """
    metadata_file = directory / METADATA_FILE
    metadata = json.loads(metadata_file.read_bytes()) if metadata_file.is_file() else {}
    if (directory / HDF5_FILE).is_file():
        with open_hdf5(directory / HDF5_FILE) as hdf5_file:
            metadata = {**hdf5_file.attrs, "data_format": "hdf5", **metadata}
            check_limit(len(hdf5_file), MAX_EPISODES, "episodes")
            episode_bytes: Counter[str] = Counter()
            for name, dataset in list_hdf5_datasets(hdf5_file).items():
                episode_name = name.partition("/")[0]
                episode_bytes[episode_name] += math.prod(dataset.shape or ()) * dataset.dtype.itemsize
                if "/observations" in name and dataset.ndim > 2:
                    metadata.setdefault("jpeg_encoding", False)
            check_limit(max(episode_bytes.values(), default=0), MAX_BYTES, "bytes")
    check_limit(episode_count := int(metadata["total_episodes"]), MAX_EPISODES, "episodes")
    if not episode_count:
        raise VisitorError("the dataset has no episodes.")
    return metadata, episode_count


def _open_storage(directory: Path, metadata: Mapping[str, Any], env_id: str) -> Any:
    """Open the storage directly. Without stored spaces, Minari's loader would run the file's entry point."""
    from minari.dataset._storages import get_minari_storage
    from minari.serialization import deserialize_space

    from rlvisitor.analysis.envs import registry

    if metadata.get("observation_space") and metadata.get("action_space"):
        spaces = [deserialize_space(metadata[name]) for name in ("observation_space", "action_space")]
    else:
        env_config = registry.resolve_env_config(EnvConfig(id=env_id), trust=False)[0]
        with registry.make_env(env_config, trust=False) as env:
            spaces = [env.observation_space, env.action_space]
    return get_minari_storage(metadata["data_format"])(
        directory, *spaces, jpeg_encoding=bool(metadata.get("jpeg_encoding", True))
    )


def _iter_batches(
    storage: Any, episode_count: int, key_paths: Mapping[ObservationPart, KeyPath]
) -> Iterator[EpisodeBatch]:
    """Yield batches of about `BATCH_BYTES`, in which all episodes or none have a final observation."""
    pending: list[EpisodeBatch] = []
    pending_bytes = 0
    episodes = iter(storage.get_episodes(range(episode_count)))
    episode_metadata = iter(storage.get_episode_metadata(range(episode_count)))
    values_per_step = sum(math.prod(part.shape) for part in key_paths)
    for index in range(episode_count):
        try:
            metadata = next(episode_metadata)
            # JPEG images decode to many times their stored size.
            check_limit(int(metadata.get("total_steps", 0)) * values_per_step, MAX_BYTES, "bytes")
            episode = _restore_last_step(next(episodes), storage, metadata)
            batch = _convert_episode(episode, key_paths, metadata.get("seed"))
        except (OSError, ValueError, KeyError, TypeError, AssertionError, IndexError) as error:
            raise VisitorError(f"episode {index} cannot be read ({format_error(error)}).") from error
        if pending and (
            pending_bytes > BATCH_BYTES
            or (batch.final_observations is None) != (pending[0].final_observations is None)
        ):
            yield EpisodeBatch.concatenate(pending)
            pending, pending_bytes = [], 0
        pending.append(batch)
        pending_bytes += sum(rows.nbytes for rows in batch.observations.values())
    yield EpisodeBatch.concatenate(pending)


def _restore_last_step(episode: dict[str, Any], storage: Any, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Restore an Arrow table's last row, which Minari drops as padding even with only T observations."""
    if storage.FORMAT == "hdf5" or metadata.get("total_steps") != len(episode["rewards"]) + 1:
        return episode
    import pyarrow.dataset

    files = sorted((storage.data_path / str(episode["id"])).glob("part-*"))
    table = pyarrow.dataset.dataset(files, format=storage.FORMAT).to_table(
        ["actions", "rewards", "terminations", "truncations"]
    )
    return episode | {
        name: np.reshape(column, (-1, *np.shape(episode[name])[1:]))
        for name, column in table.to_pydict().items()
    }


def _convert_episode(
    episode: Mapping[str, Any], key_paths: Mapping[ObservationPart, KeyPath], seed: int | None
) -> EpisodeBatch:
    rewards, actions = np.ravel(episode["rewards"]).astype(np.float64), np.asarray(episode["actions"])
    step_count, observations = len(rewards), {}
    for part, key_path in key_paths.items():
        rows = np.asarray(reduce(getitem, key_path, episode["observations"]))
        if part.kind != "discrete":
            rows = convert_observations(part.key, rows, is_image=part.kind == "image")[1]
        observations[part.key] = rows.reshape(-1, *part.shape)
    # Some datasets lack the final observation.
    row_counts = {len(rows) for rows in observations.values()}
    has_final_observation = row_counts == {step_count + 1}
    if (
        not step_count
        or len(actions) != step_count
        or not (has_final_observation or row_counts == {step_count})
    ):
        raise ValueError(
            f"inconsistent lengths: {step_count} rewards, {len(actions)} actions and "
            f"{max(row_counts)} observations"
        )
    return EpisodeBatch(
        lengths=np.array([step_count]),
        observations={key: rows[:step_count] for key, rows in observations.items()},
        final_observations=(
            {key: rows[step_count:] for key, rows in observations.items()} if has_final_observation else None
        ),
        actions=actions,
        scalars={
            "reward": rewards,
            **dict(_iter_scalar_infos(episode["infos"] or {}, step_count, INFO_PREFIX)),
        },
        terminated=np.ravel(episode["terminations"])[-1:].astype(np.bool_),
        truncated=np.ravel(episode["truncations"])[-1:].astype(np.bool_),
        names=[str(episode["id"])],
        seeds=[None if seed is None else int(seed)],
    )


def _iter_scalar_infos(infos: Any, step_count: int, prefix: str) -> Iterator[tuple[str, Array]]:
    """Yield the nested infos with one number per step. Of T+1 values, the first is the reset's: drop it."""
    if not isinstance(infos, Mapping):
        return
    for key, values in infos.items():
        if (
            isinstance(values, np.ndarray)
            and values.dtype.kind in "biuf"
            and values.ndim
            and len(values) == values.size in (step_count, step_count + 1)
        ):
            yield f"{prefix}{key}", values.ravel()[-step_count:].astype(np.float64)
        else:
            yield from _iter_scalar_infos(values, step_count, f"{prefix}{key}.")
