"""The display of each type of result."""

from collections.abc import Callable, Sequence
from typing import Any

from rlvisitor.analysis.checks.verdict import CheckReport, CheckVerdict
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.runs import RunGroup
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.notebook.displays import agents, diagnoses, episodes, runs
from rlvisitor.app.notebook.displays.context import DisplayContext
from rlvisitor.app.notebook.scoped_styles import wrap_with_styles
from rlvisitor.app.notebook.selection import Selection
from rlvisitor.app.workflows.comparison.returns import Comparison
from rlvisitor.app.workflows.diagnose.report import DiagnosisReport
from rlvisitor.app.workflows.runs.ranking.ranking import Ranking
from rlvisitor.app.workflows.stress.results import StressReport
from rlvisitor.app.workflows.summaries.highlights import HighlightSummary
from rlvisitor.app.workspace import Workspace
from rlvisitor.cache.episodes.reader import Episode
from rlvisitor.cache.store import Store
from rlvisitor.components.common.controls import Node
from rlvisitor.components.common.static_html import to_html

MAX_OUTPUT_BYTES = 4 << 20

type DisplayBuilder = Callable[[Any, DisplayContext], list[Node]]

ITEM_DISPLAYS: dict[type, DisplayBuilder] = {
    AgentEntry: agents.build_agent_display,
    CheckReport: runs.build_check_report_display,
    CheckVerdict: runs.build_verdict_display,
    Comparison: agents.build_comparison_display,
    DiagnosisReport: diagnoses.build_diagnosis_display,
    Episode: episodes.build_episode_display,
    EpisodeInfo: episodes.build_episode_display,
    Finding: diagnoses.build_finding_display,
    HighlightSummary: episodes.build_highlights_display,
    Ranking: runs.build_ranking_display,
    RunGroup: runs.build_group_display,
    Selection: episodes.build_selection_display,
    StressReport: diagnoses.build_stress_display,
    Workspace: agents.build_workspace_display,
}
# For a list or a tuple whose items all have the type.
LIST_DISPLAYS: dict[type, DisplayBuilder] = {
    AgentEntry: agents.build_agent_list_display,
    CheckVerdict: runs.build_verdict_list_display,
    Episode: episodes.build_episode_list_display,
    EpisodeInfo: episodes.build_episode_list_display,
    Finding: diagnoses.build_finding_list_display,
    RunGroup: runs.build_group_list_display,
}


def render_html(value: object, stores: Sequence[Store]) -> str | None:
    """Render a result as HTML that has no scripts and requests nothing.

    Args:
        stores: The workspaces that it may be from, the likeliest first.

    Returns:
        None if it has no display, if the data that it refers to was deleted, or if the HTML would exceed
        `MAX_OUTPUT_BYTES`. A notebook then displays its `repr`.
    """
    if (build_display := _find_builder(value)) is None:
        return None
    try:
        content = to_html(build_display(value, DisplayContext(stores)))
    except VisitorError:
        return None
    text = wrap_with_styles(content)
    return text if content and len(text.encode(errors="replace")) <= MAX_OUTPUT_BYTES else None


def _find_builder(value: object) -> DisplayBuilder | None:
    if isinstance(value, list | tuple):
        builder = LIST_DISPLAYS.get(type(value[0])) if value else None
        return builder if builder and all(type(item) is type(value[0]) for item in value) else None
    return next((builder for key, builder in ITEM_DISPLAYS.items() if isinstance(value, key)), None)
