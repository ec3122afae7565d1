"""The run, training step and name of each policy file, from its directory and its name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rlvisitor.analysis.agents.checkpoint import Checkpoint, RunConfig
from rlvisitor.analysis.agents.policy_files.formats import POLICY_FORMATS, PolicyFormat
from rlvisitor.analysis.agents.policy_reader import TrainingProgress
from rlvisitor.analysis.agents.run_directory import get_run_directory
from rlvisitor.analysis.agents.sb3.run_grouping import find_step_numbers, get_stem
from rlvisitor.analysis.core.errors import wrap_load_errors
from rlvisitor.analysis.core.formatting import format_compact
from rlvisitor.analysis.envs.names import ENV_ID_PATTERN

# The words of a file name that say nothing about its run.
GENERIC_WORDS = frozenset(
    """
    actor agent at best checkpoint ckpt dict ep episode episodes epoch epochs final it iter iteration last
    latest model net network policy state step steps weights
    """.split()  # noqa: SIM905
)
UNITS_BY_WORD = {
    **dict.fromkeys(("ep", "episode", "episodes"), "episodes"),
    **dict.fromkeys(("epoch", "epochs"), "epochs"),
    **dict.fromkeys(("it", "iter", "iteration"), "iterations"),
}
AUXILIARY_NAME = re.compile(
    r"(?i)(?<![a-z])((?<!actor[_-])critic|value|target|optim|optimi[sz]er|buffer|memory|preprocessor|rms"
    r"|variables)"
    r"(?![a-z])"
)
# What `get_stem` leaves of the suffixes .cleanrl_model and .pth.tar.
COMPOUND_SUFFIX = re.compile(r"\.(cleanrl_model|pth?)$")
# rl_games appends the epoch and the mean reward, as in last_Ant_ep_500_rew_6021.4.pth.
RL_GAMES_NAME = re.compile(r"(?:last_)?(?P<run>.+?)_?(?:ep|frame)_\d+_?rew_.*")


def is_run_member(policy_format: PolicyFormat, file: Path) -> bool:
    """Return whether `file` is a policy of this format, and not a critic or other training state."""
    with suppress(PermissionError):
        return (
            file.is_file()
            and not AUXILIARY_NAME.search(file.stem)
            and policy_format.is_match(file)
            and policy_format.may_hold_network(file)
        )
    return False


def build_checkpoints(files: Sequence[Path], format_name: str) -> list[Checkpoint]:
    """Return `files` as checkpoints. Each is in the run that it has when its whole directory is recorded."""
    policy_format = POLICY_FORMATS[format_name]
    files_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        files_by_directory[file.parent].append(file)
    checkpoints = []
    for directory, members in files_by_directory.items():
        siblings, suffixes = set(members), {file.suffix for file in members}
        for file in directory.glob("[!.]*"):
            if file not in siblings and file.suffix in suffixes and is_run_member(policy_format, file):
                siblings.add(file)
        parsed_names = _parse_names(sorted(siblings))
        run_names = {run_name for run_name, _ in parsed_names.values()}
        run_directory = get_run_directory(members[0])
        # Files such as best.pt belong to the directory's run only if it has one.
        has_single_run = len(run_names - {""}) <= 1
        for file in members:
            run_name, progress = parsed_names[file]
            with wrap_load_errors(file):
                progress = policy_format.read_progress(file) or progress
            run_name = max(run_names) if has_single_run else run_name
            is_named_by_directory = not run_name or run_name.lower() in run_directory.name.lower()
            checkpoints.append(
                Checkpoint(
                    file=file,
                    format=format_name,
                    config=RunConfig(),
                    needs_statistics=True,
                    step_unit=progress.unit if progress else "steps",
                    run=run_directory
                    if has_single_run and is_named_by_directory
                    else run_directory / run_name,
                    name=_format_name(file, progress),
                    training_step=progress.step if progress else None,
                    log_directory=run_directory if has_single_run else None,
                )
            )
    return checkpoints


def _parse_names(files: Sequence[Path]) -> Mapping[Path, tuple[str, TrainingProgress | None]]:
    """Return each file's run name, which is empty if its name is generic, and the progress in its name."""
    stems = {file: COMPOUND_SUFFIX.sub("", get_stem(file)) for file in files}
    # Mask environment ids, so that their digits are not read as steps.
    masked_stems = {
        file: ENV_ID_PATTERN.sub(lambda match: "x" * len(match[0]), stem) for file, stem in stems.items()
    }
    numbers = {file: find_step_numbers(stem) for file, stem in masked_stems.items()}
    series_sizes: dict[tuple[str, str], int] = defaultdict(int)
    for file_numbers in numbers.values():
        for template in file_numbers:
            series_sizes[template] += 1
    parsed_names: dict[Path, tuple[str, TrainingProgress | None]] = {}
    for file, stem in stems.items():
        if match := RL_GAMES_NAME.fullmatch(stem):
            parsed_names[file] = _remove_generic_words(match["run"]), None
            continue
        parsed_names[file] = _remove_generic_words(stem), None
        for template in sorted(numbers[file], key=series_sizes.__getitem__):
            before, after = stem[: len(template[0])], stem[len(stem) - len(template[1]) :]
            adjacent_words = [*_split_words(before.lower())[-1:], *_split_words(after.lower())[:1]]
            # A single number, as in td3 or mlp_64, is a step only next to a word such as "model" or "step".
            if series_sizes[template] > 1 or not adjacent_words or GENERIC_WORDS & {*adjacent_words}:
                unit = next(
                    (UNITS_BY_WORD[word] for word in adjacent_words if word in UNITS_BY_WORD), "steps"
                )
                progress = TrainingProgress(numbers[file][template], unit)
                parsed_names[file] = _remove_generic_words(f"{before}_{after}"), progress
    return parsed_names


def _split_words(text: str) -> list[str]:
    return [word for word in (part.strip("-.=") for part in re.split(r"[_ ]", text)) if word]


def _remove_generic_words(text: str) -> str:
    return "_".join(
        word for word in _split_words(text) if not GENERIC_WORDS.issuperset(word.lower().split("-"))
    )


def _format_name(file: Path, progress: TrainingProgress | None) -> str:
    if progress is None:
        return file.name
    name = f"{format_compact(progress.step)} {progress.unit}"
    return f"{name}, best" if "best" in _split_words(file.stem.lower()) else name
