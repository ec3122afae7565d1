"""Grouping of one directory's checkpoints into training runs, by file name and training progress."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.agents.sb3.archive import TrainingState

CALLBACK_NAME = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+)_steps")
"""The file stem that `CheckpointCallback` writes."""
BEST_MODEL = "best_model"
# On-policy algorithms finish their rollout, so they exceed the requested step count.
STEP_TOLERANCE = 1.25
MIN_INDEXED_CHECKPOINTS = 3

_NUMBER = re.compile(r"(?<![\d.])(\d{1,18})(k|K|M)?(?![\d.])")
_MULTIPLIERS = {None: 1, "k": 1_000, "K": 1_000, "M": 1_000_000}
_RUN_INDEX = re.compile(r"(?i)(seed|run|trial|fold|(?<![a-z])[sv])[ _=-]?$")

Template = tuple[str, str]
"""The text before and after a number in a file's name."""


class RunMembership(NamedTuple):
    run: Path
    training_step: int


def get_stem(file: Path) -> str:
    """Return the file name without its suffix. The `.001` of `ppo_lr0.001` is not a suffix."""
    return file.stem if file.suffix[1:].isalpha() else file.name


def find_numbers(name: str) -> dict[Template, int]:
    """Return each integer in `name`, with k and M expanded, keyed by the text around it."""
    return {
        (name[: match.start()], name[match.end() :]): int(match[1]) * _MULTIPLIERS[match[2]]
        for match in _NUMBER.finditer(name)
    }


def find_step_numbers(name: str) -> dict[Template, int]:
    """Return those of `find_numbers` that do not follow a word such as "seed"."""
    return {
        template: number
        for template, number in find_numbers(name).items()
        if not _RUN_INDEX.search(template[0])
    }


def is_step_count(number: int, step: int) -> bool:
    return step / STEP_TOLERANCE <= number <= step * STEP_TOLERANCE


def group_into_runs(states: Mapping[Path, TrainingState]) -> dict[Path, RunMembership]:
    """Return the run and the training step of each checkpoint file of one directory."""
    memberships: dict[Path, RunMembership] = {}
    groups: dict[tuple[Template, str], list[tuple[int, Path]]] = defaultdict(list)
    for file, state in states.items():
        stem = get_stem(file)
        callback_name = CALLBACK_NAME.fullmatch(stem)
        run_name = callback_name["prefix"] if callback_name else stem
        is_generic = stem == BEST_MODEL or (callback_name and run_name == "rl_model")
        memberships[file] = RunMembership(file.parent if is_generic else file.with_name(run_name), state.step)
        for template, number in {} if callback_name else find_step_numbers(stem).items():
            groups[template, state.settings].append((number, file))
    series = [
        (template, _select_series(sorted(numbered_files), states, is_bare_number=not any(template)))
        for (template, _), numbered_files in groups.items()
    ]
    # If a name has several numbers, the one that gives the longest series takes precedence.
    for template, steps in sorted(series, key=lambda pair: len(pair[1])):
        run_name = "_".join(filter(None, (text.strip("_-. ") for text in template)))
        memberships |= {file: RunMembership(file.parent / run_name, step) for file, step in steps.items()}
    return memberships


def _select_series(
    numbered_files: list[tuple[int, Path]], states: Mapping[Path, TrainingState], is_bare_number: bool
) -> dict[Path, int]:
    """Return the step of each file that belongs to one run, among files that differ only in a number."""
    ordered_states = [states[file] for _, file in numbered_files]
    steps = {file: states[file].step for _, file in numbered_files}
    start_times = {state.start_time for state in ordered_states}
    has_same_start_time = len(numbered_files) > 1 and len(start_times) == 1 and None not in start_times
    is_long_series = len(numbered_files) >= MIN_INDEXED_CHECKPOINTS
    if (has_same_start_time or is_long_series) and all(a.step < b.step for a, b in pairwise(ordered_states)):
        return steps
    # Each call of `learn` restarts `num_timesteps` by default, but not the count of updates.
    if (
        len(numbered_files) > 1
        and len({*steps.values()}) == 1
        and all(a.update_count < b.update_count for a, b in pairwise(ordered_states))
        and all(is_step_count(b - a, ordered_states[0].step) for (a, _), (b, _) in pairwise(numbered_files))
    ):
        return {file: number for number, file in numbered_files}
    named_by_step = {
        file: steps[file] for number, file in numbered_files if is_step_count(number, steps[file])
    }
    return named_by_step if is_bare_number or len(named_by_step) > 1 else {}
