"""The environments in which groups are compared, and the normalisation of their scores."""

from collections.abc import Sequence
from typing import NamedTuple

from rlvisitor.analysis.core.catalog import Catalog, Environment
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.analysis.runs.ranking.verdict import format_names
from rlvisitor.app.workflows.runs.groups import get_group, list_run_groups
from rlvisitor.app.workflows.runs.metric_names import QUERY_PREFIX
from rlvisitor.app.workflows.runs.metrics import choose_condition_name, list_metrics
from rlvisitor.app.workflows.runs.ranking.options import RankingOptions
from rlvisitor.app.workflows.runs.ranking.scores import EnvironmentScores, load_scores
from rlvisitor.cache.store import Store

MAX_GROUPS = 200


class StratifiedScores(NamedTuple):
    """The scores of groups that have at least one in each of `strata`."""

    group_names: list[str]
    strata: list[EnvironmentScores]
    """The main environment first."""
    notes: list[str]


def choose_environment(store: Store, catalog: Catalog, options: RankingOptions) -> Environment:
    """Return `options.env`, else the latest environment that has all of `options.groups`, else the latest."""
    if options.groups and not options.env:
        for environment in sorted(catalog.environments, key=lambda env: -env.added_at):
            if {*options.groups} <= {group.name for group in list_run_groups(store, environment)}:
                return environment
    return catalog.get_environment(options.env)


def load_main_scores(store: Store, environment: Environment, options: RankingOptions) -> EnvironmentScores:
    """Score the requested groups of `environment`.

    Raises:
        VisitorError: If a group, the metric or the condition is unknown, or no run has a score.
    """
    all_groups = list_run_groups(store, environment)
    groups = [get_group(all_groups, name) for name in dict.fromkeys(options.groups)] or all_groups
    if len(groups) > MAX_GROUPS:
        raise VisitorError(f"At most {MAX_GROUPS} groups can be ranked, got {len(groups)}. Name fewer.")
    choose_condition_name(environment, options.condition)
    scores = load_scores(store, environment, groups, options)
    if not scores.scores:
        if not (metric_names := [metric.name for metric in list_metrics(store, environment)]):
            raise VisitorError(f"{environment.title} has no episodes and no logs to rank its runs by.")
        validate_name(options.metric, metric_names, "metric")
        step_text = "" if options.step is None else f" at or before step {options.step:,}"
        condition_text = f" in the condition {options.condition!r}" if options.condition else ""
        raise VisitorError(f"None of these runs has a finite {options.metric}{condition_text}{step_text}.")
    return scores


def load_strata(
    store: Store, catalog: Catalog, environment: Environment, options: RankingOptions
) -> StratifiedScores:
    """Score the groups in `environment` and, unless `options.env` is set, wherever else all have scores."""
    main_scores = load_main_scores(store, environment, options)
    names = [group.name for group in main_scores.groups if main_scores.list_scores(group.name)]
    strata, partial_titles = [main_scores], []
    for other in catalog.environments if len(names) > 1 and not options.env else ():
        if other.key == environment.key:
            continue
        groups = [group for group in list_run_groups(store, other) if group.name in names]
        if len(groups) == len(names) and (scores := _find_scores(store, other, groups, options)):
            strata.append(scores)
        elif len(groups) > 1:
            partial_titles.append(other.title)
    notes = (
        [f"Left out, because not every group has a score there: {format_names(partial_titles)}."]
        if partial_titles
        else []
    )
    return StratifiedScores(names, strata, notes)


def choose_score_ranges(
    catalog: Catalog, strata: Sequence[EnvironmentScores], options: RankingOptions
) -> dict[str, tuple[float, float]]:
    """Return the scores that map to 0 and 1 by environment title, or nothing if scores keep their units.

    Raises:
        VisitorError: If `options.score_ranges` is given, and lacks one of `strata` or names no environment.
    """
    titles = [stratum.environment.title for stratum in strata]
    if options.score_ranges:
        ranges = {catalog.get_environment(name).title: ends for name, ends in options.score_ranges.items()}
        if missing_titles := [title for title in titles if title not in ranges]:
            raise VisitorError(
                f"The score ranges must cover every environment, but lack {format_names(missing_titles)}."
            )
        return {title: ranges[title] for title in titles}
    if len(strata) == 1 or is_fraction_metric(options.metric):
        return {}
    values = ([score.score for score in stratum.scores.values()] for stratum in strata)
    return {title: (min(scores), max(scores)) for title, scores in zip(titles, values, strict=True)}


def normalise_score(score: float, score_range: tuple[float, float] | None) -> float:
    """Map `score_range` linearly to [0, 1]. An empty range gives 0.5, and None leaves `score` unchanged."""
    if score_range is None:
        return score
    low, high = score_range
    return (score - low) / (high - low) if low < high else 0.5


def describe_normalisation(ranges: dict[str, tuple[float, float]], is_given: bool) -> str:
    source = "the given range" if is_given else "the range of the compared runs"
    texts = (
        f"{title} {format_number(low)} to {format_number(high)}" for title, (low, high) in ranges.items()
    )
    return f"Scores are normalised so that {source} is 0 to 1: {'; '.join(texts)}."


def is_fraction_metric(metric: str) -> bool:
    return metric == "success_rate" or metric.startswith(QUERY_PREFIX)


def _find_scores(
    store: Store, environment: Environment, groups: Sequence[RunGroup], options: RankingOptions
) -> EnvironmentScores | None:
    """Return the scores of `groups`, or None unless each has one."""
    # A saved query belongs to one environment, and raises in any other.
    if options.metric.startswith(QUERY_PREFIX) and all(
        metric.name != options.metric for metric in list_metrics(store, environment)
    ):
        return None
    scores = load_scores(store, environment, groups, options)
    return scores if all(scores.list_scores(group.name) for group in groups) else None
