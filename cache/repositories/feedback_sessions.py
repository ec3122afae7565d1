"""Storage of feedback sessions: each has a spec, fixed features and an append-only journal of events."""

import io
import os
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from filelock import FileLock
from pydantic import Field, JsonValue, TypeAdapter

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import (
    DamageWarning,
    VisitorError,
    wrap_disk_full_errors,
    wrap_permission_errors,
)
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.io.checksums import encode_record, strip_checksum
from rlvisitor.cache.io.corruption import read_record, read_verified_bytes
from rlvisitor.cache.io.ids import is_valid_id
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.store import Store


def generate_session_id() -> str:
    return f"lesson-{uuid.uuid4().hex[:12]}"


class FeedbackSessionSpec(FrozenModel):
    """The immutable description of a session, stored as `lesson.json`."""

    id: str = Field(default_factory=generate_session_id)
    created_at: Annotated[float, Field(alias="began")] = Field(default_factory=time.time)
    title: str
    author: str = ""
    is_online: Annotated[bool, Field(alias="live")] = True
    """False for a correction of recorded steps, which has no episodes of its own."""
    options: dict[str, JsonValue]
    agent: AgentSpec
    """The template for the agents that are saved from this session."""


class StepCredit(NamedTuple):
    """The credit that one step receives from a feedback event. It is stored by position."""

    step: int
    """The step's index in the session, across episodes."""
    episode: int | str
    """The episode's index in the session or, for a correction, the id of a recorded episode."""
    t: int
    action: int
    credit: float


class StepPosition(NamedTuple):
    """The position of a step in a session."""

    step: int
    """The step's index in the session, across episodes."""
    episode: int
    t: int


class ActionsEvent(FrozenModel):
    """Consecutive actions of one episode, as indices from 0."""

    kind: Literal["played"] = "played"
    actions: tuple[int, ...]
    start: StepPosition | None = None
    """The position of the first action, for resynchronising after a `JournalGap`. None in format 2."""


class EpisodeEndEvent(FrozenModel):
    """The end of an episode, after a total of `steps` steps in the session."""

    kind: Literal["ended"] = "ended"
    steps: int
    episode_return: Annotated[float, Field(alias="total")]


class FeedbackEvent(FrozenModel):
    """Positive or negative feedback, with the steps to which it is credited."""

    kind: Literal["feedback"] = "feedback"
    id: str
    time: float = Field(default_factory=lambda: round(time.time(), 3))
    value: Literal[-1, 1]
    simulated: bool = False
    author: str = ""
    credits: tuple[StepCredit, ...]


class UndoEvent(FrozenModel):
    """The reversal of a `FeedbackEvent`."""

    kind: Literal["undone"] = "undone"
    id: str
    """The id of the reverted event. Empty if there was none to revert."""
    key: str = ""
    """The idempotency key of the request."""


class PolicySavedEvent(FrozenModel):
    """The saving of the session's policy as the agent with the id `agent`."""

    kind: Literal["kept"] = "kept"
    agent: str


class JournalGap(FrozenModel):
    """The placeholder for a corrupt line, which may have held any event."""

    kind: Literal["gap"] = "gap"
    line: int


JournalEvent = ActionsEvent | EpisodeEndEvent | FeedbackEvent | UndoEvent | PolicySavedEvent | JournalGap
_EVENT_ADAPTER: TypeAdapter[JournalEvent] = TypeAdapter(Annotated[JournalEvent, Field(discriminator="kind")])
_EVENT_KINDS = {model.model_fields["kind"].default for model in get_args(JournalEvent)}


class Journal:
    """A cursor into a session's journal, which reads new events and appends more.

    An incomplete last line, left by a crash, was never acknowledged. It is ignored and then overwritten.
    """

    def __init__(self, store: Store, session_id: str) -> None:
        self._store, self._path = store, store.root / "lessons" / session_id / "journal.jsonl"
        self._offset = self._line_count = 0

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the inter-process lock, which must span `read_new_events` and the following `append`."""
        if not self._path.exists():
            raise VisitorError(
                f"The feedback session {self._path.parent.name!r} is no longer in the workspace."
            )
        with (
            wrap_permission_errors(self._path),
            FileLock(self._path.with_suffix(".lock"), poll_interval=0.005),
        ):
            yield

    def read_new_events(self, *kinds: str) -> list[JournalEvent]:
        """Return the events after the cursor, and advance it. A corrupt line becomes a `JournalGap`.

        If any `kinds` are given, only events of those kinds are parsed and returned.
        """
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        *lines, incomplete_line = data.split(b"\n")
        skipped_prefixes = tuple(
            f'{{"kind":"{kind}"'.encode() for kind in _EVENT_KINDS.difference(kinds or _EVENT_KINDS)
        )
        events: list[JournalEvent] = []
        for line_number, line in enumerate(lines, self._line_count + 1):
            try:
                # Verify the checksum first, since a corrupt newline joins a skipped line to the next one.
                if not (content := strip_checksum(line)).startswith(skipped_prefixes):
                    events.append(_EVENT_ADAPTER.validate_json(content))
            except ValueError:
                if not kinds or "gap" in kinds:
                    events.append(JournalGap(line=line_number))
        self._offset += len(data) - len(incomplete_line)
        self._line_count += len(lines)
        return events

    def describe_gaps(self, events: Iterable[JournalEvent]) -> list[str]:
        """Return a message for each `JournalGap` in `events`."""
        return [
            f"{self._path} is corrupt: line {event.line} cannot be read, and is skipped."
            for event in events
            if isinstance(event, JournalGap)
        ]

    def warn_about_gaps(self, events: Iterable[JournalEvent]) -> None:
        for message in self.describe_gaps(events):
            warnings.warn(message, DamageWarning, stacklevel=2)

    def append(self, events: Sequence[JournalEvent]) -> None:
        """Write `events` at the cursor, which `read_new_events` must have advanced to the end.

        The file is synced to disk unless `events` holds only actions and simulated feedback.
        """
        if not events:
            return
        self._store.upgrade_format()
        data = _encode_events(events)
        with (
            wrap_permission_errors(self._path),
            wrap_disk_full_errors(self._path),
            self._path.open("rb+") as file,
        ):
            file.truncate(file.seek(self._offset))
            file.write(data)
            file.flush()
            if any(event.kind != "played" and not getattr(event, "simulated", False) for event in events):
                os.fsync(file.fileno())
        self._offset += len(data)
        self._line_count += len(events)


class FeedbackSessionRepository:
    """Creates, reads and deletes the feedback sessions of a workspace."""

    def __init__(self, store: Store) -> None:
        self._store, self._directory = store, store.root / "lessons"

    def get_revision(self) -> int:
        """Return a number that changes when a session is added or deleted."""
        return self._directory.stat().st_mtime_ns if self._directory.exists() else 0

    def exists(self, session_id: str) -> bool:
        return is_valid_id(session_id) and (self._directory / session_id).is_dir()

    def load_spec(self, session_id: str) -> FeedbackSessionSpec:
        self._validate_exists(session_id)
        return read_record(self._directory / session_id / "lesson.json", FeedbackSessionSpec)

    def list_specs(self) -> list[FeedbackSessionSpec]:
        """Return the specs of all readable sessions, oldest first."""
        specs = []
        for directory in self._directory.glob("*/"):
            with (
                suppress(VisitorError, FileNotFoundError),
                self._store.corruption_log.make_monitor(directory / "lesson.json")(),
            ):
                specs.append(self.load_spec(directory.name))
        return sorted(specs, key=lambda spec: spec.created_at)

    def add(
        self, spec: FeedbackSessionSpec, features: Mapping[str, Array], events: Sequence[JournalEvent] = ()
    ) -> None:
        """Store a new session atomically, with the arrays of its feature map and any initial `events`."""
        self._store.create()
        with self._store.staging.write_atomically(self._directory / spec.id) as temp_directory:
            temp_directory.mkdir()
            (temp_directory / "lesson.json").write_bytes(encode_record(spec))
            (temp_directory / "journal.jsonl").write_bytes(_encode_events(events))
            np.savez(temp_directory / "features.npz", allow_pickle=False, **features)

    def load_features(self, session_id: str) -> dict[str, Array]:
        return dict(np.load(io.BytesIO(read_verified_bytes(self._directory / session_id / "features.npz"))))

    def delete(self, session_id: str) -> None:
        """Delete a session and its correction result, even if its spec is corrupt."""
        self._validate_exists(session_id)
        ResultRepository.for_corrections(self._store).delete_record(f"{session_id}.json")
        self._store.staging.remove(self._directory / session_id)

    def _validate_exists(self, session_id: str) -> None:
        if not self.exists(session_id):
            raise VisitorError(
                f"The workspace has no feedback session {session_id!r}. `rlvisitor feedback` lists them."
            )


def _encode_events(events: Iterable[JournalEvent]) -> bytes:
    return b"".join(encode_record(event) + b"\n" for event in events)
