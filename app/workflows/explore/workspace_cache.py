"""An in-memory cache of a workspace's catalog, step tables and embeddings, reloaded when files change."""

import gc
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from operator import call
from typing import Any

from rlvisitor.analysis.core.catalog import AgentEntry, Catalog, Environment
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.labels import Label
from rlvisitor.analysis.core.steps import StepTable
from rlvisitor.analysis.embedding.settings import EmbeddingSettings
from rlvisitor.app.workflows.embedding.fit import filter_usable_embeddings
from rlvisitor.app.workflows.embedding.lookup import find_embedding
from rlvisitor.app.workflows.explore.embedded_steps import EmbeddedSteps
from rlvisitor.cache.derived.policy_outputs import PolicyOutputCache
from rlvisitor.cache.derived.step_table import read_step_table
from rlvisitor.cache.repositories.diagnoses import DiagnosisRepository
from rlvisitor.cache.repositories.embeddings import EmbeddingRepository, EmbeddingSpec
from rlvisitor.cache.repositories.feedback_sessions import FeedbackSessionRepository
from rlvisitor.cache.repositories.labels import LabelRepository
from rlvisitor.cache.repositories.run_scalars import RunScalarRepository
from rlvisitor.cache.store import Store

TABLE_CACHE_SIZE = 3
EMBEDDED_STEPS_CACHE_SIZE = 8
# With throttling, a table of a million steps loads new episodes every ten seconds.
THROTTLE_MIN_STEPS, RELOAD_SECONDS_PER_STEP = 200_000, 1e-5
# Listing the files of 2,000 agents takes 50 ms, and opening a page asks for their revision a dozen times.
THROTTLE_MIN_AGENTS, REVISION_TTL_SECONDS = 200, 1.0


class WorkspaceCache:
    """A thread-safe cache of the catalog and the most recently used step tables and embeddings.

    Args:
        store: The workspace's storage.
        run_in_worker: Calls `function(*args)`. The server passes a worker process, to avoid importing large
            libraries.
        trust: If True, loading a network may execute pickled code.
        throttle_reloads: If True, delay loading new episodes by `RELOAD_SECONDS_PER_STEP` per step once an
            environment has `THROTTLE_MIN_STEPS` steps. From `THROTTLE_MIN_AGENTS` agents, notice the changes
            of other processes up to `REVISION_TTL_SECONDS` late.
    """

    def __init__(
        self,
        store: Store,
        run_in_worker: Callable[..., Any] = call,
        trust: bool = False,
        throttle_reloads: bool = False,
    ) -> None:
        self._throttle_reloads, self._reload_time = throttle_reloads, 0.0
        self.store = store
        self.trust = trust
        self.run_in_worker = run_in_worker
        self.load_errors: list[str] = []
        """The errors of the episodes that the last step table omitted, and of unreadable labels."""
        self._label_repository = LabelRepository(store)
        self._embedding_repository = EmbeddingRepository(store)
        self._lock = threading.RLock()
        self._catalog_lock = threading.Lock()
        self._revision_lock = threading.Lock()
        self._store_revision, self._revision_time = "", float("-inf")
        self._latest_catalog: tuple[str, Catalog] | None = None
        self._catalog: Catalog | None = None
        self._specs: tuple[str, list[EmbeddingSpec]] = ("", [])
        self._tables: OrderedDict[str, tuple[Environment, StepTable]] = OrderedDict()
        self._agent_table: StepTable | None = None
        self._embedded_steps: OrderedDict[tuple[str, object], tuple[str, EmbeddedSteps]] = OrderedDict()

    def get_revision(self) -> str:
        """Return a token that changes with any stored data that the dashboard shows."""
        sessions = FeedbackSessionRepository(self.store)
        return f"{self._get_store_revision()}-{self._get_embedded_steps_revision()}-{sessions.get_revision()}"

    def _get_store_revision(self) -> str:
        if not (
            self._throttle_reloads and self._catalog and len(self._catalog.agents) >= THROTTLE_MIN_AGENTS
        ):
            return self.store.get_revision()
        with self._revision_lock:
            # `changed_at` is set before a write, so a revision from just after it may not include that write.
            is_current = self._revision_time > self.store.changed_at + REVISION_TTL_SECONDS
            if not is_current or time.monotonic() - self._revision_time >= REVISION_TTL_SECONDS:
                self._store_revision, self._revision_time = self.store.get_revision(), time.monotonic()
            return self._store_revision

    def get_log_revision(self) -> str:
        """Return a token that changes with any logged scalar. Only curves are redrawn for that."""
        return RunScalarRepository(self.store).get_revision()

    def get_catalog(self) -> Catalog:
        """Return the catalog. With `throttle_reloads`, it may lack the newest episodes."""
        revision = self._get_store_revision()
        with self._catalog_lock:
            if self._latest_catalog is None or self._latest_catalog[0] != revision:
                self._latest_catalog = (revision, self.store.load_catalog())
            cached_catalog, latest = self._catalog, self._latest_catalog[1]
            if cached_catalog is None or (
                cached_catalog is not latest and not self._can_defer_reload(cached_catalog, latest)
            ):
                cached_catalog, self._reload_time = latest, time.monotonic()
            self._catalog = cached_catalog
            return cached_catalog

    @property
    def is_stale(self) -> bool:
        """Whether throttling is delaying new episodes."""
        return self._latest_catalog is not None and self._catalog is not self._latest_catalog[1]

    def _can_defer_reload(self, cached_catalog: Catalog, latest: Catalog) -> bool:
        """Return whether the throttle delay is running, and `latest` differs only by added episodes."""
        step_count = cached_catalog.max_env_step_count
        if (
            not self._throttle_reloads
            or step_count < THROTTLE_MIN_STEPS
            or time.monotonic() - self._reload_time > step_count * RELOAD_SECONDS_PER_STEP
        ):
            return False
        old_definitions, new_definitions = (
            [environment.success_definition for environment in catalog.environments]
            for catalog in (cached_catalog, latest)
        )
        if old_definitions != new_definitions:
            return False
        return len(cached_catalog.agents) == len(latest.agents) and all(
            (old.id, old.title, old.notes) == (new.id, new.title, new.notes)
            and {*map(id, old.episodes)} <= {*map(id, new.episodes)}
            for old, new in zip(cached_catalog.agents, latest.agents, strict=True)
        )

    def find_environment(self, name: str) -> Environment | None:
        """Return the environment with episodes that is named `name`, else the newest one, else None."""
        environments = [env for env in self.get_catalog().environments if env.episodes]
        matches = (env for env in environments if name in (env.key, env.title))
        return next(matches, None) or max(environments, key=lambda env: env.added_at, default=None)

    def get_environment(self, name: str | None) -> Environment:
        """Return the environment `name`, or the default one if `name` is empty.

        Raises:
            VisitorError: If there is no such environment, or it has no episodes.
        """
        environment = self.get_catalog().get_environment(name) if name else self.find_environment("")
        environment = environment or self.get_catalog().get_environment()
        if not environment.episodes:
            raise VisitorError(f"{environment.title} has no episodes.")
        return environment

    def find_embedded_steps(self, env: str, embedding_name: str) -> EmbeddedSteps | None:
        """Return `get_embedded_steps` for `find_environment(env)`, or None if there are no episodes."""
        environment = self.find_environment(env)
        return self.get_embedded_steps(environment, embedding_name) if environment else None

    def get_embedded_steps(self, environment: Environment, embedding_name: str) -> EmbeddedSteps:
        """Return the steps of `environment` with the embedding that `find_embedding` resolves.

        All results for one `environment` object have the same rows.
        """
        revision = self._get_embedded_steps_revision()
        with self._lock:
            if self._specs[0] != revision:
                self._specs = (revision, self._embedding_repository.list_specs())
            stored_specs = [spec for spec in self._specs[1] if spec.environment == environment.key]
            usable_specs = filter_usable_embeddings(
                environment, stored_specs, lambda: self._get_table(environment).columns
            )
            resolved_embedding = find_embedding(embedding_name, environment, usable_specs)
            spec, requested_settings = (
                (None, resolved_embedding)
                if isinstance(resolved_embedding, EmbeddingSettings)
                else (resolved_embedding, None)
            )
            key = (environment.key, spec.id if spec else requested_settings)
            cached_revision, embedded_steps = self._embedded_steps.pop(key, ("", None))
            if (
                embedded_steps is None
                or cached_revision != revision
                or embedded_steps.environment is not environment
            ):
                table, embedded_steps = self._get_table(environment), None
                if cached_revision and len(table) >= THROTTLE_MIN_STEPS:
                    # The old EmbeddedSteps and its caches form reference cycles. Free them before loading.
                    gc.collect()
                embedded_steps = EmbeddedSteps(
                    self.store,
                    self.run_in_worker,
                    environment,
                    table,
                    usable_specs,
                    self._load_labels(),
                    spec,
                    requested_settings,
                    stored_embeddings=stored_specs,
                )
            self._embedded_steps[key] = (revision, embedded_steps)
            if len(self._embedded_steps) > EMBEDDED_STEPS_CACHE_SIZE:
                self._embedded_steps.popitem(last=False)
            return embedded_steps

    def read_agent_table(self, agent: AgentEntry) -> StepTable:
        """Return the steps of one agent, without waiting for those of its environment."""
        table = self._agent_table
        if table is None or not table.agents or table.agents[0] is not agent:
            table = self._agent_table = read_step_table(self.store, [agent], table, [])
        return table

    def _get_embedded_steps_revision(self) -> str:
        sources = (
            self._embedding_repository,
            self._label_repository,
            PolicyOutputCache(self.store),
            DiagnosisRepository(self.store),
        )
        return "-".join(source.get_revision() for source in sources)

    def _get_table(self, environment: Environment) -> StepTable:
        cached_environment, table = self._tables.pop(environment.key, (None, None))
        if table is None or cached_environment != environment:
            self.load_errors = []
            table = read_step_table(self.store, environment.agents, table, self.load_errors)
        self._tables[environment.key] = (environment, table)
        if len(self._tables) > TABLE_CACHE_SIZE:
            self._tables.popitem(last=False)
        return table

    def _load_labels(self) -> tuple[Label, ...]:
        try:
            return self._label_repository.load_labels()
        except VisitorError as error:
            self.load_errors.append(f"{error} Undo restores the previous labels.")
            return ()
