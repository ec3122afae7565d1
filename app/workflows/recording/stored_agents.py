"""Recording of stored agents and checkpoints, in worker processes or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from rlvisitor.analysis.agents.checkpoint import Checkpoint
from rlvisitor.analysis.agents.loaders import can_create_env
from rlvisitor.analysis.core.attachment import NO_SIMULATOR_REASON
from rlvisitor.analysis.core.conditions import normalise_env_args
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import (
    ReplayConflictError,
    ReplayWarning,
    VisitorError,
    wrap_load_errors,
)
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.app.runtime.dask_client import Cluster, connect_to_cluster
from rlvisitor.app.runtime.process_pool import open_worker_pool
from rlvisitor.app.workflows.recording.agent_rollback import roll_back_agents_on_failure
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, add_checkpoints, collect_checkpoints
from rlvisitor.app.workflows.recording.custom_objects import save_custom_objects
from rlvisitor.app.workflows.recording.env_arguments import (
    validate_env_args,
)
from rlvisitor.app.workflows.recording.episode_recording import (
    record_seed,
    report_deleted_agents,
)
from rlvisitor.app.workflows.recording.episode_tasks import (
    AgentRecording,
    ClusterTaskSettings,
    EpisodeTask,
    interleave_tasks,
    prepare_tasks,
)
from rlvisitor.app.workflows.recording.log_import import import_named_logs
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.cache.store import Store

DASK_TASK_PATH = "rlvisitor.app.workflows.recording.dask_worker:record_episode_file"


_ResultGetter = Callable[[], EpisodeInfo]
"""Returns a recorded episode, or raises its error."""


def record_agents(
    store: Store,
    sources: Sequence[str | Path],
    options: RecordOptions,
    load_options: LoadOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> list[str]:
    """Record stored agents or checkpoints, and return the agents' ids.

    Nothing is stored unless every checkpoint loads. Episodes that the workspace already has are skipped.

    Args:
        sources: Either the ids of stored agents, or paths to search for checkpoints.
    """
    stored_specs = {agent.id: agent.spec for agent in store.load_catalog().agents}
    if all(source in stored_specs for source in sources):
        agent_ids = [str(source) for source in sources]
        validate_no_overrides(load_options, [stored_specs[agent_id] for agent_id in agent_ids])
        import_named_logs(store, agent_ids, load_options.logs)
        recordings = [
            AgentRecording(
                agent_id, options, normalise_env_args(spec, spec.env.arguments | load_options.env_args)
            )
            for agent_id in agent_ids
            for spec in [stored_specs[agent_id]]
        ]
        run_recordings(store, recordings, options, load_options.custom_objects, progress, trust)
        return agent_ids
    progress("Reading checkpoints", 0.0)
    checkpoints = collect_checkpoints(sources, load_options)
    return record_checkpoints(store, checkpoints, options, load_options, progress, trust)


def record_checkpoints(
    store: Store,
    checkpoints: list[Checkpoint],
    options: RecordOptions,
    load_options: LoadOptions,
    progress: Progress,
    trust: bool,
    on_converted: Callable[[], None] = lambda: None,
) -> list[str]:
    """Store `checkpoints` as `add_checkpoints` does, record them, and return the agent id of each."""
    with (
        open_cluster(options.scheduler, progress) as cluster,
        roll_back_agents_on_failure(store) as added_ids,
        report_deleted_agents(store, added_ids),
        open_worker_pool(options.workers, len(checkpoints) * (1 if cluster else options.episodes)) as pool,
    ):
        added_agents = add_checkpoints(
            store, checkpoints, load_options.name, pool, progress, trust, on_converted
        )
        added_ids += [agent_id for agent_id, _ in added_agents]
        save_all_custom_objects(store, added_ids, load_options.custom_objects, pool, trust)
        recordings = [AgentRecording(agent_id, options, env_args) for agent_id, env_args in added_agents]
        _record_stored_agents(store, recordings, cluster or pool, progress, trust)
    return added_ids


def run_recordings(
    store: Store,
    recordings: Sequence[AgentRecording],
    options: RecordOptions,
    custom_objects: dict[str, str],
    progress: Progress,
    trust: bool,
) -> None:
    """Run `recordings` of stored agents, on the `workers` or the `scheduler` of `options`."""
    agent_ids = [recording.agent_id for recording in recordings]
    for agent_id in agent_ids:
        if store.claim_agent(agent_id) and (spec := store.read_agent_spec(agent_id)).attachment:
            raise VisitorError(f"{spec.title} cannot be recorded. {NO_SIMULATOR_REASON}")
    with (
        report_deleted_agents(store, agent_ids),
        open_cluster(options.scheduler, progress) as cluster,
        open_worker_pool(options.workers, len(agent_ids) * options.episodes) as pool,
    ):
        # With a cluster, this machine may lack the simulator. Each task also validates the spaces.
        for agent_id, _, env_args, _ in recordings:
            if env_args is not None and not cluster and can_create_env(store.read_agent_spec(agent_id)):
                pool.submit(validate_env_args, store, agent_id, env_args, trust).result()
        save_all_custom_objects(store, agent_ids, custom_objects, pool, trust)
        _record_stored_agents(store, recordings, cluster or pool, progress, trust)


def validate_no_overrides(load_options: LoadOptions, specs: Sequence[AgentSpec]) -> None:
    """Raise `VisitorError` if `load_options` would change one of the stored agents `specs`."""
    if any(_has_overrides(load_options, spec) for spec in specs):
        raise VisitorError(
            "A stored agent keeps its name and pipeline. To change them, record its checkpoint file."
        )


def _has_overrides(load_options: LoadOptions, spec: AgentSpec) -> bool:
    """Return whether `load_options` sets anything except `custom_objects`, `env_args`, `logs` and its env."""
    has_other_env = load_options.env not in (None, "", spec.env.id, spec.env.reference)
    other_options = load_options.model_copy(
        update={"env": None, "custom_objects": {}, "env_args": {}, "logs": ()}
    )
    return has_other_env or other_options != LoadOptions()


def save_all_custom_objects(
    store: Store, agent_ids: Sequence[str], custom_objects: dict[str, str], pool: Executor, trust: bool
) -> None:
    if custom_objects:
        for agent_id in agent_ids:
            pool.submit(save_custom_objects, store, agent_id, custom_objects, trust).result()


def open_cluster(scheduler: str | None, progress: Progress) -> AbstractContextManager[Cluster | None]:
    """Connect to `scheduler`, or yield None if there is none."""
    return connect_to_cluster(scheduler, progress) if scheduler else nullcontext()


def _record_stored_agents(
    store: Store,
    recordings: Sequence[AgentRecording],
    executor: Executor | Cluster,
    progress: Progress,
    trust: bool,
) -> None:
    store.create()
    tasks = prepare_tasks(store, recordings)
    results = (
        _submit_to_cluster(store, tasks, executor, trust)
        if isinstance(executor, Cluster)
        else _submit_to_pool(store, tasks, executor, trust)
    )
    _collect_episodes(results, len(tasks), progress)
    store.load_catalog()
    for recording in recordings:
        store.episode_index.save(recording.agent_id)


def _collect_episodes(results: Iterable[_ResultGetter], task_count: int, progress: Progress) -> None:
    """Wait for `results`. A replay that conflicts with its stored episode is discarded with a warning."""
    step_count, conflicts = 0, []
    progress("Recording", 0.0)
    for done_count, get_result in enumerate(results, start=1):
        try:
            step_count += get_result().length
        except ReplayConflictError as conflict:
            conflicts.append(str(conflict))
        progress(
            f"Recorded {done_count:,} of {task_count:,} episodes, {step_count:,} steps",
            done_count / task_count,
        )
    if conflicts:
        warnings.warn(
            f"Discarded {format_count(len(conflicts), 'replay')}, because stored steps never change. "
            f"{min(conflicts)} Record other seeds, or delete the episode first.",
            ReplayWarning,
            stacklevel=2,
        )


def _submit_to_pool(
    store: Store, tasks: Sequence[EpisodeTask], pool: Executor, trust: bool
) -> Iterator[_ResultGetter]:
    futures = [pool.submit(record_seed, store.root, *task, trust) for task in interleave_tasks(tasks)]
    return (future.result for future in as_completed(futures))


def _submit_to_cluster(
    store: Store, tasks: Sequence[EpisodeTask], cluster: Cluster, trust: bool
) -> Iterator[_ResultGetter]:
    def iter_calls() -> Iterator[tuple[object, ...]]:
        # One agent at a time, so that the cluster holds only the networks that are in use.
        for agent_id, agent_tasks in groupby(tasks, key=lambda task: task.agent_id):
            agent_future = scatter_agent(store, cluster, agent_id)
            for task in agent_tasks:
                settings = ClusterTaskSettings.from_task(task)
                yield (
                    agent_future,
                    agent_id,
                    task.seed,
                    settings.model_dump_json(),
                    task.recording_suffix,
                    trust,
                )

    for episode_id, data in cluster.map_unordered(DASK_TASK_PATH, iter_calls()):
        yield partial(store.add_episode_file, episode_id, data)


def scatter_agent(store: Store, cluster: Cluster, agent_id: str) -> object:
    """Send an agent to `cluster`, and return the future of its `SerialisedAgent`."""
    with wrap_load_errors(f"the agent {agent_id}"):
        spec_json = store.read_agent_spec(agent_id).model_dump_json()
        return cluster.scatter((spec_json, {**store.read_agent_files(agent_id)}))


def record_agent_in_process(
    store: Store,
    agent_id: str,
    options: RecordOptions,
    trust: bool,
    env_args: dict[str, Any] | None = None,
    perturbation: Perturbation | None = None,
) -> None:
    """Record a stored agent in this process, for episodes that take less time than starting a worker."""
    tasks = prepare_tasks(store, [AgentRecording(agent_id, options, env_args, perturbation)])
    results = (partial(record_seed, store.root, *task, trust) for task in tasks)
    with report_deleted_agents(store, [agent_id]):
        _collect_episodes(results, len(tasks), ignore_progress)
