"""Random operators, replaced by their modes or by the agent's noise, so that a seed determines an episode."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from rlvisitor.analysis.agents.onnx.operators.call import Call, Operator
from rlvisitor.analysis.agents.onnx.values import Origin, Shape, Value, get_compact_rank, validate_size


def _get_sample_shape(call: Call) -> Shape:
    shape = call[0].shape if call.inputs else tuple(call.get_attribute("shape"))
    validate_size(shape)
    return (1, *shape[1:]) if shape[:1] == (call.context.fixed_batch_size,) else shape


def _sample_normal(call: Call) -> Value:
    """Return the agent's noise if the sample has the size of the action, or else the mean."""
    shape, noise = _get_sample_shape(call), call.context.noise
    mean, scale = call.get_attribute("mean", 0.0), call.get_attribute("scale", 1.0)
    if noise is None or noise.shape[1] != math.prod(shape):
        return Value.from_array(np.full(shape, mean))
    if (mean, scale) == (0, 1):
        return Value(noise, shape)
    # With this origin, the sample is not taken for standard normal noise.
    return Value(noise * scale + mean, shape, Origin(call.node.outputs[0]))


def _sample_uniform(call: Call) -> Value:
    median = (call.get_attribute("low", 0.0) + call.get_attribute("high", 1.0)) / 2
    return Value.from_array(np.full(_get_sample_shape(call), median))


def _sample_multinomial(call: Call) -> Value:
    call.require_attributes(sample_size=1)
    logits = call[0].to_batch(get_compact_rank([call[0]]))
    return Value(torch.argmax(logits, -1, True), (*call[0].shape[:-1], 1))


def _sample_bernoulli(call: Call) -> Value:
    return Value(torch.round(call[0].tensor), call[0].shape)


def _log_sample(function: Callable[[Call], Value], call: Call) -> Value:
    call.context.samples[call.node.outputs[0]] = sample = function(call)
    return sample


OPERATORS: dict[str, Operator] = {
    name: partial(_log_sample, function)
    for name, function in {
        "Bernoulli": _sample_bernoulli,
        "Multinomial": _sample_multinomial,
        "RandomNormal": _sample_normal,
        "RandomNormalLike": _sample_normal,
        "RandomUniform": _sample_uniform,
        "RandomUniformLike": _sample_uniform,
    }.items()
}
