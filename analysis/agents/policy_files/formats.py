"""The table of policy file formats other than SB3 zips."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.agents.policy_reader import PolicyReader, TrainingProgress
from rlvisitor.analysis.agents.state_dicts import detection
from rlvisitor.analysis.core.network_options import NetworkOptions


class PolicyFormat(NamedTuple):
    """A format. Its functions run in the parent process, so they must not import torch."""

    is_match: Callable[[Path], bool]
    reader_module: str
    """A module that defines `open_policy(file, options, trust) -> PolicyReader`. It is imported lazily."""
    read_progress: Callable[[Path], TrainingProgress | None] = lambda file: None
    """Returns the training progress that a file stores. Otherwise the number in its name is its step."""
    may_hold_network: Callable[[Path], bool] = lambda file: True
    """Returns False for a matching file that the search of a directory skips."""


# A directory is searched for the first of these that it holds, so a run's exports are not recorded with it.
POLICY_FORMATS: dict[str, PolicyFormat] = {
    "state dict": PolicyFormat(
        detection.is_state_dict,
        "rlvisitor.analysis.agents.state_dicts.reader",
        detection.read_progress,
        detection.may_hold_network,
    ),
    "TorchScript": PolicyFormat(
        detection.is_torchscript, "rlvisitor.analysis.agents.state_dicts.torchscript"
    ),
    "ONNX": PolicyFormat(
        lambda file: file.suffix.lower() == ".onnx", "rlvisitor.analysis.agents.onnx.loader"
    ),
}


def detect_format(file: Path) -> str | None:
    """Return the key of the format of `file` in `POLICY_FORMATS`, or None if there is none."""
    return next((name for name, entry in POLICY_FORMATS.items() if entry.is_match(file)), None)


def open_policy(file: Path, format_name: str, options: NetworkOptions, trust: bool) -> PolicyReader:
    """Open `file`. Code runs only with `trust`."""
    module = import_module(POLICY_FORMATS[format_name].reader_module)
    reader: PolicyReader = module.open_policy(file, options, trust)
    return reader
