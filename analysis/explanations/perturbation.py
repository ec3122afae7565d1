"""Perturbation-based saliency: Greydanus et al. (2018) and SARFA (Puri et al., 2020).

An image is blurred through a Gaussian mask at each point of a grid. Each feature of a vector is set to zero.
"""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from rlvisitor.analysis.core.arrays import Array, Observation
from rlvisitor.analysis.core.errors import VisitorError
from rlvisitor.analysis.core.spaces import ObservationPart
from rlvisitor.analysis.explanations.attribution_input import AttributionInput, NetworkOutput

# In pixels.
BLUR_SIGMA = 3
MASK_SIGMA = 5
GRID_STRIDE = 5
BATCH_SIZE = 34


def compute_greydanus_score(original: Tensor, perturbed: Tensor) -> Tensor:
    """Return ½‖original − perturbed‖² for each row of the `perturbed` outputs."""
    return 0.5 * ((perturbed - original) ** 2).reshape(len(perturbed), -1).sum(dim=1)


def compute_sarfa_score(original: Tensor, perturbed: Tensor, action: int) -> Tensor:
    """Return the harmonic mean of specificity and relevance for each row of the `perturbed` scores.

    Specificity, Δ, is the decrease of the softmax probability of `action`. Relevance is K = 1 / (1 + KL),
    with the KL divergence between the softmax distributions over the other actions.
    """
    original, perturbed = original.double(), perturbed.double()
    specificity = (original.softmax(dim=1) - perturbed.softmax(dim=1))[:, action].clamp(min=0)
    is_other_action = torch.arange(original.shape[1]) != action
    log_p, log_q = (scores[:, is_other_action].log_softmax(dim=1) for scores in (original, perturbed))
    relevance = 1 / (1 + (log_p.exp() * (log_p - log_q)).sum(dim=1))
    score: Tensor = 2 * relevance * specificity / (relevance + specificity)
    return score.float()


def compute_perturbation_saliency(inputs: AttributionInput) -> Observation:
    """Compute the saliency of Greydanus et al. for the value, or for the scores of all actions together."""
    select_output = inputs.select_target if inputs.action is None else lambda output: output.scores
    return _score_perturbations(
        inputs,
        lambda original, perturbed: compute_greydanus_score(
            select_output(original), select_output(perturbed)
        ),
    )


def compute_sarfa_saliency(inputs: AttributionInput) -> Observation:
    """Compute the SARFA saliency for `inputs.action`."""
    if (action := inputs.action) is None:
        raise VisitorError("SARFA needs an action as its target, not the value.")
    return _score_perturbations(
        inputs, lambda original, perturbed: compute_sarfa_score(original.scores, perturbed.scores, action)
    )


def _score_perturbations(
    inputs: AttributionInput, compute_score: Callable[[NetworkOutput, NetworkOutput], Tensor]
) -> Observation:
    saliency = {}
    with torch.inference_mode():
        for part in inputs.numeric_parts:
            original, is_image = inputs.get_input_batch(part), part.kind == "image"
            original_output = inputs.forward({part.key: original})
            batches = _generate_blurred_batches(original) if is_image else _generate_zeroed_batches(original)
            scores = torch.cat(
                [compute_score(original_output, inputs.forward({part.key: batch})) for batch in batches]
            ).numpy()
            saliency[part.key] = _upsample_scores(scores, part) if is_image else scores.reshape(part.shape)
    return saliency


def _generate_blurred_batches(image: Tensor) -> Iterator[Tensor]:
    """Yield batches of copies of `image`, each blurred around one grid point, in row-major order."""
    blurred_image = torch.from_numpy(
        np.stack([cv2.GaussianBlur(channel, (0, 0), BLUR_SIGMA) for channel in image[0].numpy()])
    )
    # A 2-D Gaussian mask is the outer product of two 1-D masks.
    row_masks, column_masks = (
        torch.exp(
            -((torch.arange(size) - torch.arange(0, size, GRID_STRIDE)[:, None]) ** 2) / (2 * MASK_SIGMA**2)
        )
        for size in image.shape[2:]
    )
    # Convolutions are fastest with a channels-last memory layout.
    image, difference = (tensor.permute(0, 2, 3, 1).contiguous() for tensor in (image, blurred_image - image))
    column_count = len(column_masks)
    for points in torch.split(torch.arange(len(row_masks) * column_count), BATCH_SIZE):
        rows, columns = points // column_count, points % column_count
        masks = row_masks[rows, :, None, None] * column_masks[columns, None, :, None]
        yield torch.addcmul(image, masks, difference).permute(0, 3, 1, 2)


def _generate_zeroed_batches(vector: Tensor) -> Iterator[Tensor]:
    """Yield batches of copies of `vector`, each with one feature set to zero."""
    indices = torch.arange(vector.numel())
    for zeroed_indices in torch.split(indices, BATCH_SIZE):
        batch = torch.where(zeroed_indices[:, None] == indices, 0, vector.reshape(1, -1))
        yield batch.reshape(-1, *vector.shape[1:])


def _upsample_scores(scores: Array, part: ObservationPart) -> Array:
    """Interpolate bilinearly to the image size, with each score at the centre of its mask."""
    height, width = part.shape[1:]
    grid = scores.reshape(-(-height // GRID_STRIDE), -1)
    pixel_to_grid = np.array([[1 / GRID_STRIDE, 0, 0], [0, 1 / GRID_STRIDE, 0]])
    return cv2.warpAffine(
        grid,
        pixel_to_grid,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
