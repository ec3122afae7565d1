"""Selection of an environment's steps by a query, with counts for each agent and condition."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from rlvisitor.analysis.annotation.label_frequency import Frequency, compute_frequencies
from rlvisitor.analysis.core.catalog import AgentEntry, Environment
from rlvisitor.analysis.core.columns import CONDITION
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.progress import Progress
from rlvisitor.analysis.core.query.parser import parse_query
from rlvisitor.analysis.core.query.syntax import Query, QueryError
from rlvisitor.analysis.core.query.tokens import format_string
from rlvisitor.app.workflows.explore.export_table import ExportTable
from rlvisitor.cache.store import Store

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class AgentMatches:
    """The steps of one agent that a query selects."""

    agent: AgentEntry
    conditions: tuple[Frequency, ...]
    """The counts in each of the agent's conditions, the default one first."""

    @property
    def step_count(self) -> int:
        """The number of selected steps in all of `conditions`."""
        return sum(frequency.step_count for frequency in self.conditions)

    @property
    def fraction(self) -> float | None:
        """The selected fraction of the steps in the first of `conditions`, or None if there is none."""
        return self.conditions[0].step_fraction if self.conditions else None


@dataclass(frozen=True, eq=False)
class QueryResult:
    """The steps that a query selects in one environment."""

    expression: str
    """The query, including its restriction to a condition, if any."""
    environment: Environment = field(repr=False)
    step_count: int
    episode_count: int
    """The number of episodes with at least one selected step."""
    agents: tuple[AgentMatches, ...] = field(repr=False)
    _build_dataframe: Callable[[], pd.DataFrame] = field(repr=False)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The selected steps, with the columns of `Workspace.steps`."""
        return self._build_dataframe()


def run_query(
    store: Store,
    environment: Environment,
    query: Query,
    condition_name: str | None,
    progress: Progress,
    trust: bool,
) -> QueryResult:
    """Evaluate `query` on the steps of `environment`, or only on those in the condition `condition_name`.

    Raises:
        VisitorError: If `query` does not fit the steps, or no episode has that condition.
    """
    condition_names = [condition.name for condition in environment.conditions]
    if condition_name and condition_name not in condition_names:
        raise VisitorError(
            f"{environment.title} has no condition {condition_name!r}. "
            f"Its conditions: {', '.join(map(repr, condition_names))}."
        )
    export_table = ExportTable.from_environment(store, environment, progress, trust)
    try:
        expression, mask = query.text, export_table.select_rows(query)
    except QueryError as error:
        if len(store.load_catalog().environments) == 1:
            raise
        raise QueryError(
            f"{error.reason} (The environment is {environment.title}.)", error.position
        ) from None
    if condition_name:
        restriction = f"{CONDITION} == {format_string(condition_name)}"
        expression = f"({expression}) and {restriction}"
        mask &= export_table.select_rows(parse_query(restriction))
    frequencies = compute_frequencies(export_table.table, mask)
    frequencies_by_agent: dict[str, list[Frequency]] = defaultdict(list)
    for frequency in frequencies:
        if not condition_name or frequency.condition.name == condition_name:
            frequencies_by_agent[frequency.agent.id].append(frequency)
    return QueryResult(
        expression,
        environment,
        sum(frequency.step_count for frequency in frequencies),
        sum(frequency.episode_count for frequency in frequencies),
        tuple(AgentMatches(agent, tuple(frequencies_by_agent[agent.id])) for agent in environment.agents),
        partial(export_table.build_dataframe, mask),
    )
