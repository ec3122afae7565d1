"""A diagnosis as panels, for the Diagnose page and the report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.experiments.result import Diagnosis, ExperimentResult
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.presenters.findings import build_finding_links, build_finding_rows
from rlvisitor.app.workflows.summaries.clips import select_preview_steps
from rlvisitor.cache.io.ids import make_id
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.figures import Figure
from rlvisitor.components.diagnosis.cards import (
    CauseClip,
    Verdict,
    build_cause_card,
    build_result_row,
    build_verdict_panel,
)
from rlvisitor.components.diagnosis.charts import build_chart_element

# The result that the verdict displays.
PERFORMANCE = "performance"
STATUS_TITLES = {
    "found": "Found a cause",
    "noted": "Noted",
    "passed": "Tested and fine",
    "inconclusive": "Inconclusive",
    "untested": "Could not be tested",
    "running": "Running",
    "unfinished": "Not finished",
}
LISTED_STATUSES = ("passed", "inconclusive", "untested", "running", "unfinished")


@dataclass(frozen=True)
class DiagnosisView:
    """The builder of one diagnosis's panels. Their ids and indices are stable, so Dash reuses them."""

    environment: Environment
    diagnosis: Diagnosis
    """From `list_diagnoses`, so that its findings refer only to stored agents and episodes."""
    is_running: bool
    prefix: str | None
    """The dashboard's URL prefix, or None for no links."""
    build_graph: Callable[[Figure], Node]
    """Returns the element that displays a figure at the size of its parent."""
    get_clip_url: Callable[[Finding], str | None]

    def build_panels(self, recorded_findings: Sequence[Finding] = ()) -> list[Node]:
        """Build the verdict, the causes, the noted results, `recorded_findings` and the other results."""
        causes = sorted(
            ((result, result.finding) for result in self.diagnosis.experiments if result.finding),
            key=lambda cause: -cause[1].severity,
        )
        finding_rows = build_finding_rows(self.environment, recorded_findings, self.prefix)
        return [
            html.Div(self._build_verdict_panel(), id=self._make_id("verdict")),
            html.Div(
                [self._build_cause_card(rank, *cause) for rank, cause in enumerate(causes, start=1)],
                className="stack",
            ),
            self._build_list_panel("noted", "Weaknesses that are not a confirmed cause"),
            html.Div(
                build_panel(
                    "Findings from the recordings",
                    html.Div(finding_rows, className="recorded-findings"),
                    hint="Read from the stored episodes, without an experiment",
                ),
                id=self._make_id("findings"),
            )
            if finding_rows
            else None,
            *map(self._build_list_panel, LISTED_STATUSES),
        ]

    def _make_id(self, *parts: str) -> str:
        return make_id("diagnosis", repr((self.diagnosis.agent, *parts)).encode())

    def _find_agent(self, agent_id: str | None) -> AgentEntry | None:
        return next((agent for agent in self.environment.agents if agent.id == agent_id), None)

    def _get_status(self, result: ExperimentResult) -> str:
        return "unfinished" if result.status == "running" and not self.is_running else result.status

    def _build_charts(self, result: ExperimentResult) -> list[Node]:
        return [build_chart_element(chart, self.build_graph) for chart in result.charts]

    def _format_since(self, finding: Finding) -> str:
        agent = self._find_agent(finding.cause.first_checkpoint if finding.cause else None)
        return f"since checkpoint {agent.spec.name}" if agent else ""

    def _build_verdict_panel(self) -> Node:
        results = self.diagnosis.experiments
        performance = next((result for result in results if result.name == PERFORMANCE), None)
        tone, label, headline = self._get_conclusion()
        sentences = [performance.sentence if performance else "", *self._list_warnings()]
        return build_verdict_panel(
            Verdict(tone, label, headline, [*filter(None, sentences)], self._format_footnote()),
            [
                (result.title, status := self._get_status(result), STATUS_TITLES[status])
                for result in sorted(results, key=lambda result: [*STATUS_TITLES].index(result.status))
                if result is not performance
            ],
            performance.details if performance else (),
            self._build_charts(performance) if performance else [],
        )

    def _get_conclusion(self) -> tuple[str, str, str]:
        """Return the verdict's tone, label and headline."""
        if causes := self.diagnosis.causes:
            label = "Cause" if len(causes) == 1 else f"The most serious of {len(causes)} causes"
            headline = ", ".join(filter(None, [causes[0].full_title, self._format_since(causes[0])]))
            return "found", label + ("" if self.diagnosis.is_finished else " so far"), headline
        if self.is_running:
            return "running", "Running", "No cause so far"
        if not self.diagnosis.is_finished:
            return "unfinished", "Not finished", "Stopped before a cause was found"
        results = self.diagnosis.experiments
        counts = Counter(result.status for result in results if result.name != PERFORMANCE)
        if not counts.keys() - {"untested"}:
            return "untested", "Verdict", "No cause was tested"
        remarks = [
            f"{counts[status]} {status}" for status in ("noted", "inconclusive", "untested") if counts[status]
        ]
        is_fine = all(result.status in ("passed", "untested") for result in results)
        label = " · ".join([f"{counts['passed']} of {format_count(counts.total(), 'test')} fine", *remarks])
        return "passed" if is_fine else "inconclusive", label, "No cause found"

    def _list_warnings(self) -> list[str]:
        if self.diagnosis.success_definition == self.environment.success_definition:
            return []
        return [
            "This diagnosis is outdated: the definition of success has changed. Diagnose the agent again."
        ]

    def _format_footnote(self) -> str:
        diagnosis, agent = self.diagnosis, self._find_agent(self.diagnosis.agent)
        duration_text = f"{format_count(diagnosis.episodes, 'episode')} in {diagnosis.seconds:,.0f} s"
        parts = (
            agent.title if agent else "",
            diagnosis.condition,
            f"{datetime.fromtimestamp(diagnosis.started_at):%Y-%m-%d %H:%M}",
            duration_text if diagnosis.episodes and not self.is_running else "",
            "" if diagnosis.is_finished or self.is_running else "stopped early",
        )
        return " · ".join(filter(None, parts))

    def _build_cause_card(self, rank: int, result: ExperimentResult, finding: Finding) -> Node:
        return build_cause_card(
            self._make_id("cause", result.name),
            rank,
            finding,
            self._format_since(finding),
            result.details,
            self._build_charts(result),
            self._find_clip(finding),
            build_finding_links(self.environment, finding, self.prefix) if self.prefix else {},
        )

    def _find_clip(self, finding: Finding) -> CauseClip | None:
        """Return the clip, or None if the episode was deleted or has no images."""
        agent = self._find_agent(finding.agent)
        info = agent and next((info for info in agent.episodes if info.id == finding.episode), None)
        if not (agent and info and _has_images(agent, info) and (url := self.get_clip_url(finding))):
            return None
        steps = select_preview_steps(finding.start, finding.end)
        parts = (
            "" if agent.id == self.diagnosis.agent else agent.spec.name,
            info.title,
            info.perturbation.text.removesuffix("example").removesuffix(", ") if info.perturbation else "",
            f"steps {steps.start:,}–{finding.end - 1:,}",
            f"1 in {steps.step} shown" if steps.step > 1 else "",
        )
        return CauseClip(url, ", ".join(filter(None, parts)))

    def _build_list_panel(self, status: str, hint: str = "") -> Node:
        rows = [
            build_result_row(self._make_id("row", result.name), result, status, self._build_charts(result))
            for result in self.diagnosis.experiments
            if self._get_status(result) == status and result.name != PERFORMANCE and not result.finding
        ]
        if not rows:
            return None
        return html.Div(build_panel(STATUS_TITLES[status], *rows, hint=hint), id=self._make_id(status))


def _has_images(agent: AgentEntry, info: EpisodeInfo) -> bool:
    return not info.no_frames_reason or any(part.kind == "image" for part in agent.spec.observation)
