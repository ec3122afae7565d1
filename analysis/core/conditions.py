"""Conditions: how an episode was played. No statistic pools episodes of different conditions."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlvisitor.analysis.core.episode import DEFAULT_STEP_CAP, NO_STEP_CAP, EpisodeInfo
from rlvisitor.analysis.core.perturbation import Perturbation
from rlvisitor.analysis.core.private_names import CREDENTIAL_NAME_PATTERN, PATH_NAME_PATTERN
from rlvisitor.analysis.core.specs import AgentSpec, EnvConfig

ACTION_SELECTION_NAMES = {True: "deterministic", False: "sampled", None: "as recorded"}
MAX_ARGUMENT_TEXT_LENGTH = 24
# Other strings, such as paths and URLs, may be private.
_PLAIN_STRING_PATTERN = re.compile(r"[\w .+-]*")
_KEY_OR_PATH_NAME_PATTERN = re.compile(rf"(?i)(?:key|{PATH_NAME_PATTERN})$")
# A run of 20 letters and digits that has both, as in an API key.
_RANDOM_KEY_PATTERN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}")


@dataclass(frozen=True, eq=False)
class Condition:
    """The settings that, with an agent and a seed, determine an episode. Equal names mean equal settings."""

    greedy: bool | None
    """Whether actions were deterministic. None if the policy's own code selected them."""
    step_cap: int | None
    """The requested `max_steps`, whether or not an episode reached it."""
    env_args: Mapping[str, Any]
    """All arguments of the environment, including those of the agent's own config."""
    is_interrupted: bool = False
    """Whether the training script reset or closed the environment before the episode ended."""
    perturbation: Perturbation | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_example(self) -> bool:
        """Whether a diagnosis selected the seeds of its episodes, so that they estimate no rate or mean."""
        return self.perturbation is not None and self.perturbation.is_example

    @cached_property
    def name_parts(self) -> tuple[str, ...]:
        return (
            "interrupted" if self.is_interrupted else ACTION_SELECTION_NAMES[self.greedy],
            *([f"max {self.step_cap} steps"] if self.step_cap else []),
            *self.environment_parts,
        )

    @cached_property
    def environment_parts(self) -> tuple[str, ...]:
        """The parts of the name that determine the dynamics: the arguments, then the perturbation."""
        return (*self.argument_parts, *([self.perturbation.text] if self.perturbation else []))

    @cached_property
    def argument_parts(self) -> tuple[str, ...]:
        return format_env_args(self.env_args)

    @cached_property
    def uncapped(self) -> Condition:
        """The same condition without `step_cap`."""
        return Condition(self.greedy, None, self.env_args, self.is_interrupted, self.perturbation)

    @cached_property
    def name(self) -> str:
        """The identifier in links and options, such as "sampled, max 20 steps, enable_wind=True"."""
        return ", ".join(self.name_parts)


def list_episode_conditions(spec: AgentSpec, episodes: Sequence[EpisodeInfo]) -> list[Condition]:
    """Return the condition of each of one agent's `episodes`."""
    conditions_by_settings: dict[object, Condition] = {}
    conditions = []
    for info, step_cap in zip(episodes, list_step_caps(episodes), strict=True):
        is_interrupted = info.capped and info.seed is None
        arguments_key = info.env_args is None or repr(info.env_args)
        settings = (info.greedy, step_cap, is_interrupted, arguments_key, info.perturbation)
        if (condition := conditions_by_settings.get(settings)) is None:
            condition = Condition(
                info.greedy, step_cap, get_env_args(spec, info), is_interrupted, info.perturbation
            )
            conditions_by_settings[settings] = condition
        conditions.append(condition)
    return conditions


def list_step_caps(episodes: Sequence[EpisodeInfo]) -> list[int | None]:
    """Return the stored or inferred step cap of each of one agent's `episodes`, or None for the default."""
    inferred_caps = _infer_shared_step_caps(episodes)
    return [
        inferred_caps[info.greedy]
        if info.greedy in inferred_caps and is_step_cap_missing(info)
        else get_requested_step_cap(info)
        for info in episodes
    ]


def is_step_cap_missing(info: EpisodeInfo) -> bool:
    """Return whether the episode's header lacks its step cap, as in formats 1 and 2."""
    return info.step_cap is None and info.seed is not None


def get_requested_step_cap(info: EpisodeInfo) -> int | None:
    """Return the episode's `max_steps`. Formats 1 and 2 do not store it, so a capped length stands for it."""
    if info.step_cap is not None:
        return None if info.step_cap == NO_STEP_CAP else info.step_cap
    return info.length if info.capped and info.seed is not None and info.length != DEFAULT_STEP_CAP else None


def is_larger_step_cap(step_cap: int | None, other_cap: int | None, step_limit: int | None) -> bool:
    """Return whether `step_cap` allows more steps than `other_cap`, under the time limit `step_limit`.

    None and `NO_STEP_CAP` stand for the default cap, which is `step_limit` or else `DEFAULT_STEP_CAP`.
    """
    default_cap = step_limit or DEFAULT_STEP_CAP
    return min(step_cap or default_cap, step_limit or math.inf) > (other_cap or default_cap)


def format_env_args(env_args: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the sorted "name=value" texts that identify `env_args` in a condition's name."""
    # The recorder sets `render_mode` itself.
    return tuple(
        f"{name}={format_argument(name, env_args[name])}"
        for name in sorted(env_args.keys() - {"render_mode"})
    )


def get_env_args(spec: AgentSpec, info: EpisodeInfo) -> dict[str, Any]:
    """Return all arguments of the environment in which the agent `spec` played the episode `info`."""
    return spec.env.arguments if info.env_args is None else info.env_args


def normalise_env_args(spec: AgentSpec, env_args: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the `EpisodeInfo.env_args` for all arguments `env_args`: None if they are the agent's own."""
    return None if format_env_args(env_args) == format_env_args(spec.env.arguments) else dict(env_args)


def has_env_args(info: EpisodeInfo, env_args: Mapping[str, Any] | None) -> bool:
    """Return whether `info.env_args` is equivalent to `env_args`. None stands for the agent's own."""
    if info.env_args is None or env_args is None:
        return info.env_args is env_args
    return format_env_args(info.env_args) == format_env_args(env_args)


def replace_env_args(config: EnvConfig, env_args: Mapping[str, Any] | None) -> EnvConfig:
    """Return `config` with `env_args` instead of its own arguments, unless `env_args` is None."""
    return config if env_args is None else config.model_copy(update={"arguments": dict(env_args)})


def is_standard_condition(condition: Condition, spec: AgentSpec) -> bool:
    """Return whether `condition` is the one that `record` uses for the agent without options."""
    return any(
        condition == Condition(greedy, None, spec.env.arguments)
        for greedy in (spec.is_greedy_by_default, None)
    )


def build_condition_titles(conditions: Iterable[Condition]) -> dict[str, str]:
    """Map each condition's name to that name without the environment arguments that all of them share."""
    conditions = [*conditions]
    argument_sets = [set(condition.argument_parts) for condition in conditions]
    shared_parts = set.intersection(*argument_sets) if argument_sets else set()
    return {
        condition.name: ", ".join(part for part in condition.name_parts if part not in shared_parts)
        for condition in conditions
    }


def is_private_argument(name: str, value: Any) -> bool:
    """Return whether `value` may be or contain a credential or a path. Any dict may."""
    return bool(re.search(CREDENTIAL_NAME_PATTERN, f"{name} {value!r}", re.IGNORECASE)) or any(
        _KEY_OR_PATH_NAME_PATTERN.search(name)
        or _RANDOM_KEY_PATTERN.search(string)
        or not _PLAIN_STRING_PATTERN.fullmatch(string)
        for string in _iter_strings(value)
    )


def _infer_shared_step_caps(episodes: Sequence[EpisodeInfo]) -> dict[bool | None, int]:
    """Return, by action selection, the cap of episodes without a stored one, if it fits all of them.

    An episode that ended before the cap does not show it. Treating it as uncapped would split one recording
    by its results, and leave only the early failures in the default condition.
    """
    old_episodes = [*filter(is_step_cap_missing, episodes)]
    step_caps = {}
    for greedy in {info.greedy for info in old_episodes if info.capped}:
        group = [info for info in old_episodes if info.greedy is greedy]
        if len(caps := {get_requested_step_cap(info) for info in group if info.capped}) == 1:
            [step_cap] = caps
            if step_cap and all(info.length <= step_cap for info in group):
                step_caps[greedy] = step_cap
    return step_caps


def format_argument(name: str, value: Any) -> str:
    """Format a short literal as it is, and any other value, or one that may be private, as a digest."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = repr(value)
    if len(text) <= MAX_ARGUMENT_TEXT_LENGTH and not is_private_argument(name, value):
        return text
    return "#" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]


def _iter_strings(value: Any) -> Iterator[str]:
    """Yield the strings in nested lists and tuples. A nested dict yields its text, which is not plain."""
    if isinstance(value, str | dict):
        yield str(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_strings(item)
