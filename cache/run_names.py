"""Coordination of the processes that choose run names in one workspace."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from rlvisitor.cache.io.ids import make_id
from rlvisitor.cache.store import Store


@contextmanager
def reserve_run_name(store: Store, candidates: Iterable[str], env_id: str | None = None) -> Iterator[str]:
    """Yield the first candidate that no run has and no other process has reserved.

    The caller adds the run's first agent inside the block. With `env_id`, only its runs count.
    """
    for name in candidates:
        lock = FileLock(_prepare_path(store, f"name {name}", ".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            if not any(
                name in (agent.spec.run, agent.run_key) and env_id in (None, agent.spec.env.id)
                for agent in store.load_catalog().agents
            ):
                yield name
                return
        finally:
            lock.release()
    raise ValueError("`candidates` contains no unused run name.")


def lock_run_tokens(store: Store) -> FileLock:
    """Return the lock that guards the run tokens, and the creation of an agent for a token."""
    return FileLock(_prepare_path(store, "tokens", ".lock"), poll_interval=0.005)


def join_run_token(store: Store, group_key: str) -> str:
    """Return a random token that all callers with `group_key` share until `close_run_token`."""
    path = _prepare_path(store, group_key, ".token")
    with lock_run_tokens(store):
        if not path.exists():
            store.staging.write_text(path, uuid4().hex)
        return path.read_text(encoding="utf-8")


def close_run_token(store: Store, group_key: str, token: str) -> None:
    """Make the next caller with `group_key` get a new token, unless `token` was already replaced."""
    path = _prepare_path(store, group_key, ".token")
    with lock_run_tokens(store):
        if path.exists() and path.read_text(encoding="utf-8") == token:
            path.unlink()


def _prepare_path(store: Store, key: str, suffix: str) -> Path:
    if not store.exists:
        store.create()
    directory = store.root / "derived" / "runs"
    directory.mkdir(parents=True, exist_ok=True)
    return directory / f"{make_id('', key.encode())}{suffix}"
