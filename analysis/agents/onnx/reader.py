"""The `PolicyReader` of an ONNX file."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, override

import numpy as np
from torch import Tensor

from rlvisitor.analysis.agents.action_scaling import remove_equivalent_scalings
from rlvisitor.analysis.agents.graph import STATE_INPUT, GraphModule
from rlvisitor.analysis.agents.modules.agent import GRAPH_FILE
from rlvisitor.analysis.agents.network import WEIGHTS_FILE, serialise_weights
from rlvisitor.analysis.agents.onnx import conventions
from rlvisitor.analysis.agents.onnx.inputs import find_image_shape
from rlvisitor.analysis.agents.onnx.model_file import read_model_file
from rlvisitor.analysis.agents.onnx.network import OnnxNetwork
from rlvisitor.analysis.agents.onnx.reference_check import verify_graph
from rlvisitor.analysis.agents.policy_reader import Network, PolicyReader, Spaces
from rlvisitor.analysis.agents.run_settings import read_run_settings
from rlvisitor.analysis.agents.tracing import trace_graph
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.network_options import ACTION_SCALING_DESCRIPTIONS, NetworkOptions
from rlvisitor.analysis.core.specs import EXPORT_ALGORITHM, NO_NORMALISER_NOTE


class OnnxReader(PolicyReader):
    algorithm = EXPORT_ALGORITHM

    def __init__(self, file: Path) -> None:
        self._file, self._model, self._settings = file, read_model_file(file), read_run_settings(file)
        self.env_id = self._settings.find_env_id()
        self.image_shape = find_image_shape(self._model.graph)

    @override
    def list_candidates(self, spaces: Spaces, options: NetworkOptions) -> list[NetworkOptions]:
        if options.action_scaling and spaces.action.kind != "continuous":
            raise VisitorError(f"`action_scaling` needs continuous actions, got {spaces.action.kind} ones.")
        open_values = _list_open_values(OnnxNetwork(self._model, spaces, options.outputs), options)
        # A setting with one candidate stays unset, so that `build_network` can name its source.
        open_values = {name: values for name, values in open_values.items() if len(values) > 1}
        return [
            options.model_copy(update=dict(zip(open_values, values, strict=True)))
            for values in product(*open_values.values())
        ]

    @override
    def build_network(self, spaces: Spaces, options: NetworkOptions) -> Network:
        network = OnnxNetwork(self._model, spaces, options.outputs)
        defaults = {name: values[0] for name, values in _list_open_values(network, options).items()}
        settings = options.model_copy(update=defaults)
        pixel_max, scaling = settings.pixel_max or 255, settings.action_scaling or "clip"
        parameter_names: dict[int, str] = {}

        def compute_outputs(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            values, _ = network.evaluate(tensors, pixel_max, parameter_names)
            return network.compute_outputs(values, scaling)

        examples = network.complete_inputs(spaces.make_examples())
        try:
            graph, weights = trace_graph(compute_outputs, examples, parameter_names, with_activations=True)
        except RecursionError as error:
            raise VisitorError("the graph's longest chain of operations is too deep to be stored.") from error
        arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        if network.state_size:
            arrays[STATE_INPUT] = np.zeros((1, network.state_size), np.float32)
        has_normaliser = conventions.has_input_normaliser(network)
        notices = [*network.output_plan.notices, *_describe_assumed_inputs(network)]
        return Network(
            {GRAPH_FILE: graph.model_dump_json().encode(), WEIGHTS_FILE: serialise_weights(arrays)},
            tuple(self._describe_network(network, options, settings, has_normaliser)),
            tuple(notices),
            missing_normaliser=""
            if has_normaliser
            else conventions.describe_lost_normaliser(self._file, self._settings),
            is_recurrent=bool(network.state_size),
            verify=partial(verify_graph, network, GraphModule(graph, weights), pixel_max, scaling),
        )

    def _describe_network(
        self, network: OnnxNetwork, options: NetworkOptions, settings: NetworkOptions, has_normaliser: bool
    ) -> Iterator[str]:
        """Yield pipeline lines. `settings` are `options` with the defaults."""
        inputs = " and ".join(feed.input.title for feed in network.input_plan.observations)
        yield f"ONNX model of opset {self._model.opset}, with the input {inputs}"
        if settings.pixel_max:
            yield f"Pixels from 0 to {settings.pixel_max}"
        else:
            yield "The ONNX graph scales its own input" if has_normaliser else NO_NORMALISER_NOTE
        yield from network.output_plan.notes
        if options.outputs:
            yield f"Outputs named by the option: {', '.join(name or 'skip' for name in options.outputs)}"
        if settings.action_scaling:
            source = (
                "" if options.action_scaling else f", from {conventions.list_action_scalings(network)[1]}"
            )
            yield f"Outputs {ACTION_SCALING_DESCRIPTIONS[settings.action_scaling]}{source}"
        if network.state_names:
            pairs = zip(network.state_names, network.input_plan.states, strict=True)
            text = ", ".join(f"{name!r} to {feed.input.name!r}" for name, feed in pairs)
            yield f"Recurrent state, which starts at zero, is carried from {text}"


def _list_open_values(network: OnnxNetwork, options: NetworkOptions) -> dict[str, tuple[Any, ...]]:
    """Return the plausible values of each option that applies and is not set, the most common first."""
    open_values: dict[str, tuple[Any, ...]] = {}
    if (spec := network.spaces.action).kind == "continuous" and not options.action_scaling:
        scalings, _ = conventions.list_action_scalings(network)
        open_values["action_scaling"] = remove_equivalent_scalings(scalings, spec)
    if any(part.kind == "image" for part in network.spaces.observation) and not options.pixel_max:
        open_values["pixel_max"] = conventions.list_pixel_maxima(network)
    return open_values


def _describe_assumed_inputs(network: OnnxNetwork) -> Iterator[str]:
    feeds = network.input_plan.observations
    if len(feeds) + len(feeds[0].parts) > 2 and any(feed.parts[0].key != feed.input.name for feed in feeds):
        keys = ", ".join(
            part.key or "the observation" for part in dict.fromkeys(p for feed in feeds for p in feed.parts)
        )
        names = ", ".join(repr(feed.input.name) for feed in feeds)
        yield f"Inputs assumed from position: {names} from {keys}"
    for feed in network.input_plan.masks:
        yield f"The input {feed.input.name!r} is all ones, so every action is allowed"
