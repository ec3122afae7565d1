"""Discovery of the checkpoints of any format under a path."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlvisitor.analysis.agents.checkpoint import (
    MAX_DEPTH,
    Checkpoint,
    iter_visible_paths,
    list_matching_files,
)
from rlvisitor.analysis.agents.policy_files.formats import POLICY_FORMATS, PolicyFormat, detect_format
from rlvisitor.analysis.agents.policy_files.run_layout import build_checkpoints, is_run_member
from rlvisitor.analysis.agents.sb3.discovery import find_zip_checkpoints
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.core.model_formats import reject_unsupported_model


def find_checkpoints(path: Path) -> list[Checkpoint]:
    """Return the checkpoints at `path`, ordered by run and training step.

    Args:
        path: A file, a run directory or a tree of runs, which is searched to `MAX_DEPTH` levels. A directory
            gives its SB3 zips, or else the files of the first of `POLICY_FORMATS` that it holds.

    Raises:
        VisitorError: If `path` does not exist, holds no checkpoint or over `MAX_CHECKPOINTS`, or holds one
            that cannot be read.
    """
    if not path.exists():
        raise VisitorError(f"There is no file or directory at {path}, and no agent with that id.")
    path = path.absolute()
    if checkpoints := find_included_checkpoints(path, lambda file: True):
        return checkpoints
    with wrap_load_errors(path):
        for file in iter_visible_paths(path):
            reject_unsupported_model(file)
    raise VisitorError(
        f"{path} holds no Stable-Baselines3 zip, state dict or ONNX file within {MAX_DEPTH} levels."
    )


def find_included_checkpoints(path: Path, is_included: Callable[[Path], bool]) -> list[Checkpoint]:
    """As `find_checkpoints`, but take only the included files of a directory. There may be none."""
    checkpoints = _find_in_file(path) if path.is_file() else _find_in_directory(path, is_included)
    checkpoints.sort(
        key=lambda checkpoint: (
            checkpoint.run,
            checkpoint.training_step is None,
            checkpoint.training_step,
            checkpoint.name.endswith(", final"),
        )
    )
    name_counts = Counter((checkpoint.run, checkpoint.name) for checkpoint in checkpoints)
    return [
        replace(checkpoint, name=checkpoint.name.replace(format_compact(step), f"{step:,}"))
        if name_counts[checkpoint.run, checkpoint.name] > 1 and (step := checkpoint.training_step)
        else checkpoint
        for checkpoint in checkpoints
    ]


def _find_in_file(file: Path) -> list[Checkpoint]:
    with wrap_load_errors(file):
        format_name = detect_format(file)
    return build_checkpoints([file], format_name) if format_name else find_zip_checkpoints(file)


def _find_in_directory(directory: Path, is_included: Callable[[Path], bool]) -> list[Checkpoint]:
    if checkpoints := find_zip_checkpoints(directory, is_included):
        return checkpoints
    for format_name, policy_format in POLICY_FORMATS.items():
        if files := list_matching_files(directory, partial(_is_policy_file, policy_format, is_included)):
            return build_checkpoints(files, format_name)
    return []


def _is_policy_file(policy_format: PolicyFormat, is_included: Callable[[Path], bool], file: Path) -> bool:
    return is_included(file) and is_run_member(policy_format, file)
