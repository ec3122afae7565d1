"""The options with which a command in a finding's advice reproduces a condition."""

from typing import Any

from rlvisitor.analysis.core.conditions import Condition, format_env_args, is_private_argument
from rlvisitor.analysis.core.specs import AgentSpec


def list_condition_options(
    condition: Condition, spec: AgentSpec, includes_default: bool = False
) -> list[str]:
    """Return the unquoted options for the action selection and the arguments that differ from `spec`.

    Args:
        includes_default: Whether to list the action selection even if it is the agent's default.
    """
    options, own_arguments = [], {*format_env_args(spec.env.arguments)}
    if condition.greedy is not None and (includes_default or condition.greedy != spec.is_greedy_by_default):
        options.append("--greedy" if condition.greedy else "--sample")
    for name, value in condition.env_args.items():
        if not own_arguments.issuperset(format_env_args({name: value})):
            options += ["--env-arg", format_assignment(name, value)]
    return options


def format_assignment(name: str, value: Any) -> str:
    """Return "name=value", with the placeholder VALUE if `value` may be a credential or a path."""
    return f"{name}={'VALUE' if is_private_argument(name, value) else repr(value)}"
