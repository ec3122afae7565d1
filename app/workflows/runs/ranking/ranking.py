"""The ranking of run groups, for the page, the command and `Workspace`."""

import numpy as np
from pydantic import Field

from rlvisitor.analysis.core.catalog import Catalog, Environment
from rlvisitor.analysis.runs.behaviour.differences import BehaviourComparison
from rlvisitor.analysis.runs.ranking.comparison import GroupComparison, compare_groups
from rlvisitor.analysis.runs.ranking.verdict import describe_sample_size, format_names, state_verdict
from rlvisitor.app.workflows.runs.metrics import describe_metric
from rlvisitor.app.workflows.runs.ranking.behaviour import compare_group_behaviour
from rlvisitor.app.workflows.runs.ranking.caveats import describe_incomparability, list_caveats
from rlvisitor.app.workflows.runs.ranking.options import DEFAULT_METRIC, RankingOptions
from rlvisitor.app.workflows.runs.ranking.scores import LOGGED_WINDOW_FRACTION, RunScore
from rlvisitor.app.workflows.runs.ranking.strata import (
    StratifiedScores,
    choose_score_ranges,
    describe_normalisation,
    is_fraction_metric,
    load_strata,
    normalise_score,
)
from rlvisitor.cache.store import Store


class Ranking(GroupComparison):
    """Which run group is better, and how the two best differ."""

    sentence: str
    metric: str
    score_title: str
    """The noun for the score, such as "return" or "normalised return"."""
    lower_is_better: bool
    environments: tuple[str, ...]
    """The titles of the strata. Behaviour is compared in the first."""
    score_ranges: dict[str, tuple[float, float]]
    """By environment, the scores that are normalised to 0 and 1. Empty if scores keep their units."""
    method: str
    """States what was scored, and any normalisation."""
    notes: tuple[str, ...]
    """What may bias or limit the comparison."""
    runs: tuple[RunScore, ...] = Field(repr=False)
    behaviour: BehaviourComparison | None = Field(None, repr=False)

    def __repr__(self) -> str:
        return f"<Ranking: {self.sentence}>"


def rank_groups(
    store: Store, catalog: Catalog, environment: Environment, options: RankingOptions, with_behaviour: bool
) -> Ranking:
    """Rank the groups of `environment`, across all environments that have them unless `options.env` is set.

    Raises:
        VisitorError: If an option is unknown to the workspace, or no run has a score.
    """
    scores = load_strata(store, catalog, environment, options)
    names, strata, _ = scores
    ranges = choose_score_ranges(catalog, strata, options)
    difference_text = next(
        filter(None, (describe_incomparability(item, options.metric) for item in strata)), ""
    )
    comparison = compare_groups(
        {
            name: [
                np.array(
                    [normalise_score(run.score, ranges.get(run.env)) for run in stratum.list_scores(name)]
                )
                for stratum in strata
            ]
            for name in names
        },
        lower_is_better=options.lower_is_better,
        is_comparable=not difference_text,
        is_fraction=is_fraction_metric(options.metric) and not ranges,
    )
    score_title = ("normalised " if ranges else "") + _format_score_title(options.metric)
    notes = [
        f"{stratum.environment.title}: {caveat}" if len(strata) > 1 else caveat
        for stratum in strata
        for caveat in list_caveats(stratum, options)
    ]
    method = _describe_scores(scores, options)
    best_names = comparison.groups[0].name, comparison.groups[:2][-1].name
    return Ranking(
        **dict(comparison),
        sentence=state_verdict(comparison, score_title, difference_text),
        metric=options.metric,
        score_title=score_title,
        lower_is_better=options.lower_is_better,
        environments=tuple(stratum.environment.title for stratum in strata),
        score_ranges=ranges,
        method=f"{method} {describe_normalisation(ranges, bool(options.score_ranges))}" if ranges else method,
        notes=tuple(filter(None, (*notes, *scores.notes, describe_sample_size(comparison)))),
        runs=tuple(score for stratum in strata for score in stratum.scores.values()),
        behaviour=compare_group_behaviour(store, strata[0], best_names)
        if with_behaviour and len(names) > 1
        else None,
    )


def _format_score_title(metric: str) -> str:
    info = describe_metric(metric)
    if not info.is_recorded:
        return info.title
    return "return" if metric == DEFAULT_METRIC else info.title[0].lower() + info.title[1:]


def _describe_scores(scores: StratifiedScores, options: RankingOptions) -> str:
    runs = [score for stratum in scores.strata for score in stratum.scores.values()]
    titles = format_names([stratum.environment.title for stratum in scores.strata])
    step_text = "" if options.step is None else f" up to step {options.step:,}"
    if not describe_metric(options.metric).is_recorded:
        source = (
            f"its mean {options.metric} over the last {LOGGED_WINDOW_FRACTION:.0%} of its steps{step_text}"
        )
    else:
        counts = [
            len(stratum.checkpoints[run_id].episodes)
            for stratum in scores.strata
            for run_id in stratum.scores
        ]
        count_text = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
        conditions = "; ".join(dict.fromkeys(run.condition or "" for run in runs))
        source = (
            f"from {count_text} episode{'s' if max(counts) > 1 else ''} of its last checkpoint{step_text} "
            f"({conditions})"
        )
    direction = " Lower is better." if options.lower_is_better else ""
    return f"Each run's score in {titles} is {source}.{direction}"
