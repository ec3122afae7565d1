"""Unique run and checkpoint names for new agents.

An agent's id hashes both names, so a checkpoint that is recorded again must get its stored names back.
It also hashes the environment's arguments. A stored checkpoint that is recorded with other arguments gets its
stored ones back too, and the caller records the requested ones as a condition of that agent.
"""

import uuid
from collections import defaultdict
from collections.abc import Sequence

from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.conditions import normalise_env_args, replace_env_args
from rlvisitor.analysis.core.formatting import make_unique_name
from rlvisitor.analysis.core.specs import TRAINING_MISMATCH_PREFIX, AgentSpec
from rlvisitor.app.workflows.recording.run_matching import match_runs

# The `AgentSpec` fields that identify a checkpoint within its run.
LIVE_CHECKPOINT_FIELDS = frozenset({"fingerprint", "training_step"})
FILE_CHECKPOINT_FIELDS = LIVE_CHECKPOINT_FIELDS | {"env"}
# The fields that a checkpoint shares with its stored agent in every condition, apart from `env.arguments`.
CONDITION_INDEPENDENT_FIELDS = FILE_CHECKPOINT_FIELDS | {"kind", "observation", "action", "replayable"}


class _CheckpointNames:
    """The checkpoint names of one run."""

    def __init__(
        self, run_key: str, stored_specs: Sequence[AgentSpec], identity_fields: frozenset[str]
    ) -> None:
        self._run_key, self._identity_fields = run_key, set(identity_fields)
        self._names = {
            self._get_identity(spec): {"run": spec.run, "name": spec.name} for spec in reversed(stored_specs)
        }
        self._stored_specs = stored_specs
        self._used_names = {spec.name for spec in stored_specs}
        self._specs_by_policy: dict[str, list[AgentSpec]] = defaultdict(list)
        for spec in stored_specs:
            self._specs_by_policy[_get_policy_identity(spec)].append(spec)

    def assign_name(self, spec: AgentSpec) -> AgentSpec:
        """Return `spec` with the names of the same checkpoint, or else with its own, numbered if in use."""
        spec = self._adopt_stored_env_args(adopt_stored_space_names(spec, self._stored_specs))
        identity = self._get_identity(spec)
        if identity not in self._names:
            name = make_unique_name(spec.name, self._used_names)
            self._names[identity] = {"run": self._run_key, "name": name}
            self._used_names.add(name)
        return spec.model_copy(update=self._names[identity])

    def _adopt_stored_env_args(self, spec: AgentSpec) -> AgentSpec:
        """Return `spec` with the arguments of this policy's first stored agent, preferring equal ones."""
        stored_specs = [
            stored_spec
            for stored_spec in self._specs_by_policy.get(_get_policy_identity(spec), ())
            if not _is_closer_to_training(spec, stored_spec)
        ]
        if not stored_specs:
            return spec
        closest_spec = min(
            stored_specs,
            key=lambda stored_spec: (
                stored_spec.env.model_dump_json() != spec.env.model_dump_json(),
                normalise_env_args(stored_spec, spec.env.arguments) is not None,
            ),
        )
        return spec.model_copy(update={"env": closest_spec.env})

    def _get_identity(self, spec: AgentSpec) -> str:
        return spec.model_dump_json(include=self._identity_fields)


def adopt_stored_space_names(spec: AgentSpec, stored_specs: Sequence[AgentSpec]) -> AgentSpec:
    """Return `spec` with the names that the same policy has for observations and actions in `stored_specs`.

    An id hashes those names, and the environment may have declared them without their being read. A stored
    agent with a custom environment has every declared name, so a difference from it is deliberate.
    """
    matches = [
        stored_spec
        for stored_spec in stored_specs
        if stored_spec.fingerprint == spec.fingerprint
        and not stored_spec.env.is_custom
        and _get_unnamed_identity(stored_spec) == _get_unnamed_identity(spec)
    ]
    if not matches or _get_policy_identity(spec) in map(_get_policy_identity, matches):
        return spec
    return spec.model_copy(update={"observation": matches[0].observation, "action": matches[0].action})


def _get_unnamed_identity(spec: AgentSpec) -> str:
    observation = tuple(part.model_copy(update={"names": ()}) for part in spec.observation)
    action = spec.action.model_copy(update={"names": ("",) * len(spec.action.names)})
    return _get_policy_identity(spec.model_copy(update={"observation": observation, "action": action}))


def _is_closer_to_training(spec: AgentSpec, stored_spec: AgentSpec) -> bool:
    """Return whether `spec` drops an argument that `stored_spec` added, or supplies what it lacked.

    It must then be an agent of its own. As a condition, it would leave the other one's figures the default.
    """
    if not spec.replayable or normalise_env_args(stored_spec, spec.env.arguments) is None:
        return False
    return not stored_spec.env.arguments.keys() <= spec.env.arguments.keys() or any(
        line.startswith(TRAINING_MISMATCH_PREFIX) and line not in spec.pipeline
        for line in stored_spec.pipeline
    )


def _get_policy_identity(spec: AgentSpec) -> str:
    spec_without_arguments = spec.model_copy(update={"env": replace_env_args(spec.env, {})})
    return spec_without_arguments.model_dump_json(include=set(CONDITION_INDEPENDENT_FIELDS))


def assign_unique_names(
    specs: list[AgentSpec], catalog: Catalog, run_name: str | None = None
) -> list[AgentSpec]:
    """Return `specs` with the run and checkpoint names under which they are stored.

    A second checkpoint with the run and name of another, as after retraining, is numbered.

    Args:
        run_name: The user's name for their runs, which are otherwise named by their paths.
    """
    named_specs: dict[int, AgentSpec] = {}
    for env_id in dict.fromkeys(spec.env.id for spec in specs):
        env_specs = {index: spec for index, spec in enumerate(specs) if spec.env.id == env_id}
        agents = [agent for agent in catalog.agents if agent.spec.env.id == env_id]
        names_by_source = {
            source: _CheckpointNames(run.key, run.stored_specs, FILE_CHECKPOINT_FIELDS)
            for source, run in match_runs([*env_specs.values()], agents, run_name).items()
        }
        for index, spec in env_specs.items():
            named_specs[index] = names_by_source[spec.source].assign_name(spec)
    return [named_specs[index] for index in range(len(specs))]


def assign_live_policy_names(
    spec: AgentSpec, catalog: Catalog, run_name: str, is_user_named: bool
) -> AgentSpec:
    """Return `spec` of a live policy with the run and checkpoint names under which it is stored.

    Args:
        is_user_named: Whether the user chose `run_name`. Only then do two calls add to one run.
    """
    checkpoint_name, source = spec.name, "" if is_user_named else uuid.uuid4().hex
    if is_user_named:
        run_name = find_run_key(catalog, spec.env.id, run_name)
    spec = spec.model_copy(update={"run": run_name, "name": checkpoint_name or run_name, "source": source})
    if not is_user_named:
        spec = spec.model_copy(update={"fingerprint": spec.fingerprint or source})
        [spec] = assign_unique_names([spec], catalog, run_name)
        return spec if checkpoint_name else spec.model_copy(update={"name": spec.run})
    run_specs = [agent.stored_spec for agent in catalog.agents if agent.run_key == run_name]
    # If two step counts round to one name, the new checkpoint is named with its exact count.
    if spec.training_step is not None and any(
        stored_spec.name == spec.name and stored_spec.training_step != spec.training_step
        for stored_spec in run_specs
    ):
        spec = spec.model_copy(update={"name": f"{spec.training_step:,} steps"})
    return _CheckpointNames(run_name, run_specs, LIVE_CHECKPOINT_FIELDS).assign_name(spec)


def find_run_key(catalog: Catalog, env_id: str, run_name: str) -> str:
    """Return the key of the run that is shown as `run_name`, or `run_name` itself if there is none."""
    agents = (agent for agent in catalog.agents if (agent.spec.env.id, agent.spec.run) == (env_id, run_name))
    return next((agent.run_key for agent in agents), run_name)
