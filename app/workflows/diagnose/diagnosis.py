"""The run of a diagnosis: recording if need be, then all experiments at once."""

import time
from pathlib import Path

from rlvisitor.analysis.core.errors import validate_name
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis
from rlvisitor.app.workflows.diagnose.collector import ResultCallback, ResultCollector
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.execution import open_slots
from rlvisitor.app.workflows.diagnose.options import DiagnoseOptions
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS
from rlvisitor.app.workflows.diagnose.scheduler import TaskScheduler, TimeShare
from rlvisitor.app.workflows.diagnose.targets import resolve_baseline
from rlvisitor.app.workflows.diagnose.trial_pool import TrialPool
from rlvisitor.app.workflows.diagnose.warm_up import warm_up_workers
from rlvisitor.app.workflows.recording.agent_rollback import roll_back_agents_on_failure
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions
from rlvisitor.app.workflows.recording.episode_recording import report_deleted_agents
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.cache.store import Store

# The part of the budget that is left for the conclusions and their example episodes.
RESERVED_FRACTION = 0.06
# The experiments get this part of the budget, even if loading has taken longer than the rest.
MIN_EXPERIMENT_FRACTION = 0.5


def run_diagnosis(
    store: Store,
    source: str | Path,
    options: DiagnoseOptions,
    load_options: LoadOptions,
    progress: Progress = ignore_progress,
    trust: bool = False,
    on_result: ResultCallback | None = None,
) -> Diagnosis:
    """Run the experiments on a stored agent, or on the last checkpoint of the run at a path.

    Each result is stored as it arrives, so an interrupt keeps the finished ones.

    Raises:
        VisitorError: If the run does not load, or its simulator fails without any change.
    """
    start_time = time.monotonic()
    for name in options.experiments:
        validate_name(name, EXPERIMENTS, "experiment")
    collector = ResultCollector(store, start_time, progress, on_result)
    with open_slots(store, options, progress, trust) as (slots, executor):
        scheduler = TaskScheduler(slots)
        try:
            with roll_back_agents_on_failure(store) as added_ids, report_deleted_agents(store, added_ids):
                baseline = resolve_baseline(
                    store, source, load_options, options.greedy, executor, added_ids, progress, trust
                )
                store.create()
                agent = store.load_catalog().get_agent(baseline.agent_id)
                pool = TrialPool(
                    store, agent, scheduler, start_time + (1 - RESERVED_FRACTION) * options.seconds
                )
                context = ExperimentContext(
                    store, baseline, trust, collector.report_result, pool, scheduler, TimeShare(1)
                )
                progress(f"Recording {agent.title}", 0.0)
                context = warm_up_workers(context)
                context.record_checkpoints([agent.id], is_urgent=True)
            for run_agent in context.run_agents:
                store.claim_agent(run_agent.id)
            pool.deadline = max(pool.deadline, time.monotonic() + MIN_EXPERIMENT_FRACTION * options.seconds)
            with report_deleted_agents(store, [agent.id]), DiagnosisRepository(store).mark_running(agent.id):
                names = [name for name in EXPERIMENTS if name in (options.experiments or EXPERIMENTS)]
                diagnosis = collector.run_experiments(context, names)
            for agent_id in pool.agents.keys() & {agent.id for agent in store.load_catalog().agents}:
                store.episode_index.save(agent_id)
            return diagnosis
        finally:
            scheduler.stop()
