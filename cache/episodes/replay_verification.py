"""Verification of a replay against a stored episode, and extension of the episode by the replay."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.conditions import get_requested_step_cap, has_env_args, is_larger_step_cap
from rlvisitor.analysis.core.episode import INFO_PREFIX, EpisodeInfo
from rlvisitor.analysis.core.errors import ReplayConflictError, ReplayMismatchError
from rlvisitor.cache.episodes import format as episode_format
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.episodes.writer import ArchiveArrayWriter, encode_parquet
from rlvisitor.cache.io.chunked_array import ChunkedArray

# Relative to a signal's largest magnitude. Torch's last bits depend on the batch size.
SIGNAL_TOLERANCE = 1e-2


def verify_replay(stored: EpisodeFile, replay: EpisodeFile) -> None:
    """Raise `ReplayMismatchError` unless both hold the same trajectory, or one is a capped prefix.

    Every common observation, action and reward must be equal bit for bit. If `replay` is longer, the
    policy's outputs must also agree within `SIGNAL_TOLERANCE`, so that one episode never mixes two policies.
    """
    if (difference := _find_difference(stored, replay)) is not None:
        raise ReplayMismatchError(
            f"{stored.infos[0].id} was not changed: the replay differs in its {difference}."
        )


def write_extension(stored: EpisodeFile, replay: EpisodeFile, output_path: Path) -> bool:
    """Write `stored` with the steps, frames or cap that a verified `replay` adds. Return False if none."""
    old_info, new_info = stored.infos[0], replay.infos[0]
    if new_info.length < old_info.length:
        return False
    is_longer = new_info.length > old_info.length
    info = (new_info if is_longer else _update_step_cap(old_info, new_info)).model_copy(
        update={"id": old_info.id, **_choose_frame_fields(stored, replay)}
    )
    adds_frames = episode_format.FRAMES in replay.arrays and episode_format.FRAMES not in stored.arrays
    if info == old_info and not adds_frames:
        return False
    with zipfile.ZipFile(output_path, "w") as archive:
        array_writer, layouts = ArchiveArrayWriter(archive), {}
        for name in [*stored.arrays, *([episode_format.FRAMES] if adds_frames else [])]:
            if is_longer and name in stored.arrays and not _is_trajectory_array(name):
                _append_rows(array_writer, name, stored.arrays[name], 0)
                _append_rows(array_writer, name, replay.arrays[name], len(stored.arrays[name]))
            else:
                source = replay if is_longer or name not in stored.arrays else stored
                layouts[name] = source.copy_array(name, archive)
        columns = {name: np.full(info.length, np.nan) for name in stored.scalars | replay.scalars}
        for name, column in columns.items():
            column[:] = replay.scalars.get(name, np.nan)
            column[: old_info.length] = stored.scalars.get(name, np.nan)
        header = episode_format.EpisodeHeader(
            info=info, observation=stored.parts, arrays=layouts | array_writer.close()
        )
        archive.writestr(episode_format.STEPS, encode_parquet(columns))
        archive.writestr(episode_format.HEADER, header.model_dump_json())
    return True


def is_trajectory_member(member: str) -> bool:
    """Return whether a member of an episode's zip holds observations, states or actions."""
    return _is_trajectory_array(member.partition("/")[0])


def _is_trajectory_array(name: str) -> bool:
    return name == episode_format.ACTIONS or (
        episode_format.has_final_row(name) and name != episode_format.FRAMES
    )


def _update_step_cap(old_info: EpisodeInfo, new_info: EpisodeInfo) -> EpisodeInfo:
    """Return `old_info` with the step cap of a replay of equal length, if that is the larger one.

    The episode then shares a condition with those that the same recording extends. An episode that lacks
    its cap also takes an inferred one.
    """
    is_adopted = (old_info.step_cap is None and new_info.is_step_cap_inferred) or is_larger_step_cap(
        new_info.step_cap, get_requested_step_cap(old_info), new_info.step_limit or old_info.step_limit
    )
    if new_info.step_cap is None or not is_adopted:
        return old_info
    return old_info.model_copy(
        update={
            "step_cap": new_info.step_cap,
            "is_step_cap_inferred": new_info.is_step_cap_inferred,
            "step_limit": new_info.step_limit or old_info.step_limit,
        }
    )


def _find_difference(stored: EpisodeFile, replay: EpisodeFile) -> str | None:
    old_info, new_info = stored.infos[0], replay.infos[0]
    if stored.is_bundle or replay.is_bundle:
        return "bundle"
    if (old_info.seed, old_info.greedy, stored.parts) != (new_info.seed, new_info.greedy, replay.parts):
        return "seed, action selection or observation space"
    if not has_env_args(old_info, new_info.env_args):
        return "environment arguments"
    if old_info.perturbation != new_info.perturbation:
        return "perturbation"
    for name in filter(_is_trajectory_array, stored.arrays | replay.arrays):
        if not _is_prefix_equal(stored.arrays.get(name), replay.arrays.get(name), tolerance=0):
            return name
    if not _is_prefix_equal(stored.scalars["reward"], replay.scalars["reward"], tolerance=0):
        return "rewards"
    if not _has_compatible_end(old_info, new_info):
        return "last step"
    if new_info.length > old_info.length:
        old_signals, new_signals = stored.arrays | stored.scalars, replay.arrays | replay.scalars
        for name, values in old_signals.items():
            # `info` may hold wall-clock times, and renderers are not bit-exact.
            is_signal = not (episode_format.has_final_row(name) or name.startswith(INFO_PREFIX))
            if is_signal and not _is_prefix_equal(values, new_signals.get(name), SIGNAL_TOLERANCE):
                return name
    return None


def _has_compatible_end(first: EpisodeInfo, second: EpisodeInfo) -> bool:
    if first.length == second.length:
        return first.terminated == second.terminated
    return min(first, second, key=lambda info: info.length).capped


def _is_prefix_equal(
    first: ChunkedArray | Array | None, second: ChunkedArray | Array | None, tolerance: float
) -> bool:
    if first is None or second is None or (first.dtype, first.shape[1:]) != (second.dtype, second.shape[1:]):
        return False
    row_count = min(len(first), len(second))
    block_rows = first.chunk_rows if isinstance(first, ChunkedArray) else max(row_count, 1)
    for start in range(0, row_count, block_rows):
        rows = slice(start, min(start + block_rows, row_count))
        expected, actual = first[rows], second[rows]
        if expected.tobytes() != actual.tobytes() and not (
            tolerance and _is_close(expected, actual, tolerance)
        ):
            return False
    return True


def _is_close(expected: Array, actual: Array, tolerance: float) -> bool:
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


def _choose_frame_fields(stored: EpisodeFile, replay: EpisodeFile) -> dict[str, Any]:
    """Return the frame-related `EpisodeInfo` fields of whichever file has the better frames.

    From best to worst: stored frames, deferred frames, a rendering failure, and rendering disabled.
    """
    from rlvisitor.analysis.envs.renderer import FRAMES_DISABLED_REASON

    def rank_frames(file: EpisodeFile) -> tuple[bool, ...]:
        info = file.infos[0]
        return (
            episode_format.FRAMES in file.arrays,
            info.has_deferred_frames,
            info.no_frames_reason != FRAMES_DISABLED_REASON,
        )

    old_frames, new_frames = (
        stored.arrays.get(episode_format.FRAMES),
        replay.arrays.get(episode_format.FRAMES),
    )
    if (
        old_frames is not None
        and replay.infos[0].length > stored.infos[0].length
        and (new_frames is None or new_frames.shape[1:] != old_frames.shape[1:])
    ):
        raise ReplayConflictError(
            f"{stored.infos[0].id} was not extended: it has frames of shape {old_frames.shape[1:]}, and "
            "the longer replay does not. Record it with frames=True and draw_now=True."
        )
    best_info = max(stored, replay, key=rank_frames).infos[0]
    return {
        "no_frames_reason": best_info.no_frames_reason,
        "has_deferred_frames": best_info.has_deferred_frames,
    }


def _append_rows(array_writer: ArchiveArrayWriter, name: str, array: ChunkedArray, first_row: int) -> None:
    for start in range(first_row, len(array), array.chunk_rows):
        array_writer.extend(name, array[start : start + array.chunk_rows])
