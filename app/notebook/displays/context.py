"""The stored data that a display needs besides the result, and the limit on its clips."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.diagnosis.finding import Finding
from rlvisitor.app.presenters.report_highlights import encode_gif_uri
from rlvisitor.app.workflows.summaries.clips import save_preview_clip
from rlvisitor.cache.store import Store

MAX_CLIP_BYTES = 3 << 20
MAX_CLIP_COUNT = 5


class AgentSource(NamedTuple):
    """An agent as it is now stored."""

    store: Store
    catalog: Catalog
    environment: Environment
    agent: AgentEntry


class DisplayContext:
    """The context of one output.

    Args:
        stores: The workspaces that the result may be from, the likeliest first.
    """

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        self._catalogs: dict[Path, Catalog] = {}
        self._remaining_bytes, self._remaining_count = MAX_CLIP_BYTES, MAX_CLIP_COUNT

    def iter_catalogs(self) -> Iterator[tuple[Store, Catalog]]:
        for store in self._stores:
            with suppress(VisitorError):
                if store.root not in self._catalogs:
                    self._catalogs[store.root] = store.load_catalog()
                yield store, self._catalogs[store.root]

    def get_source(
        self, agent_id: str, is_match: Callable[[AgentEntry], bool] = lambda agent: True
    ) -> AgentSource:
        """Find an agent. If several workspaces have its id, prefer one for which `is_match` is true.

        Raises:
            VisitorError: If no workspace has the agent.
        """
        first_source = None
        for store, catalog in self.iter_catalogs():
            if agent := next((agent for agent in catalog.agents if agent.id == agent_id), None):
                source = AgentSource(store, catalog, catalog.get_agent_environment(agent_id), agent)
                if is_match(agent):
                    return source
                first_source = first_source or source
        if first_source is None:
            raise VisitorError(f"No open workspace has the agent {agent_id!r}.")
        return first_source

    def get_episode_source(self, agent_id: str, episode_id: str) -> AgentSource:
        return self.get_source(agent_id, lambda agent: episode_id in agent.condition_by_episode)

    def encode_clip(self, save_gif: Callable[[Path], object]) -> str | None:
        """Return a data URI, or None if there are no frames or the output's limit on clips is reached."""
        if not self._remaining_count:
            return None
        self._remaining_count -= 1
        if (uri := encode_gif_uri(save_gif)) is None or len(uri) > self._remaining_bytes:
            return None
        self._remaining_bytes -= len(uri)
        return uri

    def encode_finding_clip(self, finding: Finding) -> str | None:
        if not finding.episode:
            return None
        store = self.get_episode_source(finding.agent, finding.episode).store
        return self.encode_clip(
            partial(save_preview_clip, store, finding.episode, finding.start, finding.end)
        )
