"""How often a label or a query applies, for each agent and condition."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import Mask
from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.steps import StepTable


@dataclass(frozen=True)
class Frequency:
    """The selected part of one agent's episodes in one condition."""

    agent: AgentEntry
    condition: Condition
    step_count: int
    total_step_count: int
    episode_count: int
    """The number of episodes with at least one selected step."""
    total_episode_count: int

    @property
    def step_fraction(self) -> float:
        return self.step_count / self.total_step_count

    @property
    def episode_fraction(self) -> float:
        return self.episode_count / self.total_episode_count


def compute_frequencies(table: StepTable, mask: Mask) -> list[Frequency]:
    """Count the rows of `mask` for each agent and condition of `table`, its default condition first."""
    step_counts = np.add.reduceat(mask, table.starts[:-1], dtype=np.int64)
    indices_by_group: dict[tuple[str, Condition], list[int]] = defaultdict(list)
    for index, episode in enumerate(table.episodes):
        indices_by_group[episode.agent.id, episode.condition].append(index)
    return [
        Frequency(
            agent,
            group.condition,
            step_count=int(step_counts[indices].sum()),
            total_step_count=int(table.lengths[indices].sum()),
            episode_count=int(np.count_nonzero(step_counts[indices])),
            total_episode_count=len(indices),
        )
        for agent in table.agents
        for group in agent.conditions
        if (indices := indices_by_group.get((agent.id, group.condition)))
    ]
