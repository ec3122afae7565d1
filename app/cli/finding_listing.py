"""The text of findings and of a diagnosis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult, Status
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.workflows.diagnose.report import DiagnosisReport

STATUS_HEADINGS: dict[Status, str] = {
    "noted": "Noted",
    "passed": "Tested and fine",
    "inconclusive": "Inconclusive",
    "untested": "Could not be tested",
    "running": "Not finished",
}


def format_finding(finding: Finding, heading: str, titles: Mapping[str, str]) -> str:
    """Format `finding` as a paragraph. `titles` maps agent ids to titles."""
    lines = [finding.sentence, finding.evidence]
    if finding.cause and (checkpoint_id := finding.cause.first_checkpoint):
        lines.append(f"Since: {titles.get(checkpoint_id, checkpoint_id)}")
    lines.append(f"Try: {finding.advice}")
    if finding.episode:
        lines.append(f"See: {finding.episode}, steps {finding.start} to {finding.end - 1}")
    return "\n  ".join([heading, *lines])


def format_diagnosis(report: DiagnosisReport, titles: Mapping[str, str], shows_details: bool) -> str:
    """Format the performance, the findings, and then the other results by status."""
    work = (
        f"played {format_count(report.episodes, 'episode')} in {report.seconds:.0f} s"
        if report.episodes
        else "stored episodes only"
    )
    header = [f"{titles[report.agent]} ({report.condition}): {work}"]
    results = []
    for result in report.experiments:
        if result.name == "performance":
            header.append(_format_entry(result.sentence, result.details if shows_details else ()))
        else:
            results.append(result)
    paragraphs = ["\n  ".join(header), *([] if report.causes else [_describe_missing_cause(results)])]
    paragraphs += [
        format_finding(
            finding,
            f"{finding.title}: {finding.cause.name}" if finding.cause else f"Symptom: {finding.title}",
            titles,
        )
        for finding in report.findings
    ]
    for status, heading in STATUS_HEADINGS.items():
        if lines := [*_iter_entries((item for item in results if item.status == status), shows_details)]:
            paragraphs.append("\n  ".join([heading, *lines]))
    return "\n\n".join(paragraphs)


def _describe_missing_cause(results: Sequence[ExperimentResult]) -> str:
    if open_count := sum(result.status not in ("noted", "passed") for result in results):
        return (
            f"No cause was found, but {open_count} of {format_count(len(results), 'experiment')} "
            "reached no conclusion."
        )
    return "No cause was found."


def _iter_entries(results: Iterable[ExperimentResult], shows_details: bool) -> Iterator[str]:
    """Yield an entry for each result. Results with the same text, such as a load error, share one."""
    titles_by_text = defaultdict(list)
    for result in results:
        titles_by_text[result.sentence, result.details if shows_details else ()].append(result.title)
    for (sentence, details), titles in titles_by_text.items():
        yield _format_entry(": ".join(filter(None, (", ".join(titles), sentence))), details)


def _format_entry(summary: str, details: Iterable[str]) -> str:
    return "\n    ".join([summary, *details])
