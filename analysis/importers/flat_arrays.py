"""The flat layout: named arrays of concatenated episodes. Every other array layout is converted to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array, Mask
from rlvisitor.analysis.core.cameras import CameraSource
from rlvisitor.analysis.core.episode import ENTROPY, INFO_PREFIX, PROBABILITIES, Q_VALUES, VALUE
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.importers.array_cameras import create_array_camera, is_camera_array
from rlvisitor.analysis.importers.base import (
    MAX_BYTES,
    MAX_EPISODES,
    MAX_STEPS,
    ImportOptions,
    Trajectories,
    check_limit,
)
from rlvisitor.analysis.importers.boundaries import (
    END_ROLES,
    Boundaries,
    hash_changed_boundaries,
    infer_boundaries,
)
from rlvisitor.analysis.importers.column_mapping import (
    ColumnMapping,
    format_names,
    infer_column_mapping,
    select_cameras,
)
from rlvisitor.analysis.importers.space_inference import (
    NO_ACTIONS,
    compute_episode_lengths,
    convert_stream,
    filter_per_action_signals,
    find_coordinate_columns,
    infer_action_spec,
)
from rlvisitor.analysis.importers.summary import ImportSummary

TIMEOUT_INFO_KEY = "infos/TimeLimit.truncated"
Streams = dict[str, RowStream]


class EpisodeIndex(NamedTuple):
    """The episode lengths and metadata that a layout stores explicitly."""

    description: str
    lengths: Array
    end_flags: tuple[Mask, Mask] | None = None
    """`terminated` and `truncated` for each episode. Default: the flags at each episode's last step."""
    names: list[str] | None = None
    seeds: list[int | None] | None = None


@dataclass(frozen=True)
class FlatArrays:
    """Named arrays with one row per step, and the metadata of the layout that they came from."""

    format: str
    arrays: Streams
    ignored: Sequence[str] = ()
    index: EpisodeIndex | None = None
    index_arrays: Sequence[str] = ()
    """The arrays that `index` was read from."""
    time_axis: tuple[int, int] | None = None
    """If two leading axes were merged: the index and length of the time axis."""
    env: str = ""
    warnings: Sequence[str] = ()
    has_cameras: bool = False
    """Whether arrays of colour images are frames."""
    byte_limit: int | None = None
    """The limit on the size of the observations, if it is not `MAX_BYTES`."""


def infer_array_mapping(arrays: Mapping[str, RowStream], options: ImportOptions) -> ColumnMapping:
    """Assign roles to `arrays`. Infos and metadata get a role only if `options` names them."""
    requested_names = {options.episode, options.reward, options.done, *options.state, *options.action}
    names = [name for name in arrays if name in requested_names or not name.startswith(("info", "metadata/"))]
    return infer_column_mapping(names, options)


def read_flat_arrays(layout: FlatArrays, options: ImportOptions) -> Trajectories:
    return _FlatReader(layout, options).read_trajectories()


class _FlatReader:
    def __init__(self, layout: FlatArrays, options: ImportOptions) -> None:
        self._layout, self._arrays, self._options = layout, layout.arrays, options
        self._mapping = mapping = infer_array_mapping(layout.arrays, options)
        if not mapping.multiple["state"]:
            raise VisitorError(
                "no numeric array is named like observations. Name it with --state. "
                f"Available arrays: {format_names([*layout.arrays]) or 'none'}."
            )
        candidates = (*mapping.multiple["action"], mapping.single.get("reward"), mapping.multiple["state"][0])
        self._reference_name = next(filter(None, candidates))
        self._step_count = len(layout.arrays[self._reference_name])
        check_limit(self._step_count, MAX_STEPS, "steps")
        self._used_names = {*layout.index_arrays, *mapping.multiple["state"]}
        self._parts, self._states = self._convert_observations(mapping.multiple["state"])
        next_names = mapping.multiple["next_state"]
        # The `state` option can select and reorder the arrays of a group such as obs/.
        if {*(matching_names := [f"next_{name}" for name in mapping.multiple["state"]])} <= {*next_names}:
            next_names = matching_names
        next_parts, next_states = self._convert_observations(next_names)
        has_next_states = self._parts == next_parts and all(
            len(rows) == self._step_count for rows in (*self._states.values(), *next_states.values())
        )
        self._next_states = next_states if has_next_states else {}
        self._used_names.update(next_names if has_next_states else ())

    def read_trajectories(self) -> Trajectories:
        layout, mapping, index = self._layout, self._mapping, self._layout.index
        episodes, warnings, boundary_key = (
            (index, [], "") if index and index.end_flags else self._find_episodes()
        )
        check_limit(len(episodes.lengths), MAX_EPISODES, "episodes")
        scalars = {
            role: self._read_steps(name).astype(np.float64)
            for role, name in mapping.single.items()
            if role in ("reward", VALUE, ENTROPY)
        }
        states, final_states = self._split_final_states(episodes.lengths)
        vectors = {
            role: rows.read_all().reshape(self._step_count, -1)
            for role in (Q_VALUES, PROBABILITIES)
            for rows in [self._arrays[name] for name in mapping.multiple[role][:1]]
            if len(rows) == self._step_count and rows.ndim > 1 and rows.nbytes <= MAX_BYTES
        }
        action_spec, actions = NO_ACTIONS, None
        if mapping.multiple["action"]:
            min_action_count = max((rows.shape[1] for rows in vectors.values()), default=0)
            blocks = [self._read_steps(name, is_scalar=False) for name in mapping.multiple["action"]]
            action_spec, actions = infer_action_spec(np.hstack(blocks), (), min_action_count)
        vectors = filter_per_action_signals(vectors, action_spec)
        info_keys = self._find_info_arrays()
        scalars = {
            key: self._read_steps(name).astype(np.float64) for name, key in info_keys.items()
        } | scalars
        extra = [
            *(mapping.single[role] for role in (VALUE, ENTROPY) if role in mapping.single),
            *(mapping.multiple[role][0] for role in vectors),
            *info_keys,
        ]
        camera_names, cameras = self._find_cameras()
        summary = ImportSummary(
            episodes=episodes.description,
            state=mapping.multiple["state"],
            action=mapping.multiple["action"],
            reward=mapping.single.get("reward"),
            extra=extra,
            ignored=[
                *(name for name in self._arrays if name not in self._used_names and name not in extra),
                *layout.ignored,
            ],
            notes=[f"Cameras: {format_names(camera_names)}"] if cameras else [],
            warnings=[*layout.warnings, *warnings],
            end_flags=[
                mapping.single[role] for role in END_ROLES if mapping.single.get(role) in self._used_names
            ],
        )
        if layout.time_axis:
            boundary_key += f"time_axis={layout.time_axis[0]}"
        if self._options.filter_key:
            boundary_key += f"filter_key={self._options.filter_key}"
        terminated, truncated = episodes.end_flags or (None, None)
        batch = EpisodeBatch(
            lengths=episodes.lengths,
            observations=states,
            final_observations=final_states,
            actions=actions,
            scalars=scalars,
            vectors=vectors,
            terminated=terminated,
            truncated=truncated,
            names=episodes.names,
            seeds=episodes.seeds,
            cameras=cameras,
        )
        return Trajectories(
            format=layout.format,
            observation=self._parts,
            action=action_spec,
            batches=[batch],
            env=layout.env,
            notes=summary.format_lines(),
            coordinates=find_coordinate_columns(self._parts),
            columns=tuple(sorted(mapping.single.items())),
            boundary_key=boundary_key,
            camera_key="" if camera_names == self._list_camera_arrays() else repr(camera_names),
        )

    def _list_camera_arrays(self) -> list[str]:
        state_names = self._mapping.multiple["state"]
        return [
            name
            for name, rows in self._arrays.items()
            if self._layout.has_cameras
            and (name in state_names or (len(rows) == self._step_count and not name.startswith("next")))
            and is_camera_array(rows)
        ]

    def _find_cameras(self) -> tuple[list[str], dict[str, CameraSource]]:
        """Return the selected cameras' array names, and each camera by its part's key or else that name."""
        names = select_cameras(self._list_camera_arrays(), self._options)
        part_keys = dict(zip(self._mapping.multiple["state"], self._states, strict=True))
        self._used_names.update(names)
        return names, {
            part_keys.get(name, name): create_array_camera(self._arrays[name], name in part_keys)
            for name in names
        }

    def _convert_observations(self, names: list[str]) -> tuple[tuple[ObservationPart, ...], Streams]:
        keys = [
            name.partition("/")[2].replace("/", ".") or (name if len(names) > 1 else DEFAULT_OBSERVATION_KEY)
            for name in names
        ]
        # Pickled values can decode to far more than the file's size.
        check_limit(
            sum(self._arrays[name].nbytes for name in names), self._layout.byte_limit or MAX_BYTES, "bytes"
        )
        arrays = {key: self._arrays[name] for key, name in zip(keys, names, strict=True)}
        if len(arrays) < len(names):
            arrays = {name.replace("/", "."): self._arrays[name] for name in names}
        converted_streams = [convert_stream(key, rows) for key, rows in arrays.items()]
        return tuple(part for part, _ in converted_streams), {
            part.key: rows for part, rows in converted_streams
        }

    def _read_steps(self, name: str, is_scalar: bool = True) -> Array:
        rows, step_count = self._arrays[name], self._step_count
        if len(rows) != step_count:
            raise VisitorError(
                f"{name} has {len(rows):,} rows, but {self._reference_name} has {step_count:,}."
            )
        if rows.dtype.kind not in "biuf" or (is_scalar and rows.size != step_count):
            raise VisitorError(
                f"{name} must have one number per step, got the dtype {rows.dtype} and shape {rows.shape}."
            )
        check_limit(rows.nbytes, MAX_BYTES, "bytes")
        self._used_names.add(name)
        return rows.read_all().reshape(step_count if is_scalar else (step_count, -1))

    def _read_markers(self) -> dict[str, tuple[str, Mask]]:
        """Return by role the array's name, and at which rows it ends an episode."""
        single = self._mapping.single
        markers = {
            role: (single[role], np.nan_to_num(self._read_steps(single[role])) != 0)
            for role in (*END_ROLES, "first")
            if role in single
        }
        if "first" in markers:
            markers["first"] = single["first"], np.append(markers["first"][1][1:], False)
        if TIMEOUT_INFO_KEY in self._arrays and "truncated" not in markers:
            markers["truncated"] = TIMEOUT_INFO_KEY, self._read_steps(TIMEOUT_INFO_KEY) == 1
        return markers

    def _find_episodes(self) -> tuple[EpisodeIndex, list[str], str]:
        """Return the episodes, the warnings about their boundaries, and `Trajectories.boundary_key`."""
        index, markers = self._layout.index, self._read_markers()
        empty_mask, row_numbers = np.zeros(self._step_count, np.bool_), np.arange(1, self._step_count + 1)
        flagged_ends = np.logical_or.reduce([empty_mask, *(mask for _, mask in markers.values())])
        if index:
            if index.lengths.sum() != self._step_count:
                raise VisitorError(
                    f"the episodes have {index.lengths.sum():,} steps, but {self._reference_name} has "
                    f"{self._step_count:,} rows."
                )
            boundaries = Boundaries(np.isin(row_numbers, np.cumsum(index.lengths)))
        elif name := self._mapping.single.get("episode"):
            episode_ids = self._read_steps(name)
            flagged_ends = np.append(np.diff(episode_ids) != 0, True)
            if not self._layout.time_axis and np.count_nonzero(flagged_ends) > len(np.unique(episode_ids)):
                raise VisitorError(
                    "the episodes' rows are interleaved. Sort the arrays by episode, or save them as a table."
                )
            sequence_length = self._layout.time_axis[1] if self._layout.time_axis else self._step_count
            boundaries = Boundaries(flagged_ends | (row_numbers % sequence_length == 0), [name])
        else:
            time_axis, sequence_length = self._layout.time_axis or (None, self._step_count)
            sequence_ends = row_numbers % sequence_length == 0
            # A parallel environment is not reset where its recording stops.
            if time_axis == 1:
                markers["sequence"] = "the end of axis 1", sequence_ends
            # With a final observation for each episode, the row count confirms the flags.
            has_final_states = any(len(rows) != self._step_count for rows in self._states.values())
            options = (
                self._options.model_copy(update={"step_limit": 0}) if has_final_states else self._options
            )
            states, next_states = [*self._states.values()], [*self._next_states.values()]
            boundaries = infer_boundaries(markers, sequence_ends, states, next_states, options)
            if time_axis == 0:
                boundaries.sources.append("the end of axis 0")
            if time_axis == 1 and (inner_end_count := np.count_nonzero(boundaries.ends & ~sequence_ends)):
                boundaries.warnings.append(
                    f"{format_count(int(inner_end_count), 'episode')} ended before the end of axis 1. "
                    "If padding follows them, it was read as further episodes."
                )
        lengths = compute_episode_lengths(boundaries.ends)
        last_rows = np.cumsum(lengths) - 1
        terminated, truncated, done = (
            markers.get(role, ("", empty_mask))[1][last_rows] for role in END_ROLES
        )
        terminated = terminated if "terminated" in markers else done & ~truncated
        end_flags = terminated, truncated | (~terminated & any(role in markers for role in END_ROLES))
        episodes = (index or EpisodeIndex(boundaries.description, lengths))._replace(end_flags=end_flags)
        return episodes, boundaries.warnings, hash_changed_boundaries(boundaries.ends, flagged_ends)

    def _split_final_states(self, lengths: Array) -> tuple[Streams, Streams | None]:
        """Return the per-step observations, and each episode's final observation if the file has it."""
        ends, row_counts = np.cumsum(lengths), {len(rows) for rows in self._states.values()}
        if row_counts not in ({ends[-1]}, {ends[-1] + len(ends)}):
            raise VisitorError(
                f"the file has {' and '.join(f'{count:,}' for count in row_counts)} observations for "
                f"{ends[-1]:,} steps in {len(ends):,} episodes. Expected one per step, and optionally one "
                "more per episode."
            )
        is_final = np.zeros(max(row_counts), np.bool_)
        if len(is_final) == ends[-1]:
            is_final[ends - 1] = True
            final_states = {key: rows.select_rows(is_final) for key, rows in self._next_states.items()}
            return self._states, final_states or None
        is_final[ends + np.arange(len(ends))] = True
        return (
            {key: rows.select_rows(~is_final) for key, rows in self._states.items()},
            {key: rows.select_rows(is_final) for key, rows in self._states.items()},
        )

    def _find_info_arrays(self) -> dict[str, str]:
        """Return the column key of each unused array that has one number per step."""
        keys = {}
        for name, rows in self._arrays.items():
            is_extra = name in self._mapping.unmapped or (
                name.startswith("info") and name != TIMEOUT_INFO_KEY
            )
            is_scalar = len(rows) == rows.size == self._step_count and rows.dtype.kind in "biuf"
            if is_extra and is_scalar and name not in self._used_names:
                key = name.removeprefix("infos/").removeprefix("info/").replace("/", ".")
                keys[name] = key if key in (VALUE, ENTROPY) else INFO_PREFIX + key
        return keys
