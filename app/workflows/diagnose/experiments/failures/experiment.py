"""Where the agent fails: how often, how, from which start states and since which checkpoint."""

from contextlib import suppress
from typing import NamedTuple

from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.advice import get_remedies
from rlvisitor.analysis.diagnosis.experiments.failures.criterion import FailureCriterion
from rlvisitor.analysis.diagnosis.experiments.failures.endings import list_life_durations
from rlvisitor.analysis.diagnosis.finding import Cause, Finding, StepRange
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.failures.charts import (
    build_history_chart,
    build_life_chart,
    build_rule_chart,
)
from rlvisitor.app.workflows.diagnose.experiments.failures.descriptions import (
    describe_history,
    describe_rate,
    describe_rule_test,
    iter_details,
    summarise_search,
)
from rlvisitor.app.workflows.diagnose.experiments.failures.history import FailureHistory, replay_checkpoints
from rlvisitor.app.workflows.diagnose.experiments.failures.sampling import list_seeds
from rlvisitor.app.workflows.diagnose.experiments.failures.search import (
    SeedSearch,
    search_stored_episodes,
)
from rlvisitor.app.workflows.diagnose.experiments.failures.search_result import SearchResult, TestedRule
from rlvisitor.app.workflows.diagnose.registry import create_result

# In an environment that does not replay, a failing seed may not fail when it is recorded.
MAX_EXAMPLE_ATTEMPTS = 8
# The failure rate from which the finding has its full extent.
FULL_EXTENT_RATE = 0.25


class Examples(NamedTuple):
    """The stored episodes that a finding links to."""

    episodes: tuple[EpisodeInfo, ...]
    are_failures: bool = True


def run_experiment(context: ExperimentContext) -> None:
    """Report the search's result, and again after replaying its failures on the other checkpoints."""
    search = search_stored_episodes(context) if context.rollout_error else SeedSearch(context).run_search()
    if not search.random_count:
        raise VisitorError(search.error or f"{context.agent.title} has no finished episodes.")
    examples = _store_examples(context, search, search.cause) if search.cause else None
    _report_search(context, search, examples, None)
    if len(context.run_agents) > 1 and (history := replay_checkpoints(context, search)):
        _report_search(context, search, examples, history)


def _report_search(
    context: ExperimentContext,
    search: SearchResult,
    examples: Examples | None,
    history: FailureHistory | None,
) -> None:
    status, sentence = summarise_search(search)
    tested_rules = filter(None, (search.start_rule, search.early_rule) if search.criterion else ())
    significant_rules = [tested for tested in tested_rules if tested.test.is_significant]
    plotted = max(significant_rules, key=lambda tested: tested.test.is_strong, default=None)
    charts = [build_rule_chart(search, plotted.rule)] if plotted else []
    if not charts and (durations := list_life_durations(search.sample)):
        charts.append(build_life_chart(durations))
    if history:
        charts.append(build_history_chart(history))
    cause = search.cause
    context.report_result(
        create_result(
            "failures",
            status,
            sentence,
            details=tuple(iter_details(context, search, history)),
            charts=tuple(charts),
            finding=_create_finding(context, search, cause, sentence, examples, history)
            if cause and examples
            else None,
        )
    )


def _store_examples(context: ExperimentContext, search: SearchResult, cause: TestedRule) -> Examples:
    """Return the stored failures that match the rule. If there is none, record one of median length."""
    trials = sorted(search.list_failed_trials(), key=lambda trial: trial.info.length)
    if stored_episodes := tuple(trial.info for trial in trials if trial.is_stored):
        return Examples(stored_episodes)
    criterion = search.criterion or FailureCriterion()
    for seed in list_seeds(trials[len(trials) // 2 :])[:MAX_EXAMPLE_ATTEMPTS]:
        with suppress(VisitorError):
            info = context.store_example(context.baseline, seed)
            sample = context.read_stored_sample(context.baseline, [info])
            if (
                criterion.label_failures(sample) & cause.rule.select_trials(search.space, sample.trials)
            ).all():
                return Examples((info,))
        if not context.seconds_left:
            break
    return Examples(context.agent.episodes[:1], are_failures=False)


def _create_finding(
    context: ExperimentContext,
    search: SearchResult,
    cause: TestedRule,
    sentence: str,
    examples: Examples,
    history: FailureHistory | None,
) -> Finding:
    rule, test = cause
    evidence = [describe_rule_test(context, cause), describe_rate(context, search)]
    if search.criterion and search.criterion.return_threshold is not None:
        evidence.append(search.criterion.describe(search.sample))
    if history:
        evidence.append(describe_history(history))
    if not examples.are_failures:
        evidence.append("No failure could be recorded again, so the linked episode is not an example of it.")
    comparison = history and (history.last_unaffected or history.later_unaffected)
    return context.create_finding(
        "start-state-failure",
        Cause(
            name=rule.primary_key,
            first_checkpoint=history.first_affected.agent.id if history else None,
            p_value=test.p_value,
            measurements={
                "rule": rule.text,
                "query": rule.query if all(map(search.space.is_query_column, rule.keys)) else None,
                "failure_rate": search.random_failures.rate,
                "random_episodes": search.random_count,
                "inside_failure_rate": test.inside.rate,
                "outside_failure_rate": test.outside_rate,
                "coverage": test.coverage,
                "correlation": test.correlation,
            },
        ),
        test.correlation * min(1.0, 0.5 + 0.5 * test.explained_rate / FULL_EXTENT_RATE),
        [StepRange(info.id, 0, info.length) for info in examples.episodes],
        sentence=sentence,
        evidence=" ".join(evidence),
        advice=_build_advice(context, search, examples, history),
        other=comparison.agent.id if comparison else "",
    )


def _build_advice(
    context: ExperimentContext, search: SearchResult, examples: Examples, history: FailureHistory | None
) -> str:
    sentences = [get_remedies(context.agent.spec).cover_states]
    if replay := history and (history.later_unaffected or history.last_unaffected):
        sentences.append(f"Compare with checkpoint {replay.agent.spec.name}, which handles these starts.")
    else:
        sentences.append("Check that the task can be solved from them.")
    # `critical-step` needs an outcome of failure or timeout, and an episode that replays.
    if (
        examples.are_failures
        and search.reproducibility == "episode"
        and search.criterion == FailureCriterion()
    ):
        sentences.append(
            f"`rlvisitor critical-step {examples.episodes[0].id}` finds the last step at which another "
            "action avoids the failure."
        )
    return " ".join(sentences)
