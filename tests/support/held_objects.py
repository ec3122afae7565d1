"""Agents as a later process sees them."""

from rlvisitor.analysis.core.held_objects import release_object
from rlvisitor.analysis.envs.custom_envs import list_factory_keys


def release_held_objects(spec):
    """Release the callable and the environment that this process holds for the agent `spec`."""
    for key in filter(None, (spec.policy_key, *list_factory_keys(spec.env))):
        release_object(key)
