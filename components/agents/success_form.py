"""The content of the dialog that defines success for an environment."""

from dash import html

from rlvisitor.analysis.core.catalog import Environment
from rlvisitor.analysis.core.columns import OBSERVATION_PREFIX
from rlvisitor.analysis.core.query.tokens import format_column_name
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.components.agents.outcome_rates import build_outcome_source
from rlvisitor.components.common.controls import Node, build_attributes, build_button


def build_success_form(environment: Environment, table: StepTable) -> list[Node]:
    """Build the current source of the outcomes, examples that are valid on `table`, and the query box."""
    groups = (group for agent in environment.agents for group in agent.conditions)
    definition = environment.success_definition
    examples = [
        cell for text, meaning in _list_examples(table) for cell in (html.Code(text), html.Small(meaning))
    ]
    # query_box.mjs creates the input.
    field = html.Div(
        id="query-field", **build_attributes(data_text=definition or "", data_store="success-submit")
    )
    return [
        html.H2(f"Define success in {environment.title}"),
        html.P([html.B("Now: "), *build_outcome_source(groups, definition)], className="hint"),
        html.P(
            "An episode succeeds if any of its steps matches the query. Otherwise it is a timeout if it was "
            "truncated, and else a failure. This applies to stored episodes, and to those recorded later."
        ),
        html.Div(examples, className="query-examples"),
        html.Div(field, id="query-box"),
    ]


def build_remove_button(environment: Environment) -> Node:
    """Build the button that removes the definition, or return None if there is none."""
    if not environment.success_definition:
        return None
    tooltip = "Judge the episodes by the environment's own signals again"
    return build_button(
        "Remove the definition", tooltip, "outline", data_send={"success-submit": {"expression": None}}
    )


def _list_examples(table: StepTable) -> list[tuple[str, str]]:
    """Return queries that are valid on `table`, each with the episodes that succeed by it."""
    examples = [("t >= 99", "lasts 100 steps")]
    if "reward" in table.columns:
        examples.append(("steps_to_end == 0 and cumulative_reward >= 200", "has a return of 200 or more"))
    if feature_key := next(
        (key for key in table.numeric_columns if key.startswith(OBSERVATION_PREFIX)), None
    ):
        examples.append((f"{format_column_name(feature_key)} > 0.5", "reaches such a state"))
    return examples
