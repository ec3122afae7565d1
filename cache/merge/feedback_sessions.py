"""Merging of a feedback session, whose journal either workspace may have continued."""

from pathlib import Path

from rlvisitor.cache.io.corruption import read_verified_bytes
from rlvisitor.cache.merge.context import MergeContext, validate_id
from rlvisitor.cache.repositories.feedback_sessions import (
    FeedbackSessionRepository,
    Journal,
    JournalEvent,
    JournalGap,
    generate_session_id,
)


def merge_feedback_session(context: MergeContext, directory: Path) -> None:
    for name in ("lesson.json", "features.npz", "journal.jsonl"):
        read_verified_bytes(context.validate_source_path(directory / name))
    source_sessions, target_sessions = (
        FeedbackSessionRepository(context.source),
        FeedbackSessionRepository(context.target),
    )
    source_journal = Journal(context.source, directory.name)
    spec, events = source_sessions.load_spec(directory.name), source_journal.read_new_events()
    context.result.skipped += source_journal.describe_gaps(events)
    validate_id(directory, spec.id)
    # Match by creation time, which the copies made by earlier merges share.
    journals = [
        Journal(context.target, existing.id)
        for existing in target_sessions.list_specs()
        if existing.created_at == spec.created_at
    ]
    for journal in journals:
        with journal.acquire_lock():
            target_events = journal.read_new_events()
            if _is_prefix(events, target_events):
                return
            if _is_prefix(target_events, events):
                journal.append(events[len(target_events) :])
                break
    else:
        if target_sessions.exists(spec.id):
            spec = spec.model_copy(update={"id": generate_session_id(), "title": f"{spec.title} (merged)"})
            context.result.differences.append(
                f"The feedback session {directory.name} was continued in both workspaces. "
                f"The source's version is now {spec.id}."
            )
        target_sessions.add(spec, source_sessions.load_features(directory.name), events)
    context.result.added["lesson"] += 1


def _is_prefix(prefix: list[JournalEvent], events: list[JournalEvent]) -> bool:
    """Return whether `events` starts with `prefix`. A `JournalGap` matches any event."""
    return len(prefix) <= len(events) and all(
        first == second or isinstance(first, JournalGap) or isinstance(second, JournalGap)
        for first, second in zip(prefix, events, strict=False)
    )
