"""A reader for the config files that training scripts save in a run's directory."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlvisitor.analysis.agents.sb3.run_config import MAX_CONFIG_BYTES, read_yaml
from rlvisitor.analysis.core.errors import VisitorError, wrap_load_errors

CONFIG_STEMS = ("config", "args", "params", "hparams", "hyperparameters", "hyperparams", "cfg", "agent")
# A YAML file of any other name is a config if it has one of these keys, as those of rl_games and skrl do.
FRAMEWORK_CONFIG_KEYS = frozenset({"params", "models"})
MAX_OTHER_YAML_FILES = 20
# The files of Hydra and Isaac Lab, each with the prefix of its keys.
NESTED_CONFIG_FILES = {".hydra/config.yaml": "", "params/agent.yaml": "", "params/env.yaml": "env_cfg"}
# The agent's spec and the zip state these more exactly.
REDUNDANT_ZOO_KEYS = (
    "env_kwargs",
    "env_wrapper",
    "frame_stack",
    "policy",
    "policy_kwargs",
    "replay_buffer_kwargs",
)


def read_zoo_settings(directory: Path) -> dict[str, Any]:
    """Return the hyperparameters in RL Zoo's config.yml, with the seed of its args.yml."""
    config, arguments = read_yaml(directory / "config.yml"), read_yaml(directory / "args.yml")
    settings = {key: value for key, value in config.items() if key not in REDUNDANT_ZOO_KEYS}
    return settings | {"seed": arguments.get("seed")}


def list_config_files(directory: Path) -> list[Path]:
    """Return the config files of the run in `directory`."""
    names = [f"{stem}.{suffix}" for stem in CONFIG_STEMS for suffix in ("yaml", "yml", "json", "toml")]
    if files := [file for name in (*names, *NESTED_CONFIG_FILES) if (file := directory / name).is_file()]:
        return files
    for file in sorted(directory.glob("*.y*ml"))[:MAX_OTHER_YAML_FILES]:
        with suppress(VisitorError):
            if FRAMEWORK_CONFIG_KEYS & read_yaml(file).keys():
                files.append(file)
    # Nothing says which of several trained the run.
    return files if len(files) == 1 else []


def read_config_file(file: Path) -> dict[str, Any]:
    """Return the settings in one of `list_config_files`.

    Raises:
        VisitorError: If `file` is over `MAX_CONFIG_BYTES`, or does not hold a valid mapping.
    """
    if file.suffix in (".yaml", ".yml"):
        settings = read_yaml(file)
    else:
        with wrap_load_errors(file):
            if file.stat().st_size > MAX_CONFIG_BYTES:
                raise VisitorError(f"the file is over {MAX_CONFIG_BYTES >> 20} MB.")
            try:
                settings = (json if file.suffix == ".json" else tomllib).loads(file.read_text("utf-8-sig"))
            except (ValueError, RecursionError) as error:
                raise VisitorError(f"the file is not valid {file.suffix[1:].upper()}: {error}") from error
            if not isinstance(settings, dict):
                raise VisitorError(
                    f"the file must hold a mapping of settings, got {type(settings).__name__}."
                )
    # Beside a zip on the Hub, config.json is a copy of the zip's `data`.
    if isinstance(settings.get("policy_class"), dict):
        return {}
    prefix = NESTED_CONFIG_FILES.get(f"{file.parent.name}/{file.name}")
    return {prefix: settings} if prefix else settings
