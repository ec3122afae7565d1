"""Assignment of `RecordEpisodes` wrappers without a `name` to training runs.

Wrappers that one vector environment resets share a run. Every other wrapper has its own.
"""

import inspect
import multiprocessing
import os
import platform
import traceback
from collections.abc import Iterator
from itertools import chain, count
from types import FrameType
from uuid import uuid4

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.specs import AgentSpec
from rlvisitor.cache.run_names import close_run_token, join_run_token, lock_run_tokens, reserve_run_name
from rlvisitor.cache.store import Store

DEFAULT_RUN_NAME = "training"
# A process that runs one of these is a worker of a vector environment. Any other child process, such as
# one of a pool that trains several seeds, is a separate training run.
VECTOR_WORKER_MODULES = (
    "gymnasium.vector.async_vector_env",
    "stable_baselines3.common.vec_env.subproc_vec_env",
)


class UnnamedRun:
    """A run that is identified by a random token, which its agent stores as `source`.

    A vector environment resets all its sub-environments before it steps any. So each wrapper joins the
    vector's token at a reset, and the first step closes that token to the wrappers of later trainings.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._token = ""
        self._group_key: str | None = None
        self._agent_id: str | None = None
        self.has_started = False

    def join(self) -> None:
        """Join the calling vector environment's token, or create a private one. Call at each reset."""
        if self.has_started:
            return
        previous_token, group_key = self._token, _find_group_key()
        if group_key:
            self._group_key, self._token = group_key, join_run_token(self._store, group_key)
        else:
            self._token = self._token or uuid4().hex
        if self._token != previous_token:
            self._agent_id = None

    def start(self) -> None:
        """Close the token at the first step. Steps inside an outer wrapper's `reset` (no-ops) are ignored."""
        if self.has_started or any(frame.f_code.co_name == "reset" for frame in _iter_caller_frames()):
            return
        self.has_started = True
        if self._group_key:
            close_run_token(self._store, self._group_key, self._token)

    def get_agent_id(self, spec: AgentSpec) -> str:
        """Return the id of the run's agent. The first caller adds the agent under an unused name."""
        if self._agent_id is None:
            with lock_run_tokens(self._store):
                agents = self._store.load_catalog().agents
                existing_id = next((agent.id for agent in agents if agent.spec.source == self._token), None)
                self._agent_id = existing_id or self._add_agent(spec)
        if self._store.read_agent_spec(self._agent_id).source != self._token:
            raise VisitorError(f"the agent {self._agent_id} was deleted, and another run now has its name.")
        return self._agent_id

    def _add_agent(self, spec: AgentSpec) -> str:
        candidates = chain([DEFAULT_RUN_NAME], (f"{DEFAULT_RUN_NAME} ({number})" for number in count(2)))
        with reserve_run_name(self._store, candidates, spec.env.id) as name:
            fields = {"name": name, "run": name, "source": self._token}
            return self._store.add_agent(spec.model_copy(update=fields), {})


def _find_group_key() -> str | None:
    """Identify the vector environment that is calling, across processes. Return None if there is none."""
    parent = multiprocessing.parent_process()
    for frame in _iter_caller_frames():
        caller = frame.f_locals.get("self")
        if inspect.getattr_static(caller, "num_envs", None) is not None:
            return f"{platform.node()} {os.getpid()} {id(caller)}"
        if parent and frame.f_globals.get("__name__") in VECTOR_WORKER_MODULES:
            return f"{platform.node()} {parent.pid} workers"
    return None


def _iter_caller_frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
