"""Reduction of a run's settings, from any source, to the hyperparameters that its other seeds share."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from rlvisitor.analysis.core.run_identity import Hyperparameters
from rlvisitor.analysis.core.specs import AgentSpec

MAX_HYPERPARAMETERS = 1000
MAX_DEPTH = 8
MAX_VALUE_LENGTH = 500

_SEED_KEY = re.compile(r"(?:(?:random|rng|run|train|training|global|torch)_)?seed")
# Matched against the last part of a key, in lower case and with underscores between its words.
_PER_RUN_KEY = re.compile(
    r"(?:.*_)?(?:seeds?|paths?|dir|directory|folder|file|filename|url|uuid|devices?|gpus?|cuda|host|hostname"
    r"|pid|port|timestamp|date|datetime|verbose|verbosity|comment|notes?|description|tags?"
    r"|token|password|secret|credentials?|(?:api|access|secret|private)_?key)"
    r"|(?:run|exp|experiment|job|trial|sweep|gpu|cuda|device|worker|slurm_job)_?(?:name|id|idx|index|number)"
    r"|(?:start|end|wall|launch|creation|elapsed)_?time|(?:created|started|updated)(?:_at)?"
    r"|(?:total|num|n|max_train)_(?:timesteps|frames)|total_(?:env_)?steps|(?:num|n)_(?:iterations|updates)"
    r"|(?:global|current)_(?:step|epoch|iteration|lr)|logdir|outdir|savedir|tensorboard_log"
    r"|(?:save|log|eval|checkpoint|video)_(?:freq|frequency|interval|every|model)|(?:wandb|hf)(?:_.*)?"
    r"|run|trial|rank|track|progress|progress_bar|capture_video|upload_model|resume"
)
_PER_RUN_SECTIONS = frozenset({"wandb", "hydra", "logger", "logging", "paths", "slurm"})
_PER_RUN_VALUE = re.compile(r"(?:[/~]|\.\.?/|[A-Za-z]:\\).*|.*20\d\d-\d\d-\d\d.*|[0-9a-f-]{32,}")


class RunSettings(NamedTuple):
    hyperparameters: Hyperparameters
    seed: int | None


def extract_hyperparameters(*sources: Mapping[str, object]) -> RunSettings:
    """Return the hyperparameters and the seed in `sources`, of which a later one takes precedence.

    Nested keys are joined with dots. Seeds, paths, times, run names, devices, logging options, credentials
    and the length of training are dropped, as are keys that start with an underscore. Only the first
    `MAX_HYPERPARAMETERS` keys of each source are read.
    """
    hyperparameters: Hyperparameters = {}
    seed = None
    for source in sources:
        seeds = []
        for key, value in islice(_flatten_settings(source), MAX_HYPERPARAMETERS):
            *sections, name = re.split(r"[./]", re.sub(r"[- ]|(?<=[a-z])(?=[A-Z])", "_", key).lower())
            if _SEED_KEY.fullmatch(name) and type(value) is int:
                seeds.append((len(sections), value))
            if not (
                any(part.startswith("_") for part in (*sections, name))
                or _PER_RUN_SECTIONS.intersection(sections)
                or _PER_RUN_KEY.fullmatch(name)
                or (name in ("name", "id") and sections[-1:] in ([], ["run"], ["experiment"], ["job"]))
                or (isinstance(value, str) and _PER_RUN_VALUE.fullmatch(value))
            ):
                hyperparameters[key] = value
        seed = min(seeds)[1] if seeds else seed
    return RunSettings(hyperparameters, seed)


def get_spec_hyperparameters(spec: AgentSpec) -> Hyperparameters:
    """Return the hyperparameters that every agent states: its algorithm, and its environment's settings."""
    settings: dict[str, object] = {"algorithm": spec.algorithm} if spec.algorithm else {}
    env_settings: dict[str, object] = {**spec.env.arguments}
    env_settings.pop("render_mode", None)
    env_settings.pop("seed", None)
    wrapper_names = [re.split(r"[.:]", wrapper.path)[-1] for wrapper in spec.env.wrappers]
    if names := wrapper_names or spec.wrapper_classes:
        settings["wrappers"] = names
    for name, wrapper in zip(wrapper_names, spec.env.wrappers, strict=True):
        settings[name] = {key: value for key, value in wrapper.arguments.items() if key != "seed"}
    if spec.env.frame_stack > 1:
        settings["frame_stack"] = spec.env.frame_stack
    return dict(_flatten_settings(settings | {"env": env_settings}))


def _flatten_settings(settings: Mapping[str, object], depth: int = 0) -> Iterator[tuple[str, JsonValue]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            items = _flatten_settings(value, depth + 1) if depth < MAX_DEPTH else ()
            yield from ((f"{key}.{inner_key}", inner_value) for inner_key, inner_value in items)
        else:
            json_value = _convert_value(value, depth)
            text = json_value if isinstance(json_value, str) else json.dumps(json_value)
            yield str(key), json_value if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}…"


def _convert_value(value: object, depth: int) -> JsonValue:
    """Return `value` as strict JSON, in which equal settings are equal, such as 1e5 and 100000."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            return str(value)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, list | tuple | Mapping) and depth >= MAX_DEPTH:
        return "…"
    if isinstance(value, list | tuple):
        return [_convert_value(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _convert_value(item, depth + 1) for key, item in value.items()}
    text = str(value).encode(errors="replace").decode()
    if re.fullmatch(r"-?\d{1,20}(?:\.\d{0,20})?[eE][-+]?\d{1,2}", text):
        # YAML 1.1 reads 3e-4 as a string.
        return _convert_value(float(text), depth)
    text = re.sub(r"<class '(?:[^'.]*\.)*([^'.]*)'>", r"\1", text[: 2 * MAX_VALUE_LENGTH])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)
