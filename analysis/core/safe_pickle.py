"""Unpickling without code execution: every global is replaced by a stub that records its use."""

import io
import pickle
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.pickle_limits import check_pickle_limits

MAX_VALUES = 1_000_000
MAX_GLOBALS = 10_000
MAX_PATH_LENGTH = 1_000
# Text or bytes that are referenced again count as one value for each this many bytes.
SHARED_BYTES_PER_VALUE = 256
PERSISTENT_ID = "pickle.persistent_id"
"""The `path` of a `PickledObject` for data outside the pickle. Its arguments are the id's items."""
_BUFFER_TYPES = frozenset({str, bytes, bytearray})
_LEAF_TYPES = _BUFFER_TYPES | {int, float, bool, type(None)}


@dataclass(frozen=True)
class PickledGlobal:
    """A class or function that the pickle names."""

    path: str


@dataclass(frozen=True)
class PickledObject:
    """An object that the pickle would have built. `path` is empty if its class is itself pickled code."""

    path: str
    arguments: tuple[Any, ...]
    state: Any

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def read_pickle(data: bytes, max_values: int = MAX_VALUES) -> Any:
    """Unpickle `data` without importing or calling anything that it names.

    Built-in values and numeric arrays are returned unchanged, and deques and object arrays as lists.
    Everything else becomes a `PickledGlobal` or a `PickledObject`.

    Raises:
        VisitorError: If `data` is malformed, or has more than `max_values` values.
    """
    return read_next_pickle(io.BytesIO(data), max_values)


def read_next_pickle(file: io.BytesIO, max_values: int = MAX_VALUES) -> Any:
    """Read like `read_pickle` from the current position of `file`, and leave it at the pickle's end."""
    try:
        check_pickle_limits(file, max_values)
        return _Rebuilder(max_values).rebuild(_StubUnpickler(file).load())
    except VisitorError:
        raise
    except Exception as error:
        raise VisitorError(f"the file contains a pickle that cannot be read ({error})") from error


class _Stub:
    path: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    appended_items: list[Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> _Stub:
        stub = super().__new__(cls)
        stub.arguments, stub.items, stub.appended_items = arguments, {}, []
        return stub

    def __call__(self, *arguments: Any, **keywords: Any) -> _Stub:
        return _Stub(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.appended_items.append(value)

    def extend(self, values: Iterable[Any]) -> None:
        self.appended_items.extend(values)


class _StubUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._classes: dict[str, type[_Stub]] = {}

    def find_class(self, module: str, name: str) -> type[_Stub]:
        if len(module) + len(name) > MAX_PATH_LENGTH or len(self._classes) >= MAX_GLOBALS:
            raise ValueError(f"over {MAX_GLOBALS:,} globals, or one of over {MAX_PATH_LENGTH:,} characters")
        if (path := f"{module}.{name}") not in self._classes:
            self._classes[path] = type("Stub", (_Stub,), {"path": path})
        return self._classes[path]

    def persistent_load(self, persistent_id: Any) -> _Stub:
        items = persistent_id if isinstance(persistent_id, tuple) else (persistent_id,)
        return self.find_class(*PERSISTENT_ID.split("."))(*items)


class _Rebuilder:
    def __init__(self, max_values: int) -> None:
        self._remaining_values = self._max_values = max_values
        self._buffer_ids: set[int] = set()
        # Keyed by the id of the stub, which all arrays and scalars of one dtype share.
        self._dtypes: dict[int, np.dtype[Any]] = {}

    def rebuild(self, value: Any) -> Any:
        self._remaining_values -= 1
        value_type = type(value)
        if value_type in _BUFFER_TYPES and len(value) >= SHARED_BYTES_PER_VALUE:
            if id(value) in self._buffer_ids:
                self._remaining_values -= len(value) // SHARED_BYTES_PER_VALUE
            self._buffer_ids.add(id(value))
        if self._remaining_values < 0:
            raise VisitorError(f"the file contains a pickle of more than {self._max_values:,} values")
        if value_type in _LEAF_TYPES:
            return value
        if value_type is tuple or value_type is list:
            return value_type(map(self.rebuild, value))
        if isinstance(value, _Stub):
            return self._dtypes[id(value)] if id(value) in self._dtypes else self._rebuild_stub(value)
        if isinstance(value, type) and issubclass(value, _Stub):
            return PickledGlobal(value.path)
        if isinstance(value, dict):
            return {key: self.rebuild(item) for key, item in value.items()}
        return value

    def _rebuild_stub(self, stub: _Stub) -> Any:
        if not stub.path or stub.path.startswith(("cloudpickle.", "numpy.random.")):
            return PickledObject("", (), None)
        arguments, state = self.rebuild(stub.arguments), self.rebuild(stub.state)
        module, _, name = stub.path.rpartition(".")
        match module.partition(".")[0], name:
            case "collections", "OrderedDict" if all(isinstance(pairs, list) for pairs in arguments):
                return dict(*arguments) | self.rebuild(stub.items)
            case "_codecs", "encode" if arguments[1:] == ("latin1",):
                # Protocol 2, which torch uses, has no opcode for bytes.
                return arguments[0].encode("latin1")
            case "__builtin__", "bytes" if not arguments:
                return b""
            case "collections", "deque":
                return self.rebuild(stub.appended_items)
            case "numpy", "_reconstruct" if isinstance(state[4], list):
                return state[4]
            case "numpy", "dtype" if re.fullmatch(r"[biuf]\d\d?", arguments[0]):
                return self._dtypes.setdefault(id(stub), np.dtype(arguments[0]).newbyteorder(state[1]))
            case "numpy", "scalar" if isinstance(arguments[0], np.dtype):
                return np.frombuffer(arguments[1], arguments[0])[0].item()
            case "numpy", "_frombuffer" if isinstance(arguments[1], np.dtype):
                return _rebuild_array(*arguments)
            case "numpy", "_reconstruct" if isinstance(state[2], np.dtype):
                return np.frombuffer(state[4], state[2]).reshape(state[1], order="F" if state[3] else "C")
        return PickledObject(stub.path, arguments, state)


def _rebuild_array(data: bytes, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    """Rebuild an array. NumPy pickles one with permuted axes, such as a transposed image, in memory order."""
    flat = np.frombuffer(data, dtype)
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)
