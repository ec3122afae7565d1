"""The report: one self-contained HTML file of a workspace, which needs no installation to read."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from dash import html
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.errors import VisitorError, validate_name
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.presenters.agent_cards import build_scale_note, fit_glyph_scale, list_cards
from rlvisitor.app.presenters.figures import FIGURE_BUILDERS
from rlvisitor.app.presenters.findings import build_finding_rows
from rlvisitor.app.presenters.redaction import Redactor
from rlvisitor.app.presenters.report_diagnoses import build_diagnosis_sections
from rlvisitor.app.presenters.report_highlights import build_highlights_panels
from rlvisitor.app.presenters.report_labels import build_labels_panel, list_user_labels
from rlvisitor.app.presenters.report_returns import build_returns_panel
from rlvisitor.app.presenters.reward_terms import build_reward_terms_section
from rlvisitor.app.url_state import CursorState, ExploreState
from rlvisitor.app.workflows.common.validation import validate_suffix
from rlvisitor.app.workflows.embedding.fit import create_or_update_embedding
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.io.atomic import write_external_file
from rlvisitor.cache.store import Store
from rlvisitor.components.agents.cards import build_static_agent_card
from rlvisitor.components.agents.findings import NO_FINDINGS_MESSAGE
from rlvisitor.components.common.controls import Node, build_panel
from rlvisitor.components.common.static_html import to_html
from rlvisitor.components.figure_export import Figure

ASSETS_DIRECTORY = Path(__file__).parents[2] / "assets"
STYLESHEETS = (
    "vendor/bootstrap.min.css",
    "css/app.css",
    "css/explore.css",
    "css/highlights.css",
    "css/diagnosis.css",
    "css/diagnose.css",
    "css/reward_terms.css",
    "css/report.css",
)
# The report must make no network request, even if a user's text contains markup.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)
PLOT_SCRIPT = (
    "figures.forEach(({data, layout}, n) =>"
    " Plotly.newPlot(`figure-${n}`, data, layout, {staticPlot: true, responsive: true}));"
)


def write_report_from_store(
    store: Store, output_path: Path, env: str | None, update_embeddings: bool
) -> None:
    """Call `write_report` with a new cache. Its arguments are picklable, so it can run in a worker."""
    write_report(WorkspaceCache(store), output_path, env, update_embeddings=update_embeddings)


def write_report(
    workspace_cache: WorkspaceCache,
    output_path: Path,
    env: str | None,
    progress: Progress = ignore_progress,
    update_embeddings: bool = True,
    condition_name: str | None = None,
) -> None:
    """Write the report, with credentials and local paths redacted.

    Args:
        workspace_cache: The workspace to report on.
        output_path: An .html or .htm file.
        env: The environment to report on, or None for every environment that has episodes.
        progress: The progress callback.
        update_embeddings: Whether to first add new episodes to each environment's embedding, or to create
            and store an embedding if it has none.
        condition_name: The condition of the agent cards, highlights and reward terms, in the environments
            that have it. The returns cover every condition.

    Raises:
        VisitorError: If `env` is unknown, or none of the reported environments has `condition_name`.
    """
    validate_suffix(output_path, ".html", ".htm")
    environments = [
        environment for environment in workspace_cache.get_catalog().environments if environment.episodes
    ]
    if env or not environments:
        environments = [workspace_cache.get_environment(env)]
    if condition_name:
        names = [condition.name for environment in environments for condition in environment.conditions]
        validate_name(condition_name, dict.fromkeys(names), "condition")
    figures: list[Figure] = []
    body: list[Node] = [html.P(f"Made by rlvisitor on {date.today().isoformat()}", className="hint")]
    for index, environment in enumerate(environments):
        progress(f"Reporting on {environment.title}", index / len(environments))
        body += _build_sections(
            workspace_cache, environment, figures, progress, update_embeddings, condition_name
        )
    labels = workspace_cache.get_embedded_steps(environments[-1], "").labels
    saved_queries = [expression for label in labels for expression in label.query.values()]
    redactor = Redactor.from_catalog(workspace_cache.get_catalog(), workspace_cache.store.root, saved_queries)
    title = redactor.redact_text(", ".join(environment.title for environment in environments))
    document = _render_document(title, redactor.redact_tree(body), redactor.redact_tree(figures))
    with write_external_file(output_path) as temp_path:
        temp_path.write_text(document, encoding="utf-8")


def _render_document(title: str, body: list[Node], figures: list[Figure]) -> str:
    styles = "".join((ASSETS_DIRECTORY / name).read_text(encoding="utf-8") for name in STYLESHEETS)
    scripts = ""
    if figures:
        # Plotly's JSON encoder escapes < and /, so no text can close the script element.
        scripts = (
            f"<script>{get_plotlyjs()}</script>"
            f"<script>const figures = {to_json_plotly(figures)};{PLOT_SCRIPT}</script>"
        )
    return (
        '<!doctype html><html lang="en" data-bs-theme="light"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">'
        f"<title>{to_html(title)}</title><style>{styles}</style></head>"
        f'<body><main id="rlvisitor" class="report">{to_html(body)}</main>{scripts}</body></html>'
    )


def _build_sections(
    workspace_cache: WorkspaceCache,
    environment: Environment,
    figures: list[Figure],
    progress: Progress,
    update_embeddings: bool,
    condition_name: str | None,
) -> Iterator[Node]:
    """Yield one environment's sections, and append the figures that they contain to `figures`."""
    store = workspace_cache.store
    if all(condition.name != condition_name for condition in environment.conditions):
        condition_name = None
    try:
        if update_embeddings:
            create_or_update_embedding(store, environment, None, False, progress, workspace_cache.trust)
        embedding_content = _build_embedding_content(workspace_cache, environment, figures)
    except VisitorError as error:
        embedding_content = [html.P(str(error), className="hint padded")]
    embedded_steps = workspace_cache.get_embedded_steps(environment, "")
    counts = {
        "agent": len(environment.agents),
        "episode": len(environment.episodes),
        "step": len(embedded_steps.table),
    }
    summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
    yield html.Header([html.H1(environment.title), html.Span(summary, className="hint")])
    yield from build_diagnosis_sections(store, environment, figures)
    yield build_labels_panel(embedded_steps, condition_name, figures)
    findings = [finding for finding in embedded_steps.findings if not finding.cause]
    finding_rows = build_finding_rows(environment, findings, None) or [
        html.P(NO_FINDINGS_MESSAGE, className="hint padded")
    ]
    yield build_panel("Findings", html.Div(finding_rows, className="finding-grid"))
    yield build_returns_panel(environment)
    cards = list_cards(environment, [condition_name] if condition_name else [])
    scale = fit_glyph_scale(cards)
    agent_cards = [build_static_agent_card(card, scale) for card in cards]
    yield build_panel("Agents", html.Div(agent_cards, className="printed-cards"), build_scale_note(cards))
    yield build_reward_terms_section(embedded_steps.table, condition_name)
    yield build_panel("Map of the visited states", *embedding_content)
    yield from build_highlights_panels(store, environment, condition_name)


def _build_embedding_content(
    workspace_cache: WorkspaceCache, environment: Environment, figures: list[Figure]
) -> list[Node]:
    """Build a split view coloured by agent and by label, and append its figure to `figures`.

    Without user labels, the second pane is coloured by finding or, if there is none, by automatic label.
    """
    embedded_steps = workspace_cache.get_embedded_steps(environment, "")
    has_user_labels = bool(list_user_labels(embedded_steps))
    second_colour = "label" if has_user_labels or not embedded_steps.findings else "finding"
    state = ExploreState(layer="split", colour="agent", colour2=second_colour)
    figure = FIGURE_BUILDERS["map"](
        workspace_cache,
        replace(embedded_steps, has_automatic_labels=not has_user_labels),
        state,
        CursorState(),
    )
    # Without a width, the figure fills the page.
    del figure["layout"]["width"]
    figures.append(figure)
    return [
        html.P(
            "Each point is a state that an agent visited. Similar states lie close together.",
            className="hint measure",
        ),
        html.Div(id=f"figure-{len(figures) - 1}", className="figure"),
    ]
