"""The checkpoints of a run that can be compared with one agent in one condition."""

from collections.abc import Sequence
from typing import NamedTuple

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.condition_group import ConditionGroup


class Checkpoint(NamedTuple):
    """An agent, and its episodes in one condition."""

    agent: AgentEntry
    group: ConditionGroup

    def is_better_than(self, other: Checkpoint) -> bool:
        """Compare by success rate if both are known and differ, else by mean return."""
        for value, other_value in (
            (self.group.success_rate, other.group.success_rate),
            (self.group.mean_return, other.group.mean_return),
        ):
            if value is not None and other_value is not None and value != other_value:
                return value > other_value
        return False


def list_comparable_checkpoints(checkpoint: Checkpoint, run_agents: Sequence[AgentEntry]) -> list[Checkpoint]:
    """Return `checkpoint`, and the others of `run_agents` in the same condition, in training order.

    An agent with the same weights or training step is another recording of it, and is left out.
    """
    spec, checkpoints = checkpoint.agent.spec, []
    for agent in run_agents:
        if agent.id == checkpoint.agent.id:
            checkpoints.append(checkpoint)
        elif (
            None not in (spec.training_step, agent.spec.training_step)
            and agent.spec.training_step != spec.training_step
            and not (spec.fingerprint and agent.spec.fingerprint == spec.fingerprint)
            and agent.spec.env.wrappers == spec.env.wrappers
            and (group := _find_equivalent_group(agent, checkpoint.group))
        ):
            checkpoints.append(Checkpoint(agent, group))
    return checkpoints


def _find_equivalent_group(agent: AgentEntry, group: ConditionGroup) -> ConditionGroup | None:
    """Return the episodes of `agent` in the condition of `group`, or under a cap that changed nothing."""
    return agent.find_group(group.name) or next(
        (
            other
            for other in agent.conditions
            if other.condition.uncapped == group.condition.uncapped
            and not (_is_shortened(other, group) or _is_shortened(group, other))
        ),
        None,
    )


def _is_shortened(group: ConditionGroup, other: ConditionGroup) -> bool:
    """Return whether the step cap of `group` ended an episode earlier than one of `other` ended."""
    return group.is_cut_off and max(info.length for info in other.episodes) > (group.condition.step_cap or 0)
