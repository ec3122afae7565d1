"""The environments and policies that the caller passed in Python, held by key until its process exits.

A workspace stores only a key. The object's snapshot is in a private temporary directory, which workers learn
of through their `CodeScope`. An object that cannot be pickled stays in this process, and a worker that needs
it raises `LocalObjectRequired`, so that its call is repeated here.
"""

import atexit
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from rlvisitor.analysis.core.errors import VisitorError, format_error, wrap_disk_full_errors
from rlvisitor.analysis.core.frozen_model import FrozenModel

KEY_LENGTH = 16
LOADED_SNAPSHOT_CACHE_SIZE = 16
DIRECTORY_PREFIX = "rlvisitor-objects-"
# The process that created a directory holds this file's lock, which the operating system releases at its end.
LOCK_FILE = "owner.lock"
# The owner of a newer directory may be about to lock it.
MIN_STALE_SECONDS = 60
PERMANENT_ENV_REMEDY = (
    "Only the process that recorded it can run it. To make it permanent, define its class or a factory at "
    "the top level of an importable module, and record with that (--env module:name --trust)."
)
PERMANENT_POLICY_REMEDY = (
    "A callable runs only in the process that recorded it. To make it permanent, record a checkpoint, "
    "an SB3 model or a torch module instead."
)


class CodeScope(FrozenModel):
    """The user's code that a process may run without `trust`. Its workers inherit it."""

    directory: Path
    """The directory of snapshots, which the first `hold_object` creates."""
    allowed_envs: tuple[str, ...] = ()
    """The environments that the operator of a dashboard has named, each as "module:name"."""
    search_paths: tuple[str, ...] = ()
    """The entries of the dashboard's `sys.path`, where a job finds `allowed_envs`."""
    can_delegate: bool = True
    """Whether the parent process repeats a call that raises `LocalObjectRequired`."""


class LocalObjectRequired(BaseException):
    """A worker needs an object that only its parent has. No handler of simulator errors catches this."""


class _ProcessState:
    def __init__(self) -> None:
        self.scope: CodeScope | None = None
        self.local_objects: dict[str, Any] = {}


_state = _ProcessState()


def get_code_scope() -> CodeScope:
    if _state.scope is None:
        _state.scope = CodeScope(directory=Path(tempfile.gettempdir(), DIRECTORY_PREFIX + create_key()))
    return _state.scope


def set_code_scope(scope: CodeScope) -> None:
    """Give this worker process the `scope` that its parent chose."""
    _state.scope = scope
    _extend_search_path(scope.search_paths)


def create_key() -> str:
    return secrets.token_hex(KEY_LENGTH // 2)


def hold_object(key: str, value: object, module_names: Iterable[str] = ()) -> bool:
    """Hold a snapshot of `value`, or else `value` itself, and return whether it is a snapshot.

    Args:
        module_names: As for `create_snapshot`.
    """
    from rlvisitor.analysis.core.snapshots import create_snapshot

    try:
        _write_entry(key, create_snapshot(value, module_names), None)
    except Exception as error:
        hold_local_object(key, value, format_error(error))
        return False
    _state.local_objects.pop(key, None)
    return True


def hold_local_object(key: str, value: object, reason: str) -> None:
    """Hold `value` itself, for this process only. `reason` says why it cannot be copied."""
    _write_entry(key, None, reason)
    _state.local_objects[key] = value


def release_object(key: str) -> None:
    _state.local_objects.pop(key, None)
    (get_code_scope().directory / key).unlink(missing_ok=True)


def is_held(key: str | None) -> bool:
    return key is not None and _stat_entry(key) is not None


def has_local_objects() -> bool:
    """Return whether a worker of this process may raise `LocalObjectRequired`."""
    return bool(_state.local_objects)


def load_held_object(key: str) -> Any:
    """Return the object under `key`, or None if there is none. A process loads each snapshot once.

    Raises:
        LocalObjectRequired: If only the parent process has the object, and repeats this process's call.
        VisitorError: If only another process has it otherwise.
    """
    if key in _state.local_objects:
        return _state.local_objects[key]
    if (status := _stat_entry(key)) is None:
        return None
    return _load_entry(get_code_scope().directory / key, (status.st_ino, status.st_mtime_ns))


def _extend_search_path(paths: Iterable[str]) -> None:
    sys.path.extend(path for path in paths if path not in sys.path)


def _stat_entry(key: str) -> os.stat_result | None:
    try:
        status = os.stat(os.path.join(get_code_scope().directory, key))
    except OSError:
        return None
    # A queued job can outlive the directory, whose name another account could then take.
    return status if _is_owned(status) else None


def _is_owned(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.getuid()


@lru_cache(LOADED_SNAPSHOT_CACHE_SIZE)
def _load_entry(file: Path, _version: tuple[int, int]) -> Any:
    snapshot, reason, search_paths = pickle.loads(file.read_bytes())
    if snapshot is not None:
        # A worker that is already running lacks the later additions to `sys.path`.
        _extend_search_path(search_paths)
        return pickle.loads(snapshot)
    if get_code_scope().can_delegate:
        raise LocalObjectRequired(reason)
    raise VisitorError(
        f"The environment or the policy is a Python object that cannot be copied to another process "
        f"({reason}), so the dashboard cannot run it. Call the method of `Workspace` instead."
    )


def _write_entry(key: str, snapshot: bytes | None, reason: str | None) -> None:
    directory = get_code_scope().directory
    if not directory.exists():
        directory.mkdir(0o700)
        (lock := FileLock(directory / LOCK_FILE, thread_local=False)).acquire()
        atexit.register(_remove_directory, directory, lock, os.getpid())
        _remove_stale_directories(directory.parent)
    temp_path = directory / f"{create_key()}.tmp"
    try:
        with wrap_disk_full_errors(directory):
            temp_path.write_bytes(pickle.dumps((snapshot, reason, sys.path)))
        temp_path.replace(directory / key)
    finally:
        temp_path.unlink(missing_ok=True)


def _remove_directory(directory: Path, lock: BaseFileLock, owner_pid: int) -> None:
    # A forked child inherits the exit handlers.
    if os.getpid() == owner_pid:
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    """Remove the snapshots that this account's killed processes left in `parent`."""
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*"):
        # The `Timeout` of a lock that is in use is an `OSError`.
        with suppress(OSError):
            status = directory.lstat()
            is_old = time.time() - status.st_mtime > MIN_STALE_SECONDS
            if is_old and _is_owned(status) and (directory / LOCK_FILE).exists():
                with FileLock(directory / LOCK_FILE, timeout=0):
                    pass
                shutil.rmtree(directory)
