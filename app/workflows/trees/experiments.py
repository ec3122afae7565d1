"""The two experiments of the DTPO-c poster (Kaptein, 2025): return by bin count, and DTPO-c against RPO."""

from collections.abc import Sequence
from contextlib import closing
from itertools import product
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.workflows.trees.training import (
    CurvePoint,
    TreeOptions,
    build_rpo,
    build_task,
    get_method_name,
    get_step_budget,
    run_training_loop,
    start_dtpo,
)
from rlvisitor.cache.repositories.training_progress import TrainingLog
from rlvisitor.cache.store import Store


class BinsPreset(NamedTuple):
    """The size of the study of bin counts. `steps` is the budget of each run."""

    bin_counts: Sequence[int]
    seed_count: int
    steps: int


class LearningCurvesPreset(NamedTuple):
    """The size of the comparison of DTPO-c with RPO."""

    seed_count: int
    dtpo_steps: int
    rpo_steps: int


BINS_PRESETS = {
    "quick": BinsPreset(range(2, 8), 3, 500_000),
    "full": BinsPreset((*range(2, 11), 16, 32, 64), 6, 1_500_000),
}
LEARNING_CURVES_PRESETS = {
    "quick": LearningCurvesPreset(1, 2_000_000, 400_000),
    "full": LearningCurvesPreset(3, 3_000_000, 500_000),
}
# The poster's odd bin counts end at 9, so only the neighbouring even counts are compared with them.
MAX_COMPARED_BINS = 10


# The class name is hashed into the name of the training log.
class StudyOptions(FrozenModel):
    """The experiment: "bins", or "race" for learning curves. See `TreeOptions` for the other fields."""

    hashed_name: ClassVar[str] = "StudyOptions"

    study: Literal["bins", "race"]
    preset: Literal["quick", "full"] = "quick"
    env: str = "Pendulum-v1"
    uneven: bool = False
    faithful: bool = False


class StudyRun(FrozenModel):
    """One training run of a study."""

    method: str
    bins: int | None
    seed: int
    curve: list[CurvePoint] = Field(repr=False)
    final_return: float
    """The mean return of the run's best policy, on held-out episodes."""


class StudyResult(FrozenModel):
    """The finished runs of a study."""

    runs: list[StudyRun]
    sentence: str = ""
    """The summary of the results. Empty until the study has ended."""


def run_study(
    store: Store, options: StudyOptions, progress: Progress = ignore_progress, trust: bool = False
) -> StudyResult:
    """Train and evaluate each run of a study. Stopping early discards the current run."""
    all_run_options = _build_run_options(options)
    task, log = build_task(all_run_options[-1], trust), TrainingLog(store, options)
    runs: list[StudyRun] = []
    if task.spec.action.kind != "continuous":
        raise VisitorError(
            f"A study requires continuous actions, but those of {options.env} are {task.spec.action.kind}."
        )
    log.reset()

    def on_evaluation(curve: list[CurvePoint]) -> bool:
        run_count = len(all_run_options)
        fraction = curve[-1].steps / get_step_budget(task, all_run_options[len(runs)])
        progress(f"Run {len(runs) + 1} of {run_count}", (len(runs) + fraction) / run_count)
        return not log.should_stop

    for run_options in all_run_options:
        with closing(task.create_collector(run_options.seed)) as collector:
            evaluations = (
                build_rpo(task, run_options).train(
                    collector, get_step_budget(task, run_options), task.step_limit
                )
                if run_options.method == "rpo"
                else start_dtpo(task, run_options, collector)
            )
            run = run_training_loop(task, evaluations, on_evaluation)
        # An incomplete run would bias the comparison against its method.
        if isinstance(run.error, Exception):
            raise run.error
        if run.error or log.should_stop:
            break
        runs.append(
            StudyRun(
                method=get_method_name(task, run_options),
                bins=run_options.bins,
                seed=run_options.seed,
                curve=run.curve,
                final_return=run.curve[-1].best_return,
            )
        )
        log.write(StudyResult(runs=runs))
    summary = compare_odd_and_even_bins(runs) if options.study == "bins" else _summarise_methods(runs)
    result = StudyResult(runs=runs, sentence=summary)
    log.write(result)
    return result


def compare_odd_and_even_bins(runs: list[StudyRun]) -> str:
    """Return the summary of a Mann-Whitney U test between the final returns of odd and even bin counts."""
    from scipy.stats import mannwhitneyu

    odd, even = (
        [
            run.final_return
            for run in runs
            if run.bins and run.bins <= MAX_COMPARED_BINS and run.bins % 2 == parity
        ]
        for parity in (1, 0)
    )
    if min(len(odd), len(even)) < 2:
        return "There are too few runs to compare odd with even bin counts."
    p_value = mannwhitneyu(odd, even).pvalue
    significance = "not significant" if p_value >= 0.05 else "significant"
    return (
        f"Odd bin counts average {format_number(sum(odd) / len(odd))} over {len(odd)} runs, and even ones "
        f"{format_number(sum(even) / len(even))} over {len(even)}. The difference is {significance} "
        f"(Mann-Whitney, p = {p_value:.3g})."
    )


def _build_run_options(options: StudyOptions) -> list[TreeOptions]:
    common_options = {"env": options.env, "faithful": options.faithful}
    if options.study == "bins":
        bin_counts, seed_count, steps = BINS_PRESETS[options.preset]
        return [
            TreeOptions(**common_options, bins=bins, uneven=options.uneven, seed=seed, steps=steps)
            for seed, bins in product(range(seed_count), bin_counts)
        ]
    seed_count, dtpo_steps, rpo_steps = LEARNING_CURVES_PRESETS[options.preset]
    return [
        TreeOptions(**common_options, method=method, seed=seed, steps=steps)
        for seed in range(seed_count)
        for method, steps in (("dtpo", dtpo_steps), ("rpo", rpo_steps))
    ]


def _summarise_methods(runs: list[StudyRun]) -> str:
    summaries = []
    for method in dict.fromkeys(run.method for run in runs):
        rows = [
            (run.final_return, run.curve[-1].steps, run.curve[-1].seconds)
            for run in runs
            if run.method == method
        ]
        final_return, steps, seconds = (sum(column) / len(rows) for column in zip(*rows, strict=True))
        summaries.append(
            f"{method} reaches a return of {format_number(final_return)} "
            f"after {steps:,.0f} steps and {seconds:.0f} s."
        )
    return " ".join(summaries) or "No run finished."
