"""A file's tensors under flat dotted keys, with a record of those that a layout has used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlvisitor.analysis.agents.state_dicts.safetensors_file import read_safetensors
from rlvisitor.analysis.agents.torch_files import read_torch_file
from rlvisitor.analysis.core.arrays import Array
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import Activation
from rlvisitor.analysis.core.safe_pickle import PickledObject

SAFETENSORS_SUFFIX = ".safetensors"
MAX_LISTED_KEYS = 4
MAX_LAYERS = 100
# The attributes that `torch.compile` and `DataParallel` add.
WRAPPER_PREFIX = re.compile(r"(?<![^.])(?:(?:_orig_mod|module)\.)+")
# In evaluation, a noisy layer is a dense layer with its mean weights.
NOISY_MEAN_NAMES = {"weight_mu": "weight", "bias_mu": "bias", "mu_W": "weight", "mu_bias": "bias"}
UNUSED_NAME = re.compile(r"(weight|bias)_(sigma|epsilon)|sigma_(W|bias)|eps_[pq]|num_batches_tracked")
CUSTOM_CLASS_HINT = "To load it into your own class, pass --module MODULE:CLASS --trust."


@dataclass(frozen=True)
class Layer:
    """A dense layer, a convolution or a normalisation, as `weight` has two, four or one dimensions."""

    name: str
    weight: Array
    bias: Array | None
    moments: tuple[Array, Array] | None = None
    """The running mean and variance of a batch normalisation."""
    activation: Activation | None = None
    """The function that follows a hidden layer, if the config or the framework determines it."""

    @property
    def is_normalisation(self) -> bool:
        return self.weight.ndim == 1

    @property
    def is_convolution(self) -> bool:
        return self.weight.ndim == 4

    @property
    def input_size(self) -> int:
        return int(self.weight.shape[0 if self.is_normalisation else 1])

    @property
    def output_size(self) -> int:
        return len(self.weight)


def iter_entries(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested containers and pickled objects by dotted key, except those of optimisers."""
    if isinstance(value, PickledObject) and isinstance(value.state, dict):
        value = value.state
    if isinstance(value, dict) and "param_groups" in value:
        return
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_entries(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def _iter_state_dict_keys(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict) and any(str(name).endswith("weight") for name in value):
        yield from (f"{key}.{name}" if key else str(name) for name in value)
    elif isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_state_dict_keys(item, f"{key}.{name}" if key else str(name))


def format_keys(keys: list[str]) -> str:
    """Return the first of `keys` in quotes, and the number of the others."""
    hidden_count = len(keys) - MAX_LISTED_KEYS
    return ", ".join(map(repr, keys[:MAX_LISTED_KEYS])) + (f" and {hidden_count} more" * (hidden_count > 0))


class Weights:
    """The content of a saved object. A layout takes what it uses, and `unused_keys` is the rest.

    Attributes:
        arrays: The tensors and NumPy arrays, in the file's order.
        scalars: The numbers and strings.
        state_dict_keys: The keys of those `arrays` that are in a dict with a layer, and not beside it.
        is_pickled_module: Whether the object holds an `nn.Module` itself, and not only its state dict.
    """

    def __init__(self, saved_object: Any, file_suffix: str = "") -> None:
        self.file_suffix = file_suffix
        self.arrays: dict[str, Array] = {}
        self.scalars: dict[str, Any] = {}
        self.is_pickled_module = False
        for key, value in iter_entries(saved_object):
            self.is_pickled_module |= "_parameters" in key.split(".")
            if isinstance(value, np.ndarray):
                self.arrays[WRAPPER_PREFIX.sub("", key)] = value
            elif isinstance(value, str | int | float | None):
                self.scalars[key] = value
        self._unused_arrays: dict[str, Array] = {}
        for key, array in self.arrays.items():
            prefix, separator, name = key.rpartition(".")
            if not UNUSED_NAME.fullmatch(name):
                self._unused_arrays[prefix + separator + NOISY_MEAN_NAMES.get(name, name)] = array

        self.state_dict_keys = {WRAPPER_PREFIX.sub("", key) for key in _iter_state_dict_keys(saved_object)}

    @classmethod
    def from_file(cls, file: Path) -> Weights:
        read_file = read_safetensors if file.suffix == SAFETENSORS_SUFFIX else read_torch_file
        return cls(read_file(file), file.suffix)

    @property
    def unused_keys(self) -> list[str]:
        return [*self._unused_arrays]

    def find_prefix(self, pattern: str) -> str | None:
        """Return the text before the first unused key's part that matches `pattern` after a dot or at 0."""
        matches = (re.search(rf"(?<![^.])(?:{pattern})", key) for key in self._unused_arrays)
        return next((match.string[: match.start()] for match in matches if match), None)

    def take_array(self, key: str) -> Array | None:
        return self._unused_arrays.pop(key, None)

    def take_required_array(self, key: str) -> Array:
        if (array := self.take_array(key)) is None:
            raise VisitorError(f"the file lacks the key {key!r}.")
        return array

    def take_layers(self, *prefixes: str) -> list[Layer]:
        """Return the layers whose keys start with each of `prefixes` in turn, in the file's order."""
        layers = []
        for prefix in prefixes:
            for key in self.unused_keys:
                if key.startswith(prefix) and key.rpartition(".")[2] == "weight":
                    layers.append(self._take_layer(key.removesuffix("weight")))
        if len(layers) > MAX_LAYERS:
            raise VisitorError(f"the network has {len(layers):,} layers, over the limit of {MAX_LAYERS}.")
        return layers

    def discard_keys(self, pattern: str) -> None:
        """Mark as used the keys in which `pattern` matches after a dot or at the start."""
        for key in self.unused_keys:
            if re.search(rf"(?<![^.])(?:{pattern})", key):
                del self._unused_arrays[key]

    def _take_layer(self, prefix: str) -> Layer:
        weight, bias = self.take_required_array(f"{prefix}weight"), self.take_array(f"{prefix}bias")
        if weight.ndim not in (1, 2, 4) or not weight.size:
            raise VisitorError(
                f"'{prefix}weight' has the shape {weight.shape}, which is neither that of a dense layer nor "
                f"of a 2D convolution. {CUSTOM_CLASS_HINT}"
            )
        mean = self.take_array(f"{prefix}running_mean")
        moments = None if mean is None else (mean, self.take_required_array(f"{prefix}running_var"))
        for name, vector in (
            ("bias", bias),
            *zip(("running_mean", "running_var"), moments or (), strict=False),
        ):
            if vector is not None and vector.shape != weight.shape[:1]:
                raise VisitorError(
                    f"'{prefix}{name}' has the shape {vector.shape}, but '{prefix}weight' has {weight.shape}."
                )
        return Layer(prefix.removesuffix(".") or "linear", weight, bias, moments)
