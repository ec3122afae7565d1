"""The sweeps of stress tests. Their statistics are computed from the agent's episodes."""

from pydantic import Field

from rlvisitor.analysis.core.arguments import Arguments
from rlvisitor.analysis.core.conditions import Condition
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.stress_sweep import Sweep
from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.repositories.results import ResultRepository
from rlvisitor.cache.store import Store


class SweepRecord(FrozenModel):
    """The latest sweep of one perturbation, for one agent and base condition."""

    agent: str
    sweep: Sweep
    greedy: bool | None
    """None if a callable selects the actions."""
    env_args: Arguments
    """All arguments of the environment, before the sweep changes one."""
    episodes: int
    """The requested number of seeds."""
    source_digest: str | None = None
    """For a custom wrapper, a digest of its module's file."""
    fit_error: str | None = None
    """Why the perturbation does not fit the agent, in which case nothing was played."""
    errors: dict[str, str] = Field(default_factory=dict)
    """How the simulator failed, by condition name."""

    @property
    def base_condition(self) -> Condition:
        return Condition(self.greedy, None, self.env_args)


class SweepRepository:
    """One file per record, so that concurrent stress tests of other perturbations do not conflict."""

    def __init__(self, store: Store) -> None:
        self._results = ResultRepository.for_stress_tests(store)

    def list_records(self, agent_id: str) -> list[SweepRecord]:
        return self._results.list_records(f"{agent_id}_*.json", SweepRecord)

    def save_record(self, record: SweepRecord) -> None:
        """Store `record`, unless it is unchanged, so that a repeated stress test writes nothing."""
        digest = make_id("", record.sweep.name.encode(), record.base_condition.name.encode())
        name = f"{record.agent}_{digest}.json"
        if self._results.read_record(name, SweepRecord) != record:
            self._results.write_record(name, record)
