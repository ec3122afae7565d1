"""Recording of a stored agent with other environment arguments than its own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rlvisitor.analysis.core.conditions import format_env_args
from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.spaces import ActionSpec, ObservationPart
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.app.workflows.common.simulators import create_simulator
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    from rlvisitor.analysis.envs.simulator import Simulator


def make_env_args_label(env_args: Mapping[str, Any]) -> str:
    """Return the part of an episode's label that identifies its environment arguments."""
    return "env" + make_id("", repr(format_env_args(env_args)).encode())[:6]


def validate_env_args(store: Store, agent_id: str, env_args: Mapping[str, Any], trust: bool) -> None:
    """Raise `VisitorError` unless the agent's environment accepts `env_args`, and keeps its spaces."""
    spec = store.read_agent_spec(agent_id)
    try:
        with create_simulator(
            store, agent_id, trust=trust, enable_rendering=spec.has_image_observations, env_args=env_args
        ) as simulator:
            validate_spaces(spec, simulator)
            simulator.reset(0)
    except Exception as error:
        arguments = ", ".join(format_env_args(env_args)) or "no environment arguments"
        raise VisitorError(f"Cannot record {spec.title} with {arguments}: {format_error(error)}") from error


def validate_spaces(spec: AgentSpec, simulator: Simulator, cause: str = "`env_args`") -> None:
    """Raise `VisitorError` unless `simulator` has the observation and action spaces of the agent `spec`."""
    from rlvisitor.analysis.envs.space_specs import describe_actions

    action = describe_actions(simulator.env.action_space, simulator.env)
    for space_name, expected, actual in (
        (
            "observation",
            _format_observation(spec.observation),
            _format_observation(simulator.preprocessor.parts),
        ),
        ("action", _format_action(spec.action), _format_action(action)),
    ):
        if actual != expected:
            raise VisitorError(f"{cause} changes the {space_name} space from {expected} to {actual}.")


def _format_observation(parts: tuple[ObservationPart, ...]) -> str:
    return ", ".join(f"{part.key} {part.kind} {part.categories or part.shape}".strip() for part in parts)


def _format_action(action: ActionSpec) -> str:
    text = f"{action.kind} {action.categories or (len(action.names),)}"
    if action.low:
        return f"{text} between {action.low} and {action.high}"
    return f"{text} starting at {action.start}" if action.start else text
