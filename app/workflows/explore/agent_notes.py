"""Editing of an agent's description and tags, with detection of concurrent edits."""

from collections.abc import Iterable, Sequence
from typing import Any

from filelock import FileLock

from rlvisitor.analysis.core.catalog import AgentNotes
from rlvisitor.analysis.core.errors import VisitorError, wrap_validation_errors
from rlvisitor.analysis.core.labels import merge_authors
from rlvisitor.cache.store import Store


class NotesConflictError(VisitorError):
    """An agent's description or tags changed after the caller read them. `stored_text` is the new value."""

    def __init__(self, field: str, stored_text: str) -> None:
        super().__init__(f"someone has changed the {field} meanwhile, to “{stored_text}”.")
        self.stored_text = stored_text


def update_agent_notes(
    store: Store,
    agent_id: str,
    description: str | None = None,
    tags: Iterable[str] | None = None,
    author: str = "",
    expected_notes: AgentNotes | None = None,
) -> AgentNotes:
    """Set an agent's description, tags or both, and return the new notes. None keeps a field.

    Raises:
        NotesConflictError: If a field to be set matches neither `expected_notes` nor its new value.
    """
    clean_tags = None if tags is None else _clean_tags(tags)
    updates = {
        field: value
        for field, value in (("description", description), ("tags", clean_tags))
        if value is not None
    }
    store.read_agent_spec(agent_id)
    store.create()
    with FileLock(store.root / ".lock"):
        notes = store.load_catalog().get_agent(agent_id).notes
        for field in updates if expected_notes else ():
            if (stored_value := getattr(notes, field)) not in (
                getattr(expected_notes, field),
                updates[field],
            ):
                raise NotesConflictError(field, _format_notes_field(stored_value))
        with wrap_validation_errors():
            notes = AgentNotes(
                **notes.model_dump() | updates | {"authors": merge_authors(notes.authors, author)}
            )
        store.set_notes(agent_id, notes)
    return notes


def save_typed_notes(
    store: Store, agent_id: str, field: str, text: str, base_texts: Sequence[str], author: str = ""
) -> None:
    """Store `text` as the agent's `field`, which is "description" or "tags" (separated by commas).

    Raises NotesConflictError unless the stored value equals `text` or one of `base_texts`.
    """

    def parse_text(value: str) -> Any:
        return _clean_tags(value.split(",")) if field == "tags" else value

    notes = store.load_catalog().get_agent(agent_id).notes
    stored_text = _format_notes_field(getattr(notes, field))
    if parse_text(stored_text) not in map(parse_text, (text, *base_texts)):
        raise NotesConflictError(field, stored_text)
    update_agent_notes(store, agent_id, **{field: parse_text(text)}, author=author, expected_notes=notes)


def _clean_tags(tags: Iterable[str]) -> tuple[str, ...]:
    return (*dict.fromkeys(tag.strip() for tag in tags if tag.strip()),)


def _format_notes_field(value: str | tuple[str, ...]) -> str:
    return value if isinstance(value, str) else ", ".join(value)
