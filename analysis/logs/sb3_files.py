"""Readers of Stable-Baselines3's logs: progress.csv, monitor files and evaluations.npz."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.content import LogContent
from rlvisitor.analysis.logs.csv_tables import read_csv_table

MAX_LOG_BYTES = 256 << 20
MAX_STEP = 2**62
# In order of precedence. Those after the first two are of Baselines, RLlib, Spinning Up and custom loggers.
STEP_COLUMNS = (
    "time/total_timesteps",
    "time/total timesteps",
    "total_timesteps",
    "misc/total_timesteps",
    "num_env_steps_sampled_lifetime",
    "timesteps_total",
    "TotalEnvInteracts",
    "global_step",
    "timesteps",
    "steps",
    "step",
)
MONITOR_RETURN = "monitor/return"
EVALUATION_RETURN = "eval/mean_reward"
_STEP_COLUMN_SET = frozenset(STEP_COLUMNS)
_MONITOR_NAMES = {"r": MONITOR_RETURN, "l": "monitor/length"}
# The names under which `EvalCallback` logs the means of these arrays.
_EVALUATION_NAMES = {
    "results": EVALUATION_RETURN,
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}


def read_progress(name: str, content: bytes) -> LogContent:
    """Return each numeric column of a progress.csv. A row without a step has that of the row before it."""
    table = read_csv_table(
        content,
        lambda cells: not _STEP_COLUMN_SET.isdisjoint(cells),
        f"a step column, such as {STEP_COLUMNS[0]}",
    )
    problems = tuple(f"{name}: {problem}" for problem in table.problems)
    step_column = next((table.columns[key] for key in STEP_COLUMNS if key in table.columns), None)
    if step_column is None:
        return LogContent(problems=problems)
    steps = step_column.expand(table.row_count)
    # Row 0 is the header, which gives step 0 to the rows before the first step.
    steps[0] = 0
    source_rows = np.maximum.accumulate(np.where(abs(steps) < MAX_STEP, np.arange(table.row_count), 0))
    steps = steps[source_rows].astype(np.int64)
    series = {key: ScalarSeries(steps[rows], values) for key, (rows, values) in table.columns.items()}
    return LogContent(series, problems)


def read_monitors(contents: Mapping[str, bytes], frames_per_step: int = 1, env_count: int = 1) -> LogContent:
    """Merge the monitor files of a run's environments, by name, in the order that their episodes ended.

    An episode's step is the total length of the episodes up to it.

    Args:
        frames_per_step: The action repeat. Monitor files count frames, not agent steps.
        env_count: The run's `n_envs`. If only the first ranks' files exist, such as `0.monitor.csv`, their
            steps are scaled up to all environments.
    """
    files: list[dict[str, Array]] = []
    problems: list[str] = []
    for name, content in contents.items():
        try:
            table = read_csv_table(content, _is_monitor_header, "the columns r, l and t")
        except VisitorError as error:
            problems.append(f"{name}: {error}")
            continue
        problems += (f"{name}: {problem}" for problem in table.problems)
        if table.columns.keys() >= {"r", "l"}:
            columns = {key: column.expand(table.row_count) for key, column in table.columns.items()}
            times = np.nan_to_num(columns.get("t", np.zeros(table.row_count)))
            # Times count from each file's own start, and from zero again where a resumed run appends to one.
            columns["t"] = _parse_start_time(content) + np.maximum.accumulate(times)
            is_episode = abs(columns["l"]) < 2**40
            files.append({key: values[is_episode] for key, values in columns.items()})
    if not files:
        return LogContent(problems=tuple(problems))
    merged = {
        key: np.concatenate([file.get(key, np.full(len(file["l"]), np.nan)) for file in files])
        for key in dict.fromkeys(key for file in files for key in file)
    }
    order = np.argsort(merged.pop("t"), kind="stable")
    frame_counts = np.cumsum(merged["l"][order])
    rank_names = {f"{rank}.monitor.csv" for rank in range(len(contents))}
    if len(contents) < env_count and {Path(name).name for name in contents} == rank_names:
        frame_counts = frame_counts * env_count / len(contents)
    steps = frame_counts.astype(np.int64) // frames_per_step
    series = {
        _MONITOR_NAMES.get(key, f"monitor/{key}"): ScalarSeries(steps, values[order])
        for key, values in merged.items()
    }
    return LogContent(series if len(steps) else {}, tuple(problems))


def _is_monitor_header(cells: Sequence[str]) -> bool:
    return "r" in cells and "l" in cells and "t" in cells


def _parse_start_time(content: bytes) -> float:
    """Return `t_start` from the first line, whose JSON a spreadsheet splits into cells and quotes."""
    match = re.search(rb't_start"+: *(\d{1,12}(\.\d+)?)', content[:4096])
    return float(match[1]) if match else 0.0


def read_evaluations(content: bytes) -> LogContent:
    """Return the mean of each evaluation in an evaluations.npz, under the names that `EvalCallback` logs."""
    with np.load(io.BytesIO(content)) as npz_file:
        if sum(member.file_size for member in npz_file.zip.infolist()) > MAX_LOG_BYTES:
            raise VisitorError(f"its arrays exceed {MAX_LOG_BYTES >> 20} MiB.")
        steps = npz_file["timesteps"].astype(np.int64).ravel()
        arrays = {key: npz_file[key] for key in _EVALUATION_NAMES if key in npz_file}
    arrays = {
        key: array.reshape(len(steps), -1).astype(np.float64)
        for key, array in arrays.items()
        if array.size and array.shape[:1] == steps.shape
    }
    with np.errstate(all="ignore"):
        series = {
            _EVALUATION_NAMES[key]: ScalarSeries(steps, array.mean(axis=1)) for key, array in arrays.items()
        }
    return LogContent(series, evaluation_returns=arrays.get("results"))
