"""What discovery needs to know about a torch file. It does not import torch."""

import re
from contextlib import suppress
from pathlib import Path

from rlvisitor.analysis.agents.policy_reader import TrainingProgress
from rlvisitor.analysis.agents.run_settings import read_run_settings
from rlvisitor.analysis.agents.state_dicts.weights import SAFETENSORS_SUFFIX, iter_entries
from rlvisitor.analysis.agents.torch_files import detect_torch_format, read_torch_structure
from rlvisitor.analysis.core.errors import VisitorError

CLEANRL_SUFFIX = ".cleanrl_model"
# A file with one of these suffixes is matched even if it is corrupt, so that it is reported.
STATE_DICT_SUFFIXES = (".pt", ".pth", CLEANRL_SUFFIX, SAFETENSORS_SUFFIX)
# Top-level keys and their units. rl_games logs by `frame`, and rsl_rl by `iter`.
PROGRESS_KEYS = {
    **dict.fromkeys(("frame", "global_step", "timesteps", "total_steps", "step", "steps"), "steps"),
    **dict.fromkeys(("iter", "iteration"), "iterations"),
}


def is_state_dict(file: Path) -> bool:
    torch_format = detect_torch_format(file)
    return torch_format != "torchscript" and bool(torch_format or file.suffix in STATE_DICT_SUFFIXES)


def is_torchscript(file: Path) -> bool:
    return detect_torch_format(file) == "torchscript"


def may_hold_network(file: Path) -> bool:
    """Return False for a readable file that has no layer, such as one of saved returns."""
    with suppress(VisitorError):
        return any("weight" in key or "mu_W" in key for key, _ in iter_entries(read_torch_structure(file)))
    return True


def read_progress(file: Path) -> TrainingProgress | None:
    """Return the counter that was saved beside the weights, or the length of a finished CleanRL run."""
    if file.suffix == CLEANRL_SUFFIX:
        settings = read_run_settings(file)
        step_count = settings.find_number("total_timesteps") or 0
        # Its scripts save one file, at the end, under the experiment's name.
        if settings.find_value("exp_name") == file.stem and 0 < step_count < 2**63:
            return TrainingProgress(int(step_count))
    with suppress(VisitorError):
        if isinstance(saved_object := read_torch_structure(file), dict):
            for key, unit in PROGRESS_KEYS.items():
                if type(step := saved_object.get(key)) is int and 0 <= step < 2**63:
                    # rsl_rl 1 updates `iter` only after its last iteration, but names each file correctly.
                    if key == "iter" and (match := re.fullmatch(r"model_(\d{1,18})\.pt", file.name)):
                        return TrainingProgress(int(match[1]), unit)
                    return TrainingProgress(step, unit)
            # Tianshou numbers its checkpoints by epoch, and its `Net` has this nesting.
            keys = (key for key, _ in iter_entries(saved_object))
            if (match := re.fullmatch(r"checkpoint_(\d{1,18})\.pth", file.name)) and any(
                ".model.model." in key for key in keys
            ):
                return TrainingProgress(int(match[1]), "epochs")
    return None
