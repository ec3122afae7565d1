"""Snapshots of the caller's Python objects, for this process and its workers. A workspace never has one."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Iterable
from typing import Any

import cloudpickle

MAX_SNAPSHOT_BYTES = 256 * 2**20


class _LimitedBuffer(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_SNAPSHOT_BYTES:
            raise pickle.PicklingError(f"it is larger than {MAX_SNAPSHOT_BYTES // 2**20} MB")
        return super().write(data)


class _SnapshotPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler whose by-value classes load as new classes.

    cloudpickle tracks them, so a load in this process would replace the methods of the caller's own class.
    """

    def reducer_override(self, value: object) -> Any:
        reduction = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduction, tuple) and len(reduction) > 2:
            constructor, (*arguments, _tracking_id, extra), *state = reduction
            return constructor, (*arguments, None, extra), *state
        return reduction


def create_snapshot(value: object, module_names: Iterable[str] = ()) -> bytes:
    """Pickle `value`, with the code and the used globals of `__main__` and of `module_names`.

    Raises:
        Exception: Any error of pickling `value`, or of loading the result.
    """
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in {*module_names} - registered_names if name in sys.modules]
    buffer = _LimitedBuffer()
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _SnapshotPickler(buffer).dump(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    pickle.loads(data := buffer.getvalue())
    return data


def is_importable_module(name: str) -> bool:
    """Return whether a new process with this one's `sys.path` would find the module `name`."""
    package = name.partition(".")[0]
    return package not in ("", "__main__", "__mp_main__") and any(
        finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec")
    )


def is_user_module(name: str) -> bool:
    """Return whether the imported module `name` is neither installed nor part of Python or rlvisitor."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_library = name.partition(".")[0] in (*sys.stdlib_module_names, "rlvisitor")
    return not (is_library or "site-packages" in file or file.startswith(sysconfig.get_path("purelib")))
