"""The displays of findings, diagnoses and stress tests."""

from collections.abc import Sequence

from dash import dcc, html

from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.notebook.displays.context import DisplayContext
from rlvisitor.app.notebook.displays.tables import MAX_ROWS, build_omission_note
from rlvisitor.app.presenters.diagnosis import DiagnosisView
from rlvisitor.app.presenters.findings import build_finding_rows
from rlvisitor.app.presenters.stress import build_stress_results
from rlvisitor.app.workflows.diagnose.report import DiagnosisReport
from rlvisitor.app.workflows.stress.results import StressReport
from rlvisitor.components.common.controls import Node, build_clip_image, build_panel


def build_finding_display(finding: Finding, context: DisplayContext) -> list[Node]:
    clip_uri = context.encode_finding_clip(finding)
    clip = build_clip_image(clip_uri, finding.title) if clip_uri else None
    content = html.Div([*_build_rows(finding, context), clip], className="media-row")
    return [html.Section(content, className="panel")]


def build_finding_list_display(findings: Sequence[Finding], context: DisplayContext) -> list[Node]:
    rows = [row for finding in findings[:MAX_ROWS] for row in _build_rows(finding, context)]
    return [
        build_panel(
            format_count(len(findings), "finding"),
            html.Div(rows, className="finding-grid"),
            build_omission_note(findings, MAX_ROWS),
        )
    ]


def _build_rows(finding: Finding, context: DisplayContext) -> list[Node]:
    environment = context.get_episode_source(finding.agent, finding.episode).environment
    return build_finding_rows(environment, [finding], None)


def build_diagnosis_display(report: DiagnosisReport, context: DisplayContext) -> list[Node]:
    environment = context.get_source(
        report.agent, lambda agent: agent.success_definition == report.success_definition
    ).environment
    view = DiagnosisView(
        environment, report, False, None, lambda figure: dcc.Graph(figure=figure), context.encode_finding_clip
    )
    recorded_findings = [finding for finding in report.findings if not finding.cause]
    return [html.Div(view.build_panels(recorded_findings), className="diagnosis")]


def build_stress_display(report: StressReport, context: DisplayContext) -> list[Node]:
    sources = [context.get_source(key) for key in dict.fromkeys(curve.agent for curve in report.curves)]
    if not sources:
        return []
    shown_report = report.model_copy(update={"curves": report.curves[:MAX_ROWS]})
    agents = [source.agent for source in sources]
    return [
        *build_stress_results(shown_report, sources[0].environment, agents, ""),
        build_omission_note(report.curves, MAX_ROWS),
    ]
