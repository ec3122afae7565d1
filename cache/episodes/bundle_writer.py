"""Writing of bundles: many imported episodes in one file, which is far faster than one file each."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.attachment import POLICY_MISMATCH
from rlvisitor.analysis.core.episode import (
    EpisodeInfo,
    count_non_finite,
    summarise_endings,
    zero_out_non_finite,
)
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.row_stream import RowReader, RowStream
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.cache.episodes import format as episode_format
from rlvisitor.cache.episodes.camera_packets import write_camera
from rlvisitor.cache.episodes.writer import ArchiveArrayWriter, encode_parquet
from rlvisitor.cache.io.ids import make_episode_id

NO_FRAMES_REASON = "The file that it was imported from has none."
ATTACHED_NO_FRAMES_REASON = "Any frames stay with the imported agent."


def write_bundle(
    directory: Path, agent_id: str, parts: tuple[ObservationPart, ...], batch: EpisodeBatch, first_index: int
) -> None:
    """Write `batch` to `directory` as the bundle `b{first_index}.zip`.

    `first_index` is the number of episodes in the agent's earlier bundles.
    """
    with zipfile.ZipFile(directory / f"b{first_index}.zip", "w") as archive:
        arrays, ends = ArchiveArrayWriter(archive), np.cumsum(batch.lengths)
        non_finite_counts = np.zeros(ends[-1], np.int64)
        for part in parts:
            if part.key in batch.observations:
                non_finite_counts += _write_observations(arrays, part, batch)
            if batch.states and part.key in batch.states:
                _write_states(arrays, part, batch.states[part.key], batch)
        for name, camera in batch.cameras.items():
            if camera.packet_indices is not None:
                arrays.extend(
                    episode_format.get_part_array_name(episode_format.CAMERA, name), camera.packet_indices
                )
        if batch.actions is not None:
            arrays.extend(episode_format.ACTIONS, batch.actions)
        for name, rows in batch.vectors.items():
            arrays.extend(name, rows)
        header = episode_format.BundleHeader(
            infos=_build_episode_infos(agent_id, batch, first_index, non_finite_counts),
            observation=parts,
            arrays=arrays.close(),
            cameras=tuple(write_camera(archive, name, camera) for name, camera in batch.cameras.items()),
        )
        archive.writestr(episode_format.STEPS, encode_parquet(batch.scalars))
        archive.writestr(episode_format.BUNDLE_HEADER, header.model_dump_json(exclude_defaults=True))


def _write_observations(arrays: ArchiveArrayWriter, part: ObservationPart, batch: EpisodeBatch) -> Array:
    """Write one part block by block, and return the count of non-finite values at each step."""
    final_rows = batch.final_observations[part.key] if batch.final_observations else None
    non_finite_counts, frame_count, previous_stack = [], 0, None
    for states, stored_rows in _iter_stored_rows(batch.observations[part.key], final_rows, batch.lengths):
        rows = stored_rows
        if episode_format.is_stacked_image(part):
            (rows, stack_ends), previous_stack = (
                _deduplicate_frames(rows, part.stack, previous_stack),
                rows[-1],
            )
            arrays.extend(
                episode_format.get_part_array_name(episode_format.STACK_END, part.key),
                frame_count + stack_ends,
            )
            frame_count += len(rows)
        arrays.extend(episode_format.get_part_array_name(episode_format.OBSERVATION, part.key), rows)
        non_finite_counts.append(count_non_finite(states))
    return np.concatenate(non_finite_counts)


def _write_states(
    arrays: ArchiveArrayWriter, part: ObservationPart, states: Array | RowStream, batch: EpisodeBatch
) -> None:
    final_rows = batch.final_states[part.key] if batch.final_states else None
    for _, rows in _iter_stored_rows(states, final_rows, batch.lengths):
        newest_frames = rows[:, -part.unstacked_shape[0] :] if episode_format.is_stacked_image(part) else rows
        arrays.extend(episode_format.get_part_array_name(episode_format.STATE, part.key), newest_frames)


def _iter_stored_rows(
    step_rows: Array | RowStream, final_rows: Array | RowStream | None, lengths: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield each block of `step_rows`, and that block with the final row of each episode that ends in it."""
    ends, offset = np.cumsum(lengths), 0
    final_reader = None if final_rows is None else RowReader(RowStream.from_array(final_rows))
    for states in RowStream.from_array(step_rows).read_blocks():
        block_ends = ends[slice(*np.searchsorted(ends, [offset, offset + len(states)], "right"))] - offset
        last_rows = final_reader.read_rows(len(block_ends)) if final_reader else states[block_ends - 1]
        yield states, _insert_final_rows(states, last_rows, block_ends)
        offset += len(states)


def _insert_final_rows(states: Array, final_rows: Array, ends: Array) -> Array:
    """Insert each episode's final observation after its last step.

    Each row is copied as one opaque value, which is several times faster than `np.insert`.
    """
    rows = np.empty((len(states) + len(final_rows), *states.shape[1:]), states.dtype)
    is_final = np.zeros(len(rows), np.bool_)
    is_final[ends + np.arange(len(ends))] = True
    rows[is_final] = final_rows
    if not states.flags.c_contiguous:
        rows[~is_final] = states
        return rows
    row_dtype = np.dtype((np.void, states[0].nbytes))
    rows.reshape(-1).view(row_dtype)[~is_final] = states.reshape(-1).view(row_dtype)
    return rows


def _deduplicate_frames(stacks: Array, stack_size: int, previous_stack: Array | None) -> tuple[Array, Array]:
    """Return the frames that `stacks` adds, and the index of each stack's newest frame among them.

    `previous_stack` is the last stack of the preceding block, whose frames are already stored.
    """
    frames = stacks.reshape(len(stacks), stack_size, -1, *stacks.shape[2:])
    is_new = np.ones((len(stacks), stack_size), np.bool_)
    is_new[1:, :-1] = (frames[1:, :-1] != frames[:-1, 1:]).any(axis=(1, 2, 3, 4))[:, None]
    if previous_stack is not None:
        is_new[0, :-1] = (frames[0, :-1] != previous_stack.reshape(frames.shape[1:])[1:]).any()
    return frames[is_new], np.cumsum(is_new.sum(axis=1)) - 1


def _build_episode_infos(
    agent_id: str, batch: EpisodeBatch, first_index: int, non_finite_counts: Array
) -> tuple[EpisodeInfo, ...]:
    no_frames_reason = ATTACHED_NO_FRAMES_REASON if POLICY_MISMATCH in batch.scalars else NO_FRAMES_REASON
    episode_count, rewards = len(batch.lengths), batch.scalars.get("reward")
    none_values, false_values = [None] * episode_count, np.zeros(episode_count, np.bool_)
    if rewards is not None:
        non_finite_counts = non_finite_counts + count_non_finite(rewards)
    columns = {
        "seed": batch.seeds or none_values,
        "name": batch.names or [""] * episode_count,
        "length": batch.lengths.tolist(),
        "total_reward": none_values
        if rewards is None
        else batch.sum_per_episode(zero_out_non_finite(rewards)).tolist(),
        "rewarded_steps": [0] * episode_count
        if rewards is None
        else batch.sum_per_episode(rewards > 0).tolist(),
        "terminated": (false_values if batch.terminated is None else batch.terminated).tolist(),
        "truncated": (false_values if batch.truncated is None else batch.truncated).tolist(),
        "non_finite_count": batch.sum_per_episode(non_finite_counts).tolist(),
        "ending": summarise_endings(batch.scalars, batch.lengths),
    }
    common_fields = {
        "agent": agent_id,
        "greedy": None,
        "no_frames_reason": "" if batch.cameras else no_frames_reason,
        "has_final_observation": batch.final_observations is not None,
    }
    return tuple(
        EpisodeInfo.model_validate(
            {
                "id": make_episode_id(agent_id, f"b{first_index}-{index}"),
                **common_fields,
                **dict(zip(columns, row, strict=True)),
            }
        )
        for index, row in enumerate(zip(*columns.values(), strict=True), start=first_index)
    )
