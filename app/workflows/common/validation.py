"""Validation of user input, shared by the workflows."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, Protocol, cast

from pydantic import BaseModel

from rlvisitor.analysis.core.catalog import AgentEntry
from rlvisitor.analysis.core.episode import EpisodeInfo
from rlvisitor.analysis.core.errors import VisitorError, validate_name, wrap_validation_errors
from rlvisitor.cache.episodes.reader import Episode


class HasId(Protocol):
    @property
    def id(self) -> str: ...


IdLike = str | HasId | Episode
"""An id, or an object that has one."""


def get_id(item: IdLike) -> str:
    """Return the id of `item`, or `item` itself if it is a string."""
    item_id = item.info.id if isinstance(item, Episode) else getattr(item, "id", item)
    if not isinstance(item_id, str):
        raise VisitorError(f"Expected an id or a single object with an id, got {type(item).__name__}.")
    return item_id


def validate_options[Options: BaseModel](model: type[Options], /, **raw_options: object) -> Options:
    """Validate `raw_options` against `model`, with agents and episodes replaced by their ids."""
    validate_option_names(raw_options, model.model_fields)
    ids = {
        key: get_id(value)
        for key, value in raw_options.items()
        if isinstance(value, AgentEntry | EpisodeInfo | Episode)
    }
    with wrap_validation_errors():
        return model.model_validate(raw_options | ids)


def reject_unknown_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Make an unknown keyword raise a `VisitorError` that suggests the nearest name, not a `TypeError`."""
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    # The error lists the keyword-only parameters first.
    valid_names = [
        name for name in (*names[code.co_argcount :], *names[: code.co_argcount]) if name != "self"
    ]

    @wraps(function)
    def call_validated(*args: object, **kwargs: object) -> object:
        validate_option_names(kwargs, valid_names)
        return function(*args, **kwargs)

    return cast("Function", call_validated)


def validate_option_names(names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise `VisitorError` for an unknown option name, suggesting the closest valid one."""
    for name in names:
        if name not in valid_names and (matches := get_close_matches(name, valid_names, 1)):
            raise VisitorError(f"There is no option {name!r}. Did you mean {matches[0]!r}?")
        validate_name(name, valid_names, "option")


def validate_step(episode: Episode, t: int) -> None:
    if not 0 <= t < len(episode):
        raise VisitorError(f"`t` must be one of the episode's steps 0 to {len(episode) - 1}, got {t}.")


def validate_has_episodes(agent: AgentEntry) -> None:
    if not agent.episodes:
        raise VisitorError(f"{agent.title} has no episodes. Record some first.")


def validate_suffix(output_path: Path, *valid_suffixes: str) -> str:
    """Return the suffix of `output_path` in lower case. Raise `VisitorError` unless it is valid."""
    if (suffix := output_path.suffix.lower()) not in valid_suffixes:
        choices = " or ".join(filter(None, [", ".join(valid_suffixes[:-1]), valid_suffixes[-1]]))
        raise VisitorError(f"The output file's name must end in {choices}, got {output_path.name}.")
    return suffix
