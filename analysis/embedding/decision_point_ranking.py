"""Decision points ranked by score, with the agents and the return-to-go of each branch."""

from collections import Counter

import numpy as np

from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.diagnosis.return_statistics import estimate_mean
from rlvisitor.analysis.embedding.decision_points import DecisionGraph


class DecisionBranch(FrozenModel):
    """One outgoing edge of a decision point."""

    episode: str
    t: int
    """With `episode`, an example of a step that takes this branch."""
    agents: dict[str, int]
    """The number of episodes that take this branch, by agent id."""
    mean_return: float | None
    """The mean undiscounted return-to-go from the decision point, or None without rewards."""
    interval: tuple[float, float] | None
    """The 95% confidence interval of `mean_return`, or None if the returns support none."""

    @property
    def episode_count(self) -> int:
        return sum(self.agents.values())


class DecisionPoint(FrozenModel):
    """A node of the decision graph at which episodes diverge. `episode` and `t` are an example step."""

    episode: str
    t: int
    score: float
    condition: str
    """The name of the condition in which its episodes were played."""
    branches: tuple[DecisionBranch, ...]
    """In descending order of episode count."""


def rank_decision_points(table: StepTable, graph: DecisionGraph, count: int) -> list[DecisionPoint]:
    """Return up to `count` nodes of `graph` that have a positive branching score, highest first.

    `graph` must have the rows of one condition only.
    """
    scores = graph.compute_branching_scores()
    decision_points = []
    for node in np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores > 0))]:
        exit_rows = graph.exit_rows[graph.node_indices[graph.exit_rows] == node]
        successors = graph.node_indices[exit_rows + 1]
        branches = sorted(
            (
                _summarise_branch(table, exit_rows[successors == successor])
                for successor in np.unique(successors)
            ),
            key=lambda branch: -branch.episode_count,
        )
        decision_points.append(
            DecisionPoint(
                episode=branches[0].episode,
                t=branches[0].t,
                score=scores[node],
                condition=table.locate_row(exit_rows[0])[0].condition.name,
                branches=(*branches,),
            )
        )
    return decision_points


def _summarise_branch(table: StepTable, rows: Array) -> DecisionBranch:
    steps = [table.locate_row(row) for row in rows]
    returns = table.get_values("future_reward")[rows] if "reward" in table.columns else np.empty(0)
    returns = returns[np.isfinite(returns)]
    mean_return = interval = None
    if len(returns):
        estimate = estimate_mean(returns)
        mean_return = estimate.value
        if estimate.low is not None and estimate.high is not None:
            interval = (estimate.low, estimate.high)
    episode_counts = Counter(episode.agent.id for episode, _ in steps)
    return DecisionBranch(
        episode=steps[0][0].info.id,
        t=steps[0][1],
        agents=episode_counts,
        mean_return=mean_return,
        interval=interval,
    )
