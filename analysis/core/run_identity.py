"""The identity and the names of a training run.

An agent's id hashes its stored `AgentSpec.run`, which therefore never changes. The name that is shown
depends on the other runs and on the user, so the catalog puts it in place of the stored one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import Field, JsonValue

from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.frozen_model import FrozenModel
from rlvisitor.analysis.core.run_paths import choose_path_names, format_run_name, is_path_source, split_path
from rlvisitor.analysis.core.specs import AgentSpec

MAX_NAME_LENGTH = 200

Hyperparameters = dict[str, JsonValue]


class RunRecord(FrozenModel):
    """What a workspace stores about a run, apart from its agents and logs."""

    env: str
    """The environment's id."""
    key: str
    """The stored `AgentSpec.run` of its agents, from which its id is made."""
    adopted_agents: tuple[str, ...] = ()
    """The ids of agents that belong to it although their stored `AgentSpec.run` is not `key`."""
    source: str = ""
    """The path that it was first recorded from."""
    is_named_by_path: bool = False
    """Whether `key` was made from the path, and not given by the user."""
    hyperparameters: Hyperparameters = Field(default_factory=dict)
    hyperparameter_step: int | None = None
    """The training step at which `hyperparameters` were read."""
    seed: int | None = None
    logged_hyperparameters: Hyperparameters = Field(default_factory=dict)
    """Those of its event files. `hyperparameters` takes precedence."""
    logged_seed: int | None = None
    named_log_files: tuple[str, ...] = ()
    """The paths of the logs that were found through `--logs`. Each recording of the run reads them again."""
    name: str | None = Field(None, min_length=1, max_length=MAX_NAME_LENGTH)
    """The name that the user renamed it to."""
    group: str | None = Field(None, min_length=1, max_length=MAX_NAME_LENGTH)
    """The group that the user moved it to."""
    group_alias: str | None = Field(None, min_length=1, max_length=MAX_NAME_LENGTH)
    """The user's name for its automatic group, which later seeds join too."""


@dataclass(frozen=True)
class RunIdentity:
    """A run's id and names in one catalog."""

    id: str
    key: str
    name: str
    """Unique within the environment id."""
    default_name: str
    """Its name if the user had not renamed it."""
    path: str
    """The path that it was recorded from. It is empty for a live policy or an import."""
    is_named_by_path: bool


def identify_runs(runs: Sequence[tuple[str, RunRecord, AgentSpec]]) -> list[RunIdentity]:
    """Name the runs of one environment id.

    Args:
        runs: The id, the record and the stored spec of the latest agent of each run, oldest run first.
    """
    identities = [identify_lone_run(*run) for run in runs]
    path_names = choose_path_names(
        {
            identity.path: spec.algorithm
            for identity, (_, _, spec) in zip(identities, runs, strict=True)
            if identity.is_named_by_path
        },
        [identity.key for identity in identities if not identity.is_named_by_path],
    )
    user_names = {run_id: record.name for run_id, record, _ in runs if record.name}
    used_names: set[str] = set()
    named_identities = []
    # Where two runs would have one name, the user's choice keeps it.
    for identity in sorted(identities, key=lambda item: (item.id not in user_names, item.is_named_by_path)):
        default_name = (identity.is_named_by_path and path_names.get(identity.path)) or identity.name
        if (name := user_names.get(identity.id, default_name)) in used_names:
            name = make_unique_name(name, used_names)
        used_names.add(name)
        default_name = default_name if identity.id in user_names else name
        named_identities.append(replace(identity, name=name, default_name=default_name))
    return named_identities


def identify_lone_run(run_id: str, record: RunRecord, spec: AgentSpec) -> RunIdentity:
    """Return the identity that a run would have if its environment had no other run and no renaming."""
    path, name = record.source or spec.source, record.key
    if not (is_path_source(path) and (parts := split_path(path))):
        return RunIdentity(run_id, record.key, name, name, "", is_named_by_path=False)
    own_name = format_run_name(parts[-1], spec.algorithm)
    # Workspace formats 1 and 2 do not store whether the user gave the name.
    is_named_by_path = record.is_named_by_path or own_name in (name, re.sub(r" \(\d+\)$", "", name))
    if is_named_by_path and not {*split_path(name)} <= {*parts}:
        name = own_name
    return RunIdentity(run_id, record.key, name, name, path, is_named_by_path)


def is_copy_of_run(specs: Sequence[AgentSpec], other_specs: Sequence[AgentSpec]) -> bool:
    """Return whether two sets of checkpoints are of one run, whose directory was moved or copied.

    They must agree at their last common step, which two continuations of one checkpoint do not. Step 0 counts
    only if there is no other, since all configurations of one seed start with equal weights.
    """
    fingerprints, other_fingerprints = (_group_fingerprints(items) for items in (specs, other_specs))
    last_step = max(fingerprints.keys() & other_fingerprints.keys(), default=None)
    if last_step is None or (last_step == 0 and len(fingerprints | other_fingerprints) > 1):
        return False
    return not fingerprints[last_step].isdisjoint(other_fingerprints[last_step])


def _group_fingerprints(specs: Sequence[AgentSpec]) -> dict[int, set[str]]:
    """Return the fingerprints by training step, which is -1 if unknown."""
    fingerprints: dict[int, set[str]] = {}
    for spec in specs:
        fingerprints.setdefault(-1 if spec.training_step is None else spec.training_step, set()).add(
            spec.fingerprint
        )
    return fingerprints
