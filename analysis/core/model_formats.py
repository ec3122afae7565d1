"""Detection of other frameworks' model files, so that an error can name the format."""

import json
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from rlvisitor.analysis.core.errors import VisitorError

MAX_DATA_BYTES = 64 << 20
# The protobuf tag of ModelProto.ir_version, the first field that an exporter writes.
ONNX_FIRST_BYTE = b"\x08"
HEADER_BYTES = 64 << 10
# The first bytes of a small map or array. A pickle starts with 0x80, which is the empty map.
MSGPACK_CONTAINER_BYTES = range(0x81, 0xA0)
FORMATS_BY_NAME = {
    r"rllib_checkpoint\.json|(module|policy|algorithm)_state\.(pkl|pt|msgpack)": "an RLlib checkpoint",
    r".*\.keras": "a Keras model",
    r"saved_model\.pb|.*\.ckpt\.index|.*\.tflite": "a TensorFlow model",
    r".*\.(msgpack|flax)": "a Flax model in msgpack",
    r"_CHECKPOINT_METADATA|manifest\.ocdbt": "part of an Orbax (JAX) checkpoint",
    r".*\.d3": "a d3rlpy model",
    r".*\.pt2": "a program from torch.export",
}
UNSUPPORTED_MODEL_HINT = (
    "To record it, load it in Python and pass a function from observation to action to `Workspace.record`."
)


def reject_unsupported_model(file: Path | IO[bytes]) -> None:
    """Raise a `VisitorError` that names the format if `file` is a model that cannot be read."""
    if isinstance(file, Path) and _is_onnx(file):
        raise VisitorError("the file is an ONNX model. Pass it to `rlvisitor record`.")
    if isinstance(file, Path) and (description := _identify_by_name(file) or _identify_by_content(file)):
        raise VisitorError(
            f"{file.name} is {description}, which is not supported. {UNSUPPORTED_MODEL_HINT} "
            "Or export it to ONNX."
        )
    if _is_sbx(file):
        raise VisitorError(
            "the file is an SBX (Stable-Baselines Jax) checkpoint, whose JAX weights are not supported. "
            f"{UNSUPPORTED_MODEL_HINT}"
        )


def _is_onnx(path: Path) -> bool:
    if path.suffix.lower() != ".onnx" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == ONNX_FIRST_BYTE


def _identify_by_name(path: Path) -> str | None:
    return next(
        (description for pattern, description in FORMATS_BY_NAME.items() if re.fullmatch(pattern, path.name)),
        None,
    )


def _identify_by_content(path: Path) -> str | None:
    if path.suffix not in (".cleanrl_model", ".h5", ".zip") or not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if (
        path.suffix == ".cleanrl_model"
        and header[:1]
        and header[0] in MSGPACK_CONTAINER_BYTES
        and b"params" in header
    ):
        return "a Flax model in msgpack, from one of CleanRL's JAX scripts"
    if path.suffix == ".h5" and (b"keras_version" in header or path.name.endswith(".weights.h5")):
        return "a Keras model"
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "parameter_list" in archive.namelist():
            return "a TensorFlow checkpoint of Stable Baselines 2"
    return None


def _is_sbx(file: Path | IO[bytes]) -> bool:
    """Detect SBX, which writes Stable-Baselines3's zip without policy.pth, and pickles into `data`."""
    try:
        with zipfile.ZipFile(file) as archive:
            if "policy.pth" in archive.namelist() or archive.getinfo("data").file_size > MAX_DATA_BYTES:
                return False
            data = json.loads(archive.read("data"))
        return "policy" in data or data["policy_class"]["__module__"].partition(".")[0] == "sbx"
    except OSError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RecursionError:
        return False
    except KeyError, TypeError, AttributeError:
        return False
