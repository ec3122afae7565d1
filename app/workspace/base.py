"""The state that all methods of `Workspace` share."""

from collections.abc import Callable
from operator import call
from pathlib import Path
from typing import Any

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.progress import Progress, ignore_progress
from rlvisitor.app.settings import Settings
from rlvisitor.app.workflows.common.validation import IdLike, get_id
from rlvisitor.app.workflows.explore.labels import Labels
from rlvisitor.app.workflows.explore.workspace_cache import WorkspaceCache
from rlvisitor.cache.store import Store


class WorkspaceBase:
    """The store and the caches of a workspace. `Workspace` documents the parameters."""

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress = ignore_progress,
        trust: bool = False,
        run: Callable[..., Any] = call,
    ) -> None:
        self.store = Store(path or Settings().workspace, run)
        self.progress = progress
        self.labels = Labels(self.store)
        self._trust = trust
        self._cache = WorkspaceCache(self.store, trust=trust)

    def _get_agent(self, agent_id: IdLike) -> AgentEntry:
        return self._cache.get_catalog().get_agent(get_id(agent_id))

    def _get_environment_key(self, agent_id: IdLike) -> str:
        return self._cache.get_catalog().get_agent_environment(get_id(agent_id)).key
