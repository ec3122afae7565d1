"""The mapping from imported observation parts to a network's inputs."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlvisitor.analysis.core.arrays import DEFAULT_OBSERVATION_KEY, Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ObservationPart

# Isaac Lab's name for the group of observations that the actor receives.
POLICY_GROUP = "policy"
INPUTS_HINT = "Select and order the observation parts with --inputs."


@dataclass(frozen=True)
class NetworkInput:
    """One input of a network, which is the concatenation of the imported parts `sources`."""

    part: ObservationPart
    sources: tuple[ObservationPart, ...]

    def assemble_rows(self, read_part: Callable[[ObservationPart], Array]) -> Array:
        """Return a batch of this input. `read_part` returns the same steps of any of `sources`."""
        blocks = [read_part(source) for source in self.sources]
        rows = blocks[0] if len(blocks) == 1 else np.hstack([item.reshape(len(item), -1) for item in blocks])
        dtype = {"vector": np.float32, "discrete": np.int64}.get(self.part.kind)
        dtype = dtype or (np.uint8 if rows.dtype == np.uint8 else np.float32)
        return rows.reshape(len(rows), *self.part.shape).astype(dtype, copy=False)


def format_parts(parts: Sequence[ObservationPart]) -> str:
    return ", ".join(f"{part.key} {part.shape}".strip() for part in parts)


def select_flat_input(data_parts: Sequence[ObservationPart], names: Sequence[str]) -> NetworkInput:
    """Return the input of a network that takes one array.

    Args:
        names: Parts or groups of parts, in order. The default is the group `POLICY_GROUP`, or else all
            vectors in their stored order, or else the image.

    Raises:
        VisitorError: If a name matches no part, or an image would be concatenated.
    """
    sources = _find_named_parts(data_parts, names) or (
        _find_group(data_parts, POLICY_GROUP)
        or [part for part in data_parts if part.kind != "image"]
        or [*data_parts]
    )
    if len(sources) == 1:
        return NetworkInput(sources[0].model_copy(update={"key": DEFAULT_OBSERVATION_KEY}), (*sources,))
    if any(part.kind == "image" for part in sources):
        raise VisitorError(
            f"the network takes one array, and images cannot be concatenated: {format_parts(sources)}. "
            f"{INPUTS_HINT}"
        )
    feature_names = tuple(
        f"{part.key} {name}" if part.names else name for part in sources for name in part.feature_names
    )
    size = sum(math.prod(part.shape) for part in sources)
    names = feature_names if len({*feature_names}) == size else ()
    return NetworkInput(ObservationPart(kind="vector", shape=(size,), names=tuple(names)), (*sources,))


def fit_inputs(
    data_parts: Sequence[ObservationPart], names: Sequence[str], network_parts: Sequence[ObservationPart]
) -> tuple[NetworkInput, ...]:
    """Return the inputs of a network that declares `network_parts`.

    A `Dict` observation takes the imported parts with its keys, or one of `names` for each key.

    Raises:
        VisitorError: If a part is missing, or its shape does not fit.
    """
    if [part.key for part in network_parts] == [DEFAULT_OBSERVATION_KEY]:
        images = [part for part in data_parts if part.kind == "image"]
        is_image = network_parts[0].kind == "image" and images and not names
        selections = [select_flat_input(images if is_image else data_parts, names)]
    else:
        if names and len(names) != len(network_parts):
            raise VisitorError(
                f"`inputs` must have one name for each of the network's inputs, "
                f"{format_parts(network_parts)}, got {len(names)}."
            )
        keys = names or [part.key for part in network_parts]
        selections = [select_flat_input(data_parts, [key]) for key in keys]
    return tuple(map(_fit_input, selections, network_parts, strict=True))


def _fit_input(selection: NetworkInput, network_part: ObservationPart) -> NetworkInput:
    data_part, is_image = selection.part, network_part.kind == "image"
    fits = (
        data_part.shape == network_part.shape
        if is_image
        else data_part.kind != "image" and math.prod(data_part.shape) == math.prod(network_part.shape)
    )
    if not fits:
        raise VisitorError(
            f"the network's input has the shape {format_parts([network_part])}, but the data gives "
            f"{format_parts(selection.sources)}. {INPUTS_HINT}"
        )
    is_same_layout = (data_part.kind, data_part.shape) == (network_part.kind, network_part.shape)
    # The data holds whole inputs, so nothing stacks them again.
    part = (
        data_part.model_copy(update={"key": network_part.key})
        if is_same_layout
        else network_part.model_copy(update={"stack": 1} | ({"names": ()} if network_part.stack > 1 else {}))
    )
    return NetworkInput(part, selection.sources)


def _find_named_parts(data_parts: Sequence[ObservationPart], names: Sequence[str]) -> list[ObservationPart]:
    parts = []
    for name in names:
        if not (matches := _find_group(data_parts, name)):
            raise VisitorError(
                f"the data has no observation part {name!r}. Its parts: {format_parts(data_parts)}. "
                f"{INPUTS_HINT} `import --state` selects the columns of a table."
            )
        parts += matches
    return parts


def _find_group(data_parts: Sequence[ObservationPart], name: str) -> list[ObservationPart]:
    """Return the part `name`, or the parts under it. "obs/policy", "obs.policy" and "policy" are equal."""
    path = _split_key(name)
    exact_matches = [part for part in data_parts if _split_key(part.key) == path]
    return exact_matches or [part for part in data_parts if _split_key(part.key)[: len(path)] == path]


def _split_key(key: str) -> list[str]:
    path = [*filter(None, re.split(r"[./]", key))]
    return path[1:] if path[:1] in (["obs"], ["observation"], ["observations"]) else path
