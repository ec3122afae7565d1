"""The differences in condition and reward function that keep two agents' returns from being ranked."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.specs import AgentSpec

REWARD_ARGUMENT_PATTERN = re.compile(r"reward|weight|cost|penalt|bonus|shaping", re.IGNORECASE)
# The start of the line of `AgentSpec.pipeline` that reports a wrapper that was seen to change a reward.
REWARD_SHAPING_PREFIX = "A wrapper changes the rewards"
# A custom domain's arguments are stored only in its agents' names, which end in a digest of them.
DOMAIN_SUFFIX_PATTERN = re.compile(r"(?P<weights>, own weights)?(?P<horizon>, own horizon)? [0-9a-f]{4}$")

Difference = tuple[str, str]
"""The first agent's setting and the second's, as text."""


class Differences(NamedTuple):
    condition: list[Difference]
    """Those of action selection, step cap, environment and perturbation. No statistic is comparable."""
    reward: list[Difference]
    """Those of the reward function. Outcomes are still comparable."""


def find_differences(first: AgentEntry, second: AgentEntry) -> Differences:
    """Return what differs between the default conditions and the reward functions of two agents.

    A step cap is a difference only if it truncated one episode while another ran for longer. A function
    policy has no action selection setting, so it differs from no other agent in that.
    """
    groups = first.default_group, second.default_group
    conditions = groups[0].condition, groups[1].condition
    differences = Differences([], [])
    first_selection, second_selection = (condition.name_parts[0] for condition in conditions)
    if first_selection != second_selection and not any(map(_is_function_policy, (first, second))):
        differences.condition.append((first_selection, second_selection))
    if has_unequal_step_cap([*groups[0].episodes, *groups[1].episodes]):
        differences.condition.append((_format_step_cap(conditions[0]), _format_step_cap(conditions[1])))
    for name in sorted({*conditions[0].env_args, *conditions[1].env_args}):
        first_text, second_text = (_format_argument(condition, name) for condition in conditions)
        if first_text != second_text:
            category = differences.reward if REWARD_ARGUMENT_PATTERN.search(name) else differences.condition
            category.append((first_text, second_text))
    if conditions[0].perturbation != conditions[1].perturbation:
        differences.condition.append(
            (_format_perturbation(conditions[0]), _format_perturbation(conditions[1]))
        )
    if (wrappers := _find_reward_wrapper_difference(first.spec, second.spec)) is not None:
        differences.reward.append(wrappers)
    _add_custom_domain_difference(first.stored_spec, second.stored_spec, differences)
    return differences


def format_differences(differences: Sequence[Difference]) -> str:
    """Format as "deterministic against sampled; enable_wind=True against the default enable_wind"."""
    return "; ".join(f"{first} against {second}" for first, second in differences)


def has_unequal_step_cap(episodes: Sequence[EpisodeInfo]) -> bool:
    """Return whether a step cap truncated one of `episodes` while another ran for longer."""
    step_cap = min((info.length for info in episodes if info.capped), default=None)
    return step_cap is not None and any(info.length > step_cap for info in episodes)


def _is_function_policy(agent: AgentEntry) -> bool:
    """Return whether `record` played a function. A training script's episodes have no seeds."""
    return agent.spec.kind == "function" and all(
        info.seed is not None for info in agent.default_group.episodes
    )


def _format_step_cap(condition: Condition) -> str:
    return f"max {condition.step_cap} steps" if condition.step_cap else "no step cap"


def _format_perturbation(condition: Condition) -> str:
    return condition.perturbation.text if condition.perturbation else "no perturbation"


def _format_argument(condition: Condition, name: str) -> str:
    return next((part for part in condition.name_parts if part.startswith(f"{name}=")), f"the default {name}")


def _find_reward_wrapper_difference(first: AgentSpec, second: AgentSpec) -> Difference | None:
    def get_shaping_wrappers(spec: AgentSpec) -> object:
        has_shaping = any(line.startswith(REWARD_SHAPING_PREFIX) for line in spec.pipeline)
        return (spec.env.wrappers, spec.wrapper_classes) if has_shaping else None

    first_wrappers, second_wrappers = get_shaping_wrappers(first), get_shaping_wrappers(second)
    if first_wrappers == second_wrappers:
        return None
    if first_wrappers is None:
        return "no reward wrapper", "a wrapper that changes the rewards"
    return "a wrapper that changes the rewards", "other wrappers" if second_wrappers else "no reward wrapper"


def _add_custom_domain_difference(first: AgentSpec, second: AgentSpec, differences: Differences) -> None:
    first_match, second_match = (DOMAIN_SUFFIX_PATTERN.search(spec.run) for spec in (first, second))
    if not (first_match and second_match) or first_match[0] == second_match[0]:
        return
    for name, category in (("weights", differences.reward), ("horizon", differences.condition)):
        if first_match[name] and second_match[name]:
            category.append((f"its own {name}", f"other {name}" if name == "weights" else "another horizon"))
        elif first_match[name] or second_match[name]:
            texts = f"its own {name}", f"the default {name}"
            category.append(texts if first_match[name] else (texts[1], texts[0]))
