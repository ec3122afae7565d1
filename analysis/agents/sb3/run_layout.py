"""Joining of a run's periodic checkpoints with its best and final zip, which may be in other directories."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from rlvisitor.analysis.agents.run_directory import SUBDIRECTORY_NAMES
from rlvisitor.analysis.agents.sb3.archive import TrainingState
from rlvisitor.analysis.agents.sb3.run_grouping import BEST_MODEL, get_stem

# This subdirectory more often belongs to a project than to one run.
PROJECT_SUBDIRECTORY = "models"


def get_layout_root(directory: Path) -> Path:
    """Return the run directory that the checkpoint directory `directory` belongs to."""
    return directory.parent if directory.name in SUBDIRECTORY_NAMES else directory


def is_named_file(file: Path, run: Path) -> bool:
    """Return whether `file` is a run of its own within its directory, as a final zip is."""
    return run == file.with_name(get_stem(file))


def join_runs(runs: Mapping[Path, Path], states: Mapping[Path, TrainingState]) -> dict[Path, Path]:
    """Return each file's run, among the files of one run directory and its `SUBDIRECTORY_NAMES`.

    Files join if one call of `learn` with equal settings saved them. Two named files never join by
    themselves, since they may be a model and its modified copy.

    Args:
        runs: Each file's run within its own directory.
    """
    files_by_run: dict[Path, list[Path]] = defaultdict(list)
    for file, run in runs.items():
        files_by_run[run].append(file)

    def get_rank(run: Path) -> int:
        """Rank a series before a best model, and that before a named file."""
        files = files_by_run[run]
        return 2 if is_named_file(files[0], run) else int(all(get_stem(file) == BEST_MODEL for file in files))

    joined_runs: dict[Path, Path] = {}
    runs_by_start: dict[tuple[int | None, str], Path] = {}
    settings_by_run: dict[Path, str] = {}
    for run in sorted(files_by_run, key=lambda run: (get_rank(run), run)):
        files, rank = files_by_run[run], get_rank(run)
        starts = [
            (states[file].start_time, states[file].settings) for file in files if states[file].start_time
        ]
        target = next((runs_by_start[start] for start in starts if rank and start in runs_by_start), None)
        if target is None:
            is_relocated = run == files[0].parent and run.name != PROJECT_SUBDIRECTORY
            target, settings = get_layout_root(run) if is_relocated else run, states[files[0]].settings
            if settings_by_run.setdefault(target, settings) != settings:
                target = run if run != target else files[0].with_name(get_stem(files[0]))
        if rank < 2:
            runs_by_start = dict.fromkeys(starts, target) | runs_by_start
        joined_runs |= dict.fromkeys(files, target)
    return joined_runs
