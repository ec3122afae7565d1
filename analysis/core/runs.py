"""Training runs, and groups of runs that differ only in seed."""

from dataclasses import dataclass

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.run_identity import Hyperparameters

__all__ = ["Hyperparameters", "RunEntry", "RunGroup"]


@dataclass(frozen=True)
class RunEntry:
    """A training run: the agents of one environment id that have the same `AgentSpec.run`."""

    id: str
    """A stable identifier, which renaming does not change."""
    name: str
    agents: tuple[AgentEntry, ...]
    """Its checkpoints, in training order. There is at least one."""
    hyperparameters: Hyperparameters
    """All that are known, except for the seed."""
    seed: int | None
    has_known_hyperparameters: bool = True
    """False if `hyperparameters` has only what every agent states: its algorithm and environment."""


@dataclass(frozen=True)
class RunGroup:
    """Runs that differ only in seed, or that the user has grouped."""

    name: str
    """Unique within the environment."""
    hyperparameters: Hyperparameters
    """Those that differ among the environment's runs, and that all of its own runs share."""
    runs: tuple[RunEntry, ...]
