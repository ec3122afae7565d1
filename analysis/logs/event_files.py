"""A reader of TensorBoard event files, as PyTorch, tensorboardX and TensorFlow 1 and 2 write them."""

import ast
import re
import struct
import warnings
from array import array
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import JsonValue

from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.formatting import format_count
from rlvisitor.analysis.core.scalar_series import ScalarSeries
from rlvisitor.analysis.logs.content import MAX_SCALAR_NAMES, LogContent
from rlvisitor.analysis.logs.event_schema import get_message_class
from rlvisitor.analysis.logs.merging import Segment
from rlvisitor.analysis.logs.tfrecord import HEADER_BYTES, PREFIX_BYTES, RecordReader

HPARAMS_TAG = b"_hparams_/session_start_info"
# CleanRL's Markdown table. PyTorch appends "/text_summary" to the tag.
TABLE_TAGS = (b"hyperparameters/text_summary", b"hyperparameters")
MAX_LITERAL_LENGTH = 1000
# By TensorFlow's DataType, the struct format of `tensor_content` and the field that is used without it.
_TENSOR_TYPES = {
    1: ("<f", "float_val"),
    2: ("<d", "double_val"),
    3: ("<i", "int_val"),
    4: ("<B", "int_val"),
    9: ("<q", "int64_val"),
    10: ("<?", "bool_val"),
    19: ("<e", "half_val"),
}
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# An event's wall time, its step, the length of its summary, and the length of that summary's first value.
_FIRST_VALUE_PATTERN = re.compile(rb"(?s)\x09.{8}(?:\x10%b)?\x2a%b\x0a(%b)" % (_VARINT, _VARINT, _VARINT))


def read_event_file(path: Path, tags: Iterable[str] | None = None) -> LogContent:
    """Return every scalar point and the hyperparameters of an event file.

    An incomplete last record is ignored, since the file may still be being written.

    Args:
        tags: If given, only records that mention one of these tags are parsed, which is faster.

    Raises:
        VisitorError: If the file has over `MAX_SCALAR_NAMES` scalars.
    """
    parse_event = get_message_class("Event").FromString
    tag_pattern = None if tags is None else re.compile(b"|".join(re.escape(tag.encode()) for tag in tags))
    points: dict[bytes, tuple[array[int], array[float]]] = defaultdict(lambda: (array("q"), array("d")))
    plugin_names: dict[bytes, bytes] = {}
    hyperparameters: dict[str, JsonValue] = {}
    with path.open("rb") as file:
        reader = RecordReader(file, _is_single_large_value)
        last_record = b""
        for record in reader if tag_pattern is None else filter(tag_pattern.search, reader):
            try:
                event = parse_event(record)
            except DecodeError:
                reader.corrupt_count += 1
                continue
            last_record = record
            # A slice is faster than protobuf's iterator.
            for value in event.summary.value[:]:
                tag = value.tag
                if not (number := value.simple_value) and not value.HasField("simple_value"):
                    # TensorFlow 1 writes the metadata only with a tag's first value.
                    if (plugin_name := plugin_names.get(tag)) is None:
                        plugin_name = plugin_names[tag] = value.metadata.plugin_data.plugin_name
                    if plugin_name not in (b"scalars", b""):
                        hyperparameters |= _parse_hyperparameters(value)
                        continue
                    if (number := _parse_scalar_tensor(value.tensor)) is None:
                        continue
                steps, values = points[tag]
                steps.append(event.step)
                values.append(number)
            if len(points) > MAX_SCALAR_NAMES:
                raise VisitorError(f"it has over {MAX_SCALAR_NAMES:,} scalars.")
    start_time, end_time = read_start_time(path) or 0.0, parse_event(last_record).wall_time
    return LogContent(
        series={
            tag.decode(errors="replace"): ScalarSeries(np.asarray(steps), np.asarray(values))
            for tag, (steps, values) in points.items()
        },
        problems=(f"{path}: skipped {format_count(reader.corrupt_count, 'corrupt record')}.",)
        if reader.corrupt_count
        else (),
        segment=Segment(directory_name=path.parent.name, start_time=start_time, end_time=end_time),
        hyperparameters=hyperparameters,
    )


def read_event_hyperparameters(paths: Iterable[Path]) -> dict[str, JsonValue]:
    """Return the hyperparameters in the event files `paths`. Those of a later file take precedence."""
    hyperparameters: dict[str, JsonValue] = {}
    for path in paths:
        with suppress(OSError, VisitorError):
            hyperparameters |= read_event_file(
                path, map(bytes.decode, (HPARAMS_TAG, *TABLE_TAGS))
            ).hyperparameters
    return hyperparameters


def read_start_time(path: Path) -> float | None:
    """Return the wall time of an event file's first record, or else the time in its name, or None."""
    with suppress(OSError, struct.error), path.open("rb") as file:
        key, wall_time = struct.unpack_from("<Bd", file.read(HEADER_BYTES + 9), HEADER_BYTES)
        if key == 9 and isfinite(wall_time):
            return float(wall_time)
    return float(match[1]) if (match := re.search(r"tfevents\.(\d{1,12})", path.name)) else None


def starts_with_tag(path: Path, tag: str) -> bool:
    """Return whether one of an event file's first records has a value with the tag `tag`."""
    encoded_tag = tag.encode(errors="replace")
    with suppress(OSError, ValueError), path.open("rb") as file:
        # A tag is a value's first field, after its key and its length.
        return bytes([0x0A, len(encoded_tag)]) + encoded_tag in file.read(PREFIX_BYTES)
    return False


def _is_single_large_value(prefix: bytes, record_length: int) -> bool:
    """Return whether a large record is one image, video or the like. TensorFlow 1 merges scalars into it."""
    match = _FIRST_VALUE_PATTERN.match(prefix)
    if match is None or any(tag in prefix for tag in (HPARAMS_TAG, *TABLE_TAGS)):
        return False
    value_length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(match[1]))
    return match.end() + value_length == record_length


def _parse_scalar_tensor(tensor: Any) -> float | None:
    """Return the number in a tensor with one element, or None for any other tensor."""
    if (tensor_type := _TENSOR_TYPES.get(tensor.dtype)) is None:
        return None
    content_format, field_name = tensor_type
    if content := tensor.tensor_content:
        is_scalar = len(content) == struct.calcsize(content_format)
        return float(struct.unpack(content_format, content)[0]) if is_scalar else None
    if len(elements := getattr(tensor, field_name)) != 1:
        return None
    if field_name == "half_val":
        return float(np.uint16(elements[0] & 0xFFFF).view(np.float16))
    return float(elements[0])


def _parse_hyperparameters(value: Any) -> dict[str, JsonValue]:
    if value.tag in TABLE_TAGS:
        text = b"".join(value.tensor.string_val).decode(errors="replace")
        rows = re.findall(r"(?m)^\|([^|\n]+)\|(.*)\|\s*$", text)
        return {name.strip(): _parse_literal(cell.strip()) for name, cell in rows[2:]}
    if value.tag == HPARAMS_TAG:
        with suppress(DecodeError):
            plugin_data = get_message_class("HParamsPluginData").FromString(
                value.metadata.plugin_data.content
            )
            return {
                entry.key.decode(errors="replace"): _convert_hparam(field_value)
                for entry in plugin_data.session_start_info.hparams
                for _, field_value in entry.value.ListFields()
            }
    return {}


def _convert_hparam(value: float | bytes | bool) -> JsonValue:
    """Return a value of the hparams plugin, which stores integers as floats."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float) and not isfinite(value):
        return str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _parse_literal(text: str) -> JsonValue:
    """Return the number, boolean or None that `text` spells, or else `text`."""
    if len(text) <= MAX_LITERAL_LENGTH:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = ast.literal_eval(text)
            if value is None or isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
                return value
    return text
