"""Loading of the user-defined classes that a trusted checkpoint needs.

cloudpickle stores a class or function of the training script as bytecode, and running another Python
version's bytecode crashes the interpreter. Such a pickle is never loaded: it is only parsed, and the user
names an importable replacement for each object in it, as with `custom_objects` in SB3's `load`.
"""

import base64
import pickle
import pickletools
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Self

from pydantic import TypeAdapter

from rlvisitor.analysis.core.errors import VisitorError, format_error
from rlvisitor.analysis.core.safe_pickle import PickledGlobal, PickledObject, read_pickle

# Neither file is part of the agent's fingerprint, so naming a replacement keeps the agent's id.
PYTHON_VERSION_FILE = "python_version.txt"
CUSTOM_OBJECTS_FILE = "custom_objects.json"
TRAINING_ONLY_ARGUMENTS = ("optimizer_class", "optimizer_kwargs", "device")

IMPORT_PATHS = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class CustomCode:
    """The Python version of a checkpoint's pickled code, and replacements for that code."""

    python_version: str | None = None
    """The major and minor version that saved the pickles. None if unknown, which counts as a mismatch."""
    import_paths: Mapping[str, str] = field(default_factory=dict)
    """Replacements as "module:name", by "policy_class" or by a key at any depth of `policy_kwargs`."""

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        version = files.get(PYTHON_VERSION_FILE, b"").decode()
        return cls(version or None, IMPORT_PATHS.validate_json(files.get(CUSTOM_OBJECTS_FILE, b"{}")))


def has_bytecode(pickles: Mapping[str, str]) -> bool:
    """Return whether any of the base64-encoded `pickles` builds a code object."""
    # cloudpickle reaches the constructor through `_builtin_type("CodeType")`.
    return any(
        argument == "CodeType"
        for encoded_pickle in pickles.values()
        for _, argument, _ in pickletools.genops(base64.b64decode(encoded_pickle))
    )


def load_custom_objects(pickles: Mapping[str, str], code: CustomCode) -> dict[str, Any]:
    """Unpickle "policy_class" and "policy_kwargs", where present in the base64-encoded `pickles`.

    This imports and runs the user's code, so the caller must have checked trust.
    """
    is_incompatible = code.python_version != sysconfig.get_python_version() and has_bytecode(pickles)
    decoded_pickles = {key: base64.b64decode(encoded_pickle) for key, encoded_pickle in pickles.items()}
    if is_incompatible or code.import_paths:
        return _load_with_replacements(decoded_pickles, code, is_incompatible)
    try:
        return {key: pickle.loads(data) for key, data in decoded_pickles.items()}
    except Exception as error:
        raise VisitorError(
            f"the policy's custom classes cannot be imported ({format_error(error)}). Add their directory to "
            "PYTHONPATH, or name those that have moved with --custom-object NAME=MODULE:OBJECT."
        ) from error


def _load_with_replacements(
    pickles: Mapping[str, bytes], code: CustomCode, is_incompatible: bool
) -> dict[str, Any]:
    replaced_keys: set[str] = set()
    missing_keys: list[str] = []

    def resolve_value(key: str, value: Any) -> Any:
        if key in code.import_paths:
            replaced_keys.add(key)
            return _import_object(key, code.import_paths[key])
        match value:
            case PickledGlobal(path):
                return _import_object(key, path)
            case PickledObject():
                missing_keys.append(key)
            case dict():
                return {
                    name: resolve_value(name, item)
                    for name, item in value.items()
                    if name not in TRAINING_ONLY_ARGUMENTS
                }
            case list() | tuple():
                return type(value)(resolve_value(key, item) for item in value)
        return value

    objects = {key: resolve_value(key, read_pickle(data)) for key, data in pickles.items()}
    if unknown_keys := code.import_paths.keys() - replaced_keys:
        raise VisitorError(
            f"--custom-object names {min(unknown_keys)!r}, which is neither policy_class nor a key of the "
            "checkpoint's policy_kwargs."
        )
    if missing_keys:
        raise VisitorError(
            _format_missing_replacements([*dict.fromkeys(missing_keys)], code, is_incompatible)
        )
    return objects


def _format_missing_replacements(keys: list[str], code: CustomCode, is_incompatible: bool) -> str:
    source = f"Python {code.python_version}" if code.python_version else "an unknown Python version"
    cause = (
        f"was saved as bytecode of {source}, which Python {sysconfig.get_python_version()} cannot run"
        if is_incompatible
        else "needs a replacement too"
    )
    options = " ".join(f"--custom-object {key}=MODULE:NAME" for key in keys)
    return (
        f"the policy's {' and '.join(keys)} {cause}. Put the definition in an importable module, and run "
        f"`rlvisitor record` on the checkpoint or the agent with --trust {options} (in Python, "
        "`custom_objects`). Recorded episodes open without it."
    )


def _import_object(key: str, import_path: str) -> Any:
    try:
        return resolve_name(import_path)
    except Exception as error:
        raise VisitorError(
            f"{key}={import_path} cannot be imported ({format_error(error)}). "
            "Add its directory to PYTHONPATH."
        ) from error
