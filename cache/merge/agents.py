"""Merging of an agent with its policy files, notes and episodes."""

import shutil
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import (
    CorruptFileError,
    ReplayConflictError,
    ReplayMismatchError,
    VisitorError,
)
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.labels import merge_authors
from rlvisitor.cache.agent_directory import read_stored_agent
from rlvisitor.cache.episodes.reader import EpisodeFile
from rlvisitor.cache.io.checksums import encode_file, encode_record
from rlvisitor.cache.io.corruption import read_record, read_verified_bytes
from rlvisitor.cache.io.ids import get_seed_pattern, make_episode_id
from rlvisitor.cache.merge.context import MergeContext
from rlvisitor.cache.step_caps import copy_with_inferred_step_cap, prepare_merged_step_caps


def merge_agent(context: MergeContext, directory: Path) -> None:
    record_path = context.validate_source_path(directory / "agent.json")
    stored_agent = read_stored_agent(record_path)
    if not (target_path := context.get_target_path(directory)).exists():
        with context.target.staging.write_once(target_path) as temp_path:
            (temp_path / "episodes").mkdir(parents=True)
            (temp_path / record_path.name).write_bytes(encode_record(stored_agent))
        context.result.added["agent"] += 1
    context.merge_each([directory / "files"], partial(_merge_policy_files, context))
    context.merge_each([*directory.glob("notes.json")], partial(_merge_notes, context))
    seed_labels = {path.stem.partition("-")[0] for path in target_path.glob("episodes/s*.zip")}
    episode_paths = context.list_paths(directory / "episodes", "*.zip")
    target_agent = context.target_agents.get(directory.name)
    inferred_caps = prepare_merged_step_caps(
        context.target,
        target_agent.episodes if target_agent else (),
        _read_seeded_infos(context, episode_paths),
    )
    context.merge_each(
        episode_paths, lambda path: _merge_episode_file(context, path, seed_labels, inferred_caps)
    )


def _read_seeded_infos(context: MergeContext, paths: list[Path]) -> list[EpisodeInfo]:
    """Read the headers of the episodes that were recorded from a seed. Merging reports invalid files."""
    infos: list[EpisodeInfo] = []
    for path in paths:
        if path.name.startswith("s"):
            with (
                suppress(VisitorError, OSError),
                closing(EpisodeFile(context.validate_source_path(path))) as file,
            ):
                infos += () if file.is_bundle else file.infos
    return infos


def _merge_policy_files(context: MergeContext, directory: Path) -> None:
    """Copy all policy files or none: without its normaliser, a policy would load but act wrongly."""
    if any((target_path := context.get_target_path(directory)).glob("*")):
        return
    if files := {
        path.name: read_verified_bytes(context.validate_source_path(path)) for path in directory.glob("[!.]*")
    }:
        with context.target.staging.write_once(target_path) as temp_path:
            temp_path.mkdir()
            for name, data in files.items():
                (temp_path / name).write_bytes(encode_file(name, data))


def _merge_notes(context: MergeContext, path: Path) -> None:
    source_notes, target_path = read_record(path, AgentNotes), context.get_target_path(path)
    target_notes = read_record(target_path, AgentNotes) if target_path.exists() else AgentNotes()
    merged_notes = AgentNotes(
        authors=merge_authors(target_notes.authors, *source_notes.authors),
        description=_join_descriptions(target_notes.description, source_notes.description),
        tags=(*dict.fromkeys(target_notes.tags + source_notes.tags),),
    )
    if merged_notes != target_notes:
        context.target.set_notes(path.parent.name, merged_notes)
        context.result.added["note"] += 1


def _merge_episode_file(
    context: MergeContext, path: Path, seed_labels: set[str], inferred_caps: dict[str, int | None]
) -> None:
    """Merge one episode or bundle.

    Args:
        seed_labels: `sN` for each seed that the target has.
        inferred_caps: By episode id, the step cap to store in the copy of an episode that lacks one.
    """
    target_path, agent_id = context.get_target_path(path), path.parents[1].name
    with closing(EpisodeFile(path)) as file:
        episode_id = make_episode_id(agent_id, path.stem)
        if not all(
            info.agent == agent_id and episode_id in (info.id, info.id.rpartition("-")[0])
            for info in file.infos
        ):
            raise CorruptFileError(f"{path} holds episodes whose ids do not match its file name.")
        deletion_markers = [
            target_path.with_name(marker.name)
            for marker in path.parent.glob(f"{path.stem}-*.deleted")
            if make_episode_id(agent_id, marker.stem) in file.index_by_id
        ]
        if retained_count := sum(target_path.exists() and not marker.exists() for marker in deletion_markers):
            context.result.differences.append(
                f"{format_count(retained_count, 'episode')} of {target_path} deleted in the "
                "source workspace, and kept in this one."
            )
        if _has_same_content(file, target_path):
            return
        context.target_ids |= dict.fromkeys(file.index_by_id if target_path.exists() else ())
        file.verify_checksums()
    # Write the markers first, so that a deleted episode is never visible.
    for marker in () if target_path.exists() else deletion_markers:
        context.target.staging.write_text(marker, "")
    seed = file.infos[0].seed
    pattern = get_seed_pattern(seed) if seed is not None and f"s{seed}" in seed_labels else None
    with context.target.staging.reserve_path(target_path) as temp_path:
        if episode_id in inferred_caps and not file.is_bundle:
            copy_with_inferred_step_cap(path, temp_path, inferred_caps[episode_id])
        else:
            shutil.copyfile(path, temp_path)
        try:
            stored_path, outcome = context.target.publish_episode(temp_path, episode_id, pattern)
        except ReplayMismatchError:
            context.result.differences.append(
                f"Both workspaces have {target_path}, with different steps. This workspace's is kept."
            )
            return
        except ReplayConflictError as conflict:
            context.result.differences.append(str(conflict))
            context.target_ids.pop(episode_id, None)
            return
    context.target_ids |= {source_id: source_id for source_id in file.index_by_id}
    context.target_ids[episode_id] = make_episode_id(agent_id, stored_path.stem)
    if outcome != "unchanged":
        context.result.added["episode"] += len(file.infos) - len(deletion_markers)


def _has_same_content(file: EpisodeFile, path: Path) -> bool:
    with suppress(FileNotFoundError, CorruptFileError), closing(EpisodeFile(path)) as other:
        return other.has_same_content(file)
    return False


def _join_descriptions(target: str, source: str) -> str:
    return target if source in target else source if target in source else f"{target}\n\n{source}"
