"""Discovery of a torch network's layers and their outputs through forward hooks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlvisitor.analysis.agents.graph import POST_LAYER_ROLE, OperationModule

LAYER_KINDS = {
    nn.modules.conv._ConvNd: "Convolution",
    nn.Linear: "Dense",
    nn.RNNBase: "Recurrent",
    nn.Embedding: "Embedding",
}
# The submodules of `torch.nn.modules` whose classes have `POST_LAYER_ROLE`.
POST_LAYER_MODULES = ("activation", "batchnorm", "normalization")
CRITIC_NAME_PARTS = ("critic", "value", "vf_")


def get_layer_role(layer: nn.Module) -> str | None:
    """Return a value of `LAYER_KINDS`, `POST_LAYER_ROLE`, or None for any other module."""
    if isinstance(layer, OperationModule):
        return layer.role
    is_post_layer = type(layer).__module__.rpartition(".")[2] in POST_LAYER_MODULES
    roles = (role for layer_class, role in LAYER_KINDS.items() if isinstance(layer, layer_class))
    return next(roles, POST_LAYER_ROLE if is_post_layer else None)


def is_critic_layer(name: str) -> bool:
    return any(name_part in name for name_part in CRITIC_NAME_PARTS)


def iter_leaf_modules(network: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((name, module) for name, module in network.named_modules() if not any(module.children()))


def capture_layer_outputs(network: nn.Module, run_forward: Callable[[], object]) -> dict[str, Tensor]:
    """Return each weighted layer's output after its activation function, by name, in execution order.

    Args:
        network: The module whose leaf modules get forward hooks.
        run_forward: Runs one forward pass of `network`.
    """
    outputs: dict[str, Tensor] = {}
    current_layer: str | None = None

    def capture_output(name: str, layer: nn.Module, _inputs: object, output: Any) -> None:
        nonlocal current_layer
        if get_layer_role(layer) in LAYER_KINDS.values() and name not in outputs:
            # A recurrent layer returns (outputs over time, hidden state).
            is_recurrent = isinstance(layer, nn.RNNBase)
            outputs[name] = output[0].select(int(layer.batch_first), -1) if is_recurrent else output  # type: ignore[arg-type]
            current_layer = name
        elif current_layer is not None and get_layer_role(layer) == POST_LAYER_ROLE:
            outputs[current_layer] = output
        else:
            current_layer = None

    with ExitStack() as hooks, torch.inference_mode():
        for name, layer in iter_leaf_modules(network):
            hooks.enter_context(layer.register_forward_hook(partial(capture_output, name)))
        run_forward()
    return outputs


def format_layer_titles(network: nn.Module, outputs: Mapping[str, Tensor]) -> dict[str, str]:
    """Return display titles by layer name, such as "Convolution 2 (64×9×9)" or "Critic's dense 1 (64)"."""
    kind_counts: Counter[str] = Counter()
    titles = {}
    for name, output in outputs.items():
        kind = get_layer_role(network.get_submodule(name)) or ""
        kind = f"Critic's {kind.lower()}" if is_critic_layer(name) else kind
        kind_counts[kind] += 1
        titles[name] = f"{kind} {kind_counts[kind]} ({'×'.join(map(str, output.shape[1:]))})"
    return titles
