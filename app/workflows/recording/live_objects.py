"""The keys under which this process holds the callable and the environment of a live recording."""

from rlvisitor.analysis.agents.function_agent import FunctionAgent
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.catalog import Catalog
from rlvisitor.analysis.core.held_objects import create_key, hold_object, release_object
from rlvisitor.analysis.core.snapshots import is_user_module
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.analysis.envs.env_holding import PreparedEnv


def assign_object_keys(
    spec: AgentSpec, prepared_env: PreparedEnv | None, catalog: Catalog, run_name: str | None
) -> AgentSpec:
    """Return `spec` with a key for a callable, and one for an environment that has no import path.

    A stored checkpoint of the run `run_name` that has no factory keeps its environment's key, or its lack of
    one, so that it is recognised. An import path replaces a key, since it makes the environment permanent.
    """
    if prepared_env:
        stored_keys = [
            stored.env.object_key
            for agent in catalog.agents
            if run_name in ((stored := agent.spec).run, agent.run_key)
            and (stored.fingerprint, stored.training_step, stored.env.id)
            == (spec.fingerprint, spec.training_step, spec.env.id)
            and not (stored.replayable or stored.env.factory)
            and not (stored.env.object_key and prepared_env.import_path)
        ]
        if stored_keys or not prepared_env.import_path:
            fields = {"factory": None, "object_key": stored_keys[0] if stored_keys else create_key()}
            spec = spec.model_copy(update={"env": spec.env.model_copy(update=fields)})
    return spec.model_copy(update={"policy_key": create_key()}) if spec.kind == "function" else spec


def hold_policy(spec: AgentSpec, policy: object, agent: Agent, greedy: bool) -> None:
    """Hold `agent`, which calls `policy`, if the workspace does not store it and its play can be repeated."""
    if spec.policy_key is None:
        return
    # A module's globals, such as a network in training, must be in the snapshot: an import would reset them.
    module_name = str(getattr(getattr(policy, "func", policy), "__module__", ""))
    is_snapshot = hold_object(spec.policy_key, agent, [module_name] if is_user_module(module_name) else [])
    # Without a snapshot, a checkpoint would play with the weights of later training.
    is_stale = not is_snapshot and spec.training_step is not None
    # The episodes of an untraced module do not say that its actions were sampled.
    if is_stale or not (greedy or isinstance(agent, FunctionAgent)):
        release_object(spec.policy_key)
