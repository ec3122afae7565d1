"""The registry of experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from rlvisitor.analysis.diagnosis.experiments.result import ExperimentResult, Status

if TYPE_CHECKING:
    from rlvisitor.app.workflows.diagnose.context import ExperimentContext


class Experiment(NamedTuple):
    """One question of a diagnosis."""

    title: str
    module: str
    """The module of `experiments/` whose `run_experiment` reports a result under this experiment's name."""
    weight: float
    """Its share of the workers' time, relative to the experiments that are still running."""

    def run(self, context: ExperimentContext) -> None:
        import_module(f"{__package__}.experiments.{self.module}").run_experiment(context)


EXPERIMENTS = {
    "performance": Experiment("Performance", "performance", 0.5),
    "protocol": Experiment("Evaluation protocol", "protocol.experiment", 2),
    "rewards": Experiment("Reward hacking", "rewards.experiment", 1.5),
    "representation": Experiment("Representation", "representation.experiment", 2),
    "features": Experiment("Ignored features", "features", 0.5),
    "failures": Experiment("Failures", "failures.experiment", 2),
    "perturbations": Experiment("Perturbations", "perturbations.experiment", 2),
}


def create_result(name: str, status: Status, sentence: str, **fields: Any) -> ExperimentResult:
    """Create the result of the experiment `name`, with its title and any other `fields`."""
    return ExperimentResult(
        name=name, title=EXPERIMENTS[name].title, status=status, sentence=sentence, **fields
    )
