"""A case of the benchmark: a run, and the cause that a diagnosis should name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.causes.ground_truth.base import PlantedCause
from benchmarks.causes.run_directory import RunDirectory
from benchmarks.causes.training import EditedRun, Recipe


@dataclass(frozen=True)
class Case:
    """A run with a planted `cause`, or a healthy control if `cause` is None."""

    name: str
    summary: str
    source: Recipe | Path
    """A path is an existing run, which is neither built nor verified."""
    cause: PlantedCause | None = None
    get_arguments: Callable[[RunDirectory], Sequence[object]] | None = None
    """Returns further options of `rlvisitor diagnose`."""

    @property
    def weight_origin(self) -> str:
        """Where the policy's weights come from: "trained", "edited" or "hand-set"."""
        if not isinstance(self.source, EditedRun) or not self.source.changes_weights:
            return "trained"
        return "edited" if self.source.training.stages else "hand-set"
