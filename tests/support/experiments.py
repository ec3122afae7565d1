"""Experiments on one slot in the test's own process, which saves starting a worker and importing torch."""

import time
from operator import call

from rlvisitor.analysis.diagnosis.experiments.trial import Variant
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS
from rlvisitor.app.workflows.diagnose.scheduler import TaskScheduler, TimeShare
from rlvisitor.app.workflows.diagnose.trial_playing import play_trials
from rlvisitor.app.workflows.diagnose.trial_pool import TrialPool
from rlvisitor.app.workflows.recording.episode_recording import record_seed


class InProcessSlot:
    worker = staticmethod(call)

    def __init__(self, store):
        self.root = store.root

    def call_with_watchdog(self, function, *arguments):
        return function(*arguments, lambda: None)

    def play_trials(self, task):
        return play_trials(self.root, task, True, lambda: None)

    def record_episode(self, task):
        record_seed(self.root, *task, True)


def run_in_context(store, agent_id, function, seconds=600):
    """Return `function(context)` and the results that it reported, by name."""
    agent, results = store.load_catalog().get_agent(agent_id), []
    scheduler = TaskScheduler([InProcessSlot(store)])
    pool = TrialPool(store, agent, scheduler, time.monotonic() + seconds)
    baseline = Variant(agent_id, agent.default_group.condition)
    context = ExperimentContext(store, baseline, True, results.append, pool, scheduler, TimeShare(1))
    try:
        context.record_checkpoints([agent_id], is_urgent=True)
        return function(context), {result.name: result for result in results}
    finally:
        scheduler.stop()


def run_experiment(store, agent_id, name, seconds=600):
    """Run the experiment `name` on a stored agent, and return its final results by name."""
    return run_in_context(store, agent_id, EXPERIMENTS[name].run, seconds)[1]
