"""User-facing exceptions and warnings, and helpers that raise them or translate other exceptions."""

import errno
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError


class VisitorError(Exception):
    """A failure whose message names the cause. Pages and commands show it without a traceback."""


class CorruptFileError(VisitorError):
    """A stored file no longer has the content that was written."""


class ReplayConflictError(VisitorError):
    """A new recording cannot be added to the stored episode with the same id, which stays unchanged."""


class ReplayMismatchError(ReplayConflictError):
    """A new recording's trajectory differs from that of the stored episode with the same id."""


class ReplayWarning(UserWarning):
    """A recording discarded replays that conflict with their stored episodes."""


class AgentDeletedError(VisitorError):
    """An agent was deleted while its episodes were being recorded."""

    @classmethod
    def from_id(cls, agent_id: str) -> AgentDeletedError:
        return cls(f"The agent {agent_id} was deleted while it was being recorded.")


class DamageWarning(UserWarning):
    """A result excludes corrupt files of the workspace."""


class DiskFullError(VisitorError, OSError):
    """A write failed for lack of space. It is an `OSError` too, for callers whose writes are optional."""


class NotWritableError(VisitorError, OSError):
    """A directory is read-only. It is an `OSError` too, like `DiskFullError`."""


DISK_FULL_MESSAGES = {
    errno.ENOSPC: "The disk is full",
    errno.EDQUOT: "The disk is full (quota exceeded)",
    errno.EFBIG: "The disk is full, or the file exceeds its size limit",
}


def _to_disk_full_error(error: BaseException, target: object) -> DiskFullError | None:
    if not (isinstance(error, OSError) and error.errno in DISK_FULL_MESSAGES):
        return None
    detail = f", so {target} could not be written" if target else ""
    return DiskFullError(
        f"{DISK_FULL_MESSAGES[error.errno]}{detail}. Completed work is saved. Free disk space and retry."
    )


@contextmanager
def wrap_disk_full_errors(target: Path) -> Iterator[None]:
    """Raise `DiskFullError` if the block runs out of disk space while it writes `target`."""
    try:
        yield
    except OSError as error:
        if disk_full_error := _to_disk_full_error(error, target):
            raise disk_full_error from error
        raise


@contextmanager
def wrap_permission_errors(target: Path) -> Iterator[None]:
    """Raise `NotWritableError` if the block is denied permission to write `target`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise NotWritableError(
            f"Cannot write {target}: {error.strerror}. Make its directory writable, or use another path."
        ) from error


def format_error(error: BaseException) -> str:
    """Return a user-facing message for any exception."""
    error = _to_disk_full_error(error, getattr(error, "filename", None)) or error
    if isinstance(error, VisitorError):
        return str(error)
    if isinstance(error, ValidationError):
        return "; ".join(": ".join([*map(str, details["loc"]), details["msg"]]) for details in error.errors())
    return f"{type(error).__name__}: {error}"


def validate_name(name: str, valid_names: Collection[str], kind: str) -> None:
    """Raise `VisitorError` unless `name` is valid. `kind` is the message's noun, such as "method"."""
    if name not in valid_names:
        raise VisitorError(f"There is no {kind} {name!r}. Choose from: {', '.join(valid_names)}.")


def create_trust_error(requirement: str) -> VisitorError:
    """Return the error for a `requirement`, such as "the module x", that cannot load without `trust`."""
    return VisitorError(
        f"loading {requirement} runs code, which requires trust. If you trust its source, "
        "record it from the command line with --trust (in Python, trust=True)."
    )


@contextmanager
def wrap_load_errors(file: Path | str) -> Iterator[None]:
    """Re-raise the block's user-facing, validation and OS errors as "Cannot load `file`: cause"."""
    try:
        yield
    except DiskFullError, NotWritableError:
        raise
    except (VisitorError, ValidationError) as error:
        raise VisitorError(f"Cannot load {file}: {format_error(error)}") from error
    except OSError as error:
        raise VisitorError(f"Cannot load {file}: {error.strerror}.") from error


@contextmanager
def wrap_validation_errors() -> Iterator[None]:
    """Re-raise a pydantic `ValidationError`, such as one for invalid options, as a `VisitorError`."""
    try:
        yield
    except ValidationError as error:
        raise VisitorError(format_error(error)) from error
