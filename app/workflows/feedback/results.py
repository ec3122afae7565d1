"""Read access to stored feedback sessions: their specs, their summaries, and their feedback as a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.app.workflows.explore.step_export import write_steps
from rlvisitor.cache.repositories.feedback_sessions import (
    EpisodeEndEvent,
    FeedbackEvent,
    FeedbackSessionRepository,
    Journal,
    PolicySavedEvent,
    UndoEvent,
)
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionSpec as FeedbackSessionSpec
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd

FEEDBACK_COLUMNS = {
    "lesson": "str",
    "env": "str",
    "event": int,
    "time": float,
    "feedback": int,
    "simulated": bool,
    "author": "str",
    "undone": bool,
    "episode": "str",
    "t": "Int64",
    "action": "Int64",
    "credit": float,
}


class FeedbackSessionSummary(FrozenModel):
    """The results of a feedback session so far."""

    id: str
    title: str
    env: str
    returns: list[float]
    """The return of each finished episode."""
    steps: int
    """The total number of steps in the finished episodes."""
    agent: str | None
    """The id of the agent that was saved last, if any."""


def load_session_spec(store: Store, session_id: str) -> FeedbackSessionSpec:
    """Return the spec of the session with `session_id`, or raise `VisitorError` if there is none."""
    return FeedbackSessionRepository(store).load_spec(session_id)


def find_session_spec(store: Store, session_id: str) -> FeedbackSessionSpec | None:
    """Return the spec of the session with `session_id`, or None if there is none."""
    repository = FeedbackSessionRepository(store)
    return repository.load_spec(session_id) if repository.exists(session_id) else None


def list_session_specs(store: Store) -> list[FeedbackSessionSpec]:
    """Return the specs of all readable sessions, oldest first."""
    return FeedbackSessionRepository(store).list_specs()


def summarise_session(store: Store, spec: FeedbackSessionSpec) -> FeedbackSessionSummary:
    """Read the summary of a session from its journal, without replaying it."""
    events = Journal(store, spec.id).read_new_events("ended", "kept")
    episode_ends = [event for event in events if isinstance(event, EpisodeEndEvent)]
    return FeedbackSessionSummary(
        id=spec.id,
        title=spec.title,
        env=spec.agent.env.id,
        returns=[event.episode_return for event in episode_ends],
        steps=episode_ends[-1].steps if episode_ends else 0,
        agent=next((event.agent for event in reversed(events) if isinstance(event, PolicySavedEvent)), None),
    )


def save_feedback(frame: pd.DataFrame, output_path: Path) -> None:
    """Write the output of `build_feedback_frame` to `output_path`, as Parquet or CSV."""
    if frame.empty:
        raise VisitorError("There is no feedback to export.")
    write_steps(frame.copy(), output_path)


def build_feedback_frame(store: Store, session_id: str | None = None) -> pd.DataFrame:
    """Return the feedback of one session, or by default of all, with the `FEEDBACK_COLUMNS`.

    An event has one row for each step that it was credited to, or one row without a step if there was none.
    """
    import pandas as pd

    rows: list[tuple[Any, ...]] = []
    for spec in [load_session_spec(store, session_id)] if session_id else list_session_specs(store):
        journal = Journal(store, spec.id)
        events = journal.read_new_events("feedback", "undone", "gap")
        journal.warn_about_gaps(events)
        undone_ids = {event.id for event in events if isinstance(event, UndoEvent)}
        feedback_events = (event for event in events if isinstance(event, FeedbackEvent))
        for index, event in enumerate(feedback_events):
            event_fields = (
                index,
                event.time,
                event.value,
                event.simulated,
                event.author,
                event.id in undone_ids,
            )
            step_fields: list[Any] = [
                (str(entry.episode), entry.t, entry.action + spec.agent.action.start, entry.credit)
                for entry in event.credits
            ]
            rows += [
                (spec.id, spec.agent.env.id, *event_fields, *step) for step in step_fields or [(None,) * 4]
            ]
    frame = pd.DataFrame(rows, columns=[*FEEDBACK_COLUMNS]).astype(FEEDBACK_COLUMNS)
    return frame.assign(time=pd.to_datetime((frame["time"] * 1000).round(), unit="ms", utc=True))
