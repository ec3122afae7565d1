"""One choice for each run of the settings that its policy files lack."""

import hashlib
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import CHOICE_FILE, NetworkChoice
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.store import Store


def attach_choices(
    store: Store, checkpoints: Sequence[Checkpoint], pool: Executor, progress: Progress, trust: bool
) -> list[Checkpoint]:
    """Return `checkpoints` with the `choice` of their runs, from a trial of each run's last checkpoint.

    A run that has grown since it was recorded keeps its choice, so that its stored agents keep their ids.
    The exception is a choice among equals, as of an untrained policy, which the new last checkpoint rejects.
    """
    last_checkpoints = {
        checkpoint.run: checkpoint for checkpoint in checkpoints if checkpoint.format != SB3_FORMAT
    }
    if not last_checkpoints:
        return [*checkpoints]
    latest_ids = {agent.spec.source: agent.id for agent in store.load_catalog().agents}
    choices = {
        run: _read_valid_choice(store, latest_ids[str(run)], checkpoint)
        for run, checkpoint in last_checkpoints.items()
        if str(run) in latest_ids
    }
    futures = {
        run: pool.submit(_choose_in_worker, checkpoint, trust)
        for run, checkpoint in last_checkpoints.items()
        if not (choice := choices.get(run))
        or (choice.alternatives and choice.file_name != checkpoint.file.name)
    }
    for index, (run, future) in enumerate(futures.items()):
        progress("Identifying the network", index / len(futures))
        choices[run] = _select_choice(run, choices.get(run), future.result())
    return [replace(checkpoint, choice=choices.get(checkpoint.run)) for checkpoint in checkpoints]


def _select_choice(
    run: Path, stored_choice: NetworkChoice | None, new_choice: NetworkChoice | None
) -> NetworkChoice | None:
    if not (stored_choice and new_choice):
        return new_choice
    if stored_choice.options in new_choice.alternatives:
        return stored_choice
    if stored_choice.options != new_choice.options:
        warnings.warn(
            f"A trial of {new_choice.file_name} rejects the settings with which earlier checkpoints of {run} "
            "were recorded. Delete their agents, and record the run again.",
            RecordingNotice,
            stacklevel=2,
        )
    return new_choice


def _read_valid_choice(store: Store, agent_id: str, checkpoint: Checkpoint) -> NetworkChoice | None:
    """Return the agent's choice, unless the options differ or the file of its trial has changed."""
    with suppress(KeyError, OSError, ValidationError, VisitorError):
        choice = NetworkChoice.model_validate_json(store.read_agent_files(agent_id)[CHOICE_FILE])
        file = checkpoint.file.with_name(choice.file_name)
        if choice.given_options == checkpoint.network_options and _hash_file(file) == choice.file_digest:
            return choice
    return None


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _choose_in_worker(checkpoint: Checkpoint, trust: bool) -> NetworkChoice | None:
    from rlvisitor.analysis.agents.policy_files.conversion import choose_options

    if (choice := choose_options(checkpoint, trust)) is None:
        return None
    return NetworkChoice(
        given_options=checkpoint.network_options,
        options=choice.options,
        alternatives=choice.alternatives,
        notes=choice.notes,
        file_name=checkpoint.file.name,
        file_digest=_hash_file(checkpoint.file),
    )
