"""The list of findings on the Agents page, in Explore and in the report."""

from collections.abc import Sequence
from urllib.parse import urlencode

from rlvisitor.analysis.core.catalog import Environment, build_short_titles
from rlvisitor.analysis.core.columns import CONDITION, FINDING
from rlvisitor.analysis.core.conditions import build_condition_titles
from rlvisitor.analysis.diagnosis.checks import CHECKS
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.url_state import build_range_params
from rlvisitor.app.workflows.feedback.session_setup import get_feedback_error
from rlvisitor.components.agents.findings import build_finding_row
from rlvisitor.components.common.colours import assign_agent_colours
from rlvisitor.components.common.controls import Node

MAX_LISTED_FINDINGS = 60
STEPS_LINK_LABEL = "See the steps"


def build_finding_rows(
    environment: Environment, findings: Sequence[Finding], prefix: str | None, embedding_name: str = ""
) -> list[Node]:
    """Build a row for each of the first `MAX_LISTED_FINDINGS` findings.

    `prefix` is the dashboard's URL prefix. If it is None, as in a report, the rows have no links.
    """
    titles, colours = build_short_titles(environment.agents), assign_agent_colours(environment.agents)
    # With one condition, it is neither shown nor selected.
    conditions = environment.conditions
    condition_titles = build_condition_titles(conditions) if len(conditions) > 1 else {}

    # Repeated advice is shown only with its first finding.
    first_finding_by_advice = {finding.advice: finding for finding in reversed(findings)}
    return [
        build_finding_row(
            finding,
            titles[finding.agent],
            colours[finding.agent],
            "" if finding.cause else condition_titles.get(finding.condition, ""),
            _list_focus_tokens(environment, finding),
            build_finding_links(environment, finding, prefix, embedding_name) if prefix else {},
            show_advice=first_finding_by_advice[finding.advice] is finding,
        )
        for finding in findings[:MAX_LISTED_FINDINGS]
    ]


def build_finding_links(
    environment: Environment, finding: Finding, prefix: str, embedding_name: str = ""
) -> dict[str, str]:
    """Return URLs by label. A cause whose episodes were deleted has no link to steps."""
    params = {
        "env": environment.key,
        "map": embedding_name,
        "panel": "findings",
        "focus": _list_focus_tokens(environment, finding),
        "curve": "" if finding.cause else CHECKS[finding.kind].curve,
        **build_range_params(finding.episode, finding.start, finding.start, finding.end),
    }
    query = urlencode({key: value for key, value in params.items() if value != ""}, doseq=True)
    links = {STEPS_LINK_LABEL: f"{prefix}explore?{query}"} if finding.episode else {}
    if finding.other:
        # The condition of a cause is that of its example, which the other agent lacks.
        has_condition = len(environment.conditions) > 1 and not finding.cause
        compare_query = urlencode(
            {"env": environment.key, "a": finding.other, "b": finding.agent}
            | ({"condition": finding.condition} if has_condition else {})
        )
        links["Compare"] = f"{prefix}compare?{compare_query}"
    agent = next(agent for agent in environment.agents if agent.id == finding.agent)
    if not finding.cause and not get_feedback_error(agent):
        links["Correct"] = f"{prefix}teach/correct?{query}"
    return links


def _list_focus_tokens(environment: Environment, finding: Finding) -> list[str]:
    condition_tokens = [f"{CONDITION}:{finding.condition}"] if len(environment.conditions) > 1 else []
    return [f"agent:{finding.agent}", *condition_tokens, f"{FINDING}:{finding.kind}"]
