"""Rollback of the agents that a failed recording added."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlvisitor.cache.store import Store


@contextmanager
def roll_back_agents_on_failure(store: Store) -> Iterator[list[str]]:
    """Yield a list for the ids of added agents. If the block fails, delete the new ones without episodes.

    An agent that another process has added or started to record in the meantime is not deleted.
    """
    existing_ids = {agent.id for agent in store.load_catalog().agents}
    added_ids: list[str] = []
    try:
        yield added_ids
    except BaseException:
        for agent_id in set(added_ids) - existing_ids:
            store.roll_back_agent(agent_id)
        raise
