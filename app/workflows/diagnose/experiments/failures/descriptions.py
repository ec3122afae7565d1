"""The status, sentences and details of the failure search."""

from collections.abc import Iterator

import numpy as np

from rlvisitor.analysis.core.estimates import estimate_proportion
from rlvisitor.analysis.core.formatting import format_count, format_number, format_percent
from rlvisitor.analysis.diagnosis.experiments.failures.confirmation import (
    MAX_FAILURE_RATE,
    MIN_EXPLAINED_RATE,
    FailureCount,
)
from rlvisitor.analysis.diagnosis.experiments.failures.endings import (
    describe_episode_ends,
    group_endings,
    list_life_durations,
)
from rlvisitor.analysis.diagnosis.experiments.failures.features import list_collinear_keys
from rlvisitor.analysis.diagnosis.experiments.permutation_tests import format_adjusted_p_value
from rlvisitor.analysis.diagnosis.experiments.result import Status
from rlvisitor.analysis.diagnosis.experiments.trial import list_feature_titles
from rlvisitor.app.workflows.diagnose.context import ExperimentContext
from rlvisitor.app.workflows.diagnose.experiments.failures.history import FailureHistory
from rlvisitor.app.workflows.diagnose.experiments.failures.search_result import SearchResult, TestedRule

# "passed" needs a failure rate below the first, and an upper confidence bound below the second.
MAX_PASSING_RATE = 0.02
MAX_PASSING_BOUND = 0.1
# With fewer failures, the absence of a rule is no evidence.
MIN_CONCLUSIVE_FAILURES = 10
# Failing in nearly all episodes is evidence only if the rate's lower confidence bound reaches this.
MIN_COMMON_FAILURE_BOUND = 0.5
MAX_LISTED_ITEMS = 5

_REPRODUCIBILITY_TEXTS = {
    "episode": "Replayed seeds gave the same episodes.",
    "start": "The environment does not replay: a seed gave the same start state, but another episode. That "
    "rules out `critical-step`, and a failing seed may not fail again.",
    "none": "The environment does not replay: a seed gave another start state. That rules out the guided "
    "search, replaying failing seeds on other checkpoints, and `critical-step`.",
}


def summarise_search(search: SearchResult) -> tuple[Status, str]:
    """Return the status and the sentence of the experiment's result."""
    if search.criterion is None:
        return _summarise_unknown_outcomes(search)
    failures, verb = search.random_failures, search.criterion.verb
    if cause := search.cause:
        return "found", (
            f"The agent {verb} in {format_percent(cause.test.inside.rate)} of the episodes that start with "
            f"{cause.rule.text}, and in {format_percent(cause.test.outside_rate)} of the others."
        )
    upper_bound = estimate_proportion(*failures).high or 1
    status: Status = "noted"
    if failures.rate < MAX_PASSING_RATE:
        status = "passed" if upper_bound <= MAX_PASSING_BOUND else "inconclusive"
    if not search.is_failure.any():
        return status, (
            f"No failure in {format_count(failures.episode_count, 'episode')}, which rules out a failure "
            f"rate above {format_number(round(100 * upper_bound, 1))}%."
        )
    prefix = f"The agent {verb} in {failures.text} episodes"
    if selected_failure_count := search.is_failure[search.random_count :].sum():
        prefix += f" on random seeds, and in {selected_failure_count:,} on selected ones"
    if failures.rate >= MAX_FAILURE_RATE:
        if (estimate_proportion(*failures).low or 0) < MIN_COMMON_FAILURE_BOUND:
            return "inconclusive", f"{prefix}, too few to confirm a rule that predicts them."
        return status, f"{prefix}, too often for a start state to be the cause."
    if (tested := search.early_rule) and tested.test.is_strong:
        return "noted", (
            f"{prefix}. {tested.rule.text} at step {tested.rule.step} predicts it, but no start-state rule "
            "does as well, so it may only show the failure beginning."
        )
    if (tested := search.start_rule) and tested.test.is_significant:
        reason = (
            f"that accounts for less than {MIN_EXPLAINED_RATE:.0%} of episodes"
            if tested.test.explained_rate < MIN_EXPLAINED_RATE
            else "the start predicts failure too weakly to be the cause"
        )
        return "noted", f"{prefix}, more often if it starts with {tested.rule.text}, but {reason}."
    if not search.space.list_column_features(search.sample.trials):
        return status, f"{prefix}. No start-state feature varies, so none could be tested."
    if search.is_failure.sum() < MIN_CONCLUSIVE_FAILURES:
        status = "inconclusive" if status == "noted" and upper_bound > MAX_PASSING_BOUND else status
        return status, f"{prefix}, too few to confirm a rule that predicts them."
    return status, f"{prefix}, and no start-state rule was confirmed to predict which."


def iter_details(
    context: ExperimentContext, search: SearchResult, history: FailureHistory | None
) -> Iterator[str]:
    if search.criterion:
        yield f"{describe_rate(context, search)} {search.criterion.describe(search.sample)}"
    else:
        yield describe_episode_ends(search.sample)
    if selected_count := len(search.sample) - search.random_count:
        count = FailureCount.from_labels(search.is_failure[-selected_count:])
        yield (
            f"Guided search: {count.text} episodes failed, on seeds selected from "
            f"{format_count(search.screened_count, 'start state')}. They count toward no overall rate."
        )
    titles = list_feature_titles(context.agent.spec.observation)
    for group in group_endings(search.sample, search.is_failure, titles)[:MAX_LISTED_ITEMS]:
        yield f"{group.describe()}."
    if first_losses := [item.life_loss_steps[0] for item in search.sample.trials if item.life_loss_steps]:
        yield f"The first life is lost between steps {min(first_losses):,} and {max(first_losses):,}."
    for tested in filter(None, (search.start_rule, search.early_rule) if search.criterion else ()):
        if tested.test.is_significant or not tested.rule.step:
            yield describe_rule_test(context, tested)
        else:
            yield "No rule on the early steps was confirmed."
    if cause := search.cause:
        columns = search.space.read_columns(search.sample.trials, keys=cause.rule.keys)
        if keys := list_collinear_keys(columns, cause.rule.primary_key)[:MAX_LISTED_ITEMS]:
            yield f"Collinear with {cause.rule.primary_key}, so as good a predictor: {', '.join(keys)}."
    if history:
        yield describe_history(history)
    elif search.is_failure.any() and len(context.run_agents) == 1:
        yield "The run has one checkpoint, so when the failures began is unknown."
    if context.agent.spec.has_image_observations:
        yield "Not tested: rules over the start image, which has no named features."
    if context.rollout_error:
        yield f"Only stored episodes were used. {context.rollout_error}"
    if text := _REPRODUCIBILITY_TEXTS.get(search.reproducibility):
        yield text
    if search.error:
        yield f"The search ended early, so its rate may be biased. {search.error}"


def describe_rate(context: ExperimentContext, search: SearchResult) -> str:
    failures, source = search.random_failures, "stored episodes" if context.rollout_error else "random seeds"
    return f"{failures.text} {source} fail: {estimate_proportion(*failures).to_text(format_percent)}."


def describe_rule_test(context: ExperimentContext, tested: TestedRule) -> str:
    rule, test = tested
    source = "held-out episodes" if context.rollout_error else "fresh seeds"
    verdict = format_adjusted_p_value(test.p_value) if test.is_significant else "not confirmed"
    return (
        f"On {source}, {test.inside.text} episodes that match {rule.query} fail, and {test.outside.text} "
        f"others ({verdict}). The rule matches {format_percent(test.coverage)} of all episodes."
    )


def describe_history(history: FailureHistory) -> str:
    first = history.first_affected
    if previous := history.last_unaffected:
        text = (
            f"The failures begin at checkpoint {first.agent.spec.name}, which fails on {first.failing.text} "
            f"of these starts. {previous.agent.spec.name} fails on {previous.failing.text}."
        )
    else:
        text = (
            f"No earlier checkpoint that was replayed avoids these failures: the first, "
            f"{first.agent.spec.name}, fails on {first.failing.text} of these starts."
        )
    if later := history.later_unaffected:
        text += f" The later checkpoint {later.agent.spec.name} fails on {later.failing.text}."
    return text


def _summarise_unknown_outcomes(search: SearchResult) -> tuple[Status, str]:
    episodes_text = format_count(len(search.sample), "episode")
    if durations := [value for values in list_life_durations(search.sample) for value in values]:
        return "noted", (
            f"The agent loses {len(durations):,} {'life' if len(durations) == 1 else 'lives'} in "
            f"{episodes_text}, after a median of {format_number(float(np.median(durations)))} steps. "
            "Outcomes are unknown, so no rule for failures was tested."
        )
    return "untested", (
        f"Outcomes are unknown, and there is no separate mode of low returns in {episodes_text}. "
        "Define success with `rlvisitor success` to search for failures."
    )
