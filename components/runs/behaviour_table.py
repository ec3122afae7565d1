"""The table of differences in behaviour between two run groups."""

from collections.abc import Callable, Mapping

from dash import html

from rlvisitor.analysis.core.formatting import format_number, format_percent
from rlvisitor.analysis.runs.behaviour.differences import BehaviourComparison, BehaviourDifference, GroupRate
from rlvisitor.components.common.controls import Node, build_link, build_swatch
from rlvisitor.components.runs.ranking_charts import build_status_tag

UrlFactory = Callable[[BehaviourDifference, str], str]
"""Maps a difference and one group's query to the URL of those steps."""


def build_behaviour_table(
    behaviour: BehaviourComparison, colours: Mapping[str, str], get_url: UrlFactory
) -> Node:
    """Build a section for each kind of difference, with each group's rate and a mark for each run."""
    names = behaviour.first, behaviour.second
    steps_text = f"share of the first {behaviour.horizon:,} steps, compared at equal step indices"
    sections = (
        ("outcome", "Outcomes", "share of episodes"),
        ("ending", "Kinds of failure", "share of episodes"),
        ("finding", "Findings", "share of episodes"),
        ("state", "States", steps_text),
        ("action", "Actions", steps_text),
    )
    length_cells = (html.Td(f"{format_number(length)} steps") for length in behaviour.mean_lengths)
    rows = [html.Tr([html.Td("episode length"), *length_cells, html.Td()])]
    for kind, title, unit in sections:
        differences = [difference for difference in behaviour.differences if difference.kind == kind]
        if differences or kind in ("state", "action"):
            hint = unit if differences else "none differs consistently across seeds"
            rows.append(html.Tr(html.Th([title, html.Small(hint)], colSpan=4)))
        for difference in differences:
            cells = (
                _build_rate_cell(rate, colours[name], rate.query and get_url(difference, rate.query))
                for name, rate in zip(names, (difference.first, difference.second), strict=True)
            )
            rows.append(html.Tr([html.Td(difference.title), *cells, html.Td(_build_evidence(difference))]))
    headings = (html.Th([build_swatch(colours[name]), name], title=name) for name in names)
    header = html.Thead(html.Tr([html.Th(), *headings, html.Th("Across seeds")]))
    return html.Table([header, html.Tbody(rows)], className="behaviour-table")


def _build_rate_cell(rate: GroupRate, colour: str, url: str | None) -> Node:
    shapes = [
        html.I(className="rate-bar", style={"width": f"{rate.rate:.1%}"}),
        *(html.I(className="interval-run", style={"left": f"{value:.1%}"}) for value in rate.run_rates),
    ]
    tooltip = f"By run: {', '.join(map(format_percent, rate.run_rates))}"
    content = [
        html.B(format_percent(rate.rate)),
        html.Div(shapes, className="rate-track", style={"color": colour}, title=tooltip),
        build_link("Steps", url, tooltip="Open these steps in Explore") if url else html.Span(),
    ]
    return html.Td(html.Div(content, className="rate-cell"))


def _build_evidence(difference: BehaviourDifference) -> Node:
    if not difference.effect_size:
        return build_status_tag("equal", False, "Both groups have the same rate.")
    tooltip = (
        f"{format_percent(difference.consistency)} of the pairs of runs differ in this direction. "
        f"p = {difference.adjusted_p_value:.2g}, adjusted for everything that was compared."
    )
    if difference.is_confirmed:
        return build_status_tag("confirmed", True, tooltip)
    is_separated = difference.consistency == 1 and len(difference.first.run_rates) > 1 < len(
        difference.second.run_rates
    )
    return build_status_tag(
        "in every run, unconfirmed" if is_separated else "could be chance", False, tooltip
    )
