"""A reader for the safetensors format: a header's length, the JSON header, and the tensors' bytes."""

import json
import re
from pathlib import Path

import numpy as np

from rlvisitor.analysis.agents.torch_files import BFLOAT16, MAX_WEIGHT_BYTES, widen_bfloat16
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError, format_error

DTYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": BFLOAT16, "I64": "<i8", "I32": "<i4", "I16": "<i2",
    "I8": "i1", "U8": "u1", "BOOL": "?",
}  # fmt: skip


def read_safetensors(file: Path) -> dict[str, Array]:
    """Return the arrays by name, in natural order, because the format does not keep the order of layers.

    Raises:
        VisitorError: If `file` is corrupt, or has over `MAX_WEIGHT_BYTES`.
    """
    if file.stat().st_size > MAX_WEIGHT_BYTES:
        raise VisitorError(f"the file is over {MAX_WEIGHT_BYTES >> 30} GB.")
    data = file.read_bytes()
    header_end = 8 + int.from_bytes(data[:8], "little")
    try:
        header, arrays = json.loads(data[8:header_end]), {}
        for name in sorted(header.keys() - {"__metadata__"}, key=_pad_numbers):
            entry = header[name]
            start, end = entry["data_offsets"]
            array = np.frombuffer(memoryview(data)[header_end:][start:end], DTYPES[entry["dtype"]])
            array = array.reshape(entry["shape"])
            arrays[name] = widen_bfloat16(array) if entry["dtype"] == "BF16" else array
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise VisitorError(f"the file is not valid safetensors ({format_error(error)}).") from error
    return arrays


def _pad_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(8), name)
