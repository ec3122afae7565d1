"""The Markdown tables and totals of the benchmark."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from benchmarks.causes.scoring import CaseResult

MISSING = "–"
TIME_COLUMNS = ("Wall s", "First result s", "First cause s")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def format_finding(finding: Mapping[str, Any]) -> str:
    return f"{finding['kind']} `{cause['name']}`" if (cause := finding.get("cause")) else finding["kind"]


def get_times(result: CaseResult) -> tuple[float | None, ...]:
    return result.wall_seconds, result.first_result_seconds, result.first_cause_seconds


def format_times(result: CaseResult) -> list[str]:
    return [MISSING if seconds is None else f"{seconds:.0f}" for seconds in get_times(result)]


def format_case_row(result: CaseResult) -> list[str]:
    if result.kind == "critical-step":
        expected, actual = f"critical-step t={result.critical_step}", f"t={result.output.get('t')}"
    else:
        expected = f"{result.kind} " + " or ".join(f"`{name}`" for name in result.cause_names)
        actual = format_finding(result.findings[0]) if result.findings else MISSING
    onset_error = f"wrong: {result.reported_onset_step}, not {' or '.join(map(str, result.onset_steps))}"
    onset = {None: MISSING, True: "correct", False: onset_error}[result.is_onset_correct]
    actual = actual if result.output else MISSING
    return [result.name, result.weight_origin, expected, actual, result.verdict, onset, *format_times(result)]


def format_control_row(result: CaseResult) -> list[str]:
    causes = ", ".join(map(format_finding, result.causes)) or MISSING
    return [result.name, causes, result.verdict, *format_times(result)]


def list_totals(results: Sequence[CaseResult]) -> list[str]:
    """Return the totals of one set. A case that did not verify counts toward no rate."""
    counts = Counter(result.verdict for result in results)
    onsets = Counter(result.is_onset_correct for result in results)
    lines = []
    if case_count := counts["hit"] + counts["miss"]:
        lines += [
            f"Correct cause first: {counts['hit']} of {case_count} ({counts['hit'] / case_count:.0%})",
            f"Correct first checkpoint: {onsets[True]} of {onsets[True] + onsets[False]} hits with an onset",
        ]
    if control_count := counts["no cause"] + counts["false cause"]:
        lines.append(f"Controls with a false cause: {counts['false cause']} of {control_count}")
    diagnoses = [result for result in results if "experiments" in result.output]
    for title, column in zip(TIME_COLUMNS, zip(*map(get_times, diagnoses), strict=True), strict=False):
        if times := [seconds for seconds in column if seconds is not None]:
            lines.append(
                f"{title.removesuffix(' s')} time: median {median(times):.0f} s, max {max(times):.0f} s"
            )
    lines += [
        f"Not verified: {item.name}: {item.verification_error}" for item in results if item.verification_error
    ]
    lines += [f"Command failed: {item.name}: {item.command_error}" for item in results if item.command_error]
    return lines


def format_summary(results: Sequence[CaseResult]) -> str:
    """Return a section for each set, with its cases, its controls and its totals."""
    blocks = []
    for set_name in dict.fromkeys(result.set_name for result in results):
        members = [result for result in results if result.set_name == set_name]
        blocks.append(f"## The {set_name} set")
        if cases := [result for result in members if result.kind]:
            header = (
                "Case",
                "Weights",
                "Expected",
                "First finding",
                "Verdict",
                "First checkpoint",
                *TIME_COLUMNS,
            )
            blocks.append(format_table(header, map(format_case_row, cases)))
        if controls := [result for result in members if not result.kind]:
            header = "Control", "Causes", "Verdict", *TIME_COLUMNS
            blocks.append(format_table(header, map(format_control_row, controls)))
        blocks.append("\n".join(f"- {line}" for line in list_totals(members)))
    return "\n\n".join(blocks)
