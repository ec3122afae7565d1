"""The agent's success and return, and those of the run's other checkpoints."""

from collections.abc import Sequence
from dataclasses import replace

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count, format_percent
from rlvisitor.analysis.diagnosis.experiments.chart import Chart, Series
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.experiments.trial import Sample
from rlvisitor.analysis.diagnosis.finding import MIN_UNSUCCESSFUL_FRACTION
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.registry import create_result

# The diagnosed agent's sample grows through these sizes while episodes are cheap.
SAMPLE_SIZES = (5, 10, 30, 100)
CHECKPOINT_SAMPLE_SIZE = 10
# The part of the remaining time, on one worker, that one enlargement of the samples may take.
MAX_TIME_FRACTION = 0.1
# The same for reaching the first of `SAMPLE_SIZES`.
MIN_SAMPLE_TIME_FRACTION = 0.35


def run_experiment(context: ExperimentContext) -> None:
    """Report the recorded episodes at once, then a larger sample and the other checkpoints."""
    sample = context.read_stored_sample(context.baseline)
    if not sample.trials:
        raise VisitorError(f"{context.agent.title} has no episodes.")
    _report_samples(context, sample, [])
    for size in () if context.rollout_error else SAMPLE_SIZES:
        time_fraction = MIN_SAMPLE_TIME_FRACTION if size == SAMPLE_SIZES[0] else MAX_TIME_FRACTION
        if size > len(sample) and _is_within_budget(context, size - len(sample), time_fraction):
            larger_sample = context.play_variant(context.baseline, range(size))
            if larger_sample.error:
                _report_samples(context, sample := replace(sample, error=larger_sample.error), [])
                break
            if len(larger_sample) > len(sample):
                _report_samples(context, sample := larger_sample, [])
    if len(checkpoints := context.checkpoints) == 1:
        return
    variants = [context.baseline.with_agent(agent.id) for agent in checkpoints]
    for variant in variants:
        context.record_checkpoints([variant.agent_id])
    samples = [*map(context.read_stored_sample, variants)]
    if not context.rollout_error and _is_within_budget(context, len(variants) * CHECKPOINT_SAMPLE_SIZE // 2):
        played_samples = context.play_variants(variants, range(CHECKPOINT_SAMPLE_SIZE))
        samples = [max(pair, key=len) for pair in zip(samples, played_samples, strict=True)]
    samples = [sample if item.variant == context.baseline else item for item in samples if item.trials]
    _report_samples(context, sample, samples)


def _is_within_budget(
    context: ExperimentContext, episode_count: int, time_fraction: float = MAX_TIME_FRACTION
) -> bool:
    return context.limit_episode_count(episode_count, time_fraction) == episode_count


def _report_samples(context: ExperimentContext, sample: Sample, checkpoint_samples: Sequence[Sample]) -> None:
    clauses = []
    if rate := sample.outcomes.estimate_rate("success"):
        clauses.append(f"succeeds in {rate.to_text(format_percent)}")
    if has_rewards := sample.trials[0].info.total_reward is not None:
        mean = estimate_mean(sample.returns).model_copy(update={"more_episodes_needed": None})
        clauses.append(f"has a mean return of {mean.to_text()}")
    episodes_text = format_count(len(sample), "episode")
    is_weak = rate is not None and rate.value <= 1 - MIN_UNSUCCESSFUL_FRACTION
    agent = context.agent
    comparison = agent.log_comparison
    infos = (*agent.episodes, *(trial.info for trial in sample.trials))
    has_non_finite = any(info.non_finite_count for info in infos)
    status: Status = "untested"
    sentence = "The episodes have neither rewards nor a signal of success."
    if clauses:
        status = "noted" if is_weak or has_non_finite or (comparison and comparison.has_gap) else "passed"
        sentence = f"Over {episodes_text}, the agent {' and '.join(clauses)}."
    if has_non_finite:
        sentence += " Some rewards or observations are NaN or infinite. Returns exclude such rewards."
    if sample.error:
        status, sentence = "noted", f"{sentence} {sample.error}"
    details = [sample.outcomes.describe(), *([comparison.message] if comparison else []), *agent.warnings]
    charts = _build_charts(context, checkpoint_samples, has_rewards)
    context.report_result(
        create_result("performance", status, sentence, details=tuple(dict.fromkeys(details)), charts=charts)
    )


def _build_charts(
    context: ExperimentContext, samples: Sequence[Sample], has_rewards: bool
) -> tuple[Chart, ...]:
    if len(samples) < 2:
        return ()
    names = [context.get_agent(sample.variant.agent_id).spec.name for sample in samples]
    rates = [rate for sample in samples if (rate := sample.outcomes.estimate_rate("success"))]
    means = [estimate_mean(sample.returns) for sample in samples if has_rewards]
    return tuple(
        Chart(
            kind="line",
            x_title="Checkpoint",
            y_title=title,
            series=(Series.from_estimates(title, names, estimates),),
            is_fraction=estimates is rates,
        )
        for title, estimates in (("Success rate", rates), ("Mean return", means))
        if len(estimates) == len(samples)
    )
