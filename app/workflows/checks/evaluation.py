"""The verdicts of checks, from the stored episodes."""

from collections.abc import Mapping
from urllib.parse import urlencode

from rlvisitor.analysis.checks.measurement import (
    Measurement,
    UnknownValueError,
    measure_episodes,
    measure_finding,
    measure_query,
)
from rlvisitor.analysis.checks.verdict import Baseline, CheckVerdict, Violation, apply_thresholds
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.query.syntax import Query
from rlvisitor.analysis.core.steps import EpisodeSteps, StepTable
from rlvisitor.app.url_state import build_range_params
from rlvisitor.app.workflows.checks.planning import Target
from rlvisitor.app.workflows.checks.samples import Sample
from rlvisitor.app.workflows.diagnostics.findings import get_findings
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.store import Store

SimulatorErrors = Mapping[tuple[str, str], str]
"""How the simulator failed, by `Sample.key`."""
NO_BASELINE_MESSAGE = "Its run has no earlier checkpoint, so `max_drop` has nothing to compare with."


def evaluate_target(
    store: Store, target: Target, query: Query | None, simulator_errors: SimulatorErrors
) -> CheckVerdict:
    """Measure `target` and its earlier checkpoints, and apply the thresholds. It records nothing."""
    check, sample = target.check, target.sample
    errors = (simulator_errors.get(item.key) for item in target.samples if item.missing_seeds)
    verdict = CheckVerdict(
        name=check.name,
        agent=sample.agent.id,
        agent_title=sample.agent.title,
        metric=check.metric_name,
        condition=sample.condition.name,
        episodes=len(sample.episodes),
        simulator_error=next(filter(None, errors), None),
    )

    def measure_sample(sample: Sample) -> Measurement:
        if sample.agent.spec.is_off_policy and (attachment := sample.agent.spec.attachment):
            raise UnknownValueError(f"{attachment.text}.")
        if sample.missing_seeds and (message := simulator_errors.get(sample.key)):
            raise UnknownValueError(message)
        return _measure_agent(store, target, sample, query)

    def find_baseline() -> Baseline | str:
        baselines = []
        for earlier in target.earlier_samples:
            spec = earlier.agent.spec
            try:
                baselines.append(Baseline(earlier.agent.id, spec.name, measure_sample(earlier).value))
            except UnknownValueError as error:
                return f"The earlier checkpoint {spec.name} has no value. {error}"
        return max(baselines, key=lambda baseline: baseline.value) if baselines else NO_BASELINE_MESSAGE

    try:
        measurement = measure_sample(sample)
    except UnknownValueError as error:
        return verdict.model_copy(update={"message": str(error)})
    verdict = apply_thresholds(
        verdict, check, measurement, None if check.max_drop is None else find_baseline()
    )
    violations = tuple(
        item.model_copy(update={"link": _build_link(target, item, query)}) for item in verdict.violations
    )
    return verdict.model_copy(update={"violations": violations})


def _measure_agent(store: Store, target: Target, sample: Sample, query: Query | None) -> Measurement:
    check, agent = target.check, sample.select_episodes()
    if query:
        return measure_query(check, _read_table(store, sample, agent), query)
    if not check.finding:
        return measure_episodes(check, agent, lambda: _read_table(store, sample, agent))
    findings = get_findings(store, target.environment, condition_name=sample.condition.name)
    steps = next(
        (item.steps for item in findings if (item.agent, item.kind) == (agent.id, check.finding)), {}
    )
    return measure_finding(check, _read_table(store, sample, agent), steps)


def _read_table(store: Store, sample: Sample, agent: AgentEntry) -> StepTable:
    """Return the steps of `agent`. All of the agent's episodes are read, because they share one cache."""
    episodes = read_step_table(store, [sample.agent]).episodes
    return StepTable(
        [
            EpisodeSteps(episode.info, agent, episode.stored_columns)
            for episode in episodes
            if episode.info.id in agent.condition_by_episode
        ]
    )


def _build_link(target: Target, violation: Violation, query: Query | None) -> str:
    sample, (start, end) = target.sample, violation.steps[0]
    focus = [f"agent:{sample.agent.id}"]
    if len(target.environment.conditions) > 1:
        focus.append(f"{CONDITION}:{sample.condition.name}")
    params = {
        "env": target.environment.key,
        "focus": focus,
        **({"where": query.text} if query else {}),
        **build_range_params(violation.episode, start, start, end),
    }
    return f"explore?{urlencode(params, doseq=True)}"
