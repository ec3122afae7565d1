"""The query box's vocabulary for completion, its help and its error message."""

from typing import Any

from dash import html

from rlvisitor.analysis.core.columns import (
    CONDITION,
    OBSERVATION_PREFIX,
    OUTCOME,
    OUTCOME_SOURCE,
    TEXT_PREFIX,
)
from rlvisitor.analysis.core.query.columns import list_query_columns
from rlvisitor.analysis.core.query.syntax import FUNCTIONS, QueryError
from rlvisitor.analysis.core.query.tokens import format_column_name, format_string
from rlvisitor.analysis.core.selection import AGENT_COLUMNS
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.components.common.controls import Node, build_attributes, build_icon, build_popover

MAX_COMPLETED_CATEGORIES = 200
# The categories of findings, clusters and the policy diff are omitted, since computing them is slow.
COMPLETED_COLUMNS = ("agent", "run", "episode", "action", "label", CONDITION, OUTCOME, OUTCOME_SOURCE)
ERROR_CONTEXT_LENGTH = 80
EXAMPLES = (
    ("reward < 0 and not t < 10", "and, or, not, comparisons"),
    ("abs(`obs_pole angle`) > 0.15", "arithmetic and functions"),
    ('outcome == "failure"', "text, in quotes"),
    ("action in [0, 2]", "any of several values"),
    ("10 <= steps_to_end < 50", "a range"),
)


def build_query_vocabulary(table: StepTable, has_positions: bool) -> dict[str, Any]:
    """Return the JSON from which the browser completes a query.

    Each option has the `name` that typed text is matched with, the `text` to insert, and a `hint`.
    """
    columns = [
        {
            "name": key,
            "text": format_column_name(key),
            # The help of `AGENT_COLUMNS` describes their colours.
            "hint": column.label if key in AGENT_COLUMNS else column.help,
            "categories": _list_category_options(table, key),
        }
        for key, column in list_query_columns(table, has_positions).items()
    ]
    functions = [{"name": name, "text": name, "hint": "function"} for name in FUNCTIONS]
    return {"columns": columns, "functions": functions, "placeholder": _build_placeholder_text(table)}


def _list_category_options(table: StepTable, column_key: str) -> list[dict[str, str]]:
    if column_key not in COMPLETED_COLUMNS and not column_key.startswith(TEXT_PREFIX):
        return []
    categories = table.get_categories(column_key)
    # Keys are inserted instead of labels, because a label changes when an agent or a condition is added.
    return [
        {
            "name": key if label == key else f"{label} {key}",
            "text": format_string(key),
            "hint": "" if label == key else label,
        }
        for key, label in zip(categories.keys[:MAX_COMPLETED_CATEGORIES], categories.labels, strict=False)
        if key
    ]


def _build_placeholder_text(table: StepTable) -> str:
    """Return a prompt with an example that is valid on `table`."""
    feature_key = next((key for key in table.numeric_columns if key.startswith(OBSERVATION_PREFIX)), None)
    terms = [f"abs({format_column_name(feature_key)}) > 0.5" if feature_key else "steps_to_end < 20"]
    terms.append('outcome == "failure"' if OUTCOME in table.columns else "t > 10")
    return f"Query the steps, e.g. {' and '.join(terms)}"


def build_query_help() -> Node:
    tooltip = "How to write a query"
    examples = [cell for text, topic in EXAMPLES for cell in (html.Code(text), html.Small(topic))]
    return build_popover(
        html.Span(build_icon("question"), title=tooltip, role="img", **build_attributes(aria_label=tooltip)),
        [
            html.P("A query selects steps. Write it as in Python, with backticks around a name with spaces."),
            html.Div(examples, className="query-examples"),
            html.P(
                "/ moves to the box, ↓ lists the columns, Tab completes a name, and Enter applies the query.",
                className="hint",
            ),
        ],
        "guide",
    )


def build_query_error(text: str, error: QueryError) -> list[Node]:
    """Build the message of `error`, under an excerpt of `text` in which its position is marked."""
    position = error.position
    start, end = max(0, position - ERROR_CONTEXT_LENGTH), position + ERROR_CONTEXT_LENGTH
    excerpt: list[Node] = [
        ("…" if start else "") + text[start:position],
        html.Mark(text[position : position + 1] or " "),
        text[position + 1 : end] + ("…" if end < len(text) else ""),
    ]
    return [html.Code(excerpt), html.P(error.reason, className="error")]
