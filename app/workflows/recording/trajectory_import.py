"""Import of trajectory files into a workspace. It is all-or-nothing for a path, and idempotent."""

import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode_batch import EpisodeBatch
from rlvisitor.analysis.core.errors import wrap_load_errors
from rlvisitor.analysis.core.formatting import format_count, make_unique_name
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.spaces import ActionSpec
from rlvisitor.analysis.core.specs import IMPORTED_KIND, AgentSpec, EnvConfig
from rlvisitor.analysis.envs.names import CONTINUOUS_ACTION_NAMES, DISCRETE_ACTION_NAMES, ENV_ID_PATTERN
from rlvisitor.analysis.importers.array_files import HDF5_SUFFIXES
from rlvisitor.analysis.importers.base import MAX_BYTES, ImportOptions, Trajectories, check_limit
from rlvisitor.analysis.importers.column_mapping import format_names
from rlvisitor.analysis.importers.fingerprint import compute_fingerprint, hash_content
from rlvisitor.analysis.importers.gzip_files import strip_gzip_suffix
from rlvisitor.analysis.importers.minari_dataset import find_minari_data_directory
from rlvisitor.analysis.importers.registry import Importer, find_import_sources, validate_format_options
from rlvisitor.analysis.importers.summary import ImportNotice, split_warnings
from rlvisitor.app.workflows.embedding.fit import get_default_settings
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository
from rlvisitor.cache.store import Store


def import_trajectories(store: Store, path: Path, options: ImportOptions, progress: Progress) -> list[str]:
    """Import the file, dataset directory or directory of files at `path`.

    Returns:
        The ids of the agents with its episodes, whether they are new or were imported before.

    Warns:
        ImportNotice: Once if any agent was imported before, and once for each warning of an importer.

    Raises:
        VisitorError: If any source cannot be read. Nothing is stored in that case.
    """
    sources, existing_agents = find_import_sources(path), store.load_catalog().agents
    agents_by_fingerprint: dict[str, list[AgentEntry]] = {}
    for agent in existing_agents:
        agents_by_fingerprint.setdefault(agent.spec.fingerprint, []).append(agent)
    read_fingerprints: set[str] = set()
    run_fingerprints = {
        (agent.spec.env.id, agent.stored_spec.run): agent.spec.fingerprint for agent in existing_agents
    }
    reused_ids: list[str] = []
    notices: list[str] = []

    def iter_new_agents() -> Iterator[tuple[AgentSpec, dict[str, bytes], Iterator[EpisodeBatch]]]:
        for index, (source, importer) in enumerate(sources):
            progress(f"Reading {source.name}", index / len(sources))
            results, fingerprint = _read_source(source, importer, options)
            if fingerprint in read_fingerprints:
                continue
            read_fingerprints.add(fingerprint)
            notices.extend(
                f"{source.name}: {warning}"
                for trajectories in results
                for warning in split_warnings(trajectories.notes)[1]
            )
            siblings = agents_by_fingerprint.get(fingerprint, [])
            if len(siblings) >= len(results):
                reused_ids.extend(agent.id for agent in siblings)
                continue
            # An interruption or a deletion may have left a subset. `add_agents` skips the ids that exist.
            for trajectories in results:
                spec = _build_spec(source, trajectories, options, fingerprint, len(results) == 1, siblings)
                yield _assign_run(spec, run_fingerprints, siblings), {}, _iter_batches(source, trajectories)

    agent_ids = store.add_agents(iter_new_agents()) + reused_ids
    _save_precomputed_embeddings(store, agent_ids)
    if repeated_agents := [agent for agent in existing_agents if agent.id in agent_ids]:
        added_count = len(set(agent_ids)) - len(repeated_agents)
        notices.insert(0, _format_repeat_notice(repeated_agents, added_count, options.name))
    for notice in dict.fromkeys(notices):
        warnings.warn(notice, ImportNotice, stacklevel=4)
    return agent_ids


def _read_source(source: Path, importer: Importer, options: ImportOptions) -> tuple[list[Trajectories], str]:
    """Return the trajectories in `source` and their fingerprint. The content is hashed concurrently."""
    with wrap_load_errors(source), ThreadPoolExecutor(1) as executor:
        validate_format_options(importer, options)
        # An HDF5 file is streamed, and its reader limits the size of its arrays.
        is_streamed = source.suffix.lower() in HDF5_SUFFIXES or find_minari_data_directory(source)
        if source.is_file() and not is_streamed:
            check_limit(source.stat().st_size, MAX_BYTES, "bytes")
        content_hash = executor.submit(hash_content, source)
        results = list(importer(source, options))
    return results, compute_fingerprint(content_hash.result(), results, options.env)


def _iter_batches(source: Path, trajectories: Trajectories) -> Iterator[EpisodeBatch]:
    with wrap_load_errors(source):
        yield from trajectories.batches


def _save_precomputed_embeddings(store: Store, agent_ids: list[str]) -> None:
    """Save the imported coordinates as the embedding of each affected environment that has none."""
    repository = EmbeddingRepository(store)
    for environment in store.load_catalog().environments:
        settings = get_default_settings(environment)
        is_imported = any(agent.id in agent_ids for agent in environment.agents)
        if is_imported and settings.method == "columns" and not repository.list_specs(environment.key):
            repository.save(repository.create_spec(environment.key, settings, {}))


def _format_repeat_notice(
    repeated_agents: list[AgentEntry], added_count: int, requested_name: str | None
) -> str:
    runs = [*dict.fromkeys(agent.spec.run for agent in repeated_agents)]
    message = f"Already imported as {format_names(runs)}. "
    message += f"Added {format_count(added_count, 'other agent')}." if added_count else "Nothing was added."
    if requested_name and any(_strip_copy_number(run, requested_name) != requested_name for run in runs):
        message += f" To name it {requested_name!r}, delete it and import it again."
    return message


def _build_spec(
    source: Path,
    trajectories: Trajectories,
    options: ImportOptions,
    fingerprint: str,
    is_only_agent: bool,
    siblings: list[AgentEntry],
) -> AgentSpec:
    """Build an imported agent's spec.

    `siblings` are the stored agents with the same `fingerprint`. Their run and environment take priority
    over those derived from the file name.
    """
    data_directory = find_minari_data_directory(source)
    if data_directory and data_directory.name == "data":
        stem = data_directory.absolute().parent.name
    else:
        stem = strip_gzip_suffix(source).stem or source.absolute().name
    run = options.name or (trajectories.agent if is_only_agent else "") or stem
    if options.filter_key and not options.name:
        run += f" {options.filter_key}"
    if siblings:
        run, default_env_id = _strip_copy_number(siblings[0].stored_spec.run, run), siblings[0].spec.env.id
    elif env_id_match := ENV_ID_PATTERN.search(stem):
        default_env_id = env_id_match[0]
    else:
        # benchmark_0 and benchmark_1 most likely share an environment.
        default_env_id = re.sub(r"(?<=.)[\W_]+\d+$", "", stem)
    env_id = options.env or trajectories.env or default_env_id
    return AgentSpec(
        kind=IMPORTED_KIND,
        name=run if is_only_agent else trajectories.agent or run,
        run=run,
        fingerprint=fingerprint,
        env=EnvConfig(id=env_id),
        replayable=False,
        observation=trajectories.observation,
        action=_apply_action_names(trajectories.action, env_id),
        pipeline=(f"Imported from {source.name or stem}, as {trajectories.format}", *trajectories.notes),
        text_categories=trajectories.text_categories,
        coordinates=trajectories.coordinates,
    )


def _apply_action_names(spec: ActionSpec, env_id: str) -> ActionSpec:
    """Replace generated action names with the built-in ones for `env_id`, if their count is compatible."""
    names_by_kind = {"discrete": DISCRETE_ACTION_NAMES, "continuous": CONTINUOUS_ACTION_NAMES}
    names = names_by_kind.get(spec.kind, {}).get(env_id.rpartition("-v")[0], ())
    has_generated_names = spec.names[:1] in (("action 0",), ("action",))
    # The highest discrete actions may never have been taken.
    is_compatible = (
        len(names) >= len(spec.names) if spec.kind == "discrete" else len(names) == len(spec.names)
    )
    return spec.model_copy(update={"names": names}) if has_generated_names and is_compatible else spec


def _strip_copy_number(stored_run: str, requested_run: str) -> str:
    """Return the name from which `make_unique_name` made `stored_run`."""
    return stored_run if stored_run == requested_run else re.sub(r" \(\d+\)$", "", stored_run)


def _assign_run(
    spec: AgentSpec, run_fingerprints: dict[tuple[str, str], str], siblings: list[AgentEntry]
) -> AgentSpec:
    """Give `spec` the run of its `siblings`, or else a name that no run with another fingerprint has.

    Another file with the same name, or a changed file, thus becomes a new run. The choice is added to
    `run_fingerprints`, which is keyed by environment id and run.
    """
    used_runs = {
        run
        for (env_id, run), fingerprint in run_fingerprints.items()
        if env_id == spec.env.id and fingerprint != spec.fingerprint
    }
    sibling_runs = (agent.stored_spec.run for agent in siblings if agent.spec.env.id == spec.env.id)
    run = next(sibling_runs, None) or make_unique_name(spec.run, used_runs)
    run_fingerprints[spec.env.id, run] = spec.fingerprint
    return spec.model_copy(update={"run": run, "name": run if spec.name == spec.run else spec.name})
