"""The search for an episode's critical step."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.analysis.diagnosis.critical_step import (
    COARSE_STEP_COUNT,
    REFINEMENT_FACTOR,
    search_last_rescue,
)
from rlvisitor.app.runtime.process_pool import MAX_DEFAULT_WORKERS, open_worker_pool
from rlvisitor.app.workflows.critical_step.interventions import StepResult
from rlvisitor.app.workflows.critical_step.planning import CriticalStepPlan
from rlvisitor.app.workflows.critical_step.result import CriticalStepResult, CurvePoint
from rlvisitor.app.workflows.critical_step.scheduler import StepScheduler
from rlvisitor.cache.store import Store

# A search is exhaustive if testing every step takes at most this many simulator steps.
MAX_EXHAUSTIVE_COST_STEPS = 100_000
# Otherwise, the number of steps that a refining pass tests.
PASS_SIZE = 12
# If testing one step takes this many simulator steps, `QUICK_HOLD` is searched before the default holds.
MIN_QUICK_COST_STEPS, QUICK_HOLD = 2000, 5
# If testing one step takes fewer simulator steps, the search ends before a worker has started.
MIN_POOL_COST_STEPS = 800


def find_critical_step(
    store: Store, plan: CriticalStepPlan, progress: Progress = ignore_progress, trust: bool = False
) -> CriticalStepResult:
    """Search the steps of `plan` for the last one with a rescue. The result is cached.

    Raises:
        PrefixReplayError: If the environment does not reproduce the recording.
    """
    if cached_result := plan.branches.read_result(CriticalStepResult):
        return cached_result
    result = None
    if (
        len(plan.holds) > 1
        and not plan.request.exhaustive
        and _estimate_step_cost(plan) >= MIN_QUICK_COST_STEPS
    ):
        request = plan.request.model_copy(update={"hold": QUICK_HOLD})
        result = _search_steps(store, replace(plan, request=request, holds=(QUICK_HOLD,)), progress, trust)
    if result is None or result.t is None:
        result = _search_steps(store, plan, progress, trust)
    plan.branches.write_result(result)
    return result


def _estimate_step_cost(plan: CriticalStepPlan) -> int:
    """Return the approximate number of simulator steps that testing one step takes."""
    return plan.action_count * len(plan.holds) * plan.steps.stop


def _search_steps(
    store: Store, plan: CriticalStepPlan, progress: Progress, trust: bool
) -> CriticalStepResult:
    import loky

    step_cost = _estimate_step_cost(plan)
    is_exhaustive = plan.request.exhaustive or step_cost * len(plan.steps) <= MAX_EXHAUSTIVE_COST_STEPS
    pass_size = len(plan.steps) if is_exhaustive else PASS_SIZE
    # This process tests steps too.
    worker_count = min(loky.cpu_count(), MAX_DEFAULT_WORKERS) - 1 if step_cost >= MIN_POOL_COST_STEPS else 0
    pass_count = 1 + math.ceil(math.log(math.ceil(len(plan.steps) / COARSE_STEP_COUNT), REFINEMENT_FACTOR))
    results: dict[int, StepResult] = {}
    strides: list[int] = []

    def test_steps(steps: Sequence[int]) -> Iterator[bool]:
        step_results = scheduler.iter_results(steps)
        for index, t in enumerate(steps):
            stage = "Scanning" if len(strides) == 1 else "Refining"
            progress(
                f"{stage}: step {t:,}",
                (len(strides) - 1 + index / len(steps)) / max(pass_count, len(strides)),
            )
            results[t] = next(step_results)
            yield bool(results[t].rescues)

    with (
        open_worker_pool(worker_count, worker_count, runs_local_calls=False)
        if worker_count
        else nullcontext() as pool
    ):
        scheduler = StepScheduler(store, plan, trust, pool, worker_count)
        t = search_last_rescue(plan.steps, test_steps, pass_size, strides.append)
    later_steps = plan.steps if t is None else range(t + 1, plan.steps.stop)
    result = CriticalStepResult(
        t=t,
        curve=tuple(_build_curve_point(step, results[step]) for step in sorted(results)),
        episode=plan.episode.info.id,
        failure=plan.failure,
        life=plan.life,
        first_step=plan.steps.start,
        failure_step=plan.steps[-1],
        horizon=plan.horizon,
        holds=plan.holds,
        action_count=plan.action_count,
        rollout_count=sum(step_result.rollout_count for step_result in results.values()),
        untested_step_count=sum(step not in results for step in later_steps),
    )
    if t is not None:
        result = _add_best_rescue(
            result, plan, results[t], scheduler.tester.test_step(t, results[t].rescues[0].hold)
        )
    return result


def _add_best_rescue(
    result: CriticalStepResult, plan: CriticalStepPlan, first_result: StepResult, shorter_result: StepResult
) -> CriticalStepResult:
    """Add a rescue of the critical step: one that ends in a success if possible, with the shortest hold."""
    action, hold, branch = min(
        first_result.rescues + shorter_result.rescues,
        key=lambda rescue: (rescue.branch.outcome != "success", rescue.hold),
    )
    spec = plan.agent.spec.action
    return result.model_copy(
        update={
            "action": int(action) if spec.kind == "discrete" else tuple(map(float, action)),
            "action_name": spec.format_action(action),
            "hold": hold,
            "outcome": branch.outcome,
            "branch_length": branch.length,
            "rollout_count": result.rollout_count + shorter_result.rollout_count,
        }
    )


def _build_curve_point(t: int, result: StepResult) -> CurvePoint:
    return CurvePoint(
        t=t,
        rescue_rate=None if result.is_confounded else len(result.rescues) / max(1, result.action_count),
        hold=result.rescues[0].hold if result.rescues else None,
    )
