"""Expansion of id prefixes on the command line: `ppo-1-3k` for an agent, `ppo-1-3k_s0` for an episode.

A prefix consists of whole hyphen-separated words of the id.
"""

from collections.abc import Iterable
from contextlib import suppress

import typer

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.app.settings import Settings
from rlvisitor.cache.io.ids import make_episode_id, split_episode_id
from rlvisitor.cache.store import Store

MAX_LISTED_MATCHES = 6


def expand_agent_id(context: typer.Context, prefix: str | None) -> str | None:
    """Expand an agent id prefix, as a Typer callback."""
    return prefix and resolve_agent_prefix(_open_store(context), prefix)


def expand_agent_ids(context: typer.Context, prefixes: list[str] | None) -> list[str] | None:
    """Expand a list of agent id prefixes, as a Typer callback."""
    store = _open_store(context)
    return prefixes and [resolve_agent_prefix(store, prefix) for prefix in prefixes]


def expand_episode_id(context: typer.Context, prefix: str) -> str:
    """Expand an episode id prefix, as a Typer callback."""
    return resolve_episode_prefix(_open_store(context), prefix)


def resolve_episode_prefix(store: Store, prefix: str) -> str:
    """Return the id of the episode that `prefix` matches, or `prefix` if it matches none.

    A match in the default condition takes precedence, then one with the agent's own environment arguments.

    Raises:
        VisitorError: If `prefix` matches several episodes, or names an agent instead of an episode.
    """
    with suppress(VisitorError):
        return store.open_episode(prefix).info.id
    agent_prefix, label = split_episode_id(prefix)
    agent_id = resolve_agent_prefix(store, agent_prefix)
    agent = next((agent for agent in store.load_catalog().agents if agent.id == agent_id), None)
    if agent is None or not agent.episodes:
        return prefix
    if not label:
        raise VisitorError(
            f"{prefix!r} is an agent. Give one of its episodes, such as {agent.episodes[0].id}."
        )
    own_env_episodes = [info for info in agent.episodes if info.has_own_environment]
    for episodes in (agent.default_group.episodes, own_env_episodes, agent.episodes):
        if episode_id := _find_unique_match(make_episode_id(agent_id, label), (info.id for info in episodes)):
            return episode_id
    return prefix


def resolve_agent_prefix(store: Store, prefix: str) -> str:
    """Return the id of the agent that `prefix` matches, or `prefix` for the command to reject.

    Raises:
        VisitorError: If `prefix` matches several agents.
    """
    with suppress(VisitorError):
        store.read_agent_spec(prefix)
        return prefix
    return _find_unique_match(prefix, (agent.id for agent in store.load_catalog().agents)) or prefix


def _find_unique_match(prefix: str, ids: Iterable[str]) -> str | None:
    matches = [full_id for full_id in ids if f"{full_id}-".startswith(f"{prefix}-")]
    if len(matches) > 1:
        ellipsis = ", …" if len(matches) > MAX_LISTED_MATCHES else ""
        raise VisitorError(
            f"The id prefix {prefix!r} is ambiguous. "
            f"It could be any of: {', '.join(matches[:MAX_LISTED_MATCHES])}{ellipsis}."
        )
    return matches[0] if matches else None


def _open_store(context: typer.Context) -> Store:
    """Open the workspace that `--workspace` names, whatever the command calls that parameter."""
    name = next(parameter.name for parameter in context.command.params if "--workspace" in parameter.opts)
    return Store(context.params.get(str(name)) or Settings().workspace)
