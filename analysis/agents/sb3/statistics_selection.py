"""Evidence-based selection of a checkpoint's VecNormalize statistics among the files next to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.agents.checkpoint import RunConfig
from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive, TrainingState
from rlvisitor.analysis.agents.sb3.run_grouping import (
    BEST_MODEL,
    CALLBACK_NAME,
    RunMembership,
    find_numbers,
    get_stem,
    is_step_count,
)
from rlvisitor.analysis.agents.sb3.statistics_evidence import (
    Evidence,
    compare_statistics,
    infer_normalisation,
    is_simultaneous,
)
from rlvisitor.analysis.agents.sb3.vec_normalize import read_statistics
from rlvisitor.analysis.core.errors import VisitorError

CONVENTIONAL_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
HEADER_BYTES = 256
MAX_NAMED_FILES = 5
# Statistics of fewer than this fraction of a checkpoint's steps need evidence that they belong to its run.
MIN_STEP_FRACTION = 0.5

_CLASS_NAME = re.compile(r"(?i)vec_?norm")
_CALLBACK_STATISTICS = re.compile(r"(?P<prefix>.+)_vecnormalize_(?P<steps>\d+)_steps\.pkl")


class StatisticsSelection(NamedTuple):
    """The statistics file selected for a checkpoint, if any."""

    file: Path | None = None
    note: str | None = None
    """A note that names the files that were examined and not used."""
    error: str | None = None
    """Why the checkpoint cannot be loaded unless the user names its statistics."""


def needs_statistics(state: TrainingState, config: RunConfig) -> bool:
    """Return whether the observations are known to have been normalised. `config` takes precedence."""
    is_configured = config.normalises_observations is not None
    return bool(config.normalises_observations if is_configured else state.was_normalised)


class StatisticsSelector:
    """A selector of statistics for the checkpoints of one directory. It reads files only when needed.

    Args:
        directories: The directories to search for statistics, in order of preference.
        config: The run's config.
        states: The training state of each checkpoint file.
        memberships: The run of each checkpoint file.
    """

    def __init__(
        self,
        directories: Sequence[Path],
        config: RunConfig,
        states: Mapping[Path, TrainingState],
        memberships: Mapping[Path, RunMembership],
    ) -> None:
        self._directories, self._config = [*dict.fromkeys(directories)], config
        self._states, self._memberships = states, memberships
        self._read_statistics = cache(read_statistics)
        self._read_last_observations = cache(lambda file: CheckpointArchive(file).read_last_observations())
        self._get_matching_checkpoints = cache(self._find_matching_checkpoints)

    def select(self, file: Path) -> StatisticsSelection:
        """Select the statistics for the checkpoint `file`. Failures are returned in `error`, not raised."""
        try:
            return self._select_statistics(file)
        except VisitorError as error:
            return StatisticsSelection(error=str(error))

    def _select_statistics(self, file: Path) -> StatisticsSelection:
        state, config = self._states[file], self._config
        has_config = config.normalises_observations is not None
        if has_config and not (config.normalises_observations or config.normalises_rewards):
            return StatisticsSelection()
        if not has_config and state.was_normalised is False:
            return StatisticsSelection()
        named_file = self._find_file([_get_statistics_name(file)])
        if named_file and self._compare(file, named_file) is not Evidence.CONTRADICTED:
            return StatisticsSelection(named_file)
        if has_config and (conventional_file := self._find_file(CONVENTIONAL_NAMES)):
            return StatisticsSelection(conventional_file)
        evidence = {candidate: self._compare(file, candidate) for candidate in self._candidates}
        if verified_files := [
            candidate for candidate in evidence if evidence[candidate] is Evidence.VERIFIED
        ]:
            return StatisticsSelection(min(verified_files, key=self._make_distance_key(file)))
        inferences = {
            infer_normalisation(state, self._read_last_observations(file), self._read_statistics(candidate))
            for candidate in evidence
        }
        is_normalised = needs_statistics(state, config) or True in inferences
        inconclusive_files = [
            candidate for candidate in evidence if evidence[candidate] is Evidence.INCONCLUSIVE
        ]
        inconclusive_files = [
            candidate for candidate in inconclusive_files if not self._has_other_settings(file, candidate)
        ]
        uses_vec_normalize = is_normalised or has_config or state.was_under_vec_normalize
        if selected_file := self._select_unverified(file, inconclusive_files, uses_vec_normalize):
            return StatisticsSelection(selected_file)
        for statistics_file in self._files:
            if statistics_file not in evidence:
                self._read_statistics(statistics_file)
        may_normalise = any(self._read_statistics(candidate).normaliser for candidate in inconclusive_files)
        if (is_normalised and evidence) or (may_normalise and False not in inferences):
            raise VisitorError(_format_selection_error(inconclusive_files, [*evidence], is_normalised))
        note = f"Not used, as statistics of another run: {_join_names([*evidence])}"
        return StatisticsSelection(note=note if evidence else None)

    def _select_unverified(
        self, file: Path, inconclusive_files: list[Path], uses_vec_normalize: bool
    ) -> Path | None:
        """Return the statistics saved at the checkpoint's step, or else at another step of its run."""
        state = self._states[file]
        unmatched_files = [
            candidate for candidate in inconclusive_files if not self._get_matching_checkpoints(candidate)
        ]
        simultaneous_files = [
            candidate
            for candidate in unmatched_files
            if is_simultaneous(state, self._read_statistics(candidate))
        ]
        if simultaneous_files:
            return simultaneous_files[0] if len(simultaneous_files) == 1 else None
        candidates = [
            candidate
            for candidate in inconclusive_files
            if any(
                self._is_same_run(file, checkpoint)
                for checkpoint in self._get_matching_checkpoints(candidate)
            )
        ]
        if not candidates and uses_vec_normalize:
            # `EvalCallback` names no run, so its checkpoint may belong to any with the same settings.
            candidates = inconclusive_files if get_stem(file) == BEST_MODEL else unmatched_files
            series = {self._get_series(candidate) for candidate in candidates}
            if any(_CALLBACK_STATISTICS.fullmatch(candidate.name) for candidate in candidates):
                series -= {*CONVENTIONAL_NAMES}
            if len(series) != 1 or max(map(self._get_step, candidates)) < MIN_STEP_FRACTION * state.step:
                return None
        conventional_files = (candidate for candidate in candidates if candidate.name in CONVENTIONAL_NAMES)
        return next(conventional_files, None) or min(
            candidates, key=self._make_distance_key(file), default=None
        )

    @cached_property
    def _files(self) -> list[Path]:
        return [
            file
            for directory in self._directories
            for file in sorted(directory.glob("*"))
            if _may_be_statistics(file)
        ]

    @cached_property
    def _candidates(self) -> list[Path]:
        candidates = []
        for file in self._files:
            with suppress(VisitorError):
                self._read_statistics(file)
                candidates.append(file)
        return candidates

    def _find_file(self, names: Sequence[str]) -> Path | None:
        files = (directory / name for name in names for directory in self._directories)
        return next((file for file in files if file.is_file()), None)

    def _compare(self, file: Path, candidate: Path) -> Evidence:
        last_observations, statistics = self._read_last_observations(file), self._read_statistics(candidate)
        return compare_statistics(self._states[file], last_observations, statistics)

    def _find_matching_checkpoints(self, candidate: Path) -> list[Path]:
        """Return the checkpoints that `candidate` is named after, or else verified for."""
        checkpoints = [file for file, state in self._states.items() if state.was_normalised is not False]
        named_files = [file for file in checkpoints if _get_statistics_name(file) == candidate.name]
        return named_files or [
            file for file in checkpoints if self._compare(file, candidate) is Evidence.VERIFIED
        ]

    def _is_same_run(self, file: Path, other: Path) -> bool:
        """Return whether two checkpoints share a run, by name or by start time.

        A resumed run has several start times, and its final checkpoint may not follow the naming pattern.
        """
        run = self._memberships[file].run
        return (
            run == self._memberships[other].run or (run, self._states[other].start_time) in self._run_starts
        )

    @cached_property
    def _run_starts(self) -> set[tuple[Path, int]]:
        return {
            (self._memberships[file].run, state.start_time)
            for file, state in self._states.items()
            if state.start_time is not None
        }

    def _has_other_settings(self, file: Path, candidate: Path) -> bool:
        checkpoints = self._get_matching_checkpoints(candidate)
        return bool(checkpoints) and not any(
            self._is_same_run(file, checkpoint)
            or self._states[file].settings == self._states[checkpoint].settings
            for checkpoint in checkpoints
        )

    def _get_step(self, candidate: Path) -> int:
        if match := _CALLBACK_STATISTICS.fullmatch(candidate.name):
            return int(match["steps"])
        statistics = self._read_statistics(candidate)
        return statistics.observation_count or statistics.return_count or 0

    def _get_series(self, candidate: Path) -> object:
        """Return the file's name without its step count."""
        step, numbers = self._get_step(candidate), find_numbers(get_stem(candidate))
        return next((key for key, number in numbers.items() if is_step_count(number, step)), candidate.name)

    def _make_distance_key(self, file: Path) -> Callable[[Path], tuple[int, str]]:
        return lambda candidate: (abs(self._get_step(candidate) - self._states[file].step), candidate.name)


def _get_statistics_name(file: Path) -> str:
    """Return the name that `CheckpointCallback`, or a user who follows it, gives the file's statistics."""
    if match := CALLBACK_NAME.fullmatch(stem := get_stem(file)):
        return f"{match['prefix']}_vecnormalize_{match['steps']}_steps.pkl"
    return f"{stem}_vecnormalize.pkl"


def _may_be_statistics(file: Path) -> bool:
    """Detect statistics by file name or pickle header, so that replay buffers are never parsed."""
    is_pkl = file.suffix.lower() == ".pkl"
    # The dashboard validates symlink targets only for known suffixes.
    if file.name.startswith(".") or not file.is_file() or (file.is_symlink() and not is_pkl):
        return False
    if is_pkl and _CLASS_NAME.search(file.name):
        return True
    with suppress(OSError), file.open("rb") as stream:
        header = stream.read(HEADER_BYTES).decode("latin-1")
        return header.startswith("\x80") and bool(_CLASS_NAME.search(header))
    return False


def _join_names(files: Sequence[Path]) -> str:
    names = ", ".join(file.name for file in files[:MAX_NAMED_FILES])
    return names if len(files) <= MAX_NAMED_FILES else f"{names} and {len(files) - MAX_NAMED_FILES:,} more"


def _format_selection_error(
    inconclusive_files: Sequence[Path], examined_files: Sequence[Path], is_normalised: bool
) -> str:
    names = _join_names(inconclusive_files or examined_files)
    if not is_normalised:
        cause = f"it is unknown whether the model was trained with the statistics in {names}"
    elif inconclusive_files:
        cause = f"the model was trained under VecNormalize, but cannot be matched to one of {names}"
    else:
        cause = f"the model was trained under VecNormalize, but not with the statistics in {names}"
    return (
        f"{cause}. Pass its file with `--statistics FILE`, or `--statistics none` if its observations "
        "were not normalised."
    )
