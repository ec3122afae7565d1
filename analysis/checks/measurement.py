"""The value of a check's metric on one agent's episodes, or the reason why it has none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlvisitor.analysis.annotation.label_frequency import compute_frequencies
from rlvisitor.analysis.annotation.label_masks import build_span_mask, convert_mask_to_spans
from rlvisitor.analysis.checks.spec import RATE_METRICS, CheckSpec, describe_unknown_name
from rlvisitor.analysis.core.arrays import Array, Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.columns import OUTCOME
from rlvisitor.analysis.core.episode import INFO_PREFIX, EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.labels import Span
from rlvisitor.analysis.core.query.columns import is_text_column, list_query_columns, read_numbers
from rlvisitor.analysis.core.query.evaluation import evaluate_query
from rlvisitor.analysis.core.query.syntax import Arithmetic, ColumnName, Query, iterate_nodes
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.diagnosis import action_checks, critic_checks
from rlvisitor.analysis.diagnosis.checks import CHECKS
from rlvisitor.analysis.diagnosis.failure_checks import STEPS_BEFORE_FAILURE

Steps = Mapping[str, tuple[Span, ...]]
"""Step ranges by episode id."""


class UnknownValueError(VisitorError):
    """The episodes do not determine the metric, so the check neither passes nor fails."""


class Measurement(NamedTuple):
    """A metric's value, and what each episode contributes to it."""

    value: float
    episodes: Sequence[EpisodeInfo]
    episode_values: Mapping[str, float]
    raising_steps: Steps
    """The steps to show if the value is too high."""
    lowering_steps: Steps
    """The steps to show if it is too low."""


def measure_episodes(check: CheckSpec, agent: AgentEntry, read_table: Callable[[], StepTable]) -> Measurement:
    """Measure a metric other than `STEP_METRICS` on all episodes of `agent`, which has one condition.

    Raises:
        UnknownValueError: If an outcome is unknown, or a reward or the reward term is missing or not finite.
    """
    metric = check.metric_name
    if metric in RATE_METRICS:
        return _measure_rate(agent, metric.removesuffix("_rate"))
    if metric == "reward_term":
        values = _sum_reward_term(read_table(), check.term or "")
    elif metric == "mean_length":
        values = {info.id: float(info.length) for info in agent.episodes}
    else:
        values = {info.id: info.total_reward for info in agent.episodes if info.total_reward is not None}
        if len(values) < len(agent.episodes):
            raise UnknownValueError("The episodes have no rewards.")
        # A stored return skips the rewards that are not finite.
        if any(info.non_finite_count for info in agent.episodes):
            _validate_finite(read_table().get_values("reward"), "rewards")
    _validate_finite(value := sum(values.values()) / len(values), "sums")
    steps = {info.id: ((0, info.length),) for info in agent.episodes}
    return Measurement(value, agent.episodes, values, steps, steps)


def measure_query(check: CheckSpec, table: StepTable, query: Query) -> Measurement:
    """Measure how often `query` holds in `table`, which has one agent and condition.

    Raises:
        UnknownValueError: If the query reads a signal that the agent lacks, and so could never hold.
    """
    nodes, columns = [*iterate_nodes(query.root)], list_query_columns(table)
    tests_nan = any(
        isinstance(node, Arithmetic) and node.function in (np.isnan, np.isfinite) for node in nodes
    )
    agent = table.agents[0]
    for key in dict.fromkeys(node.key for node in nodes if isinstance(node, ColumnName)):
        if key == OUTCOME:
            _validate_outcomes(agent)
        elif key not in columns:
            # A simulator may set a key only when its event occurs.
            if agent.spec.is_imported or not key.startswith(INFO_PREFIX):
                raise UnknownValueError(f"The episodes have no column {key!r}.")
        elif not (is_text_column(columns[key]) or tests_nan) and np.isnan(read_numbers(table, key)).all():
            raise UnknownValueError(f"The column {key!r} is NaN at every step.")
    return _measure_mask(check, table, evaluate_query(table, query, allow_unknown_names=True))


def measure_finding(check: CheckSpec, table: StepTable, finding_steps: Steps) -> Measurement:
    """Measure how much of `table` the steps of the agent's finding of the kind `check.finding` cover.

    Raises:
        UnknownValueError: If there is no finding, and none could have been detected.
    """
    agent, kind = table.agents[0], check.finding or ""
    is_on_critic = CHECKS[kind].subject == "critic"
    min_step_count = (critic_checks if is_on_critic else action_checks).MIN_STEPS
    if not finding_steps:
        if is_on_critic and not all(episode.has_true_return for episode in table.episodes):
            raise UnknownValueError(f"A {kind} finding needs a critic whose units are known.")
        if len(table) < min_step_count or agent.default_group.is_cut_off:
            raise UnknownValueError(f"A {kind} finding needs uncapped episodes with {min_step_count} steps.")
    return _measure_mask(check, table, build_span_mask(table, finding_steps))


def _measure_mask(check: CheckSpec, table: StepTable, mask: Mask) -> Measurement:
    [frequency] = compute_frequencies(table, mask)
    fractions = np.add.reduceat(mask, table.starts[:-1], dtype=np.int64) / table.lengths
    counts_steps = check.metric_name == "fraction"
    values = (fractions if counts_steps else np.ceil(fractions)).tolist()
    return Measurement(
        frequency.step_fraction if counts_steps else frequency.episode_fraction,
        frequency.agent.episodes,
        dict(zip(table.episode_index_by_id, values, strict=True)),
        convert_mask_to_spans(table, mask),
        convert_mask_to_spans(table, ~mask),
    )


def _measure_rate(agent: AgentEntry, outcome: str) -> Measurement:
    _validate_outcomes(agent)
    values = {
        info.id: float(judgement.outcome == outcome)
        for info in agent.episodes
        if (judgement := agent.judgement_by_episode[info.id]).source != "unfinished"
    }
    steps = {info.id: ((max(0, info.length - STEPS_BEFORE_FAILURE), info.length),) for info in agent.episodes}
    return Measurement(sum(values.values()) / len(values), agent.episodes, values, steps, steps)


def _sum_reward_term(table: StepTable, term: str) -> dict[str, float]:
    """Return the term's contribution to the return of each episode."""
    sums = {}
    for episode in table.episodes:
        decomposition = table.reward_decompositions.get(episode.info.id)
        if decomposition is None or term not in decomposition.weights:
            names: Iterable[str] = decomposition.weights if decomposition else ()
            raise UnknownValueError(describe_unknown_name("reward term", term, [*names]))
        sums[episode.info.id] = float(decomposition.compute_contributions(episode)[term].sum())
    # A contribution counts NaN as 0, since a term may be logged on some steps only.
    if not np.isfinite(table.get_values(INFO_PREFIX + term)).any():
        raise UnknownValueError(f"The reward term {term!r} has no finite value.")
    return sums


def _validate_outcomes(agent: AgentEntry) -> None:
    outcomes = agent.default_group.outcomes
    if not outcomes.episode_count:
        raise UnknownValueError("No episode is finished, so none has an outcome.")
    if not outcomes.is_known:
        raise UnknownValueError(
            f"The outcome of {outcomes.counts['unknown']:,} of "
            f"{format_count(outcomes.episode_count, 'episode')} is unknown. "
            "Define success with `rlvisitor success`."
        )


def _validate_finite(values: Array | float, noun: str) -> None:
    if not np.isfinite(values).all():
        raise UnknownValueError(f"Some {noun} are NaN or infinite.")
