"""The registry of loaders for each kind of stored agent."""

from collections.abc import Mapping
from importlib import import_module

from rlvisitor.analysis.agents.held_agent import HeldAgent
from rlvisitor.analysis.core.agent_protocol import Agent
from rlvisitor.analysis.core.attachment import NO_SIMULATOR_REASON
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.held_objects import PERMANENT_ENV_REMEDY, PERMANENT_POLICY_REMEDY, is_held
from rlvisitor.analysis.core.specs import AgentSpec

# Each module defines `load_agent(spec, files, trust)`. They are imported lazily, since most import torch.
LOADER_MODULES = {
    "sb3": "rlvisitor.analysis.agents.sb3.agent",
    "module": "rlvisitor.analysis.agents.modules.agent",
    "tree": "rlvisitor.analysis.trees.agent",
    "taught": "rlvisitor.analysis.feedback.agent",
}
# The agent kinds that have layers and gradients.
NETWORK_KINDS = ("sb3", "module", "taught")


def has_policy(spec: AgentSpec) -> bool:
    """Return whether the workspace stores the agent's policy, or this process holds it."""
    return spec.kind in LOADER_MODULES or is_held(spec.policy_key)


def can_create_env(spec: AgentSpec) -> bool:
    """Return whether this process can create the agent's environment, perhaps only with `trust`."""
    return spec.has_registered_env or bool(spec.env.factory) or is_held(spec.env.object_key)


def get_policy_remedy(spec: AgentSpec) -> str:
    """Return the sentences, after a space, that end an error about a missing policy. They may be empty."""
    if spec.policy_key:
        return f" {PERMANENT_POLICY_REMEDY}"
    return " Record a checkpoint, an SB3 model or a torch module instead." if spec.kind == "function" else ""


def get_env_remedy(spec: AgentSpec) -> str:
    """Return the sentences, after a space, that end an error about a missing environment, or ""."""
    if spec.attachment:
        return f" {NO_SIMULATOR_REASON}"
    return f" It was a Python object. {PERMANENT_ENV_REMEDY}" if spec.env.object_key else ""


def load_agent(spec: AgentSpec, files: Mapping[str, bytes], trust: bool) -> Agent:
    """Rebuild a stored agent.

    Args:
        spec: The agent's specification, whose `kind` selects the loader.
        files: The contents of the agent's stored files, by name.
        trust: Whether the loader may run user code from `files`.

    Raises:
        VisitorError: If the agent has no stored policy, or if it needs user code and `trust` is False.
    """
    if spec.policy_key and is_held(spec.policy_key):
        return HeldAgent(spec.policy_key)
    if spec.kind not in LOADER_MODULES:
        raise VisitorError(
            f"the workspace holds the agent's episodes, but not its policy.{get_policy_remedy(spec)}"
        )
    agent: Agent = import_module(LOADER_MODULES[spec.kind]).load_agent(spec, files, trust)
    return agent
