"""A checkpoint file of any format, with its run's settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlvisitor.analysis.agents.run_directory import SUBDIRECTORY_NAMES
from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.network_options import NetworkChoice, NetworkOptions
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig

SB3_FORMAT = "sb3"
MAX_DEPTH = 4
MAX_CHECKPOINTS = 5000

ConvertedAgent = tuple[AgentSpec, dict[str, bytes]]
"""An agent's specification, and the contents of its files by name."""


class RunConfig(FrozenModel):
    """The settings of a training run that recording must reproduce."""

    algorithm: str = ""
    env: EnvConfig = EnvConfig(id="")
    normalises_observations: bool | None = None
    """None if the run has no config.yml."""
    normalises_rewards: bool | None = None
    training_arguments: Arguments | None = None
    """The environment's arguments in training, without the user's. None if the run has no config."""
    evaluation_arguments: Arguments | None = None
    """The environment's arguments in the run's evaluations, if they differ from those in training."""

    def replace_env_fields(self, **fields: object) -> RunConfig:
        """Return a copy with `fields` replaced in `env`. Falsy values are ignored."""
        updates = {name: value for name, value in fields.items() if value}
        return self.model_copy(update={"env": self.env.model_copy(update=updates)})


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file, and what is known about it from its directory."""

    file: Path
    config: RunConfig
    run: Path
    """A path that identifies the training run. It need not exist."""
    name: str
    training_step: int | None
    """None if neither the file nor its name states it."""
    log_directory: Path | None
    """The directory with this run's logs, or None if logs cannot be attributed to it."""
    config_directory: Path | None = None
    """The directory with RL Zoo's config files, if the run has them."""
    format: str = SB3_FORMAT
    """`SB3_FORMAT`, or a key of `POLICY_FORMATS`."""
    named_log_files: tuple[Path, ...] = ()
    """Those of `log_files` that are in the directories of `--logs`."""
    log_files: tuple[Path, ...] = ()
    """The run's logs, wherever they are. `attach_log_files` finds them, from the three fields below."""
    start_time: float | None = None
    """The start of the last call of `learn`, in seconds since the epoch."""
    tensorboard_log: str = ""
    run_settings: str = ""
    """A key that is equal for the checkpoints of one run."""
    network_options: NetworkOptions = field(default_factory=NetworkOptions)
    choice: NetworkChoice | None = None
    """The settings that a trial added to `network_options`."""
    step_unit: str = "steps"
    """What `training_step` counts, such as "iterations"."""
    statistics: Path | None = None
    needs_statistics: bool = False
    custom_objects: dict[str, str] = field(default_factory=dict)
    """Import paths that replace pickled objects, by "policy_class" or a key of `policy_kwargs`."""
    statistics_note: str | None = None
    statistics_error: str | None = None
    """Why no statistics file could be selected. Loading fails until the user names one."""


def iter_visible_paths(directory: Path) -> Iterator[Path]:
    """Yield the paths within `MAX_DEPTH` levels of `directory` that are not hidden."""
    patterns = ["*/" * depth + "*" for depth in range(MAX_DEPTH)]
    # A run at the last level would otherwise be found without its periodic checkpoints.
    patterns += [f"{'*/' * (MAX_DEPTH - 1)}{name}/*" for name in SUBDIRECTORY_NAMES]
    for pattern in patterns:
        for path in directory.glob(pattern):
            if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts):
                yield path


def list_matching_files(directory: Path, is_match: Callable[[Path], bool]) -> list[Path]:
    """Return those of `iter_visible_paths` that match, sorted.

    Raises:
        VisitorError: If there are over `MAX_CHECKPOINTS`.
    """
    files: list[Path] = []
    for file in filter(is_match, iter_visible_paths(directory)):
        files.append(file)
        if len(files) > MAX_CHECKPOINTS:
            raise VisitorError(f"{directory} holds over {MAX_CHECKPOINTS:,} checkpoints. Select fewer runs.")
    return sorted(files)
