"""What a model's graph and the names of its weights show about the preprocessing that it expects."""

import math
import re
from pathlib import Path

from rlvisitor.analysis.agents.onnx.network import OnnxNetwork
from rlvisitor.analysis.agents.onnx.values import Origin, Value
from rlvisitor.analysis.agents.run_directory import get_run_directory
from rlvisitor.analysis.agents.run_settings import RunSettings
from rlvisitor.analysis.core.network_options import ActionScaling

SB3_WEIGHT_NAME = re.compile(r"mlp_extractor|action_net|latent_pi|q_net\.q_net|actor\.mu\.\d")
RL_GAMES_WEIGHT_NAME = re.compile(r"a2c_network")
LAYER_OPERATORS = ("Gemm", "MatMul", "Conv", "LSTM", "GRU")
SCALING_OPERATORS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
NORMALISER_SETTINGS = (
    "normalize_input",
    "empirical_normalization",
    "actor_obs_normalization",
    "normalize_observations",
    "normalize",
)


def _has_weight_name(network: OnnxNetwork, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, network.model.graph.initialisers))


def _list_input_scalings(network: OnnxNetwork) -> list[Value]:
    """Return the results of the arithmetic that is applied to the observation before any layer."""
    names, results = {feed.input.name for feed in network.input_plan.observations}, []
    for node in network.actor_graph.nodes:
        if node.operator not in (*LAYER_OPERATORS, "Shape") and names.intersection(node.inputs):
            names.update(node.outputs)
            value = network.example_values[node.outputs[0]]
            if value.origin.operator in SCALING_OPERATORS:
                results.append(value)
    return results


def has_input_normaliser(network: OnnxNetwork) -> bool:
    return any(
        operand.is_constant for value in _list_input_scalings(network) for operand in value.origin.operands
    )


def list_pixel_maxima(network: OnnxNetwork) -> tuple[int, ...]:
    """Return the plausible values of a white pixel: only 255 if the model takes bytes or divides by 255."""
    factors = [
        float(operand.tensor)
        for value in _list_input_scalings(network)
        for operand in value.origin.operands
        if operand.is_constant and operand.size == 1
    ]
    divides = any(math.isclose(factor, scale, rel_tol=1e-2) for factor in factors for scale in (255, 1 / 255))
    image_feeds = [feed for feed in network.input_plan.observations if feed.parts[0].kind == "image"]
    return (255,) if divides or all(feed.input.dtype.kind in "iu" for feed in image_feeds) else (1, 255)


def _is_scaled_tanh(origin: Origin) -> bool:
    while origin.operator in ("Add", "Mul"):
        if len(variables := [operand for operand in origin.operands if not operand.is_constant]) != 1:
            return False
        origin = variables[0].origin
    return origin.operator == "Tanh"


def list_action_scalings(network: OnnxNetwork) -> tuple[tuple[ActionScaling, ...], str]:
    """Return the plausible scalings of a continuous action, the most common first, and their source."""
    origin = network.example_values[network.output_plan.tensor_names["action"][0]].origin
    is_squashed = origin.operator == "Tanh"
    if not is_squashed and _is_scaled_tanh(origin):
        return ("clip",), "the graph, which scales them itself"
    if _has_weight_name(network, SB3_WEIGHT_NAME):
        is_sac_mean = _has_weight_name(network, re.compile("latent_pi"))
        return ("rescale" if is_squashed else "tanh" if is_sac_mean else "clip",), "SB3's convention"
    if _has_weight_name(network, RL_GAMES_WEIGHT_NAME):
        return ("rescale",), "rl_games' convention"
    return ("rescale", "clip") if is_squashed else ("clip", "rescale"), "the usual convention"


def describe_lost_normaliser(file: Path, settings: RunSettings) -> str:
    """Return the evidence that the run of `file` normalised its observations, or ""."""
    if (setting := settings.find_setting(*NORMALISER_SETTINGS)) and setting.value is True:
        return f"{setting.source} sets {setting.key}, but the export has no observation statistics"
    directory = get_run_directory(file)
    for pattern in ("*normalize*.pkl", "*/vecnormalize.pkl"):
        if statistics_file := min(directory.glob(pattern, case_sensitive=False), default=None):
            name = statistics_file.relative_to(directory).as_posix()
            return f"The run has {name}, but the export has no observation statistics"
    return ""
