"""The card of a check: its definition, each agent's result, and the episodes that violate it."""

from collections.abc import Collection, Sequence

from dash import html

from rlvisitor.analysis.checks.spec import CheckSpec
from rlvisitor.analysis.checks.verdict import CheckVerdict
from rlvisitor.analysis.core.formatting import format_count, format_number
from rlvisitor.components.common.controls import Node, build_attributes, build_icon_button, build_link

REQUEST_STORE_ID = "checks-request"
MAX_LISTED_AGENTS = 100
MAX_UNFOLDED_AGENTS = 6
MAX_LISTED_VIOLATIONS = 8
# The label of each status and the class that colours it, the most urgent first.
STATUS_STYLES = {
    "failed": ("Failed", "status-found"),
    "invalid": ("Invalid", "status-noted"),
    "unknown": ("Cannot tell", "status-inconclusive"),
    "unrecorded": ("Not run", "status-untested"),
    "passed": ("Passed", "status-passed"),
}


def get_verdict_status(verdict: CheckVerdict, unrecorded_agents: Collection[str]) -> str:
    return "unrecorded" if verdict.passed is None and verdict.agent in unrecorded_agents else verdict.status


def get_check_status(verdicts: Sequence[CheckVerdict], unrecorded_agents: Collection[str]) -> str:
    """Return the most urgent status of `verdicts`, which only an invalid check lacks."""
    statuses = {get_verdict_status(verdict, unrecorded_agents) for verdict in verdicts} or {"invalid"}
    return next(status for status in STATUS_STYLES if status in statuses)


def build_status_chips(statuses: Sequence[str]) -> list[Node]:
    """Build a chip with the count of each of `statuses`."""
    return [
        html.Span([_build_mark(status), f"{count:,} {label.lower()}"], className="experiment-chip")
        for status, (label, _) in STATUS_STYLES.items()
        if (count := statuses.count(status))
    ]


def build_check_card(
    check: CheckSpec,
    verdicts: Sequence[CheckVerdict],
    unrecorded_agents: Collection[str],
    error: str | None,
    prefix: str,
) -> Node:
    """Build the card of `check`, which has `verdicts` or else an `error`. `prefix` starts each URL."""
    status = get_check_status(verdicts, unrecorded_agents)
    label, class_name = STATUS_STYLES[status]
    buttons = [
        build_icon_button(
            icon, f"{verb.capitalize()} {check.name}", data_send={REQUEST_STORE_ID: {verb: check.name}}
        )
        for icon, verb in (("pen", "edit"), ("bin", "delete"))
    ]
    definition = f"{check.subject}: {check.threshold_text}"
    if check.env:
        definition += f", in {check.env}"
    header = html.Header(
        [
            html.Span(label, className="check-status"),
            html.H2(check.name, title=check.name),
            html.Code(definition, title=definition, className="grow"),
            html.Span(buttons, className="if-writable check-buttons"),
        ]
    )
    ranked_verdicts = sorted(
        ((get_verdict_status(verdict, unrecorded_agents), verdict) for verdict in verdicts),
        key=lambda pair: [*STATUS_STYLES].index(pair[0]),
    )
    rows = [build_verdict_row(*pair, prefix) for pair in ranked_verdicts[:MAX_LISTED_AGENTS]]
    if len(verdicts) > MAX_LISTED_AGENTS:
        rows.append(html.P("The command rlvisitor check lists the others.", className="hint padded"))
    if len(rows) > MAX_UNFOLDED_AGENTS:
        summary = html.Summary(format_count(len(verdicts) - MAX_UNFOLDED_AGENTS, "more agent"))
        rows[MAX_UNFOLDED_AGENTS:] = [html.Details([summary, *rows[MAX_UNFOLDED_AGENTS:]], className="more")]
    return html.Section(
        [header, html.P(error, className="error padded") if error else None, *rows],
        className=f"panel check-card {class_name}",
        **build_attributes(data_check=check.name, data_status=status),
    )


def build_verdict_row(status: str, verdict: CheckVerdict, prefix: str) -> Node:
    message = verdict.message
    if status == "unrecorded":
        message = "Run the checks to record the episodes that this needs."
    links: list[Node] = [
        build_link(
            f"{item.title}, {item.steps_text}",
            prefix + item.link,
            "check-violation",
            f"Open in Explore. This episode's value is {format_number(item.value)}.",
        )
        for item in verdict.violations[:MAX_LISTED_VIOLATIONS]
    ]
    if (omitted_count := len(verdict.violations) - len(links)) > 0:
        links.append(html.Small(f"and {omitted_count:,} more"))
    return html.Div(
        [
            _build_mark(status),
            html.Div([html.B(verdict.agent_title), html.Small(verdict.condition)], className="check-agent"),
            html.Span(format_number(verdict.value), className="check-value"),
            html.Div([html.P(message), html.Div(links, className="check-violations") if links else None]),
        ],
        className="check-row",
    )


def _build_mark(status: str) -> Node:
    label, class_name = STATUS_STYLES[status]
    return html.I(className=f"status-mark {class_name}", title=label)
