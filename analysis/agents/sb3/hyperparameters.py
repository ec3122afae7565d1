"""The settings of the algorithm in a Stable-Baselines3 zip, read without executing its pickles."""

import pickletools
import re
from contextlib import suppress
from typing import Any

from rlvisitor.analysis.agents.sb3.archive import CheckpointArchive
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.safe_pickle import PickledGlobal, PickledObject

# Entries of `data` that are training state, follow from other entries, or depend on SB3's version.
IGNORED_KEYS = frozenset(
    {
        "action_space",
        "observation_space",
        "ep_info_buffer",
        "ep_success_buffer",
        "exploration_rate",
        "exploration_schedule",
        "lr_schedule",
        "old_count",
        "rollout_buffer_class",
    }
)
SCHEDULE_KEYS = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")
MAX_PICKLE_BYTES = 1 << 20
MAX_SCHEDULE_CONSTANTS = 8

_SCHEDULE_WRAPPERS = ("FloatSchedule", "get_schedule_fn")
_CONSTANT_SCHEDULES = ("ConstantSchedule", "constant_fn")


def read_zip_settings(archive: CheckpointArchive) -> dict[str, object]:
    """Return the settings in a checkpoint, for `extract_hyperparameters`. Unreadable ones are omitted."""
    settings: dict[str, object] = {}
    for key, value in archive.data.items():
        if key.startswith("_") or key in IGNORED_KEYS or "batch_norm_stats" in key:
            continue
        with suppress(VisitorError, ValueError):
            if (data := archive.get_pickle(key)) is None:
                settings[key] = value
            elif key in SCHEDULE_KEYS and len(data) <= MAX_PICKLE_BYTES:
                settings[key] = describe_schedule(data)
            elif key == "policy_kwargs":
                # SB3 stores the text of each item beside the pickle.
                settings[key] = {name: item for name, item in value.items() if not name.startswith(":")}
            elif key == "action_noise":
                settings[key] = _describe_noise(value)
            elif len(data) <= MAX_PICKLE_BYTES and (text := _describe_object(archive.get(key))) is not None:
                settings[key] = text
    return settings


def describe_schedule(data: bytes) -> float | str:
    """Describe a pickled schedule by its name and float constants, such as "linear_schedule(0.001)".

    A constant schedule gives its value. Only the pickle's opcodes are read.
    """
    texts, constants = [], []
    for _, argument, _ in pickletools.genops(data):
        if isinstance(argument, float):
            constants.append(argument)
        elif isinstance(argument, str):
            texts.append(argument)
    # The qualified name of a nested function or lambda, or else a class, or else an imported function.
    names = [text.partition(".<locals>")[0] for text in texts if re.fullmatch(r"[\w.]+\.<locals>\.\S+", text)]
    names += [text for text in texts if re.fullmatch(r"[A-Z]\w*Schedule", text)]
    names += ["lambda"] if "<lambda>" in texts else []
    names += [text for text in texts if re.search(r"(?i)sched|decay|anneal", text) and text.isidentifier()]
    name = next((name for name in names if name not in (*_SCHEDULE_WRAPPERS, "value_schedule")), "function")
    if name in _CONSTANT_SCHEDULES and len(constants) == 1:
        return constants[0]
    return f"{name}({', '.join(f'{constant:g}' for constant in constants[:MAX_SCHEDULE_CONSTANTS])})"


def _describe_noise(entry: dict[str, Any]) -> str:
    """Describe action noise without its state. SB3 stores the text of each attribute beside the pickle."""
    text = str(entry.get("_base_noise", ""))
    class_name = str(entry.get(":type:")).rpartition(".")[2].strip("'>")
    arguments = (f"{name[1:]}={entry[name]}" for name in ("_mu", "_sigma", "_theta") if name in entry)
    return text or f"{class_name}({', '.join(arguments)})"


def _describe_object(value: object) -> object:
    """Return a plain value, the name of a class or a `TrainFreq` as text. Return None for other objects."""
    match value:
        case PickledGlobal(path):
            return path.rpartition(".")[2]
        case PickledObject(_, (frequency, PickledObject(_, (unit,))), _) if value.name == "TrainFreq":
            return frequency if unit == "step" else f"{frequency} {unit}"
        case dict():
            return {key: _describe_object(item) for key, item in value.items()}
        case int() | float() | str():
            return value
    return None
