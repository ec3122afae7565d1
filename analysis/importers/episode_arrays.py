"""Array layouts with explicit episodes: one group per episode (robomimic, Isaac Lab), and d3rlpy."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.row_stream import RowStream
from rlvisitor.analysis.importers.array_files import MASK_PREFIX, ArrayFile
from rlvisitor.analysis.importers.base import MAX_EPISODES, MAX_STEPS, ImportOptions, check_limit
from rlvisitor.analysis.importers.column_mapping import format_names
from rlvisitor.analysis.importers.flat_arrays import EpisodeIndex, FlatArrays, Streams, infer_array_mapping
from rlvisitor.analysis.importers.space_inference import compute_episode_lengths

_GROUP_MEMBER_PATTERN = re.compile(
    r"((?:data/)?(?:demo|episode|ep|traj|trajectory|rollout)[_-]?(\d{1,18}))/(.+)"
)
MAX_MASK_COLUMNS = 64
# KEY_EPISODE, or KEY_EPISODE_PART for a tuple observation.
_D3RLPY_ARRAY_PATTERN = re.compile(r"([a-z_]+)_(\d{1,18})(?:_(\d+))?")


def match_episode_groups(content: ArrayFile, options: ImportOptions) -> FlatArrays | None:
    """Match one group of arrays per episode, such as robomimic's data/demo_N."""
    matches = sorted(
        filter(None, map(_GROUP_MEMBER_PATTERN.fullmatch, content.arrays)), key=lambda match: int(match[2])
    )
    if not matches:
        return None
    groups: dict[str, Streams] = {}
    for match in matches:
        groups.setdefault(match[1], {})[match[3]] = content.arrays[match[0]]
    groups, warnings = _select_groups(groups, content, options.filter_key)
    arrays, lengths, ignored_names = _concatenate_episodes(groups, options)
    warnings += [
        f"{name} was ignored: it is missing, or has another shape, in "
        f"{format_names(_find_mismatches(groups, name))}."
        for name in ignored_names
        if name.partition("/")[0] in ("obs", "next_obs", "dones")
    ]
    episode_names = [group.removeprefix("data/") for group in groups]
    mask_keys = [*content.masks][:MAX_MASK_COLUMNS]
    for key in mask_keys:
        is_member = [name in content.masks[key] for name in episode_names]
        arrays[f"mask_{key}"] = RowStream.from_array(np.repeat(is_member, lengths))
    if not options.state and any(name.partition("/")[0] == "obs" for name in arrays):
        # These are the simulator's states, which the policy did not observe.
        simulator_states = [name for name in arrays if re.fullmatch(r"(env_)?states(/.+)?", name)]
        arrays = {name: rows for name, rows in arrays.items() if name not in simulator_states}
        ignored_names += simulator_states
    ignored_names += [name for name in content.arrays if not _GROUP_MEMBER_PATTERN.fullmatch(name)]
    ignored_names += [
        member[3] if (member := _GROUP_MEMBER_PATTERN.fullmatch(name)) else name
        for name in content.other_names
        if name not in [MASK_PREFIX + key for key in mask_keys]
    ]
    attributes = [content.attributes.get(group, {}) for group in groups]
    successes = [group_attributes.get("success") for group_attributes in attributes]
    flags = np.array(
        [flag if isinstance(flag, np.bool_ | Real) else np.nan for flag in successes], np.float64
    )
    if "success" not in arrays and not np.isnan(flags).all():
        arrays["success"] = RowStream.from_array(np.repeat(flags, lengths))
    seeds = [group_attributes.get("seed") for group_attributes in attributes]
    index = EpisodeIndex(
        f"one for each group like {matches[0][1]}",
        np.array(lengths),
        names=episode_names,
        seeds=[int(seed) if isinstance(seed, Integral) else None for seed in seeds],
    )
    env_id = ""
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        env_id = str(json.loads(content.attributes["data"]["env_args"])["env_name"])
    is_robomimic = matches[0][1].startswith("data/demo")
    return FlatArrays(
        "a robomimic dataset" if is_robomimic else "groups of arrays",
        arrays,
        [*dict.fromkeys(ignored_names)],
        index,
        env=env_id,
        warnings=warnings,
        has_cameras=True,
    )


def _select_groups(
    groups: dict[str, Streams], content: ArrayFile, filter_key: str | None
) -> tuple[dict[str, Streams], list[str]]:
    """Return the groups of `filter_key` that have steps, and a warning for those without."""
    if filter_key:
        names = content.masks[filter_key]
        if unknown_names := names - {group.removeprefix("data/") for group in groups}:
            raise VisitorError(
                f"the filter key {filter_key} lists {format_names(sorted(unknown_names))}, "
                "which the file lacks."
            )
        groups = {group: arrays for group, arrays in groups.items() if group.removeprefix("data/") in names}
    # Isaac Lab writes a group with only the initial state if it is reset twice in a row.
    empty_groups = [
        group for group, arrays in groups.items() if all(name.startswith("initial_state") for name in arrays)
    ]
    if len(empty_groups) == len(groups):
        raise VisitorError("no episode has any steps.")
    warnings = [f"Skipped for having no steps: {format_names(empty_groups)}."] if empty_groups else []
    skipped_groups = set(empty_groups)
    return {group: arrays for group, arrays in groups.items() if group not in skipped_groups}, warnings


def match_d3rlpy_2(content: ArrayFile, options: ImportOptions) -> FlatArrays | None:
    """Match d3rlpy 2: `columns`, `num_episodes`, and an array KEY_N per column and episode."""
    if "num_episodes" not in content.scalars or "columns" not in content.unreadable_names:
        return None
    groups: dict[int, Streams] = {}
    for match in filter(None, map(_D3RLPY_ARRAY_PATTERN.fullmatch, content.arrays)):
        name = f"{match[1]}/{match[3]}" if match[3] else match[1]
        groups.setdefault(int(match[2]), {})[name] = content.arrays[match[0]]
    episode_indices = range(len(groups))
    if not groups or len(groups) != content.scalars["num_episodes"] or sorted(groups) != [*episode_indices]:
        raise VisitorError(
            f"the file is a d3rlpy 2 dataset with num_episodes={content.scalars['num_episodes']}, "
            f"but has arrays for {len(groups):,} episodes."
        )
    arrays, lengths, ignored_names = _concatenate_episodes(
        {f"episode {episode_index}": groups[episode_index] for episode_index in episode_indices}, options
    )
    terminated = np.array(
        [bool(content.scalars.get(f"terminated_{episode_index}")) for episode_index in episode_indices]
    )
    index = EpisodeIndex("one for each observations_N", np.array(lengths), (terminated, ~terminated))
    return FlatArrays("a d3rlpy 2 dataset", arrays, ignored_names, index)


def match_d3rlpy_1(content: ArrayFile, options: ImportOptions) -> FlatArrays | None:
    """Match d3rlpy 1: flat arrays, whose `episode_terminals` include the timeouts that `terminals` omits."""
    if "episode_terminals" not in content.arrays or options.episode or options.done:
        return None
    ends = content.arrays["episode_terminals"].read_all().ravel() != 0
    if "terminals" in content.arrays and content.arrays["terminals"].size == len(ends):
        ends |= content.arrays["terminals"].read_all().ravel() != 0
    index = EpisodeIndex("split by episode_terminals", compute_episode_lengths(ends))
    return FlatArrays("a d3rlpy 1 dataset", content.arrays, content.other_names, index, ["episode_terminals"])


def _concatenate_episodes(
    groups: Mapping[str, Streams], options: ImportOptions
) -> tuple[Streams, list[int], list[str]]:
    """Return the arrays that all `groups` share, each episode's step count, and the other arrays' names."""
    check_limit(len(groups), MAX_EPISODES, "episodes")
    examples = {name: rows for group in groups.values() for name, rows in group.items()}
    mapping = infer_array_mapping(examples, options)
    per_step_names = [*mapping.multiple["action"], *filter(None, [mapping.single.get("reward")])]
    arrays, ignored_names = {}, []
    for name in examples:
        if not (mismatches := _find_mismatches(groups, name)):
            arrays[name] = RowStream.concatenate([group[name] for group in groups.values()])
        elif name in per_step_names or (options.state and name in mapping.multiple["state"]):
            raise VisitorError(f"{name} is missing, or has another shape, in {format_names(mismatches)}.")
        else:
            ignored_names.append(name)
    state_names = [name for name in mapping.multiple["state"] if name in arrays]
    if not state_names and (names := mapping.multiple["state"]):
        mismatches = _find_mismatches(groups, names[0])
        raise VisitorError(f"{names[0]} is missing, or has another shape, in {format_names(mismatches)}.")
    reference = next(iter([*per_step_names, *state_names, *arrays]), None)
    if reference is None:
        raise VisitorError("the episodes have no array in common.")
    lengths = [len(group[reference]) for group in groups.values()]
    check_limit(sum(lengths), MAX_STEPS, "steps")
    for name in (*per_step_names, *state_names):
        _check_row_counts(groups, name, lengths, reference)
    return arrays, lengths, ignored_names


def _find_mismatches(groups: Mapping[str, Streams], name: str) -> list[str]:
    """Return the groups in which the array `name` is missing, or lacks its most common row shape."""
    shapes = {group_name: group[name].shape[1:] for group_name, group in groups.items() if name in group}
    [(common_shape, _)] = Counter(shapes.values()).most_common(1)
    return [group_name for group_name in groups if shapes.get(group_name) != common_shape]


def _check_row_counts(
    groups: Mapping[str, Streams], name: str, lengths: Sequence[int], reference: str
) -> None:
    """Raise `VisitorError` unless the array `name` has the same number of extra rows in each episode.

    Differences could cancel out in the total, and shift rows into the wrong episode.
    """
    extra_row_counts = np.array([len(group[name]) for group in groups.values()]) - lengths
    if (is_different := extra_row_counts != extra_row_counts[0]).any():
        group_name = [*groups][is_different.argmax()]
        raise VisitorError(
            f"in {group_name}, {name} has {len(groups[group_name][name]):,} rows and {reference} has "
            f"{lengths[is_different.argmax()]:,}, unlike in {next(iter(groups))}."
        )
