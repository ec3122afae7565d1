"""A cache of feedback session summaries, for a page that polls them."""

from threading import Lock

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.workflows.feedback.results import FeedbackSessionSummary, summarise_session
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionSpec, Journal
from rlvisitor.cache.store import Store


class SessionSummaryCache:
    """Recomputes a session's summary only when its journal has a new episode end or saved policy."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, Lock()
        self._entries: dict[str, tuple[Journal, FeedbackSessionSummary]] = {}

    def get_summaries(self, specs: list[FeedbackSessionSpec]) -> dict[str, FeedbackSessionSummary | str]:
        """Return each session's summary, or an error message, by id. All other sessions are evicted."""
        summaries: dict[str, FeedbackSessionSummary | str] = {}
        with self._lock:
            previous_entries, self._entries = self._entries, {}
            for spec in specs:
                journal, summary = previous_entries.get(spec.id) or (Journal(self._store, spec.id), None)
                try:
                    if journal.read_new_events("ended", "kept") or summary is None:
                        summary = summarise_session(self._store, spec)
                    self._entries[spec.id] = journal, summary
                    summaries[spec.id] = summary
                except (VisitorError, FileNotFoundError) as error:
                    summaries[spec.id] = str(error)
        return summaries
