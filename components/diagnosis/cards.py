"""The panels of a diagnosis: its verdict, a card for each cause, and the lists of the other results."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dash import html

from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.components.common.check_button import build_finding_check_button
from rlvisitor.components.common.controls import Node, build_link


class Verdict(NamedTuple):
    tone: str
    """The status whose colour it takes."""
    label: str
    headline: str
    sentences: Sequence[str]
    footnote: str


class CauseClip(NamedTuple):
    url: str
    caption: str


def build_verdict_panel(
    verdict: Verdict, statuses: Sequence[tuple[str, str, str]], details: Sequence[str], charts: Sequence[Node]
) -> html.Section:
    """Build the first panel. `statuses` holds each experiment's title, status and the status's title."""
    chips = [
        html.Span([_build_status_mark(status), title], className="experiment-chip", title=status_title)
        for title, status, status_title in statuses
    ]
    text = html.Div(
        [
            html.Span(verdict.label, className="verdict-label"),
            html.H2(verdict.headline),
            *(html.P(sentence, className="verdict-sentence") for sentence in verdict.sentences),
            html.Div(chips, className="chips"),
            html.P(verdict.footnote, className="hint"),
            _build_folded_details(details),
        ],
        className="verdict-text",
    )
    return html.Section([text, _build_chart_row(charts)], className=f"panel verdict status-{verdict.tone}")


def build_cause_card(
    element_id: str,
    rank: int,
    finding: Finding,
    since_text: str,
    details: Sequence[str],
    charts: Sequence[Node],
    clip: CauseClip | None,
    links: Mapping[str, str],
) -> html.Section:
    """Build the card of a finding with a cause.

    Args:
        element_id: The prefix of the ids of the clip and its ancestors. When the card moves, Dash remounts
            every element without an id, which would restart the clip.
        links: URLs by label. If there is a clip, the first opens its steps.
    """
    header = html.Header(
        [
            html.Span(rank, className="rank"),
            html.H2(finding.title),
            html.Code(finding.cause.name, title=finding.cause.name) if finding.cause else None,
            html.Span(since_text, className="since") if since_text else None,
            html.Span(className="grow"),
            *(build_link(label, url, "outline") for label, url in links.items()),
            build_finding_check_button(finding, "outline") if links else None,
        ]
    )
    text = html.Div(
        [
            html.H3("Evidence"),
            html.P(finding.evidence),
            html.H3("Try"),
            html.P(_format_code_spans(finding.advice)),
            _build_folded_details(details),
        ],
        className="cause-text",
    )
    clip_element: Node = None
    if clip:
        image = html.Img(src=clip.url, alt=clip.caption, id=f"{element_id}-image")
        content = [html.Div(image, id=f"{element_id}-video", className="video"), html.Small(clip.caption)]
        url = next(iter(links.values()), "")
        tooltip = "Open these steps in Explore" if url else ""
        clip_element = build_link(content, url, "clip", tooltip, id=f"{element_id}-clip")
    return html.Section(
        [
            header,
            html.P(finding.sentence, className="cause-sentence"),
            html.Div(
                [text, _build_chart_row(charts), clip_element],
                id=f"{element_id}-body",
                className="cause-body",
            ),
        ],
        id=element_id,
        className="panel cause",
    )


def build_result_row(element_id: str, result: ExperimentResult, status: str, charts: Sequence[Node]) -> Node:
    """Build one line, which unfolds to the result's details and charts if it has any."""
    line: list[Node] = [
        _build_status_mark(status),
        html.B(result.title),
        html.Span(result.sentence, className="grow"),
    ]
    if not (result.details or charts):
        return html.Div(html.Div(line, className="result-line"), id=element_id, className="result")
    body = html.Div([_build_detail_list(result.details), _build_chart_row(charts)], className="result-body")
    return html.Details(
        [html.Summary(line, className="result-line"), body], id=element_id, className="result"
    )


def _build_status_mark(status: str) -> Node:
    return html.I(className=f"status-mark status-{status}")


def _build_folded_details(details: Sequence[str]) -> Node:
    content: list[Node] = [html.Summary("Details"), _build_detail_list(details)]
    return html.Details(content, className="more") if details else None


def _build_detail_list(details: Sequence[str]) -> Node:
    return html.Ul([html.Li(line) for line in details], className="detail-list") if details else None


def _build_chart_row(charts: Sequence[Node]) -> Node:
    return html.Div(charts, className="chart-row") if charts else None


def _format_code_spans(text: str) -> list[Node]:
    """Display the commands in `text`, which are between backticks, as code."""
    return [html.Code(part) if index % 2 else part for index, part in enumerate(re.split(r"`([^`]+)`", text))]
