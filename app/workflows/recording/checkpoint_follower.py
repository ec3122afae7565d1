"""Recording of the checkpoints that appear under one path, each of them once."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.agents.checkpoint import SB3_FORMAT, Checkpoint
from rlvisitor.analysis.agents.policy_files.discovery import find_included_checkpoints
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.errors import DiskFullError, NotWritableError, VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.logs.sources import get_log_kind
from rlvisitor.app.workflows.recording.checkpoints import LoadOptions, apply_load_options
from rlvisitor.app.workflows.recording.directory_watcher import (
    DirectoryWatcher,
    get_change_time,
    is_incomplete_zip,
)
from rlvisitor.app.workflows.recording.episode_tasks import AgentRecording, prepare_tasks
from rlvisitor.app.workflows.recording.log_search import attach_log_files
from rlvisitor.app.workflows.recording.options import RecordOptions
from rlvisitor.app.workflows.recording.stored_agents import record_checkpoints, run_recordings
from rlvisitor.app.workflows.recording.stored_episodes import RecordingNotice
from rlvisitor.cache.io.corruption import get_file_signature
from rlvisitor.cache.store import Store


class _FileChangedError(Exception):
    """A checkpoint was rewritten between its discovery and the end of its conversion."""


class FollowTarget(NamedTuple):
    """A path to follow, and how to record its checkpoints."""

    path: Path
    options: RecordOptions
    load_options: LoadOptions
    stored_run: tuple[AgentEntry, ...] = ()
    """If given, only the checkpoints that continue this run are recorded."""


class CheckpointFollower:
    """The state of one `FollowTarget` between polls."""

    def __init__(self, store: Store, target: FollowTarget, progress: Progress, trust: bool) -> None:
        self._store, self._target, self._progress, self._trust = store, target, progress, trust
        self._watcher = DirectoryWatcher(target.path, store.root)
        self.agent_ids = dict.fromkeys(agent.id for agent in target.stored_run)
        """The agents of the checkpoints that were found, whether or not they were stored before."""
        self.problems: dict[Path, str] = {}
        """The reason for each file that is not recorded."""
        self._recorded_versions: dict[Path, object] = {}
        self._failed_versions: dict[Path, object] = {}
        self._recorded: dict[Path, tuple[Checkpoint, str]] = {}
        """By file, its checkpoint and the id of its agent."""
        self._format: str | None = None

    def poll_changes(self) -> bool:
        """Record the new checkpoints, and return whether any file is changing.

        Raises:
            VisitorError: If a checkpoint fails before any has been stored, which indicates invalid options.
        """
        previous_signatures = self._watcher.signatures
        settled_files = {file for file in self._watcher.scan_files() if not get_log_kind(file.name)}
        self.problems = {
            file: text for file, text in self.problems.items() if file in self._watcher.signatures
        }
        if settled_files and (checkpoints := self._find_new_checkpoints(settled_files)):
            self._record_batch(self._attach_logs(self._resume_stored(checkpoints)))
        return bool(self._watcher.signatures != previous_signatures or self._watcher.unsettled_files)

    def find_log_files(self) -> dict[str, Sequence[Path]]:
        """Return the current log files of each recorded checkpoint's run, by agent id."""
        checkpoints = self._attach_logs([checkpoint for checkpoint, _ in self._recorded.values()])
        return {self._recorded[checkpoint.file][1]: checkpoint.log_files for checkpoint in checkpoints}

    def _find_new_checkpoints(self, settled_files: set[Path]) -> list[Checkpoint]:
        # The run, name and statistics of a checkpoint depend on its siblings.
        directories, unsettled_files = {file.parent for file in settled_files}, self._watcher.unsettled_files
        files = []
        for file in self._watcher.signatures:
            is_affected = file.parent in directories or file in self.problems
            if not is_affected or file in unsettled_files or get_log_kind(file.name):
                continue
            if (file in settled_files or file in self.problems) and is_incomplete_zip(file):
                self._report_problem(file, "The zip is incomplete.")
            else:
                files.append(file)
        checkpoints = [
            apply_load_options(checkpoint, self._target.load_options)
            for checkpoint in self._read_checkpoints(files)
            if self._format in (None, checkpoint.format) and self._is_followed(checkpoint)
        ]
        self._format = self._format or next((checkpoint.format for checkpoint in checkpoints), None)
        return [
            checkpoint
            for checkpoint in checkpoints
            if self._recorded_versions.get(checkpoint.file) != self._get_version(checkpoint)
            and self._failed_versions.get(checkpoint.file) != self._get_inputs(checkpoint)
        ]

    def _read_checkpoints(self, files: Sequence[Path]) -> list[Checkpoint]:
        """Return the checkpoints among `files`. Bisection finds the files that cannot be read."""
        if not files:
            return []
        try:
            return find_included_checkpoints(self._target.path, set(files).__contains__)
        except (VisitorError, OSError) as error:
            if len(files) == 1:
                self._report_problem(files[0], str(error))
                return []
        middle = len(files) // 2
        return [*self._read_checkpoints(files[:middle]), *self._read_checkpoints(files[middle:])]

    def _is_followed(self, checkpoint: Checkpoint) -> bool:
        """Return False for another run's checkpoint, and for an old one that the user has left out."""
        if not (agents := self._target.stored_run):
            return True
        last_step = max(agent.spec.training_step or 0 for agent in agents)
        change_time = get_change_time(self._watcher.signatures[checkpoint.file])
        is_old = (checkpoint.training_step or 0) < last_step and change_time < agents[0].added_at
        return any(str(checkpoint.run) in _list_sources(agent) for agent in agents) and not is_old

    def _resume_stored(self, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
        """Record only the missing episodes of those that were stored earlier, and return the others."""
        options, load_options = self._target.options, self._target.load_options
        agents_by_step: dict[tuple[str, int | None], list[AgentEntry]] = defaultdict(list)
        for agent in self._store.load_catalog().agents:
            spec = agent.spec
            if load_options.apply_to(spec.env) == spec.env and load_options.name in (
                None,
                spec.run,
                agent.run_key,
            ):
                for source in _list_sources(agent):
                    agents_by_step[source, spec.training_step].append(agent)
        new_checkpoints, recordings = [], []
        match_counts: Counter[tuple[Path, int | None]] = Counter()
        for checkpoint in checkpoints:
            change_time = get_change_time(self._watcher.signatures[checkpoint.file])
            agents = agents_by_step[str(checkpoint.run), checkpoint.training_step]
            agents = [agent for agent in agents if agent.added_at >= change_time]
            # A best model usually shares the agent of the periodic checkpoint at its step.
            key, is_best = (checkpoint.run, checkpoint.training_step), checkpoint.name.endswith(", best")
            index = 0 if is_best else match_counts[key]
            # Only its conversion shows whether a policy file was stored with these `network_options`.
            needs_conversion = checkpoint.format != SB3_FORMAT or checkpoint.file in self._recorded_versions
            if needs_conversion or index >= len(agents):
                new_checkpoints.append(checkpoint)
                continue
            match_counts[key] += not is_best
            agent = next((agent for agent in agents if agent.spec.name == checkpoint.name), agents[index])
            self._mark_recorded(checkpoint, agent.id)
            recordings.append(AgentRecording(agent.id, options))
        if recordings and prepare_tasks(self._store, recordings):
            run_recordings(
                self._store, recordings, options, load_options.custom_objects, self._progress, self._trust
            )
        return new_checkpoints

    def _record_batch(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Record `checkpoints` together or, if that fails, in halves."""
        checkpoints = [
            item for item in checkpoints if self._is_unchanged(item) and self._has_statistics(item)
        ]
        if not checkpoints:
            return

        def validate_unchanged() -> None:
            if not all(map(self._is_unchanged, checkpoints)):
                raise _FileChangedError

        _, options, load_options, _ = self._target
        try:
            agent_ids = record_checkpoints(
                self._store,
                checkpoints,
                options,
                load_options,
                self._progress,
                self._trust,
                validate_unchanged,
            )
        except DiskFullError, NotWritableError:
            raise
        except _FileChangedError:
            self._record_batch(checkpoints)
        except VisitorError as error:
            if not all(map(self._is_unchanged, checkpoints)):
                self._record_batch(checkpoints)
            elif not self.agent_ids:
                raise
            elif middle := len(checkpoints) // 2:
                self._record_batch(checkpoints[:middle])
                self._record_batch(checkpoints[middle:])
            else:
                self._failed_versions[checkpoints[0].file] = self._get_inputs(checkpoints[0])
                self._report_problem(checkpoints[0].file, str(error))
        else:
            for checkpoint, agent_id in zip(checkpoints, agent_ids, strict=True):
                self._mark_recorded(checkpoint, agent_id)

    def _attach_logs(self, checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
        """Return `checkpoints` with their logs, whose attribution depends on the recorded ones too."""
        if not checkpoints:
            return []
        known = {file: item[0] for file, item in self._recorded.items()} | {
            item.file: item for item in checkpoints
        }
        try:
            attached = attach_log_files([*known.values()], self._target.load_options.logs)
        except VisitorError as error:
            # The training may not have written to a directory of `logs` yet.
            warnings.warn(str(error), RecordingNotice, stacklevel=2)
            attached = attach_log_files([*known.values()])
        attached_by_file = {checkpoint.file: checkpoint for checkpoint in attached}
        return [attached_by_file[checkpoint.file] for checkpoint in checkpoints]

    def _has_statistics(self, checkpoint: Checkpoint) -> bool:
        """Report a checkpoint without its VecNormalize, which RL Zoo saves only at an evaluation."""
        needs_file = checkpoint.format == SB3_FORMAT and checkpoint.needs_statistics
        if is_missing := needs_file and checkpoint.statistics is None:
            reason = "Its VecNormalize statistics are not saved yet, or must be named with --statistics."
            self._report_problem(checkpoint.file, checkpoint.statistics_error or reason)
        return not is_missing

    def _is_unchanged(self, checkpoint: Checkpoint) -> bool:
        return get_file_signature(checkpoint.file) == self._watcher.signatures[checkpoint.file]

    def _get_version(self, checkpoint: Checkpoint) -> object:
        # A numbered zip changes its run once later ones show that it is part of a series.
        return self._watcher.signatures[checkpoint.file], checkpoint.run

    def _get_inputs(self, checkpoint: Checkpoint) -> object:
        """Return a value that changes with anything that could make a failed `checkpoint` load."""
        statistics_signature = checkpoint.statistics and get_file_signature(checkpoint.statistics)
        return self._get_version(checkpoint), replace(checkpoint, name=""), statistics_signature

    def _mark_recorded(self, checkpoint: Checkpoint, agent_id: str) -> None:
        self._recorded_versions[checkpoint.file] = self._get_version(checkpoint)
        self._recorded[checkpoint.file] = checkpoint, agent_id
        self.agent_ids[agent_id] = None
        self.problems.pop(checkpoint.file, None)

    def _report_problem(self, file: Path, reason: str) -> None:
        self.problems[file] = f"Skipped {file} until it or its directory changes. {reason}"
        warnings.warn(self.problems[file], RecordingNotice, stacklevel=2)


def _list_sources(agent: AgentEntry) -> set[str]:
    """Return the paths by which a checkpoint's `run` identifies the run of `agent`."""
    return {agent.spec.source, *([agent.run_identity.path] if agent.run_identity else [])}
