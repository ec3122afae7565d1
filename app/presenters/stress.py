"""The results of stress tests as panels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from dash import html

from rlvisitor.analysis.core.catalog import AgentEntry, Environment, build_short_titles
from rlvisitor.analysis.core.focus_tokens import build_focus_tokens
from rlvisitor.analysis.diagnosis.stress_curve import StressPoint
from rlvisitor.app.workflows.stress.results import StressReport
from rlvisitor.components.common.colours import CATEGORICAL_PALETTE
from rlvisitor.components.common.controls import Node
from rlvisitor.components.stress_charts import StressSeries, build_stress_panel


def build_stress_results(
    report: StressReport, environment: Environment, agents: Sequence[AgentEntry], prefix: str
) -> list[Node]:
    """Build a panel per perturbation and base condition, and the notes on what was not tested."""
    titles, agents_by_id = build_short_titles(agents), {agent.id: agent for agent in agents}
    # Adjacent checkpoints have nearly the same colour on other pages.
    colours = dict(zip(agents_by_id, CATEGORICAL_PALETTE, strict=False))

    def get_url(agent: AgentEntry, point: StressPoint) -> str:
        params = {
            "env": environment.key,
            "focus": build_focus_tokens(agent, point.condition),
            "only": "true",
            "open": agent.id,
            "episode": point.worst_episode or "",
        }
        return f"{prefix}explore?{urlencode(params, doseq=True)}"

    series_by_panel: dict[tuple[str, str], list[StressSeries]] = defaultdict(list)
    for curve in report.curves:
        series_by_panel[curve.perturbation, curve.base_condition].append(
            StressSeries(
                curve, titles[curve.agent], colours[curve.agent], partial(get_url, agents_by_id[curve.agent])
            )
        )
    default_names = {agent.default_group.name for agent in agents}
    shows_conditions = len({*default_names, *(condition for _, condition in series_by_panel)}) > 1
    panels = [
        build_stress_panel(f"stress-{index}", series, condition if shows_conditions else "", len(agents) > 1)
        for index, ((_, condition), series) in enumerate(series_by_panel.items())
    ]
    return [
        *(html.P(note, className="hint") for note in report.notes),
        html.Div(panels, className="stress-panels"),
        html.P(
            "Bars are 95% confidence intervals. A ring marks the breaking point: the mildest strength with a "
            "significant drop from the reference strength, on the same seeds.",
            className="hint",
        ),
        *(
            html.P(f"Not tested: {name}, because {reason}.", className="hint")
            for name, reason in report.skipped.items()
        ),
    ]
