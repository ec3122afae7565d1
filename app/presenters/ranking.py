"""The panels of a ranking of run groups."""

from collections.abc import Mapping
from urllib.parse import urlencode

from dash import dcc, html

from rlvisitor.analysis.core.catalog import Catalog, Environment
from rlvisitor.analysis.core.columns import FINDING
from rlvisitor.analysis.core.formatting import format_number
from rlvisitor.analysis.runs.behaviour.differences import BehaviourComparison, BehaviourDifference
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking
from rlvisitor.app.workflows.runs.ranking.strata import normalise_score
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.figures import GRAPH_CONFIG
from rlvisitor.components.runs.behaviour_table import build_behaviour_table
from rlvisitor.components.runs.ranking_charts import (
    RunMark,
    build_improvement_plot,
    build_interval_plot,
    build_profile_figure,
)

MAX_PROFILES = 8
# With more groups, only the pairs of the first are plotted.
MAX_GROUPS_FOR_ALL_PAIRS = 4
MAX_PLOTTED_PAIRS = 8


def build_score_panels(
    ranking: Ranking, catalog: Catalog | None, colours: Mapping[str, str], prefix: str
) -> list[Node]:
    """Build the verdict, the interval plot, the profiles and the probabilities of improvement.

    Without a `catalog`, the marks of the runs have no links.
    """
    verdict = html.Section(
        [
            html.P(ranking.sentence, className="ranking-sentence"),
            html.P(ranking.method, className="hint"),
            *(html.P(note, className="ranking-note") for note in ranking.notes),
        ],
        className=f"panel ranking-verdict {'decided' if ranking.winner else ''}",
    )
    intervals = build_panel(
        f"IQM {ranking.score_title}",
        build_interval_plot(ranking.groups, _list_run_marks(ranking, catalog, prefix), colours),
        hint="Line: 95% interval, widened for few runs. Bar: percentile bootstrap interval. Rings: runs.",
    )
    profile_groups = ranking.groups[:MAX_PROFILES]
    figure = build_profile_figure(profile_groups, colours, ranking.score_title)
    profiles = build_panel(
        "Performance profiles",
        html.Div(
            dcc.Graph(figure=figure, config=GRAPH_CONFIG, style={"height": "100%"}),
            className="ranking-profiles",
        ),
        hint=f"The {'lower' if ranking.lower_is_better else 'higher'} curve is better."
        + (f" The best {MAX_PROFILES} groups." if len(ranking.groups) > MAX_PROFILES else ""),
    )
    return [
        verdict,
        intervals,
        html.Div([profiles, _build_improvement_panel(ranking, colours)], className="ranking-pair"),
    ]


def build_behaviour_content(
    behaviour: BehaviourComparison, environment: Environment, colours: Mapping[str, str], prefix: str
) -> list[Node]:
    """Build the sentence and the table of `behaviour`, with links to the steps in Explore."""

    def get_url(difference: BehaviourDifference, query: str) -> str:
        focus = {"focus": f"{FINDING}:{difference.key}"} if difference.kind == "finding" else {}
        return (
            f"{prefix}explore?{urlencode({'env': environment.key, 'where': query, 'only': 'true', **focus})}"
        )

    return [
        html.P(behaviour.sentence, className="behaviour-sentence"),
        *(html.P(note, className="ranking-note") for note in behaviour.notes),
        build_behaviour_table(behaviour, colours, get_url),
    ]


def _build_improvement_panel(ranking: Ranking, colours: Mapping[str, str]) -> Node:
    if not ranking.pairs:
        return None
    pairs, hint = ranking.pairs, "That one run of the first group beats one of the second."
    if len(ranking.groups) > MAX_GROUPS_FOR_ALL_PAIRS:
        pairs = pairs[: min(len(ranking.groups) - 1, MAX_PLOTTED_PAIRS)]
        hint = f"The first group against the next {len(pairs)}."
    return build_panel("Probability of improvement", build_improvement_plot(pairs, colours), hint=hint)


def _list_run_marks(ranking: Ranking, catalog: Catalog | None, prefix: str) -> dict[str, list[RunMark]]:
    marks: dict[str, list[RunMark]] = {group.name: [] for group in ranking.groups}
    for run in ranking.runs:
        env_key = catalog and catalog.get_environment(run.env).key
        params = {"env": env_key, "focus": f"agent:{run.agent}", "only": "true"}
        step_text = "" if run.step is None else f" at step {run.step:,}"
        marks[run.group].append(
            (
                normalise_score(run.score, ranking.score_ranges.get(run.env)),
                f"{run.run}: {format_number(run.score)} in {run.env}{step_text}",
                f"{prefix}explore?{urlencode(params)}" if run.agent and env_key else None,
            )
        )
    return marks
