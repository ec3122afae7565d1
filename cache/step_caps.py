"""Storage of the step caps that are inferred for episodes of formats 1 and 2.

The inference depends on the agent's other episodes. So before those are extended, deleted or merged, a cap
that would change is written into its episode's header.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from rlvisitor.analysis.core.conditions import is_larger_step_cap, is_step_cap_missing, list_step_caps
from rlvisitor.analysis.core.episode import NO_STEP_CAP, EpisodeInfo
from rlvisitor.analysis.core.errors import CorruptFileError
from rlvisitor.cache.agent_directory import find_episode_path
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.store import Store


def pin_inferred_step_caps(
    store: Store,
    episodes: Sequence[EpisodeInfo],
    replayed_ids: Collection[str] = (),
    deleted_ids: Collection[str] = (),
) -> set[str]:
    """Store the inferred step caps that a change to some of an agent's episodes depends on or would alter.

    Args:
        episodes: All episodes of the agent.
        replayed_ids: The episodes that are about to be replayed with a larger cap. The publisher compares
            it with the cap in the stored header.
        deleted_ids: The episodes that are about to be deleted.

    Returns:
        The ids of the episodes whose headers were rewritten.
    """
    unchanged_episodes = [
        info for info in episodes if not (info.id in replayed_ids or info.id in deleted_ids)
    ]
    later_caps = dict(
        zip((info.id for info in unchanged_episodes), list_step_caps(unchanged_episodes), strict=True)
    )
    pinned_ids: set[str] = set()
    for info, step_cap in zip(episodes, list_step_caps(episodes), strict=True):
        # A capped episode's length is its cap, whatever the other episodes are.
        is_inferred = is_step_cap_missing(info) and not info.capped
        if is_inferred and info.id not in deleted_ids and step_cap != later_caps.get(info.id):
            path = find_episode_path(store.root, info.id)
            with suppress(CorruptFileError), store.staging.reserve_path(path) as temp_path:
                copy_with_inferred_step_cap(path, temp_path, step_cap)
                store.publish_episode(temp_path, info.id)
                pinned_ids.add(info.id)
    return pinned_ids


def prepare_merged_step_caps(
    target: Store, target_episodes: Sequence[EpisodeInfo], source_episodes: Sequence[EpisodeInfo]
) -> dict[str, int | None]:
    """Pin the target's inferred step caps that merging one agent's episodes affects.

    Returns:
        By episode id, the inferred cap to store in the copy of a source episode.
    """
    source_caps, target_caps = list_step_caps(source_episodes), list_step_caps(target_episodes)
    if not any(source_caps) and not any(target_caps):
        return {}
    # The recordings of a live policy have random id suffixes, so episodes are matched by seed.
    targets: dict[tuple[int | None, bool | None], list[tuple[EpisodeInfo, int | None]]] = defaultdict(list)
    for info, step_cap in zip(target_episodes, target_caps, strict=True):
        if is_step_cap_missing(info):
            targets[info.seed, info.greedy].append((info, step_cap))
    pairs = [
        (source_info, source_cap, target_info, target_cap)
        for source_info, source_cap in zip(source_episodes, source_caps, strict=True)
        for target_info, target_cap in targets.get((source_info.seed, source_info.greedy), ())
        if source_info.has_own_environment
    ]
    replayed_ids = {
        target_info.id
        for source_info, source_cap, target_info, target_cap in pairs
        if is_larger_step_cap(source_cap, target_cap, source_info.step_limit)
        # Two copies of one old episode may have different inferred caps, and neither is evidence.
        and (not is_step_cap_missing(source_info) or source_info.length > target_info.length)
    }
    pinned_ids = pin_inferred_step_caps(target, target_episodes, replayed_ids)
    # An unpinned episode of the target would adopt the source's inferred cap.
    retained_ids = {
        source_info.id
        for source_info, _, target_info, _ in pairs
        if source_info.length == target_info.length and target_info.id not in pinned_ids
    }
    return {
        info.id: step_cap
        for info, step_cap in zip(source_episodes, source_caps, strict=True)
        if is_step_cap_missing(info) and info.id not in retained_ids
    }


def copy_with_inferred_step_cap(source_path: Path, target_path: Path, step_cap: int | None) -> None:
    """Copy a single-episode file, and store `step_cap` in the copy's header."""
    with closing(EpisodeFile(source_path)) as file:
        file.copy_with_fields(target_path, step_cap=step_cap or NO_STEP_CAP, is_step_cap_inferred=True)
