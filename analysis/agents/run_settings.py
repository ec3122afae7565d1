"""The settings that a run of another framework than SB3 saved beside its policy files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlvisitor.analysis.agents.config_files import list_config_files, read_config_file
from rlvisitor.analysis.agents.run_directory import get_run_directory
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.logs.event_files import read_event_hyperparameters

EVENT_FILE_PREFIX = "events.out.tfevents"
ENV_ID_KEYS = ("env_id", "env_name", "env_config.name", "env.id", "env.name", "env", "task")


class Setting(NamedTuple):
    key: str
    value: Any
    source: str
    """The file that holds it, relative to the run's directory."""


class RunSettings:
    """Settings by dotted key. Of two sources that have a key, the one that was added first is used."""

    def __init__(self) -> None:
        self._settings: dict[str, Setting] = {}

    def add_source(self, source: str, values: Mapping[str, Any]) -> None:
        for key, value in _flatten_values(values):
            self._settings.setdefault(key, Setting(key, value, source))

    def list_matches(self, suffix: str) -> list[Setting]:
        """Return the settings that are not None, and whose key is `suffix` or ends with a dot and it."""
        return [
            setting
            for key, setting in self._settings.items()
            if f".{key}".endswith(f".{suffix}") and setting.value is not None
        ]

    def find_setting(self, *suffixes: str) -> Setting | None:
        """Return the first match of the first of `suffixes` that has one."""
        return next((setting for suffix in suffixes for setting in self.list_matches(suffix)), None)

    def find_value(self, *suffixes: str) -> Any:
        setting = self.find_setting(*suffixes)
        return setting.value if setting else None

    def find_number(self, *suffixes: str) -> float | None:
        """Return a value as a float, or None if there is no such number. YAML reads 1e-3 as a string."""
        with suppress(TypeError, ValueError, OverflowError):
            return float(self.find_value(*suffixes))
        return None

    def find_env_id(self) -> str:
        values = (setting.value for key in ENV_ID_KEYS for setting in self.list_matches(key))
        return next((value for value in map(str, values) if re.fullmatch(r"[\w/.-]+-v\d+", value)), "")


def list_settings_files(directory: Path) -> list[Path]:
    """Return the config files and event files that `read_run_settings` reads in a run's `directory`."""
    # Isaac Lab's env.yaml has hundreds of keys, of which none is about the network.
    files = [file for file in list_config_files(directory) if file.name != "env.yaml"]
    # CleanRL saves its arguments only in the event file, in a directory named ENV__EXPERIMENT__SEED__TIME.
    if "__" in directory.name or any(directory.glob("*.cleanrl_model")):
        files += sorted(directory.glob(f"{EVENT_FILE_PREFIX}*"))
    return files


def read_run_settings(file: Path) -> RunSettings:
    """Read the config of the policy `file`, skipping invalid files. No Python tag in YAML is run."""
    settings, directory = RunSettings(), get_run_directory(file)
    for settings_file in list_settings_files(directory):
        with suppress(VisitorError):
            if settings_file.name.startswith(EVENT_FILE_PREFIX):
                settings.add_source("the event file", read_event_hyperparameters([settings_file]))
            else:
                settings.add_source(
                    settings_file.relative_to(directory).as_posix(), read_config_file(settings_file)
                )
    return settings


def _flatten_values(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested mappings by dotted key. A list stays whole unless it holds a mapping."""
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _flatten_values(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value
