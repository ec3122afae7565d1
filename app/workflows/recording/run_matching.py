"""Matching of the runs that are being recorded with stored runs, and keys for the new ones."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rlvisitor.analysis.agents.run_directory import SUBDIRECTORY_NAMES
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.run_identity import RunIdentity, is_copy_of_run
from rlvisitor.analysis.core.run_paths import choose_path_names, is_path_source, shorten_paths, split_path
from rlvisitor.analysis.core.specs import AgentSpec


class MatchedRun(NamedTuple):
    key: str
    """The `AgentSpec.run` of its new checkpoints."""
    stored_specs: list[AgentSpec]


_StoredRuns = Mapping[RunIdentity, list[AgentSpec]]


def match_runs(
    specs: Sequence[AgentSpec], agents: Sequence[AgentEntry], run_name: str | None
) -> dict[str, MatchedRun]:
    """Return the run of each `AgentSpec.source` in `specs`.

    Args:
        specs: Checkpoints of one environment id.
        agents: The stored agents of that environment id.
        run_name: The user's name for the runs, if any.
    """
    specs_by_source: dict[str, list[AgentSpec]] = defaultdict(list)
    for spec in specs:
        specs_by_source[spec.source].append(spec)
    stored_runs: dict[RunIdentity, list[AgentSpec]] = defaultdict(list)
    for agent in agents:
        if agent.run_identity:
            stored_runs[agent.run_identity].append(agent.stored_spec)
    runs = {}
    for source, source_specs in specs_by_source.items():
        if matches := _find_stored_runs(source_specs, stored_runs, run_name, specs_by_source.keys()):
            runs[source] = MatchedRun(matches[0].key, [spec for run in matches for spec in stored_runs[run]])
    new_specs = {source: items[0] for source, items in specs_by_source.items() if source not in runs}
    used_names = {name for run in stored_runs for name in (run.key, run.name)}
    used_names |= {agent.stored_spec.run for agent in agents}
    for source, name in _name_new_runs(new_specs, stored_runs, run_name).items():
        runs[source] = MatchedRun(make_unique_name(name, used_names), [])
        used_names.add(runs[source].key)
    return runs


def _find_stored_runs(
    specs: Sequence[AgentSpec], stored_runs: _StoredRuns, run_name: str | None, sources: Collection[str]
) -> list[RunIdentity]:
    """Return the stored runs that `specs` belong to, the largest first.

    Workspace formats 1 and 2 may have stored one run as several: its `checkpoints/`, best and final zip.

    Args:
        sources: All paths that are being recorded. A run that is still at one of them was not moved.
    """
    source = specs[0].source
    is_path = is_path_source(source)

    def has_matching_name(run: RunIdentity) -> bool:
        if run_name:
            return run_name in (run.name, run.key) or run.key.startswith(f"{run_name} ")
        return run.is_named_by_path and stored_runs[run][0].algorithm == specs[0].algorithm

    def has_nested_path(run: RunIdentity) -> bool:
        # A lone zip may be the final one of a series with a prefix: run/final and run/checkpoints/ppo.
        is_final = len(stored_runs[run]) == 1 < len(specs)
        path = "/".join(split_path(run.path)[:-1]) if is_final else ""
        return is_path and (_is_nested(source, run.path) or _is_nested(source, path))

    def is_same_run(run: RunIdentity) -> bool:
        if source == run.path or any(spec.source == source for spec in stored_runs[run]):
            return True
        may_have_moved = run_name or (is_path and split_path(source)[-1] in split_path(run.path)[-2:])
        is_candidate = bool(may_have_moved) or has_nested_path(run)
        return is_candidate and run.path not in sources and is_copy_of_run(specs, stored_runs[run])

    matches = [run for run in stored_runs if has_matching_name(run) and is_same_run(run)]
    nested_runs = [run for run in matches if has_nested_path(run)]
    return sorted(nested_runs or matches[:1], key=lambda run: -len(stored_runs[run]))


def _is_nested(path: str, other_path: str) -> bool:
    """Return whether one path may be a part of the other's run, as run/final is of run/checkpoints."""
    parts, other_parts = (
        [part for part in split_path(text) if part not in SUBDIRECTORY_NAMES] for text in (path, other_path)
    )
    return bool(parts and other_parts) and (
        parts in (other_parts, other_parts[:-1]) or other_parts == parts[:-1]
    )


def _name_new_runs(
    new_specs: Mapping[str, AgentSpec], stored_runs: _StoredRuns, run_name: str | None
) -> dict[str, str]:
    """Return a name for each source of `new_specs`, which has its path if another run would share it."""
    if not run_name:
        algorithms = {
            run.path: specs[0].algorithm for run, specs in stored_runs.items() if run.is_named_by_path
        }
        algorithms |= {source: spec.algorithm for source, spec in new_specs.items() if is_path_source(source)}
        path_names = choose_path_names(algorithms)
        return {source: path_names.get(source, spec.run) for source, spec in new_specs.items()}
    stored_paths = [
        run.path for run in stored_runs if run.name == run_name or run.key.startswith(f"{run_name} ")
    ]
    paths = [*filter(is_path_source, dict.fromkeys([*new_specs, *stored_paths]))]
    suffixes = dict(zip(paths, shorten_paths(paths), strict=True)) if len(paths) > 1 else {}
    return {source: f"{run_name} {suffixes.get(source, '')}".strip() for source in new_specs}
