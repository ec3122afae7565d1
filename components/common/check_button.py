"""The button that turns a finding or a saved query into a check."""

from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.components.common.controls import Node, build_button

REQUEST_STORE_ID = "add-check-request"


def build_finding_check_button(finding: Finding, style: str) -> Node:
    """Build the button of `finding`, with the CSS class `style`."""
    request = {"finding": finding.kind, "agent": finding.agent, "condition": finding.condition}
    return _build_check_button("Add a check that fails for as long as this fault remains", style, request)


def build_query_check_button(environment_key: str, label_name: str) -> Node:
    request = {"query": label_name, "env": environment_key}
    return _build_check_button(f"Add a check that limits how often {label_name} holds", "link", request)


def _build_check_button(tooltip: str, style: str, request: dict[str, str]) -> Node:
    return build_button(
        "Add check", tooltip, f"{style} add-check if-writable", data_send={REQUEST_STORE_ID: request}
    )
