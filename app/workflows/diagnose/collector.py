"""The threads of a diagnosis's experiments, and the storing of their results as they arrive."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import NamedTuple

from rlvisitor.analysis.core.errors import AgentDeletedError, VisitorError, format_error
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis, ExperimentResult
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.registry import EXPERIMENTS, create_result
from rlvisitor.app.workflows.diagnose.scheduler import DiagnosisStoppedError, TimeShare
from rlvisitor.app.workflows.recording.isolated_recording import WORKSPACE_ERRORS
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.cache.store import Store

PROGRESS_INTERVAL_SECONDS = 0.5
MIN_SECOND_ROUND_SECONDS = 8
# An experiment that finds nothing uses about a fifth of the time that it plans with.
SECOND_ROUND_BUDGET_FACTOR = 4

ResultCallback = Callable[[ExperimentResult], None]


class _ExperimentEnd(NamedTuple):
    name: str
    error: Exception | None


class ResultCollector:
    """The receiver of the experiments' results. Only the thread that runs it stores them and calls back.

    Args:
        start_time: The value of `time.monotonic` at which the diagnosis started.
    """

    _diagnosis: Diagnosis

    def __init__(
        self, store: Store, start_time: float, progress: Progress, on_result: ResultCallback | None
    ) -> None:
        self._store, self._start_time = store, start_time
        self._progress, self._on_result = progress, on_result
        self._events: SimpleQueue[ExperimentResult | _ExperimentEnd] = SimpleQueue()
        self.report_result = self._events.put

    def run_experiments(self, context: ExperimentContext, names: Sequence[str]) -> Diagnosis:
        """Run the experiments `names` concurrently, and return the stored diagnosis."""
        self._diagnosis = Diagnosis(
            agent=context.agent.id,
            condition=context.baseline.condition.name,
            success_definition=context.agent.success_definition,
            started_at=time.time() - self._get_seconds(),
            experiments=tuple(create_result(name, "running", "") for name in names),
        )
        self._save_diagnosis(context)
        slot_count = context.scheduler.slot_count
        self._run_round(context, names, budget_factor=max(1, slot_count / 2))
        # Their trials are cached, so the open experiments continue with the time that the others have left.
        statuses = {result.name: result.status for result in self._diagnosis.experiments}
        open_names = [name for name in names if statuses[name] == "inconclusive"]
        if open_names and not context.rollout_error and context.seconds_left >= MIN_SECOND_ROUND_SECONDS:
            budget_factor = SECOND_ROUND_BUDGET_FACTOR * slot_count / len(open_names)
            self._run_round(context, open_names, max(1, budget_factor))
        self._save_diagnosis(context, is_finished=True)
        return self._diagnosis

    def _run_round(self, context: ExperimentContext, names: Sequence[str], budget_factor: float) -> None:
        for name in names:
            share = TimeShare(EXPERIMENTS[name].weight)
            experiment_context = replace(context, share=share, budget_factor=budget_factor)
            threading.Thread(
                target=self._run_experiment, args=(name, experiment_context), daemon=True
            ).start()
        ends: list[_ExperimentEnd] = []
        while len(ends) < len(names):
            self._report_progress(context, len(names) - len(ends))
            try:
                event = self._events.get(timeout=PROGRESS_INTERVAL_SECONDS)
            except Empty:
                continue
            if isinstance(event, ExperimentResult):
                self._add_result(context, event)
            elif isinstance(event.error, WORKSPACE_ERRORS):
                raise event.error
            else:
                ends.append(event)
                if event.error:
                    self._add_error(context, event.name, event.error)
        # A defect in one experiment is raised last, so that it does not cost the results of the others.
        for _, error in ends:
            if error and not isinstance(error, VisitorError):
                raise error

    def _run_experiment(self, name: str, context: ExperimentContext) -> None:
        try:
            EXPERIMENTS[name].run(context)
        except DiagnosisStoppedError:
            return
        except Exception as error:
            self._events.put(_ExperimentEnd(name, error))
        else:
            self._events.put(_ExperimentEnd(name, None))

    def _get_seconds(self) -> float:
        return round(time.monotonic() - self._start_time, 1)

    def _report_progress(self, context: ExperimentContext, running_count: int) -> None:
        self._progress(
            f"Running {format_count(running_count, 'experiment')}, "
            f"{format_count(context.pool.played_count, 'episode')} played",
            min(1.0, self._get_seconds() / (context.pool.deadline - self._start_time)),
        )

    def _add_error(self, context: ExperimentContext, name: str, error: Exception) -> None:
        """Make `error` the experiment's result, or a detail of the result that it has already reported."""
        result = next(result for result in self._diagnosis.experiments if result.name == name)
        message = str(error) if isinstance(error, VisitorError) else f"Internal error: {format_error(error)}"
        if result.status == "running":
            update = {"status": "untested", "sentence": message}
            self._add_result(context, result.model_copy(update=update))
        else:
            details = (*result.details, f"The rest could not be tested. {message}")
            self._add_result(context, result.model_copy(update={"details": details}))

    def _add_result(self, context: ExperimentContext, result: ExperimentResult) -> None:
        self._diagnosis = self._diagnosis.add_result(result, self._get_seconds())
        self._save_diagnosis(context)
        if self._on_result:
            self._on_result(next(item for item in self._diagnosis.experiments if item.name == result.name))

    def _save_diagnosis(self, context: ExperimentContext, is_finished: bool = False) -> None:
        if not self._store.has_agent(self._diagnosis.agent):
            raise AgentDeletedError.from_id(self._diagnosis.agent)
        update = {
            "seconds": self._get_seconds(),
            "episodes": context.pool.played_count,
            "steps": context.pool.played_step_count,
            "is_finished": is_finished,
        }
        self._diagnosis = self._diagnosis.model_copy(update=update)
        DiagnosisRepository(self._store).save_diagnosis(self._diagnosis)
