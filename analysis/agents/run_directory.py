"""The directory of the run that a policy file belongs to."""

from pathlib import Path

# The subdirectories in which frameworks keep a run's policy files, beside its logs and config.
CHECKPOINT_DIRECTORY_NAMES = ("checkpoints", "checkpoint", "ckpt", "ckpts", "nn", "models", "exported")
# SB3's `EvalCallback` is usually given a directory of its own.
SUBDIRECTORY_NAMES = (*CHECKPOINT_DIRECTORY_NAMES, "best", "best_model", "eval")


def get_run_directory(file: Path) -> Path:
    return file.parent.parent if file.parent.name in CHECKPOINT_DIRECTORY_NAMES else file.parent
