"""The recording of the episodes that checks lack, in one set of worker processes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby

from rlvisitor.analysis.checks.check_file import CheckFile
from rlvisitor.analysis.core.conditions import Condition, normalise_env_args
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.envs.perturbations.registry import PERTURBATIONS
from rlvisitor.app.runtime.process_pool import PersistentWorker
from rlvisitor.app.workflows.checks.options import CheckOptions
from rlvisitor.app.workflows.checks.planning import Target
from rlvisitor.app.workflows.checks.samples import Sample
from rlvisitor.app.workflows.recording.env_arguments import validate_env_args
from rlvisitor.app.workflows.recording.episode_recording import report_deleted_agents
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording, EpisodeTask, prepare_tasks
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import open_cluster
from rlvisitor.app.workflows.stress.execution import run_in_workers, run_on_cluster
from rlvisitor.app.workflows.stress.options import StressOptions
from rlvisitor.app.workflows.stress.planning import plan_sweeps
from rlvisitor.app.workflows.stress.wrapper_source import compute_source_digest, validate_source_digest
from rlvisitor.cache.repositories.stress_tests import SweepRecord, SweepRepository
from rlvisitor.cache.store import Store

# An agent id and a condition's name.
_SampleKey = tuple[str, str]


class Recorder:
    """The player of missing episodes. It starts `workers` only if there are any, and tries each seed once.

    Attributes:
        simulator_errors: How the simulator failed, by `Sample.key`. That sample's other seeds are skipped.
    """

    def __init__(
        self,
        store: Store,
        workers: Sequence[PersistentWorker],
        options: CheckOptions,
        progress: Progress,
        trust: bool,
    ) -> None:
        self._store, self._workers, self._options = store, workers, options
        self._progress, self._trust = progress, trust
        self._attempted_seeds: dict[_SampleKey, set[int]] = defaultdict(set)
        self.simulator_errors: dict[_SampleKey, str] = {}

    def validate_conditions(self, file: CheckFile, targets: Iterable[Target]) -> None:
        """Raise `CheckFileError` if a simulator rejects a condition, or a custom wrapper has changed."""
        validated_keys = set()
        for target in targets:
            check, sample, sweep = target.check, target.sample, target.check.sweep
            try:
                if sweep and sweep.is_custom and sample.can_record:
                    self._validate_wrapper_source(target)
                key = (sample.agent.spec.env.model_dump_json(), sample.condition)
                if check.changes_condition and target.unrecorded_samples and key not in validated_keys:
                    validated_keys.add(key)
                    self._validate_simulator(target)
            except VisitorError as error:
                raise file.create_error(check, "perturbation" if sweep else "env_args", error) from error

    def record_samples(self, samples: Iterable[Sample], max_seed_count: int | None = None) -> bool:
        """Record the missing seeds of `samples`, or the first of each. Return whether any was played."""
        tasks, key_by_task = self._prepare_tasks(samples, max_seed_count)
        if not tasks:
            return False
        store, options = self._store, self._options
        agent_ids = [*dict.fromkeys(task.agent_id for task in tasks)]
        pending_tasks = (task for task in tasks if key_by_task[id(task)] not in self.simulator_errors)
        store.create()
        for agent_id in agent_ids:
            store.claim_agent(agent_id)
        self._progress("Recording", 0.0)
        with (
            report_deleted_agents(store, agent_ids),
            open_cluster(options.scheduler, self._progress) as cluster,
        ):
            results = (
                run_on_cluster(store, pending_tasks, cluster, self._trust, options.timeout)
                if cluster
                else run_in_workers(store, pending_tasks, self._workers, self._trust, options.timeout, True)
            )
            with closing(results):
                for count, (task, error) in enumerate(results, start=1):
                    if error:
                        self.simulator_errors.setdefault(key_by_task[id(task)], error)
                    self._progress(f"Played {count:,} of {len(tasks):,} episodes", count / len(tasks))
        store.load_catalog()
        for agent_id in agent_ids:
            store.episode_index.save(agent_id)
        return True

    def _prepare_tasks(
        self, samples: Iterable[Sample], max_seed_count: int | None
    ) -> tuple[list[EpisodeTask], dict[int, _SampleKey]]:
        """Return the tasks in the order of their agents, and the sample's key by the `id` of each."""
        # `prepare_tasks` takes one range of seeds for each agent, so it is called for each such batch.
        batches: dict[tuple[Condition, range], list[AgentRecording]] = defaultdict(list)
        for sample in samples:
            attempted_seeds = self._attempted_seeds[sample.key]
            seeds = [seed for seed in sample.missing_seeds[:max_seed_count] if seed not in attempted_seeds]
            attempted_seeds.update(seeds)
            for seed_range in () if sample.key in self.simulator_errors else _iter_ranges(seeds):
                batches[sample.condition, seed_range].append(_plan_recording(sample, seed_range))
        pairs = [
            (task, (task.agent_id, condition.name))
            for (condition, _), recordings in batches.items()
            for task in prepare_tasks(self._store, recordings)
        ]
        pairs.sort(key=lambda pair: pair[1])
        return [task for task, _ in pairs], {id(task): key for task, key in pairs}

    def _validate_simulator(self, target: Target) -> None:
        check, agent, options = target.check, target.sample.agent, self._options
        sweep, env_args = check.sweep, dict(target.sample.condition.env_args)
        kind = PERTURBATIONS.get(sweep.name) if sweep else None
        if sweep and (kind is None or kind.inspects_simulator):
            stress_options = StressOptions(
                sweeps=(sweep,), env_args=env_args, timeout=options.timeout, scheduler=options.scheduler
            )
            plan_sweeps(self._store, agent, stress_options, self._workers[0], self._trust)
        elif check.env_args and not options.scheduler:
            self._workers[0](validate_env_args, self._store, agent.id, env_args, self._trust)

    def _validate_wrapper_source(self, target: Target) -> None:
        """Compare the wrapper's module with the one that played the stored episodes."""
        repository, sweep = SweepRepository(self._store), target.check.sweep
        assert sweep
        for sample in target.samples:
            record = SweepRecord(
                agent=sample.agent.id,
                sweep=sweep,
                greedy=sample.condition.greedy,
                env_args=dict(sample.condition.env_args),
                episodes=len(sample.seeds),
                source_digest=compute_source_digest(sweep.name),
            )
            validate_source_digest(sample.agent, record, repository.list_records(sample.agent.id))
            if sample.missing_seeds:
                repository.save_record(record)


def _plan_recording(sample: Sample, seeds: range) -> AgentRecording:
    spec, condition = sample.agent.spec, sample.condition
    options = RecordOptions(
        episodes=len(seeds),
        seed=seeds.start,
        greedy=condition.greedy,
        max_steps=condition.step_cap,
        # As in a stress test, frames are deferred where a replay can render them, and otherwise too costly.
        frames=not RecordOptions().needs_rendering(spec, condition.perturbation),
    )
    return AgentRecording(
        sample.agent.id, options, normalise_env_args(spec, condition.env_args), condition.perturbation
    )


def _iter_ranges(seeds: Sequence[int]) -> Iterator[range]:
    """Split the ascending `seeds` into consecutive ranges."""
    for _, group in groupby(enumerate(seeds), key=lambda pair: pair[1] - pair[0]):
        pairs = [*group]
        yield range(pairs[0][1], pairs[-1][1] + 1)
