"""The assignment of observation parts, action masks and recurrent state to a model's inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from rlvisitor.analysis.agents.graph import STATE_INPUT
from rlvisitor.analysis.agents.onnx.model import GraphInput, ModelGraph
from rlvisitor.analysis.agents.onnx.values import Shape, Value, validate_size
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ObservationPart

STATE_NAME = re.compile(r"(?i)state|hidden|memor|recurrent|rnn|lstm|gru|^[hc][x0]?(_?in)?(\.\d+)?$")
MASK_NAME = re.compile(r"(?i)action_?masks?")
MAX_IMAGE_CHANNELS = 64

Layout = Literal["plain", "channels-last", "one-hot"]


@dataclass(frozen=True)
class Feed:
    """One input of the model, and the elements that it receives."""

    input: GraphInput
    shape: Shape
    """The input's shape for one observation."""
    parts: tuple[ObservationPart, ...] = ()
    """The observation parts, which are flattened and concatenated if there are several."""
    layout: Layout = "plain"
    offset: int | None = None
    """If set, the input receives only the elements from this index on."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class InputPlan:
    observations: list[Feed]
    masks: list[Feed] = field(default_factory=list)
    states: list[Feed] = field(default_factory=list)
    """The recurrent inputs, which are consecutive slices of `STATE_INPUT`."""
    fixed_batch_size: int = 1

    @property
    def feeds(self) -> list[Feed]:
        return [*self.observations, *self.masks, *self.states]

    def build_values(self, tensors: Mapping[str, Tensor], pixel_max: int) -> dict[str, Value]:
        """Return the model's inputs by name, from stored observations and `STATE_INPUT`."""
        values = {feed.input.name: Value(torch.ones(1, feed.size), feed.shape) for feed in self.masks}
        for feed in (*self.observations, *self.states):
            pieces = [_convert_part(tensors[part.key], part, feed, pixel_max) for part in feed.parts]
            pieces = pieces or [tensors[STATE_INPUT]]
            tensor = pieces[0]
            if len(pieces) > 1 or feed.offset is not None:
                tensor = torch.cat([piece.reshape(len(piece), -1) for piece in pieces], 1)
                tensor = tensor[:, (offset := feed.offset or 0) : offset + feed.size]
            values[feed.input.name] = Value(tensor, feed.shape)
        return values


def _convert_part(values: Tensor, part: ObservationPart, feed: Feed, pixel_max: int) -> Tensor:
    if feed.layout == "one-hot" and part.kind == "discrete":
        columns = values.long().reshape(-1, len(part.categories))
        encodings = [
            functional.one_hot(columns[:, index], count) for index, count in enumerate(part.categories)
        ]
        return torch.cat(encodings, 1).float()
    # Pixels stay floats even for an integer input, so that they have gradients.
    values = values.long() if feed.input.dtype.kind in "iu" and part.kind != "image" else values.float()
    if part.kind == "image" and pixel_max == 1:
        values = values / 255
    if feed.layout == "channels-last":
        return values.permute(0, 2, 3, 1)
    return values if values.dim() > 1 else values.unsqueeze(1)


def find_image_shape(graph: ModelGraph) -> tuple[int, int, int] | None:
    """Return (channels, height, width) if the first input is a square image in either layout."""
    match graph.inputs[0].shape if graph.inputs else None:
        case (*_, int(channels), int(height), int(width)) if channels < height == width:
            return (channels, height, width) if channels <= MAX_IMAGE_CHANNELS else None
        case (*_, int(height), int(width), int(channels)) if channels < height == width:
            return (channels, height, width) if channels <= MAX_IMAGE_CHANNELS else None
    return None


def plan_inputs(graph: ModelGraph, parts: Sequence[ObservationPart]) -> InputPlan:
    """Match the inputs of `graph` to `parts`: by name, else by position, else as one flat vector.

    Raises:
        VisitorError: If they do not fit.
    """
    keys = {part.key for part in parts}
    is_recurrent = any(node.operator in ("LSTM", "GRU") for node in graph.iter_nodes())
    observations, masks, states = [], [], []
    for index, item in enumerate(graph.inputs):
        is_extra = index > 0 and item.name not in keys
        if is_extra and MASK_NAME.fullmatch(item.name):
            masks.append(item)
        elif is_extra and (STATE_NAME.search(item.name) or (is_recurrent and len(item.shape or ()) == 3)):
            states.append(item)
        else:
            observations.append(item)
    first_shape = (observations[0].shape if observations else None) or ()
    batch_sizes = dict.fromkeys([1, (first_shape[0] or 1) if len(first_shape) > 1 else 1])
    for batch_size in batch_sizes:
        if feeds := _match_observations(observations, parts, batch_size):
            state_feeds: list[Feed] = []
            for item in states:
                offset = sum(feed.size for feed in state_feeds)
                state_feeds.append(Feed(item, _get_shape(item, batch_size), offset=offset))
            mask_feeds = [Feed(item, _get_shape(item, batch_size)) for item in masks]
            return InputPlan(feeds, mask_feeds, state_feeds, batch_size)
    raise VisitorError(_describe_mismatch(observations, parts))


def _get_shape(item: GraphInput, batch_size: int) -> Shape:
    """Return the shape of `item` with dynamic dimensions and a leading `batch_size` set to 1."""
    shape = tuple(size or 1 for size in item.shape or ())
    try:
        validate_size([*shape, 16])
    except ValueError as error:
        raise VisitorError(f"the input {item.title} is too large.") from error
    return (1, *shape[1:]) if shape[:1] == (batch_size,) else shape


def _match_observations(
    inputs: list[GraphInput], parts: Sequence[ObservationPart], batch_size: int
) -> list[Feed]:
    if len(inputs) == len(parts):
        parts_by_key = {part.key: part for part in parts}
        is_named = {item.name for item in inputs} == parts_by_key.keys()
        ordered_parts = [parts_by_key[item.name] for item in inputs] if is_named else parts
        feeds = [
            _match_part(item, part, batch_size) for item, part in zip(inputs, ordered_parts, strict=True)
        ]
        return [*filter(None, feeds)] if all(feeds) else []
    shapes = [_get_shape(item, batch_size) for item in inputs]
    sizes = [*map(math.prod, shapes)]
    if any(part.kind == "image" for part in parts) or sum(sizes) != sum(
        math.prod(part.shape) for part in parts
    ):
        return []
    return [
        Feed(item, shapes[index], tuple(parts), offset=sum(sizes[:index]))
        for index, item in enumerate(inputs)
    ]


def _match_part(item: GraphInput, part: ObservationPart, batch_size: int) -> Feed | None:
    if item.shape is None:
        return Feed(item, (1, *part.shape), (part,))
    layouts: dict[Layout, Shape] = {"plain": part.shape}
    if part.kind == "image":
        layouts["channels-last"] = (*part.shape[1:], part.shape[0])
    elif part.kind == "discrete":
        layouts["one-hot"] = (sum(part.categories),)
    for layout, expected in layouts.items():
        shape = [*_get_shape(item, batch_size)]
        for axis in range(-min(len(shape), len(expected)), 0):
            shape[axis] = expected[axis] if item.shape[axis] is None else shape[axis]
        actual_sizes, expected_sizes = ([size for size in sizes if size != 1] for sizes in (shape, expected))
        # Stacked vectors may have an axis for the frames, and any observation may be flattened.
        accepted_sizes = [
            expected_sizes,
            [math.prod(expected)],
            [part.stack, math.prod(expected) // part.stack],
        ]
        if actual_sizes in accepted_sizes:
            return Feed(item, tuple(shape), (part,), layout)
    return None


def _describe_mismatch(inputs: list[GraphInput], parts: Sequence[ObservationPart]) -> str:
    taken = " and ".join(item.title for item in inputs) or "no observation"
    given = " and ".join(f"{part.key} {part.shape}".strip() for part in parts)
    input_size = sum(math.prod(_get_shape(item, 1)) for item in inputs)
    frame_count, remainder = divmod(input_size, sum(math.prod(part.unstacked_shape) for part in parts))
    hint = "Check --env and --wrapper."
    if frame_count and not remainder and frame_count != parts[0].stack:
        hint = f"If it was trained on stacked frames, pass --frame-stack {frame_count}."
    return f"the model takes {taken}, but the observation has the shape {given}. {hint}"
