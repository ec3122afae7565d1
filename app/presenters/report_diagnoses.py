"""The report's diagnoses."""

from functools import partial

from dash import html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.presenters.diagnosis import DiagnosisView
from rlvisitor.app.presenters.report_highlights import encode_gif_uri
from rlvisitor.app.workflows.diagnostics.causes import list_diagnoses
from rlvisitor.app.workflows.summaries.clips import save_preview_clip
from rlvisitor.cache.store import Store
from rlvisitor.components.common.controls import Node
from rlvisitor.components.common.figures import Figure


def build_diagnosis_sections(store: Store, environment: Environment, figures: list[Figure]) -> list[Node]:
    """Build a section for each diagnosed agent, the latest first, and append its charts to `figures`."""

    def build_graph(figure: Figure) -> Node:
        figures.append(figure)
        return html.Div(id=f"figure-{len(figures) - 1}")

    def encode_clip(finding: Finding) -> str | None:
        return encode_gif_uri(partial(save_preview_clip, store, finding.episode, finding.start, finding.end))

    titles = {agent.id: agent.title for agent in environment.agents}
    return [
        html.Div(
            [
                html.H2(f"Diagnosis of {titles[diagnosis.agent]}", className="diagnosis-heading"),
                *DiagnosisView(environment, diagnosis, False, None, build_graph, encode_clip).build_panels(),
            ],
            className="diagnosis",
        )
        for diagnosis in list_diagnoses(store, environment)
    ]
