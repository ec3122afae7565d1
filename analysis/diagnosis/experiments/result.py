"""The results of experiments, and the diagnosis that collects them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.diagnosis.experiments.chart import Chart
from rlvisitor.analysis.diagnosis.finding import Finding


class CauseKind(NamedTuple):
    """A kind of finding that has a tested cause."""

    title: str
    weight: float
    """The maximum severity of its findings."""


# A cause of the training's result outweighs the weaknesses that may follow from it.
CAUSE_KINDS = {
    "reward-hacking": CauseKind("Reward hacking", 1.0),
    "protocol-sensitivity": CauseKind("Protocol sensitivity", 0.98),
    "representation-collapse": CauseKind("Representation collapse", 0.96),
    "start-state-failure": CauseKind("Start-state failure", 0.85),
    "perturbation-sensitivity": CauseKind("Perturbation sensitivity", 0.6),
}
# Bonferroni's correction: the probability that chance yields any cause in a diagnosis is at most 5%.
CAUSE_SIGNIFICANCE_LEVEL = 0.05 / len(CAUSE_KINDS)

Status = Literal["found", "noted", "passed", "inconclusive", "untested", "running"]


class ExperimentResult(FrozenModel):
    """The answer to one question of a diagnosis."""

    name: str
    """Unique within a diagnosis, such as "protocol". A later result replaces one with the same name."""
    title: str
    status: Status
    """"found" has a cause. "noted" is a weakness without one. "inconclusive" lacked time or episodes."""
    sentence: str
    details: tuple[str, ...] = ()
    """Further lines, such as one for each setting that was tested or could not be."""
    charts: tuple[Chart, ...] = ()
    finding: Finding | None = None
    seconds: float = 0
    """The time from the start of the diagnosis until the result first had this status."""


class Diagnosis(FrozenModel):
    """The latest diagnosis of one agent."""

    agent: str
    condition: str
    """The name of the condition that the experiments varied."""
    success_definition: str | None = None
    """The environment's success definition at the start."""
    started_at: float
    """A Unix time."""
    seconds: float = 0
    """The time that it has taken."""
    episodes: int = 0
    steps: int = 0
    """`episodes` and `steps` count the trials that it played."""
    is_finished: bool = False
    """False while it runs, and after it was cancelled."""
    experiments: tuple[ExperimentResult, ...] = ()

    @property
    def causes(self) -> list[Finding]:
        """The findings of `experiments`, by decreasing severity."""
        findings = (result.finding for result in self.experiments if result.finding)
        return sorted(findings, key=lambda finding: -finding.severity)

    def map_findings(self, function: Callable[[Finding], Finding]) -> Diagnosis:
        """Return a copy with each finding replaced by `function(finding)`."""
        experiments = tuple(
            result.model_copy(update={"finding": function(result.finding)}) if result.finding else result
            for result in self.experiments
        )
        return self.model_copy(update={"experiments": experiments})

    def add_result(self, result: ExperimentResult, seconds: float) -> Diagnosis:
        """Return a copy with `result`, reported at `seconds`, which replaces any with the same name."""
        results = {item.name: item for item in self.experiments}
        if (previous := results.get(result.name)) and previous.status == result.status:
            seconds = previous.seconds
        results[result.name] = result.model_copy(update={"seconds": seconds})
        return self.model_copy(update={"experiments": tuple(results.values())})
