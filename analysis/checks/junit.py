"""The results of checks as JUnit XML, which CI services display."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rlvisitor.analysis.checks.verdict import CheckVerdict

MAX_LISTED_VIOLATIONS = 100
# XML 1.0 cannot hold these, even as character references.
_INVALID_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def format_junit(suite_name: str, verdicts: Sequence[CheckVerdict], dashboard_url: str) -> bytes:
    """Return a test case for each verdict. One that cannot be told is an error, and not skipped."""
    statuses = [verdict.status for verdict in verdicts]
    counts = {
        "name": suite_name,
        "tests": str(len(verdicts)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("unknown")),
    }
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, skipped="0")
    for verdict in verdicts:
        case = SubElement(suite, "testcase", name=verdict.name, classname=verdict.agent_title or suite_name)
        lines = [verdict.message, *verdict.format_violations(dashboard_url, MAX_LISTED_VIOLATIONS)]
        if verdict.passed:
            detail = SubElement(case, "system-out")
        else:
            tag = "error" if verdict.passed is None else "failure"
            detail = SubElement(case, tag, message=verdict.message, type=verdict.metric or "error")
        detail.text = "\n".join(lines)
    indent(root)
    text = _INVALID_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()
