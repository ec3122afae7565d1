"""Argument handling for the methods of `Workspace`. The options models validate the values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast


@dataclass(frozen=True, repr=False)
class UnsetArgument:
    """The value of a parameter that the caller did not pass. `help()` shows it as its `default`."""

    default: object

    def __repr__(self) -> str:
        return repr(self.default)


def unset[Value](default: Value) -> Value:
    """Declare a parameter's `default`, where passing that value must differ from passing nothing.

    The method must forward the parameter through `drop_unset_options`.
    """
    return cast("Value", UnsetArgument(default))


def drop_unset_options(**options: object) -> dict[str, Any]:
    """Return `options` without those that still have their `unset` default."""
    return {name: value for name, value in options.items() if not isinstance(value, UnsetArgument)}


def expand_path(path: str | Path) -> Path:
    """Expand "~", which no shell does in a Python string or in `--out=~/clip.gif`."""
    return Path(path).expanduser()
