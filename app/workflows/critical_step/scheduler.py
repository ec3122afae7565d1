"""Distribution of a search's steps between this process and a worker pool."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import lru_cache

from rlvisitor.app.workflows.common.policy_loading import load_cached_network
from rlvisitor.app.workflows.critical_step.interventions import InterventionTester, StepResult
from rlvisitor.app.workflows.critical_step.planning import (
    CriticalStepPlan,
    CriticalStepRequest,
    plan_critical_step,
)
from rlvisitor.cache.store import Store

# This process submits only between its own steps, so each worker needs a queued task.
TASKS_PER_WORKER = 2


class StepScheduler:
    """A tester of steps that runs them in this process, and also in `pool` once a worker has started.

    The results do not depend on where a step runs. If a worker fails, for example because only this process
    has registered the environment, this process runs its step and all later ones.
    """

    def __init__(
        self, store: Store, plan: CriticalStepPlan, trust: bool, pool: Executor | None, worker_count: int
    ) -> None:
        self._pool, self._worker_arguments = pool, (store, plan.request, trust)
        self._start_futures = [
            pool.submit(_start_worker, *self._worker_arguments) for _ in range(worker_count) if pool
        ]
        self._futures: dict[int, Future[StepResult]] = {}
        self._results: dict[int, StepResult] = {}
        self.tester = InterventionTester(store, plan, trust)

    def iter_results(self, steps: Sequence[int]) -> Iterator[StepResult]:
        """Yield the result of each of `steps` in order. Later ones may already be running."""
        for index, t in enumerate(steps):
            while t not in self._results:
                pending_steps = [
                    step for step in steps[index:] if step not in self._results and step not in self._futures
                ]
                if t in self._futures and (self._futures[t].done() or not pending_steps):
                    self._collect_result(t)
                else:
                    self._submit_steps(pending_steps[1:])
                    self._results[pending_steps[0]] = self.tester.test_step(pending_steps[0])
            yield self._results[t]

    def _submit_steps(self, steps: Sequence[int]) -> None:
        if self._pool is None:
            return
        ready_count = sum(future.done() and not future.exception() for future in self._start_futures)
        running_count = sum(not future.done() for future in self._futures.values())
        with suppress(BrokenExecutor):
            for t in steps[: max(0, TASKS_PER_WORKER * ready_count - running_count)]:
                self._futures[t] = self._pool.submit(_test_step, *self._worker_arguments, t)

    def _collect_result(self, t: int) -> None:
        if (future := self._futures.pop(t)).exception():
            self._pool = None
        else:
            self._results[t] = future.result()


@lru_cache(1)
def _load_tester(store: Store, request: CriticalStepRequest, trust: bool) -> InterventionTester:
    plan = plan_critical_step(store, store.load_catalog(), request)
    load_cached_network(store, plan.agent.id, trust)
    return InterventionTester(store, plan, trust)


def _start_worker(store: Store, request: CriticalStepRequest, trust: bool) -> None:
    _load_tester(store, request, trust)


def _test_step(store: Store, request: CriticalStepRequest, trust: bool, t: int) -> StepResult:
    return _load_tester(store, request, trust).test_step(t)
