"""Discovery of the checkpoints under a path, each with its run config and VecNormalize statistics."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rlvisitor.analysis.agents.checkpoint import Checkpoint, RunConfig, list_matching_files
from rlvisitor.analysis.agents.run_directory import SUBDIRECTORY_NAMES
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive, TrainingState
from rlvisitor.analysis.agents.sb3.run_config import read_run_config
from rlvisitor.analysis.agents.sb3.run_grouping import BEST_MODEL, CALLBACK_NAME, get_stem, group_into_runs
from rlvisitor.analysis.agents.sb3.run_layout import (
    PROJECT_SUBDIRECTORY,
    get_layout_root,
    is_named_file,
    join_runs,
)
from rlvisitor.analysis.agents.sb3.statistics_selection import StatisticsSelector, needs_statistics
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.run_log import EVALUATIONS_FILE
from rlvisitor.analysis.envs.names import ENV_ID_PATTERN


def find_zip_checkpoints(
    path: Path, is_included: Callable[[Path], bool] = lambda file: True
) -> list[Checkpoint]:
    """Return the file `path` as a checkpoint, or the SB3 checkpoints in the directory `path`, if any.

    Raises:
        VisitorError: If there are too many checkpoints, or one cannot be read.
    """
    files = (
        [path]
        if path.is_file()
        else list_matching_files(path, lambda file: is_included(file) and _is_checkpoint(file))
    )
    files_by_root: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        files_by_root[get_layout_root(file.parent)].append(file)
    return [
        checkpoint
        for root, members in files_by_root.items()
        for checkpoint in _build_checkpoints(root, members)
    ]


def _build_checkpoints(root: Path, requested_files: Sequence[Path]) -> list[Checkpoint]:
    """Return `requested_files` as checkpoints. Their runs depend on all zips of the run directory `root`."""
    directories: dict[Path, _CheckpointDirectory] = {}
    for path in filter(Path.is_dir, [root, *(root / name for name in SUBDIRECTORY_NAMES)]):
        if members := [file for file in requested_files if file.parent == path]:
            directories[path] = _CheckpointDirectory(path, members)
        else:
            with suppress(VisitorError, OSError):
                directories[path] = _CheckpointDirectory(path, ())
    own_runs = {
        file: directory.get_run(file) for directory in directories.values() for file in directory.states
    }
    states = {file: state for directory in directories.values() for file, state in directory.states.items()}
    runs = join_runs(own_runs, states)
    has_single_run = len({*runs.values()}) == 1
    checkpoints = []
    for file in requested_files:
        checkpoint = replace(directories[file.parent].build_checkpoint(file), run=runs[file])
        if runs[file] != own_runs[file] and is_named_file(file, own_runs[file]):
            suffix = "final" if states[file].has_finished else get_stem(file)
            checkpoint = replace(checkpoint, name=f"{checkpoint.name}, {suffix}")
        if has_single_run and file.parent != root and (root_directory := directories.get(root)):
            is_in_run = root_directory.states or file.parent.name != PROJECT_SUBDIRECTORY
            checkpoint = root_directory.complete_checkpoint(checkpoint) if is_in_run else checkpoint
        checkpoints.append(checkpoint)
    return checkpoints


def _is_checkpoint(file: Path) -> bool:
    """Detect a checkpoint by content, since Stable-Baselines3 adds no suffix to a name that has a dot.

    Zips of logs or code are excluded. A corrupt `.zip` is included, so that it is reported.
    """
    has_suffix = file.suffix.lower() == ".zip"
    if not file.is_file():
        return False
    if has_suffix and CALLBACK_NAME.fullmatch(file.stem):
        return True
    with suppress(zipfile.BadZipFile, OSError), file.open("rb") as stream:
        if has_suffix or stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                members = {"data", "policy.pth"} & set(archive.namelist())
            return len(members) >= (1 if has_suffix else 2)
    return has_suffix


def _read_directory_config(directory: Path) -> tuple[RunConfig, Path | None]:
    """Return the run's config and the directory that holds it. On the Hub, it is next to the zip."""
    config_files = [
        *directory.glob("args.yml"),
        *directory.glob("*-v[0-9]*/args.yml"),
        *directory.glob("*-v[0-9]*/config.yml"),
    ]
    config = read_run_config(config_files[0].parent) if config_files else RunConfig()
    if not config.env.id:
        config = config.replace_env_fields(id=_read_monitor_env_id(directory))
    return config, config_files[0].parent if config_files else None


def _read_monitor_env_id(directory: Path) -> str | None:
    """Return the environment id from the header of a monitor file, or None if there is none."""
    for log in sorted(directory.glob("*monitor.csv")):
        with log.open("rb") as lines:
            try:
                env_id = json.loads(lines.readline(10_000).removeprefix(b"#"))["env_id"]
            except ValueError, KeyError, TypeError:
                continue
        if isinstance(env_id, str) and env_id != "None":
            return env_id
    return None


class _CheckpointDirectory:
    """The checkpoints of one directory, whose runs and statistics are determined together."""

    def __init__(self, path: Path, requested_files: Sequence[Path]) -> None:
        self._path = path
        self._config, self._config_directory = _read_directory_config(path)
        self.states: dict[Path, TrainingState] = {}
        for file in requested_files:
            with wrap_load_errors(file):
                self.states[file] = CheckpointArchive(file).read_training_state()
        for file in sorted(path.glob("*")):
            if file not in self.states and not file.name.startswith(".") and _is_checkpoint(file):
                with suppress(VisitorError, OSError):
                    self.states[file] = CheckpointArchive(file).read_training_state()
        self._memberships = group_into_runs(self.states)
        directories = [*filter(None, [self._config_directory]), path]
        self._selector = StatisticsSelector(directories, self._config, self.states, self._memberships)

    def get_run(self, file: Path) -> Path:
        return self._path if self._config_directory else self._memberships[file].run

    def complete_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        """Give a checkpoint in a subdirectory this directory's environment id and logs, if it has none."""
        if not checkpoint.config.env.id and self._config_directory:
            checkpoint = replace(checkpoint, config=self._config, config_directory=self._config_directory)
        elif not checkpoint.config.env.id:
            checkpoint = replace(
                checkpoint, config=checkpoint.config.replace_env_fields(id=self._config.env.id)
            )
        directory = checkpoint.file.parent
        has_logs = (directory / EVALUATIONS_FILE).exists() or any(directory.glob("*monitor.csv"))
        return checkpoint if has_logs else replace(checkpoint, log_directory=self._path)

    def build_checkpoint(self, file: Path) -> Checkpoint:
        config, stem = self._config, get_stem(file)
        if not config.env.id and (match := ENV_ID_PATTERN.search(f"{stem} {file.parent.name}")):
            config = config.replace_env_fields(id=match[0])
        step = self._memberships[file].training_step
        is_best, selection = stem == BEST_MODEL, self._selector.select(file)
        return Checkpoint(
            file=file,
            config=config,
            statistics=selection.file,
            needs_statistics=needs_statistics(self.states[file], config),
            run=self.get_run(file),
            config_directory=self._config_directory,
            name=f"{format_compact(step)} steps, best" if is_best else f"{format_compact(step)} steps",
            training_step=step,
            log_directory=file.parent if self._config_directory or is_best or self._has_single_run else None,
            start_time=self.states[file].start_seconds,
            tensorboard_log=self.states[file].tensorboard_log,
            run_settings=self.states[file].settings,
            statistics_note=selection.note,
            statistics_error=selection.error,
        )

    @cached_property
    def _has_single_run(self) -> bool:
        """Whether the directory has one run, plus at most one file that may be its final checkpoint.

        Logs cannot be attributed to a run if several runs share their directory.
        """
        runs = {file: run for file, (run, _) in self._memberships.items() if get_stem(file) != BEST_MODEL}
        single_files = {file for file, run in runs.items() if is_named_file(file, run)}
        return len(single_files) <= 1 and len({runs[file] for file in runs.keys() - single_files}) <= 1
