"""The route through which the browser saves an agent's description or tags while they are typed.

It is not a Dash callback, because the last request must outlive a page that is being unloaded.
"""

from typing import Literal

from dash import Dash
from flask import jsonify, request
from flask.typing import ResponseReturnValue
from pydantic import Field

from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_validation_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.app.context.dashboard_context import DashboardContext
from rlvisitor.app.workflows.explore.agent_notes import NotesConflictError, save_typed_notes

MAX_REQUEST_BYTES = 4 << 20


class _NotesRequest(FrozenModel):
    field: Literal["description", "tags"]
    text: str
    base_texts: list[str] = Field(min_length=1)


def register_callbacks(app: Dash, context: DashboardContext) -> None:
    def save_notes(agent_id: str) -> ResponseReturnValue:
        request.max_content_length = MAX_REQUEST_BYTES
        try:
            context.permissions.check_writable()
            with wrap_validation_errors():
                edit = _NotesRequest.model_validate(request.get_json())
            save_typed_notes(
                context.store, agent_id, edit.field, edit.text, edit.base_texts, context.get_author()
            )
        except NotesConflictError as error:
            return jsonify(error=str(error), stored_text=error.stored_text)
        except (VisitorError, OSError) as error:
            return jsonify(error=format_error(error))
        return jsonify(error=None)

    app.server.add_url_rule(f"{context.prefix}media/notes/<agent_id>", view_func=save_notes, methods=["POST"])
