"""The row of a finding: its summary, evidence and advice."""

from dash import html

from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.components.common.check_button import build_finding_check_button
from rlvisitor.components.common.controls import Node, build_attributes, build_link, build_swatch

# The minimum severity of each level, whose name is also a CSS class.
SEVERITY_LEVELS = ((0.45, "serious"), (0.2, "notable"), (0, "minor"))
NO_FINDINGS_MESSAGE = (
    "No findings: no frequent failures or timeouts, stalls, policy collapse, value errors or regressions."
)


def build_finding_row(
    finding: Finding,
    agent_title: str,
    colour: str,
    condition_title: str,
    focus_tokens: list[str],
    links: dict[str, str],
    show_advice: bool,
) -> Node:
    """Build the row of `finding`.

    Args:
        condition_title: The title of its condition, or "" to show none.
        focus_tokens: The row is highlighted while the URL's `focus` contains all of them.
        links: URLs by label. The first opens the steps.
    """
    level = next(name for min_severity, name in SEVERITY_LEVELS if finding.severity >= min_severity)
    check_button = build_finding_check_button(finding, "link") if links else None
    header = [
        html.Span(finding.full_title, className=f"level {level}", title=level.capitalize()),
        build_swatch(colour),
        html.Span(agent_title, className="grow agent-name", title=agent_title),
        html.Span(
            [*(build_link(label, url) for label, url in links.items()), check_button], className="links"
        ),
    ]
    return html.Div(
        [
            html.Div(header, className="flex-between"),
            html.Small([html.B("Condition: "), condition_title], className="finding-condition")
            if condition_title
            else None,
            html.P(finding.sentence),
            html.Small(finding.evidence),
            html.Small([html.B("Try: "), finding.advice]) if show_advice else None,
        ],
        className="finding",
        **build_attributes(data_kind=finding.kind, data_selects=focus_tokens),
    )
