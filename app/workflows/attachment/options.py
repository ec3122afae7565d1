"""The options of `attach`, and the agents that can be its data."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.specs import IMPORTED_KIND
from rlvisitor.analysis.importers.space_inference import MAX_DISCRETE_ACTIONS


def _split_values(value: object) -> object:
    return tuple(map(str.strip, value.split(","))) if isinstance(value, str) else value


class AttachOptions(FrozenModel):
    """How imported steps map to a network. `LoadOptions` says how to read the network."""

    inputs: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_split_values)] = (
        Field((), max_length=1000)
    )
    """The observation parts that the network receives, in order."""
    episodes: int | None = Field(None, ge=1)
    """The number of imported episodes to use, from the first. None for all."""
    action_count: int | None = Field(None, ge=2, le=MAX_DISCRETE_ACTIONS)
    action_bounds: Annotated[tuple[FiniteFloat, FiniteFloat] | None, BeforeValidator(_split_values)] = None
    step: int | None = Field(None, ge=0)
    """The training step of a torch module."""
    workers: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.action_bounds and self.action_bounds[0] >= self.action_bounds[1]:
            raise ValueError(f"action_bounds must be LOW,HIGH with LOW < HIGH, got {self.action_bounds}")
        return self


def list_data_agents(agents: Sequence[AgentEntry]) -> list[AgentEntry]:
    """Return those of `agents` that a network can be attached to."""
    return [agent for agent in agents if get_data_error(agent) is None]


def get_data_error(agent: AgentEntry) -> str | None:
    if agent.spec.kind != IMPORTED_KIND:
        return (
            f"`data` must be an imported agent, got {agent.title}, which is not one. `rlvisitor diff` "
            "evaluates stored networks on recorded states."
        )
    if agent.spec.action.kind == "none":
        return f"{agent.title} has no actions to check a network against. Import it again with --action."
    return None if agent.episodes else f"{agent.title} has no episodes."
