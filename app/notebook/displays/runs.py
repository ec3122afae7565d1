"""The displays of run groups, rankings and check results."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dash import html

from rlvisitor.analysis.checks.verdict import CheckReport, CheckVerdict
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.app.notebook.displays.context import DisplayContext
from rlvisitor.app.notebook.displays.tables import MAX_ROWS, build_listing, build_omission_note
from rlvisitor.app.presenters.ranking import build_score_panels
from rlvisitor.app.workflows.runs.groups import list_run_groups
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking
from rlvisitor.components.common.controls import Node, build_panel, build_swatch
from rlvisitor.components.runs.behaviour_table import build_behaviour_table
from rlvisitor.components.runs.checks import STATUS_STYLES, build_status_chips, build_verdict_row
from rlvisitor.components.runs.colours import assign_group_colours
from rlvisitor.components.runs.table import serialise_run_table


def build_group_list_display(groups: Sequence[RunGroup], _context: DisplayContext) -> list[Node]:
    """Build a table of groups for each environment."""
    groups_by_env: dict[str, list[RunGroup]] = {}
    for group in groups:
        groups_by_env.setdefault(group.runs[0].agents[-1].spec.env.id, []).append(group)
    panels = [_build_run_table(*item, lists_runs=False) for item in [*groups_by_env.items()][:MAX_ROWS]]
    return [*panels, build_omission_note(groups_by_env, MAX_ROWS)]


def build_group_display(group: RunGroup, _context: DisplayContext) -> list[Node]:
    return [_build_run_table(group.name, [group], lists_runs=True)]


def _build_run_table(title: str, groups: Sequence[RunGroup], lists_runs: bool) -> Node:
    def get_cells(row: dict[str, Any]) -> list[object]:
        name = [build_swatch(row["colour"]), " ", row["name"], " ", html.Small(row["note"])]
        return [name, *(cell.text for cell in row["cells"])]

    conditions: dict[str, str] = {}
    for group in groups:
        [(name, _)] = Counter(run.agents[-1].default_group.name for run in group.runs).most_common(1)
        conditions |= dict.fromkeys((run.id for run in group.runs), name)
    table = serialise_run_table(groups, conditions)
    condition_name = "; ".join(dict.fromkeys(conditions.values()))
    headings = ["Run" if lists_runs else "Group", *(column["title"] for column in table["columns"])]
    rows = table["groups"][0]["runs"] if lists_runs else table["groups"]
    return build_panel(title, *build_listing(headings, rows, get_cells), hint=f"Condition: {condition_name}")


def _assign_ranking_colours(ranking: Ranking, context: DisplayContext) -> dict[str, str]:
    """Return the colours of the Runs page or, if the groups have changed, colours in the order of rank."""
    if agent_id := next((run.agent for run in ranking.runs if run.agent), None):
        with suppress(VisitorError):
            source = context.get_source(agent_id)
            colours = assign_group_colours(list_run_groups(source.store, source.environment))
            if all(group.name in colours for group in ranking.groups):
                return colours
    return assign_group_colours([RunGroup(group.name, {}, ()) for group in ranking.groups])


def build_ranking_display(ranking: Ranking, context: DisplayContext) -> list[Node]:
    colours = _assign_ranking_colours(ranking, context)
    panels = build_score_panels(ranking, None, colours, "")
    if behaviour := ranking.behaviour:
        content = [
            html.P(behaviour.sentence, className="behaviour-sentence padded"),
            *(html.P(note, className="ranking-note padded") for note in behaviour.notes),
            build_behaviour_table(behaviour, colours, lambda _difference, _query: ""),
        ]
        panels.append(build_panel("Differences in behaviour", *content))
    return panels


def build_check_report_display(report: CheckReport, context: DisplayContext) -> list[Node]:
    return build_verdict_list_display(report.checks, context)


def build_verdict_display(verdict: CheckVerdict, context: DisplayContext) -> list[Node]:
    return build_verdict_list_display([verdict], context)[1:]


def build_verdict_list_display(verdicts: Sequence[CheckVerdict], _context: DisplayContext) -> list[Node]:
    """Build the count of each status, and a panel for each check. Failures come first."""
    ranked_verdicts = sorted(verdicts, key=lambda verdict: [*STATUS_STYLES].index(verdict.status))
    rows_by_name: dict[str, list[Node]] = {}
    for verdict in ranked_verdicts[:MAX_ROWS]:
        rows_by_name.setdefault(verdict.name, []).append(build_verdict_row(verdict.status, verdict, ""))
    return [
        html.Div(build_status_chips([verdict.status for verdict in verdicts]), className="chips"),
        *(
            build_panel(name, *rows, hint=format_count(len(rows), "agent"))
            for name, rows in rows_by_name.items()
        ),
        build_omission_note(verdicts, MAX_ROWS),
    ]
