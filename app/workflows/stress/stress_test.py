"""A stress test: the fit checks, the missing episodes seed by seed, and the report."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition, normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.runtime.process_pool import PersistentWorker, get_worker_count
from rlvisitor.app.workflows.recording.episode_recording import report_deleted_agents
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording, EpisodeTask, prepare_tasks
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import open_cluster
from rlvisitor.app.workflows.stress.execution import run_in_workers, run_on_cluster
from rlvisitor.app.workflows.stress.options import DEFAULT_BUDGET_SECONDS, StressOptions
from rlvisitor.app.workflows.stress.planning import plan_sweeps
from rlvisitor.app.workflows.stress.results import StressReport, build_report
from rlvisitor.cache.repositories.stress_tests import SweepRecord, SweepRepository
from rlvisitor.cache.store import Store


def run_stress_test(
    store: Store,
    agent_ids: Sequence[str],
    options: StressOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
) -> StressReport:
    """Play the episodes of `options` that the workspace lacks, and return the results.

    Raises:
        VisitorError: Before any episode, if an agent cannot be run or a named perturbation does not fit.
    """
    start_time = time.monotonic()
    catalog = store.load_catalog()
    agents = [catalog.get_agent(agent_id) for agent_id in dict.fromkeys(agent_ids)]
    if len({catalog.get_agent_environment(agent.id).key for agent in agents}) > 1:
        raise VisitorError(f"{agents[0].title} and {agents[1].title} belong to different environments.")
    progress("Checking the perturbations", 0.0)
    with report_deleted_agents(store, agent_ids), closing(PersistentWorker()) as worker:
        records = [record for agent in agents for record in plan_sweeps(store, agent, options, worker, trust)]
        runner = _SweepRunner(store, agents, records, options)
        deadline = None if options.episodes else start_time + DEFAULT_BUDGET_SECONDS
        runner.play_episodes(worker, deadline, progress, trust)
        catalog = store.load_catalog()
        return build_report([catalog.get_agent(agent.id) for agent in agents], runner.records)


class _SweepRunner:
    """The player of the missing episodes of `records`, to which it adds the simulator's failures."""

    def __init__(
        self,
        store: Store,
        agents: Sequence[AgentEntry],
        records: Sequence[SweepRecord],
        options: StressOptions,
    ) -> None:
        self._store, self._options = store, options
        self._specs = {agent.id: agent.spec for agent in agents}
        self._repository = SweepRepository(store)
        self._failed_conditions: set[tuple[str, Condition]] = set()
        self.records = [*records]

    def play_episodes(
        self, first_worker: PersistentWorker, deadline: float | None, progress: Progress, trust: bool
    ) -> None:
        """Play every strength on one seed before the next, and start no seed after `deadline`."""
        store, options = self._store, self._options
        tasks = prepare_tasks(store, [*self._iter_recordings()][::-1])
        tasks.sort(key=lambda task: (task.seed, task.agent_id))
        with open_cluster(options.scheduler if tasks else None, progress) as cluster:
            for record in self.records:
                self._repository.save_record(record)
            if not tasks:
                return
            for agent_id in self._specs:
                store.claim_agent(agent_id)
            pending_tasks = self._iter_pending_tasks(tasks, deadline)
            if cluster:
                results = run_on_cluster(store, pending_tasks, cluster, trust, options.timeout)
            else:
                worker_count = get_worker_count(options.workers, len(tasks))
                workers = [first_worker, *(PersistentWorker() for _ in range(worker_count - 1))]
                results = run_in_workers(store, pending_tasks, workers, trust, options.timeout)
            with closing(results):
                for done_count, (task, error) in enumerate(results, start=1):
                    if error:
                        self._save_error(task, error)
                    fraction = done_count / len(tasks)
                    if deadline is not None:
                        fraction = max(fraction, 1 - (deadline - time.monotonic()) / DEFAULT_BUDGET_SECONDS)
                    progress(f"Played {done_count:,} of {len(tasks):,} episodes", min(fraction, 1.0))
        store.load_catalog()
        for agent_id in self._specs:
            store.episode_index.save(agent_id)

    def _iter_recordings(self) -> Iterator[AgentRecording]:
        for record in self.records:
            spec = self._specs[record.agent]
            for condition in () if record.fit_error else record.sweep.list_conditions(record.base_condition):
                # Frames are deferred where a replay can render them, and are otherwise too costly.
                frames = not RecordOptions().needs_rendering(spec, condition.perturbation)
                yield AgentRecording(
                    record.agent,
                    RecordOptions(episodes=record.episodes, greedy=record.greedy, frames=frames),
                    normalise_env_args(spec, condition.env_args),
                    condition.perturbation,
                )

    def _iter_pending_tasks(
        self, tasks: Sequence[EpisodeTask], deadline: float | None
    ) -> Iterator[EpisodeTask]:
        seed = tasks[0].seed
        for task in tasks:
            if task.seed != seed and deadline is not None and time.monotonic() > deadline:
                return
            seed = task.seed
            if (task.agent_id, self._get_condition(task)) not in self._failed_conditions:
                yield task

    def _get_condition(self, task: EpisodeTask) -> Condition:
        env_args = self._specs[task.agent_id].env.arguments if task.env_args is None else task.env_args
        return Condition(task.options.greedy, None, env_args, perturbation=task.perturbation)

    def _save_error(self, task: EpisodeTask, error: str) -> None:
        condition = self._get_condition(task)
        self._failed_conditions.add((task.agent_id, condition))
        for index, record in enumerate(self.records):
            if record.agent == task.agent_id and condition in record.sweep.list_conditions(
                record.base_condition
            ):
                self.records[index] = record.model_copy(
                    update={"errors": {condition.name: error} | record.errors}
                )
                self._repository.save_record(self.records[index])
