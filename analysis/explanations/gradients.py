"""Grad-CAM (Selvaraju et al., 2020) and integrated gradients (Sundararajan et al., 2017)."""

from collections.abc import Callable

import torch
from captum.attr import IntegratedGradients, LayerGradCam
from torch import Tensor

from rlvisitor.analysis.core.arrays import Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.explanations.attribution_input import AttributionInput, NetworkOutput

INTEGRATION_STEPS = 48


def compute_grad_cam(inputs: AttributionInput) -> Observation:
    """Compute ReLU(Σₖ αₖAᵏ), upsampled bilinearly and scaled to [0, 1].

    Aᵏ is feature map k of the last convolution, and αₖ is the spatial mean of ∂y/∂Aᵏ for the target y.
    """
    return _compute_class_activation_map(inputs, inputs.select_target, signed=False)


def compute_signed_grad_cam(inputs: AttributionInput) -> Observation:
    """Compute Grad-CAM without the ReLU, scaled to [-1, 1]."""
    return _compute_class_activation_map(inputs, inputs.select_target, signed=True)


def compute_advantage_grad_cam(inputs: AttributionInput) -> Observation:
    """Compute Grad-CAM for y = Q(a) − mean Q. The state value, shared by all actions, can dominate Q(a)."""
    if inputs.action is None:
        raise VisitorError(
            "The advantage is defined for an action, not the value. Choose an action or another method."
        )
    return _compute_class_activation_map(
        inputs, lambda output: inputs.select_target(output) - output.scores.mean(dim=1), signed=False
    )


def _compute_class_activation_map(
    inputs: AttributionInput, select_target: Callable[[NetworkOutput], Tensor], signed: bool
) -> Observation:
    image_parts = [part for part in inputs.parts if part.kind == "image"]
    if inputs.convolution is None or len(image_parts) != 1:
        raise VisitorError("Grad-CAM needs a convolutional network with one image as its input.")
    [part] = image_parts
    method = LayerGradCam(lambda image: select_target(inputs.forward({part.key: image})), inputs.convolution)
    layer_map = method.attribute(inputs.get_input_batch(part).requires_grad_(), relu_attributions=not signed)
    heatmap = torch.nn.functional.interpolate(layer_map.detach(), part.shape[1:], mode="bilinear")[0, 0]
    return {part.key: (heatmap / (heatmap.abs().max() or 1)).numpy()}


def compute_integrated_gradients(inputs: AttributionInput) -> Observation:
    """Compute x · ∫ ∂y/∂x along the straight path from a zero baseline.

    The attributions sum to y(x) − y(0). An image's channels are summed.
    """
    parts = inputs.numeric_parts

    def compute_target(*batches: Tensor) -> Tensor:
        replaced_parts = {part.key: batch for part, batch in zip(parts, batches, strict=True)}
        return inputs.select_target(inputs.forward(replaced_parts))

    attributions = IntegratedGradients(compute_target).attribute(
        tuple(map(inputs.get_input_batch, parts)), n_steps=INTEGRATION_STEPS
    )
    return {
        part.key: (batch[0].sum(dim=0) if part.kind == "image" else batch[0]).detach().float().numpy()
        for part, batch in zip(parts, attributions, strict=True)
    }
